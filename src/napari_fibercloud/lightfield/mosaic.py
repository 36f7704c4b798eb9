"""Splits a one-image mosaic into views."""

import math

import numpy as np
from scipy import ndimage

from ..core.errors import FibercloudError
from ..core.settings import RigSettings
from ..core.views import DirectionSampling, ViewGrid
from .hexagonal_lattice import find_hexagonal_lattice
from .lattice import MIN_LENS_COUNT_FOR_FIT, find_lattice

# All empirical, on real lens arrays.
DIRECTIONS_PER_AXIS = 9
USED_LENS_FRACTION = 0.56  # of the pitch, spanned by the directions
PIXELS_PER_LENS = 3  # in a direction's view
MAX_TAPS_PER_AXIS = 4  # samples averaged for one direction
MIN_LENS_COUNT_PITCH_RATIO = 1 / 3  # lenses per side over the pitch in pixels, for one view per direction
PITCH_ANISOTROPY_ERROR_RANGE = (0.007, 0.1)  # a relative difference in this range is a failed fit of square lenses
DARK_LEVEL_QUANTILE = 0.05
MIN_INTENSITY_FRACTION = 0.25  # of the brightest direction; lenses pass little light at their rims


def split_mosaic(image: np.ndarray, rig: RigSettings, name: str) -> ViewGrid:
    """Return one view per lens or, where lenses are many and small, one view per direction."""
    lattice = find_hexagonal_lattice(image, rig, name) or find_lattice(image, rig, name)
    pixels, color = np.atleast_3d(image), image.ndim == 3
    axes = lattice.basis_yx / lattice.pitch_px[:, None]

    def sample_pixels(positions: np.ndarray) -> np.ndarray:
        coordinates = np.moveaxis(positions, -1, 0)
        channels = np.moveaxis(pixels, -1, 0)
        return np.stack(
            [ndimage.map_coordinates(channel, coordinates, np.float32, 1, "nearest") for channel in channels], -1
        )

    min_lens_count = max(lattice.pitch_px.min() * MIN_LENS_COUNT_PITCH_RATIO, MIN_LENS_COUNT_FOR_FIT)
    if lattice.hexagonal_yx is None and min(lattice.lens_counts) < min_lens_count:
        lenses = np.moveaxis(np.indices(lattice.lens_counts), 0, -1)
        size = np.floor(lattice.pitch_px + 1e-6).astype(int)
        lens_offsets, positions = (np.moveaxis(np.indices(size), 0, -1) - (size - 1) / 2) @ axes, lenses.reshape(-1, 2)
        shape = (len(positions), int(size[0]), int(size[1]))
        return ViewGrid(
            name,
            shape,
            image.dtype,
            lambda view_index: sample_pixels(lattice.to_pixels(positions[view_index]) + lens_offsets).squeeze(),
            color,
            positions,
            rig,
            lattice=lattice,
            mosaic=image,
        )

    min_anisotropy, max_anisotropy = PITCH_ANISOTROPY_ERROR_RANGE
    if min_anisotropy < abs(lattice.pitch_px[0] / lattice.pitch_px[1] - 1) < max_anisotropy:
        raise FibercloudError(
            f"The lenses' borders hardly show in {name}, which suggests {lattice}; give the lens pitch in pixels."
        )
    step = USED_LENS_FRACTION * float(lattice.pitch_px.min()) / (DIRECTIONS_PER_AXIS - 1)
    positions = np.argwhere(np.ones((DIRECTIONS_PER_AXIS, DIRECTIONS_PER_AXIS)))
    taps = min(math.ceil(step), MAX_TAPS_PER_AXIS)
    patch = (np.argwhere(np.ones((taps, taps))) - (taps - 1) / 2) / taps
    lens_centers = lattice.compute_centers()[..., None, :]
    tap_offsets = ((position - DIRECTIONS_PER_AXIS // 2 + patch) * step @ axes for position in positions)
    views = np.stack([sample_pixels(lens_centers + offsets).mean(axis=2) for offsets in tap_offsets])
    is_inside = ((lens_centers >= 0) & (lens_centers < image.shape[:2])).all(axis=(2, 3))
    views -= np.quantile(views[:, is_inside], DARK_LEVEL_QUANTILE, axis=1).min(axis=0)
    mean_intensity = views[:, is_inside].mean(axis=(1, 2))
    bright_indices = np.flatnonzero(mean_intensity >= MIN_INTENSITY_FRACTION * mean_intensity.max())
    # The fractional index into `lens_centers` of each pixel of a view.
    pixel_indices = np.moveaxis(np.indices([PIXELS_PER_LENS * count for count in lattice.lens_counts]), 0, -1)
    pixel_offsets = lattice.to_pixels((pixel_indices + 0.5) / PIXELS_PER_LENS - 0.5) - lens_centers[0, 0]
    basis = lattice.basis_yx if lattice.hexagonal_yx is None else lattice.hexagonal_yx[1:]
    lens_indices = np.moveaxis(pixel_offsets @ np.linalg.inv(basis), -1, 0)

    def read_view(view_index: int) -> np.ndarray:
        direction_index = bright_indices[view_index]
        gain = mean_intensity.max() / mean_intensity[direction_index] if mean_intensity.max() > 0 else 1
        channels = np.moveaxis(views[direction_index] * gain, -1, 0)
        zoomed_channels = [ndimage.map_coordinates(channel, lens_indices, mode="reflect") for channel in channels]
        return np.stack(zoomed_channels, -1).squeeze()

    shape = (len(bright_indices), lattice.lens_counts[0] * PIXELS_PER_LENS, lattice.lens_counts[1] * PIXELS_PER_LENS)
    directions = DirectionSampling(step, PIXELS_PER_LENS)
    return ViewGrid(
        name,
        shape,
        image.dtype,
        read_view,
        color,
        positions[bright_indices] - positions[bright_indices].min(axis=0),
        rig,
        lattice=lattice,
        mosaic=image,
        directions=directions,
    )
