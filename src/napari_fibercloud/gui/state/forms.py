"""The values entered in a settings form."""

from collections.abc import Iterable
from typing import Any

from psygnal import Signal

from ...core.settings import ReportSettings, Settings


class FormState[S: Settings]:
    """Unvalidated values for the fields of `settings_type`. A field without a value takes its default."""

    changed = Signal()  # on every change, including each keystroke
    committed = Signal()  # when the user has finished an edit

    def __init__(self, settings_type: type[S]) -> None:
        self.settings_type = settings_type
        self._values: dict[str, Any] = {}

    def get_values(self, field_names: Iterable[str] | None = None) -> dict[str, Any]:
        """Return the values that are set, of `field_names` or of all fields."""
        names = self._values if field_names is None else field_names
        return {name: self._values[name] for name in names if name in self._values}

    def set_values(self, **values: Any) -> None:
        """Set fields by name. None resets a field to its default."""
        merged = {name: value for name, value in (self._values | values).items() if value is not None}
        if merged != self._values:
            self._values = merged
            self.changed.emit()

    def clear_values(self, field_names: Iterable[str] | None = None) -> None:
        """Reset `field_names`, or all fields, to their defaults."""
        self.set_values(**dict.fromkeys(self._values if field_names is None else field_names))

    def to_settings(self) -> S:
        """Validate the values. Raises `FibercloudError` for an invalid one."""
        return self.settings_type(**self._values)


def create_report_state() -> FormState[ReportSettings]:
    """Return the state of a dock's report form. It asks for the PDF, which is the file that users hand on."""
    state = FormState(ReportSettings)
    state.set_values(pdf=True)
    return state
