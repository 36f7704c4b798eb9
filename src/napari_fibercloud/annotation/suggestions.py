"""Selects the slices and regions where the model is most uncertain, for annotation."""

import numpy as np
from scipy import ndimage

from ..core.cloud import CONFIDENCE_COLUMN, ZYX_COLUMNS, PointCloud

# All empirical. Uncertainty is summed over square cells, and a suggested region is a square of cells.
REGION_SIZE_CELLS, MIN_CELL_SIZE_PX, CELLS_PER_IMAGE_SIDE = 8, 40, 32
SCORE_SIGMA_SLICES = 0.7
CENTER_PRIOR_WEIGHT = 1e-3  # selects the middle of the stack where the model detects nothing
MIN_SUPPRESSION_RADIUS_SLICES = 1.5  # around a suggested slice


def suggest_regions(cloud: PointCloud, max_count: int) -> list[tuple[int, tuple[int, int, int, int]]]:
    """Return up to `max_count` slice indices, spread in depth, each with its most uncertain region.

    A region is (top, left, bottom, right), in pixels.
    """
    assert cloud.extent is not None
    slice_count, height, width = cloud.extent
    cell_size = max(MIN_CELL_SIZE_PX, min(height, width) // CELLS_PER_IMAGE_SIDE)
    uncertainty = np.zeros((slice_count, -(-height // cell_size), -(-width // cell_size)))
    cell_indices = (np.rint(cloud.candidates[:, ZYX_COLUMNS]) // [1, cell_size, cell_size]).astype(int)
    cell_indices = cell_indices.clip(0, np.subtract(uncertainty.shape, 1))
    confidence = cloud.candidates[:, CONFIDENCE_COLUMN]
    np.add.at(uncertainty, tuple(cell_indices.T), confidence * (1 - confidence))
    window_shape = tuple(np.minimum(REGION_SIZE_CELLS, uncertainty.shape[1:]))
    region_scores = np.lib.stride_tricks.sliding_window_view(uncertainty, window_shape, axis=(1, 2)).sum(axis=(3, 4))
    slice_scores = ndimage.gaussian_filter1d(region_scores.max(axis=(1, 2)), SCORE_SIGMA_SLICES)
    slice_scores += CENTER_PRIOR_WEIGHT * np.hanning(slice_count + 2)[1:-1]
    region_size = REGION_SIZE_CELLS * cell_size
    suggestions = []
    for _ in range(min(max_count, slice_count)):
        slice_index = int(slice_scores.argmax())
        corner_cell = np.unravel_index(region_scores[slice_index].argmax(), region_scores.shape[1:])
        top, left = (int(index) * cell_size for index in corner_cell)
        suggestions.append((slice_index, (top, left, min(top + region_size, height), min(left + region_size, width))))
        suppression_radius = max(slice_count / (2 * max_count), MIN_SUPPRESSION_RADIUS_SLICES)
        slice_scores *= 1 - np.exp(-(((np.arange(slice_count) - slice_index) / suppression_radius) ** 2))
        slice_scores[[index for index, _ in suggestions]] = -1
    return sorted(suggestions)
