"""A textured plane behind the web, on which the web casts shadows."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import fourier_gaussian, gaussian_filter

from .bodies import Body
from .projection import project_body

BORDER = 64  # the substrate's image extends this far past the field, and is periodic


@dataclass(frozen=True)
class Substrate:
    """Amplitudes are standard deviations of log reflectance. Lengths are in pixels."""

    depth_fraction: float  # at the center of the field, as a fraction of the stack's depth
    slope: tuple[float, float] = (0.0, 0.0)  # of the depth along y and x
    grain_amplitude: float = 0.05
    grain_size: float = 1.0
    mottle_amplitude: float = 0.0  # variation over tens of pixels
    patch_amplitude: float = 0.0  # regions with sharp boundaries
    lattice_amplitude: float = 0.0  # a hexagonal pattern
    shadow_opacity: float = 0.0
    shadow_sigma: float = 10.0


def create_substrate_image(
    substrate: Substrate, web: list[Body], field_shape: tuple[int, int], rng: np.random.Generator
) -> np.ndarray:
    """Return the relative reflectance of `substrate`, with `BORDER` pixels on each side of the field."""
    shape = (field_shape[0] + 2 * BORDER, field_shape[1] + 2 * BORDER)

    def blur_periodic(image: np.ndarray, sigma: float) -> np.ndarray:
        return np.fft.irfft2(fourier_gaussian(np.fft.rfft2(image), sigma, shape[1]), shape)

    def sample_noise(sigma: float) -> np.ndarray:
        noise = blur_periodic(rng.normal(size=shape), sigma)
        return (noise - noise.mean()) / noise.std()

    grain = sample_noise(substrate.grain_size)
    if rng.random() < 0.3:  # sparse dark specks
        grain = -(np.maximum(grain, 0) ** 3) / 2
    log_reflectance = substrate.grain_amplitude * grain + substrate.mottle_amplitude * sample_noise(
        4 * 6 ** rng.random()
    )
    is_patch = sample_noise(50) > rng.normal(0, 0.5)
    log_reflectance += substrate.patch_amplitude * gaussian_filter(is_patch - 0.5, rng.uniform(0.5, 3))
    y, x = np.indices(shape) + 3 * sample_noise(30)
    wavenumber, angles = rng.uniform(0.5, 1.8), rng.uniform(0, np.pi) + np.arange(3) * np.pi / 3
    lattice = sum(np.cos(wavenumber * (y * np.sin(angle) + x * np.cos(angle))) for angle in angles)
    log_reflectance += substrate.lattice_amplitude * lattice * is_patch

    silhouette = np.zeros(shape)
    for body in web if substrate.shadow_opacity else []:
        projection = project_body(body, shape, border=BORDER)
        silhouette[projection.rows, projection.columns] = 1
    shadow = np.roll(blur_periodic(silhouette, substrate.shadow_sigma), rng.integers(-45, 46, 2), (0, 1))
    shadow = 0.7 * shadow + 0.3 * blur_periodic(silhouette, 2 * substrate.shadow_sigma)
    return (np.exp(log_reflectance) * (1 - substrate.shadow_opacity * shadow)).astype(np.float32)
