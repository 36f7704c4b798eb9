import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from napari_fibercloud import FibercloudError
from napari_fibercloud.io.atomic import validate_output_path, write_atomically
from napari_fibercloud.io.temporary_paths import generate_temporary_path


def write_text_atomically(path, text):
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text)


def simulate_permission_errors(monkeypatch, method_name, failure_count):
    original, failures = getattr(Path, method_name), iter(range(failure_count))

    def raise_then_delegate(*arguments, **options):
        if next(failures, None) is not None:
            raise PermissionError
        return original(*arguments, **options)

    monkeypatch.setattr(Path, method_name, raise_then_delegate)
    monkeypatch.setattr("time.sleep", lambda _: None)


def test_a_writable_directory_without_write_bits_is_accepted(tmp_path):
    tmp_path.chmod(0o555)
    if not os.access(tmp_path, os.W_OK):
        pytest.skip("the directory mode is enforced, as it is except on Windows and for root")
    write_text_atomically(tmp_path / "a.csv", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["new"]


def test_a_directory_that_denies_file_creation_is_rejected(tmp_path, monkeypatch):
    simulate_permission_errors(monkeypatch, "touch", 1)
    with pytest.raises(FibercloudError, match="read-only"):
        validate_output_path(tmp_path / "a.csv", overwrite=False)


@pytest.mark.parametrize("method_name", ["open", "replace"])
def test_a_transient_lock_is_retried(method_name, tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_text("old")
    simulate_permission_errors(monkeypatch, method_name, 3)
    write_text_atomically(tmp_path / "a.csv", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["new"]


def test_a_persistent_lock_preserves_the_file(tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_text("old")
    simulate_permission_errors(monkeypatch, "replace", 100)
    with pytest.raises(FibercloudError, match="open in another program"):
        write_text_atomically(tmp_path / "a.csv", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX mode bits")
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_an_overwrite_preserves_the_mode(mode, tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("old")
    path.chmod(mode)
    write_text_atomically(path, "new")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", mode)


def test_a_write_removes_only_abandoned_temporary_files(tmp_path):
    script = (
        "import os, pathlib, sys; from napari_fibercloud.io.atomic import write_atomically\n"
        "with write_atomically(pathlib.Path(sys.argv[1])) as path: path.touch(); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "killed.csv"], check=True)
    assert len(list(tmp_path.iterdir())) == 1
    in_use, other_host = generate_temporary_path(tmp_path), tmp_path / ".0123456789ab-00000000-1.part.csv"
    expired, user_file = tmp_path / ".0123456789ab.part.csv", tmp_path / ".download.part"
    for path in (in_use, other_host, expired, user_file):
        path.touch()
        if path != other_host:
            os.utime(path, (0, 0))
    write_text_atomically(tmp_path / "a.csv", "new")
    assert set(tmp_path.iterdir()) == {in_use, other_host, user_file, tmp_path / "a.csv"}
