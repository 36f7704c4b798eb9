"""Checks of the acquisition, from its pixels: which slices and which area show the sample, and whether it is clipped.

`validation.validate_stack` is the entry point.
"""
