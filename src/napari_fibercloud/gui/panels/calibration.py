"""Calibration presets, the optical corrections, and measuring the pixel size on a stage micrometer."""

from functools import partial
from typing import Any

import numpy as np
from qtpy.QtWidgets import QWidget

from ...core.errors import FibercloudError
from ..context import DockContext
from ..layers.shapes import prepare_shapes_layer
from ..layers.transforms import get_plane_transform
from ..state.source import OPTICS_FIELDS
from ..state.viewer import LayerRole
from ..widgets.forms import SettingsForm
from ..widgets.layout import create_column
from ..widgets.pickers import PresetPicker

MIN_LINE_LENGTH_PX = 1  # a shorter line is a click


class CalibrationPanel(QWidget):
    """Edits the calibration of the Reconstruct dock's source."""

    def __init__(self, context: DockContext) -> None:
        super().__init__()
        self._context, self._runner, self._state = context, context.runner, context.state.reconstruction
        source = self._state.source
        self.preset_picker = PresetPicker(context, source.calibration)
        self.draw_button = self._runner.create_button(
            "Draw along a micrometer", self._start_drawing, "Choose the micrometer's image above first."
        )
        self.micrometer_form = SettingsForm(context, self._state.micrometer)
        self.optics_form = SettingsForm(context, source.calibration, OPTICS_FIELDS, placeholder="no correction")
        create_column(self.preset_picker, self.draw_button, self.micrometer_form, self.optics_form, parent=self)
        self.micrometer_form.hide()
        context.connect_signal(source.layer_changed, self.preset_picker.clear_selection)  # it has its own lengths
        context.connect_signal(self._state.micrometer.committed, self._measure_pixel_size)

    def _start_drawing(self) -> None:
        if (image_layer := self._context.find_layer(self._state.source.layer_id)) is None:
            raise FibercloudError("Open an image of the stage micrometer first, by dropping it on the viewer.")
        prepare_shapes_layer(self._runner, partial(self._add_line_layer, get_plane_transform(image_layer)))

    def _add_line_layer(self, transform: dict[str, Any]) -> None:
        context = self._context
        context.remove_layers(LayerRole.MICROMETER)
        context.viewer.dims.ndisplay = 2
        line_layer = context.viewer.add_shapes(name="Micrometer", ndim=2, edge_color="yellow", **transform)
        line_layer.mode = "add_line"
        context.register_layer(LayerRole.MICROMETER, line_layer)
        context.connect_signal(line_layer.events.data, self._measure_pixel_size)
        self.micrometer_form.show()
        self._runner.show_message("Drag a line between two marks of the micrometer, and enter its length.")

    def _measure_pixel_size(self) -> None:
        with self._runner.report_errors():
            length_um = self._state.micrometer.to_settings().length
            line_layer = self._context.get_layer(LayerRole.MICROMETER)
            if not length_um or line_layer is None or not line_layer.data:
                return
            vertices = line_layer.data[-1]
            if (length_px := float(np.linalg.norm(vertices[-1] - vertices[0]))) > MIN_LINE_LENGTH_PX:
                calibration = self._state.source.calibration
                calibration.set_values(pixel_size=float(f"{length_um / length_px:.6g}"))
                calibration.committed.emit()
                self._runner.show_message(
                    f"{length_um:g} µm over {length_px:.1f} pixels. Save it as a preset to use it on stacks."
                )
