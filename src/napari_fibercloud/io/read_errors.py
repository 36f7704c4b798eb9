"""Translates the exceptions of reading libraries into one-sentence errors that name the file."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from ..core.errors import CorruptFileError, FibercloudError


@contextmanager
def translate_read_errors(path: Path, file_kind: str = "an image") -> Iterator[None]:
    """Re-raise any exception in the block as a `FibercloudError` that names `path` and the expected `file_kind`."""
    try:
        yield
    except FibercloudError:
        raise
    except FileNotFoundError:
        raise FibercloudError(f"{path} does not exist.") from None
    except PermissionError:
        raise FibercloudError(f"{path} cannot be read: permission is denied.") from None
    except MemoryError:  # a corrupt header can request any allocation size
        raise FibercloudError(f"{path} needs more memory than is free, or is corrupt.") from None
    except Exception as error:  # decoders raise arbitrary exception types on corrupt data
        if path.is_file() and not path.stat().st_size:
            raise CorruptFileError(f"{path} is empty.") from None
        raise CorruptFileError(f"{path} is corrupt, truncated, or not {file_kind} in a supported format.") from error


def validate_format_version(path: Path, file_version: int, max_version: int) -> None:
    """Raise `FibercloudError` if `file_version` exceeds `max_version`."""
    if file_version > max_version:
        raise FibercloudError(
            f"{path} has format version {file_version}, from a newer release; the maximum is {max_version}. "
            "Update napari-fibercloud."
        )


def import_optional(module_name: str, extra: str, purpose: str) -> ModuleType:
    """Import `module_name`; if it is missing, raise `FibercloudError` with the command that installs `extra`."""
    try:
        return importlib.import_module(module_name)
    except ImportError:
        command = f'"{sys.executable}" -m pip install ".[{extra}]"'
        raise FibercloudError(f"{purpose} needs an extra: in the napari-fibercloud directory, run {command}") from None
