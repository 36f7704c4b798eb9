"""Optically sectioned volumes and micro-CT: the web's density convolved with a Gaussian point spread function."""

import math

import numpy as np
import torch

from .bodies import Body, sample_smooth_noise
from .microscope import Material, SectioningOptics, create_texture_table
from .projection import project_body
from .slabs import SUBSAMPLING, Slabs, accumulate_slabs

BORDER = 8
SLABS_PER_SLICE = 2


def render_sections(
    web: list[Body],
    optics: SectioningOptics,
    material: Material,
    shape: tuple[int, int, int],
    rng: np.random.Generator,
    device: torch.device | str = "cpu",
) -> np.ndarray:
    """Image `web` without defocus or occlusion. Solid material of strength 1 adds an intensity of 1."""
    height, width = shape[1] + 2 * BORDER, shape[2] + 2 * BORDER
    thickness, table = optics.step_px / SLABS_PER_SLICE, create_texture_table(rng)
    projections = []
    for body in web:
        projection = project_body(body, (height * SUBSAMPLING, width * SUBSAMPLING), SUBSAMPLING, BORDER)
        staining = sample_smooth_noise(len(body.axis), 3 * 15 ** rng.random(), rng) * material.staining_variation
        log_density = np.interp(projection.arc_length, np.arange(len(staining)), staining)
        log_density += material.texture_amplitude * projection.sample_texture(table, material.texture_scale, rng)
        log_density -= material.attenuation * projection.depth / (shape[0] * optics.step_px)
        chord = projection.compute_wall_chord(material.lumen_ratio * (body.kind == "fiber"))
        projections.append((projection, body.strength * np.exp(log_density) * chord / thickness))
    slabs = accumulate_slabs(projections, (height, width), thickness, device)

    images = _convolve_slabs(slabs, optics, shape[0], 1)
    if optics.phase_contrast:
        images += optics.phase_contrast * (images - _convolve_slabs(slabs, optics, shape[0], 2))
    if optics.haze:
        images += optics.haze * _convolve_slabs(slabs, optics, shape[0], 4)
    intensity = images[:, BORDER:-BORDER, BORDER:-BORDER].cpu().numpy() + optics.background
    if optics.ring_amplitude:
        intensity += optics.ring_amplitude * _create_ring_artifacts(shape, rng)
    return np.maximum(intensity, 0)


def _convolve_slabs(slabs: Slabs, optics: SectioningOptics, slice_count: int, scale: float) -> torch.Tensor:
    """Return the slices under a point spread function `scale` times as wide as that of `optics`."""
    (slab_count, height, width), device = slabs.values.shape, slabs.values.device
    sigma = scale * optics.axial_sigma * SLABS_PER_SLICE / optics.step_px
    slab_indices = torch.arange(slab_count, device=device) + slabs.first_index
    distance = slab_indices - SLABS_PER_SLICE * torch.arange(slice_count, device=device)[:, None]
    weights = torch.special.ndtr((distance + 0.5) / sigma) - torch.special.ndtr((distance - 0.5) / sigma)
    images = torch.tensordot(weights, slabs.values, 1)
    frequency = torch.hypot(torch.fft.fftfreq(height, device=device)[:, None], torch.fft.rfftfreq(width, device=device))
    transfer = torch.exp(-2 * (math.pi * scale * optics.lateral_sigma * frequency) ** 2)
    return torch.fft.irfft2(torch.fft.rfft2(images) * transfer, (height, width))


def _create_ring_artifacts(shape: tuple[int, int, int], rng: np.random.Generator) -> np.ndarray:
    """Return rings about a rotation axis parallel to z; part of their profile is common to all slices."""
    center_y, center_x = rng.uniform(-1, 2, 2) * shape[1:]
    radius = np.hypot(np.arange(shape[1])[:, None] - center_y, np.arange(shape[2]) - center_x)
    count, correlation = int(radius.max()) + 2, rng.random()
    common = correlation * sample_smooth_noise(count, 1, rng) ** 3
    profiles = [common + (1 - correlation) * sample_smooth_noise(count, 1, rng) ** 3 for _ in range(shape[0])]
    return np.stack([np.interp(radius, np.arange(count), profile / 4) for profile in profiles]).astype(np.float32)
