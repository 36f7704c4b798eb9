"""The ensemble of Patel et al.: six dense networks that see a whole refocused plane at once."""

import math
from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from ..numerics.filters import bin_pixels
from ..numerics.peaks import interpolate_peak
from .photons import compute_otsu_mask
from .plane_sweep import gather_adjacent_planes

MEMBER_COUNT = 6  # as in the paper
HIDDEN_UNITS = (512, 2560, 1028)  # the paper's Table 2
INPUT_L1_NORM = 300  # mean over the planes, independent of their size; empirical
DEFAULT_THRESHOLD = 0.3  # confidence; empirical


def build_dense_network(input_count: int, hidden_widths: tuple[int, ...] = HIDDEN_UNITS) -> nn.Sequential:
    """Return a network of ReLU hidden layers and a linear output of `input_count` values."""
    layers = [nn.Linear(*widths) for widths in pairwise((input_count, *hidden_widths, input_count))]
    return nn.Sequential(*(part for layer in layers[:-1] for part in (layer, nn.ReLU())), layers[-1])


def choose_input_binning(size: tuple[int, int], input_count: int) -> int:
    """Return the minimum binning that leaves at most `input_count` pixels of `size`."""
    return math.ceil(math.sqrt(math.prod(size) / input_count))


def preprocess_planes(planes: np.ndarray, binning: int, polarity: str) -> torch.Tensor:
    """Bin gray `planes` (plane, y, x), zero their Otsu background and subtract the mean plane."""
    binned_planes = bin_pixels(torch.from_numpy(planes), binning)
    binned_planes = (binned_planes - binned_planes.min()) / (binned_planes.max() - binned_planes.min() + 1e-20)
    foreground_mask = torch.from_numpy(compute_otsu_mask(binned_planes.numpy(), polarity))
    binned_planes = (1 - binned_planes if polarity == "dark" else binned_planes) * foreground_mask
    # The mean plane would dominate the differences between planes, and Adam's first steps would leave most units dead.
    binned_planes -= binned_planes.mean(dim=0)
    return binned_planes * (INPUT_L1_NORM * len(binned_planes) / (binned_planes.abs().sum() + 1e-20))


@torch.no_grad()
def predict_focus_masks(members: Iterable[nn.Module], planes: torch.Tensor) -> torch.Tensor:
    """Return the members' mean in-focus mask (plane, y, x)."""
    predictions = [member.to(planes.device)(planes.flatten(1)) for member in members]
    return torch.stack(predictions).mean(dim=0).view_as(planes)


def find_best_planes(masks: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each pixel's fractional plane index of best focus, and its confidence, both (y, x)."""
    # A point is marked on the planes beside it too.
    profile = functional.avg_pool1d(masks.flatten(1).T[:, None], 3, 1, 1)[:, 0].T.reshape(masks.shape)
    best_plane = profile.argmax(dim=0)
    return best_plane + interpolate_peak(*gather_adjacent_planes(profile, best_plane)), masks.amax(dim=0).clamp(0, 1)
