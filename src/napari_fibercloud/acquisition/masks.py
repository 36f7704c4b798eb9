"""Binary morphology and intensity conversion in NumPy, since a plain reconstruction imports no SciPy."""

import numpy as np

from ..numerics.filters import crop_axis, pad_axis


@np.errstate(over="ignore", invalid="ignore")
def to_intensity(pixels: np.ndarray) -> np.ndarray:
    """Return `pixels` (y, x[, rgb]) as float32 (y, x); of color pixels, the mean of the channels."""
    if pixels.ndim == 2:
        return pixels.astype(np.float32)
    return (pixels[..., 0].astype(np.float32) + pixels[..., 1] + pixels[..., 2]).astype(np.float32, copy=False) / 3


def dilate_mask(mask: np.ndarray, radius: int) -> np.ndarray:
    """Dilate `mask` (y, x) by a square of side 2 * `radius` + 1 pixels."""
    for axis in (0, 1):
        padded_mask, mask = pad_axis(mask, axis, radius, radius), mask.copy()
        for offset in range(2 * radius + 1):
            mask |= crop_axis(padded_mask, axis, offset, mask.shape[axis])
    return mask


def erode_mask(mask: np.ndarray, radius: int) -> np.ndarray:
    """Erode `mask` (y, x) by a square of side 2 * `radius` + 1 pixels. The image border does not erode it."""
    return ~dilate_mask(~mask, radius)


def open_mask(mask: np.ndarray, radius: int) -> np.ndarray:
    """Remove the parts of `mask` (y, x) that are narrower than 2 * `radius` + 1 pixels."""
    return dilate_mask(erode_mask(mask, radius), radius)
