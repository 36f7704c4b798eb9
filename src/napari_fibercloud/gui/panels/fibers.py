"""Displaying, selecting and correcting the fibers of a measurement."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QCheckBox, QComboBox, QLabel, QSlider, QWidget

from ...core.cloud import Z_COLUMN
from ...core.fibers import SUPPORT_COLUMN, Fibers
from ...core.measurement import Measurement
from ...core.quantities import CURVE_TITLES
from ...tracing.editing import delete_fibers, find_nearest_fiber, join_fibers, split_fiber, undo_edit
from ..context import DockContext
from ..layers.fibers import COLORMAP_RANGE, FiberLayers
from ..layers.mouse import wait_for_click
from ..measurement_controller import MeasurementController
from ..widgets.color_bar import create_color_bar
from ..widgets.fiber_table import FiberTable, format_column_title
from ..widgets.layout import create_column, create_row, show_plot

# Colorings that vary along a fiber; the others are columns of the fiber table.
DEPTH_COLORING, SUPPORT_COLORING = "Depth along the fiber", "Seen or bridged"
SPLIT_SLIDER_STEP_COUNT = 1000
PLOT_DEBOUNCE_MS = 150


class FiberPanel(QWidget):
    """The coloring of the fiber layer, the fiber table with its edit buttons, and the plot."""

    def __init__(self, context: DockContext, controller: MeasurementController) -> None:
        super().__init__()
        self._viewer, self._runner, self._state = context.viewer, context.runner, context.state.measurement
        self._controller = controller
        self.fiber_layers, self.table = FiberLayers(context), FiberTable()
        self.color_combo_box, self.tube_check_box = QComboBox(), QCheckBox("Tubes", checked=True)
        self.plot_combo_box, self.plot_label = QComboBox(), QLabel()
        self._min_value_label, self._max_value_label, color_bar = QLabel(), QLabel(), create_color_bar(COLORMAP_RANGE)
        self._legend = create_row(self._min_value_label, color_bar, self._max_value_label)
        self._legend.layout().setStretchFactor(color_bar, 1)
        self.split_slider = QSlider(Qt.Orientation.Horizontal, toolTip="Where to split the fiber.")
        self.split_slider.setRange(0, SPLIT_SLIDER_STEP_COUNT)
        self.split_slider.setValue(SPLIT_SLIDER_STEP_COUNT // 2)
        actions = {
            "Delete": self._delete_selection,
            "Join": self._join_selection,
            "Split": self._split_selection,
            "Undo": self._undo_edit,
        }
        self.edit_buttons = {text: self._runner.create_button(text, action) for text, action in actions.items()}
        color_row = create_row(QLabel("Color"), self.color_combo_box, self.tube_check_box)
        color_row.layout().setStretchFactor(self.color_combo_box, 1)
        create_column(
            color_row,
            self._legend,
            self.table,
            create_row(*self.edit_buttons.values()),
            self.split_slider,
            self.plot_combo_box,
            self.plot_label,
            parent=self,
        )
        self._plot_timer = QTimer(self, singleShot=True, interval=PLOT_DEBOUNCE_MS)
        self._plot_timer.timeout.connect(self._draw_plot)
        self.color_combo_box.activated.connect(self._draw_fibers)
        self.tube_check_box.clicked.connect(self._draw_fibers)
        self.plot_combo_box.activated.connect(self._draw_plot)
        self.table.selection_changed.connect(self._update_selection)
        self.split_slider.valueChanged.connect(self._update_selection)
        self._viewer.mouse_drag_callbacks.append(self._on_mouse_drag)

    @property
    def _result(self) -> Measurement:
        assert self._state.result is not None  # the panel is hidden until there is one
        return self._state.result

    def disconnect_mouse(self) -> None:
        """Stop handling clicks on the canvas."""
        with suppress(ValueError):  # a dock may be closed more than once
            self._viewer.mouse_drag_callbacks.remove(self._on_mouse_drag)

    def show_result(self) -> None:
        """Display the current measurement."""
        result = self._result
        if result.table:
            colorings = {format_column_title(name): name for name in result.table}
            depth_colorings = [] if result.fibers.is_single_image else [DEPTH_COLORING]
            colorings_along_fiber = dict.fromkeys([*depth_colorings, SUPPORT_COLORING])
            default_title = format_column_title(f"diameter_{result.unit}")
            _replace_items(self.color_combo_box, colorings | colorings_along_fiber, default_title)
        curves = {title: name for name, title in CURVE_TITLES.items() if name in result.curves}
        _replace_items(self.plot_combo_box, curves, "")
        self.table.set_columns(result.table)
        self._draw_fibers()

    def _draw_fibers(self) -> None:
        fibers, column_name = self._result.fibers, self.color_combo_box.currentData()
        is_support_coloring = False
        if column_name and fibers:
            values = np.repeat(self._result.table[column_name], [len(line) for line in fibers.lines.values()])
        elif self.color_combo_box.currentText() == DEPTH_COLORING:
            values = fibers.geometry.convert_index_to_z(fibers.samples[:, Z_COLUMN])
        else:
            values, is_support_coloring = (fibers.samples[:, SUPPORT_COLUMN] == 0).astype(float), True
        if not self._state.is_reviewing:
            self.fiber_layers.show_fibers(fibers, values, as_tubes=self.tube_check_box.isChecked())
        self._legend.setVisible(bool(fibers))
        if fibers:
            self._min_value_label.setText("seen" if is_support_coloring else f"{values.min():.4g}")
            self._max_value_label.setText("bridged" if is_support_coloring else f"{values.max():.4g}")
        self._update_selection()

    def _draw_plot(self) -> None:
        from ...reporting.measurement_plots import plot_curve

        self.plot_label.clear()
        if curve_name := self.plot_combo_box.currentData():
            highlighted_id = next(iter(self.table.get_selected_ids()), None)
            show_plot(self.plot_label, plot_curve(self._result, curve_name, highlighted_id))

    def _update_selection(self) -> None:
        fibers = self._result.fibers
        fiber_ids = [fiber_id for fiber_id in self.table.get_selected_ids() if fiber_id in fibers.lines]
        split_sample = self._get_sample(fiber_ids[0], self._split_fraction) if len(fiber_ids) == 1 else None
        if not self._state.is_reviewing:
            self.fiber_layers.highlight_fibers(fibers, fiber_ids, split_sample)
        self.edit_buttons["Delete"].setEnabled(len(fiber_ids) > 0)
        self.edit_buttons["Join"].setEnabled(len(fiber_ids) == 2)
        self.edit_buttons["Split"].setEnabled(len(fiber_ids) == 1)
        self.edit_buttons["Undo"].setEnabled(self._result.traced.project.previous is not None)
        self.split_slider.setEnabled(len(fiber_ids) == 1)
        self._plot_timer.start()

    @property
    def _split_fraction(self) -> float:
        return float(self.split_slider.value() / SPLIT_SLIDER_STEP_COUNT)

    def _get_sample(self, fiber_id: int, length_fraction: float) -> np.ndarray:
        line = self._result.fibers.lines[fiber_id]
        return line[round(length_fraction * (len(line) - 1))]

    def _on_mouse_drag(self, _: Any, event: Any) -> Iterator[None]:
        """Select the clicked fiber; with Shift, add it to the selection."""
        position, direction = np.array(event.position), event.view_direction
        is_click = yield from wait_for_click(event)
        if not is_click or direction is None or self._state.result is None or self._runner.is_busy:
            return
        fibers = self._result.fibers
        if (sample_index := self.fiber_layers.find_sample_on_ray(fibers, position, direction)) is not None:
            fiber_id, length_fraction = find_nearest_fiber(fibers, fibers.samples[sample_index])
            retained_ids = self.table.get_selected_ids() if "Shift" in event.modifiers else []
            self.table.select_fibers([fiber_id, *retained_ids])
            self.split_slider.setValue(round(length_fraction * SPLIT_SLIDER_STEP_COUNT))

    def _locate_selection(self, length_fraction: float = 0.5) -> list[tuple[int, float]]:
        """Return the ID and the length fraction on the whole traced fiber for each selected row.

        With a region, a row is only the part of a fiber that lies inside it.
        """
        samples = (self._get_sample(fiber_id, length_fraction) for fiber_id in self.table.get_selected_ids())
        return [find_nearest_fiber(self._result.traced, sample) for sample in samples]

    def _submit_edit(self, edited_fibers: Fibers, selected_id: int) -> None:
        self._controller.apply_edit(lambda: edited_fibers, partial(self.table.select_fibers, [selected_id]))

    def _delete_selection(self) -> None:
        fiber_ids = [fiber_id for fiber_id, _ in self._locate_selection()]
        self._submit_edit(delete_fibers(self._result.traced, set(fiber_ids)), fiber_ids[0])

    def _join_selection(self) -> None:
        (first_id, _), (second_id, _) = self._locate_selection()
        self._submit_edit(join_fibers(self._result.traced, first_id, second_id), first_id)

    def _split_selection(self) -> None:
        ((fiber_id, length_fraction),) = self._locate_selection(self._split_fraction)
        self._submit_edit(split_fiber(self._result.traced, fiber_id, length_fraction), fiber_id)

    def _undo_edit(self) -> None:
        self._controller.apply_edit(partial(undo_edit, self._result.traced))


def _replace_items(combo_box: QComboBox, data_by_title: dict[str, Any], default_title: str) -> None:
    """Replace the items of `combo_box`, keeping the current title if it is still present."""
    current_title = combo_box.currentText() if combo_box.currentText() in data_by_title else default_title
    combo_box.clear()
    for title, data in data_by_title.items():
        combo_box.addItem(title, data)
    combo_box.setCurrentText(current_title)
