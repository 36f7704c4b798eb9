"""Simulated mouse and keyboard input for tests in a real window."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
from qtpy.QtCore import QPoint, Qt
from qtpy.QtWidgets import QFileDialog
from vispy.scene import SceneCanvas

from napari_fibercloud.gui.napari_compat import get_canvas_widget
from napari_fibercloud.gui.state import viewer as viewer_state

PLUGIN_NAME = "napari-fibercloud"
JOB_TIMEOUT_MS = 60_000
MOUSE_MOVE_INTERVAL_MS = 40  # napari throttles mouse moves


@contextmanager
def defer_drawing(viewer):
    """Draw the scene only for screenshots, and once on exit. On software OpenGL, frames take a third of a test."""
    draw_scene, screenshot = SceneCanvas._draw_scene, type(viewer).screenshot

    def take_screenshot(*arguments, **options):
        with patch.object(SceneCanvas, "_draw_scene", draw_scene):
            return screenshot(*arguments, **options)

    with (
        patch.object(SceneCanvas, "_draw_scene", lambda *_, **__: None),
        patch.object(type(viewer), "screenshot", take_screenshot),
    ):
        yield
    get_canvas_widget(viewer).repaint()


def reset_viewer(viewer):
    """Close the docks, and discard the layers and the plugin's state, as quitting would."""
    for dock in list(viewer.window.dock_widgets.values()):
        dock.parent().destroyOnClose()
    viewer.layers.clear()
    viewer.dims.ndisplay = 2
    viewer.scene.camera.reset()
    viewer.canvas.overlays.scale_bar.visible = viewer.canvas.overlays.axes.visible = False
    viewer_state._states_by_viewer_id[id(viewer)] = viewer_state.ViewerState()


def click_button(qtbot, dock, button):
    """Click `button`, and wait for the job that it may start."""
    # In a section that was just expanded, a button has zero height until Qt has updated the layout.
    qtbot.waitUntil(lambda: button.isEnabled() and not button.rect().isEmpty())
    with qtbot.waitSignal(button.clicked):
        qtbot.mouseClick(button, Qt.MouseButton.LeftButton)
    wait_for_job(qtbot, dock)


def wait_for_job(qtbot, dock):
    qtbot.waitUntil(lambda: not dock.runner.is_busy, timeout=JOB_TIMEOUT_MS)


def fill_form(qtbot, form, **values):
    """Type each value into the field of that name, and press Return."""
    for name, value in values.items():
        widget = form.widgets[name].native
        widget.selectAll()
        qtbot.keyClick(widget, Qt.Key.Key_Delete)
        qtbot.keyClicks(widget, str(value))
        qtbot.keyClick(widget, Qt.Key.Key_Return)


def set_save_dialog_result(monkeypatch, path, file_filter=""):
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(path), file_filter))


def press_key(qtbot, viewer, key):
    qtbot.keyClick(get_canvas_widget(viewer), key)


def drag_mouse(qtbot, viewer, layer, *positions_yx):
    """Press the left button at the first of `positions_yx`, in layer coordinates, and release it at the last."""
    qtbot.wait(50)
    canvas = get_canvas_widget(viewer)
    canvas_points = [to_canvas_point(viewer, layer, position) for position in positions_yx]
    qtbot.mousePress(canvas, Qt.MouseButton.LeftButton, pos=canvas_points[0])
    for point in canvas_points[1:]:
        qtbot.wait(MOUSE_MOVE_INTERVAL_MS)
        qtbot.mouseMove(canvas, point)
        qtbot.wait(MOUSE_MOVE_INTERVAL_MS)
    qtbot.mouseRelease(canvas, Qt.MouseButton.LeftButton, pos=canvas_points[-1])


def click_canvas(
    qtbot, viewer, layer, position_yx, button=Qt.MouseButton.LeftButton, modifier=Qt.KeyboardModifier.NoModifier
):
    """Click at `position_yx`, in the coordinates of a 2D `layer`."""
    qtbot.mouseClick(get_canvas_widget(viewer), button, modifier, to_canvas_point(viewer, layer, position_yx))


def to_canvas_point(viewer, layer, position_yx):
    camera, canvas = viewer.scene.camera, get_canvas_widget(viewer)
    y, x = (layer.data_to_world(position_yx) - np.array(camera.center[1:])) * camera.zoom
    return QPoint(round(x + canvas.width() / 2), round(y + canvas.height() / 2))
