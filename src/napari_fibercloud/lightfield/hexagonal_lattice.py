"""Finds a hexagonal array of lenses in a one-image mosaic."""

import math

import numpy as np
from scipy import fft, ndimage

from ..core.errors import FibercloudError
from ..core.settings import RigSettings
from ..core.views import LensLattice
from ..numerics.filters import bin_pixels
from .lattice import (
    BAND_PASS_SIGMAS_PX,
    MIN_LAG_PX,
    MIN_LENS_CORRELATION,
    MIN_LENS_COUNT_FOR_FIT,
    PITCH_UNCERTAINTY_FRACTION,
    WORKING_PIXELS,
)

# Empirical, on simulated mosaics.
MIN_NEIGHBOR_PEAK_FRACTION = 0.6  # of the highest autocorrelation peak
MAX_COLLINEAR_COSINE = 0.9
MAX_PITCH_MISMATCH_FRACTION = 0.2  # against a given pitch or grid
MAX_IRREGULARITY_FRACTION = 0.004  # among the three fitted periods, which are equal in a regular array


def find_hexagonal_lattice(image: np.ndarray, rig: RigSettings, name: str) -> LensLattice | None:
    """Measure a hexagonal array at any rotation from its lenses' vignetting; return None if there is no such array."""
    size = np.array(image.shape[:2])
    binning = math.ceil(math.sqrt(size.prod() / WORKING_PIXELS))
    gray = bin_pixels(np.nan_to_num(np.atleast_3d(image).mean(axis=-1, dtype=np.float32), posinf=0, neginf=0), binning)
    if (lags := _find_hexagonal_lags(gray)) is None:
        return None
    approximate_pitch = binning * np.linalg.norm(lags, axis=1).mean()
    given_pitch = rig.lens_pixels or ((size / rig.grid_shape).max() if rig.grid else approximate_pitch)
    if abs(approximate_pitch / given_pitch - 1) > MAX_PITCH_MISMATCH_FRACTION:
        return None  # the pattern belongs to the scene
    if size.min() < MIN_LENS_COUNT_FOR_FIT * approximate_pitch:
        raise FibercloudError(
            f"{name} shows a hexagonal pattern of fewer than {MIN_LENS_COUNT_FOR_FIT} lenses a side, which is too few."
        )
    first_wave, second_wave = np.linalg.inv(lags).T
    pattern = gray - gray.mean()
    fits = [_fit_wave(pattern, wave) for wave in (first_wave, second_wave, first_wave + second_wave)]
    waves, phases = np.array([wave for wave, _ in fits]), np.array([phase for _, phase in fits])
    frequencies = np.linalg.norm(waves, axis=1)
    basis = binning * np.linalg.inv(waves[:2]).T
    pitch = float(np.linalg.norm(basis, axis=1).mean())
    mismatch = max(np.ptp(frequencies) / frequencies.mean(), abs((rig.lens_pixels or pitch) / pitch - 1) / 2)
    if mismatch > MAX_IRREGULARITY_FRACTION:
        raise FibercloudError(
            f"{name} shows a hexagonal array of lenses of about {pitch:.1f} px, but their borders are indistinct or "
            "contradict the given lens pitch."
        )
    center = phases[:2] @ basis + (binning - 1) / 2
    counts = (size // pitch).astype(int) - 2  # a margin of one lens excludes the lenses that the border cuts
    origin = (size - 1 - (counts - 1) * pitch) / 2
    return LensLattice(origin, pitch * np.eye(2), (int(counts[0]), int(counts[1])), np.vstack([center, basis]))


def _find_hexagonal_lags(gray: np.ndarray) -> np.ndarray | None:
    """Return the two shortest (y, x) lags at which `gray` repeats, if they span an equilateral triangle."""
    detail = np.subtract(*(ndimage.gaussian_filter(gray, sigma) for sigma in BAND_PASS_SIGMAS_PX))
    correlation = fft.fftshift(fft.irfft2(np.abs(fft.rfft2(detail)) ** 2, gray.shape))
    correlation /= correlation.max() or 1
    is_peak = (correlation > MIN_LENS_CORRELATION) & (correlation == ndimage.maximum_filter(correlation, 5))
    lags, heights = np.argwhere(is_peak) - np.floor_divide(gray.shape, 2), correlation[is_peak]
    heights = heights * (np.linalg.norm(lags, axis=1) >= MIN_LAG_PX)
    lags = lags[heights > MIN_NEIGHBOR_PEAK_FRACTION * heights.max(initial=0)]
    if not len(lags):
        return None
    lags = lags[np.argsort(np.linalg.norm(lags, axis=1))]
    cosines = lags @ lags[0] / np.linalg.norm(lags, axis=1) / np.linalg.norm(lags[0])
    for second_lag in lags[(cosines >= 0) & (cosines < MAX_COLLINEAR_COSINE)][:1]:
        sides = np.linalg.norm([lags[0], second_lag, second_lag - lags[0]], axis=1)
        if np.ptp(sides) < PITCH_UNCERTAINTY_FRACTION * sides.mean():
            return np.array([lags[0], second_lag], float)
    return None


def _fit_wave(pattern: np.ndarray, frequency: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the (y, x) frequency and the phase, in periods, of the strongest wave of `pattern` near `frequency`."""
    spans = np.full(2, PITCH_UNCERTAINTY_FRACTION * np.linalg.norm(frequency))
    for counts in (np.ceil(4 * spans * pattern.shape).astype(int) + 2, (21, 21), (21, 21)):
        down, across = map(np.linspace, frequency - spans, frequency + spans, counts)
        row_waves, column_waves = (
            np.exp(-1j * math.tau * np.outer(values, np.arange(side))).astype(np.complex64)
            for values, side in zip((down, across), pattern.shape, strict=True)
        )
        amplitudes = row_waves @ pattern @ column_waves.T
        row, column = np.unravel_index(np.abs(amplitudes).argmax(), counts)
        frequency, spans = np.array([down[row], across[column]]), 2 * spans / np.subtract(counts, 1)
    return frequency, -float(np.angle(amplitudes[row, column])) / math.tau
