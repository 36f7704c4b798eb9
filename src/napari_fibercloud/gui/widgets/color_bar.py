"""The legend of the colormap."""

import numpy as np
from qtpy.QtWidgets import QLabel

from ..layers.display import map_colors

COLOR_BAR_STOP_COUNT = 17


def create_color_bar(value_range: tuple[float, float] = (0, 1)) -> QLabel:
    """Return a label that shows the part `value_range` of the colormap."""
    fractions = np.linspace(0, 1, COLOR_BAR_STOP_COUNT)
    colors = (map_colors(np.interp(fractions, (0, 1), value_range))[:, :3] * 255).astype(int).tolist()
    stops = ", ".join(f"stop: {fraction} rgb{tuple(color)}" for fraction, color in zip(fractions, colors, strict=True))
    color_bar = QLabel(minimumWidth=80, minimumHeight=14)
    color_bar.setStyleSheet(f"background: qlineargradient(x1: 0, y1: 0, x2: 1, y2: 0, {stops})")
    return color_bar
