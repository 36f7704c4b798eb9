"""MIDN's training sample, and its geometric augmentation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class TrainingSample(NamedTuple):
    """Slices (window, y, x), with targets and weights for the middle ones (group, y, x)."""

    window: np.ndarray
    target: np.ndarray
    weight: np.ndarray  # 0 for unreviewed pixels


class DistillationSample(NamedTuple):
    """A `TrainingSample` whose targets are a teacher's predictions, with the teacher's embedding (channel, y, x)."""

    window: np.ndarray
    target: np.ndarray
    weight: np.ndarray
    embedding: np.ndarray


type SampleBatch = Sequence[TrainingSample | DistillationSample]


def augment_sample(sample: TrainingSample, rng: np.random.Generator) -> TrainingSample:
    """Rotate by a random multiple of 90 degrees, as the paper does, and flip randomly along z and y."""
    rotation_count = int(rng.integers(4))
    flip_axes = tuple(np.flatnonzero(rng.integers(2, size=2)).tolist())
    return TrainingSample(*(np.flip(np.rot90(array, rotation_count, axes=(1, 2)), flip_axes) for array in sample))
