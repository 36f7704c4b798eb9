"""The Flow dock."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from qtpy.QtWidgets import QFileDialog

from ...core.errors import FibercloudError
from ...core.flow_result import FLOW_LABELS, FlowResult, flatten_flow_record
from ...core.geometry import Geometry
from ...core.jobs import Job
from ...core.measurement import Measurement
from ...core.requests import InputRequest, MeasurementRequest
from ...core.settings import GENERATED_WEB_FIELDS, MeasurementSettings
from ...io.limits import load_limits
from ...quality.limits import check_limits
from ..dock import Dock
from ..layers.display import show_3d_view
from ..layers.flow import FLOW_LAYER_ROLES, add_flow_layers, compute_max_speed, show_flow_layers
from ..layers.transforms import to_transform
from ..panels.flow_result import FlowResultPanel
from ..panels.limits import ReportSettingsPanel, show_limit_checks
from ..panels.report import ReportButtons
from ..widgets.dialogs import confirm_action
from ..widgets.forms import SettingsForm
from ..widgets.layout import (
    PRIMARY_BUTTON_STYLE,
    create_collapsible,
    create_column,
    create_label,
    create_row,
)
from ..widgets.notices import create_notice, show_notice

FILE_FIELDS = ("segmented",)
THICKNESS_FIELDS = ("thickness",)
STRUCTURE_QUANTITY_NAMES = ("fiber_count", "diameter_mean", "solidity")  # an edit or another field changes these
EMPTY_HINT = (
    "Computes the pressure drop, the pores and the filtration efficiency of the measured fibers. Light reaches only so "
    "deep, so enter the thickness to get those of the whole web too."
)
STALE_WARNING = "The measured fibers have changed since this result; click Solve again."


class SolvedFlow(NamedTuple):
    """A result, with what the worker thread prepares for its display."""

    result: FlowResult
    geometry: Geometry
    slice_count: int
    plots: list[bytes]


def _run_flow(source: Measurement | list[str], request: MeasurementRequest) -> Job[SolvedFlow]:
    from ...io.inputs import open_measurable
    from ...reporting.figures import render_png
    from ...reporting.flow_report import create_curve_plots
    from ...workflows.flow import compute_flow

    opened = source if isinstance(source, Measurement) else open_measurable(source, request.input)
    result = yield from compute_flow(opened, request)
    volume = opened.fibers if isinstance(opened, Measurement) else opened
    assert isinstance(volume.geometry, Geometry)
    assert volume.extent
    plots = [render_png(plot) for plot in create_curve_plots(result.samples_by_title)]
    return SolvedFlow(result, volume.geometry, volume.extent[0], plots)


class FlowDock(Dock):
    """Computes the flow through the measured web or a file, shows it, and exports it."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        context, create_button = self.context, self.runner.create_button
        self.state = state = context.state.flow
        self.solve_button = create_button(
            "Solve", self._solve_measurement, "Use the fibers of the Review and Measure docks."
        )
        self.solve_button.setStyleSheet(PRIMARY_BUTTON_STYLE)
        self.open_button = create_button("Open…", self._solve_file, "What Measure opens, or a segmented volume.")
        self.settings_form = SettingsForm(context, state.settings, excluded_names=(*GENERATED_WEB_FIELDS, *FILE_FIELDS))
        self.thickness_form = SettingsForm(context, state.settings, THICKNESS_FIELDS, placeholder="of the whole web")
        web_fields = [name for name in GENERATED_WEB_FIELDS if name not in THICKNESS_FIELDS]
        self.web_form = SettingsForm(context, state.settings, web_fields)
        self.density_form = SettingsForm(context, context.state.measurement.settings, ("density",))
        self.file_form = SettingsForm(context, state.settings, FILE_FIELDS)
        self.calibration_form = SettingsForm(
            context, state.calibration, ("pixel_size", "z_step"), placeholder="the file's"
        )
        self._hint_label, self.result_panel = create_label(EMPTY_HINT), FlowResultPanel()
        self.stale_label, self.limits_label = create_notice(), create_notice()
        self.export_button = create_button("Export…", self._export_result, "Write the report and the velocity field.")
        self.report_buttons = ReportButtons()
        buttons = create_row(self.solve_button, self.open_button, self.export_button)
        inputs = create_column(self._hint_label, self.thickness_form, buttons, self.report_buttons)
        settings = create_collapsible(
            "Settings and limits",
            create_collapsible("Basis weight, or other fibers", self.density_form, self.web_form),
            create_collapsible("Fluid and solver", self.settings_form),
            create_collapsible("Opened file", self.file_form, self.calibration_form),
            ReportSettingsPanel(context, state.report, FLOW_LABELS),
        )
        self.set_content(inputs, settings, self.runner, self.stale_label, self.limits_label, self.result_panel)
        self.runner.disable_while_busy(inputs, settings)
        self.exposure_changed.connect(self._show_layers)
        context.connect_signal(context.state.measurement.result_changed, self._check_measurement)
        context.connect_signal(state.report.committed, self._show_limits)
        self._show_result()

    def _solve_measurement(self) -> None:
        measurement = self.context.state.measurement
        if measurement.result is None:
            raise FibercloudError("There is no measurement; measure or review a stack first, or open a file here.")
        settings = self.state.settings.to_settings().model_copy(update={"segmented": False})
        result, density = measurement.result, measurement.settings.to_settings().density
        result = replace(result, settings=result.settings.model_copy(update={"density": density}))
        self._start_flow(result, MeasurementRequest(flow=settings), measurement.tracing.layer_transform)

    def _solve_file(self) -> None:
        settings, calibration = self.state.settings.to_settings(), self.state.calibration.to_settings()
        density = None if settings.segmented else self.context.state.measurement.settings.to_settings().density
        request = MeasurementRequest(
            InputRequest(calibration=calibration), measurement=MeasurementSettings(density=density), flow=settings
        )
        if input_paths := QFileDialog.getOpenFileNames(self, "A stack, a project or a segmented volume")[0]:
            self._start_flow(input_paths, request, None)

    def _start_flow(
        self, source: Measurement | list[str], request: MeasurementRequest, transform: Mapping[str, Any] | None
    ) -> None:
        """Solve `source`. `transform` positions the fibers that the viewer shows, and is None for a file."""

        def store_result(solved: SolvedFlow) -> None:
            state, field = self.state, solved.result.field
            state.result, state.plots, state.export_directory = solved.result, solved.plots, None
            state.measurement = source if isinstance(source, Measurement) else None
            state.max_speed_m_per_s = compute_max_speed(field) if field else 0.0
            self.runner.show_message("")
            self.context.remove_layers(*FLOW_LAYER_ROLES)
            self._show_result()
            if field and not self.context.state.measurement.is_reviewing:
                self.viewer.dims.ndisplay = 2  # first, because it restores the images that the 3D view hid
                for layer in self.viewer.layers:
                    layer.visible = False
                layer_transform = transform or to_transform(solved.geometry)
                add_flow_layers(self.context, field, solved.geometry, solved.slice_count, layer_transform)
                show_3d_view(self.viewer)

        self.runner.start_job("Solving…", partial(_run_flow, source, request), on_result=store_result)

    def _show_result(self) -> None:
        has_result = self.state.result is not None
        self._hint_label.setHidden(has_result)
        self.result_panel.setVisible(has_result)
        self.export_button.setVisible(has_result)
        self.report_buttons.set_directory(self.state.export_directory)
        if has_result:
            self.result_panel.show_state(self.state)
            self._check_measurement()
            self._show_limits()

    def _show_layers(self) -> None:
        if self.is_exposed and not self.context.state.measurement.is_reviewing:
            show_flow_layers(self.context, is_shown=True)

    def _check_measurement(self) -> None:
        """Warn, and remove the layers, if the result is for fibers that have been edited or replaced."""
        solved, current = self.state.measurement, self.context.state.measurement.result
        is_stale = (
            solved
            and current
            and any(solved.values[name] != current.values.get(name) for name in STRUCTURE_QUANTITY_NAMES)
        )
        show_notice(self.stale_label, [STALE_WARNING] if is_stale else ())
        if is_stale:
            show_flow_layers(self.context, is_shown=False)
            self.context.remove_layers(*FLOW_LAYER_ROLES)

    def _show_limits(self) -> None:
        if result := self.state.result:
            self.limits_label.hide()
            with self.runner.report_errors():
                limits = load_limits(self.state.report.to_settings().limits, FLOW_LABELS)
                checks = check_limits(limits, flatten_flow_record(result.summary))
                show_limit_checks(self.limits_label, {"Limits": checks})

    def _export_result(self) -> None:
        from ...workflows.flow_export import export_flow, list_flow_paths

        result, settings = self.state.result, self.state.report.to_settings()
        assert result is not None
        if not (directory_name := QFileDialog.getExistingDirectory(self, "A folder for the report and its data")):
            return
        output_directory = Path(directory_name)
        overwrite = any(path.exists() for path in list_flow_paths(output_directory, settings))
        if overwrite and not confirm_action(self, "Export", "Replace the report in that folder?"):
            return

        def record_export(_: object) -> None:
            self.state.export_directory = output_directory
            self.runner.show_message(f"Wrote the report and its data to {output_directory}.")
            self._show_result()

        job = partial(export_flow, result, output_directory, settings, overwrite=overwrite)
        self.runner.start_job("Writing…", job, on_result=record_export)
