"""Assigns the quality verdict to a measurement."""

from ..core.measurement import Measurement
from ..core.quality import Quality, Verdict
from .acquisition_checks import check_acquisition
from .fiber_checks import check_depth, check_diameters, check_sample, check_single_image, check_tracing
from .image_contrast import get_image_contrast

INVALID_REASON = "the result is invalid"
# These presume that the traced fibers are all of the solid.
PACKING_QUANTITIES = ("porosity", "solidity", "basis_weight", "pore_d10", "pore_d50", "pore_d90")
PACKING_CURVES = ("solidity", "solid_below_face", "pores")


def apply_verdict(result: Measurement) -> Measurement:
    """Set `result.quality`, and remove the packing quantities if it is invalid. Return `result`."""
    contrast = get_image_contrast(result.traced, result.settings.region)
    if invalid_reason := check_sample(result, contrast):
        reasons = [invalid_reason]
    else:
        reasons = [
            *check_tracing(result, contrast),
            *check_diameters(result),
            *check_depth(result),
            *check_single_image(result),
        ]
    reasons = sorted([*reasons, *check_acquisition(result)], key=lambda reason: reason.verdict != Verdict.INVALID)
    result.quality = Quality(tuple(reasons))
    if result.quality.verdict == Verdict.INVALID and result.values:
        for name in PACKING_QUANTITIES:
            for entries in (result.values, result.intervals, result.fields_to_halve, result.systematic_errors):
                entries.pop(name, None)
            result.reasons[name] = INVALID_REASON
        result.curves = {name: curve for name, curve in result.curves.items() if name not in PACKING_CURVES}
    return result
