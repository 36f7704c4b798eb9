"""The Train dock, which also evaluates models."""

from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from qtpy.QtWidgets import QFileDialog, QLabel

from ...core.jobs import Job, JobEvent, TrainingStep, map_events
from ...core.settings import ReconstructionSettings, TrainingSettings
from ..dock import Dock, show_dock
from ..runner import StatusMessage
from ..widgets.forms import SettingsForm
from ..widgets.layout import PRIMARY_BUTTON_STYLE, create_collapsible, create_column, create_row, show_plot
from ..widgets.pickers import DatasetPicker, ModelPicker


@dataclass(frozen=True)
class PlotRendered(JobEvent):
    """A plot that the worker thread has rendered."""

    png_bytes: bytes


def _run_training(dataset_directory: Path, output_path: Path, settings: TrainingSettings) -> Job[object]:
    from ...io.atomic import create_directory
    from ...io.dataset import Dataset
    from ...reporting.plots import plot_loss
    from ...training.fine_tuning import train_model

    Dataset(dataset_directory)  # validates the dataset before a directory is created in it
    create_directory(output_path.parent)
    plotted_row_count = 0

    def describe_step(event: JobEvent) -> JobEvent:
        nonlocal plotted_row_count
        if not isinstance(event, TrainingStep):
            return event
        if len(event.loss_curve) > plotted_row_count:
            plotted_row_count = len(event.loss_curve)
            return PlotRendered(plot_loss(event.loss_curve, event.step_count))
        minutes, seconds = divmod(round(event.remaining_seconds), 60)
        return StatusMessage(f"Training: {minutes} min {seconds} s left. After Cancel, Train resumes from here.")

    return map_events(train_model(dataset_directory, output_path, settings), describe_step)


def _run_evaluation(target_path: Path, settings: ReconstructionSettings) -> Job[object]:
    from ...reporting.plots import plot_precision_recall
    from ...workflows.evaluate import evaluate_model

    result = yield from evaluate_model(target_path, settings)
    if result.curves:
        yield PlotRendered(plot_precision_recall(result.curves))
    return result


class TrainDock(Dock):
    """Fine-tunes a model on a dataset, and saves it in the dataset's `models` directory."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        context, create_button = self.context, self.runner.create_button
        self._settings = context.state.training_settings
        self._trained_model_path: Path | None = None
        self.dataset_picker, self.model_picker = DatasetPicker(), ModelPicker(context, self._settings)
        self.settings_form = SettingsForm(context, self._settings, excluded_names=("model",), placeholder="automatic")
        self.train_button = create_button("Train", self._start_training)
        self.train_button.setStyleSheet(PRIMARY_BUTTON_STYLE)
        self.evaluate_button = create_button("Evaluate", self._evaluate_dataset)
        self.evaluate_stack_button = create_button("Evaluate a stack…", self._evaluate_stack)
        self.plot_label, self.use_button = QLabel(), create_button("Use it in Reconstruct", self._use_trained_model)
        inputs = create_column(
            self.dataset_picker,
            self.model_picker,
            create_collapsible("More settings", self.settings_form),
            self.train_button,
            create_row(self.evaluate_button, self.evaluate_stack_button),
        )
        self.set_content(inputs, self.runner, self.plot_label, self.use_button)
        self.runner.disable_while_busy(inputs)
        self.use_button.hide()

    def _start_training(self) -> None:
        dataset_directory, settings = self.dataset_picker.require_directory(), self._settings.to_settings()
        candidate_paths = (dataset_directory / "models" / f"model-{number}.safetensors" for number in count(1))
        output_path = next(path for path in candidate_paths if not path.exists())
        self.plot_label.clear()
        self.use_button.hide()

        def show_result(result: object) -> None:
            self._trained_model_path = output_path
            self.runner.show_message(str(result))
            self.use_button.show()

        self.runner.start_job(
            "Preparing the labels and, the first time, simulated stacks…",
            partial(_run_training, dataset_directory, output_path, settings),
            on_event=self._on_job_event,
            on_result=show_result,
        )

    def _evaluate_dataset(self) -> None:
        self._start_evaluation(self.dataset_picker.require_directory())

    def _evaluate_stack(self) -> None:
        title = "A stack from `fibercloud simulate`"
        if file_name := QFileDialog.getOpenFileName(self, title, "", "TIFF (*.tif *.tiff)")[0]:
            self._start_evaluation(Path(file_name))

    def _start_evaluation(self, target_path: Path) -> None:
        self.plot_label.clear()
        self.runner.start_job(
            "Evaluating…",
            partial(_run_evaluation, target_path, ReconstructionSettings(model=self.model_picker.model_path)),
            on_event=self._on_job_event,
            on_result=lambda result: self.runner.show_message(str(result)),
        )

    def _on_job_event(self, event: JobEvent) -> None:
        if isinstance(event, PlotRendered):
            show_plot(self.plot_label, event.png_bytes)

    def _use_trained_model(self) -> None:
        self.context.state.reconstruction.settings.set_values(model=self._trained_model_path)
        show_dock(self.viewer, "Reconstruct")
