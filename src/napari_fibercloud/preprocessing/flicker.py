"""Estimation of illumination changes between slices, as distinct from changes of the sample."""

import numpy as np

from .evidence import is_supported

MIN_LOG_GAIN_CHANGE, MAX_LOG_GAIN_CHANGE = 0.006, 1.1  # less is harmless; more is a blank slice, not flicker
MIN_EXPLAINED_FRACTION = 0.5  # of a held-out level's change
BLACK_INTENSITY = 1e-3  # normalized; keeps the logarithm finite


def compute_log_levels(tiles: np.ndarray) -> np.ndarray:
    """Return the log mean (2, n) of each intensity quartile of `tiles` (tile, y, x), for two halves of the tiles.

    A lamp scales the dark and the bright levels alike. A sample that comes into focus does not.
    """
    levels = np.sort(tiles.reshape(len(tiles), -1)).reshape(len(tiles), 4, -1).mean(axis=2)
    return np.log(levels.clip(min=BLACK_INTENSITY)).reshape(2, -1)


def estimate_gains(log_levels: np.ndarray) -> np.ndarray:
    """Return the gains (z,) that level slices with `log_levels` (z, 2, n). Their median is 1."""
    changes = np.diff(log_levels, axis=0)
    errors = abs(changes - np.median(changes, axis=2, keepdims=True)[:, ::-1])  # each half predicts the other
    # The sample's brightness varies smoothly with focus, so a gain must also predict better than the adjacent steps.
    padded = np.pad(changes, ((1, 1), (0, 0), (0, 0)), "reflect")
    uncorrected_errors = np.minimum(abs(changes), abs(changes - (padded[:-2] + padded[2:]) / 2))
    held_out_gains = (1 - MIN_EXPLAINED_FRACTION) * (uncorrected_errors - MIN_LOG_GAIN_CHANGE) - errors
    common_changes = np.median(changes, axis=(1, 2)).astype(float)
    common_changes *= (abs(common_changes) < MAX_LOG_GAIN_CHANGE) & np.array(
        list(map(is_supported, held_out_gains)), bool
    )
    log_gains = -np.cumulative_sum(common_changes, include_initial=True)
    return np.exp(log_gains - np.median(log_gains))
