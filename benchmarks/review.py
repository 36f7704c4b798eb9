"""The time from an edit in the Review dock to its new figures, on a generated field of 500 fibers.

usage: python benchmarks/review.py (under xvfb-run if headless), which prints the seconds as JSON.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import napari_fibercloud as fc
from napari_fibercloud.core.field_box import compute_field_box
from napari_fibercloud.tracing.lines import clip_line, resample_line

FIBER_COUNT, EXTENT, RADIUS_PX = 500, (100, 768, 1024), 3
REPETITION_COUNT = 5
POLL_INTERVAL_MS, IDLE_INTERVAL_MS = 5, 1500


def time_review(_bench_directory: Path) -> Iterator[tuple[Any, ...]]:
    """Median CPU seconds after a click on Delete."""
    seconds = json.loads(subprocess.check_output([sys.executable, __file__]).splitlines()[-1])
    yield tuple(seconds)
    yield tuple(seconds.values())


def create_field() -> fc.Fibers:
    """Return straight fibers of random position and direction that cross the whole field."""
    rng, box, lines = np.random.default_rng(0), compute_field_box(EXTENT), {}
    for fiber_id in range(1, FIBER_COUNT + 1):
        center, angle = rng.uniform(box[0] + 5, box[1] - 5), rng.uniform(0, np.pi)
        ends = center + np.outer([-1, 1], [0, np.sin(angle), np.cos(angle)]) * sum(EXTENT)
        line = resample_line(np.column_stack([ends, [RADIUS_PX * rng.uniform(0.8, 1.2)] * 2, [1, 1]]))
        (lines[fiber_id],) = clip_line(line, *box)
    return fc.Fibers(lines, fc.Geometry(3, (1, 1)), EXTENT)


def time_edits() -> dict[str, float]:
    """Delete fibers in a real window, and time the displayed figures, the whole measurement and the redraw."""
    import napari
    from qtpy.QtCore import QEventLoop, QTimer

    from napari_fibercloud.gui.dock import show_dock
    from napari_fibercloud.gui.layers.transforms import to_transform
    from napari_fibercloud.gui.state.measurement import TracingContext

    def run_event_loop(duration_ms: int) -> None:
        loop = QEventLoop()
        QTimer.singleShot(duration_ms, loop.quit)
        loop.exec()

    viewer, fibers = napari.Viewer(), create_field()
    viewer.window.resize(1366, 768)
    dock, preview_times, result_times, rows = show_dock(viewer, "Review"), [], [], []
    dock.controller.previewed.connect(lambda _: preview_times.append(time.process_time()))
    dock.state.result_changed.connect(lambda: result_times.append(time.process_time()))  # after the dock's own slot
    dock.state.set_result(fc.measure(fibers), TracingContext(layer_transform=to_transform(fibers.geometry)))
    for fiber_id in range(1, REPETITION_COUNT + 1):
        dock.selection.select_fiber(fiber_id)
        dock.correction_panel.refresh_widgets()
        run_event_loop(IDLE_INTERVAL_MS)
        start = time.process_time()
        dock.correction_panel.buttons["Delete"].click()
        while dock.runner.is_busy:
            run_event_loop(POLL_INTERVAL_MS)
        run_event_loop(IDLE_INTERVAL_MS)
        rows.append(np.subtract([preview_times[-1], result_times[-1], time.process_time()], start).tolist())
    viewer.close()
    titles = "Count, diameter and porosity", "All figures, and saved", "Redrawn"
    return dict(zip(titles, map(median, zip(*rows, strict=True)), strict=True))


if __name__ == "__main__":
    with TemporaryDirectory() as settings_directory:
        os.environ["FIBERCLOUD_HOME"] = settings_directory
        print(json.dumps(time_edits()))
