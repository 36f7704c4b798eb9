"""Removal of center lines that join the edges of different fibers, which no depth separates in a single image."""

from dataclasses import replace
from itertools import compress

import numpy as np
from scipy.spatial import cKDTree

from ..core.cloud import YX_COLUMNS, PointCloud
from ..core.fibers import RADIUS_COLUMN, SUPPORT_COLUMN, Fibers
from .lines import compute_arc_lengths, compute_edge_positions

# Empirical values. benchmarks/imaging_modes.py measures their effect.
EDGE_TOLERANCE_PX = 2.5  # in working pixels
NEIGHBOR_COUNT = 4
MAX_DIRECTION_ERROR_DEG = 15
MAX_OUTWARD_OFFSET_RADII = 0.25  # a point that predicts its axis further outside is the edge of another fiber
MIN_CORROBORATED_FRACTION = 0.3  # of a line's length, on both sides
MIN_LENGTH_DIAMETERS = 2  # of the image's median fiber; shorter traces are specks or lettering


def _mark_corroborated_edges(fibers: Fibers, cloud: PointCloud) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges (2, n, 2) of `fibers.samples`, and whether `cloud` has a point of that direction and side."""
    assert cloud.attributes is not None
    samples, attributes = fibers.samples, cloud.attributes[cloud.threshold_mask]
    tangents = np.concatenate([np.gradient(line[:, YX_COLUMNS], axis=0) for line in fibers.lines.values()])
    edges = compute_edge_positions(samples, tangents)[..., YX_COLUMNS]
    distances, nearest = cKDTree(cloud.zyx[:, YX_COLUMNS]).query(edges, NEIGHBOR_COUNT)
    neighbors = attributes[nearest]
    outward = (edges - samples[:, YX_COLUMNS])[..., None] / samples[:, RADIUS_COLUMN, None, None]
    outward_offsets = outward[..., 0, :] * neighbors["axis_dy"] + outward[..., 1, :] * neighbors["axis_dx"]
    angle_errors = neighbors["direction"] - np.arctan2(*tangents.T)[:, None]
    return edges, np.any(
        (distances < EDGE_TOLERANCE_PX * cloud.provenance["bins"][-1])
        & (np.abs(np.sin(angle_errors)) < np.sin(np.radians(MAX_DIRECTION_ERROR_DEG)))
        & (outward_offsets < MAX_OUTWARD_OFFSET_RADII * neighbors["radius"]),
        axis=-1,
    )


def remove_uncorroborated_fibers(fibers: Fibers, cloud: PointCloud) -> Fibers:
    """Drop the `fibers` that the attributes of `cloud` contradict or that are too short; mark the rest's gaps."""
    if not fibers:
        return fibers
    edges, is_corroborated = _mark_corroborated_edges(fibers, cloud)
    samples, start_indices = fibers.samples.copy(), np.flatnonzero(np.diff(fibers.sample_fiber_ids)) + 1
    samples[:, SUPPORT_COLUMN] *= is_corroborated.any(axis=0)
    min_length = MIN_LENGTH_DIAMETERS * 2 * np.median(samples[:, RADIUS_COLUMN])
    is_kept = [
        mask.mean() >= MIN_CORROBORATED_FRACTION and compute_arc_lengths(line)[-1] >= min_length
        for line, mask in zip(fibers.lines.values(), np.split(is_corroborated.all(axis=0), start_indices), strict=True)
    ]
    is_released = is_corroborated & ~np.repeat(is_kept, [len(line) for line in fibers.lines.values()])
    return replace(
        fibers,
        lines=dict(enumerate(compress(np.split(samples, start_indices), is_kept), 1)),
        untraced=np.concatenate([fibers.untraced, np.pad(edges[is_released], ((0, 0), (1, 0)))]),
    )
