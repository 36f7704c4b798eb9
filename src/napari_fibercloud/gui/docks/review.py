"""The Review dock."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QCheckBox, QLabel

from ...core.cloud import YX_COLUMNS
from ...core.measurement import Measurement
from ...core.quantities import QUANTITIES
from ..dock import Dock, show_dock
from ..layers.fibers import HIGHLIGHT_ROLES
from ..layers.mouse import LEFT_MOUSE_BUTTON, wait_for_click
from ..layers.review import LEGEND, ReviewLayers
from ..layers.transforms import to_transform
from ..measurement_controller import MeasurementController
from ..napari_compat import get_canvas_widget
from ..panels.corrections import CorrectionPanel
from ..panels.inspector import InspectorPanel
from ..panels.limits import LimitNotice
from ..panels.project import ProjectPanel
from ..panels.report import ReportPanel
from ..panels.training_fibers import TrainingFiberPanel
from ..state.measurement import TracingContext
from ..state.review import DrawingTool, ReviewSelection
from ..state.viewer import LayerRole
from ..widgets.layout import PRIMARY_BUTTON_STYLE, create_collapsible, create_column, create_label
from ..widgets.notices import create_notice, show_notice

DISPLAYED_QUANTITY_NAMES = ("fiber_count", "diameter_mean", "porosity")
CAMERA_DEBOUNCE_MS = 120
EMPTY_HINT = "Reconstruct a stack and click Review its fibers, click a field in the Batch dock, or open a project."


class ReviewDock(Dock):
    """Shows the traced fibers on the micrograph, and lets the user correct them. It has the canvas while in front."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        context, runner = self.context, self.runner
        self.state, self.controller = context.state.measurement, MeasurementController(self)
        self._tracing: TracingContext | None = None  # of the displayed field
        self.project_panel, self.inspector = (
            ProjectPanel(context, self.controller),
            InspectorPanel(self, self.controller),
        )
        self.correction_panel = corrections = CorrectionPanel(context, self.controller)
        self.report_panel, self.training_panel = ReportPanel(context), TrainingFiberPanel(context)
        self.quality_label, self.figures_label = create_notice(), create_label()
        self.slice_check_box = QCheckBox("Show the best slice in the viewer (B)")
        self.batch_button = runner.create_button(
            "Update the batch",
            self._update_batch,
            "Compare the lots again, with your corrections.",
        )
        self.batch_button.setStyleSheet(PRIMARY_BUTTON_STYLE)
        self.review_layers = ReviewLayers(context, corrections.list_key_actions() | {"B": self.slice_check_box.click})
        legend = " ".join(
            f'<nobr><span style="color: {color}">\N{BLACK SQUARE}</span>&nbsp;{name}</nobr>'
            for name, color in LEGEND.items()
        )
        self._hint_label = create_label(EMPTY_HINT)
        self.limit_notice = LimitNotice(context)
        self._results = create_column(
            self.quality_label, self.limit_notice, self.figures_label, self.inspector, corrections
        )
        self._outputs = create_column(
            self.batch_button,
            self.slice_check_box,
            QLabel(legend, wordWrap=True),
            self.report_panel,
            create_collapsible("Train on the accepted fibers", self.training_panel),
        )
        self.set_content(self.project_panel, self._hint_label, self._results, runner, self._outputs)

        # Redrawing follows the figures in a later event, so that they are painted first.
        self._redraw_timer, self._selection_timer = QTimer(self, singleShot=True), QTimer(self, singleShot=True)
        self._redraw_timer.timeout.connect(self._redraw_result)
        self._selection_timer.timeout.connect(self._show_selection)
        self._camera_timer = QTimer(self, singleShot=True, interval=CAMERA_DEBOUNCE_MS)
        self._camera_timer.timeout.connect(self._update_for_camera)
        runner.disable_while_busy(self.project_panel, corrections, self._outputs)
        runner.busy_changed.connect(self._discard_preview)
        self.controller.previewed.connect(self._show_figures)
        corrections.selection_changed.connect(self._selection_timer.start)
        corrections.drawing_changed.connect(self._show_drawing)
        self.inspector.slice_changed.connect(self._show_image)
        self.slice_check_box.toggled.connect(self._show_image)
        self.exposure_changed.connect(self._redraw_result)
        self.closed.connect(self._release_viewer)
        camera_events = self.viewer.scene.camera.events
        for event in (camera_events.zoom, camera_events.center):
            context.connect_signal(event, self._schedule_camera_update)
        context.connect_signal(self.viewer.layers.events.removed, self._on_layer_removed)
        context.connect_signal(self.state.result_changed, self._show_result)
        self.viewer.mouse_drag_callbacks.append(self._on_mouse_drag)
        self._show_result()

    @property
    def selection(self) -> ReviewSelection:
        """The selected fibers and the clicked points. It exists once there is a measurement."""
        return self.correction_panel.selection

    def measure_layer(self) -> None:
        """Trace the selected cloud, and review it."""
        self.controller.measure_layer()

    def _show_result(self) -> None:
        result, tracing = self.state.result, self.state.tracing
        self._hint_label.setVisible(result is None)
        self._results.setVisible(result is not None)
        self._outputs.setVisible(result is not None)
        if result is None:
            return
        if tracing is self._tracing:
            self.selection.set_result(result)
        else:
            self._tracing, self._is_view_stale, self.correction_panel.selection = tracing, True, ReviewSelection(result)
            self.runner.show_message("")
        self.batch_button.setVisible(self._find_batch_directory() is not None)
        self._show_quality(result)
        self._show_figures(result)
        self.correction_panel.refresh_widgets()
        self._redraw_timer.start()

    def _find_batch_directory(self) -> Path | None:
        from ...workflows.batch_results import find_batch_directory

        project_path = self.state.tracing.project_path
        return project_path and find_batch_directory(project_path)

    def _update_batch(self) -> None:
        show_dock(self.viewer, "Batch").open_batch(self._find_batch_directory())

    def _show_quality(self, result: Measurement) -> None:
        from ...workflows.batch_results import find_field_name

        quality, project_path = result.quality, self.state.tracing.project_path
        name = (project_path and find_field_name(project_path)) or result.traced.provenance.get("source", "Fibers")
        heading = f"{name}: quality {quality.verdict}."
        show_notice(self.quality_label, [heading, *(reason.finding for reason in quality.reasons[:1])], quality.verdict)
        self.quality_label.setToolTip(str(quality))

    def _discard_preview(self, is_busy: bool) -> None:
        """Show the stored result's figures again, in case the job was cancelled. A new result replaces them."""
        if not is_busy and self.state.result:
            self._show_figures(self.state.result)

    def _show_figures(self, result: Measurement) -> None:
        rows = dict(zip(QUANTITIES, result.format_rows(), strict=True))
        lines = [
            f"{row.title}: {row.value}" + f" ({row.interval})" * bool(row.interval)
            for row in map(rows.__getitem__, DISPLAYED_QUANTITY_NAMES)
            if row.is_known
        ]
        edits = result.traced.provenance.get("edits", ())
        self.figures_label.setText(
            "\n".join([*lines, f"Edits: {len(edits)}" + (f"; last: {edits[-1]}" if edits else "")])
        )

    def _redraw_result(self) -> None:
        result, layers = self.state.result, self.review_layers
        if not self.is_exposed:
            self._close_view()
            return
        if not self.state.is_reviewing:
            self.state.set_is_reviewing(True)
        if result is None:
            return
        is_new_view = self._is_view_stale or not layers.layers
        if is_new_view:
            self.context.remove_layers(LayerRole.FIBERS, *HIGHLIGHT_ROLES)  # edits would leave them stale
            fibers, transform = result.fibers, self.state.tracing.layer_transform
            # The other docks keep a single image in pixels, and the scale bar needs its pixel size.
            layers.open_view(to_transform(fibers.geometry) if fibers.is_single_image else transform)
        layers.show_result(result)
        self._show_image()
        if is_new_view:
            self._is_view_stale = False
            layers.fit_view(result.fibers)
            get_canvas_widget(self.viewer).setFocus()  # for the shortcuts
        self._show_selection()
        self._schedule_camera_update()

    def _close_view(self) -> None:
        self.review_layers.close_view()
        if self.state.is_reviewing:
            self.state.set_is_reviewing(False)

    def _release_viewer(self) -> None:
        with suppress(ValueError):  # a dock may be closed more than once
            self.viewer.mouse_drag_callbacks.remove(self._on_mouse_drag)

    def _on_layer_removed(self, event: Any) -> None:
        if event.value in self.review_layers.layers:
            QTimer.singleShot(0, self, self.review_layers.close_view)  # after napari has finished the removal

    def _show_image(self) -> None:
        if self.review_layers.layers:
            micrograph, best_slice = self.selection.result.traced.micrograph, self.inspector.best_slice
            is_slice_shown = self.slice_check_box.isChecked() or micrograph is None
            self.review_layers.show_image(best_slice if is_slice_shown and best_slice else micrograph)

    def _show_selection(self) -> None:
        self._selection_timer.stop()
        self._show_drawing()
        self.inspector.show_selection(self.selection)
        if self.review_layers.layers and self.selection.selected_ids:
            self.review_layers.pan_into_view(self.selection.inspected_line[self.selection.sample_index, YX_COLUMNS])

    def _show_drawing(self) -> None:
        selection = self.selection
        self.correction_panel.refresh_widgets()
        if self.review_layers.layers:
            inspected_positions = (
                [selection.inspected_line[selection.sample_index, YX_COLUMNS]] if selection.selected_ids else []
            )
            clicks = selection.clicks if selection.tool else np.reshape(inspected_positions, (-1, 2))
            self.review_layers.show_selection(
                selection.result.fibers, selection.selected_ids, clicks, is_closed=selection.tool is DrawingTool.EXCLUDE
            )

    def _schedule_camera_update(self) -> None:
        if self.review_layers.layers:
            self._camera_timer.start()

    def _update_for_camera(self) -> None:
        if self.review_layers.layers and self.viewer.dims.ndisplay == 2:
            self.review_layers.update_for_camera(self.selection.result)

    def _on_mouse_drag(self, _: Any, event: Any) -> Iterator[None]:
        """Add a point to the drawing, or else select the clicked fiber; with Shift, add it to the selection."""
        if not self.review_layers.layers or self.viewer.dims.ndisplay != 2:
            return
        position = self.review_layers.convert_to_position(event.position)
        if not (yield from wait_for_click(event)) or self.runner.is_busy:
            return
        selection = self.selection
        if event.button != LEFT_MOUSE_BUTTON:
            self.correction_panel.finish_drawing()
        elif selection.tool:
            selection.clicks = np.vstack([selection.clicks, position])
            self._show_drawing()
        else:
            if (sample_index := self.review_layers.find_sample(selection.result.fibers, position)) is None:
                selection.selected_ids = []
            else:
                selection.select_sample(sample_index, is_added="Shift" in event.modifiers)
            self._show_selection()
