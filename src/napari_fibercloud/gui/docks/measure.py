"""The Measure dock."""

from typing import Any

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QFileDialog

from ...core.diagnostics import Severity
from ...core.errors import FibercloudError
from ...core.measurement import Measurement
from ..dock import Dock
from ..layers.display import show_3d_view
from ..layers.flow import show_flow_layers
from ..layers.region import RegionTool
from ..layers.single_images import show_top_view
from ..measurement_controller import MeasurementController
from ..panels.fibers import FiberPanel
from ..panels.limits import LimitNotice
from ..panels.pixel_size import PixelSizePanel
from ..panels.report import ReportPanel
from ..state.viewer import LayerRole
from ..widgets.forms import SettingsForm
from ..widgets.layout import PRIMARY_BUTTON_STYLE, create_collapsible, create_column, create_label, create_row
from ..widgets.notices import create_notice, list_notes, show_notice


class MeasureDock(Dock):
    """Traces the fibers of a cloud, shows them in 3D with their tables and plots, and exports the measurement."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        context, create_button = self.context, self.runner.create_button
        self.state, self._region_tool = context.state.measurement, RegionTool(context)
        self.controller, self._has_pending_settings = MeasurementController(self), False
        self.measure_button = create_button(
            "Measure", self.measure_layer, "Trace the selected cloud or 2D image, or else the newest."
        )
        self.measure_button.setStyleSheet(PRIMARY_BUTTON_STYLE)
        self.open_button = create_button(
            "Open…", self._measure_file, "A stack, an image, a cloud, center lines or a project."
        )
        self.settings_form = SettingsForm(context, self.state.settings)
        self.region_button = create_button("Draw a region", self._draw_region)
        self.quality_label, self.warning_label = create_notice(), create_notice()
        self.summary_label, self.details_label = create_label(), create_label()
        self.fiber_panel, self.report_panel = FiberPanel(context, self.controller), ReportPanel(context)
        self.pixel_size_panel = PixelSizePanel(context, self.controller)
        buttons = create_row(self.measure_button, self.open_button)
        self._results = create_column(
            self.pixel_size_panel,
            self.quality_label,
            LimitNotice(context),
            self.warning_label,
            self.summary_label,
            create_collapsible("All quantities", self.details_label),
            self.fiber_panel,
            self.report_panel,
        )
        settings_section = create_collapsible("Settings and region", self.settings_form, self.region_button)
        self.set_content(buttons, settings_section, self.runner, self._results)

        # The form stays enabled: leaving one field starts a job, which would discard what is typed into the next.
        self.runner.disable_while_busy(buttons, self.region_button, self._results)
        self.runner.busy_changed.connect(self._on_busy_changed)
        self.closed.connect(self.fiber_panel.disconnect_mouse)
        self.exposure_changed.connect(self._show_reviewed_result)
        context.connect_signal(self.state.reviewing_changed, self._show_reviewed_result)
        context.connect_signal(self.state.settings.committed, self._apply_settings)
        context.connect_signal(self.state.result_changed, self._show_result)
        context.connect_signal(self.state.project_saved, self._show_warnings)
        self._are_layers_stale = False
        self._show_result()

    def measure_layer(self) -> None:
        """Trace the selected cloud or 2D image, and show its fibers."""
        self.controller.measure_layer(self._show_new_field)

    def _measure_file(self) -> None:
        input_paths = QFileDialog.getOpenFileNames(self, self.open_button.toolTip())[0]
        self.controller.open_paths(input_paths, self._show_new_field)

    def _show_new_field(self) -> None:
        self.context.remove_layers(LayerRole.SINGLE_IMAGE)
        self._arrange_view(is_new_field=True)

    def _arrange_view(self, *, is_new_field: bool = False) -> None:
        result = self.state.result
        if result is None or self.state.is_reviewing:
            return
        if not result.fibers.is_single_image:
            if self.fiber_panel.fiber_layers.layer is not None:
                show_3d_view(self.viewer)
        elif is_new_field or self.viewer.dims.ndisplay == 2:
            show_top_view(
                self.context, result.traced, needs_backdrop=is_new_field and not self.state.tracing.is_on_image
            )

    def _apply_settings(self) -> None:
        self._has_pending_settings = self.runner.is_busy
        if not self.runner.is_busy:
            with self.runner.report_errors():
                self.controller.apply_settings(self._arrange_view)

    def _on_busy_changed(self, is_busy: bool) -> None:
        if self._has_pending_settings and not is_busy:
            QTimer.singleShot(0, self, self._apply_settings)  # after the finished job has stored its result

    def _show_reviewed_result(self) -> None:
        """Draw the fibers again when the canvas returns from the Review dock."""
        if self.state.is_reviewing:
            self._are_layers_stale = True
        elif self.is_exposed and self.state.result:
            show_flow_layers(self.context, is_shown=False)
        if self.is_exposed and self._are_layers_stale:
            self._show_result()
            if not self.state.is_reviewing:
                self._are_layers_stale = False
                self._show_new_field()

    def _show_result(self) -> None:
        result = self.state.result
        self._results.setVisible(result is not None)
        if result is None or (self.state.is_reviewing and not self.is_exposed):
            return
        self._region_tool.remove_stale_layers(result.settings.region)
        self._show_summary(result)
        self._show_warnings()
        self.details_label.setText("\n".join(f"{row.title}: {row.value}" for row in result.format_rows()))
        self.pixel_size_panel.show_fibers(result.traced)
        self.fiber_panel.show_result()

    def _show_summary(self, result: Measurement) -> None:
        quality_lines = str(result.quality).splitlines()
        show_notice(self.quality_label, quality_lines, result.quality.verdict)
        framed_lines = {*quality_lines, *list_notes(result.all_diagnostics, Severity.WARNING)}
        lines = [line for line in str(result).splitlines() if line not in framed_lines]
        self.summary_label.setText("\n".join([str(result.traced.provenance.get("source", "")), *lines]))

    def _show_warnings(self) -> None:
        result, error = self.state.result, self.state.save_error
        warnings = list_notes(result.all_diagnostics if result else (), Severity.WARNING)
        show_notice(self.warning_label, [f"Your changes are not saved: {error}"] * bool(error) + warnings)

    def _draw_region(self) -> None:
        if not self.state.result:
            raise FibercloudError("Measure first; then draw the region.")
        self._region_tool.start_drawing(self.state.result.traced)
