"""A measure of misalignment that defocus cannot imitate, from the missing cone of the 3D spectrum.

The aperture limits the lateral slope of light, so the 3D spectrum of a stationary stack fills an upright cone,
regardless of refraction and occlusion. Motion shears that cone. Each band of lateral frequencies is predicted from
adjacent slices by an autoregression with real coefficients, which can blur but not shift, so its residual is smallest
in an aligned stack. Matching adjacent slices is insufficient: the blur of thick fibers moves by tenths of a pixel per
slice on a stationary stage.
"""

from typing import NamedTuple

import numpy as np

from ..tiles import TileGrid

POOLED_ORDER, UNPOOLED_ORDER = 6, 2  # slices that a prediction uses; few keep per-slice shifts from wandering
BLOCK_WINDOW_COUNT_RANGE, MAX_BLOCK_COUNT = (3, 5), 6  # blocks in z show different fibers: independent evidence
MIN_COHERENCE = 0.4  # of a tile with a dominant direction; 1 for parallel fibers
NOISE_FLOOR = 1e-5  # power in normalized intensity, about that of 8-bit rounding; bounds the weight of a blank tile
RELATIVE_NOISE_FLOOR = 1e-5  # of the signal power; covers float32 rounding


class SlicePairs(NamedTuple):
    """Cross spectra of pairs of slices, from which the covariance of the autoregression's taps is summed."""

    cross_spectra: np.ndarray  # (block, tile, pair, frequency)
    lags: np.ndarray  # (pair,), in slices
    tap_weights: np.ndarray  # (block, pair, tap, tap): the weight of each pair in each entry of the covariance


class ConeResidual(NamedTuple):
    """The log residual power, and its derivatives with respect to the shift (y, x) that is undone in each pair."""

    value: np.ndarray  # (block, tile, sector)
    gradient: np.ndarray  # (tile, pair, 2)
    hessian: np.ndarray  # (tile, pair, 2, 2)


def shift_spectra(spectra: np.ndarray, shifts: np.ndarray, grid: TileGrid) -> np.ndarray:
    """Undo `shifts` (..., 2), in slice pixels, in `spectra` (..., frequency)."""
    phase = shifts.astype(np.float32) @ grid.wavenumbers.T
    phasor = np.empty(phase.shape, np.complex64)
    phasor.real, phasor.imag = np.cos(phase), np.sin(phase)
    return spectra * phasor


def pair_slices(spectra: np.ndarray, *, should_pool: bool) -> SlicePairs:
    """Pair the slices of `spectra` (tile, z, frequency), ordered by lag and then by z.

    `should_pool` sums the pairs of each covariance entry in each block of slices, which suffices to fit a constant
    motion. The block axis has length 1 in `tap_weights` if so, and otherwise in `cross_spectra`.
    """
    slice_count, conjugate = spectra.shape[1], spectra.conj()
    order = min(POOLED_ORDER if should_pool else UNPOOLED_ORDER, max(slice_count // 3, 1))
    window_count = np.clip(slice_count // 3, *BLOCK_WINDOW_COUNT_RANGE)
    block_count = np.clip(round((slice_count - order) / window_count), 1, MAX_BLOCK_COUNT)
    bounds = np.linspace(0, slice_count - order, block_count + 1).round()[:, None, None]
    taps, parts = np.arange(order + 1), []
    tap_lags, first_taps = abs(taps[:, None] - taps), np.minimum.outer(taps, taps)
    for lag in taps:
        cross_spectra = np.multiply(spectra[:, lag:], conjugate[:, : slice_count - lag], order="C")[None]
        # Forward and backward prediction share coefficients, so mirrored entries of the covariance are equal.
        entries = np.arange((order - lag) // 2 + 1)
        tap_weights = (tap_lags == lag) & (np.minimum(first_taps, order - lag - first_taps) == entries[:, None, None])
        windows = np.arange(slice_count - lag) - np.stack([entries, order - lag - entries])[:, None, :, None]
        z_weights = ((windows >= bounds[:-1]) & (windows < bounds[1:])).mean(0) / np.diff(bounds, axis=0)
        if should_pool:
            tap_weights = tap_weights[None]
            cross_spectra = (z_weights.astype(np.float32)[:, None] @ cross_spectra.view(np.float32)).view(np.complex64)
        else:
            tap_weights = np.tensordot(z_weights.mT, tap_weights, 1)
        parts.append((cross_spectra, np.full(tap_weights.shape[1], lag), tap_weights.astype(float)))
    return SlicePairs(*map(np.concatenate, zip(*parts, strict=True), (2, 0, 1)))


def find_normals(pairs: SlicePairs, grid: TileGrid) -> tuple[np.ndarray, np.ndarray]:
    """Return the unit vectors (block, tile, 2) across the fibers of pooled `pairs`, and a mask of isotropic tiles."""
    power = pairs.cross_spectra[:, :, pairs.lags == 0].real.sum(axis=2)
    resultant = power @ np.exp(2j * np.arctan2(*grid.wavenumbers.T))
    angles = np.angle(resultant) / 2
    return np.stack([np.sin(angles), np.cos(angles)], axis=-1), abs(resultant) < MIN_COHERENCE * power.sum(axis=2)


def compute_cone_residual(pairs: SlicePairs, grid: TileGrid, band_weights: np.ndarray) -> ConeResidual:
    """Return the residual of predicting each slice of `pairs` from its neighbors, by `band_weights` (sector, band)."""
    # The cross power of each band (band, block, tile, pair), then its 2 first and 4 second derivatives.
    wavenumbers = grid.wavenumbers
    basis = np.zeros((len(wavenumbers), 2, 7), np.float32)  # for the real and the imaginary part
    basis[:, 0, 0], basis[:, 1, 1:3] = 1, -wavenumbers
    basis[:, 0, 3:] = -(wavenumbers[:, :, None] * wavenumbers[:, None]).reshape(-1, 4)
    components = pairs.cross_spectra.reshape(-1, len(wavenumbers)).view(np.float32)
    moments = np.stack(
        [
            components[:, 2 * band.start : 2 * band.stop] @ basis[band].reshape(-1, 7) / len(basis[band])
            for band in grid.bands
        ]
    ).reshape(len(grid.bands), *pairs.cross_spectra.shape[:3], 7)

    tap_count = pairs.tap_weights.shape[-1]
    tap_weights = pairs.tap_weights.reshape(-1, len(pairs.lags), tap_count**2)
    covariance = (moments[..., 0] @ tap_weights).reshape(len(moments), -1, moments.shape[2], tap_count, tap_count)
    covariance += (NOISE_FLOOR + RELATIVE_NOISE_FLOOR * abs(covariance)) * np.eye(covariance.shape[-1])
    predictor = np.linalg.solve(covariance, np.eye(covariance.shape[-1])[0])  # the coefficients over the residual
    inverse_residual = np.maximum(predictor[..., 0], 1e-30)
    sensitivity = predictor[..., :, None] * (predictor / inverse_residual[..., None])[..., None, :]
    pair_weights = (
        sensitivity.reshape(*predictor.shape[:3], -1) @ tap_weights.mT * band_weights.sum(axis=0)[:, None, None, None]
    )
    derivatives = np.einsum("b...,b...m->...m", pair_weights.astype(np.float32), moments).mean(axis=0, dtype=float)
    return ConeResidual(
        -np.tensordot(np.log(inverse_residual), band_weights, (0, 1)),
        derivatives[..., 1:3],
        derivatives[..., 3:].reshape(*derivatives.shape[:2], 2, 2),
    )
