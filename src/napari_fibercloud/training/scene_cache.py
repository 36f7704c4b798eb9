"""A disk cache of rendered training scenes: rendering one takes as long as many training steps."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from platformdirs import user_cache_path

from ..core.jobs import Job, Progress
from ..io.atomic import create_directory, write_atomically
from ..io.read_errors import translate_read_errors
from ..simulation.augmentation import CameraProfile
from ..simulation.training_scenes import Modality, TrainingScene, render_training_scene


def get_replay_directory() -> Path:
    """Return the cache directory of the scenes that are replayed during fine-tuning."""
    cache_root = os.environ.get("FIBERCLOUD_HOME") or user_cache_path("napari-fibercloud", appauthor=False)
    return Path(cache_root) / f"scenes-{version('napari-fibercloud')}"


def cache_scene(directory: Path, seed: int, index: int, shape: tuple[int, int, int], device: str = "cpu") -> Path:
    """Render the scene `index` of `seed` into `directory` unless it is there already, and return its path."""
    path = directory / f"{seed}-{index}-{'x'.join(map(str, shape))}.npz"
    if not path.exists():
        scene = render_training_scene(seed, index, shape, device)
        create_directory(directory)
        with write_atomically(path) as temporary_path:
            np.savez(temporary_path, **vars(scene))
    return path


def load_scene(path: Path) -> TrainingScene:
    """Read a file written by `cache_scene`."""
    with translate_read_errors(path, "a rendered scene"), np.load(path) as arrays:
        modality, camera_profile = Modality(int(arrays["modality"])), CameraProfile(int(arrays["camera_profile"]))
        return TrainingScene(arrays["intensity"], arrays["edges"], modality, camera_profile)


def cache_scenes(directory: Path, seed: int, scene_count: int, shape: tuple[int, int, int]) -> Job[list[Path]]:
    """Return the paths of the first `scene_count` scenes of `seed`, after rendering the missing ones on all cores."""
    executor, paths = ThreadPoolExecutor(torch.get_num_threads()), []  # the renderers release the GIL
    try:
        for path in executor.map(partial(cache_scene, directory, seed, shape=shape), range(scene_count)):
            paths.append(path)
            yield Progress(len(paths), scene_count)
    finally:
        executor.shutdown(cancel_futures=True)
    return paths
