"""Orders the fibers of a measurement for review, the most doubtful first."""

from typing import NamedTuple

import numpy as np

from ..core.fibers import RADIUS_COLUMN, SUPPORT_COLUMN
from ..core.measurement import Measurement
from ..tracing.lines import compute_arc_lengths

# Each indicator runs from 0 to 1 over its empirical range.
BRIDGED_FRACTION_RANGE = (0.1, 0.6)
SUPPORT_RATIO_RANGE = (0.95, 0.6)  # to the median fiber's
LENGTH_DIAMETERS_RANGE = (8, 2)
LOG_DIAMETER_RATIO_RANGE = (0.15, 0.6)  # to the median fiber's
FREE_END_COUNT_RANGE = (0, 3)
MIN_NAMED_INDICATOR = 0.3


class FiberUncertainty(NamedTuple):
    """Why one fiber may be traced wrongly. `score` is the sum of five indicators, each from 0 to 1."""

    fiber_id: int
    score: float
    reasons: tuple[str, ...]


def rank_fibers(measurement: Measurement) -> list[FiberUncertainty]:
    """Return the uncertainty about each of `measurement.fibers`, by descending score."""
    if not (lines := measurement.fibers.lines):
        return []
    diameters, lengths, bridged_fractions, supports = np.transpose(
        [
            (
                2 * line[:, RADIUS_COLUMN].mean(),
                compute_arc_lengths(line)[-1],
                np.mean(line[:, SUPPORT_COLUMN] == 0),
                line[:, SUPPORT_COLUMN].sum() / max(np.count_nonzero(line[:, SUPPORT_COLUMN]), 1),
            )
            for line in lines.values()
        ]
    )
    free_end_counts = 2 - measurement.table.get("ends_at_border", np.full(len(lines), 2))
    indicators = {
        "partly bridged": (bridged_fractions, BRIDGED_FRACTION_RANGE),
        "faint edges": (supports / (np.median(supports) or 1), SUPPORT_RATIO_RANGE),
        "short": (lengths / diameters, LENGTH_DIAMETERS_RANGE),
        "unusual diameter": (np.abs(np.log(diameters / np.median(diameters))), LOG_DIAMETER_RATIO_RANGE),
        "ends inside the field": (free_end_counts, FREE_END_COUNT_RANGE),
    }
    scores = np.column_stack(
        [((values - low) / (high - low)).clip(0, 1) for values, (low, high) in indicators.values()]
    )
    uncertainties = (
        FiberUncertainty(
            fiber_id,
            sum(row),
            tuple(name for name, score in zip(indicators, row, strict=True) if score >= MIN_NAMED_INDICATOR),
        )
        for fiber_id, row in zip(lines, scores.tolist(), strict=True)
    )
    return sorted(uncertainties, key=lambda uncertainty: -uncertainty.score)
