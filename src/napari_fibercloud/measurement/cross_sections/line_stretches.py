"""Selects the stretches of traced center lines that no other fiber touches."""

import math

import numpy as np
from scipy.spatial import cKDTree

from ...core.cloud import YX_COLUMNS, Z_COLUMN, ZYX_COLUMNS
from ...core.fibers import RADIUS_COLUMN, SUPPORT_COLUMN, Fibers
from ...tracing.lines import SAMPLE_STEP_PX, resample_line, split_by_mask
from .sampling import STRETCH_LENGTH_PX

MAX_STRETCH_COUNT = 600  # bounds the time and memory for any stack
# Empirical, in working pixels and slices.
MIN_STRETCH_SAMPLE_COUNT = 4
MIN_CLEARANCE_PX, MIN_CLEARANCE_SLICES = 2.0, 4.0
NEIGHBOR_COUNT = 24


def _find_clear_samples(fibers: Fibers, binning: int, z_binning: int) -> np.ndarray:
    """Mask the `fibers.samples` that were observed, with both edges in the field and no other fiber in focus nearby."""
    samples, fiber_ids = fibers.samples, fibers.sample_fiber_ids
    clearance_radius = samples[:, RADIUS_COLUMN] + MIN_CLEARANCE_PX * binning / 2
    max_dz = MIN_CLEARANCE_SLICES * z_binning
    positions = samples[:, ZYX_COLUMNS] * [np.median(clearance_radius) / max_dz, 1, 1]
    max_distance = 2.5 * clearance_radius.max()
    neighbors = cKDTree(positions).query(positions, NEIGHBOR_COUNT, distance_upper_bound=max_distance, workers=-1)[1]
    neighbors = np.where(neighbors < len(samples), neighbors, np.arange(len(samples))[:, None])
    indices, ranks = np.nonzero(fiber_ids[neighbors] != fiber_ids[:, None])
    others = neighbors[indices, ranks]
    offsets = samples[others] - samples[indices]
    is_touching = np.hypot(*offsets[:, YX_COLUMNS].T) < clearance_radius[indices] + clearance_radius[others]
    is_clear = samples[:, SUPPORT_COLUMN] > 0
    is_clear[indices[is_touching & (np.abs(offsets[:, Z_COLUMN]) < max_dz)]] = False

    tangents = np.concatenate([np.gradient(line[:, YX_COLUMNS], axis=0) for line in fibers.lines.values()])
    normals = tangents[:, ::-1] * [1, -1] / np.hypot(*tangents.T).clip(min=1e-9)[:, None]
    for side in (-1, 1):
        edges = samples[:, YX_COLUMNS] + side * normals * (clearance_radius + MIN_CLEARANCE_PX * binning)[:, None]
        if fibers.extent:
            is_clear &= ((edges >= 0) & (edges <= np.subtract(fibers.extent[1:], 1))).all(axis=1)
        if fibers.valid_area:
            is_clear &= fibers.valid_area.contains_points(np.column_stack([samples[:, Z_COLUMN], edges]))
    return is_clear


def select_line_stretches(fibers: Fibers, binning: int, z_binning: int) -> list[np.ndarray]:
    """Return up to `MAX_STRETCH_COUNT` clear pieces of the center lines, shared equally among the fibers."""
    if not fibers:
        return []
    step = SAMPLE_STEP_PX * binning
    lines = {fiber_id: resample_line(line, step) for fiber_id, line in fibers.lines.items()}
    is_clear = _find_clear_samples(
        Fibers(lines, extent=fibers.extent, valid_area=fibers.valid_area), binning, z_binning
    )
    masks = np.split(is_clear, np.cumsum([len(line) for line in lines.values()])[:-1])
    ranked_pieces: list[tuple[int, np.ndarray]] = []
    for line, mask in zip(lines.values(), masks, strict=True):
        pieces = [
            piece
            for run in split_by_mask(line, mask)
            if len(run) >= MIN_STRETCH_SAMPLE_COUNT
            for piece in np.array_split(run, math.ceil(len(run) * SAMPLE_STEP_PX / STRETCH_LENGTH_PX))
        ]
        ranked_pieces += enumerate(sorted(pieces, key=len, reverse=True))
    return [piece for _, piece in sorted(ranked_pieces, key=lambda entry: entry[0])[:MAX_STRETCH_COUNT]]
