"""The project's 8-bit graph against ONNX Runtime's standard static quantization. It needs the onnxscript package."""

import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
from accuracy import Row, iter_fresh_scenes, iter_reference_stacks

from napari_fibercloud.depth.edges import collect_edges
from napari_fibercloud.inference.detector import Detector
from napari_fibercloud.io.models import load_model
from napari_fibercloud.network.model import Model
from napari_fibercloud.network.quantization_parameters import (
    EMBEDDING_QUANTIZATION,
    INTENSITY_QUANTIZATION,
    LOGIT_QUANTIZATION,
)
from napari_fibercloud.numerics.metrics import score_cloud
from napari_fibercloud.preprocessing.normalization import Normalization


def normalize_slices(slices: np.ndarray) -> np.ndarray:
    """Return `slices` on the network's intensity scale."""
    return Normalization.from_samples(slices).normalize_images(slices)


def create_standard_detector(model: Model, directory: Path) -> Detector:
    """Export `model` with torch and quantize it per channel, with 7-bit weights. Its inputs and outputs stay uint8."""
    import onnxruntime
    import torch
    from onnxruntime import quantization

    from napari_fibercloud.network.midn import fold_pixels, unfold_pixels

    architecture = model.architecture

    class ExportedNetwork(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = model.network

        def forward(self, window: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            feature_map = fold_pixels((window.float() - 128) * INTENSITY_QUANTIZATION.scale, architecture.fold)
            logits, embedding = self.network.run_all_paths(feature_map)
            logits = (logits / LOGIT_QUANTIZATION.scale + LOGIT_QUANTIZATION.zero_point + 0.5).clamp(0, 255).byte()
            embedding = (embedding / EMBEDDING_QUANTIZATION.scale + 0.5).byte().permute(0, 2, 3, 1)
            return unfold_pixels(logits, architecture.fold)[0], embedding

    windows = [
        INTENSITY_QUANTIZATION.quantize_values(normalize_slices(slices)[None, 7 : 7 + architecture.window_size])
        for category in ("dry", "fine", "reflected", "fluorescent")
        for slices, _ in iter_fresh_scenes(category, 1)
    ]
    float_path, quantized_path = directory / "float.onnx", directory / "quantized.onnx"
    sizes = {axis: architecture.stride * torch.export.Dim(f"size_{axis}", min=2, max=512) for axis in (2, 3)}
    torch.onnx.export(
        ExportedNetwork().eval(), (torch.from_numpy(windows[0]),), float_path, dynamic_shapes=(sizes,), verbose=False
    )
    feeds = iter({"window": window} for window in windows)
    quantization.quantize_static(
        float_path,
        quantized_path,
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
    )
    detector = Detector(model, "cpu")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(quantized_path, options)

    def predict_tile(tile: np.ndarray) -> tuple[np.ndarray, ...]:
        starts = range(0, len(tile) - 2 * architecture.context_size, architecture.group_size)
        outputs = [
            session.run(None, {"window": tile[None, start : start + architecture.window_size]}) for start in starts
        ]
        return tuple(map(np.concatenate, zip(*outputs, strict=True)))

    detector.backend.predict_tile = predict_tile
    return detector


def compare_quantizations(bench_directory: Path) -> Iterator[Row]:
    """Accuracy on the reference stacks, and the CPU seconds of MIDN alone for 100 slices of 768 x 1024."""
    yield "Graph", "F", "Depth error", "CPU seconds"
    model = load_model()
    with TemporaryDirectory() as name:
        detectors = {"Ours": Detector(model, "cpu"), "Standard": create_standard_detector(model, Path(name))}
    tile = np.random.default_rng(0).integers(0, 255, (model.architecture.window_size, 768, 1024), np.uint8)
    for label, detector in detectors.items():
        scores, durations = [], []
        for _, slices, edges in iter_reference_stacks(bench_directory):
            candidates = collect_edges(normalize_slices(slices), detector).candidates
            scores.append(score_cloud(candidates[candidates[:, 3] >= model.threshold, :3], edges))
            start_time = time.process_time()
            detector.backend.predict_tile(tile)
            durations.append(time.process_time() - start_time)
        yield label, *np.mean(scores, axis=0)[[0, 3]], min(durations) * 100 / model.architecture.group_size
