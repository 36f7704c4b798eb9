"""The refiner's training samples, from anchor points that MIDN detects in simulated stacks."""

from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import cKDTree

from ..depth.edge_patches import EdgePatches

MATCH_RADIUS_ZYX = np.array([4, 2.5, 2.5])  # slices and pixels within which an anchor point matches a true edge
MIN_TANGENT_PROJECTION_PX = 0.3  # bounds the slope and angle of an edge that runs across the patch
ORIENTATION_TARGET_SCALE = 10  # `RefinerOutput` gives slope and angle in tenths


class RefinerSamples(NamedTuple):
    """Anchor point patches with their targets, in the units of `RefinerOutput`."""

    depth: np.ndarray  # (n,) offset from the nearest slice
    intensity: np.ndarray  # (n, z, along, across)
    logits: np.ndarray  # (n, z, along, across)
    targets: np.ndarray  # (n, 4): z_offset, lateral_offset, slope, angle_offset
    on_edge: np.ndarray  # (n,) whether the anchor point matches a true edge

    def select_rows(self, indices: np.ndarray | slice) -> Self:
        """Return the samples at `indices`."""
        return type(self)(*(array[indices] for array in self))


def build_refiner_samples(patches: EdgePatches, edges: np.ndarray) -> RefinerSamples:
    """Label the `patches` of a whole stack from true `edges` (n, 3), as (z, y, x), ordered and one pixel apart."""
    zyx = patches.zyx + patches.local_slice_index[:, None] * [1, 0, 0]
    distance, nearest_index = cKDTree(edges / MATCH_RADIUS_ZYX).query(zyx / MATCH_RADIUS_ZYX)
    steps = np.diff(edges, axis=0, prepend=np.inf, append=np.inf)
    backward_step, forward_step = steps[nearest_index], steps[nearest_index + 1]
    # At an end of an edge, the longer step is the jump to another edge.
    is_backward_shorter = np.abs(backward_step).sum(axis=1) < np.abs(forward_step).sum(axis=1)
    tangent = np.where(is_backward_shorter[:, None], backward_step, forward_step)
    sine, cosine = np.sin(patches.angle), np.cos(patches.angle)

    def project_on_patch(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return vectors[:, 1] * sine + vectors[:, 2] * cosine, vectors[:, 1] * cosine - vectors[:, 2] * sine

    along, across = project_on_patch(tangent)
    along = np.copysign(np.maximum(np.abs(along), MIN_TANGENT_PROJECTION_PX), along)
    slope, angle_offset = (tangent[:, 0] / along).clip(-1, 1), np.arctan(across / along)
    offset = edges[nearest_index] - zyx
    along_offset, lateral_offset = project_on_patch(offset)
    z_offset = offset[:, 0] - slope * along_offset
    targets = np.column_stack(
        [z_offset, lateral_offset, ORIENTATION_TARGET_SCALE * slope, ORIENTATION_TARGET_SCALE * angle_offset]
    ).astype(np.float32)
    return RefinerSamples(patches.zyx[:, 0], patches.intensity, patches.logits, targets, distance <= 1)


def flip_refiner_samples(batch: RefinerSamples, axes: tuple[int, ...]) -> RefinerSamples:
    """Flip the patches and targets of `batch` along `axes`: z (1), along the edge (2) or across it (3)."""
    z_sign, along_sign, across_sign = (-1 if axis in axes else 1 for axis in (1, 2, 3))
    signs = np.array([z_sign, across_sign, z_sign * along_sign, along_sign * across_sign], np.float32)
    intensity, logits = (np.flip(array, axes).copy() for array in (batch.intensity, batch.logits))
    return RefinerSamples(batch.depth * z_sign, intensity, logits, batch.targets * signs, batch.on_edge)
