"""The network that measures a fiber in its through-focus cross-section, for NumPy arrays and torch tensors.

A cross-section has one row for each of `SLICE_OFFSETS`, and two sides of `SIDE_COLUMN_COUNT` columns each. The offset
of an apparent edge depends on a few pixels around it, so the columns are densest there, at the same spacing for every
fiber, and both sides pass through the same layers. Lengths are in working pixels and slices.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

type Array = Any  # a NumPy array or a torch tensor

SLICE_OFFSETS = (-8, -6, -4, -3, -2, -1, 0, 1, 2, 3, 4, 6, 8)
SIDE_COLUMN_COUNT, EDGE_COLUMN_SPACING_PX = 24, 0.6
HALF_SPAN_RADII, HALF_SPAN_MARGIN_PX = 1.5, 7.0
MAX_RADIUS_PX = 28.0  # wider fibers are sampled at a coarser working pixel

HIDDEN_WIDTH, SHAPE_HIDDEN_WIDTH = 144, 64
SIDE_BLOCKS, JOINT_BLOCKS = ("side0", "side1"), ("joint0", "joint1")  # residual; before and after the sides' mean
# Scales that bring the raw outputs to unit order.
OFFSET_SCALE_PX, OFFSET_SCALE_RADII, LOG_ERROR_OFFSET = 0.5, 0.04, -1.0


class SectionPrediction(NamedTuple):
    """The network's outputs, each of shape (n,). Errors are standard deviations of natural logarithms.

    Diffraction in partially coherent light moves the apparent edge, so the radius has two modes. The first three
    outputs presume an incoherent or geometric image, and the `wave_` outputs a diffracted one.
    """

    log_radius_ratio: Array  # of the true half width over the initial radius
    log_systematic_error: Array  # the error of `log_radius_ratio` that is common to sections with the same optics
    log_random_error: Array
    wave_log_radius_ratio: Array
    wave_log_systematic_error: Array
    wave_log_random_error: Array
    wave_logit: Array
    lateral_offset: Array  # of the axis from the center of the section, toward the second side
    depth_offset: Array  # of the axis from the center row, in slices
    log_resolution: Array  # the Rayleigh distance of the optics and the pixels together
    fiber_logit: Array  # of the probability that the section shows a fiber near the initial position and radius
    log_half_thickness: Array  # in slices, from the images alone
    ribbon_logit: Array  # of the probability that the fiber is not round
    log_thickness_ratio: Array  # thickness over width, given that the fiber is not round
    log_thickness_error: Array


class Columns(NamedTuple):
    """The columns (n, columns) of each section."""

    x: np.ndarray  # from the center of the section
    width: np.ndarray  # of the box over which a column is averaged


def compute_half_span(radius: Array) -> Array:
    """Return the distance from the center of a section to its border, for an initial `radius`."""
    return HALF_SPAN_RADII * radius + HALF_SPAN_MARGIN_PX


def compute_edge_columns(radius: np.ndarray) -> Columns:
    """Return the network's columns for each initial `radius` (n,). Each side runs from the axis outward."""
    steps, radius = np.linspace(-1, 1, SIDE_COLUMN_COUNT), radius[:, None]
    uniform_distance = EDGE_COLUMN_SPACING_PX * (SIDE_COLUMN_COUNT - 1) / 2
    extra_distance = (np.where(steps < 0, radius, compute_half_span(radius) - radius) - uniform_distance).clip(min=0)
    x = radius + uniform_distance * steps + extra_distance * steps**3
    width = np.sqrt((np.gradient(x, axis=1) ** 2 - EDGE_COLUMN_SPACING_PX**2).clip(min=0))
    return Columns(np.hstack([-x, x]), np.hstack([width, width]))


def get_weight_shapes() -> dict[str, tuple[int, int]]:
    """Return the (output, input) size of each layer; its tensors are ``NAME.weight`` and ``NAME.bias``."""
    blocks = (f"{block}.{layer}" for block in (*SIDE_BLOCKS, *JOINT_BLOCKS) for layer in ("expand", "project"))
    return dict.fromkeys(blocks, (HIDDEN_WIDTH, HIDDEN_WIDTH)) | {
        "input": (HIDDEN_WIDTH, len(SLICE_OFFSETS) * SIDE_COLUMN_COUNT),
        "condition": (HIDDEN_WIDTH, len(SLICE_OFFSETS) + 2),
        "edge_output": (1, HIDDEN_WIDTH),
        "output": (11, HIDDEN_WIDTH),
        "shape_input": (SHAPE_HIDDEN_WIDTH, HIDDEN_WIDTH),
        "shape_step": (SHAPE_HIDDEN_WIDTH, 3),
        "shape_hidden": (SHAPE_HIDDEN_WIDTH, SHAPE_HIDDEN_WIDTH),
        "shape_output": (3, SHAPE_HIDDEN_WIDTH),
    }


def normalize_sides(sections: np.ndarray, row_mask: np.ndarray) -> np.ndarray:
    """Convert `sections` (n, rows, columns), of any gain and offset, to the network's input (n, 2, features).

    A row outside the stack, where `row_mask` (n, rows) is false, repeats the nearest row inside.
    """
    rows = np.arange(len(SLICE_OFFSETS))
    nearest_rows = rows.clip(row_mask.argmax(axis=1)[:, None], rows[-1] - row_mask[:, ::-1].argmax(axis=1)[:, None])
    sides = sections[np.arange(len(sections))[:, None], nearest_rows].reshape(len(sections), len(rows), 2, -1)
    sides = sides.swapaxes(1, 2).reshape(len(sections), 2, -1)
    sides = sides - sides.mean(axis=2, keepdims=True)
    return sides / (sides.std(axis=2, keepdims=True) + np.float32(1e-20))


def predict_sections(
    weights: Mapping[str, Array], sides: Array, row_mask: Array, radius: Array, z_step_px: Array, xp: Any = np
) -> SectionPrediction:
    """Evaluate the network.

    Parameters
    ----------
    weights : Mapping[str, Array]
        The tensors of `get_weight_shapes`.
    sides : Array, shape (n, 2, features)
        From `normalize_sides`.
    row_mask : Array of float, shape (n, rows)
        1 for rows inside the stack, otherwise 0.
    radius : Array, shape (n,)
        The initial radius, which set the columns of each section.
    z_step_px : Array, shape (n,)
        The z step, projected on the plane normal to the fiber. Only the last three outputs depend on it.
    xp : module
        `numpy` or `torch`.
    """

    def apply_layer(name: str, inputs: Array) -> Array:
        outputs = inputs.reshape(-1, inputs.shape[-1]) @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]
        return outputs.reshape(*inputs.shape[:-1], -1)

    def apply_relu(inputs: Array) -> Array:
        return inputs.clip(min=0) if xp is np else inputs.relu()

    def apply_blocks(names: tuple[str, ...], hidden: Array) -> Array:
        for name in names:
            hidden = hidden + apply_layer(f"{name}.project", apply_relu(apply_layer(f"{name}.expand", hidden)))
        return hidden

    log_radius, offset_scale = xp.log(radius), OFFSET_SCALE_PX + OFFSET_SCALE_RADII * radius
    conditions = xp.concat([row_mask - 1, xp.stack([log_radius - 1.5, radius / 10 - 1], axis=1)], axis=1)
    side_hidden = apply_relu(apply_layer("input", sides) + apply_layer("condition", conditions)[:, None])
    side_hidden = apply_blocks(SIDE_BLOCKS, side_hidden)
    hidden = apply_blocks(JOINT_BLOCKS, side_hidden.mean(axis=1))
    outputs, edge_offsets = apply_layer("output", hidden).T, apply_layer("edge_output", side_hidden)[..., 0]
    ratio_scale = offset_scale / (radius + 1)
    log_error_offset = xp.log(ratio_scale) + LOG_ERROR_OFFSET

    relative_step = xp.log(z_step_px) - log_radius
    implied_log_ratio = outputs[10] + relative_step - outputs[0] * ratio_scale
    step_features = xp.stack([relative_step, 3 * implied_log_ratio, 3 * abs(implied_log_ratio)], axis=1)
    shape_hidden = apply_relu(apply_layer("shape_input", hidden) + apply_layer("shape_step", step_features))
    fields = (
        outputs[0] * ratio_scale,
        *(outputs[1:3] + log_error_offset),
        outputs[3] * ratio_scale,
        *(outputs[4:6] + log_error_offset),
        outputs[6],
        (edge_offsets[:, 1] - edge_offsets[:, 0]) * offset_scale,
        *outputs[7:],
        *apply_layer("shape_output", apply_relu(apply_layer("shape_hidden", shape_hidden))).T,
    )
    return SectionPrediction(*fields)
