"""Refines the plane sweep's disparity below one plane, and computes the occlusion-aware color."""

import math
from itertools import product

import numpy as np

from ..numerics.arrays import Array, get_namespace, to_float32, to_float32_like
from ..numerics.filters import apply_gaussian_blur, crop_axis, pad_axis
from .light_field import LightField, build_pixel_grid, is_inside_view, sample_images
from .plane_sweep import (
    MIN_CLEAN_CONTRAST,
    build_sector_sets,
    compute_chi_squares,
    compute_group_variances,
    compute_matching_costs,
    compute_neighborhood_median,
    gather_neighborhoods,
)

# All empirical, on simulated arrays. Tolerances, precision and updates are in pixels of the outermost views.
CLEAN_SURFACE_TOLERANCE_PX, NOISY_SURFACE_TOLERANCE_PX = 0.7, 1.3  # between neighbors on one surface
TARGET_PRECISION_PX = 0.05  # a pixel with a smaller uncertainty is not smoothed
MAX_UPDATE_PX = 2  # per iteration
MIN_AVERAGED_PIXEL_COUNT = 9  # that it takes to attain TARGET_PRECISION_PX
SHORT_BASELINE_STEPS = 3.5  # up to this parallax the sweep is coarser, and one more iteration runs
COST_BLUR_SIGMA_PX, GRADIENT_BLUR_SIGMA_PX = 0.7, 0.6


def refine_disparity(light_field: LightField, disparity: Array, rows: range) -> tuple[Array, Array]:
    """Return the refined disparity (y, x) of `rows`, and their color (color, y, x) in the unoccluded views."""
    xp = get_namespace(disparity)
    sets, (inner_variance, sector_variance) = build_sector_sets(light_field), compute_group_variances(light_field)
    centers = to_float32_like([light_field.parallax[group].mean(axis=0) for group in light_field.groups], disparity)
    tolerance = compute_surface_tolerance(light_field)
    max_update = MAX_UPDATE_PX / light_field.max_parallax
    target_information = (light_field.max_parallax / TARGET_PRECISION_PX) ** 2
    for _ in range(2 if light_field.max_parallax > SHORT_BASELINE_STEPS else 3):
        disparity = _replace_outliers(disparity, tolerance)
        means, in_view = _average_warped_views(light_field, disparity, rows)
        stabilized = light_field.noise.normalize_variance(means)
        costs = compute_matching_costs(compute_chi_squares(light_field, stabilized, in_view))
        selected_sectors = xp.take(sets, apply_gaussian_blur(costs, COST_BLUR_SIGMA_PX).argmin(0).reshape(-1), axis=0)
        weights = to_float32(in_view) / sector_variance
        weights[0] = 1 / inner_variance
        weights[1:] *= selected_sectors.T.reshape(-1, *disparity.shape)
        weight_fractions = weights / weights.sum(0)
        color, image = (xp.einsum("gyx,gcyx->cyx", weight_fractions, part) for part in (means, stabilized))

        # One Gauss-Newton step: a wrong disparity displaces each group along its parallax.
        mean_center = xp.einsum("ga,gyx->ayx", centers, weight_fractions)
        slope_y, slope_x = _compute_slopes(apply_gaussian_blur(image, GRADIENT_BLUR_SIGMA_PX))
        gradient, information = 0, 1e-3
        for center, group_image, weight in zip(centers, stabilized, weights, strict=True):
            jacobian = (center[0] - mean_center[0]) * slope_y + (center[1] - mean_center[1]) * slope_x
            gradient += weight * (jacobian * apply_gaussian_blur(group_image - image, GRADIENT_BLUR_SIGMA_PX)).sum(0)
            information += weight * (jacobian * jacobian).sum(0)
        update = xp.clip(gradient / information, -max_update, max_update)
        information = xp.clip(information, 0, target_information / MIN_AVERAGED_PIXEL_COUNT)
        disparity = average_over_surface(disparity - update, information, disparity, tolerance, target_information)
    return _replace_outliers(disparity, tolerance), color


def compute_surface_tolerance(light_field: LightField) -> float:
    """Return the maximum difference of disparity between neighbors on one surface."""
    is_noisy = light_field.contrast < MIN_CLEAN_CONTRAST
    return (NOISY_SURFACE_TOLERANCE_PX if is_noisy else CLEAN_SURFACE_TOLERANCE_PX) / light_field.max_parallax


def _replace_outliers(disparity: Array, tolerance: float) -> Array:
    """Replace each pixel with fewer than two neighbors within `tolerance` by the 3 x 3 median; thin lines remain."""
    neighbors = gather_neighborhoods(disparity)
    is_outlier = (abs(neighbors - disparity) < tolerance).sum(0) < 3
    replaced = get_namespace(disparity).asarray(disparity, copy=True)
    replaced[is_outlier] = compute_neighborhood_median(neighbors[:, is_outlier])
    return replaced


def _compute_slopes(images: Array) -> list[Array]:
    """Return the central differences of `images` (color, y, x) along y and x, replicating the border."""
    slopes = []
    for axis in (1, 2):
        padded, size = pad_axis(images, axis, 1, 1), images.shape[axis]
        slopes.append((crop_axis(padded, axis, 2, size) - crop_axis(padded, axis, 0, size)) / 2)
    return slopes


def _average_warped_views(light_field: LightField, disparity: Array, rows: range) -> tuple[Array, Array]:
    """Return each group's mean (group, color, y, x) at the `disparity` (y, x) of `rows`, and where it has a view."""
    xp, views, groups = get_namespace(disparity), light_field.views, light_field.groups
    means = xp.zeros((len(groups), views.shape[1], *disparity.shape), dtype=xp.float32, device=views.device)
    counts = xp.zeros_like(means[:, 0])

    def average_stripe(task: tuple[range, int]) -> None:
        stripe, group_index = task
        local_rows = slice(stripe.start - rows.start, stripe.stop - rows.start)
        total, count = means[group_index, :, local_rows], counts[group_index, local_rows]
        pixel_y, pixel_x = build_pixel_grid(stripe, light_field.size[1], disparity)
        for view in groups[group_index]:
            parallax_y, parallax_x = light_field.parallax[view].tolist()
            y, x = disparity[local_rows] * parallax_y + pixel_y, disparity[local_rows] * parallax_x + pixel_x
            samples, is_inside = sample_images(views[view], y, x), to_float32(is_inside_view(y, x, light_field.size))
            samples *= is_inside
            total += samples
            count += is_inside
        total /= count.clip(min=1)

    light_field.map_tasks(average_stripe, product(light_field.split_rows(rows), range(len(groups))))
    return means, counts > 0


def average_over_surface(
    values: Array,
    weights: Array,
    disparity: Array,
    tolerance: float,
    target_weight: float = math.inf,
    max_gap: int = 8,
) -> Array:
    """Average `values` (y, x) over growing neighborhoods of similar `disparity`, up to a sum of `target_weight`."""
    xp = get_namespace(values)
    sums, result = xp.stack([values * weights, weights]), values
    is_converged = xp.zeros_like(values, dtype=xp.bool)
    for gap in (1 << level for level in range(max_gap.bit_length())):
        for first, second in (np.s_[..., :-gap], np.s_[..., gap:]), (np.s_[..., :-gap, :], np.s_[..., gap:, :]):
            coupling = 0.5 * to_float32(abs(disparity[first] - disparity[second]) < tolerance)
            from_first, from_second = sums[first] * coupling, sums[second] * coupling
            sums[second] += from_first
            sums[first] += from_second
        result = xp.where(is_converged, result, sums[0] / sums[1])
        is_converged |= sums[1] >= target_weight
    return result
