"""Cuts training samples from simulated 3D webs, with the sampler that measures a real stack.

These show what single sections lack: crowded backgrounds, curved fibers, and the selection of clear stretches.
"""

import numpy as np
import torch

from ..core.cloud import YX_COLUMNS, Z_COLUMN
from ..core.fibers import Fibers
from ..core.jobs import run_job
from ..measurement.cross_sections.line_stretches import select_line_stretches
from ..measurement.cross_sections.sampling import SliceSource, create_stretches, sample_sections
from ..network.cross_section_network import normalize_sides
from ..simulation.augmentation import apply_random_camera
from ..simulation.microscope import ElectronOptics, Optics
from ..simulation.rendering import Scene
from ..simulation.sampling import Sampler
from ..simulation.training_scenes import CATEGORIES, TrainingScene, render_training_scene
from ..tracing.lines import split_by_mask
from .cross_section_samples import Z_FLIP_PROBABILITY, SectionBatch, compute_resolution

WEB_SHAPE, MAX_PAIR_COUNT, PAIRS_PER_STRETCH = (18, 160, 160), 24, 2
EXCLUDED_CATEGORIES = ("empty", "sem", "axons", "neurites", "bristles", "cells")
MAX_SAMPLE_DISTANCE_PX, MIN_LINE_SAMPLE_COUNT = 1.5, 16
# Tracing errors, as for the rendered sections; empirical.
RADIUS_ERROR, MAX_RADIUS_ERROR_PX, LATERAL_ERROR_PX, DEPTH_ERROR_SLICES = 0.025, 0.85, 0.25, 0.25


def extract_true_fibers(edges: np.ndarray, shape: tuple[int, int, int]) -> Fibers:
    """Return the visible center lines inside `shape`, from the edges on one side of each fiber."""
    to_axis = edges[:, 5:]
    samples = np.column_stack([edges[:, 0], edges[:, 1:3] + to_axis, np.hypot(*to_axis.T), edges[:, 4]]).astype(float)
    steps = np.diff(samples[:, 1:3], axis=0, append=np.inf)
    is_used = (edges[:, 3] >= 0) & (np.hypot(*steps.T) < MAX_SAMPLE_DISTANCE_PX)
    is_used[:-1] &= steps[:-1, 0] * to_axis[:-1, 1] > steps[:-1, 1] * to_axis[:-1, 0]
    is_used &= (samples[:, 0] >= 0) & (samples[:, 0] <= shape[0] - 1)
    lines = [line for line in split_by_mask(samples, is_used) if len(line) >= MIN_LINE_SAMPLE_COUNT]
    return Fibers(dict(enumerate(lines)), extent=shape)


def extract_web_samples(scene: Scene, rendered: TrainingScene, rng: np.random.Generator) -> SectionBatch | None:
    """Return pairs of samples of `rendered` under a random camera, or None if no stretch has a known cross-section."""
    web, optics, shape = scene.web, scene.optics, rendered.intensity.shape
    assert not isinstance(optics, ElectronOptics)
    pieces = select_line_stretches(extract_true_fibers(rendered.edges, shape), 1, 1)
    if not pieces or (web.twist and web.flatness != 1):
        return None
    sample_count = 2 * min(MAX_PAIR_COUNT, PAIRS_PER_STRETCH * len(pieces))
    true = create_stretches([pieces[index] for index in rng.integers(len(pieces), size=sample_count)])
    lateral_error, depth_error = rng.normal(size=(2, sample_count)) * [[LATERAL_ERROR_PX], [DEPTH_ERROR_SLICES]]
    positions = true.positions.copy()
    positions[..., Z_COLUMN] += depth_error[:, None]
    positions[..., YX_COLUMNS] += true.normals * lateral_error[:, None, None]
    radius = true.radius * rng.lognormal(0, RADIUS_ERROR, sample_count)
    radius += MAX_RADIUS_ERROR_PX * rng.uniform(-1, 1, sample_count)

    intensity = torch.from_numpy(rendered.intensity)[None]
    slices = apply_random_camera(intensity, torch.tensor([rendered.camera_profile]))[0].numpy()
    source = SliceSource(slices.__getitem__, np.arange(shape[0], dtype=float))
    sections = run_job(sample_sections(source, true._replace(positions=positions, radius=radius)))
    is_flipped = np.tile(rng.random(sample_count // 2) < Z_FLIP_PROBABILITY, 2)
    images = np.where(is_flipped[:, None, None], sections.images[:, ::-1], sections.images)
    row_mask = np.where(is_flipped[:, None], sections.row_mask[:, ::-1], sections.row_mask)

    scale, depth = sections.pixel_scale, true.positions[..., Z_COLUMN]
    z_step = optics.step_px * np.cos(np.arctan2((depth[:, -1] - depth[:, 0]) * optics.step_px, true.length))
    blur_sigma = optics.diffraction_sigma if isinstance(optics, Optics) else optics.lateral_sigma
    is_wave = isinstance(optics, Optics) and optics.uses_wave_optics and optics.imaging == "brightfield"
    targets = {
        "radius": sections.radius,
        "z_step_px": z_step / scale,
        "log_radius_ratio": np.log(true.radius / scale / sections.radius),
        "lateral_offset": -lateral_error / scale,
        "depth_offset": (depth.mean(axis=1) - sections.center_z) * (1 - 2 * is_flipped),
        "log_resolution": np.log(compute_resolution((blur_sigma / scale) ** 2)),
        "log_thickness_ratio": np.log(web.flatness),
        "log_half_thickness": np.log(true.radius * web.flatness / z_step),
    }
    # The grid of the 3D wave renderer moves an edge by a fraction of a pixel, so its radius is no reference.
    flags = {"is_fiber": True, "is_wave": is_wave, "is_radius_exact": not is_wave}
    return SectionBatch(
        torch.from_numpy(normalize_sides(images, row_mask)),
        torch.from_numpy(row_mask).float(),
        **{name: torch.tensor(values).float().expand(sample_count) for name, values in targets.items()},
        **{name: torch.full((sample_count,), flag) for name, flag in flags.items()},
    )


def render_web_samples(seed: int, index: int) -> SectionBatch | None:
    """Render web `index` of the set `seed`, and cut samples from it."""
    weights = {name: entry.weight for name, entry in CATEGORIES.items() if name not in EXCLUDED_CATEGORIES}
    rng = np.random.default_rng([seed, index, 1])
    category = str(rng.choice(list(weights), p=np.divide(list(weights.values()), sum(weights.values()))))
    scene = CATEGORIES[category].sample_scene(Sampler(np.random.default_rng([seed, index])))  # as it is rendered
    return extract_web_samples(scene, render_training_scene(seed, index, WEB_SHAPE, category=category), rng)
