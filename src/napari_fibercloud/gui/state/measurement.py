"""The state that the Measure and Review docks share."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from psygnal import Signal

from ...core.errors import FibercloudError
from ...core.measurement import Measurement
from ...core.settings import MeasurementSettings, SolidExportSettings
from ...core.stack import Stack
from ...io.atomic import create_directory
from ...io.presets import get_settings_directory
from ...io.recent import save_recent
from .forms import FormState, create_report_state

if TYPE_CHECKING:
    from ...workflows.review import ReviewImages

AUTOSAVE_DIRECTORY_NAME = "projects"  # in the settings directory
UNEDITED_PROJECT_STEM = "unedited"  # each tracing replaces this project, until its first edit gives it a name
MAX_PROJECT_STEM_LENGTH = 60


@dataclass(eq=False)
class TracingContext:
    """The origin of traced fibers, and the file in which their edits are saved."""

    cloud_layer_id: str | None = None  # None if the fibers were measured from a file
    layer_transform: dict[str, Any] = field(default_factory=dict)  # keyword arguments that position the fiber layers
    stack: Stack | None = None  # None if it has to be opened from `Fibers.project`
    project_path: Path | None = None
    is_on_image: bool = False  # whether the fibers were traced in a 2D layer of the viewer
    review_images: ReviewImages | None = None  # prepared on first use


class MeasurementState:
    """The current measurement, with the user's corrections. Every change is saved to a project."""

    result_changed = Signal()
    project_saved = Signal()  # also if that failed
    reviewing_changed = Signal()

    def __init__(self) -> None:
        self.settings = FormState(MeasurementSettings)
        self.solids = FormState(SolidExportSettings)
        self.report = create_report_state()
        self.result: Measurement | None = None
        self.tracing = TracingContext()
        self.export_directory: Path | None = None  # None until `result` is exported
        self.save_error: FibercloudError | None = None  # why the edits of `result` are in no file
        self.is_reviewing = False  # whether the Review dock has the canvas

    def set_result(self, result: Measurement, tracing: TracingContext, *, is_saved: bool = False) -> None:
        """Replace the measurement. `is_saved` says that `tracing.project_path` holds it already."""
        self.result, self.tracing, self.export_directory = result, tracing, None
        if is_saved and tracing.project_path:
            self._record_saved_project(tracing.project_path)
        else:
            self.autosave_project()
        self.result_changed.emit()

    def set_is_reviewing(self, is_reviewing: bool) -> None:
        """Assign the canvas to the Review dock, or release it."""
        self.is_reviewing = is_reviewing
        self.reviewing_changed.emit()

    def record_export(self, output_directory: Path) -> None:
        """Note that `result` was exported. A project without a location of its own continues in `output_directory`."""
        from ...io.projects import PROJECT_FILE_NAME

        self.export_directory, path = output_directory, self.tracing.project_path
        if self.save_error or path is None or path.is_relative_to(get_settings_directory()):
            self.tracing.project_path = output_directory / PROJECT_FILE_NAME
            self._record_saved_project(self.tracing.project_path)

    def save_project_as(self, path: Path) -> None:
        """Save to `path`, now and after every later change."""
        self._write_project(path)
        self.tracing.project_path = path
        self._record_saved_project(path)

    def autosave_project(self) -> None:
        """Save `result` to its project or, if it has none, in the settings directory. Sets `save_error` on failure."""
        try:
            path = self.tracing.project_path or self._create_autosave_path()
            self._write_project(path)
        except FibercloudError as error:
            self.save_error = error
            self.project_saved.emit()
        else:
            self._record_saved_project(path)

    def _create_autosave_path(self) -> Path:
        from ...io.projects import PROJECT_SUFFIX

        assert self.result is not None
        create_directory(directory := get_settings_directory() / AUTOSAVE_DIRECTORY_NAME)
        if self.result.traced.project.previous is None:
            return directory / f"{UNEDITED_PROJECT_STEM}{PROJECT_SUFFIX}"
        stem = re.sub(r"\W+", "_", str(self.result.traced.provenance.get("source", "")))[:MAX_PROJECT_STEM_LENGTH]
        self.tracing.project_path = directory / f"{datetime.now():%Y%m%d-%H%M%S-%f}-{stem}{PROJECT_SUFFIX}"
        return self.tracing.project_path

    def _write_project(self, path: Path) -> None:
        from ...io.projects import save_project

        assert self.result is not None
        save_project(self.result.traced, self.result.settings, path, is_exported=False)

    def _record_saved_project(self, path: Path) -> None:
        self.save_error = None
        save_recent(project=str(path.absolute()))
        self.project_saved.emit()
