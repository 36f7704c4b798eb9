"""Every use of napari's private API. `tests/test_napari_compat.py` checks each against the installed napari."""

from typing import Any

GUARD_PROPERTY = "fibercloud_guarded"


def get_unwrapped_viewer(viewer: Any) -> Any:
    """Return the viewer behind the proxy that napari passes to plugins.

    The proxy wraps each layer and array in a new object, which breaks comparison by identity.
    """
    return getattr(viewer, "__wrapped__", viewer)


def get_canvas_widget(viewer: Any) -> Any:
    """Return the OpenGL widget in which `viewer` draws its layers."""
    return viewer.window._qt_viewer.canvas.native


def install_layer_removal_guard(viewer: Any) -> None:
    """Make the canvas's OpenGL context current before a layer is removed. Idempotent.

    napari 0.10 frees a removed layer's shaders in whichever context is current, after which Mesa crashes.
    """
    canvas = get_canvas_widget(viewer)
    if not canvas.property(GUARD_PROPERTY):
        canvas.setProperty(GUARD_PROPERTY, True)
        viewer.layers.events.removing.connect(lambda _: canvas.makeCurrent())


def clear_undo_history(labels_layer: Any) -> None:
    """Empty the undo and redo history of `labels_layer`."""
    labels_layer._reset_history()


def list_stacked_paths(layer: Any) -> tuple[str, ...]:
    """Return the files that napari's reader stacked into `layer`, or nothing if it holds other data.

    `layer.source` records only the first. The others are the arguments of the dask tasks that read them.
    """
    if not getattr(layer.data, "name", "").startswith("stack-"):
        return ()
    tasks = layer.data.dask.items()
    paths = sorted(task.args[0] for key, task in tasks if isinstance(key, str) and key.startswith("imread-"))
    return tuple(paths) if len(paths) == len(layer.data) and layer.source.path in paths else ()
