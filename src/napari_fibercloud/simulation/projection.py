"""The projection of a body along z."""

from typing import NamedTuple

import numba
import numpy as np
from scipy.ndimage import map_coordinates

from .bodies import Body


class Projection(NamedTuple):
    """One entry for each grid point that a body covers. Lengths are in pixels."""

    rows: np.ndarray
    columns: np.ndarray
    depth: np.ndarray  # of the axis
    chord: np.ndarray  # thickness along z
    arc_length: np.ndarray  # position along the axis
    lateral_offset: np.ndarray  # signed distance from the axis
    lateral_fraction: np.ndarray  # `lateral_offset` over the half-width

    def compute_wall_chord(self, lumen_ratio: float) -> np.ndarray:
        """Return the thickness along z without a lumen of `lumen_ratio` times the diameter."""
        squared = self.lateral_fraction**2
        return self.chord * (1 - np.sqrt(np.maximum(lumen_ratio**2 - squared, 0) / (1 - squared)))

    def sample_texture(self, table: np.ndarray, scale: tuple[float, float], rng: np.random.Generator) -> np.ndarray:
        """Look up `table` at a random offset, with `scale` pixels per entry along and across the body."""
        coordinates = np.stack([self.arc_length / scale[0], self.lateral_offset / scale[1]]) + rng.uniform(0, 99)
        return map_coordinates(table, coordinates, order=1, mode="grid-wrap")


def project_body(body: Body, shape: tuple[int, int], subsampling: int = 1, border: int = 0) -> Projection:
    """Project `body` on a grid of `shape` points, `subsampling` per pixel, that starts `border` pixels outside."""
    pitch = 1 / subsampling
    origin = pitch / 2 - 0.5 - border
    points = (body.axis[:, 1:] - origin) / pitch
    rows, columns, samples = _find_nearest_samples(points, body.half_width.max() / pitch + 1, shape)
    covered, values = _intersect_cross_sections(
        rows * pitch + origin,
        columns * pitch + origin,
        samples,
        body.axis,
        body.tangent,
        body.half_width,
        body.half_height,
    )
    return Projection(rows[covered], columns[covered], *values[:, covered])


@numba.njit(cache=True, nogil=True)
def _find_nearest_samples(points: np.ndarray, radius: float, shape: tuple[int, int]) -> tuple[np.ndarray, ...]:
    """Return the row, the column and the index of the nearest of `points` for grid points within `radius` of one."""
    starts, stops = np.full(shape[0], shape[1]), np.zeros(shape[0], np.int64)
    for y, x in points:
        for row in range(max(int(y - radius), 0), min(int(y + radius) + 2, shape[0])):
            starts[row] = min(starts[row], max(int(x - radius), 0))
            stops[row] = max(stops[row], min(int(x + radius) + 2, shape[1]))
    offsets = np.cumsum(np.maximum(stops - starts, 0))  # the rows are stored as consecutive column intervals
    nearest = np.full(offsets[-1], -1, np.int32)
    min_squared = np.full(offsets[-1], radius * radius + 1, np.float32)
    for sample, (y, x) in enumerate(points):
        for row in range(max(int(y - radius), 0), min(int(y + radius) + 2, shape[0])):
            for column in range(max(int(x - radius), 0), min(int(x + radius) + 2, shape[1])):
                index, squared = np.uint64(offsets[row] - stops[row] + column), (row - y) ** 2 + (column - x) ** 2
                if squared < min_squared[index]:
                    min_squared[index], nearest[index] = squared, sample
    indices = np.flatnonzero(nearest >= 0)
    rows = np.searchsorted(offsets, indices, side="right")
    return rows, indices - offsets[rows] + stops[rows], nearest[indices]


@numba.njit(cache=True, nogil=True)
def _intersect_cross_sections(
    y: np.ndarray,
    x: np.ndarray,
    samples: np.ndarray,
    axis: np.ndarray,
    tangent: np.ndarray,
    half_width: np.ndarray,
    half_height: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return which points the body covers, and the last five fields of `Projection` for all points."""
    covered, values = np.zeros(len(y), np.bool_), np.zeros((5, len(y)))
    for index, sample in enumerate(samples):
        dy, dx = y[index] - axis[sample, 1], x[index] - axis[sample, 2]
        squared_cosine = 1 - tangent[sample, 0] ** 2
        axial_offset = (dy * tangent[sample, 1] + dx * tangent[sample, 2]) / squared_cosine
        lateral_offset = (dy * tangent[sample, 2] - dx * tangent[sample, 1]) / np.sqrt(squared_cosine)
        fraction = lateral_offset / half_width[sample]
        if fraction**2 < 1 and -0.5 < sample + axial_offset < len(axis) - 0.5:
            covered[index] = True
            values[0, index] = axis[sample, 0] + axial_offset * tangent[sample, 0]
            values[1, index] = 2 * half_height[sample] * np.sqrt((1 - fraction**2) / squared_cosine)
            values[2, index], values[3, index], values[4, index] = sample + axial_offset, lateral_offset, fraction
    return covered, values
