"""Turns rendered cross-sections into training samples: neighbors, tracing errors, camera, and fusion to one image.

Samples come in pairs that share the fiber and the camera, so that the loss can separate systematic from random error.
All ranges are empirical. Lengths are in pixels and slices.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from ..network.cross_section_network import SLICE_OFFSETS, compute_edge_columns, compute_half_span, normalize_sides
from ..simulation.cross_sections import grid
from ..simulation.cross_sections.sampling import SECTION_KINDS

FINE_CELL_PX, FINE_COUNT_STEP = 0.45, 8  # of the uniform grid on which a sample is composed
RADIUS_GROUP_COUNT = 12  # the fibers of a batch are of one group, so that they fit one grid
PIXEL_VARIANCE_PX2, BILINEAR_VARIANCE_PX2 = 1 / 12, 1 / 6
Z_FLIP_PROBABILITY = 0.25  # that the last slice is nearest to the objective
RAYLEIGH_DISTANCE_SIGMAS = 2.9
SERIES_KIND_INDEX, MULTISLICE_KIND_INDEX = map(list(SECTION_KINDS).index, ("series", "multislice"))
SECTIONED_KIND_INDEX, ELECTRON_KIND_INDEX = map(list(SECTION_KINDS).index, ("sectioned", "electron"))


class SectionBatch(NamedTuple):
    """The network's inputs, then its targets. Samples i and i + n / 2 are a pair."""

    sides: Tensor
    row_mask: Tensor
    radius: Tensor
    z_step_px: Tensor
    log_radius_ratio: Tensor
    lateral_offset: Tensor
    depth_offset: Tensor
    log_resolution: Tensor
    is_fiber: Tensor
    log_thickness_ratio: Tensor
    log_half_thickness: Tensor
    is_wave: Tensor
    is_radius_exact: Tensor


class FineGrid(NamedTuple):
    """Uniform columns, and a cosine basis on them, in which a blur is a product."""

    x: Tensor
    wavenumbers: Tensor  # in radians per pixel
    analysis: Tensor
    synthesis: Tensor

    def filter_columns(self, images: Tensor, transfer: Tensor) -> Tensor:
        """Multiply the spectrum of `images` (..., columns) by `transfer`. The borders reflect."""
        return (images @ self.analysis * transfer) @ self.synthesis

    def compute_gaussian_transfer(self, variance: Tensor) -> Tensor:
        """Return the transfer function of a Gaussian blur."""
        return (-variance / 2 * self.wavenumbers**2).clamp(min=-30).exp()


@cache
def _create_fine_grid(column_count: int) -> FineGrid:
    positions = (torch.arange(column_count) + 0.5) * FINE_CELL_PX
    wavenumbers = torch.arange(column_count) * math.pi / (column_count * FINE_CELL_PX)
    basis = torch.outer(wavenumbers, positions).cos()
    return FineGrid(positions - positions.mean(), wavenumbers, basis.T / basis.square().sum(1), basis)


def compute_resolution[T: (Tensor, np.ndarray)](blur_variance: T) -> T:
    """Return the Rayleigh distance of optics with `blur_variance`, the pixels and their interpolation together."""
    return RAYLEIGH_DISTANCE_SIGMAS * (blur_variance + PIXEL_VARIANCE_PX2 + BILINEAR_VARIANCE_PX2) ** 0.5


def _compute_linear_taps(positions: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Return the indices and weights (..., 2k) that average an axis of `size` at `positions` (..., k), from -1 to 1."""
    positions = ((positions + 1) / 2 * (size - 1)).clamp(0, size - 1.001)
    lower, fraction = positions.long(), positions.frac()
    return torch.cat([lower, lower + 1], -1), torch.cat([1 - fraction, fraction], -1) / positions.shape[-1]


def _compute_contrast(images: Tensor) -> Tensor:
    """Return the standard deviation (n, 1, 1) of each image."""
    return (images - images.mean((1, 2), keepdim=True)).square().mean((1, 2), keepdim=True).sqrt()


class SectionSampler:
    """Draws batches on the CPU from a set of rendered sections, with torch's global random generator."""

    def __init__(self, images: np.ndarray, truths: np.ndarray, batch_size: int) -> None:
        """`images` holds the first field of each `TrainingSection`, and `truths` the others."""
        self._images, self._truths, self._batch_size = torch.from_numpy(images), torch.from_numpy(truths), batch_size
        self._groups = self._truths[:, 1].argsort().tensor_split(min(RADIUS_GROUP_COUNT, len(truths)))
        self._rows, self._batch_count = torch.tensor(SLICE_OFFSETS, dtype=torch.float32)[:, None], 0

    def _draw_uniform(self, low: float, high: float, *, is_paired: bool = False) -> Tensor:
        values = torch.empty(self._batch_size // (1 + is_paired), 1, 1).uniform_(low, high)
        return torch.cat([values, values]) if is_paired else values

    def _draw_log_uniform(self, low: float, high: float, *, is_paired: bool = False) -> Tensor:
        return self._draw_uniform(math.log(low), math.log(high), is_paired=is_paired).exp()

    def _draw_bool(self, probability: float, *, is_paired: bool = False) -> Tensor:
        return self._draw_uniform(0, 1, is_paired=is_paired) < probability

    def _draw_optional(self, probability: float, low: float, high: float, *, is_paired: bool = False) -> Tensor:
        is_present = self._draw_bool(probability, is_paired=is_paired)
        return is_present * self._draw_log_uniform(low, high, is_paired=is_paired)

    def _draw_normal(self, row_count: int = 1, column_count: int = 1) -> Tensor:
        return torch.randn(self._batch_size, row_count, column_count)

    def draw_batch(self) -> SectionBatch:
        """Return a new batch, of the next group of radii."""
        group, pair_count = self._groups[self._batch_count % len(self._groups)], self._batch_size // 2
        self._batch_count += 1
        indices = group[torch.randint(len(group), (pair_count,))]
        # One row of this table is one column of a section, with both channels.
        table = self._images[indices].flatten(1, 2).mT.float().flatten(0, 1)
        first_columns = torch.arange(pair_count).repeat(2)[:, None, None] * grid.COLUMN_COUNT
        truth = self._truths[indices.repeat(2)].T[..., None, None]
        kind_index, stored_half_width, thickness_ratio, z_step, blur_sigma, defocus_rate, background = truth
        # The same physical section at another pixel size and z step, possibly mirrored.
        x_zoom, z_zoom = (self._draw_log_uniform(1 / limit, limit, is_paired=True) for limit in (1.18, 1.3))
        half_width, blur_sigma, z_step = stored_half_width * x_zoom, blur_sigma * x_zoom, z_step * x_zoom * z_zoom
        x_sign, z_sign = 1 - 2 * self._draw_bool(0.5), 1 - 2 * self._draw_bool(Z_FLIP_PROBABILITY, is_paired=True)
        extra_variance = self._draw_optional(0.15, 0.15, 0.8, is_paired=True) ** 2
        resolution = compute_resolution(blur_sigma**2 + extra_variance)

        def sample_fiber(z: Tensor, x: Tensor) -> tuple[Tensor, ...]:
            """Return emission and transmittance (n, rows, columns), averaged over the k axis of `z` and `x`.

            `z` is (n, rows, k) and `x` is (n, k, columns), both from the axis.
            """
            u = torch.asinh(x * (x_sign / x_zoom / grid.compute_x_scale(stored_half_width))) / grid.X_WARP
            v = torch.asinh(z * (z_sign * z_zoom / grid.Z_SCALE_SLICES)) / grid.Z_WARP
            columns, column_weights = _compute_linear_taps(u.mT, grid.COLUMN_COUNT)
            values = embedding_bag(
                (columns + first_columns).flatten(0, 1),
                table,
                mode="sum",
                per_sample_weights=column_weights.flatten(0, 1),
            )
            row_weights = z.new_zeros(*z.shape[:2], grid.ROW_COUNT).scatter_add_(
                2, *_compute_linear_taps(v, grid.ROW_COUNT)
            )
            return tuple(row_weights @ channel.mT for channel in values.view(len(z), -1, 2, grid.ROW_COUNT).unbind(2))

        # The tracer's errors are drawn wider than they are, so that the network does not rely on its radius.
        is_coarse = self._draw_bool(0.14)
        apparent_radius = torch.hypot(half_width, resolution * self._draw_uniform(0, 0.6))
        radius_factor = ((0.025 + 0.1 * is_coarse) * self._draw_normal().clamp(-2.2, 2.2)).exp()
        radius = (apparent_radius * radius_factor + self._draw_uniform(-0.85, 0.85)).clamp(min=0.5)
        lateral_offset = self._draw_normal() * (0.2 + 0.012 * half_width) * (1 + 5 * is_coarse)
        depth_offset = self._draw_uniform(-0.5, 0.5) + self._draw_normal() * (0.25 + 1.3 * is_coarse)
        is_displaced, is_too_wide, is_absent = self._draw_bool(0.02), self._draw_bool(0.008), self._draw_bool(0.015)
        lateral_offset = lateral_offset + is_displaced * x_sign * (half_width + 3) * self._draw_uniform(0.8, 2)
        is_too_wide &= half_width > 5
        radius = torch.where(is_too_wide, half_width * self._draw_uniform(0.15, 0.45), radius)
        half_span = compute_half_span(radius)
        fine = _create_fine_grid(FINE_COUNT_STEP * math.ceil(2 * half_span.max() / FINE_CELL_PX / FINE_COUNT_STEP))
        x, z = fine.x - lateral_offset, self._rows - depth_offset

        # A stretch averages over depth where the fiber is tilted, and over width where its diameter varies.
        depth_spread = self._draw_bool(0.65) * self._draw_uniform(0.15, 0.45)
        width_spread = self._draw_optional(0.15, 0.005, 0.08)
        offsets = x.new_tensor([-1, 0, 1])
        emission, transmittance = sample_fiber(z + offsets * depth_spread, x * (1 + offsets[:, None] * width_spread))
        emission, transmittance = emission * ~is_absent, torch.lerp(transmittance, x.new_ones(()), is_absent.float())

        # A neighbor is a fiber of another size, smeared across the section by its crossing angle.
        zoom, smear = self._draw_log_uniform(0.6, 1.6), self._draw_optional(0.85, 1.5, 40)
        distance, depth = self._draw_normal() * (1.2 * half_span + smear), self._draw_normal() * 6
        is_separate = torch.hypot(distance.abs() + smear, depth * z_step) > half_width * (1 + zoom)
        transfer = fine.compute_gaussian_transfer(smear**2 / 3) * is_separate
        layers = sample_fiber((z - depth) / zoom, (x - distance) / zoom)
        neighbor = fine.filter_columns(layers[0], transfer), fine.filter_columns(layers[1] - 1, transfer)
        behind_weight, front_weight = (
            self._draw_bool(fraction) * self._draw_uniform(0.3, 1) for fraction in (0.55, 0.35)
        )
        behind = [layer * behind_weight for layer in neighbor]
        front = [layer.roll(pair_count, 0).flip(2) * front_weight for layer in neighbor]

        def draw_clutter(probability: float, low: float, high: float, depth: Tensor) -> Tensor:
            """Return the defocused image of a random texture at `depth`, with an RMS from `low` to `high`."""
            spectrum = self._draw_normal(1, len(fine.x)) / (1 + fine.wavenumbers * self._draw_log_uniform(0.5, 30))
            spectrum *= self._draw_optional(probability, low, high) / spectrum.norm(dim=2, keepdim=True)
            variance = blur_sigma**2 + ((z - depth) * defocus_rate / 2) ** 2
            return (spectrum * fine.compute_gaussian_transfer(variance)) @ fine.synthesis

        shadow_x = (x - half_width * self._draw_normal()) / (half_width * self._draw_uniform(0.8, 3) + 2)
        shadow = 1 - self._draw_optional(0.4, 0.05, 0.6) * (background != 1) * (-(shadow_x**2)).clamp(min=-30).exp()
        contrast = _compute_contrast(emission + transmittance * background) + 0.003 * background
        backdrop = background * shadow + contrast * draw_clutter(0.45, 0.03, 1, self._draw_normal() * 7)
        # A stretch is chosen where it stands clear, so other fibers darken its flanks more than its edges.
        flanks = ((x.abs() - half_width).relu() / (half_span - half_width).clamp(min=4)).clamp(max=1.5).square()
        backdrop = backdrop - flanks * (contrast * (background == 1) * self._draw_optional(0.3, 0.05, 0.7))
        image = emission + transmittance * (behind[0] + (1 + behind[1]) * backdrop.clamp(min=0))
        surface_z = -half_width * thickness_ratio / z_step * z_sign * self._draw_uniform(0, 1)
        surface_texture = draw_clutter(0.3, 0.03, 0.5, surface_z)
        image = front[0] + (1 + front[1]) * image.addcmul_(
            surface_texture, contrast * (x.abs() < half_width) * ~is_absent
        )

        highpass = 1 - fine.compute_gaussian_transfer(self._draw_log_uniform(0.6, 6, is_paired=True))
        sharpening = 1 + self._draw_optional(0.04, 0.2, 1.2, is_paired=True) * highpass
        pixel_transfer = (fine.wavenumbers / math.tau).sinc() * fine.compute_gaussian_transfer(extra_variance)
        image = self._apply_camera(fine.filter_columns(image, pixel_transfer * sharpening), fine, background)
        image, row_mask = self._select_rows(image, fine, kind_index)
        sides = normalize_sides(self._sample_columns(image, fine, radius).numpy(), row_mask.numpy())
        is_ribbon = thickness_ratio != 1
        # An uncorrected refractive index shortens the z step; it must not make a round fiber a ribbon.
        calibration_error = (0.03 * self._draw_normal()).exp() / (1 + 0.45 * self._draw_bool(0.1) * ~is_ribbon)
        per_sample = (
            radius,
            z_step * calibration_error,
            (half_width / radius).log(),
            lateral_offset,
            depth_offset,
            resolution.log(),
            ~(is_displaced | is_too_wide | is_absent),
            thickness_ratio.log(),
            (half_width * thickness_ratio / z_step).log(),
            (kind_index == SERIES_KIND_INDEX) | (kind_index == MULTISLICE_KIND_INDEX),
            torch.ones_like(is_ribbon),
        )
        return SectionBatch(torch.from_numpy(sides), row_mask.float(), *(values.flatten() for values in per_sample))

    def _apply_camera(self, image: Tensor, fine: FineGrid, background: Tensor) -> Tensor:
        """Apply shading, flicker, clipping, gamma and noise."""
        contrast = _compute_contrast(image)
        flicker = self._draw_optional(0.3, 0.005, 0.15) * self._draw_normal(len(SLICE_OFFSETS))
        shading = self._draw_optional(0.4, 0.01, 0.3) * self._draw_normal() * fine.x / fine.x[-1]
        image = image + contrast * flicker + contrast * shading
        level = torch.where(background < 0.7, background + 0.9, background)  # of the fiber, or of a bright backdrop
        white = level * torch.where(
            self._draw_uniform(0, 1, is_paired=True) < torch.where(background > 1.5, 0.4, 0.05),
            self._draw_uniform(0.7, 1.05, is_paired=True),
            self._draw_log_uniform(1.1, 3.5, is_paired=True),
        )
        black = background.clamp(max=0.25) * self._draw_optional(0.1, 0.3, 1.3, is_paired=True)
        gamma = torch.where(self._draw_bool(0.12, is_paired=True), self._draw_uniform(0.42, 1.2, is_paired=True), 1)
        image = ((torch.minimum(image, white) - black).clamp_(min=0) / level + 2e-3).log_().mul_(gamma).exp_()
        noise_level = self._draw_log_uniform(0.004, 0.06) + self._draw_optional(0.12, 0.05, 0.5)
        noise_level = (noise_level * _compute_contrast(image) + 3e-4) / FINE_CELL_PX**0.5
        return image.addcmul_(noise_level, torch.randn_like(image))

    def _select_rows(self, image: Tensor, fine: FineGrid, kind_index: Tensor) -> tuple[Tensor, Tensor]:
        """Reduce some sections to one image, and return the mask of the rows between the ends of the stack."""
        is_sectioned = kind_index == SECTIONED_KIND_INDEX
        image = image * (1 - 2 * (is_sectioned & self._draw_bool(0.1, is_paired=True)))
        is_single = (kind_index == ELECTRON_KIND_INDEX) | self._draw_bool(0.06, is_paired=True)
        is_fused = (is_single & (kind_index != ELECTRON_KIND_INDEX) & self._draw_bool(0.7, is_paired=True)).flatten()
        stacks, window_transfer = image[is_fused], fine.compute_gaussian_transfer(self._draw_log_uniform(1.5, 60))
        sharpness = fine.filter_columns(stacks.diff(dim=2, prepend=stacks[..., :1]).square(), window_transfer[is_fused])
        weights = (sharpness.clamp(min=1e-20).log() * self._draw_log_uniform(1, 12, is_paired=True)[is_fused]).softmax(
            1
        )
        fused = (stacks * weights).sum(1, keepdim=True)
        image[is_fused] = torch.where(is_sectioned[is_fused], stacks.amax(1, keepdim=True), fused)
        first, last = (self._draw_uniform(0, 45).floor() * ~is_single for _ in range(2))
        return image, ((self._rows >= -first) & (self._rows <= last))[..., 0]

    def _sample_columns(self, image: Tensor, fine: FineGrid, radius: Tensor) -> Tensor:
        """Interpolate `image` between its pixels, at the network's columns."""
        x, width = (
            torch.from_numpy(array).float()[:, None] for array in compute_edge_columns(radius.flatten().numpy())
        )
        # Center line errors and curvature blur the average along the fiber.
        variance = BILINEAR_VARIANCE_PX2 + width**2 / 12 + self._draw_optional(0.6, 0.05, 0.35) ** 2
        distances = (fine.x[:, None] - x.clamp(fine.x[0], fine.x[-1])).abs_()
        weights = distances.neg_().add_((6 * variance).sqrt()).relu_()
        # Along a pixel row or column, the sampling phase is constant and aliasing does not average out.
        pixel_distance = ((fine.x[:, None] + self._draw_uniform(0, 1)) % 1 - 0.5).abs()
        weights *= torch.where(self._draw_bool(0.06), (FINE_CELL_PX - pixel_distance).relu(), 1)
        return image @ weights / weights.sum(1, keepdim=True)


class ReplayBuffer:
    """Keeps the latest `capacity` samples on a device, as pairs."""

    def __init__(self, capacity: int, device: str) -> None:
        self._pair_capacity, self._device, self._added_count = capacity // 2, device, 0
        self._buffers: list[Tensor] = []

    def __len__(self) -> int:
        return 2 * min(self._added_count, self._pair_capacity)

    def add_samples(self, batch: SectionBatch) -> None:
        """Replace the oldest samples by `batch`."""
        self._buffers = self._buffers or [
            values.new_empty(2, self._pair_capacity, *values.shape[1:], device=self._device) for values in batch
        ]
        slots = (self._added_count + torch.arange(len(batch.radius) // 2)) % self._pair_capacity
        for buffer, values in zip(self._buffers, batch, strict=True):
            buffer[:, slots] = values.unflatten(0, (2, -1)).to(self._device)
        self._added_count += len(slots)

    def draw_pairs(self, pair_count: int) -> list[Tensor]:
        """Return the fields of `SectionBatch` for `pair_count` stored pairs, each of shape (2, pairs, ...)."""
        indices = torch.randint(len(self) // 2, (pair_count,)).to(self._device)
        return [buffer.index_select(1, indices) for buffer in self._buffers]


def draw_mixed_batch(pair_counts: Sequence[tuple[ReplayBuffer, int]]) -> SectionBatch:
    """Return one batch with the given number of pairs from each buffer that is not empty."""
    parts = [buffer.draw_pairs(pair_count) for buffer, pair_count in pair_counts if len(buffer)]
    return SectionBatch(*(torch.cat(fields, 1).flatten(0, 1) for fields in zip(*parts, strict=True)))
