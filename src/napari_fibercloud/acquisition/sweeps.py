"""Detection of a focus sweep that reverses or restarts, and so images the same depths again."""

import math

import numpy as np

from .thumbnails import SIGNIFICANCE_SIGMAS

MAX_COMPARED_SLICE_COUNT = 256  # limits the distance matrix; longer stacks are subsampled
MIN_REPEATED_SLICE_COUNT = 3
CELL_SIDE_BLOCKS = 4  # each cell of a thumbnail has its own sharpest slice
# Empirical values. benchmarks/acquisition.py measures their effect.
MAX_MISMATCH_RATIO = 0.3  # power of the difference between two visits, over that of the change with focus
MAX_BOUNDARY_CELL_FRACTION = 0.4  # of the cells, that are sharpest where the sweep would turn
MIN_REPEATED_CELL_COUNT = 6  # the effective number; one fiber's cross-section can be symmetric in z
MIN_PROMINENCE_FRACTION = 0.15  # of the field's range of sharpness, that lies in repeated peaks


def find_single_sweep(thumbnails: np.ndarray) -> range:
    """Return the indices of the longest sweep in `thumbnails` (z, 2, y, x); of about equally long ones, the first."""
    stride = math.ceil(len(thumbnails) / MAX_COMPARED_SLICE_COUNT)
    if (boundary := _find_sweep_boundary(thumbnails[::stride])) is None:
        return range(len(thumbnails))
    first_stop, second_start = (boundary[0] - 1) * stride + 1, boundary[1] * stride
    first, second = find_single_sweep(thumbnails[:first_stop]), find_single_sweep(thumbnails[second_start:])
    if len(second) > len(first) + MIN_REPEATED_SLICE_COUNT * stride:
        return range(second_start + second.start, second_start + second.stop)
    return first


def _find_sweep_boundary(thumbnails: np.ndarray) -> tuple[int, int] | None:
    """Return the stop index of one sweep and the start index of the next, or None if no depth is imaged twice."""
    slice_count = len(thumbnails)
    if slice_count < 2 * MIN_REPEATED_SLICE_COUNT + 1:
        return None
    images = (thumbnails - thumbnails.mean(axis=0)).mean(axis=1).reshape(slice_count, -1)
    products = images @ images.T
    distances = products.diagonal() + products.diagonal()[:, None] - 2 * products

    # A candidate is (first indices, the second indices that would repeat them, boundary).
    reversals, restarts = [], []
    for index_sum in range(2 * MIN_REPEATED_SLICE_COUNT - 1, 2 * (slice_count - MIN_REPEATED_SLICE_COUNT)):
        first = np.arange(max(index_sum - slice_count + 1, 0), (index_sum + 1) // 2)
        reversals.append((first, index_sum - first, (index_sum // 2 + 1, (index_sum + 1) // 2)))
    for period in range(MIN_REPEATED_SLICE_COUNT + 1, slice_count - MIN_REPEATED_SLICE_COUNT + 1):
        first = np.arange(min(period, slice_count - period))
        restarts.append((first, first + period, (period, period)))

    for candidates in (reversals, restarts):
        ratios = [
            distances[first, second].mean() / (distances[first, second[::-1]].mean() or np.nan)
            for first, second, _ in candidates
        ]
        best_index = np.argsort(ratios, kind="stable")[0]
        first, second, boundary = candidates[best_index]
        if ratios[best_index] < MAX_MISMATCH_RATIO and _is_focus_repeated(thumbnails, first, second, boundary[0] - 1):
            return boundary
    return None


def _is_focus_repeated(thumbnails: np.ndarray, first: np.ndarray, second: np.ndarray, boundary_index: int) -> bool:
    """Return whether what is sharp in the slices `first` is sharp again in `second`, and not at the boundary.

    A thin sample blurs alike on both sides of its focal plane, but it is sharp only once.
    """
    slice_count, _, height, width = thumbnails.shape
    rows, columns = height // CELL_SIDE_BLOCKS, width // CELL_SIDE_BLOCKS
    cells = thumbnails[..., : rows * CELL_SIDE_BLOCKS, : columns * CELL_SIDE_BLOCKS]
    cells = cells.reshape(slice_count, 2, rows, CELL_SIDE_BLOCKS, columns, -1).transpose(2, 4, 0, 1, 3, 5)
    curvatures = [np.diff(cells, 2, axis=axis).prod(axis=3).sum(axis=(-2, -1)) for axis in (-2, -1)]
    sharpness = np.add(*curvatures).reshape(-1, slice_count)
    sharpest_indices = sharpness.argmax(axis=1)
    # Saturated highlights gain power as they blur, so a flat sample is also recognized by its number of cells.
    if (np.abs(sharpest_indices - boundary_index) <= 1).mean() > MAX_BOUNDARY_CELL_FRACTION:
        return False

    partner_indices = np.full(slice_count, -1)
    partner_indices[first], partner_indices[second] = second, first
    # A cell into which blur spreads is sharpest at an end; one that comes into focus is blurred on both sides.
    prominences = sharpness.max(axis=1) - sharpness[:, [0, boundary_index, -1]].max(axis=1)
    prominences *= partner_indices[sharpest_indices] >= 0
    min_prominence = max(
        MIN_PROMINENCE_FRACTION * np.ptp(sharpness, axis=1).sum(),
        math.sqrt(MIN_REPEATED_CELL_COUNT) * np.linalg.norm(prominences),
    )
    if prominences.sum() <= min_prominence:
        return False

    cells = cells.reshape(rows * columns, slice_count, 2, -1)[prominences > 0]  # cell, z, half, block
    cells = cells - cells.mean(axis=-1, keepdims=True)
    cell_indices, sharpest_indices = np.arange(len(cells)), sharpest_indices[prominences > 0]
    mismatches, boundary_changes = (
        (cells[cell_indices, indices] - cells[cell_indices, sharpest_indices]).prod(axis=1)  # free of noise
        for indices in (partner_indices[sharpest_indices], boundary_index)
    )
    max_mismatch = mismatches.sum() + SIGNIFICANCE_SIGMAS * np.linalg.norm(mismatches)
    return bool(max_mismatch < MAX_MISMATCH_RATIO * boundary_changes.sum())
