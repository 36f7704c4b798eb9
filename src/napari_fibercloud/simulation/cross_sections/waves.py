"""Brightfield cross-sections by wave optics: the series solution for a round fiber, or multislice propagation."""

import math
from dataclasses import dataclass

import numba
import numpy as np
from scipy.fft import fft, fftfreq, ifft, next_fast_len
from scipy.special import hankel1

from .grid import ROW_Z_SLICES, SectionGeometry, compute_phasors, resample_to_columns

# The condenser is sampled in strips parallel to the section. Each strip has its own wavelength.
STRIP_COUNT, SOURCES_PER_CONDENSER_DIAMETER = 4, 14
SOURCE_PHASES = (0.375, 0.625, 0.25, 0.75)  # of each strip's sources; staggered, so that their ghost images cancel
AMPLITUDE_SAMPLES_PER_ORDER = 24
SLAB_COUNT, SLAB_OVERSAMPLING = 12, 3


@dataclass(frozen=True)
class WaveOptics:
    """The illumination, aberrations and material of a brightfield section."""

    relative_index: complex  # of the fiber over the medium; the imaginary part absorbs
    condenser_ratio: float = 0.8
    condenser_offset: float = 0.0  # across the fiber, in objective apertures
    bandwidth: float = 0.2  # relative to the center wavelength
    spherical_aberration: float = 0.0  # waves at the rim of the pupil
    coma: float = 0.0
    is_unpolarized: bool = False  # otherwise the field is scalar, as for polarization along the fiber
    is_multislice: bool = False


@numba.njit(cache=True)
def _compute_series(outer: float, inner: complex, boundary_factor: complex, seeds: np.ndarray) -> np.ndarray:
    """Return the scattering coefficients of orders 0, 1, ... for the size parameters `outer` and `inner`.

    `seeds` holds the Hankel functions of orders -1 and 0 at `outer`. They recur upward; the logarithmic derivative of
    the internal Bessel function is stable only downward.
    """
    order_count = int(outer + 4 * outer ** (1 / 3)) + 3
    start_order = int(max(order_count, abs(inner) + 8 * abs(inner) ** (1 / 3))) + 20
    log_derivatives = np.full(start_order + 1, complex(start_order))
    for order in range(start_order, 0, -1):
        log_derivatives[order - 1] = order - 1 - inner * inner / (order + log_derivatives[order])
    coefficients = np.empty(order_count, np.complex128)
    previous, current = seeds[0], seeds[1]
    for order in range(order_count):
        derivative, admittance = outer * previous - order * current, boundary_factor * log_derivatives[order]
        coefficients[order] = (derivative.real - admittance * current.real) / (admittance * current - derivative)
        previous, current = current, 2 * order / outer * current - previous
    return coefficients


def _compute_scattered_modes(
    radius: float, outer: float, inner: complex, is_transverse: bool, kx: np.ndarray, source_kx: np.ndarray
) -> np.ndarray:
    """Return the scattered plane-wave amplitudes (sources, modes), times the period."""
    boundary_factor = (outer / inner) ** 2 if is_transverse else 1 + 0j
    coefficients = _compute_series(outer * radius, inner * radius, boundary_factor, hankel1([-1, 0], outer * radius))
    sample_count = next_fast_len(AMPLITUDE_SAMPLES_PER_ORDER * len(coefficients))
    series = np.zeros(sample_count, np.complex64)
    series[: len(coefficients)], series[1 - len(coefficients) :] = coefficients, coefficients[:0:-1]
    angles, source_angles = np.arcsin(kx / outer), np.arcsin(source_kx / outer)
    positions = np.abs(angles - source_angles[:, None]) * sample_count / math.tau
    return 2 * np.interp(positions, np.arange(sample_count), fft(series)) / (outer * np.cos(angles))


def _propagate_slabs(
    geometry: SectionGeometry, outer: float, retardation: complex, modes: np.ndarray, source_modes: np.ndarray
) -> np.ndarray:
    """Return the transmitted plane-wave amplitudes (sources, modes), referred to the fiber's axis."""
    size = next_fast_len(max(2 * len(modes), int(2 * geometry.period)))
    cell = geometry.period / size
    subcell_offsets = (np.arange(SLAB_OVERSAMPLING) + 0.5) / SLAB_OVERSAMPLING - 0.5
    x = (fftfreq(size) * size + subcell_offsets[:, None]) * cell
    half_chord, midline = geometry.compute_half_chord(x), -geometry.shear * x
    half_depth = math.hypot(geometry.half_thickness, geometry.shear * geometry.half_width)
    bounds = np.linspace(-half_depth, half_depth, SLAB_COUNT + 1)
    paths = np.diff(np.clip(bounds[:, None, None] - midline, -half_chord, half_chord), axis=0).astype(np.float32)
    screens = (compute_phasors(retardation.real * paths) * np.exp(-retardation.imag * paths)).mean(axis=1)
    squared_kz = outer**2 - (math.tau * fftfreq(size, cell)) ** 2
    kz, slab_depth = np.sqrt(squared_kz.clip(min=0)) - outer, bounds[1] - bounds[0]
    propagator = compute_phasors(kz * slab_depth) * (squared_kz > 0)
    spectra = np.zeros((len(source_modes), size), np.complex64)
    spectra[np.arange(len(source_modes)), source_modes] = 1
    for screen in screens:
        spectra = fft(ifft(spectra) * screen) * propagator
    return spectra[:, modes] * compute_phasors(-kz[modes] * (half_depth + slab_depth / 2))


def render_wave_section(geometry: SectionGeometry, optics: WaveOptics, rng: np.random.Generator) -> np.ndarray:
    """Return the intensity (rows, columns) in Köhler illumination, relative to the background."""
    mode_spacing = math.tau / geometry.period
    max_mode = int(geometry.wavenumber * (1 + optics.bandwidth / 2) * geometry.aperture_sine / mode_spacing)
    size = next_fast_len(4 * max_mode + 2)
    power, total_weight = np.zeros((len(ROW_Z_SLICES), 2 * size), np.float32), 0.0
    strip_positions = (np.arange(STRIP_COUNT) + 0.5) / STRIP_COUNT
    for strip_index, (position, color) in enumerate(
        zip(strip_positions, rng.permutation(strip_positions), strict=True)
    ):
        wavenumber = geometry.wavenumber * (1 + optics.bandwidth * (color - 0.5))
        cutoff = wavenumber * geometry.aperture_sine
        ky = position * optics.condenser_ratio * cutoff
        mode_limit = int(math.sqrt(cutoff**2 - ky**2) / mode_spacing)
        modes = np.arange(-mode_limit, mode_limit + 1)
        strip_width = math.sqrt(1 - position**2)
        source_count = round(SOURCES_PER_CONDENSER_DIAMETER * strip_width)
        source_positions = (np.arange(source_count) + SOURCE_PHASES[strip_index]) / source_count * 2 - 1
        source_kx = (source_positions * strip_width * optics.condenser_ratio + optics.condenser_offset) * cutoff
        source_modes = np.rint(source_kx / mode_spacing).astype(int).clip(-mode_limit, mode_limit)
        kx, outer = modes * mode_spacing, math.sqrt(wavenumber**2 - ky**2)
        if optics.is_multislice:
            spectra = _propagate_slabs(geometry, outer, wavenumber * (optics.relative_index - 1), modes, source_modes)
        else:
            inner = ((wavenumber * optics.relative_index) ** 2 - ky**2 + 0j) ** 0.5
            is_transverse = optics.is_unpolarized and strip_index in (1, 2)
            spectra = _compute_scattered_modes(
                geometry.half_width, outer, inner, is_transverse, kx, source_modes * mode_spacing
            )
            spectra /= geometry.period
            spectra[np.arange(source_count), source_modes + mode_limit] += 1
        squared_pupil_radius = (kx**2 + ky**2) / cutoff**2
        # Defocus and tilt balance the aberrations, so that the best focus stays at the axis.
        aberration = optics.spherical_aberration * squared_pupil_radius * (squared_pupil_radius - 1)
        aberration += optics.coma * kx / cutoff * (squared_pupil_radius - 2 / 3)
        defocus = np.outer(-ROW_Z_SLICES * geometry.z_step, np.sqrt(outer**2 - kx**2) - outer)
        pupils = compute_phasors(math.tau * aberration + defocus)
        fields = ifft(spectra.astype(np.complex64)[:, None] * pupils, size, norm="forward").view(np.float32)
        power += np.einsum("szx,szx->zx", fields, fields) * (strip_width / source_count)
        total_weight += strip_width
    return resample_to_columns((power[:, ::2] + power[:, 1::2]) / total_weight, geometry)
