"""Searches a stack for the depth and the radius of a fiber whose course in the image plane is known."""

from collections.abc import Callable

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter1d, map_coordinates

from ..core.errors import FibercloudError
from ..core.jobs import Job, Progress

# Empirical; lengths are in working pixels.
PATH_STEP_PX = 2.0
GROUP_LENGTH_PX = 24  # the depth and the lateral offset are about constant over this length
MIN_PATH_LENGTH_PX = 6
MAX_OFFSET_RADII, MIN_OFFSET_PX = 0.6, 2  # of a click from the axis
DEPTH_STEP_PENALTY = 0.04  # per squared working slice between groups, as a fraction of the typical best edge score


def interpolate_clicks(clicks_yx: np.ndarray, binning: int) -> np.ndarray:
    """Return evenly spaced (row, column) positions (n, 2) on the natural spline through `clicks_yx` (k, 2)."""
    distances = np.hypot(*np.diff(clicks_yx, axis=0, prepend=np.inf).T)
    knots = clicks_yx[distances >= binning]  # a double click is one position
    arc_lengths = np.append(0, np.hypot(*np.diff(knots, axis=0).T).cumsum())
    if arc_lengths[-1] < MIN_PATH_LENGTH_PX * binning:
        raise FibercloudError(
            f"Click at least two points along the fiber, {MIN_PATH_LENGTH_PX * binning} pixels apart."
        )
    positions = np.linspace(0, arc_lengths[-1], round(arc_lengths[-1] / (PATH_STEP_PX * binning)) + 1)
    return np.asarray(CubicSpline(arc_lengths, knots, bc_type="natural")(positions))


def _find_depth_path(scores: np.ndarray, z_positions: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the best mean of `scores` (slices, groups) less the penalty of its steps, and its slice indices."""
    penalties = DEPTH_STEP_PENALTY * scores.max(axis=0).mean() * (z_positions[:, None] - z_positions) ** 2
    totals, predecessors = scores[:, 0], []
    for group_scores in scores.T[1:]:
        transitions = totals - penalties
        predecessors.append(transitions.argmax(axis=1))
        totals = transitions.max(axis=1) + group_scores
    indices = [totals.argmax()]
    for predecessor in reversed(predecessors):
        indices.append(predecessor[indices[-1]])
    return float(totals.max() / scores.shape[1]), np.array(indices[::-1])


def search_lines(
    read_slice: Callable[[int], np.ndarray],
    z_positions: np.ndarray,
    binning_zy: tuple[int, int],
    path_yx: np.ndarray,
    max_radius_px: float,
) -> Job[list[tuple[float, np.ndarray]]]:
    """Return (score, line) for each radius at which both edges beside `path_yx` (n, 2) are locally sharpest.

    A line (n, 4) has the columns slice, row, column and radius. The best score comes first.
    """
    z_binning, binning = binning_zy
    tangents = np.gradient(path_yx, axis=0)
    normals = tangents[:, ::-1] * [1, -1] / np.hypot(*tangents.T).clip(min=1e-9)[:, None]
    radii = np.arange(1, int(max_radius_px / binning) + 1)
    half_width = int(radii[-1] * (1 + MAX_OFFSET_RADII)) + MIN_OFFSET_PX
    offsets = np.arange(-half_width, half_width + 1) * binning
    coordinates = (path_yx[:, None] + normals[:, None] * offsets[:, None]).transpose(2, 0, 1)
    groups = np.array_split(np.arange(len(path_yx)), max(round(len(path_yx) * PATH_STEP_PX / GROUP_LENGTH_PX), 1))
    slice_indices, all_gradients = np.arange(0, len(z_positions), z_binning), []
    for slice_index in slice_indices.tolist():
        samples = map_coordinates(read_slice(slice_index), coordinates, np.float32, order=1, mode="nearest")
        profiles = np.array([samples[group].mean(axis=0) for group in groups])
        all_gradients.append(np.abs(gaussian_filter1d(profiles, 0.8, order=1, mode="nearest")))
        yield Progress(slice_index, len(z_positions))
    gradients, z_positions = np.array(all_gradients), z_positions[slice_indices]

    scores, lines, group_centers = [], [], [group.mean() for group in groups]
    for radius in radii.tolist():
        max_offset = max(int(MAX_OFFSET_RADII * radius), MIN_OFFSET_PX)
        centers = half_width + np.arange(-max_offset, max_offset + 1)
        edge_scores = np.sqrt(gradients[..., centers - radius] * gradients[..., centers + radius])
        score, depth_indices = _find_depth_path(edge_scores.max(axis=2), z_positions / z_binning)
        depths = np.interp(np.arange(len(path_yx)), group_centers, z_positions[depth_indices])
        scores.append(score)
        lines.append(np.column_stack([depths, path_yx, np.full(len(path_yx), radius * binning)]))
    padded_scores = np.pad(scores, 1, constant_values=-1)
    peak_indices = np.flatnonzero(
        (padded_scores[1:-1] > padded_scores[:-2]) & (padded_scores[1:-1] >= padded_scores[2:])
    )
    return sorted(((scores[index], lines[index]) for index in peak_indices), key=lambda candidate: -candidate[0])
