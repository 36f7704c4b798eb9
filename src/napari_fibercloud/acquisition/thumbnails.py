"""Slices reduced to block means, and distances between them that are free of noise."""

import math

import numpy as np

# Limits on time and memory
MAX_BLOCK_COUNT = 4096  # per slice
MAX_TOTAL_BLOCK_COUNT = 4_000_000  # per stack
MIN_BLOCK_SIDE_PX = 4
MIN_THUMBNAIL_SIDE_BLOCKS = 4
SIGNIFICANCE_SIGMAS = 4  # standard errors by which a distance may differ from its estimate


def choose_block_side(shape: tuple[int, int, int]) -> int:
    """Return the even side in pixels of the blocks for a stack of `shape` (z, y, x)."""
    slice_count, height, width = shape
    side = math.sqrt(height * width / min(MAX_BLOCK_COUNT, MAX_TOTAL_BLOCK_COUNT / slice_count))
    return 2 * (min(max(math.ceil(side) + 1, MIN_BLOCK_SIDE_PX), min(height, width) // MIN_THUMBNAIL_SIDE_BLOCKS) // 2)


@np.errstate(over="ignore", invalid="ignore")
def compute_thumbnail(pixels: np.ndarray, block_side: int) -> np.ndarray:
    """Return the block means (2, y, x) of the even rows and of the odd rows of `pixels` (y, x[, rgb]).

    The two halves show the same image with independent noise. A block that is not finite gets the median of the rest.
    """
    row_count, column_count = pixels.shape[0] // block_side, pixels.shape[1] // block_side
    rows = pixels[: row_count * block_side, : column_count * block_side].reshape(row_count, block_side // 2, -1)
    fits_uint16 = pixels.dtype == np.uint8 and block_side <= 512  # which is summed twice as fast
    row_sums = rows.sum(axis=1, dtype=np.uint16 if fits_uint16 else np.float32).astype(np.float32, copy=False)
    row_sums = row_sums.reshape(row_count, 2, column_count, -1)
    means = np.einsum("yhxb->hyx", row_sums) / np.float32(row_sums.shape[-1] * block_side // 2)
    if not (is_finite := np.isfinite(means)).all():
        means[~is_finite] = np.median(means[is_finite]) if is_finite.any() else 0
    return means


def remove_means(thumbnails: np.ndarray) -> np.ndarray:
    """Return `thumbnails` (z, 2, y, x) less the mean of each, scaled to a maximum magnitude of 1."""
    centered = thumbnails - thumbnails.mean(axis=(1, 2, 3), keepdims=True, dtype=float)
    return (centered / (np.abs(centered).max() or 1)).astype(np.float32)


def measure_signal_power(thumbnails: np.ndarray) -> np.ndarray:
    """Return the mean square of `thumbnails` (..., 2, y, x) without their noise, as the product of the halves."""
    return (thumbnails[..., 0, :, :] * thumbnails[..., 1, :, :]).mean(axis=(-2, -1))


def measure_noise_power(thumbnails: np.ndarray) -> np.ndarray:
    """Return the noise variance of one half of `thumbnails` (..., 2, y, x)."""
    return np.square(thumbnails[..., 0, :, :] - thumbnails[..., 1, :, :]).mean(axis=(-2, -1)) / 2


def measure_power_uncertainty(thumbnails: np.ndarray) -> np.ndarray:
    """Return the largest `measure_signal_power` that the noise of `thumbnails` (..., 2, y, x) alone would give."""
    return SIGNIFICANCE_SIGMAS * measure_noise_power(thumbnails) / math.sqrt(math.prod(thumbnails.shape[-2:]))
