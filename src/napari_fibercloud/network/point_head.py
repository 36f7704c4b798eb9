"""The point head: a small dense network that is evaluated only at the points that DIM selects.

It reads the embedding, the last hidden layer of MIDN's feature path, in the cell that contains the point. It is
written on plain arrays, so that the same code runs in NumPy and trains in torch.
"""

from collections.abc import Mapping
from typing import NamedTuple

from ..numerics.arrays import Array
from .architecture import Architecture

THIN_RADIUS_PX = 1.5  # the two edges of a thinner fiber are not resolved, so its points lie near its axis
TYPICAL_RADIUS_PX = 6.0
TYPICAL_LOG_RADIUS_ERROR = 0.2


class PointPrediction(NamedTuple):
    """The outputs for each point. Offsets are from the center of the point's voxel, in working pixels."""

    axis_row_offset: Array  # in units of max(radius, THIN_RADIUS_PX)
    axis_column_offset: Array
    double_angle_cosine: Array  # of the tangent's angle from +x toward +y
    double_angle_sine: Array
    log_radius: Array  # relative to TYPICAL_RADIUS_PX
    log_radius_error: Array  # relative to TYPICAL_LOG_RADIUS_ERROR
    sectioned_logit: Array  # of the slices being optical or tomographic sections
    bond_logit: Array  # of the point being on the outline of a bond patch, where it has no axis or radius


def get_linear_shapes(layers: Mapping[str, tuple[int, int]]) -> dict[str, tuple[int, ...]]:
    """Return the tensor shapes of linear `layers`, which are given as (input count, output count) by name."""
    return {
        f"{name}.{part}": shape
        for name, (input_count, output_count) in layers.items()
        for part, shape in (("weight", (output_count, input_count)), ("bias", (output_count,)))
    }


def get_point_head_shapes(architecture: Architecture) -> dict[str, tuple[int, ...]]:
    """Return the shape of each tensor of the point head; empty if `architecture` has none."""
    if not (width := architecture.point_width):
        return {}
    layers = {
        "projection": (architecture.embedding_width, architecture.group_size * width),
        "hidden_1": (width, width),
        "hidden_2": (width, width),
        "output": (width, len(PointPrediction._fields)),
    }
    return get_linear_shapes(layers) | dict.fromkeys(("pixel_gain", "pixel_bias"), (architecture.fold**2 * width,))


def predict_points(weights: Mapping[str, Array], projected: Array, pixel_one_hot: Array) -> PointPrediction:
    """Evaluate the layers after `projection`, whose output for each point's slice is `projected` (point, width).

    `pixel_one_hot` (point, pixel) encodes the row-major position of each point within its cell.
    """

    def apply_layer(name: str, inputs: Array) -> Array:
        return inputs @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    gain, bias = (
        pixel_one_hot @ weights[name].reshape(-1, projected.shape[1]) for name in ("pixel_gain", "pixel_bias")
    )
    hidden = (projected * gain + bias).clip(min=0)
    for name in ("hidden_1", "hidden_2"):
        hidden = hidden + apply_layer(name, hidden).clip(min=0)
    return PointPrediction(*apply_layer("output", hidden).T)
