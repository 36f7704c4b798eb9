"""What a dock shares with its panels."""

from collections.abc import Callable, Iterable
from typing import Any

from .napari_compat import get_unwrapped_viewer, install_layer_removal_guard
from .runner import Runner
from .state.viewer import LayerRole, get_viewer_state


def get_layer_id(layer: Any) -> str:
    """Return the ID by which the GUI state refers to `layer`."""
    return str(layer.unique_id)


def remove_layers(viewer: Any, layers: Iterable[Any]) -> None:
    """Remove those of `layers` that `viewer` has, in one update: napari collects all garbage after each."""
    if present_layers := [layer for layer in layers if layer is not None and layer in viewer.layers]:
        with viewer.layers.batched_update():
            for layer in present_layers:
                viewer.layers.remove(layer)


class DockContext:
    """The viewer, its state, and one dock's job runner and signal subscriptions."""

    def __init__(self, napari_viewer: Any) -> None:
        self.viewer = get_unwrapped_viewer(napari_viewer)
        self.state = get_viewer_state(self.viewer)
        self.runner = Runner()
        self._subscriptions: set[tuple[Any, Callable[..., object]]] = set()
        install_layer_removal_guard(self.viewer)

    def connect_signal(self, signal: Any, callback: Callable[..., object]) -> None:
        """Connect `callback` to a state signal or a napari event until the dock is closed."""
        signal.connect(callback)
        self._subscriptions.add((signal, callback))

    def disconnect_signals(self) -> None:
        """Undo every `connect_signal`. A closed dock is not deleted, and must not act on the shared state."""
        while self._subscriptions:
            signal, callback = self._subscriptions.pop()
            signal.disconnect(callback)

    def find_layer(self, layer_id: str | None) -> Any:
        """Return the viewer's layer with `layer_id`, or None."""
        return next((layer for layer in self.viewer.layers if get_layer_id(layer) == layer_id), None)

    def get_layer(self, role: LayerRole) -> Any:
        """Return the layer that has `role`, or None if there is none or the user has removed it."""
        return self.find_layer(self.state.layer_ids.get(role))

    def register_layer(self, role: LayerRole, layer: Any) -> None:
        """Assign `role` to `layer`."""
        self.state.layer_ids[role] = get_layer_id(layer)

    def remove_layers(self, *roles: LayerRole) -> None:
        """Remove the layers that have `roles` from the viewer, where they exist."""
        remove_layers(self.viewer, map(self.get_layer, roles))

    def hide_layers(self, *roles: LayerRole) -> None:
        """Hide the layers that have `roles`, where they exist."""
        for role in roles:
            if (layer := self.get_layer(role)) is not None:
                layer.visible = False
