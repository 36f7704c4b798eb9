"""Separation of stage jitter, random walk and jumps from the error of matching adjacent slices."""

from itertools import product

import numpy as np

# Empirical values, in working pixels. benchmarks/accuracy.py measures their effect.
MIN_ERROR_PX = 0.03
CANDIDATE_SIGMAS_PX = np.array([0, 0.25, 0.5, 1, 2, 5, 15])  # motion below 0.25 px is harmless
MIN_JUMP_PX, MIN_JUMP_DEVIATIONS = 1.5, 4
ERROR_AUTOCORRELATION = 0.85  # errors depend on the visible fibers, so consecutive ones are correlated
LOG_LIKELIHOOD_PENALTY = 6.0  # for each nonzero amplitude


def propose_irregular_steps(fold_shifts: np.ndarray, binning: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the part (n, 2) of `fold_shifts[0]` that is neither drift nor error, and its prior covariance (n, n).

    The other folds of `fold_shifts` (fold, n, 2) give the jackknife error. The result is the posterior mean of a
    Gaussian process with the most likely amplitudes of jitter and random walk.
    """
    steps, squared_error = fold_shifts[0] / binning, (((fold_shifts - fold_shifts[0]) / binning) ** 2).sum(axis=(0, 2))
    uncertainty = np.convolve(np.pad(squared_error, 1, "edge"), [0.25, 0.5, 0.25], "valid") ** 0.5 + MIN_ERROR_PX
    deviation = np.linalg.norm(steps - np.median(steps, axis=0), axis=1)
    is_jump = deviation > np.maximum(
        MIN_JUMP_PX, MIN_JUMP_DEVIATIONS * np.maximum(np.median(deviation), uncertainty / 2)
    )
    identity, lag = np.eye(len(steps)), abs(np.arange(len(steps))[:, None] - np.arange(len(steps)))
    error_covariance = np.outer(uncertainty, uncertainty) * (ERROR_AUTOCORRELATION**lag + 0.15 * identity)
    candidates = []
    for jitter_sigma, walk_sigma, error_scale in product(CANDIDATE_SIGMAS_PX, CANDIDATE_SIGMAS_PX[::2], (0.5, 3)):
        prior = jitter_sigma**2 * (2 * identity - (lag == 1)) + np.diag(walk_sigma**2 + is_jump * deviation**2 * 100)
        covariance = prior + error_scale * error_covariance + 100  # the constant is any steady drift
        dual_weights = np.linalg.solve(covariance, steps)
        cost = 0.5 * (dual_weights * steps).sum() + np.linalg.slogdet(covariance)[1]
        cost += LOG_LIKELIHOOD_PENALTY * np.count_nonzero([jitter_sigma, walk_sigma])
        candidates.append((cost, prior @ dual_weights * binning, prior * binning**2))
    return min(candidates, key=lambda candidate: candidate[0])[1:]
