"""Text that stands out by its frame and its symbol, not by color alone."""

from collections.abc import Iterable

from qtpy.QtWidgets import QLabel

from ...core.diagnostics import Diagnostic, Severity
from ...core.quality import Verdict
from .layout import create_label
from .palette import ORANGE, SKY_BLUE, VERMILLION

SYMBOL_AND_COLOR_BY_VERDICT = {
    Verdict.GOOD: ("\N{CHECK MARK}", SKY_BLUE),
    Verdict.DOUBTFUL: ("\N{WARNING SIGN}", ORANGE),
    Verdict.INVALID: ("\N{BALLOT X}", VERMILLION),
}
BACKGROUND_ALPHA_HEX = "38"


def create_notice() -> QLabel:
    """Return a hidden label for `show_notice`."""
    label = create_label()
    label.hide()
    return label


def show_notice(label: QLabel, lines: Iterable[str], verdict: Verdict = Verdict.DOUBTFUL) -> None:
    """Display `lines` in the style of `verdict`, by default as a warning. Without lines, hide `label`."""
    text, (symbol, color) = "\n".join(lines), SYMBOL_AND_COLOR_BY_VERDICT[verdict]
    style = f"QLabel {{border-left: 4px solid {color}; background: #{BACKGROUND_ALPHA_HEX}{color[1:]}; padding: 4px}}"
    if text and style != label.styleSheet():
        label.setStyleSheet(style)
    label.setText(text and f"{symbol} {text}")
    label.setVisible(bool(text))


def list_notes(diagnostics: Iterable[Diagnostic], severity: Severity) -> list[str]:
    """Return the messages of the `diagnostics` that have `severity`."""
    return [str(diagnostic) for diagnostic in diagnostics if diagnostic.severity == severity]
