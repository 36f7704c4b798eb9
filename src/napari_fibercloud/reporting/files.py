"""Writes the files of a report: HTML, workbook and overlay, and optionally PDF and SVG."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..core.settings import ReportSettings
from ..io.atomic import write_atomically
from ..io.workbooks import Sheet, save_workbook
from .document import STYLES, Document, Plot

if TYPE_CHECKING:
    from PIL.Image import Image

HTML_FILE_NAME, WORKBOOK_FILE_NAME, OVERLAY_FILE_NAME = REPORT_FILE_NAMES = "report.html", "results.xlsx", "overlay.png"
PDF_FILE_NAME, PLOT_FILE_PATTERN = "report.pdf", "plot_*.svg"


class Report(NamedTuple):
    """The content of all files of a report."""

    document: Document
    sheets: Mapping[str, Sheet]
    overlay: "Image | None"


def _get_plots_by_file_name(report: Report, settings: ReportSettings) -> dict[str, Plot]:
    plots = [block for block in report.document.blocks if isinstance(block, Plot) and settings.svg]
    return {PLOT_FILE_PATTERN.replace("*", plot.name): plot for plot in plots}


def list_optional_file_names(report: Report, settings: ReportSettings) -> list[str]:
    """Return the names of the files that `save_report` writes in addition to `REPORT_FILE_NAMES`."""
    return [*[PDF_FILE_NAME] * settings.pdf, *_get_plots_by_file_name(report, settings)]


def find_optional_file_names(directory: Path, settings: ReportSettings) -> list[str]:
    """Return the names of the files in `directory` that the optional formats of `settings` could replace."""
    patterns = [PDF_FILE_NAME] * settings.pdf + [PLOT_FILE_PATTERN] * settings.svg
    return [path.name for pattern in patterns for path in directory.glob(pattern)]


def remove_stale_files(directory: Path, previous_names: Collection[str], new_names: Collection[str]) -> None:
    """Delete the optional files of the previous report that the new one does not replace."""
    for file_name in find_optional_file_names(directory, ReportSettings(pdf=True, svg=True)):
        if file_name in previous_names and file_name not in new_names:
            (directory / file_name).unlink(missing_ok=True)


def save_report(report: Report, settings: ReportSettings, get_path: Callable[[str], Path]) -> None:
    """Write each file of `report` to the path that `get_path` returns for its name."""
    from .figures import render_svg
    from .html import save_html

    save_html(report.document, get_path(HTML_FILE_NAME))
    colors = {name: (style.color, style.background) for name, style in STYLES.items() if style.background}
    save_workbook(report.sheets, get_path(WORKBOOK_FILE_NAME), colors)
    if report.overlay is not None:
        with write_atomically(get_path(OVERLAY_FILE_NAME)) as temporary_path:
            report.overlay.save(temporary_path, "PNG", compress_level=1)
    if settings.pdf:
        from .pdf import save_pdf

        save_pdf(report.document, get_path(PDF_FILE_NAME))
    for file_name, plot in _get_plots_by_file_name(report, settings).items():
        with write_atomically(get_path(file_name)) as temporary_path:
            temporary_path.write_bytes(render_svg(plot))
