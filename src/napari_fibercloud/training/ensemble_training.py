"""Trains the ensemble of Patel et al. on refocused planes."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from ..core.errors import FibercloudError
from ..core.jobs import Job, Progress, map_events, scale_progress
from ..core.requests import ReconstructionRequest
from ..core.settings import EnsembleTrainingSettings
from ..io.atomic import validate_output_path
from ..io.checkpoints import get_checkpoint_path, load_checkpoint, save_checkpoint
from ..io.ensembles import EnsembleMetadata, encode_ensemble_metadata, save_ensemble
from ..io.inputs import open_views
from ..io.read_errors import import_optional
from ..lightfield.ensemble import (
    HIDDEN_UNITS,
    MEMBER_COUNT,
    build_dense_network,
    choose_input_binning,
    predict_focus_masks,
    preprocess_planes,
)
from ..numerics.devices import resolve_device
from ..numerics.filters import bin_pixels
from ..workflows.refocus import Refocuser, load_views
from .ensemble_targets import SIMULATED_SCENE_COUNT, iter_training_scenes
from .loop import Checkpoint, TrainingDivergedError, run_training

MASK_THRESHOLD = 0.5  # binarizes predicted and target masks for the IoU

# The hyperparameter search; empirical.
MAX_SEARCH_EPOCHS, MAX_RANDOM_TRIAL_COUNT = 10, 5
SEARCH_LEARNING_RATE_RANGE, SEARCH_BATCH_SIZE_RANGE = (1e-5, 1e-2), (1, 32)
SEARCH_MAX_WIDTH_DIVISOR = 8  # hidden widths range from `HIDDEN_UNITS` over this up to `HIDDEN_UNITS`
SEARCH_HOLDOUT_STRIDE_PLANES = 4
MAX_TRIAL_ERROR = 1.0  # mean squared error; also the score of a trial that diverges


class EnsembleHyperparameters(NamedTuple):
    """The hyperparameters of the paper's Table 1."""

    hidden_widths: tuple[int, ...]
    learning_rate: float
    batch_size: int
    epoch_count: int

    def count_steps(self, plane_count: int) -> int:
        """Return the number of optimizer steps that one member takes on `plane_count` planes."""
        return self.epoch_count * math.ceil(plane_count / self.batch_size)


@dataclass(frozen=True)
class EnsembleTrainingResult:
    """A trained ensemble's metadata, hyperparameters and training score."""

    metadata: EnsembleMetadata
    hyperparameters: EnsembleHyperparameters
    training_iou: float  # of the predicted and target masks, on the training planes

    def to_summary(self) -> dict[str, Any]:
        """Return the result as JSON-compatible values."""
        return {
            **encode_ensemble_metadata(self.metadata),
            "view_size": list(self.metadata.view_shape),
            "input_size": list(self.metadata.input_shape),
            "rate": self.hyperparameters.learning_rate,
            "batch": self.hyperparameters.batch_size,
            "epochs": self.hyperparameters.epoch_count,
            "training_iou": self.training_iou,
        }

    def __str__(self) -> str:
        return (
            f"{self.metadata.origin} Its masks match those targets with an IoU of {self.training_iou:.2f}; "
            "that does not predict its accuracy on another scene."
        )


def validate_ensemble_training(settings: EnsembleTrainingSettings, output_path: Path, *, overwrite: bool) -> None:
    """Raise `FibercloudError` if `output_path` is not writable, or `settings` need a missing file or package."""
    validate_output_path(output_path, overwrite=overwrite)
    if settings.targets == "masks" and not settings.masks:
        raise FibercloudError("targets=masks requires the masks option: a TIFF that marks what is in focus.")
    if settings.trials:
        import_optional("optuna", "search", "The search")


def load_and_train_ensemble(
    input_source: Any,
    request: ReconstructionRequest,
    settings: EnsembleTrainingSettings,
    output_path: Path,
    *,
    overwrite: bool = False,
) -> Job[EnsembleTrainingResult]:
    """Validate the output, open and load the views as `request` specifies, then continue as `train_ensemble`."""
    validate_ensemble_training(settings, output_path, overwrite=overwrite)
    grid = open_views(input_source, request.input)
    refocuser = yield from load_views(grid, request.refocus, request.reconstruction.device)
    return (yield from train_ensemble(refocuser, settings, output_path, overwrite=overwrite))


def train_ensemble(
    refocuser: Refocuser, settings: EnsembleTrainingSettings, output_path: Path, *, overwrite: bool = False
) -> Job[EnsembleTrainingResult]:
    """Build the targets, search hyperparameters if requested, and train each member on a bootstrap sample of planes.

    Repeating the call resumes an interrupted run after its last completed member.
    """
    validate_ensemble_training(settings, output_path, overwrite=overwrite)
    light_field, polarity = refocuser.statistics.light_field, refocuser.settings.otsu
    target_source = "masks" if settings.masks else settings.targets
    binning = choose_input_binning(light_field.size, settings.plane_pixels)
    scene_planes, scene_masks = [], []
    for gray_planes, focus_masks in iter_training_scenes(refocuser, target_source, settings.masks):
        scene_planes.append(preprocess_planes(gray_planes, binning, polarity))
        scene_masks.append(bin_pixels(torch.from_numpy(focus_masks).float(), binning))
        yield Progress(len(scene_planes), SIMULATED_SCENE_COUNT)
    device = resolve_device(refocuser.requested_device)
    planes, target_masks = (torch.cat(tensors).to(device) for tensors in (scene_planes, scene_masks))
    if not target_masks.any():
        raise FibercloudError(
            f"The targets from {target_source} mark nothing as in focus, so there is nothing to train on."
        )

    hyperparameters = EnsembleHyperparameters(HIDDEN_UNITS, settings.rate, settings.batch, settings.epochs)
    if settings.trials:
        hyperparameters = yield from _search_hyperparameters(planes, target_masks, settings.epochs, settings.trials)
    job_id = _hash_training_job(planes, target_masks, hyperparameters)
    checkpoints = [
        Checkpoint(get_checkpoint_path(output_path.with_name(f"{output_path.name}.member{member_index}")), job_id)
        for member_index in range(MEMBER_COUNT)
    ]
    members, mean_prediction = [], torch.zeros_like(target_masks)
    step_count = hyperparameters.count_steps(len(planes))
    for member_index, checkpoint in enumerate(checkpoints):
        member_job = _load_or_train_member(planes, target_masks, hyperparameters, member_index, checkpoint)
        start_step = member_index * step_count
        weights, prediction = yield from scale_progress(
            member_job, start_step, start_step + step_count, MEMBER_COUNT * step_count
        )
        members.append(weights)
        mean_prediction += prediction / MEMBER_COUNT

    source_name = "simulated scenes" if target_source == "simulation" else refocuser.grid.name
    metadata = EnsembleMetadata(
        view_shape=refocuser.grid.shape[1:],
        input_shape=planes.shape[1:],
        binning=binning,
        hidden_widths=hyperparameters.hidden_widths,
        member_count=MEMBER_COUNT,
        otsu=polarity,
        targets=target_source,
        origin=f"Trained on {len(planes)} planes of {source_name}, with targets from {target_source}.",
    )
    save_ensemble(metadata, members, output_path, overwrite=overwrite)
    for checkpoint in checkpoints:
        checkpoint.path.unlink(missing_ok=True)
    predicted_mask, true_mask = mean_prediction > MASK_THRESHOLD, target_masks > MASK_THRESHOLD
    training_iou = float((predicted_mask & true_mask).sum() / (predicted_mask | true_mask).sum().clamp(min=1))
    return EnsembleTrainingResult(metadata, hyperparameters, training_iou)


def _hash_training_job(
    planes: torch.Tensor, target_masks: torch.Tensor, hyperparameters: EnsembleHyperparameters
) -> str:
    digest = hashlib.sha256(repr((tuple(planes.shape), *hyperparameters)).encode())
    for tensor in (planes, target_masks):
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()


def _load_or_train_member(
    planes: torch.Tensor,
    target_masks: torch.Tensor,
    hyperparameters: EnsembleHyperparameters,
    member_index: int,
    checkpoint: Checkpoint,
) -> Job[tuple[dict[str, torch.Tensor], torch.Tensor]]:
    """Return one member's float16 weights, and its prediction (plane, y, x) for `planes`.

    Only a completed member is checkpointed: with Adam's moments, the state of the paper's network is 1.3 GB.
    """
    network = _create_network(planes, hyperparameters, seed=member_index)
    if stored := load_checkpoint(checkpoint.path, checkpoint.job_id):
        weights, _ = stored
        network.load_state_dict(weights)
        return weights, predict_focus_masks([network], planes)
    bootstrap_indices = np.random.default_rng(member_index).integers(len(planes), size=len(planes))
    prediction = yield from _fit_and_predict(
        network, planes[bootstrap_indices], target_masks[bootstrap_indices], hyperparameters, planes
    )
    weights = {name: tensor.half().cpu() for name, tensor in network.state_dict().items()}
    step_count = hyperparameters.count_steps(len(planes))
    save_checkpoint(checkpoint.path, checkpoint.job_id, weights, {"step": step_count, "curve": []})
    return weights, prediction


def _create_network(planes: torch.Tensor, hyperparameters: EnsembleHyperparameters, seed: int) -> nn.Module:
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        return build_dense_network(planes[0].numel(), hyperparameters.hidden_widths).to(planes.device)


def _iter_batch_indices(plane_count: int, batch_size: int) -> Iterator[torch.Tensor]:
    generator = torch.Generator().manual_seed(0)
    while True:
        yield from torch.randperm(plane_count, generator=generator).split(batch_size)


def _fit_and_predict(
    network: nn.Module,
    planes: torch.Tensor,
    target_masks: torch.Tensor,
    hyperparameters: EnsembleHyperparameters,
    test_planes: torch.Tensor,
) -> Job[torch.Tensor]:
    """Fit `network` to `target_masks` with Adam and the mean squared error; return its masks for `test_planes`."""

    def compute_loss(plane_indices: torch.Tensor, _step: int) -> torch.Tensor:
        return functional.mse_loss(network(planes[plane_indices].flatten(1)), target_masks[plane_indices].flatten(1))

    divergence_advice = f"Retry with a rate below {hyperparameters.learning_rate:g}."
    training_job = run_training(
        dict(network.named_parameters()),
        torch.optim.Adam(network.parameters(), hyperparameters.learning_rate, fused=planes.device.type != "mps"),
        _iter_batch_indices(len(planes), hyperparameters.batch_size),
        compute_loss,
        hyperparameters.count_steps(len(planes)),
        divergence_advice=divergence_advice,
    )
    # A `TrainingStep` would give the remaining time of this network alone.
    yield from map_events(training_job, lambda event: event if isinstance(event, Progress) else None)
    prediction = predict_focus_masks([network], test_planes)
    if not prediction.isfinite().all():
        raise TrainingDivergedError(f"Training diverged: the predictions are not finite. {divergence_advice}")
    return prediction


def _search_hyperparameters(
    planes: torch.Tensor, target_masks: torch.Tensor, epoch_count: int, trial_count: int
) -> Job[EnsembleHyperparameters]:
    """Minimize the squared error on held-out planes by Gaussian-process Bayesian search."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    random_trial_count = min(MAX_RANDOM_TRIAL_COUNT, trial_count // 2 + 1)
    study = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=0, n_startup_trials=random_trial_count))
    is_held_out = torch.arange(len(planes)) % SEARCH_HOLDOUT_STRIDE_PLANES == SEARCH_HOLDOUT_STRIDE_PLANES // 2
    candidates = []
    for trial_index in range(trial_count):
        trial = study.ask()
        candidate = EnsembleHyperparameters(
            hidden_widths=tuple(
                trial.suggest_int(f"units {layer_index}", width // SEARCH_MAX_WIDTH_DIVISOR, width, log=True)
                for layer_index, width in enumerate(HIDDEN_UNITS)
            ),
            learning_rate=trial.suggest_float("rate", *SEARCH_LEARNING_RATE_RANGE, log=True),
            batch_size=trial.suggest_int("batch", *SEARCH_BATCH_SIZE_RANGE, log=True),
            epoch_count=min(epoch_count, MAX_SEARCH_EPOCHS),
        )
        candidates.append(candidate)
        network = _create_network(planes, candidate, seed=0)
        trial_job = _fit_and_predict(
            network, planes[~is_held_out], target_masks[~is_held_out], candidate, planes[is_held_out]
        )
        try:
            prediction = yield from scale_progress(trial_job, trial_index, trial_index + 1, trial_count)
        except TrainingDivergedError:
            study.tell(trial, MAX_TRIAL_ERROR)
        else:
            study.tell(trial, min(float((prediction - target_masks[is_held_out]).square().mean()), MAX_TRIAL_ERROR))
    return candidates[study.best_trial.number]._replace(epoch_count=epoch_count)
