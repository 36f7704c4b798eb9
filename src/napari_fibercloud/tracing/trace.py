"""The tracing pipeline, from a point cloud of edges to fiber center lines."""

import math
from dataclasses import replace

import numpy as np
from scipy.spatial import cKDTree

from ..core.cloud import YX_COLUMNS, Z_COLUMN, ZYX_COLUMNS, PointCloud
from ..core.errors import FibercloudError
from ..core.fibers import MAX_UNTRACED_FRACTION, RADIUS_COLUMN, SUPPORT_COLUMN, Bond, Fibers
from ..core.field_box import compute_field_box
from ..core.geometry import Geometry
from ..core.stack import MAX_PIXELS_PER_IMAGE, MAX_SLICE_COUNT
from ..numerics.threads import map_in_batches
from .axis_predictions import AxisPredictions
from .bonds import compute_inward_distance, find_bonds
from .borders import extend_to_borders, trace_border_fibers
from .edge_points import DISTANCE_SCALE_ZYX, EdgePoints, estimate_working_voxel_size
from .lines import (
    SAMPLE_STEP_PX,
    clip_line,
    compute_arc_lengths,
    compute_directions,
    compute_edge_positions,
    resample_line,
    smooth_line,
    split_by_mask,
)
from .linking import extend_along_edges, join_lines
from .pairing import pair_edges
from .phantoms import remove_duplicate_lines, remove_focal_lines
from .voting import Votes, link_votes

# Empirical values, in working voxels. benchmarks/measuring.py measures their effect.
MIN_POINT_COUNT = 10
UNKNOWN_FIELD_MARGIN_PX = 1e3  # keeps every line end away from the border when the field is unknown
MIN_SUPPORTED_FRACTION = 0.2  # of a line's length; less is left of an extrapolation that the field's border cut off
EDGE_TOLERANCE_PX = 3.0  # within which a point belongs to a fiber's edge
GAP_SLOPE_FACTOR = 4  # the steepest parts of a fiber give no edge points, so gaps may be steeper than line ends
# Retries at coarser scales
COARSENING_FACTOR, MAX_COARSENING_COUNT = 3, 2
MIN_UNTRACED_FRACTION_REDUCTION = 0.15
ACCIDENTAL_UNTRACED_FRACTION = 0.75  # above this, the remaining edges are paired by accident
MIN_VOTED_LENGTH_BASE_PX, MIN_VOTED_LENGTH_RADII = 8, 2.5
MAX_ONE_SIDED_RADIUS_PX = 4.0  # the predicted radius of a wider fiber is too uncertain without its second edge
MIN_EDGE_COVERAGE = 0.3  # of each edge of such a fiber
# Minimum length of a fiber from paired edges. The factors are indexed by the number of ends at the field's border.
MIN_LENGTH_BASE_PX, MIN_LENGTH_RADII = 12, 3
TYPICAL_LENGTH_FACTORS, ATYPICAL_LENGTH_FACTORS = (1, 0.5, 0.2), (2, 1.6, 1)
MIN_TYPICAL_RADIUS_RATIO, MAX_TYPICAL_RADIUS_RATIO = 0.4, 2
UNEXTENDED_LENGTH_FACTOR = 0.5  # for lines that are still to be extended
# Gaussian smoothing of center lines
MIN_LATERAL_SIGMA_PX, LATERAL_SIGMA_RADII = 7, 0.8
MIN_AXIAL_SIGMA_PX, AXIAL_SIGMA_RADII = 14, 1.5
AXIAL_SIGMA_HALVING_RUN_PX = 12  # the sigma is halved at one slice per this run, since steep fibers turn faster
MIN_RADIUS_PX = 0.5
SEED_BATCH_SIZE = 20_000  # limits memory
BOND_Z_TOLERANCE_SLICES = 2  # within which a bond patch cuts a center line


def trace_fibers(cloud: PointCloud) -> Fibers:
    """Trace the center lines and bond patches in a z-stack's `cloud`.

    Opposite edges are paired, guided by the points' attributes, and the remaining points vote for their fiber's axis.
    A cloud without attributes is traced again at coarser scales if few edges pair.
    """
    if not isinstance(cloud.geometry, Geometry):
        raise FibercloudError("Fibers are measured on a z-stack's cloud, and this one is from an array of views.")
    if cloud.provenance.get("settings", {}).get("method") == "surface":
        raise FibercloudError("This cloud is a surface, not fiber edges; reconstruct it with the midn method.")
    provenance = {**cloud.provenance, "threshold": cloud.threshold, "points": len(cloud)}
    empty_fibers = Fibers(
        {}, cloud.geometry, cloud.extent, (), provenance, cloud.diagnostics, valid_area=cloud.valid_area
    )
    if len(cloud) < MIN_POINT_COUNT:
        return empty_fibers
    voxel_size = estimate_working_voxel_size(cloud)
    depth, *sides = np.array([np.ptp(coordinates.astype(float)) for coordinates in cloud.zyx.T]) / voxel_size + 1
    if math.prod(sides) > 2 * MAX_PIXELS_PER_IMAGE or depth > 2 * MAX_SLICE_COUNT:
        raise FibercloudError(
            f"This cloud spans more than the limit of {MAX_SLICE_COUNT:,} slices "
            f"of {MAX_PIXELS_PER_IMAGE // 10**6} megapixels."
        )
    fibers = _trace_at_scale(voxel_size, cloud, empty_fibers)
    if cloud.attributes is not None:
        return fibers
    # Fibers may be too wide to pair, or a file's points closer together than its pixels were.
    for _ in range(MAX_COARSENING_COUNT):
        if fibers.untraced_fraction < MAX_UNTRACED_FRACTION:
            break
        z_factor = COARSENING_FACTOR if voxel_size[0] != 1 and not cloud.extent else 1
        voxel_size = voxel_size * [z_factor, COARSENING_FACTOR, COARSENING_FACTOR]
        coarse_fibers = _trace_at_scale(voxel_size, cloud, empty_fibers)
        required_fraction = min(fibers.untraced_fraction - MIN_UNTRACED_FRACTION_REDUCTION, MAX_UNTRACED_FRACTION)
        if coarse_fibers.untraced_fraction < required_fraction:
            fibers = coarse_fibers
    return fibers if fibers.untraced_fraction < ACCIDENTAL_UNTRACED_FRACTION else replace(fibers, lines={}, bonds=())


def _trace_at_scale(voxel_size: np.ndarray, cloud: PointCloud, empty_fibers: Fibers) -> Fibers:
    field = compute_field_box(cloud.extent)
    if field is None:
        zyx = cloud.zyx / voxel_size
        box = np.array([zyx.min(axis=0) - UNKNOWN_FIELD_MARGIN_PX, zyx.max(axis=0) + UNKNOWN_FIELD_MARGIN_PX])
    else:
        box = field / voxel_size
    points = EdgePoints.from_cloud(cloud, voxel_size)
    if cloud.attributes is None:
        lines, is_bond_seed = _trace_paired_edges(points, box), None
    else:
        seed_sources = points.source_indices[points.seed_indices]
        predictions = AxisPredictions.from_attributes(cloud.attributes[seed_sources], voxel_size)
        is_bond_seed = cloud.attributes["is_bond"][seed_sources]
        lines = _add_voted_lines(_trace_paired_edges(points, box, predictions), points, predictions, ~is_bond_seed)
    if lines:
        lines += trace_border_fibers(points, ~_mark_traced_seeds(lines, points), _get_median_radius(lines), box)
    lines, bonds, untraced = _finish_lines(lines, points, box, is_bond_seed)
    lines.sort(key=len, reverse=True)
    lines_by_id = {fiber_id: line * [*voxel_size, voxel_size[2], 1] for fiber_id, line in enumerate(lines, 1)}
    scaled_bonds = tuple(Bond(bond.outline * voxel_size[1:], bond.depth * voxel_size[0]) for bond in bonds)
    return replace(empty_fibers, lines=lines_by_id, bonds=scaled_bonds, untraced=untraced * voxel_size)


def _get_median_radius(lines: list[np.ndarray]) -> float:
    return float(np.median(np.concatenate([line[:, RADIUS_COLUMN] for line in lines])))


def _join_across_gaps(lines: list[np.ndarray], points: EdgePoints) -> list[np.ndarray]:
    lines = join_lines(join_lines(lines, points.projected_tree), points.projected_tree, GAP_SLOPE_FACTOR)
    return remove_duplicate_lines(lines)


def _trace_paired_edges(
    points: EdgePoints, box: np.ndarray, predictions: AxisPredictions | None = None
) -> list[np.ndarray]:
    """Return the center lines (n, 4) that lie between two parallel edges of `points`."""
    lines = [fragment.line for fragment in pair_edges(points, predictions)]
    if not lines:
        return []
    typical_radius = None if predictions else _get_median_radius(lines)
    lines = [
        resample_line(line)
        for line in join_lines(lines, points.projected_tree)
        if _is_plausible_fiber(line, typical_radius, UNEXTENDED_LENGTH_FACTOR, box)
    ]
    if not lines:
        return []
    lines = _join_across_gaps(extend_along_edges(lines, points, _mark_traced_seeds(lines, points)), points)
    return [resample_line(line) for line in lines if _is_plausible_fiber(line, typical_radius, 1, box)]


def _add_voted_lines(
    lines: list[np.ndarray], points: EdgePoints, predictions: AxisPredictions, is_fiber_seed: np.ndarray
) -> list[np.ndarray]:
    """Return `lines` joined with the center lines that the seeds which they leave untraced vote for."""
    is_voting = is_fiber_seed & (predictions.radius > 0) & (~_mark_traced_seeds(lines, points) if lines else True)
    seeds = points.seed_indices[is_voting]
    votes = Votes.from_predictions(points.zyx[seeds], points.confidence[seeds], predictions.select_rows(is_voting))
    voted_lines = [
        resample_line(line)
        for line in join_lines(link_votes(votes), points.projected_tree)
        if compute_arc_lengths(line)[-1]
        > MIN_VOTED_LENGTH_BASE_PX + MIN_VOTED_LENGTH_RADII * line[:, RADIUS_COLUMN].mean()
    ]
    voted_lines = [line for line in voted_lines if _has_reliable_radius(line, points)]
    return _join_across_gaps(remove_duplicate_lines(lines + voted_lines), points) if voted_lines else lines


def _has_reliable_radius(line: np.ndarray, points: EdgePoints) -> bool:
    """Return whether `line` is thin, or has points on both of its edges."""
    if line[:, RADIUS_COLUMN].mean() < MAX_ONE_SIDED_RADIUS_PX:
        return True
    edges = _compute_all_edge_positions([line])
    is_detected = points.find_nearest(edges.reshape(-1, 3), EDGE_TOLERANCE_PX).reshape(2, -1) >= 0
    return bool(is_detected.mean(axis=1).min() > MIN_EDGE_COVERAGE)


def _finish_lines(
    lines: list[np.ndarray], points: EdgePoints, box: np.ndarray, is_bond_seed: np.ndarray | None
) -> tuple[list[np.ndarray], list[Bond], np.ndarray]:
    """Return the smoothed center lines (n, 5), bond patches and untraced seeds (m, 3) within `box`.

    Seeds that `is_bond_seed` marks do not count as untraced.
    """
    seeds = points.zyx[points.seed_indices].astype(float)
    if not lines:
        return [], [], seeds
    lines = [_smooth_center_line(line) for line in extend_to_borders(remove_duplicate_lines(lines), *box)]
    is_untraced = ~_mark_traced_seeds(lines, points)
    lines = _append_support(
        [piece for line in remove_focal_lines(lines) for piece in clip_line(line, *box)], points, box
    )
    lines = [line for line in lines if (line[:, SUPPORT_COLUMN] > 0).mean() > MIN_SUPPORTED_FRACTION]
    if not lines:
        return [], [], seeds
    samples = np.concatenate(lines)
    support_ends = np.concatenate(
        [piece[[0, -1], ZYX_COLUMNS] for line in lines for piece in split_by_mask(line, line[:, SUPPORT_COLUMN] > 0)]
        or [seeds[:0]]
    )
    diameter = 2 * _get_median_radius(lines)
    bonds = find_bonds(seeds[is_untraced], support_ends, samples[samples[:, SUPPORT_COLUMN] > 0], diameter, box)
    return (
        _clip_outside_bonds(lines, bonds),
        bonds,
        seeds[is_untraced if is_bond_seed is None else is_untraced & ~is_bond_seed],
    )


def _is_plausible_fiber(line: np.ndarray, typical_radius: float | None, length_factor: float, box: np.ndarray) -> bool:
    """Return whether `line` is too long for accidentally parallel edges or the rim of a bond patch."""
    radius = float(np.median(line[:, RADIUS_COLUMN]))
    border_clearance = np.minimum(line[[0, -1], YX_COLUMNS] - box[0, 1:], box[1, 1:] - line[[0, -1], YX_COLUMNS]).min(
        axis=1
    )
    border_end_count = (border_clearance < radius + 2 * SAMPLE_STEP_PX).sum()
    is_typical = not typical_radius or MIN_TYPICAL_RADIUS_RATIO < radius / typical_radius < MAX_TYPICAL_RADIUS_RATIO
    border_factor = (TYPICAL_LENGTH_FACTORS if is_typical else ATYPICAL_LENGTH_FACTORS)[border_end_count]
    min_length = (MIN_LENGTH_BASE_PX + MIN_LENGTH_RADII * radius) * border_factor * length_factor
    return bool(np.linalg.norm(np.diff(line[:, ZYX_COLUMNS], axis=0) * DISTANCE_SCALE_ZYX, axis=1).sum() >= min_length)


def _smooth_center_line(line: np.ndarray) -> np.ndarray:
    line = resample_line(line)
    radius = float(line[:, RADIUS_COLUMN].mean())
    rise_per_sample = np.abs(np.diff(line[:, Z_COLUMN])).mean()
    slope_factor = 1 / (1 + AXIAL_SIGMA_HALVING_RUN_PX * rise_per_sample / SAMPLE_STEP_PX)
    in_plane = smooth_line(line, max(MIN_LATERAL_SIGMA_PX, LATERAL_SIGMA_RADII * radius) / SAMPLE_STEP_PX)
    in_depth = smooth_line(line, slope_factor * max(MIN_AXIAL_SIGMA_PX, AXIAL_SIGMA_RADII * radius) / SAMPLE_STEP_PX)
    return np.column_stack(
        [in_depth[:, Z_COLUMN], in_plane[:, YX_COLUMNS], in_plane[:, RADIUS_COLUMN].clip(min=MIN_RADIUS_PX)]
    )


def _compute_all_edge_positions(lines: list[np.ndarray]) -> np.ndarray:
    return compute_edge_positions(np.concatenate(lines), np.concatenate([compute_directions(line) for line in lines]))


def _mark_traced_seeds(lines: list[np.ndarray], points: EdgePoints) -> np.ndarray:
    """Mask the seeds within `EDGE_TOLERANCE_PX` of an edge of `lines`."""
    edges = _compute_all_edge_positions(lines).reshape(-1, 3) * DISTANCE_SCALE_ZYX
    tree = cKDTree(edges, balanced_tree=False)

    def mark_batch(batch: slice) -> np.ndarray:
        seeds = points.tree.data[points.seed_indices[batch]]
        return np.isfinite(tree.query(seeds, distance_upper_bound=EDGE_TOLERANCE_PX)[0])

    return np.concatenate(list(map_in_batches(mark_batch, len(points.seed_indices), SEED_BATCH_SIZE)))


def _append_support(lines: list[np.ndarray], points: EdgePoints, box: np.ndarray) -> list[np.ndarray]:
    """Append a support column to each line: the mean confidence of its edges that lie within `box`."""
    if not lines:
        return []
    edges = _compute_all_edge_positions(lines)
    point_indices = points.find_nearest(edges.reshape(-1, 3), EDGE_TOLERANCE_PX).reshape(2, -1)
    in_field = ((edges[..., 1:] > box[0, 1:]) & (edges[..., 1:] < box[1, 1:])).all(axis=-1)
    confidence = points.confidence[point_indices] * (point_indices >= 0) * in_field
    support = confidence.sum(axis=0) / in_field.sum(axis=0).clip(min=1)
    return np.split(
        np.column_stack([np.concatenate(lines), support]), np.cumsum([len(line) for line in lines[:-1]], dtype=int)
    )


def _clip_outside_bonds(lines: list[np.ndarray], bonds: list[Bond]) -> list[np.ndarray]:
    """Return the pieces of `lines` that lie outside the `bonds` at their depth."""
    samples = np.concatenate(lines)
    depth_order, is_outside = np.argsort(samples[:, Z_COLUMN]), np.ones(len(samples), bool)
    depths = samples[depth_order, Z_COLUMN]
    for bond in bonds:
        depth_range = bond.depth - BOND_Z_TOLERANCE_SLICES, bond.depth + BOND_Z_TOLERANCE_SLICES
        nearby = depth_order[slice(*np.searchsorted(depths, depth_range))]
        is_outside[nearby] &= compute_inward_distance(bond, samples[nearby, YX_COLUMNS]) < 0
    masks = np.split(is_outside, np.cumsum([len(line) for line in lines[:-1]], dtype=int))
    return [piece for line, mask in zip(lines, masks, strict=True) for piece in split_by_mask(line, mask)]
