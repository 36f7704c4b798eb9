"""Whether traced lines pass over each other, as the fibers of a web do and the markings on a surface do not."""

from typing import NamedTuple

import numpy as np

from ..core.measurement import Measurement
from ..measurement.cross_sections.shapes import describe_fiber_sections
from ..measurement.pores import find_crossings
from ..measurement.segments import Segments

DIRECTION_BIN_COUNT = 18
MIN_DEPTH_DIFFERENCE_SLICES = 1.0


class Layering(NamedTuple):
    """Counts of crossings in projection along z."""

    observed_count: int  # of those whose two lines are at different depths
    expected_count: float  # for lines of the same lengths and directions at random positions


def measure_layering(result: Measurement) -> Layering:
    """Count the crossings of the fibers of `result`, which must have a field area."""
    segments = Segments.from_fibers(result.fibers, describe_fiber_sections(result.fibers, result.settings))
    depth_differences = np.ptp(segments.z_slices[find_crossings(segments)[0]], axis=0)
    lengths, angles = np.histogram(
        segments.angle % np.pi, DIRECTION_BIN_COUNT, (0, np.pi), weights=segments.projected_length
    )
    sines = np.abs(np.sin(angles[1:] - angles[1:, None]))
    return Layering(
        int((depth_differences >= MIN_DEPTH_DIFFERENCE_SLICES).sum()),
        float(lengths @ sines @ lengths / 2 / result.values["field_area"]),
    )
