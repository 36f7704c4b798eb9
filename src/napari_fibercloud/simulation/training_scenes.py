"""The indexed scenes that a model is trained on."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.ndimage import map_coordinates

from . import sectioned_distributions as sectioned
from . import widefield_distributions as widefield
from .augmentation import CameraProfile
from .ground_truth import EDGE_VISIBLE, FiberSamples
from .microscope import ElectronOptics, SectioningOptics
from .rendering import Scene, render_scene
from .sampling import Sampler

TRUTH_MARGIN = 6  # slices and pixels
MIN_VISIBLE_INTENSITY = 0.03  # above the darkest level, in sectioned volumes and electron images
MAX_INTENSITY = 100  # relative to the bright level; within float16


class Modality(IntEnum):
    """How the slices of a scene relate to depth."""

    WIDEFIELD = 0
    SECTIONED = 1
    SINGLE = 2


class Category(NamedTuple):
    """A distribution of scenes, and its relative frequency in the training data."""

    weight: float
    sample_scene: Callable[[Sampler], Scene]
    camera_profile: CameraProfile = CameraProfile.ORDINARY


_PREPARATION_WEIGHTS = {
    "dry": 11,
    "mounted": 3,
    "fine": 10,
    "oil": 10,
    "stained": 4,
    "reflected": 8,
    "fluorescent": 4,
    "fluorescent_rays": 2,
}
CATEGORIES = {
    **{
        name: Category(weight, partial(widefield.sample_widefield_scene, name))
        for name, weight in _PREPARATION_WEIGHTS.items()
    },
    "preset": Category(9, widefield.sample_preset_scene),
    "thick": Category(6, widefield.sample_thick_scene),
    "mixed": Category(3, widefield.sample_mixed_scene),
    "rods": Category(7, widefield.sample_rod_scene, CameraProfile.SATURATED),
    "bristles": Category(2.5, widefield.sample_bristle_scene),
    "neurites": Category(2.5, widefield.sample_neurite_scene, CameraProfile.NOISY),
    "cells": Category(3.5, widefield.sample_cell_scene),
    "empty": Category(3, widefield.sample_empty_scene),
    "axons": Category(7, sectioned.sample_axon_scene, CameraProfile.PHOTON_COUNTING),
    "confocal": Category(5, sectioned.sample_confocal_scene, CameraProfile.CONFOCAL),
    "ct": Category(4, sectioned.sample_ct_scene, CameraProfile.CT),
    "sem": Category(10, sectioned.sample_sem_scene, CameraProfile.SEM),
}


@dataclass(frozen=True)
class TrainingScene:
    """A noise-free image with its ground truth; `FiberSamples` lists the columns of `edges`."""

    intensity: np.ndarray  # float16 (z, y, x)
    edges: np.ndarray
    modality: Modality
    camera_profile: CameraProfile


def render_training_scene(
    seed: int,
    index: int,
    shape: tuple[int, int, int],
    device: str = "cpu",
    category: str | None = None,
) -> TrainingScene:
    """Render scene `index` of `category`, or of a random one."""
    rng = np.random.default_rng([seed, index])
    frequencies = np.array([entry.weight for entry in CATEGORIES.values()])
    category = category or str(rng.choice(list(CATEGORIES), p=frequencies / frequencies.sum()))
    scene = CATEGORIES[category].sample_scene(Sampler(rng))
    intensity, truth = render_scene(scene, shape, rng, TRUTH_MARGIN, device)
    modalities = {SectioningOptics: Modality.SECTIONED, ElectronOptics: Modality.SINGLE}
    modality = modalities.get(type(scene.optics), Modality.WIDEFIELD)
    if modality != Modality.WIDEFIELD:
        _hide_faint_samples(intensity, truth)
    camera_profile = CATEGORIES[category].camera_profile
    return TrainingScene(np.minimum(intensity, MAX_INTENSITY).astype(np.float16), truth.edges, modality, camera_profile)


def _hide_faint_samples(intensity: np.ndarray, truth: FiberSamples) -> None:
    def is_bright(points: np.ndarray) -> np.ndarray:
        return map_coordinates(intensity, points.T, order=1, mode="nearest") > intensity.min() + MIN_VISIBLE_INTENSITY

    outline, to_axis = truth.edges[:, :3], np.pad(truth.edges[:, 5:], ((0, 0), (1, 0)))
    truth.edges[:, EDGE_VISIBLE] *= is_bright(outline + to_axis) | is_bright(outline + 0.1 * to_axis)
