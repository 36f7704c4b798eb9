"""Exclusive access to a batch's output directory.

Workers write only into a staging directory, and the process that holds the lock moves their results into place. A
worker that outlives its batch, after a cancellation or a kill, therefore cannot change a result.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ..core.errors import FibercloudError
from ..io.atomic import create_directory, translate_write_errors, write_atomically
from ..io.batch_inputs import FIELDS_DIRECTORY_NAME
from ..io.temporary_paths import generate_temporary_path, remove_abandoned_paths
from .measure import SUMMARY_FILE_NAME, remove_previous_result

LOCK_FILE_NAME = ".batch.lock"
LOCK_TIMEOUT_SECONDS = 3  # a batch that was just cancelled releases the lock within this time
ACTIVE_MARKER_NAME = ".active"  # in the staging directory, which a worker's export may recreate


@contextmanager
def lock_output_directory(output_directory: Path) -> Iterator[Path]:
    """Lock `output_directory`, remove the temporary paths of killed batches, and yield a new staging directory."""
    fields_directory = output_directory / FIELDS_DIRECTORY_NAME
    create_directory(fields_directory)
    lock = FileLock(output_directory / LOCK_FILE_NAME, LOCK_TIMEOUT_SECONDS, thread_local=False)
    with translate_write_errors(output_directory):
        try:
            lock.acquire()
        except Timeout:
            raise FibercloudError(
                f"Another batch is writing into {output_directory}; wait for it, or choose another directory."
            ) from None
    staging_directory = generate_temporary_path(fields_directory)
    try:
        with translate_write_errors(output_directory):
            for directory in (output_directory, fields_directory, *fields_directory.iterdir()):
                remove_abandoned_paths(directory, max_foreign_age_seconds=0)
            staging_directory.mkdir()
            (staging_directory / ACTIVE_MARKER_NAME).touch()
        yield staging_directory
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
        lock.release()


def is_batch_active(staging_directory: Path) -> bool:
    """Return whether the batch that created `staging_directory` still accepts results."""
    return (staging_directory / ACTIVE_MARKER_NAME).exists()


def commit_staged_result(staged_directory: Path, result_directory: Path) -> None:
    """Move a staged result into `result_directory`. The summary, which marks a complete result, is moved last."""
    create_directory(result_directory)
    with translate_write_errors(result_directory):
        staged_paths = [path for path in staged_directory.iterdir() if not path.name.startswith(".")]
        remove_previous_result(result_directory, [path.name for path in staged_paths])
    for staged_path in sorted(staged_paths, key=lambda path: path.name == SUMMARY_FILE_NAME):
        with write_atomically(result_directory / staged_path.name) as temporary_path:
            shutil.move(staged_path, temporary_path)
