"""Named calibrations and rigs, one JSON file each in the user's settings directory."""

import hashlib
import json
import os
from pathlib import Path

from platformdirs import user_config_path

from ..core.errors import FibercloudError
from ..core.schemas import PresetRecord, validate_record
from ..core.settings import CalibrationSettings, RigSettings
from .atomic import create_directory, write_atomically
from .read_errors import translate_read_errors, validate_format_version

PRESET_FORMAT_VERSION = 2  # adds the presets of rigs


def get_settings_directory() -> Path:
    """Return `FIBERCLOUD_HOME` if it is set, or else the user's configuration directory."""
    return Path(os.environ.get("FIBERCLOUD_HOME") or user_config_path("napari-fibercloud", appauthor=False))


def _get_preset_path(name: str) -> Path:
    return get_settings_directory() / "presets" / f"{hashlib.sha256(name.strip().encode()).hexdigest()[:16]}.json"


def save_preset(name: str, calibration: CalibrationSettings | RigSettings, *, overwrite: bool = False) -> None:
    """Store the non-default fields of `calibration` as the preset `name`."""
    values = calibration.model_dump(exclude_defaults=True)
    if not name.strip() or not values.keys() & {"pixel_size", "z_step", "grid", "pitch", "lens_pixels"}:
        raise FibercloudError("A preset needs a name, and a pixel size or a z step, or an array's grid or pitch.")
    path = _get_preset_path(name)
    if path.exists() and not overwrite:
        raise FibercloudError(f"There is already a preset named {name}; choose another name, or ask to overwrite it.")
    create_directory(path.parent)
    record: PresetRecord = {"format": PRESET_FORMAT_VERSION, "name": name.strip()}
    if isinstance(calibration, RigSettings):
        record["rig"] = values
    else:
        record["calibration"] = values
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(record, indent=2), encoding="utf-8")


def _read_preset(path: Path) -> tuple[str, CalibrationSettings | RigSettings]:
    with translate_read_errors(path, "a preset"):
        parsed_json = json.loads(path.read_text(encoding="utf-8-sig"))
        validate_format_version(path, parsed_json["format"], PRESET_FORMAT_VERSION)
        record = validate_record(PresetRecord, parsed_json)
        return record["name"], RigSettings(**record["rig"]) if "rig" in record else CalibrationSettings(
            **record["calibration"]
        )


def list_presets() -> dict[str, CalibrationSettings | RigSettings]:
    """Return all readable presets, sorted by name."""
    presets = {}
    for path in (get_settings_directory() / "presets").glob("[!.]*.json"):
        try:
            name, calibration = _read_preset(path)
        except FibercloudError:  # `load_preset` reports the error; it must not hide the other presets
            continue
        presets[name] = calibration
    return dict(sorted(presets.items()))


def _require_preset_path(name: str) -> Path:
    if not _get_preset_path(name).exists():
        raise FibercloudError(
            f"There is no preset named {name}; the saved ones are: {', '.join(list_presets()) or 'none'}."
        )
    return _get_preset_path(name)


def load_preset(name: str | None) -> CalibrationSettings | RigSettings | None:
    """Return the preset `name`, or None if `name` is None."""
    return None if name is None else _read_preset(_require_preset_path(name))[1]


def merge_preset[Preset: (CalibrationSettings, RigSettings)](
    preset: CalibrationSettings | RigSettings | None, overrides: Preset
) -> Preset:
    """Return `preset` updated with the explicitly set fields of `overrides`, or `overrides` if their types differ."""
    explicit_values = overrides.model_dump(exclude_unset=True, exclude_none=True)
    return preset.model_copy(update=explicit_values) if isinstance(preset, type(overrides)) else overrides


def remove_preset(name: str) -> None:
    """Delete the preset `name`."""
    _require_preset_path(name).unlink()
