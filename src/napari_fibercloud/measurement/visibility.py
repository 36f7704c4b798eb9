"""The depth range in which fibers are reliably visible, which depends on the imaging and on the objective's side."""

from dataclasses import replace
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from ..core.cloud import Z_COLUMN
from ..core.diagnostics import DiagnosticCode
from ..core.fibers import Fibers
from ..core.measurement import Measurement
from ..core.settings import MeasurementSettings
from .field import Field
from .segments import Segments, compute_weighted_quantiles

# These are about edges that come into focus. A section shows every fiber that it cuts.
WIDEFIELD_DIAGNOSTIC_CODES = (DiagnosticCode.DEPTHS_ARE_BOUNDS, DiagnosticCode.SAMPLE_EXCEEDS_STACK)

# Empirical values. benchmarks/measuring.py and benchmarks/imaging_modes.py measure their effect.
MIN_SECTIONED_PROBABILITY = 0.2  # the model's mean over the points, between those of widefield and sectioned stacks
# Fibers that lie beyond an end of the stack are traced within this distance of it, in working slices.
END_MARGIN_SLICES = 1.0
# Coverage is the summed projected area of the fibers above a depth, divided by the field area.
MAX_COVERAGE = 1.75
COVERAGE_WINDOW = 0.2  # over which the edge quality is averaged
MIN_OCCLUDED_COVERAGE = 0.02  # fewer faint fibers at the far face do not indicate occlusion
# (coverages, required fractions of the best quality above): stricter where more fibers can be lost undetected
MIN_QUALITY_BY_COVERAGE = (0.5, 1.1), (0.68, 0.8)
WEB_FACE_QUANTILES = [0.005, 0.995]  # of the length-weighted depth
UNCALIBRATED_RADIUS_SLICES = 0.5
# Detection of the objective's side
MIN_SIDE_Z_SCORE = 2.5
MIN_OPEN_WEB_SIDE_Z_SCORE = 4.0  # in an open web, contrast against other fibers can outweigh occlusion
CELL_SIZE_DIAMETERS = 0.25
EDGE_OFFSET_RADII = 0.8  # distance from the axis at which occlusion is sampled
MIN_OCCLUDER_DISTANCE_SLICES = 2
ACROSS_SAMPLE_COUNT = 6  # per segment, for rasterizing its body
ALONG_OFFSET_LENGTHS = 0.25  # each segment is sampled this far before and after its midpoint


class Slab(NamedTuple):
    """The z ranges of the web and of its reliably visible part, in slices in stack order."""

    objective_side: Literal["first", "last"]
    is_side_known: bool  # False if the side is assumed
    web_range: tuple[float, float]  # the outer surfaces of all traced fibers
    reliable_range: tuple[float, float]
    is_far_face_visible: bool
    is_near_face_visible: bool
    is_truncated: bool  # whether occlusion ends the reliable range before the web's far face
    has_objective_side: bool  # False where no fiber hides another, unless the side was stated


SINGLE_IMAGE_SLAB = Slab("first", False, (0, 0), (-0.5, 0.5), True, True, False, False)


def is_sectioned(fibers: Fibers, settings: MeasurementSettings) -> bool:
    """Return whether `fibers` are from a confocal, light-sheet or CT volume, as stated or as the model estimates."""
    is_recognized = fibers.provenance.get("sectioned_probability", 0) >= MIN_SECTIONED_PROBABILITY
    return not fibers.is_single_image and (
        is_recognized if settings.imaging == "auto" else settings.imaging == "sectioned"
    )


def record_imaging(result: Measurement) -> None:
    """Report a single image or a recognized sectioned volume, and drop the diagnostics that do not apply to it."""
    fibers = result.fibers
    if fibers.is_single_image:
        result.add_diagnostic(DiagnosticCode.SINGLE_IMAGE_MEASURED)
    elif is_sectioned(fibers, result.settings):
        if result.settings.imaging == "auto":
            result.add_diagnostic(DiagnosticCode.SECTIONED_VOLUME_RECOGNIZED)
        diagnostics = tuple(entry for entry in fibers.diagnostics if entry.code not in WIDEFIELD_DIAGNOSTIC_CODES)
        result.fibers = replace(fibers, diagnostics=diagnostics)


def score_objective_side(segments: Segments) -> float:
    """Return a z-score that is positive if fibers are fainter behind earlier slices than behind later ones."""
    cell_size = max(
        CELL_SIZE_DIAMETERS * float(np.median(segments.diameter)), float(np.median(segments.projected_length)) / 2
    )
    across = segments.vector[:, :0:-1] * [1, -1] * (segments.diameter / 2 / segments.projected_length)[:, None]

    def compute_cell_keys(lateral_offset: float, along_offset: float) -> np.ndarray:
        positions = segments.midpoint[:, 1:] + lateral_offset * across + along_offset * segments.vector[:, 1:]
        return np.floor(positions / cell_size).astype(np.int64) @ [1 << 32, 1]

    lateral_offsets = np.linspace(-EDGE_OFFSET_RADII, EDGE_OFFSET_RADII, ACROSS_SAMPLE_COUNT)
    along_offsets = -ALONG_OFFSET_LENGTHS, ALONG_OFFSET_LENGTHS
    body_keys = [compute_cell_keys(*offsets) for offsets in product(lateral_offsets, along_offsets)]
    keys = np.unique(np.concatenate([np.unique(cell_keys) for cell_keys in body_keys]))
    min_z, max_z = np.full(len(keys), np.inf), np.full(len(keys), -np.inf)
    for cell_indices in map(keys.searchsorted, body_keys):
        np.minimum.at(min_z, cell_indices, segments.z_slices)
        np.maximum.at(max_z, cell_indices, segments.z_slices)
    edge_keys = np.stack([compute_cell_keys(offset, ALONG_OFFSET_LENGTHS) for offset in lateral_offsets[[0, -1]]])
    edge_cells = np.searchsorted(keys, edge_keys).clip(max=len(keys) - 1)
    behind_earlier = min_z[edge_cells] < segments.z_slices - MIN_OCCLUDER_DISTANCE_SLICES
    behind_later = max_z[edge_cells] > segments.z_slices + MIN_OCCLUDER_DISTANCE_SLICES
    occlusion_balance = behind_earlier.mean(axis=0) - behind_later.mean(axis=0)
    # Each fiber is compared with itself where it passes others, and then with the others.
    counts = np.bincount(segments.fiber_index)
    mean_support, mean_z = (
        segments.accumulate_by_fiber(values) / counts for values in (segments.support, segments.z_slices)
    )
    crossing_votes = segments.accumulate_by_fiber(
        occlusion_balance * (mean_support[segments.fiber_index] - segments.support)
    )
    attenuation_votes = counts * (mean_z - segments.z_slices.mean()) * (segments.support.mean() - mean_support)
    return float(
        sum(votes.sum() / (np.linalg.norm(votes) + 1e-12) for votes in (crossing_votes, attenuation_votes)) / 2**0.5
    )


def _find_occlusion(
    fibers: Fibers, segments: Segments, field: Field | None, objective: str
) -> tuple[int, bool, float | None]:
    """Return the sign of z away from the objective, whether it is known, and the signed z at which occlusion starts."""
    side_score = score_objective_side(segments) if objective == "auto" else np.inf if objective == "first" else -np.inf
    sign = -1 if side_score < 0 else 1
    area = field.compute_areas(segments.z_slices) if field else np.inf
    limit = _find_visibility_limit(sign * segments.z_slices, segments, sign * fibers.untraced[:, Z_COLUMN], area)
    is_side_known = abs(side_score) >= (MIN_OPEN_WEB_SIDE_Z_SCORE if limit is None else MIN_SIDE_Z_SCORE)
    if limit is None and not is_side_known:  # the side has little effect, so assume the first slice
        sign = 1
    return sign, is_side_known, limit


def find_slab(fibers: Fibers, segments: Segments, field: Field | None, settings: MeasurementSettings) -> Slab:
    """Find the range from the face at the objective to where coverage is too high or edge support has faded.

    In a sectioned volume it is the whole web. Either way it excludes the ends of the stack, where fibers from beyond
    them accumulate. `field` is None if its size is unknown.
    """
    if fibers.is_single_image:
        return SINGLE_IMAGE_SLAB
    if has_occlusion := not is_sectioned(fibers, settings):
        sign, is_side_known, visibility_limit = _find_occlusion(fibers, segments, field, settings.objective)
    else:
        sign, is_side_known, visibility_limit = (
            -1 if settings.objective == "last" else 1,
            settings.objective != "auto",
            None,
        )
    z_step, _, pixel_size = fibers.geometry.spacing
    radius = (
        float(np.average(segments.thickness, weights=segments.length)) / 2 / z_step
        if z_step and pixel_size
        else UNCALIBRATED_RADIUS_SLICES
    )
    faces = np.add(
        compute_weighted_quantiles(sign * segments.z_slices, segments.length, WEB_FACE_QUANTILES), [-radius, radius]
    )
    stack_range = np.sort(sign * field.observed_slices[[0, -1]]) if field else np.array([-np.inf, np.inf])
    z_binning = fibers.provenance.get("bins", (1, 1, 1))[0]
    margin = (z_binning - 1) / 2 + END_MARGIN_SLICES * z_binning
    inner_range = stack_range + min(margin, np.ptp(stack_range) / 2) * np.array([1, -1])
    reliable_faces = faces if visibility_limit is None else np.array([faces[0], visibility_limit])
    web_range, reliable_range = (
        np.sort(sign * ends.clip(*limits)).tolist()
        for ends, limits in ((faces, stack_range), (reliable_faces, inner_range))
    )
    return Slab(
        "first" if sign > 0 else "last",
        is_side_known,
        (web_range[0], web_range[1]),
        (reliable_range[0], reliable_range[1]),
        is_far_face_visible=bool(faces[1] < inner_range[1] and visibility_limit is None),
        is_near_face_visible=bool(faces[0] > inner_range[0]),
        is_truncated=bool(reliable_faces[1] < min(faces[1], inner_range[1])),
        has_objective_side=has_occlusion or is_side_known,
    )


def _find_visibility_limit(
    depth: np.ndarray, segments: Segments, untraced: np.ndarray, area: np.ndarray | float
) -> float | None:
    """Return the `depth` beyond which fibers are occluded, or None.

    Edge support falls and untraced edges increase before fibers are lost, so both enter the quality measure.
    """
    order = np.argsort(depth)
    area_fractions, depth = (segments.diameter * segments.projected_length / area)[order], depth[order]
    coverage = area_fractions.cumsum()  # stays 0 where the area is unknown
    start = np.searchsorted(coverage, coverage - COVERAGE_WINDOW)
    counts = np.arange(len(depth)) + 1 - start
    cumulative_support = np.append(0, segments.support[order].cumsum())
    untraced_counts = np.searchsorted(np.sort(untraced), depth)
    quality = (cumulative_support[1:] - cumulative_support[start]) / (counts + untraced_counts - untraced_counts[start])
    best_quality = np.maximum.accumulate(quality * (coverage > COVERAGE_WINDOW))
    is_occluded = (quality < np.interp(coverage, *MIN_QUALITY_BY_COVERAGE) * best_quality) | (coverage > MAX_COVERAGE)
    is_occluded &= (coverage > 2 * COVERAGE_WINDOW) & (coverage < coverage[-1] - MIN_OCCLUDED_COVERAGE)
    return float(depth[is_occluded.argmax()]) if is_occluded.any() else None
