"""The summary of each slice that the checks need, collected as the slices are read."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..core.stack import Stack
from ..core.valid_area import encode_runs
from .padding import find_nan_regions, find_padding
from .thumbnails import choose_block_side, compute_thumbnail

MIN_INSPECTED_SIDE_PX = 32  # smaller slices are taken as they are


class SliceSummary(NamedTuple):
    """What the checks keep of one slice. Masks are run-length encoded, and true where excluded."""

    thumbnail: np.ndarray
    max_value: float
    corner_value: float | None  # of a constant region around a corner
    padding_runs: np.ndarray | None
    nan_runs: np.ndarray | None


class StackInspector:
    """Summarizes each slice when it is first read through `stack`, so that the checks decode no slice themselves."""

    def __init__(self, source: Stack, *, is_enabled: bool = True) -> None:
        self.source, self._block_side = source, choose_block_side(source.shape)
        self.is_enabled = is_enabled and min(source.shape[1:]) >= MIN_INSPECTED_SIDE_PX
        self.stack = replace(source, image=self._read_slice) if self.is_enabled else source
        self._summaries: dict[int, SliceSummary] = {}

    def get_summary(self, index: int) -> SliceSummary:
        """Return the summary of slice `index`, reading it if nothing has yet."""
        if index not in self._summaries:
            self._read_slice(index)
        return self._summaries[index]

    def _read_slice(self, index: int) -> np.ndarray:
        pixels = self.source.image(index)
        if index not in self._summaries:
            corner_value, padding_mask = find_padding(pixels) or (None, None)
            padding_runs, nan_runs = (
                None if mask is None else encode_runs(mask) for mask in (padding_mask, find_nan_regions(pixels))
            )
            max_value = float(np.fmax.reduce(pixels, axis=None) if pixels.dtype.kind == "f" else pixels.max())
            thumbnail = compute_thumbnail(pixels, self._block_side)
            self._summaries[index] = SliceSummary(thumbnail, max_value, corner_value, padding_runs, nan_runs)
        return pixels
