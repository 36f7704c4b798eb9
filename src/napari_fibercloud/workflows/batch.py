"""Measures many fields of view, resumably, and compares their lots."""

import os
import shutil
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..core.errors import FibercloudError
from ..core.flow_result import FLOW_LABELS
from ..core.jobs import Job, JobEvent, Progress, run_job, scale_progress
from ..core.requests import BatchRequest, InputRequest, MeasurementRequest
from ..core.schemas import BatchStateRecord
from ..core.settings import ReportSettings
from ..io.batch_inputs import FieldOfView, compute_content_digest, find_fields
from ..io.inputs import open_single_image, open_stack, resolve_calibration
from ..io.limits import load_limits
from ..quality.limits import QUANTITY_LABELS
from .batch_corrections import archive_edited_project, export_corrected_fields
from .batch_directory import commit_staged_result, is_batch_active, lock_output_directory
from .batch_flow import solve_batch_flow
from .batch_results import LOTS_FILE_NAME, BatchResult, compare_and_save, load_field_result, validate_batch_directory
from .batch_state import (
    RESULTS_VERSION,
    compute_settings_digests,
    encode_batch_state,
    load_batch_states,
    validate_stored_settings,
)
from .executors import run_tasks
from .measure import load_summary, measure_and_export, validate_method


def measure_batch(
    inputs: Sequence[str | os.PathLike[str]], output_directory: Path, request: BatchRequest, *, overwrite: bool = False
) -> Job[BatchResult]:
    """Measure the fields that `output_directory` lacks, continuing past failures, and write the lot comparison.

    `inputs` are files, directories or glob patterns. `Progress` counts fields.
    """
    output_directory, field_request = output_directory.absolute(), _resolve_field_request(request.field)
    fields = find_fields(inputs, request.field.input.selection, single_images=request.execution.single_images)
    settings_digests, report_settings = compute_settings_digests(field_request), request.field.report
    limits = load_limits(report_settings.limits, QUANTITY_LABELS | (FLOW_LABELS if request.field.flow else {}))
    if request.field.flow:
        request.field.flow.validate_density(request.field.measurement.density)
        request.execution.reject_non_default("flow", "workers", "cluster", reason="to flow, which needs z-stacks")
    validate_batch_directory(output_directory, report_settings, overwrite=overwrite)

    with lock_output_directory(output_directory) as staging_directory:
        stored_states = {} if overwrite else load_batch_states(output_directory)
        validate_stored_settings(stored_states, fields, settings_digests, output_directory)
        states, error_messages = yield from _compute_states(fields, settings_digests.current)
        staged_directories = {field: staging_directory / str(index) for index, field in enumerate(states)}
        tasks = {
            field: partial(measure_field, field, field_request, staged_directories[field], state)
            for field, state in states.items()
            if stored_states.get(field.relative_directory) != state
        }
        done_count = len(fields) - len(tasks)
        with closing(run_tasks(tasks, request.execution)) as finished_groups:
            for finished in finished_groups:
                for field, error_message in finished.items():
                    try:
                        if error_message:
                            raise FibercloudError(error_message)
                        archive_edited_project(output_directory / field.relative_directory)
                        commit_staged_result(staged_directories[field], output_directory / field.relative_directory)
                    except FibercloudError as error:
                        error_messages[field] = str(error)
                done_count += len(finished)
                yield Progress(done_count, len(fields))
        yield from scale_progress(export_corrected_fields(output_directory), done_count, done_count, len(fields))
        results = [
            load_field_result(
                output_directory, field.lot, field.name, field.relative_directory, error_messages.get(field)
            )
            for field in fields
        ]
        flow = None
        if request.field.flow:
            previous_flow = (load_summary(output_directory, LOTS_FILE_NAME) or {}).get("flow", {})
            previous_webs = {} if overwrite else previous_flow.get("generated_webs", {})
            flow = yield from solve_batch_flow(results, request, output_directory, previous_webs)
        result = compare_and_save(results, limits, report_settings, output_directory, len(states) - len(tasks), flow)
    yield Progress(len(fields), len(fields))
    return result


def _compute_states(
    fields: Sequence[FieldOfView], settings_digest: str
) -> Job[tuple[dict[FieldOfView, BatchStateRecord], dict[FieldOfView, str]]]:
    """Hash the input files. Return the state of each readable field, and the error message of each other one."""
    states, error_messages = {}, {field: field.error_message for field in fields if field.error_message}
    content_digests: dict[tuple[Path, ...], str] = {}  # the positions and time points of a file share one
    for field in fields:
        if field.error_message:
            continue
        try:
            if field.input_paths not in content_digests:
                progress = Progress(0, len(fields))
                content_digests[field.input_paths] = yield from compute_content_digest(field.input_paths, progress)
            states[field] = encode_batch_state(field, settings_digest, content_digests[field.input_paths])
        except FibercloudError as error:
            error_messages[field] = str(error)
    return states, error_messages


def _resolve_field_request(request: MeasurementRequest) -> MeasurementRequest:
    """Validate `request` once, and make it independent of a worker's presets and working directory."""
    reason = "to a batch, which takes every position and time point"
    request.input.selection.reject_non_default("channel", "time_as_z", reason=reason)
    calibration, reconstruction = resolve_calibration(request.input), request.reconstruction
    validate_method(reconstruction)
    if reconstruction.model:
        from ..io.models import load_model

        load_model(reconstruction.model)
        reconstruction = reconstruction.model_copy(update={"model": reconstruction.model.absolute()})
    input_request = InputRequest(calibration=calibration)
    # Limits and formats apply to the batch's own report, so that changing them needs no new measurement.
    return replace(request, input=input_request, reconstruction=reconstruction, report=ReportSettings())


def measure_field(
    field: FieldOfView, request: MeasurementRequest, staged_directory: Path, batch_state: BatchStateRecord
) -> str | None:
    """Measure one field in a worker, and write its result into `staged_directory`, a child of the staging directory.

    Returns the error message, or None on success.
    """
    staging_directory = staged_directory.parent

    def validate_batch_active(_: JobEvent | None = None) -> None:
        if not is_batch_active(staging_directory):
            raise FibercloudError(f"Its worker cannot access {staging_directory}, or the batch has ended.")

    if batch_state["results_version"] != RESULTS_VERSION:
        return "Its worker has another release of napari-fibercloud; install the same one on every worker."
    try:
        validate_batch_active()
        open_field = open_single_image if field.is_single_image else open_stack
        stack = open_field(field.input_paths, replace(request.input, selection=field.selection))
        job = measure_and_export(stack, staged_directory, request, overwrite=True, batch_state=batch_state)
        run_job(job, validate_batch_active)
    except FibercloudError as error:
        return str(error)
    finally:
        if not is_batch_active(staging_directory):  # the batch ended during the export, which recreated the directory
            shutil.rmtree(staged_directory, ignore_errors=True)
            with suppress(OSError):
                staging_directory.rmdir()
    return None
