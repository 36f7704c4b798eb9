"""The 2D view in which fibers are reviewed: the micrograph, with outlines, labels, untraced edges and excluded area."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from ...core.cloud import YX_COLUMNS
from ...core.fibers import RADIUS_COLUMN, SUPPORT_COLUMN, Fibers
from ...core.field_box import compute_field_box
from ...core.measurement import Measurement
from ...core.micrograph import Micrograph, compute_display_binning
from ...reporting.labels import iter_label_centers
from ..context import DockContext, remove_layers
from ..state.records import DerivedRecord
from ..widgets.palette import BLUISH_GREEN, ORANGE, REDDISH_PURPLE, SKY_BLUE, YELLOW, to_rgba
from .display import fit_view_to_box, show_3d_view
from .transforms import apply_binning, to_plane_transform

LEGEND = {
    "traced": SKY_BLUE,
    "accepted": BLUISH_GREEN,
    "selected": YELLOW,
    "untraced edge": ORANGE,
    "excluded": REDDISH_PURPLE,
}
MAX_SEGMENT_COUNT = 6_000  # per side; center lines are decimated to about this many for display
MAX_UNTRACED_POINT_COUNT = 5_000
MAX_LABEL_COUNT = 60  # of the longest fibers in view; more would cover the image
# In canvas pixels.
OUTLINE_WIDTH_PX, SELECTION_WIDTH_PX, UNTRACED_POINT_SIZE_PX, PICK_TOLERANCE_PX, CLICK_MARKER_SIZE_PX = (
    1.6,
    2.6,
    3,
    4,
    5,
)
LABEL_FONT_SIZE_PT, LABEL_CHARACTER_SIZE_PX = 8, (14, 8)  # (height, width), on the canvas
MICROGRAPH_OPACITY = 0.6  # on the black canvas; outlines and labels are illegible on white
EXCLUDED_OPACITY = 0.45
EMPTY_VECTORS = np.zeros((0, 2, 2))


def _to_vectors(polyline: np.ndarray) -> np.ndarray:
    """Return the segments (k - 1, 2, 2) of `polyline` (k, 2), as start and displacement."""
    return np.stack([polyline[:-1], np.diff(polyline, axis=0)], axis=1)


def build_outline_vectors(samples: np.ndarray, fiber_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the segments (n, 2, 2) of both edges of `samples` (k, 5), and their fiber IDs. Bridged ones are dashed."""
    is_endpoint = (np.diff(fiber_ids, prepend=-1) != 0) | (np.diff(fiber_ids, append=-1) != 0)
    is_kept = is_endpoint | (np.arange(len(samples)) % (len(samples) // MAX_SEGMENT_COUNT + 1) == 0)
    samples, fiber_ids = samples[is_kept], fiber_ids[is_kept]
    starts, centers = np.flatnonzero(np.diff(fiber_ids) == 0), samples[:, YX_COLUMNS]
    tangents = np.zeros_like(centers)
    for indices in (starts, starts + 1):
        tangents[indices] += centers[starts + 1] - centers[starts]
    offsets = tangents[:, ::-1] * [1, -1] * (samples[:, RADIUS_COLUMN] / np.hypot(*tangents.T).clip(min=1e-9))[:, None]
    vectors = np.concatenate([_to_vectors(centers + offsets)[starts], _to_vectors(centers - offsets)[starts]])
    vectors[np.tile(samples[starts, SUPPORT_COLUMN] == 0, 2), 1] /= 2
    return vectors, np.tile(fiber_ids[starts], 2)


def _set_vectors(layer: Any, vectors: np.ndarray, colors: Any) -> None:
    was_visible = layer.visible
    if not was_visible:  # a hidden layer keeps the indices of its previous data, and applies them to the colors
        layer.visible = True
    layer.data = vectors
    if len(vectors):
        layer.edge_color = colors
    if not was_visible:
        layer.visible = False


def _set_points(layer: Any, positions: np.ndarray, text: dict[str, Any] | None = None) -> None:
    layer.data, layer.selected_data, layer.editable = positions, set(), False
    if text:
        layer.text = text


class ReviewLayers:
    """Has the canvas to itself between `open_view` and `close_view`. Positions are (row, column) in the stack."""

    def __init__(self, context: DockContext, actions_by_key: Mapping[str, Callable[[], object]]) -> None:
        self._viewer, self._actions_by_key = context.viewer, actions_by_key
        self.layers: list[Any] = []
        self._hidden_layers: list[Any] = []
        self._was_3d = False
        self._transform: dict[str, Any] = {}
        self._displayed_image: Micrograph | None = None
        self._displayed_exclusion: object = None

    def open_view(self, transform: dict[str, Any]) -> None:
        """Hide the other layers, and add empty ones at the rows and columns of the 3D layer `transform`."""
        viewer = self._viewer
        if not self.layers:
            self._was_3d, viewer.dims.ndisplay = viewer.dims.ndisplay == 3, 2
            self._hidden_layers = [layer for layer in viewer.layers if layer.visible]
            for layer in self._hidden_layers:
                layer.visible = False
            self._add_layers(to_plane_transform(transform) | {"metadata": DerivedRecord().to_metadata()})
        self._transform = to_plane_transform(transform)
        self._displayed_image = self._displayed_exclusion = None
        for layer in self.layers:
            layer.scale, layer.translate, layer.units = self._transform.values()

    def _add_layers(self, options: dict[str, Any]) -> None:
        viewer, empty_image = self._viewer, np.zeros((1, 1), np.uint8)
        self.image_layer = viewer.add_image(
            empty_image, name="Micrograph", contrast_limits=(0, 255), opacity=MICROGRAPH_OPACITY, **options
        )
        self.excluded_layer = viewer.add_image(
            empty_image,
            name="Excluded area",
            colormap={"colors": [(*to_rgba(REDDISH_PURPLE)[:3], 0), to_rgba(REDDISH_PURPLE)], "name": "excluded"},
            contrast_limits=(0, 255),
            opacity=EXCLUDED_OPACITY,
            **options,
        )
        options = options | {"ndim": 2, "blending": "translucent_no_depth", "opacity": 1}
        point_options = options | {"border_width": 0, "border_color": ORANGE, "face_color": ORANGE}
        self.untraced_layer = viewer.add_points(
            name="Untraced edges", canvas_size_limits=(UNTRACED_POINT_SIZE_PX,) * 2, **point_options
        )
        self.outline_layer = viewer.add_vectors(EMPTY_VECTORS, name="Outlines", vector_style="line", **options)
        self.selection_layer = viewer.add_vectors(
            EMPTY_VECTORS, name="Selection", vector_style="line", edge_color=YELLOW, **options
        )
        self.label_layer = viewer.add_points(name="Numbers", canvas_size_limits=(0, 0), **point_options)
        self.layers = list(viewer.layers[viewer.layers.index(self.image_layer) :])
        for layer in self.layers:
            layer.editable = False
            for key, action in self._actions_by_key.items():
                layer.bind_key(key, lambda _, action=action: action(), overwrite=True)
        viewer.layers.selection.active = self.image_layer  # its contrast is the control that a review needs
        viewer.canvas.overlays.scale_bar.visible = True
        viewer.canvas.overlays.axes.visible = False

    def close_view(self) -> None:
        """Remove the layers, and restore those that were hidden."""
        viewer, layers, self.layers = self._viewer, self.layers, []
        remove_layers(viewer, reversed(layers))
        hidden_layers, self._hidden_layers = self._hidden_layers, []
        for layer in hidden_layers:
            layer.visible = True
        if layers and self._was_3d:
            planes = (layer for layer in hidden_layers if getattr(layer, "depiction", "") == "plane")
            show_3d_view(viewer, next(planes, None))

    def fit_view(self, fibers: Fibers) -> None:
        """Zoom to the whole field."""
        if (box := compute_field_box(fibers.extent)) is not None:
            fit_view_to_box(self._viewer, np.array([self.outline_layer.data_to_world(corner) for corner in box[:, 1:]]))
        else:
            self._viewer.fit_to_view()

    def show_image(self, image: Micrograph | None) -> None:
        """Display `image` behind the outlines."""
        if image is None or image is not self._displayed_image:
            self._displayed_image = image
            self._set_pixels(
                self.image_layer, *((image.pixels, image.binning) if image else (np.zeros((1, 1), "u1"), 1))
            )

    def _set_pixels(self, layer: Any, pixels: np.ndarray, binning: int) -> None:
        transform = apply_binning(self._transform, binning)
        layer.data, layer.scale, layer.translate = pixels, transform["scale"], transform["translate"]

    def show_result(self, result: Measurement) -> None:
        """Draw the outlines, the untraced edges and the excluded area of `result`."""
        fibers = result.fibers
        vectors, fiber_ids = build_outline_vectors(fibers.samples, fibers.sample_fiber_ids)
        is_accepted = np.isin(fiber_ids, list(result.traced.project.accepted_ids))
        colors = np.where(is_accepted[:, None], to_rgba(BLUISH_GREEN), to_rgba(SKY_BLUE))
        bond_vectors = [_to_vectors(np.vstack([bond.outline, bond.outline[:1]])) for bond in fibers.bonds]
        vectors = np.concatenate([vectors, *bond_vectors])
        colors = np.pad(colors, ((0, len(vectors) - len(colors)), (0, 0)), constant_values=1)  # bonds are white
        _set_vectors(self.outline_layer, vectors, colors)
        untraced = fibers.untraced[:: len(fibers.untraced) // MAX_UNTRACED_POINT_COUNT + 1, YX_COLUMNS]
        if not np.array_equal(untraced, self.untraced_layer.data):
            _set_points(self.untraced_layer, untraced)
        if (exclusion := (fibers.valid_area, result.settings.region)) != self._displayed_exclusion:
            self._displayed_exclusion = exclusion
            self._show_excluded_area(fibers, result.settings.region)

    def _show_excluded_area(self, fibers: Fibers, region: str | None) -> None:
        box = compute_field_box(fibers.extent, region)
        if box is None or not fibers.extent or not (fibers.valid_area or region):
            self._set_pixels(self.excluded_layer, np.zeros((1, 1), np.uint8), 1)
            return
        stride, shape = compute_display_binning(fibers.extent[1:]), fibers.extent[1:]
        fraction = fibers.valid_area.compute_valid_fraction(*box[:, 0]) if fibers.valid_area else np.ones(shape)
        is_row_inside, is_column_inside = (
            (low <= np.arange(size)) & (np.arange(size) <= high)
            for size, (low, high) in zip(shape, box.T[1:], strict=True)
        )
        fraction = (fraction * np.outer(is_row_inside, is_column_inside))[::stride, ::stride]
        excluded_fraction = 1 - fraction / (fraction.max() or 1)  # a missing slice does not shade the whole field
        self._set_pixels(self.excluded_layer, np.rint(255 * excluded_fraction).astype(np.uint8), stride)

    def show_selection(
        self, fibers: Fibers, fiber_ids: Collection[int], clicks: np.ndarray, *, is_closed: bool
    ) -> None:
        """Highlight `fiber_ids`, and draw crosses at `clicks` (k, 2), connected by a line or polygon."""
        is_selected = np.isin(fibers.sample_fiber_ids, list(fiber_ids))
        parts = [build_outline_vectors(fibers.samples[is_selected], fibers.sample_fiber_ids[is_selected])[0]]
        parts.append(_to_vectors(np.vstack([clicks, clicks[: int(is_closed and len(clicks) > 2)]])))
        arms = CLICK_MARKER_SIZE_PX * self._canvas_pixel_size * np.eye(2)
        parts += [_to_vectors(np.array([click - arm, click + arm])) for click in clicks for arm in arms]
        vectors = np.concatenate(parts)
        _set_vectors(self.selection_layer, vectors[vectors[:, 1].any(axis=1)], YELLOW)

    @property
    def _canvas_pixel_size(self) -> float:
        """The size of a canvas pixel in pixels of the stack."""
        return float(1 / self._viewer.scene.camera.zoom / abs(self.outline_layer.scale[-1]))

    def _compute_view_corners(self) -> np.ndarray:
        center = self.outline_layer.world_to_data(self._viewer.scene.camera.center[-2:])
        return np.asarray(center + np.outer([-0.5, 0.5], self._viewer.canvas.size) * self._canvas_pixel_size)

    def _mask_positions_in_view(self, positions: np.ndarray) -> np.ndarray:
        low, high = self._compute_view_corners()
        return np.asarray(((low < positions) & (positions < high)).all(axis=-1))

    def update_for_camera(self, result: Measurement) -> None:
        """Keep the line widths constant on the canvas, and label the fibers in view with their ID and diameter."""
        for layer, width in ((self.outline_layer, OUTLINE_WIDTH_PX), (self.selection_layer, SELECTION_WIDTH_PX)):
            if layer.edge_width != (edge_width := width * self._canvas_pixel_size):
                layer.edge_width = edge_width
        fibers = result.fibers
        indices = np.flatnonzero(self._mask_positions_in_view(fibers.samples[:, YX_COLUMNS]))
        fiber_ids, starts, counts = np.unique(fibers.sample_fiber_ids[indices], return_index=True, return_counts=True)
        longest = np.argsort(-counts, kind="stable")[:MAX_LABEL_COUNT]
        diameters = dict(zip(fibers.lines, result.table.get(f"diameter_{result.unit}", ()), strict=True))
        labels = [f"#{fiber_id} ø{diameters[fiber_id]:.3g}" for fiber_id in fiber_ids[longest].tolist()]
        lines = (fibers.samples[indices[starts[row] : starts[row] + counts[row]], YX_COLUMNS] for row in longest)
        sizes = (np.multiply(LABEL_CHARACTER_SIZE_PX, [1, len(label)]) * self._canvas_pixel_size for label in labels)
        centers = iter_label_centers(zip(lines, sizes, strict=True), self._compute_view_corners())
        center_by_label = {label: center for label, center in zip(labels, centers, strict=True) if center is not None}
        text = {"string": list(center_by_label), "size": LABEL_FONT_SIZE_PT, "color": YELLOW} if labels else None
        _set_points(self.label_layer, np.reshape(list(center_by_label.values()), (-1, 2)), text)

    def pan_into_view(self, position: np.ndarray) -> None:
        """Center the view on `position` if that is outside it."""
        if not self._mask_positions_in_view(position):
            self._viewer.scene.camera.center = (0, *self.outline_layer.data_to_world(position))

    def convert_to_position(self, world_position: tuple[float, ...]) -> np.ndarray:
        """Return the (row, column) of a mouse event's position."""
        return np.array(self.outline_layer.world_to_data(world_position))

    def find_sample(self, fibers: Fibers, position: np.ndarray) -> int | None:
        """Return the index of the sample of `fibers` whose outline contains `position` most centrally, if any does."""
        pick_radii = fibers.samples[:, RADIUS_COLUMN] + 2 + PICK_TOLERANCE_PX * self._canvas_pixel_size
        relative_distances = np.hypot(*(fibers.samples[:, YX_COLUMNS] - position).T) / pick_radii
        return int(relative_distances.argmin()) if relative_distances.min(initial=1) < 1 else None
