"""Image layers that are derived from a cloud, and recalibration of a cloud with everything derived from it."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...core.cloud import PointCloud
from ...core.geometry import Geometry
from ...core.stack import Stack, replace_geometry
from ..context import get_layer_id
from ..state.records import DerivedRecord
from .clouds import get_cloud_record, get_depth_range
from .display import COLORMAP_NAME
from .transforms import apply_binning, calibrate_layer, get_plane_transform


def _format_depth_map_name(cloud: PointCloud) -> str:
    return f"Depth map ({cloud.geometry.units[2]})"


def _get_depth_limits(cloud: PointCloud) -> np.ndarray:
    return np.sort(cloud.geometry.convert_index_to_z(np.array(get_depth_range(cloud))))


def add_depth_map_layer(viewer: Any, cloud_layer: Any, cloud: PointCloud) -> None:
    """Add the depth map of `cloud`, aligned with `cloud_layer`."""
    viewer.add_image(
        cloud.depth_map(),
        name=_format_depth_map_name(cloud),
        contrast_limits=_get_depth_limits(cloud),
        colormap=COLORMAP_NAME,
        metadata=DerivedRecord(get_layer_id(cloud_layer), cloud).to_metadata(),
        **get_plane_transform(cloud_layer),
    )


def add_rendered_layer(viewer: Any, cloud_layer: Any, image: np.ndarray, name: str) -> None:
    """Add `image`, of shape ([plane,] y, x[, 3]), aligned with `cloud_layer`. Planes may be binned."""
    is_rgb = image.ndim > 2 and image.shape[-1] == 3
    transform, extent = get_plane_transform(cloud_layer), get_cloud_record(cloud_layer).cloud.extent
    if image.ndim - is_rgb == 3 and extent:
        transform = apply_binning(transform, extent[2] // image.shape[2])
        transform = {"scale": (1, *transform["scale"]), "translate": (0, *transform["translate"])}
    low, high = float(image.min()), float(image.max())
    metadata = DerivedRecord(get_layer_id(cloud_layer)).to_metadata()
    contrast_limits = (low, max(high, low + 1e-6))
    viewer.add_image(image, name=name, rgb=is_rgb, contrast_limits=contrast_limits, metadata=metadata, **transform)


def add_probability_layer(
    viewer: Any,
    cloud_layer: Any,
    probability: np.ndarray,
    stack: Stack,
    binning: tuple[int, int, int],
    stack_transform: dict[str, Any],
) -> None:
    """Add the edge `probability` (z, y, x; 0 to 255) of `stack` binned by `binning`, aligned with the stack's layer."""
    transform = apply_binning(stack_transform, binning)
    if stack.geometry.flipped:  # the slices that do not fill a bin are then the first ones of the file
        probability = probability[::-1]
        transform["translate"][0] += stack_transform["scale"][0] * (
            stack.uniform_slice_count - len(probability) * binning[0]
        )
    viewer.add_image(
        probability,
        name="Edge probability",
        colormap="magenta",
        blending="additive",
        contrast_limits=(0, 255),
        rgb=False,
        metadata=DerivedRecord(get_layer_id(cloud_layer)).to_metadata(),
        **transform,
    )


def update_cloud_geometry(viewer: Any, cloud_layer: Any, geometry: Geometry) -> None:
    """Apply the spacing of `geometry` to a cloud and to the layers derived from it. The slice order is unchanged."""
    record, previous_scale = get_cloud_record(cloud_layer), np.array(cloud_layer.scale)
    geometry = replace(geometry, flipped=record.cloud.geometry.flipped)
    if geometry == record.cloud.geometry:
        return
    cloud_layer.metadata.update(replace(record, cloud=replace_geometry(record.cloud, geometry)).to_metadata())
    calibrate_layer(cloud_layer, geometry)
    for layer in viewer.layers:
        derived = DerivedRecord.from_metadata(layer.metadata)
        if derived is None or derived.cloud_layer_id != get_layer_id(cloud_layer):
            continue
        scale_ratio, origin = (cloud_layer.scale / previous_scale)[-layer.ndim :], cloud_layer.translate[-layer.ndim :]
        layer.scale, layer.translate = layer.scale * scale_ratio, origin + (layer.translate - origin) * scale_ratio
        layer.units = cloud_layer.units[-layer.ndim :]
        if derived.depth_map_cloud is not None:
            cloud = replace(derived.depth_map_cloud, geometry=geometry)
            layer.data, layer.contrast_limits = cloud.depth_map(), _get_depth_limits(cloud)
            layer.name = layer.name.replace(_format_depth_map_name(record.cloud), _format_depth_map_name(cloud))
