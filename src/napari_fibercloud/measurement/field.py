"""The observed part of the measured box, which is the denominator of every density."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..core.valid_area import ValidArea


@dataclass(frozen=True, eq=False)
class Field:
    """A box, less the area that was not observed. Areas are in calibrated units, and z is in slices."""

    box: np.ndarray  # (2, 3): corners in (z, y, x) indices
    scale: np.ndarray  # (3,): calibrated units per index
    valid_area: ValidArea | None  # within `box`

    @classmethod
    def from_box(cls, box: np.ndarray, scale: np.ndarray, valid_area: ValidArea | None) -> Self:
        """Restrict `valid_area` to `box`."""
        if valid_area is None:
            return cls(box, scale, None)
        is_outside = np.ones(valid_area.shape, bool)
        is_outside[_get_pixel_slices(box)] = False
        return cls(box, scale, valid_area.exclude_mask(is_outside))

    @property
    def bounds(self) -> np.ndarray:
        """The corners (2, 3) of `box` in calibrated units."""
        return self.box * self.scale

    @property
    def box_area(self) -> float:
        """The lateral area of `box`."""
        return float(np.ptp(self.bounds[:, 1:], axis=0).prod())

    @property
    def observed_slices(self) -> np.ndarray:
        """The indices of the slices that have any valid area."""
        indices = np.arange(round(self.box[1, 0] + 0.5))
        return indices[self.valid_area.count_pixels(indices) > 0] if self.valid_area else indices

    def compute_areas(self, z_slices: np.ndarray) -> np.ndarray:
        """Return the observed area (n,) at each of the depths `z_slices`, which lie in observed slices."""
        if self.valid_area is None:
            return np.full(len(z_slices), self.box_area)
        indices = self.observed_slices
        areas = self.valid_area.count_pixels(indices) * self.scale[1:].prod()
        return np.interp(z_slices, indices, areas)

    def compute_valid_fraction(self, z_range: tuple[float, float]) -> np.ndarray:
        """Return the observed fraction of `z_range` on a grid (y, x) that covers `box`."""
        if self.valid_area is None:
            return np.ones((1, 1))
        return self.valid_area.compute_valid_fraction(*z_range)[_get_pixel_slices(self.box)]

    def contains_positions(self, positions: np.ndarray) -> np.ndarray:
        """Return whether each of the calibrated (z, y, x) `positions` (n, 3) in `box` was observed."""
        if self.valid_area is None:
            return np.ones(len(positions), bool)
        return self.valid_area.contains_points(positions / self.scale)

    def find_boundary(self, z_range: tuple[float, float]) -> np.ndarray:
        """Return the calibrated (y, x) positions (n, 2) between pixels that are observed in `z_range` and not."""
        fraction = self.compute_valid_fraction(z_range)
        is_valid, first_pixel = fraction > fraction.max() / 2, np.ceil(self.box[0, 1:])
        positions = [np.argwhere(np.diff(is_valid, axis=axis)) + 0.5 * np.eye(2)[axis] for axis in (0, 1)]
        return (np.concatenate(positions) + first_pixel) * self.scale[1:]


def resample_grid(grid: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return the values of `grid` (y, x) at the cell centers of a grid of `shape` that covers the same area."""
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(grid.shape, shape, strict=True))
    return grid[np.ix_(rows, columns)]


def _get_pixel_slices(box: np.ndarray) -> tuple[slice, ...]:
    return tuple(slice(int(start), max(int(stop), int(start) + 1)) for start, stop in np.ceil(box[:, 1:]).T)
