"""Writes the files of a flow result."""

from contextlib import ExitStack
from pathlib import Path

from ..core.flow_result import FLOW_LABELS, FlowResult, flatten_flow_record
from ..core.jobs import Job, Progress
from ..core.settings import ReportSettings
from ..io.atomic import create_directory, validate_output_directory, validate_output_path, write_atomically
from ..io.limits import load_limits
from ..io.tables import save_json
from ..io.vti import save_velocity_field
from ..quality.limits import LimitCheck, are_limits_met, check_limits, encode_limit_checks
from ..reporting import files
from ..reporting.flow_report import create_flow_document, create_flow_sheets
from .measure import load_summary

FLOW_FILE_NAME, VELOCITY_FILE_NAME = "flow.json", "velocity.vti"


def list_flow_paths(output_directory: Path, settings: ReportSettings) -> list[Path]:
    """Return the paths that an export into `output_directory` may replace."""
    names = [FLOW_FILE_NAME, VELOCITY_FILE_NAME, files.HTML_FILE_NAME, files.WORKBOOK_FILE_NAME]
    return [output_directory / name for name in names + files.find_optional_file_names(output_directory, settings)]


def validate_flow_export(output_directory: Path, settings: ReportSettings, *, overwrite: bool) -> None:
    """Raise `FibercloudError` unless the limits file is valid, and every file can be written."""
    load_limits(settings.limits, FLOW_LABELS)
    if output_directory.is_dir():
        for path in list_flow_paths(output_directory, settings):
            validate_output_path(path, overwrite=overwrite)
    else:
        validate_output_directory(output_directory)


def export_flow(
    result: FlowResult,
    output_directory: Path,
    settings: ReportSettings,
    *,
    overwrite: bool = False,
    batch_state: str | None = None,
) -> Job[list[LimitCheck]]:
    """Write the result files, and return the limits' checks. flow.json comes last, and marks a complete result."""
    validate_flow_export(output_directory, settings, overwrite=overwrite)
    summary = result.summary
    checks = check_limits(load_limits(settings.limits, FLOW_LABELS), flatten_flow_record(summary))
    report = files.Report(create_flow_document(result, checks), create_flow_sheets(result, checks), None)
    optional_names = files.list_optional_file_names(report, settings) + [VELOCITY_FILE_NAME] * bool(result.field)
    yield Progress(0, 1)

    create_directory(output_directory)
    with ExitStack() as pending_writes:  # on exit, the temporary files are renamed in reverse order

        def open_temporary_path(file_name: str) -> Path:
            return pending_writes.enter_context(write_atomically(output_directory / file_name))

        summary |= {"limits": encode_limit_checks(checks), "optional_files": optional_names}
        summary |= {"limits_met": are_limits_met(checks) if checks else None}
        summary |= {"batch": batch_state} if batch_state else {}
        save_json(summary, open_temporary_path(FLOW_FILE_NAME))
        files.save_report(report, settings, open_temporary_path)
        if result.field:
            save_velocity_field(result.field, open_temporary_path(VELOCITY_FILE_NAME))
        previous_names = (load_summary(output_directory, FLOW_FILE_NAME) or {}).get("optional_files", ())
        files.remove_stale_files(output_directory, previous_names, optional_names)
        if VELOCITY_FILE_NAME in previous_names and not result.field:
            (output_directory / VELOCITY_FILE_NAME).unlink(missing_ok=True)
    return checks
