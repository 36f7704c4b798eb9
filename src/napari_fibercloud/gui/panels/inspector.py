"""The description and the images of the inspected fiber."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QFileDialog, QWidget

from ...core.fibers import RADIUS_COLUMN, Fibers
from ...core.geometry import UNIT_LABELS
from ...core.jobs import Job
from ...core.micrograph import Micrograph, create_micrograph
from ...core.project import ImageReference
from ...core.settings import SelectionSettings
from ..dock import Dock
from ..measurement_controller import MeasurementController
from ..runner import Runner
from ..state.review import ReviewSelection
from ..widgets.fiber_images import FiberImages
from ..widgets.layout import create_column, create_label

if TYPE_CHECKING:
    from ...workflows.review import FiberView

INSTRUCTION = "Click a fiber, or press N to step through them, the most doubtful first."


class InspectorPanel(QWidget):
    """Reads the stack in a runner of its own, so that a new selection cancels the previous one, but never an edit."""

    slice_changed = Signal()

    def __init__(self, dock: Dock, controller: MeasurementController) -> None:
        super().__init__()
        self._state, self._controller, self.runner = dock.context.state.measurement, controller, Runner(is_compact=True)
        self.description_label, self.images = create_label(), FiberImages()
        self.description_label.setMinimumHeight(2 * self.description_label.fontMetrics().lineSpacing())
        self.locate_button = dock.runner.create_button("Locate the stack…", self._locate_stack)
        self.best_slice: Micrograph | None = None  # of the inspected position
        create_column(self.description_label, self.images, self.runner, self.locate_button, parent=self)
        self.locate_button.hide()
        dock.closed.connect(self.runner.cancel_job)

    def show_selection(self, selection: ReviewSelection) -> None:
        """Describe the inspected fiber, and start reading its images. Without one, only prepare the stack."""
        result, tracing = selection.result, self._state.tracing
        line, sample_index = selection.inspected_line if selection.selected_ids else None, selection.sample_index
        self.description_label.setText(INSTRUCTION if line is None else _describe_fiber(selection))
        self.images.clear_images()
        self.best_slice = None

        def render_view() -> Job[tuple[FiberView, Micrograph] | None]:
            from ...workflows.review import render_fiber_view
            from ..review_images import load_review_images

            images = yield from load_review_images(tracing, result.traced)
            if line is None:
                return None
            view = yield from render_fiber_view(images.source, line, sample_index)
            return view, create_micrograph(view.slice_image)

        def show_view(rendered: tuple[FiberView, Micrograph] | None) -> None:
            self.locate_button.hide()
            if rendered and line is not None:
                (view, self.best_slice), fibers = rendered, result.fibers
                file_z = (
                    fibers.extent[0] - 1 - view.slice_z if fibers.geometry.flipped and fibers.extent else view.slice_z
                )
                width = 2 * view.sample[RADIUS_COLUMN] * fibers.geometry.scale[2]
                self.images.show_view(view, line, round(file_z), f"{width:.3g} {UNIT_LABELS[result.unit]}")
            self.slice_changed.emit()

        def show_failure() -> None:
            if self.runner.last_error:
                self.locate_button.show()

        self.runner.start_job("", render_view, on_result=show_view, on_abort=show_failure)

    def _locate_stack(self) -> None:
        result, tracing = self._state.result, self._state.tracing
        assert result is not None
        if not (names := QFileDialog.getOpenFileNames(self, "The stack's file, or all its slices")[0]):
            return
        selection = SelectionSettings(**result.traced.provenance.get("choices", {}))
        reference = result.traced.project.images or ImageReference((), selection)
        reference = replace(reference, paths=tuple(map(Path, names)))

        def attach_stack() -> Job[Fibers]:
            from ...io.image_references import open_referenced_images
            from ...workflows.review import attach_review_images, prepare_review_images

            stack = open_referenced_images(reference)
            images = yield from prepare_review_images(stack, result.traced)
            tracing.review_images, tracing.stack = images, stack
            return (yield from attach_review_images(result.traced, images))

        self._controller.run_edit_job(attach_stack)


def _describe_fiber(selection: ReviewSelection) -> str:
    result, fiber_id = selection.result, selection.selected_ids[0]
    diameter = result.table[f"diameter_{result.unit}"][list(result.fibers.lines).index(fiber_id)]
    is_accepted = selection.list_traced_ids()[0] in result.traced.project.accepted_ids
    reasons = ", ".join(selection.uncertainties[fiber_id].reasons)
    status = "Accepted." if is_accepted else f"Check: {reasons}." if reasons else "Nothing doubtful."
    position = f"{selection.ordered_ids.index(fiber_id) + 1} of {len(selection.ordered_ids)}"
    return f"Fiber {fiber_id} ({position}): mean diameter {diameter:.3g} {UNIT_LABELS[result.unit]}.\n{status}"
