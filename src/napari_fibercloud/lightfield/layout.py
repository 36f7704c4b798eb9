"""The arrangement of views on their grid, and the direction of parallax between them."""

import math
from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import fft

from ..core.errors import FibercloudError
from ..numerics.filters import apply_gaussian_blur, bin_pixels
from ..numerics.threads import map_in_threads

MAX_RANKED_VIEW_PAIRS, MAX_CORRELATED_VIEW_PAIRS = 20_000, 64  # bound the computation time

# Empirical, on simulated and real arrays.
THUMBNAIL_SIDE_PX, THUMBNAIL_BLUR_SIGMA_PX = 32, 1.5
UNEXPECTED_LAYOUT_PENALTY = 0.04  # in rank correlation, for a layout that lacks views or is not the given one
PITCH_RATIOS = (0.35, 0.6, 1, 1.7, 2.8)  # row over column, tried for each layout
HIGH_PASS_SIGMA_PX, CORRELATION_BLUR_SIGMA_PX = 3, 0.8
MIN_PAIRED_VIEW_FRACTION = 0.2  # for a longer lag to be used
MAX_SHIFT_SIDE_FRACTION = 0.25  # likewise
MAX_STEP_RATIO = 8  # row over column
# A correlation peak exceeds the noise by this many standard deviations, clipped to these fractions of the maximum.
PEAK_THRESHOLD_SIGMAS, PEAK_THRESHOLD_FRACTION_RANGE = 6, (0.25, 0.8)
MIN_RIDGE_VARIANCE_RATIO, MIN_RIDGE_VARIANCE_PX2 = 1.3, 0.02  # along over across; a static scene's peak is isotropic
MAX_SNAP_ANGLE_RADIANS = np.radians(2.5)  # a smaller angle is left to the finer fit of the rig


class _Layout(NamedTuple):
    width: int
    serpentine: bool
    skipped_count: int  # views that are missing before the first


def infer_view_layout(
    views: np.ndarray, view_numbers: np.ndarray, grid: tuple[int, int] | None, order: str
) -> tuple[np.ndarray, bool]:
    """Assign numbered gray `views` (view, y, x) to the grid on which similarity best follows distance.

    Returns the (view, 2) row and column indices, and whether the order is serpentine.
    """
    view_numbers = view_numbers - view_numbers[0]
    total = int(view_numbers[-1]) + 1
    thumbnails = bin_pixels(views, max(min(views.shape[1:]) // THUMBNAIL_SIDE_PX, 1))
    thumbnails = apply_gaussian_blur(thumbnails, THUMBNAIL_BLUR_SIGMA_PX).reshape(len(views), -1)
    thumbnails -= thumbnails.mean(axis=1, keepdims=True)
    thumbnails /= np.linalg.norm(thumbnails, axis=1, keepdims=True).clip(min=1e-12)
    first, second = (
        pairs[:: len(pairs) // MAX_RANKED_VIEW_PAIRS + 1] for pairs in np.triu_indices(len(view_numbers), 1)
    )
    dissimilarity_ranks = _compute_normalized_ranks(-(thumbnails @ thumbnails.T)[first, second])

    def compute_positions(layout: _Layout) -> np.ndarray:
        row, column = np.divmod(view_numbers + layout.skipped_count, layout.width)
        return np.column_stack([row, np.where(layout.serpentine & (row % 2 == 1), layout.width - 1 - column, column)])

    def is_complete(layout: _Layout) -> bool:
        return not total % layout.width and not layout.skipped_count

    def score_layout(layout: _Layout) -> float:
        offsets = compute_positions(layout)[first] - compute_positions(layout)[second]
        correlation = max(
            _compute_normalized_ranks(np.hypot(*(offsets * [pitch_ratio, 1]).T)) @ dissimilarity_ranks
            for pitch_ratio in PITCH_RATIOS
        )
        is_expected = is_complete(layout) and (not grid or layout.width == grid[1])
        return correlation if is_expected else correlation - UNEXPECTED_LAYOUT_PENALTY

    serpentine_options = {"auto": (False, True), "rows": (False,), "serpentine": (True,)}[order]
    layouts = [
        _Layout(width, serpentine, skipped)
        for missing_count in (0, 1, 2)
        for width, serpentine, skipped in product(
            range(total + missing_count, 1, -1), serpentine_options, range(missing_count + 1)
        )
        if not (total + missing_count) % width
    ]
    best = max(layouts, key=score_layout)
    # Rows and columns swapped is a scan column by column, and is equivalent.
    if grid and best.width not in grid and total == math.prod(grid):
        given = max((layout for layout in layouts if layout.width in grid and is_complete(layout)), key=score_layout)
        if score_layout(best) > score_layout(given) + 2 * UNEXPECTED_LAYOUT_PENALTY:
            raise FibercloudError(
                f"The {total} views look like rows of {best.width}, not a grid of {grid[0]} x {grid[1]}."
            )
        best = given
    return compute_positions(best), best.serpentine


def _compute_normalized_ranks(values: np.ndarray) -> np.ndarray:
    """Return centered ranks of unit length, so that a dot product is Spearman's correlation."""
    _, inverse_indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2)[inverse_indices] - len(values) / 2
    return ranks / (np.linalg.norm(ranks) or 1)


class ViewMotion(NamedTuple):
    """How the scene moves from view to view, up to its sign."""

    steps: np.ndarray  # rows of y, x: to the next row of views, and to the next column, which has length 1
    max_disparity: float  # pixels per step, of the dominant parts of the scene


def find_view_motion(views: np.ndarray, grid_positions: np.ndarray, name: str) -> ViewMotion:
    """Find the lines on which gray views' cross-correlations peak, across, down and diagonally."""
    window = np.outer(*((4 * np.hanning(side)).clip(max=1) for side in views.shape[1:])).astype(np.float32)
    spectra = list(
        map_in_threads(lambda view: fft.rfft2((view - apply_gaussian_blur(view, HIGH_PASS_SIGMA_PX)) * window), views)
    )
    view_indices = {tuple(position): index for index, position in enumerate(grid_positions.tolist())}

    def fit_shift_line(down: int, across: int) -> tuple[np.ndarray, float] | None:
        """Return the direction and the maximum shift per step, from the longest lag that leaves enough overlap."""
        result = None
        for lag in (1, 2, 4, 8):
            pairs = [
                (index, view_indices[neighbor])
                for (row, column), index in view_indices.items()
                if (neighbor := (row + lag * down, column + lag * across)) in view_indices
            ]
            has_few_pairs = len(pairs) / len(grid_positions) < MIN_PAIRED_VIEW_FRACTION
            if result and (has_few_pairs or result[1] * lag > MAX_SHIFT_SIDE_FRACTION * min(views.shape[1:])):
                break
            if pairs:
                pairs = pairs[:: len(pairs) // MAX_CORRELATED_VIEW_PAIRS + 1]
                power = reduce(np.add, (spectra[second] * spectra[first].conj() for first, second in pairs))
                direction, shift = _fit_correlation_ridge(power, views.shape[1:])
                result = direction, shift / lag
        return result

    down, across = fit_shift_line(1, 0), fit_shift_line(0, 1)
    if not (main := across or down):
        raise FibercloudError(f"No two views of {name} lie in one row or column, so their parallax cannot be found.")
    along = _snap_to_axis(main[0])
    perpendicular = np.array([along[1], -along[0]])
    if not (across and down):
        return ViewMotion(np.array([perpendicular, along] if across else [along, perpendicular]), main[1])
    # The diagonals lie along `along` plus and minus ratio times `perpendicular`.
    slopes = [
        sign * (diagonal[0] @ perpendicular) / (diagonal[0] @ along or 1e-6)
        for sign in (1, -1)
        if (diagonal := fit_shift_line(1, sign))
    ]
    ratio = float(np.clip(np.mean(slopes), -MAX_STEP_RATIO, MAX_STEP_RATIO)) if slopes else 1.0
    return ViewMotion(np.array([perpendicular * ratio, along]), max(across[1], down[1] / max(abs(ratio), 0.5)))


def _fit_correlation_ridge(power: np.ndarray, size: tuple[int, ...]) -> tuple[np.ndarray, float]:
    """Return the direction of the cross-correlation peaks' line through the origin, and their maximum shift."""
    peaks = fft.fftshift(fft.irfft2(power / (np.sqrt(np.abs(power)) + 1e-12), size))
    peaks = apply_gaussian_blur(peaks, CORRELATION_BLUR_SIGMA_PX)
    min_threshold, max_threshold = (fraction * peaks.max() for fraction in PEAK_THRESHOLD_FRACTION_RANGE)
    weights = np.maximum(peaks - max(min_threshold, min(PEAK_THRESHOLD_SIGMAS * peaks.std(), max_threshold)), 0)
    if not weights.any():
        return np.array([0.0, 1.0]), 0.0
    shifts, weights = np.argwhere(weights) - np.floor_divide(size, 2), weights[weights > 0]
    variances, axes = np.linalg.eigh((shifts.T * weights) @ shifts / weights.sum())
    is_moving = variances[1] > MIN_RIDGE_VARIANCE_RATIO * variances[0] + MIN_RIDGE_VARIANCE_PX2
    return axes[:, 1], float(np.abs(shifts @ axes[:, 1]).max()) * is_moving


def _snap_to_axis(direction: np.ndarray) -> np.ndarray:
    """Orient `direction` along its nearest positive axis, and snap it to that axis within `MAX_SNAP_ANGLE_RADIANS`."""
    axis = np.eye(2)[np.abs(direction).argmax()]
    return axis if abs(direction @ axis) > np.cos(MAX_SNAP_ANGLE_RADIANS) else direction * np.sign(direction @ axis)
