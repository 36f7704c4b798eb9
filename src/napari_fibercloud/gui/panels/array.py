"""The part of the Reconstruct dock for arrays of views."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from qtpy.QtCore import QSignalBlocker, Qt, QTimer
from qtpy.QtWidgets import QSlider, QWidget

from ...core.geometry import UNIT_LABELS
from ...core.jobs import Job, JobEvent
from ...core.requests import InputRequest
from ...core.settings import ReconstructionSettings
from ...core.views import ViewGrid
from ..context import DockContext
from ..layers.transforms import apply_binning
from ..state.reconstruction import PRIMARY_RIG_FIELDS
from ..state.records import DerivedRecord
from ..state.viewer import LayerRole
from ..widgets.dialogs import request_save_target
from ..widgets.forms import SettingsForm
from ..widgets.layout import create_collapsible, create_column, create_label, create_row
from ..widgets.pickers import PresetPicker
from .source import SourcePanel

if TYPE_CHECKING:
    from ...workflows.refocus import Refocuser

SLIDER_STEPS_PER_PLANE = 8
MIN_DEPTH_LABEL_WIDTH_PX = 90
GRID_LINE_WIDTH_FRACTION = 1 / 600  # of the mosaic's longer side


@dataclass(frozen=True)
class ViewsLoaded(JobEvent):
    """The views are in memory. They stay cached under `cache_key`, even if the rest of the job is cancelled."""

    refocuser: Refocuser
    cache_key: tuple[Any, ...]


def get_center_view_transform(grid: ViewGrid, ndim: int) -> dict[str, Any]:
    """Return the transform of `ndim` axes that aligns the center view's pixels with the displayed input."""
    scale, offset_yx = 1.0, np.zeros(2)
    if lattice := grid.lattice:
        scale = lattice.pitch_px.mean() * lattice.lens_counts[1] / grid.shape[2]
        offset_yx = lattice.to_pixels(np.full(2, -0.5)) + scale / 2
    return {"scale": np.full(ndim, scale), "translate": np.append(np.zeros(ndim - 2), offset_yx)}


class ArrayPanel(QWidget):
    """The rig settings, the refocusing slider, and training of the ensemble."""

    def __init__(self, context: DockContext, source_panel: SourcePanel) -> None:
        super().__init__()
        self._context, self._source_panel = context, source_panel
        self._viewer, self._runner, self._state = context.viewer, context.runner, context.state.reconstruction
        rig, refocus = self._state.source.rig, self._state.refocus
        self.rig_form = SettingsForm(context, rig, PRIMARY_RIG_FIELDS, placeholder="unknown")
        self.depth_form = SettingsForm(context, refocus, ["depths"], placeholder="automatic")
        self.preset_picker = PresetPicker(context, rig)
        self.refocus_button = self._runner.create_button(
            "Refocus", self._start_refocusing, "Load the views, and slide through depth."
        )
        self.depth_slider, self.depth_label = QSlider(Qt.Orientation.Horizontal), create_label()
        self.depth_label.setMinimumWidth(MIN_DEPTH_LABEL_WIDTH_PX)
        self.training_form = SettingsForm(context, self._state.ensemble_training)
        self.train_button = self._runner.create_button("Train the ensemble…", self._start_training)
        create_column(
            self.rig_form,
            self.depth_form,
            create_row(self.refocus_button, self.depth_slider, self.depth_label),
            create_collapsible(
                "Rig and light",
                self.preset_picker,
                SettingsForm(context, rig, excluded_names=(*PRIMARY_RIG_FIELDS, "array"), placeholder="automatic"),
                SettingsForm(context, refocus, excluded_names=("depths",)),
            ),
            create_collapsible("The paper's ensemble", self.training_form, self.train_button),
            parent=self,
        )
        self.depth_slider.valueChanged.connect(self._show_plane)
        context.connect_signal(self._state.source.layer_changed, self._on_layer_changed)
        context.connect_signal(self._state.refocuser_changed, self._reset_slider)
        self._reset_slider()
        self._on_layer_changed(source_panel.view_grid)

    def prepare_loading_job(self) -> Callable[[], Job[Refocuser]]:
        """Return a job that loads the views unless they are cached. Pass its events to `handle_event`."""
        state, views_source = self._state, self._source_panel.get_views_source()
        rig, refocus_settings = state.source.rig.to_settings(), state.refocus.to_settings()
        device = ReconstructionSettings(**state.settings.get_values(["device"])).device
        cache_key = (state.source.layer_id, rig, refocus_settings, device)
        if cache_key != state.refocuser_key:
            state.set_refocuser(None)
        cached_refocuser = state.refocuser

        def load_refocuser() -> Job[Refocuser]:
            from ...io.inputs import open_views
            from ...workflows.refocus import load_views

            if cached_refocuser:
                return cached_refocuser
            refocuser = yield from load_views(open_views(views_source, InputRequest(rig=rig)), refocus_settings, device)
            yield ViewsLoaded(refocuser, cache_key)
            return refocuser

        return load_refocuser

    def handle_event(self, event: JobEvent) -> None:
        """Cache the views of a `ViewsLoaded` event."""
        if isinstance(event, ViewsLoaded):
            self._context.remove_layers(LayerRole.REFOCUSED_PLANE)
            self._state.set_refocuser(event.refocuser, event.cache_key)
            self._draw_lens_grid(event.refocuser.grid)

    def hide_layers(self) -> None:
        """Hide the refocused plane and the lens grid, which would occlude a cloud or another input."""
        self._context.hide_layers(LayerRole.REFOCUSED_PLANE, LayerRole.LENS_GRID)

    def _on_layer_changed(self, grid: ViewGrid | None) -> None:
        self.hide_layers()
        if grid and grid.lattice:
            QTimer.singleShot(0, self, lambda: self._draw_lens_grid(grid))  # after napari has added the image

    def _reset_slider(self) -> None:
        refocuser = self._state.refocuser
        self.depth_slider.setEnabled(refocuser is not None)
        self.depth_label.setText("")
        if refocuser:
            with QSignalBlocker(self.depth_slider):
                self.depth_slider.setRange(0, SLIDER_STEPS_PER_PLANE * (refocuser.planes.count - 1))
                self.depth_slider.setValue(self.depth_slider.maximum() // 2)

    def _start_refocusing(self) -> None:
        def show_result(refocuser: Refocuser) -> None:
            self._show_plane()
            self._runner.show_message("\n".join(refocuser.notes))

        job = self.prepare_loading_job()
        self._runner.start_job("Loading the views…", job, on_event=self.handle_event, on_result=show_result)

    def _show_plane(self) -> None:
        if (refocuser := self._state.refocuser) is None:
            return
        plane_index, geometry = self.depth_slider.value() / SLIDER_STEPS_PER_PLANE, refocuser.planes.geometry
        depth = geometry.convert_index_to_z(np.array(plane_index))
        self.depth_label.setText(f"{depth:.4g} {UNIT_LABELS[geometry.units[2]]}")
        image = (refocuser.plane(plane_index) * (255 / refocuser.white_level)).clip(0, 255).astype(np.uint8)
        if (layer := self._context.get_layer(LayerRole.REFOCUSED_PLANE)) is not None:
            layer.data[:] = image
            layer.refresh()
        else:
            layer = self._viewer.add_image(
                image,
                name="Refocused",
                rgb=refocuser.grid.color,
                contrast_limits=(0, 255),
                metadata=DerivedRecord().to_metadata(),
                **apply_binning(get_center_view_transform(refocuser.grid, 2), refocuser.planes.binning),
            )
            self._context.register_layer(LayerRole.REFOCUSED_PLANE, layer)
        if self._viewer.dims.ndisplay == 3 or not layer.visible:
            self._viewer.dims.ndisplay, layer.visible = 2, True

    def _draw_lens_grid(self, grid: ViewGrid) -> None:
        self._context.remove_layers(LayerRole.LENS_GRID)
        if lattice := grid.lattice:
            starts, ends = np.moveaxis(lattice.compute_borders(), 1, 0)
            layer = self._viewer.add_vectors(
                np.stack([starts, ends - starts], axis=1),
                name="Lens grid",
                edge_color="cyan",
                edge_width=lattice.pitch_px.mean() * max(lattice.lens_counts) * GRID_LINE_WIDTH_FRACTION,
                vector_style="line",
            )
            self._context.register_layer(LayerRole.LENS_GRID, layer)

    def _start_training(self) -> None:
        settings, load_refocuser = self._state.ensemble_training.to_settings(), self.prepare_loading_job()
        if not (target := request_save_target(self, "ensemble", {"Model": ".safetensors"})):
            return

        def run_training() -> Job[object]:
            from ...training.ensemble_training import train_ensemble

            refocuser = yield from load_refocuser()
            return (yield from train_ensemble(refocuser, settings, target.path, overwrite=target.overwrite))

        def select_model(result: object) -> None:
            self._state.settings.set_values(model=target.path)
            self._runner.show_message(f"{result} It is now the selected model.")

        self._runner.start_job("Training…", run_training, on_event=self.handle_event, on_result=select_model)
