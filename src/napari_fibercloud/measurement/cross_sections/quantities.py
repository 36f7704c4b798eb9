"""Records the cross-sections in a `Measurement`: the columns of the fiber table, the errors, and the bounds."""

import numpy as np

from ...core.diagnostics import DiagnosticCode
from ...core.measurement import Measurement
from ..segments import Segments
from .shapes import FiberSections

MAX_BOUND_FRACTION = 0.1  # a quantity is a bound once the bounded fibers make up more of it
VOLUME_QUANTITIES = ("fiber_volume", "solidity", "basis_weight")
VOID_QUANTITIES = ("porosity", "pore_d10", "pore_d50", "pore_d90")


def record_cross_sections(result: Measurement, segments: Segments, sections: FiberSections) -> None:
    """Add to `result`, whose table and dimensions are measured already."""
    length, volume = segments.accumulate_by_fiber(segments.length), segments.accumulate_by_fiber(segments.volume)
    diameter = result.table[f"diameter_{result.unit}"]
    result.table.update(
        {
            f"diameter_error_{result.unit}": diameter * np.hypot(sections.random_error, sections.systematic_error),
            "diameter_is_upper_bound": sections.is_diameter_bound.astype(int),
            f"fiber_thickness_{result.unit}": diameter * sections.thickness_ratio,
            "thickness_is_upper_bound": (sections.is_diameter_bound | sections.is_thickness_bound).astype(int),
            "section_count": sections.fit_count,
        }
    )
    contributions = diameter * length / length.sum()
    mean_error = np.hypot(
        contributions @ sections.systematic_error, np.linalg.norm(contributions * sections.random_error)
    )
    result.set_quantity("diameter_error", float(mean_error))
    result.set_quantity("fiber_thickness_mean", float(contributions @ sections.thickness_ratio))
    result.set_quantity("fitted_share", float(np.average(sections.fit_count > 0, weights=length)))
    if not sections.fit_count.any():
        result.add_diagnostic(DiagnosticCode.DIAMETERS_NOT_FITTED)

    if sections.is_diameter_bound.any():
        unresolved_fraction = float(np.average(sections.is_diameter_bound, weights=length))
        result.upper_bounds += [
            f"diameter_d{percent}" for percent in (10, 50, 90) if percent / 100 <= unresolved_fraction
        ]
        result.add_diagnostic(DiagnosticCode.DIAMETERS_UNRESOLVED, length_fraction=unresolved_fraction)
    if np.average(sections.is_diameter_bound, weights=contributions) > MAX_BOUND_FRACTION:
        result.upper_bounds.append("diameter_mean")
    if np.average(sections.is_diameter_bound | sections.is_thickness_bound, weights=volume) > MAX_BOUND_FRACTION:
        result.upper_bounds += ["fiber_thickness_mean", *VOLUME_QUANTITIES]
        result.lower_bounds += VOID_QUANTITIES
    if (bound_fraction := float(np.average(sections.is_thickness_bound, weights=volume))) > MAX_BOUND_FRACTION:
        result.add_diagnostic(DiagnosticCode.THICKNESS_UNRESOLVED, volume_fraction=bound_fraction)
    if (ribbon_fraction := float(np.average(sections.thickness_error > 0, weights=length))) > 0:
        result.add_diagnostic(DiagnosticCode.RIBBONS_MEASURED, length_fraction=ribbon_fraction)
