"""The command `flow`."""

from typing import Annotated, Any

import typer

from ..core.settings import (
    CalibrationSettings,
    FlowSettings,
    MeasurementSettings,
    ReconstructionSettings,
    ReportSettings,
    SelectionSettings,
)
from .flags import JsonFlag, OverwriteFlag, PresetOption, add_settings_flags
from .measurement import OutputDirectoryOption, print_result_and_check_limits


@add_settings_flags(
    FlowSettings, ReportSettings, MeasurementSettings, SelectionSettings, CalibrationSettings, ReconstructionSettings
)
def compute_web_flow(
    inputs: Annotated[
        list[str], typer.Argument(metavar="INPUT", help="What measure takes or, with --segmented, a binary volume.")
    ],
    output_directory: OutputDirectoryOption,
    as_json: JsonFlag = False,
    overwrite: OverwriteFlag = False,
    preset: PresetOption = None,
    **options: Any,
) -> None:
    """Compute a web's permeability, through-pores and filtration efficiency, with a report."""
    from ..core.jobs import run_job
    from ..io.inputs import open_measurable
    from ..options import FLOW_EXPORT_OPTIONS, parse_flow_request
    from ..workflows.flow import compute_flow
    from ..workflows.flow_export import export_flow, validate_flow_export
    from .console import run_with_progress_bar

    request = parse_flow_request(options | {"preset": preset}, FLOW_EXPORT_OPTIONS)
    validate_flow_export(output_directory, request.report, overwrite=overwrite)
    result = run_with_progress_bar(compute_flow(open_measurable(inputs, request.input), request), "Solving")
    checks = run_job(export_flow(result, output_directory, request.report, overwrite=overwrite))
    print_result_and_check_limits(result, checks, output_directory, result.summary if as_json else None)
