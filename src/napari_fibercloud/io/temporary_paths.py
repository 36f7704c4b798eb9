"""Names temporary files after the process that writes them, so that those of a killed process can be removed."""

import os
import platform
import re
import secrets
import shutil
import time
import zlib
from contextlib import suppress
from pathlib import Path

HOST_ID = f"{zlib.crc32(os.fsencode(platform.node())):08x}"
NAME_PATTERN = re.compile(r"\.[0-9a-f]{12}(-(?P<host_id>[0-9a-f]{8})-(?P<pid>\d{1,9}))?\.part(\.\w+)?")
MAX_FOREIGN_AGE_SECONDS = 24 * 3600  # exceeds any write, and any clock offset between hosts


def generate_temporary_path(directory: Path, suffix: str = "") -> Path:
    """Return an unused hidden path in `directory`, for a file or a directory."""
    return directory / f".{secrets.token_hex(6)}-{HOST_ID}-{os.getpid()}.part{suffix}"


def remove_abandoned_paths(directory: Path, max_foreign_age_seconds: float = MAX_FOREIGN_AGE_SECONDS) -> None:
    """Remove the temporary paths in `directory` whose process has ended. File system errors are ignored.

    The process of another host, or of a name without a process ID, cannot be queried. Its paths are removed once
    they are unmodified for `max_foreign_age_seconds`.
    """
    with suppress(OSError):
        for match in filter(None, map(NAME_PATTERN.fullmatch, os.listdir(directory))):  # noqa: PTH208 - faster
            path = directory / match.string
            with suppress(OSError):
                if match["host_id"] == HOST_ID:
                    is_abandoned = not _is_process_running(int(match["pid"]))
                else:
                    is_abandoned = abs(time.time() - path.stat().st_mtime) >= max_foreign_age_seconds
                if is_abandoned and path.is_dir():
                    shutil.rmtree(path)
                elif is_abandoned:
                    path.unlink()


def _is_process_running(pid: int) -> bool:
    if pid == os.getpid():
        return True
    import psutil

    return bool(psutil.pid_exists(pid))
