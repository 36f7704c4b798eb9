"""Measures a z-stack, a single image, a cloud or traced fibers, and writes the result files."""

import json
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from ..core.cloud import PointCloud
from ..core.diagnostics import DiagnosticCode, create_diagnostic
from ..core.errors import FibercloudError
from ..core.fibers import Fibers
from ..core.field_box import compute_field_box
from ..core.geometry import Geometry
from ..core.jobs import Job, Progress, scale_progress
from ..core.measurement import Measurement
from ..core.requests import MeasurementRequest
from ..core.schemas import BatchStateRecord
from ..core.settings import MeasurementSettings, ReconstructionSettings, ReportSettings, SolidExportSettings
from ..core.stack import Stack
from ..filtration import solids
from ..io.atomic import create_directory, validate_output_directory, validate_output_path, write_atomically
from ..io.centerlines import save_centerlines
from ..io.image_references import create_image_reference
from ..io.limits import load_limits
from ..io.meshes import save_stl
from ..io.projects import PROJECT_FILE_NAME, load_project, save_project
from ..io.tables import save_json, save_table
from ..measurement.cross_sections.sampling import SliceSource
from ..measurement.cross_sections.widths import apply_section_fits
from ..measurement.web_statistics import measure_fibers
from ..quality.image_contrast import record_image_contrast
from ..quality.limits import LimitCheck, are_limits_met, check_limits, encode_limit_checks
from ..quality.verdict import apply_verdict
from ..reporting import files as report_files
from ..tracing.excluded_area import extend_to_excluded_area
from ..tracing.trace import trace_fibers
from .cross_sections import fit_fiber_sections

SUMMARY_FILE_NAME = "summary.json"
TABLE_FILE_NAME, CENTERLINES_FILE_NAME = "fibers.csv", "centerlines.vtu"
STL_FILE_NAME, LABELS_FILE_NAME, VALID_MASK_FILE_NAME = "web.stl", "labels.tif", "valid.tif"
RESULT_FILE_NAMES = (
    PROJECT_FILE_NAME,
    TABLE_FILE_NAME,
    CENTERLINES_FILE_NAME,
    *report_files.REPORT_FILE_NAMES,
    SUMMARY_FILE_NAME,
)
SOLID_FILE_NAMES = (STL_FILE_NAME, LABELS_FILE_NAME, VALID_MASK_FILE_NAME)
LABELS_DESCRIPTION = "Each fiber has its number in fibers.csv; air is 0, and bond patches have the largest value."
VALID_MASK_DESCRIPTION = "The voxels of labels.tif that were observed are 1; the others are 0, and are not air."
ORIGIN_KEYS = ("source", "choices", "settings", "model")  # of a provenance
DEFAULT_REPORT_SETTINGS = ReportSettings()
RECONSTRUCTION_PROGRESS_PERCENT = 80  # of the progress bar of a stack's measurement

type Measurable = Stack | PointCloud | Fibers


def measure_source(
    source: Measurable, reconstruction: ReconstructionSettings, settings: MeasurementSettings
) -> Job[Measurement]:
    """Run the stages that `source` still needs. A project's settings apply where `settings` was given no value."""
    if isinstance(source, Fibers) and source.project.settings:
        settings = source.project.settings.model_copy(update=settings.model_dump(exclude_unset=True))
    measurement = yield from _run_stages(source, reconstruction, settings)
    return attach_images(measurement, source) if isinstance(source, Stack) else measurement


def attach_images(measurement: Measurement, stack: Stack) -> Measurement:
    """Return `measurement` with the location of the `stack` that its fibers were traced in, for its project."""
    project = replace(measurement.traced.project, images=create_image_reference(stack))
    return replace(measurement, traced=replace(measurement.traced, project=project))


def _run_stages(
    source: Measurable, reconstruction: ReconstructionSettings, settings: MeasurementSettings
) -> Job[Measurement]:
    if isinstance(source, Fibers):
        reconstruction.reject_non_default("device", reason="to center lines, which are traced already")
        return apply_verdict(measure_fibers(source, settings))
    if isinstance(source, PointCloud):
        reconstruction.reject_non_default("threshold", "device", reason="to a cloud, which takes only a threshold")
        cloud = _apply_threshold(source, reconstruction.threshold or source.threshold)
        return (yield from measure_cloud(cloud, settings))
    validate_method(reconstruction)
    compute_field_box(source.extent, settings.region)  # rejects a region outside the field before any work
    if source.shape[0] == 1:
        from .single_image import trace_single_image

        fibers = yield from trace_single_image(source, reconstruction)
        return apply_verdict(measure_fibers(record_image_contrast(fibers), settings))
    from .reconstruct import reconstruct_stack

    reconstruction_job = reconstruct_stack(source, reconstruction, with_micrograph=True, keep_slices=True)
    result = yield from scale_progress(reconstruction_job, 0, RECONSTRUCTION_PROGRESS_PERCENT)
    measurement_job = measure_cloud(result.cloud, settings, result.slice_source)
    return (yield from scale_progress(measurement_job, RECONSTRUCTION_PROGRESS_PERCENT, 100))


def measure_cloud(
    cloud: PointCloud, settings: MeasurementSettings, slice_source: SliceSource | None = None
) -> Job[Measurement]:
    """Trace the fibers of `cloud` at its own threshold, and measure them.

    Their cross-sections are fitted in `slice_source`; without one, the fits that `cloud` holds are used.
    """
    fibers = replace(extend_to_excluded_area(trace_fibers(cloud)), micrograph=cloud.micrograph)
    yield Progress(1, 2)
    if slice_source:
        fibers = yield from scale_progress(fit_fiber_sections(slice_source, fibers), 50, 90)
    else:
        fibers = apply_section_fits(fibers, cloud.section_fits)
    return apply_verdict(measure_fibers(record_image_contrast(fibers), settings))


def measure_and_export(
    source: Measurable,
    output_directory: Path,
    request: MeasurementRequest,
    *,
    overwrite: bool = False,
    batch_state: BatchStateRecord | None = None,
) -> Job[tuple[Measurement, list[LimitCheck]]]:
    """Validate the limits and the outputs, measure the opened `source`, and write the result and its limit checks."""
    load_limits(request.report.limits)
    validate_result_directory(output_directory, request.report, overwrite=overwrite)
    validate_solid_export(source, request.solids, request.measurement)
    measurement = yield from measure_source(source, request.reconstruction, request.measurement)
    checks = yield from export_measurement(
        measurement, output_directory, request.solids, request.report, overwrite=overwrite, batch_state=batch_state
    )
    return measurement, checks


def _apply_threshold(cloud: PointCloud, threshold: float) -> PointCloud:
    """Filter `cloud` at `threshold`, or report that it stores no candidates below its own threshold."""
    if threshold < cloud.threshold and len(cloud) and cloud.threshold_mask.all():
        diagnostic = create_diagnostic(DiagnosticCode.THRESHOLD_RAISED, threshold=cloud.threshold)
        return replace(cloud, diagnostics=(*cloud.diagnostics, diagnostic))
    return cloud.with_threshold(threshold)


def validate_method(settings: ReconstructionSettings) -> None:
    """Raise `FibercloudError` unless `settings.method` detects fiber edges."""
    if settings.method not in ("auto", "midn"):
        raise FibercloudError(f"Fibers are traced in the edges that the midn method finds, not with {settings.method}.")


def validate_solid_export(
    source: Measurable, solid_settings: SolidExportSettings, settings: MeasurementSettings
) -> None:
    """Raise `FibercloudError` if a requested solid has no physical size, or too many voxels."""
    if not (solid_settings.stl or solid_settings.labels):
        return
    if source.extent and source.extent[0] == 1:
        raise FibercloudError("A solid needs a z-stack, and a single image has no depth.")
    if not (source.extent and isinstance(source.geometry, Geometry) and source.geometry.units == ("um",) * 3):
        raise FibercloudError("A solid needs the pixel size, the z step and the size of the field.")
    if solid_settings.voxel and (field_box := compute_field_box(source.extent, settings.region)) is not None:
        solids.compute_grid_shape(field_box * source.geometry.scale, solid_settings.voxel)


def _list_replaceable_names(output_directory: Path, report_settings: ReportSettings) -> list[str]:
    optional_names = report_files.find_optional_file_names(output_directory, report_settings)
    return [*RESULT_FILE_NAMES, *SOLID_FILE_NAMES, *optional_names]


def validate_result_directory(output_directory: Path, report_settings: ReportSettings, *, overwrite: bool) -> None:
    """Raise `FibercloudError` unless every result file can be written into `output_directory`."""
    if output_directory.is_dir():
        for file_name in _list_replaceable_names(output_directory, report_settings):
            validate_output_path(output_directory / file_name, overwrite=overwrite)
    else:
        validate_output_directory(output_directory)


def has_result_files(output_directory: Path, report_settings: ReportSettings) -> bool:
    """Return whether an export into `output_directory` needs `overwrite`."""
    file_names = _list_replaceable_names(output_directory, report_settings)
    return any((output_directory / file_name).exists() for file_name in file_names)


def load_summary(result_directory: Path, file_name: str = SUMMARY_FILE_NAME) -> dict[str, Any] | None:
    """Return the summary of the result in `result_directory`, or None if it holds no complete result."""
    try:
        summary = json.loads((result_directory / file_name).read_bytes())
    except (OSError, ValueError):
        return None
    return summary if isinstance(summary, dict) else None


def export_measurement(
    measurement: Measurement,
    output_directory: Path,
    solid_settings: SolidExportSettings,
    report_settings: ReportSettings = DEFAULT_REPORT_SETTINGS,
    *,
    overwrite: bool = False,
    batch_state: BatchStateRecord | None = None,
) -> Job[list[LimitCheck]]:
    """Write the result files, and return the outcome of each limit.

    The summary, which includes `batch_state`, comes last and marks a complete result. A field that is exported into
    its own directory keeps its state, and so remains part of its batch.
    """
    from ..reporting.measurement_report import create_measurement_report

    fibers, summary = measurement.fibers, measurement.summary
    checks = check_limits(load_limits(report_settings.limits), summary)
    validate_result_directory(output_directory, report_settings, overwrite=overwrite)
    validate_solid_export(fibers, solid_settings, measurement.settings)
    batch_state = batch_state or _load_field_state(output_directory, measurement.traced)
    label_volume = mesh = None
    if (solid_settings.stl or solid_settings.labels) and fibers:
        field_box = compute_field_box(fibers.extent, measurement.settings.region)
        volume = solids.allocate_volume(fibers, field_box, solid_settings.voxel)
        thickness_ratios = measurement.table["fiber_thickness_um"] / measurement.table["diameter_um"]
        for done_count, _ in enumerate(solids.voxelize_fibers(volume, fibers, thickness_ratios)):
            yield Progress(done_count, len(fibers) + len(fibers.bonds) + 1)
        mesh = solids.extract_surface(volume) if solid_settings.stl else None
        label_volume = volume if solid_settings.labels else None
    solid_names = [name for name, solid in ((STL_FILE_NAME, mesh), (LABELS_FILE_NAME, label_volume)) if solid]
    solid_names += [VALID_MASK_FILE_NAME] if label_volume and fibers.valid_area else []
    report = create_measurement_report(measurement, checks)
    report_names = [*report_files.REPORT_FILE_NAMES, *report_files.list_optional_file_names(report, report_settings)]
    summary |= {"limits": encode_limit_checks(checks), "limits_met": are_limits_met(checks) if checks else None}
    summary |= {"reports": report_names, "solids": solid_names} | ({"batch": batch_state} if batch_state else {})

    create_directory(output_directory)
    with ExitStack() as pending_writes:  # on exit, the temporary files are renamed in reverse order

        def open_temporary_path(file_name: str) -> Path:
            return pending_writes.enter_context(write_atomically(output_directory / file_name))

        save_json(summary, open_temporary_path(SUMMARY_FILE_NAME))
        rows = zip(*(column.tolist() for column in measurement.table.values()), strict=True)
        save_table(list(measurement.table) or ["fiber"], rows, open_temporary_path(TABLE_FILE_NAME))
        save_centerlines(measurement.traced, open_temporary_path(CENTERLINES_FILE_NAME))
        report_files.save_report(report, report_settings, open_temporary_path)
        traced = replace(measurement.traced, project=replace(measurement.traced.project, solids=solid_settings))
        save_project(traced, measurement.settings, open_temporary_path(PROJECT_FILE_NAME), is_exported=True)
        if mesh:
            save_stl(*mesh, open_temporary_path(STL_FILE_NAME))
        if label_volume:
            from ..io.tiff_export import save_tiff

            geometry = Geometry(label_volume.voxel_size_um, (label_volume.voxel_size_um,) * 2)
            save_tiff(label_volume.labels, geometry, open_temporary_path(LABELS_FILE_NAME), info=LABELS_DESCRIPTION)
            if label_volume.valid_mask is not None:
                valid_voxels, path = label_volume.valid_mask.view("uint8"), open_temporary_path(VALID_MASK_FILE_NAME)
                save_tiff(valid_voxels, geometry, path, info=VALID_MASK_DESCRIPTION)
        remove_previous_result(output_directory, [*solid_names, *report_names])
    return checks


def _load_field_state(result_directory: Path, fibers: Fibers) -> BatchStateRecord | None:
    """Return the batch state in `result_directory`, if its project has the input and reconstruction of `fibers`."""

    def describe_origin(traced: Fibers) -> tuple[object, ...]:
        images = traced.project.images
        return images and images.digest, traced.geometry, *map(traced.provenance.get, ORIGIN_KEYS)

    if batch_state := (load_summary(result_directory) or {}).get("batch"):
        with suppress(FibercloudError):
            if describe_origin(load_project(result_directory / PROJECT_FILE_NAME)) == describe_origin(fibers):
                return cast("BatchStateRecord", batch_state)
    return None


def remove_previous_result(output_directory: Path, new_file_names: list[str]) -> None:
    """Delete the previous summary, and those of its solids and reports that the new result does not replace.

    A stale file would be mistaken for the new result's. A file that no summary lists is the user's, and is kept.
    """
    previous_summary = load_summary(output_directory) or {}
    report_files.remove_stale_files(output_directory, previous_summary.get("reports", ()), new_file_names)
    for file_name in SOLID_FILE_NAMES:
        if file_name in previous_summary.get("solids", ()) and file_name not in new_file_names:
            (output_directory / file_name).unlink(missing_ok=True)
    (output_directory / SUMMARY_FILE_NAME).resolve().unlink(missing_ok=True)
