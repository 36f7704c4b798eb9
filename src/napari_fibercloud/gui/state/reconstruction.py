"""The state of the Reconstruct dock."""

from typing import TYPE_CHECKING, Any

from psygnal import Signal

from ...core.settings import EnsembleTrainingSettings, MicrometerSettings, ReconstructionSettings, RefocusSettings
from ...core.views import ViewGrid
from .forms import FormState
from .source import SourceState

if TYPE_CHECKING:
    from ...workflows.refocus import Refocuser

PRIMARY_RIG_FIELDS = ("grid", "pitch", "focal_length", "sensor_width")


class ReconstructionState:
    """The input, the settings, and the loaded views of an array. Clouds are in their layers' `CloudRecord`."""

    refocuser_changed = Signal()

    def __init__(self) -> None:
        self.source = SourceState()
        self.settings = FormState(ReconstructionSettings)
        self.micrometer = FormState(MicrometerSettings)
        self.refocus = FormState(RefocusSettings)
        self.ensemble_training = FormState(EnsembleTrainingSettings)
        self.include_probability = False
        self.refocuser: Refocuser | None = None
        self.refocuser_key: tuple[Any, ...] = ()  # the layer ID and the settings that `refocuser` was loaded with
        self._sample_rig_values: dict[str, Any] = {}
        self.source.layer_changed.connect(self._on_layer_changed)

    def set_refocuser(self, refocuser: Refocuser | None, key: tuple[Any, ...] = ()) -> None:
        """Cache loaded views under `key`, or discard them."""
        self.refocuser, self.refocuser_key = refocuser, key
        self.refocuser_changed.emit()

    def _on_layer_changed(self, grid: ViewGrid | None) -> None:
        """Fill empty rig fields from a sample array, and clear them again when another layer is selected."""
        self.set_refocuser(None)
        rig = self.source.rig
        if rig.get_values(PRIMARY_RIG_FIELDS) == self._sample_rig_values:
            rig.clear_values(PRIMARY_RIG_FIELDS)
        self._sample_rig_values = {}
        if grid and grid.rig.pitch and not rig.get_values(PRIMARY_RIG_FIELDS):
            rig.set_values(**grid.rig.model_dump(include=set(PRIMARY_RIG_FIELDS)))
            self._sample_rig_values = rig.get_values(PRIMARY_RIG_FIELDS)
