"""Times the docks in a real window: python benchmarks/docks.py STACK [VIEWS] (under xvfb-run if headless)."""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch  # noqa: F401

import napari_fibercloud.inference.onnx_backend
import napari_fibercloud.workflows.reconstruct_views  # before Qt, as in `fibercloud gui`

# isort: split
from qtpy.QtCore import QEventLoop, QTimer
from qtpy.QtWidgets import QFileDialog

from napari_fibercloud.gui.dock import show_dock
from napari_fibercloud.gui.launch import open_window

TICK_INTERVAL_MS = 5
TRAILING_TIME_S = 0.6  # the event loop is timed for this long after the job, to include the final redraw
MAX_REPEATED_RUN_S = 8
SLIDER_MOVE_COUNT = 20


def time_job(dock: Any, start_job: Callable[[], object]) -> dict[str, float]:
    """Return the seconds until the first new points ("first") and the end ("whole"), and the longest "stall"."""
    layers, initial_layer_count = dock.viewer.layers, len(dock.viewer.layers)
    tick_times, loop, timer = [time.perf_counter()], QEventLoop(), QTimer(interval=TICK_INTERVAL_MS)
    timings: dict[str, float] = {}

    def record_tick() -> None:
        tick_times.append(time.perf_counter())
        elapsed_s = tick_times[-1] - tick_times[0]
        if len(layers) > initial_layer_count and layers[-1].visible and all(getattr(layers[-1], "shown", [1])[:1]):
            timings.setdefault("first", elapsed_s)
        if not dock.runner.is_busy and elapsed_s > timings.setdefault("whole", elapsed_s) + TRAILING_TIME_S:
            loop.quit()

    timer.timeout.connect(record_tick)
    start_job()
    timer.start()
    loop.exec()
    if dock.runner.last_error:
        raise dock.runner.last_error
    return timings | {"stall": max(map(float.__sub__, tick_times[1:], tick_times))}


def time_training_docks(viewer: Any, stack_path: str, directory: Path) -> dict[str, dict[str, float]]:
    """Add a slice to a dataset, annotate it with the model's proposal, and train on it."""
    viewer.layers.clear()
    viewer.dims.ndisplay = 2
    dock = show_dock(viewer, "Annotate")
    dock.dataset_picker.line_edit.setText(str(directory / "dataset"))
    dock.observer_edit.setText("simulated")
    time_job(dock, lambda: dock.slice_panel.source_panel.open_paths([stack_path]))
    buttons = {
        "add a slice": dock.slice_panel.add_button,
        "open an item": dock.start_button,
        "propose": dock.propose_button,
        "save marks": dock.done_button,
    }
    timings = {name: time_job(dock, button.click) for name, button in buttons.items()}
    dock.stop_button.click()
    dock = show_dock(viewer, "Train")
    dock.dataset_picker.line_edit.setText(str(directory / "dataset"))
    dock.settings_form.state.set_values(steps=200, simulated=0)
    with patch.dict(os.environ, FIBERCLOUD_HOME=str(directory)):  # leaves the user's recent models unchanged
        return timings | {"train": time_job(dock, dock.train_button.click)}


def main(stack_path: str, views_path: str | None = None) -> dict[str, dict[str, float]]:
    """Time each job of the docks."""
    viewer, dock = open_window([stack_path])
    timings = {"open": time_job(dock, lambda: None)}
    timings["reconstruct, first"], runs = time_job(dock, dock.run_button.click), []
    for _ in range(5 if timings["reconstruct, first"]["whole"] < MAX_REPEATED_RUN_S else 1):
        run, start_time = time_job(dock, dock.run_button.click), time.perf_counter()
        napari_fibercloud.reconstruct(dock.source_panel.get_stack())
        runs.append(run | {"API": time.perf_counter() - start_time})
    timings["reconstruct"] = {key: median(run[key] for run in runs) for key in runs[0]}
    timings["reconstruct, API"] = {"whole": timings["reconstruct"].pop("API")}
    for name in ("Measure", "Batch", "Annotate", "Agreement", "Train"):
        start_time = time.perf_counter()
        show_dock(viewer, name)
        timings[f"open {name}"] = {"whole": time.perf_counter() - start_time}
    measure_dock = show_dock(viewer, "Measure")
    with TemporaryDirectory() as directory:
        for suffix in ("ply", "csv", "vtu"):
            with patch.object(QFileDialog, "getSaveFileName", return_value=(f"{directory}/cloud.{suffix}", "")):
                timings[suffix] = time_job(dock, dock.cloud_panel.export_button.click)
        timings["all in focus"] = time_job(dock, dock.cloud_panel.image_buttons["all_in_focus"].click)
        timings["measure"] = time_job(measure_dock, measure_dock.measure_button.click)
        with patch.object(QFileDialog, "getExistingDirectory", return_value=directory):
            timings["report"] = time_job(measure_dock, measure_dock.report_panel.export_button.click)
        timings |= time_training_docks(viewer, stack_path, Path(directory))
    if views_path:
        viewer.layers.clear()
        dock.state.source.set_is_array(True)
        time_job(dock, lambda: dock.source_panel.open_paths([views_path]))
        dock.state.source.set_is_array(True)
        timings["array"] = time_job(dock, dock.run_button.click)
        dock.array_panel.depth_slider.setValue(0)
        start_time = time.perf_counter()
        for move_index in range(1, SLIDER_MOVE_COUNT + 1):
            dock.array_panel.depth_slider.setValue(3 * move_index)
            QEventLoop().processEvents()
        timings["slider"] = {"whole": (time.perf_counter() - start_time) / SLIDER_MOVE_COUNT}
    return timings


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
