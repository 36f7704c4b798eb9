"""The dialog in which a limits file is written."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QDialog, QDialogButtonBox, QHeaderView, QTableWidget, QTableWidgetItem, QVBoxLayout, QWidget

from ...core.errors import FibercloudError
from ...core.quality import Verdict
from ...io.atomic import validate_output_path
from ...io.limits import load_limits, save_limits, validate_limit_tables
from .dialogs import request_save_target
from .layout import create_label
from .notices import create_notice, show_notice

DIALOG_SIZE_PX = (560, 520)
BOUND_NAMES = ("min", "max")
DEFAULT_FILE_NAME = "limits.toml"
INSTRUCTION = "Type a minimum, a maximum or both for each quantity to check. Porosity and shares are fractions of 1."


class LimitsDialog(QDialog):
    """Has a row for each key of `labels`, filled from the file at `path`. Once accepted, `path` is the saved file."""

    def __init__(self, parent: QWidget, labels: Mapping[str, str], path: Path | None) -> None:
        limits = load_limits(path, labels)
        super().__init__(parent, windowTitle="Limits")
        self.path, self._keys = path, list(dict.fromkeys([*limits, *labels]))
        self.table = table = QTableWidget(len(self._keys), 1 + len(BOUND_NAMES))
        table.setHorizontalHeaderLabels(("Quantity", "Minimum", "Maximum"))
        table.setEditTriggers(QTableWidget.EditTrigger.AllEditTriggers)
        table.verticalHeader().hide()
        table.horizontalHeader().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        for row_index, key in enumerate(self._keys):
            bound_texts = ("" if bound is None else str(bound) for bound in limits.get(key, (None, None)))
            for column_index, text in enumerate((labels[key], *bound_texts)):
                table.setItem(row_index, column_index, QTableWidgetItem(text))
            table.item(row_index, 0).setFlags(Qt.ItemFlag.ItemIsEnabled)
        self.error_label = create_notice()
        self.button_box = QDialogButtonBox(
            QDialogButtonBox.StandardButton.Save | QDialogButtonBox.StandardButton.Cancel
        )
        self.button_box.accepted.connect(self._save_file)
        self.button_box.rejected.connect(self.reject)
        layout = QVBoxLayout(self)
        for widget in (create_label(INSTRUCTION), table, self.error_label, self.button_box):
            layout.addWidget(widget)
        self.resize(*DIALOG_SIZE_PX)

    def _read_tables(self) -> dict[str, dict[str, Any]]:
        """Return the typed bounds by key. Text that is no number stays text, so that validation can quote it."""
        self.table.setCurrentItem(None)  # commits the open editor
        tables: dict[str, dict[str, Any]] = {}
        for row_index, key in enumerate(self._keys):
            for column_index, name in enumerate(BOUND_NAMES, 1):
                if text := self.table.item(row_index, column_index).text().strip():
                    tables.setdefault(key, {})[name] = text
                    with suppress(ValueError):
                        tables[key][name] = float(text.replace(",", "."))
        return tables

    def _save_file(self) -> None:
        try:
            if not (tables := self._read_tables()):
                raise FibercloudError("Type at least one minimum or maximum.")
            validate_limit_tables(tables, self._keys, "the table")
            if target := request_save_target(self, str(self.path or DEFAULT_FILE_NAME), {"Limits": ".toml"}):
                validate_output_path(target.path, overwrite=target.overwrite)
                save_limits(tables, target.path)
                self.path = target.path
                self.accept()
        except FibercloudError as error:
            show_notice(self.error_label, [str(error)], Verdict.INVALID)
