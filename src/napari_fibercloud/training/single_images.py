"""The training images and the initial weights of the model for single images."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from ..depth.fusion_weights import compute_fusion_weight
from ..network.midn import Midn
from ..preprocessing.normalization import Normalization
from ..simulation.augmentation import fuse_slices
from ..simulation.ground_truth import EDGE_VISIBLE
from ..simulation.training_scenes import Modality, TrainingScene

# Empirical values.
IMAGES_PER_STACK = 3
MIN_DEPTH_FRACTION = 0.5  # of a stack, that is fused
OWN_FUSION_PROBABILITY = 0.5  # otherwise a random focus measure stands for other programs
FOCUS_NOISE_RANGE = (0.002, 0.015)  # of the bright level; noise decides which slice a featureless region comes from
MAX_BLURRED_SLICES = 4  # an edge this far beyond the fused slices still shows, so it is neither true nor false


def _fuse_as_product(slices: np.ndarray) -> np.ndarray:
    normalized = Normalization.from_samples(slices[::2, ::2, ::2]).normalize_images(slices)
    weights = np.stack([compute_fusion_weight(image, 1, image.shape) for image in normalized])
    return (slices * (weights / weights.sum(axis=0))).sum(axis=0, keepdims=True)


def iter_single_images(scene: TrainingScene, rng: np.random.Generator) -> Iterator[TrainingScene]:
    """Yield `scene` if it is one image, and otherwise all-in-focus images or projections of parts of it.

    Occluded edges are left out: with no depth to tell them from the visible ones, they would only clutter the image.
    """
    if scene.modality == Modality.SINGLE:
        yield replace(scene, edges=scene.edges[scene.edges[:, EDGE_VISIBLE] > 0])
        return
    slice_count, visible_edges = len(scene.intensity), scene.edges[scene.edges[:, EDGE_VISIBLE] > 0]
    for _ in range(1 if scene.modality == Modality.SECTIONED else IMAGES_PER_STACK):
        count = round(rng.uniform(MIN_DEPTH_FRACTION, 1) * slice_count)
        first = rng.integers(slice_count - count + 1)
        slices = scene.intensity[first : first + count].astype(np.float32)
        if scene.modality == Modality.SECTIONED:
            image = slices.max(axis=0, keepdims=True)
        else:
            slices += (
                rng.uniform(*FOCUS_NOISE_RANGE)
                * np.ptp(slices).clip(max=1)
                * rng.standard_normal(slices.shape, np.float32)
            )
            is_own = rng.random() < OWN_FUSION_PROBABILITY
            image = _fuse_as_product(slices) if is_own else fuse_slices(torch.from_numpy(slices)[None])[0].numpy()
        overrun = np.abs(visible_edges[:, 0] - first - (count - 1) / 2) - count / 2
        edges = visible_edges.copy()
        edges[:, 0], edges[:, EDGE_VISIBLE] = 0, overrun < 0.5
        intensity = image.clip(min=0).astype(np.float16)
        yield replace(scene, intensity=intensity, edges=edges[overrun < MAX_BLURRED_SLICES], modality=Modality.SINGLE)


def copy_stack_weights(stack_network: Midn, image_network: Midn) -> None:
    """Make `image_network` predict about what `stack_network` does for the first slice of a stack of equal slices."""
    architecture, weights = stack_network.architecture, image_network.state_dict()
    for name, values in stack_network.state_dict().items():
        if values.ndim == 4 and values.shape[1] == architecture.window_size * architecture.slice_width:
            values = values.unflatten(1, (architecture.window_size, -1)).sum(dim=1)
        weights[name].copy_(values[tuple(map(slice, weights[name].shape))])
