"""Frozen requests: the validated settings of one job. `options.py` builds them from keywords, the docks from forms."""

import dataclasses
from dataclasses import dataclass, field

from .settings import (
    BatchSettings,
    CalibrationSettings,
    FlowSettings,
    MeasurementSettings,
    ReconstructionSettings,
    RefocusSettings,
    ReportSettings,
    RigSettings,
    SelectionSettings,
    SolidExportSettings,
)


@dataclass(frozen=True)
class InputRequest:
    """How to open an input. Fields that are set explicitly in `calibration` or `rig` override those of `preset`."""

    selection: SelectionSettings = field(default_factory=SelectionSettings)
    calibration: CalibrationSettings = field(default_factory=CalibrationSettings)
    rig: RigSettings = field(default_factory=RigSettings)
    preset: str | None = None
    as_views: bool = False  # open it as an array of views even if `rig` has only defaults


@dataclass(frozen=True)
class ReconstructionRequest:
    """How to reconstruct a z-stack or an array of views."""

    input: InputRequest = field(default_factory=InputRequest)
    reconstruction: ReconstructionSettings = field(default_factory=ReconstructionSettings)
    refocus: RefocusSettings = field(default_factory=RefocusSettings)


@dataclass(frozen=True)
class MeasurementRequest:
    """How to measure a z-stack, a cloud or center lines, and which solids and reports to export."""

    input: InputRequest = field(default_factory=InputRequest)
    reconstruction: ReconstructionSettings = field(default_factory=ReconstructionSettings)
    measurement: MeasurementSettings = field(default_factory=MeasurementSettings)
    solids: SolidExportSettings = field(default_factory=SolidExportSettings)
    report: ReportSettings = field(default_factory=ReportSettings)
    flow: FlowSettings | None = None  # set if the flow is to be computed too


@dataclass(frozen=True)
class BatchRequest:
    """How to measure each field of view of a batch, and where to run it."""

    field: MeasurementRequest = dataclasses.field(default_factory=MeasurementRequest)
    execution: BatchSettings = dataclasses.field(default_factory=BatchSettings)

    def with_flow(self, settings: FlowSettings) -> "BatchRequest":
        """Return the request with a flow stage, if `execution.flow` or any of `settings` asks for one."""
        is_requested = self.execution.flow or settings.model_dump(exclude_defaults=True, exclude={"voxel"})
        return dataclasses.replace(self, field=dataclasses.replace(self.field, flow=settings if is_requested else None))
