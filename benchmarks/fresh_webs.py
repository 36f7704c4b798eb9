"""Simulated webs whose own truth and whose generating population are both known."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

import napari_fibercloud as fc
from napari_fibercloud.simulation.debris import DebrisParameters
from napari_fibercloud.simulation.geometry import WebParameters, generate_web

FRESH_SEED = 31_337  # used by no training
STACK_SHAPE = (20, 144, 144)
MIN_TRUE_LENGTH_PX = 100
# The population's values are those of further webs from the same parameters, up to the first of these limits.
MAX_REPLICATE_COUNT, MAX_REPLICATE_FIBER_COUNT = 30, 120


class WebTotals(NamedTuple):
    """Sums over the fibers inside a stack, in pixels."""

    length: float
    diameter_sum: float  # weighted by length
    volume_profile: np.ndarray  # cumulative, at each half slice from -0.5

    @property
    def mean_diameter(self) -> float:
        """The length-weighted mean diameter."""
        return self.diameter_sum / self.length

    def compute_volume(self, slab_slices: np.ndarray) -> float:
        """Return the volume of the fibers whose axis lies between two depths."""
        depths = np.arange(len(self.volume_profile)) / 2 - 0.5
        return float(np.ptp(np.interp(slab_slices, depths, self.volume_profile)))


class FreshStack(NamedTuple):
    """A rendered stack. One pixel is 1 µm."""

    category: str
    slices: np.ndarray
    step_px: float
    flatness: float  # thickness over width
    truth: WebTotals
    population: WebTotals


def generate_true_fibers(
    parameters: WebParameters, shape: tuple[int, int, int], step_px: float, rng: np.random.Generator
) -> tuple[list[np.ndarray], WebTotals]:
    """Generate a web. Return its center lines (k, 5) inside the stack, and their totals."""
    scale = np.array([step_px, 1, 1])
    web = generate_web(parameters, np.subtract(shape, 1) * scale, rng)
    pieces = [
        piece
        for body in web
        if body.kind == "fiber"
        for piece in body.split_by_mask(
            ((body.axis / scale > -0.5) & (body.axis / scale < np.subtract(shape, 0.5))).all(1)
        )
    ]
    lines = [np.column_stack([piece.axis / scale, piece.half_width, np.ones(len(piece.axis))]) for piece in pieces]
    samples = np.concatenate([np.empty((0, 5)), *lines])
    volumes = np.pi * samples[:, 3] * np.concatenate([[], *(piece.half_height for piece in pieces)])
    profile = np.histogram(samples[:, 0], np.arange(2 * shape[0] + 1) / 2 - 0.5, weights=volumes)[0]
    return lines, WebTotals(len(samples), 2 * samples[:, 3].sum(), np.append(0, profile.cumsum()))


def estimate_population(
    parameters: WebParameters, shape: tuple[int, int, int], step_px: float, rng: np.random.Generator
) -> WebTotals:
    """Return the mean totals of webs generated from `parameters`."""
    replicates, fiber_count = [], 0
    while len(replicates) < MAX_REPLICATE_COUNT and fiber_count < MAX_REPLICATE_FIBER_COUNT:
        lines, totals = generate_true_fibers(parameters, shape, step_px, rng)
        replicates.append(totals)
        fiber_count += len(lines)
    return WebTotals(*(np.mean(values, axis=0) for values in zip(*replicates, strict=True)))


def render_fresh_stack(index: int) -> FreshStack | None:
    """Render a z-stack from the simulator's whole range, or return None if it has almost no fibers."""
    from accuracy import expose_scene

    from napari_fibercloud.simulation.sampling import Sampler
    from napari_fibercloud.simulation.training_scenes import CATEGORIES, render_training_scene

    weights = {name: category.weight for name, category in CATEGORIES.items() if name not in ("empty", "sem")}
    frequencies = np.array(list(weights.values())) / sum(weights.values())
    category = str(np.random.default_rng([FRESH_SEED, index, 1]).choice(list(weights), p=frequencies))
    rng = np.random.default_rng([FRESH_SEED, index])  # repeats the draws of `render_training_scene`
    scene = CATEGORIES[category].sample_scene(Sampler(rng))
    step_px = scene.optics.step_px
    _, truth = generate_true_fibers(scene.web, STACK_SHAPE, step_px, rng)
    if truth.length < MIN_TRUE_LENGTH_PX:
        return None
    population = estimate_population(replace(scene.web, debris=DebrisParameters()), STACK_SHAPE, step_px, rng)
    slices = expose_scene(render_training_scene(FRESH_SEED, index, STACK_SHAPE, category=category), index)
    return FreshStack(category, slices, step_px, scene.web.flatness, truth, population)


def measure_fresh_stack(stack: FreshStack) -> fc.Measurement:
    """Measure `stack` with the default settings."""
    return fc.measure(stack.slices, pixel_size=1.0, z_step=stack.step_px)
