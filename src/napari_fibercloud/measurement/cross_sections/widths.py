"""Combines the fitted sections of each fiber with its traced radius.

Fits are matched to fibers by position, so they stay valid when fibers are joined, split, cropped or traced again.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from ...core.cloud import YX_COLUMNS, ZYX_COLUMNS
from ...core.fibers import RADIUS_COLUMN, Fibers

# Matching; empirical, in working pixels.
SLICE_DISTANCE_PX, MAX_DISTANCE_PX, MAX_DISTANCE_RADII = 2.0, 5.0, 0.5
MAX_ANGLE_SINE, MAX_LOG_RADIUS_RATIO, MAX_RADIUS_DIFFERENCE_PX = 0.4, 0.45, 1.5
CANDIDATE_COUNT = 4
# Standard errors of a traced diameter, as a fraction and in working pixels: common to a stack, and between its fibers.
TRACED_SYSTEMATIC_ERROR, TRACED_SYSTEMATIC_ERROR_PX = 0.04, 0.9
TRACED_RANDOM_ERROR, TRACED_RANDOM_ERROR_PX = 0.025, 0.3
MODEL_ERROR = 0.005  # for the differences between the training sections and real ones
OUTLIER_DEGREES_OF_FREEDOM, REWEIGHTING_ITERATION_COUNT = 4, 4
RADIUS_KERNEL_WIDTH = 0.3  # fibers within this log ratio of radii share the bias of their traced radii
RADIUS_GRID_SIZE = 32


class MatchedFits(NamedTuple):
    """The fits that lie on a fiber."""

    fits: np.ndarray
    fiber_index: np.ndarray  # into `Fibers.lines`
    log_ratio: np.ndarray  # of the fitted radius over the line's mean radius in the same stretch


class WidthEstimates(NamedTuple):
    """One value per fiber. Errors are relative standard errors of the corrected mean width."""

    log_correction: np.ndarray
    random_error: np.ndarray
    systematic_error: np.ndarray
    fit_count: np.ndarray


def get_binning(fibers: Fibers) -> tuple[int, int]:
    """Return the size of a working pixel and of a working slice."""
    z_binning, _, binning = fibers.provenance.get("bins", (1, 1, 1))
    return binning, z_binning


def compute_mean_radii(fibers: Fibers) -> np.ndarray:
    """Return the mean radius of each fiber in pixels."""
    return np.array([line[:, RADIUS_COLUMN].mean() for line in fibers.lines.values()])


def match_fits(fibers: Fibers) -> MatchedFits:
    """Assign each of `fibers.section_fits` to the nearest center line of the same direction and about its radius."""
    fits, samples, (binning, z_binning) = fibers.section_fits, fibers.samples, get_binning(fibers)
    if not len(fits):
        return MatchedFits(fits, np.zeros(0, int), np.zeros(0))
    scale = np.array([SLICE_DISTANCE_PX / z_binning, 1 / binning, 1 / binning])
    positions = np.column_stack([fits["z"], fits["y"], fits["x"]]) * scale
    distances, candidates = cKDTree(samples[:, ZYX_COLUMNS] * scale).query(positions, CANDIDATE_COUNT)
    candidates = candidates.clip(max=len(samples) - 1)
    tangents = np.concatenate([np.gradient(line[:, YX_COLUMNS], axis=0) for line in fibers.lines.values()])
    angles = np.arctan2(*tangents.T)[candidates] - fits["direction"][:, None]
    radius, line_radius = fits["radius"][:, None], samples[candidates, RADIUS_COLUMN]
    is_match = (
        (distances < MAX_DISTANCE_PX + MAX_DISTANCE_RADII * radius / binning)
        & (np.abs(np.sin(angles)) < MAX_ANGLE_SINE)
        & (
            (np.abs(np.log(radius / line_radius)) < MAX_LOG_RADIUS_RATIO)
            | (np.abs(radius - line_radius) < MAX_RADIUS_DIFFERENCE_PX * binning)
        )
    )
    has_match = is_match.any(axis=1)
    fits, centers = fits[has_match], candidates[np.arange(len(fits)), is_match.argmax(axis=1)][has_match]
    line_stops = np.cumsum([len(line) for line in fibers.lines.values()])
    fiber_index = np.searchsorted(line_stops, centers, side="right")
    half_counts = np.rint(fits["length"] / 2 / np.hypot(*tangents[centers].T).clip(min=0.1)).astype(int)
    starts = np.maximum(centers - half_counts, np.append(0, line_stops)[fiber_index])
    stops = np.minimum(centers + half_counts + 1, line_stops[fiber_index])
    cumulative_radius = np.append(0, samples[:, RADIUS_COLUMN].cumsum())
    mean_radius = (cumulative_radius[stops] - cumulative_radius[starts]) / (stops - starts)
    return MatchedFits(fits, fiber_index, np.log(fits["radius"] / mean_radius))


def estimate_widths(fibers: Fibers, matched: MatchedFits) -> WidthEstimates:
    """Estimate the factor by which each traced radius is wrong.

    The fits of all fibers of a similar radius give the bias of the tracer, and a fiber's own fits its deviation from
    that bias. Each estimate is weighted against the traced radius by its error, so uncertain fits change little.
    """
    fits, fiber_index, log_ratio = matched
    diameter = 2 * compute_mean_radii(fibers) / get_binning(fibers)[0]
    traced_systematic = TRACED_SYSTEMATIC_ERROR**2 + (TRACED_SYSTEMATIC_ERROR_PX / diameter) ** 2
    traced_random = TRACED_RANDOM_ERROR**2 + (TRACED_RANDOM_ERROR_PX / diameter) ** 2

    def accumulate_by_fiber(values: np.ndarray) -> np.ndarray:
        return np.bincount(fiber_index, values, len(fibers))

    # A section with a large systematic error is also less comparable with the others.
    variance = fits["random_error"].astype(float) ** 2 + traced_random[fiber_index] / 16
    weights = precision = 1 / (variance + fits["systematic_error"] ** 2)
    for _ in range(REWEIGHTING_ITERATION_COUNT + 1):
        weight_sum = accumulate_by_fiber(weights) + 1e-12
        fiber_mean = accumulate_by_fiber(weights * log_ratio) / weight_sum
        fiber_variance = (accumulate_by_fiber(weights**2 * variance) + 1e-12) / weight_sum**2
        fiber_systematic = accumulate_by_fiber(weights * fits["systematic_error"]) / weight_sum
        squared_residual = (log_ratio - fiber_mean[fiber_index]) ** 2 * precision
        weights = precision * (OUTLIER_DEGREES_OF_FREEDOM + 1) / (OUTLIER_DEGREES_OF_FREEDOM + squared_residual)

    log_diameter = np.log(diameter)
    grid = np.linspace(log_diameter.min(), log_diameter.max() + 1e-6, RADIUS_GRID_SIZE)
    kernel = np.exp(-(((grid[:, None] - log_diameter) / RADIUS_KERNEL_WIDTH) ** 2) / 2)
    kernel /= fiber_variance + fiber_systematic**2 + traced_random
    bias_precision, bias, bias_systematic = (
        np.interp(log_diameter, grid, kernel @ values)
        for values in (np.ones(len(fibers)), fiber_mean, fiber_systematic)
    )
    bias, bias_systematic = bias / bias_precision, bias_systematic / bias_precision

    own_weight = traced_random / (traced_random + fiber_variance)
    systematic = own_weight * fiber_systematic + (1 - own_weight) * bias_systematic
    systematic_variance = systematic**2 + MODEL_ERROR**2 + (1 - own_weight) ** 2 / bias_precision
    fit_weight = traced_systematic / (traced_systematic + systematic_variance)
    return WidthEstimates(
        fit_weight * (bias + own_weight * (fiber_mean - bias)),
        np.sqrt((1 - own_weight) * traced_random),
        np.sqrt((1 - fit_weight) * traced_systematic),
        np.bincount(fiber_index, minlength=len(fibers)),
    )


def apply_section_fits(fibers: Fibers, fits: np.ndarray) -> Fibers:
    """Return `fibers`, whose radii are as traced, with `fits` attached and each radius profile scaled to them."""
    fibers = replace(fibers, section_fits=fits)
    if not (fibers and len(fits)):
        return fibers
    lines = {fiber_id: line.copy() for fiber_id, line in fibers.lines.items()}
    for line, correction in zip(
        lines.values(), estimate_widths(fibers, match_fits(fibers)).log_correction, strict=True
    ):
        line[:, RADIUS_COLUMN] *= np.exp(correction)
    return replace(fibers, lines=lines)
