"""Carries the corrections in the projects of a batch's fields into their result files."""

from contextlib import suppress
from pathlib import Path

from ..core.errors import FibercloudError
from ..core.jobs import Job
from ..core.settings import MeasurementSettings, ReconstructionSettings, SolidExportSettings
from ..io.atomic import translate_write_errors
from ..io.batch_inputs import FIELDS_DIRECTORY_NAME
from ..io.projects import PROJECT_FILE_NAME, load_project, read_project_status
from .measure import export_measurement, load_summary, measure_source


def list_corrected_directories(output_directory: Path) -> list[Path]:
    """Return the result directories of the batch whose project has changed since their other files were written."""
    project_paths = sorted((output_directory / FIELDS_DIRECTORY_NAME).glob(f"[!.]*/{PROJECT_FILE_NAME}"))
    return [
        path.parent for path in project_paths if load_summary(path.parent) and not read_project_status(path).is_exported
    ]


def export_corrected_fields(output_directory: Path) -> Job[None]:
    """Measure and export each corrected project of a batch. The caller holds the lock of `output_directory`."""
    for directory in list_corrected_directories(output_directory):
        fibers, batch_state = load_project(directory / PROJECT_FILE_NAME), (load_summary(directory) or {}).get("batch")
        measurement = yield from measure_source(fibers, ReconstructionSettings(), MeasurementSettings())
        solid_settings = fibers.project.solids or SolidExportSettings()
        yield from export_measurement(measurement, directory, solid_settings, overwrite=True, batch_state=batch_state)


def archive_edited_project(result_directory: Path) -> None:
    """Rename the project in `result_directory` if it has edits, so that a new measurement does not replace it."""
    path = result_directory / PROJECT_FILE_NAME
    with suppress(FibercloudError):  # an unreadable project may have edits
        if not read_project_status(path).edit_count:
            return
    if path.exists():
        with translate_write_errors(path):
            path.rename(path.with_stem(f"replaced-{path.stat().st_mtime_ns}"))
