"""The loss of MIDN and its point head on simulated scenes. All shapes are static, so a CUDA graph can capture it."""

import math

import torch
from torch.nn import functional

from ..network.midn import Midn, fold_pixels
from ..network.point_head import (
    THIN_RADIUS_PX,
    TYPICAL_LOG_RADIUS_ERROR,
    TYPICAL_RADIUS_PX,
    predict_points,
)
from ..simulation.training_scenes import Modality
from .labels import NO_LABEL, unpack_labels
from .scene_pool import Batch, ScenePool

PROFILE_WEIGHT = 2.0  # of the cross-entropy of each pixel's profile in depth, against that of each voxel
SPARSE_MASS = 4000.0  # the sum of a crop's targets below which its weight stops growing
MIN_SAMPLED_PROBABILITY, TARGET_SAMPLING_WEIGHT = 0.03, 0.15
# A sampled voxel is an edge point if the true edge is this near.
MATCH_SLICES, MATCH_PX = 2.5, 2.4
POINT_LOSS_WEIGHTS = {
    "axis": 0.5,
    "direction": 0.25,
    "radius": 0.2,
    "sectioned": 0.15,
    "bond": 0.5,
}


def compute_dense_loss(network: Midn, batch: Batch) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return the loss of the edge map, the embedding (batch, y, x, channel), and each voxel's sampling weight.

    The weights are in folded order (batch, y, x, slice, pixel). They favor the voxels that DIM would select.
    """
    architecture = network.architecture
    logits, embedding = network.run_all_paths(fold_pixels(batch.windows, architecture.fold))
    logits, labels, is_valid = (
        part.permute(0, 2, 3, 1).unflatten(-1, (architecture.group_size, -1))
        for part in (
            logits.float(),
            fold_pixels(batch.labels, architecture.fold),
            fold_pixels(batch.is_valid, architecture.fold),
        )
    )
    target, is_hidden, _ = unpack_labels(labels)
    weight = (is_valid & ~(is_hidden & (target > 0.01))).float()
    # Sparse crops are weighted up, or crowded scenes would be all that is learned.
    mass = (target * weight).sum((1, 2, 3, 4), keepdim=True)
    crop_weight = (mass + SPARSE_MASS).rsqrt()
    probability = logits.sigmoid()
    profile = (probability + 1e-5) * weight + 1e-9
    profile_loss = -target * (profile / profile.sum(dim=-2, keepdim=True)).log()
    voxel_loss = functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    total_mass = ((mass + SPARSE_MASS / 10) * crop_weight).sum()
    loss = ((voxel_loss + PROFILE_WEIGHT * profile_loss) * weight * crop_weight).sum() / total_mass

    probability = probability.detach() * is_valid
    padded = functional.pad(probability, (0, 0, 1, 1))
    is_peak = probability >= torch.maximum(padded[..., :-2, :], padded[..., 2:, :])
    predicted = probability * (probability > MIN_SAMPLED_PROBABILITY) * (0.1 + 0.9 * is_peak)
    sampling_weight = (predicted + TARGET_SAMPLING_WEIGHT * target**3 * weight) * crop_weight
    return loss, embedding.permute(0, 2, 3, 1), sampling_weight


def sample_voxels(sampling_weight: torch.Tensor, count: int) -> torch.Tensor:
    """Draw `count` flat indices in proportion to `sampling_weight`, by systematic sampling."""
    cumulative = sampling_weight.flatten().cumsum(0, dtype=torch.float64)
    steps = torch.arange(count, device=cumulative.device) + torch.rand((), device=cumulative.device)
    return torch.searchsorted(cumulative, steps * (cumulative[-1] / count)).clamp(max=len(cumulative) - 1)


def _compute_laplace_loss(error: torch.Tensor, log_scale: torch.Tensor, typical_scale: float) -> torch.Tensor:
    """The negative log-likelihood times the root of its scale, which keeps uncertain points in the gradient."""
    log_scale = log_scale.clamp(-3, 3)
    return (error.abs() / typical_scale * (-log_scale).exp() + log_scale) * (log_scale.detach() / 2).exp()


def compute_point_loss(
    network: Midn, pool: ScenePool, batch: Batch, embedding: torch.Tensor, voxels: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the point head's loss at the flat, folded indices `voxels`, and its unweighted terms."""
    architecture, (_, height, width, _) = network.architecture, embedding.shape
    pixel, plane = voxels % architecture.fold**2, voxels // architecture.fold**2 % architecture.group_size
    cell = voxels // (architecture.fold**2 * architecture.group_size)
    crop = cell // (height * width)
    row, column = (
        cell // width % height * architecture.fold + pixel // architecture.fold,
        cell % width * architecture.fold + pixel % architecture.fold,
    )
    projected = network.point_head.projection(embedding.flatten(0, 2)[cell].float()).unflatten(
        1, (architecture.group_size, -1)
    )
    projected = (projected * functional.one_hot(plane, architecture.group_size)[..., None]).sum(1)
    weights = dict(network.point_head.named_parameters())
    prediction = predict_points(weights, projected, functional.one_hot(pixel, architecture.fold**2).float())

    labels, scene = batch.labels[crop, plane, row, column], batch.scene_indices[crop]
    _, is_hidden, edge_index = unpack_labels(labels)
    edge, transform = pool.edges[scene, edge_index], batch.transforms[crop]
    z, y, x = ((edge[:, :3] - batch.origins[crop])[:, :, None] * transform).sum(1).T
    axis_y, axis_x = (edge[:, 3:, None] * transform[:, 1:, 1:]).sum(1).T
    first, last = batch.slice_ranges[crop].T
    z, y, x = z - plane, y - row, x - column
    radius = torch.hypot(axis_y, axis_x).clamp(min=0.25)
    normal_y, normal_x, scale = axis_y / radius, axis_x / radius, radius.clamp(min=THIN_RADIUS_PX)
    across = y * normal_y + x * normal_x
    is_near = (labels < NO_LABEL) & (z.abs() < MATCH_SLICES) & (torch.hypot(y, x) < MATCH_PX)

    def average(values: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return (values * mask).sum() / mask.sum().clamp(min=1)

    def measure_distance(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        return torch.sqrt(first**2 + second**2 + 1e-3)

    modality, cross_entropy = pool.modalities[scene], functional.binary_cross_entropy_with_logits
    geometry_weight = is_near * (1 - 0.7 * is_hidden)
    is_bond = pool.is_bond[scene, edge_index]
    fiber_weight = geometry_weight * ~is_bond
    terms = {
        "axis": average(
            measure_distance(
                prediction.axis_row_offset - (across + radius) * normal_y / scale,
                prediction.axis_column_offset - (across + radius) * normal_x / scale,
            ),
            fiber_weight,
        ),
        "direction": average(
            measure_distance(
                prediction.double_angle_cosine - (normal_y**2 - normal_x**2),
                prediction.double_angle_sine + 2 * normal_y * normal_x,
            ),
            geometry_weight,
        ),
        "radius": average(
            _compute_laplace_loss(
                prediction.log_radius - radius.log() + math.log(TYPICAL_RADIUS_PX),
                prediction.log_radius_error,
                TYPICAL_LOG_RADIUS_ERROR,
            ),
            fiber_weight,
        ),
        "sectioned": average(
            cross_entropy(prediction.sectioned_logit, (modality == Modality.SECTIONED).float(), reduction="none"),
            is_near & (first < last),
        ),
        "bond": average(cross_entropy(prediction.bond_logit, is_bond.float(), reduction="none"), is_near),
    }
    loss = torch.stack([POINT_LOSS_WEIGHTS[name] * term for name, term in terms.items()]).sum()
    return loss, torch.stack(list(terms.values())).detach()
