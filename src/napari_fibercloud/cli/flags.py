"""Command-line flags: those generated from settings fields, and those that several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from ..core.settings import (
    BatchSettings,
    CalibrationSettings,
    EnsembleTrainingSettings,
    FlowSettings,
    MeasurementSettings,
    PretrainingSettings,
    ReconstructionSettings,
    RefocusSettings,
    ReportSettings,
    RigSettings,
    SectionTrainingSettings,
    SelectionSettings,
    Settings,
    SimulationSettings,
    SolidExportSettings,
    TrainingSettings,
    ViewSimulationSettings,
)

Command = Callable[..., None]
PRESET_BOOLEAN_FIELDS = ("flip_z",)  # a preset may set these, so each needs a --no- flag
HELP_PANEL_TITLES: dict[type[Settings], str] = {
    BatchSettings: "Batch",
    CalibrationSettings: "Calibration",
    EnsembleTrainingSettings: "Ensemble training",
    FlowSettings: "Flow",
    MeasurementSettings: "Measurement",
    PretrainingSettings: "Pretraining",
    SectionTrainingSettings: "Pretraining",
    ReconstructionSettings: "Reconstruction",
    RefocusSettings: "Refocusing",
    ReportSettings: "Report",
    RigSettings: "Rig",
    SelectionSettings: "Selection",
    SimulationSettings: "Simulation",
    SolidExportSettings: "Solids",
    TrainingSettings: "Training",
    ViewSimulationSettings: "Simulation",
}


def _create_flag_parameter(settings_type: type[Settings], field_name: str) -> inspect.Parameter:
    field, flag = settings_type.model_fields[field_name], field_name.replace("_", "-")
    has_negation = field.default is True or field_name in PRESET_BOOLEAN_FIELDS
    declaration = f"--{flag}/--no-{flag}" if has_negation else f"--{flag}"
    # The settings parse real numbers themselves, to accept a decimal comma or a unit.
    parsing: dict[str, Any] = {"parser": str, "metavar": "<float>"} if settings_type.is_float_field(field_name) else {}
    panel_title = HELP_PANEL_TITLES[settings_type]
    option = typer.Option(declaration, help=field.description, rich_help_panel=panel_title, **parsing)
    annotation = Annotated[field.annotation, option]  # type: ignore[name-defined]
    return inspect.Parameter(field_name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=annotation)


def add_settings_flags(*settings_types: type[Settings], exclude: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Add a flag for each field of `settings_types`. The command's `**options` receive only the flags that were given.

    An omitted flag is thus distinct from one that is set to its default, which overrides a preset.
    """

    def wrap_command(command: Command) -> Command:
        declared_parameters = [
            parameter
            for parameter in inspect.signature(command).parameters.values()
            if parameter.kind is not parameter.VAR_KEYWORD
        ]
        flag_parameters = {
            name: _create_flag_parameter(settings_type, name)
            for settings_type in settings_types
            for name in settings_type.model_fields
            if name not in exclude
        }

        @wraps(command)
        def call_command(**values: Any) -> None:
            context = values.pop("context")
            omitted_names = {
                name for name in flag_parameters if getattr(context.get_parameter_source(name), "name", "") == "DEFAULT"
            }
            command(**{name: value for name, value in values.items() if name not in omitted_names})

        context = inspect.Parameter("context", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=typer.Context)
        parameters = [context, *declared_parameters, *flag_parameters.values()]
        call_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        call_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return call_command

    return wrap_command


def create_output_option(help_text: str) -> Any:
    """Return the declaration of `--output` and `-o`."""
    return typer.Option("--output", "-o", help=help_text)


InputsArgument = Annotated[
    list[str], typer.Argument(metavar="INPUT", help="A file, a folder of slices or views, or those images themselves.")
]
DatasetArgument = Annotated[Path, typer.Argument(metavar="DATASET", help="The dataset's folder.")]
OverwriteFlag = Annotated[bool, typer.Option("--overwrite", help="Replace outputs that already exist.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]
PresetOption = Annotated[
    str | None,
    typer.Option(
        "--preset", help="A saved calibration or rig.", rich_help_panel=HELP_PANEL_TITLES[CalibrationSettings]
    ),
]
PlotOption = Annotated[Path | None, typer.Option("--plot", help="Also write the plot, as a PNG.")]
ModelOutputOption = Annotated[Path, create_output_option("The .safetensors file to write.")]
