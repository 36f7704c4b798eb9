"""The Agreement dock."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qtpy.QtWidgets import QLabel, QLineEdit, QListWidget

from ...core.jobs import Job
from ...core.quality import Verdict
from ...io.recent import load_recent
from ..dock import Dock
from ..layers.annotation_editor import AnnotationEditor, compile_labels_layer
from ..widgets.layout import create_column, create_label, create_row, show_plot
from ..widgets.notices import create_notice, show_notice
from ..widgets.pickers import DatasetPicker

if TYPE_CHECKING:
    from ...io.dataset import Dataset
    from ...workflows.datasets import AgreementResult

MAX_ITEM_LIST_HEIGHT_PX = 130
ADJUDICATED_SUFFIX = " (adjudicated)"
LEGEND = "Blue is agreed and orange is disputed. To adjudicate an item, keep or drop the disputed lines, then paint."
# The first row whose minimum tolerant F is reached applies. The limits are conventions.
AGREEMENT_VERDICTS = (
    (0.8, Verdict.GOOD, "The observers agree well enough to train on."),
    (0.6, Verdict.DOUBTFUL, "The observers agree only in part; adjudicate the first items before training."),
    (0.0, Verdict.INVALID, "The observers disagree; agree on what counts as a sharp edge, and annotate again."),
)


@dataclass(frozen=True)
class _Comparison:
    dataset: Dataset
    agreement: AgreementResult
    plot_png_bytes: bytes


def _run_comparison(dataset_directory: Path) -> Job[_Comparison]:
    from ...io.dataset import Dataset
    from ...reporting.plots import plot_kurtosis
    from ...workflows.datasets import compare_observers

    dataset = Dataset(dataset_directory)
    agreement = yield from compare_observers(dataset)
    compile_labels_layer()
    return _Comparison(dataset, agreement, plot_kurtosis(agreement.kurtosis_histograms))


class AgreementDock(Dock):
    """Shows where observers disagree, and stores an adjudicated annotation beside theirs."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        create_button = self.runner.create_button
        self.editor, self.dataset_picker = AnnotationEditor(self), DatasetPicker()
        self.compare_button = create_button("Compare the observers", self._start_comparison)
        self.summary_label, self.plot_label = create_label(), QLabel()
        self.verdict_label = create_notice()
        self.item_list = QListWidget(maximumHeight=MAX_ITEM_LIST_HEIGHT_PX)
        self.item_list.currentRowChanged.connect(self._open_item)
        self.adjudicator_edit = QLineEdit(load_recent().get("observer", ""), placeholderText="Adjudicator's name")
        self.keep_button = create_button(
            "Keep disputed", partial(self._adjudicate_item, keep_disputed=True), "Start from every observer's lines."
        )
        self.drop_button = create_button(
            "Drop disputed", partial(self._adjudicate_item, keep_disputed=False), "Start from the agreed lines."
        )
        self._results = create_column(
            self.verdict_label,
            self.summary_label,
            self.item_list,
            create_label(LEGEND),
            self.adjudicator_edit,
            create_row(self.keep_button, self.drop_button),
            self.plot_label,
        )
        self.set_content(self.dataset_picker, self.compare_button, self.runner, self._results)
        self._results.hide()

    def _start_comparison(self) -> None:
        job = partial(_run_comparison, self.dataset_picker.require_directory())
        self.editor.close_item()
        self.runner.start_job("Comparing…", job, on_result=self._show_comparison)

    def _show_comparison(self, comparison: _Comparison) -> None:
        self._comparison = comparison
        self.runner.show_message("")
        self.summary_label.setText(str(comparison.agreement))
        f_score = comparison.agreement.tolerant_f
        _, verdict, advice = next(row for row in AGREEMENT_VERDICTS if (f_score or 0) >= row[0])
        show_notice(self.verdict_label, [] if f_score is None else [advice], verdict)
        show_plot(self.plot_label, comparison.plot_png_bytes)
        self.editor.close_item()
        self.item_list.clear()
        for item, f_score, is_adjudicated in comparison.agreement.items:
            self.item_list.addItem(f"F {f_score:.2f}  {item}{ADJUDICATED_SUFFIX if is_adjudicated else ''}")
        self._results.show()
        self.item_list.setCurrentRow(0)

    def _open_item(self, row_index: int) -> None:
        from ...annotation.consensus import rasterize_points
        from ...io.dataset import ADJUDICATED_KEY
        from ...workflows.datasets import compute_item_consensus

        if row_index < 0:
            return
        with self.runner.report_errors():
            dataset, (item, _, _) = self._comparison.dataset, self._comparison.agreement.items[row_index]
            annotations = dataset.read_usable_annotations(item)
            annotations.pop(ADJUDICATED_KEY, None)
            self.editor.open_item(dataset, item, ADJUDICATED_KEY, "")
            self._consensus = consensus = compute_item_consensus(item, annotations)
            self._open_row = self.item_list.item(row_index)
            lines = (consensus.agreed, consensus.disputed)
            self.editor.show_overlay(*(rasterize_points(points, item.shape, 1) for points in lines))
            # Painting is enabled once the annotation has been initialized from the observers' lines.
            self.editor.set_editable(bool(self.editor.region_layer.data.any()))

    def _adjudicate_item(self, *, keep_disputed: bool) -> None:
        from ...io.dataset import ADJUDICATED_KEY, normalize_observer_name

        editor, session = self.editor, self.editor.require_session()
        adjudicator_name = normalize_observer_name(self.adjudicator_edit.text())
        if not editor.save_changes():
            return
        if previous_annotation := session.dataset.read_annotation(session.item, ADJUDICATED_KEY):
            session.dataset.archive_version(session.item, ADJUDICATED_KEY, previous_annotation)
        session.update_metadata(observer=adjudicator_name, status="done")
        editor.set_editable(True)
        with editor.edge_layer.block_history():
            editor.edge_layer.data_setitem(editor.edge_layer.data.nonzero(), 0)
            editor.paint_edges(self._consensus.agreed)
            if keep_disputed:
                editor.paint_edges(self._consensus.disputed)
        editor.region_layer.data_setitem(self._consensus.reviewed.nonzero(), 1)
        editor.edge_layer.mode = "paint"
        if editor.save_changes():
            self._open_row.setText(self._open_row.text().removesuffix(ADJUDICATED_SUFFIX) + ADJUDICATED_SUFFIX)
            self.runner.show_message(
                "Adjudicated. Paint or erase on Edges to refine it; the observers' annotations are unchanged."
            )
