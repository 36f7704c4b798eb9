"""Traces the fibers of one 2D image, optical or SEM."""

from dataclasses import replace

import numpy as np

from ..acquisition.inspection import StackInspector
from ..acquisition.validation import validate_stack
from ..core.cloud import ZYX_COLUMNS, PointCloud
from ..core.diagnostics import DiagnosticCode, create_diagnostic
from ..core.fibers import RADIUS_COLUMN, Fibers
from ..core.jobs import Job, Progress, scale_progress
from ..core.micrograph import create_micrograph
from ..core.settings import ReconstructionSettings
from ..core.stack import Stack
from ..depth.single_image import find_image_edges
from ..inference.detector import Detector, limit_model_device_request
from ..io.models import SINGLE_IMAGE_MODEL_PATH, load_model
from ..measurement.cross_sections.sampling import SliceSource
from ..measurement.cross_sections.widths import match_fits
from ..numerics.devices import resolve_device
from ..preprocessing.binning import MIN_ALTERNATIVE_SIDE_PX
from ..preprocessing.normalization import Normalization
from ..preprocessing.stack_statistics import MIN_WORKING_SIDE_PX, to_gray
from ..preprocessing.static_artifacts import inpaint_invalid_pixels
from ..tracing.corroboration import remove_uncorroborated_fibers
from ..tracing.excluded_area import extend_to_excluded_area
from ..tracing.lines import compute_arc_lengths
from ..tracing.trace import trace_fibers
from .cross_sections import fit_fiber_sections
from .reconstruct import build_provenance

BINNINGS = (1, 2, 4, 8)  # together they take a third more time than the first alone
BINNING_PENALTY_EXPONENT = (
    0.25  # a coarser scale loses thin fibers, so it must account for clearly more area; empirical
)


def validate_single_image_settings(settings: ReconstructionSettings) -> None:
    """Raise `FibercloudError` if `settings` changes a step that needs several slices."""
    allowed_names = ("method", "model", "device", "threshold", "check", "binning")
    settings.reject_non_default(*allowed_names, reason="to a single image")


def trace_single_image(image: Stack, settings: ReconstructionSettings) -> Job[Fibers]:
    """Trace the fibers of `image`, which has one slice, and fit their widths.

    The binning is the one whose fibers account for the most area. At too fine a scale, each dark rim of a clear fiber
    passes for a thin fiber; at too coarse a scale, neighbors merge and their cross-sections are rejected.
    """
    validate_single_image_settings(settings)
    model = load_model(settings.model or SINGLE_IMAGE_MODEL_PATH)
    acquisition = yield from scale_progress(validate_stack(StackInspector(image, is_enabled=settings.check)), 0, 0)
    gray, valid_area = to_gray(acquisition.stack.image(0)), acquisition.stack.valid_area
    diagnostics = [*image.diagnostics, *acquisition.diagnostics]
    if not (is_finite := np.isfinite(gray)).all():
        inpaint_invalid_pixels(gray, ~is_finite, float(np.median(gray[is_finite])) if is_finite.any() else 0.0)
        diagnostics.append(create_diagnostic(DiagnosticCode.INVALID_PIXELS_INPAINTED))

    normalized = Normalization.from_samples(gray).normalize_images(gray)
    device = resolve_device(limit_model_device_request(settings.device, model, gray.size))
    detector, threshold = Detector(model, device), settings.threshold or model.threshold
    provenance = build_provenance(image.name, settings, model.name)
    provenance["choices"] = {axis: index for axis, (index, _) in image.choices.items()}

    def trace_at_binning(binning: int) -> Job[Fibers]:
        yield Progress(0, 1)
        candidates, attributes = find_image_edges(normalized, detector, binning)
        binned_provenance = provenance | {"bins": (1, binning, binning)}
        cloud = PointCloud(
            candidates, image.geometry, image.extent, threshold, binned_provenance, (), attributes, valid_area
        )
        if valid_area:
            cloud = cloud.select_candidates(valid_area.contains_points(candidates[:, ZYX_COLUMNS]))
        fibers = extend_to_excluded_area(remove_uncorroborated_fibers(trace_fibers(cloud), cloud))
        return (yield from fit_fiber_sections(SliceSource(lambda _index: gray, np.zeros(1), binning), fibers))

    binnings, fibers_by_binning = _list_binnings(min(gray.shape), settings.binning), {}
    for index, binning in enumerate(binnings):
        job = scale_progress(trace_at_binning(binning), index, index + 1, len(binnings))
        fibers_by_binning[binning] = yield from job
    binning = max(
        binnings,
        key=lambda binning: _compute_fitted_area(fibers_by_binning[binning]) / binning**BINNING_PENALTY_EXPONENT,
    )
    if binning > 1:
        diagnostics.append(create_diagnostic(DiagnosticCode.PIXELS_BINNED, binning=binning))
    return replace(fibers_by_binning[binning], diagnostics=tuple(diagnostics), micrograph=create_micrograph(gray))


def _list_binnings(min_side_px: int, requested_binning: int | None) -> list[int]:
    if requested_binning:
        return [max(min(requested_binning, min_side_px // MIN_WORKING_SIDE_PX), 1)]
    return [binning for binning in BINNINGS if binning == 1 or min_side_px >= binning * MIN_ALTERNATIVE_SIDE_PX]


def _compute_fitted_area(fibers: Fibers) -> float:
    """Return the projected area in pixels of those `fibers` that have an accepted cross-section."""
    lines = list(fibers.lines.values())
    fitted_lines = (lines[index] for index in np.unique(match_fits(fibers).fiber_index))
    return float(sum(2 * line[:, RADIUS_COLUMN].mean() * compute_arc_lengths(line)[-1] for line in fitted_lines))
