"""Properties of a whole view array: layout, parallax, rig errors, disparity range and backdrop."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ..core.diagnostics import Diagnostic
from ..core.errors import FibercloudError
from ..core.views import ViewGrid
from ..numerics.arrays import Array, to_float32_like, to_numpy
from ..numerics.filters import apply_box_blur, bin_pixels, compute_median
from .backdrop import Backdrop
from .descriptions import describe_corrections, describe_grid, describe_layout
from .layout import find_view_motion, infer_view_layout
from .light_field import LightField
from .photons import NoiseModel
from .plane_sweep import SweepResult, compute_color_noise, is_higher_plane_nearer, run_plane_sweep
from .refinement import refine_disparity
from .rig_errors import RigErrors, compute_axis_deviation, correct_rig_errors, estimate_rig_errors

# Bounds on the computation time.
COARSE_PIXEL_COUNT, MOTION_PIXEL_COUNT = 20_000, 80_000  # per view, for the coarse sweep and the cross-correlations
MAX_COARSE_PLANE_COUNT = 96

# Empirical, on simulated and real arrays. A shift is a disparity times the outermost view's parallax.
MIN_CONTRAST_TO_NOISE = 80  # of all views and colors together; below it, pixels are binned
MIN_BINNED_SIDE_PX = 32
MIN_CONTENT_STD_FRACTION = 0.15  # of the median over the views; a view with less variation is blank
SWEEP_RANGE_FACTOR, SWEEP_MARGIN_PX = 1.6, 2  # widen the shift that the cross-correlations show
STEP_RATIO_TOLERANCE = 0.1  # relative, between the measured and an expected ratio of row step to column step
MIN_STEP_RATIO = 0.1  # a smaller measured ratio is not tried
MAX_ROLL_DEGREES = 10
MIN_EVIDENCE = 0.25  # in matching cost, for a reliable disparity
MAX_SURFACE_ROUGHNESS_PLANES = 0.4  # mean absolute deviation from the 3 x 3 mean
OBJECT_NOISE_SIGMAS, OBJECT_CONTRAST_FRACTION = 3, 0.08  # summed: the minimum color difference from the backdrop
MIN_RELIABLE_PIXEL_COUNT = 10
MIN_SCENE_SHIFT_PX, SCENE_SHIFT_QUANTILES = 0.3, (0.02, 0.98)  # with less, the views show no depth
MIN_SIGNED_SHIFT_PX, MIN_OPPOSITE_AREA_FRACTION = 0.2, 0.03  # for parallax in both directions
DISPARITY_RANGE_QUANTILES = (0.003, 0.997)


@dataclass(frozen=True, eq=False)
class ViewStatistics:
    """The corrected views and their array-wide properties."""

    light_field: LightField  # corrected
    binning: int  # further binning that the noise requires before views are compared
    steps: np.ndarray  # the parallax of one row of views, and of one column
    disparity_range: tuple[float, float] | None  # the minimum and maximum observed disparity
    has_opposite_parallax: bool  # parts of the scene move opposite ways, so the views were aligned on a plane
    backdrop: Backdrop | None
    diagnostics: tuple[Diagnostic, ...]


def compute_view_statistics(views: Array, noise: NoiseModel, grid: ViewGrid) -> ViewStatistics:
    """Estimate the properties of `views` (view, color, y, x), and correct the views in place."""
    views, grid = _drop_blank_views(views, grid)
    view_count = len(views)
    placeholder_parallax = np.arange(2.0 * view_count).reshape(-1, 2) - view_count // 2 * 2
    light_field = LightField(views, placeholder_parallax, noise)
    binning = _choose_noise_binning(light_field)
    working_field = light_field.bin_views(binning)
    gray = to_numpy(working_field.views.mean(1) if grid.color else working_field.views[:, 0])
    grid_positions, is_serpentine = _resolve_grid_positions(gray, grid)
    grid_description = describe_grid(grid, grid_positions, is_serpentine=is_serpentine)
    grid_positions = grid_positions - (grid_positions.max(axis=0) + 1) // 2

    coarse_binning = _choose_area_binning(working_field, COARSE_PIXEL_COUNT)
    planes, rig_errors = _calibrate_rig(working_field, gray, grid, grid_positions, coarse_binning)
    del gray
    light_field = correct_rig_errors(light_field, rig_errors, binning)

    coarse_field = light_field.bin_views(binning * coarse_binning)
    sweep_result, disparity = _estimate_coarse_disparity(coarse_field, planes)
    backdrop, scene_map = _segment_backdrop(coarse_field, sweep_result, disparity)
    scene_disparities = scene_map[np.isfinite(scene_map)] * binning * coarse_binning
    has_scene = len(scene_disparities) >= MIN_RELIABLE_PIXEL_COUNT
    if has_scene:
        max_shift = np.abs(np.quantile(scene_disparities, SCENE_SHIFT_QUANTILES)).max() * light_field.max_parallax
        if max_shift < MIN_SCENE_SHIFT_PX:
            raise FibercloudError(
                f"Nothing moves between the {view_count} views of {grid.name}, so they show no depth."
            )
        _validate_parallax(rig_errors, grid_positions, grid_description, grid.name)

    has_opposite_parallax = _has_opposite_parallax(scene_map * coarse_field.max_parallax)
    if grid.rig.parallax != "auto":
        is_positive_nearer = grid.rig.parallax == "with"
    elif has_opposite_parallax or grid.rig.zero_shift_depth:
        is_positive_nearer = is_higher_plane_nearer(sweep_result)
    elif has_scene:
        is_positive_nearer = np.sign(scene_disparities).sum() >= 0
    else:
        is_positive_nearer = float((disparity * sweep_result.evidence.clip(min=0) ** 2).sum()) >= 0
    sign = 1 if is_positive_nearer else -1
    disparity_range = None
    if has_scene:
        low, high = (float(np.quantile(sign * scene_disparities, quantile)) for quantile in DISPARITY_RANGE_QUANTILES)
        disparity_range = low, high
    steps = sign * rig_errors.steps
    corrections = [] if grid.directions else describe_corrections(rig_errors, binning)
    return ViewStatistics(
        light_field=replace(light_field, parallax=sign * light_field.parallax),
        binning=binning,
        steps=steps,
        disparity_range=disparity_range,
        has_opposite_parallax=has_opposite_parallax,
        backdrop=backdrop,
        diagnostics=(describe_layout(grid_description, steps, grid_positions), *corrections),
    )


def _calibrate_rig(
    light_field: LightField, gray: np.ndarray, grid: ViewGrid, grid_positions: np.ndarray, coarse_binning: int
) -> tuple[np.ndarray, RigErrors]:
    """Return the disparities of a plane sweep at `coarse_binning` that covers the scene, and the rig's errors."""
    motion_binning = _choose_area_binning(light_field, MOTION_PIXEL_COUNT)
    motion = find_view_motion(np.stack([bin_pixels(view, motion_binning) for view in gray]), grid_positions, grid.name)
    coarse_field = replace(light_field, parallax=grid_positions.astype(float)).bin_views(coarse_binning)
    coarse_field = _normalize_exposure(coarse_field)
    max_disparity = SWEEP_RANGE_FACTOR * motion.max_disparity * motion_binning / coarse_binning
    max_disparity = min(max_disparity + SWEEP_MARGIN_PX / coarse_field.max_parallax, max(coarse_field.size) / 2)
    plane_count = min(2 * math.ceil(max_disparity * coarse_field.max_parallax) + 1, MAX_COARSE_PLANE_COUNT)
    planes = np.linspace(-max_disparity, max_disparity, plane_count)
    attempts = [
        (steps, *_estimate_coarse_disparity(replace(coarse_field, parallax=grid_positions @ steps), planes))
        for steps in _list_candidate_steps(motion.steps, grid_positions, grid)
    ]
    steps, sweep_result, disparity = min(
        attempts, key=lambda attempt: float((attempt[1].residual + attempt[1].occlusion).mean())
    )
    light_field = replace(light_field, parallax=grid_positions @ steps)
    rig_errors = estimate_rig_errors(light_field, gray, grid_positions, steps, sweep_result, disparity, coarse_binning)
    return planes, rig_errors


def _has_opposite_parallax(shift_map: np.ndarray) -> bool:
    """Return whether `shift_map` (y, x), in pixels and NaN where unreliable, has large regions of both signs."""
    areas = [ndimage.binary_erosion(sign * shift_map > MIN_SIGNED_SHIFT_PX, iterations=2).sum() for sign in (1, -1)]
    return bool(min(areas) > MIN_OPPOSITE_AREA_FRACTION * np.isfinite(shift_map).sum() > 0)


def _drop_blank_views(views: Array, grid: ViewGrid) -> tuple[Array, ViewGrid]:
    """Remove dark frames and failed exposures, which then count as missing views."""
    view_stds = np.array([float(bin_pixels(view[0], max(min(view.shape[1:]) // 16, 1)).std()) for view in views])
    has_content = view_stds >= MIN_CONTENT_STD_FRACTION * compute_median(view_stds)
    if has_content.all() or has_content.sum() < 2:
        return views, grid
    rig = grid.rig.model_copy(update={"grid": None})
    return views[has_content], replace(grid, grid_indices=grid.grid_indices[has_content], rig=rig)


def _validate_parallax(rig_errors: RigErrors, grid_positions: np.ndarray, grid_description: str, name: str) -> None:
    """Raise `FibercloudError` if the fitted roll exceeds `MAX_ROLL_DEGREES`, as it does on a wrong grid."""
    roll_degrees = max(map(compute_axis_deviation, rig_errors.steps[grid_positions.any(axis=0)]))
    if roll_degrees > MAX_ROLL_DEGREES:
        raise FibercloudError(
            f"The images of {name} move {roll_degrees:.0f}° off their rows and columns, which does not fit "
            f"{grid_description[0].lower()}{grid_description[1:]}; check the grid."
        )


def _choose_area_binning(light_field: LightField, pixel_count: int) -> int:
    """Return the binning that leaves about `pixel_count` pixels per view."""
    return max(round(math.sqrt(math.prod(light_field.size) / pixel_count)), 1)


def _choose_noise_binning(light_field: LightField) -> int:
    required_contrast = MIN_CONTRAST_TO_NOISE / math.sqrt(math.prod(light_field.views.shape[:2]))
    max_binning = max(min(light_field.size) // MIN_BINNED_SIDE_PX, 1)
    for binning in range(1, max_binning):
        if light_field.estimate_binned_contrast(binning) >= required_contrast:
            return binning
    return max_binning


def _resolve_grid_positions(gray: np.ndarray, grid: ViewGrid) -> tuple[np.ndarray, bool]:
    """Return the (view, 2) row and column indices, and whether the views were numbered in serpentine order."""
    if not grid.in_sequence:
        return grid.grid_indices, False
    grid_shape = grid.rig.grid_shape if grid.rig.grid else None
    return infer_view_layout(gray, grid.grid_indices, grid_shape, grid.rig.order)


def _list_candidate_steps(steps: np.ndarray, grid_positions: np.ndarray, grid: ViewGrid) -> list[np.ndarray]:
    """Return the row and column steps (2, 2) to try, given the measured `steps`.

    Their ratio is that of equal or of the given pitches if the measured one is close to it. Otherwise all are tried,
    since the measured ratio can be wrong.
    """
    if grid.directions:
        return [np.eye(2)]
    pitches = grid.rig.pitches_mm or [1.0]
    expected_ratios = {1, pitches[0] / pitches[-1], pitches[-1] / pitches[0]}
    measured_ratio, signed_ratio = float(np.linalg.norm(steps[0])), np.linalg.det(steps)
    close_ratios = [ratio for ratio in expected_ratios if abs(measured_ratio / ratio - 1) < STEP_RATIO_TOLERANCE]
    if not grid_positions.any(axis=0).all():
        ratios = [signed_ratio]
    elif close_ratios:
        ratios = [np.sign(signed_ratio) * ratio for ratio in close_ratios]
    else:
        ratios = [sign * ratio for ratio in sorted(expected_ratios) for sign in (1, -1)]
        ratios += [signed_ratio] if measured_ratio > MIN_STEP_RATIO else []
    nearest_axis = np.eye(2)[np.abs(steps[1]).argmax()] * np.sign(steps[1])
    column_steps = [steps[1]] if np.array_equal(nearest_axis, steps[1]) else [nearest_axis, steps[1]]
    return [np.array([np.array([x, -y]) * ratio, [y, x]]) for y, x in column_steps for ratio in ratios]


def _normalize_exposure(light_field: LightField) -> LightField:
    views, means = light_field.views, to_numpy(light_field.views.mean((1, 2, 3)))
    if means.min() <= 0:
        return light_field
    gains = to_float32_like(compute_median(means) / means, views)
    return replace(light_field, views=views * gains[:, None, None, None])


def _estimate_coarse_disparity(light_field: LightField, planes: np.ndarray) -> tuple[SweepResult, Array]:
    sweep_result = run_plane_sweep(light_field, planes, range(light_field.size[0]))
    return sweep_result, float(planes[0]) + sweep_result.plane * float(planes[1] - planes[0])


def _segment_backdrop(
    light_field: LightField, sweep_result: SweepResult, disparity: Array
) -> tuple[Backdrop | None, np.ndarray]:
    """Return the backdrop, if any, and the disparity (y, x) where it is reliable and not backdrop; NaN elsewhere."""
    rows = range(light_field.size[0])
    disparity, color = map(to_numpy, refine_disparity(light_field, disparity, rows))
    plane, evidence = to_numpy(sweep_result.plane), to_numpy(sweep_result.evidence)
    roughness = apply_box_blur(abs(plane - apply_box_blur(plane, 1)), 1)
    is_reliable = (apply_box_blur(evidence, 1) > MIN_EVIDENCE) & (roughness < MAX_SURFACE_ROUGHNESS_PLANES)
    stabilized, color_noise = light_field.noise.normalize_variance(color), compute_color_noise(light_field)
    backdrop = Backdrop.from_image(color, stabilized, color_noise, light_field.contrast)
    if backdrop:
        backdrop_color = backdrop.render_color(rows, light_field.size)
        difference = abs(stabilized - light_field.noise.normalize_variance(backdrop_color)).max(axis=0)
        is_reliable &= difference > OBJECT_NOISE_SIGMAS * color_noise + OBJECT_CONTRAST_FRACTION * light_field.contrast
    return backdrop, np.where(is_reliable, disparity, np.nan)
