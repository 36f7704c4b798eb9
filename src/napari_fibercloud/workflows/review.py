"""Reads a stack on behalf of a review: shows one fiber in it, and fits the lines that the user draws."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from ..core.cloud import YX_COLUMNS, Z_COLUMN, ZYX_COLUMNS
from ..core.errors import FibercloudError
from ..core.fibers import RADIUS_COLUMN, SUPPORT_COLUMN, Fibers
from ..core.field_box import compute_field_box
from ..core.jobs import Job, Progress
from ..core.micrograph import create_micrograph
from ..core.settings import CalibrationSettings, ReconstructionSettings
from ..core.stack import Stack
from ..io.image_references import create_image_reference
from ..measurement.cross_sections.sampling import (
    STRETCH_LENGTH_PX,
    SliceSource,
    compute_uniform_columns,
    create_stretches,
    sample_sections,
)
from ..measurement.cross_sections.widths import compute_mean_radii, get_binning
from ..network.cross_section_network import SLICE_OFFSETS
from ..preprocessing.stack_statistics import to_gray
from ..tracing.editing import add_fiber, extend_fiber
from ..tracing.guided_search import interpolate_clicks, search_lines
from ..tracing.lines import SAMPLE_STEP_PX, clip_line, compute_arc_lengths, resample_line
from .cross_sections import PolylineFit, create_corrected_source, fit_polyline
from .fusion import fuse_corrected_slices
from .preparation import PreparedStack, prepare_stack

MAX_CACHED_SLICE_BYTES = 250_000_000
CORRECTION_SETTING_NAMES = ("check", "align", "level", "clean")
MIN_SEARCH_RADIUS_PX = 30  # in working pixels
SEARCH_RADIUS_FACTOR = 1.5  # times the radius of the thickest traced fiber
FITTED_CANDIDATE_COUNT = 3


@dataclass(frozen=True, eq=False)
class ReviewImages:
    """A stack in the slice order of its fibers. `source` has its slices corrected as they were for tracing."""

    stack: Stack
    prepared: PreparedStack
    source: SliceSource


@dataclass(frozen=True, eq=False)
class FiberView:
    """The images of one position on a fiber. Lengths are in the stack's pixels and slices."""

    sample: np.ndarray  # (5,): the row of the center line
    slice_z: float  # of `slice_image`
    slice_image: np.ndarray  # (y, x): the whole slice in which that position is in focus
    section_image: np.ndarray  # (z, lateral): evenly spaced and centered on the axis; NaN outside the stack
    section_half_width: float


def prepare_review_images(stack: Stack, fibers: Fibers) -> Job[ReviewImages]:
    """Estimate the corrections of `stack` again, with the settings and the binning that `fibers` record."""
    if fibers.extent != stack.extent:
        raise FibercloudError(f"{stack.name} has extent {stack.extent}, but the fibers were traced in {fibers.extent}.")
    stack = stack.with_calibration(CalibrationSettings(flip_z=stack.geometry.flipped != fibers.geometry.flipped))
    recorded_values, (binning, z_binning) = fibers.provenance.get("settings", {}), get_binning(fibers)
    values = {name: recorded_values[name] for name in CORRECTION_SETTING_NAMES if name in recorded_values}
    settings = ReconstructionSettings(binning=binning, z_binning=z_binning, **values)
    prepared = yield from prepare_stack(stack, settings, "cpu", None)
    source = create_corrected_source(prepared)
    cached_count = MAX_CACHED_SLICE_BYTES // (np.float32().nbytes * math.prod(stack.shape[1:]))
    return ReviewImages(stack, prepared, source._replace(read_slice=lru_cache(cached_count)(source.read_slice)))


def attach_review_images(fibers: Fibers, images: ReviewImages) -> Job[Fibers]:
    """Return `fibers` with the location of `images`, and with their micrograph if `fibers` has none."""
    if (micrograph := fibers.micrograph) is None:
        micrograph = create_micrograph(to_gray((yield from fuse_corrected_slices(images.prepared.corrector))))
    project = replace(fibers.project, images=create_image_reference(images.stack))
    return replace(fibers, micrograph=micrograph, project=project)


def render_fiber_view(source: SliceSource, line: np.ndarray, sample_index: int) -> Job[FiberView]:
    """Return the slice and the mean cross-section of one stretch of `line` (k, 5), around `sample_index`."""
    half_count = round(STRETCH_LENGTH_PX / SAMPLE_STEP_PX / 2)
    stretch = line[max(sample_index - half_count, 0) : sample_index + half_count + 1]
    sections = yield from sample_sections(source, create_stretches([stretch]), compute_uniform_columns)
    rows = np.where(sections.row_mask[0, :, None], sections.images[0], np.nan)
    offsets = np.arange(SLICE_OFFSETS[0], SLICE_OFFSETS[-1] + 1)
    section_image = rows[np.abs(offsets[:, None] - SLICE_OFFSETS).argmin(axis=1)]
    half_width = sections.column_x[0, -1]
    slice_index = int(np.abs(source.z_positions - line[sample_index, Z_COLUMN]).argmin())
    slice_z, slice_image = float(source.z_positions[slice_index]), source.read_slice(slice_index)
    return FiberView(line[sample_index], slice_z, slice_image, section_image, float(half_width))


def _clip_to_field(fibers: Fibers, line: np.ndarray) -> np.ndarray:
    """Return the longest piece of `line` (k, 3 or more) that lies in the field."""
    box = compute_field_box(fibers.extent)
    if not (pieces := [line] if box is None else clip_line(line, *box)):
        raise FibercloudError("The clicked line lies outside the field.")
    return max(pieces, key=len)


def _compute_fit_rank(fit: PolylineFit) -> float:
    """Return the summed precision of the accepted cross-sections, which is 0 if there are none."""
    return float(np.sum(1 / np.hypot(fit.fits["random_error"], fit.fits["systematic_error"])))


def _fit_clicks(fibers: Fibers, source: SliceSource, clicks_yx: np.ndarray) -> Job[tuple[np.ndarray, np.ndarray]]:
    """Return the center line (k, 5) of the fiber along `clicks_yx` (n, 2), and its accepted section fits."""
    path = _clip_to_field(fibers, np.pad(interpolate_clicks(clicks_yx, source.binning), ((0, 0), (1, 0))))
    max_radius = max(
        MIN_SEARCH_RADIUS_PX * source.binning, SEARCH_RADIUS_FACTOR * compute_mean_radii(fibers).max(initial=0)
    )
    binning_zy = source.z_binning, source.binning
    candidates = yield from search_lines(
        source.read_slice, source.z_positions, binning_zy, path[:, YX_COLUMNS], max_radius
    )
    fits = []
    for _, candidate in candidates[:FITTED_CANDIDATE_COUNT]:
        fits.append(fit_polyline(source, candidate[:, ZYX_COLUMNS], candidate[0, RADIUS_COLUMN], fibers.geometry))
        yield Progress(len(fits), FITTED_CANDIDATE_COUNT)
    best_fit = max(fits, key=_compute_fit_rank)
    support = fibers.samples[:, SUPPORT_COLUMN]
    typical_support = np.median(support[support > 0]) if support.any() else 1.0  # leaves the slab's depth unchanged
    line = np.column_stack([best_fit.line, np.full(len(best_fit.line), typical_support)])
    return _clip_to_field(fibers, resample_line(line, SAMPLE_STEP_PX * source.binning)), best_fit.fits


def add_clicked_fiber(fibers: Fibers, source: SliceSource, clicks_yx: np.ndarray) -> Job[Fibers]:
    """Return `fibers` with a new last fiber along `clicks_yx` (n, 2). Its depth and diameter are fitted in `source`."""
    return add_fiber(fibers, *(yield from _fit_clicks(fibers, source, clicks_yx)))


def extend_clicked_fiber(fibers: Fibers, source: SliceSource, fiber_id: int, clicks_yx: np.ndarray) -> Job[Fibers]:
    """Return `fibers` with `fiber_id` continued through `clicks_yx` (n, 2), from the end nearest to the first."""
    line = fibers.lines[fiber_id]
    end = min(line[0], line[-1], key=lambda sample: np.hypot(*(sample[YX_COLUMNS] - clicks_yx[0])))
    extension, fits = yield from _fit_clicks(fibers, source, np.vstack([end[YX_COLUMNS], clicks_yx]))
    if not len(fits):  # the traced end is a better estimate than the search alone
        extension[:, [Z_COLUMN, RADIUS_COLUMN]] = end[[Z_COLUMN, RADIUS_COLUMN]]
    is_beyond_end = compute_arc_lengths(extension) > 0
    return extend_fiber(fibers, fiber_id, extension[is_beyond_end] if is_beyond_end.sum() > 1 else extension, fits)
