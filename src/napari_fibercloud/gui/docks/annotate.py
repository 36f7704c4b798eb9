"""The Annotate dock."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QCheckBox, QLabel, QLineEdit, QPushButton, QSlider

from ...core.annotations import NEIGHBOR_SLICE_COUNT, DatasetItem
from ...core.errors import FibercloudError
from ...io.recent import load_recent, save_recent
from ..dock import Dock
from ..layers.annotation_editor import AnnotationEditor, compile_labels_layer
from ..panels.slices import SlicePanel
from ..runner import wrap_as_job
from ..state.annotation import AnnotationSession
from ..widgets.layout import create_collapsible, create_column, create_label, create_row
from ..widgets.pickers import DatasetPicker

if TYPE_CHECKING:
    from ...io.dataset import Dataset

INSTRUCTION = "Paint along each fiber edge that is sharp in this slice. Every stroke is saved."
REGION_HINT = " The view shows the region that is most informative for training."


class AnnotateDock(Dock):
    """Guides one observer through the items of a dataset."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.editor, self.dataset_picker = AnnotationEditor(self), DatasetPicker()
        self._has_warned_of_unreviewed_strokes = False
        self.observer_edit = QLineEdit(load_recent().get("observer", ""), placeholderText="Your name")
        self.slice_panel = SlicePanel(self.context, self.dataset_picker)
        self.slice_section = create_collapsible("Add slices from a stack", self.slice_panel)
        self.start_button = self.runner.create_button("Start painting", self._open_dataset)
        self._setup_page = create_column(self.dataset_picker, self.observer_edit, self.slice_section, self.start_button)
        self._painting_page = self._create_painting_page()
        self.set_content(self._setup_page, self._painting_page, self.runner)
        self.runner.disable_while_busy(self._setup_page, self._painting_page)
        self.editor.closed.connect(self._update_visible_page)
        self._update_visible_page()

    def _create_painting_page(self) -> Any:
        create_button = self.runner.create_button
        self.position_label = create_label()
        self.neighbor_slider = slider = QSlider(Qt.Orientation.Horizontal)
        slider.setRange(-NEIGHBOR_SLICE_COUNT, NEIGHBOR_SLICE_COUNT)
        slider.setToolTip("Drag to compare with the neighboring slices; it returns to the center on release.")
        slider.valueChanged.connect(self.editor.show_neighbor_slice)
        slider.sliderReleased.connect(lambda: slider.setValue(0))
        slider.actionTriggered.connect(lambda _: slider.isSliderDown() or slider.setSliderPosition(0))
        self.trace_button = QPushButton("Trace edges (T)", checkable=True)
        self.trace_button.setToolTip("Click along an edge, and the line snaps to it. Right-click to end the line.")
        self.trace_button.toggled.connect(self.editor.set_tracing)
        self.propose_button = create_button(
            "Start from the model", self._start_proposal, "This is recorded, since it biases agreement."
        )
        self.review_button = create_button(
            "Reviewed: this view", self.editor.mark_view_reviewed, "Add the visible area to the reviewed region."
        )
        self.empty_button = create_button("Nothing in focus", self._mark_empty, "The visible area is all background.")
        self.done_button = create_button(
            "Done (D)", self._mark_done, "Without a reviewed region, the visible area counts as reviewed."
        )
        self.skip_button = create_button("Skip (S)", partial(self._finish_item, "skipped"))
        self.back_button = create_button("Back (Shift+N)", partial(self._open_adjacent_item, -1))
        self.next_button = create_button("Next (N)", partial(self._open_adjacent_item, 1))
        self.others_check_box = QCheckBox("Show the others' annotations (recorded)")
        self.others_check_box.clicked.connect(self._show_other_annotations)
        self.stop_button = create_button("Stop painting", self.editor.close_item)
        return create_column(
            self.position_label,
            create_row(QLabel("Neighbors"), slider),
            create_row(self.trace_button, self.propose_button),
            create_row(self.review_button, self.empty_button),
            create_row(self.done_button, self.skip_button),
            create_row(self.back_button, self.next_button),
            self.others_check_box,
            self.stop_button,
        )

    def _update_visible_page(self) -> None:
        self._setup_page.setVisible(self.editor.session is None)
        self._painting_page.setVisible(self.editor.session is not None)

    def _open_dataset(self) -> None:
        from ...io.dataset import Dataset, get_observer_key, normalize_observer_name

        self._observer_name = normalize_observer_name(self.observer_edit.text())
        self._observer_key = get_observer_key(self._observer_name)
        dataset_directory = self.dataset_picker.require_directory()
        save_recent(observer=self._observer_name)

        def load_dataset() -> Dataset:
            compile_labels_layer()
            return Dataset(dataset_directory, create=True)

        self.runner.start_job("Opening the dataset…", wrap_as_job(load_dataset), on_result=self._resume_at_bookmark)

    def _resume_at_bookmark(self, dataset: Dataset) -> None:
        if not dataset.items:
            self.slice_section.expand()
            raise FibercloudError("The dataset is empty; add slices from a stack first.")
        self._dataset = dataset
        item_names, bookmark = [item.name for item in dataset.items], dataset.get_bookmark(self._observer_key)
        self._open_first_match(item_names.index(bookmark) if bookmark in item_names else 0, 1)

    def _open_first_match(
        self, start_index: int, step: int, predicate: Callable[[DatasetItem], bool] = lambda _: True
    ) -> bool:
        """Open the first readable item that satisfies `predicate`, searching cyclically from `start_index` by `step`.

        Returns False only if there is no such item.
        """
        dataset, items = self._dataset, self._dataset.items
        if not self.editor.save_changes():
            return True
        for index in ((start_index + step * offset) % len(items) for offset in range(len(items))):
            with dataset.collect_errors():
                if predicate(item := items[index]):
                    session = self.editor.open_item(dataset, item, self._observer_key, self._observer_name)
                    dataset.set_bookmark(self._observer_key, item)
                    self._show_session(session, index)
                    return True
        if dataset.read_errors:
            self.runner.show_message("\n".join(dataset.read_errors), is_error=True)
        return False

    def _show_session(self, session: AnnotationSession, index: int) -> None:
        item, editor = session.item, self.editor
        self.position_label.setText(
            f"{self._observer_name}: item {index + 1} of {len(self._dataset.items)}, {session.metadata.status}\n{item}"
        )
        hint = "" if item.region in (None, (0, 0, *item.shape)) else REGION_HINT
        self.runner.show_message("\n".join([INSTRUCTION + hint, *self._dataset.read_errors]))
        button_by_key = {
            "D": self.done_button,
            "S": self.skip_button,
            "N": self.next_button,
            "Shift-N": self.back_button,
            "T": self.trace_button,
        }
        for layer in (editor.edge_layer, editor.region_layer, editor.image_layer):
            for key, button in button_by_key.items():
                layer.bind_key(key, lambda _, button=button: button.click(), overwrite=True)
        editor.set_tracing(self.trace_button.isChecked())
        self.others_check_box.setChecked(False)
        self._has_warned_of_unreviewed_strokes = False
        self._update_visible_page()

    def _find_current_index(self) -> int:
        self._dataset.refresh_items()  # another process may have added some
        return [item.name for item in self._dataset.items].index(self.editor.require_session().item.name)

    def _open_adjacent_item(self, step: int) -> None:
        self._open_first_match(self._find_current_index() + step, step)

    def _mark_done(self) -> None:
        edge_layer, region_layer = self.editor.edge_layer, self.editor.region_layer
        if not region_layer.data.any():
            if not edge_layer.data.any():
                raise FibercloudError("Nothing is painted; if no edge is sharp here, click Nothing in focus.")
            self.editor.mark_view_reviewed()  # the observer may not have inspected the rest
        if np.any(edge_layer.data[region_layer.data == 0]) and not self._has_warned_of_unreviewed_strokes:
            self._has_warned_of_unreviewed_strokes = True
            raise FibercloudError(
                "Some strokes lie outside the reviewed region and would be ignored; bring them into view and click "
                "'Reviewed: this view', or click Done again to exclude them."
            )
        self._finish_item("done")

    def _mark_empty(self) -> None:
        if self.editor.edge_layer.data.any():
            raise FibercloudError("This slice has painted edges; erase them first, or click Done.")
        self.editor.mark_view_reviewed()
        self._finish_item("done")

    def _finish_item(self, status: str) -> None:
        def is_unfinished(item: DatasetItem) -> bool:
            metadata = self._dataset.read_annotation_metadata(item, self._observer_key)
            return metadata is None or metadata.status == "open"

        self.editor.require_session().update_metadata(status=status)
        if not self._open_first_match(self._find_current_index() + 1, 1, is_unfinished):
            self._open_adjacent_item(0)  # refreshes the displayed status
            self.runner.show_message("\n".join(["You have finished every item.", *self._dataset.read_errors]))

    def _start_proposal(self) -> None:
        session, model_path = self.editor.require_session(), self.slice_panel.model_picker.model_path

        def predict_edges() -> np.ndarray:
            from ...workflows.evaluate import propose_edges

            return propose_edges(session.dataset, session.item, model_path)

        def paint_proposal(pixels_yx: np.ndarray) -> None:
            if self.editor.session is session:
                session.update_metadata(from_proposal=True)
                # Done rejects strokes outside the reviewed region, which defaults to the visible area.
                region_mask = self.editor.region_layer.data > 0
                region_mask = region_mask if region_mask.any() else self.editor.compute_view_mask()
                pixels_yx = np.rint(pixels_yx).astype(int).clip(0, np.subtract(region_mask.shape, 1))
                self.editor.paint_edges(pixels_yx := pixels_yx[region_mask[tuple(pixels_yx.T)]])
                self.runner.show_message(
                    "Erase what is wrong, and add what is missing." if len(pixels_yx) else "The model found no edges."
                )

        self.runner.start_job("Running the model…", wrap_as_job(predict_edges), on_result=paint_proposal)

    def _show_other_annotations(self, is_checked: bool) -> None:
        session = self.editor.require_session()
        annotations = session.dataset.read_usable_annotations(session.item) if is_checked else {}
        edge_masks = [annotation.edges for key, annotation in annotations.items() if key != session.observer_key]
        empty_mask = np.zeros(session.item.shape, bool)
        self.editor.show_overlay(np.any([empty_mask, *edge_masks], axis=0), empty_mask)
        if edge_masks:
            session.update_metadata(saw_others=True)
