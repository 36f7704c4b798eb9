"""The pixel size of a measured single image."""

from functools import partial

from qtpy.QtWidgets import QWidget

from ...core.fibers import Fibers
from ...core.geometry import Geometry
from ...core.settings import CalibrationSettings
from ...core.stack import replace_geometry
from ..context import DockContext
from ..measurement_controller import MeasurementController
from ..state.forms import FormState
from ..widgets.forms import SettingsForm
from ..widgets.layout import create_column


class PixelSizePanel(QWidget):
    """Shows the pixel size of a single image's measurement, and measures its fibers again when that is edited."""

    def __init__(self, context: DockContext, controller: MeasurementController) -> None:
        super().__init__()
        self._runner, self._state, self._controller = context.runner, context.state.measurement, controller
        self.form = SettingsForm(context, FormState(CalibrationSettings), ("pixel_size",), placeholder="unknown")
        create_column(self.form, parent=self)
        context.connect_signal(self.form.state.committed, self._apply_pixel_size)

    def show_fibers(self, fibers: Fibers) -> None:
        """Display the pixel size of `fibers` if they are from a single image, and otherwise hide the panel."""
        self.setVisible(fibers.is_single_image)
        self.form.state.set_values(pixel_size=fibers.geometry.spacing[2])

    def _apply_pixel_size(self) -> None:
        with self._runner.report_errors():
            result, pixel_size = self._state.result, self.form.state.to_settings().pixel_size
            if result and pixel_size != result.traced.geometry.spacing[2]:
                geometry = Geometry(pixel_size=(pixel_size, pixel_size) if pixel_size else None)
                self._controller.apply_edit(partial(replace_geometry, result.traced, geometry))
