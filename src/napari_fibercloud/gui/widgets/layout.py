"""Factories for labels, buttons and containers."""

from collections.abc import Callable, Iterable

from qtpy.QtCore import Qt
from qtpy.QtGui import QPixmap
from qtpy.QtWidgets import QHBoxLayout, QLabel, QPushButton, QVBoxLayout, QWidget
from superqt import QCollapsible

PRIMARY_BUTTON_STYLE = "font-weight: bold; padding: 8px"
PLOT_WIDTH_PX = 295  # fits a dock of minimum width beside its scroll bar


def create_label(text: str = "") -> QLabel:
    """Return a wrapping, selectable label that never interprets its text, such as a file name, as HTML."""
    label = QLabel(text)
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setWordWrap(True)
    return label


def create_button(text: str, action: Callable[[], object], tooltip: str = "") -> QPushButton:
    """Return a push button that calls `action` without arguments."""
    button = QPushButton(text, toolTip=tooltip)
    button.setFocusPolicy(Qt.FocusPolicy.StrongFocus)  # also on macOS, a click must commit the field being edited
    button.clicked.connect(lambda: action())
    return button


def create_row(*widgets: QWidget, parent: QWidget | None = None) -> QWidget:
    """Lay out `widgets` horizontally, in `parent` or in a new widget."""
    return _apply_layout(parent or QWidget(), QHBoxLayout, widgets)


def create_column(*widgets: QWidget, parent: QWidget | None = None) -> QWidget:
    """Lay out `widgets` vertically, in `parent` or in a new widget."""
    return _apply_layout(parent or QWidget(), QVBoxLayout, widgets)


def _apply_layout(parent: QWidget, layout_type: type, widgets: Iterable[QWidget]) -> QWidget:
    layout = layout_type(parent)
    layout.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        layout.addWidget(widget)
    return parent


def create_collapsible(title: str, *widgets: QWidget) -> QCollapsible:
    """Return a collapsed section that contains `widgets`."""
    section = QCollapsible(title)
    section.layout().setContentsMargins(0, 0, 0, 0)
    section.addWidget(create_column(*widgets))
    return section


def show_plot(label: QLabel, png_bytes: bytes) -> None:
    """Display a PNG image in `label`, scaled to the width of a dock."""
    pixmap, pixel_ratio = QPixmap(), label.devicePixelRatioF()
    pixmap.loadFromData(png_bytes)
    pixmap = pixmap.scaledToWidth(round(PLOT_WIDTH_PX * pixel_ratio), Qt.TransformationMode.SmoothTransformation)
    pixmap.setDevicePixelRatio(pixel_ratio)
    label.setPixmap(pixmap)
