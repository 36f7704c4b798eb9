"""Keeps the results of one stack from being displayed, measured or exported with another."""

from typing import Any

from ..context import DockContext, get_layer_id
from ..state.records import CloudRecord, DerivedRecord, InputRecord
from ..state.viewer import LayerRole
from .clouds import get_cloud_record, is_cloud_layer
from .display import fit_view_to_box
from .fibers import HIGHLIGHT_ROLES
from .flow import FLOW_LAYER_ROLES

MEASUREMENT_ROLES = (LayerRole.FIBERS, *HIGHLIGHT_ROLES, LayerRole.SINGLE_IMAGE, LayerRole.REGION, *FLOW_LAYER_ROLES)


def is_current_cloud_layer(context: DockContext, layer: Any) -> bool:
    """Return whether `layer` is a cloud, other than one of a stack that the Reconstruct dock has been switched from."""
    if not is_cloud_layer(layer):
        return False
    current_id = context.state.reconstruction.source.layer_id
    return current_id is None or get_cloud_record(layer).source_layer_id in (None, current_id)


def _find_source_layer_id(context: DockContext, layer: Any) -> str | None:
    """Return the ID of the stack layer that `layer` is a result of, if it is one."""
    if (derived := DerivedRecord.from_metadata(layer.metadata)) is not None:
        layer = context.find_layer(derived.cloud_layer_id)
    record = None if layer is None else CloudRecord.from_metadata(layer.metadata)
    return record.source_layer_id if record else None


def hide_results(context: DockContext, image_layer: Any) -> None:
    """Hide the clouds of `image_layer` and the layers derived from them, and show `image_layer` itself."""
    for layer in context.viewer.layers:
        if layer.visible and _find_source_layer_id(context, layer) == get_layer_id(image_layer):
            layer.visible = False
    if not image_layer.visible:
        image_layer.visible = True


def show_source_layer(context: DockContext, image_layer: Any) -> None:
    """Hide the other inputs and their results. If there are any, show `image_layer` in 2D."""
    viewer, current_id = context.viewer, get_layer_id(image_layer)
    source_ids = [_find_source_layer_id(context, layer) for layer in viewer.layers]
    measurement_layers = [context.get_layer(role) for role in MEASUREMENT_ROLES]
    other_layers = [
        layer
        for layer, source_id in zip(viewer.layers, source_ids, strict=True)
        if current_id not in (source_id, get_layer_id(layer))
        and (source_id or layer in measurement_layers or InputRecord.from_metadata(layer.metadata))
    ]
    if context.state.measurement.is_reviewing or not other_layers:
        return
    viewer.dims.ndisplay = 2  # first, because it restores the images that the 3D view hid
    for layer in other_layers:
        layer.visible = False
    image_layer.visible = True
    # The sliders span all layers, so they may point past the end of this one.
    viewer.dims.set_point(range(-image_layer.ndim, 0), image_layer.extent.world.mean(axis=0))
    fit_view_to_box(viewer, image_layer.extent.world[:, -2:])
