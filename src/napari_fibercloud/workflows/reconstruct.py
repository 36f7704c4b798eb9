"""Reconstructs a point cloud from a z-stack."""

import math
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np

from ..acquisition.clipping import check_clipping
from ..core.cloud import ATTRIBUTE_DTYPE, CONFIDENCE_COLUMN, Z_COLUMN, ZYX_COLUMNS, PointCloud
from ..core.diagnostics import Diagnostic, DiagnosticCode, create_diagnostic
from ..core.errors import FibercloudError
from ..core.jobs import Job, PointChunk, Progress, scale_progress
from ..core.settings import ReconstructionSettings
from ..core.stack import Stack
from ..depth import surface
from ..depth.edges import find_edges, upsample_edge_points
from ..depth.end_points import confirm_end_points
from ..depth.micrograph_fusion import MicrographFuser
from ..depth.point_attributes import unbin_points
from ..inference.detector import Detector, limit_model_device_request
from ..io.models import load_model
from ..measurement.cross_sections.sampling import SliceSource
from ..network.model import Model
from ..numerics.arrays import get_namespace
from ..numerics.devices import describe_device, get_cuda_install_hint, resolve_device
from ..preprocessing.registration.motion import Motion
from .aligned_stack import list_slice_motions
from .cross_sections import create_corrected_source, fit_cloud_sections
from .preparation import iter_prefetched_slices, prepare_stack

if TYPE_CHECKING:
    from .refocus import Refocuser

# Points that are sharpest in the first or last slice are reported once they exceed both empirical limits.
MAX_TRUNCATED_FRACTION = 0.015  # of the kept points
MAX_TRUNCATED_POINT_COUNT = 50


@dataclass(frozen=True)
class StackImageSource:
    """The inputs from which the all-in-focus image of a stack's reconstruction is rendered."""

    stack: Stack
    settings: ReconstructionSettings


type ImageSource = StackImageSource | Refocuser


@dataclass(frozen=True)
class ReconstructionResult:
    """A complete reconstruction."""

    cloud: PointCloud
    device_name: str
    bins: tuple[int, int, int]  # size (z, y, x) of a working voxel in input voxels: the scale of `PointChunk.logits`
    image_source: "StackImageSource | Refocuser"
    slice_source: SliceSource | None = None  # only with `keep_slices`
    slice_motions: tuple[Motion, ...] = ()  # of each evenly spaced slice; empty if the stack did not move


def build_provenance(source_name: str, settings: ReconstructionSettings, model_name: str | None) -> dict[str, Any]:
    """Return the record of software, input, settings and model that a cloud stores."""
    return {
        "software": f"napari-fibercloud {version('napari-fibercloud')}",
        "source": source_name,
        "settings": settings.model_dump(mode="json", exclude={"model"}),
        "model": model_name,
    }


def collect_device_diagnostics(requested_device: str) -> list[Diagnostic]:
    """Report a GPU that automatic device selection cannot use."""
    if requested_device == "auto" and (hint := get_cuda_install_hint()):
        return [create_diagnostic(DiagnosticCode.GPU_UNUSED, hint=hint)]
    return []


def reconstruct_stack(
    stack: Stack,
    settings: ReconstructionSettings,
    model: Model | None = None,
    *,
    with_micrograph: bool = False,
    keep_slices: bool = False,
) -> Job[ReconstructionResult]:
    """Reconstruct `stack`, yielding each `PointChunk` as it is found and `Progress` in slices.

    `model` is `settings.model`, if the caller has loaded it already. `with_micrograph` sets the cloud's `micrograph`.
    With `keep_slices`, the caller fits cross-sections: the result holds the corrected slices, and the cloud no fits.
    """
    if settings.method == "ensemble":
        raise FibercloudError(f"The ensemble method is for arrays of views, and {stack.name} was taken as a z-stack.")
    if settings.method == "auto":
        settings = settings.model_copy(update={"method": "midn"})
    model = (model or load_model(settings.model)) if settings.method == "midn" else None
    requested_device = limit_model_device_request(settings.device, model, math.prod(stack.shape))
    device = resolve_device(requested_device)
    if model and model.architecture.is_for_single_images:
        raise FibercloudError(f"{model.name} is a model for single images, and finds no depth.")
    detector = Detector(model, device) if model else None
    threshold = settings.threshold or (model.threshold if model else surface.DEFAULT_THRESHOLD)
    provenance = build_provenance(stack.name, settings, model.name if model else None)
    provenance["choices"] = {axis: index for axis, (index, _) in stack.choices.items()}
    empty_cloud = PointCloud(surface.EMPTY_DETECTIONS.candidates, stack.geometry, stack.extent, threshold, provenance)
    if detector and detector.point_head_weights:
        empty_cloud = replace(empty_cloud, attributes=np.empty(0, ATTRIBUTE_DTYPE))
    device_name, slice_count = describe_device(device), stack.shape[0]
    yield PointChunk(empty_cloud, device_name)

    prepared = yield from prepare_stack(stack, settings, device, detector)
    acquisition, corrector, valid_area = prepared.acquisition, prepared.corrector, prepared.valid_area
    statistics = corrector.statistics
    empty_cloud = replace(empty_cloud, provenance=provenance | {"bins": statistics.binning_zyx}, valid_area=valid_area)
    working_slices = corrector.iter_working_slices(iter_prefetched_slices(corrector.stack))
    fuser = MicrographFuser(statistics.binning)
    if with_micrograph:
        working_slices = fuser.iter_fused_slices(working_slices)
    working_slice_count = corrector.stack.uniform_slice_count // statistics.z_binning
    if detector:
        blocks = find_edges(working_slices, working_slice_count, detector, by_power=settings.depth_rule == "power")
        if detector.point_head_weights and statistics.binning > 1:
            blocks = confirm_end_points(blocks, working_slice_count, threshold)
    else:
        blocks = surface.find_surface(working_slices, working_slice_count)
    upsample_points = upsample_edge_points if detector else surface.upsample_surface_points

    chunks = [empty_cloud]
    done_count = kept_count = truncated_count = 0
    skipped_count = round(acquisition.first_z / statistics.z_binning)  # the logits start at the source's first slice
    for detections in () if acquisition.is_focus_constant else blocks:
        done_count += detections.slice_count
        kept_count += int((detections.candidates[:, CONFIDENCE_COLUMN] >= threshold).sum())
        truncated_count += int((detections.boundary_confidences >= threshold).sum())
        if detections.attributes is None:
            candidates, attributes = upsample_points(detections.candidates, statistics.binning), None
        else:
            candidates, attributes = unbin_points(detections.candidates, detections.attributes, statistics.binning)
        candidates[:, ZYX_COLUMNS] = corrector.to_stack_indices(candidates[:, ZYX_COLUMNS])
        candidates[:, Z_COLUMN] += acquisition.first_z
        chunk, logits = replace(empty_cloud, candidates=candidates, attributes=attributes), detections.logits
        chunks.append(
            chunk.select_candidates(valid_area.contains_points(candidates[:, ZYX_COLUMNS])) if valid_area else chunk
        )
        if skipped_count and len(logits):
            logits, skipped_count = [*[get_namespace(logits[0]).zeros_like(logits[0])] * skipped_count, *logits], 0
        yield PointChunk(chunks[-1], device_name, logits)
        yield Progress(done_count * (slice_count - 1) // working_slice_count, slice_count)

    cloud = replace(PointCloud.from_chunks(chunks), micrograph=fuser.to_micrograph())
    diagnostics = (
        *stack.diagnostics,
        *acquisition.diagnostics,
        *corrector.collect_diagnostics(),
        *(() if acquisition.is_focus_constant else _collect_coverage_diagnostics(kept_count, truncated_count)),
        *(check_clipping(acquisition, cloud, statistics.binning) if detector else ()),
        *_collect_depth_bound_diagnostics(cloud),
        *collect_device_diagnostics(requested_device),
    )
    cloud = replace(cloud, diagnostics=diagnostics, provenance={**cloud.provenance, **_describe_sectioning(cloud)})
    slice_source = create_corrected_source(prepared)
    if not keep_slices:
        fitting_job = fit_cloud_sections(slice_source, cloud)
        cloud = yield from scale_progress(fitting_job, slice_count - 1, slice_count - 1, slice_count)
    yield PointChunk(cloud.select_candidates(slice(0)), device_name)
    yield Progress(slice_count, slice_count)
    image_source = StackImageSource(stack, settings)
    return ReconstructionResult(
        cloud,
        device_name,
        statistics.binning_zyx,
        image_source,
        slice_source if keep_slices else None,
        list_slice_motions(prepared, stack.uniform_slice_count),
    )


def _describe_sectioning(cloud: PointCloud) -> dict[str, float]:
    """Return the provenance entry of the probability that the slices are sections, if the model predicts one."""
    if cloud.attributes is None or not len(cloud):
        return {}
    return {"sectioned_probability": round(float(cloud.attributes["sectioned"][cloud.threshold_mask].mean()), 3)}


def _collect_depth_bound_diagnostics(cloud: PointCloud) -> list[Diagnostic]:
    """Report the fraction of the points that lie in or beside an end slice."""
    bound_count = 0 if cloud.attributes is None else int(cloud.attributes["is_depth_bound"][cloud.threshold_mask].sum())
    if bound_count > max(MAX_TRUNCATED_FRACTION * len(cloud), MAX_TRUNCATED_POINT_COUNT):
        return [create_diagnostic(DiagnosticCode.DEPTHS_ARE_BOUNDS, bound_fraction=bound_count / len(cloud))]
    return []


def _collect_coverage_diagnostics(kept_count: int, truncated_count: int) -> list[Diagnostic]:
    """Report a sample that extends past the stack's z range, or that is nowhere in focus."""
    diagnostics = []
    if truncated_count > max(MAX_TRUNCATED_FRACTION * kept_count, MAX_TRUNCATED_POINT_COUNT):
        excluded_fraction = truncated_count / (truncated_count + kept_count)
        diagnostics.append(create_diagnostic(DiagnosticCode.SAMPLE_EXCEEDS_STACK, excluded_fraction=excluded_fraction))
    if not kept_count:
        diagnostics.append(create_diagnostic(DiagnosticCode.NOTHING_IN_FOCUS))
    return diagnostics
