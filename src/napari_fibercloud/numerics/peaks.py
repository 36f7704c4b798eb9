"""Sub-sample localization of maxima."""

from .arrays import Array


def interpolate_peak(before: Array, center: Array, after: Array) -> Array:
    """Return the peak offset, in -0.5 to 0.5 steps, of the parabola through three evenly spaced samples."""
    return (0.5 * (after - before) / (2 * center - before - after).clip(min=1e-6)).clip(-0.5, 0.5)
