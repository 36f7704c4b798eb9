"""Distinguishing clicks from drags on the canvas."""

from collections.abc import Generator
from typing import Any

import numpy as np

MAX_CLICK_DISPLACEMENT_PX = 4  # a longer movement pans or rotates the view
LEFT_MOUSE_BUTTON = 1


def wait_for_click(event: Any) -> Generator[None, None, bool]:
    """In a napari mouse drag callback, yield until the button is released. Returns whether that was a click."""
    press_position = np.array(event.pos)
    yield
    while event.type == "mouse_move":
        yield
    return bool(np.abs(event.pos - press_position).max() <= MAX_CLICK_DISPLACEMENT_PX)
