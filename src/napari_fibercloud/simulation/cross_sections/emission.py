"""Cross-sections of linear imaging: widefield fluorescence by wave optics, and optical or X-ray sections."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.fft import fftfreq, ifft, irfft, next_fast_len, rfft, rfftfreq

from .grid import ROW_Z_SLICES, SectionGeometry, compute_phasors, resample_to_columns

CELL_COUNT, LAYER_COUNT, PUPIL_STRIP_COUNT = 640, 25, 6
DEFOCUS_TABLE_SLICES = 2 * np.sinh(np.linspace(-3, 3, 81))


@dataclass(frozen=True)
class EmissionOptics:
    """The point spread function and the dye distribution of a section."""

    axial_sigma: float | None = None  # of optical sectioning, in pixels; None for widefield
    haze_weight: float = 0.0  # of the widefield image in a sectioned one
    spherical_aberration: float = 0.0  # waves at the rim of the pupil
    core_fraction: float = 0.0  # the relative size of a core with another brightness
    core_brightness: float = 0.0
    attenuation: float = 0.0  # optical depth across the thickness


def _compute_layers(geometry: SectionGeometry, optics: EmissionOptics) -> tuple[np.ndarray, np.ndarray]:
    """Return the z of each layer of the fiber, and its emission (layers, cells)."""
    x = fftfreq(2 * CELL_COUNT) * geometry.period - geometry.period / CELL_COUNT / 4
    half_depth = math.hypot(geometry.half_thickness, geometry.shear * geometry.half_width)
    bounds = np.linspace(-half_depth, half_depth, LAYER_COUNT + 1)

    def compute_paths(fraction: float) -> np.ndarray:
        scaled = replace(
            geometry, half_width=geometry.half_width * fraction, half_thickness=geometry.half_thickness * fraction
        )
        half_chord = scaled.compute_half_chord(x)
        return np.diff(np.clip(bounds[:, None] - geometry.shear * x, -half_chord, half_chord), axis=0)

    paths = compute_paths(1)
    excitation = np.exp(-optics.attenuation * paths.cumsum(axis=0) / (2 * geometry.half_thickness))
    if optics.core_fraction:
        paths += (optics.core_brightness - 1) * compute_paths(optics.core_fraction)
    emission = paths * excitation
    return (bounds[1:] + bounds[:-1]) / 2, (emission[:, ::2] + emission[:, 1::2]).astype(np.float32)


def _compute_widefield_transfer(geometry: SectionGeometry, aberration: float, defocus: np.ndarray) -> np.ndarray:
    """Return the optical transfer function across the fiber at each `defocus` in pixels, shape (..., modes)."""
    cutoff, mode_spacing = geometry.wavenumber * geometry.aperture_sine, math.tau / geometry.period
    mode_limit = int(cutoff / mode_spacing)
    kx = np.arange(-mode_limit, mode_limit + 1) * mode_spacing / cutoff
    squared_radius = kx**2 + ((np.arange(PUPIL_STRIP_COUNT) + 0.5) / PUPIL_STRIP_COUNT)[:, None] ** 2
    kz = geometry.wavenumber * (np.sqrt(1 - squared_radius.clip(max=1) * geometry.aperture_sine**2) - 1)
    table_z = DEFOCUS_TABLE_SLICES * geometry.z_step
    phases = table_z[:, None, None] * kz + math.tau * aberration * squared_radius * (squared_radius - 1)
    fields = ifft(compute_phasors(phases) * (squared_radius < 1), next_fast_len(4 * mode_limit + 2))
    table = rfft((fields.real**2 + fields.imag**2).sum(axis=1)).real[:, : CELL_COUNT // 2 + 1]
    table = np.pad(table / table[:, :1], ((0, 0), (0, CELL_COUNT // 2 + 1 - table.shape[1])))
    positions = np.interp(defocus, table_z, np.arange(len(table_z))).clip(max=len(table_z) - 1.001)
    indices, fractions = positions.astype(int), (positions % 1).astype(np.float32)[..., None]
    return table[indices] * (1 - fractions) + table[indices + 1] * fractions


def render_emission_section(geometry: SectionGeometry, optics: EmissionOptics) -> np.ndarray:
    """Return the intensity (rows, columns), with a maximum of 1."""
    layer_z, layers = _compute_layers(geometry, optics)
    spectra, defocus = rfft(layers), ROW_Z_SLICES[:, None] * geometry.z_step - layer_z
    image = np.zeros((len(ROW_Z_SLICES), CELL_COUNT), np.float32)
    if widefield_weight := 1 if optics.axial_sigma is None else optics.haze_weight:
        transfer = _compute_widefield_transfer(geometry, optics.spherical_aberration, defocus)
        widefield = irfft((transfer * spectra).sum(axis=1))
        image += widefield_weight * widefield / widefield.max()
    if optics.axial_sigma is not None:
        axial_sigma = max(optics.axial_sigma, 0.6 * (layer_z[1] - layer_z[0]))
        wavenumbers = math.tau * rfftfreq(CELL_COUNT, geometry.period / CELL_COUNT)
        lateral_transfer = np.exp(-((wavenumbers * geometry.blur_sigma) ** 2) / 2)
        sectioned = np.exp(-((defocus / axial_sigma) ** 2) / 2) @ irfft(spectra * lateral_transfer)
        image += sectioned / sectioned.max()
    return resample_to_columns(image / image.max(), geometry)
