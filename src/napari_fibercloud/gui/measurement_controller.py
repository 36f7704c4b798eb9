"""Starts the jobs that replace the current measurement, for the Measure and Review docks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from qtpy.QtCore import QObject, QTimer, Signal

from ..core.cloud import PointCloud
from ..core.errors import FibercloudError
from ..core.fibers import Fibers
from ..core.geometry import Geometry
from ..core.jobs import Job, JobEvent
from ..core.measurement import Measurement
from ..core.quality import Verdict
from ..core.settings import MeasurementSettings, ReconstructionSettings
from ..core.stack import Stack, replace_geometry
from .context import get_layer_id
from .dock import Dock
from .layers.clouds import get_cloud_record, get_edited_cloud
from .layers.single_images import extract_single_image, get_image_transform, is_single_image_layer
from .layers.sources import is_current_cloud_layer
from .layers.transforms import get_volume_transform, to_transform
from .runner import wrap_as_job
from .state.measurement import TracingContext
from .widgets.dialogs import confirm_action

type ResultCallback = Callable[[], object]


@dataclass(frozen=True)
class _PreviewReady(JobEvent):
    preview: Measurement


def _measure_preview(fibers: Fibers, settings: MeasurementSettings, previous: Measurement) -> Measurement:
    """Return the diameters and the porosity of `fibers`, which are an edit of `previous` and have its objective."""
    from ..measurement.web_statistics import measure_fibers

    if settings.objective == "auto" and previous.objective:
        settings = settings.model_copy(update={"objective": previous.objective})
    return measure_fibers(fibers, settings, is_preview=True)


def _run_measurement(source: Stack | PointCloud | Fibers, settings: MeasurementSettings) -> Job[Measurement]:
    from ..workflows.measure import measure_source

    import_module("napari_fibercloud.reporting.measurement_plots")  # keeps matplotlib's import off the main thread
    if isinstance(source, Fibers):  # the form has the project's settings, and the user may have emptied one
        source = replace(source, project=replace(source.project, settings=None))
    return measure_source(source, ReconstructionSettings(), settings)


def _ignore_result() -> None:
    """The default callback."""


class MeasurementController(QObject):
    """Runs in one dock's runner. The state changes only if a job succeeds, and then `on_result` is called."""

    previewed = Signal(object)  # an edit's first figures, as a partial `Measurement`, before the state changes

    def __init__(self, dock: Dock) -> None:
        super().__init__(dock)
        self._dock, self._context, self._runner = dock, dock.context, dock.runner
        self._state = dock.context.state.measurement
        self._calibration_timer = QTimer(self, singleShot=True)
        self._calibration_timer.timeout.connect(self._runner.report_errors()(self._sync_calibration))
        self._runner.busy_changed.connect(self._on_busy_changed)
        dock.closed.connect(self._calibration_timer.stop)
        for signal in (self._context.state.cloud_calibrated, self._state.result_changed):
            self._context.connect_signal(signal, self._schedule_calibration_sync)
        self._schedule_calibration_sync()

    def measure_layer(self, on_result: ResultCallback = _ignore_result) -> None:
        """Trace the selected cloud of the current stack or the selected 2D image, or else the newest."""
        context, layers = self._context, self._context.viewer.layers
        candidates = (layers.selection.active, *reversed(layers))
        measurable_layers = (
            layer for layer in candidates if is_current_cloud_layer(context, layer) or is_single_image_layer(layer)
        )
        if (layer := next(measurable_layers, None)) is None:
            raise FibercloudError(
                "There is no cloud or 2D image to measure; reconstruct a stack first, or open a file here."
            )
        if not self._confirm_replacement():
            return
        settings = self._get_new_field_settings()
        if is_single_image_layer(layer):
            image = extract_single_image(layer)
            tracing = TracingContext(None, get_image_transform(layer), image, is_on_image=True)
            self._start_job(lambda: _run_measurement(image, settings), tracing, on_result)
            return
        layer.visible = False
        cloud, stack = get_edited_cloud(layer), getattr(get_cloud_record(layer).image_source, "stack", None)

        def measure_cloud() -> Job[Measurement]:
            from ..workflows.measure import attach_images

            result = yield from _run_measurement(cloud, settings)
            return attach_images(result, stack) if stack else result

        self._start_job(
            measure_cloud, TracingContext(get_layer_id(layer), get_volume_transform(layer), stack), on_result
        )

    def open_paths(self, input_paths: list[str], on_result: ResultCallback = _ignore_result) -> None:
        """Measure a stack, a cloud, center lines or a project. A project brings its own settings."""
        if not input_paths or not self._confirm_replacement():
            return
        settings, tracing = self._get_new_field_settings(), TracingContext()

        def measure_file() -> Job[Measurement]:
            from ..io.inputs import open_measurable

            source = open_measurable(input_paths)
            if isinstance(source, Fibers) and source.project.settings:
                tracing.project_path = Path(input_paths[0]).absolute()
                return _run_measurement(source, source.project.settings)
            return _run_measurement(source, settings)

        def store_result(result: Measurement) -> None:
            if tracing.project_path:
                self._state.settings.clear_values()
                self._state.settings.set_values(**result.settings.model_dump(exclude_defaults=True))
            # An image stays in pixels, so that an edit of its pixel size moves nothing.
            tracing.layer_transform = to_transform(
                Geometry() if result.fibers.is_single_image else result.fibers.geometry
            )
            self._runner.show_message("")
            self._state.set_result(result, tracing, is_saved=True)
            on_result()

        self._runner.start_job("Opening…", measure_file, on_result=store_result)

    def apply_edit(self, edit: Callable[[], Fibers], on_result: ResultCallback = _ignore_result) -> None:
        """Measure the fibers that `edit` returns. It is called in the worker thread."""
        self.run_edit_job(wrap_as_job(edit), on_result)

    def run_edit_job(self, create_job: Callable[[], Job[Fibers]], on_result: ResultCallback = _ignore_result) -> None:
        """Measure the fibers that a job returns."""
        settings, previous = self._state.settings.to_settings(), self._state.result

        def edit_and_measure() -> Job[Measurement]:
            fibers = yield from create_job()
            if previous and previous.quality.verdict != Verdict.INVALID:  # an invalid result has no porosity
                yield _PreviewReady(_measure_preview(fibers, settings, previous))
            return (yield from _run_measurement(fibers, settings))

        def emit_preview(event: JobEvent) -> None:
            if isinstance(event, _PreviewReady):
                self.previewed.emit(event.preview)

        self._start_job(edit_and_measure, self._state.tracing, on_result, on_event=emit_preview)

    def apply_settings(self, on_result: ResultCallback = _ignore_result) -> None:
        """Measure again if the form has changed. Cancelling is disabled, as it would leave stale values."""
        result, settings = self._state.result, self._state.settings.to_settings()
        if result and settings != result.settings:
            self._start_job(
                lambda: _run_measurement(result.traced, settings), self._state.tracing, on_result, is_cancellable=False
            )

    def _confirm_replacement(self) -> bool:
        result, error = self._state.result, self._state.save_error
        question = f"Your corrections are not saved: {error} Discard them?"
        return not (error and result and result.traced.project.previous is not None) or confirm_action(
            self._dock, "Measure", question
        )

    def _get_new_field_settings(self) -> MeasurementSettings:
        if self._state.result:  # a region applies only to the field that it was drawn on
            self._state.settings.set_values(region=None)
        return self._state.settings.to_settings()

    def _start_job(
        self,
        create_job: Callable[[], Job[Measurement]],
        tracing: TracingContext,
        on_result: ResultCallback,
        **job_options: Any,
    ) -> None:
        previous_result = self._state.result

        def store_result(result: Measurement) -> None:
            self._runner.show_message("")
            if self._state.result is previous_result:  # otherwise the other dock has replaced it meanwhile
                self._state.set_result(result, tracing)
                on_result()

        self._runner.start_job("Measuring…", create_job, on_result=store_result, **job_options)

    def _on_busy_changed(self, is_busy: bool) -> None:
        if not is_busy and self._runner.last_error is None:  # retrying after an error would loop
            self._schedule_calibration_sync()

    def _schedule_calibration_sync(self) -> None:
        self._calibration_timer.start()

    def _sync_calibration(self) -> None:
        """Measure the corrected fibers again if the geometry of their cloud has changed."""
        result, cloud_layer = self._state.result, self._context.find_layer(self._state.tracing.cloud_layer_id)
        if self._runner.is_busy or result is None or cloud_layer is None:
            return
        geometry = get_cloud_record(cloud_layer).cloud.geometry
        if isinstance(geometry, Geometry) and geometry != result.traced.geometry:
            tracing = replace(self._state.tracing, layer_transform=get_volume_transform(cloud_layer))
            fibers = replace_geometry(result.traced, geometry)
            self._start_job(
                lambda: _run_measurement(fibers, result.settings), tracing, _ignore_result, is_cancellable=False
            )
