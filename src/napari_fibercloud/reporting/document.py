"""The content of a report, which `html.save_html` and `pdf.save_pdf` lay out. All strings are plain text."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from matplotlib.figure import FigureBase
    from PIL.Image import Image

PLOT_SIZE_INCHES = (3.4, 2.6)  # two fit the width of a page
FOOTER_TEXT = "The accuracy of these methods has been measured on simulated webs only."


class Style(NamedTuple):
    """The colors and weight of a paragraph or a cell. The colors are distinct in all common color-vision defects."""

    color: str = "#1c2430"
    background: str | None = None
    is_bold: bool = False


POSITIVE_STYLE = Style("#003f66", "#d9ecf9", is_bold=True)
WARNING_STYLE = Style("#4d3600", "#ffeeb8", is_bold=True)
NEGATIVE_STYLE = Style("#ffffff", "#a63d00", is_bold=True)
# By style name. Each verdict and each status of a limit is one.
STYLES = {
    "plain": Style(),
    "strong": Style(is_bold=True),
    "quiet": Style("#5b6675"),
    "note": Style(background="#fff5dc"),
    **dict.fromkeys(("good", "pass"), POSITIVE_STYLE),
    **dict.fromkeys(("doubtful", "inconclusive"), WARNING_STYLE),
    **dict.fromkeys(("invalid", "fail"), NEGATIVE_STYLE),
}


class Heading(NamedTuple):
    """The title of a section."""

    text: str


class Paragraph(NamedTuple):
    """A paragraph, or a cell of a `Table`. Only HTML shows a cell's `link`, a path relative to the report."""

    text: str
    style: str = "plain"
    link: str | None = None


class Table(NamedTuple):
    """Rows of text, each as long as `header`."""

    header: Sequence[str]
    rows: Sequence[Sequence[str | Paragraph]]

    @property
    def cells(self) -> list[list[Paragraph]]:
        """The header and the rows, as paragraphs."""
        rows = [[Paragraph(cell) if isinstance(cell, str) else cell for cell in row] for row in self.rows]
        return [[Paragraph(title, "strong") for title in self.header], *rows]


class RasterImage(NamedTuple):
    """A raster image as wide as the page."""

    image: "Image"
    caption: str


class Plot(NamedTuple):
    """A vector plot. `draw` receives an empty figure of `size_inches`; `name` is part of its file name."""

    name: str
    caption: str
    draw: "Callable[[FigureBase], None]"
    size_inches: tuple[float, float] = PLOT_SIZE_INCHES


type Block = Heading | Paragraph | Table | RasterImage | Plot


class Document(NamedTuple):
    """A report."""

    title: str
    blocks: Sequence[Block]
