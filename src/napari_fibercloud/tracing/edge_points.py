"""Spatially indexed edge points and their tangents, in working voxels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.spatial import cKDTree

from ..core.cloud import CONFIDENCE_COLUMN, ZYX_COLUMNS, PointCloud
from ..numerics.threads import map_in_batches

# Empirical values, in working voxels. benchmarks/measuring.py measures their effect.
POINT_CELL_SIZE_ZYX = (1, 0.9, 0.9)  # one point per cell is kept
SEED_CELL_SIZE_ZYX = (2, 3, 3)  # one point per cell is a seed
DISTANCE_SCALE_ZYX = np.array([2.5, 1, 1])  # in distances, one slice counts as 2.5 pixels
MIN_PARALLEL_QUERY_COUNT = 5000  # smaller k-d tree queries use one thread
TREE_LEAF_SIZE = 32  # points; halves the memory of the nodes, at the speed of the default
TANGENT_BATCH_SIZE = 4000  # seeds, so that their neighborhoods fit the CPU's cache
# Tangent estimation by iteratively reweighted line fits
NEIGHBOR_COUNT, NEIGHBOR_RADIUS_PX = 16, 6.5
TANGENT_ITERATION_COUNT = 3
INITIAL_WEIGHT_SCALE_PX = 1.6
LINE_RESIDUAL_SCALE_PX = 0.9
MIN_INLIER_WEIGHT = 3.3
MIN_COHERENCE = 0.6  # difference over sum of the covariance eigenvalues
MIN_NEIGHBORHOOD_RADIUS_PX = 2.7  # NEIGHBOR_COUNT points within this distance form a surface, not an edge
# Estimation of the sampling for a file that does not record it
SPACING_SAMPLE_COUNT = 20_000
SPACING_DISTANCE_SCALE_ZYX = (0.2, 1, 1)
EDGE_POINT_SPACING_PX = 1.15  # typical distance to the second-nearest point along an edge
MIN_UNIT_SPACING, MAX_UNIT_SPACING = 0.7, 1.5  # between these, the coordinates are taken as pixels
DEFAULT_Z_STEP_PX = 4


def estimate_working_voxel_size(cloud: PointCloud) -> np.ndarray:
    """Return the size (z, y, x) of a working voxel with square pixels, in the cloud's index units."""
    _, spacing_y, spacing_x = cloud.geometry.spacing  # type: ignore[union-attr]
    if cloud.extent:
        aspect_ratio = spacing_x / spacing_y if spacing_x and spacing_y else 1
        return np.array(cloud.provenance.get("bins", (1, 1, 1))) * [1, aspect_ratio, 1]
    zyx = np.unique(cloud.candidates[cloud.list_sorted_indices()[:SPACING_SAMPLE_COUNT], ZYX_COLUMNS], axis=0)
    zyx = zyx * SPACING_DISTANCE_SCALE_ZYX
    pixel_size = float(np.median(cKDTree(zyx).query(zyx, k=3)[0][:, 2])) / EDGE_POINT_SPACING_PX if len(zyx) > 3 else 1
    if not spacing_x and MIN_UNIT_SPACING < pixel_size < MAX_UNIT_SPACING:
        pixel_size = 1
    is_z_in_slices = cloud.geometry.units[2] == "slice" and (spacing_x or pixel_size == 1)
    return np.array([1 if is_z_in_slices else DEFAULT_Z_STEP_PX * pixel_size, pixel_size, pixel_size])


def _downsample_on_grid(zyx: np.ndarray, cell_size: tuple[float, float, float]) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of the first point in each occupied grid cell, and each point's cell index."""
    keys = np.zeros(len(zyx), np.int64)
    for coordinates, size in zip(zyx.T, cell_size, strict=True):
        cells = (np.subtract(coordinates, coordinates.min(), dtype=float) / size).astype(np.int64)
        keys *= cells.max() + 1
        keys += cells
    order = np.argsort(keys, kind="stable")
    is_first, cell_indices = np.diff(keys[order], prepend=-1) > 0, np.empty(len(keys), np.int32)
    cell_indices[order] = is_first.cumsum(dtype=np.int32) - 1
    return order[is_first].astype(np.int32), cell_indices


@dataclass(frozen=True, eq=False)
class EdgePoints:
    """Edge points `zyx` (n, 3) with a k-d tree and a sparse subset of seed points."""

    zyx: np.ndarray  # float32
    confidence: np.ndarray
    tree: cKDTree
    seed_indices: np.ndarray  # (m,): one representative point per grid cell
    point_to_seed: np.ndarray  # (n,): index into seed_indices
    source_indices: np.ndarray  # (n,): index into the cloud's candidates

    @classmethod
    def from_cloud(cls, cloud: PointCloud, voxel_size: np.ndarray) -> Self:
        """Downsample `cloud` to about one point per voxel of `voxel_size` (z, y, x), and index the result."""
        indices = cloud.list_sorted_indices().astype(np.int32)  # the result must not depend on a file's row order
        zyx = np.divide(cloud.candidates[indices, ZYX_COLUMNS], voxel_size, dtype=np.float32)
        unique_indices, _ = _downsample_on_grid(zyx, POINT_CELL_SIZE_ZYX)
        zyx, indices = zyx[unique_indices], indices[unique_indices]
        seed_indices, point_to_seed = _downsample_on_grid(zyx, SEED_CELL_SIZE_ZYX)
        tree = cKDTree(zyx * DISTANCE_SCALE_ZYX, TREE_LEAF_SIZE, balanced_tree=False)
        return cls(zyx, cloud.candidates[indices, CONFIDENCE_COLUMN], tree, seed_indices, point_to_seed, indices)

    @cached_property
    def projected_tree(self) -> cKDTree:
        """A k-d tree of the (y, x) positions of the seeds."""
        return cKDTree(self.zyx[self.seed_indices, 1:], TREE_LEAF_SIZE, balanced_tree=False)

    @cached_property
    def tangents(self) -> np.ndarray:
        """Unit edge directions (m, 2) as (y, x) per seed; zero where its neighbors are not collinear."""
        return np.concatenate(list(map_in_batches(self._fit_tangents, len(self.seed_indices), TANGENT_BATCH_SIZE)))

    def _fit_tangents(self, batch: slice) -> np.ndarray:
        seed_zyx = self.zyx[self.seed_indices[batch]]
        distances, nearest = self.tree.query(
            seed_zyx * DISTANCE_SCALE_ZYX, NEIGHBOR_COUNT, distance_upper_bound=NEIGHBOR_RADIUS_PX
        )
        is_neighbor = np.isfinite(distances)
        neighbor_zyx = self.zyx.take(nearest, axis=0, mode="clip")
        y, x = (neighbor_zyx[..., axis] - seed_zyx[:, axis, None] for axis in (1, 2))
        # Start from the nearest neighbors: on a thin fiber, the farther ones include the opposite edge.
        weights = is_neighbor * np.exp(-np.square(distances / INITIAL_WEIGHT_SCALE_PX), dtype=np.float32)
        for _ in range(TANGENT_ITERATION_COUNT):
            normalized_weights = weights / weights.sum(axis=1, keepdims=True)
            dy, dx = (offsets - np.einsum("ij,ij->i", offsets, normalized_weights)[:, None] for offsets in (y, x))
            yy, xx, xy = (
                np.einsum("ij,ij,ij->i", *pair, normalized_weights) for pair in ((dy, dy), (dx, dx), (dx, dy))
            )
            angle = np.arctan2(2 * xy, xx - yy) / 2
            sine, cosine = np.sin(angle)[:, None], np.cos(angle)[:, None]
            weights = is_neighbor / (1 + np.square(np.square((dy * cosine - dx * sine) / LINE_RESIDUAL_SCALE_PX)))
        is_linear = (weights.sum(axis=1) > MIN_INLIER_WEIGHT) & (np.hypot(2 * xy, xx - yy) > MIN_COHERENCE * (xx + yy))
        is_linear &= distances[:, -1] > MIN_NEIGHBORHOOD_RADIUS_PX
        return np.hstack([sine, cosine]) * is_linear[:, None]

    def find_nearest(self, zyx: np.ndarray, max_distance: float) -> np.ndarray:
        """Return the index of the point nearest to each of `zyx` (k, 3), or -1 if none is within `max_distance`."""
        distances, index = self.tree.query(
            zyx * DISTANCE_SCALE_ZYX,
            distance_upper_bound=max_distance,
            workers=-1 if len(zyx) > MIN_PARALLEL_QUERY_COUNT else 1,
        )
        return np.where(np.isfinite(distances), index, -1)
