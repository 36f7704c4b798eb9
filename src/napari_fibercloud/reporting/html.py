"""Lays out a `Document` as one self-contained HTML page."""

import base64
import io
from functools import cache
from pathlib import Path

import jinja2

from ..core.formatting import replace_unprintable
from ..io.atomic import write_atomically
from .document import FOOTER_TEXT, STYLES, Document, Plot, RasterImage
from .figures import render_svg

JPEG_QUALITY = 88


def _encode_data_uri(block: RasterImage | Plot) -> str:
    if isinstance(block, Plot):
        return "data:image/svg+xml;base64," + base64.b64encode(render_svg(block)).decode()
    buffer = io.BytesIO()
    block.image.save(buffer, "JPEG", quality=JPEG_QUALITY, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


@cache
def _get_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,  # a renamed attribute raises instead of rendering as an empty cell
    )
    environment.filters["encode_data_uri"] = _encode_data_uri
    return environment.get_template("report.html")


def save_html(document: Document, path: Path) -> None:
    """Write `document` to `path`."""
    blocks = [(type(block).__name__, block) for block in document.blocks]
    page = _get_template().render(title=document.title, blocks=blocks, styles=STYLES, footer=FOOTER_TEXT)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(replace_unprintable(page), encoding="utf-8")
