"""Draws the traced fibers on the micrograph of the whole field."""

import math
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..core.cloud import YX_COLUMNS, Z_COLUMN
from ..core.fibers import RADIUS_COLUMN, SUPPORT_COLUMN, Fibers
from ..core.field_box import compute_field_box
from ..core.geometry import UNIT_LABELS
from ..core.measurement import Measurement
from ..core.micrograph import MAX_MICROGRAPH_SIDE_PX
from .fonts import DEFAULT_FONT_PATH
from .labels import iter_label_centers

MIN_OVERLAY_SIDE_PX = 1024  # of the longer side; the sizes below are for an overlay of this size
LINE_WIDTH_PX, FONT_SIZE_PX, FOOTER_HEIGHT_PX, FOOTER_MARGIN_PX = 2, 15, 44, 14
SUPERSAMPLING = 2  # Pillow draws lines without antialiasing
MAX_SCALE_BAR_PX = 160
# By legend label, from the Okabe-Ito palette. Fibers, untraced edges and excluded area are as in the Review dock.
COLORS = {
    "seen": "#56b4e9",
    "bridged": "#f0e442",
    "untraced edge": "#e69f00",
    "bond": "#009e73",
    "excluded": "#cc79a7",
    "region": "#d55e00",
}
PLAIN_GRAY_LEVEL, MAX_EXCLUDED_OPACITY = 60, 0.55
OVERLAY_CAPTION = "The whole field, with the outline of each measured fiber and its number in fibers.csv."


def compute_display_box(fibers: Fibers) -> np.ndarray:
    """Return the corners (2, 3), as (z, y, x) indices, of the field; if that is unknown, of the fibers."""
    if (field_box := compute_field_box(fibers.extent)) is not None:
        return field_box
    samples = fibers.samples if fibers else np.ones((1, RADIUS_COLUMN + 1))
    margin = 2 * samples[:, RADIUS_COLUMN].max()
    return np.array([samples[:, :3].min(axis=0) - margin, samples[:, :3].max(axis=0) + margin])


def _create_background(measurement: Measurement, size: tuple[int, int]) -> Image.Image:
    """Return the micrograph or a plain gray, of `size` (width, height), tinted where it was not observed."""
    fibers, gray_image = measurement.traced, Image.new("L", size, PLAIN_GRAY_LEVEL)
    if (micrograph := fibers.micrograph) and fibers.extent:
        pixels = np.pad(micrograph.pixels, [(0, 1)] * 2, "edge")  # binning dropped an incomplete block
        bottom, right = np.minimum(np.divide(fibers.extent[1:], micrograph.binning), pixels.shape)
        gray_image = Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC, (0, 0, right, bottom))
    image = gray_image.convert("RGB")
    if fibers.valid_area:
        z_slices = fibers.samples[:, Z_COLUMN] if fibers else np.zeros(1)
        opacity = MAX_EXCLUDED_OPACITY * (1 - fibers.valid_area.compute_valid_fraction(z_slices.min(), z_slices.max()))
        image.paste(COLORS["excluded"], mask=Image.fromarray((255 * opacity).astype(np.uint8)).resize(size))
    return image


def _iter_outline_parts(line: np.ndarray, diameter: float, spacing: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the legend label and the (row, column) vertices of each part of a fiber's two edges.

    `diameter`, the reported mean, is in the unit of the (y, x) `spacing`.
    """
    tangents = np.gradient(line[:, YX_COLUMNS] * spacing, axis=0)
    normals = tangents[:, ::-1] * [1, -1] / np.hypot(*tangents.T).clip(min=1e-9)[:, None]
    offsets = normals * (diameter / 2 * line[:, RADIUS_COLUMN, None] / line[:, RADIUS_COLUMN].mean()) / spacing
    is_seen = line[:, SUPPORT_COLUMN] > 0
    starts = np.flatnonzero(np.diff(is_seen, prepend=~is_seen[0]))
    for edge in (line[:, YX_COLUMNS] + offsets, line[:, YX_COLUMNS] - offsets):
        for start, stop in zip(starts, [*starts[1:], len(line)], strict=True):
            yield "seen" if is_seen[start] else "bridged", edge[start : stop + 1]


def _iter_polylines(measurement: Measurement) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the legend label and the (row, column) vertices of each bond, fiber edge and region."""
    fibers, region = measurement.fibers, measurement.settings.region
    for bond in fibers.bonds:
        yield "bond", np.vstack([bond.outline, bond.outline[:1]])
    for line, diameter in zip(
        fibers.lines.values(), measurement.table.get(f"diameter_{measurement.unit}", ()), strict=True
    ):
        yield from _iter_outline_parts(line, diameter, fibers.geometry.scale[1:])
    if region and (box := compute_field_box(fibers.extent, region)) is not None:
        yield "region", np.column_stack([box[[0, 0, 1, 1, 0], 1], box[[0, 1, 1, 0, 0], 2]])


def _draw_fiber_numbers(image: Image.Image, lines: dict[int, np.ndarray], font: ImageFont.FreeTypeFont) -> None:
    """Number each of `lines`, (x, y) in `image`, longest first. A number that would overlap another is omitted."""
    draw, fiber_ids = ImageDraw.Draw(image), sorted(lines, key=lambda fiber_id: -len(lines[fiber_id]))
    sizes = np.array([[font.getlength(str(fiber_id)) + 4, font.size] for fiber_id in fiber_ids])
    centers = iter_label_centers(
        zip(map(lines.__getitem__, fiber_ids), sizes, strict=True), np.outer([0, 1], image.size)
    )
    for fiber_id, size, center in zip(fiber_ids, sizes, centers, strict=True):
        if center is not None:
            draw.rectangle([*(center - size / 2), *(center + size / 2)], "black")
            draw.text(tuple(center), str(fiber_id), "white", font, "mm")


def compute_scale_bar_length(max_length: float) -> float:
    """Return the largest of 1, 2 or 5 times a power of ten that does not exceed `max_length`."""
    decade = 10.0 ** math.floor(math.log10(max_length))
    return max(factor * decade for factor in (0.5, 1, 2, 5) if factor * decade <= max_length)


def _append_footer(
    image: Image.Image, pixels_per_unit: float, unit: str, labels: list[str], font: ImageFont.FreeTypeFont
) -> Image.Image:
    """Return `image` above a strip with the scale bar and the legend, so that these hide none of the field."""
    zoom = font.size / FONT_SIZE_PX
    margin, y = FOOTER_MARGIN_PX * zoom, image.height + FOOTER_HEIGHT_PX * zoom / 2
    size = max(image.width, round(MIN_OVERLAY_SIDE_PX * zoom)), image.height + round(FOOTER_HEIGHT_PX * zoom)
    canvas = Image.new("RGB", size, "white")
    canvas.paste(image, ((canvas.width - image.width) // 2, 0))
    draw, bar_length = ImageDraw.Draw(canvas), compute_scale_bar_length(MAX_SCALE_BAR_PX * zoom / pixels_per_unit)
    entries = [(f"{bar_length:g} {unit}", "black", round(bar_length * pixels_per_unit))]
    x = round(margin)
    for text, color, width in [*entries, *((label, COLORS[label], round(margin)) for label in labels)]:
        draw.rectangle((x, y - 3 * zoom, x + width - 1, y + 3 * zoom), color)
        draw.text((x + width + margin / 2, y), text, "black", font, "lm")
        x += round(width + font.getlength(text) + 2 * margin)
    return canvas


def render_overlay(measurement: Measurement) -> Image.Image:
    """Return the whole field in RGB with the fibers' outlines and numbers, above a scale bar and a legend."""
    fibers, box = measurement.fibers, compute_display_box(measurement.traced)[:, YX_COLUMNS]
    spans = np.ptp(box, axis=0)
    lengths = spans * fibers.geometry.scale[1:]
    long_side_px = np.clip(spans.max(), MIN_OVERLAY_SIDE_PX, MAX_MICROGRAPH_SIDE_PX)
    height, width = np.rint(lengths * long_side_px / lengths.max()).clip(min=1).astype(int).tolist()
    zoom = long_side_px / MIN_OVERLAY_SIDE_PX

    def to_xy(yx: np.ndarray) -> np.ndarray:
        return ((yx - box[0]) / spans)[:, ::-1] * (width, height)

    canvas = _create_background(measurement, (width, height))
    canvas = canvas.resize((width * SUPERSAMPLING, height * SUPERSAMPLING), Image.Resampling.NEAREST)
    draw, line_width = ImageDraw.Draw(canvas), round(LINE_WIDTH_PX * zoom * SUPERSAMPLING)
    dot_offsets = np.argwhere(np.ones((line_width + 1,) * 2)) - line_width / 2
    dots = SUPERSAMPLING * to_xy(fibers.untraced[:, YX_COLUMNS])[:, None] + dot_offsets
    draw.point(dots.ravel().tolist(), COLORS["untraced edge"])
    is_drawn = {"untraced edge": len(dots) > 0, "excluded": fibers.valid_area is not None}
    for label, vertices in _iter_polylines(measurement):
        draw.line((SUPERSAMPLING * to_xy(vertices)).ravel().tolist(), COLORS[label], line_width)
        is_drawn[label] = True
    canvas, font = canvas.reduce(SUPERSAMPLING), ImageFont.truetype(DEFAULT_FONT_PATH, round(FONT_SIZE_PX * zoom))
    _draw_fiber_numbers(canvas, {key: to_xy(line[:, YX_COLUMNS]) for key, line in fibers.lines.items()}, font)
    labels = [label for label in COLORS if is_drawn.get(label)]
    return _append_footer(canvas, width / lengths[1], UNIT_LABELS[measurement.unit], labels, font)
