"""Starts napari with the docks that measure, as tabs."""

from typing import Any

import napari

from .contributions import create_brightfield_sample
from .dock import PLUGIN_NAME, show_dock

DOCK_NAMES = ("Reconstruct", "Review", "Measure", "Flow", "Batch")


def add_docks(viewer: Any) -> Any:
    """Open `DOCK_NAMES` as tabs, and return the first, which is in front."""
    for name in DOCK_NAMES:
        viewer.window.add_plugin_dock_widget(PLUGIN_NAME, name)
    return show_dock(viewer, DOCK_NAMES[0])


def open_window(input_paths: list[str] | None) -> tuple[Any, Any]:
    """Return a viewer and its Reconstruct dock, which is opening `input_paths` or simulating the sample."""
    viewer = napari.Viewer(title=PLUGIN_NAME)
    dock = add_docks(viewer)
    if input_paths:
        dock.source_panel.open_paths(input_paths)
    else:
        dock.source_panel.load_layers("Simulating a sample web…", create_brightfield_sample)
    return viewer, dock


def launch_napari(input_paths: list[str] | None) -> None:
    """Run the event loop until the window is closed."""
    _window = open_window(input_paths)  # the reference keeps the viewer alive
    napari.run()
