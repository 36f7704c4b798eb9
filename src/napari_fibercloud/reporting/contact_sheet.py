"""Arranges the overlays of a batch's fields in one image."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from ..core.formatting import replace_unprintable
from .figures import use_report_style

MIN_SHEET_WIDTH_PX, MAX_SHEET_WIDTH_PX, TILE_WIDTH_PX = 1024, 3072, 680
# Relative to the width of a tile.
IMAGE_WIDTH, IMAGE_HEIGHT, CAPTION_HEIGHT, FONT_SIZE = 0.97, 0.78, 0.08, 0.038
MAX_CAPTION_LENGTH = 42  # characters
CONTACT_SHEET_CAPTION = (
    "Each whole field with the outlines of its fibers. The fields' own files have them in full size."
)


def shorten_name(name: str, max_length: int) -> str:
    """Return `name` on one line, with an ellipsis for its middle if it exceeds `max_length` characters."""
    name = replace_unprintable(name).replace("\n", " ")
    return name if len(name) <= max_length else f"{name[: max_length // 2]}…{name[1 - max_length // 2 :]}"


def render_contact_sheet(overlay_paths: Sequence[tuple[str, Path | None]]) -> Image.Image:
    """Return a grid of the images in `overlay_paths`, each below its caption. A missing image leaves a gap."""
    column_count = math.ceil(math.sqrt(len(overlay_paths)))
    tile_width = int(np.clip(column_count * TILE_WIDTH_PX, MIN_SHEET_WIDTH_PX, MAX_SHEET_WIDTH_PX)) // column_count
    tile_height = round(tile_width * (IMAGE_HEIGHT + CAPTION_HEIGHT))
    width, height = tile_width * column_count, tile_height * math.ceil(len(overlay_paths) / column_count)
    corners = [
        (index % column_count * tile_width, index // column_count * tile_height + round(CAPTION_HEIGHT * tile_width))
        for index in range(len(overlay_paths))
    ]
    with use_report_style("".join(caption for caption, _ in overlay_paths)):  # Pillow has no font fallback
        figure = Figure((width / 72, height / 72), dpi=72)
        for (x, y), (caption, _) in zip(corners, overlay_paths, strict=True):
            text = shorten_name(caption, MAX_CAPTION_LENGTH)
            figure.text(x / width, 1 - y / height, text, size=FONT_SIZE * tile_width, va="bottom")
        pixels, size = FigureCanvasAgg(figure).print_to_buffer()
    sheet = Image.frombytes("RGBA", size, pixels).convert("RGB")
    image_size = round(IMAGE_WIDTH * tile_width), round(IMAGE_HEIGHT * tile_width)
    for corner, (_, path) in zip(corners, overlay_paths, strict=True):
        if path:
            with suppress(OSError), Image.open(path) as image:
                image.thumbnail(image_size)
                sheet.paste(image, corner)
    return sheet
