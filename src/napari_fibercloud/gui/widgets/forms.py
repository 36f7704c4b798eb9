"""magicgui forms that are generated from the settings classes."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

from magicgui.widgets import LineEdit, create_widget
from pydantic.fields import FieldInfo
from qtpy.QtWidgets import QFormLayout, QWidget

from ..state.forms import FormState

if TYPE_CHECKING:
    from ..context import DockContext

MAX_SPIN_BOX_VALUE = 2**31 - 1  # Qt's limit


class OptionalTextEdit(LineEdit):
    """A field for numbers in a notation such as 5x4,5. Empty text is None, and a decimal comma becomes a point."""

    def __init__(self, placeholder: str = "", **widget_options: Any) -> None:
        widget_options["nullable"] = True
        super().__init__(**widget_options)
        self.native.setPlaceholderText(placeholder)

    def _on_value_change(self, value: Any = None) -> None:
        self.changed.emit(self.value)  # the backend passes the unparsed text

    def get_value(self) -> Any:
        """Return the parsed text, or None if it is empty."""
        text = self.native.text().strip()
        return self._parse_text(text) if text else None

    def set_value(self, value: Any) -> None:
        """Display `value`, unless the current text already represents it."""
        if value != self.get_value():
            self.native.setText("" if value is None else self._format_value(value))
            self.native.setCursorPosition(0)  # scrolls to the leading digits

    def _parse_text(self, text: str) -> Any:
        return text.replace(",", ".")

    def _format_value(self, value: Any) -> str:
        return str(value)


class OptionalNumberEdit(OptionalTextEdit):
    """A number field that, unlike a spin box, can be empty and never rounds or clamps.

    Text that is not a finite `number_type` is returned unchanged, so that validation can quote it.
    """

    def __init__(self, number_type: type[int | float] = float, **widget_options: Any) -> None:
        self._number_type = number_type
        super().__init__(**widget_options)

    def _parse_text(self, text: str) -> int | float | str:
        try:
            number = self._number_type(text.replace(",", "."))
        except ValueError:
            return text
        return number if abs(number) < math.inf else text

    def _format_value(self, value: Any) -> str:
        return str(value).removesuffix(".0")  # str() gives the shortest text that round-trips


def create_field_widget(name: str, field: FieldInfo, placeholder: str) -> Any:
    """Return the magicgui widget for a settings field. `placeholder` describes a default of None."""
    annotation: Any = field.annotation
    value_types = get_args(annotation) or (annotation,)
    options: dict[str, Any] = {"tooltip": field.description}
    value = field.default
    widget_type: Any = None  # inferred from the annotation
    if annotation is int:
        bounds = {key: getattr(rule, key) for rule in field.metadata for key in ("ge", "le") if hasattr(rule, key)}
        options |= {"min": bounds.get("ge", 0), "max": bounds.get("le", MAX_SPIN_BOX_VALUE), "step": 1}
    elif annotation is not bool and get_origin(annotation) is not Literal and Path not in value_types:
        options["placeholder"] = placeholder if field.default is None else str(field.default)
        value, widget_type = None, OptionalTextEdit
        if value_types[0] in (int, float):
            widget_type, options["number_type"] = OptionalNumberEdit, value_types[0]
    widget = create_widget(value, annotation, name, widget_type=widget_type, options=options)
    if annotation is bool:
        widget.native.setText("")  # the form has a label column
    return widget


class SettingsForm(QWidget):
    """Edits fields of a `FormState`: `field_names`, or all fields except `excluded_names`."""

    def __init__(
        self,
        context: DockContext,
        state: FormState[Any],
        field_names: Iterable[str] | None = None,
        *,
        excluded_names: Iterable[str] = (),
        placeholder: str = "",
    ) -> None:
        super().__init__()
        self.state, self._fields = state, state.settings_type.model_fields
        self.widgets: dict[str, Any] = {}
        self._layout = QFormLayout(self)
        self._layout.setContentsMargins(0, 0, 0, 0)
        for name in field_names or [name for name in self._fields if name not in excluded_names]:
            field = self._fields[name]
            self.widgets[name] = widget = create_field_widget(name, field, placeholder)
            self._layout.addRow(field.title or name.replace("_", " ").capitalize(), widget.native)
            if hasattr(widget.native, "setKeyboardTracking"):  # a spin box; typing 12 must not commit 1
                widget.native.setKeyboardTracking(False)
            widget.changed.connect(self._on_widget_changed)
            if isinstance(widget, OptionalTextEdit):
                widget.native.editingFinished.connect(self._on_editing_finished)
        context.connect_signal(state.changed, self._refresh_widgets)
        self._refresh_widgets()

    def show_rows(self, field_names: Iterable[str]) -> None:
        """Show the rows of `field_names` and hide the others."""
        visible_names = set(field_names)
        for name, widget in self.widgets.items():
            self._layout.setRowVisible(widget.native, name in visible_names)

    def _get_state_value(self, name: str) -> Any:
        default = None if isinstance(self.widgets[name], OptionalTextEdit) else self._fields[name].default
        return self.state.get_values().get(name, default)

    def _refresh_widgets(self) -> None:
        for name, widget in self.widgets.items():
            if widget.value != (value := self._get_state_value(name)):
                with widget.changed.blocked():
                    widget.value = value

    def _on_widget_changed(self) -> None:
        values = {name: widget.value for name, widget in self.widgets.items()}
        edited_values = {name: value for name, value in values.items() if value != self._get_state_value(name)}
        self.state.set_values(**edited_values)
        if not all(isinstance(self.widgets[name], OptionalTextEdit) for name in edited_values):
            self.state.committed.emit()

    def _on_editing_finished(self) -> None:
        self.state.committed.emit()
