"""Widgets that select a directory, a dataset, a model or a preset."""

from pathlib import Path
from typing import Any

from qtpy.QtWidgets import QComboBox, QFileDialog, QInputDialog, QLineEdit, QWidget

from ...core.errors import FibercloudError
from ...io.presets import list_presets, save_preset
from ...io.recent import add_recent_model, list_recent_models, load_recent, save_recent
from ..context import DockContext
from ..state.forms import FormState
from ..state.paths import PathState
from ..state.source import LENGTH_FIELDS
from .dialogs import confirm_action
from .layout import create_button, create_row


class DirectoryPicker(QWidget):
    """A path field with a browse button."""

    def __init__(self, state: PathState, placeholder: str) -> None:
        super().__init__()
        self.state = state
        self.line_edit = QLineEdit(state.text, placeholderText=placeholder)
        self.line_edit.textChanged.connect(state.set_text)
        create_row(self.line_edit, create_button("Choose…", self._choose_directory), parent=self)

    def _choose_directory(self) -> None:
        if directory := QFileDialog.getExistingDirectory(self):
            self.line_edit.setText(directory)


class DatasetPicker(DirectoryPicker):
    """Starts with the dataset that any dock used last."""

    def __init__(self) -> None:
        super().__init__(PathState(load_recent().get("dataset", "")), "Dataset directory")

    def require_directory(self) -> Path:
        """Return the dataset directory, and save it as the most recent one."""
        if (directory := self.state.to_path()) is None:
            raise FibercloudError("Choose a dataset directory first.")
        directory = directory.resolve()
        save_recent(dataset=str(directory))
        return directory


class ModelPicker(QComboBox):
    """Edits the `model` field of a `FormState`: the shipped model, a recent one, or any file."""

    def __init__(self, context: DockContext, state: FormState[Any]) -> None:
        super().__init__()
        self._state = state
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.activated.connect(self._on_activated)
        context.connect_signal(state.changed, self._on_state_changed)
        self._populate_items()

    @property
    def model_path(self) -> Path | None:
        """The selected model file; None is the shipped model."""
        return self._state.get_values().get("model")

    def showPopup(self) -> None:  # noqa: N802 - Qt override
        """Include the models that were trained since the list was populated."""
        self._populate_items()
        super().showPopup()

    def _on_state_changed(self) -> None:
        if self.currentData() != (self.model_path and str(self.model_path)):
            self._populate_items()

    def _populate_items(self) -> None:
        self.clear()
        self.addItem("Shipped model")
        for path in dict.fromkeys(filter(None, [self.model_path, *list_recent_models()])):
            self.addItem(f"{path.stem} ({path.parent.name})", str(path))
        self.addItem("Another model…")
        self.setCurrentIndex(1 if self.model_path else 0)

    def _on_activated(self, index: int) -> None:
        if index < self.count() - 1:
            self._state.set_values(model=Path(self.currentData()) if self.currentData() else None)
        elif file_name := QFileDialog.getOpenFileName(self, "Choose a model", "", "Models (*.safetensors)")[0]:
            add_recent_model(Path(file_name))
            self._state.set_values(model=Path(file_name).resolve())
        self._populate_items()


class PresetPicker(QWidget):
    """Loads a saved calibration or rig into a `FormState`, and saves that state as a preset."""

    def __init__(self, context: DockContext, state: FormState[Any]) -> None:
        super().__init__()
        self._state, self._runner = state, context.runner
        self.combo_box = QComboBox(placeholderText="Choose a preset")
        self.combo_box.activated.connect(self._apply_preset)
        self.save_button = self._runner.create_button("Save as preset…", self._save_preset)
        create_row(self.combo_box, self.save_button, parent=self)
        self._populate_items()

    def clear_selection(self) -> None:
        """Show that no preset is applied."""
        self.combo_box.setCurrentIndex(-1)

    def _populate_items(self) -> None:
        self.combo_box.clear()
        for name, preset in list_presets().items():
            if isinstance(preset, self._state.settings_type):
                self.combo_box.addItem(name, preset)

    def _apply_preset(self) -> None:
        values = self.combo_box.currentData().model_dump(exclude={"array"})  # the source panel has its own check box
        # A length that the preset does not specify keeps the file's value.
        self._state.set_values(**{name: value for name, value in values.items() if value or name not in LENGTH_FIELDS})
        self._state.committed.emit()

    def _save_preset(self) -> None:
        preset = self._state.to_settings()
        name, is_accepted = QInputDialog.getText(self, "Save as preset", "Name, such as the objective's or the rig's:")
        exists = name.strip() in list_presets()
        if is_accepted and (not exists or confirm_action(self, "Preset", "Replace that preset?")):
            save_preset(name, preset, overwrite=exists)
            self._populate_items()
            self.combo_box.setCurrentText(name.strip())
            self._runner.show_message(f"Saved the preset {name}.")
