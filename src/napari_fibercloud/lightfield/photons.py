"""Photon counting, and the noise of views."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..numerics.arrays import Array, get_namespace, to_numpy
from ..numerics.filters import bin_pixels

NOISE_BLOCK_PX = 8  # side of the blocks whose mean and variance are compared
DETAIL_NOISE_GAIN = 36  # sum of the squared coefficients of a second difference along both axes
DARK_QUANTILE, BRIGHT_QUANTILE = 0.2, 0.8  # of the block means; empirical
MIN_NOISE_FRACTION = 1e-3  # of the brightest block: a floor on the standard deviation


def count_photons(view: np.ndarray, photons: float, rng: np.random.Generator) -> np.ndarray:
    """Return Poisson counts whose expected total, over all pixels and colors, is `photons` (the paper's Eq. 1)."""
    intensity = np.maximum(view, 0, dtype=np.float64)
    return rng.poisson(intensity * (photons / (intensity.sum() or 1))).astype(np.float32)


@dataclass(frozen=True)
class NoiseModel:
    """One view's variance at a pixel is `shot` times its value over `zero`, plus `floor`."""

    shot: float
    floor: float
    zero: float = 0.0

    @classmethod
    def from_views(cls, views: Array, shot: float | None = None) -> Self:
        """Estimate the model from `views` (view, color, y, x), by how high-frequency variance grows with intensity."""
        sampled_views = to_numpy(views[:: max(len(views) // 5, 1)])
        details = (np.diff(np.diff(view, 2, axis=-1), 2, axis=-2) ** 2 / DETAIL_NOISE_GAIN for view in sampled_views)
        variance, mean = (
            np.concatenate([bin_pixels(view, NOISE_BLOCK_PX).ravel() for view in part])
            for part in (details, sampled_views[..., 1:-1, 1:-1])
        )
        min_variance = (MIN_NOISE_FRACTION * float(np.abs(mean).max()) or 1.0) ** 2
        if not (has_variance := variance > 0).any():
            return cls(0.0, min_variance)
        variance, mean = variance[has_variance], mean[has_variance]
        dark, bright = mean <= np.quantile(mean, DARK_QUANTILE), mean >= np.quantile(mean, BRIGHT_QUANTILE)
        (dark_mean, dark_variance), (bright_mean, bright_variance) = (
            (np.median(mean[part]), np.median(variance[part])) for part in (dark, bright)
        )
        if shot is None:
            shot = (
                max(float((bright_variance - dark_variance) / (bright_mean - dark_mean)), 0)
                if bright_mean > dark_mean
                else float(bright_variance / bright_mean) * (bright_mean > 0)
            )
        floor = float(dark_variance - shot * dark_mean)  # negative where a camera adds a dark level
        return cls(shot, max(floor, min_variance), -floor / shot if floor < 0 else 0.0)

    def scale_for_average(self, count: float) -> Self:
        """Return the noise model of the mean of `count` values."""
        return type(self)(self.shot / count, self.floor / count, self.zero)

    def normalize_variance(self, values: Array) -> Array:
        """Rescale `values` so that one view's noise variance is 1 at any intensity (Anscombe transform)."""
        floor, values = self.floor + self.shot**2 / 8, values - self.zero if self.zero else values
        xp, half_std = get_namespace(values), values * (self.shot / 4)
        half_std += floor / 4
        xp.sqrt(xp.clip(half_std, floor / 4, math.inf, out=half_std), out=half_std)
        half_std += floor**0.5 / 2
        return xp.divide(values, half_std, out=half_std)


def compute_otsu_mask(planes: np.ndarray, polarity: str) -> np.ndarray:
    """Return where gray `planes` are on the bright, or dark, side of Otsu's threshold for all of them."""
    if polarity == "off":
        return np.ones(planes.shape, bool)
    from skimage.filters import threshold_otsu

    return (planes > threshold_otsu(planes.ravel())) == (polarity == "bright")
