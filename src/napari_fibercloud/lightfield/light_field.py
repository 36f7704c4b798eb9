"""Views in memory, and refocusing them (Eq. 2)."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from ..numerics.arrays import (
    Array,
    gather_flat,
    get_namespace,
    to_array_like,
    to_float32_like,
    to_numpy,
    use_short_ufunc_buffers,
)
from ..numerics.filters import bin_pixels
from ..numerics.threads import SINGLE_THREADED_BLAS, map_in_threads
from .photons import NoiseModel

STRIPE_PIXEL_COUNT = 24_000  # per view, so that the CPU's cache holds the rows that a stripe reads in all views
SECTOR_COUNT = 8
SECTOR_ROTATION_RADIANS = 0.35  # moves the first sector's boundary off the grid's axes
INNER_GROUP_RADIUS_RATIO = 1.2  # to the smallest parallax
CONTRAST_QUANTILES, CONTRAST_IMAGE_SIDE_PX = (0.005, 0.995), 48  # contrast is measured on a binned view; empirical


@dataclass(frozen=True, eq=False)
class LightField:
    """A point that the center sees at x lies at x + disparity * parallax in each view. Nearer is more disparity."""

    views: Array  # view, color, y, x
    parallax: np.ndarray  # view, y and x
    noise: NoiseModel

    @property
    def size(self) -> tuple[int, int]:
        """The height and width of a view, in pixels."""
        return self.views.shape[2], self.views.shape[3]

    @property
    def max_parallax(self) -> float:
        """The largest parallax along an axis."""
        return float(np.abs(self.parallax).max())

    @cached_property
    def groups(self) -> list[np.ndarray]:
        """View indices of the innermost group, then of each angular sector. An occluder affects adjacent sectors."""
        radius = np.linalg.norm(self.parallax, axis=1)
        inner = radius <= radius.min() * INNER_GROUP_RADIUS_RATIO + 1e-6
        angle = np.round(np.arctan2(*self.parallax.T) + SECTOR_ROTATION_RADIANS, 1) % math.tau
        outer_views = np.array([view for view in np.lexsort((radius, angle)) if not inner[view]], int)
        if not len(outer_views):
            return list(np.arange(len(radius))[:, None])
        return [np.flatnonzero(inner), *np.array_split(outer_views, min(SECTOR_COUNT, len(outer_views)))]

    @cached_property
    def contrast(self) -> float:
        """The range of the scene's brightness, in units of one view's noise."""
        return self.estimate_binned_contrast(1)

    def estimate_binned_contrast(self, binning: int) -> float:
        """Return the `contrast` that the views would have after binning by `binning`."""
        smoothing_binning = max(min(self.size) // CONTRAST_IMAGE_SIDE_PX, 2 * binning - 1)
        smoothed = bin_pixels(self.views[self.groups[0][0]], smoothing_binning)
        stabilized = self.noise.scale_for_average(binning**2).normalize_variance(smoothed).mean(0)
        return float(np.ptp(np.quantile(to_numpy(stabilized), CONTRAST_QUANTILES)))

    def bin_views(self, binning: int) -> Self:
        """Return the light field binned by `binning`, which divides its disparities."""
        if binning == 1:
            return self
        views = get_namespace(self.views).stack(self.map_tasks(lambda view: bin_pixels(view, binning), self.views))
        return replace(self, views=views, noise=self.noise.scale_for_average(binning**2))

    def split_rows(self, rows: range) -> list[range]:
        """Split `rows` into equal stripes that suit the CPU's cache. A GPU takes them all at once."""
        is_on_host = isinstance(self.views, np.ndarray)
        stripe_count = min(math.ceil(len(rows) * self.size[1] / STRIPE_PIXEL_COUNT), len(rows)) if is_on_host else 1
        bounds = np.linspace(rows.start, rows.stop, stripe_count + 1, dtype=int).tolist()
        return [range(start, stop) for start, stop in pairwise(bounds)]

    def map_tasks[Task, Result](self, function: Callable[[Task], Result], tasks: Iterable[Task]) -> list[Result]:
        """Map `function` over `tasks`, in threads if the views are in host memory."""
        map_function = map_in_threads if isinstance(self.views, np.ndarray) else map
        with SINGLE_THREADED_BLAS:
            return list(map_function(use_short_ufunc_buffers()(function), tasks))

    def refocus_at(self, disparity: float) -> Array:
        """Return the mean (color, y, x) of the views at `disparity`: the maximum-likelihood image for photon counts."""
        return self.average_shifted_views(range(len(self.views)), disparity * self.parallax)

    def average_shifted_views(self, members: Sequence[int] | np.ndarray, offsets: np.ndarray) -> Array:
        """Return the mean (color, y, x) of the views `members`, each interpolated at its `offsets` (view, 2)."""
        xp, (_, color_count, height, width) = get_namespace(self.views), self.views.shape
        whole_offsets, fractions = np.divmod(offsets, 1)
        weights_y, weights_x = np.stack([1 - fractions[members].T, fractions[members].T], axis=1)
        corner_weights = to_float32_like((weights_y[:, None] * weights_x).reshape(4, -1), self.views)

        def average_stripe(rows: range) -> Array:
            shape = color_count, len(rows) + 1, width + 1
            shifted = xp.zeros((len(members), *shape), dtype=xp.float32, device=self.views.device)
            overlaps = self._iter_overlaps(members, whole_offsets, range(rows.start, rows.stop + 1), width + 1)
            for image, (target, pixels) in zip(shifted, overlaps, strict=True):
                image[target] = pixels
            corners = (corner_weights @ shifted.reshape(len(members), -1)).reshape(2, 2, *shape)
            total = sum(corners[y, x, :, y : y + len(rows), x : x + width] for y, x in np.ndindex(2, 2))
            return total / self._count_overlaps(offsets[members], rows).clip(min=1e-6)

        return xp.concat(self.map_tasks(average_stripe, self.split_rows(range(height))), axis=1)

    def average_groups(self, offsets: np.ndarray, rows: range) -> tuple[Array, Array]:
        """Return each group's mean (group, color, y, x) at whole `offsets` (view, 2), and where it has a view."""
        xp, (_, color_count, _, width) = get_namespace(self.views), self.views.shape
        means = xp.zeros((len(self.groups), color_count, len(rows), width), dtype=xp.float32, device=self.views.device)
        in_view = []
        for total, group in zip(means, self.groups, strict=True):
            for target, pixels in self._iter_overlaps(group, offsets, rows, width):
                overlap = total[target]
                overlap += pixels
            counts = self._count_overlaps(offsets[group], rows)
            total /= counts.clip(1, math.inf)
            in_view.append(counts > 0)
        return means, xp.stack(in_view)

    def _iter_overlaps(
        self, members: Sequence[int] | np.ndarray, offsets: np.ndarray, rows: range, column_count: int
    ) -> Iterator[tuple[tuple[slice, ...], Array]]:
        """Yield the slices of a (color, row, column) window that each member covers, with the member's pixels."""
        starts = np.add(offsets[members].astype(int), [rows.start, 0])
        lows, highs = starts.clip(0, self.size), np.add(starts, [len(rows), column_count]).clip(0, self.size)
        bounds = np.column_stack([members, lows, highs, (lows - starts).clip(min=0), (highs - starts).clip(min=0)])
        for view, top, left, bottom, right, to_top, to_left, to_bottom, to_right in bounds.tolist():
            yield np.s_[:, to_top:to_bottom, to_left:to_right], self.views[view, :, top:bottom, left:right]

    def _count_overlaps(self, offsets: np.ndarray, rows: range) -> Array:
        """Return the summed interpolation weight (y, x) that lies within the views, at their `offsets` (view, 2)."""
        y, x = offsets[:, :1] + np.arange(rows.start, rows.stop), offsets[:, 1:] + np.arange(self.size[1])
        row_weights, column_weights = (
            to_float32_like(np.minimum(positions + 1, side - positions).clip(0, 1), self.views)
            for positions, side in zip((y, x), self.size, strict=True)
        )
        return row_weights.T @ column_weights


def build_pixel_grid(rows: range, width: int, reference: Array) -> tuple[Array, Array]:
    """Return the y coordinates (row, 1) of `rows` and the x coordinates (column,), on the device of `reference`."""
    return to_float32_like(rows, reference)[:, None], to_float32_like(np.arange(width), reference)


def sample_images(images: Array, y: Array, x: Array) -> Array:
    """Interpolate contiguous `images` (n, height, width) bilinearly at `y` and `x` (a, b), replicating the border."""
    xp, (image_count, height, width) = get_namespace(images), images.shape
    y, x = y.clip(0, height - 1), x.clip(0, width - 1)
    top, left = xp.floor(y).clip(0, height - 2), xp.floor(x).clip(0, width - 2)
    y -= top
    x -= left
    image_starts = to_array_like(np.arange(image_count)[:, None, None] * height * width, images)
    indices, pixels = xp.astype(top * width + left, xp.int64) + image_starts, images.reshape(-1)

    def interpolate_pair(low: Array, high: Array, fraction: Array) -> Array:
        high -= low
        high *= fraction
        high += low
        return high

    upper, lower = (
        interpolate_pair(gather_flat(pixels[start:], indices), gather_flat(pixels[start + 1 :], indices), x)
        for start in (0, width)
    )
    return interpolate_pair(upper, lower, y)


def is_inside_view(y: Array, x: Array, size: tuple[int, int]) -> Array:
    """Return which of the positions `y`, `x` lie within a view of `size`."""
    return (y > -0.5) & (y < size[0] - 0.5) & (x > -0.5) & (x < size[1] - 0.5)
