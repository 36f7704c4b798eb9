"""Batched and tiled MIDN inference over a stream of slices."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from itertools import chain, product
from typing import NamedTuple, Protocol

import numpy as np

from ..core.errors import FibercloudError
from ..network.model import Model
from ..network.quantization_parameters import INTENSITY_QUANTIZATION
from ..numerics.arrays import Array, get_namespace
from ..numerics.devices import limit_device_request, to_device
from ..numerics.filters import apply_in_stripes, pad_axis
from ..numerics.streams import iter_windows, map_with_prefetch

MAX_WINDOWS_PER_BATCH = 8  # limits latency and memory on small slices
MIN_TILE_SIZE_HALOS = 3  # leaves one halo's width of output per tile


class InferenceBackend(Protocol):
    """Executes the network on one tile."""

    max_pixel_count: int  # slice pixels per forward pass
    worker_count: int  # concurrent forward passes; 0 runs in the calling thread

    def predict_tile(self, tile: Array) -> tuple[Array, Array]:
        """Map `tile` (z, y, x), padded to whole windows and strides, to uint8 logits and embeddings.

        The logits are (z - 2 * context, y, x). The embeddings are (window, y / fold, x / fold, channel), with no
        channels if the architecture has no point head.
        """


class SlicePrediction(NamedTuple):
    """One working slice (y, x), quantized to uint8 for a quantizable model, and its uint8 logits (y, x)."""

    intensity: Array
    logits: Array
    embedding: Array = None  # uint8 (y / fold, x / fold, channel), shared by the slices of one forward pass
    group_index: int = 0  # of this slice within that pass


def _quantize_slice(image: Array) -> Array:
    return apply_in_stripes(INTENSITY_QUANTIZATION.quantize_values, image, 0, np.uint8)


def _split_axis(size: int, max_length: int, halo: int, stride: int) -> list[tuple[int, int]]:
    """Split `size` into equal (start, stop) spans that are at most `max_length` long including `halo` on both sides."""
    span_count = 1 if size <= max_length else -(-size // (max_length - 2 * halo))
    span_length = -(-size // (span_count * stride)) * stride
    return [(start, min(start + span_length, size)) for start in range(0, size, span_length)]


def limit_model_device_request(requested_device: str, model: Model | None, voxel_count: int) -> str:
    """Apply `limit_device_request`, unless `model` needs torch on a CPU too, where it is then much slower."""
    needs_torch = model and not (model.onnx_graph and find_spec("onnxruntime"))
    return requested_device if needs_torch else limit_device_request(requested_device, voxel_count)


def _create_backend(model: Model, device: str) -> InferenceBackend:
    if model.onnx_graph and device == "cpu":
        with suppress(ImportError):  # on Windows, the runtime cannot load once PyQt5 has
            from .onnx_backend import OnnxBackend

            return OnnxBackend(model.onnx_graph, model.architecture)
    from .torch_backend import TorchBackend

    return TorchBackend(model.network, device)


class Detector:
    """A model loaded into the inference backend of one device."""

    def __init__(self, model: Model, device: str) -> None:
        self.architecture, self.device = model.architecture, device
        self.refiner_weights = {name: to_device(values, device) for name, values in model.refiner.items()}
        self.point_head_weights = {name: to_device(values, device) for name, values in model.point_head_weights.items()}
        self.backend = _create_backend(model, device)

    def predict_slices(self, slices: Iterable[Array]) -> Iterator[SlicePrediction]:
        """Yield the prediction for each working slice (y, x), in order. The end slices are replicated as context."""
        inputs = map(_quantize_slice, slices) if self.architecture.quantizable else slices
        batches = iter_windows(inputs, self.architecture.context_size, self._get_batch_length)
        if not (first_batch := next(batches, None)):
            return
        worker_count, is_tiled = (
            self.backend.worker_count,
            math.prod(first_batch[0].shape) > self.backend.max_pixel_count,
        )
        batches = chain(iter([first_batch]), batches)  # an exhausted iterator releases its list
        del first_batch
        prefetch_count = 1 if is_tiled else worker_count  # each pending batch holds its inputs and outputs
        for predictions in map_with_prefetch(
            self._predict_batch, batches, thread_count=worker_count, prefetch_count=prefetch_count
        ):
            yield from predictions

    def _get_batch_length(self, image: Array) -> int:
        return self.architecture.group_size * min(
            max(self.backend.max_pixel_count // math.prod(image.shape), 1), MAX_WINDOWS_PER_BATCH
        )

    def _predict_batch(self, slices: list[Array]) -> list[SlicePrediction]:
        center_slices = slices[self.architecture.context_size : len(slices) - self.architecture.context_size]
        group_size = self.architecture.group_size
        padded_slices = slices + slices[-1:] * (-len(center_slices) % group_size)
        while True:
            try:
                logits, embeddings = self._predict_tiled(padded_slices)
                return [
                    SlicePrediction(image, logits[index], embeddings[index // group_size], index % group_size)
                    for index, image in enumerate(center_slices)
                ]
            except RuntimeError as error:  # MPS has no error type of its own for this
                if "out of memory" not in str(error):
                    raise
            self.backend.max_pixel_count //= 2
            if self.backend.max_pixel_count < (MIN_TILE_SIZE_HALOS * self.architecture.halo_px) ** 2:
                raise FibercloudError("The GPU has too little free memory; close other programs, or use the CPU.")

    def _predict_tiled(self, slices: list[Array]) -> tuple[Array, Array]:
        xp, (height, width), max_pixel_count = get_namespace(slices[0]), slices[0].shape, self.backend.max_pixel_count
        halo, stride = self.architecture.halo_px, self.architecture.stride
        tile_size = max(int(max_pixel_count**0.5), MIN_TILE_SIZE_HALOS * halo)
        row_spans = _split_axis(height, max(tile_size, max_pixel_count // width), halo, stride)
        column_spans = _split_axis(width, max(tile_size, max_pixel_count // height), halo, stride)
        fold, slice_count = self.architecture.fold, len(slices) - 2 * self.architecture.context_size
        channel_count = self.architecture.embedding_width
        embedding_shape = slice_count // self.architecture.group_size, -(-height // fold), -(-width // fold)
        logits = xp.empty((slice_count, height, width), dtype=xp.uint8, device=slices[0].device)
        embeddings = xp.empty((*embedding_shape, channel_count), dtype=xp.uint8, device=slices[0].device)
        for (top, bottom), (left, right) in product(row_spans, column_spans):
            y, x = max(top - halo, 0), max(left - halo, 0)
            tile = xp.stack([image[y : bottom + halo, x : right + halo] for image in slices])
            for axis in (1, 2):
                tile = pad_axis(tile, axis, 0, -tile.shape[axis] % stride)
            tile_logits, tile_embeddings = self.backend.predict_tile(tile)
            if tile_logits.shape == logits.shape and len(row_spans) == len(column_spans) == 1:
                return tile_logits, tile_embeddings
            logits[:, top:bottom, left:right] = tile_logits[:, top - y : bottom - y, left - x : right - x]
            cells = embeddings[:, top // fold : -(-bottom // fold), left // fold : -(-right // fold)]
            cells[...] = tile_embeddings[:, (top - y) // fold :, (left - x) // fold :][
                :, : cells.shape[1], : cells.shape[2]
            ]
        return logits, embeddings
