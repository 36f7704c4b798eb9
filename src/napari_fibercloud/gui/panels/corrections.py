"""The buttons that step through fibers and correct them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QPushButton, QWidget

from ...core.errors import FibercloudError
from ...core.fibers import Fibers
from ...core.geometry import UNIT_LABELS
from ...core.jobs import Job
from ...tracing import editing
from ..context import DockContext
from ..measurement_controller import MeasurementController
from ..state.review import DrawingTool, ReviewSelection
from ..widgets.forms import OptionalNumberEdit
from ..widgets.layout import create_column, create_row

INSTRUCTION_BY_TOOL = {
    DrawingTool.ADD: "Click along the middle of the fiber, from one end to the other.",
    DrawingTool.EXTEND: "Click along the fiber, away from the end to extend.",
    DrawingTool.EXCLUDE: "Click the corners of the area.",
}
FINISH_HINT = "Then click Finish, right-click or press Enter; Esc cancels."
UNFITTED_WARNING = "No cross-section could be fitted there, so the depth and diameter are rough. Check them, or undo."
KEY_BY_BUTTON_TEXT = {
    "Previous": "Shift-N",
    "Next": "N",
    "Accept": "A",
    DrawingTool.ADD: "F",
    DrawingTool.EXTEND: "E",
    DrawingTool.EXCLUDE: "X",
    "Delete": "D",
    "Join": "J",
    "Split": "S",
    "Undo": "Control-Z",
}


class CorrectionPanel(QWidget):
    """Acts on `selection`, which the dock assigns before it shows the panel."""

    selection_changed = Signal()
    drawing_changed = Signal()

    def __init__(self, context: DockContext, controller: MeasurementController) -> None:
        super().__init__()
        self._state, self._runner, self._controller = context.state.measurement, context.runner, controller
        self.selection: ReviewSelection
        actions: dict[str, tuple[Callable[[], object], str]] = {
            "Previous": (partial(self._step_selection, -1), "Go back"),
            "Next": (partial(self._step_selection, 1), "Go to the next most doubtful fiber"),
            "Accept": (self._accept_selection, "Mark the fiber as right, and go to the next"),
            **{tool: (partial(self._toggle_tool, tool), text[:-1]) for tool, text in INSTRUCTION_BY_TOOL.items()},
            "Delete": (self._delete_selection, "Remove a false trace"),
            "Join": (self._join_selection, "Connect two pieces; Shift-click selects the second"),
            "Split": (self._split_selection, "Cut the fiber where you clicked it"),
            "Undo": (self._undo_edit, "Take back the last edit or click"),
        }
        self.buttons: dict[str, QPushButton] = {
            text: self._runner.create_button(text, action, f"{tooltip} ({KEY_BY_BUTTON_TEXT[text]})")
            for text, (action, tooltip) in actions.items()
        }
        self.diameter_edit = OptionalNumberEdit()
        self.diameter_button = self._runner.create_button("Set diameter", self._set_diameter)
        self.diameter_edit.native.returnPressed.connect(self.diameter_button.click)
        buttons = list(self.buttons.values())
        rows = (buttons[:3], buttons[3:6], buttons[6:], (self.diameter_edit.native, self.diameter_button))
        create_column(*(create_row(*row) for row in rows), parent=self)

    def list_key_actions(self) -> dict[str, Callable[[], object]]:
        """Return the action of each shortcut. A disabled button ignores its key."""
        actions = {key: self.buttons[text].click for text, key in KEY_BY_BUTTON_TEXT.items()}
        return actions | {"Delete": actions["D"], "Enter": self.finish_drawing, "Escape": self.cancel_drawing}

    def refresh_widgets(self) -> None:
        """Enable the buttons that apply to the selection."""
        selection, buttons = self.selection, self.buttons
        selected_count = 0 if selection.tool else len(selection.selected_ids)
        is_enabled_by_text: dict[str, bool] = {
            **dict.fromkeys(("Previous", "Next"), bool(selection.ordered_ids) and not selection.tool),
            **dict.fromkeys(("Accept", "Delete"), selected_count > 0),
            **{tool.value: selection.tool in (None, tool) for tool in DrawingTool},
            DrawingTool.EXTEND: selected_count == 1 or selection.tool is DrawingTool.EXTEND,
            "Join": selected_count == 2,
            "Split": selected_count == 1,
            "Undo": bool(selection.tool) or selection.result.traced.project.previous is not None,
        }
        for text, is_enabled in is_enabled_by_text.items():
            buttons[text].setEnabled(is_enabled)
        for tool in DrawingTool:
            buttons[tool].setText("Finish" if tool is selection.tool else tool)
        self.diameter_button.setEnabled(selected_count == 1)
        self.diameter_edit.native.setPlaceholderText(f"in {UNIT_LABELS[selection.result.unit]}")

    @property
    def _traced(self) -> Fibers:
        return self.selection.result.traced

    def _step_selection(self, step: int) -> None:
        self.selection.step_selection(step)
        self.selection_changed.emit()

    def _select_fiber(self, fiber_id: int) -> None:
        self.selection.select_fiber(fiber_id)
        self.selection_changed.emit()

    def _accept_selection(self) -> None:
        traced = editing.accept_fibers(self._traced, self.selection.list_traced_ids())
        self.selection.step_selection(1)
        self._state.set_result(replace(self.selection.result, traced=traced), self._state.tracing)
        self.selection_changed.emit()

    def _apply_edit(self, edit: Callable[..., Fibers], *arguments: object) -> None:
        self._controller.apply_edit(partial(edit, self._traced, *arguments))

    def _delete_selection(self) -> None:
        self._apply_edit(editing.delete_fibers, set(self.selection.list_traced_ids()))
        self.selection.selected_ids = []  # the IDs of the remaining pieces may change

    def _join_selection(self) -> None:
        self._apply_edit(editing.join_fibers, *self.selection.list_traced_ids())

    def _split_selection(self) -> None:
        sample = self.selection.inspected_line[self.selection.sample_index]
        self._apply_edit(editing.split_fiber, *editing.find_nearest_fiber(self._traced, sample))

    def _set_diameter(self) -> None:
        if not isinstance(diameter := self.diameter_edit.value, float):
            raise FibercloudError(f"Enter the diameter as a number {self.diameter_edit.native.placeholderText()}.")
        self._apply_edit(editing.set_fiber_diameter, *self.selection.list_traced_ids(), diameter)

    def _undo_edit(self) -> None:
        if len(self.selection.clicks):
            self.selection.clicks = self.selection.clicks[:-1]
            self.drawing_changed.emit()
        elif self.selection.tool:
            self.cancel_drawing()
        else:
            self._apply_edit(editing.undo_edit)

    def _toggle_tool(self, tool: DrawingTool) -> None:
        if self.selection.tool:
            self.finish_drawing()
            return
        self.selection.set_tool(tool)
        self._runner.show_message(f"{INSTRUCTION_BY_TOOL[tool]} {FINISH_HINT}")
        self.drawing_changed.emit()

    def cancel_drawing(self) -> None:
        """Discard the clicked points."""
        if self.selection.tool:
            self.selection.set_tool(None)
            self._runner.show_message("")
            self.drawing_changed.emit()

    def finish_drawing(self) -> None:
        """Apply the active tool to the clicked points, if there are any."""
        tool, clicks, traced, tracing = self.selection.tool, self.selection.clicks, self._traced, self._state.tracing
        self.cancel_drawing()
        if not len(clicks):
            return
        extended_id = self.selection.list_traced_ids()[0] if tool is DrawingTool.EXTEND else None

        def fit_clicks() -> Job[Fibers]:
            from ...workflows.review import add_clicked_fiber, extend_clicked_fiber
            from ..review_images import load_review_images

            source = (yield from load_review_images(tracing, traced)).source
            if extended_id is None:
                return (yield from add_clicked_fiber(traced, source, clicks))
            return (yield from extend_clicked_fiber(traced, source, extended_id, clicks))

        def show_fitted_fiber() -> None:
            self._select_fiber(max(self._traced.lines) if extended_id is None else extended_id)
            if len(self._traced.section_fits) == len(traced.section_fits):
                self._runner.show_message("", warnings=[UNFITTED_WARNING])

        with self._runner.report_errors():
            if tool is DrawingTool.EXCLUDE:
                self._apply_edit(editing.exclude_area, clicks)
            else:
                self._controller.run_edit_job(fit_clicks, show_fitted_fiber)
