"""The initial weights and the loss of the cross-section network."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, smooth_l1_loss

from ..network.cross_section_network import get_weight_shapes, predict_sections
from .cross_section_samples import SectionBatch

# Errors follow Student's t distribution. Its scale is a standard deviation over sqrt(dof / (dof - 2)).
DEGREES_OF_FREEDOM = 6
MIN_ERROR = 1e-3  # bounds the gradient of the likelihood
# Empirical weights, relative to the likelihood of the radius.
LATERAL_WEIGHT, DEPTH_WEIGHT, RESOLUTION_WEIGHT, FIBER_WEIGHT, WAVE_WEIGHT = 0.5, 0.2, 0.7, 0.6, 2
RIBBON_WEIGHT, THICKNESS_WEIGHT, EXTENT_WEIGHT = 2, 0.5, 1


def initialize_section_weights(device: str) -> dict[str, Tensor]:
    """Return random trainable weights. The residual branches and the outputs start near zero."""
    weights = {}
    for name, (output_size, input_size) in get_weight_shapes().items():
        gain = 0.1 if name.endswith(("project", "output")) else 1.2
        weights[f"{name}.weight"] = torch.randn(output_size, input_size) * gain / input_size**0.5
        weights[f"{name}.bias"] = torch.zeros(output_size)
    return {name: tensor.to(device).requires_grad_() for name, tensor in weights.items()}


def _compute_student_loss(squared_distance: Tensor, determinant: Tensor, dimension: int) -> Tensor:
    """Return the negative log density, up to a constant, from a covariance's determinant and Mahalanobis distance."""
    tail = (squared_distance / (DEGREES_OF_FREEDOM - 2)).log1p()
    return (determinant.log() + (DEGREES_OF_FREEDOM + dimension) * tail) / 2


def compute_section_loss(weights: Mapping[str, Tensor], batch: SectionBatch) -> Tensor:
    """Return the mean loss. The radius errors of a pair share their systematic part."""
    prediction = predict_sections(weights, batch.sides, batch.row_mask, batch.radius, batch.z_step_px, torch)
    log_ratio, *log_errors = (
        torch.where(batch.is_wave, getattr(prediction, f"wave_{name}"), getattr(prediction, name)).view(2, -1)
        for name in ("log_radius_ratio", "log_systematic_error", "log_random_error")
    )
    residual = log_ratio - batch.log_radius_ratio.view(2, -1)
    systematic, random = (log_error.clamp(max=1).exp() + MIN_ERROR for log_error in log_errors)
    variance = systematic**2 + random**2
    determinant = random[0] ** 2 * variance[1] + (systematic[0] * random[1]) ** 2
    cross_term = (residual[0] * systematic[1] - residual[1] * systematic[0]) ** 2
    squared_distance = (cross_term + (residual * random.flip(0)).square().sum(0)) / determinant
    has_radius = (batch.is_fiber & batch.is_radius_exact).view(2, -1).all(0)
    radius_loss = _compute_student_loss(squared_distance, determinant, 2) * has_radius

    is_ribbon = batch.log_thickness_ratio != 0
    thickness_variance = (prediction.log_thickness_error.clamp(max=1).exp() + MIN_ERROR) ** 2
    squared_thickness_distance = (prediction.log_thickness_ratio - batch.log_thickness_ratio) ** 2 / thickness_variance
    fiber_losses = (
        LATERAL_WEIGHT * smooth_l1_loss(prediction.lateral_offset, batch.lateral_offset, reduction="none", beta=0.05)
        + DEPTH_WEIGHT * smooth_l1_loss(prediction.depth_offset, batch.depth_offset, reduction="none", beta=0.1)
        + RESOLUTION_WEIGHT * (prediction.log_resolution - batch.log_resolution).abs()
        + WAVE_WEIGHT * binary_cross_entropy_with_logits(prediction.wave_logit, batch.is_wave.float(), reduction="none")
        + EXTENT_WEIGHT * (prediction.log_half_thickness - batch.log_half_thickness).abs() * (batch.row_mask.sum(1) > 1)
        + RIBBON_WEIGHT * binary_cross_entropy_with_logits(prediction.ribbon_logit, is_ribbon.float(), reduction="none")
        + THICKNESS_WEIGHT * is_ribbon * _compute_student_loss(squared_thickness_distance, thickness_variance, 1)
    )
    detection_loss = binary_cross_entropy_with_logits(prediction.fiber_logit, batch.is_fiber.float())
    return radius_loss.mean() / 2 + (fiber_losses * batch.is_fiber).mean() + FIBER_WEIGHT * detection_loss
