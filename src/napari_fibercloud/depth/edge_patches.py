"""The refiner's input: intensity and logit patches around anchor points, rotated into the edge's direction."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core.cloud import YX_COLUMNS
from ..network.quantization_parameters import to_probabilities
from ..numerics.arrays import Array, find_nonzero, gather_flat, get_namespace, round_to_int, to_array_like, to_float32
from .blocks import PredictionBlock, stack_shifted
from .dim import EdgeCandidates

ANCHOR_SPACING_PX = 8  # along an edge; empirical


class SamplingGrid(NamedTuple):
    """Sample positions of a patch: `z_radius` slices to each side, and pixel offsets along and across the edge."""

    z_radius: int
    along_offsets: tuple[float, ...]
    across_offsets: tuple[float, ...]

    @property
    def shape(self) -> tuple[int, int, int]:
        """The (z, along, across) shape of one patch."""
        return 2 * self.z_radius + 1, len(self.along_offsets), len(self.across_offsets)


# The grids define the inputs of stored refiners, so changing them requires retraining.
_ACROSS_OFFSETS_PX = (1, 2, 3, 4, 5, 6.5, 8, 10, 13, 16, 20, 25)  # includes a thick fiber's opposite edge
INTENSITY_GRID = SamplingGrid(
    5, (-2.5, 0, 2.5), (*(-step for step in _ACROSS_OFFSETS_PX[::-1]), 0, *_ACROSS_OFFSETS_PX)
)
LOGIT_GRID = SamplingGrid(2, (-12, -6, 0, 6, 12), (-1.5, 0, 1.5))
_DISC_OFFSETS_PX = np.array([(y, x) for y in range(-3, 4) for x in range(-3, 4) if 1 < y * y + x * x <= 10], np.float32)


class EdgePatches(NamedTuple):
    """The n anchor points of one block of slices, with their patches."""

    local_slice_index: Array  # (n,): slice index within the block
    zyx: Array  # (n, 3): z in slices relative to local_slice_index; y and x in pixels
    angle: Array  # (n,): edge direction in radians from x toward y
    intensity: Array  # uint8 (n, z, along, across)
    logits: Array


def _sample_nearest(volumes: Sequence[Array], local_slice_index: Array, y: Array, x: Array) -> Array:
    """Sample `volumes` at the nearest pixels, clamped to the border. The result has shape (n, volume, ...)."""
    xp, (_, height, width) = get_namespace(y), volumes[0].shape
    rows, columns = round_to_int(y.clip(0, height - 1)), round_to_int(x.clip(0, width - 1))
    index = (local_slice_index * height + rows) * width + columns
    return xp.stack([gather_flat(volume, index) for volume in volumes], axis=1)


def _estimate_edge_angle(local_slice_index: Array, zyx: Array, logits: Sequence[Array]) -> Array:
    """Return the edge direction (n,) in radians, as the probability-weighted mean of doubled angles."""
    xp, (dy, dx) = get_namespace(zyx), to_array_like(_DISC_OFFSETS_PX, zyx).T
    y, x, (_, height, width) = zyx[:, 1:2] + dy, zyx[:, 2:] + dx, logits[0].shape
    inside = (y > -0.5) & (y < height - 0.5) & (x > -0.5) & (x < width - 0.5)
    weights = (
        to_probabilities(xp.max(_sample_nearest(logits, local_slice_index[:, None], y, x), axis=1))
        * inside
        / (dy**2 + dx**2)
    )
    return xp.atan2((weights * (2 * dy * dx)).sum(1), (weights * (dx**2 - dy**2)).sum(1)) / 2


def extract_edge_patches(
    candidates: EdgeCandidates, block: PredictionBlock, *, include_intensity: bool = True
) -> EdgePatches:
    """Select anchor points among `candidates` and sample their patches.

    The intensity patches are None unless `include_intensity`.
    """
    xp = get_namespace(candidates.zyx)
    logits = stack_shifted(
        [prediction.logits for prediction in block.get_predictions(LOGIT_GRID.z_radius)], LOGIT_GRID.z_radius
    )
    on_grid_line = round_to_int(candidates.zyx[:, YX_COLUMNS]) % ANCHOR_SPACING_PX == 0
    grid_indices = find_nonzero(on_grid_line.any(1))
    local_slice_index = candidates.local_slice_index[grid_indices]
    zyx = candidates.zyx[grid_indices]
    on_grid_line = on_grid_line[grid_indices]
    angle = _estimate_edge_angle(local_slice_index, zyx, logits[LOGIT_GRID.z_radius - 1 : LOGIT_GRID.z_radius + 2])
    # Anchor points lie on the grid's rows or on its columns, whichever the edge crosses more often.
    anchor_indices = find_nonzero(xp.where(abs(angle) > math.pi / 4, on_grid_line[:, 0], on_grid_line[:, 1]))
    local_slice_index, zyx, angle = local_slice_index[anchor_indices], zyx[anchor_indices], angle[anchor_indices]
    z, y, x, sine, cosine = (
        column[:, None, None] for column in (local_slice_index, *zyx.T[1:], xp.sin(angle), xp.cos(angle))
    )

    def sample_patches(volumes: Sequence[Array], grid: SamplingGrid) -> Array:
        along = to_float32(to_array_like(grid.along_offsets, zyx))[:, None]
        across = to_float32(to_array_like(grid.across_offsets, zyx))
        return _sample_nearest(volumes, z, y + along * sine + across * cosine, x + along * cosine - across * sine)

    intensity = None
    if include_intensity:
        images = [prediction.intensity for prediction in block.get_predictions(INTENSITY_GRID.z_radius)]
        intensity = sample_patches(stack_shifted(images, INTENSITY_GRID.z_radius), INTENSITY_GRID)
    return EdgePatches(local_slice_index, zyx, angle, intensity, sample_patches(logits, LOGIT_GRID))
