"""`Micrograph`: the 8-bit image on which reports draw the traced fibers."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

MAX_MICROGRAPH_SIDE_PX = 2048
CLIPPED_PERCENT = 0.2  # of the pixels, at each end of the gray scale
CONTRAST_SAMPLE_COUNT = 50_000


@dataclass(frozen=True, eq=False)
class Micrograph:
    """An all-in-focus image that is registered to a cloud.

    Attributes
    ----------
    pixels : ndarray of uint8, shape (rows, columns)
        Gray values with stretched contrast.
    binning : int
        The pixels of the stack per side of one of `pixels`. Both start at the same corner.
    """

    pixels: np.ndarray = field(repr=False)
    binning: int = 1

    def __deepcopy__(self, _: Any) -> "Micrograph":
        return self  # immutable, and napari deep-copies layer metadata


def compute_display_binning(shape: tuple[int, ...]) -> int:
    """Return the binning that fits an image of `shape` (y, x) into `MAX_MICROGRAPH_SIDE_PX`, and keeps one row."""
    return min(-(-max(shape) // MAX_MICROGRAPH_SIDE_PX), min(shape))


def create_micrograph(image: np.ndarray, binning: int = 1) -> Micrograph:
    """Convert a gray `image` (y, x) of any dtype, which is already binned by `binning`, for display."""
    factor = compute_display_binning(image.shape)
    height, width = (side // factor for side in image.shape)
    blocks = image[: height * factor, : width * factor].reshape(height, factor, width, factor)
    values = np.nan_to_num(blocks.sum(axis=1, dtype=np.float32).sum(axis=2), copy=False)
    samples = values.ravel()[:: values.size // CONTRAST_SAMPLE_COUNT | 1]
    black_level, white_level = np.percentile(samples, [CLIPPED_PERCENT, 100 - CLIPPED_PERCENT])
    scaled = (values.clip(black_level, white_level) - black_level) * (255 / (white_level - black_level or 1))
    return Micrograph(np.rint(scaled).astype(np.uint8), binning * factor)
