import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

if "PYTEST_XDIST_WORKER" in os.environ:  # before torch loads; the other workers have the other cores
    os.environ["OMP_NUM_THREADS"] = "1"
os.environ["NAPARI_CONFIG"] = ""  # neither read nor write the user's settings
gc.set_threshold(100_000)  # napari and torch allocate millions of objects, which are slow to traverse

import numpy as np
import pytest
import tifffile
from hypothesis import settings

import napari_fibercloud as fc
from napari_fibercloud.cli import run_command
from napari_fibercloud.numerics.metrics import score_cloud

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "benchmarks"))
settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def private_settings(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("FIBERCLOUD_HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture(scope="session")
def web():
    """A simulated stack with 1 µm pixels and 5 µm steps, and its truth."""
    stack, truth = fc.simulate(slices=28, height=176, width=208, seed=3)
    return stack.to_array(), truth


@pytest.fixture(scope="session")
def slices(web):
    return web[0]


@pytest.fixture(scope="session")
def cloud(slices):
    return fc.reconstruct(slices, pixel_size=1.0, z_step=5.0)


@pytest.fixture
def compute_f_score(web):
    return lambda cloud: score_cloud(cloud.zyx, web[1].edges).f


@pytest.fixture
def stack_file(slices, tmp_path):
    path = tmp_path / "web.tif"
    metadata = {"axes": "ZYX", "unit": "um", "spacing": 5.0}
    tifffile.imwrite(path, slices, imagej=True, resolution=(2, 2), metadata=metadata)
    return path


@pytest.fixture
def tiny_stack():
    return np.random.default_rng(0).integers(0, 255, (9, 12, 14), np.uint8)


@pytest.fixture
def shared():
    directory = ROOT.parent / "shared"
    if not directory.is_dir():
        pytest.skip("the reference stacks and public files are not in ../shared")
    return directory


@pytest.fixture
def cli(capsys):
    """Run a command that must succeed, and return its standard output."""

    def call_command(*arguments):
        exit_status = run_command([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        assert exit_status == 0, captured.err
        return captured.out

    return call_command


@pytest.fixture
def run_rejected_command(capsys):
    """Run a command that must exit with status 2 and a one-line error, and return that line."""

    def call_command(*arguments):
        assert run_command([str(argument) for argument in arguments]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return call_command


@pytest.fixture(scope="session")
def shared_viewer(qapp):
    """The one window of all dock tests."""
    import napari

    qapp.setCursorFlashTime(0)  # each blink repaints the whole window
    viewer = napari.Viewer(show_welcome_screen=False)
    yield viewer
    viewer.close()


@pytest.fixture
def viewer(shared_viewer, qtbot, monkeypatch):
    """A visible viewer without layers or docks. Its scene is drawn for a screenshot and at the end of the test."""
    from gui_tools import defer_drawing, reset_viewer

    monkeypatch.setattr("napari_fibercloud.gui.runner.WORKER_NICE_INCREMENT", 0)  # other test processes would starve it
    # napari collects all garbage for each removed layer, which takes a second once torch is loaded.
    monkeypatch.setattr("napari._vispy.canvas.gc", SimpleNamespace(collect=lambda: gc.collect(0)))
    with defer_drawing(shared_viewer):
        yield shared_viewer
    reset_viewer(shared_viewer)


@pytest.fixture
def in_process_workers(monkeypatch):
    """Run a batch's tasks in a thread, which needs no new interpreter and sees the test's patches."""
    from napari_fibercloud.workflows import executors

    with ThreadPoolExecutor(1) as executor:
        monkeypatch.setattr(executors, "_open_local_pool", lambda *_: nullcontext(executors._WorkerPool(executor, 1)))
        yield
