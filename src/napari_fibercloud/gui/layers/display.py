"""Layer visibility, the camera and the colormap."""

from typing import Any

import numpy as np
from napari.layers import Image
from napari.utils.colormaps import ensure_colormap

from .images import MAX_IN_MEMORY_VALUE_COUNT

AXIS_LABELS = ("z", "y", "x")
COLORMAP_NAME = "turbo"
OBLIQUE_VIEW_DIRECTION_ZYX = (0.8, -0.55, 0.25)
OBLIQUE_UP_DIRECTION_ZYX = (-0.55, -0.83, 0)
CANVAS_FILL_FRACTION = 0.95


def map_colors(fractions: np.ndarray) -> np.ndarray:
    """Return RGBA colors (value, 4) for `fractions` from 0 to 1."""
    return np.asarray(ensure_colormap(COLORMAP_NAME).map(fractions))


def show_updated_layer(layer: Any) -> None:
    """Show a layer whose data changed while it was hidden."""
    layer.visible = True  # redraws the layer, but does not update its extent
    layer.refresh(thumbnail=False, data_displayed=False, highlight=False)


def fit_view_to_box(viewer: Any, corners: np.ndarray) -> None:
    """Zoom the 2D view to the box between two `corners` (2, 2) in world coordinates."""
    camera = viewer.scene.camera
    camera.center = (0, *corners.mean(axis=0))
    camera.zoom = CANVAS_FILL_FRACTION * float(np.min(np.divide(viewer.canvas.size, np.ptp(corners, axis=0))))


def show_3d_view(viewer: Any, backdrop_layer: Any = None) -> None:
    """Switch to an oblique 3D view, in which the image `backdrop_layer` is one slice behind the other layers.

    Other images are hidden until the view is 2D again: as volumes they would occlude the result, and napari would
    load a lazy one completely.
    """
    data = backdrop_layer.data if backdrop_layer is not None and backdrop_layer.ndim == 3 else None
    if isinstance(data, np.ndarray) and data.size <= MAX_IN_MEMORY_VALUE_COUNT:
        backdrop_layer.depiction, backdrop_layer.blending = "plane", "translucent_no_depth"
        backdrop_layer.plane.position = (np.array(data.shape[:3]) - 1) / 2
    else:
        backdrop_layer = None
    if viewer.dims.ndisplay == 3:
        return
    hidden_layers = [
        layer for layer in viewer.layers if isinstance(layer, Image) and layer.visible and layer is not backdrop_layer
    ]
    for layer in hidden_layers:
        layer.visible = False
    viewer.dims.ndisplay = 3
    viewer.canvas.overlays.scale_bar.visible = viewer.canvas.overlays.axes.visible = True
    viewer.canvas.overlays.axes.box = False  # it would cover a corner of the web
    # Look from the first slice, as through the objective; napari's default would mirror the image.
    viewer.scene.camera.orientation = ("away", *viewer.scene.camera.orientation[1:])
    viewer.scene.camera.set_view_direction(OBLIQUE_VIEW_DIRECTION_ZYX, OBLIQUE_UP_DIRECTION_ZYX)
    viewer.fit_to_view()

    def restore_visibility() -> None:
        viewer.dims.events.ndisplay.disconnect(restore_visibility)
        for layer in hidden_layers:
            layer.visible = True

    if hidden_layers:
        viewer.dims.events.ndisplay.connect(restore_visibility, position="last")
