"""Off-focus removal by plane sweep: a point is in focus on the plane where its unoccluded views are consistent."""

import math
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from ..numerics.arrays import Array, apply_relu, get_namespace, to_float32, to_float32_like
from ..numerics.filters import apply_box_blur, apply_gaussian_blur, pad_axis
from ..numerics.peaks import interpolate_peak
from .light_field import LightField

ADJACENT_SECTOR_COUNT = 3  # a straight occluding edge leaves this many of eight unoccluded
# Empirical, on simulated arrays.
COST_BLUR_SIGMA_PX = 1.5  # before the sub-plane interpolation
OCCLUSION_RADIUS_DIVISOR, MAX_RELIEF_PLANES = 24, 2  # image side over the radius of the local mean; clipping about it
MISMATCH_CONTRAST_FRACTION = 0.004  # of the contrast: the residual between views of a noise-free scene
ONE_SIDED_PENALTY = 0.35  # added to the cost of a subset of the sectors
OUT_OF_VIEW_RESIDUAL = 4.0  # of a sector that does not cover a pixel, in units of the noise variance
MIN_CLEAN_CONTRAST = 20  # in noise standard deviations
PLANE_STEP_PENALTY, PLANE_JUMP_PENALTY = 0.5, 1.8  # for neighbors one plane apart, and farther


class SweepResult(NamedTuple):
    """Per-pixel result of a plane sweep; each field has shape (y, x)."""

    plane: Array  # fractional plane index
    evidence: Array  # mean cost over all planes minus the cost at `plane`
    residual: Array  # cost at `plane`; noise alone gives log 2
    occlusion: Array  # cost of all sectors minus that of the best subset


def build_sector_sets(light_field: LightField) -> Array:
    """Return a (set, sector) indicator matrix: row 0 selects all sectors, each further row a run of adjacent ones."""
    count = len(light_field.groups) - 1
    differences = (np.arange(count) - np.arange(count)[:, None]) % count
    sets = np.vstack([np.ones(count), differences < min(ADJACENT_SECTOR_COUNT, math.ceil(count / 2))])
    return to_float32_like(sets, light_field.views)


def compute_group_variances(light_field: LightField) -> tuple[float, float]:
    """Return the expected variances of the inner group's mean and of a sector's mean, after variance stabilization."""
    floor = (MISMATCH_CONTRAST_FRACTION * light_field.contrast) ** 2
    return 1 / len(light_field.groups[0]) + floor, 1 / len(light_field.groups[1]) + floor


def compute_color_noise(light_field: LightField) -> float:
    """Return the standard deviation of a variance-stabilized color averaged over one run of adjacent sectors."""
    return math.sqrt(compute_group_variances(light_field)[1] / ADJACENT_SECTOR_COUNT)


def compute_chi_squares(light_field: LightField, means: Array, in_view: Array) -> Array:
    """Return each sector set's chi-square (set, y, x), from the stabilized group `means` (group, color, y, x)."""
    xp, (_, color_count, *shape) = get_namespace(means), means.shape
    sets, (inner_variance, sector_variance) = build_sector_sets(light_field), compute_group_variances(light_field)
    counts, is_covered = sets.sum(1)[:, None], to_float32(in_view[1:]).reshape(len(means) - 1, -1)
    squares, squared_sums = (1 - is_covered) * (color_count * OUT_OF_VIEW_RESIDUAL * sector_variance), 0
    for color_means in xp.moveaxis(means.reshape(len(means), color_count, -1), 1, 0):
        differences = color_means[1:] - color_means[0]
        differences *= is_covered
        sums = sets @ differences
        squares += xp.square(differences, out=differences)
        squared_sums += xp.square(sums, out=sums)
    scales = 1 / (counts * (color_count * sector_variance))
    squared_sums *= scales / (counts + sector_variance / inner_variance)
    chi_squares = (sets * scales) @ squares
    chi_squares -= squared_sums
    return chi_squares.reshape(len(sets), *shape)


def compute_matching_costs(chi_squares: Array) -> Array:
    """Convert `chi_squares` (set, y, x), where set 0 has all sectors and the others are one-sided, to costs."""
    costs = get_namespace(chi_squares).log(1 + apply_relu(chi_squares))
    costs[1:] += ONE_SIDED_PENALTY
    return costs


def run_plane_sweep(light_field: LightField, disparities: np.ndarray, rows: range) -> SweepResult:
    """Find the minimum-cost plane among `disparities` for each pixel of `rows`, with a smoothness prior."""
    xp, shape = get_namespace(light_field.views), (len(disparities), len(rows), light_field.size[1])
    costs, all_sector_costs = xp.empty((2, *shape), dtype=xp.float32, device=light_field.views.device)

    def match_stripe(task: tuple[range, int]) -> None:
        stripe, plane_index = task
        # Whole pixels: interpolation would smooth the noise on some planes, and so favor those.
        means, in_view = light_field.average_groups(np.rint(disparities[plane_index] * light_field.parallax), stripe)
        chi_squares = compute_chi_squares(light_field, light_field.noise.normalize_variance(means), in_view)
        chi_squares[1] = xp.min(chi_squares[1:], axis=0)
        set_costs = compute_matching_costs(chi_squares[:2])
        target = plane_index, slice(stripe.start - rows.start, stripe.stop - rows.start)
        costs[target], all_sector_costs[target] = xp.minimum(*set_costs), set_costs[0]

    light_field.map_tasks(match_stripe, product(light_field.split_rows(rows), range(len(disparities))))
    best_plane = _accumulate_path_costs(costs).argmin(0)
    if light_field.contrast < MIN_CLEAN_CONTRAST:  # otherwise two surfaces alternate pixel by pixel where they meet
        best_plane = compute_neighborhood_median(gather_neighborhoods(best_plane))
    neighbor_costs = gather_adjacent_planes(costs, best_plane)
    plane = to_float32(best_plane) + interpolate_peak(*-apply_gaussian_blur(neighbor_costs, COST_BLUR_SIGMA_PX))
    residual = neighbor_costs[1]
    occlusion = xp.take_along_axis(all_sector_costs, best_plane[None], axis=0)[0] - residual
    return SweepResult(plane, costs.mean(0) - residual, residual, occlusion)


def gather_adjacent_planes(volume: Array, plane_index: Array) -> Array:
    """Return `volume` (plane, y, x) before, at and after `plane_index` (y, x), replicating the end planes."""
    xp = get_namespace(volume)
    indices = plane_index + xp.arange(-1, 2, device=volume.device)[:, None, None]
    return xp.take_along_axis(volume, indices.clip(0, len(volume) - 1), axis=0)


def gather_neighborhoods(image: Array) -> Array:
    """Return the 3 x 3 neighborhood of each pixel of `image` (y, x) as (9, y, x)."""
    padded, (height, width) = pad_axis(pad_axis(image, 0, 1, 1), 1, 1, 1), image.shape
    return get_namespace(image).stack([padded[y : y + height, x : x + width] for y, x in np.ndindex(3, 3)])


def compute_neighborhood_median(neighborhoods: Array) -> Array:
    """Return the median of `neighborhoods` (9, ...) along their first axis."""
    return get_namespace(neighborhoods).sort(neighborhoods, axis=0)[len(neighborhoods) // 2]


def _accumulate_path_costs(costs: Array) -> Array:
    """Sum the minimum path `costs` (plane, y, x) from four directions: semi-global matching (Hirschmüller 2008)."""
    xp = get_namespace(costs)

    def accumulate_along(axis: int) -> Array:
        lines = xp.moveaxis(costs, axis, 0)
        paths = xp.empty((len(lines), 2, *lines.shape[1:]), dtype=costs.dtype, device=costs.device)
        paths[:, 0] = lines
        paths[:, 1] = xp.flip(paths[:, 0], axis=0)
        for previous_line, line in pairwise(paths):
            previous_line = previous_line - xp.min(previous_line, axis=1, keepdims=True)
            min_costs, step_costs = previous_line.clip(0, PLANE_JUMP_PENALTY), previous_line + PLANE_STEP_PENALTY
            xp.minimum(min_costs[:, 1:], step_costs[:, :-1], out=min_costs[:, 1:])
            xp.minimum(min_costs[:, :-1], step_costs[:, 1:], out=min_costs[:, :-1])
            line += min_costs
        return xp.moveaxis(paths[:, 0] + xp.flip(paths[:, 1], axis=0), 0, axis)

    return accumulate_along(1) + accumulate_along(2)


def is_higher_plane_nearer(sweep_result: SweepResult) -> bool:
    """Return whether higher plane indices are nearer, from occlusion: at a depth step, the far side is occluded."""
    plane, evidence, _, occlusion = sweep_result
    radius = max(min(plane.shape) // OCCLUSION_RADIUS_DIVISOR, 2)
    relief = (plane - apply_box_blur(plane, radius)).clip(-MAX_RELIEF_PLANES, MAX_RELIEF_PLANES)
    excess_occlusion = occlusion - apply_box_blur(occlusion, radius)
    return float((relief * excess_occlusion * evidence.clip(0, 1)).sum()) < 0
