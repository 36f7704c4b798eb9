"""The private napari API that the plugin depends on. A failure here means that napari has changed."""

import numpy as np
from napari.layers import Labels
from napari.utils._proxies import PublicOnlyProxy
from qtpy.QtGui import QOpenGLContext

from napari_fibercloud.gui import napari_compat


def test_get_unwrapped_viewer_removes_plugin_proxy(viewer):
    proxy = PublicOnlyProxy(viewer)
    assert proxy is not viewer
    assert napari_compat.get_unwrapped_viewer(proxy) is napari_compat.get_unwrapped_viewer(viewer) is viewer


def test_canvas_context_is_current_during_layer_removal(viewer):
    canvas, contexts = napari_compat.get_canvas_widget(viewer), []
    viewer.add_image(np.zeros((4, 4)))
    napari_compat.install_layer_removal_guard(viewer)
    viewer.layers.events.removing.connect(lambda _: contexts.append(QOpenGLContext.currentContext()), position="last")
    canvas.doneCurrent()
    viewer.layers.pop()
    assert canvas.context() is not None
    assert contexts == [canvas.context()]


def test_clear_undo_history_disables_undo():
    layer = Labels(np.zeros((4, 4), np.uint8))
    layer.data_setitem((np.array([1]), np.array([2])), 1)
    napari_compat.clear_undo_history(layer)
    layer.undo()
    assert layer.data[1, 2] == 1
