"""Derives the order and spacing of slices from the z positions that the microscope recorded."""

from typing import NamedTuple

import numpy as np

from ...core.diagnostics import Diagnostic, DiagnosticCode, create_diagnostic

# Tolerances for the noise of stage encoders.
MAX_EVEN_RESIDUAL_RANGE_STEPS = 0.2  # slices that deviate from a uniform grid within this range are evenly spaced
MAX_REPEAT_DISTANCE_STEPS = 0.1  # two slices this close are at one position
NOMINAL_STEP_RELATIVE_TOLERANCE = 0.02  # a measured step this close to the declared step confirms it
# A stage that travels less is stationary: an unrecorded piezo moved the focus, and the readings are noise.
MIN_TRAVEL_FRACTION = 0.2  # of the travel that the declared step implies
MIN_TRAVEL_UM = 1.0  # where no step is declared
MIN_DESCENDING_FRACTION = 0.7  # of the moves between slices; with fewer, the slices are sorted by increasing z
# Stages report multiples of one of these.
STAGE_RESOLUTIONS_UM = (10, 5, 2, 1, 0.5, 0.25, 0.2, 0.1, 0.05, 0.025, 0.02, 0.01)
RESOLUTION_RELATIVE_TOLERANCE = 0.02  # for positions that are stored as float32
MIN_STEP_IN_RESOLUTIONS = 1.4  # without a declared step, rounding of a finer step is not distinguishable from a gap


class SliceLayout(NamedTuple):
    """The stored slices to use, in z order. `z_positions` is in z steps, and None if they are evenly spaced."""

    indices: list[int]
    z_step: float | None
    z_positions: tuple[float, ...] | None
    diagnostics: tuple[Diagnostic, ...] = ()


def is_strictly_monotonic(values: np.ndarray) -> bool:
    """Return whether `values` only increase or only decrease."""
    return bool(np.all(np.diff(values) > 0) or np.all(np.diff(values) < 0))


def estimate_typical_gap(positions: np.ndarray) -> float:
    """Return the distance between adjacent distinct `positions`, in any order and with noisy repeats, or 0."""
    gaps = np.diff(np.unique(positions))
    return float(np.percentile(gaps, 75, method="higher")) if gaps.size else 0.0


def sort_slices(stage_z_um: np.ndarray, nominal_step: float | None) -> SliceLayout | None:
    """Sort slices by `stage_z_um`, keeping the first at each position. Return None if the stage did not move."""
    slice_count = len(stage_z_um)
    if slice_count < 2 or not np.isfinite(stage_z_um).all():
        return None
    min_travel = MIN_TRAVEL_FRACTION * nominal_step * (slice_count - 1) if nominal_step else MIN_TRAVEL_UM
    if np.ptp(stage_z_um) < min_travel and not is_strictly_monotonic(stage_z_um):
        return None
    if nominal_step and _is_evenly_spaced(stage_z_um, nominal_step, is_declared=True):
        return SliceLayout(list(range(slice_count)), nominal_step, None)

    order = np.argsort(stage_z_um, kind="stable")
    is_new_position = np.diff(stage_z_um[order]) > MAX_REPEAT_DISTANCE_STEPS * estimate_typical_gap(stage_z_um)
    indices = [int(repeats.min()) for repeats in np.split(order, np.flatnonzero(is_new_position) + 1)]
    if np.mean(np.diff(stage_z_um[sorted(indices)]) < 0) > MIN_DESCENDING_FRACTION:
        indices.reverse()
    z_step, z_positions = _estimate_spacing(np.abs(stage_z_um[indices] - stage_z_um[indices[0]]), nominal_step)

    diagnostics = []
    if dropped_count := slice_count - len(indices):
        diagnostics.append(
            create_diagnostic(DiagnosticCode.Z_POSITIONS_REPEATED, dropped_count=dropped_count, slice_count=slice_count)
        )
    if indices != sorted(indices):
        diagnostics.append(create_diagnostic(DiagnosticCode.Z_POSITIONS_REORDERED))
    if z_positions:
        diagnostics.append(create_diagnostic(DiagnosticCode.Z_POSITIONS_UNEVEN))
    return SliceLayout(indices, z_step, z_positions, tuple(diagnostics))


def _is_multiple(values: np.ndarray | float, resolution: float) -> bool:
    ratios = np.divide(values, resolution)
    return bool(np.all(np.abs(ratios - np.rint(ratios)) < RESOLUTION_RELATIVE_TOLERANCE))


def _find_rounding_range(positions: np.ndarray, step: float) -> float:
    """Return the range in µm of the errors that the stage's resolution adds to positions that are `step` apart."""
    resolution = next((size for size in STAGE_RESOLUTIONS_UM if _is_multiple(positions - positions[0], size)), 0)
    return 0 if not resolution or _is_multiple(step, resolution) else resolution


def _is_evenly_spaced(positions: np.ndarray, step: float, *, is_declared: bool) -> bool:
    """Return whether `positions` advance by `step` in either direction, within noise and rounding."""
    rounding_range = _find_rounding_range(positions, step)
    if not is_declared and step < MIN_STEP_IN_RESOLUTIONS * rounding_range:
        rounding_range = 0
    residuals = positions - np.sign(positions[-1] - positions[0]) * step * np.arange(len(positions))
    return bool(np.ptp(residuals) < MAX_EVEN_RESIDUAL_RANGE_STEPS * step + rounding_range)


def _estimate_spacing(travel_um: np.ndarray, nominal_step: float | None) -> tuple[float, tuple[float, ...] | None]:
    """Return the z step in µm and, if the increasing `travel_um` is unevenly spaced, its values in z steps."""
    if nominal_step and _is_evenly_spaced(travel_um, nominal_step, is_declared=True):
        return nominal_step, None
    fitted_step = float(np.polyfit(np.arange(len(travel_um)), travel_um, 1)[0])
    is_even = _is_evenly_spaced(travel_um, fitted_step, is_declared=False)
    step = float(f"{fitted_step if is_even else np.median(np.diff(travel_um)):.6g}")
    if nominal_step:
        median_error = 0 if is_even else min(_find_rounding_range(travel_um, nominal_step), nominal_step / 2)
        if abs(step - nominal_step) <= NOMINAL_STEP_RELATIVE_TOLERANCE * nominal_step + median_error:
            step = nominal_step
    return step, None if is_even else tuple((travel_um / step).tolist())
