"""Replacement of excluded pixels, so that their boundary is no edge and their value biases no statistic."""

from typing import NamedTuple

import numpy as np

from ..core.valid_area import encode_runs
from .masks import erode_mask

FADE_DISTANCE_PX = 24  # over which the mirrored image fades to the slice's median
MEDIAN_SAMPLE_COUNT = 20_000


class FillPlan(NamedTuple):
    """Where the pixels outside one mask take their values from. Indices are flat."""

    filled_mask: np.ndarray  # (y, x)
    sample_indices: np.ndarray  # of the valid pixels that give the median
    target_indices: np.ndarray  # of the filled pixels near the boundary
    source_indices: np.ndarray  # of their mirror images
    weights: np.ndarray  # of the mirror images; the median has the rest


def create_fill_plan(valid_mask: np.ndarray) -> FillPlan:
    """Mirror the image at the boundary of `valid_mask` (y, x), so that a fiber continues instead of ending there."""
    is_source = erode_mask(valid_mask, 1)  # the outermost pixels may be interpolated
    height, width = is_source.shape
    targets = np.flatnonzero(~is_source)
    rows, columns = np.divmod(targets, width)
    row_offsets = _find_nearest_offsets(is_source.T, columns, rows)
    column_offsets = _find_nearest_offsets(is_source, rows, columns)
    is_vertical = np.abs(row_offsets) < np.abs(column_offsets)
    is_near = np.minimum(np.abs(row_offsets), np.abs(column_offsets)) < FADE_DISTANCE_PX
    rows, columns = rows[is_near], columns[is_near]
    offsets = np.stack([row_offsets * is_vertical, column_offsets * ~is_vertical])[:, is_near]
    nearest, mirrored = (
        np.ravel_multi_index((rows + offset[0], columns + offset[1]), (height, width), "clip")
        for offset in (offsets, 2 * offsets - np.sign(offsets))
    )
    sample_indices = np.arange(0, is_source.size, is_source.size // MEDIAN_SAMPLE_COUNT | 1)
    return FillPlan(
        ~is_source,
        sample_indices[is_source.ravel()[sample_indices]],
        targets[is_near],
        np.where(is_source.ravel()[mirrored], mirrored, nearest),
        np.cos(np.pi / 2 / FADE_DISTANCE_PX * offsets.sum(axis=0, dtype=np.float32))[:, None] ** 2,
    )


def _find_nearest_offsets(mask: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the signed distance along its row from each false pixel to the nearest true one, if that is near."""
    padded_mask = np.pad(mask, ((0, 0), (0, FADE_DISTANCE_PX)))  # separates the rows
    runs = np.concatenate([[-FADE_DISTANCE_PX], encode_runs(padded_mask), [padded_mask.size + FADE_DISTANCE_PX]])
    flat_indices = rows * padded_mask.shape[1] + columns
    next_run = np.searchsorted(runs, flat_indices, "right")
    backward, forward = runs[next_run - 1] - 1 - flat_indices, runs[next_run] - flat_indices
    return np.where(forward < -backward, forward, backward)


@np.errstate(invalid="ignore")
def fill_excluded_pixels(pixels: np.ndarray, plan: FillPlan) -> np.ndarray:
    """Return a copy of `pixels` (y, x[, rgb]) that is filled according to `plan`."""
    filled = np.array(pixels, order="C")
    flat = filled.reshape(plan.filled_mask.size, -1)
    median = np.nanmedian(flat[plan.sample_indices], axis=0) if len(plan.sample_indices) else np.zeros(1)
    values = median + plan.weights * (flat[plan.source_indices] - median)
    flat[plan.filled_mask.ravel()] = median
    flat[plan.target_indices] = values if pixels.dtype.kind == "f" else np.rint(values)
    return filled
