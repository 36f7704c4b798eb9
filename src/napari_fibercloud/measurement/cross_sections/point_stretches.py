"""Finds stretches of fiber in a cloud without tracing it, from the axis that the model predicts at each point."""

import numpy as np

from ...core.cloud import PointCloud
from .sampling import STRETCH_LENGTH_PX

MAX_STRETCH_COUNT, MAX_SEED_COUNT = 200, 500  # bound the time that a reconstruction spends here
MAX_POINT_COUNT = 100_000
# Empirical, in working pixels and slices.
MAX_PREDICTED_RADIUS_PX = 18  # larger predictions saturate, and a fit that starts from one comes out too thin
MAX_ANGLE_RADIANS = 0.35
LATERAL_TOLERANCE_PX, LATERAL_TOLERANCE_SLOPE = 1.5, 0.12
DEPTH_TOLERANCE_SLICES, DEPTH_TOLERANCE_SLOPE = 1.0, 0.1
MAX_LOG_RADIUS_DIFFERENCE = 0.3
MIN_POINT_COUNT, MIN_LENGTH_PX, MAX_GAP_PX = 8, 20, 12
MAX_LATERAL_RMS_PX = 1.0
PIECE_SAMPLE_COUNT = 8


def select_point_stretches(cloud: PointCloud, binning: int, z_binning: int) -> list[np.ndarray]:
    """Return short center lines (k, 4) through random points of `cloud`, which must have attributes."""
    assert cloud.attributes is not None
    radii = cloud.attributes["radius"] / binning
    indices = np.flatnonzero(cloud.threshold_mask & (radii > 0) & (radii < MAX_PREDICTED_RADIUS_PX))
    rng = np.random.default_rng(0)
    if len(indices) > MAX_POINT_COUNT:
        indices = np.sort(rng.choice(indices, MAX_POINT_COUNT, replace=False))
    attributes, voxel_size = cloud.attributes[indices], np.array([z_binning, binning, binning])
    axes = cloud.candidates[indices, :3] + np.pad([attributes["axis_dy"], attributes["axis_dx"]], ((1, 0), (0, 0))).T
    order = np.argsort(axes[:, 1], kind="stable")
    z, y, x = np.ascontiguousarray((axes[order] / voxel_size).T)
    direction, log_radius = attributes["direction"][order], np.log(attributes["radius"][order])

    pieces: list[np.ndarray] = []
    is_used, half_length = np.zeros(len(z), bool), STRETCH_LENGTH_PX / 2
    for seed in rng.permutation(len(z))[:MAX_SEED_COUNT]:
        if is_used[seed] or len(pieces) == MAX_STRETCH_COUNT:
            continue
        start, stop = np.searchsorted(y, [y[seed] - half_length, y[seed] + half_length])
        near = start + np.flatnonzero(np.abs(x[start:stop] - x[seed]) < half_length)
        sine, cosine = np.sin(direction[seed]), np.cos(direction[seed])
        dy, dx = y[near] - y[seed], x[near] - x[seed]
        along, across = dy * sine + dx * cosine, dy * cosine - dx * sine
        is_member = (
            (np.abs(along) < half_length)
            & (np.abs(across) < LATERAL_TOLERANCE_PX + LATERAL_TOLERANCE_SLOPE * np.abs(along))
            & (np.abs(z[near] - z[seed]) < DEPTH_TOLERANCE_SLICES + DEPTH_TOLERANCE_SLOPE * np.abs(along))
            & (np.abs(np.sin(direction[near] - direction[seed])) < MAX_ANGLE_RADIANS)
            & (np.abs(log_radius[near] - log_radius[seed]) < MAX_LOG_RADIUS_DIFFERENCE)
            & ~is_used[near]
        )
        members, along, across = near[is_member], along[is_member], across[is_member]
        if (
            len(members) < MIN_POINT_COUNT
            or np.ptp(along) < MIN_LENGTH_PX
            or np.diff(np.sort(along)).max() > MAX_GAP_PX
        ):
            continue
        design = np.vander(along / half_length, 3)
        coefficients = np.linalg.lstsq(design, np.column_stack([z[members], across]))[0]
        if np.std(design @ coefficients[:, 1] - across) > MAX_LATERAL_RMS_PX:
            continue
        is_used[members] = True
        along = np.linspace(along.min(), along.max(), PIECE_SAMPLE_COUNT)
        depth, across = (np.vander(along / half_length, 3) @ coefficients).T
        zyx = np.column_stack(
            [depth, y[seed] + along * sine + across * cosine, x[seed] + along * cosine - across * sine]
        )
        pieces.append(np.column_stack([zyx * voxel_size, np.full(len(zyx), np.exp(log_radius[members].mean()))]))
    return pieces
