"""The state of the Flow dock."""

from pathlib import Path

from ...core.flow_result import FlowResult
from ...core.measurement import Measurement
from ...core.settings import CalibrationSettings, FlowSettings
from .forms import FormState, create_report_state


class FlowState:
    """The settings and the latest result."""

    def __init__(self) -> None:
        self.settings = FormState(FlowSettings)
        self.calibration = FormState(CalibrationSettings)  # of an opened file
        self.report = create_report_state()
        self.result: FlowResult | None = None
        self.measurement: Measurement | None = None  # that `result` is for; None for a file
        self.max_speed_m_per_s = 0.0  # at the end of the streamlines' color scale
        self.plots: list[bytes] = []  # the curves of `result`, as PNG
        self.export_directory: Path | None = None  # None until `result` is exported
