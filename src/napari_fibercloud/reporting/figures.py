"""Renders a report's plots with matplotlib."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from .document import Plot
from .fonts import find_font_families

RASTER_DPI = 150  # of the parts of a vector plot that are rasterized


@contextmanager
def use_report_style(text: str = "") -> Iterator[None]:
    """Draw all strings literally, in fonts that cover the characters of `text`. SVG text stays text."""
    parameters: dict[Any, Any] = {"font.family": [*find_font_families(text), "sans-serif"], "font.size": 8.5}
    parameters |= {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none", "svg.hashsalt": "report"}
    with matplotlib.rc_context(parameters), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # a placeholder is drawn
        yield


def render_png(plot: Plot) -> bytes:
    """Return `plot` as a PNG file, for a dock."""
    buffer = io.BytesIO()
    with use_report_style():
        figure = Figure(plot.size_inches)
        plot.draw(figure)
        figure.savefig(buffer, format="png", dpi=RASTER_DPI)
    return buffer.getvalue()


def render_svg(plot: Plot) -> bytes:
    """Return `plot` as an SVG file."""
    buffer = io.BytesIO()
    with use_report_style():
        figure = Figure(plot.size_inches)
        plot.draw(figure)
        figure.savefig(buffer, format="svg", dpi=RASTER_DPI, metadata={"Date": None, "Title": plot.caption})
    return buffer.getvalue()
