"""Trains the shipped model on simulated scenes only."""

import math
import multiprocessing
import os
from collections.abc import Generator, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from ..core.errors import FibercloudError
from ..core.jobs import Job, Progress
from ..core.settings import PretrainingSettings
from ..inference.detector import Detector
from ..io.atomic import validate_output_path
from ..io.checkpoints import format_job_component, get_checkpoint_path
from ..io.models import encode_architecture, load_model, save_model
from ..network.architecture import SHIPPED, SINGLE_IMAGE
from ..network.midn import Midn
from ..network.model import Model
from ..numerics.devices import resolve_device
from ..simulation.training_scenes import TrainingScene
from .batch_norm import add_batch_norms, fold_batch_norms
from .loop import Checkpoint, run_steps
from .optimizers import compute_learning_rate_factor
from .pretraining_step import PretrainingStep
from .quantization import quantize_model
from .refiner_pretraining import collect_refiner_samples, train_refiner
from .scene_cache import cache_scene, load_scene
from .scene_pool import ScenePool
from .single_images import IMAGES_PER_STACK, copy_stack_weights

# The shipped model's hyperparameters; all empirical, on simulated scenes.
SCENE_SHAPE = (18, 160, 160)
BATCH_SIZE, CROP_SIZE_PX, LEARNING_RATE = 16, 128, 4e-3
CONTINUATION_LEARNING_RATE = 6e-4  # without batch norm; a much higher rate leaves the lowest level inactive
INITIAL_SCENE_FRACTION = 0.4  # in the pool at the first step; the others arrive evenly over the steps
CALIBRATION_CROP_COUNT, CALIBRATION_CROP_SIZE_PX = 64, 128
CONFIDENCE_THRESHOLD = 0.3

GPU_POOL_MEMORY_FRACTION = 0.5  # of the free memory; the step and the renderers need the rest
MIN_SCENES_PER_WORKER = 10  # repays a process's start
HOST_POOL_BYTES = 7_000_000_000


def format_pretraining_job(settings: PretrainingSettings) -> str:
    """Return the part of a checkpoint's job identifier that describes `settings`."""
    return format_job_component("Pretraining", settings.model_dump(exclude={"single_images"}))


def _iter_scenes(scene_directory: Path, seed: int, scene_count: int, device: str) -> Generator[TrainingScene]:
    """Yield the scenes in order, while one process per core renders the missing ones into `scene_directory`."""
    wave_device = device if device == "cuda" else "cpu"
    render = partial(cache_scene, scene_directory, seed, shape=SCENE_SHAPE, device=wave_device)
    worker_count = min((os.cpu_count() or 1) - 2, scene_count // MIN_SCENES_PER_WORKER)
    executor: Executor = (
        ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn"), torch.set_num_threads, (1,))
        if worker_count > 1
        else ThreadPoolExecutor(1)
    )
    try:
        yield from map(load_scene, executor.map(render, range(scene_count)))
    finally:
        executor.shutdown(cancel_futures=True)


def _create_network(settings: PretrainingSettings) -> tuple[Midn, str]:
    """Return the initial network, and the start of the model's `origin`."""
    torch.manual_seed(settings.seed)
    if not settings.model:
        network = Midn(SINGLE_IMAGE if settings.single_images else SHIPPED)
        add_batch_norms(network)
        return network, "Trained on simulated stacks alone:"
    model = load_model(settings.model)
    if not model.architecture.quantizable or (model.architecture.window_size == 1 and not settings.single_images):
        raise FibercloudError(f"{settings.model} is not an 8-bit model for stacks, which this pretraining requires.")
    architecture = model.architecture.model_copy(
        update={"point_width": model.architecture.point_width or SHIPPED.point_width}
    )
    network = Midn(architecture)
    network.load_state_dict(model.network.state_dict(), strict=False)  # a model without a point head gains one
    if settings.single_images and architecture.window_size > 1:
        stack_network, network = network, Midn(architecture.model_copy(update={"group_size": 1, "context_size": 0}))
        copy_stack_weights(stack_network, network)
    return network, f"{model.origin} Then"


def pretrain_model(
    output_path: Path, scene_directory: Path, settings: PretrainingSettings, *, overwrite: bool = False
) -> Job[None]:
    """Train MIDN and its point head while the scenes are rendered, then the refiner, and write `output_path`.

    Repeating the call resumes an interrupted run.
    """
    validate_output_path(output_path, overwrite=overwrite)
    device, (network, origin_prefix) = resolve_device(settings.device), _create_network(settings)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    pool_bytes = GPU_POOL_MEMORY_FRACTION * torch.cuda.mem_get_info()[0] if device == "cuda" else HOST_POOL_BYTES
    shape = (1, *SCENE_SHAPE[1:]) if settings.single_images else SCENE_SHAPE
    capacity = min(int(pool_bytes / ScenePool.count_scene_bytes(shape)), IMAGES_PER_STACK * settings.scenes)
    pool = ScenePool(capacity, shape, device)
    training_step = PretrainingStep(network, pool, BATCH_SIZE, CROP_SIZE_PX)
    peak_learning_rate = CONTINUATION_LEARNING_RATE if settings.model else LEARNING_RATE
    architecture_text = format_job_component("Architecture", encode_architecture(network.architecture))
    checkpoint = Checkpoint(get_checkpoint_path(output_path), f"{format_pretraining_job(settings)} {architecture_text}")
    rng, scene_count = np.random.default_rng(settings.seed), 0

    def add_scenes(step: int) -> Iterator[Progress]:
        """Add the scenes that are due by `step`."""
        nonlocal scene_count
        due_count = math.ceil(min(INITIAL_SCENE_FRACTION + step / settings.steps, 1) * settings.scenes)
        for scene in islice(scenes, due_count - scene_count):
            pool.add_scene(scene, rng)
            scene_count += 1
            yield Progress(scene_count, due_count)

    def run_step(_: int, step: int) -> float:
        list(add_scenes(step))
        factor = compute_learning_rate_factor(step / settings.steps)
        return training_step(factor * peak_learning_rate, factor * LEARNING_RATE).sum().item()

    with closing(_iter_scenes(scene_directory, settings.seed, settings.scenes, device)) as scenes:
        yield from add_scenes(0)
        parameters, optimizer = network.state_dict(keep_vars=True), training_step.optimizer
        yield from run_steps(
            parameters, optimizer, range(settings.steps), run_step, settings.steps, checkpoint=checkpoint
        )

    fold_batch_norms(network)
    origin = f"{origin_prefix} {settings.scenes} scenes, {settings.steps} steps, seed {settings.seed}."
    model = Model.from_network(network, threshold=CONFIDENCE_THRESHOLD, origin=origin)
    windows = pool.draw_batch(network.architecture, CALIBRATION_CROP_COUNT, CALIBRATION_CROP_SIZE_PX).windows
    model = quantize_model(model, windows.cpu().numpy())
    refiner_checkpoint = replace(
        checkpoint, path=get_checkpoint_path(output_path.with_name(f"{output_path.name}.refiner"))
    )
    # A single image has no depth to refine, and an untrained network may detect no edges.
    if not settings.single_images and (
        samples := (yield from collect_refiner_samples(Detector(model, device), pool, rng))
    ):
        initial_weights = load_model(settings.model).refiner if settings.model else {}
        refiner = yield from train_refiner(
            samples, initial_weights, settings.steps, settings.seed, device, refiner_checkpoint
        )
        model = replace(model, refiner=refiner)
    save_model(model, output_path, overwrite=overwrite)
    for path in (checkpoint.path, refiner_checkpoint.path):
        path.unlink(missing_ok=True)
