"""Checks of the measured evidence: whether the sample is a fibrous web, and whether its fibers are reliably traced.

The limits are empirical. benchmarks/quality.py measures their effect.
"""

import math
from collections.abc import Iterator

import numpy as np

from ..core.diagnostics import DiagnosticCode, has_diagnostic
from ..core.fibers import MAX_UNTRACED_FRACTION
from ..core.measurement import Measurement
from ..core.quality import QualityReason, Verdict
from ..measurement.intervals import compute_effective_count, compute_support_deficit
from .image_contrast import ImageContrast
from .layering import measure_layering

# (bulk fractions, unexplained fractions above which the sample is no web). Slender structures may be missed fibers.
MAX_UNEXPLAINED_BY_BULK_FRACTION = (0.0, 0.3), (0.75, 0.22)
# (support deficits, untraced fractions) for a cloud, whose edges are the only evidence.
MAX_UNTRACED_BY_SUPPORT_DEFICIT = (0.25, 0.45), (0.55, 0.3)
# Lines that leave this fraction of the edges untraced, and hardly ever pass over each other, are markings on a surface.
MIN_SURFACE_UNTRACED_FRACTION, MIN_EXPECTED_CROSSING_COUNT, MAX_SURFACE_CROSSING_FRACTION = 0.15, 10, 0.2
MAX_GOOD_UNEXPLAINED_FRACTION = 0.3
# The error of the mean diameter from missed and false fibers, relative to it; fitted to simulated stacks. Its variance
# has a part that falls with the effective number of fibers.
MISSED_FRACTION_PER_SUPPORT, MIN_DIAMETER_CV = 0.8, 0.06
TRACING_BIAS_VARIANCE_FACTOR, TRACING_RANDOM_VARIANCE_FACTOR = 0.6, 24.0
MAX_GOOD_TRACING_ERROR = 0.05
# (tracing errors, relative standard errors of the fit). Where edges are clear, the stated error is pessimistic.
MAX_GOOD_ERROR_BY_TRACING_ERROR = (0.006, 0.012), (0.1, 0.04)
MIN_SLAB_DIAMETERS = 1.5  # an occluded web that is seen less deep shows only its surface

NOT_FIBROUS_REMEDY = "Image a field with only fibers on a plain background, or measure such a region."
SINGLE_IMAGE_REMEDY = "Raise the magnification or the contrast, or image a thinner layer."  # also holds for an SEM
CONTRAST_REMEDY = (
    "Raise the contrast: close the condenser aperture a little, use a medium of another refractive index, or image a "
    "thinner layer."
)


def _is_surface_pattern(result: Measurement) -> bool:
    fibers = result.fibers
    if fibers.untraced_fraction < MIN_SURFACE_UNTRACED_FRACTION or fibers.is_single_image:
        return False
    if "field_area" not in result.values:
        return False
    observed_count, expected_count = measure_layering(result)
    return expected_count > max(MIN_EXPECTED_CROSSING_COUNT, observed_count / MAX_SURFACE_CROSSING_FRACTION)


def check_sample(result: Measurement, contrast: ImageContrast | None) -> QualityReason | None:
    """Return the reason why `result` is invalid, or None if it shows a fibrous web."""
    if has_diagnostic(result.all_diagnostics, DiagnosticCode.FOCUS_CONSTANT):
        code, finding = "focus_constant", "The focus does not change between slices."
        remedy = "Check that the stage moves."
    elif not result.fibers:
        code, finding = "no_fibers", "No fibers were found."
        remedy = "Check that the sample is fibrous, and that the focus passes through it."
    elif contrast and contrast.unexplained_fraction > np.interp(
        contrast.bulk_fraction, *MAX_UNEXPLAINED_BY_BULK_FRACTION
    ):
        code, remedy = "not_fibrous", NOT_FIBROUS_REMEDY
        finding = (
            f"The sample is not a fibrous web: {contrast.unexplained_fraction:.0%} of its contrast is not on fibers."
        )
    elif not contrast and result.fibers.untraced_fraction > np.interp(
        compute_support_deficit(result.fibers), *MAX_UNTRACED_BY_SUPPORT_DEFICIT
    ):
        code, remedy = "not_fibrous", NOT_FIBROUS_REMEDY
        finding = (
            f"The sample is not a fibrous web: {result.fibers.untraced_fraction:.0%} of its edges are not on fibers."
        )
    elif _is_surface_pattern(result):
        code, remedy = "not_fibrous", NOT_FIBROUS_REMEDY
        finding = "The sample is not a fibrous web: its lines lie on one surface, and do not pass over each other."
    else:
        return None
    return QualityReason(code, Verdict.INVALID, finding, remedy)


def _estimate_tracing_error(result: Measurement) -> float:
    """Return the relative error of this field's mean diameter from missed and false fibers."""
    fibers = result.fibers
    missed_fraction = math.hypot(
        fibers.untraced_fraction, MISSED_FRACTION_PER_SUPPORT * compute_support_deficit(fibers)
    )
    effective_count = compute_effective_count(np.array([len(line) for line in fibers.lines.values()]))
    variance_factor = TRACING_BIAS_VARIANCE_FACTOR + TRACING_RANDOM_VARIANCE_FACTOR / effective_count
    return missed_fraction * math.hypot(result.values["diameter_cv"], MIN_DIAMETER_CV) * math.sqrt(variance_factor)


def check_tracing(result: Measurement, contrast: ImageContrast | None) -> Iterator[QualityReason]:
    """Yield the most direct evidence, if any, that fibers were missed."""
    fibers = result.fibers
    contrast_remedy = SINGLE_IMAGE_REMEDY if fibers.is_single_image else CONTRAST_REMEDY
    if fibers.untraced_fraction > MAX_UNTRACED_FRACTION:
        finding = f"{fibers.untraced_fraction:.0%} of the edges belong to no traced fiber."
        yield QualityReason("edges_untraced", Verdict.DOUBTFUL, finding, contrast_remedy)
    elif contrast and contrast.unexplained_fraction > MAX_GOOD_UNEXPLAINED_FRACTION:
        finding = f"{contrast.unexplained_fraction:.0%} of the image's contrast is not on traced fibers."
        remedy = "Check the overlay: extend the stack if fibers were missed, or choose a field without debris."
        yield QualityReason("contrast_unexplained", Verdict.DOUBTFUL, finding, remedy)
    elif _estimate_tracing_error(result) > MAX_GOOD_TRACING_ERROR:
        finding = "Many edges are faint or hidden, so the traced fibers may not represent the web."
        yield QualityReason("edges_faint", Verdict.DOUBTFUL, finding, contrast_remedy)


def check_diameters(result: Measurement) -> Iterator[QualityReason]:
    """Yield a reason if the optics or the pixels are too coarse for the fibers."""
    relative_error = result.values["diameter_error"] / result.values["diameter_mean"]
    remedy = "Use an objective of higher magnification and numerical aperture."
    if "diameter_mean" in result.upper_bounds:
        finding = "Many fibers are thinner than the resolution, so the mean diameter is only an upper bound."
        yield QualityReason("diameters_unresolved", Verdict.DOUBTFUL, finding, remedy)
    elif relative_error > np.interp(_estimate_tracing_error(result), *MAX_GOOD_ERROR_BY_TRACING_ERROR):
        finding = f"The standard error of the diameter's measurement is {relative_error:.0%}."
        if has_diagnostic(result.diagnostics, DiagnosticCode.DIAMETERS_NOT_FITTED):
            remedy += " Measure the stack itself, so that cross-sections can be fitted."
        yield QualityReason("diameters_imprecise", Verdict.DOUBTFUL, finding, remedy)


def check_depth(result: Measurement) -> Iterator[QualityReason]:
    """Yield a reason if occlusion leaves a slab so thin that its porosity is that of the web's surface."""
    is_occluded = has_diagnostic(result.diagnostics, DiagnosticCode.LOWER_BOUNDS_FAR_FACE_OCCLUDED)
    if is_occluded and result.is_calibrated:
        depth_diameters = np.ptp(result.values["slab"]) / result.values["diameter_mean"]
        if depth_diameters < MIN_SLAB_DIAMETERS:
            finding = f"Fibers are reliably seen only {depth_diameters:.1f} diameters deep."
            remedy = "Mount the web in a liquid of nearly its refractive index, or image a thinner layer."
            yield QualityReason("slab_too_thin", Verdict.DOUBTFUL, finding, remedy)


def check_single_image(result: Measurement) -> Iterator[QualityReason]:
    """Yield a reason for a single image, unless its data bar shows that it is from an SEM."""
    if result.fibers.is_single_image and not has_diagnostic(result.all_diagnostics, DiagnosticCode.DATA_BAR_EXCLUDED):
        finding = "In one optical image, rims and highlights can pass for thin fibers, and lower the mean diameter."
        remedy = "Check the overlay, or take a z-stack. An SEM image is not affected."
        yield QualityReason("single_image_ambiguous", Verdict.DOUBTFUL, finding, remedy)
