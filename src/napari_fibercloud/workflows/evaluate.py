"""Scores a model against a dataset's annotations or a simulated stack's ground truth."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..annotation.scores import THRESHOLDS, ZERO_COUNTS, count_matches
from ..core.annotations import NEIGHBOR_SLICE_COUNT, DatasetItem
from ..core.cloud import CONFIDENCE_COLUMN, YX_COLUMNS, Z_COLUMN, ZYX_COLUMNS
from ..core.errors import FibercloudError
from ..core.jobs import Job, Progress
from ..core.settings import ReconstructionSettings, SelectionSettings
from ..depth.edges import collect_edges, upsample_edge_points
from ..inference.detector import Detector, limit_model_device_request
from ..io.dataset import Dataset
from ..io.images import read_stack
from ..io.models import load_model
from ..io.truths import load_true_edges
from ..network.model import Model
from ..network.quantization_parameters import to_probabilities
from ..numerics.arrays import to_numpy
from ..numerics.devices import resolve_device
from ..numerics.filters import bin_pixels, upsample_linear
from ..numerics.metrics import compute_smoothness, score_cloud
from ..preprocessing.normalization import Normalization
from .datasets import compute_item_consensus, require_annotated_items
from .reconstruct import reconstruct_stack

# Distances along z from an item's annotated slice, in working slices.
MAX_CANDIDATE_DISTANCE_SLICES = 1.5  # covers annotation.scores.RECALL_TOLERANCE_SLICES
MAX_PROPOSAL_DISTANCE_SLICES = 0.75  # includes edges midway between two slices
METRIC_LABELS = {
    "tolerant_f": "Tolerant F",
    "strict_f": "Strict F",
    "mae": "MAE (0 to 1)",
    "mae_of_nothing": "MAE of answering nothing",
    "f": "F",
    "depth_error": "Depth error (slices)",
    "density": "Points a pixel of edge",
    "s2": "S² (slices²)",
}


@dataclass(frozen=True)
class EvaluationResult:
    """A model's scores."""

    metrics: dict[str, Any]  # JSON-compatible
    curves: dict[str, np.ndarray]  # by label: one row per threshold, starting with precision and recall

    def __str__(self) -> str:
        lines = [
            f"{METRIC_LABELS.get(key, key.capitalize())}: {value:.4g}"
            for key, value in self.metrics.items()
            if isinstance(value, float | int)
        ]
        return "\n".join([*lines, *self.metrics.get("damaged", ())])


def normalize_item_slices(item: DatasetItem, slices: np.ndarray) -> np.ndarray:
    """Normalize and bin an item's stored `slices` (z, y, x) into network input."""
    return bin_pixels(Normalization(item.center, item.gain).normalize_images(slices), item.binning_zyx[1])


def predict_item(detector: Detector, item: DatasetItem, slices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the candidates (n, 4) near an item's annotated slice, and the edge probability (y, x) on that slice.

    The candidates' columns are z in working slices from the annotated one, y and x in item pixels, and confidence.
    """
    binning = item.binning_zyx[1]
    detections = collect_edges(normalize_item_slices(item, slices), detector)
    candidates, logits = detections.candidates.astype(np.float64), detections.logits
    candidates[:, Z_COLUMN] -= NEIGHBOR_SLICE_COUNT
    is_near = np.abs(candidates[:, Z_COLUMN]) <= MAX_CANDIDATE_DISTANCE_SLICES
    candidates = upsample_edge_points(candidates[is_near], binning).astype(np.float64)
    candidates[:, YX_COLUMNS] = candidates[:, YX_COLUMNS] * binning + (binning - 1) / 2
    return candidates, upsample_linear(to_probabilities(to_numpy(logits[NEIGHBOR_SLICE_COUNT])), binning, item.shape)


def _create_detector(model: Model, requested_device: str, items: Sequence[DatasetItem]) -> Detector:
    voxel_count = (2 * NEIGHBOR_SLICE_COUNT + 1) * sum(math.prod(item.shape) for item in items)
    return Detector(model, resolve_device(limit_model_device_request(requested_device, model, voxel_count)))


def propose_edges(dataset: Dataset, item: DatasetItem, model_path: Path | None = None) -> np.ndarray:
    """Return the edge points (n, 2), as (y, x) in pixels, that a model detects on an item's annotated slice."""
    model = load_model(model_path)
    candidates, _ = predict_item(_create_detector(model, "auto", [item]), item, dataset.read_slices(item))
    is_near = np.abs(candidates[:, Z_COLUMN]) < MAX_PROPOSAL_DISTANCE_SLICES
    return candidates[is_near & (candidates[:, CONFIDENCE_COLUMN] >= model.threshold), YX_COLUMNS]


def evaluate_model(target_path: Path, settings: ReconstructionSettings) -> Job[EvaluationResult]:
    """Score against a dataset, or a stack's ground truth (.npz). A stack without one gets only its smoothness."""
    if (target_path / "dataset.json").exists():
        return _evaluate_on_dataset(target_path, settings)
    return _evaluate_on_stack(target_path, settings)


def _evaluate_on_dataset(dataset_directory: Path, settings: ReconstructionSettings) -> Job[EvaluationResult]:
    allowed_names = ["model", "device", "threshold", *(["method"] if settings.method == "midn" else [])]
    settings.reject_non_default(*allowed_names, reason="to a dataset's stored slices")
    dataset, model = Dataset(dataset_directory), load_model(settings.model)
    items = require_annotated_items(dataset)
    detector = _create_detector(model, settings.device, items)
    threshold = settings.threshold or model.threshold
    match_counts, item_smoothness = ZERO_COUNTS, []
    for item_index, item in enumerate(items):
        with dataset.collect_errors():
            if annotations := dataset.read_usable_annotations(item):
                candidates, probability = predict_item(detector, item, dataset.read_slices(item))
                consensus = compute_item_consensus(item, annotations)
                match_counts += count_matches(candidates, probability, consensus, np.ones(item.shape, bool))
                points = candidates[candidates[:, CONFIDENCE_COLUMN] >= threshold, ZYX_COLUMNS]
                item_smoothness.append(compute_smoothness(points))
        yield Progress(item_index + 1, len(items))
    if not match_counts.label_count:
        raise FibercloudError(
            f"The dataset {dataset_directory} has no agreed edges in a reviewed region to compare with."
        )
    defined_smoothness = [smoothness for smoothness in item_smoothness if smoothness is not None]
    curves = {"tolerant": match_counts.compute_curve(), "strict": match_counts.compute_curve(strict=True)}
    metrics = {
        "items": len(item_smoothness),
        "threshold": threshold,
        "tolerant_f": match_counts.interpolate_f(threshold),
        "strict_f": match_counts.interpolate_f(threshold, strict=True),
        "mae": match_counts.mean_error,
        "mae_of_nothing": float(match_counts.label_count / match_counts.pixel_count),
        "s2": float(np.mean(defined_smoothness)) if defined_smoothness else None,
        "curve": _encode_curve(curves["tolerant"]),
        "damaged": list(dataset.read_errors),
    }
    return EvaluationResult(metrics, curves)


def _evaluate_on_stack(stack_path: Path, settings: ReconstructionSettings) -> Job[EvaluationResult]:
    stack = read_stack(stack_path, SelectionSettings())
    has_truth = stack_path.is_file() and stack_path.with_suffix(".npz").exists()
    true_edges = load_true_edges(stack_path.with_suffix(".npz")) if has_truth else None
    cloud = (yield from reconstruct_stack(stack, settings)).cloud
    metrics: dict[str, Any] = {"points": len(cloud), "threshold": cloud.threshold, "s2": compute_smoothness(cloud.zyx)}
    if true_edges is None:
        return EvaluationResult(metrics, {})
    score = score_cloud(cloud.zyx, true_edges)
    score_record = {
        "f": score.f,
        "precision": score.precision,
        "recall": score.recall,
        "depth_error": score.depth_error,
        "density": score.density,
    }
    metrics |= {key: None if np.isnan(value) else value for key, value in score_record.items()}
    curve_scores = [score_cloud(cloud.with_threshold(threshold).zyx, true_edges) for threshold in THRESHOLDS]
    curve = np.array([(curve_score.precision, curve_score.recall) for curve_score in curve_scores])
    return EvaluationResult(metrics | {"curve": _encode_curve(curve)}, {"truth": curve})


def _encode_curve(curve: np.ndarray) -> list[dict[str, float]]:
    return [
        {"threshold": threshold, "precision": precision, "recall": recall}
        for threshold, precision, recall in np.column_stack([THRESHOLDS, curve[:, :2]]).tolist()
    ]
