"""Simulated webs and camera arrays, rendered with physical optics, and their ground truth."""
