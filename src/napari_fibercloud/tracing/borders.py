"""Recovery of fibers cut by the field's border, which would otherwise bias the measurements."""

import numpy as np

from ..core.cloud import YX_COLUMNS, Z_COLUMN, ZYX_COLUMNS
from ..core.fibers import RADIUS_COLUMN
from .bonds import cluster_points
from .edge_points import EdgePoints
from .lines import SAMPLE_STEP_PX, resample_line, smooth_line
from .linking import fit_line_ends

# Empirical values, in working voxels. benchmarks/measuring.py measures their effect.
MAX_BORDER_DISTANCE_RADII = 2.4  # of an edge whose opposite edge may lie outside the field
MIN_BORDER_PARALLEL_COSINE = 0.85
EDGE_DISTANCE_SCALE_ZYX = (3, 1, 1)
ALONG_BORDER_COMPRESSION = 2  # allows longer gaps along the border than across it
EDGE_LINK_DISTANCE_PX = 4
MIN_EDGE_LENGTH_BASE_PX, MIN_EDGE_LENGTH_RADII = 30, 6
EDGE_SMOOTHING_SIGMA_SAMPLES = 2
MAX_EXTENSION_BASE_PX, MAX_EXTENSION_RADII = 12, 3


def trace_border_fibers(
    points: EdgePoints, is_untraced: np.ndarray, radius: float, box: np.ndarray
) -> list[np.ndarray]:
    """Return center lines of the typical `radius` for long unpaired edges whose opposite edge lies outside `box`."""
    lines, seed_zyx = [], points.zyx[points.seed_indices]
    min_length = MIN_EDGE_LENGTH_BASE_PX + MIN_EDGE_LENGTH_RADII * radius
    for axis, side in np.ndindex(2, 2):
        across_axis, along_axis = axis + 1, 2 - axis
        near_border = is_untraced & (
            np.abs(seed_zyx[:, across_axis] - box[side, across_axis]) < MAX_BORDER_DISTANCE_RADII * radius
        )
        seeds = seed_zyx[near_border & (np.abs(points.tangents[:, along_axis - 1]) > MIN_BORDER_PARALLEL_COSINE)]
        compression = np.where(np.arange(3) == along_axis, ALONG_BORDER_COMPRESSION, 1)
        curve_labels = cluster_points(seeds * EDGE_DISTANCE_SCALE_ZYX / compression, EDGE_LINK_DISTANCE_PX)
        for label in np.flatnonzero(np.bincount(curve_labels) * SAMPLE_STEP_PX > min_length):
            edge = seeds[curve_labels == label]
            edge = smooth_line(resample_line(edge[np.argsort(edge[:, along_axis])]), EDGE_SMOOTHING_SIGMA_SAMPLES)
            normal = np.gradient(edge[:, YX_COLUMNS], axis=0)[:, ::-1] * [1, -1]
            normal *= (np.sign(normal[:, axis]) * (2 * side - 1) / np.hypot(*normal.T).clip(min=1e-9))[:, None]
            lines.append(
                np.column_stack([edge[:, Z_COLUMN], edge[:, YX_COLUMNS] + radius * normal, np.full(len(edge), radius)])
            )
    return lines


def extend_to_borders(lines: list[np.ndarray], low: np.ndarray, high: np.ndarray) -> list[np.ndarray]:
    """Extend line ends that approach the box from `low` to `high` past its border, where edge detection fails early."""
    tips, directions, _ = fit_line_ends(lines)
    with np.errstate(divide="ignore", invalid="ignore"):
        border_distance = np.nan_to_num(
            (np.where(directions > 0, high, low) - tips[:, ZYX_COLUMNS]) / directions, nan=np.inf, neginf=np.inf
        )[:, 1:].min(axis=1)
    should_extend = (border_distance > 0) & (
        border_distance < MAX_EXTENSION_BASE_PX + MAX_EXTENSION_RADII * tips[:, RADIUS_COLUMN]
    )
    tips[:, ZYX_COLUMNS] += directions * (border_distance * should_extend + 1)[:, None]
    return [
        np.vstack(
            [
                tips[2 * index : 2 * index + should_extend[2 * index]],
                line,
                tips[2 * index + 1 : 2 * index + 1 + should_extend[2 * index + 1]],
            ]
        )
        for index, line in enumerate(lines)
    ]
