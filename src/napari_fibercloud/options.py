"""Parses the keyword options of public functions and commands into frozen requests. No lower layer takes keywords."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .core.requests import BatchRequest, InputRequest, MeasurementRequest, ReconstructionRequest
from .core.settings import (
    BatchSettings,
    CalibrationSettings,
    EnsembleTrainingSettings,
    FlowSettings,
    MeasurementSettings,
    ReconstructionSettings,
    RefocusSettings,
    ReportSettings,
    RigSettings,
    SelectionSettings,
    Settings,
    SolidExportSettings,
)

type Options = Mapping[str, Any]


def list_option_names(*settings_types: type[Settings]) -> frozenset[str]:
    """Return the field names of `settings_types`."""
    return frozenset(name for settings_type in settings_types for name in settings_type.model_fields)


# The option names that each kind of function accepts.
STACK_OPTIONS = list_option_names(SelectionSettings, CalibrationSettings) | {"preset"}
INPUT_OPTIONS = STACK_OPTIONS | list_option_names(RigSettings)
PRESET_OPTIONS = list_option_names(CalibrationSettings, RigSettings)
FUSION_OPTIONS = STACK_OPTIONS | list_option_names(ReconstructionSettings)
REFOCUS_OPTIONS = INPUT_OPTIONS | list_option_names(RefocusSettings) | {"device"}
ENSEMBLE_TRAINING_OPTIONS = REFOCUS_OPTIONS | list_option_names(EnsembleTrainingSettings)
RECONSTRUCTION_OPTIONS = REFOCUS_OPTIONS | list_option_names(ReconstructionSettings)
MEASUREMENT_OPTIONS = STACK_OPTIONS | list_option_names(ReconstructionSettings, MeasurementSettings)
MEASUREMENT_EXPORT_OPTIONS = MEASUREMENT_OPTIONS | list_option_names(SolidExportSettings, ReportSettings)
FLOW_OPTIONS = MEASUREMENT_OPTIONS | list_option_names(FlowSettings)
FLOW_EXPORT_OPTIONS = FLOW_OPTIONS | list_option_names(ReportSettings)
BATCH_OPTIONS = MEASUREMENT_EXPORT_OPTIONS | list_option_names(BatchSettings, FlowSettings) - {"segmented"}


def reject_unknown_options(options: Options, accepted_names: frozenset[str] = frozenset()) -> None:
    """Raise `FibercloudError` for the first key of `options` that is not in `accepted_names`."""
    if unknown_options := {name: value for name, value in options.items() if name not in accepted_names}:
        Settings(**unknown_options)  # has no fields, so it raises the standard message


def parse_settings[S: Settings](settings_type: type[S], options: Options) -> S:
    """Build `settings_type` from the keys of `options` that are its fields, ignoring the others."""
    return settings_type(**{name: options[name] for name in settings_type.model_fields if name in options})


def parse_input_request(options: Options, accepted_names: frozenset[str]) -> InputRequest:
    """Reject keys outside `accepted_names`, and parse the options that say how to open an input."""
    reject_unknown_options(options, accepted_names)
    return InputRequest(
        selection=parse_settings(SelectionSettings, options),
        calibration=parse_settings(CalibrationSettings, options),
        rig=parse_settings(RigSettings, options),
        preset=options.get("preset"),
    )


def parse_reconstruction_request(
    options: Options, accepted_names: frozenset[str] = RECONSTRUCTION_OPTIONS, *, as_views: bool = False
) -> ReconstructionRequest:
    """Parse a reconstruction's options. A non-default refocus option declares the input an array of views."""
    input_request, refocus = parse_input_request(options, accepted_names), parse_settings(RefocusSettings, options)
    return ReconstructionRequest(
        input=replace(input_request, as_views=as_views or refocus != RefocusSettings()),
        reconstruction=parse_settings(ReconstructionSettings, options),
        refocus=refocus,
    )


def parse_measurement_request(options: Options, accepted_names: frozenset[str]) -> MeasurementRequest:
    """Parse a measurement's options."""
    return MeasurementRequest(
        input=parse_input_request(options, accepted_names),
        reconstruction=parse_settings(ReconstructionSettings, options),
        measurement=parse_settings(MeasurementSettings, options),
        solids=parse_settings(SolidExportSettings, options),
        report=parse_settings(ReportSettings, options),
    )


def parse_flow_request(options: Options, accepted_names: frozenset[str]) -> MeasurementRequest:
    """Parse the options of a measurement that is followed by a flow computation."""
    flow = parse_settings(FlowSettings, options)
    return replace(parse_measurement_request({**options, "voxel": flow.voxel}, accepted_names), flow=flow)


def parse_batch_request(options: Options) -> BatchRequest:
    """Parse a batch's options."""
    request = BatchRequest(parse_measurement_request(options, BATCH_OPTIONS), parse_settings(BatchSettings, options))
    return request.with_flow(parse_settings(FlowSettings, options))
