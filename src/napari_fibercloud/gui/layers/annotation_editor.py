"""An annotation as editable labels layers, which are saved automatically."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Labels
from qtpy.QtCore import QCoreApplication, QObject, QTimer, Signal

from ...core.annotations import DatasetItem
from ...core.errors import FibercloudError
from ..dock import Dock
from ..napari_compat import clear_undo_history
from ..state.annotation import AnnotationSession
from ..state.records import DerivedRecord
from ..widgets.palette import SKY_BLUE, VERMILLION
from .display import fit_view_to_box
from .images import CONTRAST_SAMPLE_STRIDE_PX
from .mouse import LEFT_MOUSE_BUTTON, wait_for_click
from .transforms import to_plane_transform, to_transform

if TYPE_CHECKING:
    from ...io.dataset import Dataset

AUTOSAVE_INTERVAL_MS = 400
AGREED_LABEL, DISPUTED_LABEL = 1, 2
OVERLAY_COLORS = {None: "transparent", 0: "transparent", AGREED_LABEL: SKY_BLUE, DISPUTED_LABEL: VERMILLION}
REGION_COLORS = {None: "white", 0: "transparent"}
EDGE_COLORS = {None: "#ffd60a", 0: "transparent"}
REGION_CONTOUR_WIDTH_PX = 2
REGION_BRUSH_SIZE_PX = 40
EDGE_BRUSH_SIZE_PX = 2
CONTRAST_PERCENTILES = (0.05, 99.95)


def compile_labels_layer() -> None:
    """Call in a worker thread: napari's first labels layer triggers about a second of JIT compilation."""
    Labels(np.zeros((2, 2), np.uint8), colormap=OVERLAY_COLORS)


class AnnotationEditor(QObject):
    """Displays an `AnnotationSession`. It polls for changes, because undo and the console emit no paint event."""

    closed = Signal()

    def __init__(self, dock: Dock) -> None:
        super().__init__(dock)
        self._viewer, self._runner = dock.viewer, dock.runner
        self.session: AnnotationSession | None = None
        self._is_tracing = False
        self._trace_anchor: np.ndarray | None = None
        self._layers: list[Any] = []
        self._hidden_layers: list[Any] = []
        self._save_error: FibercloudError | None = None
        self._autosave_timer = QTimer(self, interval=AUTOSAVE_INTERVAL_MS)
        self._autosave_timer.timeout.connect(self.save_changes)
        dock.context.connect_signal(self._viewer.layers.events.removed, self._on_layer_removed)
        dock.hidden.connect(self.save_changes)
        dock.closed.connect(self.close_item)
        QCoreApplication.instance().aboutToQuit.connect(self.save_changes)

    def require_session(self) -> AnnotationSession:
        """Return the session of the open item."""
        if self.session is None:
            raise FibercloudError("No item is open; select one first.")
        return self.session

    def open_item(
        self, dataset: Dataset, item: DatasetItem, observer_key: str, observer_name: str
    ) -> AnnotationSession:
        """Save the open item, and display `item` with the annotation that is stored under `observer_key`."""
        if not self.save_changes():
            raise FibercloudError(self._runner.message_label.text())
        self.session = session = AnnotationSession(dataset, item, observer_key, observer_name)
        self._trace_anchor = None
        transform, empty_mask = to_plane_transform(to_transform(item.geometry)), np.zeros(item.shape, np.uint8)
        if not self._layers:
            self._add_layers(empty_mask, transform)
        self.image_layer.data, self.overlay_layer.data = session.get_slice(), empty_mask
        self._show_stored_masks(session)
        for layer in self._layers:
            layer.scale, layer.units = transform["scale"], transform["units"]
        for layer in (self.region_layer, self.edge_layer):
            clear_undo_history(layer)  # undo must not apply strokes of the previous item
        sample = session.get_slice()[::CONTRAST_SAMPLE_STRIDE_PX, ::CONTRAST_SAMPLE_STRIDE_PX]
        low, high = map(float, np.percentile(sample, CONTRAST_PERCENTILES))
        self.image_layer.contrast_limits = self.image_layer.contrast_limits_range = (low, max(high, low + 1e-6))
        self._viewer.layers.selection.active = self.edge_layer
        self._fit_view(item.region or (0, 0, *item.shape))
        self._autosave_timer.start()
        return session

    def _add_layers(self, empty_mask: np.ndarray, transform: dict[str, Any]) -> None:
        viewer = self._viewer
        self._hidden_layers = [layer for layer in viewer.layers if layer.visible]
        for layer in self._hidden_layers:
            layer.visible = False
        viewer.dims.ndisplay = 2
        options = transform | {"metadata": DerivedRecord().to_metadata()}
        self.image_layer = viewer.add_image(empty_mask, name="Slice", **options)
        self.overlay_layer = viewer.add_labels(
            empty_mask, name="Agreement", colormap=OVERLAY_COLORS, opacity=0.9, **options
        )
        self.region_layer = viewer.add_labels(empty_mask, name="Reviewed region", colormap=REGION_COLORS, **options)
        self.edge_layer = viewer.add_labels(empty_mask, name="Edges", colormap=EDGE_COLORS, opacity=0.8, **options)
        self.overlay_layer.editable = False
        self.region_layer.contour, self.region_layer.brush_size = REGION_CONTOUR_WIDTH_PX, REGION_BRUSH_SIZE_PX
        self.edge_layer.brush_size, self.edge_layer.mode = EDGE_BRUSH_SIZE_PX, "paint"
        self.edge_layer.mouse_drag_callbacks.append(self._on_mouse_drag)
        self._layers = [self.image_layer, self.overlay_layer, self.region_layer, self.edge_layer]

    def _show_stored_masks(self, session: AnnotationSession) -> None:
        self.region_layer.data = session.stored_annotation.reviewed.astype(np.uint8)
        self.edge_layer.data = session.stored_annotation.edges.astype(np.uint8)

    def _fit_view(self, box: tuple[int, ...]) -> None:
        """Zoom to `box`: (top, left, bottom, right) in pixels."""
        fit_view_to_box(self._viewer, (np.reshape(box, (2, 2)) - 0.5) * self.image_layer.scale)

    def show_neighbor_slice(self, z_offset: int) -> None:
        """Display the slice at `z_offset` from the annotated one."""
        if self.session:
            self.image_layer.data = self.session.get_slice(z_offset)

    def show_overlay(self, agreed_mask: np.ndarray, disputed_mask: np.ndarray) -> None:
        """Fill the overlay layer from two masks (y, x)."""
        self.overlay_layer.data = np.where(agreed_mask, AGREED_LABEL, DISPUTED_LABEL * disputed_mask).astype(np.uint8)

    def set_editable(self, is_editable: bool) -> None:
        """Allow or prevent painting."""
        self.edge_layer.editable = self.region_layer.editable = is_editable

    def paint_edges(self, pixels_yx: np.ndarray) -> None:
        """Add edge pixels (pixel, 2) as one undo step."""
        indices = np.rint(pixels_yx).astype(int).clip(0, np.subtract(self.edge_layer.data.shape, 1))
        if len(indices):
            self.edge_layer.data_setitem(tuple(indices.T), 1)

    def compute_view_mask(self) -> np.ndarray:
        """Return the mask (y, x) of the visible part of the slice."""
        camera = self._viewer.scene.camera
        half_extents = np.divide(self._viewer.canvas.size, 2 * camera.zoom)
        axes = zip(self.region_layer.data.shape, self.image_layer.scale, camera.center[1:], half_extents, strict=True)
        row_mask, column_mask = (
            np.abs(np.arange(size) * scale - center) <= half_extent for size, scale, center, half_extent in axes
        )
        return np.outer(row_mask, column_mask)

    def mark_view_reviewed(self) -> None:
        """Add the visible part of the slice to the reviewed region."""
        self.region_layer.data_setitem(np.nonzero(self.compute_view_mask()), 1)

    def set_tracing(self, is_tracing: bool) -> None:
        """Switch between painting and tracing, in which a click extends a line along an edge; a right click ends it."""
        self._is_tracing, self._trace_anchor = is_tracing, None
        if self.session:
            self._viewer.layers.selection.active = self.edge_layer
            self.edge_layer.mode = "pan_zoom" if is_tracing else "paint"

    def _on_mouse_drag(self, layer: Any, event: Any) -> Iterator[None]:
        if not (self._is_tracing and (session := self.session) and layer.mode == "pan_zoom"):
            return
        position = np.array(layer.world_to_data(event.position))
        if not (yield from wait_for_click(event)):
            return
        from ...annotation.snapping import trace_edge

        start, self._trace_anchor = self._trace_anchor, position if event.button == LEFT_MOUSE_BUTTON else None
        if start is not None and self._trace_anchor is not None:
            self.paint_edges(trace_edge(session.get_slice(), start, position, session.item.binning_zyx[1]))

    def save_changes(self) -> bool:
        """Store any changes, and return whether the stored annotation is up to date."""
        if self.session is None:
            return True
        try:
            is_merged = self.session.save_masks(self.edge_layer.data > 0, self.region_layer.data > 0)
        except FibercloudError as error:
            self._save_error = error
            self._runner.show_message(f"Saving failed and will be retried: {error}", is_error=True)
            return False
        if is_merged:
            self._show_stored_masks(self.session)
        if self._save_error:
            self._save_error = None
            self._runner.show_message("Saved.")
        return True

    def close_item(self) -> None:
        """Save, remove the layers, and show those that were hidden. If saving fails, the item stays open."""
        if self.session is None or not self.save_changes():
            return
        self._autosave_timer.stop()
        layers, self._layers, self.session = self._layers, [], None
        for layer in reversed(layers):
            if layer in self._viewer.layers:
                self._viewer.layers.remove(layer)
        for layer in self._hidden_layers:
            layer.visible = True
        self.closed.emit()

    def _on_layer_removed(self, event: Any) -> None:
        if event.value in self._layers:
            self.save_changes()
            QTimer.singleShot(0, self, self.close_item)  # after napari has finished the removal
