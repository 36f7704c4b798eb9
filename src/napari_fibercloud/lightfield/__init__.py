"""Integral imaging: from a grid of views to refocused planes and depth (Patel et al. 2023)."""
