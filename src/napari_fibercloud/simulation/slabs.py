"""Voxelization of projected bodies into slabs perpendicular to z."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from .projection import Projection

SUBSAMPLING = 2  # projection points per side of a slab's cell


class Slabs(NamedTuple):
    """Slab `i` of `values` is centered at a depth of `first_index + i` slab thicknesses."""

    values: torch.Tensor
    first_index: int


def accumulate_slabs(
    projections: list[tuple[Projection, np.ndarray]],
    shape: tuple[int, int],
    thickness: float,
    device: torch.device | str,
    transform: Callable[[torch.Tensor], torch.Tensor] = torch.clone,
) -> Slabs:
    """Distribute each point's amount over the slabs that its chord crosses, and average its `transform` in each cell.

    Each projection is on a grid of `SUBSAMPLING` times `shape`, and is paired with the amounts of its points.
    """
    cell_indices = [part.rows // SUBSAMPLING * shape[1] + part.columns // SUBSAMPLING for part, _ in projections]
    if not sum(map(len, cell_indices)):
        return Slabs(torch.zeros(1, *shape, device=device), 0)

    def concatenate_on_device(arrays: list[np.ndarray], dtype: type) -> torch.Tensor:
        return torch.from_numpy(np.concatenate(arrays, dtype=dtype, casting="same_kind")).to(device)

    is_complex = np.iscomplexobj(projections[0][1])
    amounts = concatenate_on_device([amount for _, amount in projections], np.complex64 if is_complex else np.float32)
    cells = concatenate_on_device(cell_indices, np.int64)
    center = concatenate_on_device([part.depth for part, _ in projections], np.float32) / thickness
    # An extent of at least one slab interpolates the depth instead of rounding it.
    extent = (concatenate_on_device([part.chord for part, _ in projections], np.float32) / thickness).clamp(min=1)
    top, bottom = center - extent / 2, center + extent / 2
    first_index, last_index = round(top.min().item()), round(bottom.max().item())
    values = torch.zeros(last_index - first_index + 1, *shape, dtype=amounts.dtype, device=device)
    slab_counts, order = (bottom.round() - top.round()).long().add(1).sort(descending=True)
    cells, top, bottom, density = cells[order], top[order], bottom[order], (amounts / extent)[order]
    start = top.round()
    remaining_counts = slab_counts.bincount().flip(0).cumsum(0).flip(0)[1:].tolist()
    for offset, count in enumerate(remaining_counts):  # the first `count` points cross more than `offset` slabs
        slab = start[:count] + offset
        overlap = torch.minimum(bottom[:count], slab + 0.5) - torch.maximum(top[:count], slab - 0.5)
        indices = (slab.long() - first_index) * (shape[0] * shape[1]) + cells[:count]
        values.view(-1).index_add_(0, indices, transform(density[:count] * overlap))
    return Slabs(values.div_(SUBSAMPLING**2), first_index)
