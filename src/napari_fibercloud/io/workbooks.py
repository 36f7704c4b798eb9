"""Writes Excel workbooks."""

import io
import math
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from ..core.formatting import MAX_DECIMAL_COUNT, count_decimals, replace_unprintable
from .atomic import write_atomically

MIN_COLUMN_WIDTH, MAX_COLUMN_WIDTH = 11, 60  # characters; longer text wraps
DISPLAYED_DIGIT_COUNT = 4
MAX_PRINTED_COLUMN_COUNT = 12  # per page

type Sheet = tuple[Sequence[str], Sequence[Sequence[Any]]]  # the header, and rows of text, numbers or None


def _choose_number_format(value: float) -> str:
    if not math.isfinite(value) or value == int(value):
        return "0"
    decimal_count = count_decimals(value, DISPLAYED_DIGIT_COUNT)
    return "0.000E+00" if decimal_count > MAX_DECIMAL_COUNT else f"0.{'0' * decimal_count}".rstrip(".")


def save_workbook(sheets: Mapping[str, Sheet], path: Path, colors_by_text: Mapping[str, tuple[str, str]]) -> None:
    """Write the `sheets` that have rows. Text is never converted to a formula, a link or a number.

    A cell whose text is in `colors_by_text` gets that (font, background) color. Only the display of numbers is rounded.
    """
    import xlsxwriter

    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"in_memory": True, "nan_inf_to_errors": True}) as workbook:

        @cache
        def get_format(**properties: Any) -> Any:
            return workbook.add_format({"valign": "top", "align": "left", "indent": 1} | properties)

        for title, (header, rows) in sheets.items():
            if not rows:
                continue
            worksheet, widths = workbook.add_worksheet(title), [MIN_COLUMN_WIDTH] * len(header)
            for row_index, row in enumerate([header, *rows]):
                for column_index, value in enumerate(row):
                    if value and isinstance(value, str):
                        style: dict[str, Any] = {"text_wrap": len(value) > MAX_COLUMN_WIDTH}
                        if not row_index:
                            style |= {"bold": True, "bottom": 1}
                        elif colors := colors_by_text.get(value):
                            style |= {"bold": True, "font_color": colors[0], "bg_color": colors[1]}
                        worksheet.write_string(row_index, column_index, replace_unprintable(value), get_format(**style))
                        widths[column_index] = max(widths[column_index], min(len(value), MAX_COLUMN_WIDTH) + 4)
                    elif isinstance(value, int | float):
                        cell_format = get_format(num_format=_choose_number_format(value))
                        worksheet.write_number(row_index, column_index, value, cell_format)
            for column_index, width in enumerate(widths):
                worksheet.set_column(column_index, column_index, width)
            worksheet.freeze_panes(1, 0)
            worksheet.repeat_rows(0)
            worksheet.set_header("&C&A")
            worksheet.set_landscape()
            worksheet.fit_to_pages(math.ceil(len(header) / MAX_PRINTED_COLUMN_COUNT), 0)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(buffer.getvalue())
