"""Trains MIDN in the paper's two stages: the feature path alone, then all paths."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from ..core.jobs import Job
from ..inference.torch_backend import select_compute_dtype
from ..io.checkpoints import format_job_component
from ..io.models import encode_architecture
from ..network.architecture import Architecture
from ..network.midn import Midn
from .loop import Checkpoint, Validation, run_training
from .losses import compute_batch_loss
from .optimizers import Muon, compute_learning_rate_factor, create_paper_optimizer
from .samples import SampleBatch

FEATURE_STEP_FRACTION = 7 / 17  # of the steps, as in the paper
WEIGHT_DECAY = 0.03  # empirical


@dataclass(frozen=True)
class Schedule:
    """Step counts, learning rate and optimizer choice of one training run."""

    step_count: int
    feature_step_count: int  # initial steps that train only the feature path
    learning_rate: float
    use_paper_method: bool = False  # class-balanced loss and momentum SGD at a fixed rate; else plain loss and Muon
    seed: int = 0

    def compute_learning_rate(self, step: int) -> float:
        """Return the learning rate at `step`, which counts from 1."""
        if self.use_paper_method:
            return self.learning_rate
        return self.learning_rate * compute_learning_rate_factor(step / self.step_count)


def format_job_identifier(data_description: str, schedule: Schedule, architecture: Architecture) -> str:
    """Return the text that a checkpoint stores to identify its training run."""
    schedule_record = {
        "steps": schedule.step_count,
        "feature_steps": schedule.feature_step_count,
        "rate": schedule.learning_rate,
        "paper": schedule.use_paper_method,
        "seed": schedule.seed,
    }
    schedule_text = format_job_component("Schedule", schedule_record)
    architecture_text = format_job_component("Architecture", encode_architecture(architecture))
    return f"{data_description} {schedule_text} {architecture_text}"


def train_network(
    network: Midn,
    sample_batch: Callable[[np.random.Generator], SampleBatch],
    validation_batches: Sequence[SampleBatch],
    schedule: Schedule,
    checkpoint_path: Path,
    data_description: str,
    probe_batches: Sequence[SampleBatch] = (),
) -> Job[None]:
    """Train `network` in place, and restore the weights with the minimum loss on `validation_batches`, if any.

    An interrupted run resumes from `checkpoint_path` if `data_description` and `schedule` are unchanged. If
    `probe_batches` are given, their loss is reported as the training loss.
    """
    dtype = select_compute_dtype(next(network.parameters()).device, training=True)
    network.to(memory_format=torch.channels_last)
    if schedule.use_paper_method:
        optimizer = create_paper_optimizer(list(network.parameters()), schedule.learning_rate)
    else:
        optimizer = Muon(network.parameters(), schedule.learning_rate, WEIGHT_DECAY, dtype)

    def compute_loss(batch: SampleBatch, step: int) -> torch.Tensor:
        all_paths = step > schedule.feature_step_count
        return compute_batch_loss(network, batch, all_paths=all_paths, balanced=schedule.use_paper_method, dtype=dtype)

    def compute_training_loss(batch_seed: list[int], step: int) -> torch.Tensor:
        batch = sample_batch(np.random.default_rng(batch_seed))
        loss = compute_loss(batch, step)
        if schedule.use_paper_method:  # the paper's rate assumes the gradient of a sum over an image, not of a mean
            loss.register_hook(lambda gradient: gradient * batch[0].target.size)
        return loss

    @torch.no_grad()
    def compute_mean_loss(batches: Sequence[SampleBatch], step: int) -> float:
        return float(np.mean([compute_loss(batch, step).item() for batch in batches]))

    def compute_validation_losses(step: int) -> tuple[float, float | None]:
        network.eval()
        validation_loss = compute_mean_loss(validation_batches, step)
        probe_loss = compute_mean_loss(probe_batches, step) if probe_batches else None
        network.train()
        return validation_loss, probe_loss

    yield from run_training(
        network.state_dict(keep_vars=True),
        optimizer,
        ([schedule.seed, step] for step in range(1, schedule.step_count + 1)),
        compute_training_loss,
        schedule.step_count,
        learning_rate_schedule=schedule.compute_learning_rate,
        validation=Validation(compute_validation_losses, schedule.feature_step_count) if validation_batches else None,
        checkpoint=Checkpoint(checkpoint_path, format_job_identifier(data_description, schedule, network.architecture)),
    )
