"""The root of the GUI state."""

import weakref
from enum import StrEnum, auto

from psygnal import Signal

from ...core.settings import ReconstructionSettings, TrainingSettings
from .batch import BatchState
from .flow import FlowState
from .forms import FormState
from .measurement import MeasurementState
from .reconstruction import ReconstructionState
from .source import SourceState


class LayerRole(StrEnum):
    """Layers of which a viewer has at most one."""

    LATEST_CLOUD = auto()
    ACTIVE_CLOUD = auto()
    MICROMETER = auto()
    REFOCUSED_PLANE = auto()
    LENS_GRID = auto()
    FIBERS = auto()
    SELECTED_FIBERS = auto()
    SPLIT_MARKER = auto()
    TOP_VIEW = auto()
    SINGLE_IMAGE = auto()
    REGION = auto()
    FLOW_SOLID = auto()
    STREAMLINES = auto()
    BUBBLE_PATH = auto()


class ViewerState:
    """The state of all docks of one viewer. It outlives the docks, and refers to layers only by ID."""

    cloud_calibrated = Signal()

    def __init__(self) -> None:
        self.layer_ids: dict[LayerRole, str] = {}
        self.reconstruction = ReconstructionState()
        self.measurement = MeasurementState()
        self.flow = FlowState()
        self.batch = BatchState()
        self.annotation_source = SourceState()
        self.annotation_settings = FormState(ReconstructionSettings)  # selects the model that proposes edges
        self.training_settings = FormState(TrainingSettings)


_states_by_viewer_id: dict[int, ViewerState] = {}


def get_viewer_state(viewer: object) -> ViewerState:
    """Return the state of `viewer`, which is created on first use and released with the viewer."""
    if id(viewer) not in _states_by_viewer_id:  # viewers compare by value, which rules out a WeakKeyDictionary
        _states_by_viewer_id[id(viewer)] = ViewerState()
        weakref.finalize(viewer, _states_by_viewer_id.pop, id(viewer))
    return _states_by_viewer_id[id(viewer)]
