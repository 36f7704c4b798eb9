"""The base class of the docks."""

from typing import Any

from qtpy.QtCore import QEvent, Qt, QTimer, Signal
from qtpy.QtWidgets import QDockWidget, QFrame, QScrollArea, QWidget

from .context import DockContext
from .widgets.layout import create_column

PLUGIN_NAME = "napari-fibercloud"
MIN_DOCK_WIDTH_PX = 330
DOCK_MARGIN_PX = 6


class Dock(QWidget):
    """Cancels its job and stops observing the viewer when it is closed."""

    hidden = Signal()
    closed = Signal()
    exposure_changed = Signal()

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        self.context = DockContext(napari_viewer)
        self.viewer, self.runner = self.context.viewer, self.context.runner
        self.is_exposed = False  # whether the dock is shown, and not behind another tab
        self._is_frame_visible = False
        self._exposure_timer = QTimer(self, singleShot=True)  # Qt reports several changes while it arranges tabs
        self._exposure_timer.timeout.connect(self._update_exposure)

    def set_content(self, *widgets: QWidget) -> None:
        """Lay out `widgets` from the top, in a scroll area."""
        content = create_column(*widgets)
        content.layout().setContentsMargins(*[DOCK_MARGIN_PX] * 4)
        content.layout().addStretch()
        scroll_area = QScrollArea(widgetResizable=True, frameShape=QFrame.Shape.NoFrame)
        scroll_area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAsNeeded)
        scroll_area.setWidget(content)
        create_column(scroll_area, parent=self)
        self.setMinimumWidth(MIN_DOCK_WIDTH_PX)

    def event(self, event: QEvent) -> bool:
        """Detect closing. napari's close button sends no close event; it only removes the widget's parent."""
        if event.type() == QEvent.Type.Hide:
            self.hidden.emit()
        elif event.type() == QEvent.Type.Close or (event.type() == QEvent.Type.ParentChange and not self.parent()):
            self.runner.cancel_job()
            self._is_frame_visible = False
            self._update_exposure()
            self.closed.emit()
            self.context.disconnect_signals()
        elif event.type() == QEvent.Type.ParentChange and isinstance(frame := self.parent(), QDockWidget):
            frame.setWindowTitle(type(self).__name__.removesuffix("Dock"))  # the plugin's name would overflow the tabs
            frame.visibilityChanged.connect(self._on_frame_visibility_changed)
        return bool(super().event(event))

    def _on_frame_visibility_changed(self, is_visible: bool) -> None:
        if self.window().isVisible() and not self.window().isMinimized():
            self._is_frame_visible = is_visible
            self._exposure_timer.start()

    def _update_exposure(self) -> None:
        if self.is_exposed != self._is_frame_visible:
            self.is_exposed = self._is_frame_visible
            self.exposure_changed.emit()


def show_dock(viewer: Any, name: str) -> Any:
    """Open or raise the dock with the display name `name`, and return it."""
    dock_frame, dock = viewer.window.add_plugin_dock_widget(PLUGIN_NAME, name)
    dock_frame.show()
    dock_frame.raise_()
    return dock
