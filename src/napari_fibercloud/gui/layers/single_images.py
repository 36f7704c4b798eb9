"""2D image layers as the input of a measurement, and the view of the fibers that were traced in one."""

from dataclasses import replace
from typing import Any

import numpy as np
from napari.layers import Image

from ...core.fibers import Fibers
from ...core.stack import Stack
from ..context import DockContext
from ..state.records import DerivedRecord
from ..state.viewer import LayerRole
from .images import get_full_resolution_data
from .transforms import get_plane_transform, to_geometry


def is_single_image_layer(layer: Any) -> bool:
    """Return whether `layer` is a 2D image that is not a result."""
    return isinstance(layer, Image) and layer.ndim == 2 and not DerivedRecord.from_metadata(layer.metadata)


def get_image_transform(layer: Any) -> dict[str, Any]:
    """Return the transform that lays (slice, row, column) coordinates on the 2D `layer`, with cubic voxels."""
    transform = {name: (values[-1], *values) for name, values in get_plane_transform(layer).items()}
    return transform | {"translate": (0.0, *layer.translate)}


def extract_single_image(layer: Any) -> Stack:
    """Return the image of a 2D `layer`. One from a file is read again, for its pixel size and its data bar."""
    from ...io.inputs import open_single_image

    pixels = np.asarray(get_full_resolution_data(layer))
    image = replace(open_single_image(pixels), name=layer.name)
    if layer.source.path and layer.source.reader_plugin == "napari":
        from napari_builtins.io import magic_imread

        if np.array_equal(magic_imread(layer.source.path), pixels, equal_nan=True):  # not edited
            image = open_single_image(layer.source.path)
    transform = get_image_transform(layer)
    geometry = to_geometry(transform["scale"], transform["units"])
    return replace(image, geometry=replace(geometry, z_step=None)) if geometry.pixel_size else image


def show_top_view(context: DockContext, fibers: Fibers, *, needs_backdrop: bool) -> None:
    """View `fibers` along z, on their micrograph if `needs_backdrop`. The view is 3D, in which they can be picked."""
    viewer = context.viewer
    if needs_backdrop and (micrograph := fibers.micrograph):
        scale, translate = [micrograph.binning] * 2, [(micrograph.binning - 1) / 2] * 2
        options = {"name": fibers.provenance["source"], "metadata": DerivedRecord().to_metadata()}
        backdrop = viewer.add_image(micrograph.pixels, scale=scale, translate=translate, **options)
        context.register_layer(LayerRole.SINGLE_IMAGE, backdrop)
        if (fiber_layer := context.get_layer(LayerRole.FIBERS)) is not None:
            viewer.layers.move(viewer.layers.index(backdrop), viewer.layers.index(fiber_layer))
    viewer.dims.ndisplay = 3
    viewer.scene.camera.orientation = ("away", *viewer.scene.camera.orientation[1:])
    viewer.scene.camera.set_view_direction((1, 0, 0), (0, -1, 0))
    viewer.fit_to_view()
