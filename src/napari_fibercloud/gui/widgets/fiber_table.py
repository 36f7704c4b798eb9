"""The table of fibers."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from qtpy.QtCore import QAbstractTableModel, QItemSelectionModel, QModelIndex, QSortFilterProxyModel, Qt, Signal
from qtpy.QtWidgets import QTableView

UNIT_BY_SUFFIX = {"_per_um": "/µm", "_per_px": "/px", "_um": "µm", "_px": "px", "_deg": "°", "_slice": "slice"}
MIN_TABLE_HEIGHT_PX = 170
COLUMN_WIDTH_SAMPLE_ROW_COUNT = 20
VALUE_ROLE = Qt.ItemDataRole.UserRole  # the unformatted value, for sorting


def format_column_title(column_name: str) -> str:
    """Convert a name such as `diameter_um` to `Diameter (µm)`."""
    for suffix, unit in UNIT_BY_SUFFIX.items():
        if column_name.endswith(suffix):
            return f"{format_column_title(column_name.removesuffix(suffix))} ({unit})"
    return column_name.replace("_", " ").capitalize()


class _ColumnModel(QAbstractTableModel):
    def __init__(self, columns: Mapping[str, np.ndarray], parent: Any) -> None:
        super().__init__(parent)
        self._titles = [format_column_title(name) for name in columns]
        self._columns = [column.tolist() for column in columns.values()]

    def rowCount(self, _: QModelIndex | None = None) -> int:  # noqa: N802 - Qt override
        return len(self._columns[0]) if self._columns else 0

    def columnCount(self, _: QModelIndex | None = None) -> int:  # noqa: N802
        return len(self._columns)

    def headerData(self, section: int, orientation: Any, role: int = Qt.ItemDataRole.DisplayRole) -> Any:  # noqa: N802
        is_title = (orientation, role) == (Qt.Orientation.Horizontal, Qt.ItemDataRole.DisplayRole)
        return self._titles[section] if is_title else None

    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        value = self._columns[index.column()][index.row()]
        if role == Qt.ItemDataRole.DisplayRole:
            return f"{value:.4g}" if isinstance(value, float) else str(value)
        return value if role == VALUE_ROLE else None


class FiberTable(QTableView):
    """A sortable table whose first column holds the fiber IDs."""

    selection_changed = Signal()

    def __init__(self) -> None:
        super().__init__(minimumHeight=MIN_TABLE_HEIGHT_PX, sortingEnabled=True)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self._sort_model = QSortFilterProxyModel(self, sortRole=VALUE_ROLE)
        self.setModel(self._sort_model)
        self.sortByColumn(0, Qt.SortOrder.AscendingOrder)
        self.verticalHeader().hide()
        self.horizontalHeader().setResizeContentsPrecision(COLUMN_WIDTH_SAMPLE_ROW_COUNT)
        self.selectionModel().selectionChanged.connect(lambda *_: self.selection_changed.emit())

    def set_columns(self, columns: Mapping[str, np.ndarray]) -> None:
        """Replace the content with `columns`, each of shape (fiber,)."""
        previous_model = self._sort_model.sourceModel()
        self._sort_model.setSourceModel(_ColumnModel(columns, self))
        if previous_model:
            previous_model.deleteLater()
        self.resizeColumnsToContents()

    def get_selected_ids(self) -> list[int]:
        """Return the IDs of the selected fibers."""
        return [index.data(VALUE_ROLE) for index in self.selectionModel().selectedRows()]

    def select_fibers(self, fiber_ids: Collection[int]) -> None:
        """Select the rows of `fiber_ids`, and scroll to them."""
        self.clearSelection()
        flags = QItemSelectionModel.SelectionFlag.Select | QItemSelectionModel.SelectionFlag.Rows
        for row in range(self._sort_model.rowCount()):
            if (index := self._sort_model.index(row, 0)).data(VALUE_ROLE) in fiber_ids:
                self.selectionModel().select(index, flags)
                self.scrollTo(index)
