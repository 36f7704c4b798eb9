"""Fibers as short straight segments, in micrometers where calibrated and otherwise in pixels."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ..core.cloud import Z_COLUMN, ZYX_COLUMNS
from ..core.fibers import RADIUS_COLUMN, SUPPORT_COLUMN, Fibers
from ..core.valid_area import ValidArea
from ..tracing.lines import MIN_PIECE_LENGTH_PX, clip_line, compute_arc_lengths, split_by_mask
from .cross_sections.shapes import FiberSections

BOUNDARY_SAMPLE_COUNT = 16  # along a segment that leaves the valid area, to find where it does


def crop_fibers(fibers: Fibers, box: np.ndarray) -> Fibers:
    """Clip `fibers` to `box` (2, 3) and to their valid area. The later pieces of a fiber get new IDs."""
    lines, next_id = {}, max(fibers.lines, default=0) + 1
    for fiber_id, line in fibers.lines.items():
        pieces = clip_line(line, *box)
        if fibers.valid_area:
            pieces = [part for piece in pieces for part in _clip_to_valid_area(piece, fibers.valid_area)]
        for piece_index, piece in enumerate(pieces):
            lines[next_id if piece_index else fiber_id] = piece
            next_id += bool(piece_index)
    inside = ((fibers.untraced >= box[0]) & (fibers.untraced <= box[1])).all(axis=1)
    if fibers.valid_area:
        inside &= fibers.valid_area.contains_points(fibers.untraced)
    return replace(fibers, lines=lines, untraced=fibers.untraced[inside])


def _clip_to_valid_area(line: np.ndarray, valid_area: ValidArea) -> list[np.ndarray]:
    """Return the pieces of `line` in `valid_area`, each extended to the boundary."""
    is_valid = valid_area.contains_points(line[:, ZYX_COLUMNS])
    if is_valid.all():
        return [line]
    crossing_indices = np.flatnonzero(np.diff(is_valid))
    inner = line[crossing_indices + is_valid[crossing_indices + 1]]
    steps = (line[crossing_indices + is_valid[crossing_indices]] - inner) / BOUNDARY_SAMPLE_COUNT
    samples = inner + np.arange(BOUNDARY_SAMPLE_COUNT + 1)[:, None, None] * steps
    is_sample_valid = valid_area.contains_points(samples[..., ZYX_COLUMNS].reshape(-1, 3)).reshape(samples.shape[:2])
    boundary_samples = inner + (is_sample_valid.argmin(axis=0)[:, None] - 0.5) * steps
    pieces = split_by_mask(
        np.insert(line, crossing_indices + 1, boundary_samples, axis=0), np.insert(is_valid, crossing_indices + 1, True)
    )
    return [piece for piece in pieces if compute_arc_lengths(piece)[-1] > MIN_PIECE_LENGTH_PX]


@dataclass(frozen=True, eq=False)
class Segments:
    """One row per pair of consecutive center-line samples. Vectors are (n, 3), as (z, y, x)."""

    fiber_index: np.ndarray  # (n,): zero-based, in the order of Fibers.lines
    z_slices: np.ndarray  # (n,): z of the midpoint
    midpoint: np.ndarray
    vector: np.ndarray  # z is 0 where the stack is not calibrated in 3D
    diameter: np.ndarray  # the width in the image plane
    thickness: np.ndarray
    support: np.ndarray

    @classmethod
    def from_fibers(cls, fibers: Fibers, sections: FiberSections) -> Self:
        """Split every center line of `fibers` at its samples, and give it the cross-section in `sections`."""
        z_step, spacing_y, spacing_x = fibers.geometry.spacing
        scale = np.array([z_step if z_step and spacing_x else 0, spacing_y or 1, spacing_x or 1])
        sample_counts = np.array([len(line) for line in fibers.lines.values()], int)
        start_indices = np.delete(np.arange(sample_counts.sum()), sample_counts.cumsum() - 1)
        start, end = fibers.samples[start_indices], fibers.samples[start_indices + 1]
        midpoints, fiber_index = (start + end) / 2, np.repeat(np.arange(len(sample_counts)), sample_counts - 1)
        diameter = 2 * midpoints[:, RADIUS_COLUMN] * scale[2] * sections.diameter_factor[fiber_index]
        return cls(
            fiber_index,
            midpoints[:, Z_COLUMN],
            midpoints[:, ZYX_COLUMNS] * scale,
            (end - start)[:, ZYX_COLUMNS] * scale,
            diameter,
            diameter * sections.thickness_ratio[fiber_index],
            midpoints[:, SUPPORT_COLUMN],
        )

    @cached_property
    def length(self) -> np.ndarray:
        """Segment lengths (n,)."""
        return np.linalg.norm(self.vector, axis=1).clip(min=1e-12)

    @cached_property
    def projected_length(self) -> np.ndarray:
        """Segment lengths (n,) in the image plane."""
        return np.hypot(*self.vector[:, 1:].T).clip(min=1e-12)

    @cached_property
    def volume(self) -> np.ndarray:
        """Segment volumes (n,), for an elliptical cross-section."""
        return np.pi / 4 * self.diameter * self.thickness * self.length

    @property
    def angle(self) -> np.ndarray:
        """In-plane directions (n,), in radians from x toward y."""
        return np.arctan2(self.vector[:, 1], self.vector[:, 2])

    def accumulate_by_fiber(self, values: np.ndarray) -> np.ndarray:
        """Sum per-segment `values` (n, ...) over each fiber."""
        return np.add.reduceat(values, np.flatnonzero(np.diff(self.fiber_index, prepend=-1)))

    def select_rows(self, selection: np.ndarray) -> Self:
        """Return the segments selected by a mask or index array."""
        return type(self)(
            self.fiber_index[selection],
            self.z_slices[selection],
            self.midpoint[selection],
            self.vector[selection],
            self.diameter[selection],
            self.thickness[selection],
            self.support[selection],
        )


def compute_weighted_quantiles(values: np.ndarray, weights: np.ndarray, probabilities: list[float]) -> np.ndarray:
    """Return the inverted-CDF quantiles of `values` under `weights`."""
    return np.quantile(values, probabilities, weights=weights, method="inverted_cdf")
