"""Linking of center lines across occlusions, and their extension along single edges."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from ..core.cloud import YX_COLUMNS, Z_COLUMN, ZYX_COLUMNS
from ..core.fibers import RADIUS_COLUMN
from ..numerics.threads import map_in_batches
from .edge_points import EdgePoints
from .lines import SAMPLE_STEP_PX, compute_edge_positions, interpolate_gap

# Empirical values, in working voxels; slopes are in slices per pixel. benchmarks/measuring.py measures their effect.
# Line fits at the ends
END_FIT_SAMPLE_COUNT = 9
SLOPE_SHRINKAGE_PX2 = 20  # sample variance along the line at which the z slope is halved
MIN_DIRECTION_UNCERTAINTY_RAD, END_POSITION_NOISE_PX = 0.025, 0.3
# Candidate search: nearest ends in a feature space of position, doubled angle and log radius
CANDIDATE_END_COUNT = 40
END_BATCH_SIZE = 500  # so that the candidates of a batch fit the CPU's cache
FEATURE_PX_PER_SLICE = 10
FEATURE_ANGLE_SCALE_PX = 60
FEATURE_LOG_RADIUS_SCALE_PX, FEATURE_RADIUS_OFFSET_PX = 150, 3
# Link cost: a sum of squared residuals, each divided by its tolerance
LATERAL_TOLERANCE_BASE_PX, LATERAL_TOLERANCE_RADII = 0.7, 0.06
BEND_SCALE_PX = 6000  # the lateral tolerance grows by gap ** 2 / BEND_SCALE_PX
TURN_TOLERANCE_BASE_RAD, TURN_RADIUS_PX = 0.05, 300
Z_TOLERANCE_BASE_SLICES, Z_TOLERANCE_RUN_PX = 0.6, 3  # grows by the ends' slope over this run
GAP_SLOPE_TOLERANCE_BASE, GAP_SLOPE_TOLERANCE_FRACTION = 0.012, 0.25
RADIUS_TOLERANCE_BASE_PX, RADIUS_TOLERANCE_FRACTION = 0.35, 0.07
SLOPE_TOLERANCE_BASE, SLOPE_TOLERANCE_FRACTION = 0.08, 0.6
MIN_INCLINED_SLOPE = 0.07  # above this, max_slope_factor applies
GAP_PX_PER_COST = 40
MAX_LINK_COST = 12.0
MAX_GAP_BASE_PX, MAX_GAP_RADII = 130, 12
MAX_GAP_TO_LENGTH_RATIO = 1.5  # relative to the summed length of both lines
# Penalty for gaps that nothing occludes
GAP_PROBE_FRACTIONS = np.linspace(0.05, 0.95, 10)
OCCLUDER_RADIUS_QUANTILE, OCCLUDER_MARGIN_PX = 0.9, 2
EMPTY_GAP_SCALE_PX = 8  # empty gap length that adds 1 to the cost
# Extension along single edges, by an alpha-beta filter
MAX_MISS_COUNT, MAX_EXTENSION_STEP_COUNT = 4, 200
Z_SEARCH_RUNS_PX = (0, 5, -5)  # the detected depth of a steep edge is stepped, so search its rise over these runs
EDGE_SEARCH_RADIUS_PX = 2.8
MIN_EDGE_PARALLEL_COSINE = 0.93
POSITION_GAIN, DIRECTION_GAIN = 0.6, 0.15


class LineEnds(NamedTuple):
    """The ends of n center lines. Row 2i is the start of line i, and row 2i + 1 its end."""

    position: np.ndarray  # (2n, 4): z, y, x, radius
    direction: np.ndarray  # (2n, 3), outward: slope in slices per pixel, and a unit vector (y, x)
    uncertainty: np.ndarray  # (2n,): of the direction, in radians


def fit_line_ends(lines: list[np.ndarray]) -> LineEnds:
    """Fit a straight line to the last `END_FIT_SAMPLE_COUNT` samples at both ends of each of `lines`."""
    counts = np.repeat([len(line) for line in lines], 2)
    stops = np.cumsum(counts[::2])
    tip_indices, inward_step = np.column_stack([stops - counts[::2], stops - 1]).ravel(), np.tile([1, -1], len(lines))
    is_valid = np.arange(END_FIT_SAMPLE_COUNT) < counts[:, None]
    samples = np.concatenate(lines)[
        tip_indices[:, None] + inward_step[:, None] * np.arange(END_FIT_SAMPLE_COUNT) * is_valid
    ]
    along = -np.hypot(*np.moveaxis(samples[..., YX_COLUMNS] - samples[:, :1, YX_COLUMNS], -1, 0))
    weights = is_valid / is_valid.sum(axis=1, keepdims=True)
    mean_along, mean = (weights * along).sum(axis=1), np.einsum("es,esc->ec", weights, samples)
    centered_along = along - mean_along[:, None]
    variance = (weights * centered_along**2).sum(axis=1) + 1e-6
    slope = np.einsum("es,esc->ec", weights * centered_along, samples[..., ZYX_COLUMNS]) / variance[:, None]
    slope[:, 0] *= variance / (variance + SLOPE_SHRINKAGE_PX2)  # shrink the unreliable slope of a short line
    mean[:, ZYX_COLUMNS] -= slope * mean_along[:, None]
    slope[:, 1:] /= np.hypot(*slope[:, 1:].T).clip(min=1e-9)[:, None]
    return LineEnds(mean, slope, MIN_DIRECTION_UNCERTAINTY_RAD + END_POSITION_NOISE_PX / np.sqrt(variance + 1))


def join_lines(lines: list[np.ndarray], projected_tree: cKDTree, max_slope_factor: float = 1) -> list[np.ndarray]:
    """Link line ends greedily by ascending cost. A gap may be up to `max_slope_factor` times as steep as its ends.

    `projected_tree` indexes the (y, x) positions of the seed points.
    """
    if len(lines) < 2:
        return lines
    ends = fit_line_ends(lines)
    first, second, cost = _find_link_candidates(
        ends, np.repeat([len(line) * SAMPLE_STEP_PX for line in lines], 2), max_slope_factor
    )
    # Penalize gaps with no edge point nearby in projection: nothing occludes them, so the alignment is accidental.
    chords = ends.position[second, YX_COLUMNS] - ends.position[first, YX_COLUMNS]
    probes = ends.position[first, None, YX_COLUMNS] + GAP_PROBE_FRACTIONS[:, None] * chords[:, None]
    occluder_radius = np.quantile(ends.position[:, RADIUS_COLUMN], OCCLUDER_RADIUS_QUANTILE)
    max_distance = ends.position[first, RADIUS_COLUMN, None] + occluder_radius + OCCLUDER_MARGIN_PX
    is_empty = projected_tree.query(probes)[0] > max_distance
    cost = cost + np.square(is_empty.mean(axis=1) * np.hypot(*chords.T) / EMPTY_GAP_SCALE_PX)
    first, second, cost = (values[cost < MAX_LINK_COST] for values in (first, second, cost))
    partner = np.full(len(ends.position), -1)
    opposite_end = np.arange(len(partner)) ^ 1  # the other free end of the same chain
    for first_end, second_end in zip(first[np.argsort(cost)].tolist(), second[np.argsort(cost)].tolist(), strict=True):
        if partner[first_end] < 0 and partner[second_end] < 0 and opposite_end[first_end] != second_end:
            partner[first_end], partner[second_end] = second_end, first_end
            opposite_end[opposite_end[first_end]], opposite_end[opposite_end[second_end]] = (
                opposite_end[second_end],
                opposite_end[first_end],
            )

    joined_lines = []
    for entry in np.flatnonzero((partner < 0) & (opposite_end > np.arange(len(partner)))):
        parts = [lines[entry // 2][:: -1 if entry % 2 else 1]]
        while (next_end := partner[entry ^ 1]) >= 0:
            start_direction, piece = ends.direction[entry ^ 1, 1:], lines[next_end // 2][:: -1 if next_end % 2 else 1]
            is_ahead = (piece[:, YX_COLUMNS] - parts[-1][-1, YX_COLUMNS]) @ start_direction > SAMPLE_STEP_PX / 2
            if is_ahead.any():  # the two may overlap
                piece = piece[is_ahead.argmax() :]
                parts += [
                    interpolate_gap(parts[-1][-1], start_direction, piece[0], -ends.direction[next_end, 1:]),
                    piece,
                ]
            entry = next_end
        joined_lines.append(np.concatenate(parts))
    return joined_lines


def _find_link_candidates(
    ends: LineEnds, lengths: np.ndarray, max_slope_factor: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the index pairs of `ends` that one smooth fiber could connect, and the cost of each link."""
    y, x = ends.direction[:, 1:].T
    features = np.column_stack(
        [
            ends.position[:, ZYX_COLUMNS] * [FEATURE_PX_PER_SLICE / max_slope_factor, 1, 1],
            FEATURE_ANGLE_SCALE_PX * (x * x - y * y),
            2 * FEATURE_ANGLE_SCALE_PX * x * y,
            FEATURE_LOG_RADIUS_SCALE_PX * np.log(ends.position[:, RADIUS_COLUMN] + FEATURE_RADIUS_OFFSET_PX),
        ]
    )
    tree, neighbor_count = cKDTree(features), min(CANDIDATE_END_COUNT, len(features))

    def score_batch(batch: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        first = np.repeat(np.arange(len(features))[batch], neighbor_count)
        second = tree.query(features[batch], neighbor_count)[1].ravel()
        is_other_line = first // 2 != second // 2
        return _score_links(ends, lengths, max_slope_factor, first[is_other_line], second[is_other_line])

    first, second, cost = zip(*map_in_batches(score_batch, len(features), END_BATCH_SIZE), strict=True)
    return np.concatenate(first), np.concatenate(second), np.concatenate(cost)


def _score_links(
    ends: LineEnds, lengths: np.ndarray, max_slope_factor: float, first: np.ndarray, second: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the feasible links among those from the ends `first` to the ends `second`, and their costs."""
    chord = ends.position[second] - ends.position[first]
    radius = (ends.position[first, RADIUS_COLUMN] + ends.position[second, RADIUS_COLUMN]) / 2
    start_direction, end_direction = ends.direction[first], -ends.direction[second]
    mean_direction = start_direction + end_direction
    mean_direction /= np.hypot(*mean_direction[:, 1:].T).clip(min=1e-9)[:, None]
    gap = (chord[:, YX_COLUMNS] * mean_direction[:, 1:]).sum(axis=1)
    lateral_offset = chord[:, 1] * mean_direction[:, 2] - chord[:, 2] * mean_direction[:, 1]
    turn_angle = np.arccos((start_direction[:, 1:] * end_direction[:, 1:]).sum(axis=1).clip(-1, 1))
    gap_length, uncertainty = np.abs(gap), np.hypot(ends.uncertainty[first], ends.uncertainty[second])
    max_slope = np.maximum(np.abs(start_direction[:, 0]), np.abs(end_direction[:, 0]))
    expected_dz = mean_direction[:, 0] * gap
    steepest_dz = expected_dz * np.where(max_slope > MIN_INCLINED_SLOPE, max_slope_factor, 1)
    dz = chord[:, Z_COLUMN]
    z_error = dz - dz.clip(np.minimum(expected_dz, steepest_dz), np.maximum(expected_dz, steepest_dz))
    lateral_tolerance = LATERAL_TOLERANCE_BASE_PX + LATERAL_TOLERANCE_RADII * radius
    lateral_tolerance += gap_length * (uncertainty / 2 + gap_length / BEND_SCALE_PX)
    z_tolerance = Z_TOLERANCE_BASE_SLICES + Z_TOLERANCE_RUN_PX * max_slope
    z_tolerance += gap_length * (GAP_SLOPE_TOLERANCE_BASE + GAP_SLOPE_TOLERANCE_FRACTION * max_slope)
    residuals = (
        lateral_offset / lateral_tolerance,
        turn_angle / (uncertainty + TURN_TOLERANCE_BASE_RAD + gap_length / TURN_RADIUS_PX),
        z_error / z_tolerance,
        chord[:, RADIUS_COLUMN] / (RADIUS_TOLERANCE_BASE_PX + RADIUS_TOLERANCE_FRACTION * radius),
        (start_direction[:, 0] - end_direction[:, 0]) / (SLOPE_TOLERANCE_BASE + SLOPE_TOLERANCE_FRACTION * max_slope),
    )
    cost = np.square(residuals).sum(axis=0) + gap_length / GAP_PX_PER_COST
    max_gap = np.minimum(
        MAX_GAP_BASE_PX + MAX_GAP_RADII * radius, MAX_GAP_TO_LENGTH_RATIO * (lengths[first] + lengths[second])
    )
    is_feasible = (cost < MAX_LINK_COST) & (gap < max_gap) & (gap > -2 * SAMPLE_STEP_PX - radius)
    return first[is_feasible], second[is_feasible], cost[is_feasible]


def extend_along_edges(lines: list[np.ndarray], points: EdgePoints, is_assigned: np.ndarray) -> list[np.ndarray]:
    """Extend both ends of `lines` while an edge continues through unassigned seeds. Updates `is_assigned` in place."""
    tips, directions, _ = fit_line_ends(lines)
    active, miss_counts = np.arange(len(tips)), np.zeros(len(tips), int)
    extensions: list[list[np.ndarray]] = [[] for _ in tips]
    for _ in range(MAX_EXTENSION_STEP_COUNT):
        tips[active, ZYX_COLUMNS] += SAMPLE_STEP_PX * directions[active]
        expected = compute_edge_positions(tips[active], directions[active, 1:])
        point_indices = np.full(expected.shape[:2], -1)
        for run_px in Z_SEARCH_RUNS_PX:
            queries = expected + run_px * directions[active, :1] * [1, 0, 0]
            point_indices[point_indices < 0] = points.find_nearest(queries[point_indices < 0], EDGE_SEARCH_RADIUS_PX)
        seed_index = points.point_to_seed[point_indices]
        usable = (
            (point_indices >= 0)
            & ~is_assigned[seed_index]
            & (np.abs((points.tangents[seed_index] * directions[active, 1:]).sum(axis=-1)) > MIN_EDGE_PARALLEL_COSINE)
        )
        error = ((points.zyx[point_indices] - expected) * usable[..., None]).sum(axis=0)
        error /= usable.sum(axis=0).clip(min=1)[:, None]
        error[:, 1:] -= directions[active, 1:] * (error[:, 1:] * directions[active, 1:]).sum(axis=1, keepdims=True)
        tips[active, ZYX_COLUMNS] += POSITION_GAIN * error
        directions[active] += DIRECTION_GAIN * error / SAMPLE_STEP_PX
        directions[active, 1:] /= np.hypot(*directions[active, 1:].T)[:, None]
        miss_counts[active] = np.where(usable.any(axis=0), 0, miss_counts[active] + 1)
        for end in active[miss_counts[active] == 0]:
            extensions[end].append(tips[end].copy())
        is_assigned[seed_index[usable]] = True
        if not len(active := active[miss_counts[active] < MAX_MISS_COUNT]):
            break
    return [
        np.vstack([*extensions[2 * index][::-1], line, *extensions[2 * index + 1]]) for index, line in enumerate(lines)
    ]
