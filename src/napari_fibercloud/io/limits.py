"""Reads and writes a limits file: TOML with one table per key, each with `min`, `max` or both."""

import difflib
import math
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from ..core.errors import FibercloudError
from ..quality.limits import FRACTION_KEY_SUFFIXES, QUANTITY_LABELS, Limit, decode_limits
from .atomic import write_atomically
from .read_errors import translate_read_errors

MAX_FILE_BYTES = 1_000_000


def load_limits(path: Path | None, valid_keys: Collection[str] = QUANTITY_LABELS) -> dict[str, Limit]:
    """Return the limits in `path` by key, or none if `path` is None. Any key outside `valid_keys` is an error."""
    if path is None:
        return {}
    with translate_read_errors(path, "a limits file"):
        if path.is_dir() or path.stat().st_size > MAX_FILE_BYTES:
            raise FibercloudError(f"{path} is not a limits file: expected a TOML file of at most 1 MB.")
        content = path.read_bytes()
        # Windows PowerShell writes UTF-16. A comment may be in a legacy encoding.
        text = content.decode("utf-16" if content.startswith(b"\xff\xfe") else "utf-8-sig", errors="replace")
        try:
            tables = tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            raise FibercloudError(f"{path} is not valid TOML: {error}.") from None
        if not tables:
            raise FibercloudError(f"{path} has no limits: expected a table such as [{next(iter(valid_keys))}].")
        validate_limit_tables(tables, valid_keys, str(path))
    return decode_limits(tables)


def save_limits(tables: Mapping[str, Mapping[str, Any]], path: Path) -> None:
    """Write the `min` and `max` of each key in `tables`, as `validate_limit_tables` accepts them."""
    sections = (
        f"[{key}]\n" + "".join(f"{name} = {value!r}\n" for name, value in table.items())
        for key, table in tables.items()
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("\n".join(sections))


def validate_limit_tables(tables: Mapping[str, Any], valid_keys: Collection[str], location: str) -> None:
    """Raise `FibercloudError`, naming `location`, unless each of `tables` is a valid limit on one of `valid_keys`."""
    for key, table in tables.items():
        if error_message := _describe_table_error(key, table, valid_keys):
            raise FibercloudError(f"In {location}, {error_message}.")


def _describe_table_error(key: str, table: Any, valid_keys: Collection[str]) -> str | None:
    if key not in valid_keys:
        (suggestion,) = difflib.get_close_matches(key.lower(), list(valid_keys), n=1, cutoff=0)
        return f"{key!r} is not a quantity that can have a limit; the nearest key is {suggestion}"
    if not isinstance(table, dict) or not table:
        return f"[{key}] must be a table with min, max or both"
    for name, value in table.items():
        if name not in ("min", "max"):
            return f"[{key}] has the entry {name!r}: expected min or max"
        if type(value) not in (int, float) or not math.isfinite(value):
            return f"{name} of [{key}] is {value!r}: expected a finite number, without quotes or a unit"
        if key.endswith(FRACTION_KEY_SUFFIXES) and value > 1:
            return f"{name} of [{key}] is {value:g}: expected a fraction from 0 to 1, not a percentage"
    if table.get("min", -math.inf) > table.get("max", math.inf):
        return f"[{key}] has min = {table['min']}, which exceeds max = {table['max']}"
    return None
