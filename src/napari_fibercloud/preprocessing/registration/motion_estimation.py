"""Estimation of the field's trajectory through a stack: drift, jitter, jumps, magnification change and rotation.

A *step* is the motion from one slice to the next: (y, x, zoom, rotation), the last two as the displacement in pixels
at the tiles' mean radius. A *rate* is a constant step. Every fit is repeated without each quadrant of the field, and
evaluated on that quadrant. A long fiber crosses several quadrants, and its slope imitates motion along its axis. So
only *normal flow*, the motion across the local fiber direction, counts as evidence of a rate.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..evidence import is_supported
from ..tiles import FINE_TILE_COUNT, TileGrid
from .jitter import MIN_JUMP_PX, propose_irregular_steps
from .missing_cone import ConeResidual, SlicePairs, compute_cone_residual, find_normals, pair_slices, shift_spectra
from .motion import IDENTITY_MOTION, Motion

FOLD_COUNT = 5  # fold 0 fits all tiles and gives the result; the others each hold out one quadrant
FINE = slice(FINE_TILE_COUNT)  # the tiles in which adjacent slices are matched
COMPONENT_COLUMNS = ([3], [2], [0, 1])  # rotation, zoom and drift, in the order in which they are tested
MIN_DISPLACEMENT_PX = 1.0  # in working pixels; a smaller motion is not worth the blur of resampling
MIN_CONFIRMED_FRACTION = 0.25  # of a fitted rate; a weak bias, as from branching fibers, must not admit a large one
CHUNK_STEP_COUNT = 64  # per fit of irregular steps, which keeps the run time linear in the slice count
# Newton's method, in tile pixels per slice
MAX_ITERATION_COUNT, MAX_UPDATE_PX, TOLERANCE_PX = 8, 0.3, 0.01
RATE_DAMPING = 1e-3  # keeps a direction that no tile constrains at its initial value
# Independent samples per slice in a fine and a coarse tile, empirical. They make the cone residual a log likelihood.
FINE_SAMPLE_COUNT, COARSE_SAMPLE_COUNT = 4, 60
REFINEMENT_COUNT = 3  # of irregular steps


class _Fit(NamedTuple):
    irregular_steps: np.ndarray  # (step, 2)
    rates: np.ndarray  # (fold, 4)
    training_pairs: SlicePairs  # pooled after undoing `irregular_steps`
    held_out_pairs: SlicePairs  # the same, with the irregular steps of the fold that holds out each tile


class MotionEstimator:
    """Estimates motion from the `spectra` (tile, z, frequency) of slices at z `positions`."""

    def __init__(
        self, grid: TileGrid, spectra: np.ndarray, positions: np.ndarray, binning_zyx: tuple[int, ...]
    ) -> None:
        self._grid, self._spectra, (self._z_binning, self._binning, _) = grid, spectra, binning_zyx
        self._z_steps = np.diff(positions)[:, None] / np.diff(positions).mean()
        self._radius = float(np.linalg.norm(grid.centers[FINE], axis=1).mean())
        y, x = grid.centers.T / self._radius
        ones, zeros = np.ones_like(y), np.zeros_like(y)
        # (tile, 2, 4). A coarse tile has the wavenumbers of a fine one, so its shifts are divided by its scale.
        self._jacobian = (np.array([[ones, zeros, y, x], [zeros, ones, x, -y]]) / grid.scales).transpose(2, 0, 1)
        self._held_out_folds = 1 + 2 * (y > 0) + (x > 0)
        self._training_masks = (np.arange(FOLD_COUNT)[:, None] != self._held_out_folds).astype(np.float32)

    def estimate_motions(self) -> list[Motion]:
        """Return the motion from slice 0 to each slice."""
        motions = [IDENTITY_MOTION]
        for y, x, zoom, rotation in (self._get_steps(self._select_fit()) / [1, 1, self._radius, self._radius]).tolist():
            motions.append(motions[-1].add_motion(Motion(y, x, 1 + zoom, rotation)))
        return motions

    def _select_fit(self) -> _Fit:
        """Fit all components of motion, and keep those that the held-out tiles support."""
        pairs = pair_slices(self._spectra[:, :: self._z_binning], should_pool=True)
        still = _Fit(np.zeros((len(self._z_steps), 2)), np.zeros((FOLD_COUNT, 4)), pairs, pairs)
        (rate, fold_shifts), is_free = self._match_slices(), np.ones(4, bool)
        starts = [(start, self._evaluate_fit(start)) for start in (still, still._replace(rates=still.rates + rate))]
        start, start_residual = min(starts, key=lambda entry: entry[1].value.sum())
        fit = self._fit_rates(start, is_free, start_residual)
        # No fiber jumps, so irregular steps are tested in every direction.
        irregular = self._fit_irregular_steps(rate, fold_shifts)
        if irregular and is_supported(self._evaluate_fit(fit).value - self._evaluate_fit(irregular).value):
            fit = irregular
        elif (
            self._measure_displacement(fit.rates) <= MIN_DISPLACEMENT_PX
            or self._evaluate_fit(fit).value.sum() >= starts[0][1].value.sum()
        ):
            return still
        has_jitter = fit.irregular_steps.any(axis=1).mean() > 0.5  # then drift is only the mean of the steps, and stays
        for columns in COMPONENT_COLUMNS[: 2 if has_jitter else 3]:
            is_free[columns] = False
            reduced = self._fit_rates(fit._replace(rates=fit.rates * is_free), is_free)
            if self._is_rate_supported(fit, reduced):
                is_free[columns] = True
            else:
                fit = reduced
        # A component can be supported merely because it cancels the normal flow of another.
        return fit if fit.irregular_steps.any() or self._is_rate_supported(fit, still) else still

    def _is_rate_supported(self, fit: _Fit, reference: _Fit) -> bool:
        """Return whether the held-out normal flow favors the rates of `fit` over those of `reference`.

        A fiber is symmetric about the vertical plane through its axis, so without motion, opposite normal flows fit it
        equally well, whatever its slope. The fitted flow is compared with its mirror image about the least flow that
        would justify the correction.
        """
        changes, pairs = fit.rates - reference.rates, fit.held_out_pairs
        if (displacement_px := self._measure_displacement(changes)) <= MIN_DISPLACEMENT_PX:
            return False
        min_fraction = max(MIN_CONFIRMED_FRACTION, MIN_DISPLACEMENT_PX / displacement_px)
        (normals, is_isotropic), flow = find_normals(pairs, self._grid), self._compute_held_out_flow(changes)
        normal_flow = normals * np.vecdot(normals, flow)[..., None]
        # Where fibers cross, the remaining flow is undone too, as it would decorrelate the slices.
        common_flow = self._compute_held_out_flow(reference.rates) + is_isotropic[..., None] * (flow - normal_flow)
        mirrored, fitted = (
            self._compute_residual(pairs, common_flow + factor * normal_flow, self._grid.test_weights).value
            for factor in (2 * min_fraction - 1, 1)
        )
        return is_supported(mirrored - fitted, dependent_axes=(2,))  # a tile's sectors show the same fibers

    def _measure_displacement(self, rates: np.ndarray) -> float:
        """Return the RMS displacement of the tiles over the whole stack at `rates` (fold, 4), in working pixels."""
        return float(np.linalg.norm(rates[0])) * len(self._z_steps) / self._binning

    def _get_steps(self, fit: _Fit) -> np.ndarray:
        return np.pad(fit.irregular_steps, ((0, 0), (0, 2))) + fit.rates[0] * self._z_steps

    def _compute_held_out_flow(self, rates: np.ndarray) -> np.ndarray:
        """Return the shift per slice (tile, 2) of each tile, at the `rates` (fold, 4) of the fold that holds it out."""
        return np.matvec(self._jacobian, rates[self._held_out_folds])

    def _evaluate_fit(self, fit: _Fit) -> ConeResidual:
        """Return the cone residual of each tile under the fold that holds it out."""
        return self._compute_residual(
            fit.held_out_pairs, self._compute_held_out_flow(fit.rates), self._grid.fit_weights
        )

    def _compute_residual(self, pairs: SlicePairs, flow: np.ndarray, band_weights: np.ndarray) -> ConeResidual:
        """Return the cone residual of pooled `pairs` after undoing the shifts per slice `flow` ([block,] tile, 2)."""
        shifts = flow[..., None, :] * self._z_binning * pairs.lags[:, None]
        shifted = shift_spectra(pairs.cross_spectra, shifts, self._grid) if flow.any() else pairs.cross_spectra
        return compute_cone_residual(pairs._replace(cross_spectra=shifted), self._grid, band_weights)

    def _match_slices(self) -> tuple[np.ndarray, np.ndarray]:
        """Correlate adjacent slices, which captures large motion. Return a rate and the shifts (fold, step, 2)."""
        grid, jacobian = self._grid, self._jacobian[FINE]
        cross_spectra = self._spectra[FINE, 1:] * self._spectra[FINE, :-1].conj()
        cross_spectra *= 1 / np.sqrt(abs(cross_spectra) + 1e-20)  # favors sharp detail, which defocus moves least
        shifts, weights = grid.find_correlation_peaks(cross_spectra.sum(axis=1)), np.ones((FINE_TILE_COUNT, 1))
        for _ in range(2 * MAX_ITERATION_COUNT):  # least absolute deviations
            rate = np.linalg.lstsq((weights[..., None] * jacobian).reshape(-1, 4), (weights * shifts).ravel())[0]
            weights = (np.linalg.norm(shifts - jacobian @ rate, axis=1, keepdims=True) + TOLERANCE_PX) ** -0.5
        cross_spectra = shift_spectra(cross_spectra, (jacobian[..., 2:] @ rate[2:])[:, None], grid)
        fold_spectra = np.tensordot(self._training_masks[:, FINE], cross_spectra, 1)
        return rate, np.stack([grid.find_correlation_peaks(spectra) for spectra in fold_spectra])

    def _fit_rates(self, fit: _Fit, is_free: np.ndarray, residual: ConeResidual | None = None) -> _Fit:
        """Minimize the cone residual over the rates marked in `is_free` (4,). `residual` is that of `fit`, if known."""
        scale, jacobian = self._grid.binning / self._z_binning, self._jacobian * is_free
        lags, masks = self._z_binning * fit.training_pairs.lags, self._training_masks
        for _ in range(MAX_ITERATION_COUNT if is_free.any() else 0):
            flow = self._jacobian @ fit.rates[0]
            residual = residual or self._compute_residual(fit.training_pairs, flow, self._grid.fit_weights)
            gradient = np.tensordot(masks, jacobian.mT @ (lags @ residual.gradient)[..., None], 1)
            curvature = _make_positive(np.tensordot(lags**2, residual.hessian, (0, 1)))
            hessian = np.tensordot(masks, jacobian.mT @ curvature @ jacobian, 1) + RATE_DAMPING / scale**2 * np.eye(4)
            updates = np.linalg.solve(hessian, gradient)[..., 0].clip(-MAX_UPDATE_PX * scale, MAX_UPDATE_PX * scale)
            fit, residual = fit._replace(rates=fit.rates[0] - updates), None
            if abs(updates[0]).max() < TOLERANCE_PX * scale:
                break
        return fit

    def _fit_irregular_steps(self, rate: np.ndarray, fold_shifts: np.ndarray) -> _Fit | None:
        """Fit jitter and jumps as well as rates. Return None if there are none. `fold_shifts` is (fold, step, 2)."""
        bounds = np.linspace(0, len(self._z_steps), -(-len(self._z_steps) // CHUNK_STEP_COUNT) + 1).astype(int)
        chunks = [slice(start, stop) for start, stop in pairwise(bounds)]
        deviations = fold_shifts - rate[:2] * self._z_steps
        proposals, priors = zip(
            *(propose_irregular_steps(deviations[:, chunk], self._binning) for chunk in chunks), strict=True
        )
        steps = np.tile(np.concatenate(proposals), (FOLD_COUNT, 1, 1))
        if not steps.any():
            return None
        rates = np.tile(rate + np.pad(np.median(deviations[0] - steps[0], axis=0), (0, 2)), (FOLD_COUNT, 1))
        for _ in range(REFINEMENT_COUNT):
            for chunk, prior in zip(chunks, priors, strict=True):
                steps[:, chunk] = self._refine_steps(steps[0, chunk], rates[0], chunk, prior)
            pairs = self._compute_pooled_pairs(steps[0])
            rates = self._fit_rates(_Fit(steps[0], rates, pairs, pairs), np.ones(4, bool)).rates
        trajectory = np.cumulative_sum(steps[0], axis=0, include_initial=True)
        if np.linalg.norm(np.ptp(trajectory, axis=0)) < MIN_JUMP_PX * self._binning:  # refinement shrank the proposal
            return None
        return _Fit(steps[0], rates, pairs, self._compute_pooled_pairs(steps[self._held_out_folds]))

    def _compute_pooled_pairs(self, steps: np.ndarray) -> SlicePairs:
        spectra = self._undo_steps(self._spectra, steps / self._grid.scales[:, None, None])
        return pair_slices(spectra[:, :: self._z_binning], should_pool=True)

    def _undo_steps(self, spectra: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return shift_spectra(spectra, np.cumulative_sum(steps, axis=-2, include_initial=True), self._grid)

    def _refine_steps(self, steps: np.ndarray, rate: np.ndarray, chunk: slice, prior: np.ndarray) -> np.ndarray:
        """Take one Newton step from the irregular `steps` (n, 2) of `chunk` in each fold, given a `prior` (n, n)."""
        count, scales = len(steps), self._grid.scales
        tile_steps = steps / scales[:, None, None] + (self._jacobian @ rate)[:, None] * self._z_steps[chunk]
        spectra = self._undo_steps(self._spectra[:, chunk.start : chunk.stop + 1], tile_steps)
        pairs = pair_slices(spectra, should_pool=False)
        residual = compute_cone_residual(pairs, self._grid, self._grid.fit_weights)
        weights = count * np.where(scales == 1, FINE_SAMPLE_COUNT, COARSE_SAMPLE_COUNT) * self._training_masks
        offsets = np.arange(count) - (np.arange(len(pairs.lags)) - np.searchsorted(pairs.lags, pairs.lags))[:, None]
        incidence = ((offsets >= 0) & (offsets < pairs.lags[:, None])).astype(float)  # (pair, step)
        gradient = (incidence.T @ np.tensordot(weights / scales, residual.gradient, 1)).reshape(FOLD_COUNT, -1, 1)
        curvature = np.einsum("ft,tpij->fijp", weights / scales**2, residual.hessian)
        hessian = ((incidence.T * curvature[..., None, :]) @ incidence).transpose(0, 3, 1, 4, 2)
        hessian, prior = _make_positive(hessian.reshape(FOLD_COUNT, steps.size, -1)), np.kron(prior, np.eye(2))
        duals = np.linalg.solve(np.eye(steps.size) + hessian @ prior, hessian @ steps.reshape(-1, 1) - gradient)
        return (prior @ duals).reshape(FOLD_COUNT, count, 2)


def _make_positive(matrices: np.ndarray) -> np.ndarray:
    """Take the absolute eigenvalues of symmetric `matrices`, so that a Newton step descends."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrices)
    return (eigenvectors * abs(eigenvalues)[..., None, :]) @ eigenvectors.mT
