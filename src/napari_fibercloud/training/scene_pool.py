"""A ring buffer of simulated scenes on the training device, from which batches are drawn without host work."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from ..network.architecture import Architecture
from ..network.quantization_parameters import INTENSITY_QUANTIZATION
from ..preprocessing.normalization import (
    HIGH_PERCENTILE,
    LOW_NOISE_SIGMA,
    LOW_PERCENTILE,
    MAX_NORMALIZED_INTENSITY,
    MAX_PEAK_INTENSITY,
    PERCENTILE_SPAN,
)
from ..simulation.augmentation import apply_random_camera
from ..simulation.ground_truth import BOND_INDEX, FIBER_COLUMN
from ..simulation.training_scenes import Modality, TrainingScene
from .labels import MAX_EDGE_COUNT, NO_LABEL, draw_labels
from .single_images import iter_single_images

CONSTANT_FOCUS_PROBABILITY = 0.01  # that a stack is also added with one slice repeated, which has no edges in depth
INTERIOR_PROBABILITY = 0.5  # that a window is not placed at the end of a shortened stack
MIN_STACK_SLICE_COUNT = 5
REVERSAL_PROBABILITY = 0.3
BORDER_PROBABILITY = 0.2  # that a crop is padded on its far sides, as inference pads a slice to the stride


class Batch(NamedTuple):
    """Crops of scenes. Crop coordinates map to scene coordinates by `origin + transform @ (slice, row, column)`."""

    windows: torch.Tensor  # (batch, window, y, x), normalized and quantized
    labels: torch.Tensor  # (batch, group, y, x), packed
    is_valid: torch.Tensor  # the same shape; False in padding
    scene_indices: torch.Tensor
    origins: torch.Tensor  # (batch, 3)
    transforms: torch.Tensor  # (batch, 3, 3), orthogonal
    slice_ranges: torch.Tensor  # (batch, 2): the first and last slice of the stack, in crop coordinates


def normalize_stacks(stacks: torch.Tensor) -> torch.Tensor:
    """Scale each of `stacks` (batch, z, y, x) as `Normalization` does, including its gain limit for sparse stacks."""
    samples = stacks[:, ::3, ::3, ::3].flatten(1).sort(dim=1).values
    low, center, high = (
        samples[:, round(percentile / 100 * (samples.shape[1] - 1))]
        for percentile in (LOW_PERCENTILE, 50, HIGH_PERCENTILE)
    )
    farthest = torch.maximum(samples[:, -2] - center, center - samples[:, 1]).clamp(min=1 / 255)
    noise = 1.4826 / 6**0.5 * stacks[:, ::8, ::8].diff(n=2).flatten(1).abs().sort(dim=1).values
    gain = PERCENTILE_SPAN / torch.where(high > low, high - low, farthest)
    noise = noise[:, noise.shape[1] // 2]
    min_gain = torch.where(noise > 0, torch.minimum(gain / 2, LOW_NOISE_SIGMA / noise), 0)
    gain = torch.minimum(torch.maximum(MAX_PEAK_INTENSITY / farthest, min_gain), gain)
    return ((stacks - center[:, None, None, None]) * gain[:, None, None, None]).clamp(
        -MAX_NORMALIZED_INTENSITY, MAX_NORMALIZED_INTENSITY
    )


def _get_edge_capacity(shape: tuple[int, int, int]) -> int:
    return min(MAX_EDGE_COUNT, math.prod(shape))


class ScenePool:
    """Holds each scene's noise-free intensity, its latest exposure by a random camera, and its labels."""

    def __init__(self, capacity: int, shape: tuple[int, int, int], device: str) -> None:
        self.shape, self.added_count = shape, 0
        self.intensities, self.exposures = torch.zeros((2, capacity, *shape), dtype=torch.float16, device=device)
        self.labels = torch.full((capacity, *shape), NO_LABEL, dtype=torch.int32, device=device)
        self.edges = torch.zeros((capacity, _get_edge_capacity(shape), 5), device=device)
        self.edge_counts = [0] * capacity
        self.is_bond = torch.zeros((capacity, _get_edge_capacity(shape)), dtype=torch.bool, device=device)
        self.camera_profiles = torch.zeros(capacity, dtype=torch.int64, device=device)
        self.modalities = torch.zeros(capacity, dtype=torch.int64, device=device)
        self.size = torch.zeros((), device=device)  # a tensor, so that a captured CUDA graph sees it grow

    @staticmethod
    def count_scene_bytes(shape: tuple[int, int, int]) -> int:
        """Return the memory that one scene of `shape` takes in a pool."""
        return (2 + 2 + 4) * math.prod(shape) + (4 * 5 + 1) * _get_edge_capacity(shape)

    def add_scene(self, scene: TrainingScene, rng: np.random.Generator) -> None:
        """Add the images that `scene` gives to a pool of single images, or `scene` to a pool of stacks if it is one."""
        if self.shape[0] == 1:
            for image in iter_single_images(scene, rng):
                self._store(image)
        elif scene.modality != Modality.SINGLE:
            self._store(scene)
            if scene.modality == Modality.WIDEFIELD and rng.random() < CONSTANT_FOCUS_PROBABILITY:
                self._store(replace(scene, intensity=scene.intensity[self.shape[0] // 2], edges=scene.edges[:0]))

    def _store(self, scene: TrainingScene) -> None:
        intensity, edges = (torch.from_numpy(part).to(self.size.device) for part in (scene.intensity, scene.edges))
        index, edges = self.added_count % len(self.labels), edges[:: len(edges) // self.edges.shape[1] + 1]
        geometry = torch.cat([edges[:, :3], edges[:, 5:]], dim=1)
        labels = draw_labels(geometry, edges[:, 4] < 0.5, self.shape)
        self.intensities[index], self.camera_profiles[index] = intensity, int(scene.camera_profile)
        self._expose(torch.arange(index, index + 1, device=edges.device))
        self.labels[index], self.edges[index, : len(edges)], self.modalities[index] = (
            labels,
            geometry,
            int(scene.modality),
        )
        self.is_bond[index, : len(edges)] = edges[:, FIBER_COLUMN] == BOND_INDEX
        self.edge_counts[index] = len(edges)
        self.added_count += 1
        self.size.fill_(min(self.added_count, len(self.labels)))

    def _expose(self, indices: torch.Tensor) -> None:
        stacks = apply_random_camera(self.intensities[indices].float(), self.camera_profiles[indices])
        self.exposures[indices] = normalize_stacks(stacks).nan_to_num().half()

    def renew_exposures(self, count: int) -> None:
        """Expose `count` random scenes with a new camera each."""
        self._expose((torch.rand(count, device=self.size.device) * (self.size - 1e-3)).long())

    def draw_stack(self, index: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return a new, normalized exposure of some consecutive slices of scene `index`, and its edge points (n, 3)."""
        self._expose(torch.arange(index, index + 1, device=self.size.device))
        length = (
            self.shape[0] if rng.random() < INTERIOR_PROBABILITY else rng.integers(MIN_STACK_SLICE_COUNT, self.shape[0])
        )
        first = rng.integers(self.shape[0] - length + 1)
        edges = self.edges[index, : self.edge_counts[index], :3].cpu().numpy() - np.array([first, 0, 0], np.float32)
        return self.exposures[index, first : first + length].float().cpu().numpy(), edges

    def draw_batch(self, architecture: Architecture, batch_size: int, side: int) -> Batch:
        """Draw randomly oriented crops of `side` pixels, padded in z exactly as inference pads a stack."""
        device, (slice_count, height, width) = self.size.device, self.shape
        group, context = architecture.group_size, architecture.context_size
        uniform = iter(torch.rand((20, batch_size, 1, 1, 1), device=device))

        def draw_integer(count: torch.Tensor | int) -> torch.Tensor:
            return (next(uniform) * (count - 1e-3)).long()

        def draw_sign(negative_probability: float) -> torch.Tensor:
            return 1 - 2 * (next(uniform) < negative_probability).long()

        scenes = draw_integer(self.size)
        is_interior = next(uniform) < INTERIOR_PROBABILITY
        length = torch.where(is_interior, slice_count, 1 + draw_integer(slice_count))
        first = draw_integer(slice_count - length + 1)
        start = torch.where(next(uniform) < 0.5, 0, draw_integer(length))
        start = torch.where(is_interior, context + draw_integer(slice_count - architecture.window_size + 1), start)
        z_sign = draw_sign(REVERSAL_PROBABILITY)
        z_origin = torch.where(z_sign > 0, first + start, first + length - 1 - start)
        slices = torch.arange(-context, group + context, device=device)[:, None, None]
        clamped_slices = slices.clamp(-start, length - 1 - start)

        has_border, pixels = next(uniform) < BORDER_PROBABILITY, torch.arange(side, device=device)
        last_row, last_column = (side - 1 - has_border * draw_integer(architecture.stride) for _ in range(2))
        rows, columns = pixels[:, None].minimum(last_row), pixels.minimum(last_column)
        y_sign, x_sign, swapped = draw_sign(0.5), draw_sign(0.5), draw_integer(2)
        y_origin = draw_integer(height - side + 1) + (y_sign < 0) * (side - 1)
        x_origin = draw_integer(width - side + 1) + (x_sign < 0) * (side - 1)
        z = z_origin + z_sign * clamped_slices
        y = y_origin + y_sign * torch.where(swapped > 0, columns, rows)
        x = x_origin + x_sign * torch.where(swapped > 0, rows, columns)

        # In a wide field the normalization comes from other parts than this crop, often with more contrast.
        gain, offset = torch.randn((2, batch_size, 1, 1, 1), device=device)
        gain = torch.exp(0.3 * gain - 0.1 - 2 * next(uniform) ** 8) * draw_sign(0.03)
        windows = (self.exposures[scenes, z, y, x] + 0.5 * offset * next(uniform) ** 2) * gain
        windows = ((windows / INTENSITY_QUANTIZATION.scale).round() * INTENSITY_QUANTIZATION.scale).clamp(
            *INTENSITY_QUANTIZATION.value_range
        )
        is_valid = (
            (slices == clamped_slices)[:, context : context + group] & (rows == pixels[:, None]) & (columns == pixels)
        )
        zero, straight = torch.zeros_like(swapped), 1 - swapped
        entries = [
            z_sign,
            zero,
            zero,
            zero,
            y_sign * straight,
            y_sign * swapped,
            zero,
            x_sign * swapped,
            x_sign * straight,
        ]
        return Batch(
            windows,
            self.labels[scenes, z[:, context : context + group], y, x],
            is_valid,
            scenes.flatten(),
            torch.cat([z_origin, y_origin, x_origin], dim=1).reshape(-1, 3).float(),
            torch.cat(entries, dim=1).reshape(-1, 3, 3).float(),
            torch.cat([-start, length - 1 - start], dim=1).reshape(-1, 2),
        )
