"""The area of each registered slice in which the sample was observed."""

from functools import lru_cache

import numpy as np

from ..core.valid_area import ValidArea, create_full_area, decode_runs, encode_runs
from .corrections import StackCorrector
from .registration.motion import IDENTITY_MOTION, Motion


def compute_observed_area(corrector: StackCorrector, first_z: int, slice_count: int) -> ValidArea | None:
    """Return the valid area of `slice_count` evenly spaced slices, or None if all of them were observed entirely.

    The corrector's stack starts at slice `first_z`. Excluded are its invalid area, what captions occlude, what lay
    outside the sensor before registration, and the slices that are too far from a stored one to be interpolated.
    """
    stack, artifacts, shape = corrector.stack, corrector.statistics.static_artifacts, corrector.stack.shape[1:]
    sensor_area = stack.valid_area or create_full_area(shape)
    if artifacts:
        sensor_area = sensor_area.exclude_mask(artifacts.occluded_mask)

    @lru_cache(maxsize=1)
    def register_runs(mask_index: int, motion: Motion) -> np.ndarray:
        if motion == IDENTITY_MOTION:
            return sensor_area.runs[mask_index]
        mask = _register_mask(decode_runs(sensor_area.runs[mask_index], shape), motion)
        return encode_runs(mask & ~artifacts.occluded_mask if artifacts else mask)  # as seen in the first slice too

    positions, z = stack.z_positions, np.arange(slice_count) - first_z
    indices = np.rint(np.interp(z, positions, np.arange(len(positions)))).astype(int)
    is_observed = (z >= 0) & (z < stack.uniform_slice_count)
    is_observed &= np.abs(positions[indices] - z) < corrector.statistics.z_binning + 0.5
    mask_indices = np.take(sensor_area.mask_indices, indices, mode="clip")
    area = ValidArea.from_runs(
        shape,
        (
            register_runs(mask_index, corrector.motions[index]) if is_slice_observed else np.empty(0, int)
            for index, mask_index, is_slice_observed in zip(indices, mask_indices, is_observed, strict=True)
        ),
    )
    return None if (area.count_pixels(np.arange(slice_count)) == shape[0] * shape[1]).all() else area


def _register_mask(sensor_mask: np.ndarray, motion: Motion) -> np.ndarray:
    """Warp `sensor_mask` (y, x) by the inverse of `motion`. What lies outside the sensor is false."""
    (height, width), padded_mask = sensor_mask.shape, np.pad(sensor_mask, 1)
    first_column = motion.map_positions(np.outer(np.arange(height), [1, 0]), sensor_mask.shape) + 1
    first_row = motion.map_positions(np.outer(np.arange(width), [0, 1]), sensor_mask.shape) + 1

    def round_indices(positions: np.ndarray, size: int) -> np.ndarray:
        return np.rint(positions).astype(np.intp).clip(0, size + 1)

    if not motion.rotation:  # separable, which is ten times faster
        return padded_mask[round_indices(first_column[:, 0], height)].take(round_indices(first_row[:, 1], width), 1)
    rows, columns = (first_column[:, axis, None] + (first_row[:, axis] - first_row[0, axis]) for axis in (0, 1))
    return padded_mask[round_indices(rows, height), round_indices(columns, width)]
