"""The refiner: a small network that predicts an edge's exact position from a patch around an anchor point.

Unlike MIDN it runs only at edges, on rotation-normalized patches, so it can afford more slices of context. It uses
plain array operations, so that the same code runs in NumPy and trains in torch.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from ..network.quantization_parameters import LOGIT_QUANTIZATION
from ..numerics.arrays import Array, apply_relu, get_namespace, to_float32
from .edge_patches import INTENSITY_GRID, LOGIT_GRID, EdgePatches

# These values define stored refiners, so changing them requires retraining.
SLICE_WIDTH, LOGIT_BRANCH_WIDTH, INTENSITY_BRANCH_WIDTH = 24, 48, 128  # features per layer
CONTRAST_EPSILON = 0.7  # uint8 intensity steps; limits the gain of contrast normalization
MIN_INFORMATIVE_LOGIT = -4.0  # lower logits are clipped
Z_INPUT_SCALE = 3  # per slice; brings the sub-slice depth to about unit variance
TANGENT_OUTPUT_SCALE = 10  # slope and angle_offset are predicted in tenths


class RefinerOutput(NamedTuple):
    """The prediction (n,) per anchor point. The field order is the order of the stored output layers."""

    z_offset: Array  # slices
    lateral_offset: Array  # pixels across the edge
    slope: Array  # tenths of a slice per pixel along the edge
    angle_offset: Array  # tenths of a radian, relative to the patch angle
    log_uncertainty: Array  # log of the expected depth error in slices
    edge_logit: Array  # logit of the anchor point being a true edge


# (inputs, outputs) by stored tensor name. "blind" is the logit branch, and "sighted" the intensity branch.
LAYER_SHAPES = {
    "blind.in": (math.prod(LOGIT_GRID.shape) + 1, LOGIT_BRANCH_WIDTH),
    "blind.mix": (LOGIT_BRANCH_WIDTH, LOGIT_BRANCH_WIDTH),
    "blind.out": (LOGIT_BRANCH_WIDTH, len(RefinerOutput._fields)),
    "sighted.slice": (math.prod(INTENSITY_GRID.shape[1:]), SLICE_WIDTH),
    "sighted.in": (INTENSITY_GRID.shape[0] * SLICE_WIDTH + LOGIT_BRANCH_WIDTH, INTENSITY_BRANCH_WIDTH),
    "sighted.mix": (INTENSITY_BRANCH_WIDTH, INTENSITY_BRANCH_WIDTH),
    "sighted.again": (INTENSITY_BRANCH_WIDTH, INTENSITY_BRANCH_WIDTH),
    "sighted.out": (INTENSITY_BRANCH_WIDTH, len(RefinerOutput._fields)),
}


def select_logit_branch(weights: Mapping[str, Array]) -> dict[str, Array]:
    """Return only the logit branch of `weights`, which reads no intensities and so suits any type of image."""
    return {name: values for name, values in weights.items() if name.startswith("blind.")}


def has_intensity_branch(weights: Mapping[str, Array]) -> bool:
    """Return whether `weights` include the intensity branch."""
    return "sighted.in.weight" in weights


def run_refiner(weights: Mapping[str, Array], patches: EdgePatches) -> list[RefinerOutput]:
    """Return the logit branch's output, followed by the intensity branch's if `weights` include it."""
    xp, anchor_count = get_namespace(patches.zyx), len(patches.zyx)

    def apply_linear(name: str, inputs: Array) -> Array:
        return inputs @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def apply_linear_relu(name: str, inputs: Array) -> Array:
        return apply_relu(apply_linear(name, inputs))

    logits = LOGIT_QUANTIZATION.to_values(patches.logits.reshape(anchor_count, math.prod(LOGIT_GRID.shape)))
    logit_inputs = xp.concat(
        [(1 - logits / MIN_INFORMATIVE_LOGIT).clip(min=0), Z_INPUT_SCALE * patches.zyx[:, :1]], axis=1
    )
    logit_features = apply_linear_relu("blind.in", logit_inputs)
    logit_features = logit_features + apply_linear_relu("blind.mix", logit_features)
    outputs = [apply_linear("blind.out", logit_features)]
    if has_intensity_branch(weights):
        intensity = to_float32(patches.intensity.reshape(anchor_count, math.prod(INTENSITY_GRID.shape)))
        intensity -= intensity.mean(1)[:, None]
        intensity /= xp.sqrt(xp.vecdot(intensity, intensity) / intensity.shape[1])[:, None] + CONTRAST_EPSILON
        slice_features = apply_linear_relu("sighted.slice", intensity.reshape(-1, LAYER_SHAPES["sighted.slice"][0]))
        intensity_features = xp.concat(
            [slice_features.reshape(anchor_count, INTENSITY_GRID.shape[0] * SLICE_WIDTH), logit_features], axis=1
        )
        intensity_features = apply_linear_relu("sighted.in", intensity_features)
        for name in ("sighted.mix", "sighted.again"):
            intensity_features = intensity_features + apply_linear_relu(name, intensity_features)
        outputs.append(outputs[0] + apply_linear("sighted.out", intensity_features))
    return [RefinerOutput(*to_float32(output).T) for output in outputs]
