"""`ValidArea`: the pixels of each slice in which the sample was observed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np


def encode_runs(mask: np.ndarray) -> np.ndarray:
    """Return the flat indices (2 * runs,) at which the runs of true pixels of `mask` (y, x) start and stop."""
    return np.flatnonzero(np.diff(mask.ravel(), prepend=False, append=False))


def decode_runs(runs: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return the mask of `shape` (y, x) that `encode_runs` encoded as `runs`."""
    lengths = np.diff(runs, prepend=0, append=shape[0] * shape[1])
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(shape)


@dataclass(frozen=True, eq=False)
class ValidArea:
    """One run-length encoded mask per slice. Excluded pixels are unobserved: neither fiber nor air.

    Attributes
    ----------
    shape : tuple of 2 int
        The rows and columns of a slice.
    runs : tuple of ndarray
        The distinct masks, each as the flat indices at which its valid runs start and stop.
    mask_indices : tuple of int
        The index into `runs` of each slice. Slices beyond either end have the mask of that end, so a single entry
        describes a 2D image, or a mask that is common to all slices.
    """

    shape: tuple[int, int]
    runs: tuple[np.ndarray, ...] = field(repr=False)
    mask_indices: tuple[int, ...] = field(repr=False)

    @classmethod
    def from_runs(cls, shape: tuple[int, int], slice_runs: Iterable[np.ndarray]) -> Self:
        """Build the area from the `encode_runs` of each slice, storing equal masks once."""
        index_by_content: dict[bytes, int] = {}
        indices = tuple(index_by_content.setdefault(runs.tobytes(), len(index_by_content)) for runs in slice_runs)
        return cls(shape, tuple(np.frombuffer(content, np.int64) for content in index_by_content), indices)

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> Self:
        """Encode a boolean `mask`, true where valid, of shape (z, y, x), or (y, x) for all slices."""
        height, width = mask.shape[-2:]
        return cls.from_runs((height, width), map(encode_runs, mask.reshape(-1, height, width)))

    def __deepcopy__(self, _: Any) -> "ValidArea":
        return self  # immutable, and napari deep-copies layer metadata

    def get_mask(self, z_slices: float = 0) -> np.ndarray:
        """Return the boolean mask (rows, columns) of the slice nearest to `z_slices`, true where valid."""
        return decode_runs(self.runs[self._find_mask_indices(np.array(z_slices))], self.shape)

    def contains_points(self, zyx: np.ndarray) -> np.ndarray:
        """Return whether the voxel nearest to each of the (slice, row, column) indices `zyx` (n, 3) is valid."""
        height, width = self.shape
        rows, columns = np.floor(zyx[:, 1:] + 0.5).clip(0, (height - 1, width - 1)).astype(np.int64).T
        flat_indices = (self._find_mask_indices(zyx[:, 0]) * height + rows) * width + columns
        return np.searchsorted(self._stacked_runs, flat_indices, "right") % 2 == 1

    def count_pixels(self, z_slices: np.ndarray) -> np.ndarray:
        """Return the number of valid pixels in the slice nearest to each of `z_slices` (n,)."""
        counts = np.array([runs[1::2].sum() - runs[::2].sum() for runs in self.runs])
        return counts[self._find_mask_indices(z_slices)]

    def compute_valid_fraction(self, first_z: float, last_z: float) -> np.ndarray:
        """Return the fraction (rows, columns) of the depth from `first_z` to `last_z`, in slices, that is valid."""
        boundaries = np.concatenate([[-np.inf], np.arange(len(self.mask_indices) - 1) + 0.5, [np.inf]])
        depths = np.diff(boundaries.clip(first_z, max(last_z, first_z + 1e-6)))
        fraction = np.zeros(self.shape, np.float32)
        for runs, weight in zip(self.runs, np.bincount(self.mask_indices, depths / depths.sum()), strict=True):
            if weight:
                fraction += np.float32(weight) * decode_runs(runs, self.shape)
        return fraction

    def exclude_mask(self, excluded_mask: np.ndarray) -> Self:
        """Return the area without the true pixels of `excluded_mask` (rows, columns), in every slice."""
        return self._map_masks(lambda mask: mask & ~excluded_mask)

    def exclude_polygon(self, vertices: np.ndarray) -> Self:
        """Return the area without the pixels whose centers lie in a polygon of (row, column) `vertices` (k, 2)."""
        height, width = self.shape
        crossings = np.zeros((height, width + 1), bool)
        for start, end in zip(vertices, np.roll(vertices, 1, axis=0), strict=True):
            rows = np.arange(*np.ceil(sorted((start[0], end[0]))).clip(0, height).astype(int))
            columns = start[1] + (rows - start[0]) * (end[1] - start[1]) / ((end[0] - start[0]) or 1)
            crossings[rows, np.ceil(columns).clip(0, width).astype(int)] ^= True
        return self.exclude_mask(np.logical_xor.accumulate(crossings, axis=1)[:, :width])

    def _map_masks(self, function: Callable[[np.ndarray], np.ndarray]) -> Self:
        mapped_runs = [encode_runs(function(decode_runs(runs, self.shape))) for runs in self.runs]
        return self.from_runs(self.shape, (mapped_runs[index] for index in self.mask_indices))

    def _find_mask_indices(self, z_slices: np.ndarray) -> np.ndarray:
        return np.take(self.mask_indices, np.floor(z_slices + 0.5).astype(np.int64), mode="clip")

    @cached_property
    def _stacked_runs(self) -> np.ndarray:
        """The run boundaries of all distinct masks, as flat indices into a stack of those masks."""
        return np.concatenate([runs + index * self.shape[0] * self.shape[1] for index, runs in enumerate(self.runs)])


def create_full_area(shape: tuple[int, int]) -> ValidArea:
    """Return the area in which every pixel of slices of `shape` (rows, columns) is valid."""
    return ValidArea(shape, (np.array([0, shape[0] * shape[1]]),), (0,))
