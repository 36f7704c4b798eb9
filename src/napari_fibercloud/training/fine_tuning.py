"""Trains a model on a user's annotated dataset, and scores it against the base model."""

import copy
import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ..annotation.agreement import PAIR_COUNT_LENGTH, compute_tolerant_f, count_pairs
from ..annotation.scores import THRESHOLDS, ZERO_COUNTS, ScoreCounts, count_matches
from ..core.diagnostics import Diagnostic, DiagnosticCode, create_diagnostic, render_notes
from ..core.errors import FibercloudError
from ..core.jobs import Job, Progress, scale_progress
from ..core.settings import TrainingSettings
from ..depth.refiner import select_logit_branch
from ..inference.detector import Detector
from ..inference.torch_backend import TorchBackend
from ..io.atomic import validate_output_path
from ..io.checkpoints import get_checkpoint_path
from ..io.dataset import ADJUDICATED_KEY, Dataset
from ..io.models import SHIPPED_MODEL_PATH, load_model, save_model
from ..io.recent import add_recent_model
from ..network.architecture import COMPACT, TABLE_1, Architecture
from ..network.midn import Midn
from ..network.model import Model
from ..numerics.devices import get_cuda_install_hint, resolve_device
from ..workflows.datasets import compute_item_consensus
from ..workflows.evaluate import predict_item
from .dataset_sampler import DatasetSampler
from .dataset_split import DatasetSplit, split_dataset
from .midn_training import FEATURE_STEP_FRACTION, Schedule, train_network
from .quantization import quantize_model
from .replay import REPLAY_SCENE_SHAPE, ReplaySampler
from .samples import DistillationSample, SampleBatch, TrainingSample
from .scene_cache import cache_scenes, get_replay_directory

# Training from scratch, as in the paper. An epoch is each item at four right angles.
PAPER_EPOCH_COUNT, PAPER_LEARNING_RATE, PAPER_ROTATION_COUNT = 17, 1e-5, 4

# Empirical, on simulated annotations.
MIN_STEPS_PER_EPOCH = 200
CROP_SIZE_PX, DATASET_SAMPLES_PER_BATCH, REPLAY_SAMPLES_PER_BATCH = 96, 10, 6  # replay samples are simulated
VALIDATION_BATCH_COUNT, VALIDATION_BATCH_SIZE = 6, 16
CALIBRATION_BATCH_COUNT = 4  # training batches that calibrate the quantization
FINE_TUNING_STEP_COUNT, FINE_TUNING_LEARNING_RATE = 1000, 4e-4
DISTILLATION_WEIGHT = 1.3  # loss weight of a replayed pixel relative to an annotated one
PRIOR_THRESHOLD = 0.25  # below the shipped model's: painted lines yield lower confidences than exact labels
MIN_PRIOR_WEIGHT = 0.1  # penalty on F per unit of distance from PRIOR_THRESHOLD
PRIOR_STRENGTH_EDGE_PIXELS = 1000  # with fewer validation edge pixels, PRIOR_THRESHOLD dominates
MIN_F_IMPROVEMENT = 0.01  # a smaller gain is within the noise of a few slices

REPLAY_SEED = 1  # fixed, so that all runs share the cached scenes


@dataclass(frozen=True)
class TrainingResult:
    """Tolerant F of the base model and the trained model on held-out annotations."""

    f_before: float
    f_after: float
    f_between_observers: float | None
    holdout_description: str
    model_path: Path
    read_errors: tuple[str, ...]
    curves: dict[str, np.ndarray] = field(repr=False)
    diagnostics: tuple[Diagnostic, ...] = ()

    @property
    def is_improved(self) -> bool:
        """Whether F rose by more than `MIN_F_IMPROVEMENT`."""
        return self.f_after > self.f_before + MIN_F_IMPROVEMENT

    def to_summary(self) -> dict[str, Any]:
        """Return the result as JSON-compatible values."""
        scores = {"f_before": self.f_before, "f_after": self.f_after, "f_between_observers": self.f_between_observers}
        return scores | {"improved": self.is_improved, "model": str(self.model_path), "damaged": list(self.read_errors)}

    def __str__(self) -> str:
        scores = f"{self.f_before:.3f} before, {self.f_after:.3f} after"
        lines = [f"Tolerant F on held-out labels ({self.holdout_description}): {scores}."]
        if self.f_between_observers is not None:
            lines.append(f"The observers agree with each other at {self.f_between_observers:.3f} there.")
        lines.append(
            "The new model is better." if self.is_improved else "The new model is no better; keep the one you had."
        )
        return "\n".join([*lines, *render_notes(self.diagnostics), *self.read_errors, f"Wrote {self.model_path.name}."])


class _HoldoutCounts(NamedTuple):
    """Match counts on the held-out items."""

    validation: ScoreCounts  # of the trained model
    test_before: ScoreCounts
    test_after: ScoreCounts
    observer_pairs: np.ndarray  # from `count_pairs`, on the test partition


def train_model(
    dataset_directory: Path, output_path: Path, settings: TrainingSettings, *, overwrite: bool = False
) -> Job[TrainingResult]:
    """Train on a dataset and write the model to `output_path`. Repeating the call resumes an interrupted run."""
    dataset = Dataset(dataset_directory)
    if output_path.resolve() == (settings.model or SHIPPED_MODEL_PATH).resolve():
        raise FibercloudError(
            f"{output_path} is the model to start from, and the new one may be worse; choose another name."
        )
    validate_output_path(output_path, overwrite=overwrite)
    split, device, base_model = split_dataset(dataset), resolve_device(settings.device), load_model(settings.model)
    is_fine_tuning = settings.start == "fine-tune"
    torch.manual_seed(settings.seed)
    if is_fine_tuning:
        network = copy.deepcopy(base_model.network).to(device)
    else:
        network = Midn(COMPACT if settings.start == "compact" else TABLE_1).to(device)
    teacher = TorchBackend(base_model.network, device) if is_fine_tuning else None

    scene_paths = yield from cache_scenes(get_replay_directory(), REPLAY_SEED, settings.simulated, REPLAY_SCENE_SHAPE)
    training_sampler = DatasetSampler(dataset, split.training)
    sample_batch = _create_batch_sampler(training_sampler, network.architecture, scene_paths, teacher)
    rng = np.random.default_rng(settings.seed)
    validation_batches = _draw_fixed_batches(DatasetSampler(dataset, split.validation), network.architecture, rng)
    # The plotted training loss covers only annotated pixels, so it is comparable with the validation loss.
    probe_batches = _draw_fixed_batches(training_sampler, network.architecture, rng)
    schedule = _create_schedule(settings, len(split.training.items))
    step_count, checkpoint_path = schedule.step_count, get_checkpoint_path(output_path)
    data_description = f"{base_model.name} {settings.simulated} {_hash_split(split)}"
    training_job = train_network(
        network, sample_batch, validation_batches, schedule, checkpoint_path, data_description, probe_batches
    )
    yield from scale_progress(training_job, 0, step_count, step_count + 1)

    # A refiner's intensity branch is valid only for simulated imaging modes.
    model = Model.from_network(network, refiner=select_logit_branch(base_model.refiner) if is_fine_tuning else {})
    if is_fine_tuning and base_model.onnx_graph:  # the paper's loss gives logits beyond the graph's range
        windows = [sample.window for _ in range(CALIBRATION_BATCH_COUNT) for sample in sample_batch(rng)]
        model = quantize_model(model, np.stack(windows))
    scoring_job = _score_holdout(dataset, split, Detector(base_model, device), Detector(model, device))
    counts = yield from scale_progress(scoring_job, step_count, step_count + 1, step_count + 1)

    threshold = _select_threshold(counts.validation, use_prior=is_fine_tuning)
    method = f"Fine-tuned from {base_model.name}" if is_fine_tuning else f"Trained from scratch ({settings.start})"
    origin = (
        f"{method} on {len(split.training.items)} marked slices, for {step_count} steps, with seed {settings.seed}."
    )
    save_model(replace(model, threshold=threshold, origin=origin), output_path, overwrite=overwrite)
    checkpoint_path.unlink(missing_ok=True)
    add_recent_model(output_path)
    gpu_hint = get_cuda_install_hint() if settings.device == "auto" else None
    return TrainingResult(
        f_before=counts.test_before.interpolate_f(base_model.threshold),
        f_after=counts.test_after.interpolate_f(threshold),
        f_between_observers=compute_tolerant_f(counts.observer_pairs),
        holdout_description=split.holdout_description,
        model_path=output_path,
        read_errors=tuple(dataset.read_errors),
        curves={"before": counts.test_before.compute_curve(), "after": counts.test_after.compute_curve()},
        diagnostics=(create_diagnostic(DiagnosticCode.GPU_UNUSED, hint=gpu_hint),) if gpu_hint else (),
    )


def _create_batch_sampler(
    dataset_sampler: DatasetSampler, architecture: Architecture, scene_paths: list[Path], teacher: TorchBackend | None
) -> Callable[[np.random.Generator], SampleBatch]:
    """Return a function that draws a batch of replayed and annotated samples.

    The predictions of `teacher`, if any, replace the replayed targets: the true labels of a few scenes would be
    overfitted.
    """
    replay_sampler = ReplaySampler(scene_paths) if scene_paths else None

    def sample_batch(rng: np.random.Generator) -> SampleBatch:
        replayed = (
            replay_sampler.draw_samples(architecture, REPLAY_SAMPLES_PER_BATCH, CROP_SIZE_PX, rng)
            if replay_sampler
            else []
        )
        annotated = [
            dataset_sampler.draw_sample(architecture, CROP_SIZE_PX, rng) for _ in range(DATASET_SAMPLES_PER_BATCH)
        ]
        if not (teacher and replayed):
            return [*replayed, *annotated]
        targets, embeddings = teacher.predict_windows(np.stack([sample.window for sample in replayed]))
        distilled = [
            DistillationSample(sample.window, target, sample.weight * DISTILLATION_WEIGHT, embedding)
            for sample, target, embedding in zip(replayed, targets, embeddings, strict=True)
        ]
        return [*distilled, *annotated]

    return sample_batch


def _draw_fixed_batches(
    sampler: DatasetSampler, architecture: Architecture, rng: np.random.Generator
) -> list[list[TrainingSample]]:
    return [
        [sampler.draw_sample(architecture, CROP_SIZE_PX, rng) for _ in range(VALIDATION_BATCH_SIZE)]
        for _ in range(VALIDATION_BATCH_COUNT)
    ]


def _create_schedule(settings: TrainingSettings, item_count: int) -> Schedule:
    if settings.start == "fine-tune":
        return Schedule(settings.steps or FINE_TUNING_STEP_COUNT, 0, FINE_TUNING_LEARNING_RATE, seed=settings.seed)
    steps_per_epoch = max(PAPER_ROTATION_COUNT * item_count // DATASET_SAMPLES_PER_BATCH, MIN_STEPS_PER_EPOCH)
    step_count = settings.steps or PAPER_EPOCH_COUNT * steps_per_epoch
    feature_step_count = int(step_count * FEATURE_STEP_FRACTION)
    return Schedule(step_count, feature_step_count, PAPER_LEARNING_RATE, use_paper_method=True, seed=settings.seed)


def _score_holdout(
    dataset: Dataset, split: DatasetSplit, base_detector: Detector, trained_detector: Detector
) -> Job[_HoldoutCounts]:
    validation_counts = base_counts = trained_counts = ZERO_COUNTS
    pair_counts = np.zeros(PAIR_COUNT_LENGTH)
    for done, item in enumerate(split.test.items):
        with dataset.collect_errors():
            if annotations := dataset.read_usable_annotations(item):
                slices, test_mask = dataset.read_slices(item), split.test.build_mask(item)
                consensus = compute_item_consensus(item, annotations)
                prediction = predict_item(trained_detector, item, slices)
                validation_counts += count_matches(*prediction, consensus, split.validation.build_mask(item))
                trained_counts += count_matches(*prediction, consensus, test_mask)
                base_counts += count_matches(*predict_item(base_detector, item, slices), consensus, test_mask)
                observer_annotations = [annotation for key, annotation in annotations.items() if key != ADJUDICATED_KEY]
                pair_counts += count_pairs(observer_annotations, consensus.tolerance, test_mask)
        yield Progress(done, len(split.test.items))
    return _HoldoutCounts(validation_counts, base_counts, trained_counts, pair_counts)


def _select_threshold(counts: ScoreCounts, *, use_prior: bool) -> float:
    """Return the confidence threshold with the maximum F.

    `use_prior` penalizes the distance from `PRIOR_THRESHOLD`, which suits other samples too; more so with few labels.
    """
    _, _, f_scores = counts.compute_curve().T
    if use_prior:
        prior_weight = MIN_PRIOR_WEIGHT + PRIOR_STRENGTH_EDGE_PIXELS / max(counts.label_count, 1)
        f_scores = f_scores - prior_weight * np.abs(THRESHOLDS - PRIOR_THRESHOLD)
    return float(THRESHOLDS[f_scores.argmax()])


def _hash_split(split: DatasetSplit) -> str:
    """Return a digest of `split`, so that a run never resumes with its training data now held out."""
    description = [
        ([item.name for item in partition.items], partition.row_range, partition.column_range)
        for partition in (split.training, split.test)
    ]
    return hashlib.sha256(repr(description).encode()).hexdigest()
