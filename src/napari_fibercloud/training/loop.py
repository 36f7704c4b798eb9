"""The training loop of every network, with validation, checkpoints and a divergence check."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from ..core.errors import FibercloudError
from ..core.jobs import Job, Progress, TrainingStep
from ..io.checkpoints import load_checkpoint, save_checkpoint

CHECKPOINT_INTERVAL_SECONDS = 20  # bounds the work that a killed process loses
VALIDATION_COUNT = 17  # one per epoch of the paper


class TrainingDivergedError(FibercloudError):
    """A loss or a prediction is not finite."""


@dataclass(frozen=True)
class Checkpoint:
    """The file that holds a run's state. A run resumes only from a file with the same `job_id`."""

    path: Path
    job_id: str


@dataclass(frozen=True)
class Validation:
    """The evaluation that runs `VALIDATION_COUNT` times, and selects the final weights."""

    # Maps a step to the validation loss, and to a training loss that replaces the batches' mean unless it is None.
    compute_losses: Callable[[int], tuple[float, float | None]]
    warmup_step_count: int = 0  # losses up to this step are not comparable with later ones


@dataclass
class _TrainingState:
    """Everything that a checkpoint stores. Of the optimizer's state, that is the momentum buffers."""

    parameters: Mapping[str, torch.Tensor]
    optimizer: torch.optim.Optimizer
    best_parameters: dict[str, torch.Tensor] = field(default_factory=dict)
    step: int = 0
    loss_curve: list[tuple[int, float, float]] = field(default_factory=list)

    def store_best_parameters(self) -> None:
        self.best_parameters = {name: tensor.detach().clone() for name, tensor in self.parameters.items()}

    @torch.no_grad()
    def assign_parameters(self, values: Mapping[str, torch.Tensor], prefix: str = "") -> None:
        for name, tensor in self.parameters.items():
            tensor.copy_(values[prefix + name])

    def save_to(self, checkpoint: Checkpoint) -> None:
        tensors = {f"now/{name}": tensor for name, tensor in self.parameters.items()}
        tensors |= {f"best/{name}": tensor for name, tensor in self.best_parameters.items()}
        for name, parameter in self.parameters.items():
            if optimizer_state := self.optimizer.state.get(parameter):
                tensors[f"momentum/{name}"] = optimizer_state["momentum_buffer"]
        save_checkpoint(checkpoint.path, checkpoint.job_id, tensors, {"step": self.step, "curve": self.loss_curve})

    def resume_from(self, checkpoint: Checkpoint) -> None:
        """Load `checkpoint` if it exists and has the same job identifier; otherwise keep the initial state."""
        self.store_best_parameters()
        if not (stored := load_checkpoint(checkpoint.path, checkpoint.job_id)):
            return
        tensors, record = stored
        self.step, self.loss_curve = record["step"], record["curve"]
        self.assign_parameters(tensors, prefix="now/")
        self.best_parameters = {name: tensors[f"best/{name}"] for name in self.parameters}
        for name, parameter in self.parameters.items():
            if (momentum := tensors.get(f"momentum/{name}")) is not None:
                self.optimizer.state[parameter]["momentum_buffer"] = torch.empty_like(parameter).copy_(momentum)

    def record_validation(self, validation: Validation, batch_losses: list[float]) -> None:
        """Append a row to the loss curve, and store the parameters if their validation loss is the minimum."""
        validation_loss, training_loss = validation.compute_losses(self.step)
        comparable_losses = [loss for step, _, loss in self.loss_curve if step > validation.warmup_step_count]
        if validation_loss < min(comparable_losses, default=math.inf):
            self.store_best_parameters()
        if training_loss is None:
            training_loss = float(np.mean(batch_losses))
        self.loss_curve.append((self.step, training_loss, validation_loss))


def run_training[Batch](
    parameters: Mapping[str, torch.Tensor],
    optimizer: torch.optim.Optimizer,
    batch_sampler: Iterable[Batch],
    compute_loss: Callable[[Batch, int], torch.Tensor],
    step_count: int,
    *,
    learning_rate_schedule: Callable[[int], float] | None = None,
    validation: Validation | None = None,
    checkpoint: Checkpoint | None = None,
    divergence_advice: str = "Retry with another seed.",
) -> Job[None]:
    """Minimize `compute_loss` over `parameters` in place. Each step yields `TrainingStep`, then `Progress`.

    Parameters
    ----------
    parameters : Mapping[str, torch.Tensor]
        The tensors that training changes, including buffers, by their names in the checkpoint.
    optimizer : torch.optim.Optimizer
        With a `checkpoint`, its only state must be momentum buffers.
    batch_sampler : Iterable
        Yields the indices or the seed of each batch, not its data: a resumed run skips the completed ones.
    compute_loss : Callable
        Maps an element of `batch_sampler` and the step to a scalar loss. Steps count from 1 to `step_count`.
    learning_rate_schedule : Callable, optional
        Maps the step to the learning rate. Default: the optimizer's constant rate.
    validation : Validation, optional
        If given, the run ends with the parameters that had the minimum validation loss.
    checkpoint : Checkpoint, optional
        Loaded at the start; saved periodically, at the last step and on cancellation. The caller deletes it.
    divergence_advice : str
        Ends the message of the `TrainingDivergedError` that a non-finite loss raises.
    """

    def run_step(batch: Batch, step: int) -> float:
        optimizer.zero_grad()
        with torch.enable_grad():
            loss = compute_loss(batch, step)
            loss.backward()
        if learning_rate_schedule:
            for parameter_group in optimizer.param_groups:
                parameter_group["lr"] = learning_rate_schedule(step)
        if math.isfinite(loss_value := loss.item()):
            optimizer.step()
        return loss_value

    yield from run_steps(
        parameters,
        optimizer,
        batch_sampler,
        run_step,
        step_count,
        validation=validation,
        checkpoint=checkpoint,
        divergence_advice=divergence_advice,
    )


def run_steps[Batch](
    parameters: Mapping[str, torch.Tensor],
    optimizer: torch.optim.Optimizer,
    batch_sampler: Iterable[Batch],
    run_step: Callable[[Batch, int], float],
    step_count: int,
    *,
    validation: Validation | None = None,
    checkpoint: Checkpoint | None = None,
    divergence_advice: str = "Retry with another seed.",
) -> Job[None]:
    """As `run_training`, for a `run_step` that updates the parameters itself and returns the loss."""
    state = _TrainingState(parameters, optimizer)
    if checkpoint:
        state.resume_from(checkpoint)
    start_step = state.step
    start_time = last_save_time = time.monotonic()
    batch_losses = []
    for step, batch in enumerate(islice(batch_sampler, start_step, step_count), start_step + 1):
        if not math.isfinite(loss_value := run_step(batch, step)):
            raise TrainingDivergedError(f"Training diverged: loss={loss_value} at step {step}. {divergence_advice}")
        state.step = step
        batch_losses.append(loss_value)

        if validation and step * VALIDATION_COUNT // step_count > (step - 1) * VALIDATION_COUNT // step_count:
            state.record_validation(validation, batch_losses)
            batch_losses.clear()
        if checkpoint and (step == step_count or time.monotonic() - last_save_time > CHECKPOINT_INTERVAL_SECONDS):
            state.save_to(checkpoint)
            last_save_time = time.monotonic()
        seconds_per_step = (time.monotonic() - start_time) / (step - start_step)
        try:
            yield TrainingStep(step, step_count, tuple(state.loss_curve), seconds_per_step * (step_count - step))
            yield Progress(step, step_count)
        except GeneratorExit:
            if checkpoint:
                state.save_to(checkpoint)
            raise
    if validation:
        state.assign_parameters(state.best_parameters)
