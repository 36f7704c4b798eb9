"""Coverage of the intervals of the thickness and the median pore size."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

import napari_fibercloud as fc

FIELD_SIDE_PX, DEPTH_SLICES, RADIUS_PX = 200, 200, 2.5
DEPTH_RANGE_SLICES = 100  # holds 99 % of the fibers
NORMAL_RANGE_SIGMAS = 5.152


def generate_level_fibers(mean_count: int, profile: str, rng: np.random.Generator) -> fc.Fibers:
    """Return a Poisson field of straight, level, isotropic fibers, of which `mean_count` cross the field."""
    radius, lines = FIELD_SIDE_PX / 2**0.5, []
    for _ in range(rng.poisson(mean_count * np.pi / 8**0.5)):
        direction = np.exp(1j * rng.uniform(0, np.pi))
        points = (np.arange(-radius, radius, 3) + 1j * rng.uniform(-radius, radius)) * direction
        yx = np.column_stack([points.imag, points.real]) + FIELD_SIDE_PX / 2
        yx = yx[((yx > 0) & (yx < FIELD_SIDE_PX)).all(axis=1)] - 0.5
        offset = rng.uniform(-0.5, 0.5) / 0.99 if profile == "uniform" else rng.normal() / NORMAL_RANGE_SIGMAS
        depth = DEPTH_SLICES / 2 + offset * DEPTH_RANGE_SLICES
        lines += [np.column_stack(np.broadcast_arrays(depth, *yx.T, RADIUS_PX, 1.0))] * (len(yx) > 1)
    return fc.Fibers(dict(enumerate(lines, 1)), fc.Geometry(1, (1, 1)), (DEPTH_SLICES, FIELD_SIDE_PX, FIELD_SIDE_PX))


def score_derived_intervals(_: Path, trial_count: int = 30) -> Iterator[tuple[Any, ...]]:
    """Percentage of intervals that cover the web's thickness, and the mean over fields of the median pore size."""
    yield "Depth profile", "Fibers", "Thickness", "Its width, %", "Median pore size", "Its width, %"
    rng = np.random.default_rng(1)
    for profile, mean_count in product(("uniform", "normal"), (12, 40, 150)):
        results = [fc.measure(generate_level_fibers(mean_count, profile, rng)) for _ in range(trial_count)]
        pore_size = np.mean([result.values["pore_d50"] for result in results if "pore_d50" in result.values])
        cells = []
        for name, value in (("thickness", DEPTH_RANGE_SLICES + 2 * RADIUS_PX), ("pore_d50", pore_size)):
            low, high = np.transpose([result.intervals[name] for result in results if name in result.intervals])
            cells += [round(100 * np.mean((low <= value) & (value <= high))), round(100 * np.mean(high - low) / value)]
        yield profile, mean_count, *cells
