"""The table of a batch's fields, from which one is opened for review."""

from pathlib import Path
from typing import TYPE_CHECKING

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QHeaderView, QTableWidget, QTableWidgetItem, QWidget

from ...core.errors import FibercloudError
from ...io.projects import PROJECT_FILE_NAME
from ...quality.limits import get_worst_status
from ..context import DockContext
from ..dock import show_dock
from ..widgets.layout import create_collapsible, create_column, create_label
from ..widgets.notices import create_notice
from .limits import show_limit_checks
from .report import ReportButtons

if TYPE_CHECKING:
    from ...quality.field_results import FieldResult
    from ...workflows.batch_results import BatchResult

COLUMN_TITLES = ("Field", "Quality", "Mean ø", "Edits", "Limits")
STATUS_SYMBOLS = {"pass": "pass", "inconclusive": "?", "fail": "fail"}  # the column is narrow
MAX_VISIBLE_ROW_COUNT = 9


def _format_row(field: FieldResult, result: BatchResult) -> tuple[str, ...]:
    diameters = ((field.summary.get(f"diameter_mean_{key}"), unit) for key, unit in (("um", "µm"), ("px", "px")))
    diameter_text = next((f"{value:.3g} {unit}" for value, unit in diameters if value), "")
    edit_count = len(field.summary.get("provenance", {}).get("edits", ()))
    status = get_worst_status(field.check_limits(result.limits))
    return field.full_name, field.verdict, diameter_text, str(edit_count or ""), STATUS_SYMBOLS[status]


class BatchFieldPanel(QWidget):
    """Hidden until it shows a result."""

    def __init__(self, context: DockContext) -> None:
        super().__init__(visible=False)
        self._viewer, self._runner = context.viewer, context.runner
        self.output_directory: Path | None = None  # of the displayed batch
        self.limits_label, self.report_buttons = create_notice(), ReportButtons()
        self.count_label, self.findings_label = create_label(), create_label()
        self.table = table = QTableWidget(
            0, len(COLUMN_TITLES), textElideMode=Qt.TextElideMode.ElideMiddle, wordWrap=False
        )
        table.setHorizontalHeaderLabels(COLUMN_TITLES)
        table.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        table.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectRows)
        table.verticalHeader().hide()
        table.verticalHeader().setDefaultSectionSize(table.verticalHeader().minimumSectionSize())
        table.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        table.horizontalHeader().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        table.cellClicked.connect(self._review_field)
        findings = create_collapsible("Differences and notes", self.findings_label)
        create_column(self.limits_label, self.count_label, table, self.report_buttons, findings, parent=self)

    def show_result(self, result: BatchResult, output_directory: Path) -> None:
        """List the fields of `result`, and say which lots meet the limits."""
        self._fields, self.output_directory = result.fields, output_directory
        self.table.setRowCount(len(result.fields))
        for row_index, field in enumerate(result.fields):
            for column_index, text in enumerate(_format_row(field, result)):
                self.table.setItem(row_index, column_index, QTableWidgetItem(text))
        self.table.setColumnHidden(len(COLUMN_TITLES) - 1, not result.limits)
        row_count, row_height = min(len(result.fields), MAX_VISIBLE_ROW_COUNT), self.table.rowHeight(0)
        self.table.setFixedHeight(self.table.horizontalHeader().sizeHint().height() + (row_count + 1) * row_height)
        checks_by_title = {f"Limits of {lot}": checks for lot, checks in result.limit_checks.items()}
        show_limit_checks(self.limits_label, checks_by_title)
        self.count_label.setText(f"{result.format_field_count()} Click one to review and correct it.")
        self.findings_label.setText("\n\n".join(result.format_findings()) or "None.")
        self.report_buttons.set_directory(output_directory)
        self.show()

    def clear_result(self) -> None:
        """Hide the panel."""
        self.output_directory = None
        self.hide()

    def _review_field(self, row_index: int) -> None:
        field = self._fields[row_index]
        assert self.output_directory is not None
        with self._runner.report_errors():
            if field.error_message:
                raise FibercloudError(f"{field.full_name} failed: {field.error_message}")
            if not (project_path := self.output_directory / field.directory / PROJECT_FILE_NAME).is_file():
                raise FibercloudError(f"{project_path} does not exist; measure the batch anew.")
            show_dock(self._viewer, "Review").controller.open_paths([str(project_path)])
