"""Trains the refiner to correct the predictions of one MIDN on simulated stacks."""

from collections.abc import Iterator

import numpy as np
import torch

from ..core.jobs import Job, Progress
from ..depth.blocks import PredictionBlock
from ..depth.edge_patches import INTENSITY_GRID, EdgePatches, extract_edge_patches
from ..depth.edges import extract_block_candidates
from ..inference.detector import Detector
from ..inference.torch_backend import select_compute_dtype
from ..network.model import Weights
from ..numerics.arrays import to_numpy
from ..numerics.devices import to_device
from ..numerics.streams import iter_windows
from .loop import Checkpoint, run_training
from .optimizers import Muon, compute_learning_rate_factor
from .refiner_loss import compute_refiner_loss, initialize_refiner_weights
from .refiner_samples import RefinerSamples, build_refiner_samples, flip_refiner_samples
from .scene_pool import ScenePool

BATCH_SIZE, LEARNING_RATE, CONTINUATION_LEARNING_RATE, WEIGHT_DECAY = 1024, 5e-3, 1e-3, 0.05  # empirical
EXPOSURES_PER_SCENE = 2
MAX_ANCHORS_PER_EXPOSURE = 300  # keeps dense scenes from dominating the training data

type _BatchSelection = tuple[np.ndarray, tuple[int, ...]]  # sample indices, and the axes to flip


def _extract_samples(
    detector: Detector, slices: np.ndarray, edges: np.ndarray, rng: np.random.Generator
) -> RefinerSamples:
    predictions = detector.predict_slices(to_device(slices, detector.device))
    (neighborhood,) = iter_windows(predictions, INTENSITY_GRID.z_radius, lambda _: len(slices))
    block = PredictionBlock(range(len(slices)), neighborhood)
    patches = EdgePatches(*map(to_numpy, extract_edge_patches(extract_block_candidates(block), block)))
    samples = build_refiner_samples(patches, edges)
    return samples.select_rows(rng.permutation(len(samples.depth))[:MAX_ANCHORS_PER_EXPOSURE])


def collect_refiner_samples(
    detector: Detector, pool: ScenePool, rng: np.random.Generator
) -> Job[RefinerSamples | None]:
    """Return the anchor points that `detector` finds in the scenes of `pool`, with their targets, if there are any."""
    parts, scene_indices = [], [*range(int(pool.size))] * EXPOSURES_PER_SCENE
    for done, index in enumerate(scene_indices):
        slices, edges = pool.draw_stack(index, rng)
        if len(edges) > 1:
            parts.append(_extract_samples(detector, slices, edges, rng))
        yield Progress(done, len(scene_indices))
    if not any(len(part.depth) for part in parts):
        return None
    return RefinerSamples(*map(np.concatenate, zip(*parts, strict=True)))


def _iter_batch_selections(sample_count: int, seed: int) -> Iterator[_BatchSelection]:
    rng = np.random.default_rng(seed)
    while True:
        yield rng.integers(sample_count, size=BATCH_SIZE), tuple(np.flatnonzero(rng.integers(2, size=3)) + 1)


def train_refiner(
    samples: RefinerSamples,
    initial_weights: Weights,
    step_count: int,
    seed: int,
    device: str,
    checkpoint: Checkpoint | None = None,
) -> Job[Weights]:
    """Train a refiner on `samples` and return its weights. Those missing from `initial_weights` start at random."""
    torch.manual_seed(seed)
    tensors = initialize_refiner_weights() | {name: torch.tensor(values) for name, values in initial_weights.items()}
    weights = {name: tensor.to(device).requires_grad_() for name, tensor in tensors.items()}
    learning_rate = CONTINUATION_LEARNING_RATE if initial_weights else LEARNING_RATE
    dtype = select_compute_dtype(torch.device(device), training=True)

    def compute_loss(selection: _BatchSelection, _step: int) -> torch.Tensor:
        sample_indices, flip_axes = selection
        batch = flip_refiner_samples(samples.select_rows(sample_indices), flip_axes)
        return compute_refiner_loss(weights, batch, dtype)

    yield from run_training(
        weights,
        Muon(weights.values(), learning_rate, WEIGHT_DECAY, dtype),
        _iter_batch_selections(len(samples.depth), seed),
        compute_loss,
        step_count,
        learning_rate_schedule=lambda step: learning_rate * compute_learning_rate_factor((step - 1) / step_count),
        checkpoint=checkpoint,
    )
    return {name: to_numpy(tensor.detach()) for name, tensor in weights.items()}
