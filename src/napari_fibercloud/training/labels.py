"""Soft training targets for MIDN, packed with the identity of the nearest edge point."""

import math

import torch

LABEL_SIGMA_SLICES, LABEL_SIGMA_PX = 0.8, 0.85  # of the Gaussian tube that labels an edge; empirical
LABEL_RADIUS = 3  # voxels around an edge point that are labelled
# A label packs, from the most significant bit: the squared distance to the nearest edge point in sigmas, whether
# that point is hidden, and its row in the edge table. The minimum of labels is thus that of the nearest point.
INDEX_BITS, DISTANCE_SCALE = 16, 256
MAX_EDGE_COUNT = 1 << INDEX_BITS
NO_LABEL = (32 * DISTANCE_SCALE) << (INDEX_BITS + 1)


def unpack_labels(labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return each voxel's Gaussian target, whether its nearest edge point is hidden, and that point's index."""
    target = torch.exp((labels >> (INDEX_BITS + 1)) * (-0.5 / DISTANCE_SCALE))
    return target, (labels & MAX_EDGE_COUNT) > 0, labels & (MAX_EDGE_COUNT - 1)


def draw_labels(edges: torch.Tensor, is_hidden: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """Return the packed labels of a volume of `shape`. `edges` has rows of slice, y, x and the axis offset dy, dx."""
    steps = torch.arange(-LABEL_RADIUS, LABEL_RADIUS + 1, device=edges.device)
    z, y, x, normal_y, normal_x = edges.T[:, :, None, None, None]
    length = torch.hypot(normal_y, normal_x).clamp(min=1e-6)
    slices, rows, columns = z.round() + steps[:, None, None], y.round() + steps[:, None], x.round() + steps
    across = ((rows - y) * normal_y + (columns - x) * normal_x) / length
    along = ((((rows - y) * normal_x - (columns - x) * normal_y) / length).abs() - 0.5).relu()  # points are 1 px apart
    distance = ((slices - z) / LABEL_SIGMA_SLICES) ** 2 + (across**2 + along**2) / LABEL_SIGMA_PX**2
    identity = torch.arange(len(edges), device=edges.device) + is_hidden * MAX_EDGE_COUNT
    packed = ((distance * DISTANCE_SCALE).int() << (INDEX_BITS + 1)) + identity.int()[:, None, None, None]
    padded_shape = [size + 2 for size in shape]  # the outermost voxels collect what lies outside the volume
    flat_index = torch.zeros((), dtype=torch.int64, device=edges.device)
    for coordinates, size in zip((slices, rows, columns), padded_shape, strict=True):
        flat_index = flat_index * size + (coordinates.long() + 1).clamp(0, size - 1)
    labels = torch.full((math.prod(padded_shape),), NO_LABEL, dtype=torch.int32, device=edges.device)
    labels.scatter_reduce_(0, flat_index.flatten(), packed.flatten(), "amin")
    return labels.reshape(padded_shape)[1:-1, 1:-1, 1:-1]
