"""Trains the cross-section network from scratch, on sections and webs that it renders first."""

from itertools import count
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..core.jobs import Job, Progress
from ..core.settings import SectionTrainingSettings
from ..io.atomic import validate_output_suffix
from ..io.section_model import save_section_weights
from ..numerics.devices import resolve_device
from ..simulation.cross_sections import grid
from ..simulation.cross_sections.sampling import TrainingSection, render_training_section
from .cross_section_loss import compute_section_loss, initialize_section_weights
from .cross_section_samples import ReplayBuffer, SectionSampler, draw_mixed_batch
from .cross_section_webs import MAX_PAIR_COUNT, render_web_samples
from .loop import run_training
from .optimizers import Muon, compute_learning_rate_factor

# Empirical. A new sample costs more than a training step on it, so each is replayed about seven times.
SECTION_PAIR_COUNT, WEB_PAIR_COUNT = 456, 56  # per step
NEW_SAMPLE_COUNT, REPLAY_CAPACITY, MAX_INITIAL_BATCH_COUNT = 128, 400_000, 150
LEARNING_RATE, WEIGHT_DECAY = 8e-3, 0.02
WHITENING_EXPONENT, WHITENING_VARIANCE_FLOOR = 0.2, 1e-3


def _compute_whitening(sides: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean of the features of `sides`, and a matrix that partly whitens them to a mean variance of 1."""
    features = sides.flatten(0, 1)
    variances, directions = torch.linalg.eigh(features.T.cov())
    gains = (variances + WHITENING_VARIANCE_FLOOR) ** -WHITENING_EXPONENT
    return features.mean(0), (directions * gains / (variances * gains**2).mean().sqrt()).T


def train_section_network(
    images: np.ndarray, truths: np.ndarray, web_samples: ReplayBuffer, step_count: int, seed: int, device: str
) -> Job[dict[str, np.ndarray]]:
    """Train new weights on the sections that `images` and `truths` hold and on `web_samples`, and return them."""
    torch.manual_seed(seed)
    parameters, sampler = initialize_section_weights(device), SectionSampler(images, truths, NEW_SAMPLE_COUNT)
    samples = ReplayBuffer(REPLAY_CAPACITY, device)
    for _ in range(min(MAX_INITIAL_BATCH_COUNT, step_count)):
        samples.add_samples(sampler.draw_batch())
    # Diffraction fringes are a tiny part of the variance, so the input layer is trained on whitened features.
    feature_mean, whitening = _compute_whitening(draw_mixed_batch([(samples, len(samples) // 2)]).sides)

    def compute_weights() -> dict[str, Tensor]:
        weight = parameters["input.weight"] @ whitening
        return parameters | {"input.weight": weight, "input.bias": parameters["input.bias"] - weight @ feature_mean}

    def compute_loss(*_: int) -> Tensor:
        samples.add_samples(sampler.draw_batch())
        batch = draw_mixed_batch([(samples, SECTION_PAIR_COUNT), (web_samples, WEB_PAIR_COUNT)])
        return compute_section_loss(compute_weights(), batch)

    yield from run_training(
        parameters,
        Muon(parameters.values(), LEARNING_RATE, WEIGHT_DECAY, torch.float32),
        count(),
        compute_loss,
        step_count,
        learning_rate_schedule=lambda step: LEARNING_RATE * compute_learning_rate_factor((step - 1) / step_count),
    )
    return {name: tensor.detach().cpu().numpy() for name, tensor in compute_weights().items()}


def pretrain_section_model(
    output_path: Path, settings: SectionTrainingSettings, *, overwrite: bool = False
) -> Job[None]:
    """Render the training sections, train the network, and write its weights to `output_path`."""
    validate_output_suffix(output_path, "a model", (".safetensors",), overwrite=overwrite)
    device = resolve_device(settings.device)
    images = np.empty((settings.sections, 2, grid.ROW_COUNT, grid.COLUMN_COUNT), np.float16)
    truths = np.empty((settings.sections, len(TrainingSection._fields) - 1), np.float32)
    for index in range(settings.sections):
        section = render_training_section(settings.seed, index)
        images[index], truths[index] = section.image, section[1:]
        yield Progress(index, settings.sections)
    torch.manual_seed(settings.seed)
    web_samples = ReplayBuffer(2 * MAX_PAIR_COUNT * settings.webs, device)
    for index in range(settings.webs):
        if batch := render_web_samples(settings.seed, index):
            web_samples.add_samples(batch)
        yield Progress(index, settings.webs)
    weights = yield from train_section_network(images, truths, web_samples, settings.steps, settings.seed, device)
    origin = f"{settings.steps} steps on {settings.sections} sections and {settings.webs} webs, seed {settings.seed}"
    save_section_weights(weights, output_path, origin, overwrite=overwrite)
