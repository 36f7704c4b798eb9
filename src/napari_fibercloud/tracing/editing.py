"""Manual edits of traced fibers. Each returns a new `Fibers`, and records the edit in its provenance and history."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.cloud import YX_COLUMNS, Z_COLUMN, ZYX_COLUMNS
from ..core.errors import FibercloudError
from ..core.fibers import RADIUS_COLUMN, SUPPORT_COLUMN, Fibers
from ..core.geometry import UNIT_LABELS
from ..core.stack import replace_geometry
from ..core.valid_area import create_full_area
from .lines import compute_arc_lengths, interpolate_gap

MAX_JOIN_TURN_DEG = 100  # between the directions of two ends, and between either and the gap
END_DIRECTION_SAMPLE_COUNT = 4
MAX_END_OVERLAP_RADII = 4  # a shorter gap has no reliable direction, as traced ends may overlap
# The untraced edge points that a new line explains lie within these distances of its surface and its depth.
EDGE_TOLERANCE_PX, EDGE_TOLERANCE_SLICES = 3, 2


def _record_edit(fibers: Fibers, lines: dict[int, np.ndarray], description: str, **changes: Any) -> Fibers:
    accepted_ids = frozenset(
        number for number in fibers.project.accepted_ids if lines.get(number) is fibers.lines[number]
    )
    return replace(
        fibers,
        lines=lines,
        provenance={**fibers.provenance, "edits": [*fibers.provenance.get("edits", ()), description]},
        project=replace(fibers.project, previous=fibers, accepted_ids=accepted_ids),
        **changes,
    )


def _get_line(fibers: Fibers, fiber_id: int) -> np.ndarray:
    if not isinstance(fibers, Fibers):
        raise FibercloudError("Only fibers can be edited; a measurement has them as `traced`.")
    if fiber_id not in fibers.lines:
        raise FibercloudError(f"There is no fiber {fiber_id}.")
    return fibers.lines[fiber_id]


def delete_fibers(fibers: Fibers, numbers: int | Collection[int]) -> Fibers:
    """Return `fibers` without the fiber or fibers whose IDs are `numbers`."""
    numbers = numbers if isinstance(numbers, Collection) else [numbers]
    for number in numbers:
        _get_line(fibers, number)
    lines = {number: line for number, line in fibers.lines.items() if number not in numbers}
    return _record_edit(fibers, lines, f"deleted {', '.join(map(str, numbers))}")


def _connect_lines(fibers: Fibers, first_line: np.ndarray, second_line: np.ndarray) -> np.ndarray:
    """Return the lines with their nearest ends bridged. Raise `FibercloudError` if the result would turn back."""
    orientations = [(first_line[::first], second_line[::second]) for first in (1, -1) for second in (1, -1)]
    before, after = min(
        orientations, key=lambda pair: np.linalg.norm((pair[0][-1] - pair[1][0])[ZYX_COLUMNS] * fibers.geometry.scale)
    )
    gap = (after[0] - before[-1])[YX_COLUMNS]
    start_direction, end_direction, gap_direction = (
        step / (np.hypot(*step) or 1)
        for step in (
            (before[-1] - before[-END_DIRECTION_SAMPLE_COUNT:][0])[YX_COLUMNS],
            (after[:END_DIRECTION_SAMPLE_COUNT][-1] - after[0])[YX_COLUMNS],
            gap,
        )
    )
    cosines = [start_direction @ end_direction]
    if np.hypot(*gap) > MAX_END_OVERLAP_RADII * before[-1, RADIUS_COLUMN]:
        cosines += [start_direction @ gap_direction, gap_direction @ end_direction]
    if (turn_deg := np.degrees(np.arccos(np.clip(min(cosines), -1, 1)))) > MAX_JOIN_TURN_DEG:
        raise FibercloudError(
            f"Connecting the nearest ends would make a U-turn of {turn_deg:.0f}°; the maximum is {MAX_JOIN_TURN_DEG}°."
        )
    gap_samples = interpolate_gap(
        before[-1], start_direction, after[0], end_direction, compute_arc_lengths(before)[-1] / (len(before) - 1)
    )
    gap_samples[:, SUPPORT_COLUMN] = 0
    duplicate_count = int(np.array_equal(before[-1, YX_COLUMNS], after[0, YX_COLUMNS]))
    return np.concatenate([before, gap_samples, after[duplicate_count:]])


def join_fibers(fibers: Fibers, first: int, second: int) -> Fibers:
    """Return `fibers` with the nearest ends of fibers `first` and `second` connected. The result has the ID `first`.

    A connection that would turn back by more than 100° raises `FibercloudError`.
    """
    if first == second:
        raise FibercloudError("A fiber cannot be joined to itself.")
    joined_line = _connect_lines(fibers, _get_line(fibers, first), _get_line(fibers, second))
    lines = {**fibers.lines, first: joined_line}
    del lines[second]
    return _record_edit(fibers, lines, f"joined {second} to {first}")


def _insert_line(fibers: Fibers, fiber_id: int, line: np.ndarray, section_fits: np.ndarray, description: str) -> Fibers:
    """Store `line` as fiber `fiber_id`, add its `section_fits`, and remove the untraced edges that it explains."""
    from scipy.spatial import cKDTree  # lazy: this module is imported at startup

    distances, nearest_indices = cKDTree(line[:, YX_COLUMNS]).query(fibers.untraced[:, YX_COLUMNS])
    z_binning, _, binning = fibers.provenance.get("bins", (1, 1, 1))
    is_explained = (distances < line[nearest_indices, RADIUS_COLUMN] + EDGE_TOLERANCE_PX * binning) & (
        np.abs(fibers.untraced[:, Z_COLUMN] - line[nearest_indices, Z_COLUMN]) <= EDGE_TOLERANCE_SLICES * z_binning
    )
    return _record_edit(
        fibers,
        {**fibers.lines, fiber_id: line},
        description,
        untraced=fibers.untraced[~is_explained],
        section_fits=np.concatenate([fibers.section_fits, section_fits]),
    )


def add_fiber(fibers: Fibers, line: np.ndarray, section_fits: np.ndarray) -> Fibers:
    """Return `fibers` with the center line `line` (k, 5) as the last fiber, and with its `section_fits`."""
    fiber_id = max(fibers.lines, default=0) + 1
    remark = "" if len(section_fits) else " without a fitted cross-section"
    return _insert_line(fibers, fiber_id, line, section_fits, f"added {fiber_id}{remark}")


def extend_fiber(fibers: Fibers, fiber_id: int, line: np.ndarray, section_fits: np.ndarray) -> Fibers:
    """Return `fibers` with the center line `line` (k, 5) appended to the nearest end of fiber `fiber_id`."""
    extended_line = _connect_lines(fibers, _get_line(fibers, fiber_id), line)
    return _insert_line(fibers, fiber_id, extended_line, section_fits, f"extended {fiber_id}")


def set_fiber_diameter(fibers: Fibers, fiber_id: int, diameter: float) -> Fibers:
    """Return `fibers` with a constant `diameter` for fiber `fiber_id`, in µm or, without a pixel size, in pixels."""
    line, pixel_size = _get_line(fibers, fiber_id).copy(), fibers.geometry.scale[2]
    unit = UNIT_LABELS[fibers.geometry.units[0]]
    max_diameter = max(fibers.extent[1:]) * pixel_size if fibers.extent else np.inf
    if not 0 < diameter < max_diameter:
        raise FibercloudError(
            f"The diameter cannot be {diameter:g} {unit}: expected more than 0, and less than the field."
        )
    line[:, RADIUS_COLUMN] = diameter / 2 / pixel_size
    description = f"set the diameter of {fiber_id} to {diameter / pixel_size:.4g} px"  # valid for any calibration
    return _record_edit(fibers, {**fibers.lines, fiber_id: line}, description)


def exclude_area(fibers: Fibers, vertices: np.ndarray) -> Fibers:
    """Return `fibers` with the polygon of (row, column) `vertices` (k, 2) removed from their valid area."""
    if not fibers.extent:
        raise FibercloudError("An area cannot be excluded, because the size of the field is not recorded.")
    area = fibers.valid_area or create_full_area(fibers.extent[1:])
    reduced_area, z_slices = area.exclude_polygon(vertices), np.arange(fibers.extent[0])
    if not (pixel_count := int((area.count_pixels(z_slices) - reduced_area.count_pixels(z_slices)).max())):
        raise FibercloudError("The polygon contains no valid pixel; click at least three corners around the area.")
    description = f"excluded {pixel_count / np.prod(fibers.extent[1:]):.1%} of the field"
    return _record_edit(fibers, dict(fibers.lines), description, valid_area=reduced_area)


def accept_fibers(fibers: Fibers, fiber_ids: Collection[int]) -> Fibers:
    """Return `fibers` with `fiber_ids` marked as reviewed. This can be undone, but changes no figure."""
    accepted_ids = fibers.project.accepted_ids | set(fiber_ids)
    return replace(fibers, project=replace(fibers.project, previous=fibers, accepted_ids=accepted_ids))


def undo_edit(fibers: Fibers) -> Fibers:
    """Return the fibers before the last edit, with the present calibration, images and settings."""
    if (previous := fibers.project.previous) is None:
        raise FibercloudError("There is no edit to undo.")
    project = replace(fibers.project, previous=previous.project.previous, accepted_ids=previous.project.accepted_ids)
    return replace_geometry(replace(previous, project=project, micrograph=fibers.micrograph), fibers.geometry)


def split_fiber(fibers: Fibers, number: int, share: float) -> Fibers:
    """Return `fibers` with fiber `number` split at the fraction `share` (0 to 1) of its length.

    The second part gets a new ID.
    """
    line = _get_line(fibers, number)
    if not 0 < (split_index := round(share * (len(line) - 1))) < len(line) - 1:
        raise FibercloudError(f"Fiber {number} cannot be split at its end.")
    return _record_edit(
        fibers,
        {**fibers.lines, number: line[: split_index + 1], max(fibers.lines) + 1: line[split_index:]},
        f"split {number}",
    )


def find_nearest_fiber(fibers: Fibers, position: np.ndarray) -> tuple[int, float]:
    """Return the ID of the fiber nearest to `position` (z, y, x), and the fraction of its length at that point."""
    sample_index = np.linalg.norm(
        (fibers.samples[:, ZYX_COLUMNS] - position[ZYX_COLUMNS]) * fibers.geometry.scale, axis=1
    ).argmin()
    fiber_id = int(fibers.sample_fiber_ids[sample_index])
    start_index = (fibers.sample_fiber_ids == fiber_id).argmax()
    return fiber_id, float(sample_index - start_index) / (len(fibers.lines[fiber_id]) - 1)
