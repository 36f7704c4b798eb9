"""Conversion between clouds and points layers."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...core.cloud import COLOR_COLUMNS, Z_COLUMN, ZYX_COLUMNS, PointCloud
from ...core.geometry import Geometry
from ..state.records import CloudRecord
from .display import map_colors, show_updated_layer
from .images import LayerData
from .transforms import to_file_order, to_transform

COLOR_LEVEL_COUNT = 256
POINT_SIZE_FIELD_FRACTION = 0.01
# napari draws points that a minimum size enlarges in the border color, and is slow without a maximum.
CANVAS_POINT_SIZE_LIMITS_PX = (0, 3)
DEFAULT_PLANE_SPACING_PX = 50  # for an uncalibrated array cloud that does not record its extent
MATCH_TOLERANCE_PX = 1e-4  # a layer point this close to a cloud point is that point
DELETION_RADIUS_PX = 3  # deleting a point also deletes the candidates below the threshold within this radius


def has_colors(cloud: PointCloud) -> bool:
    """Return whether the points have their own RGB colors, as those of an array of views do."""
    return cloud.candidates[:, COLOR_COLUMNS].shape[1] > 0


def get_depth_range(cloud: PointCloud) -> tuple[float, float]:
    """Return the slice coordinates at the two ends of the color scale."""
    if cloud.extent:
        return 0, cloud.extent[0] - 1
    depths = cloud.candidates[:, Z_COLUMN]
    return (float(depths.min()), float(depths.max()) + 1e-6) if len(depths) else (0, 1)


def _convert_coordinates(cloud: PointCloud, zyx: np.ndarray, *, inverse: bool = False) -> np.ndarray:
    """Map cloud coordinates (point, 3) to layer coordinates, or back if `inverse`.

    The points of a z-stack lie on its image layer. Those of an array have their physical proportions.
    """
    geometry = cloud.geometry
    if isinstance(geometry, Geometry):
        return to_file_order(cloud, zyx)
    if not geometry.pitch:
        plane_spacing_px = cloud.extent[2] / 2 / cloud.extent[0] if cloud.extent else DEFAULT_PLANE_SPACING_PX
        scale = np.array([plane_spacing_px, 1, 1])
        return zyx / scale if inverse else zyx * scale
    # The unit is a pixel of the middle plane, so that the cloud is aligned with the views.
    near_plane, far_plane = get_depth_range(cloud)
    pixel_size_mm = geometry.compute_pixel_size(geometry.convert_index_to_z(np.array((near_plane + far_plane) / 2)))
    origin = np.array([-geometry.convert_index_to_z(np.array(near_plane)) / pixel_size_mm, *geometry.center])
    if inverse:
        return geometry.to_zyx(((zyx - origin) * pixel_size_mm)[:, ::-1])
    return geometry.to_xyz(zyx)[:, ::-1] / pixel_size_mm + origin


def _compute_layer_data(record: CloudRecord) -> np.ndarray:
    return _convert_coordinates(record.cloud, record.cloud.candidates[record.displayed_indices, ZYX_COLUMNS])


def _compute_face_colors(record: CloudRecord) -> np.ndarray:
    """Return RGBA (point, 4): the cloud's own colors if it has any, and otherwise a colormap of depth."""
    candidates = record.cloud.candidates[record.displayed_indices]
    if has_colors(record.cloud):
        return np.column_stack([candidates[:, COLOR_COLUMNS] / 255, np.ones(len(candidates))])
    levels = np.interp(candidates[:, Z_COLUMN], get_depth_range(record.cloud), [0, COLOR_LEVEL_COUNT - 1]).astype(int)
    return map_colors(np.linspace(0, 1, COLOR_LEVEL_COUNT))[levels]


def create_cloud_layer(record: CloudRecord, name: str) -> LayerData:
    """Return the data and the options of a new points layer."""
    cloud, data = record.cloud, _compute_layer_data(record)
    field_size_px = max(cloud.extent[1:]) if cloud.extent else np.ptp(data[:, 1:]) if len(data) else 1
    layer_options = {
        "name": name,
        "ndim": 3,
        "metadata": record.to_metadata(),
        "axis_labels": tuple("zyx"),
        "face_color": _compute_face_colors(record) if len(data) else "white",
        "blending": "opaque",
        "size": max(field_size_px, 1) * POINT_SIZE_FIELD_FRACTION,
        "canvas_size_limits": CANVAS_POINT_SIZE_LIMITS_PX,
        "border_width": 0,
        "antialiasing": 0,
    }
    geometry = cloud.geometry if isinstance(cloud.geometry, Geometry) else Geometry()
    return data, layer_options | to_transform(geometry), "points"


def redraw_cloud_layer(layer: Any, record: CloudRecord) -> None:
    """Make `layer` display `record`."""
    layer.metadata.update(record.to_metadata())
    was_visible, data = layer.visible, _compute_layer_data(record)
    if len(data) != len(layer.data):
        layer.selected_data = set()
        layer.visible = False  # otherwise napari reprocesses every point after each assignment
        layer.data = data
    layer.data[:], layer.face_color[:] = data, _compute_face_colors(record)  # 3 to 4 times faster than assignment
    if layer.visible:
        layer.refresh()
        return
    show_updated_layer(layer)
    if not was_visible:
        layer.visible = False


def is_cloud_layer(layer: Any) -> bool:
    """Return whether `layer`, which may be None, displays a finished cloud."""
    return layer is not None and CloudRecord.from_metadata(layer.metadata) is not None


def get_cloud_record(layer: Any) -> CloudRecord:
    """Return the record of a layer for which `is_cloud_layer` is true."""
    record = CloudRecord.from_metadata(layer.metadata)
    assert record is not None
    return record


def apply_layer_edits(record: CloudRecord, layer_data: np.ndarray) -> PointCloud:
    """Return the whole cloud with the points that the user added to or deleted from `layer_data` (point, 3).

    A point that is not displayed is deleted together with the nearest displayed point.
    """
    cloud, unedited_data = record.cloud, _compute_layer_data(record)
    if np.array_equal(layer_data, unedited_data):
        return cloud
    from scipy.spatial import cKDTree

    is_retained = cKDTree(layer_data).query(unedited_data)[0] < MATCH_TOLERANCE_PX
    is_added = cKDTree(unedited_data).query(layer_data)[0] >= MATCH_TOLERANCE_PX
    keep_mask = np.ones(len(cloud.candidates), bool)
    if not is_retained.all():
        displayed_tree = cKDTree(cloud.candidates[record.displayed_indices, ZYX_COLUMNS])
        distances, nearest_indices = displayed_tree.query(cloud.candidates[:, ZYX_COLUMNS], workers=-1)
        is_fully_displayed = len(record.displayed_indices) == len(cloud)
        keep_mask = is_retained[nearest_indices] | ((distances > DELETION_RADIUS_PX) & is_fully_displayed)
        keep_mask[record.displayed_indices] = is_retained
    added_zyx = _convert_coordinates(cloud, layer_data[is_added], inverse=True)
    confidence, white = np.ones(len(added_zyx)), np.full((len(added_zyx), 3 * has_colors(cloud)), 255)
    added_candidates = np.column_stack([added_zyx, confidence, white]).astype(np.float32)
    added_attributes = None if cloud.attributes is None else np.zeros(len(added_zyx), cloud.attributes.dtype)
    added_cloud = replace(cloud, candidates=added_candidates, attributes=added_attributes)
    return PointCloud.from_chunks([cloud.select_candidates(keep_mask), added_cloud])


def get_edited_cloud(layer: Any) -> PointCloud:
    """Return the whole cloud of `layer`, with the user's edits."""
    return apply_layer_edits(get_cloud_record(layer), layer.data)


def count_edited_points(layer: Any) -> int:
    """Return the length of `get_edited_cloud`, cached because each selection of the layer needs it."""
    cache, data_hash = get_cloud_record(layer).point_count_cache, hash(layer.data.tobytes())
    if data_hash not in cache:
        cache[data_hash] = len(get_edited_cloud(layer))
    return cache[data_hash]
