"""The streaming fiber-edge pipeline, from working slices to final point candidates."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from ..core.cloud import Z_COLUMN, ZYX_COLUMNS
from ..core.settings import MIN_CANDIDATE_CONFIDENCE
from ..inference.detector import Detector, SlicePrediction
from ..numerics.arrays import Array, get_namespace, to_float32, to_numpy
from ..numerics.devices import to_device
from ..numerics.threads import SINGLE_THREADED_BLAS
from .blocks import PredictionBlock, iter_blocks, stack_shifted
from .dim import POWER_HALO_SLICES, EdgeCandidates, compute_focus_power, extract_ridge_points, select_depth_by_power
from .edge_patches import INTENSITY_GRID, extract_edge_patches
from .point_attributes import BOUND_MARGIN_SLICES, decode_attributes, run_point_head
from .point_refinement import (
    ANCHOR_RADIUS_SLICES,
    AnchorPoints,
    build_anchor_points,
    concatenate_anchor_points,
    refine_candidates,
    smooth_anchor_depths,
)
from .refiner import has_intensity_branch, run_refiner

BOUNDARY_MARGIN_SLICES = 0.5  # a peak this near the first or last slice may lie outside the stack
MAX_NEIGHBOR_DISTANCE_PX = 2.2  # between consecutive points of one edge; empirical


class BlockDetections(NamedTuple):
    """The detections in one block of working slices."""

    candidates: np.ndarray  # (n, 4): z, y, x in working voxels, and confidence
    boundary_confidences: np.ndarray  # of the points at an end of the stack that were excluded
    slice_count: int = 0  # in this block
    logits: Sequence[Array] = ()  # uint8 (y, x) per slice
    attributes: np.ndarray | None = None  # one record per candidate, in working voxels, if the model has a point head


def find_edges(
    slices: Iterable[Array], slice_count: int, detector: Detector, *, by_power: bool = False
) -> Iterator[BlockDetections]:
    """Yield the detections in `slices` block by block, as soon as no later slice can change them.

    A model with a point head keeps the points at the stack's ends, and flags them; any other excludes them.
    """
    predictions = detector.predict_slices(slices)
    if by_power:
        block_candidates = _iter_power_candidates(predictions)
    elif detector.refiner_weights:
        block_candidates = _iter_refined_candidates(predictions, detector, slice_count)
    else:
        block_candidates = _iter_unrefined_candidates(predictions)
    for block, edge_candidates in block_candidates:
        local_slice_index, zyx, confidence = map(to_numpy, edge_candidates)
        rows, slice_indices = np.column_stack([zyx, confidence]), local_slice_index + block.slice_indices.start
        rows[:, Z_COLUMN] += slice_indices
        logits = [prediction.logits for prediction in block.get_predictions(0)]
        is_confident = confidence >= MIN_CANDIDATE_CONFIDENCE
        if detector.point_head_weights:
            with SINGLE_THREADED_BLAS:
                prediction = run_point_head(detector, block, edge_candidates)
            attributes = decode_attributes(rows[:, Z_COLUMN], prediction, slice_count)
            rows[:, Z_COLUMN] = rows[:, Z_COLUMN].clip(0, slice_count - 1)
            yield BlockDetections(rows[is_confident], np.empty(0), len(logits), logits, attributes[is_confident])
        else:
            at_boundary = np.minimum(slice_indices, rows[:, Z_COLUMN]) < BOUNDARY_MARGIN_SLICES
            at_boundary |= np.maximum(slice_indices, rows[:, Z_COLUMN]) > slice_count - 1 - BOUNDARY_MARGIN_SLICES
            yield BlockDetections(rows[is_confident & ~at_boundary], confidence[at_boundary], len(logits), logits)


def collect_edges(slices: np.ndarray, detector: Detector) -> BlockDetections:
    """Return all detections in the in-memory working `slices` (z, y, x), as one block."""
    blocks = list(find_edges(to_device(slices, detector.device), len(slices), detector))
    candidates, boundary_confidences, _, logits, attributes = zip(*blocks, strict=True)
    return BlockDetections(
        np.concatenate(candidates),
        np.concatenate(boundary_confidences),
        len(slices),
        list(chain.from_iterable(logits)),
        np.concatenate(attributes) if detector.point_head_weights else None,
    )


def extract_block_candidates(block: PredictionBlock) -> EdgeCandidates:
    """Return the unrefined candidates of `block`. Logits are mirrored at the stack's ends, so peaks there count."""
    logits = [prediction.logits for prediction in block.get_predictions(1)]
    if logits[0] is logits[-1]:  # a single image has no neighbor to mirror
        logits[0] = logits[-1] = get_namespace(logits[0]).zeros_like(logits[0])
    for outside, end, inside in ((0, 1, 2), (-1, -2, -3)):
        if logits[outside] is logits[end]:
            logits[outside] = logits[inside]
    return extract_ridge_points(stack_shifted(logits, 1), MIN_CANDIDATE_CONFIDENCE)


def _iter_unrefined_candidates(
    predictions: Iterable[SlicePrediction],
) -> Iterator[tuple[PredictionBlock, EdgeCandidates]]:
    return ((block, extract_block_candidates(block)) for block in iter_blocks(predictions, 1))


class _AnchoredBlock(NamedTuple):
    block: PredictionBlock
    candidates: EdgeCandidates
    anchors: AnchorPoints


def _iter_with_context_anchors(
    blocks: Iterable[_AnchoredBlock],
) -> Iterator[tuple[_AnchoredBlock, AnchorPoints]]:
    """Yield each block with all anchor points within `ANCHOR_RADIUS_SLICES` of it, as soon as they are available."""
    context: deque[tuple[range, AnchorPoints]] = deque()  # without the blocks' predictions, which are large
    pending: deque[_AnchoredBlock] = deque()
    for newest in chain(blocks, [None]):
        if newest:
            context.append((newest.block.slice_indices, newest.anchors))
            pending.append(newest)
        while pending and (
            not newest or newest.block.slice_indices.stop >= pending[0].block.slice_indices.stop + ANCHOR_RADIUS_SLICES
        ):
            while context[0][0].stop <= pending[0].block.slice_indices.start - ANCHOR_RADIUS_SLICES:
                context.popleft()
            yield pending.popleft(), concatenate_anchor_points([anchors for _, anchors in context])


def _iter_refined_candidates(
    predictions: Iterable[SlicePrediction], detector: Detector, slice_count: int
) -> Iterator[tuple[PredictionBlock, EdgeCandidates]]:
    def predict_anchors(block: PredictionBlock) -> _AnchoredBlock:
        edge_candidates = extract_block_candidates(block)
        patches = extract_edge_patches(
            edge_candidates, block, include_intensity=has_intensity_branch(detector.refiner_weights)
        )
        with SINGLE_THREADED_BLAS:
            outputs = run_refiner(detector.refiner_weights, patches)
        anchors = build_anchor_points(patches, block.slice_indices, outputs)
        return _AnchoredBlock(block._replace(predictions=block.get_predictions(0)), edge_candidates, anchors)

    smoothed_blocks = (
        current._replace(
            anchors=smooth_anchor_depths(
                current.anchors, context_anchors, current.block.slice_indices, current.block.slice_shape
            )
        )
        for current, context_anchors in _iter_with_context_anchors(
            map(predict_anchors, iter_blocks(predictions, INTENSITY_GRID.z_radius))
        )
    )
    for (block, edge_candidates, _), anchors in _iter_with_context_anchors(smoothed_blocks):
        refined = refine_candidates(edge_candidates, anchors, block.slice_indices, block.slice_shape)
        if detector.point_head_weights:
            # The refiner doubts an edge whose depth is uncertain, but at the ends the depth is flagged as a bound.
            slice_indices = refined.local_slice_index + block.slice_indices.start
            is_at_end = abs(2 * slice_indices - (slice_count - 1)) > slice_count - 1 - 2 * BOUND_MARGIN_SLICES
            maximum = get_namespace(refined.confidence).maximum
            refined = refined._replace(confidence=maximum(refined.confidence, edge_candidates.confidence * is_at_end))
        yield block, refined


def _iter_power_candidates(predictions: Iterable[SlicePrediction]) -> Iterator[tuple[PredictionBlock, EdgeCandidates]]:
    power_predictions = (
        prediction._replace(intensity=compute_focus_power(to_float32(prediction.intensity)))
        for prediction in predictions
    )
    for block in iter_blocks(power_predictions, POWER_HALO_SLICES):
        powers = stack_shifted([prediction.intensity for prediction in block.predictions], POWER_HALO_SLICES)
        logits = stack_shifted([prediction.logits for prediction in block.predictions], POWER_HALO_SLICES)
        yield block, select_depth_by_power(extract_block_candidates(block), logits, powers, MIN_CANDIDATE_CONFIDENCE)


def upsample_edge_points(candidates: np.ndarray, binning: int) -> np.ndarray:
    """Replace each of `candidates` (n, 4) by `binning` points along its edge: one per unbinned pixel."""
    if binning == 1 or len(candidates) < 3:
        return candidates
    from scipy.spatial import cKDTree

    positions = candidates[:, ZYX_COLUMNS]
    distance, nearest = cKDTree(positions).query(positions, k=3)
    neighbor_positions = positions[np.where(distance[:, 1:] < MAX_NEIGHBOR_DISTANCE_PX, nearest[:, 1:], nearest[:, :1])]
    tangents = neighbor_positions[:, 0] - neighbor_positions[:, 1]
    tangents /= np.maximum(np.abs(tangents[:, 1:]).max(axis=1, keepdims=True), 1)
    offsets = (np.arange(binning, dtype=np.float32) + 0.5) / binning - 0.5
    upsampled = candidates[:, None] + offsets[:, None] * np.pad(tangents, ((0, 0), (0, 1)))[:, None]
    has_tangent = tangents.any(axis=1)
    return np.concatenate([upsampled[has_tangent].reshape(-1, 4), candidates[~has_tangent]])
