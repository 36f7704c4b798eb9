"""Accuracy metrics of a point cloud against ground-truth edges."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from ..core.cloud import Z_COLUMN, ZYX_COLUMNS

MATCH_RADII_ZYX = np.array([1.0, 2.0, 2.0])  # ellipsoid semi-axes, in slices and pixels, within which a point matches
DEPTH_ERROR_RADII_ZYX = np.array([6.0, 2.0, 2.0])  # semi-axes within which a point enters the depth error
VISIBLE_COLUMN = 4  # of ground-truth edges
SECTION_RADII_ZYX = (4, 2.5, 2.5)  # of an edge section for S²; a point more than 4 slices away is on another fiber
MAX_SECTION_POINT_COUNT = 8
MAX_SECTION_COUNT = 50_000  # limits the run time


class CloudScore(NamedTuple):
    """The scores of a cloud. Precision is computed against all true edges, and recall against the visible ones."""

    f: float
    precision: float
    recall: float
    depth_error: float  # mean absolute error, in slices
    density: float  # points per pixel of visible edge


def compute_f_measure(precision: float, recall: float) -> float:
    """Return the harmonic mean of `precision` and `recall`, or 0 if both are 0."""
    return float(2 * precision * recall / (precision + recall)) if precision + recall else 0.0


def compute_match_fraction(points: np.ndarray, reference_points: np.ndarray) -> float:
    """Return the fraction of `points` (n, 3: z, y, x) within `MATCH_RADII_ZYX` of any of `reference_points`."""
    if not len(points) or not len(reference_points):
        return 0.0
    tree = cKDTree(reference_points / MATCH_RADII_ZYX)
    distances, _ = tree.query(points / MATCH_RADII_ZYX, distance_upper_bound=1 + 1e-9)
    return float(np.isfinite(distances).mean())


def score_cloud(zyx: np.ndarray, edges: np.ndarray) -> CloudScore:
    """Score points `zyx` (n, 3) against `edges`, whose columns are (z, y, x) or (z, y, x, fiber, visible)."""
    true_zyx = edges[:, ZYX_COLUMNS]
    visible_zyx = true_zyx[edges[:, VISIBLE_COLUMN] > 0] if edges.shape[1] > VISIBLE_COLUMN else true_zyx
    precision = compute_match_fraction(zyx, true_zyx)
    recall = compute_match_fraction(visible_zyx, zyx)
    depth_error = np.nan
    if precision:
        distance, nearest_indices = cKDTree(true_zyx / DEPTH_ERROR_RADII_ZYX).query(zyx / DEPTH_ERROR_RADII_ZYX)
        depth_error = float(np.abs(zyx[:, Z_COLUMN] - true_zyx[nearest_indices, Z_COLUMN])[distance <= 1].mean())
    return CloudScore(
        compute_f_measure(precision, recall), precision, recall, depth_error, len(zyx) / max(len(visible_zyx), 1)
    )


def compute_smoothness(zyx: np.ndarray) -> float | None:
    """Return S² of Hou et al., in slices squared: the mean depth variance within edge sections 5 pixels long.

    It measures smoothness only: a flat, wrong cloud scores 0.
    """
    if len(zyx) < 3:
        return None
    scaled_zyx = zyx / SECTION_RADII_ZYX
    distance, nearest_indices = cKDTree(scaled_zyx).query(
        scaled_zyx[:: len(scaled_zyx) // MAX_SECTION_COUNT + 1], k=MAX_SECTION_POINT_COUNT, distance_upper_bound=1
    )
    neighbor_depths = np.append(zyx[:, Z_COLUMN], np.nan)[nearest_indices][np.isfinite(distance[:, 2])]
    return float(np.nanvar(neighbor_depths, axis=1).mean()) if len(neighbor_depths) else None
