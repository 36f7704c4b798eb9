"""Refinement of edge points by interpolating the refiner's predictions at nearby anchor points."""

from collections.abc import Sequence
from typing import NamedTuple

from ..numerics.arrays import (
    Array,
    accumulate_by_group,
    compute_sigmoid,
    find_nonzero,
    get_namespace,
    round_to_int,
    to_float32,
)
from .dim import EdgeCandidates
from .edge_patches import EdgePatches
from .refiner import TANGENT_OUTPUT_SCALE, RefinerOutput

# Empirical values, in working voxels. benchmarks/accuracy.py measures their effect.
# The range of an anchor point's influence on edge points
ANCHOR_RADIUS_SLICES = 2
ANCHOR_RADIUS_PX = 12  # along the edge
LATERAL_TOLERANCE_PX, LATERAL_TOLERANCE_SLOPE = 0.7, 0.06  # across the edge; its increase per pixel along the edge
MAX_Z_DIFFERENCE_SLICES = 0.9
PRIOR_WEIGHT = 0.05  # of the unrefined position; a coincident anchor point has kernel weight 1
LOG_UNCERTAINTY_RANGE = (-4, 2)  # bounds the inverse-variance weights
# Averaging of depths between anchor points
SMOOTHING_RADIUS_PX = 32
MAX_PARALLEL_SINE = 0.15
ALONG_SCALE_PX, ACROSS_SCALE_PX, Z_SCALE_SLICES = 14, 24, 0.55  # 1/e distances of the kernel
# The neighbor search grid
SEARCH_RADIUS_CELLS = 2
SEARCH_MARGIN_CELLS = 0.4  # mean range of the search beyond SEARCH_RADIUS_CELLS, rounded down


class AnchorPoints(NamedTuple):
    """Anchor points with the refiner's predictions. Every field has shape (n,); z is in slices, y and x in pixels."""

    slice_index: Array  # in the working stack
    z: Array
    y: Array
    x: Array
    sine: Array
    cosine: Array
    slope: Array  # slices per pixel
    z_offset: Array
    lateral_offset: Array
    weight: Array
    edge_probability: Array


def build_anchor_points(patches: EdgePatches, slice_indices: range, outputs: Sequence[RefinerOutput]) -> AnchorPoints:
    """Combine `patches` with the geometry from the last of `outputs`.

    The edge probability is the mean over all `outputs`, which is more robust on unusual images.
    """
    xp, final_output = get_namespace(patches.zyx), outputs[-1]
    angle = patches.angle + final_output.angle_offset / TANGENT_OUTPUT_SCALE
    edge_probability = sum(compute_sigmoid(output.edge_logit) for output in outputs) / len(outputs)
    slice_index, (local_z, y, x) = patches.local_slice_index + slice_indices.start, patches.zyx.T
    weight = edge_probability * xp.exp(-2 * final_output.log_uncertainty.clip(*LOG_UNCERTAINTY_RANGE))
    direction = (xp.sin(angle), xp.cos(angle), final_output.slope / TANGENT_OUTPUT_SCALE)
    return AnchorPoints(
        slice_index,
        to_float32(slice_index) + local_z,
        y,
        x,
        *direction,
        final_output.z_offset,
        final_output.lateral_offset,
        weight,
        edge_probability,
    )


def concatenate_anchor_points(blocks: Sequence[AnchorPoints]) -> AnchorPoints:
    """Concatenate the anchor points of several blocks."""
    return AnchorPoints(*map(get_namespace(blocks[0].z).concat, zip(*blocks, strict=True)))


def _find_neighbor_pairs(
    positions: tuple[Array, Array, Array],
    anchors: AnchorPoints,
    radius: int,
    slice_indices: range,
    slice_shape: tuple[int, int],
) -> tuple[Array, Array]:
    """Return (position, anchor) index pairs within about `radius` pixels. `positions` is (local slice index, y, x)."""
    xp = get_namespace(anchors.z)
    device = anchors.z.device
    cell_size = radius / (SEARCH_RADIUS_CELLS + SEARCH_MARGIN_CELLS)
    rows, columns = (int(length / cell_size) + 2 * SEARCH_RADIUS_CELLS + 3 for length in slice_shape)

    def compute_cell_index(local_slice_index: Array, y: Array, x: Array) -> Array:
        return (
            (local_slice_index * rows + round_to_int(y / cell_size) + SEARCH_RADIUS_CELLS + 1) * columns
            + round_to_int(x / cell_size)
            + SEARCH_RADIUS_CELLS
            + 1
        )

    keys = compute_cell_index(*positions)
    cell_starts = xp.bincount(keys + 1, minlength=len(slice_indices) * rows * columns + 1).cumsum(0)  # per cell
    slice_difference = anchors.slice_index[:, None] - xp.arange(slice_indices.start, slice_indices.stop, device=device)
    anchor_index, local_slice_index = xp.nonzero(abs(slice_difference) <= ANCHOR_RADIUS_SLICES)
    centers = compute_cell_index(local_slice_index, anchors.y[anchor_index], anchors.x[anchor_index])[:, None]
    centers = (centers + columns * xp.arange(-SEARCH_RADIUS_CELLS, SEARCH_RADIUS_CELLS + 1, device=device)).reshape(-1)
    start, stop = cell_starts[centers - SEARCH_RADIUS_CELLS], cell_starts[centers + SEARCH_RADIUS_CELLS + 1]
    range_index = xp.repeat(xp.arange(len(start), device=device), stop - start)
    sorted_index = xp.arange(len(range_index), device=device) + (stop - (stop - start).cumsum(0))[range_index]
    return xp.argsort(keys, stable=True)[sorted_index], anchor_index[range_index // (2 * SEARCH_RADIUS_CELLS + 1)]


def smooth_anchor_depths(
    anchors: AnchorPoints, context_anchors: AnchorPoints, slice_indices: range, slice_shape: tuple[int, int]
) -> AnchorPoints:
    """Average the depths of `anchors` with nearby parallel `context_anchors`, such as on a fiber's opposite edge.

    Asymmetric illumination biases the depths of a fiber's two edges by equal and opposite amounts.
    """
    xp = get_namespace(anchors.z)
    anchor_index, context_index = _find_neighbor_pairs(
        (anchors.slice_index - slice_indices.start, anchors.y, anchors.x),
        context_anchors,
        SMOOTHING_RADIUS_PX,
        slice_indices,
        slice_shape,
    )
    parallel = find_nonzero(
        abs(
            anchors.sine[anchor_index] * context_anchors.cosine[context_index]
            - anchors.cosine[anchor_index] * context_anchors.sine[context_index]
        )
        < MAX_PARALLEL_SINE
    )
    anchor_index = anchor_index[parallel]
    neighbors = AnchorPoints(*(column[context_index[parallel]] for column in context_anchors))
    dy, dx = anchors.y[anchor_index] - neighbors.y, anchors.x[anchor_index] - neighbors.x
    along, across = dy * neighbors.sine + dx * neighbors.cosine, dy * neighbors.cosine - dx * neighbors.sine
    z_difference = (
        neighbors.z + neighbors.z_offset + neighbors.slope * along - (anchors.z + anchors.z_offset)[anchor_index]
    )
    pair_weights = neighbors.weight * xp.exp(
        -((along / ALONG_SCALE_PX) ** 2) - (across / ACROSS_SCALE_PX) ** 2 - (z_difference / Z_SCALE_SLICES) ** 2
    )
    anchor_count = len(anchors.z)
    return anchors._replace(
        z_offset=anchors.z_offset
        + accumulate_by_group(anchor_index, pair_weights * z_difference, anchor_count)
        / (accumulate_by_group(anchor_index, pair_weights, anchor_count) + PRIOR_WEIGHT)
    )


def refine_candidates(
    candidates: EdgeCandidates, anchors: AnchorPoints, slice_indices: range, slice_shape: tuple[int, int]
) -> EdgeCandidates:
    """Refine the positions and confidences of the `candidates` in `slice_indices` from nearby `anchors`."""
    xp, (z, y, x) = get_namespace(candidates.zyx), candidates.zyx.T
    point_index, anchor_index = _find_neighbor_pairs(
        (candidates.local_slice_index, y, x), anchors, ANCHOR_RADIUS_PX, slice_indices, slice_shape
    )
    dy, dx = y[point_index] - anchors.y[anchor_index], x[point_index] - anchors.x[anchor_index]
    sine, cosine = anchors.sine[anchor_index], anchors.cosine[anchor_index]
    along = dy * sine + dx * cosine
    on_line = find_nonzero(
        (abs(dy * cosine - dx * sine) < LATERAL_TOLERANCE_PX + LATERAL_TOLERANCE_SLOPE * abs(along))
        & (abs(along) < ANCHOR_RADIUS_PX)
    )
    point_index, anchor_index, along = point_index[on_line], anchor_index[on_line], along[on_line]
    neighbors = AnchorPoints(*(column[anchor_index] for column in anchors))
    z_difference = (
        neighbors.z
        + neighbors.slope * along
        - (to_float32(candidates.local_slice_index + slice_indices.start) + z)[point_index]
    )
    pair_weights = (1 - (along / ANCHOR_RADIUS_PX) ** 2) * (abs(z_difference) < MAX_Z_DIFFERENCE_SLICES)

    def average_per_point(values: Array, weights: Array) -> Array:
        return accumulate_by_group(point_index, values * weights, len(z)) / (
            accumulate_by_group(point_index, weights, len(z)) + PRIOR_WEIGHT
        )

    weights = pair_weights * neighbors.weight
    offsets = (
        z_difference + neighbors.z_offset,
        neighbors.lateral_offset * neighbors.cosine,
        -neighbors.lateral_offset * neighbors.sine,
    )
    dz, dy, dx = (average_per_point(offset, weights) for offset in offsets)
    zyx = xp.stack([z + dz, (y + dy).clip(0, slice_shape[0] - 1), (x + dx).clip(0, slice_shape[1] - 1)], axis=1)
    probability_differences = neighbors.edge_probability - candidates.confidence[point_index]
    edge_probability = candidates.confidence + average_per_point(probability_differences, pair_weights)
    return EdgeCandidates(candidates.local_slice_index, zyx, xp.sqrt(candidates.confidence) * edge_probability)
