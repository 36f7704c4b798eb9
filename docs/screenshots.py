"""Captures the manual's screenshots from a real window: python docs/screenshots.py (under xvfb-run if headless).

With --no-training it keeps train.png, which takes minutes.
"""

import os
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import tifffile
from qtpy.QtCore import QEventLoop, Qt, QTimer
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication

import napari_fibercloud as fc
from napari_fibercloud.gui.dock import PLUGIN_NAME, show_dock
from napari_fibercloud.gui.launch import DOCK_NAMES, open_window

DOCS_DIRECTORY = Path(__file__).resolve().parent
POLL_INTERVAL_MS = 500
WINDOW_SIZE_PX = (1366, 768)
sys.path.append(str(DOCS_DIRECTORY.parent / "benchmarks"))
from fine_tuning import apply_appearance, simulate_observer_mask  # noqa: E402


def wait_for_job(dock: Any) -> None:
    """Run the event loop until the job of `dock` has ended, and for at least one poll interval."""
    loop = QEventLoop()
    while True:
        QTimer.singleShot(POLL_INTERVAL_MS, loop.quit)
        loop.exec()
        if not dock.runner.is_busy:
            return


def save_screenshot(dock: Any, widget: Any, name: str) -> None:
    """Click `widget`, wait for the resulting job, and save the window as `name`.png."""
    wait_for_job(dock)
    QTest.mouseClick(widget, Qt.MouseButton.LeftButton)
    wait_for_job(dock)
    wait_for_job(dock)  # lets the canvas repaint
    dock.viewer.screenshot(DOCS_DIRECTORY / f"{name}.png", canvas_only=False, flash=False)


def main() -> None:
    """Reconstruct and measure the samples, then follow the training tutorial with two simulated observers."""
    viewer, dock = open_window(None)
    viewer.window.resize(*WINDOW_SIZE_PX)
    QApplication.setCursorFlashTime(0)  # each blink repaints the whole window
    save_screenshot(dock, dock.run_button, "reconstruct")
    QTest.mouseClick(dock.cloud_panel.measure_button, Qt.MouseButton.LeftButton)
    measure_dock = show_dock(viewer, "Measure")
    wait_for_job(measure_dock)
    measure_dock.fiber_panel.table.selectRow(2)
    save_screenshot(measure_dock, measure_dock.fiber_panel.plot_label, "measure")
    review_dock = show_dock(viewer, "Review")
    save_screenshot(review_dock, review_dock.correction_panel.buttons["Next"], "review")
    flow_dock = show_dock(viewer, "Flow")
    flow_dock.state.settings.set_values(thickness=250)
    save_screenshot(flow_dock, flow_dock.solve_button, "flow")
    for name in DOCK_NAMES[1:]:
        show_dock(viewer, name).parent().destroyOnClose()

    viewer.layers.clear()
    viewer.dims.ndisplay = 2
    viewer.open_sample(PLUGIN_NAME, "array")
    save_screenshot(dock, dock.run_button, "array")

    stack, truth = fc.simulate(seed=11, diameter=16, coverage=0.7)
    slices = apply_appearance(stack.to_array(), "relief")
    tifffile.imwrite("relief.tif", slices)
    for seed in (1, 2):
        tifffile.imwrite(
            "mask.tif", simulate_observer_mask(truth.edges, slices.shape, list(range(10, 33, 3)), seed).astype(np.uint8)
        )
        fc.add_to_dataset("lab", "relief.tif", mask="mask.tif", observer=f"Simulated {seed}")
    button_names = {"Annotate": "start_button", "Agreement": "compare_button", "Train": "train_button"}
    if "--no-training" in sys.argv:
        del button_names["Train"]
    for dock_name, button_name in button_names.items():
        dock.parent().destroyOnClose()
        viewer.layers.clear()
        dock = viewer.window.add_plugin_dock_widget(PLUGIN_NAME, dock_name)[1]
        dock.dataset_picker.line_edit.setText("lab")
        if dock_name == "Annotate":
            dock.observer_edit.setText("Simulated 2")
        if dock_name == "Train":
            viewer.add_image(slices, name="relief")
        save_screenshot(dock, getattr(dock, button_name), dock_name.lower())
    viewer.close()


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory, chdir(temporary_directory):
        os.environ.setdefault("FIBERCLOUD_HOME", temporary_directory)
        main()
