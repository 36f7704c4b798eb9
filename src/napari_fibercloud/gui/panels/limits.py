"""Choosing or writing a limits file, and showing whether it is met."""

from collections.abc import Mapping, Sequence

from qtpy.QtWidgets import QLabel, QWidget

from ...core.errors import FibercloudError
from ...core.quality import Verdict
from ...core.settings import ReportSettings
from ...io.limits import load_limits
from ...quality.limits import LIMIT_LABELS, LimitCheck, LimitStatus, check_limits, get_worst_status
from ..context import DockContext
from ..state.forms import FormState
from ..widgets.forms import SettingsForm
from ..widgets.layout import create_collapsible, create_column
from ..widgets.limits_dialog import LimitsDialog
from ..widgets.notices import create_notice, show_notice

VERDICT_BY_STATUS = dict(zip(LimitStatus, (Verdict.GOOD, Verdict.DOUBTFUL, Verdict.INVALID), strict=True))


def show_limit_checks(label: QLabel, checks_by_title: Mapping[str, Sequence[LimitCheck]]) -> None:
    """Show the outcome under each title, and each limit that is not met. Without any check, hide `label`."""
    lines = []
    for title, checks in checks_by_title.items():
        lines += [f"{title}: {get_worst_status(checks)}."] * bool(checks)
        lines += [
            check.format_line(f"- {LIMIT_LABELS[check.key]}") for check in checks if check.status != LimitStatus.PASS
        ]
    status = get_worst_status(check for checks in checks_by_title.values() for check in checks)
    show_notice(label, lines, VERDICT_BY_STATUS[status])


class ReportSettingsPanel(QWidget):
    """The collapsed form of the limits and the report's formats. `labels` has the keys that can have a limit."""

    def __init__(self, context: DockContext, state: FormState[ReportSettings], labels: Mapping[str, str]) -> None:
        super().__init__()
        self._state, self._labels = state, labels
        self.form = SettingsForm(context, state)
        self.edit_button = context.runner.create_button("Edit limits…", self._edit_limits, "Write or change the file.")
        self.section = create_collapsible("Limits, PDF and SVG", self.edit_button, self.form)
        create_column(self.section, parent=self)

    def _edit_limits(self) -> None:
        dialog = LimitsDialog(self, self._labels, self._state.to_settings().limits)

        def apply_limits() -> None:
            self._state.set_values(limits=dialog.path)
            self._state.committed.emit()

        dialog.accepted.connect(apply_limits)
        dialog.finished.connect(dialog.deleteLater)
        dialog.open()


class LimitNotice(QWidget):
    """Says whether the current measurement meets the chosen limits. Hidden without them."""

    def __init__(self, context: DockContext) -> None:
        super().__init__()
        self._state, self.label = context.state.measurement, create_notice()
        create_column(self.label, parent=self)
        for signal in (self._state.result_changed, self._state.report.committed):
            context.connect_signal(signal, self._show_checks)
        self._show_checks()

    def _show_checks(self) -> None:
        try:
            limits, result = load_limits(self._state.report.to_settings().limits), self._state.result
        except FibercloudError as error:
            show_notice(self.label, [str(error)], Verdict.INVALID)
        else:
            show_limit_checks(self.label, {"Limits": check_limits(limits, result.summary)} if limits and result else {})
        self.setHidden(not self.label.text())
