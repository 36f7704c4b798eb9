"""MIDN's loss functions."""

import numpy as np
import torch
from torch.nn import functional

from ..network.midn import Midn, fold_pixels
from .samples import DistillationSample, SampleBatch

DEPTH_LOSS_WEIGHT = 4.0  # relative to the edge loss; empirical
EMBEDDING_LOSS_WEIGHT = 0.3  # of the mean squared drift of the point head's input; empirical
CLASS_WEIGHT_RANGE = (0.01, 0.99)  # a batch with no edges would otherwise have zero gradient


def compute_edge_loss(
    logits: torch.Tensor, target: torch.Tensor, weight: torch.Tensor, *, balanced: bool
) -> torch.Tensor:
    """Return the mean cross-entropy over reviewed pixels. `balanced` weights the classes as in the paper's Eq. 8."""
    total_weight = weight.sum().clamp(min=1)
    positive_weight = None
    if balanced:
        beta = (1 - (target * weight).sum() / total_weight).clamp(*CLASS_WEIGHT_RANGE)
        weight, positive_weight = weight * (1 - beta), beta / (1 - beta)
    loss = functional.binary_cross_entropy_with_logits(
        logits.float(), target, weight, reduction="sum", pos_weight=positive_weight
    )
    return loss / total_weight


def compute_depth_loss(logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """Return the cross-entropy of each pixel's normalized axial profile, which lies along axis -2."""
    probability = logits.sigmoid() + 1e-5
    return -(target * (probability / probability.sum(dim=-2, keepdim=True)).log()).mean()


def compute_batch_loss(
    network: Midn, batch: SampleBatch, *, all_paths: bool, balanced: bool, dtype: torch.dtype
) -> torch.Tensor:
    """Return the loss of all paths, or of the feature path alone, as in the first stage of the paper's schedule."""
    device, architecture = next(network.parameters()).device, network.architecture
    window, target, weight = (
        torch.from_numpy(np.stack(arrays)).to(device) for arrays in zip(*(sample[:3] for sample in batch), strict=True)
    )
    with torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
        logits, embeddings = network.predict_folded(window.to(dtype), all_paths=all_paths)
    # Channels last on all three, so that the loss runs over contiguous memory.
    logits, target, weight = (
        tensor.permute(0, 2, 3, 1).unflatten(-1, (architecture.group_size, -1))
        for tensor in (logits.float(), fold_pixels(target, architecture.fold), fold_pixels(weight, architecture.fold))
    )
    edge_loss = compute_edge_loss(logits, target, weight, balanced=balanced)
    if balanced:
        return edge_loss
    loss = edge_loss + DEPTH_LOSS_WEIGHT * compute_depth_loss(logits, target * weight.amin(-2, keepdim=True))
    return (
        loss + EMBEDDING_LOSS_WEIGHT * _compute_embedding_loss(embeddings, batch) if architecture.point_width else loss
    )


def _compute_embedding_loss(embeddings: torch.Tensor, batch: SampleBatch) -> torch.Tensor | float:
    """Return the mean squared difference from the teacher's embeddings, which keeps the fixed point head valid."""
    targets = {index: sample.embedding for index, sample in enumerate(batch) if isinstance(sample, DistillationSample)}
    if not targets:
        return 0.0
    target = torch.from_numpy(np.stack(list(targets.values()))).to(embeddings.device)
    return functional.mse_loss(embeddings[list(targets)].float(), target)
