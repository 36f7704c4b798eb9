"""Inference of the 8-bit graph with ONNX Runtime, which is several times faster than torch on a CPU."""

import os

import numpy as np

from ..network.architecture import Architecture
from ..numerics.threads import get_thread_count

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # must precede the import, which starts telemetry

import onnxruntime

PIXELS_PER_PASS = 1_200_000  # empirical limit on memory
MAX_WORKER_COUNT = 2  # concurrent passes; each holds its own activations
MAX_THREAD_COUNT = 8  # beyond this, pre- and postprocessing limit throughput
onnxruntime.disable_telemetry_events()  # for releases that ignore ORT_DISABLE_TELEMETRY


class OnnxBackend:
    """`InferenceBackend` for quantized models on the CPU."""

    max_pixel_count = PIXELS_PER_PASS

    def __init__(self, onnx_graph: bytes, architecture: Architecture) -> None:
        options, thread_count = onnxruntime.SessionOptions(), get_thread_count(MAX_THREAD_COUNT)
        self.worker_count, self._architecture = min(thread_count, MAX_WORKER_COUNT), architecture
        options.intra_op_num_threads = max(thread_count - 1, 1)  # the calling thread also computes
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.enable_mem_pattern = False  # it takes more memory, and saves no time
        self._session = onnxruntime.InferenceSession(onnx_graph, options, providers=["CPUExecutionProvider"])

    def predict_tile(self, tile: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See `InferenceBackend.predict_tile`."""
        architecture, (slice_count, height, width) = self._architecture, tile.shape
        pixel_blocks = tile.reshape(
            slice_count, height // architecture.fold, architecture.fold, width // architecture.fold, architecture.fold
        )
        starts = range(0, slice_count - 2 * architecture.context_size, architecture.group_size)
        outputs = [
            self._session.run(None, {"slices": pixel_blocks[start : start + architecture.window_size]})
            for start in starts
        ]
        logits, *embeddings = outputs[0] if len(outputs) == 1 else map(np.concatenate, zip(*outputs, strict=True))
        no_embeddings = np.empty((len(starts), pixel_blocks.shape[1], pixel_blocks.shape[3], 0), np.uint8)
        return logits.reshape(-1, height, width), embeddings[0] if embeddings else no_embeddings
