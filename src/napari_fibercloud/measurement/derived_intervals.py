"""Approximate 95 % intervals of the thickness and the median pore size, which a bootstrap over fibers cannot give."""

import numpy as np

from ..core.cloud import Z_COLUMN
from ..core.measurement import Measurement

TAIL_FIBER_COUNT = 4  # at each face
# The (lower, upper) margins of the thickness, in tail lengths. Empirical, for uniform and normal depth profiles.
THICKNESS_MARGIN_TAILS = np.array([1.0, 3.0])
# Among random lines, the spacing is inversely proportional to the square root of the length per volume.
PORE_EXPONENT = 0.5
MIN_PORE_MARGIN = 0.08  # logarithmic; from the random probes and the fibers' arrangement. Empirical


def _estimate_tail_length(depths: np.ndarray) -> float:
    """Return the mean distance by which the largest `depths` exceed the next one: an exponential tail's scale."""
    next_depth, *tail_depths = np.sort(depths)[-1 - TAIL_FIBER_COUNT :]
    return float(np.mean(tail_depths) - next_depth)


def record_derived_intervals(result: Measurement) -> None:
    """Add both intervals to `result`, whose other intervals are complete."""
    fibers = result.fibers
    if result.values.get("thickness") and len(fibers) > TAIL_FIBER_COUNT:
        # A field seldom holds the web's outermost fibers, so the upper margin is the larger.
        tail_slices = sum(
            _estimate_tail_length(np.array([(sign * line[:, Z_COLUMN]).max() for line in fibers.lines.values()]))
            for sign in (1, -1)
        )
        slice_margins = np.hypot(THICKNESS_MARGIN_TAILS * tail_slices, fibers.provenance.get("bins", [1])[0])
        ends = result.values["thickness"] + fibers.geometry.convert_index_to_z(slice_margins) * [-1, 1]
        result.set_interval("thickness", ends.clip(min=0))
        if "pore_d50" in result.values and "fiber_length" in result.intervals:
            length_margins = np.log(result.intervals["fiber_length"])[::-1] - np.log(result.values["fiber_length"])
            volume_margin = np.log(ends[1] / result.values["thickness"])  # the slab is known no better than the web
            margins = np.hypot(PORE_EXPONENT * np.hypot(length_margins, volume_margin), MIN_PORE_MARGIN)
            result.set_interval("pore_d50", result.values["pore_d50"] * np.exp(margins * [-1, 1]))
