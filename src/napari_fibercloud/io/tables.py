"""Writes CSV tables and JSON summaries."""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .atomic import write_atomically

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def save_json(record: Mapping[str, Any], path: Path) -> None:
    """Write `record` as ASCII JSON; NaN and infinity are errors."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(record, indent=1, allow_nan=False), encoding="ascii")


def save_table(
    header: Sequence[str], rows: Iterable[Sequence[Any]], path: Path, *, has_user_text: bool = False
) -> None:
    """Write a CSV, escaping text that a spreadsheet would evaluate. `has_user_text` adds a UTF-8 byte order mark."""

    def format_cell(value: Any) -> Any:
        if isinstance(value, str):
            return "'" * value.lstrip().startswith(FORMULA_PREFIXES) + value
        return f"{value:.6g}" if isinstance(value, float) else value

    with (
        write_atomically(path) as temporary_path,
        temporary_path.open(
            "w", encoding="utf-8-sig" if has_user_text else "utf-8", errors="replace", newline=""
        ) as file,
    ):
        csv.writer(file).writerows([header, *([format_cell(value) for value in row] for row in rows)])
