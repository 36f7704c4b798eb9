"""The cross-section that is reported for each fiber: its error, its thickness, and which values are only bounds."""

from typing import NamedTuple

import numpy as np

from ...core.fibers import RADIUS_COLUMN, Fibers
from ...core.settings import MeasurementSettings
from .widths import MatchedFits, compute_mean_radii, estimate_widths, match_fits

ABBE_LIMIT_RAYLEIGH_DISTANCES = 0.5 / 0.61  # a fiber is resolved if it is one standard error wider than this
BOUND_STANDARD_ERRORS = 2.0
MIN_THICKNESS_SLICES = 2.5  # a fiber whose fitted thickness spans fewer slices gets an upper bound
MAX_THICKNESS_ERROR = 0.25
# A fiber is round below the first logit and a ribbon above the second; between them, round is an upper bound.
MAX_ROUND_LOGIT, MIN_RIBBON_LOGIT = 0.0, 1.0
# Round needs evidence from the whole stack too. A section that shows nothing of the shape has a logit near -1, and a
# twisted ribbon's width varies along it. Both are empirical.
MAX_ROUND_MEAN_LOGIT, MAX_ROUND_WIDTH_CV = -1.5, 0.09
# Round fibers cannot overlap at a crossing by more than this plus half a slice. An uncorrected refractive
# index of 1.5 gives a third.
MAX_OVERLAP_DIAMETERS = 0.4
MIN_OVERLAP_COUNT, MAX_OVERLAP_FRACTION = 3, 0.1  # of the crossings; fewer are tracing errors
POOLED_FIT_COUNT = 4.0  # the weight, in fits, of the web's mean in each fiber's; empirical


class FiberSections(NamedTuple):
    """One value per fiber, in the order of `Fibers.lines`. Errors are relative standard errors."""

    random_error: np.ndarray  # of the mean diameter; independent between fibers
    systematic_error: np.ndarray  # of the mean diameter; common to the fibers of one stack
    fit_count: np.ndarray
    diameter_factor: np.ndarray  # the reported over the estimated diameter; above 1 where `is_diameter_bound`
    is_diameter_bound: np.ndarray
    thickness_ratio: np.ndarray  # the reported thickness over the width
    thickness_error: np.ndarray  # of `thickness_ratio`, common to the fibers; 0 for a round or a stated shape
    is_thickness_bound: np.ndarray


def _average_by_fiber(matched: MatchedFits, values: np.ndarray, weights: np.ndarray, fiber_count: int) -> np.ndarray:
    """Return each fiber's weighted mean of per-fit `values`, shrunk toward the mean of all fits."""
    prior_weight = POOLED_FIT_COUNT * np.median(weights)
    sums = np.bincount(matched.fiber_index, weights * values, fiber_count)
    prior = prior_weight * np.average(values, weights=weights)
    return (sums + prior) / (np.bincount(matched.fiber_index, weights, fiber_count) + prior_weight)


def _is_thickness_stated(settings: MeasurementSettings) -> bool:
    return settings.aspect_ratio is not None or settings.cross_section == "round"


def _compute_width_cv(fibers: Fibers) -> float:
    """Return the coefficient of variation of the width along a fiber, averaged by volume."""
    radii = [line[:, RADIUS_COLUMN] for line in fibers.lines.values()]
    return float(np.average([row.std() / row.mean() for row in radii], weights=[row @ row for row in radii]))


def _estimate_thickness(
    fibers: Fibers, matched: MatchedFits, settings: MeasurementSettings
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the last three fields of `FiberSections`."""
    fiber_count, fits, (z_step, _, pixel_size) = len(fibers), matched.fits, fibers.geometry.spacing
    is_stated = _is_thickness_stated(settings)
    if is_stated or not (len(fits) and z_step and pixel_size):
        is_bound = np.full(fiber_count, settings.cross_section == "ribbon" and not is_stated)
        return np.full(fiber_count, 1 / (settings.aspect_ratio or 1)), np.zeros(fiber_count), is_bound
    logit = _average_by_fiber(matched, fits["ribbon_logit"], np.ones(len(fits)), fiber_count)
    is_ribbon = (logit > MIN_RIBBON_LOGIT) | (settings.cross_section == "ribbon")
    # The thickness of a fit presumes a ribbon, so round fibers must not contribute to the mean of all fits.
    weights = (is_ribbon[matched.fiber_index] + 1e-3) / fits["thickness_error"].astype(float) ** 2
    ratio = np.exp(_average_by_fiber(matched, np.log(fits["thickness_ratio"]), weights, fiber_count))
    error = _average_by_fiber(matched, fits["thickness_error"], weights, fiber_count)
    thickness_slices = ratio * 2 * compute_mean_radii(fibers) * pixel_size / z_step
    is_measured = is_ribbon & (thickness_slices >= MIN_THICKNESS_SLICES) & (error < MAX_THICKNESS_ERROR)
    upper_bound = np.minimum(ratio * np.exp(BOUND_STANDARD_ERRORS * error), np.maximum(ratio, 1))
    is_shown_round = (
        fits["ribbon_logit"].mean() < MAX_ROUND_MEAN_LOGIT and _compute_width_cv(fibers) < MAX_ROUND_WIDTH_CV
    )
    return (
        np.select([is_measured, is_ribbon], [ratio, upper_bound], 1),
        error * is_measured,
        ~is_measured & (is_ribbon | (logit > MAX_ROUND_LOGIT) | (not is_shown_round)),
    )


def describe_fiber_sections(fibers: Fibers, settings: MeasurementSettings) -> FiberSections:
    """Describe each of `fibers`, which must not be empty. Fibers without fits get the errors of a traced radius."""
    matched, diameter = match_fits(fibers), 2 * compute_mean_radii(fibers)
    _, random_error, systematic_error, fit_count = estimate_widths(fibers, matched)
    resolution = float(np.median(matched.fits["resolution"])) if len(matched.fits) else 0.0
    error = np.hypot(random_error, systematic_error)
    is_bound = diameter * np.exp(-error) < ABBE_LIMIT_RAYLEIGH_DISTANCES * resolution
    margin = np.exp(BOUND_STANDARD_ERRORS * error)
    factor = np.where(is_bound, np.maximum(margin, ABBE_LIMIT_RAYLEIGH_DISTANCES * resolution / diameter), 1)
    return FiberSections(
        random_error, systematic_error, fit_count, factor, is_bound, *_estimate_thickness(fibers, matched, settings)
    )


def mark_overlapping_fibers(
    sections: FiberSections, settings: MeasurementSettings, gaps: np.ndarray, thickness: np.ndarray, z_step: float
) -> FiberSections:
    """Make each round thickness an upper bound if fibers cross closer to each other than round ones can.

    `gaps` and `thickness` hold the surface gap and the mean thickness at each crossing, in the unit of `z_step`.
    """
    overlap_count = (gaps < -MAX_OVERLAP_DIAMETERS * thickness - z_step / 2).sum()
    if _is_thickness_stated(settings) or overlap_count < max(MIN_OVERLAP_COUNT, MAX_OVERLAP_FRACTION * len(gaps)):
        return sections
    return sections._replace(is_thickness_bound=sections.is_thickness_bound | (sections.thickness_ratio == 1))
