"""The best slice and the cross-section of one fiber, with its measured width."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QImage, QPainter, QPen, QPixmap
from qtpy.QtWidgets import QLabel, QWidget

from ...core.cloud import YX_COLUMNS
from ...core.fibers import RADIUS_COLUMN
from ...core.micrograph import create_micrograph
from ...tracing.lines import compute_edge_positions
from .layout import create_column, create_row
from .palette import YELLOW

if TYPE_CHECKING:
    from ...workflows.review import FiberView

IMAGE_WIDTH_PX, IMAGE_HEIGHT_PX = 140, 104
IMAGE_OPACITY = 0.7  # keeps the lines visible on a white background
CROP_HEIGHT_RADII, MIN_CROP_HEIGHT_PX = 7, 32


def _draw_image(label: QLabel, values: np.ndarray, polylines: Iterable[np.ndarray]) -> None:
    """Stretch `values` (y, x), in which NaN is black, over `label`, under `polylines` of (row, column)."""
    pixels = np.ascontiguousarray(create_micrograph(np.nan_to_num(values, nan=np.nanmin(values))).pixels)
    pixel_ratio, (height, width) = label.devicePixelRatioF(), pixels.shape
    pixmap = QPixmap(round(IMAGE_WIDTH_PX * pixel_ratio), round(IMAGE_HEIGHT_PX * pixel_ratio))
    pixmap.setDevicePixelRatio(pixel_ratio)
    pixmap.fill(Qt.GlobalColor.black)
    painter = QPainter(pixmap)
    painter.setRenderHints(QPainter.RenderHint.Antialiasing | QPainter.RenderHint.SmoothPixmapTransform)
    image = QImage(pixels.data, width, height, width, QImage.Format.Format_Grayscale8)
    painter.setOpacity(IMAGE_OPACITY)
    painter.drawImage(QRectF(0, 0, IMAGE_WIDTH_PX, IMAGE_HEIGHT_PX), image)
    painter.setOpacity(1)
    painter.setPen(QPen(QColor(YELLOW), 1.2, Qt.PenStyle.DashLine))
    for polyline in polylines:
        points = (polyline + 0.5) / values.shape * (IMAGE_HEIGHT_PX, IMAGE_WIDTH_PX)
        painter.drawPolyline([QPointF(x, y) for y, x in points.tolist()])
    painter.end()
    label.setPixmap(pixmap)


class FiberImages(QWidget):
    """Two captioned images, which keep their size when they are empty."""

    def __init__(self) -> None:
        super().__init__()
        self.slice_label, self.section_label = QLabel(), QLabel()
        self.slice_caption, self.section_caption = QLabel(), QLabel()
        for label in (self.slice_label, self.section_label):
            label.setFixedSize(IMAGE_WIDTH_PX, IMAGE_HEIGHT_PX)
            label.setStyleSheet("QLabel {background: black}")
        for caption in (self.slice_caption, self.section_caption):
            caption.setFixedWidth(IMAGE_WIDTH_PX)  # a long one must not widen the dock
        self.section_label.setToolTip("Across the fiber from left to right, and through the slices from top to bottom.")
        create_row(
            create_column(self.slice_label, self.slice_caption),
            create_column(self.section_label, self.section_caption),
            parent=self,
        )
        self.clear_images()

    def clear_images(self) -> None:
        """Show no fiber."""
        self.slice_label.clear()
        self.section_label.clear()
        self.slice_caption.setText("Best slice")
        self.section_caption.setText("Cross-section")

    def show_view(self, view: FiberView, line: np.ndarray, slice_number: int, width_text: str) -> None:
        """Display `view`, with the edges of its center `line` (k, 5)."""
        radius, image = view.sample[RADIUS_COLUMN], view.slice_image
        crop_shape = max(CROP_HEIGHT_RADII * radius, MIN_CROP_HEIGHT_PX) * np.array(
            [1, IMAGE_WIDTH_PX / IMAGE_HEIGHT_PX]
        )
        crop_shape = np.minimum(crop_shape.astype(int), image.shape)
        corner = (view.sample[YX_COLUMNS] - crop_shape / 2).astype(int).clip(0, image.shape - crop_shape)
        edges = compute_edge_positions(line, np.gradient(line[:, YX_COLUMNS], axis=0))[..., YX_COLUMNS]
        _draw_image(
            self.slice_label, image[tuple(map(slice, corner, corner + crop_shape, strict=True))], edges - corner
        )
        section = view.section_image
        if len(profiles := np.unique(section[~np.isnan(section).all(axis=1)], axis=0)) == 1:  # of a single image
            section = profiles
        row_count, column_count = section.shape
        columns = (column_count - 1) / 2 * (1 + np.array([-radius, radius]) / view.section_half_width)
        width_lines = [np.array([[-0.5, column], [row_count, column]]) for column in columns]
        _draw_image(self.section_label, section, width_lines)
        self.slice_caption.setText(f"Best slice: {slice_number}")
        self.section_caption.setText(f"Section: ø{width_text}")
