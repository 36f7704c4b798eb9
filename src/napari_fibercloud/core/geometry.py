"""Conversions between array indices and physical coordinates."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

# The display label of each unit that `Geometry.units` and `ViewGeometry.units` can hold.
UNIT_LABELS = {"um": "µm", "mm": "mm", "px": "px", "slice": "slices", "shift_px": "px of shift"}


@dataclass(frozen=True)
class Geometry:
    """The calibration of a z-stack. An uncalibrated axis stays in pixels or slices.

    The origin is the center of the first pixel of slice 0; x runs along the columns and y along the rows.

    Attributes
    ----------
    z_step : float or None
        The distance between slices in µm.
    pixel_size : tuple of 2 float, or None
        The (y, x) size of a pixel in µm.
    flipped : bool
        Whether slice 0 is the last slice of the source.
    """

    z_step: float | None = None
    pixel_size: tuple[float, float] | None = None
    flipped: bool = False
    footprint: ClassVar[int] = 1  # see `ViewGeometry.footprint`

    @property
    def spacing(self) -> tuple[float | None, float | None, float | None]:
        """The (z, y, x) spacing in µm, with None for an uncalibrated axis."""
        y, x = self.pixel_size or (None, None)
        return self.z_step, y, x

    @property
    def scale(self) -> np.ndarray:
        """`spacing` as an array of shape (3,), with 1 for an uncalibrated axis."""
        return np.array([spacing or 1.0 for spacing in self.spacing])

    @property
    def units(self) -> tuple[str, str, str]:
        """The units of (x, y, z): ``"um"``, or ``"px"`` and ``"slice"`` for uncalibrated axes."""
        lateral_unit = "um" if self.pixel_size else "px"
        return lateral_unit, lateral_unit, "um" if self.z_step else "slice"

    def convert_index_to_z(self, z_indices: np.ndarray) -> np.ndarray:
        """Convert fractional slice indices to z in ``units[2]``."""
        return z_indices * self.scale[0]

    def to_xyz(self, zyx: np.ndarray) -> np.ndarray:
        """Convert (slice, row, column) indices, shape (n, 3), to (x, y, z) coordinates in `units`."""
        return (zyx * self.scale)[:, ::-1]

    def to_zyx(self, xyz: np.ndarray) -> np.ndarray:
        """Convert (x, y, z) coordinates in `units`, shape (n, 3), to (slice, row, column) indices."""
        return xyz[:, ::-1] / self.scale

    def __str__(self) -> str:
        pixel_text = " x ".join(dict.fromkeys(f"{size:.5g}" for size in reversed(self.pixel_size or ())))
        step_text = f"z step {self.z_step:.5g} µm" if self.z_step else "z step unknown"
        return f"pixel {pixel_text} µm, {step_text}" if pixel_text else f"pixel size unknown, {step_text}"


@dataclass(frozen=True)
class ViewGeometry:
    """The calibration of the refocused planes of an array of views.

    A plane's shift is its displacement in pixels between adjacent views. The planes are evenly spaced in shift, and
    so in 1/depth, from near to far. With `pitch` and `focal_pixels`, coordinates are in mm from the lens of the center
    view. Without them, x and y are in pixels and z is the shift.

    Attributes
    ----------
    near_shift : float
        The shift of plane 0 in pixels.
    shift_step : float
        The decrease in shift from one plane to the next, in pixels.
    center : tuple of 2 float
        The (row, column) of the optical axis.
    pitch : float or None
        The distance between adjacent views in mm.
    focal_pixels : float or None
        The focal length in pixels.
    zero_shift_depth : float or None
        The depth in mm at which the views coincide; None for infinity.
    pixels_per_lens : int or None
        For a lens array, whose views are orthographic: the pixels of a view per lens.
    footprint : int
        The binning: one point represents a square of this many pixels per side.
    """

    near_shift: float = 0.0
    shift_step: float = 1.0
    center: tuple[float, float] = (0.0, 0.0)
    pitch: float | None = None
    focal_pixels: float | None = None
    zero_shift_depth: float | None = None
    pixels_per_lens: int | None = None
    footprint: int = 1
    flipped: ClassVar[bool] = False

    @property
    def units(self) -> tuple[str, str, str]:
        """The units of (x, y, z): ``"mm"``, or ``("px", "px", "shift_px")`` without a `pitch`."""
        return ("mm", "mm", "mm") if self.pitch else ("px", "px", "shift_px")

    def convert_index_to_shift(self, z_indices: np.ndarray) -> np.ndarray:
        """Convert fractional plane indices to shifts in pixels."""
        return self.near_shift - self.shift_step * z_indices

    def convert_shift_to_index(self, shifts: np.ndarray) -> np.ndarray:
        """Convert `shifts` in pixels to fractional plane indices."""
        return (self.near_shift - shifts) / self.shift_step

    def convert_shift_to_z(self, shifts: np.ndarray) -> np.ndarray:
        """Convert `shifts` in pixels to z in ``units[2]`` (Eq. 2b of Patel et al.)."""
        if not (self.pitch and self.focal_pixels):
            return shifts
        return 1 / (shifts / (self.pitch * self.focal_pixels) + 1 / (self.zero_shift_depth or np.inf))

    def convert_z_to_shift(self, z: np.ndarray) -> np.ndarray:
        """Convert `z` in ``units[2]`` to shifts in pixels."""
        if not (self.pitch and self.focal_pixels):
            return z
        return self.pitch * self.focal_pixels * (1 / z - 1 / (self.zero_shift_depth or np.inf))

    def convert_index_to_z(self, z_indices: np.ndarray) -> np.ndarray:
        """Convert fractional plane indices to z in ``units[2]``."""
        return self.convert_shift_to_z(self.convert_index_to_shift(z_indices))

    def compute_pixel_size(self, z: np.ndarray) -> np.ndarray:
        """Return the lateral size of a pixel at each depth `z`, in ``units[0]``."""
        if not (self.pitch and self.focal_pixels):
            return np.ones_like(z)
        return np.full_like(z, self.pitch / self.pixels_per_lens) if self.pixels_per_lens else z / self.focal_pixels

    def to_xyz(self, zyx: np.ndarray) -> np.ndarray:
        """Back-project (plane, row, column) indices, shape (n, 3), to (x, y, z) coordinates in `units`."""
        z = self.convert_index_to_z(zyx[:, :1].astype(float))
        return np.hstack([((zyx[:, 1:] - self.center) * self.compute_pixel_size(z))[:, ::-1], z])

    def to_zyx(self, xyz: np.ndarray) -> np.ndarray:
        """Project (x, y, z) coordinates in `units`, shape (n, 3), to (plane, row, column) indices."""
        z = xyz[:, 2:].astype(float)
        z_indices = self.convert_shift_to_index(self.convert_z_to_shift(z))
        return np.hstack([z_indices, xyz[:, 1::-1] / self.compute_pixel_size(z) + self.center])
