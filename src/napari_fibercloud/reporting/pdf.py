"""Lays out a `Document` on A4 pages. Lengths are in points, and y runs down the page."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Rectangle
from matplotlib.textpath import text_to_path

from ..core.formatting import replace_unprintable
from ..io.atomic import write_atomically
from .document import FOOTER_TEXT, STYLES, Block, Document, Heading, Paragraph, Plot, RasterImage, Table
from .figures import RASTER_DPI, use_report_style

POINTS_PER_INCH = 72
PAGE_WIDTH, PAGE_HEIGHT, MARGIN = 595, 842, 48
TEXT_WIDTH, TEXT_BOTTOM = PAGE_WIDTH - 2 * MARGIN, PAGE_HEIGHT - MARGIN
TITLE_FONT_SIZE, HEADING_FONT_SIZE, BODY_FONT_SIZE, SMALL_FONT_SIZE = 15, 11.5, 9, 7.5
LINE_SPACING, CELL_PADDING, BLOCK_SPACING = 1.3, 3, 5
MAX_SMALL_FONT_COLUMN_COUNT = 3  # a table with more columns uses `SMALL_FONT_SIZE`
MIN_SECTION_HEIGHT = 90  # below a heading
MIN_IMAGE_HEIGHT, CAPTION_HEIGHT = 220, 42  # an image shrinks to this height to stay on its page
RULE_COLOR = "#d5dbe3"


class _PageWriter:
    """Draws blocks from top to bottom, and saves each page when it is full."""

    def __init__(self, pages: PdfPages) -> None:
        self._pages, self._figure, self._y = pages, self._create_figure(), float(MARGIN)
        self._plot_row = (0.0, 0.0)  # the top and the right end of the last row of plots
        self._get_advance = cache(self._measure_advance)

    @staticmethod
    def _create_figure() -> Figure:
        return Figure((PAGE_WIDTH / POINTS_PER_INCH, PAGE_HEIGHT / POINTS_PER_INCH))

    @staticmethod
    def _measure_advance(character: str, is_bold: bool) -> float:
        """Return the advance of `character` at a font size of 1."""
        font = FontProperties(size=1, weight="bold" if is_bold else "normal")
        with_character, without_character = (
            text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] for text in (f"|{character}|", "||")
        )
        return with_character - without_character

    def _measure_width(self, text: str, cell: Paragraph, font_size: float) -> float:
        return font_size * sum(self._get_advance(character, STYLES[cell.style].is_bold) for character in text)

    def _wrap_text(self, cell: Paragraph, width: float, font_size: float) -> list[str]:
        """Break at spaces, and within a word that is wider than `width`."""
        lines = []
        for source_line in replace_unprintable(cell.text).split("\n"):
            line, line_width = "", 0.0
            for word in re.findall(r" ?[^ ]+", source_line):
                for part in [word] if self._measure_width(word, cell, font_size) <= width else word:
                    if line and line_width + self._measure_width(part, cell, font_size) > width:
                        lines.append(line)
                        line, line_width, part = "", 0.0, part.lstrip()
                    line, line_width = line + part, line_width + self._measure_width(part, cell, font_size)
            lines.append(line)
        return lines

    def _draw_rectangle(self, x: float, y: float, width: float, height: float, color: str) -> None:
        corner = x / PAGE_WIDTH, 1 - y / PAGE_HEIGHT
        self._figure.add_artist(Rectangle(corner, width / PAGE_WIDTH, -height / PAGE_HEIGHT, facecolor=color, lw=0))

    def _draw_lines(self, lines: Sequence[str], x: float, y: float, style_name: str, font_size: float) -> None:
        color, _, is_bold = STYLES[style_name]
        for index, line in enumerate(lines):
            baseline = y + font_size * (1 + index * LINE_SPACING)
            position = x / PAGE_WIDTH, 1 - baseline / PAGE_HEIGHT
            self._figure.text(*position, line, size=font_size, color=color, weight="bold" if is_bold else "normal")

    def save_page(self) -> None:
        """Save the current page with its footer, and start the next."""
        footer = f"Page {self._pages.get_pagecount() + 1}. {FOOTER_TEXT}"
        self._draw_lines([footer], MARGIN + CELL_PADDING, TEXT_BOTTOM + 2 * BLOCK_SPACING, "quiet", SMALL_FONT_SIZE)
        self._pages.savefig(self._figure, dpi=RASTER_DPI)
        self._figure, self._y = self._create_figure(), MARGIN

    def _reserve_height(self, height: float) -> bool:
        """Start a new page unless `height` fits on this one, and return whether one was started."""
        if is_full := self._y + height > TEXT_BOTTOM and self._y > MARGIN:
            self.save_page()
        return is_full

    def write_row(
        self, cells: Sequence[Paragraph], widths: Sequence[float], font_size: float, header: Sequence[Paragraph] = ()
    ) -> None:
        """Draw `cells` side by side. If they start a new page, draw `header` first."""
        columns = [
            self._wrap_text(cell, width - 2 * CELL_PADDING, font_size)
            for cell, width in zip(cells, widths, strict=True)
        ]
        height = max(map(len, columns)) * font_size * LINE_SPACING + 2 * CELL_PADDING
        if self._reserve_height(height) and header:
            self.write_row(header, widths, font_size)
        if header:
            self._draw_rectangle(MARGIN, self._y, TEXT_WIDTH, 0.5, RULE_COLOR)
        for index, (cell, lines) in enumerate(zip(cells, columns, strict=True)):
            x = MARGIN + sum(widths[:index])
            if background := STYLES[cell.style].background:
                self._draw_rectangle(x, self._y, widths[index], height, background)
            self._draw_lines(lines, x + CELL_PADDING, self._y + CELL_PADDING, cell.style, font_size)
        self._y += height

    def _write_table(self, table: Table) -> None:
        header, *rows = cells = table.cells
        font_size = BODY_FONT_SIZE if len(header) <= MAX_SMALL_FONT_COLUMN_COUNT else SMALL_FONT_SIZE
        # A title may wrap at any space.
        parts = [[(cell, cell.text.split(" " if row is header else "\n")) for cell in row] for row in cells]
        cell_widths = [
            [max(self._measure_width(line, cell, font_size) for line in lines) for cell, lines in row] for row in parts
        ]
        widths = _fit_column_widths(np.max(cell_widths, axis=0) + 3 * CELL_PADDING)
        self._reserve_height(MIN_SECTION_HEIGHT / 2)
        self.write_row(header, widths, font_size)
        for row in rows:
            self.write_row(row, widths, font_size, header)

    def _write_image(self, block: RasterImage) -> None:
        natural_height = TEXT_WIDTH * block.image.height / block.image.width
        self._reserve_height(min(natural_height, MIN_IMAGE_HEIGHT) + CAPTION_HEIGHT)
        height = min(natural_height, TEXT_BOTTOM - self._y - CAPTION_HEIGHT)
        self._y += height
        box = MARGIN / PAGE_WIDTH, 1 - self._y / PAGE_HEIGHT, TEXT_WIDTH / PAGE_WIDTH, height / PAGE_HEIGHT
        self._figure.add_axes(box, frameon=False, xticks=[], yticks=[]).imshow(block.image, interpolation="none")
        self.write_row([Paragraph(block.caption, "quiet")], [TEXT_WIDTH], SMALL_FONT_SIZE)

    def _write_plot(self, plot: Plot, follows_plot: bool) -> None:
        width, height = (side * POINTS_PER_INCH for side in plot.size_inches)
        top, left = self._plot_row
        if not follows_plot or left + width > MARGIN + TEXT_WIDTH or top + height + CAPTION_HEIGHT > TEXT_BOTTOM:
            self._reserve_height(height + CAPTION_HEIGHT)
            top, left = self._y, MARGIN
        columns, rows = (left, width, PAGE_WIDTH - left - width), (top, height, PAGE_HEIGHT - top - height)
        grid = self._figure.add_gridspec(3, 3, width_ratios=columns, height_ratios=rows)
        plot.draw(self._figure.add_subfigure(grid[1, 1], frameon=False))
        lines = self._wrap_text(Paragraph(plot.caption), width - 2 * CELL_PADDING, SMALL_FONT_SIZE)
        self._draw_lines(lines, left + CELL_PADDING, top + height, "quiet", SMALL_FONT_SIZE)
        self._y = max(self._y, top + height + len(lines) * SMALL_FONT_SIZE * LINE_SPACING)
        self._plot_row = top, left + width

    def write_blocks(self, blocks: Sequence[Block]) -> None:
        """Draw `blocks` in order."""
        for index, block in enumerate(blocks):
            self._y += BLOCK_SPACING
            match block:
                case Heading():
                    plots = [plot for plot in blocks[index + 1 : index + 2] if isinstance(plot, Plot)]
                    plot_height = sum(plot.size_inches[1] * POINTS_PER_INCH for plot in plots)
                    self._y += BLOCK_SPACING
                    self._reserve_height(MIN_SECTION_HEIGHT + plot_height)
                    self.write_row([Paragraph(block.text, "strong")], [TEXT_WIDTH], HEADING_FONT_SIZE)
                case Paragraph():
                    self.write_row([block], [TEXT_WIDTH], SMALL_FONT_SIZE if block.style == "quiet" else BODY_FONT_SIZE)
                case Table():
                    self._write_table(block)
                case RasterImage():
                    self._write_image(block)
                case Plot():
                    self._write_plot(block, index > 0 and isinstance(blocks[index - 1], Plot))


def _fit_column_widths(natural_widths: np.ndarray) -> list[float]:
    """Return widths that sum to `TEXT_WIDTH`. Only the widest columns shrink, to one common width."""
    ascending = np.sort(natural_widths)
    max_width = ((TEXT_WIDTH - ascending.cumsum() + ascending) / np.arange(len(ascending), 0, -1)).max()
    widths = natural_widths.clip(max=max_width)
    return (widths * TEXT_WIDTH / widths.sum()).tolist()


def _collect_text(document: Document) -> str:
    """Return the text of `document`. Any name in a plot is also in a table."""
    texts = [document.title, *(block.text for block in document.blocks if isinstance(block, Heading | Paragraph))]
    tables = [block for block in document.blocks if isinstance(block, Table)]
    return "".join([*texts, *(cell.text for table in tables for row in table.cells for cell in row)])


def save_pdf(document: Document, path: Path) -> None:
    """Write `document` to `path`, with embedded fonts and searchable text."""
    metadata = {"Title": replace_unprintable(document.title), "Creator": "napari-fibercloud"}
    with (
        write_atomically(path) as temporary_path,
        use_report_style(_collect_text(document)),
        PdfPages(temporary_path, metadata=metadata) as pages,
    ):
        writer = _PageWriter(pages)
        writer.write_row([Paragraph(document.title, "strong")], [TEXT_WIDTH], TITLE_FONT_SIZE)
        writer.write_blocks(document.blocks)
        writer.save_page()
