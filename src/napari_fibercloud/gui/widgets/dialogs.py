"""Modal dialogs."""

from dataclasses import dataclass
from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QMessageBox, QWidget


@dataclass(frozen=True)
class SaveTarget:
    """The result of a save dialog."""

    path: Path
    format_label: str
    overwrite: bool  # whether the dialog would have asked before replacing `path`


def request_save_target(parent: QWidget, default_name: str, suffix_by_label: dict[str, str]) -> SaveTarget | None:
    """Ask for an output path in one of several formats. A typed suffix overrides the selected format."""
    label_by_filter = {f"{label} (*{suffix})": label for label, suffix in suffix_by_label.items()}
    file_name, selected_filter = QFileDialog.getSaveFileName(
        parent, "Save as", default_name, ";;".join(label_by_filter)
    )
    if not file_name:
        return None
    path, label = Path(file_name), label_by_filter.get(selected_filter, next(iter(suffix_by_label)))
    matching_labels = [other for other, suffix in suffix_by_label.items() if suffix == path.suffix.lower()]
    if not matching_labels:  # the dialog did not check the name with the appended suffix
        return SaveTarget(path.with_name(path.name + suffix_by_label[label]), label, overwrite=False)
    return SaveTarget(path, label if label in matching_labels else matching_labels[0], overwrite=True)


def confirm_action(parent: QWidget, title: str, question: str) -> bool:
    """Return whether the user responds Yes to `question`."""
    return bool(QMessageBox.question(parent, title, question) == QMessageBox.StandardButton.Yes)
