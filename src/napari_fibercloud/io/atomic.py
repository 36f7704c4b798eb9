"""Atomic file writes, and validation of output paths before a job starts."""

import os
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from ..core.errors import FibercloudError
from .temporary_paths import generate_temporary_path, remove_abandoned_paths

RETRY_DELAYS_SECONDS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
REPORT_SUFFIXES = (".xlsx", ".xls", ".pdf", ".html", ".csv", ".json", ".png", ".svg", ".fibercloud")
CLEANUP_INTERVAL_SECONDS = 0.5  # per directory; listing it for every file would take quadratic time


def _retry_while_locked[T](operation: Callable[[], T]) -> T:
    """Retry on `PermissionError`, which Windows raises while a virus scanner or sync client has the file open."""
    for delay in RETRY_DELAYS_SECONDS:
        with suppress(PermissionError):
            return operation()
        time.sleep(delay)
    return operation()


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Re-raise an `OSError` in the block as a `FibercloudError` that names `path`."""
    try:
        yield
    except PermissionError:
        raise FibercloudError(f"{path} cannot be written: it is read-only, or open in another program.") from None
    except OSError as error:
        raise FibercloudError(
            f"{path} cannot be written: {(error.strerror or 'the disk may be full').lower()}."
        ) from None


def validate_distinct_paths(output_paths: Iterable[Path], input_paths: Iterable[Path]) -> None:
    """Raise `FibercloudError` if an output is an input, an existing file in an input directory, or another output."""
    reserved_paths = {path.resolve() for path in input_paths}
    for path in output_paths:
        if path.resolve() in reserved_paths or (path.exists() and path.resolve().parent in reserved_paths):
            raise FibercloudError(f"{path} is an input or another output; choose another name.")
        reserved_paths.add(path.resolve())


def validate_output_suffix(path: Path, file_kind: str, suffixes: tuple[str, ...], *, overwrite: bool) -> None:
    """Raise `FibercloudError` unless `path` ends in one of `suffixes` and passes `validate_output_path`."""
    if path.suffix.lower() not in suffixes:
        raise FibercloudError(f"{path} is not a valid name for {file_kind}: it must end in {suffixes[0]}.")
    validate_output_path(path, overwrite=overwrite)


def validate_output_path(path: Path, *, overwrite: bool) -> None:
    """Raise `FibercloudError` if `path` cannot be written, or exists and `overwrite` is false."""
    with translate_write_errors(path):
        if path.is_dir():
            raise FibercloudError(f"{path} is a directory, and the output must be a file.")
        if not path.parent.is_dir():
            raise FibercloudError(f"{path} cannot be written: the directory {path.parent} does not exist.")
        if path.exists():
            if not overwrite:
                raise FibercloudError(f"{path} already exists; choose another name, or ask to overwrite it.")
            if not path.stat().st_mode & stat.S_IWUSR:
                raise PermissionError
            _retry_while_locked(lambda: path.open("ab")).close()  # fails if another program holds a lock
        _validate_directory_writable(path.parent)


def _validate_directory_writable(directory: Path) -> None:
    """Create a probe file: mode bits are unreliable, as Windows marks Documents and Desktop read-only."""
    probe = generate_temporary_path(directory)
    try:
        probe.touch(exist_ok=False)
    except PermissionError:
        raise FibercloudError(f"The directory {directory} is read-only.") from None
    _retry_while_locked(probe.unlink)


def _copy_permissions(original: os.stat_result, destination: Path) -> None:
    """Apply the group, owner and mode of `original`, as far as the user's privileges and the file system allow."""
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(destination, -1, original.st_gid)
            os.chown(destination, original.st_uid, -1)
    with suppress(OSError):
        destination.chmod(stat.S_IMODE(original.st_mode))


def validate_output_directory(directory: Path) -> None:
    """Raise `FibercloudError` if `directory` can be neither created nor written to."""
    with translate_write_errors(directory):
        if directory.suffix.lower() in REPORT_SUFFIXES and not directory.exists():
            raise FibercloudError(
                f"{directory} is named like a file, but the output is a directory that holds several files; "
                f"use a name such as {directory.with_suffix('')}."
            )
        existing_ancestor = next(path for path in (directory, *directory.absolute().parents) if path.exists())
        if not existing_ancestor.is_dir():
            raise FibercloudError(f"{existing_ancestor} is a file, but a directory is required at that path.")
        _validate_directory_writable(existing_ancestor)


def create_directory(directory: Path) -> None:
    """Create `directory` and its parents; raise `FibercloudError` if it is not writable."""
    validate_output_directory(directory)
    with translate_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)


@lru_cache
def _clean_directory_once(directory: Path, _interval_index: float) -> None:
    remove_abandoned_paths(directory)


@contextmanager
def write_atomically(path: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """Yield a hidden temporary path that replaces `path` only if the block succeeds.

    The temporary files that killed processes left in the same directory are removed.
    """
    validate_output_path(path, overwrite=overwrite)
    target_path = path.resolve()
    _clean_directory_once(target_path.parent, time.monotonic() // CLEANUP_INTERVAL_SECONDS)
    temporary_path = generate_temporary_path(target_path.parent, path.suffix.lower())
    try:
        with translate_write_errors(path):
            yield temporary_path
            with _retry_while_locked(lambda: temporary_path.open("ab")) as file:
                os.fsync(file.fileno())
            validate_output_path(path, overwrite=overwrite)
            if target_path.exists():
                _copy_permissions(target_path.stat(), temporary_path)
            _retry_while_locked(lambda: temporary_path.replace(target_path))
    finally:
        with suppress(OSError):
            temporary_path.unlink()
