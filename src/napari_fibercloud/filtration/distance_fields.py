"""Signed distance fields (z, y, x) on cubic voxels: in voxels, and negative inside the solid.

In the fluid they are periodic in y and x, as the flow is. With open or mirrored sides, a pore would be up to twice as
wide where it meets a side, and the bubble point would be that of a corner of the field.
"""

import math

import numpy as np
from scipy import ndimage

SEED_DISTANCE_VOXELS = 0.49  # nearer voxels locate the surface; the fluid of a binary volume starts at 0.5
SMOOTHING_SIGMA_VOXELS = 0.8  # locates a binary volume's surface between its voxel centers
# On a staggered grid, a cylinder of radius r has the drag of one that is thinner by this over r, both in voxels. It is
# the leading truncation error, fitted to square arrays of cylinders with radii of 1.5 to 5 voxels.
CURVATURE_OFFSET_VOXELS2 = 0.33
MAX_DISTANCE_STRIDE = 4  # of the sample that bounds the largest distance


def measure_solid(distance: np.ndarray) -> tuple[float, float]:
    """Return the solid volume fraction, and the surface area per volume in 1/voxel."""
    ramp = np.pad(distance.clip(-1, 1).astype(np.float32, copy=False), 1, mode="edge")
    surface_area = 0.0
    for below, plane, above in zip(ramp, ramp[1:], ramp[2:], strict=False):
        z, y, x = (above - below)[1:-1, 1:-1], (plane[2:] - plane[:-2])[:, 1:-1], (plane[:, 2:] - plane[:, :-2])[1:-1]
        surface_area += float(np.sqrt(z * z + y * y + x * x).sum()) / 4  # the coarea formula
    return float((0.5 - distance).clip(0, 1).mean(dtype=float)), surface_area / distance.size


def compensate_curvature(distance: np.ndarray) -> np.ndarray:
    """Return `distance` with its convex surfaces moved outward by the solver's truncation error.

    The surface must be smooth. The steps of a binary volume already add about as much drag.
    """
    return distance - np.float32(CURVATURE_OFFSET_VOXELS2) * ndimage.laplace(distance).clip(0, 1)


def propagate_from_seeds(is_seed: np.ndarray, values: np.ndarray, wrap_voxels: float = 0) -> np.ndarray:
    """Return, for each voxel, the distance to the nearest voxel of `is_seed` plus that voxel's entry of `values`.

    Seeds up to `wrap_voxels` beyond the sides in y and x are those of the periodic continuation.
    """
    _, row_count, column_count = is_seed.shape
    top, left = (min(math.ceil(wrap_voxels), size // 2) for size in (row_count, column_count))
    is_background = np.pad(~is_seed, ((0, 0), (top, top), (left, left)), mode="wrap")
    nearest = ndimage.distance_transform_edt(is_background, return_distances=False, return_indices=True)
    result, (rows, columns) = np.empty(is_seed.shape, np.float32), np.indices(is_seed.shape[1:], np.int32)
    for plane_index in range(len(result)):
        z, y, x = nearest[:, plane_index, top : top + row_count, left : left + column_count]
        y, x = y - top, x - left
        squared_distance = (z - plane_index) ** 2 + (y - rows) ** 2 + (x - columns) ** 2
        result[plane_index] = np.sqrt(squared_distance, dtype=np.float32) + values[z, y % row_count, x % column_count]
    return result


def _propagate_into_fluid(is_seed: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return `propagate_from_seeds` with the periodic continuation as far as it can hold any voxel's nearest seed."""
    sample = is_seed[::MAX_DISTANCE_STRIDE, ::MAX_DISTANCE_STRIDE, ::MAX_DISTANCE_STRIDE]
    max_stride_count = ndimage.distance_transform_edt(~sample).max() + 1 if sample.any() else max(sample.shape)
    return propagate_from_seeds(is_seed, values, MAX_DISTANCE_STRIDE * max_stride_count)


def extend_distance(truncated: np.ndarray) -> np.ndarray:
    """Return the distance to the solid throughout the fluid, from a field that is valid only near the surface."""
    limit, extended = truncated.max(), _propagate_into_fluid(truncated < SEED_DISTANCE_VOXELS, truncated)
    return np.where(truncated < limit, truncated, extended.clip(min=limit))


def convert_mask_to_distance(is_solid: np.ndarray) -> np.ndarray:
    """Return the signed distance to the surface of `is_solid`, which must hold both solid and fluid.

    A flat wall lies on the voxel faces. An oblique one passes nearer to the centers of its outermost voxels.
    """
    contrast = np.abs(ndimage.gaussian_filter(is_solid, SMOOTHING_SIGMA_VOXELS, output=np.float32, radius=2) - 0.5)
    offsets = -(contrast * np.float32(SMOOTHING_SIGMA_VOXELS * np.sqrt(2 * np.pi))).clip(max=0.5)
    return np.where(is_solid, -propagate_from_seeds(~is_solid, offsets), _propagate_into_fluid(is_solid, offsets))


def resample_volume(volume: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Interpolate `volume` linearly onto a grid of `shape` that covers the same box."""
    for axis, (old_size, new_size) in enumerate(zip(volume.shape, shape, strict=True)):
        positions = ((np.arange(new_size) + 0.5) * old_size / new_size - 0.5).clip(0, old_size - 1)
        lower, weights = positions.astype(int), (positions % 1).astype(np.float32).reshape(-1, *[1] * (2 - axis))
        upper = np.minimum(lower + 1, old_size - 1)
        volume = volume.take(lower, axis) * (1 - weights) + volume.take(upper, axis) * weights
    return volume


def coarsen_distance(distance: np.ndarray, factor: float) -> tuple[np.ndarray, float]:
    """Return `distance` on voxels about `factor` times as wide, and the factor that the integer shape allows."""
    shape = tuple(max(round(size / factor), 1) for size in distance.shape)
    factor = sum(distance.shape) / sum(shape)
    return resample_volume(distance, shape) / np.float32(factor), factor


def find_through_region(mask: np.ndarray, *, includes_diagonals: bool = False) -> np.ndarray:
    """Return the components of `mask` that touch both its first and its last plane."""
    labels, label_count = ndimage.label(mask, np.ones((3, 3, 3)) if includes_diagonals else None)
    is_through = np.zeros(label_count + 1, bool)
    is_through[np.intersect1d(labels[0], labels[-1])] = True
    is_through[0] = False
    return is_through[labels] if is_through.any() else np.zeros_like(mask)
