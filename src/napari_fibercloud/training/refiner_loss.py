"""The refiner's initial weights and loss function."""

import math

import torch
from torch.nn import functional

from ..depth.edge_patches import EdgePatches
from ..depth.refiner import LAYER_SHAPES, RefinerOutput, run_refiner
from .refiner_samples import RefinerSamples

# All empirical, on simulated stacks.
MAX_DEPTH_ERROR_SLICES, MAX_LATERAL_ERROR_PX = 0.7, 2.0  # limits for a positive edge label
DEPTH_ERROR_FLOOR_SLICES = 0.03  # keeps the easiest anchor points from dominating the loss
LATERAL_LOSS_WEIGHT, ANGLE_LOSS_WEIGHT = 2, 0.3  # relative to the slope's
HIDDEN_LAYER_GAIN, OUTPUT_LAYER_GAIN = 0.7, 0.1  # initial standard deviation times the square root of the fan-in


def initialize_refiner_weights() -> dict[str, torch.Tensor]:
    """Return random initial weights, by tensor name."""
    weights = {}
    for name, (input_count, output_count) in LAYER_SHAPES.items():
        gain = OUTPUT_LAYER_GAIN if name.endswith("out") else HIDDEN_LAYER_GAIN
        weights[f"{name}.weight"] = gain / math.sqrt(input_count) * torch.randn(output_count, input_count)
        weights[f"{name}.bias"] = torch.zeros(output_count)
    return weights


def compute_refiner_loss(weights: dict[str, torch.Tensor], batch: RefinerSamples, dtype: torch.dtype) -> torch.Tensor:
    """Return the summed loss of both branches. Depth uses a Laplace likelihood, which also trains its uncertainty."""
    device = next(iter(weights.values())).device
    depth, intensity, logits, targets, on_edge = (torch.from_numpy(array).to(device) for array in batch)
    with torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
        outputs = run_refiner(weights, EdgePatches(None, depth[:, None], None, intensity, logits))

    def compute_branch_loss(output: RefinerOutput) -> torch.Tensor:
        depth_error, lateral_error, slope_error, angle_error = (
            (predicted - expected).abs() for predicted, expected in zip(output, targets.T, strict=False)
        )
        regression_loss = (
            (depth_error + DEPTH_ERROR_FLOOR_SLICES) * (-output.log_uncertainty).exp()
            + output.log_uncertainty
            + LATERAL_LOSS_WEIGHT * lateral_error
            + slope_error
            + ANGLE_LOSS_WEIGHT * angle_error
        )
        is_correct = on_edge & (depth_error < MAX_DEPTH_ERROR_SLICES) & (lateral_error < MAX_LATERAL_ERROR_PX)
        classification_loss = functional.binary_cross_entropy_with_logits(output.edge_logit, is_correct.float())
        return (regression_loss * on_edge).mean() + classification_loss

    return torch.stack([compute_branch_loss(output) for output in outputs]).sum()
