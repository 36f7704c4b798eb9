"""Decides which stored results a resumed batch reuses."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..core.errors import FibercloudError
from ..core.requests import MeasurementRequest
from ..core.schemas import BatchStateRecord
from ..io.batch_inputs import FIELDS_DIRECTORY_NAME, FieldOfView
from ..io.read_errors import translate_read_errors
from .measure import load_summary

# The latest release that changed measured values. A batch measures results with another value again, so that a
# comparison never mixes methods. Set it to the new version when the model, tracing or measurement changes results.
RESULTS_VERSION = "0.4.0"

# Release 0.3.0 hashed its version and all of these settings, in this order, and stored no `results_version`.
DEFAULT_SETTINGS_0_3_0: tuple[dict[str, Any], ...] = (
    {"pixel_size": None, "z_step": None, "flip_z": False, "sample_index": None, "immersion_index": 1.0},
    {"method": "auto", "threshold": None, "depth_rule": "profile"}
    | {"align": True, "level": True, "clean": True, "binning": None, "z_binning": None},
    {"machine_direction": None, "density": None, "objective": "auto", "region": None},
    {"stl": False, "labels": False, "voxel": None},
)


class SettingsDigests(NamedTuple):
    """The hashes of one request's settings and model."""

    current: str
    release_0_3_0: str


def compute_settings_digests(request: MeasurementRequest) -> SettingsDigests:
    """Hash the model and the non-default settings. Settings that a later release adds leave the digest unchanged."""
    model_bytes = b""
    if model_path := request.reconstruction.model:
        with translate_read_errors(model_path):
            model_bytes = model_path.read_bytes()
    values = [
        settings.model_dump(mode="json", exclude={"device", "model"}, exclude_defaults=True)
        for settings in (request.input.calibration, request.reconstruction, request.measurement, request.solids)
    ]
    values_0_3_0 = [defaults | changed for defaults, changed in zip(DEFAULT_SETTINGS_0_3_0, values, strict=True)]
    texts = json.dumps(values, sort_keys=True), json.dumps(["0.3.0", *values_0_3_0])
    return SettingsDigests(*(hashlib.sha256(text.encode() + model_bytes).hexdigest()[:16] for text in texts))


def encode_batch_state(field: FieldOfView, settings_digest: str, content_digest: str) -> BatchStateRecord:
    """Return the record that identifies the input files, the settings and the release of `field`'s result."""
    return {
        "recipe": settings_digest,
        "results_version": RESULTS_VERSION,
        "files": content_digest,
        "channel": field.selection.channel,
        "time": field.selection.time,
        "position": field.selection.position,
        "time_as_z": field.selection.time_as_z,
    }


def load_batch_states(output_directory: Path) -> dict[str, Mapping[str, Any]]:
    """Return the stored state of each complete result, by `FieldOfView.relative_directory`."""
    return {
        f"{FIELDS_DIRECTORY_NAME}/{directory.name}": state if isinstance(state := summary.get("batch"), dict) else {}
        for directory in (output_directory / FIELDS_DIRECTORY_NAME).iterdir()
        if (summary := load_summary(directory))
    }


def validate_stored_settings(
    stored_states: Mapping[str, Mapping[str, Any]],
    fields: list[FieldOfView],
    digests: SettingsDigests,
    output_directory: Path,
) -> None:
    """Raise `FibercloudError` if a result of `fields` has other settings or, if they have none, every stored one."""
    selection = fields[0].selection
    is_compatible = {
        relative_directory: state.get("recipe") in digests
        and (state.get("channel"), state.get("time_as_z")) == (selection.channel, selection.time_as_z)
        for relative_directory, state in stored_states.items()
    }
    has_conflict = not all(is_compatible.get(field.relative_directory, True) for field in fields)
    if has_conflict or (is_compatible and not any(is_compatible.values())):
        raise FibercloudError(
            f"{output_directory} holds results of other settings; choose another, or ask to overwrite it."
        )
