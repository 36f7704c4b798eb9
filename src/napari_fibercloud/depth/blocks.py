"""Blocks of consecutive slice predictions, postprocessed together to amortize the GPU's per-call overhead."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..inference.detector import SlicePrediction
from ..numerics.arrays import Array, get_namespace
from ..numerics.streams import iter_windows

# Limits on memory: slices of more than REFERENCE_PIXEL_COUNT form proportionally shorter blocks.
CPU_BLOCK_SLICE_COUNT, GPU_BLOCK_SLICE_COUNT = 4, 32
REFERENCE_PIXEL_COUNT = 1_000_000


class PredictionBlock(NamedTuple):
    """The predictions for `slice_indices`, with an equal number of halo slices on each side."""

    slice_indices: range
    predictions: Sequence[SlicePrediction]

    @property
    def slice_shape(self) -> tuple[int, int]:
        """The (height, width) of one slice."""
        return self.predictions[0].logits.shape

    def get_predictions(self, halo: int) -> Sequence[SlicePrediction]:
        """Return the block's predictions with `halo` more on each side."""
        excess_count = (len(self.predictions) - len(self.slice_indices)) // 2 - halo
        return self.predictions[excess_count : len(self.predictions) - excess_count]


def _get_block_length(prediction: SlicePrediction) -> int:
    max_length = CPU_BLOCK_SLICE_COUNT if isinstance(prediction.logits, np.ndarray) else GPU_BLOCK_SLICE_COUNT
    return min(max(max_length * REFERENCE_PIXEL_COUNT // math.prod(prediction.logits.shape), 1), max_length)


def iter_blocks(predictions: Iterable[SlicePrediction], halo: int) -> Iterator[PredictionBlock]:
    """Split a stream of `predictions` into blocks with `halo` slices on each side."""
    start_index = 0
    for window in iter_windows(predictions, halo, _get_block_length):
        slice_indices = range(start_index, start_index := start_index + len(window) - 2 * halo)
        yield PredictionBlock(slice_indices, window)


def stack_shifted(slices: Sequence[Array], halo: int) -> list[Array]:
    """Return the inner `slices` as 2 * `halo` + 1 volumes (z, y, x), shifted along z by -`halo` to `halo`."""
    if (slice_count := len(slices) - 2 * halo) == 1:  # so that the largest slices are not copied
        return [image[None] for image in slices]
    volume = get_namespace(slices[0]).stack(slices)
    return [volume[start : start + slice_count] for start in range(2 * halo + 1)]
