"""Selecting the input: open a file or choose a layer, and enter its calibration."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from napari.layers import Image
from qtpy.QtWidgets import QCheckBox, QComboBox, QFileDialog, QWidget

from ... import api
from ...core.errors import FibercloudError, NotAStackError, TimeSeriesError
from ...core.geometry import Geometry
from ...core.requests import InputRequest
from ...core.settings import RigSettings, SelectionSettings
from ...core.stack import Stack, update_calibration_diagnostics
from ...core.views import ViewGrid
from ...io.projects import is_project
from ..context import DockContext, get_layer_id
from ..contributions import read_layers
from ..dock import show_dock
from ..layers.images import (
    LayerData,
    extract_stack,
    get_full_resolution_data,
    get_input_record,
    get_opened_stack,
    is_misread_by_napari,
)
from ..napari_compat import list_stacked_paths
from ..runner import wrap_as_job
from ..state.records import DerivedRecord
from ..state.source import LENGTH_FIELDS, SourceState
from ..widgets.forms import SettingsForm
from ..widgets.layout import create_button, create_column, create_label, create_row
from ..widgets.notices import create_notice, show_notice


class SourcePanel(QWidget):
    """Provides one calibrated `Stack` or, if `supports_arrays`, the source of an array of views."""

    def __init__(self, context: DockContext, state: SourceState, *, supports_arrays: bool = False) -> None:
        super().__init__()
        self.state, self._context, self._supports_arrays = state, context, supports_arrays
        self._viewer, self._runner = context.viewer, context.runner
        self.open_file_button = create_button(
            "Open file…", lambda: self.open_paths(QFileDialog.getOpenFileNames(self, "Open a stack")[0])
        )
        self.open_directory_button = create_button(
            "Open folder…", lambda: self.open_paths([QFileDialog.getExistingDirectory(self)])
        )
        self.layer_combo_box = QComboBox(placeholderText="No stack is open")
        self.layer_combo_box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.summary_label = create_label()
        self.array_check_box = QCheckBox("An array of views, not a z-stack")
        self.selection_form = SettingsForm(context, state.selection, placeholder="0")
        self.length_form = SettingsForm(context, state.calibration, LENGTH_FIELDS, placeholder="unknown")
        self.calibration_label = create_notice()
        create_column(
            create_row(self.open_file_button, self.open_directory_button),
            self.layer_combo_box,
            self.summary_label,
            self.array_check_box,
            self.selection_form,
            self.length_form,
            self.calibration_label,
            parent=self,
        )
        self.array_check_box.setVisible(supports_arrays)

        self.array_check_box.clicked.connect(lambda: state.set_is_array(self.array_check_box.isChecked()))
        self.layer_combo_box.activated.connect(self._on_layer_activated)
        context.connect_signal(state.changed, self._refresh_widgets)
        context.connect_signal(state.calibration.committed, self._refresh_widgets)
        context.connect_signal(state.selection.committed, self._on_selection_committed)
        layer_events = self._viewer.layers.events
        for event in (layer_events.inserted, layer_events.removed, layer_events.renamed):
            context.connect_signal(event, self._update_layer_list)
        self._update_layer_list()
        self._refresh_widgets()

    @property
    def layer(self) -> Any:
        """The selected image layer, or None."""
        return self._context.find_layer(self.state.layer_id)

    @property
    def view_grid(self) -> ViewGrid | None:
        """The array of views that this plugin read into the selected layer, if any."""
        opened_input = None if self.layer is None else get_input_record(self.layer).opened_input
        return opened_input if isinstance(opened_input, ViewGrid) else None

    @property
    def needs_reopening(self) -> bool:
        """Whether napari's own reader displays the file differently from the z-stack that it contains."""
        stack, layer = self.state.file_stack, self.layer
        if not stack or get_opened_stack(layer):
            return False
        return bool(layer.ndim != 3 or stack.uneven or layer.data is self.state.misread_layer_data)

    def open_paths(
        self,
        input_paths: list[str],
        selection: SelectionSettings | None = None,
        on_opened: Callable[[], object] = lambda: None,
    ) -> None:
        """Open a stack, an array of views or a cloud as a layer, or a project in the Review dock."""
        if input_paths and is_project(Path(input_paths[0])):
            show_dock(self._viewer, "Review").controller.open_paths(input_paths)
            return
        rig_values = self.state.rig.get_values() if self.state.is_array else None

        def read_input() -> list[LayerData]:
            try:  # a z-stack opens as one, even if the check box is still set from the previous input
                return read_layers(input_paths, InputRequest(selection=selection or SelectionSettings()))
            except NotAStackError:
                if rig_values is None:
                    raise
                return read_layers(input_paths, InputRequest(rig=RigSettings(**rig_values), as_views=True))

        def show_time_as_z_option() -> None:
            if isinstance(self._runner.last_error, TimeSeriesError):
                self.state.input_paths = tuple(input_paths)
                self.state.set_summary(self.state.summary, ("time_as_z",))

        if any(input_paths):
            self.load_layers(f"Opening {Path(input_paths[0]).name}…", read_input, on_opened, show_time_as_z_option)

    def load_layers(
        self,
        message: str,
        create_layers: Callable[[], list[LayerData]],
        on_opened: Callable[[], object] = lambda: None,
        on_abort: Callable[[], object] = lambda: None,
    ) -> None:
        """Call `create_layers` in the worker thread, and add its layers to the viewer."""

        def add_layers(layers: list[LayerData]) -> None:
            for data, layer_options, layer_type in layers:
                self._viewer.dims.ndisplay = 2 if layer_type == "image" else 3
                getattr(self._viewer, f"add_{layer_type}")(data, **layer_options)
            self._viewer.fit_to_view()
            self._runner.show_message("")
            on_opened()

        self._runner.start_job(message, wrap_as_job(create_layers), on_result=add_layers, on_abort=on_abort)

    def reload_input(self, on_opened: Callable[[], object] = lambda: None) -> None:
        """Read the selected layer's file again with the current selection, keeping the edited calibration."""
        state, previous_layer = self.state, self.layer
        edited_values = state.get_edited_lengths() | state.calibration.get_values(["flip_z"])
        is_replaceable = previous_layer is not None and (
            previous_layer.data is state.misread_layer_data
            or (
                get_opened_stack(previous_layer) is not None
                and get_input_record(previous_layer).input_paths == state.input_paths
            )
        )

        def replace_previous_layer() -> None:
            state.calibration.set_values(**edited_values)
            self._refresh_widgets()
            if is_replaceable:
                self._viewer.layers.remove(previous_layer)
            elif previous_layer is not None:
                previous_layer.visible = False
            on_opened()

        self.open_paths(list(state.input_paths), state.selection.to_settings(), replace_previous_layer)

    def get_stack(self) -> Stack:
        """Return the selected stack, calibrated. `layer` displays it, unless `needs_reopening`."""
        if (layer := self.layer) is None:
            raise FibercloudError("Open a stack first.")
        stack = self._get_uncalibrated_stack()
        recorded_geometry = self.state.calibrate_stack(stack, apply_optics=False).geometry
        layer.metadata.update(replace(get_input_record(layer), recorded_geometry=recorded_geometry).to_metadata())
        return self.state.calibrate_stack(stack)

    def get_views_source(self) -> Any:
        """Return the input for `open_views`: the selected layer's files if it has any, and otherwise its pixels."""
        if (layer := self.layer) is None:
            raise FibercloudError("Open an array of views first.")
        record = get_input_record(layer)
        if isinstance(record.opened_input, ViewGrid):
            return list(record.input_paths) or replace(record.opened_input, rig=RigSettings())
        return list(self.state.input_paths) or get_full_resolution_data(layer)

    def _get_uncalibrated_stack(self) -> Stack:
        file_stack = self.state.file_stack
        if file_stack and (file_stack.uneven or self.needs_reopening):
            return file_stack
        stack = extract_stack(self.layer, self._viewer.dims.point)
        if file_stack is None or file_stack.shape != stack.shape:
            return stack
        # Use the layer's pixels, which are already in memory and may have been edited.
        geometry = file_stack.geometry if stack.geometry == Geometry() else stack.geometry
        return replace(file_stack, image=stack.image, color=stack.color, dtype=stack.dtype, geometry=geometry)

    def _refresh_widgets(self) -> None:
        self.summary_label.setText(self.state.summary)
        self.array_check_box.setChecked(self.state.is_array)
        self.selection_form.show_rows(self.state.selectable_fields)
        self.length_form.setHidden(self.state.is_array)
        calibration_notes = () if self.state.is_array else self.state.list_calibration_notes()
        show_notice(self.calibration_label, calibration_notes)

    def _update_layer_list(self) -> None:
        """List the input layers. Select a new one if there is one, else keep the selection, else take the last."""
        names_by_id = {
            get_layer_id(layer): layer.name
            for layer in self._viewer.layers
            if isinstance(layer, Image) and not DerivedRecord.from_metadata(layer.metadata)
        }
        layer_ids = list(names_by_id)
        new_ids = [layer_id for layer_id in layer_ids if layer_id not in self.state.listed_layer_ids]
        preferred_ids = [*reversed(new_ids), self.state.layer_id, *reversed(layer_ids)]
        selected_id = next((layer_id for layer_id in preferred_ids if layer_id in names_by_id), None)
        self.state.listed_layer_ids = layer_ids
        self.layer_combo_box.clear()
        self.layer_combo_box.addItems(list(names_by_id.values()))
        self.layer_combo_box.setCurrentIndex(layer_ids.index(selected_id) if selected_id else -1)
        self._select_layer(selected_id)

    def _on_layer_activated(self, index: int) -> None:
        self._select_layer(self.state.listed_layer_ids[index])

    def _select_layer(self, layer_id: str | None) -> None:
        state = self.state
        if layer_id == state.layer_id:
            return
        state.reset_layer(layer_id)
        grid = self.view_grid
        state.layer_changed.emit(grid)
        if grid:
            state.set_is_array(self._supports_arrays)
            state.set_summary("\n".join([grid.format_description(), *grid.notes]))
        elif self.layer is not None:
            self._read_stack_properties(self.layer)

    def _read_stack_properties(self, layer: Any) -> None:
        """Fill the state from `layer` and from its file, whose calibration napari's reader discards."""
        state, record = self.state, get_input_record(layer)
        if opened_stack := get_opened_stack(layer):
            state.input_paths, state.file_stack = record.input_paths, opened_stack
            state.opened_selection = record.selection
            state.selection.set_values(**record.selection.model_dump())
        elif layer.source.path and layer.source.reader_plugin == "napari":
            with suppress(FibercloudError):  # napari reads more formats than this package
                stacked_paths = list_stacked_paths(layer)  # in any order, and decoded by napari
                input_paths = stacked_paths or (layer.source.path,)
                state.input_paths, state.file_stack = input_paths, api.read(input_paths)
                if stacked_paths or (layer.ndim == 3 and is_misread_by_napari(layer, state.file_stack)):
                    state.misread_layer_data = layer.data
        try:
            stack = self._get_uncalibrated_stack()
        except FibercloudError as error:
            state.set_summary(str(error))
            return
        diagnostics = update_calibration_diagnostics(stack.diagnostics, Geometry())  # `calibration_label` has that one
        stack = replace(stack, geometry=record.recorded_geometry or stack.geometry, diagnostics=diagnostics)
        state.set_recorded_geometry(stack.geometry)
        selectable_fields = tuple(stack.choices) if state.input_paths else ()
        state.set_summary("\n".join([stack.format_description(), *stack.notes]), selectable_fields)
        if stack.geometry.z_step:
            state.set_is_array(False)

    def _on_selection_committed(self) -> None:
        with self._runner.report_errors():
            selection = self.state.selection.to_settings()
            if self.state.input_paths and selection != self.state.opened_selection:
                self.state.opened_selection = selection
                self.reload_input()
