"""The figures, the legend and the curves of a flow result."""

from collections.abc import Mapping
from html import escape

from qtpy.QtWidgets import QLabel, QWidget

from ...core.diagnostics import Severity
from ...core.flow_result import FLOW_QUANTITIES, Performance, format_flow_value
from ...core.formatting import format_digits
from ...core.quality import Verdict
from ..layers.fibers import COLORMAP_RANGE
from ..layers.flow import BUBBLE_COLOR
from ..state.flow import FlowState
from ..widgets.color_bar import create_color_bar
from ..widgets.layout import create_column, create_label, create_row, show_plot
from ..widgets.notices import create_notice, list_notes, show_notice

PLOT_COUNT = 2


def _format_cell(sample: Performance, key: str) -> str:
    if key not in sample.values:
        return "unknown"
    value_text, interval_text = format_flow_value(sample.values[key], sample.intervals.get(key))
    return f"<b>{sample.get_bound_prefix(key)}{value_text}</b>" + f"<br><small>{interval_text}</small>" * bool(
        interval_text
    )


def _format_table(samples: Mapping[str, Performance]) -> str:
    rows = [["", *samples]] + [
        [escape(quantity.label), *(_format_cell(sample, key) for sample in samples.values())]
        for key, quantity in FLOW_QUANTITIES.items()
        if any(
            key in sample.values and (quantity.is_printed or key.startswith("permeability"))
            for sample in samples.values()
        )
    ]
    return (
        '<table cellpadding="2">' + "".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in rows) + "</table>"
    )


class FlowResultPanel(QWidget):
    """Has a column of figures for the imaged slab or segmented volume, and one for the generated web."""

    def __init__(self) -> None:
        super().__init__()
        self.title_label, self.table_label, self.notes_label = create_label(), QLabel(wordWrap=True), create_label()
        self.quality_label, self.warning_label, self.max_speed_label = create_notice(), create_notice(), QLabel()
        color_bar = create_color_bar(COLORMAP_RANGE)
        speed_legend = create_row(QLabel("Speed: 0"), color_bar, self.max_speed_label)
        speed_legend.layout().setStretchFactor(color_bar, 1)
        path_legend = QLabel(f'<span style="color: {BUBBLE_COLOR}">\N{BLACK SQUARE}</span> Path of the bubble point')
        self._legend, self._plot_labels = (
            create_column(speed_legend, path_legend),
            [QLabel() for _ in range(PLOT_COUNT)],
        )
        create_column(
            self.title_label,
            self.quality_label,
            self._legend,
            self.table_label,
            self.warning_label,
            self.notes_label,
            *self._plot_labels,
            parent=self,
        )

    def show_state(self, state: FlowState) -> None:
        """Display the result in `state`, which must have one."""
        result = state.result
        assert result is not None
        self.title_label.setText(f"{result.provenance.get('source', 'Fibers')}, {result.settings.describe_condition()}")
        quality = result.quality
        is_doubtful = quality is not None and quality.verdict != Verdict.GOOD
        show_notice(self.quality_label, str(quality).splitlines() if is_doubtful else ())
        self._legend.setVisible(state.max_speed_m_per_s > 0)
        self.max_speed_label.setText(f"{format_digits(100 * state.max_speed_m_per_s, 2)} cm/s")
        self.table_label.setText(_format_table(result.samples_by_title))
        show_notice(self.warning_label, list_notes(result.diagnostics, Severity.WARNING))
        self.notes_label.setText("\n".join(list_notes(result.diagnostics, Severity.INFO)))
        for label in self._plot_labels:
            label.clear()
        for label, png in zip(self._plot_labels, state.plots, strict=False):
            show_plot(label, png)
