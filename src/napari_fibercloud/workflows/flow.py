"""Computes the flow through a measured web or a segmented volume."""

from ..core.diagnostics import Diagnostic, DiagnosticCode, create_diagnostic
from ..core.errors import FibercloudError
from ..core.fiber_population import FiberPopulation
from ..core.flow_result import FlowField, FlowResult, Performance
from ..core.geometry import Geometry
from ..core.jobs import Job, scale_progress
from ..core.measurement import Measurement
from ..core.quality import Verdict
from ..core.requests import MeasurementRequest
from ..core.settings import GENERATED_WEB_FIELDS, FlowSettings
from ..core.stack import Stack
from ..filtration.generated_webs import solve_generated_webs
from ..filtration.performance import compute_performance, diagnose_performance
from ..filtration.sample_volumes import SampleVolume, load_segmented_volume, voxelize_slab
from ..filtration.transport import solve_transport
from ..numerics.devices import resolve_device
from .measure import Measurable, measure_source

MEASUREMENT_PROGRESS_PERCENT, VOXELIZATION_PROGRESS_PERCENT = 30, 10
MIN_UNREPORTED_SOLVED_FRACTION = 0.99


def validate_flow_source(source: Measurable) -> None:
    """Raise `FibercloudError` unless `source` is a calibrated volume of known size."""
    if source.extent and source.extent[0] == 1:
        raise FibercloudError("A single image has no depth, and flow needs a z-stack.")
    if not (isinstance(source.geometry, Geometry) and all(source.geometry.spacing)):
        raise FibercloudError("The input is not calibrated: flow needs both the pixel size and the z step.")
    if not source.extent:
        raise FibercloudError("The file does not record the size of the field; use the stack, or its PLY or VTU.")


def compute_flow(source: Measurable | Measurement, request: MeasurementRequest) -> Job[FlowResult]:
    """Run the stages that the opened `source` still needs, with the settings in `request.flow`."""
    settings, device = request.flow or FlowSettings(), resolve_device(request.reconstruction.device)
    if settings.segmented:
        return (yield from _compute_segmented_flow(source, request, settings, device))
    if isinstance(source, Measurement):
        for other_settings in (request.input.calibration, request.reconstruction, request.measurement):
            other_settings.reject_non_default("device", reason="to a finished measurement; pass its `traced` fibers")
        return (yield from compute_measured_flow(source, settings, device))
    settings.validate_density(request.measurement.density)
    validate_flow_source(source)
    job = measure_source(source, request.reconstruction, request.measurement)
    measurement = yield from scale_progress(job, 0, MEASUREMENT_PROGRESS_PERCENT)
    flow_job = compute_measured_flow(measurement, settings, device)
    return (yield from scale_progress(flow_job, MEASUREMENT_PROGRESS_PERCENT, 100))


def _solve_sample(
    volume: SampleVolume, settings: FlowSettings, device: str
) -> Job[tuple[Performance, FlowField | None]]:
    transport = yield from solve_transport(volume, settings, device, with_field=True)
    thickness_um = len(volume.distance) * volume.voxel_size_um
    return compute_performance(transport, volume.population, thickness_um, settings), transport.field


def _compute_segmented_flow(
    source: Measurable | Measurement, request: MeasurementRequest, settings: FlowSettings, device: str
) -> Job[FlowResult]:
    if not isinstance(source, Stack):
        raise FibercloudError("segmented applies to a volume of voxels, not to a cloud or to center lines.")
    validate_flow_source(source)
    reason = "to a segmented volume, whose fibers are not traced"
    settings.reject_non_default(*FlowSettings.model_fields.keys() - GENERATED_WEB_FIELDS, reason=reason)
    for other_settings in (request.reconstruction, request.measurement):
        other_settings.reject_non_default("device", reason=reason)
    volume = yield from scale_progress(load_segmented_volume(source, settings.voxel), 0, VOXELIZATION_PROGRESS_PERCENT)
    job = _solve_sample(volume, settings, device)
    sample, field = yield from scale_progress(job, VOXELIZATION_PROGRESS_PERCENT, 100)
    diagnostics = [*source.diagnostics, *diagnose_performance(sample, "segmented volume", settings)]
    if field:
        diameter_um = volume.population.mean_diameter_um
        diagnostics.append(create_diagnostic(DiagnosticCode.EQUIVALENT_DIAMETER_USED, diameter_um=diameter_um))
    diagnostics.append(create_diagnostic(DiagnosticCode.FLOW_NOT_VALIDATED))
    return FlowResult(sample, None, field, None, settings, None, {"source": source.name}, tuple(diagnostics))


def generate_web(
    population: FiberPopulation, settings: FlowSettings, density: float | None, slab_thickness_um: float, device: str
) -> Job[tuple[Performance, list[Diagnostic]]]:
    """Return the performance of webs generated from `population`, and its diagnostics."""
    web, size_um = yield from solve_generated_webs(population, settings, density, slab_thickness_um, device)
    description = create_diagnostic(
        DiagnosticCode.WEBS_GENERATED,
        web_count=settings.webs,
        fiber_count=len(population.length_um),
        diameter_scale=settings.diameter_scale,
        side_um=size_um[1],
        thickness_um=size_um[0],
    )
    return web, [description, *diagnose_performance(web, "generated web", settings)]


def compute_measured_flow(measurement: Measurement, settings: FlowSettings, device: str) -> Job[FlowResult]:
    """Solve the slab of `measurement` and, if `settings` ask for them, webs generated from its fibers."""
    settings.validate_density(measurement.settings.density)
    validate_flow_source(measurement.fibers)
    if measurement.quality.verdict == Verdict.INVALID:
        reasons = " ".join(str(reason) for reason in measurement.quality.reasons if reason.verdict == Verdict.INVALID)
        raise FibercloudError(f"The measurement is invalid, so no flow is computed. {reasons}")
    if "solidity" not in measurement.values:
        raise FibercloudError(f"No flow is computed, because {measurement.get_missing_reason('solidity')}.")
    total = 100 * (1 + settings.needs_generated_web)
    job = voxelize_slab(measurement, settings.voxel)
    volume, solved_fraction = yield from scale_progress(job, 0, VOXELIZATION_PROGRESS_PERCENT, total)
    sample_job = _solve_sample(volume, settings, device)
    sample, field = yield from scale_progress(sample_job, VOXELIZATION_PROGRESS_PERCENT, 100, total)
    diagnostics, web = diagnose_performance(sample, "imaged slab", settings), None
    if solved_fraction < MIN_UNREPORTED_SOLVED_FRACTION:
        diagnostics.append(create_diagnostic(DiagnosticCode.FLOW_BOX_CROPPED, solved_fraction=solved_fraction))
    if settings.needs_generated_web:
        thickness_um = sample.values["sample_thickness_um"]
        web_job = generate_web(volume.population, settings, measurement.settings.density, thickness_um, device)
        web, web_diagnostics = yield from scale_progress(web_job, 100, total, total)
        diagnostics += web_diagnostics
    if {"diameter_mean", "solidity"} & set(measurement.upper_bounds):  # unresolved fibers leave each figure open
        for performance in filter(None, (sample, web)):
            performance.mark_approximate()
    diagnostics += [create_diagnostic(DiagnosticCode.FLOW_NOT_VALIDATED), *measurement.all_diagnostics]
    provenance = measurement.fibers.provenance
    return FlowResult(
        sample, web, field, volume.population, settings, measurement.quality, provenance, tuple(diagnostics)
    )
