"""Diagnostics that describe the layout of a view array, and the corrections of its rig."""

import math

import numpy as np

from ..core.diagnostics import Diagnostic, DiagnosticCode, create_diagnostic
from ..core.views import ViewGrid
from .rig_errors import RigErrors, compute_axis_deviation

# Smaller errors are corrected but not reported. Keys are the fields of the diagnostic; values are empirical.
MIN_REPORTED_ERRORS = {"camera_roll_deg": 0.15, "roll_std_deg": 0.03, "position_std_px": 0.2, "exposure_std_percent": 2}
_DIRECTION_NAMES = (("up", "down"), ("left", "right"))  # by axis, then negative and positive


def describe_grid(grid: ViewGrid, grid_positions: np.ndarray, *, is_serpentine: bool) -> str:
    """Return a phrase such as "A grid of 5 x 7 views". `grid_positions` (view, 2) count from 0."""
    if grid.directions:
        return "A lens array"
    row_count, column_count = grid_positions.max(axis=0) + 1
    phrases = [f"A grid of {row_count} x {column_count} views"]
    if grid.in_sequence:
        phrases.append("serpentine" if is_serpentine else "row by row")
    if (missing_count := row_count * column_count - len(grid_positions)) > 0:
        phrases.append(f"with {missing_count} missing")
    return ", ".join(phrases)


def describe_layout(grid_description: str, steps: np.ndarray, grid_positions: np.ndarray) -> Diagnostic:
    """Return the diagnostic of the grid, and of the parallax `steps` (2, 2) per row and per column of views."""
    phrases = []
    for grid_axis, axis_name in ((1, "column"), (0, "row")):
        if grid_positions[:, grid_axis].any():
            image_axis = int(np.abs(steps[grid_axis]).argmax())
            direction_name = _DIRECTION_NAMES[image_axis][int(steps[grid_axis, image_axis] > 0)]
            phrases.append(f"{direction_name} with the {axis_name}")
    return create_diagnostic(DiagnosticCode.VIEW_LAYOUT, layout=grid_description, parallax=" and ".join(phrases))


def describe_corrections(rig_errors: RigErrors, binning: int) -> list[Diagnostic]:
    """Return one diagnostic of those `rig_errors`, estimated at `binning`, that are worth reporting; or none."""
    errors = {
        "camera_roll_deg": compute_axis_deviation(rig_errors.steps[1]),
        "roll_std_deg": math.degrees(rig_errors.roll.std()),
        "position_std_px": binning * rig_errors.shift.std(axis=0).mean(),
        "exposure_std_percent": 100 * rig_errors.gain.std(),
    }
    reported_errors = {name: value for name, value in errors.items() if value > MIN_REPORTED_ERRORS[name]}
    return [create_diagnostic(DiagnosticCode.VIEW_ERRORS_CORRECTED, **reported_errors)] if reported_errors else []
