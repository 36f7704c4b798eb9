"""Adding the accepted fibers of a review to a training dataset."""

from qtpy.QtWidgets import QLineEdit, QWidget

from ...core.formatting import format_count
from ...core.jobs import Job
from ...io.recent import load_recent, save_recent
from ..context import DockContext
from ..widgets.layout import create_column
from ..widgets.pickers import DatasetPicker


class TrainingFiberPanel(QWidget):
    """Takes the dataset and the observer's name."""

    def __init__(self, context: DockContext) -> None:
        super().__init__()
        self._state, self._runner = context.state.measurement, context.runner
        self.dataset_picker = DatasetPicker()
        self.observer_edit = QLineEdit(load_recent().get("observer", ""), placeholderText="Your name")
        self.add_button = self._runner.create_button("Add the accepted fibers", self._add_fibers)
        create_column(self.dataset_picker, self.observer_edit, self.add_button, parent=self)

    def _add_fibers(self) -> None:
        result, tracing = self._state.result, self._state.tracing
        assert result is not None
        dataset_directory, observer = self.dataset_picker.require_directory(), self.observer_edit.text()

        def extend_dataset() -> Job[int]:
            from ...workflows.reviewed_items import add_accepted_fibers
            from ..review_images import load_review_images

            images = yield from load_review_images(tracing, result.traced)
            return (yield from add_accepted_fibers(dataset_directory, images, result.traced, observer))

        def show_count(item_count: int) -> None:
            save_recent(observer=observer)
            self._runner.show_message(f"Added {format_count(item_count, 'annotated slice')} to {dataset_directory}.")

        self._runner.start_job("Adding slices…", extend_dataset, on_result=show_count)
