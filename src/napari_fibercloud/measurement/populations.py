"""Finds the distinct diameter populations of a blend, as a mixture of log-normal distributions."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from ..core.measurement import Measurement, round_significant
from ..core.settings import MAX_POPULATION_COUNT
from .segments import Segments, compute_weighted_quantiles

# A trace counts as a whole fiber from this fraction of the typical length; shorter ones are often pieces of one fiber.
WHOLE_FIBER_LENGTH_FRACTION = 0.5
# Adjacent populations are distinct if their medians differ by this ratio and by this many standard deviations.
MIN_DIAMETER_RATIO, MIN_SEPARATION_STD = 1.35, 2.5
MIN_POPULATION_FIBER_COUNT = 2.5
MIN_LOG_STD = 0.04  # about the measurement error of one fiber
POOLED_VARIANCE_FIBER_COUNT = 20  # the weight of the pooled variance in each population's
# Log-likelihood penalties, set for a false split in under 5 % of single populations; benchmarks/quality.py measures it.
POPULATION_PENALTY, UNIFORM_PENALTY_OFFSET, SMALL_SAMPLE_FIBER_COUNT = 1.75, -1.0, 6
# Chance clusters are mostly a few outliers, or broad. The populations of a blend are of similar size, and narrow.
IMBALANCE_PENALTY, WIDTH_PENALTY, TYPICAL_LOG_STD = 4.0, 4.0, 0.15
INITIAL_SPLIT_QUANTILES = (0.04, 0.25, 0.5, 0.75, 0.96)
ITERATION_COUNT = 25


class Mixture(NamedTuple):
    """A fitted mixture, thinnest population first."""

    log_likelihood: float  # less the penalties for imbalance and width
    memberships: np.ndarray  # (populations, fibers): each column sums to 1


def _compute_normal_likelihood(values: np.ndarray, weights: np.ndarray, min_std: float) -> float:
    variance = np.average((values - np.average(values, weights=weights)) ** 2, weights=weights)
    bounded_variance = max(variance, min_std**2)
    return float(-weights.sum() / 2 * (np.log(2 * np.pi * bounded_variance) + variance / bounded_variance))


def _compute_unimodal_likelihood(log_diameters: np.ndarray, weights: np.ndarray) -> float:
    """Return the best log-likelihood among normal and uniform distributions of the diameter and of its logarithm.

    A mixture also fits a skewed or flat distribution better than one log-normal does, which is no evidence of a blend.
    """
    log_ratios = log_diameters - np.average(log_diameters, weights=weights)  # makes the Jacobian of `exp` 1 overall
    uniform_penalty = np.log(weights.sum()) + UNIFORM_PENALTY_OFFSET  # fitted ends adapt to a sample more than moments
    return max(
        max(
            _compute_normal_likelihood(values, weights, MIN_LOG_STD),
            -weights.sum() * np.log(max(np.ptp(values), 12**0.5 * MIN_LOG_STD)) - uniform_penalty,
        )
        for values in (log_ratios, np.exp(log_ratios))
    )


def _fit_mixture(log_diameters: np.ndarray, weights: np.ndarray, population_count: int) -> Mixture | None:
    """Run expectation-maximization from several partitions. Return the best fit whose populations are distinct."""
    quantiles = compute_weighted_quantiles(log_diameters, weights, list(INITIAL_SPLIT_QUANTILES))
    thresholds = np.array(list(combinations(quantiles, population_count - 1)))
    labels = (log_diameters > thresholds[..., None]).sum(axis=1, keepdims=True)
    memberships = (labels == np.arange(population_count)[:, None]).astype(float)  # (starts, populations, fibers)
    for _ in range(ITERATION_COUNT):
        counts = memberships @ weights + 1e-9
        means = memberships @ (weights * log_diameters) / counts
        squared_residuals = (log_diameters - means[..., None]) ** 2
        sums = (memberships * squared_residuals) @ weights
        prior_sum = POOLED_VARIANCE_FIBER_COUNT * sums.sum(axis=1, keepdims=True) / weights.sum()
        variances = ((sums + prior_sum) / (counts + POOLED_VARIANCE_FIBER_COUNT)).clip(min=MIN_LOG_STD**2)
        peaks = counts / weights.sum() / np.sqrt(2 * np.pi * variances)
        densities = peaks[..., None] * np.exp(-squared_residuals / (2 * variances[..., None])) + 1e-300
        memberships = densities / densities.sum(axis=1, keepdims=True)
    min_gaps = MIN_SEPARATION_STD * np.sqrt((variances[:, 1:] + variances[:, :-1]) / 2)
    is_distinct = (np.diff(means) >= min_gaps.clip(min=np.log(MIN_DIAMETER_RATIO))).all(axis=1)
    is_distinct &= (counts >= MIN_POPULATION_FIBER_COUNT).all(axis=1)
    log_likelihoods = np.log(densities.sum(axis=1)) @ weights
    log_likelihoods += IMBALANCE_PENALTY * np.log(population_count * counts / weights.sum()).sum(axis=1)
    log_likelihoods -= WIDTH_PENALTY / 2 * np.log((sums.sum(axis=1) / weights.sum() / TYPICAL_LOG_STD**2).clip(min=1))
    best_index = np.where(is_distinct, log_likelihoods, -np.inf).argmax()
    return Mixture(float(log_likelihoods[best_index]), memberships[best_index]) if is_distinct.any() else None


def find_populations(diameters: np.ndarray, lengths: np.ndarray, stated_count: int = 1) -> np.ndarray:
    """Return the probability (populations, fibers) that each fiber belongs to each population, thinnest first.

    A `stated_count` above 1 is used if that many distinct populations can be fitted, however weak their evidence.
    """
    typical_length = compute_weighted_quantiles(lengths, lengths, [0.5])[0]
    log_diameters, weights = np.log(diameters), (lengths / (WHOLE_FIBER_LENGTH_FRACTION * typical_length)).clip(max=1)
    candidates = {1: Mixture(_compute_unimodal_likelihood(log_diameters, weights), np.ones((1, len(diameters))))}
    for population_count in range(2, MAX_POPULATION_COUNT + 1):
        if mixture := _fit_mixture(log_diameters, weights, population_count):
            candidates[population_count] = mixture
    if stated_count > 1 and stated_count in candidates:
        return candidates[stated_count].memberships
    # The penalty grows for few fibers, as in the AICc.
    penalty = POPULATION_PENALTY * weights.sum() / max(weights.sum() - SMALL_SAMPLE_FIBER_COUNT, 1)
    best_count = max(candidates, key=lambda count: candidates[count].log_likelihood - penalty * (count - 1) ** 2)
    return candidates[best_count].memberships


def record_populations(result: Measurement, segments: Segments) -> np.ndarray | None:
    """Add the populations to `result`. Return each fiber's density in g/cm³, or None after recording the reason."""
    lengths, volumes = segments.accumulate_by_fiber(segments.length), segments.accumulate_by_fiber(segments.volume)
    diameters, stated_densities = result.table[f"diameter_{result.unit}"], result.settings.parse_densities()
    memberships = find_populations(diameters, lengths, len(stated_densities))
    result.table["population"] = memberships.argmax(axis=0) + 1
    densities = stated_densities * len(memberships) if len(stated_densities) == 1 else stated_densities
    has_densities = len(densities) == len(memberships)
    for index, membership in enumerate(memberships):
        mean = np.average(diameters, weights=membership * lengths)
        variance = np.average((diameters - mean) ** 2, weights=membership * lengths)
        result.populations.append(
            {
                f"diameter_mean_{result.unit}": round_significant(mean),
                f"diameter_std_{result.unit}": round_significant(variance**0.5),
                "length_fraction": round_significant(np.average(membership, weights=lengths)),
                "volume_fraction": round_significant(np.average(membership, weights=volumes)),
                "fiber_count": int((result.table["population"] == index + 1).sum()),
                "density_g_per_cm3": densities[index] if has_densities else None,
            }
        )
    if has_densities:
        return np.array(densities) @ memberships
    if result.is_calibrated:
        result.reasons["basis_weight"] = (
            f"{len(densities)} densities were given, but the number of populations found is {len(memberships)}"
            if densities
            else "it needs the material's density"
        )
    return None
