"""The state of the Batch dock."""

from pathlib import Path
from typing import Any

from ...core.errors import FibercloudError
from ...core.requests import BatchRequest, InputRequest, MeasurementRequest
from ...core.settings import (
    BatchSettings,
    CalibrationSettings,
    FlowSettings,
    MeasurementSettings,
    ReconstructionSettings,
    SelectionSettings,
    SolidExportSettings,
)
from .forms import FormState, create_report_state
from .paths import PathState, trim_path_text


class BatchState:
    """The inputs, the output directory and the settings of a batch."""

    def __init__(self) -> None:
        self.inputs = PathState()  # one directory or pattern per line
        self.output_directory = PathState()
        self.selection = FormState(SelectionSettings)
        self.calibration = FormState(CalibrationSettings)
        self.reconstruction = FormState(ReconstructionSettings)
        self.measurement = FormState(MeasurementSettings)
        self.solids = FormState(SolidExportSettings)
        self.report = create_report_state()
        self.flow = FormState(FlowSettings)
        self.execution = FormState(BatchSettings)

    def get_paths(self) -> tuple[list[str], Path]:
        """Return the input directories or patterns, and the output directory."""
        input_patterns = [pattern for line in self.inputs.text.splitlines() if (pattern := trim_path_text(line))]
        output_directory = self.output_directory.to_path()
        if not input_patterns or output_directory is None:
            raise FibercloudError("Enter at least one input directory, and an output directory.")
        return input_patterns, output_directory

    def _get_forms(self) -> dict[str, FormState[Any]]:
        return {name: value for name, value in vars(self).items() if isinstance(value, FormState)}

    def to_record(self) -> dict[str, Any]:
        """Return the paths and the valid settings, for JSON."""
        record = {
            name: form.to_settings().model_dump(mode="json", exclude_unset=True)
            for name, form in self._get_forms().items()
        }
        return record | {"inputs": self.inputs.text, "output_directory": str(self.output_directory.to_path())}

    def restore_settings(self, record: dict[str, Any]) -> None:
        """Replace the settings with those in a result of `to_record`."""
        for name, form in self._get_forms().items():
            values = form.settings_type(**record.get(name, {})).model_dump(exclude_unset=True)
            form.clear_values()
            form.set_values(**values)

    def to_request(self) -> BatchRequest:
        """Validate the settings."""
        field_request = MeasurementRequest(
            input=InputRequest(selection=self.selection.to_settings(), calibration=self.calibration.to_settings()),
            reconstruction=self.reconstruction.to_settings(),
            measurement=self.measurement.to_settings(),
            solids=self.solids.to_settings(),
            report=self.report.to_settings(),
        )
        return BatchRequest(field=field_request, execution=self.execution.to_settings()).with_flow(
            self.flow.to_settings()
        )
