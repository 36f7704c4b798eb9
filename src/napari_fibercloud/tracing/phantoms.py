"""Removal of center lines that cannot be fibers of their own."""

import numpy as np
from scipy.spatial import cKDTree

from ..core.cloud import YX_COLUMNS, ZYX_COLUMNS
from ..core.fibers import RADIUS_COLUMN
from ..numerics.threads import map_in_batches
from .lines import resample_line

# Empirical values, in working voxels. benchmarks/measuring.py measures their effect.
OVERLAP_Z_SCALE_SLICES = 1.2  # counts as one median radius
OVERLAP_NEIGHBOR_COUNT = 8
OVERLAP_DISTANCE_BASE_PX, OVERLAP_DISTANCE_RADII = 1, 0.9
MAX_OVERLAP_FRACTION = 0.5
SAMPLE_BATCH_SIZE = 10_000  # limits memory
MIN_LENS_RADIUS_PX = 8  # a thinner fiber's focal line is not resolved into two edges
MAX_FOCAL_LINE_RADII, MAX_FOCAL_LINE_OFFSET_RADII = 0.5, 0.35  # relative to the fiber that focuses it
MAX_INTERIOR_DEPTH_SLICES = 2
MIN_FOCAL_LINE_FRACTION = 0.7  # of a line's length


def remove_duplicate_lines(lines: list[np.ndarray]) -> list[np.ndarray]:
    """Drop lines that run mostly inside a longer one, since solid fibers cannot overlap."""
    lines = sorted(map(resample_line, lines), key=len, reverse=True)
    samples, line_index = np.concatenate(lines), np.repeat(np.arange(len(lines)), [len(line) for line in lines])
    positions = samples[:, ZYX_COLUMNS] * [float(np.median(samples[:, RADIUS_COLUMN])) / OVERLAP_Z_SCALE_SLICES, 1, 1]
    tree, radii = cKDTree(positions, balanced_tree=False), samples[:, RADIUS_COLUMN]

    def mark_overlaps(batch: slice) -> np.ndarray:
        distances, nearest = tree.query(positions[batch], OVERLAP_NEIGHBOR_COUNT)
        nearest = nearest.clip(max=len(samples) - 1)
        max_distances = (
            OVERLAP_DISTANCE_RADII * np.maximum(radii[nearest], radii[batch, None]) + OVERLAP_DISTANCE_BASE_PX
        )
        return ((line_index[nearest] < line_index[batch, None]) & (distances < max_distances)).any(axis=1)

    is_in_longer_line = np.concatenate(list(map_in_batches(mark_overlaps, len(samples), SAMPLE_BATCH_SIZE)))
    overlap_fractions = np.bincount(line_index, is_in_longer_line) / np.bincount(line_index)
    return [
        line
        for line, overlap_fraction in zip(lines, overlap_fractions, strict=True)
        if overlap_fraction < MAX_OVERLAP_FRACTION
    ]


def remove_focal_lines(lines: list[np.ndarray]) -> list[np.ndarray]:
    """Drop thin lines that run inside a thick one, or follow its axis in projection.

    A clear fiber is a lens: it has bright lines and dark rims within its outline, and focuses a line on its axis.
    """
    samples, line_index = np.concatenate(lines), np.repeat(np.arange(len(lines)), [len(line) for line in lines])
    radii = samples[:, RADIUS_COLUMN]
    lenses = samples[radii > max(MIN_LENS_RADIUS_PX, radii.min() / MAX_FOCAL_LINE_RADII)]
    if not len(lenses):
        return lines
    neighbors = cKDTree(samples[:, YX_COLUMNS]).query_ball_point(
        lenses[:, YX_COLUMNS], lenses[:, RADIUS_COLUMN], return_sorted=False
    )
    indices, lenses = np.concatenate(neighbors), lenses.repeat(list(map(len, neighbors)), axis=0)
    dz, dy, dx = (samples[indices, ZYX_COLUMNS] - lenses[:, ZYX_COLUMNS]).T
    is_on_axis = np.hypot(dy, dx) < MAX_FOCAL_LINE_OFFSET_RADII * lenses[:, RADIUS_COLUMN]
    is_thin = radii[indices] < MAX_FOCAL_LINE_RADII * lenses[:, RADIUS_COLUMN]
    focal_indices = np.unique(indices[is_thin & (is_on_axis | (np.abs(dz) < MAX_INTERIOR_DEPTH_SLICES))])
    fractions = np.bincount(line_index[focal_indices], minlength=len(lines)) / np.bincount(line_index)
    return [line for line, fraction in zip(lines, fractions, strict=True) if fraction < MIN_FOCAL_LINE_FRACTION]
