"""Tubular bodies. Lengths are in pixels on all three axes, in z, y, x order."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.ndimage import gaussian_filter1d

BodyKind = Literal["fiber", "bond", "dirt", "cell", "scratch", "groove"]


@dataclass(frozen=True)
class Body:
    """A tube of elliptical cross-section, sampled at each pixel of its length."""

    axis: np.ndarray
    half_width: np.ndarray
    half_height: np.ndarray
    kind: BodyKind = "fiber"
    strength: float = 1.0  # scales refraction, absorption and emission

    @cached_property
    def tangent(self) -> np.ndarray:
        """Unit vectors along the axis."""
        steps = np.gradient(self.axis, axis=0)
        return steps / np.linalg.norm(steps, axis=1, keepdims=True)

    @cached_property
    def lateral(self) -> np.ndarray:
        """Unit vectors perpendicular to the axis, in the image plane."""
        normal = np.stack([np.zeros(len(self.axis)), self.tangent[:, 2], -self.tangent[:, 1]], axis=1)
        return normal / np.linalg.norm(normal, axis=1, keepdims=True)

    @cached_property
    def bounding_radius(self) -> np.ndarray:
        """The semi-major axis of each cross-section."""
        return np.maximum(self.half_width, self.half_height)

    def select_samples(self, selection: slice) -> "Body":
        """Return the body restricted to the samples in `selection`."""
        return replace(
            self,
            axis=self.axis[selection],
            half_width=self.half_width[selection],
            half_height=self.half_height[selection],
        )

    def split_by_mask(self, mask: np.ndarray) -> list["Body"]:
        """Return one body for each run of more than 3 samples where `mask` is true."""
        bounds = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
        return [self.select_samples(slice(start, stop)) for start, stop in bounds if stop - start > 3]


def sample_smooth_noise(count: int, correlation_length: float, rng: np.random.Generator) -> np.ndarray:
    """Return `count` samples of Gaussian noise of unit variance, correlated over `correlation_length` samples."""
    knots = gaussian_filter1d(rng.normal(size=int(4 * count / correlation_length) + 34), 4)[16:-16] * 3.77
    return np.interp(np.arange(count) * 4 / correlation_length, np.arange(len(knots)), knots)
