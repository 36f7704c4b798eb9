"""The layers of a flow result: streamlines, the bubble point's path, and the solid that was solved."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...core.flow_result import FlowField
from ...core.geometry import Geometry
from ..context import DockContext
from ..state.records import DerivedRecord
from ..state.viewer import LayerRole
from .display import AXIS_LABELS, map_colors
from .fibers import COLORMAP_RANGE, HIGHLIGHT_ROLES

FLOW_LAYER_ROLES = (LayerRole.FLOW_SOLID, LayerRole.STREAMLINES, LayerRole.BUBBLE_PATH)
MAX_SPEED_QUANTILE = 0.98  # the end of the color scale
LINE_WIDTH_FRACTION = 0.004  # of the volume's longest side
BUBBLE_COLOR, SOLID_COLOR = "magenta", "lightgray"


def show_flow_layers(context: DockContext, *, is_shown: bool) -> None:
    """Show either the flow layers or the fibers, which would mix two color scales. Without the former, do nothing."""
    flow_layers = [layer for layer in map(context.get_layer, FLOW_LAYER_ROLES) if layer is not None]
    if flow_layers and is_shown:
        context.hide_layers(LayerRole.FIBERS, *HIGHLIGHT_ROLES)
    elif flow_layers and (fiber_layer := context.get_layer(LayerRole.FIBERS)) is not None:
        fiber_layer.visible = True
    for layer in flow_layers:
        layer.visible = is_shown


def compute_max_speed(field: FlowField) -> float:
    """Return the speed in m/s at the end of the color scale, or 0 if there are no streamlines."""
    speeds = [line[:, 3] for line in field.streamlines]
    return float(np.quantile(np.concatenate(speeds), MAX_SPEED_QUANTILE)) if speeds else 0.0


def add_flow_layers(
    context: DockContext, field: FlowField, geometry: Geometry, slice_count: int, transform: Mapping[str, Any]
) -> None:
    """Add the layers of `field`. `transform` positions the file's indices, of `slice_count` slices with `geometry`."""
    viewer, spacing_um = context.viewer, geometry.scale
    scale, translate = np.array(transform["scale"], float), np.array(transform["translate"], float)
    if geometry.flipped:
        translate[0], scale[0] = translate[0] + (slice_count - 1) * scale[0], -scale[0]
    transform = {**transform, "scale": scale, "translate": translate}
    transform |= {"axis_labels": AXIS_LABELS, "metadata": DerivedRecord().to_metadata()}
    solid_transform = {
        "scale": scale / spacing_um * field.voxel_size_um,
        "translate": scale / spacing_um * field.origin + translate,
    }
    layer = viewer.add_labels(
        field.is_solid.view(np.uint8),
        name="Solid",
        colormap={None: "transparent", 1: SOLID_COLOR},
        opacity=1,
        iso_gradient_mode="smooth",
        **transform | solid_transform,
    )
    context.register_layer(LayerRole.FLOW_SOLID, layer)
    line_width_px = LINE_WIDTH_FRACTION * max(field.is_solid.shape) * field.voxel_size_um / spacing_um[2]

    def add_lines(role: LayerRole, name: str, lines: list[np.ndarray], colors: Any, width: float) -> None:
        vectors = np.concatenate([np.stack([line[:-1, :3], np.diff(line[:, :3], axis=0)], axis=1) for line in lines])
        options = {"edge_color": colors, "edge_width": width * line_width_px, "vector_style": "line", "opacity": 1}
        context.register_layer(role, viewer.add_vectors(vectors / spacing_um, name=name, **options, **transform))

    if field.streamlines:
        speeds = np.concatenate([line[:-1, 3] for line in field.streamlines])
        colors = map_colors(np.interp(speeds, (0, compute_max_speed(field)), COLORMAP_RANGE))
        add_lines(LayerRole.STREAMLINES, "Streamlines", field.streamlines, colors, 1)
    if len(field.bubble_path) > 1:
        add_lines(LayerRole.BUBBLE_PATH, "Bubble point path", [field.bubble_path], BUBBLE_COLOR, 4)
