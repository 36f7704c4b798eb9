"""Finds the lenses in a one-image mosaic."""

import math
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from ..core.errors import FibercloudError, NotAStackError
from ..core.settings import RigSettings
from ..core.views import LensLattice

WORKING_PIXELS = 1_500_000  # bounds the autocorrelation's computation time
WORKING_PITCH_PX = 48  # a larger lens is binned to about this pitch for the fit

# Empirical, on real and simulated mosaics.
MIN_LENS_PITCH_PX = 6
MIN_LENS_COUNT = 2.5  # per side, to measure a pitch at all
MIN_LENS_COUNT_FOR_SHADING = 4.5  # with fewer, scene content is mistaken for vignetting
MIN_LENS_COUNT_FOR_FIT = 16  # without vignetting
LENSES_PER_TOLERATED_MISCOUNT = 20  # against the given grid
PITCH_UNCERTAINTY_FRACTION = 0.12  # of a pitch that was not given
MAX_ROTATION_RADIANS, MAX_TILE_ROTATION_RADIANS = 0.09, 0.01  # of any lattice, and of one that is cut into tiles
MAX_TILE_COUNT_ERROR = 0.45  # lenses, for an image that is cropped to whole lenses
MIN_CENTER_MARGIN_PITCHES = 0.3  # between a used lens's center and the image border
BAND_PASS_SIGMAS_PX = (0.8, 3)
MIN_LAG_PX, MAX_LATERAL_LAG_PX = 4, 20  # in the autocorrelation
MIN_LENS_CORRELATION = 0.25  # between neighboring lenses' images
MIN_PEAK_FRACTION = 0.8  # of the highest autocorrelation peak
MIN_BORDER_HARMONIC_RATIO = 0.25  # third harmonic over the mean absolute discontinuity
MIN_SHADING_AMPLITUDE = 0.48  # of the vignetting pattern; a pure sinusoid has 0.71
DISCONTINUITY_BLUR_SIGMA_PX = 0.8
REPEAT_DISTANCES_PITCHES = np.linspace(0.85, 1.15, 61)  # tried for the pitch plus the parallax


class _LensPeriod(NamedTuple):
    """The lenses' period along one axis."""

    frequency: np.ndarray  # lenses per pixel, along the axis and across it
    phase: float  # in lenses, of a lens's center
    is_shaded: bool  # found from the lenses' vignetting
    is_distinct: bool  # the vignetting or the lens borders are distinct


def find_lattice(image: np.ndarray, rig: RigSettings, name: str) -> LensLattice:
    """Measure the pitch, offset and rotation of a rectangular grid of lenses."""
    size = np.array(image.shape[:2])
    if rig.grid and not rig.lens_pixels and not (size % rig.grid_shape).any():
        lattice = _build_tile_lattice(size, size // rig.grid_shape)
    else:
        gray = np.nan_to_num(np.atleast_3d(image).mean(axis=-1, dtype=np.float32), posinf=0, neginf=0)
        lattice = _measure_lattice(gray, rig, name)
    if lattice.pitch_px.min() < MIN_LENS_PITCH_PX:
        raise FibercloudError(f"{name} would have {lattice}, and a lens needs at least {MIN_LENS_PITCH_PX} pixels.")
    count_tolerance = np.floor_divide(lattice.lens_counts, LENSES_PER_TOLERATED_MISCOUNT)
    if rig.grid and (np.abs(np.subtract(lattice.lens_counts, rig.grid_shape)) > count_tolerance).any():
        raise FibercloudError(
            f"{name} shows {lattice}, not a grid of {rig.grid}; check the grid or give the lens pitch."
        )
    return lattice


def _measure_lattice(gray: np.ndarray, rig: RigSettings, name: str) -> LensLattice:
    size = np.array(gray.shape)
    if rig.lens_pixels:
        approximate_pitch = np.full(2, rig.lens_pixels)
    else:
        approximate_pitch = size / rig.grid_shape if rig.grid else _estimate_repeat_distance(gray, name)
    if (size < MIN_LENS_COUNT * approximate_pitch).any() or approximate_pitch.min() < MIN_LENS_PITCH_PX:
        raise FibercloudError(
            f"{name} is {size[0]} x {size[1]} pixels, in which lenses of {approximate_pitch[0]:.0f} x "
            f"{approximate_pitch[1]:.0f} cannot be found; crop it to whole views and give its grid."
        )
    pitch_uncertainty = 0 if rig.lens_pixels else PITCH_UNCERTAINTY_FRACTION
    down = _fit_lens_period(gray, approximate_pitch[0], pitch_uncertainty)
    across = _fit_lens_period(gray.T, approximate_pitch[1], pitch_uncertainty)
    waves = np.array([down.frequency, across.frequency[::-1]])
    steps = np.linalg.inv(waves).T
    lens_count = (size / approximate_pitch).min()
    is_shaded = down.is_shaded and across.is_shaded and lens_count > MIN_LENS_COUNT_FOR_SHADING
    has_few_lenses = lens_count < MIN_LENS_COUNT_FOR_FIT and not is_shaded
    tile_size = list(map(_snap_pitch, size, approximate_pitch if has_few_lenses else np.diag(steps)))
    is_axis_aligned = has_few_lenses or abs(steps[1, 0] / steps[1, 1]) < MAX_TILE_ROTATION_RADIANS
    if all(tile_size) and is_axis_aligned and not rig.lens_pixels:
        return _build_tile_lattice(size, np.array(tile_size))
    if has_few_lenses and not (rig.grid and down.is_distinct and across.is_distinct):
        raise FibercloudError(
            f"The borders between the views do not show in {name}; crop it to whole views and give its grid."
        )

    origin = np.array([down.phase, across.phase]) @ steps
    corners = (np.array([(0, 0), (0, 1), (1, 0), (1, 1)]) * size - 0.5 - origin) @ waves.T
    first = np.ceil(np.array([corners[:2, 0].max(), corners[::2, 1].max()]) + MIN_CENTER_MARGIN_PITCHES)
    last = np.floor(np.array([corners[2:, 0].min(), corners[1::2, 1].min()]) - MIN_CENTER_MARGIN_PITCHES)
    counts = last - first + 1
    return LensLattice(origin + first @ steps, steps, (int(counts[0]), int(counts[1])))


def _build_tile_lattice(size: np.ndarray, pitch: np.ndarray) -> LensLattice:
    return LensLattice(
        (pitch - 1) / 2, np.diag(pitch).astype(float), (int(size[0] // pitch[0]), int(size[1] // pitch[1]))
    )


def _snap_pitch(side: int, pitch: float) -> int:
    """Return the integer pitch if `side` holds whole lenses of whole pixels, and otherwise 0."""
    count = max(round(side / pitch), 1)
    return side // count if not side % count and abs(side / pitch - count) < MAX_TILE_COUNT_ERROR else 0


def _average_blocks(gray: np.ndarray, down: int, across: int) -> np.ndarray:
    rows, columns = len(gray) // down, gray.shape[1] // across
    return gray[: rows * down, : columns * across].reshape(rows, down, columns, across).mean(axis=(1, 3))


def _estimate_repeat_distance(gray: np.ndarray, name: str) -> np.ndarray:
    """Return the (y, x) lags of the first autocorrelation peaks: the lens pitch plus the parallax."""
    binning = math.ceil(math.sqrt(gray.size / WORKING_PIXELS))
    binned_gray = _average_blocks(gray, binning, binning)
    detail = np.subtract(*(ndimage.gaussian_filter(binned_gray, sigma) for sigma in BAND_PASS_SIGMAS_PX))
    autocorrelation = fft.irfft2(np.abs(fft.rfft2(detail)) ** 2, binned_gray.shape)
    periods = []
    for table in (autocorrelation, autocorrelation.T):
        lags, lateral = np.arange(len(table) * 2 // 5), np.arange(-MAX_LATERAL_LAG_PX, MAX_LATERAL_LAG_PX + 1)
        near_axis = np.abs(lateral) <= MAX_ROTATION_RADIANS * lags[:, None]
        profile = np.where(near_axis, table[lags[:, None], lateral % table.shape[1]], -np.inf).max(axis=1)
        baseline = np.maximum(np.minimum.accumulate(profile), 0)
        rise = (profile - baseline) * (lags >= MIN_LAG_PX) / (autocorrelation[0, 0] or 1)
        min_rise = max(MIN_PEAK_FRACTION * rise.max(initial=0), MIN_LENS_CORRELATION)
        peaks = (rise == ndimage.maximum_filter1d(rise, 5)) & (rise >= min_rise)
        if not peaks.any():
            raise NotAStackError(f"{name} is a single image in which no grid of lenses repeats; give its grid.")
        periods.append(peaks.argmax())
    return binning * np.array(periods, float)


def _fit_lens_period(gray: np.ndarray, approximate_pitch: float, pitch_uncertainty: float) -> _LensPeriod:
    """Find the period of the lenses' borders down the image."""
    binning = max(int(approximate_pitch // WORKING_PITCH_PX), 1)
    strip_width = int(np.clip(round(approximate_pitch), 1, max(gray.shape[1] // 8, 1)))
    strips = _average_blocks(gray, binning, strip_width)
    rows = (np.arange(strips.shape[0]) + 0.5) * binning - 0.5
    columns = (np.arange(strips.shape[1]) + 0.5) * strip_width - 0.5

    def compute_amplitudes(values: np.ndarray, along: np.ndarray, across: np.ndarray) -> np.ndarray:
        down, lateral = (np.exp(-1j * math.tau * np.outer(*pair)) for pair in ((along, rows), (columns, across)))
        return down @ (values - values.mean()) @ lateral / values.size

    def find_peak_frequency(values: np.ndarray, harmonics: tuple[int, ...]) -> tuple[np.ndarray, complex]:
        best = np.array([1 / approximate_pitch, 0])
        spans = np.array([pitch_uncertainty, MAX_ROTATION_RADIANS]) / approximate_pitch
        for counts in (np.ceil(16 * spans * gray.shape).astype(int) + 2, (21, 21)):
            along, across = map(np.linspace, best - spans, best + spans, counts)
            strength = sum(np.abs(compute_amplitudes(values, order * along, order * across)) for order in harmonics)
            row, column = np.unravel_index(np.argmax(strength), counts)
            best, spans = np.array([along[row], across[column]]), 2 * spans / np.subtract(counts, 1)
        return best, compute_amplitudes(values, best[:1], best[1:])[0, 0]

    vignetting_pattern = _extract_vignetting_pattern(strips, approximate_pitch / binning)
    frequency, center_amplitude = find_peak_frequency(vignetting_pattern, (1,))
    is_shaded = is_distinct = abs(center_amplitude) > MIN_SHADING_AMPLITUDE
    if not is_shaded:
        discontinuities = _find_discontinuities(strips, approximate_pitch / binning)
        frequency, border_amplitude = find_peak_frequency(discontinuities, (1, 2, 3))
        center_amplitude = -border_amplitude
        # A border is narrow, so its third harmonic is strong too.
        third_harmonic = abs(compute_amplitudes(discontinuities, *3 * frequency[:, None])[0, 0])
        is_distinct = third_harmonic > MIN_BORDER_HARMONIC_RATIO * np.abs(discontinuities).mean()
    return _LensPeriod(frequency, -float(np.angle(center_amplitude)) / math.tau, is_shaded, is_distinct)


def _extract_vignetting_pattern(strips: np.ndarray, period: float) -> np.ndarray:
    """Return the contrast-normalized pattern in the darkest quarter of `strips`, where vignetting dominates."""
    level = ndimage.gaussian_filter1d(strips, period, axis=0)
    strength = np.sqrt(ndimage.gaussian_filter1d(np.square(strips - level), period, axis=0))
    return 4 * (level <= np.quantile(level, 0.25)) * (strips - level) / (strength + 1e-3 * strength.max() + 1e-20)


def _find_discontinuities(strips: np.ndarray, period: float) -> np.ndarray:
    """Return the residual of the scene's repetition after the pitch plus the parallax; it peaks at lens borders."""
    strips = ndimage.gaussian_filter1d(strips, DISCONTINUITY_BLUR_SIGMA_PX, axis=0)
    discontinuities, min_residual = np.zeros_like(strips), np.full_like(strips, np.inf)
    rows = np.arange(len(strips))
    for lag in period * REPEAT_DISTANCES_PITCHES:
        residual = np.zeros_like(strips)
        for positions in (rows - lag, rows + lag):
            in_range = (positions >= 0) & (positions < len(rows) - 1)
            integer_part, fraction = positions[in_range].astype(int), (positions[in_range] % 1)[:, None]
            residual[in_range] += np.abs(
                strips[integer_part] * (1 - fraction) + strips[integer_part + 1] * fraction - strips[in_range]
            )
        local_residual = ndimage.uniform_filter1d(residual, round(3 * period), axis=0)
        discontinuities = np.where(local_residual < min_residual, residual, discontinuities)
        min_residual = np.minimum(local_residual, min_residual)
    return (discontinuities - min_residual) / np.sqrt(np.maximum(min_residual, 0) + 0.02 * min_residual.max() + 1e-20)
