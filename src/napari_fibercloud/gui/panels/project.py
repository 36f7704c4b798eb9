"""Opening and saving projects."""

from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QWidget

from ...core.quality import Verdict
from ...io.recent import load_recent
from ..context import DockContext
from ..measurement_controller import MeasurementController
from ..widgets.dialogs import request_save_target
from ..widgets.layout import create_column, create_row
from ..widgets.notices import create_notice, show_notice


class ProjectPanel(QWidget):
    """Offers the last project until there is a measurement, and reports a failed autosave."""

    def __init__(self, context: DockContext, controller: MeasurementController) -> None:
        super().__init__()
        self._state, self._runner, self._controller = context.state.measurement, context.runner, controller
        create_button = self._runner.create_button
        self.open_button = create_button("Open…", self._open_file, "A project, a stack, a cloud or center lines.")
        self.reopen_button = create_button("Reopen the last project", self._reopen_project)
        self.save_button = create_button("Save project as…", self._save_project)
        self.error_label = create_notice()
        create_column(create_row(self.open_button, self.reopen_button, self.save_button), self.error_label, parent=self)
        context.connect_signal(self._state.project_saved, self._refresh_widgets)
        self._refresh_widgets()

    def _refresh_widgets(self) -> None:
        state, recent_path = self._state, load_recent().get("project", "")
        self.reopen_button.setVisible(state.result is None and Path(recent_path).is_file())
        self.reopen_button.setToolTip(recent_path)
        self.save_button.setVisible(state.result is not None)
        self.save_button.setToolTip(f"Every change is saved to {state.tracing.project_path or recent_path}.")
        lines = [f"Your changes are not saved: {state.save_error}"] if state.save_error else []
        show_notice(self.error_label, lines, Verdict.INVALID)

    def _open_file(self) -> None:
        directory = str(Path(self.reopen_button.toolTip()).parent)  # has the other automatically saved projects
        self._controller.open_paths(QFileDialog.getOpenFileNames(self, self.open_button.toolTip(), directory)[0])

    def _reopen_project(self) -> None:
        self._controller.open_paths([self.reopen_button.toolTip()])

    def _save_project(self) -> None:
        from ...io.atomic import validate_output_path
        from ...io.projects import PROJECT_FILE_NAME, PROJECT_SUFFIX

        if target := request_save_target(self, PROJECT_FILE_NAME, {"Project": PROJECT_SUFFIX}):
            validate_output_path(target.path, overwrite=target.overwrite)
            self._state.save_project_as(target.path)
            self._runner.show_message(f"Every change is now saved to {target.path}.")
