"""Measures and corrects each view's roll, error of position and exposure."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ..numerics.arrays import Array, to_numpy
from ..numerics.filters import apply_gaussian_blur, bin_pixels, compute_median
from ..numerics.threads import map_in_threads
from .light_field import LightField, build_pixel_grid, is_inside_view, sample_images
from .plane_sweep import SweepResult

# All empirical, on simulated arrays, unless another origin is given.
MIN_FEATURE_POINTS, MAX_FEATURE_POINTS = 30, 3000
MAX_FEATURE_RANGE_PLANES = 1.5  # over the 3 x 3 neighborhood of a feature point
MIN_FEATURE_EVIDENCE_FRACTION = 0.5  # of the mean evidence
FEATURE_BLUR_SIGMA_PX, REGISTRATION_BLUR_SIGMA_PX = 1.5, 0.8
ITERATIONS_PER_SCALE = 4
MAD_TO_STD = 1.48  # for a normal distribution
# Standard deviations of the priors. The shift's is in binned pixels, and the position's in grid steps.
SHIFT_PRIOR_PX, ROLL_PRIOR_RADIANS, POSITION_PRIOR_STEPS, LOG_GAIN_PRIOR = 3, 0.03, 0.03, 1
COMMON_STEP_DAMPING = 10  # added to the diagonal of the normal matrix
MAX_LOG_GAIN_UPDATE = 0.3  # per iteration
MIN_SIGNIFICANT_VARIANCE_RATIO = 3  # of an error's variance over the views to its estimation variance
MIN_CORRECTION_PX = 0.12  # below it, resampling a view loses more accuracy than it gains

PROBE_OFFSETS_YX = np.array([[0, 0.5, -0.5, 0, 0], [0, 0, 0, 0.5, -0.5]], np.float32)  # a value and its two slopes

# The columns of the fitted parameters (view, 6).
_SHIFT, _ROLL, _PARALLAX, _GAIN = slice(0, 2), slice(2, 3), slice(3, 5), 5
_GEOMETRY = slice(0, 5)  # all but the gain


@dataclass(frozen=True, eq=False)
class RigErrors:
    """A point lies at x + disparity * parallax + shift + roll * (that position, rotated 90° about the center)."""

    steps: np.ndarray  # the parallax of one row of views, and of one column
    parallax: np.ndarray
    shift: np.ndarray  # view, y and x
    roll: np.ndarray  # radians
    gain: np.ndarray


def compute_axis_deviation(step: np.ndarray) -> float:
    """Return the angle in degrees between `step` (y, x) and the nearest image axis."""
    return abs((math.degrees(math.atan2(*step)) + 45) % 90 - 45)


def _rotate_quarter_turn(positions: np.ndarray) -> np.ndarray:
    """Rotate `positions`, whose first axis is y, x."""
    return np.stack([positions[1], -positions[0]])


def _sample_probes(images: list[np.ndarray], positions: np.ndarray) -> np.ndarray:
    """Sample each of `images` (y, x) around its `positions` (2, view, point). The result is (probe, view, point)."""

    def sample_view(view: int) -> np.ndarray:
        return sample_images(images[view][None], *(positions[:, view, None] + PROBE_OFFSETS_YX[..., None]))[0]

    return np.stack(list(map_in_threads(sample_view, range(len(images)))), axis=1)


def _compute_template(values: np.ndarray, is_inside: np.ndarray) -> np.ndarray:
    """Return each point's lower median of `values` (view, point) over the views that see it, or 0 if none does."""
    counts, sorted_values = is_inside.sum(axis=0), np.sort(np.where(is_inside, values, np.inf), axis=0)
    return np.where(counts, sorted_values[(counts - 1) // 2, np.arange(len(counts))], 0)


def _smooth_binned_views(gray: np.ndarray, binning: int) -> list[np.ndarray]:
    return list(
        map_in_threads(lambda view: apply_gaussian_blur(bin_pixels(view, binning), REGISTRATION_BLUR_SIGMA_PX), gray)
    )


def estimate_rig_errors(
    light_field: LightField,
    gray: np.ndarray,
    grid_positions: np.ndarray,
    steps: np.ndarray,
    sweep_result: SweepResult,
    disparity: Array,
    coarse_binning: int,
) -> RigErrors:
    """Register the views to each other at well-textured points, from coarse to fine.

    `gray` (view, y, x) holds the views' means over colors, and `grid_positions` (view, 2) are relative to the center
    view. `sweep_result` and `disparity` are from the light field binned by `coarse_binning`.
    """
    center = (np.array(light_field.size, np.float32)[:, None, None] - 1) / 2
    points, disparities = _select_feature_points(
        gray[light_field.groups[0][0]], sweep_result, to_numpy(disparity), coarse_binning
    )
    count, points = len(grid_positions), points[:, None] - center
    no_errors = RigErrors(steps, light_field.parallax, np.zeros((count, 2)), np.zeros(count), np.ones(count))
    if len(disparities) < MIN_FEATURE_POINTS:
        return no_errors
    fitted, variance = np.zeros((count, 6)), np.zeros((count, 6))
    fitted[:, _PARALLAX], fitted[:, _GAIN] = light_field.parallax, 1
    design = np.column_stack([grid_positions, np.ones(count)])
    scales = {2 * coarse_binning, coarse_binning, max(coarse_binning // 2, 1), max(coarse_binning // 4, 1)}
    for scale in sorted(scales, reverse=True):
        images = _smooth_binned_views(gray, scale)
        prior_stds = [*[SHIFT_PRIOR_PX * scale] * 2, ROLL_PRIOR_RADIANS, *[POSITION_PRIOR_STEPS] * 2, LOG_GAIN_PRIOR]
        prior = np.array(prior_stds) ** -2.0
        for _ in range(ITERATIONS_PER_SCALE):
            parameters = fitted.T[..., None].astype(np.float32, order="C")  # parameter, view, 1
            shift, roll, parallax, gain = (parameters[index] for index in (_SHIFT, _ROLL, _PARALLAX, _GAIN))
            ideal = points + disparities * parallax
            tangents = _rotate_quarter_turn(ideal)
            sample_positions = (ideal + shift + roll * tangents + center + 0.5) / scale - 0.5
            values, below, above, right, left = _sample_probes(images, sample_positions) / gain
            height, width = images[0].shape
            is_inside = is_inside_view(sample_positions[0] - 1, sample_positions[1] - 1, (height - 2, width - 2))
            if not is_inside.any():  # the fit diverged, or the binned views are too small
                return no_errors
            weight_fractions = np.divide(is_inside, is_inside.sum(axis=0).clip(min=1), dtype=np.float32)
            template = _compute_template(values, is_inside)
            slope = np.einsum("vp,avp->ap", weight_fractions, [below - above, right - left])[:, None] / scale
            error = values - template
            error_std = MAD_TO_STD * compute_median(np.abs(error[is_inside])) + 1e-9
            weights = is_inside / (error_std**2 + error**2 / 4) / 4  # neighboring points share their noise

            # Update the points' disparities first, then each view's parameters.
            disparity_jacobian = (slope * parallax).sum(axis=0)
            disparity_jacobian -= (weights * disparity_jacobian).sum(axis=0) / (weights.sum(axis=0) + 1e-12)
            disparity_information = (weights * disparity_jacobian**2).sum(axis=0) + 1 / scale**2
            disparity_update = -(weights * disparity_jacobian * error).sum(axis=0) / disparity_information
            disparities, error = disparities + disparity_update, error + disparity_update * disparity_jacobian
            columns = [*slope, (slope * tangents).sum(axis=0), *(slope * disparities), -template, error]
            weighted_columns = np.stack(np.broadcast_arrays(*columns), axis=1, dtype=float)
            weighted_columns *= np.sqrt(weights, dtype=float)[:, None]
            products = weighted_columns @ weighted_columns.mT
            normal, gradient = products[:, :-1, :-1], products[:, :-1, -1]
            common = _solve_common_step(normal[:, _PARALLAX, _PARALLAX], gradient[:, _PARALLAX], grid_positions)
            steps, fitted[:, _PARALLAX] = steps + common, fitted[:, _PARALLAX] + grid_positions @ common
            gradient += np.einsum("vij,vj->vi", normal[..., _PARALLAX], grid_positions @ common)
            gradient[:, _PARALLAX] += prior[_PARALLAX] * (fitted[:, _PARALLAX] - grid_positions @ steps)
            covariance = np.linalg.inv(normal + np.diag(prior))
            change = -np.einsum("vij,vj->vi", covariance, gradient)
            fitted[:, _GEOMETRY] += change[:, _GEOMETRY]
            fitted[:, _GAIN] *= np.exp(change[:, _GAIN].clip(-MAX_LOG_GAIN_UPDATE, MAX_LOG_GAIN_UPDATE))
            variance = np.einsum("vii->vi", covariance)

            # Shifts that grow linearly along the grid are indistinguishable from disparity, so they count as disparity.
            trend = np.linalg.lstsq(design, fitted[:, _SHIFT])[0][:2]
            median_disparity = compute_median(disparities)
            used_axes = grid_positions.any(axis=0)
            offset = float((trend * steps * used_axes[:, None]).sum() / (steps[used_axes] ** 2).sum())
            twist = (trend - offset * steps) * median_disparity / (median_disparity**2 + float(disparities.var()) + 0.1)
            fitted[:, _SHIFT] -= grid_positions @ (offset * steps + twist * median_disparity)
            fitted[:, _PARALLAX] += grid_positions @ twist
            steps = steps + np.linalg.lstsq(design, fitted[:, _PARALLAX] - grid_positions @ steps)[0][:2]
            unit = float(np.linalg.norm(steps[int(grid_positions[:, 1].any())]))
            steps, fitted[:, _PARALLAX], disparities = (
                steps / unit,
                fitted[:, _PARALLAX] / unit,
                (disparities + offset) * unit,
            )
    return _select_significant_errors(fitted, variance, grid_positions, steps, light_field.groups[0], median_disparity)


def _solve_common_step(normal: np.ndarray, gradient: np.ndarray, grid_positions: np.ndarray) -> np.ndarray:
    """Return the least-squares update (2, 2) of the grid's steps over all views."""
    matrix = np.einsum("va,vb,vij->aibj", grid_positions, grid_positions, normal).reshape(4, 4)
    matrix += COMMON_STEP_DAMPING * np.eye(4)
    return -np.linalg.solve(matrix, (grid_positions.T @ gradient).ravel()).reshape(2, 2)


def _select_feature_points(
    image: np.ndarray, sweep_result: SweepResult, disparity: np.ndarray, coarse_binning: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return positions (2, n) with a reliable depth and a strong gradient, off depth steps, and their disparities."""
    plane_range, evidence = ndimage.morphological_gradient(to_numpy(sweep_result.plane), 3), sweep_result.evidence
    has_evidence = to_numpy(evidence > MIN_FEATURE_EVIDENCE_FRACTION * evidence.mean())
    is_reliable = (plane_range < MAX_FEATURE_RANGE_PLANES) & has_evidence
    fine_binning = max(coarse_binning // 4, 1)
    blurred = apply_gaussian_blur(bin_pixels(image, fine_binning), FEATURE_BLUR_SIGMA_PX)
    slope = np.hypot(*np.gradient(blurred)).ravel()
    positions = (np.indices(blurred.shape, np.float32).reshape(2, -1) + 0.5) * fine_binning
    cells = tuple(np.minimum(positions.astype(int) // coarse_binning, np.subtract(is_reliable.shape, 1)[:, None]))
    strongest = np.sort(np.argsort(-slope * is_reliable[cells])[: is_reliable[cells].sum() // 3])
    selected = strongest[:: len(strongest) // MAX_FEATURE_POINTS + 1]
    return positions[:, selected] - 0.5, disparity[cells][selected] * coarse_binning


def _select_significant_errors(
    fitted: np.ndarray,
    variance: np.ndarray,
    grid_positions: np.ndarray,
    steps: np.ndarray,
    inner: np.ndarray,
    median_disparity: float,
) -> RigErrors:
    """Express errors relative to the `inner` views, and zero each kind that does not exceed its estimation variance."""
    errors = fitted[:, _GEOMETRY] - np.column_stack([np.zeros((len(grid_positions), 3)), grid_positions @ steps])
    if errors[:, _PARALLAX].var() < MIN_SIGNIFICANT_VARIANCE_RATIO * np.median(variance[:, _PARALLAX]):
        errors[:, _SHIFT] += median_disparity * errors[:, _PARALLAX]
        errors[:, _PARALLAX] = 0
        shift_variance = variance[:, _SHIFT]
        variance[:, _SHIFT] = np.maximum(
            shift_variance - median_disparity**2 * variance[:, _PARALLAX], shift_variance / 20
        )
    for columns in (_SHIFT, _ROLL):
        min_variance = MIN_SIGNIFICANT_VARIANCE_RATIO * np.median(variance[:, columns])
        if not errors[:, _PARALLAX].any() and errors[:, columns].var(axis=0).mean() < min_variance:
            errors[:, columns] = 0
    errors -= errors[inner].mean(axis=0)
    gain = fitted[:, _GAIN] / fitted[inner, _GAIN].mean()
    parallax = grid_positions @ steps + errors[:, _PARALLAX]
    return RigErrors(steps, parallax, errors[:, _SHIFT], errors[:, _ROLL].ravel(), gain)


def correct_rig_errors(light_field: LightField, rig_errors: RigErrors, scale: int) -> LightField:
    """Resample the views in place by `rig_errors`, which were estimated at a binning of `scale`."""
    (height, width), views = light_field.size, light_field.views
    y, x = build_pixel_grid(range(height), width, views)

    def correct_view(index: int) -> None:
        (shift_y, shift_x), roll = (rig_errors.shift[index] * scale).tolist(), float(rig_errors.roll[index])
        if math.hypot(shift_y, shift_x) + abs(roll) * max(height, width) / 3 > MIN_CORRECTION_PX * scale:
            source_y, source_x = y + shift_y + roll * (x - (width - 1) / 2), x + shift_x - roll * (y - (height - 1) / 2)
            views[index] = sample_images(views[index], source_y, source_x)
        views[index] /= float(rig_errors.gain[index])

    light_field.map_tasks(correct_view, range(len(views)))
    return replace(light_field, parallax=rig_errors.parallax)
