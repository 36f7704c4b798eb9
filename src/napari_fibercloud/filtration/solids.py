"""Voxelization of traced fibers into a label volume, and extraction of its watertight surface."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..core.cloud import ZYX_COLUMNS
from ..core.errors import FibercloudError
from ..core.fibers import RADIUS_COLUMN, Fibers
from ..tracing.bonds import compute_inward_distance

DEFAULT_VOXEL_COUNT, MAX_VOXEL_COUNT = 40_000_000, 400_000_000  # labels and distances take 4 bytes per voxel
DEFAULT_VOXELS_PER_RADIUS = 3  # for the fibers at SMALL_RADIUS_QUANTILE, unless DEFAULT_VOXEL_COUNT is exceeded
SMALL_RADIUS_QUANTILE = 0.1
SAMPLES_PER_CAPSULE = 3  # center lines are smooth at this scale
MAX_DISTANCE_VOXELS = 2.0  # truncation of the signed distance field
MIN_DISTANCE_VOXELS = 0.02  # smaller distances give coincident vertices, which open the surface in mesh readers
UINT16_BOND_LABEL, FLOAT32_BOND_LABEL = 65535, 2**24  # the largest exact integer of each label type


class VoxelVolume(NamedTuple):
    """Labels and a truncated signed distance field on a cubic grid that fills the measured box."""

    labels: np.ndarray  # (z, y, x): 0 for air, the fiber ID, or the bond label
    distance: np.ndarray  # to the nearest surface, in voxels; negative inside
    voxel_size_um: float
    origin: np.ndarray  # z, y, x of the first voxel's center, in µm
    valid_mask: np.ndarray | None = None  # (z, y, x): false where nothing was observed, so that 0 does not mean air


def compute_grid_shape(corners: np.ndarray, voxel_size_um: float) -> list[int]:
    """Return the grid shape for `corners` (2, 3) in µm. Raise `FibercloudError` above `MAX_VOXEL_COUNT`."""
    shape = [max(round(side / voxel_size_um), 1) for side in np.ptp(corners, axis=0)]
    if (voxel_count := math.prod(shape)) > MAX_VOXEL_COUNT:
        raise FibercloudError(
            f"Voxels of {voxel_size_um:g} µm would be {voxel_count:,}, and the limit is {MAX_VOXEL_COUNT:,}."
        )
    return shape


def allocate_volume(fibers: Fibers, box: np.ndarray | None, voxel_size_um: float | None) -> VoxelVolume:
    """Allocate an empty volume over `box` (2, 3), in indices. If `voxel_size_um` is None, derive it from the radii."""
    assert box is not None
    corners = box * fibers.geometry.scale
    small_radius_um = np.quantile(fibers.samples[:, RADIUS_COLUMN], SMALL_RADIUS_QUANTILE) * fibers.geometry.scale[2]
    size = np.ptp(corners, axis=0)
    voxel_size_um = voxel_size_um or float(
        f"{max(small_radius_um / DEFAULT_VOXELS_PER_RADIUS, (size.prod() / DEFAULT_VOXEL_COUNT) ** (1 / 3)):.2g}"
    )
    if voxel_size_um > 2 * fibers.samples[:, RADIUS_COLUMN].max() * fibers.geometry.scale[2]:
        raise FibercloudError(f"Voxels of {voxel_size_um:g} µm are wider than every fiber; choose smaller ones.")
    shape = compute_grid_shape(corners, voxel_size_um)
    labels = np.zeros(shape, np.uint16 if max(fibers.lines) < UINT16_BOND_LABEL else np.float32)
    origin, valid_mask = corners[0] + voxel_size_um / 2, None
    if area := fibers.valid_area:
        z, y, x = (
            (start + voxel_size_um * np.arange(size)) / spacing
            for start, size, spacing in zip(origin, shape, fibers.geometry.scale, strict=True)
        )
        rows, columns = (np.rint(yx).astype(int).clip(0, side - 1) for yx, side in zip((y, x), area.shape, strict=True))
        valid_mask = np.stack([area.get_mask(z_slices)[rows][:, columns] for z_slices in z])
    return VoxelVolume(labels, np.full(shape, MAX_DISTANCE_VOXELS, np.float16), voxel_size_um, origin, valid_mask)


def voxelize_fibers(volume: VoxelVolume, fibers: Fibers, thickness_ratios: np.ndarray) -> Iterator[None]:
    """Rasterize each fiber as a chain of capsules and each bond patch one diameter thick, yielding after each.

    `thickness_ratios` holds each fiber's thickness over its width, by which its capsules are scaled along z.
    """
    scale, shape = fibers.geometry.scale / volume.voxel_size_um, np.array(volume.labels.shape)
    origin = volume.origin / volume.voxel_size_um

    def get_region(low: np.ndarray, high: np.ndarray) -> tuple[tuple[slice, ...], list[np.ndarray]]:
        bounds = zip(
            np.floor(low - MAX_DISTANCE_VOXELS).clip(0, shape).astype(int),
            np.ceil(high + MAX_DISTANCE_VOXELS + 1).clip(0, shape).astype(int),
            strict=True,
        )
        region = tuple(slice(*pair) for pair in bounds)
        return region, [axis.astype(np.float32) for axis in np.ogrid[region]]

    def merge_distance(region: tuple[slice, ...], distance: np.ndarray, label: int) -> None:
        if volume.valid_mask is not None:
            distance = np.where(volume.valid_mask[region], distance, MAX_DISTANCE_VOXELS)
        is_nearer = distance < volume.distance[region]
        volume.distance[region][is_nearer] = distance[is_nearer]
        volume.labels[region][is_nearer & (distance < 0)] = label

    for (fiber_id, line), ratio in zip(fibers.lines.items(), thickness_ratios.tolist(), strict=True):
        knots = line[np.unique(np.append(np.arange(0, len(line), SAMPLES_PER_CAPSULE), len(line) - 1))]
        positions = (knots[:, ZYX_COLUMNS] * scale - origin).astype(np.float32)
        radii = (knots[:, RADIUS_COLUMN] * scale[2]).astype(np.float32)
        for start, end, start_radius, end_radius in zip(positions, positions[1:], radii, radii[1:], strict=False):
            max_radius, step = max(start_radius, end_radius) * max(ratio, 1), end - start
            region, grid = get_region(np.minimum(start, end) - max_radius, np.maximum(start, end) + max_radius)
            z, y, x = (axis - coordinate for axis, coordinate in zip(grid, start, strict=True))
            along = ((z * step[0] + y * step[1] + x * step[2]) / (step @ step + 1e-9)).clip(0, 1)
            vertical = ((z - along * step[0]) / ratio) ** 2
            lateral = (y - along * step[1]) ** 2 + (x - along * step[2]) ** 2
            distance = np.sqrt(vertical + lateral) - start_radius - along * (end_radius - start_radius)
            if ratio != 1:  # dividing by the gradient gives the distance to an ellipse, to first order
                distance *= np.sqrt((vertical + lateral + 1e-9) / (vertical / ratio**2 + lateral + 1e-9))
                distance = distance.clip(min=-max_radius * min(ratio, 1))
            merge_distance(region, distance, fiber_id)
        yield
    half_thickness = float(np.median(fibers.samples[:, RADIUS_COLUMN])) * scale[2]
    for bond in fibers.bonds:
        patch = bond._replace(outline=bond.outline * scale[1:] - origin[1:], depth=bond.depth * scale[0] - origin[0])
        region, (z, y, x) = get_region(
            np.append(patch.depth - half_thickness, patch.outline.min(axis=0)),
            np.append(patch.depth + half_thickness, patch.outline.max(axis=0)),
        )
        outside = -compute_inward_distance(patch, np.stack(np.broadcast_arrays(y, x), axis=-1))
        merge_distance(
            region,
            np.maximum(outside, np.abs(z - patch.depth) - half_thickness),
            UINT16_BOND_LABEL if volume.labels.dtype == np.uint16 else FLOAT32_BOND_LABEL,
        )
        yield


def extract_surface(volume: VoxelVolume) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices (n, 3), as (x, y, z) in µm, and outward triangles (m, 3) of all solids, closed at the box."""
    from skimage.measure import marching_cubes

    distance = np.pad(volume.distance, 1, constant_values=MAX_DISTANCE_VOXELS).astype(np.float32)
    if distance.min() > -MIN_DISTANCE_VOXELS:
        raise FibercloudError(f"Voxels of {volume.voxel_size_um:g} µm are too coarse to hold any fiber.")
    distance[np.abs(distance) < MIN_DISTANCE_VOXELS] = MIN_DISTANCE_VOXELS
    vertices, faces, *_ = marching_cubes(distance, 0, gradient_direction="ascent", method="lorensen")
    return ((vertices - 1) * volume.voxel_size_um + volume.origin)[:, ::-1], faces
