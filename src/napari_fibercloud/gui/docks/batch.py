"""The Batch dock."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qtpy.QtWidgets import QCheckBox, QFileDialog, QPlainTextEdit

from ...core.jobs import Job, JobEvent, Progress
from ...io.recent import load_recent, save_recent
from ...quality.limits import LIMIT_LABELS
from ..dock import Dock
from ..panels.batch_fields import BatchFieldPanel
from ..panels.limits import ReportSettingsPanel
from ..runner import wrap_as_job
from ..widgets.forms import SettingsForm
from ..widgets.layout import PRIMARY_BUTTON_STYLE, create_button, create_collapsible, create_column, create_row
from ..widgets.pickers import DirectoryPicker, ModelPicker, PresetPicker

if TYPE_CHECKING:
    from ...workflows.batch import BatchResult

MAX_INPUT_LIST_HEIGHT_PX = 60
INPUT_LIST_STYLE = "QPlainTextEdit {border: 1px solid gray}"  # napari's theme gives it no frame
OUTPUT_NAME_SUFFIX = "-results"


class BatchDock(Dock):
    """Measures directories of stacks, and compares them as lots."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        context = self.context
        self.state = state = context.state.batch
        self.input_edit = QPlainTextEdit(state.inputs.text, maximumHeight=MAX_INPUT_LIST_HEIGHT_PX)
        self.input_edit.setStyleSheet(INPUT_LIST_STYLE)
        self.input_edit.setPlaceholderText("Folders or patterns, one per line. Each folder of stacks is a lot.")
        self.input_edit.textChanged.connect(lambda: state.inputs.set_text(self.input_edit.toPlainText()))
        self.output_picker = DirectoryPicker(state.output_directory, "Folder for the results")
        self.single_images_form = SettingsForm(context, state.execution, ("single_images",))
        self.overwrite_check_box = QCheckBox("Measure everything anew")
        self.start_button = self.runner.create_button("Start", self._start_batch)
        self.start_button.setStyleSheet(PRIMARY_BUTTON_STYLE)
        self.add_button = create_button("Add a folder…", self._add_input_directory)
        self.reopen_button = self.runner.create_button("Reopen the last batch", self._reopen_batch)
        self.reopen_button.setVisible("batch" in load_recent())
        self.report_panel = ReportSettingsPanel(context, state.report, LIMIT_LABELS)
        self.field_panel = BatchFieldPanel(context)
        inputs = create_column(
            self.input_edit,
            create_row(self.add_button, self.reopen_button),
            self.output_picker,
            self.single_images_form,
            self.start_button,
            self.report_panel,
            create_collapsible(
                "Calibration",
                PresetPicker(context, state.calibration),
                SettingsForm(context, state.calibration, placeholder="the file's"),
            ),
            create_collapsible("Measurement", SettingsForm(context, state.measurement)),
            create_collapsible(
                "Channel", SettingsForm(context, state.selection, ("channel", "time_as_z"), placeholder="0")
            ),
            create_collapsible(
                "Reconstruction",
                ModelPicker(context, state.reconstruction),
                SettingsForm(
                    context, state.reconstruction, excluded_names=("method", "model"), placeholder="automatic"
                ),
            ),
            create_collapsible("Solids", SettingsForm(context, state.solids, placeholder="automatic")),
            create_collapsible(
                "Flow",
                SettingsForm(context, state.execution, ("flow",)),
                SettingsForm(context, state.flow, excluded_names=("segmented",)),
            ),
            create_collapsible("Processes or cluster", SettingsForm(context, state.execution, ("workers", "cluster"))),
            self.overwrite_check_box,
        )
        self.set_content(self.field_panel, self.runner, inputs)
        self.runner.disable_while_busy(inputs, self.field_panel)
        self.exposure_changed.connect(self._update_displayed_batch)

    def open_batch(self, output_directory: Path) -> None:
        """Show a finished batch, after updating its comparison and its reports with the corrections of its fields."""
        if self.runner.is_busy:  # a running batch applies them when it ends
            return
        if not self.state.inputs.text:
            self._restore_form(output_directory)

        def load_result() -> BatchResult:
            from ...workflows.batch_results import open_batch_result

            return open_batch_result(output_directory)

        self._start_job("Updating the comparison…", wrap_as_job(load_result), output_directory, is_cancellable=False)

    def _restore_form(self, output_directory: Path) -> None:
        """Fill in the inputs and the settings of the last started batch, if it is the one in `output_directory`."""
        record = load_recent().get("batch_form", {})
        if record.get("output_directory") == str(output_directory):
            self.state.restore_settings(record)
            self.input_edit.setPlainText(record["inputs"])
            self.output_picker.line_edit.setText(str(output_directory))

    def _reopen_batch(self) -> None:
        self.open_batch(Path(load_recent().get("batch", "")))

    def _update_displayed_batch(self) -> None:
        if self.is_exposed and self.field_panel.output_directory:
            self.open_batch(self.field_panel.output_directory)

    def _start_job(
        self, message: str, create_job: Callable[[], Job[BatchResult]], output_directory: Path, **job_options: Any
    ) -> None:
        measurement_state = self.context.state.measurement
        initial_measurement = measurement_state.result

        def show_result(result: BatchResult) -> None:
            if measurement_state.result is not initial_measurement:  # the job may have replaced a newer autosave
                measurement_state.autosave_project()
            self.runner.show_message("", warnings=[result.failure_message] * bool(result.failures))
            self.field_panel.show_result(result, output_directory)
            self.reopen_button.hide()
            save_recent(batch=str(output_directory))

        self.runner.start_job(message, create_job, on_result=show_result, **job_options)

    def _add_input_directory(self) -> None:
        if directory := QFileDialog.getExistingDirectory(self):
            self.input_edit.appendPlainText(directory)
            if not self.state.output_directory.text:
                self.output_picker.line_edit.setText(directory + OUTPUT_NAME_SUFFIX)

    def _start_batch(self) -> None:
        (input_patterns, output_directory), request = self.state.get_paths(), self.state.to_request()
        overwrite = self.overwrite_check_box.isChecked()
        self.overwrite_check_box.setChecked(False)  # so that the next start resumes
        self.field_panel.clear_result()
        save_recent(batch_form=self.state.to_record())

        def run_batch() -> Job[BatchResult]:
            from ...workflows.batch import measure_batch

            return measure_batch(input_patterns, output_directory, request, overwrite=overwrite)

        self._start_job("Searching for stacks…", run_batch, output_directory, on_event=self._show_progress)

    def _show_progress(self, event: JobEvent) -> None:
        if isinstance(event, Progress):
            self.runner.show_message(f"{event.done} of {event.total} fields. After Cancel, Start resumes from here.")
