"""Fibers as surface or vectors layers, with a highlight of the selection."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
from napari.layers import Surface

from ...core.cloud import ZYX_COLUMNS
from ...core.fibers import RADIUS_COLUMN, Fibers
from ..context import DockContext
from ..state.measurement import TracingContext
from ..state.records import DerivedRecord
from ..state.viewer import LayerRole
from .display import AXIS_LABELS, map_colors, show_updated_layer
from .transforms import to_file_order

TUBE_SIDE_COUNT = 8
MAX_RING_COUNT = 15_000  # center lines are decimated to about this many samples for display
AMBIENT_BRIGHTNESS = 0.45
COLORMAP_RANGE = (0.08, 0.95)  # excludes the ends of the colormap, which are nearly black
LINE_WIDTH_PX = 1.5
HIGHLIGHT_RADIUS_FACTOR = 1.2
HIGHLIGHT_OPACITY = 0.8
SPLIT_MARKER_SIZE_RADII = 3
PICK_TOLERANCE_PX = 2
HIGHLIGHT_ROLES = (LayerRole.SELECTED_FIBERS, LayerRole.SPLIT_MARKER)


def _select_displayed_samples(fibers: Fibers) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the displayed samples, and the indices into those at which a segment starts."""
    fiber_ids = fibers.sample_fiber_ids
    is_endpoint = (np.diff(fiber_ids, prepend=-1) != 0) | (np.diff(fiber_ids, append=-1) != 0)
    stride = len(fiber_ids) // MAX_RING_COUNT + 1
    sample_indices = np.flatnonzero(is_endpoint | (np.arange(len(fiber_ids)) % stride == 0))
    return sample_indices, np.flatnonzero(np.diff(fiber_ids[sample_indices]) == 0)


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12))


def build_tube_mesh(
    fibers: Fibers, sample_colors: np.ndarray, radius_factor: float = 1.0
) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
    """Return ((vertices, faces), vertex colors) of a surface layer, given `sample_colors` (sample, 3 or 4)."""
    sample_indices, segment_starts = _select_displayed_samples(fibers)
    scale = fibers.geometry.scale if all(fibers.geometry.spacing) else np.ones(3)
    centers = fibers.samples[sample_indices, ZYX_COLUMNS] * scale
    tangents = np.zeros_like(centers)
    for ring_indices in (segment_starts, segment_starts + 1):
        tangents[ring_indices] += centers[segment_starts + 1] - centers[segment_starts]
    normals = np.cross(tangents, [1, 1e-6, 0])  # in the image plane; the offset handles a fiber along z
    normals, binormals = _normalize_rows(normals), _normalize_rows(np.cross(tangents, normals))
    angles = np.linspace(0, 2 * np.pi, TUBE_SIDE_COUNT, endpoint=False)[:, None]
    radial_directions = np.cos(angles) * normals[:, None] + np.sin(angles) * binormals[:, None]  # (ring, side, 3)
    radii = radius_factor * scale[2] * fibers.samples[sample_indices, RADIUS_COLUMN, None, None]
    vertices = to_file_order(fibers, ((centers[:, None] + radii * radial_directions) / scale).reshape(-1, 3))
    left, right = (
        segment_starts[:, None] * TUBE_SIDE_COUNT + (np.arange(TUBE_SIDE_COUNT) + offset) % TUBE_SIDE_COUNT
        for offset in (0, 1)
    )
    next_left, next_right = left + TUBE_SIDE_COUNT, right + TUBE_SIDE_COUNT
    faces = np.stack([left, right, next_left, right, next_right, next_left], axis=-1).reshape(-1, 3)
    # Shading is precomputed, because napari's lighting is wrong under an anisotropic scale.
    brightness = AMBIENT_BRIGHTNESS + (1 - AMBIENT_BRIGHTNESS) * np.abs(radial_directions[..., :1])
    return (vertices.astype(np.float32), faces), (sample_colors[sample_indices, None, :3] * brightness).reshape(-1, 3)


def build_line_vectors(fibers: Fibers) -> tuple[np.ndarray, np.ndarray]:
    """Return the data (segment, 2, 3) of a vectors layer, and the index of each segment's first sample."""
    sample_indices, segment_starts = _select_displayed_samples(fibers)
    positions = to_file_order(fibers, fibers.samples[sample_indices, ZYX_COLUMNS])
    starts, ends = positions[segment_starts], positions[segment_starts + 1]
    return np.stack([starts, ends - starts], axis=1), sample_indices[segment_starts]


def get_layer_options(tracing: TracingContext) -> dict[str, Any]:
    """Return the transform and the metadata of a layer that displays traced fibers."""
    metadata = DerivedRecord(tracing.cloud_layer_id).to_metadata()
    return tracing.layer_transform | {"axis_labels": AXIS_LABELS, "metadata": metadata}


class FiberLayers:
    """Maintains the layers that display the current measurement."""

    def __init__(self, context: DockContext) -> None:
        self._context, self._viewer, self._state = context, context.viewer, context.state.measurement
        self._displayed_transform: dict[str, Any] | None = None

    @property
    def layer(self) -> Any:
        """The layer of all fibers, or None."""
        return self._context.get_layer(LayerRole.FIBERS)

    def show_fibers(self, fibers: Fibers, sample_values: np.ndarray, *, as_tubes: bool) -> None:
        """Draw `fibers`, colored by `sample_values` (sample,). A surface layer is reused, as creating one is slow."""
        tracing = self._state.tracing
        is_aligned = self._displayed_transform is tracing.layer_transform
        if not (fibers and as_tubes and is_aligned and isinstance(self.layer, Surface)):
            self._context.remove_layers(LayerRole.FIBERS, *HIGHLIGHT_ROLES)
        self._displayed_transform = tracing.layer_transform
        if not fibers:
            return
        colors = map_colors(np.interp(sample_values, [sample_values.min(), sample_values.max() + 1e-9], COLORMAP_RANGE))
        layer, layer_options = self.layer, get_layer_options(tracing) | {"name": "Fibers"}
        if not as_tubes:
            vectors, sample_indices = build_line_vectors(fibers)
            style = {"edge_color": colors[sample_indices], "edge_width": LINE_WIDTH_PX, "vector_style": "line"}
            layer = self._viewer.add_vectors(vectors, opacity=1, **style, **layer_options)
        elif layer is None:
            mesh, vertex_colors = build_tube_mesh(fibers, colors)
            layer = self._viewer.add_surface(mesh, vertex_colors=vertex_colors, shading="none", **layer_options)
        else:
            layer.visible = False  # otherwise napari draws the new vertices with the old colors
            layer.data, layer.vertex_colors = build_tube_mesh(fibers, colors)
            show_updated_layer(layer)
        self._context.register_layer(LayerRole.FIBERS, layer)

    def highlight_fibers(self, fibers: Fibers, fiber_ids: Collection[int], split_sample: np.ndarray | None) -> None:
        """Highlight `fiber_ids`, and mark the position of `split_sample`."""
        if not fiber_ids:
            self._context.hide_layers(*HIGHLIGHT_ROLES)
            return
        selected = replace(fibers, lines={fiber_id: fibers.lines[fiber_id] for fiber_id in fiber_ids})
        mesh, _ = build_tube_mesh(selected, np.ones((len(selected.samples), 3)), HIGHLIGHT_RADIUS_FACTOR)
        marker = to_file_order(fibers, np.reshape([] if split_sample is None else split_sample[ZYX_COLUMNS], (-1, 3)))
        marker_size = SPLIT_MARKER_SIZE_RADII * float(selected.samples[:, RADIUS_COLUMN].mean())
        mesh_layer, marker_layer = map(self._context.get_layer, HIGHLIGHT_ROLES)
        if mesh_layer is not None and marker_layer is not None:
            mesh_layer.visible = marker_layer.visible = True
            mesh_layer.data, marker_layer.data, marker_layer.size = mesh, marker, marker_size
            return
        self._context.remove_layers(*HIGHLIGHT_ROLES)
        options = get_layer_options(self._state.tracing) | {"blending": "translucent_no_depth"}
        mesh_layer = self._viewer.add_surface(
            mesh, name="Selected fibers", contrast_limits=(0, 1), shading="none", opacity=HIGHLIGHT_OPACITY, **options
        )
        marker_layer = self._viewer.add_points(
            marker, ndim=3, name="Split here", face_color="red", size=marker_size, **options
        )
        self._context.register_layer(LayerRole.SELECTED_FIBERS, mesh_layer)
        self._context.register_layer(LayerRole.SPLIT_MARKER, marker_layer)

    def find_sample_on_ray(self, fibers: Fibers, world_position: np.ndarray, view_direction: np.ndarray) -> int | None:
        """Return the index of the sample closest to the ray, on the first fiber that the ray hits."""
        if (layer := self.layer) is None:
            return None
        scale, origin = np.abs(layer.scale), layer.world_to_data(world_position)
        direction = (layer.world_to_data(world_position + np.array(view_direction)) - origin) * scale
        offsets = (to_file_order(fibers, fibers.samples[:, ZYX_COLUMNS]) - origin) * scale
        ray_depths = offsets @ direction / (direction @ direction)
        pick_radii = (fibers.samples[:, RADIUS_COLUMN] + PICK_TOLERANCE_PX) * scale[2]
        relative_distances = np.linalg.norm(offsets - ray_depths[:, None] * direction, axis=1) / pick_radii
        if not len(hit_indices := np.flatnonzero(relative_distances < 1)):
            return None
        first_fiber_id = fibers.sample_fiber_ids[hit_indices[ray_depths[hit_indices].argmin()]]
        hit_indices = hit_indices[fibers.sample_fiber_ids[hit_indices] == first_fiber_id]
        return int(hit_indices[relative_distances[hit_indices].argmin()])
