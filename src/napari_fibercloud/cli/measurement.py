"""The commands `measure` and `batch`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..core.errors import FibercloudError
from ..core.settings import (
    BatchSettings,
    CalibrationSettings,
    FlowSettings,
    MeasurementSettings,
    ReconstructionSettings,
    ReportSettings,
    SelectionSettings,
    SolidExportSettings,
)
from .flags import JsonFlag, OverwriteFlag, PresetOption, add_settings_flags, create_output_option

if TYPE_CHECKING:
    from ..quality.limits import LimitCheck

EXIT_LIMITS_NOT_MET = 3
OutputDirectoryOption = Annotated[Path, create_output_option("The folder to write into.")]
FIELD_SETTINGS_TYPES = (
    MeasurementSettings,
    ReportSettings,
    SolidExportSettings,
    SelectionSettings,
    CalibrationSettings,
    ReconstructionSettings,
)


def print_result_and_check_limits(
    result: object, checks: "list[LimitCheck]", output_directory: Path, json_summary: object | None
) -> None:
    """Print `json_summary` if given, else `result` and `checks`. Exit with `EXIT_LIMITS_NOT_MET` unless they pass."""
    from ..quality.limits import are_limits_met, format_limit_checks
    from ..reporting.files import HTML_FILE_NAME

    if json_summary is not None:
        print(json.dumps(json_summary))
    else:
        print(
            result, *format_limit_checks(checks), f"Wrote {output_directory / HTML_FILE_NAME} and its data.", sep="\n"
        )
    if not are_limits_met(checks):
        raise typer.Exit(EXIT_LIMITS_NOT_MET)


@add_settings_flags(*FIELD_SETTINGS_TYPES)
def measure_web(
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT", help="A stack, an image, a cloud or center lines.")],
    output_directory: OutputDirectoryOption,
    as_json: JsonFlag = False,
    overwrite: OverwriteFlag = False,
    preset: PresetOption = None,
    **options: Any,
) -> None:
    """Trace the fibers, and write their diameter, orientation and porosity with a report."""
    from ..io.inputs import open_measurable
    from ..options import MEASUREMENT_EXPORT_OPTIONS, parse_measurement_request
    from ..workflows.measure import load_summary, measure_and_export
    from .console import run_with_progress_bar

    request = parse_measurement_request(options | {"preset": preset}, MEASUREMENT_EXPORT_OPTIONS)
    job = measure_and_export(open_measurable(inputs, request.input), output_directory, request, overwrite=overwrite)
    measurement, checks = run_with_progress_bar(job, "Measuring")
    print_result_and_check_limits(
        measurement, checks, output_directory, load_summary(output_directory) if as_json else None
    )


@add_settings_flags(BatchSettings, *FIELD_SETTINGS_TYPES, FlowSettings, exclude=("time", "position", "segmented"))
def run_batch(
    inputs: Annotated[
        list[str], typer.Argument(metavar="INPUT...", help="Folders or patterns. A lot is a folder of fields.")
    ],
    output_directory: OutputDirectoryOption,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Measure anew what the folder already holds.")] = False,
    preset: PresetOption = None,
    **options: Any,
) -> None:
    """Measure many stacks, and compare their lots. Run it again to resume."""
    from ..options import parse_batch_request
    from ..reporting.files import HTML_FILE_NAME
    from ..workflows.batch import measure_batch
    from .console import run_with_progress_log

    request = parse_batch_request(options | {"preset": preset})
    job = measure_batch(inputs, output_directory, request, overwrite=overwrite)
    result = run_with_progress_log(job, "Measuring", "fields")
    print(f"{result}\nWrote {output_directory / HTML_FILE_NAME} and its data.")
    if result.failures:
        raise FibercloudError(result.failure_message)
    if not result.limits_met:
        raise typer.Exit(EXIT_LIMITS_NOT_MET)
