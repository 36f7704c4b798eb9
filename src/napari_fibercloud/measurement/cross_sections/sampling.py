"""Resamples a stack across short stretches of fiber, reading each slice once and holding one at a time."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...core.cloud import YX_COLUMNS, Z_COLUMN, ZYX_COLUMNS
from ...core.fibers import RADIUS_COLUMN
from ...core.jobs import Job, Progress
from ...network.cross_section_network import (
    MAX_RADIUS_PX,
    SLICE_OFFSETS,
    Columns,
    compute_edge_columns,
    compute_half_span,
)

PROFILE_COUNT = 16  # profiles across the fiber that are averaged in one stretch
STRETCH_LENGTH_PX = 48  # in working pixels; a fiber's diameter is about constant over this length
UNIFORM_COLUMN_COUNT = 64
MIN_RADIUS_PX = 0.5  # in working pixels; the network's smallest initial radius
PROFILE_CHUNK_SIZE = 256  # keeps the temporary arrays in the cache
# Stratified lateral shifts, from -0.5 to 0.5. They are symmetric along the stretch, so they add no rotation.
DITHER_OFFSETS = np.array([0, 4, 7, 3, 5, 1, 2, 6, 6, 2, 1, 5, 3, 7, 4, 0]) / 8 - 7 / 16


class SliceSource(NamedTuple):
    """The images in which cross-sections are sampled. One 2D image is a source with one slice."""

    read_slice: Callable[[int], np.ndarray]  # returns the gray image (y, x) at an index into `z_positions`
    z_positions: np.ndarray  # ascending, in the slice coordinate of the center lines
    binning: int = 1  # the size of a working pixel
    z_binning: int = 1


class Stretches(NamedTuple):
    """Short pieces of center lines, in the stack's pixels and slices."""

    positions: np.ndarray  # (n, PROFILE_COUNT, 3): (z, y, x)
    normals: np.ndarray  # (n, PROFILE_COUNT, 2): unit vectors (y, x), the tangent turned from +x toward +y
    radius: np.ndarray  # (n,): the initial estimate
    length: np.ndarray  # (n,): in the image plane


class Sections(NamedTuple):
    """The mean cross-section of each stretch."""

    images: np.ndarray  # (n, rows, columns)
    row_mask: np.ndarray  # (n, rows): true inside the stack
    column_x: np.ndarray  # (n, columns): along the stretch's normals, in the stack's pixels
    pixel_scale: np.ndarray  # (n,): the size of the network's pixel, in the stack's pixels
    radius: np.ndarray  # (n,): the initial radius, in the network's pixels
    center_z: np.ndarray  # (n,): the mean position of the slices in the center row


def create_stretches(pieces: Sequence[np.ndarray]) -> Stretches:
    """Convert `pieces`, each of two or more evenly spaced center-line samples (k, 4 or more)."""
    sample_counts = np.array([len(piece) for piece in pieces])[:, None]
    samples = np.concatenate(pieces)
    positions = np.linspace(0, 1 - 1e-9, PROFILE_COUNT) * (sample_counts - 1)
    indices = sample_counts.cumsum(axis=0) - sample_counts + positions.astype(int)
    steps = samples[indices + 1] - samples[indices]
    profiles = samples[indices] + steps * (positions % 1)[..., None]
    step_lengths = np.linalg.norm(steps[..., YX_COLUMNS], axis=-1, keepdims=True).clip(min=1e-9)
    normals = steps[..., YX_COLUMNS][..., ::-1] * [1, -1] / step_lengths
    length = step_lengths.mean(axis=(1, 2)) * (sample_counts[:, 0] - 1)
    return Stretches(profiles[..., ZYX_COLUMNS], normals, profiles[..., RADIUS_COLUMN].mean(axis=1), length)


def _interpolate_bilinear(image: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return `image` at the float32 positions `y` and `x`, which are overwritten. The border is replicated."""
    height, width = image.shape
    top, left = np.floor(y.clip(0, height - 1, out=y)), np.floor(x.clip(0, width - 1, out=x))
    y -= top
    x -= left
    indices, pixels = top.astype(np.intp) * width + left.astype(np.intp), image.ravel()
    upper, upper_right, lower, lower_right = (
        pixels.take(indices + offset, mode="clip") for offset in (0, 1, width, width + 1)
    )
    upper += (upper_right - upper) * x
    lower += (lower_right - lower) * x
    return upper + (lower - upper) * y


def compute_uniform_columns(radius: np.ndarray) -> Columns:
    """Return evenly spaced columns for each initial `radius` (n,), for display."""
    x = np.outer(compute_half_span(radius), np.linspace(-1, 1, UNIFORM_COLUMN_COUNT))
    return Columns(x, np.zeros_like(x))


def sample_sections(
    source: SliceSource, stretches: Stretches, compute_columns: Callable[[np.ndarray], Columns] = compute_edge_columns
) -> Job[Sections]:
    """Average the profiles of each stretch, each in the slices nearest to its own depth."""
    stretch_count, row_count = len(stretches.radius), len(SLICE_OFFSETS)
    pixel_scale = np.maximum(stretches.radius / MAX_RADIUS_PX, source.binning)
    radius = (stretches.radius / pixel_scale).clip(min=MIN_RADIUS_PX)
    column_x, column_width = (values * pixel_scale[:, None] for values in compute_columns(radius))
    # The shifts widen the kernel of a pixel and its interpolation to that of a pixel `pixel_scale` times as large.
    dither_width = np.sqrt(3 * (pixel_scale[:, None] ** 2 - 1) + column_width**2)
    offsets = (column_x[:, None] + dither_width[:, None] * DITHER_OFFSETS[:, None]).astype(np.float32)
    centers, normals = stretches.positions[..., YX_COLUMNS].astype(np.float32), stretches.normals.astype(np.float32)

    z_positions = source.z_positions
    midpoints = (z_positions[1:] + z_positions[:-1]) / 2
    center_z = z_positions[np.searchsorted(midpoints, stretches.positions[..., Z_COLUMN])]
    row_z = center_z[:, None] + source.z_binning * np.array(SLICE_OFFSETS)[:, None]  # (stretches, rows, profiles)
    is_inside = (row_z > z_positions[0] - 0.5) & (row_z < z_positions[-1] + 0.5)
    profile_counts = is_inside.sum(axis=2)
    entries = np.flatnonzero(is_inside)
    slice_indices = np.searchsorted(midpoints, row_z.ravel()[entries])
    order = np.argsort(slice_indices, kind="stable")
    used_indices, starts = np.unique(slice_indices[order], return_index=True)

    sums = np.zeros((stretch_count * row_count, column_x.shape[1]), np.float32)
    for done_count, slice_entries in enumerate(np.split(entries[order], starts[1:])):
        image = np.ascontiguousarray(source.read_slice(int(used_indices[done_count])), np.float32)
        for start in range(0, len(slice_entries), PROFILE_CHUNK_SIZE):
            rows, profiles = np.divmod(slice_entries[start : start + PROFILE_CHUNK_SIZE], PROFILE_COUNT)
            center, normal, offset = (values[rows // row_count, profiles] for values in (centers, normals, offsets))
            y, x = (center[:, axis, None] + normal[:, axis, None] * offset for axis in (0, 1))
            row_starts = np.flatnonzero(np.diff(rows, prepend=-1))
            sums[rows[row_starts]] += np.add.reduceat(_interpolate_bilinear(image, y, x), row_starts)
        yield Progress(done_count, len(used_indices))
    images = sums.reshape(stretch_count, row_count, -1) / profile_counts.clip(min=1).astype(np.float32)[..., None]
    return Sections(images, 2 * profile_counts >= PROFILE_COUNT, column_x, pixel_scale, radius, center_z.mean(axis=1))
