"""The selected input of a dock, and its calibration."""

from dataclasses import replace

from psygnal import Signal

from ...core.diagnostics import render_notes
from ...core.errors import FibercloudError
from ...core.geometry import Geometry
from ...core.settings import CalibrationSettings, RigSettings, SelectionSettings
from ...core.stack import Stack, update_calibration_diagnostics
from .forms import FormState

LENGTH_FIELDS = ("pixel_size", "z_step")
OPTICS_FIELDS = ("flip_z", "sample_index", "immersion_index")


class SourceState:
    """One image layer, read either as a z-stack or as an array of views."""

    changed = Signal()  # `summary`, `selectable_fields` or `is_array`
    layer_changed = Signal(object)  # the new layer's ViewGrid, or None

    def __init__(self) -> None:
        self.layer_id: str | None = None
        self.listed_layer_ids: list[str] = []
        self.is_array = False
        self.input_paths: tuple[str, ...] = ()
        self.file_stack: Stack | None = None  # `input_paths` as this plugin's reader opens them
        self.misread_layer_data: object = None  # the layer's array, if it is not what `file_stack` holds
        self.summary = ""
        self.selectable_fields: tuple[str, ...] = ()  # the fields of `selection` that the file offers a choice for
        self.opened_selection = SelectionSettings()
        self.selection = FormState(SelectionSettings)
        self.calibration = FormState(CalibrationSettings)
        self.rig = FormState(RigSettings)
        self._recorded_geometry = Geometry()
        self._modes_by_layer_id: dict[str | None, tuple[bool, bool | None]] = {}  # `is_array` and `flip_z`

    def reset_layer(self, layer_id: str | None) -> None:
        """Select another layer, and discard what was known about the previous one.

        `is_array` and `flip_z` stay with their layer. Set without a layer, they apply to the next one.
        """
        if self.layer_id is not None:
            self._modes_by_layer_id[self.layer_id] = self.is_array, self.calibration.get_values().get("flip_z")
            self.is_array, flip_z = self._modes_by_layer_id.get(layer_id, (False, None))
            self.calibration.set_values(flip_z=flip_z)
        self.layer_id, self.input_paths, self.file_stack = layer_id, (), None
        self.misread_layer_data = None
        self.opened_selection = SelectionSettings()
        self.selection.clear_values()
        self.set_recorded_geometry(Geometry())
        self.set_summary("")

    def set_summary(self, summary: str, selectable_fields: tuple[str, ...] = ()) -> None:
        """Describe the input."""
        self.summary, self.selectable_fields = summary, selectable_fields
        self.changed.emit()

    def set_is_array(self, is_array: bool) -> None:
        """Interpret the input as an array of views, or as a z-stack."""
        self.is_array = is_array
        self.changed.emit()

    def set_recorded_geometry(self, geometry: Geometry) -> None:
        """Fill the length fields from the geometry that the file or the layer records."""
        self._recorded_geometry = geometry
        self.calibration.set_values(**self._recorded_lengths)

    @property
    def _recorded_lengths(self) -> dict[str, float | None]:
        return {"pixel_size": self._recorded_geometry.spacing[2], "z_step": self._recorded_geometry.z_step}

    def get_edited_lengths(self) -> dict[str, float | str | None]:
        """Return the length fields that differ from the recorded geometry. None is a field that was emptied."""
        lengths = self.calibration.get_values(LENGTH_FIELDS)
        return {name: lengths.get(name) for name, value in self._recorded_lengths.items() if lengths.get(name) != value}

    def list_calibration_notes(self) -> tuple[str, ...]:
        """Return a question if the entered pixel size and z step are valid, but implausible together."""
        try:
            lengths = CalibrationSettings(**self.calibration.get_values(LENGTH_FIELDS))
        except FibercloudError:  # reported when the values are used
            return ()
        geometry = Geometry(lengths.z_step, (lengths.pixel_size,) * 2 if lengths.pixel_size else None)
        return render_notes(update_calibration_diagnostics((), geometry))

    def calibrate_stack(self, stack: Stack, *, apply_optics: bool = True) -> Stack:
        """Return `stack` with the entered calibration.

        An emptied length is unknown. An unedited one keeps its recorded value, which preserves non-square pixels.
        """
        edited_lengths = self.get_edited_lengths()
        geometry = Geometry(
            None if "z_step" in edited_lengths else self._recorded_geometry.z_step,
            None if "pixel_size" in edited_lengths else self._recorded_geometry.pixel_size,
        )
        optics = self.calibration.get_values(OPTICS_FIELDS) if apply_optics else {}
        return replace(stack, geometry=geometry).with_calibration(CalibrationSettings(**edited_lengths, **optics))
