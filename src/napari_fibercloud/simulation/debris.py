"""Bodies that are not fibers: bond patches, dirt, cells, scratches and polishing grooves."""

import math
from dataclasses import dataclass, replace

import numpy as np

from .bodies import Body, sample_smooth_noise


@dataclass(frozen=True)
class DebrisParameters:
    """The number of bodies of each kind."""

    dirt_count: int = 0
    attached_dirt_count: int = 0  # on the surface of fibers
    cell_count: int = 0
    max_cell_radius: float = 20.0
    scratch_count: int = 0
    groove_count: int = 0  # of a polished surface; rendered only by wave optics


def create_debris(
    parameters: DebrisParameters, fibers: list[Body], box: np.ndarray, rng: np.random.Generator
) -> list[Body]:
    """Return the debris in `box` (depth, height, width)."""
    debris = [_create_dirt(box * rng.random(3), rng) for _ in range(parameters.dirt_count)]
    for _ in range(parameters.attached_dirt_count if fibers else 0):
        fiber = fibers[rng.integers(len(fibers))]
        index = rng.integers(len(fiber.axis))
        offset = fiber.lateral[index] * fiber.half_width[index] * rng.choice([-1, 1])
        debris.append(_create_dirt(fiber.axis[index] + offset, rng))
    for _ in range(parameters.cell_count):
        debris += _create_cell_cluster(box * rng.random(3), parameters.max_cell_radius, rng)
    slide_depth = rng.uniform(0.05, 0.95) * box[0]
    debris += [_create_scratch(slide_depth, box, rng) for _ in range(parameters.scratch_count)]
    return debris + [_create_groove(slide_depth, box, rng) for _ in range(parameters.groove_count)]


def create_bond(fiber_diameter: float, depth_fraction: float, box: np.ndarray, rng: np.random.Generator) -> Body:
    """Return a flat melted patch at `depth_fraction` of the depth of `box`."""
    half_width = float(np.clip(fiber_diameter * rng.uniform(2, 4), 25, 70))
    count = int(2 * half_width * rng.uniform(1, 1.5))
    center = box * [depth_fraction, rng.random(), rng.random()]
    outline = half_width * _compute_ellipse_profile(count) * (1 + 0.08 * sample_smooth_noise(count, 6, rng))
    return Body(_create_horizontal_axis(center, count, rng), outline, np.full(count, fiber_diameter / 2), "bond")


def _create_horizontal_axis(center: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    angle = rng.uniform(0, np.pi)
    return center + np.outer(np.arange(count) - count / 2, [0, math.sin(angle), math.cos(angle)])


def _compute_ellipse_profile(count: int) -> np.ndarray:
    return np.sqrt(1 - np.linspace(-0.97, 0.97, count) ** 2)


def _create_dirt(center: np.ndarray, rng: np.random.Generator) -> Body:
    radius = 1.2 * 7 ** rng.random() ** 2
    count = int(2 * radius) + 1
    outline = radius * _compute_ellipse_profile(count)
    return Body(_create_horizontal_axis(center, count, rng), outline, outline, "dirt", rng.uniform(0.3, 1.5))


def _create_cell_cluster(center: np.ndarray, max_radius: float, rng: np.random.Generator) -> list[Body]:
    """Return one ellipsoid with an irregular outline, or a cluster of small ones."""
    radius = max(max_radius * 0.2 ** rng.random(), 2)
    cell_count = int(rng.integers(3, 14)) if radius < 10 and rng.random() < 0.15 else 1
    cells = []
    for offset in rng.normal(0, radius * (cell_count - 1) ** 0.5 * 0.7, (cell_count, 3)):
        count = int(2 * radius * rng.uniform(1, 1.5))
        irregularity = 0.15 * rng.random() ** 2 * sample_smooth_noise(count, 2 + radius / 3, rng)
        outline = radius * _compute_ellipse_profile(count) * np.exp(irregularity)
        axis = _create_horizontal_axis(center + offset, count, rng)
        cells.append(Body(axis, outline, outline, "cell", 1.5 * 0.15 ** rng.random()))
    return cells


def _create_scratch(depth: float, box: np.ndarray, rng: np.random.Generator) -> Body:
    """Return a faint, straight scratch in the slide."""
    count = int(rng.uniform(0.4, 2) * box[2])
    center = np.array([depth, *(box[1:] * rng.random(2))])
    outline = rng.uniform(0.6, 1.8) * np.exp(0.3 * sample_smooth_noise(count, 4, rng))
    return Body(_create_horizontal_axis(center, count, rng), outline, outline, "scratch", rng.uniform(0.02, 0.12))


def _create_groove(depth: float, box: np.ndarray, rng: np.random.Generator) -> Body:
    """Return a shallow polishing groove. Its `strength` is the phase delay across it, in radians."""
    scratch = _create_scratch(depth, box, rng)
    phase_delay = 0.06 * 12 ** rng.random() * rng.choice([-1, -1, 1])
    return replace(scratch, half_width=scratch.half_width * rng.uniform(1, 3), kind="groove", strength=phase_delay)
