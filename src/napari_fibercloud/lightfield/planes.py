"""Chooses the planes on which an array is refocused."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..core.diagnostics import Diagnostic, DiagnosticCode, create_diagnostic
from ..core.errors import FibercloudError
from ..core.geometry import UNIT_LABELS, ViewGeometry
from ..core.views import ViewGrid
from .view_statistics import ViewStatistics

MIN_PLANE_COUNT, MAX_PLANE_COUNT = 12, 400
# Empirical, on simulated and real arrays.
PITCH_RATIO_TOLERANCE = 0.08  # log of the measured over the given ratio of pitches
MAX_SENSOR_WIDTH_LENS_PITCHES = 1.5  # a wider sensor is the camera's, not that of one lens
DEFAULT_DISPARITY_RANGE_STEPS = (1, 8)  # plane steps, if no disparity was observed
RANGE_MARGIN_FRACTION, RANGE_MARGIN_STEPS = 0.12, 3  # added at both ends of the observed disparity range
MIN_LENS_ARRAY_DEPTH_RATIO, MAX_LENS_ARRAY_DEPTH_RATIO = 2, 4  # far over near


def build_rig_geometry(grid: ViewGrid) -> ViewGeometry:
    """Return the geometry implied by the rig parameters, before planes are chosen. Raise if only some are given."""
    rig, (_, height, width) = grid.rig, grid.shape
    sensor = rig.sensor_width
    if grid.directions and grid.lattice and rig.pitch:
        width = float(grid.lattice.pitch_px[1])  # type: ignore[assignment]
        if not sensor or sensor > MAX_SENSOR_WIDTH_LENS_PITCHES * rig.pitches_mm[0]:
            sensor = rig.pitches_mm[0]
    parameters = {"pitch": rig.pitch, "focal length": rig.focal_length, "sensor width": sensor}
    if not any(parameters.values()) and not rig.zero_shift_depth:
        return ViewGeometry()
    if not (rig.pitch and rig.focal_length and sensor):
        missing = " and the ".join(name for name, value in parameters.items() if not value)
        raise FibercloudError(f"Depth in mm also needs the {missing}; with no rig parameters it is in pixels.")
    return ViewGeometry(
        center=((height - 1) / 2, (grid.shape[2] - 1) / 2),
        pitch=rig.pitches_mm[0],
        focal_pixels=rig.focal_length * width / sensor,
        zero_shift_depth=rig.zero_shift_depth,
        pixels_per_lens=grid.directions.pixels_per_lens if grid.directions else None,
    )


def validate_depths(grid: ViewGrid, depths: tuple[float, ...]) -> None:
    """Raise `FibercloudError` if `depths` (near, far) is reversed or leaves neighboring views no overlap."""
    geometry = build_rig_geometry(grid)
    if not depths:
        return
    (near, far), unit = depths, UNIT_LABELS[geometry.units[2]]
    if geometry.pitch and not 0 < near < far:
        raise FibercloudError(f"The depths are NEAR:FAR with 0 < NEAR < FAR, and {near:g}:{far:g} mm are not.")
    if not geometry.pitch and (near <= far or (grid.directions and far <= 0)):
        raise FibercloudError(
            f"Without rig parameters depths are in {unit}, near being larger, and {near:g}:{far:g} are not."
        )
    shift = float(np.abs(geometry.convert_z_to_shift(np.array(depths))).max())
    width = float(grid.lattice.pitch_px[1]) if grid.lattice else grid.shape[2]
    if shift >= width:
        raise FibercloudError(
            f"At depths of {near:g}:{far:g} {unit}, neighboring views lie {shift:.0f} px apart, "
            f"and they are {width:.0f} px wide, so they do not overlap."
        )


@dataclass(frozen=True)
class RefocusPlanes:
    """The planes, and how their shifts relate to the disparities of the views in memory."""

    geometry: ViewGeometry
    count: int
    binning: int  # of the views in memory
    disparity_shift_product: float | None = None  # constant in a lens array, whose disparity is inverse to the shift
    diagnostics: tuple[Diagnostic, ...] = ()

    def to_disparity(self, planes: np.ndarray) -> np.ndarray:
        """Convert fractional plane indices to disparities of the binned views."""
        return self._invert_for_lens_array(self.geometry.convert_index_to_shift(planes)) / self.binning

    def to_plane_index(self, disparities: np.ndarray) -> np.ndarray:
        """Convert disparities of the binned views to fractional plane indices."""
        return self.geometry.convert_shift_to_index(self._invert_for_lens_array(disparities * self.binning))

    @property
    def disparities(self) -> np.ndarray:
        """The disparity of each plane, in the binned views."""
        return self.to_disparity(np.arange(self.count))

    def _invert_for_lens_array(self, values: np.ndarray) -> np.ndarray:
        product = self.disparity_shift_product
        return product / np.maximum(values, 1e-6) if product else values


def choose_planes(grid: ViewGrid, statistics: ViewStatistics, binning: int, depths: tuple[float, ...]) -> RefocusPlanes:
    """Space planes evenly in 1/depth, about a pixel apart in the outermost views."""
    geometry, diagnostics = _resolve_column_pitch(build_rig_geometry(grid), grid, statistics)
    if geometry.pitch and statistics.has_opposite_parallax and not geometry.zero_shift_depth and not grid.directions:
        raise FibercloudError(
            f"The views of {grid.name} move both ways: check the grid or, if they were aligned on a plane, "
            "give its zero shift depth."
        )
    product = grid.directions.step_px * grid.directions.pixels_per_lens if grid.directions else None
    planes = RefocusPlanes(geometry, 0, binning, product)
    disparity_step = statistics.binning / statistics.light_field.max_parallax
    if depths:
        shifts = geometry.convert_z_to_shift(np.array(depths))
    else:
        shifts = _estimate_shift_range(planes, statistics.disparity_range, disparity_step)
    near_shift, far_shift = map(float, shifts)
    max_disparity_per_shift = product / far_shift**2 if product else 1
    step_count = math.ceil((near_shift - far_shift) * max_disparity_per_shift / binning / disparity_step)
    plane_count = min(max(step_count + 1, MIN_PLANE_COUNT), MAX_PLANE_COUNT)
    shift_step = (near_shift - far_shift) / (plane_count - 1)
    geometry = replace(geometry, near_shift=near_shift, shift_step=shift_step, footprint=binning * statistics.binning)
    near_depth, far_depth = geometry.convert_shift_to_z(shifts)
    range_diagnostic = create_diagnostic(
        DiagnosticCode.PLANE_RANGE_REQUESTED if depths else DiagnosticCode.PLANE_RANGE_ESTIMATED,
        plane_count=plane_count,
        near_depth=near_depth,
        far_depth=far_depth,
        unit=UNIT_LABELS[geometry.units[2]],
    )
    return replace(planes, geometry=geometry, count=plane_count, diagnostics=(*diagnostics, range_diagnostic))


def _estimate_shift_range(
    planes: RefocusPlanes, disparity_range: tuple[float, float] | None, disparity_step: float
) -> np.ndarray:
    """Return the near and far shifts that cover the observed `disparity_range` with a margin."""
    geometry = planes.geometry
    low, high = disparity_range or (steps * disparity_step for steps in DEFAULT_DISPARITY_RANGE_STEPS)
    margin = RANGE_MARGIN_FRACTION * (high - low) + RANGE_MARGIN_STEPS * disparity_step
    low, high = low - margin, high + margin
    if planes.disparity_shift_product:
        low = max(low, high / MAX_LENS_ARRAY_DEPTH_RATIO, disparity_step)
        high = max(high, MIN_LENS_ARRAY_DEPTH_RATIO * low)
    elif geometry.pitch:  # no farther than where a step would double the depth
        low = max(low, float(geometry.convert_z_to_shift(np.array(np.inf))) / planes.binning + disparity_step / 2)
        high = max(high, low + disparity_step)
    return np.sort(geometry.convert_index_to_shift(planes.to_plane_index(np.array([low, high]))))[::-1]


def _resolve_column_pitch(
    geometry: ViewGeometry, grid: ViewGrid, statistics: ViewStatistics
) -> tuple[ViewGeometry, list[Diagnostic]]:
    """Choose which of two given pitches lies between columns, the unit of disparity, from the measured parallax."""
    pitches, (down, across) = grid.rig.pitches_mm, np.linalg.norm(statistics.steps, axis=1)
    is_two_dimensional = np.linalg.matrix_rank(statistics.light_field.parallax, tol=0.5) == 2
    if not pitches or not is_two_dimensional or grid.directions:
        return geometry, []
    given_order_error, swapped_order_error = (
        abs(math.log(down / across * column_pitch / row_pitch))
        for column_pitch, row_pitch in ((pitches[0], pitches[-1]), (pitches[-1], pitches[0]))
    )
    is_given_order_best = given_order_error <= max(swapped_order_error, PITCH_RATIO_TOLERANCE / 2)
    if is_given_order_best and given_order_error < PITCH_RATIO_TOLERANCE:
        return geometry, []
    pitch = pitches[-1] if swapped_order_error < PITCH_RATIO_TOLERANCE else pitches[0]
    diagnostic = create_diagnostic(DiagnosticCode.VIEW_PITCH_MISMATCH, pitch_ratio=down / across, pitch_mm=pitch)
    return replace(geometry, pitch=pitch), [diagnostic]
