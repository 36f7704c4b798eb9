"""`ImageSeries`, which every image reader returns, and the selection of one `Stack` from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from threading import Lock

import numpy as np

from ...core.diagnostics import Diagnostic, DiagnosticCode, create_diagnostic
from ...core.errors import FibercloudError, TimeSeriesError
from ...core.geometry import Geometry
from ...core.settings import SelectionSettings
from ...core.stack import MAX_PIXELS_PER_IMAGE, MAX_SLICE_COUNT, Stack
from ..read_errors import translate_read_errors
from .z_positions import SliceLayout, sort_slices

Spacing = tuple[float | None, float | None, float | None]  # z, y, x in µm; None for an uncalibrated axis
UNKNOWN_SPACING: Spacing = (None, None, None)

MAX_PLANE_COUNT = 1_000_000  # of the formats whose library lists every declared plane
MAX_COLOR_COUNT = 4  # per pixel of the largest image
MIN_ACQUIRED_FRACTION = 0.5  # of the declared slices of a stack


@dataclass(frozen=True)
class ImageSeries:
    """One stage position of a file, with all its channels and time points. Every image reader returns one.

    Attributes
    ----------
    path : Path
        The file or directory, which names the stack and its errors.
    sizes : Mapping[str, int]
        The size of each axis: "Y" and "X", and any of "T", "C", "Z" and "S" (color samples).
    dtype : numpy.dtype
        The pixel type.
    read_plane : callable
        ``read_plane(time, channel, z)`` returns one image, with shape (y, x) or (y, x, color).
    spacing_um : tuple of 3 float or None
        The recorded (z, y, x) spacing, with None for an uncalibrated axis.
    position_count : int
        The number of stage positions, tiles or scenes in the file.
    read_stage_z_um : callable
        ``read_stage_z_um(time, channel, z)`` returns the recorded position of one plane, or None.
    z_positions : tuple of float, or None
        Each slice's position in z steps, if the reader knows them to be uneven.
    diagnostics : tuple of Diagnostic
        What the reader assumed or excluded.
    has_plane : callable
        ``has_plane(time, channel, z)`` is false for a declared plane that an aborted acquisition did not write.
    time_as_z_step_um : float or None
        The z step if the time points are slices, for a format that records a step regardless of the axes.
    has_file_per_slice : bool
        Whether the slices are separate image files, with no metadata that joins them.
    """

    path: Path
    sizes: Mapping[str, int]
    dtype: np.dtype
    read_plane: Callable[[int, int, int], np.ndarray]
    spacing_um: Spacing = UNKNOWN_SPACING
    position_count: int = 1
    read_stage_z_um: Callable[[int, int, int], float | None] = lambda _time, _channel, _z: None
    z_positions: tuple[float, ...] | None = None
    diagnostics: tuple[Diagnostic, ...] = ()
    has_plane: Callable[[int, int, int], bool] = lambda _time, _channel, _z: True
    time_as_z_step_um: float | None = None
    has_file_per_slice: bool = False

    def __post_init__(self) -> None:
        validate_sizes(self.path, self.sizes)


def validate_sizes(path: Path, sizes: Mapping[str, int]) -> None:
    """Raise `FibercloudError` if the declared `sizes` exceed the limits. Call it before allocating for them."""
    pixel_count = sizes.get("Y", 1) * sizes.get("X", 1)
    if (
        pixel_count * max(sizes.get("S", 1) / MAX_COLOR_COUNT, 1) > MAX_PIXELS_PER_IMAGE
        or max((size for axis, size in sizes.items() if axis not in ("Y", "X")), default=0) > MAX_SLICE_COUNT
    ):
        declared_sizes = ", ".join(f"{axis.lower()} = {size:,}" for axis, size in sizes.items() if size > 1)
        raise FibercloudError(
            f"{path} declares {declared_sizes}; "
            f"the limits are {MAX_SLICE_COUNT:,} slices of {MAX_PIXELS_PER_IMAGE // 10**6} megapixels."
        )


def validate_plane_count(path: Path, plane_count: int) -> None:
    """Raise `FibercloudError` if `plane_count`, over all axes and positions, exceeds `MAX_PLANE_COUNT`."""
    if plane_count > MAX_PLANE_COUNT:
        raise FibercloudError(
            f"{path} declares {plane_count:,} planes; "
            f"the limits are {MAX_PLANE_COUNT:,} in a file and {MAX_SLICE_COUNT:,} in a stack."
        )


def validate_axis_index(path: Path, axis: str, index: int, axis_size: int) -> None:
    """Raise `FibercloudError` unless `index` < `axis_size` for the channel, time or position `axis` of `path`."""
    if index >= axis_size:
        raise FibercloudError(f"{path} has no {axis} {index}: expected 0 to {axis_size - 1}.")


def select_stack(series: ImageSeries, selection: SelectionSettings) -> Stack:
    """Return the channel and time point of `series` that `selection` specifies, as a lazy `Stack`."""
    sizes, path = {"T": 1, "C": 1, "Z": 1, "S": 1, **series.sizes}, series.path
    slice_axis = "T" if selection.time_as_z else "Z"
    if selection.time_as_z and sizes["Z"] > 1:
        raise FibercloudError(f"{path} has a z axis of its own, so its time points cannot be the slices.")
    if sizes[slice_axis] == 1 and sizes["T"] > 1:
        raise TimeSeriesError(
            f"{path} has no z axis, only {sizes['T']} time points; if they are a focus sweep, choose 'time as z'."
        )
    is_color = sizes["S"] >= 3
    color_index = selection.channel if is_color and sizes["C"] == 1 else None
    channel = (selection.channel or 0) if color_index is None else 0
    choices = {
        "channel": (channel, sizes["C"]) if color_index is None else (color_index, 3),
        "time": (selection.time, 1 if selection.time_as_z else sizes["T"]),
        "position": (selection.position, series.position_count),
    }
    for axis, (selected_index, axis_size) in choices.items():
        validate_axis_index(path, axis, selected_index, axis_size)

    plane_indices = [
        (index, channel, 0) if selection.time_as_z else (selection.time, channel, index)
        for index in range(sizes[slice_axis])
    ]
    nominal_step = series.time_as_z_step_um if selection.time_as_z else series.spacing_um[0]
    with translate_read_errors(path):
        layout = _select_planes(series, plane_indices, nominal_step)
    lock = Lock()  # the viewer and a worker may read concurrently, and few readers are thread-safe

    def read_slice(index: int) -> np.ndarray:
        plane_index = plane_indices[layout.indices[index]]
        with lock, translate_read_errors(path):
            pixels = series.read_plane(*plane_index).reshape(sizes["Y"], sizes["X"], -1)
        return pixels[..., :3] if is_color and color_index is None else pixels[..., color_index or 0]

    _, pixel_y, pixel_x = series.spacing_um
    return Stack(
        path.name or path.resolve().name,
        (len(layout.indices), sizes["Y"], sizes["X"]),
        series.dtype,
        read_slice,
        Geometry(layout.z_step, (pixel_y or pixel_x, pixel_x) if pixel_x else None),
        is_color and color_index is None,
        layout.z_positions,
        {axis: choice for axis, choice in choices.items() if choice[1] > 1},
        layout.diagnostics,
        has_file_per_slice=series.has_file_per_slice,
    )


def _select_planes(
    series: ImageSeries, plane_indices: list[tuple[int, int, int]], nominal_step: float | None
) -> SliceLayout:
    """Return which of the declared `plane_indices` to use as slices, in which order and at which positions."""
    indices = [index for index, plane_index in enumerate(plane_indices) if series.has_plane(*plane_index)]
    declared_count, z_positions = len(plane_indices), series.z_positions
    diagnostics = series.diagnostics
    if len(indices) < declared_count:
        if len(indices) < max(MIN_ACQUIRED_FRACTION * declared_count, 2):
            time, channel, _ = plane_indices[0]
            raise FibercloudError(
                f"{series.path} holds only {len(indices):,} of the {declared_count:,} slices that it declares for "
                f"time {time}, channel {channel}: the acquisition was aborted, or a file is missing."
            )
        code = DiagnosticCode.ACQUISITION_ABORTED
        diagnostics += (create_diagnostic(code, slice_count=len(indices), declared_count=declared_count),)
        if indices[-1] - indices[0] >= len(indices):
            z_positions = tuple(float(index - indices[0]) for index in indices)
    readings = (series.read_stage_z_um(*plane_indices[index]) for index in indices)
    stage_z_um = list(takewhile(lambda position: position is not None, readings))
    if len(stage_z_um) < len(indices) or not (layout := sort_slices(np.array(stage_z_um), nominal_step)):
        return SliceLayout(indices, nominal_step, z_positions, diagnostics)
    diagnostics = tuple(entry for entry in diagnostics if entry.code != DiagnosticCode.FILES_NOT_NUMBERED)
    return layout._replace(
        indices=[indices[index] for index in layout.indices], diagnostics=diagnostics + layout.diagnostics
    )
