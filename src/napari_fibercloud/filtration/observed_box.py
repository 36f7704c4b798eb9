"""The largest box that was observed throughout. A solver would take any unobserved volume for an open pore."""

import math

import numpy as np

from ..core.errors import FibercloudError
from ..measurement.field import Field


def find_largest_rectangle(mask: np.ndarray) -> tuple[int, int, int, int]:
    """Return the (top, left, bottom, right) bounds, with exclusive ends, of the largest true rectangle in `mask`."""
    columns, width = np.arange(mask.shape[1]), mask.shape[1]
    heights, lefts, rights = np.zeros(width, int), np.zeros(width, int), np.full(width, width)
    max_area, bounds = 0, (0, 0, 0, 0)
    for row_index, row in enumerate(mask):  # each column's rectangle is as tall as its run, and as wide as possible
        run_starts = np.maximum.accumulate(np.where(row, 0, columns + 1))
        run_ends = np.minimum.accumulate(np.where(row, width, columns)[::-1])[::-1]
        heights = (heights + 1) * row
        lefts, rights = np.maximum(lefts, run_starts) * row, np.where(row, np.minimum(rights, run_ends), width)
        areas = heights * (rights - lefts)
        if areas[column := areas.argmax()] > max_area:
            max_area, bounds = (
                areas[column],
                (row_index + 1 - heights[column], lefts[column], row_index + 1, rights[column]),
            )
    return bounds


def find_observed_box(field: Field, z_range: tuple[float, float]) -> tuple[np.ndarray, float]:
    """Return the corners (2, 3) of the box in `z_range`, as indices, and its fraction of the observed volume there."""
    box = np.column_stack([z_range, field.box[:, 1:]])
    if field.valid_area is None:
        return box, 1.0
    observed_volume = np.ptp(box, axis=0).prod() * field.compute_valid_fraction(z_range).mean()
    slice_indices = np.arange(math.floor(z_range[0] + 0.5), math.ceil(z_range[1] + 0.5))
    _, start, _, stop = find_largest_rectangle(np.isin(slice_indices, field.observed_slices)[None])
    is_valid = np.full(field.valid_area.shape, stop > start)
    for slice_index in slice_indices[start:stop]:
        is_valid &= field.valid_area.get_mask(slice_index)
    if not is_valid.any():
        raise FibercloudError("No part of the field was observed through the whole slab.")
    top, left, bottom, right = find_largest_rectangle(is_valid)
    corners = np.array([[slice_indices[0] + start, top, left], [slice_indices[0] + stop, bottom, right]]) - 0.5
    box = corners.clip(box[0], box[1])
    return box, float(np.ptp(box, axis=0).prod() / observed_volume)
