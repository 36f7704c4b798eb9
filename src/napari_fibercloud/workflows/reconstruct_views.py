"""Reconstructs a colored point cloud from an array of views."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..core.cloud import CONFIDENCE_COLUMN, ZYX_COLUMNS, PointCloud
from ..core.diagnostics import DiagnosticCode, create_diagnostic
from ..core.errors import FibercloudError
from ..core.geometry import ViewGeometry
from ..core.jobs import Job, PointChunk, Progress, scale_progress
from ..core.settings import MIN_CANDIDATE_CONFIDENCE, ReconstructionSettings, RefocusSettings
from ..core.stack import Stack
from ..core.views import ViewGrid
from ..io.models import load_model
from ..lightfield import surfaces
from ..lightfield.photons import compute_otsu_mask
from ..network.model import Model
from ..numerics.devices import describe_device
from .reconstruct import ReconstructionResult, build_provenance, reconstruct_stack
from .refocus import Refocuser, load_views, resolve_view_device

if TYPE_CHECKING:  # ensembles need torch, so they are imported on use
    from ..io.ensembles import EnsembleMetadata

LOADING_PROGRESS_PERCENT = 40  # the approximate fraction of the run time that loading takes
EMPTY_CANDIDATES = np.empty((0, 7), np.float32)

# Pairs of the fraction done and new candidates (n, 7): plane, y, x, confidence, red, green, blue.
type CandidateStream = Iterator[tuple[float, np.ndarray]]


@dataclass(frozen=True)
class _Method:
    """A resolved `ReconstructionSettings.method`, with the model that it needs."""

    name: str
    ensemble_metadata: "EnsembleMetadata | None"
    midn_model: Model | None


def load_and_reconstruct_views(
    grid: ViewGrid, refocus_settings: RefocusSettings, settings: ReconstructionSettings
) -> Job[ReconstructionResult]:
    """Load the views of `grid`, then continue as `reconstruct_views`."""
    device_name = describe_device(resolve_view_device(settings.device))
    method = _resolve_method(grid, settings)  # rejects an unsuitable model before the views are read
    yield PointChunk(PointCloud(EMPTY_CANDIDATES, ViewGeometry()), device_name)
    loading_job = load_views(grid, refocus_settings, settings.device)
    refocuser = yield from scale_progress(loading_job, 0, LOADING_PROGRESS_PERCENT)
    return (yield from _reconstruct_with_method(refocuser, settings, method))


def reconstruct_views(refocuser: Refocuser, settings: ReconstructionSettings) -> Job[ReconstructionResult]:
    """Reconstruct loaded views, yielding each `PointChunk` as it is found and `Progress` in percent."""
    return (yield from _reconstruct_with_method(refocuser, settings, _resolve_method(refocuser.grid, settings)))


def _resolve_method(grid: ViewGrid, settings: ReconstructionSettings) -> _Method:
    name = settings.method
    if name == "auto" and settings.model:
        from ..io.ensembles import is_ensemble

        name = "ensemble" if is_ensemble(settings.model) else "midn"
    elif name == "auto":
        name = "surface"
    if name != "midn":  # stack corrections never run here, so disabling one is accepted
        allowed_names = ("method", "model", "device", "threshold", "check", "align", "level", "clean")
        settings.reject_non_default(*allowed_names, reason=f"to an array's {name} method")
    return _Method(
        name,
        _load_matching_metadata(grid, settings.model) if name == "ensemble" else None,
        load_model(settings.model) if name == "midn" else None,
    )


def _load_matching_metadata(grid: ViewGrid, model_path: Path | None) -> "EnsembleMetadata":
    """Load an ensemble's metadata, and require that it was trained on views of the size of `grid`'s."""
    from ..io.ensembles import load_ensemble_metadata

    if model_path is None:
        raise FibercloudError("The ensemble method needs a model; train one on these views first.")
    metadata = load_ensemble_metadata(model_path)
    if metadata.view_shape != grid.shape[1:]:
        raise FibercloudError(
            f"{model_path} was trained on views of {metadata.view_shape[0]} x {metadata.view_shape[1]} pixels, "
            f"and those of {grid.name} are {grid.shape[1]} x {grid.shape[2]}."
        )
    return metadata


def _reconstruct_with_method(
    refocuser: Refocuser, settings: ReconstructionSettings, method: _Method
) -> Job[ReconstructionResult]:
    grid, planes, otsu = refocuser.grid, refocuser.planes, refocuser.settings.otsu
    model_name: str | None
    if (metadata := method.ensemble_metadata) and settings.model:
        from ..lightfield import ensemble

        stream = _iter_ensemble_points(refocuser, metadata, settings.model)
        footprint, default_threshold = planes.binning * metadata.binning, ensemble.DEFAULT_THRESHOLD
        model_name = f"{settings.model.name} (targets from {metadata.targets})"
    elif model := method.midn_model:
        stream = _iter_midn_points(refocuser, settings, model)
        footprint, default_threshold, model_name = planes.binning, model.threshold, model.name
    else:
        stream = iter_agreement_points(refocuser)
        footprint, default_threshold, model_name = planes.geometry.footprint, surfaces.DEFAULT_THRESHOLD, None
    provenance = build_provenance(grid.name, settings.model_copy(update={"method": method.name}), model_name)
    provenance |= {"rig": grid.rig.model_dump(), "refocusing": refocuser.settings.model_dump()}
    geometry, threshold = replace(planes.geometry, footprint=footprint), settings.threshold or default_threshold
    empty_cloud = PointCloud(EMPTY_CANDIDATES, geometry, refocuser.extent, threshold, provenance)
    device_name = describe_device(resolve_view_device(settings.device))

    # Otsu's threshold is computed once, over the whole refocused stack.
    foreground_mask = None if otsu == "off" else compute_otsu_mask(refocuser.gray_planes(), otsu)
    chunks = []
    for done_fraction, candidates in stream:
        if foreground_mask is not None:
            binned_zyx = (candidates[:, ZYX_COLUMNS] + 0.5) / [1, planes.binning, planes.binning] - 0.5
            candidates = candidates[foreground_mask[_find_nearest_voxels(binned_zyx, foreground_mask.shape)]]
        chunks.append(replace(empty_cloud, candidates=candidates))
        yield PointChunk(chunks[-1], device_name)
        yield Progress(LOADING_PROGRESS_PERCENT + int((99 - LOADING_PROGRESS_PERCENT) * done_fraction), 100)

    diagnostics = list(refocuser.diagnostics)
    if not any(map(len, chunks)):
        diagnostics.append(create_diagnostic(DiagnosticCode.NO_VIEW_CONSENSUS))
    chunks.append(replace(empty_cloud, diagnostics=tuple(diagnostics)))
    yield PointChunk(chunks[-1], device_name)
    yield Progress(100, 100)
    return ReconstructionResult(PointCloud.from_chunks(chunks), device_name, (1, 1, 1), refocuser)


def iter_agreement_points(refocuser: Refocuser) -> CandidateStream:
    """Find surfaces where the views agree (the default method), in bands of rows."""
    statistics, planes, directions = refocuser.statistics, refocuser.planes, refocuser.grid.directions
    light_field = statistics.light_field.bin_views(statistics.binning)
    backdrop = None if refocuser.settings.keep_backdrop else statistics.backdrop
    blur_px = 2 * directions.pixels_per_lens if directions else 1
    for band in surfaces.find_surfaces(light_field, planes.disparities / statistics.binning, backdrop, blur_px):
        zyx = _list_surface_points(planes.to_plane_index(band.disparity * statistics.binning), band.rows.start)
        colors = band.color.reshape(len(band.color), -1).T
        candidates = _build_candidates(refocuser, zyx, planes.geometry.footprint, band.confidence.ravel(), colors)
        yield band.rows.stop / light_field.size[0], candidates


def _iter_ensemble_points(refocuser: Refocuser, metadata: "EnsembleMetadata", model_path: Path) -> CandidateStream:
    from ..io.ensembles import iter_ensemble_members
    from ..lightfield import ensemble

    images, device = refocuser.all_planes(), refocuser.statistics.light_field.views.device
    inputs = ensemble.preprocess_planes(refocuser.gray(images), metadata.binning, metadata.otsu).to(device)
    if inputs.shape[1:] != metadata.input_shape:
        raise FibercloudError(
            f"{model_path} takes planes of {metadata.input_shape[0]} x {metadata.input_shape[1]} pixels, "
            f"and this number of views fits in memory only at {inputs.shape[1]} x {inputs.shape[2]}."
        )
    focus_masks = ensemble.predict_focus_masks(iter_ensemble_members(model_path, metadata), inputs)
    plane_indices, confidence = (tensor.cpu().numpy() for tensor in ensemble.find_best_planes(focus_masks))
    zyx = _list_surface_points(plane_indices)
    colors = _sample_colors(images, (zyx + 0.5) * [1, metadata.binning, metadata.binning] - 0.5)
    yield 1, _build_candidates(refocuser, zyx, refocuser.planes.binning * metadata.binning, confidence.ravel(), colors)


def _iter_midn_points(refocuser: Refocuser, settings: ReconstructionSettings, model: Model) -> CandidateStream:
    """Reconstruct the refocused planes as a z-stack, without stack corrections."""
    images = refocuser.all_planes()
    stack = Stack.from_array(refocuser.gray(images), refocuser.grid.name)
    stack_settings = settings.model_copy(
        update={"method": "midn", "check": False, "align": False, "level": False, "clean": False}
    )
    candidates = EMPTY_CANDIDATES
    for event in reconstruct_stack(stack, stack_settings, model):
        if isinstance(event, PointChunk):
            zyx, confidence = event.points.candidates[:, ZYX_COLUMNS], event.points.candidates[:, CONFIDENCE_COLUMN]
            colors = _sample_colors(images, zyx)
            candidates = _build_candidates(refocuser, zyx, refocuser.planes.binning, confidence, colors)
        elif isinstance(event, Progress):
            yield event.done / event.total, candidates
            candidates = EMPTY_CANDIDATES


def _build_candidates(
    refocuser: Refocuser, zyx: np.ndarray, binning: int, confidence: np.ndarray, colors: np.ndarray
) -> np.ndarray:
    """Convert points (n, 3) on pixels binned by `binning` to candidates (n, 7) on the center view's pixels."""
    rgb = np.broadcast_to((colors * (255 / refocuser.white_level)).clip(0, 255).round(), (len(zyx), 3))
    candidates = np.column_stack([zyx[:, 0], (zyx[:, 1:] + 0.5) * binning - 0.5, confidence, rgb])
    return candidates[confidence >= MIN_CANDIDATE_CONFIDENCE].astype(np.float32)


def _list_surface_points(plane_indices: np.ndarray, first_row: int = 0) -> np.ndarray:
    """Convert a map (y, x) of plane indices, whose top row is `first_row`, to points (n, 3): plane, y, x."""
    rows, columns = np.indices(plane_indices.shape)
    return np.column_stack([plane_indices.ravel(), rows.ravel() + first_row, columns.ravel()])


def _find_nearest_voxels(zyx: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """Return the index arrays of the voxels nearest to `zyx` (n, 3), clipped to the first three axes of `shape`."""
    return tuple(np.clip(np.rint(zyx).astype(int), 0, np.subtract(shape[:3], 1)).T)


def _sample_colors(images: np.ndarray, zyx: np.ndarray) -> np.ndarray:
    """Return the values (n, channel) of `images` (plane, y, x[, 3]) nearest to `zyx`."""
    return images.reshape(*images.shape[:3], -1)[_find_nearest_voxels(zyx, images.shape)]
