"""Intensity normalization to the network's input scale."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..numerics.arrays import Array, get_namespace, to_float32

# The scale that the shipped model was trained on. Model files store the description, so it must not change.
NORMALIZATION_DESCRIPTION = "gray; less the stack's median; 4 spans its 0.1 to 99.9 percentiles; clipped at 8"
LOW_PERCENTILE, HIGH_PERCENTILE = 0.1, 99.9
PERCENTILE_SPAN = 4.0  # normalized intensity between those percentiles
MAX_NORMALIZED_INTENSITY = 8.0
# Empirical values, in normalized intensity.
MAX_PEAK_INTENSITY = 4.5  # approximately the network's input range
LOW_NOISE_SIGMA = 0.025  # typical of a good camera
OUTLIER_NORMALIZED_INTENSITY = 0.7 * MAX_NORMALIZED_INTENSITY  # pixels beyond this are inpainted
MAX_PIXEL_VALUE = 1e38  # within float32


@dataclass(frozen=True)
class Normalization:
    """normalized = (intensity - center) * gain. One per stack, so that results do not depend on the bit depth."""

    center: float
    gain: float

    @classmethod
    def from_samples(cls, samples: np.ndarray) -> Self:
        """Estimate the normalization from pixel `samples` of the whole stack. `gain` is 0 for a constant stack."""
        low, center, high = np.percentile(samples, [LOW_PERCENTILE, 50, HIGH_PERCENTILE])
        intensity_range = (high - low) or np.ptp(samples)  # a clean background can fill both percentiles
        return cls(float(center), float(PERCENTILE_SPAN / intensity_range) if intensity_range else 0.0)

    @property
    def outlier_distance(self) -> float:
        """The distance from `center` beyond which a pixel value is an outlier. It is finite, so infinity exceeds it."""
        return OUTLIER_NORMALIZED_INTENSITY / self.gain if self.gain else MAX_PIXEL_VALUE

    def limit_gain(self, max_deviation: float, noise_sigma: float) -> Self:
        """Reduce the gain for a sparse sample whose fibers lie beyond the percentiles, `max_deviation` from the center.

        The outlier could also be one speck among faint fibers, so the gain is more than halved only while the
        normalized `noise_sigma` exceeds `LOW_NOISE_SIGMA`.
        """
        min_gain = min(self.gain / 2, LOW_NOISE_SIGMA / noise_sigma) if noise_sigma else 0
        return (
            replace(self, gain=min(max(MAX_PEAK_INTENSITY / max_deviation, min_gain), self.gain))
            if max_deviation
            else self
        )

    @np.errstate(over="ignore")
    def normalize_images(self, images: Array) -> Array:
        """Return `images` normalized and clipped, as float32."""
        scaled = to_float32(images) - self.center
        scaled *= self.gain
        return get_namespace(scaled).clip(scaled, -MAX_NORMALIZED_INTENSITY, MAX_NORMALIZED_INTENSITY, out=scaled)
