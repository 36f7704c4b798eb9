"""Drawing the measured region."""

from typing import Any

import numpy as np

from ...core.fibers import Fibers
from ..context import DockContext
from ..state.viewer import LayerRole
from .fibers import build_line_vectors, get_layer_options
from .shapes import prepare_shapes_layer
from .transforms import to_plane_transform


class RegionTool:
    """Sets the `region` measurement setting from a rectangle over a top view of the fibers."""

    def __init__(self, context: DockContext) -> None:
        self._context, self._viewer, self._state = context, context.viewer, context.state.measurement
        self._drawn_region: str | None = None

    def start_drawing(self, fibers: Fibers) -> None:
        """Add the top view and an empty shapes layer in rectangle mode."""
        prepare_shapes_layer(self._context.runner, lambda: self._add_layers(fibers))

    def _add_layers(self, fibers: Fibers) -> None:
        self._context.remove_layers(LayerRole.TOP_VIEW, LayerRole.REGION)
        self._viewer.dims.ndisplay = 2
        volume_options = get_layer_options(self._state.tracing)
        options = to_plane_transform(volume_options) | {"metadata": volume_options["metadata"]}
        vectors = build_line_vectors(fibers)[0][..., 1:]  # projected, because 2D shows only what lies in one slice
        top_view = self._viewer.add_vectors(vectors, name="Top view", edge_color="cyan", vector_style="line", **options)
        style = {"edge_color": "yellow", "face_color": "transparent", "blending": "translucent_no_depth"}
        rectangle_layer = self._viewer.add_shapes(name="Region", ndim=2, **style, **options)
        rectangle_layer.mode = "add_rectangle"
        self._context.register_layer(LayerRole.TOP_VIEW, top_view)
        self._context.register_layer(LayerRole.REGION, rectangle_layer)
        self._context.connect_signal(rectangle_layer.events.data, self._on_shapes_changed)
        self._context.runner.show_message("Drag a rectangle. Empty the Region box to measure the whole field again.")

    def remove_stale_layers(self, measured_region: str | None) -> None:
        """Remove the top view, and the rectangle unless it is `measured_region`."""
        self._context.remove_layers(LayerRole.TOP_VIEW)
        if measured_region != self._drawn_region:
            self._context.remove_layers(LayerRole.REGION)

    def _on_shapes_changed(self, event: Any) -> None:
        if str(event.action) in ("added", "changed") and (shapes := event.source.data):
            corners = np.rint(shapes[-1] + 0.5).astype(int)  # from pixel centers to pixel boundaries
            (top, left), (bottom, right) = corners.min(axis=0), corners.max(axis=0)
            self._drawn_region = f"{left}:{right}:{top}:{bottom}"
            self._state.settings.set_values(region=self._drawn_region)
            self._state.settings.committed.emit()
