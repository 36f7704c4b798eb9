"""Optimizers, and the learning rate schedule."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch

# The schedule, empirical: fractions of the steps, and multipliers of the peak learning rate.
WARMUP_STEP_FRACTION, DECAY_STEP_FRACTION = 0.02, 0.7
INITIAL_RATE_FACTOR, FINAL_RATE_FACTOR = 0.05, 0.005

SGD_MOMENTUM = 0.99
SGD_MAX_GRADIENT_NORM = 100  # of a loss that is summed over an image; empirical

MUON_MOMENTUM = 0.93  # Nesterov; empirical
MUON_UPDATE_RMS = 0.2  # per unit of learning rate; matches AdamW's (Liu et al. 2025)
NEWTON_SCHULZ_ITERATION_COUNT = 5  # Jordan et al. 2024, as are the coefficients
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)  # of x, x^3 and x^5


def compute_learning_rate_factor(step_fraction: float) -> float:
    """Return the warmup, constant and linear-decay multiplier at `step_fraction`, from 0 to 1."""
    warmup_factor = INITIAL_RATE_FACTOR + step_fraction / WARMUP_STEP_FRACTION
    decay_factor = (1 - step_fraction) / DECAY_STEP_FRACTION + FINAL_RATE_FACTOR
    return min(warmup_factor, 1, decay_factor)


def create_paper_optimizer(parameters: Sequence[torch.Tensor], learning_rate: float) -> torch.optim.Optimizer:
    """Return the paper's momentum SGD, with the gradient norm clipped before each step."""

    def clip_gradients(*_: object) -> None:
        torch.nn.utils.clip_grad_norm_(parameters, SGD_MAX_GRADIENT_NORM)

    optimizer = torch.optim.SGD(parameters, learning_rate, momentum=SGD_MOMENTUM)
    optimizer.register_step_pre_hook(clip_gradients)
    return optimizer


class Muon(torch.optim.Optimizer):
    """Momentum whose step is orthogonalized (Jordan et al. 2024); biases take an RMS-normalized step.

    `torch.optim.Muon` accepts no convolution kernels, and is missing before torch 2.9.
    """

    def __init__(
        self,
        parameters: Iterable[torch.Tensor] | Iterable[dict[str, Any]],
        learning_rate: float | torch.Tensor,
        weight_decay: float,
        dtype: torch.dtype,
    ) -> None:
        """A tensor as `learning_rate` can change in place after a CUDA graph has captured the step."""
        super().__init__(parameters, {"lr": learning_rate, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update every parameter that has a gradient."""
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    self._update_parameter(parameter, parameter.grad, group)

    def _update_parameter(self, parameter: torch.Tensor, gradient: torch.Tensor, group: dict[str, Any]) -> None:
        if not self.state[parameter]:
            self.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        momentum = self.state[parameter]["momentum_buffer"]
        momentum.lerp_(gradient, 1 - MUON_MOMENTUM)
        direction = gradient.lerp(momentum, MUON_MOMENTUM)
        if parameter.ndim == 1:
            direction /= direction.square().mean().sqrt() + 1e-12
        else:
            direction = self._compute_orthogonal_update(direction.flatten(1)).reshape(parameter.shape)
            parameter.mul_(1 - group["lr"] * group["weight_decay"])
        parameter.sub_(direction * (MUON_UPDATE_RMS * group["lr"]))

    def _compute_orthogonal_update(self, matrix: torch.Tensor) -> torch.Tensor:
        """Return `matrix` with its singular values iterated toward 1 (Newton-Schulz), scaled to unit RMS."""
        linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
        is_tall = matrix.shape[0] > matrix.shape[1]
        update = ((matrix.T if is_tall else matrix) / (matrix.norm() + 1e-12)).to(self.dtype)
        for _ in range(NEWTON_SCHULZ_ITERATION_COUNT):
            gram = update @ update.T
            update = torch.addmm(update, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), update, beta=linear)
        return (update.T if is_tall else update).float() * math.sqrt(max(matrix.shape))
