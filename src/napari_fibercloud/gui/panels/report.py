"""Exporting a measurement, and opening its report."""

from functools import partial
from pathlib import Path

from qtpy.QtCore import QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QFileDialog, QWidget

from ...core.errors import FibercloudError
from ...core.jobs import Job
from ...io.limits import load_limits
from ...quality.limits import QUANTITY_LABELS
from ..context import DockContext
from ..widgets.dialogs import confirm_action
from ..widgets.forms import SettingsForm
from ..widgets.layout import create_button, create_collapsible, create_column, create_row
from .limits import ReportSettingsPanel


class ReportButtons(QWidget):
    """Open `report.html` in the default browser, and its directory in the file manager."""

    def __init__(self) -> None:
        super().__init__(visible=False)
        self._directory: Path | None = None
        create_row(
            create_button("Open the report", partial(self._open_path, "report.html")),
            create_button("Show the files", partial(self._open_path, ""), "The PDF, the workbook and the data."),
            parent=self,
        )

    def set_directory(self, directory: Path | None) -> None:
        """Set the directory that contains the report. None hides the buttons."""
        self._directory = directory
        self.setVisible(directory is not None)

    def _open_path(self, relative_path: str) -> None:
        if self._directory:
            QDesktopServices.openUrl(QUrl.fromLocalFile(str(self._directory / relative_path)))


class ReportPanel(QWidget):
    """Exports the current measurement."""

    def __init__(self, context: DockContext) -> None:
        super().__init__()
        self._runner, self._state = context.runner, context.state.measurement
        self.solid_form = SettingsForm(context, self._state.solids, placeholder="automatic")
        self.settings_panel = ReportSettingsPanel(context, self._state.report, QUANTITY_LABELS)
        self.report_buttons = ReportButtons()
        self.export_button = self._runner.create_button(
            "Export…", self._export_result, "Write the report, the tables and the center lines."
        )
        create_column(
            self.export_button,
            self.report_buttons,
            self.settings_panel,
            create_collapsible("Solids for flow simulation", self.solid_form),
            parent=self,
        )
        context.connect_signal(self._state.result_changed, self._update_report_button)
        self._update_report_button()

    def _update_report_button(self) -> None:
        self.report_buttons.set_directory(self._state.export_directory)

    def _export_result(self) -> None:
        from ...workflows.measure import export_measurement, has_result_files, load_summary

        result, solid_settings = self._state.result, self._state.solids.to_settings()
        assert result is not None
        if self._state.settings.to_settings() != result.settings:  # typed, but not yet confirmed
            self._state.settings.committed.emit()
            raise FibercloudError("The settings have changed, so the fibers are measured again; then export them.")
        report_settings = self._state.report.to_settings()
        load_limits(report_settings.limits)  # reports a bad file before the dialog
        if not (directory_name := QFileDialog.getExistingDirectory(self, "A folder for the report and its data")):
            return
        output_directory = Path(directory_name)
        overwrite = has_result_files(output_directory, report_settings)
        if overwrite and not confirm_action(self, "Export", "Replace the result in that folder?"):
            return

        def record_export(_: object) -> None:
            self._state.record_export(output_directory)
            self._update_report_button()
            self._state.report.committed.emit()  # the limits file may have changed since it was chosen
            self._runner.show_message(f"Wrote the report and its data to {output_directory}.")

        # A field that is exported into its own directory remains part of its batch.
        project_path = self._state.tracing.project_path
        is_project_directory = project_path is not None and project_path.parent.resolve() == output_directory.resolve()
        batch_state = (load_summary(output_directory) or {}).get("batch") if is_project_directory else None

        def export_result() -> Job[object]:
            return export_measurement(
                result, output_directory, solid_settings, report_settings, overwrite=overwrite, batch_state=batch_state
            )

        self._runner.start_job("Writing…", export_result, on_result=record_export)
