"""The ensemble's training data: refocused planes, with masks of what is in focus."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..core.cloud import PointCloud
from ..core.errors import FibercloudError
from ..core.jobs import run_job
from ..core.settings import (
    MAX_SIMULATED_VIEW_PX,
    MIN_SIMULATED_VIEW_PX,
    RefocusSettings,
    SelectionSettings,
    ViewSimulationSettings,
)
from ..io.images import read_stack
from ..io.images.views import create_views_from_array
from ..lightfield import surfaces
from ..simulation.arrays import simulate_views
from ..workflows.reconstruct_views import iter_agreement_points
from ..workflows.refocus import IN_FOCUS_RADIUS_PLANES, Refocuser, load_views

SIMULATED_SCENE_COUNT = 3


def iter_training_scenes(
    refocuser: Refocuser, target_source: str, mask_path: Path | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the gray refocused planes (plane, y, x) of each training scene, with their boolean in-focus masks."""
    if mask_path:
        focus_masks = _read_focus_masks(mask_path, (refocuser.planes.count, *refocuser.statistics.light_field.size))
        yield refocuser.gray_planes(), focus_masks
    elif target_source == "agreement":
        candidates = np.concatenate([rows for _, rows in iter_agreement_points(refocuser)])
        cloud = PointCloud(candidates, refocuser.planes.geometry, refocuser.extent, surfaces.DEFAULT_THRESHOLD)
        yield refocuser.gray_planes(), refocuser.focus_masks(cloud)
    else:
        for seed in range(SIMULATED_SCENE_COUNT):
            yield _simulate_training_scene(refocuser, seed)


def _read_focus_masks(mask_path: Path, expected_shape: tuple[int, int, int]) -> np.ndarray:
    mask_stack = read_stack(mask_path, SelectionSettings())
    if mask_stack.shape != expected_shape:
        raise FibercloudError(
            f"{mask_path} has shape {mask_stack.shape}, and the refocused stack has {expected_shape}."
        )
    return np.reshape(mask_stack.to_array(), (*expected_shape, -1)).astype(bool).max(axis=-1)


def _simulate_training_scene(refocuser: Refocuser, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the planes and true masks of a simulated scene with the view size and photon count of `refocuser`."""
    light_field = refocuser.statistics.light_field
    height, width = light_field.size
    if not MIN_SIMULATED_VIEW_PX <= min(height, width) <= max(height, width) <= MAX_SIMULATED_VIEW_PX:
        raise FibercloudError(
            f"Targets from simulation need views of {MIN_SIMULATED_VIEW_PX} to {MAX_SIMULATED_VIEW_PX} pixels a side, "
            f"and these are {height} x {width}."
        )
    views, rig, depth = simulate_views(ViewSimulationSettings(height=height, width=width, seed=seed))
    settings = RefocusSettings(photons=refocuser.settings.photons)
    scene = run_job(load_views(create_views_from_array(views, rig), settings, refocuser.requested_device))
    geometry = scene.planes.geometry
    true_plane_index = geometry.convert_shift_to_index(geometry.convert_z_to_shift(depth))
    plane_distance = np.abs(true_plane_index - np.arange(scene.planes.count)[:, None, None])
    return scene.gray_planes(), plane_distance <= IN_FOCUS_RADIUS_PLANES
