"""The diagnostics of reading and reconstruction that lower the verdict."""

from collections.abc import Iterator
from typing import NamedTuple

from ..core.diagnostics import DiagnosticCode
from ..core.measurement import Measurement
from ..core.quality import QualityReason, Verdict
from ..core.stack import is_calibration_plausible

MAX_END_FRACTION = 0.5  # of the sample that is sharpest at the stack's ends; less only sets bounds


class Rule(NamedTuple):
    """How one diagnostic lowers the verdict. The reason takes the diagnostic's code."""

    finding: str  # a template for the diagnostic's fields
    remedy: str
    fraction_field: str | None = None  # if set, that field must exceed `MAX_END_FRACTION`
    needs_truncated_web: bool = False  # harmless if the whole thickness was imaged


_EXTEND_STACK = "Start and end the stack several slices outside the sample."
RULES = {
    DiagnosticCode.CALIBRATION_IMPLAUSIBLE: Rule(
        "The pixel size is implausible for the z step.", "Check both, and their units, against a stage micrometer."
    ),
    DiagnosticCode.PIXELS_NOT_SQUARE: Rule("The pixels are not square.", "Record at the camera's own aspect ratio."),
    DiagnosticCode.EDGES_CLIPPED: Rule(
        "{clipped_fraction:.0%} of the edges are overexposed.", "Reduce the exposure until no fiber is saturated."
    ),
    DiagnosticCode.Z_STEP_TOO_COARSE: Rule("The z step is too large for the depth of field.", "Halve the z step."),
    DiagnosticCode.SAMPLE_EXCEEDS_STACK: Rule(
        "{excluded_fraction:.0%} of the sample is in focus beyond the stack's ends.", _EXTEND_STACK, "excluded_fraction"
    ),
    DiagnosticCode.DEPTHS_ARE_BOUNDS: Rule(
        "{bound_fraction:.0%} of the edges are sharpest at the stack's ends.", _EXTEND_STACK, "bound_fraction"
    ),
    DiagnosticCode.ACQUISITION_ABORTED: Rule(
        "The acquisition stopped after {slice_count} of {declared_count} slices, inside the web.",
        "Acquire the stack again.",
        needs_truncated_web=True,
    ),
    DiagnosticCode.RECONSTRUCTION_CANCELLED: Rule("The reconstruction was stopped early.", "Let it run to the end."),
}


def check_acquisition(result: Measurement) -> Iterator[QualityReason]:
    """Yield a reason for each diagnostic of `result` that meets its entry in `RULES`."""
    is_web_truncated = "thickness" in result.lower_bounds
    for diagnostic in result.all_diagnostics:
        rule = RULES.get(diagnostic.code)
        if not rule or (rule.needs_truncated_web and not is_web_truncated):
            continue
        if not rule.fraction_field or float(diagnostic.fields[rule.fraction_field]) > MAX_END_FRACTION:
            finding = rule.finding.format(**diagnostic.fields)
            yield QualityReason(diagnostic.code.value, _choose_verdict(diagnostic.code, result), finding, rule.remedy)


def _choose_verdict(code: DiagnosticCode, result: Measurement) -> Verdict:
    """Return the verdict for `code`. A fine z step gets binned, so one that stays implausible has a wrong unit."""
    binning_zyx = result.traced.provenance.get("bins") or (1, 1, 1)
    is_suspect = code == DiagnosticCode.CALIBRATION_IMPLAUSIBLE
    is_invalid = is_suspect and not is_calibration_plausible(result.traced.geometry, binning_zyx)
    return Verdict.INVALID if is_invalid else Verdict.DOUBTFUL
