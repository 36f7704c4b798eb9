"""95 % intervals of the web's population values, from sampling and measurement error together.

Sampling margins come from a Bayesian bootstrap over fibers, with Student's correction for their effective count. Each
side's sampling and measurement margins are added in quadrature.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from ..core.fibers import SUPPORT_COLUMN, Fibers
from ..core.measurement import INTERVAL_QUANTILES, Measurement, round_significant
from .cross_sections.shapes import FiberSections
from .segments import Segments

BOOTSTRAP_SAMPLE_COUNT = 400  # 10 samples lie beyond each end of a 95 % interval
NORMAL_QUANTILE = float(ndtri(INTERVAL_QUANTILES[1]))
MAX_MARGIN_FACTOR = 100  # Student's t for two unequal fibers would give far more
MAX_FIELD_COUNT = 1000  # if halving an interval takes more, measurement error counts as preventing it
# The error of the traced length grows with the untraced fraction, and as the mean support falls below that of clear
# edges. Empirical, from simulated webs; the support of clear edges is that of the shipped model.
MIN_LENGTH_ERROR, CLEAR_EDGE_SUPPORT, LENGTH_ERROR_PER_SUPPORT = 0.03, 0.71, 1.3
MIN_MISSED_DIAMETER_CV = 0.1  # missed fibers may differ from the traced ones even if those are all alike

DIAMETER_QUANTITIES = ("diameter_mean", "diameter_d10", "diameter_d50", "diameter_d90")
LENGTH_QUANTITIES = ("fiber_length", "projected_length")
VOLUME_QUANTITIES = ("fiber_volume", "basis_weight", "solidity")
# These get multiplicative intervals.
POSITIVE_MEANS = (*DIAMETER_QUANTITIES, "machine_to_cross")
POSITIVE_TOTALS = (*LENGTH_QUANTITIES, *VOLUME_QUANTITIES, "crossings")
# The range of each other mean over fibers.
MEAN_RANGES: dict[str, tuple[float | np.ndarray, float]] = {
    "curvature_mean": (0, np.inf),
    "crimp_mean": (0, 1),
    "out_of_plane_mean": (0, 90),
    "orientation_tensor_xy": (np.eye(2) - 1, 1),
    "orientation_tensor_xyz": (np.eye(3) - 1, 1),
    "alignment": (0, 1),
}


class ErrorBudget(NamedTuple):
    """The error of a quantity that more fields do not reduce."""

    relative_error: float  # standard error of the logarithm
    bound_fraction: float = 0.0  # of the value, from fibers whose size is only an upper bound


class TracingErrors(NamedTuple):
    """Relative standard errors of the total length and the mean diameter."""

    length: float
    diameter: float


def draw_bootstrap_weights(fiber_count: int) -> np.ndarray:
    """Return fiber weights (1 + resample count, `fiber_count`). Row 0 is all ones; a single fiber has no resamples.

    The weights are exponential and not normalized, so a total has the gamma distribution of a Poisson rate.
    """
    shape = BOOTSTRAP_SAMPLE_COUNT * (fiber_count > 1), fiber_count
    return np.vstack([np.ones(fiber_count), np.random.default_rng(0).exponential(size=shape)])


def compute_effective_count(weights: np.ndarray) -> float:
    """Return the number of equal weights whose mean has the same variance as a mean under `weights`."""
    return float(weights.sum() ** 2 / (weights**2).sum())


def compute_student_factor(effective_count: float | np.ndarray) -> np.ndarray:
    """Return the factor by which the bootstrap interval of a mean over `effective_count` fibers is too narrow."""
    degrees_of_freedom = np.maximum(effective_count - 1, 1)
    variance_ratio = (degrees_of_freedom + 2) / degrees_of_freedom
    return stdtrit(degrees_of_freedom, INTERVAL_QUANTILES[1]) / NORMAL_QUANTILE * np.sqrt(variance_ratio)


def compute_spread_factors(cv: float, effective_count: float) -> np.ndarray:
    """Return the interval of a standard deviation, relative to it, for a log-normal population of the given `cv`.

    A bootstrap is too narrow here, because a small sample lacks the tail that determines the error.
    """
    degrees_of_freedom, moment_ratio = max(effective_count - 1, 1), 1 + cv**2
    kurtosis = moment_ratio**4 + 2 * moment_ratio**3 + 3 * moment_ratio**2 - 3
    margin = stdtrit(degrees_of_freedom, INTERVAL_QUANTILES[1]) * np.sqrt((kurtosis - 1) / degrees_of_freedom) / 2
    factor = np.exp(min(margin, np.log(MAX_MARGIN_FACTOR)))
    return np.array([1 / factor, factor * np.sqrt(1 + 1 / degrees_of_freedom)])


def compute_support_deficit(fibers: Fibers) -> float:
    """Return how far the mean confidence of the edges is below that of clear ones. A bridged gap counts as 0."""
    return max(CLEAR_EDGE_SUPPORT - float(fibers.samples[:, SUPPORT_COLUMN].mean()), 0)


def estimate_tracing_errors(fibers: Fibers, diameter_cv: float) -> TracingErrors:
    """Estimate the errors from missed and false fibers. They bias the mean diameter as far as diameters vary."""
    support_deficit = compute_support_deficit(fibers)
    length_error = math.hypot(MIN_LENGTH_ERROR, fibers.untraced_fraction, LENGTH_ERROR_PER_SUPPORT * support_deficit)
    return TracingErrors(length_error, length_error * math.hypot(diameter_cv, MIN_MISSED_DIAMETER_CV))


def estimate_measurement_errors(
    result: Measurement, segments: Segments, sections: FiberSections
) -> dict[str, ErrorBudget]:
    """Return the error by quantity name. Errors that differ between fibers are part of their scatter already."""
    length_error, tracing_error = estimate_tracing_errors(result.fibers, result.values["diameter_cv"])
    width_errors = np.hypot(sections.systematic_error, tracing_error)
    diameter_weights = segments.accumulate_by_fiber(segments.diameter * segments.length)
    diameter_error = ErrorBudget(
        *np.average([width_errors, sections.is_diameter_bound], axis=1, weights=diameter_weights)
    )
    width_error, thickness_error, bound_fraction = np.average(
        [width_errors, sections.thickness_error, sections.is_diameter_bound | sections.is_thickness_bound],
        axis=1,
        weights=segments.accumulate_by_fiber(segments.volume),
    )
    volume_error = float(np.linalg.norm([2 * width_error, thickness_error, length_error]))
    return (
        dict.fromkeys(DIAMETER_QUANTITIES, diameter_error)
        | dict.fromkeys(LENGTH_QUANTITIES, ErrorBudget(length_error))
        | dict.fromkeys(VOLUME_QUANTITIES, ErrorBudget(volume_error, bound_fraction))
        | {"crossings": ErrorBudget(2 * length_error)}
    )


def finalize_intervals(result: Measurement, segments: Segments, errors: Mapping[str, ErrorBudget]) -> None:
    """Replace the bootstrap percentiles in `result.intervals`, and record what limits the new intervals."""
    effective_count = compute_effective_count(segments.accumulate_by_fiber(segments.length))
    student_factor, intervals = compute_student_factor(effective_count), result.intervals
    for name in intervals.keys() & MEAN_RANGES.keys():
        margin = student_factor * np.ptp(intervals[name], axis=0) / 2
        result.set_interval(name, np.clip(np.add(result.values[name], [-margin, margin]), *MEAN_RANGES[name]))
    if "dominant_direction" in intervals:
        margin = min(student_factor * np.ptp(intervals["dominant_direction"]) / 2, 90)
        result.set_interval("dominant_direction", np.add(result.values["dominant_direction"], [-margin, margin]))

    if "diameter_mean" in intervals:
        for name in ("diameter_std", "diameter_cv"):
            factors = compute_spread_factors(result.values["diameter_cv"], effective_count)
            result.set_interval(name, result.values[name] * factors)

    field_counts = np.arange(1, MAX_FIELD_COUNT + 1)
    for name in (*POSITIVE_MEANS, *POSITIVE_TOTALS):
        if name not in intervals or (value := result.values[name]) <= 0:
            continue
        # The logarithmic (lower, upper) margins, for the mean of each of `field_counts`.
        fiber_counts, error = effective_count * field_counts, errors.get(name, ErrorBudget(0))
        margins = np.abs(np.log(np.maximum(intervals[name], 1e-6 * value) / value))[:, None] / field_counts**0.5
        if name in POSITIVE_MEANS:
            margins *= compute_student_factor(fiber_counts)
        else:  # the exact upper limit of a Poisson rate counts one more event
            margins[1] += np.log1p(1 / fiber_counts)
        margins = np.hypot(margins.clip(max=np.log(MAX_MARGIN_FACTOR)), NORMAL_QUANTILE * error.relative_error)
        ends = value * np.exp(margins * [[-1], [1]]) * [[1 - error.bound_fraction], [1]]
        ends = ends.clip(max=1) if name == "solidity" else ends
        result.set_interval(name, ends[:, 0])
        if name in ("diameter_mean", "solidity"):
            widths = np.ptp(ends, axis=0)
            is_halved = widths <= widths[0] / 2
            result.fields_to_halve[name] = int(field_counts[is_halved.argmax()]) if is_halved.any() else None
    for name in sorted(errors.keys() & result.values.keys()):
        result.systematic_errors[name] = round_significant(result.values[name] * errors[name].relative_error)
    if "solidity" in result.systematic_errors:
        result.systematic_errors["porosity"] = result.systematic_errors["solidity"]
    if "solidity" in intervals:
        result.set_interval("porosity", 1 - np.array(intervals["solidity"][::-1]))
