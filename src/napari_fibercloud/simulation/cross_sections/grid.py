"""The parameters of a cross-section, and the grid on which it is stored. Lengths are in pixels.

A rendered section has two channels, emission and transmittance: the image is emission + transmittance * background.
Rows and columns are spaced by a hyperbolic sine, so they are densest at the fiber. The objective is at negative z.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.fft import rfft

ROW_COUNT, COLUMN_COUNT = 48, 256
Z_SCALE_SLICES, Z_WARP = 2.2, 2.5  # z = scale * sinh(warp * u), for u from -1 to 1
X_MARGIN_PX, X_WARP = 6.0, 1.8
ROW_Z_SLICES = Z_SCALE_SLICES * np.sinh(Z_WARP * np.linspace(-1, 1, ROW_COUNT))
AIRY_SIGMA_FACTOR = 0.21  # the best-fitting Gaussian's sigma, in wavelengths over the numerical aperture
ANTIALIASING_SIGMA_CELLS = 0.3


def compute_x_scale(half_width: Any) -> Any:
    """Return the scale of the column spacing: x = scale * sinh(`X_WARP` * u), for u from -1 to 1."""
    return half_width + X_MARGIN_PX


@dataclass(frozen=True)
class SectionGeometry:
    """An elliptical fiber under an objective.

    The ellipse is sheared along z, which covers every rotation about the fiber's axis. Its area is
    pi * `half_width` * `half_thickness`.
    """

    half_width: float
    half_thickness: float
    shear: float  # dz / dx of the ellipse's midline
    z_step: float
    blur_sigma: float  # of the in-focus point spread function
    aperture_sine: float  # in the medium

    @property
    def wavenumber(self) -> float:
        """The wavenumber in the medium, in radians per pixel."""
        return math.tau * AIRY_SIGMA_FACTOR / (self.blur_sigma * self.aperture_sine)

    @property
    def defocus_rate(self) -> float:
        """The growth of the blur radius, in pixels per slice."""
        return self.z_step * math.tan(math.asin(self.aperture_sine))

    @property
    def column_x(self) -> np.ndarray:
        """The position of each stored column."""
        return compute_x_scale(self.half_width) * np.sinh(X_WARP * np.linspace(-1, 1, COLUMN_COUNT))

    @property
    def period(self) -> float:
        """The width of a periodic domain in which defocused light does not wrap around to the fiber."""
        stored_half_width = compute_x_scale(self.half_width) * math.sinh(X_WARP)
        return max(2 * stored_half_width, stored_half_width + self.half_width + 9 * self.defocus_rate)

    def compute_half_chord(self, x: np.ndarray) -> np.ndarray:
        """Return half the extent of the fiber along z at each `x`."""
        return self.half_thickness * np.sqrt((1 - (x / self.half_width) ** 2).clip(min=0))


def resample_to_columns(images: np.ndarray, geometry: SectionGeometry, blur_sigma: float = 0.0) -> np.ndarray:
    """Blur `images` (..., n), which span one period from x = 0, and evaluate them at the stored columns."""
    column_x = geometry.column_x.astype(np.float32)
    sigma = math.hypot(blur_sigma, ANTIALIASING_SIGMA_CELLS * float(np.diff(column_x).min()))
    mode_count = min(images.shape[-1] // 2, math.ceil(3.2 / sigma * geometry.period / math.tau))
    wavenumbers = np.arange(mode_count, dtype=np.float32) * np.float32(math.tau / geometry.period)
    gains = np.exp(-((wavenumbers * sigma) ** 2) / 2) * np.where(wavenumbers > 0, 2, 1).astype(np.float32)
    spectra = rfft(images.astype(np.float32), norm="forward")[..., :mode_count] * gains
    phases = np.outer(wavenumbers, column_x)
    return np.concat([spectra.real, spectra.imag], axis=-1) @ np.concat([np.cos(phases), -np.sin(phases)])


def compute_phasors(phases: np.ndarray) -> np.ndarray:
    """Return exp(i * `phases`) as complex64."""
    phases = phases.astype(np.float32)
    return np.cos(phases) + np.complex64(1j) * np.sin(phases)
