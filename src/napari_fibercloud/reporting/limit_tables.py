"""The parts of a report and of a workbook that show limits."""

from collections.abc import Sequence
from typing import Any

from ..quality.limits import LIMIT_LABELS, LimitCheck, LimitStatus, get_worst_status
from .document import Block, Heading, Paragraph, Table

LIMIT_SHEET_HEADER = ("Quantity", "Result", "Value", "Lower 95 %", "Upper 95 %", "Min", "Max", "Reason", "Key")
LIMIT_RULE_TEXT = (
    "A quantity passes if its whole 95 % interval is within the limit, and fails if none of it is. Anything else is "
    "inconclusive, and does not meet the limit."
)


def describe_limits(checks: Sequence[LimitCheck]) -> Paragraph:
    """Return one sentence that says whether `checks` are met, and names those that are not."""
    names = {status: [LIMIT_LABELS[check.key] for check in checks if check.status == status] for status in LimitStatus}
    details = [
        f"{status.capitalize()}: {', '.join(names[status])}."
        for status in (LimitStatus.FAIL, LimitStatus.INCONCLUSIVE)
        if names[status]
    ]
    status = get_worst_status(checks)
    return Paragraph("Limits met." if status == LimitStatus.PASS else " ".join(["Limits not met.", *details]), status)


def format_limit_cells(check: LimitCheck) -> list[str | Paragraph]:
    """Return the quantity, limit, value, interval, result and reason of `check`."""
    status = Paragraph(check.status, check.status)
    return [LIMIT_LABELS[check.key], str(check.limit), *check.format_estimate(), status, check.reason]


def create_limit_blocks(checks: Sequence[LimitCheck]) -> list[Block]:
    """Return the section on `checks`, if there are any."""
    header = ("Quantity", "Limit", "Value", "95 % interval", "Result", "Reason")
    table = Table(header, [format_limit_cells(check) for check in checks])
    return [Heading("Limits"), table, Paragraph(LIMIT_RULE_TEXT, "quiet")] if checks else []


def create_limit_row(check: LimitCheck) -> list[Any]:
    """Return the workbook row of `check`, under `LIMIT_SHEET_HEADER`."""
    interval = check.interval or (None, None)
    return [LIMIT_LABELS[check.key], check.status, check.value, *interval, *check.limit, check.reason, check.key]
