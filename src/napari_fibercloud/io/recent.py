"""The recently used observer, dataset, models, project and batch. They are defaults: I/O errors are ignored."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Unpack

from ..core.errors import FibercloudError
from ..core.schemas import RecentRecord, validate_record
from .atomic import create_directory, write_atomically
from .presets import get_settings_directory

RECENT_FORMAT_VERSION = 1
MAX_RECENT_MODEL_COUNT = 12


def load_recent() -> RecentRecord:
    """Return the stored record, or an empty one if it is unreadable."""
    with suppress(OSError, ValueError, TypeError):
        return validate_record(RecentRecord, json.loads((get_settings_directory() / "recent.json").read_bytes()))
    return {}


def save_recent(**values: Unpack[RecentRecord]) -> None:
    """Store `values`, and preserve the other keys."""
    record = load_recent() | values
    record["format"] = RECENT_FORMAT_VERSION
    with suppress(FibercloudError):
        create_directory(get_settings_directory())
        with write_atomically(get_settings_directory() / "recent.json") as temporary_path:
            temporary_path.write_text(json.dumps(record))


def list_recent_models() -> list[Path]:
    """Return the paths of the recent models that still exist, most recent first."""
    return [Path(name) for name in load_recent().get("models", ()) if Path(name).is_file()]


def add_recent_model(path: Path) -> None:
    """Move `path` to the front of the recent models."""
    save_recent(models=list(dict.fromkeys(map(str, [path.resolve(), *list_recent_models()])))[:MAX_RECENT_MODEL_COUNT])
