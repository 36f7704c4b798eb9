"""Recovery of the fiber length that edge detection loses next to an excluded area."""

from dataclasses import replace

import numpy as np

from ..core.cloud import YX_COLUMNS, ZYX_COLUMNS
from ..core.fibers import RADIUS_COLUMN, SUPPORT_COLUMN, Fibers

# Empirical values, as for the field's border. benchmarks/acquisition.py measures their effect.
MAX_EXTENSION_BASE_PX, MAX_EXTENSION_RADII = 12, 3
DIRECTION_SAMPLE_COUNT = 4  # from an end, over which its direction is taken
SEARCH_STEP_COUNT = 32


def extend_to_excluded_area(fibers: Fibers) -> Fibers:
    """Extend each fiber end that stops just short of an excluded area to its boundary, as a bridged segment."""
    if not (fibers.valid_area and fibers.lines):
        return fibers
    lines = list(fibers.lines.values())
    tips = np.array([line[[0, -1]] for line in lines])
    anchors = np.array([[line[:DIRECTION_SAMPLE_COUNT][-1], line[-DIRECTION_SAMPLE_COUNT:][0]] for line in lines])
    directions = (tips - anchors)[..., YX_COLUMNS]
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True).clip(min=1e-9)
    binning = fibers.provenance.get("bins", (1, 1, 1))[-1]
    max_distances = binning * MAX_EXTENSION_BASE_PX + MAX_EXTENSION_RADII * tips[..., RADIUS_COLUMN, None]
    samples = np.repeat(tips[None], SEARCH_STEP_COUNT, axis=0)  # step, line, end, column
    samples[..., YX_COLUMNS] += np.linspace(0, 1, SEARCH_STEP_COUNT)[:, None, None, None] * max_distances * directions
    samples[..., SUPPORT_COLUMN] = 0
    is_valid = fibers.valid_area.contains_points(samples[..., ZYX_COLUMNS].reshape(-1, 3)).reshape(samples.shape[:3])
    step_indices = is_valid.argmin(axis=0)  # 0 if the end is excluded already, or is not near such an area
    extended_lines = {}
    for index, (fiber_id, line) in enumerate(fibers.lines.items()):
        start, end = (samples[step : step + bool(step), index, side] for side, step in enumerate(step_indices[index]))
        extended_lines[fiber_id] = np.vstack([start, line, end])
    return replace(fibers, lines=extended_lines)
