"""Simulated samples that are mixed into the batches of a user's dataset."""

from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch

from ..network.architecture import Architecture
from .labels import unpack_labels
from .samples import TrainingSample
from .scene_cache import load_scene
from .scene_pool import ScenePool

REPLAY_SCENE_SHAPE = (16, 128, 128)
MAX_POOL_SCENE_COUNT = 160
BATCHES_PER_SCENE = 6  # loading and exposing a scene costs as much as training on several crops


class ReplaySampler:
    """Draws crops of cached scenes, which pass in turn through a pool of bounded size."""

    def __init__(self, scene_paths: Sequence[Path]) -> None:
        self._pool = ScenePool(min(len(scene_paths), MAX_POOL_SCENE_COUNT), REPLAY_SCENE_SHAPE, "cpu")
        self._paths, self._batch_count = cycle(scene_paths), 0

    def draw_samples(
        self, architecture: Architecture, count: int, crop_size: int, rng: np.random.Generator
    ) -> list[TrainingSample]:
        """Return `count` samples of `crop_size` x `crop_size` pixels."""
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(int(rng.integers(2**63)))
            load_count = self._batch_count % BATCHES_PER_SCENE == 0 if self._batch_count else len(self._pool.labels)
            for path in islice(self._paths, load_count):
                self._pool.add_scene(load_scene(path), rng)
            self._batch_count += 1
            batch = self._pool.draw_batch(architecture, count, crop_size)
        arrays = batch.windows, unpack_labels(batch.labels)[0], batch.is_valid
        return [TrainingSample(*sample) for sample in zip(*(part.float().numpy() for part in arrays), strict=True)]
