"""The legend of a cloud, its confidence filter, derived images and export."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image
from qtpy.QtCore import QSignalBlocker, Qt, QTimer, Signal
from qtpy.QtWidgets import QLabel, QSlider, QWidget

from ...core.cloud import PointCloud
from ...core.geometry import UNIT_LABELS
from ...core.settings import MIN_CANDIDATE_CONFIDENCE
from ...workflows.export import (
    ExportRequest,
    ImageKind,
    export_reconstruction,
    list_image_kinds,
    render_image,
    validate_export,
)
from ..context import DockContext
from ..dock import show_dock
from ..layers.clouds import (
    count_edited_points,
    get_cloud_record,
    get_depth_range,
    get_edited_cloud,
    has_colors,
    redraw_cloud_layer,
)
from ..layers.derived import add_depth_map_layer, add_rendered_layer
from ..layers.images import get_input_paths
from ..layers.sources import is_current_cloud_layer
from ..state.viewer import LayerRole
from ..widgets.color_bar import create_color_bar
from ..widgets.dialogs import request_save_target
from ..widgets.layout import create_column, create_label, create_row

CLOUD_SUFFIX_BY_LABEL = {"PLY cloud": ".ply", "CSV table": ".csv", "ParaView cloud": ".vtu"}
IMAGE_LABELS = {
    ImageKind.DEPTH_MAP: "Depth map",
    ImageKind.ALL_IN_FOCUS: "All in focus",
    ImageKind.REFOCUSED: "Refocused stack",
    ImageKind.FOCUSED: "Focused only",
}
THRESHOLD_DEBOUNCE_MS = 120
MAX_THRESHOLD_PERCENT = 99


class CloudPanel(QWidget):
    """Operates on the most recently selected cloud layer."""

    threshold_changed = Signal(float)

    def __init__(self, context: DockContext) -> None:
        super().__init__()
        self._context, self._viewer, self._runner = context, context.viewer, context.runner
        create_button = self._runner.create_button
        self._min_depth_label, self._max_depth_label = create_label(), create_label()
        self._color_bar, self._threshold_label, self.count_label = create_color_bar(), QLabel(), create_label()
        self.threshold_slider = QSlider(Qt.Orientation.Horizontal)
        self.threshold_slider.setRange(round(100 * MIN_CANDIDATE_CONFIDENCE), MAX_THRESHOLD_PERCENT)
        self.threshold_slider.setToolTip("The minimum confidence of the points that are displayed and exported.")
        self.image_buttons = {
            kind: create_button(label, partial(self._add_image_layer, kind)) for kind, label in IMAGE_LABELS.items()
        }
        self.export_button = create_button(
            "Export…", self._export_file, "Write the whole cloud, a depth map or an all-in-focus image."
        )
        self.review_button = create_button(
            "Review its fibers", partial(self._measure_in_dock, "Review"), "Check and correct them on the image."
        )
        self.measure_button = create_button(
            "Measure its fibers", partial(self._measure_in_dock, "Measure"), "Show them in 3D, with tables and plots."
        )
        self._fiber_buttons = create_row(self.review_button, self.measure_button)
        buttons = self.image_buttons
        self._array_buttons = create_row(buttons[ImageKind.REFOCUSED], buttons[ImageKind.FOCUSED])
        actions = create_column(
            create_row(buttons[ImageKind.DEPTH_MAP], buttons[ImageKind.ALL_IN_FOCUS], self.export_button),
            self._array_buttons,
            self._fiber_buttons,
        )
        legend = create_row(QLabel("Depth"), self._min_depth_label, self._color_bar, self._max_depth_label)
        legend.layout().setStretchFactor(self._color_bar, 1)
        threshold_row = create_row(self._threshold_label, self.threshold_slider)
        create_column(legend, threshold_row, self.count_label, actions, parent=self)

        self._debounce_timer = QTimer(self, singleShot=True, interval=THRESHOLD_DEBOUNCE_MS)
        self._debounce_timer.timeout.connect(self._apply_threshold)
        self._refresh_timer = QTimer(self, singleShot=True)
        self._refresh_timer.timeout.connect(self.refresh_widgets)
        self.threshold_slider.valueChanged.connect(self._on_slider_moved)
        self._runner.disable_while_busy(actions)
        context.connect_signal(self._viewer.layers.selection.events.active, self.refresh_widgets)
        context.connect_signal(self._viewer.layers.events.removed, self.refresh_widgets)
        context.connect_signal(context.state.cloud_calibrated, self.refresh_widgets)
        context.connect_signal(context.state.reconstruction.source.layer_changed, self.refresh_widgets)

    @property
    def layer(self) -> Any:
        """The cloud layer that the panel operates on, or None."""
        return self._context.get_layer(LayerRole.ACTIVE_CLOUD)

    def get_cloud(self) -> PointCloud:
        """Return the whole cloud, with the user's threshold and edits."""
        if self._debounce_timer.isActive():
            self._apply_threshold()
        return get_edited_cloud(self.layer)

    def refresh_widgets(self) -> None:
        """Display the current stack's selected cloud, else the previous one, else the last; or hide the panel."""
        layers = self._viewer.layers
        candidates = (layers.selection.active, self.layer, *reversed(layers))
        current_layers = (layer for layer in candidates if is_current_cloud_layer(self._context, layer))
        layer = next((layer for layer in current_layers if layer in layers), None)
        self.setVisible(layer is not None)
        if layer is None:
            return
        self._context.register_layer(LayerRole.ACTIVE_CLOUD, layer)
        self._context.connect_signal(layer.events.data, self._on_points_edited)
        self._show_legend(get_cloud_record(layer).cloud)
        point_count, displayed_count = count_edited_points(layer), len(layer.data)
        suffix = f"; {displayed_count:,} of them are drawn" if displayed_count < point_count else ""
        self.count_label.setText(f"{point_count:,} points{suffix}.")
        for kind, button in self.image_buttons.items():
            button.setEnabled(kind in self._list_image_kinds())

    def show_preview(self, chunk: PointCloud) -> None:
        """Display the legend and the slider for a running reconstruction."""
        self._context.state.layer_ids.pop(LayerRole.ACTIVE_CLOUD, None)
        self._show_legend(chunk)
        self.count_label.setText("")

    def _list_image_kinds(self) -> tuple[ImageKind, ...]:
        record = get_cloud_record(self.layer)
        depth_map_kinds = (ImageKind.DEPTH_MAP,) if record.cloud.extent else ()
        return *depth_map_kinds, *list_image_kinds(record.image_source)

    def _show_legend(self, cloud: PointCloud) -> None:
        min_depth, max_depth = cloud.geometry.convert_index_to_z(np.array(get_depth_range(cloud)))
        is_array = has_colors(cloud)
        self._color_bar.setHidden(is_array)
        self._fiber_buttons.setHidden(is_array)
        self._array_buttons.setVisible(is_array)
        self._min_depth_label.setText(f"{min_depth:.4g} to" if is_array else f"{min_depth:.4g}")
        self._max_depth_label.setText(f"{max_depth:.4g} {UNIT_LABELS[cloud.geometry.units[2]]}")
        if not self._debounce_timer.isActive():  # otherwise the user is moving the slider
            with QSignalBlocker(self.threshold_slider):
                self.threshold_slider.setValue(round(100 * cloud.threshold))
        self._update_threshold_label()
        self.show()

    @property
    def _threshold(self) -> float:
        return float(self.threshold_slider.value() / 100)

    def _update_threshold_label(self) -> None:
        self._threshold_label.setText(f"Confidence ≥ {self._threshold:.2f}")

    def _on_points_edited(self, event: Any) -> None:
        if str(event.action) in ("added", "removed"):
            self._refresh_timer.start()

    def _on_slider_moved(self) -> None:
        self._update_threshold_label()
        self.threshold_changed.emit(self._threshold)
        self._debounce_timer.start()

    def _apply_threshold(self) -> None:
        self._debounce_timer.stop()
        if (layer := self.layer) is not None:
            cloud = get_edited_cloud(layer).with_threshold(self._threshold)
            redraw_cloud_layer(layer, get_cloud_record(layer).with_cloud(cloud))
            self.refresh_widgets()

    def _measure_in_dock(self, dock_name: str) -> None:
        self.get_cloud()  # applies a pending threshold
        self._viewer.layers.selection.active = self.layer
        dock = show_dock(self._viewer, dock_name)
        with dock.runner.report_errors():
            dock.measure_layer()

    def _add_image_layer(self, kind: ImageKind) -> None:
        cloud, cloud_layer = self.get_cloud(), self.layer
        if kind is ImageKind.DEPTH_MAP:
            self._viewer.dims.ndisplay = 2
            add_depth_map_layer(self._viewer, cloud_layer, cloud)
            return

        def show_image(image: np.ndarray) -> None:
            self._viewer.dims.ndisplay = 2
            add_rendered_layer(self._viewer, cloud_layer, image, IMAGE_LABELS[kind])
            self._runner.show_message("")

        job = partial(render_image, kind, cloud, get_cloud_record(cloud_layer).image_source)
        self._runner.start_job("Rendering…", job, on_result=show_image)

    def _export_file(self) -> None:
        kind_by_label = {IMAGE_LABELS[kind]: kind for kind in self._list_image_kinds()}
        suffix_by_label = CLOUD_SUFFIX_BY_LABEL | dict.fromkeys(kind_by_label, ".tif")
        if not (target := request_save_target(self, Path(self.layer.name).name, suffix_by_label)):
            return
        cloud, kind = self.get_cloud(), kind_by_label.get(target.format_label)
        if kind is None:
            request = ExportRequest(cloud_path=target.path, overwrite=target.overwrite)
            message = f"Wrote {len(cloud):,} points to {target.path}."
        else:
            request = ExportRequest(image_paths={kind: target.path}, overwrite=target.overwrite)
            message = f"Wrote {target.path}."
        image_layers = [layer for layer in self._viewer.layers if isinstance(layer, Image)]
        validate_export(request, [path for layer in image_layers for path in get_input_paths(layer)])
        self._runner.start_job(
            "Writing…",
            partial(export_reconstruction, cloud, get_cloud_record(self.layer).image_source, request),
            on_result=lambda _: self._runner.show_message(message),
            is_cancellable=kind not in (None, ImageKind.DEPTH_MAP),  # those two are a single atomic write
        )
