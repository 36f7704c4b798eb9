"""Loads an array of views, and renders its refocused images."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.cloud import COLOR_COLUMNS, Z_COLUMN, PointCloud, upsample_nearest
from ..core.diagnostics import Diagnostic, DiagnosticCode, create_diagnostic, render_notes
from ..core.jobs import Job, Progress
from ..core.settings import RefocusSettings
from ..core.views import ViewGrid
from ..lightfield.photons import NoiseModel, compute_otsu_mask, count_photons
from ..lightfield.planes import RefocusPlanes, choose_planes, validate_depths
from ..lightfield.view_statistics import ViewStatistics, compute_view_statistics
from ..numerics.arrays import Array, to_array_like, to_numpy
from ..numerics.devices import limit_device_request, resolve_device
from ..numerics.filters import bin_pixels
from ..numerics.threads import map_in_threads

# Memory budgets; larger arrays are binned.
MAX_TOTAL_VALUES = 130_000_000  # float32 values of all views
MAX_VIEW_PIXELS = 1_500_000
IN_FOCUS_RADIUS_PLANES = 1.0  # a point counts as in focus on its own plane and the adjacent ones
WHITE_LEVEL_QUANTILE = 0.999  # ignores isolated bright pixels
MIN_WHITE_LEVEL = 1e-12  # avoids a division by zero for black views


@dataclass(frozen=True, eq=False)
class Refocuser:
    """An array's corrected views in memory, from which refocused images are rendered. `refocus` returns it.

    Images are in the views' own values. Views that exceed the memory budget are binned by `planes.binning`, and so
    are the refocused images. Color views add a last axis of length 3.

    Attributes
    ----------
    grid : ViewGrid
        The input views.
    settings : RefocusSettings
        The options that were used.
    statistics : ViewStatistics
        The corrected light field, and what was estimated from it.
    planes : RefocusPlanes
        The depths of the refocused planes.
    requested_device : str
        The `device` option, which training on these views also follows.
    """

    grid: ViewGrid
    settings: RefocusSettings
    statistics: ViewStatistics
    planes: RefocusPlanes
    requested_device: str

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """What was detected, assumed and corrected."""
        diagnostics = [*self.grid.diagnostics, *self.statistics.diagnostics, *self.planes.diagnostics]
        if (footprint := self.planes.geometry.footprint) > 1:
            is_noisy = self.statistics.binning > 1
            code = DiagnosticCode.VIEWS_BINNED_FOR_NOISE if is_noisy else DiagnosticCode.VIEWS_BINNED_FOR_MEMORY
            diagnostics.append(create_diagnostic(code, binning=footprint))
        if self.statistics.backdrop and not self.settings.keep_backdrop:
            diagnostics.append(create_diagnostic(DiagnosticCode.BACKDROP_EXCLUDED))
        return tuple(diagnostics)

    @property
    def notes(self) -> tuple[str, ...]:
        """The message of each of `diagnostics`."""
        return render_notes(self.diagnostics)

    @property
    def extent(self) -> tuple[int, int, int]:
        """The plane count, and the center view's height and width in pixels."""
        return self.planes.count, self.grid.shape[1], self.grid.shape[2]

    @cached_property
    def white_level(self) -> float:
        """The image value that is displayed as full brightness."""
        is_photon_limited = self.settings.photons or self.settings.gain or self.statistics.binning > 1
        if self.grid.dtype == np.uint8 and not is_photon_limited:
            return 255.0
        light_field = self.statistics.light_field
        center_view = bin_pixels(light_field.views[light_field.groups[0][0]], 2 * self.statistics.binning)
        return max(float(np.quantile(to_numpy(center_view), WHITE_LEVEL_QUANTILE)), MIN_WHITE_LEVEL)

    def plane(self, index: float) -> np.ndarray:
        """Refocus on one plane.

        Parameters
        ----------
        index : float
            The plane index, from 0 for the nearest. A fraction refocuses between two planes.

        Returns
        -------
        numpy.ndarray
            Shape (y, x) or (y, x, 3), float32.
        """
        disparity = float(self.planes.to_disparity(np.array(index)))
        return _to_channels_last(self.statistics.light_field.refocus_at(disparity))

    def all_planes(self) -> np.ndarray:
        """Return every refocused plane, with shape (plane, y, x) or (plane, y, x, 3)."""
        return np.stack([self.plane(index) for index in range(self.planes.count)])

    def gray_planes(self) -> np.ndarray:
        """Return every refocused plane in gray, with shape (plane, y, x)."""
        return self.gray(self.all_planes())

    def refocused(self) -> np.ndarray:
        """Return the refocused stack, with zeros wherever the `otsu` option rejects a pixel.

        Returns
        -------
        numpy.ndarray
            Shape (plane, y, x) or (plane, y, x, 3), float32.
        """
        images = self.all_planes()
        images[~compute_otsu_mask(self.gray(images), self.settings.otsu)] = 0
        return images

    def gray(self, images: np.ndarray) -> np.ndarray:
        """Average the last axis of `images` if the views are in color, and otherwise return them unchanged."""
        return images.mean(axis=-1) if self.grid.color else images

    def focus_masks(self, cloud: PointCloud) -> np.ndarray:
        """Return a boolean array (plane, y, x) that is true within one plane of the first surface of `cloud`."""
        binning, (height, width) = self.planes.binning, self.statistics.light_field.size
        plane_indices = cloud.rasterize_surface(cloud.zyx[:, Z_COLUMN])
        plane_indices = plane_indices[binning // 2 :: binning, binning // 2 :: binning][:height, :width]
        return np.abs(plane_indices - np.arange(self.planes.count)[:, None, None]) <= IN_FOCUS_RADIUS_PLANES

    def focused(self, cloud: PointCloud) -> np.ndarray:
        """Return the refocused stack, with its out-of-focus pixels set to zero.

        Parameters
        ----------
        cloud : PointCloud
            A reconstruction of the same views with the same `depths`.

        Returns
        -------
        numpy.ndarray
            Shape (plane, y, x) or (plane, y, x, 3), float32.
        """
        images = self.refocused()
        images[~self.focus_masks(cloud)] = 0
        return images

    def all_in_focus(self, cloud: PointCloud) -> np.ndarray:
        """Return the center view, with each reconstructed pixel's color taken from all views that see it.

        Parameters
        ----------
        cloud : PointCloud
            A reconstruction of the same views.

        Returns
        -------
        numpy.ndarray
            Shape (y, x) or (y, x, 3), uint8, at the full size of a view.
        """
        light_field = self.statistics.light_field
        mean_shift = self.planes.disparities.mean() * light_field.parallax
        center_view = _to_channels_last(light_field.average_shifted_views(light_field.groups[0], mean_shift))
        background = upsample_nearest(center_view * (255 / self.white_level), self.planes.binning, self.extent[1:])
        colors = cloud.candidates[cloud.threshold_mask, COLOR_COLUMNS]
        foreground = cloud.rasterize_surface(colors if self.grid.color else colors[:, 0])
        return np.where(np.isnan(foreground), background, foreground).clip(0, 255).round().astype(np.uint8)


def _to_channels_last(image: Array) -> np.ndarray:
    """Convert (channel, y, x) to (y, x) or (y, x, 3)."""
    return np.moveaxis(to_numpy(image), 0, -1) if len(image) > 1 else to_numpy(image[0])


def resolve_view_device(requested_device: str) -> str:
    """Return the device that holds the views. They are binned to `MAX_TOTAL_VALUES`, which bounds the job's size."""
    return resolve_device(limit_device_request(requested_device, MAX_TOTAL_VALUES))


def _allocate_views(shape: tuple[int, ...], device: str) -> Array:
    if device == "cpu":
        return np.empty(shape, np.float32)
    import torch

    return torch.empty(shape, device=device)


def load_views(grid: ViewGrid, settings: RefocusSettings, device: str) -> Job[Refocuser]:
    """Read the views onto `device`, simulate photon counting if requested, correct them and choose the planes."""
    validate_depths(grid, settings.depth_range)
    (view_count, height, width), channel_count = grid.shape, 3 if grid.color else 1
    max_pixels = min(MAX_VIEW_PIXELS, MAX_TOTAL_VALUES / (view_count * channel_count))
    binning = math.ceil(math.sqrt(height * width / max_pixels))
    shape = view_count, channel_count, height // binning, width // binning
    views = _allocate_views(shape, resolve_view_device(device))

    def load_view(view_index: int) -> np.ndarray:
        view, dark_level = np.empty(shape[1:], np.float32), settings.dark_level
        for channel, pixels in enumerate(np.moveaxis(np.atleast_3d(grid.image(view_index)), -1, 0)[:channel_count]):
            values = pixels.astype(np.float32)
            if grid.dtype.kind == "f":
                np.nan_to_num(values, copy=False, nan=dark_level, posinf=dark_level, neginf=dark_level)
            view[channel] = bin_pixels(values, binning)
        if dark_level or settings.gain:
            view = (view - dark_level) / (settings.gain or 1)
        if settings.photons:
            view = count_photons(view, settings.photons, np.random.default_rng([settings.seed, view_index]))
        return view

    for view_index, view in enumerate(map_in_threads(load_view, range(view_count))):
        views[view_index] = to_array_like(view, views)
        yield Progress(view_index + 1, view_count + 1)

    shot_noise_gain = 1 if settings.photons else 1 / binning**2 if settings.gain else None
    # Noise is estimated on measured pixels only; those between them are interpolated.
    stride = grid.directions.pixels_per_lens if grid.directions and not settings.photons else 1
    noise_model = NoiseModel.from_views(views[..., ::stride, ::stride], shot_noise_gain)
    statistics = compute_view_statistics(views, noise_model, grid)
    return Refocuser(grid, settings, statistics, choose_planes(grid, statistics, binning, settings.depth_range), device)
