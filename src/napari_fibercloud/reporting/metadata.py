"""Describes a measurement's input, calibration and settings in words."""

from collections.abc import Mapping
from typing import Any

from ..core.measurement import Measurement
from ..core.settings import MeasurementSettings

LABELS = {
    "bins": "Binning (slices, rows, columns)",
    "choices": "Selection",
    "points": "Edge points",
    "check": "Check the acquisition",
    "align": "Correct drift",
    "level": "Correct flicker",
    "clean": "Remove static artifacts",
    **{name: field.title for name, field in MeasurementSettings.model_fields.items() if field.title},
}


def format_setting(value: Any) -> str:
    """Return `value` in words; None is empty."""
    if isinstance(value, Mapping):
        return ", ".join(f"{name.replace('_', ' ')} {format_setting(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(format_setting, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


def describe_settings(measurement: Measurement) -> list[tuple[str, str]]:
    """Return the label and the text of each item of calibration, provenance and settings that is set."""
    fibers = measurement.fibers
    provenance = {name: value for name, value in fibers.provenance.items() if name != "edits"}
    reconstruction_settings = provenance.pop("settings", {})
    values: dict[str, Any] = {"calibration": fibers.geometry, "size (slices, rows, columns)": fibers.extent}
    values |= {**reconstruction_settings, **provenance, **dict(measurement.settings)}
    values |= {"objective": measurement.objective and f"the {measurement.objective} slice"}
    return [
        (LABELS.get(name, name.replace("_", " ").capitalize()), text)
        for name, value in values.items()
        if (text := format_setting(value))
    ]
