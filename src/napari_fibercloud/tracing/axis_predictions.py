"""The model's prediction of the fiber axis at each edge point, and the evidence that it gives for a pair of edges."""

from typing import NamedTuple, Self

import numpy as np

from ..network.point_head import THIN_RADIUS_PX

# Empirical values. benchmarks/measuring.py measures their effect.
SIDE_RELIABILITY = 0.9  # below 1, since the model is sometimes certain and wrong
MIN_LOG_RADIUS_ERROR = 0.15
LOG_RADIUS_RANGE = 3.5  # of accidental pairs, whose log radius is taken as uniform
RADIUS_OUTLIER_PROBABILITY = 0.08


class AxisPredictions(NamedTuple):
    """One prediction per point, in working voxels. A radius of 0 means that there is none."""

    radius: np.ndarray
    direction: np.ndarray  # complex, x + iy, of unit length
    across: np.ndarray  # from -1 to 1: the expected offset of the axis along `1j * direction`, in radii
    log_radius_error: np.ndarray

    @classmethod
    def from_attributes(cls, attributes: np.ndarray, voxel_size: np.ndarray) -> Self:
        """Convert `PointCloud.attributes` to voxels of `voxel_size` (z, y, x)."""
        _, height, width = voxel_size.tolist()  # Python floats keep the arrays in single precision
        offset = attributes["axis_dx"] / width + 1j * attributes["axis_dy"] / height
        direction = np.cos(attributes["direction"]) / width + 1j * np.sin(attributes["direction"]) / height
        direction /= np.abs(direction)
        radius = attributes["radius"] / (height * width) ** 0.5
        across = ((offset * direction.conj()).imag / np.maximum(radius, THIN_RADIUS_PX)).clip(-1, 1)
        return cls(radius, direction, across, attributes["radius_error"].clip(min=MIN_LOG_RADIUS_ERROR))

    def select_rows(self, index: np.ndarray) -> Self:
        """Return the predictions at `index`."""
        return type(self)(*(column[index] for column in self))

    def compute_log_odds(self, axis_offset: np.ndarray) -> np.ndarray:
        """Return the log likelihood ratio that each point's axis lies at `axis_offset` (n, 2: y, x), against chance."""
        offset = axis_offset @ [1j, 1]
        side_odds = 1 + SIDE_RELIABILITY * self.across * np.sign((offset * self.direction.conj()).imag)
        residual = np.abs(np.log((np.abs(offset) + 1e-3) / (self.radius + 1e-3))) / self.log_radius_error
        radius_odds = np.exp(-residual) * LOG_RADIUS_RANGE / (2 * self.log_radius_error)
        return np.log(side_odds * (radius_odds + RADIUS_OUTLIER_PROBABILITY)) * (self.radius > 0)
