"""Detection of the area of one slice that another program filled with a constant, or with NaN."""

from typing import NamedTuple

import numpy as np

from .masks import dilate_mask, erode_mask, open_mask, to_intensity

MIN_CORNER_RUN_PX = 16  # of equal values along a border; padding of any shift or rotation includes a corner
SCREENING_SIDE_PX = 48  # of the subsample that rules out most slices
MIN_NAN_REGION_RADIUS_PX = 2  # smaller spots are inpainted
# Empirical values. benchmarks/acquisition.py measures their effect.
MIN_IMAGE_FRACTION = 0.2  # of the slice, that the padding leaves
MAX_FILL_VALUE_FRACTION = 0.05  # of the remaining pixels; if more have that value, it is the clipped background
MIN_STEP_FRACTION = 0.5  # of the image's distance from the fill value, that is reached right at the boundary
CONVEXITY_LAGS_PX, CONVEXITY_TOLERANCE_PX = (4, 16, 64), 1.5
MAX_CONCAVE_FRACTION = 0.1  # of the boundary


class Padding(NamedTuple):
    """A region of one value around a corner of a slice."""

    value: float
    excluded_mask: np.ndarray | None  # (y, x); None if the region fades into the image or is not convex


def find_nan_regions(pixels: np.ndarray) -> np.ndarray | None:
    """Mask the non-finite regions of `pixels` (y, x[, rgb]) that are too large to inpaint; None if there are none."""
    if pixels.dtype.kind != "f" or (is_finite := np.isfinite(pixels)).all():
        return None
    is_missing = ~is_finite.reshape(*pixels.shape[:2], -1).all(axis=2)
    regions = dilate_mask(open_mask(is_missing, MIN_NAN_REGION_RADIUS_PX), MIN_NAN_REGION_RADIUS_PX)
    regions = (regions | _find_border_runs(is_missing) & _has_corner_run(is_missing)) & is_missing
    return regions if regions.any() else None


def find_padding(pixels: np.ndarray) -> Padding | None:
    """Return the constant region around a corner of `pixels` (y, x[, rgb]), or None if there is none.

    It is padding if it leaves a convex image, in which its value is rare, and ends in a step.
    """
    for corner in (pixels, pixels[::-1], pixels[:, ::-1], pixels[::-1, ::-1]):
        runs = (corner[0, :MIN_CORNER_RUN_PX], corner[:MIN_CORNER_RUN_PX, 0])
        if any((run == corner[0, 0]).all() for run in runs):
            value = float(to_intensity(corner[:1, :1])[0, 0])
            return Padding(value, _find_padded_pixels(pixels, value))
    return None


def _has_corner_run(mask: np.ndarray) -> bool:
    borders = (*mask[[0, -1]], *mask[:, [0, -1]].T)
    return any(border[:MIN_CORNER_RUN_PX].all() or border[-MIN_CORNER_RUN_PX:].all() for border in borders)


def _find_border_runs(mask: np.ndarray) -> np.ndarray:
    """Return the runs of `mask` (y, x) that start at either end of a row."""
    columns, is_full = np.arange(mask.shape[1]), mask.all(axis=1, keepdims=True)
    left_lengths, right_lengths = mask.argmin(axis=1, keepdims=True), mask[:, ::-1].argmin(axis=1, keepdims=True)
    return (columns < left_lengths) | (columns[::-1] < right_lengths) | is_full


def _find_padded_pixels(pixels: np.ndarray, value: float) -> np.ndarray | None:
    screening_stride = max(min(pixels.shape[:2]) // SCREENING_SIDE_PX, 1)
    for stride in (screening_stride, 1):
        image = to_intensity(pixels[::stride, ::stride])
        is_fill_value = image == value
        is_image = ~_find_border_runs(is_fill_value)
        if is_image.mean() < MIN_IMAGE_FRACTION or is_fill_value[is_image].mean() > MAX_FILL_VALUE_FRACTION:
            return None
    interior = erode_mask(is_image, 1)  # the outermost pixels may be interpolated
    rim = interior & ~erode_mask(interior, 1)
    if not rim.any() or (~is_image).sum() < min(is_image.shape) or not _is_convex(is_image):
        return None
    sampled = np.s_[::screening_stride, ::screening_stride]
    image_distance = np.nanquantile(np.abs(image[sampled][is_image[sampled]] - value), 0.25)
    return ~is_image if np.nanmedian(np.abs(image[rim] - value)) > MIN_STEP_FRACTION * image_distance else None


def _is_convex(mask: np.ndarray) -> bool:
    """Return whether the part of the outline of `mask` (y, x) that is not the image border is nearly convex."""
    concave_count = tested_count = 0
    for view in (mask, mask[:, ::-1], mask.T, mask.T[:, ::-1]):
        offsets = view.argmax(axis=1)[view.any(axis=1)]
        for lag in CONVEXITY_LAGS_PX:
            before, middle, after = offsets[: -2 * lag], offsets[lag:-lag], offsets[2 * lag :]
            concave_count += int((middle > (before + after) / 2 + CONVEXITY_TOLERANCE_PX).sum())
            tested_count += int(np.count_nonzero(middle))
    return concave_count <= MAX_CONCAVE_FRACTION * tested_count
