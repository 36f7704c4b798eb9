"""The Reconstruct dock."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
from qtpy.QtCore import QTimer
from qtpy.QtGui import QDragEnterEvent, QDropEvent
from qtpy.QtWidgets import QCheckBox

from ...core.cloud import PointCloud
from ...core.diagnostics import Severity
from ...core.errors import FibercloudError
from ...core.jobs import Job, JobEvent, PointChunk, Progress, map_events
from ...core.settings import ReconstructionSettings
from ...core.stack import Stack
from ...network.quantization_parameters import to_probabilities
from ...numerics.arrays import to_numpy
from ..context import get_layer_id
from ..dock import Dock
from ..layers.clouds import get_cloud_record, is_cloud_layer
from ..layers.derived import add_probability_layer, update_cloud_geometry
from ..layers.display import show_3d_view
from ..layers.images import LayerData, create_stack_layer
from ..layers.preview import CloudPreview
from ..layers.sources import hide_results, show_source_layer
from ..layers.transforms import calibrate_layer, get_volume_transform
from ..panels.array import ArrayPanel, get_center_view_transform
from ..panels.calibration import CalibrationPanel
from ..panels.cloud import CloudPanel
from ..panels.source import SourcePanel
from ..state.records import CloudRecord, DerivedRecord
from ..state.viewer import LayerRole
from ..widgets.forms import SettingsForm
from ..widgets.layout import PRIMARY_BUTTON_STYLE, create_collapsible
from ..widgets.notices import list_notes
from ..widgets.pickers import ModelPicker

if TYPE_CHECKING:
    from ...workflows.reconstruct import ImageSource, ReconstructionResult
    from ...workflows.refocus import Refocuser

MAX_PROBABILITY_VOXEL_COUNT = 1_000_000_000  # one byte each
NEARLY_DONE_FRACTION = 0.8


@dataclass(frozen=True)
class _ActiveRun:
    """A running reconstruction. `stack` is None for an array of views."""

    image_layer: Any
    preview: CloudPreview
    settings: ReconstructionSettings
    stack: Stack | None = None
    probability_slices: list[np.ndarray] | None = None  # filled by the worker thread, and read after it has returned
    aligned_layers: list[LayerData] = field(default_factory=list)  # likewise; one if the stack moved


def _import_points_dependencies() -> None:
    """Call in the worker thread: napari imports pandas for its first points layer, which would block the window."""
    import_module("pandas")


def _run_stack_reconstruction(stack: Stack, run: _ActiveRun) -> Job[ReconstructionResult]:
    from ...workflows.aligned_stack import create_aligned_stack
    from ...workflows.reconstruct import reconstruct_stack

    def extract_logits(event: JobEvent) -> JobEvent:
        if not isinstance(event, PointChunk):
            return event
        if run.probability_slices is not None:
            run.probability_slices.extend(
                to_numpy(to_probabilities(logits) * 255).astype(np.uint8) for logits in event.logits
            )
        return replace(event, logits=())  # a queued event must not hold device memory

    _import_points_dependencies()
    result = yield from map_events(reconstruct_stack(stack, run.settings, with_micrograph=True), extract_logits)
    if result.slice_motions:
        run.aligned_layers.append(create_stack_layer(create_aligned_stack(stack, result.slice_motions)))
    return result


def _run_array_reconstruction(
    load_refocuser: Callable[[], Job[Refocuser]], settings: ReconstructionSettings
) -> Job[ReconstructionResult]:
    from ...workflows.reconstruct_views import reconstruct_views

    _import_points_dependencies()
    refocuser = yield from load_refocuser()
    return (yield from reconstruct_views(refocuser, settings))


class ReconstructDock(Dock):
    """Opens a z-stack or an array of views, reconstructs it, and exports the cloud."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        context = self.context
        self.state = state = context.state.reconstruction
        self._active_run: _ActiveRun | None = None
        self.source_panel = SourcePanel(context, state.source, supports_arrays=True)
        self.array_panel, self.cloud_panel = ArrayPanel(context, self.source_panel), CloudPanel(context)
        self.model_picker, self.calibration_panel = ModelPicker(context, state.settings), CalibrationPanel(context)
        self.settings_form = SettingsForm(
            context, state.settings, excluded_names=("threshold", "model"), placeholder="automatic"
        )
        self.probability_check_box = QCheckBox("Add the edge probability as a layer", checked=state.include_probability)
        self.run_button = self.runner.create_button("Reconstruct", self._start_reconstruction)
        self.run_button.setStyleSheet(PRIMARY_BUTTON_STYLE)
        self._calibration_section = create_collapsible("Calibration", self.calibration_panel)
        inputs = (
            self.source_panel,
            self.array_panel,
            self.model_picker,
            self._calibration_section,
            create_collapsible("More settings", self.settings_form, self.probability_check_box),
            self.run_button,
        )
        self.set_content(*inputs, self.runner, self.cloud_panel)
        self.setAcceptDrops(True)

        self.runner.disable_while_busy(*inputs)
        self.probability_check_box.toggled.connect(lambda is_checked: setattr(state, "include_probability", is_checked))
        self.cloud_panel.threshold_changed.connect(self._on_threshold_changed)
        context.connect_signal(state.source.changed, self._update_visible_sections)
        self._source_timer = QTimer(self, singleShot=True)  # runs after napari has finished inserting the layer
        self._source_timer.timeout.connect(self._show_source)
        context.connect_signal(state.source.layer_changed, lambda _: self._source_timer.start())
        context.connect_signal(state.source.calibration.committed, self._apply_calibration)
        context.connect_signal(self.viewer.layers.events.removed, self._on_layer_removed)
        self._update_visible_sections()
        self.cloud_panel.refresh_widgets()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        """Accept files of any type, unless a job is running."""
        event.setAccepted(event.mimeData().hasUrls() and not self.runner.is_busy)

    def dropEvent(self, event: QDropEvent) -> None:
        """Open the dropped files with this plugin's reader."""
        self.source_panel.open_paths([url.toLocalFile() for url in event.mimeData().urls()])

    def _update_visible_sections(self) -> None:
        is_array = self.state.source.is_array
        self.array_panel.setVisible(is_array)
        self._calibration_section.setHidden(is_array)
        self.probability_check_box.setHidden(is_array)

    def _start_reconstruction(self) -> None:
        settings = self.state.settings.to_settings()
        if self.state.source.is_array:
            job = partial(_run_array_reconstruction, self.array_panel.prepare_loading_job(), settings)
            self._start_run(job, _ActiveRun(self.source_panel.layer, self._create_preview({}), settings))
            return
        stack, image_layer = self.source_panel.get_stack(), self.source_panel.layer
        if self.source_panel.needs_reopening:
            self.source_panel.reload_input(self._start_reconstruction)
            return
        probability_slices: list[np.ndarray] | None = [] if self.state.include_probability else None
        if probability_slices is not None and (voxel_count := math.prod(stack.extent)) > MAX_PROBABILITY_VOXEL_COUNT:
            raise FibercloudError(
                f"The stack has {voxel_count:,} voxels, and the edge probability layer is limited to "
                f"{MAX_PROBABILITY_VOXEL_COUNT:,}; clear its check box."
            )
        calibrate_layer(image_layer, stack.geometry)
        hide_results(self.context, image_layer)
        run = _ActiveRun(
            image_layer, self._create_preview(get_volume_transform(image_layer)), settings, stack, probability_slices
        )
        self._start_run(partial(_run_stack_reconstruction, stack, run), run)
        show_3d_view(self.viewer, image_layer)

    def _create_preview(self, transform: dict[str, Any]) -> CloudPreview:
        return CloudPreview(self.viewer, f"{self.source_panel.layer.name} points", transform)

    def _start_run(self, create_job: Callable[[], Job[ReconstructionResult]], run: _ActiveRun) -> None:
        self.context.hide_layers(LayerRole.LATEST_CLOUD)
        self.runner.start_job(
            "Starting…",
            create_job,
            on_event=partial(self._on_job_event, run),
            on_result=partial(self._on_job_result, run),
            on_abort=partial(self._on_job_abort, run),
        )
        self._active_run = run

    def _on_job_event(self, run: _ActiveRun, event: JobEvent) -> None:
        self.array_panel.handle_event(event)
        if isinstance(event, Progress):
            run.preview.is_nearly_done = event.done > NEARLY_DONE_FRACTION * event.total
        elif isinstance(event, PointChunk):
            if run.stack is None and self.state.refocuser:
                run.preview.transform = get_center_view_transform(self.state.refocuser.grid, 3)
            self.runner.show_message(f"Reconstructing on the {event.device_name}…")
            run.preview.add_chunk(event.points)
            self.cloud_panel.show_preview(run.preview.apply_threshold(event.points))
            if run.stack is None and run.preview.has_points and self.viewer.dims.ndisplay == 2:
                self.array_panel.hide_layers()
                show_3d_view(self.viewer)

    def _on_job_result(self, run: _ActiveRun, result: ReconstructionResult) -> None:
        self._active_run = None
        if not run.preview.is_removed:
            self._show_cloud(run, result.cloud, result.image_source)
            cloud_layer = run.preview.layer
            for aligned_layer in run.aligned_layers:
                self._show_aligned_stack(run, aligned_layer)
            if run.stack and run.probability_slices:
                probability = np.stack(run.probability_slices)
                add_probability_layer(
                    self.viewer, cloud_layer, probability, run.stack, result.bins, run.preview.transform
                )
                self.viewer.layers.selection.active = cloud_layer
            notes, warnings = (
                list_notes(result.cloud.diagnostics, level) for level in (Severity.INFO, Severity.WARNING)
            )
            self.runner.show_message("\n".join([f"Done, on the {result.device_name}.", *notes]), warnings=warnings)
        self.cloud_panel.refresh_widgets()

    def _show_aligned_stack(self, run: _ActiveRun, aligned_layer: LayerData) -> None:
        """Display the registered slices in place of the input, since the points are registered too."""
        (data, options, _), viewer, cloud_layer = aligned_layer, self.viewer, run.preview.layer
        viewer.dims.ndisplay, run.image_layer.visible = 2, False
        metadata = DerivedRecord(get_layer_id(cloud_layer)).to_metadata()
        options |= {
            "name": f"{run.image_layer.name} aligned",
            "metadata": metadata,
            "colormap": run.image_layer.colormap,
        }
        layer = viewer.add_image(data, **options | run.preview.transform)
        viewer.layers.move(viewer.layers.index(layer), viewer.layers.index(cloud_layer))
        viewer.layers.selection.active = cloud_layer
        show_3d_view(viewer, layer)

    def _show_source(self) -> None:
        if (image_layer := self.source_panel.layer) is not None and not self.runner.is_busy:
            show_source_layer(self.context, image_layer)

    def _on_job_abort(self, run: _ActiveRun) -> None:
        self._active_run = None
        if (cloud := run.preview.stop_early()) is not None:
            from ...workflows.reconstruct import StackImageSource

            self._show_cloud(
                run, cloud, StackImageSource(run.stack, run.settings) if run.stack else self.state.refocuser
            )
        self.cloud_panel.refresh_widgets()

    def _show_cloud(self, run: _ActiveRun, cloud: PointCloud, image_source: ImageSource | None) -> None:
        record = CloudRecord.from_cloud(run.preview.apply_threshold(cloud))
        source_layer_id = get_layer_id(run.image_layer) if run.stack else None
        run.preview.show_final_record(replace(record, source_layer_id=source_layer_id, image_source=image_source))
        self.context.register_layer(LayerRole.LATEST_CLOUD, run.preview.layer)
        self.viewer.layers.selection.active = run.preview.layer

    def _on_threshold_changed(self, threshold: float) -> None:
        if self._active_run:
            self._active_run.preview.threshold = threshold

    def _on_layer_removed(self, event: Any) -> None:
        if (run := self._active_run) and event.value in (run.image_layer, run.preview.layer):
            QTimer.singleShot(0, self.runner, self.runner.cancel_job)  # after napari has finished the removal

    def _apply_calibration(self) -> None:
        """Apply the entered calibration to the image layer and to the clouds that were reconstructed from it."""
        image_layer = self.source_panel.layer
        if (
            self.state.source.is_array
            or image_layer is None
            or image_layer.ndim < 3
            or self.source_panel.needs_reopening
        ):
            return
        with self.runner.report_errors():
            geometry = self.source_panel.get_stack().geometry
            calibrate_layer(image_layer, geometry)
            for layer in filter(is_cloud_layer, self.viewer.layers):
                if get_cloud_record(layer).source_layer_id == get_layer_id(image_layer):
                    update_cloud_geometry(self.viewer, layer, geometry)
            self.context.state.cloud_calibrated.emit()
