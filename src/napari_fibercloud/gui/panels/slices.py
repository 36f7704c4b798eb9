"""Adding slices of a stack to a dataset."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from qtpy.QtWidgets import QSpinBox, QWidget

from ...core.formatting import format_count
from ...core.jobs import Job
from ..context import DockContext
from ..layers.transforms import get_zyx_axes
from ..widgets.layout import create_column, create_row
from ..widgets.pickers import DatasetPicker, ModelPicker
from .source import SourcePanel

if TYPE_CHECKING:
    from ...io.dataset import Dataset

DEFAULT_SUGGESTION_COUNT = 8
MAX_SUGGESTION_COUNT = 200


class SlicePanel(QWidget):
    """Adds the displayed slice, or those that the model is least certain about."""

    def __init__(self, context: DockContext, dataset_picker: DatasetPicker) -> None:
        super().__init__()
        self._viewer, self._runner, self._dataset_picker = context.viewer, context.runner, dataset_picker
        self.source_panel = SourcePanel(context, context.state.annotation_source)
        self.model_picker = ModelPicker(context, context.state.annotation_settings)
        self.count_spin_box = QSpinBox(
            minimum=1, maximum=MAX_SUGGESTION_COUNT, value=DEFAULT_SUGGESTION_COUNT, suffix=" slices"
        )
        self.suggest_button = self._runner.create_button(
            "Add suggested", self._add_suggested_slices, "The slices on which the model is least certain."
        )
        self.add_button = self._runner.create_button("Add the slice in view", self._add_displayed_slice)
        suggestion_row = create_row(self.count_spin_box, self.suggest_button)
        create_column(self.source_panel, self.model_picker, suggestion_row, self.add_button, parent=self)

    def _add_suggested_slices(self) -> None:
        stack = self.source_panel.get_stack()
        slice_count, model_path = self.count_spin_box.value(), self.model_picker.model_path

        def add_items(dataset: Dataset) -> Job[object]:
            from ...workflows.dataset_items import add_suggested_slices

            return add_suggested_slices(dataset, stack, slice_count, model_path)

        self._start_adding(add_items)

    def _add_displayed_slice(self) -> None:
        stack, layer = self.source_panel.get_stack(), self.source_panel.layer
        if self.source_panel.needs_reopening:
            message = "The file was reopened as a z-stack; go to the slice to add."
            self.source_panel.reload_input(partial(self._runner.show_message, message))
            return
        slice_index = stack.find_nearest_index(layer.world_to_data(self._viewer.dims.point)[get_zyx_axes(layer)[0]])

        def add_items(dataset: Dataset) -> Job[object]:
            from ...workflows.dataset_items import add_slices

            return add_slices(dataset, stack, {slice_index: None})

        self._start_adding(add_items)

    def _start_adding(self, add_items: Callable[[Dataset], Job[object]]) -> None:
        dataset_directory = self._dataset_picker.require_directory()

        def extend_dataset() -> Job[int]:
            from ...io.dataset import Dataset

            dataset = Dataset(dataset_directory, create=True)
            yield from add_items(dataset)
            return len(dataset.items)

        def show_count(item_count: int) -> None:
            self._runner.show_message(f"The dataset now contains {format_count(item_count, 'item')}.")

        self._runner.start_job("Adding slices…", extend_dataset, on_result=show_count)
