"""Evaluates the point head at DIM's candidates, and converts its outputs to fiber attributes."""

from collections.abc import Mapping

import numpy as np

from ..core.cloud import ATTRIBUTE_DTYPE, YX_COLUMNS
from ..inference.detector import Detector
from ..network.point_head import (
    THIN_RADIUS_PX,
    TYPICAL_LOG_RADIUS_ERROR,
    TYPICAL_RADIUS_PX,
    PointPrediction,
    predict_points,
)
from ..network.quantization_parameters import EMBEDDING_QUANTIZATION
from ..numerics.arrays import Array, compute_sigmoid, get_namespace, round_to_int, to_numpy
from .blocks import PredictionBlock
from .dim import EdgeCandidates

BOUND_MARGIN_SLICES = 1.5  # a point that is this near the first or last slice is in or beside it
CPU_BATCH_POINT_COUNT = 512  # so that the hidden layers fit the cache
MAX_LOG_SCALE = 4.0  # limits the exponentiated outputs on inputs unlike any that the model was trained on


def _project_embedding(weights: Mapping[str, Array], embedding: Array, group_index: int) -> Array:
    """Apply the part of the head's first layer that belongs to slice `group_index` to uint8 `embedding` (n, c)."""
    width = len(weights["hidden_1.bias"])
    units = slice(group_index * width, (group_index + 1) * width)
    values = EMBEDDING_QUANTIZATION.to_values(embedding)
    return values @ weights["projection.weight"][units].T + weights["projection.bias"][units]


def run_point_head(detector: Detector, block: PredictionBlock, candidates: EdgeCandidates) -> PointPrediction:
    """Return the head's outputs at the `candidates` of `block`, in NumPy."""
    xp, fold, weights = get_namespace(candidates.zyx), detector.architecture.fold, detector.point_head_weights
    rows, columns = (
        coordinates.clip(0, size - 1)
        for coordinates, size in zip(round_to_int(candidates.zyx[:, YX_COLUMNS]).T, block.slice_shape, strict=True)
    )
    slice_indices = to_numpy(candidates.local_slice_index)  # ascending
    bounds = np.searchsorted(slice_indices, range(len(block.slice_indices) + 1)).tolist()
    cell_rows, cell_columns = rows // fold, columns // fold
    pixel_indices, one_hot_rows = (
        rows % fold * fold + columns % fold,
        xp.eye(fold**2, dtype=xp.float32, device=rows.device),
    )
    outputs = xp.empty((len(PointPrediction._fields), len(rows)), dtype=xp.float32, device=rows.device)
    batch_size = CPU_BATCH_POINT_COUNT if xp is np else max(len(rows), 1)
    for prediction, first, stop in zip(block.get_predictions(0), bounds, bounds[1:], strict=False):
        for start in range(first, stop, batch_size):
            batch = slice(start, min(start + batch_size, stop))
            embedding = prediction.embedding[cell_rows[batch], cell_columns[batch]]
            projected = _project_embedding(weights, embedding, prediction.group_index)
            outputs[:, batch] = xp.stack(predict_points(weights, projected, one_hot_rows[pixel_indices[batch]]))
    return PointPrediction(*to_numpy(outputs))


def decode_attributes(depth: np.ndarray, prediction: PointPrediction, slice_count: int) -> np.ndarray:
    """Return the attribute records of the points at `depth` (n,), in a stack of `slice_count` working slices."""

    def decode_scale(log_scale: np.ndarray, typical_value: float) -> np.ndarray:
        return typical_value * np.exp(log_scale.clip(-MAX_LOG_SCALE, MAX_LOG_SCALE))

    attributes = np.zeros(len(depth), ATTRIBUTE_DTYPE)
    attributes["radius"] = radius = decode_scale(prediction.log_radius, TYPICAL_RADIUS_PX)
    attributes["radius_error"] = decode_scale(prediction.log_radius_error, TYPICAL_LOG_RADIUS_ERROR)
    attributes["direction"] = direction = np.arctan2(prediction.double_angle_sine, prediction.double_angle_cosine) / 2
    attributes["sectioned"] = compute_sigmoid(prediction.sectioned_logit)
    attributes["is_bond"] = prediction.bond_logit > 0
    attributes["is_depth_bound"] = np.minimum(depth, slice_count - 1 - depth) < BOUND_MARGIN_SLICES
    normal_y, normal_x = np.cos(direction), -np.sin(direction)
    side = (prediction.axis_row_offset * normal_y + prediction.axis_column_offset * normal_x).clip(-1, 1)
    offset = side * np.maximum(radius, THIN_RADIUS_PX)
    attributes["axis_dy"], attributes["axis_dx"] = normal_y * offset, normal_x * offset
    return attributes


def unbin_points(candidates: np.ndarray, attributes: np.ndarray, binning: int) -> tuple[np.ndarray, np.ndarray]:
    """Replace each candidate by one per unbinned pixel along its edge, and scale the attributes to unbinned voxels.

    The candidates' coordinates stay in working voxels.
    """
    tangents = np.column_stack([np.sin(attributes["direction"]), np.cos(attributes["direction"])])
    tangents /= np.abs(tangents).max(axis=1, keepdims=True)  # DIM gives one point per row or per column
    offsets = (np.arange(binning, dtype=np.float32) + 0.5) / binning - 0.5
    candidates, attributes = candidates.repeat(binning, axis=0), attributes.repeat(binning)
    candidates[:, YX_COLUMNS] += (offsets[:, None] * tangents[:, None]).reshape(-1, 2)
    for name in ("axis_dy", "axis_dx", "radius"):
        attributes[name] *= binning
    return candidates, attributes
