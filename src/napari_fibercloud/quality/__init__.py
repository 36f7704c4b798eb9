"""Judges measurements: the quality verdict, and specification limits."""
