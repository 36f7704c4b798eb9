"""Estimation and correction of lateral motion and magnification change between slices."""
