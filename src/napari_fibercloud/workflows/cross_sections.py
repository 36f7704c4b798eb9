"""Fits cross-sections in a stack: along traced fibers, around the points of a cloud, or along one polyline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.cloud import YX_COLUMNS, Z_COLUMN, PointCloud
from ..core.errors import FibercloudError
from ..core.fibers import RADIUS_COLUMN, Fibers
from ..core.geometry import Geometry
from ..core.jobs import Job, run_job
from ..core.section_fits import create_section_fits
from ..core.stack import Stack
from ..io.section_model import load_section_weights
from ..measurement.cross_sections.fitting import FittedSections, fit_sections
from ..measurement.cross_sections.point_stretches import select_point_stretches
from ..measurement.cross_sections.sampling import (
    STRETCH_LENGTH_PX,
    SliceSource,
    compute_uniform_columns,
    create_stretches,
    sample_sections,
)
from ..network.cross_section_network import SLICE_OFFSETS
from ..numerics.arrays import to_numpy
from ..preprocessing.stack_statistics import to_gray
from ..tracing.lines import SAMPLE_STEP_PX, compute_arc_lengths, compute_edge_positions, resample_line
from .preparation import PreparedStack

POLYLINE_ITERATION_COUNT = 4  # each resamples the stack around the previous fit
MAX_POLYLINE_STRETCH_COUNT = 200


@dataclass(frozen=True, eq=False)
class PolylineFit:
    """The fiber along a polyline. Lengths are in the stack's pixels and slices.

    Attributes
    ----------
    is_fiber : bool
        Whether any cross-section was accepted. If not, `line` is the input and the errors are infinite.
    line : ndarray, shape (k, 4)
        The fitted center line, as slice, row, column and radius.
    depth, lateral_offset : float
        The mean slice of `line`, and its mean distance from the input, positive to the right of the polyline's
        direction in an image whose rows run downward.
    diameter, diameter_error : float
        The mean width and its standard error, which includes the systematic part.
    image : ndarray, shape (rows, columns)
        The mean cross-section around `line`, in the source's intensities. Rows outside the stack are NaN.
    row_z, column_x : ndarray
        The offset of each row in slices, which is not uniform, and of each column in pixels.
    fits : structured ndarray
        The accepted records, to be appended to `Fibers.section_fits` if the fiber is added.
    """

    is_fiber: bool
    line: np.ndarray
    depth: float
    lateral_offset: float
    diameter: float
    diameter_error: float
    image: np.ndarray
    row_z: np.ndarray
    column_x: np.ndarray
    fits: np.ndarray


def create_corrected_source(prepared: PreparedStack) -> SliceSource:
    """Return the corrected slices of `prepared`, which are registered to the cloud."""
    corrector, stack = prepared.corrector, prepared.corrector.stack
    return SliceSource(
        lambda index: to_numpy(corrector.correct_slice(index, stack.image(index))),
        stack.z_positions + prepared.acquisition.first_z,
        corrector.statistics.binning,
        corrector.statistics.z_binning,
    )


def _fit_pieces(source: SliceSource, pieces: Sequence[np.ndarray], geometry: Geometry) -> Job[FittedSections]:
    stretches = create_stretches(pieces)
    sections = yield from sample_sections(source, stretches)
    return fit_sections(load_section_weights(), sections, stretches, geometry, source.z_binning)


def _collect_accepted_fits(source: SliceSource, pieces: Sequence[np.ndarray], geometry: Geometry) -> Job[np.ndarray]:
    if not pieces:
        return create_section_fits()
    fitted = yield from _fit_pieces(source, pieces, geometry)
    return fitted.fits[fitted.is_accepted]


def fit_fiber_sections(source: SliceSource, fibers: Fibers) -> Job[Fibers]:
    """Return `fibers`, whose radii are as traced, with the radii of their cross-sections in `source`."""
    from ..measurement.cross_sections.line_stretches import select_line_stretches
    from ..measurement.cross_sections.widths import apply_section_fits

    pieces = select_line_stretches(fibers, source.binning, source.z_binning)
    return apply_section_fits(fibers, (yield from _collect_accepted_fits(source, pieces, fibers.geometry)))


def fit_cloud_sections(source: SliceSource, cloud: PointCloud) -> Job[PointCloud]:
    """Return `cloud` with a sample of fitted cross-sections, so that it can be measured without its images."""
    if cloud.attributes is None or not isinstance(cloud.geometry, Geometry):
        return cloud
    pieces = select_point_stretches(cloud, source.binning, source.z_binning)
    return replace(cloud, section_fits=(yield from _collect_accepted_fits(source, pieces, cloud.geometry)))


def fit_polyline(
    images: Stack | SliceSource, polyline: np.ndarray, radius: float, geometry: Geometry | None = None
) -> PolylineFit:
    """Fit the fiber near `polyline`, shape (k, 3) as (slice, row, column), from a rough `radius` in pixels.

    The polyline may be off by about half the radius and two slices. A `Stack` is read without corrections. `geometry`
    calibrates the thickness in `PolylineFit.fits`; the default is that of a `Stack`.
    """
    polyline = np.asarray(polyline, float)
    if polyline.ndim != 2 or polyline.shape[1] != 3 or not np.isfinite(polyline).all():
        raise FibercloudError(f"The polyline has shape {polyline.shape}; expected finite (slice, row, column) rows.")
    if not (0 < radius < np.inf and len(polyline) > 1 and compute_arc_lengths(polyline)[-1] >= 1):
        raise FibercloudError(f"A fit needs a polyline at least 1 pixel long and a positive radius; radius={radius}.")
    if isinstance(stack := images, Stack):
        source = SliceSource(lambda index: np.nan_to_num(to_gray(stack.image(index), "cpu")), stack.z_positions)
        geometry = geometry or stack.geometry
    else:
        source, geometry = stack, geometry or Geometry()
    initial_line = resample_line(np.column_stack([polyline, np.full(len(polyline), radius)]), SAMPLE_STEP_PX)
    stretch_count = round(compute_arc_lengths(initial_line)[-1] / (STRETCH_LENGTH_PX * source.binning))
    groups = np.array_split(np.arange(len(initial_line)), np.clip(stretch_count, 1, MAX_POLYLINE_STRETCH_COUNT))
    group_centers, line = np.array([group.mean() for group in groups]), initial_line.copy()
    unit_line = np.column_stack([initial_line[:, :RADIUS_COLUMN], np.ones(len(line))])
    edges = compute_edge_positions(unit_line, np.gradient(line[:, YX_COLUMNS], axis=0))
    normals, lateral_offsets = (edges[0] - edges[1])[:, YX_COLUMNS] / 2, np.zeros(len(line))

    for _ in range(POLYLINE_ITERATION_COUNT):
        fitted = run_job(_fit_pieces(source, [line[group] for group in groups], geometry))
        is_used = fitted.is_accepted | ~fitted.is_accepted.any()  # rejected fits still point toward the fiber
        lateral_step, depth_step, line[:, RADIUS_COLUMN] = (
            np.interp(np.arange(len(line)), group_centers[is_used], values[is_used])
            for values in (fitted.lateral_offset, fitted.depth_offset, fitted.fits["radius"])
        )
        lateral_offsets += lateral_step
        line[:, YX_COLUMNS] += normals * lateral_step[:, None]
        line[:, Z_COLUMN] = (line[:, Z_COLUMN] + depth_step).clip(*source.z_positions[[0, -1]])

    fits, relative_error = fitted.fits[fitted.is_accepted], np.inf
    if len(fits):
        relative_error = np.hypot(fits["systematic_error"].mean(), np.linalg.norm(fits["random_error"]) / len(fits))
    else:
        line, lateral_offsets = initial_line, 0 * lateral_offsets
    stretches = create_stretches([line[group] for group in groups])
    sections = run_job(sample_sections(source, stretches, compute_uniform_columns))
    row_mask = sections.row_mask[is_used, :, None]
    row_counts, diameter = row_mask.sum(axis=0), 2 * float(line[:, RADIUS_COLUMN].mean())
    return PolylineFit(
        bool(len(fits)),
        line,
        float(line[:, Z_COLUMN].mean()),
        float(lateral_offsets.mean()),
        diameter,
        float(diameter * relative_error),
        (sections.images[is_used] * row_mask).sum(axis=0) / np.where(row_counts, row_counts, np.nan),
        np.array(SLICE_OFFSETS) * source.z_binning,
        sections.column_x[is_used].mean(axis=0),
        fits,
    )
