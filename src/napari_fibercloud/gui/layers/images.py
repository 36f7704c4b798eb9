"""Conversion between stacks or view grids and image layers."""

import math
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ...core.diagnostics import DiagnosticCode, has_diagnostic
from ...core.errors import SingleImageError
from ...core.settings import SelectionSettings
from ...core.stack import Stack
from ...core.views import ViewGrid
from ..state.records import InputRecord
from .transforms import get_zyx_axes, to_geometry, to_transform

MAX_IN_MEMORY_VALUE_COUNT = 130_000_000  # a larger stack is displayed lazily, and only in 2D
CONTRAST_PERCENTILES = (0.02, 99.98)
CONTRAST_SAMPLE_SLICE_COUNT = 5
CONTRAST_SAMPLE_STRIDE_PX = 3

type LayerData = tuple[Any, dict[str, Any], str]  # napari's (data, keyword arguments, layer type)


def create_stack_layer(
    stack: Stack, input_paths: tuple[str, ...] = (), selection: SelectionSettings | None = None
) -> LayerData:
    """Read `stack` for display. This is slow, so call it in a worker thread."""
    shape = (*stack.extent, 3) if stack.color else stack.extent
    if math.prod(shape) <= MAX_IN_MEMORY_VALUE_COUNT:
        data = stack.to_array()
        sample_slices = data[:: max(len(data) // CONTRAST_SAMPLE_SLICE_COUNT, 1)]
    else:
        import dask.array

        sample_slices = stack.read_nearest_slice(stack.uniform_slice_count // 2)[None]
        data = dask.array.map_blocks(
            lambda block_id: stack.read_nearest_slice(block_id[0])[None],
            chunks=((1,) * stack.uniform_slice_count, *shape[1:]),
            meta=np.empty((0,) * len(shape), sample_slices.dtype),
            name=f"fibercloud-{uuid.uuid4()}",
        )
    layer_options = {
        "name": Path(stack.name).stem,
        "rgb": stack.color,
        "metadata": InputRecord(stack, input_paths, selection or SelectionSettings(), data).to_metadata(),
        "contrast_limits": _estimate_contrast_limits(sample_slices),
        "axis_labels": tuple("zyx"),
    }
    return data, layer_options | to_transform(stack.geometry), "image"


def _estimate_contrast_limits(slices: np.ndarray) -> tuple[float, float]:
    values = slices[:, ::CONTRAST_SAMPLE_STRIDE_PX, ::CONTRAST_SAMPLE_STRIDE_PX].astype(np.float32)
    values = values[np.isfinite(values)]
    low, high = np.percentile(values, CONTRAST_PERCENTILES) if values.size else (0, 1)
    return float(low), float(high if high > low else low + 1)


def create_views_layer(grid: ViewGrid, input_paths: tuple[str, ...] = ()) -> LayerData:
    """Display a mosaic as one image, and separate views along a slider axis."""
    if grid.mosaic is None:
        views = Stack(grid.name, grid.shape, grid.dtype, grid.image, color=grid.color)
        data, layer_options, _ = create_stack_layer(views)
        layer_options["axis_labels"] = ("view", "y", "x")
    else:
        data, layer_options = grid.mosaic, {"name": Path(grid.name).stem, "rgb": grid.color}
    return data, layer_options | {"metadata": InputRecord(grid, input_paths).to_metadata()}, "image"


def get_input_record(layer: Any) -> InputRecord:
    """Return the record of an image layer, or an empty one."""
    return InputRecord.from_metadata(layer.metadata) or InputRecord()


def get_opened_stack(layer: Any) -> Stack | None:
    """Return the stack that this plugin read into `layer`, unless the layer's data has been replaced."""
    record = get_input_record(layer)
    return record.opened_input if isinstance(record.opened_input, Stack) and record.layer_data is layer.data else None


def get_input_paths(layer: Any) -> list[Path]:
    """Return the files or the directory that an image layer was read from."""
    return [Path(path) for path in get_input_record(layer).input_paths or [layer.source.path] if path]


def get_full_resolution_data(layer: Any) -> Any:
    """Return the array of an image layer, or the first level of its pyramid."""
    return layer.data[0] if layer.multiscale else layer.data


def is_misread_by_napari(layer: Any, file_stack: Stack) -> bool:
    """Return whether napari's reader filled `layer` with other pixels than `file_stack` has, and nobody edited them.

    It ignores palettes, MinIsWhite and the recorded order of slices.
    """
    from napari_builtins.io import magic_imread

    data = get_full_resolution_data(layer)
    sample_indices = (0, len(data) // 2, len(data) - 1)

    def has_same_samples(read_slice: Callable[[int], Any], *, color_count: int | None = None) -> bool:
        return all(
            np.array_equal(np.asarray(data[index])[..., :color_count], read_slice(index), equal_nan=True)
            for index in sample_indices
        )

    if (
        len(data) == file_stack.shape[0]
        and not has_diagnostic(file_stack.diagnostics, DiagnosticCode.Z_POSITIONS_REORDERED)
        and has_same_samples(file_stack.image, color_count=3 if layer.rgb else None)
    ):
        return False
    unedited_data = magic_imread(layer.source.path)
    unedited_data = unedited_data[0] if isinstance(unedited_data, list) else unedited_data  # a pyramid
    return unedited_data.shape == data.shape and has_same_samples(unedited_data.__getitem__)


def extract_stack(layer: Any, world_position: tuple[float, ...]) -> Stack:
    """Return the pixels and the calibration of `layer`. Axes other than z, y and x are indexed at `world_position`."""
    if layer.ndim < 3:
        raise SingleImageError.from_name(layer.name)
    data, axes, is_rgb = get_full_resolution_data(layer), get_zyx_axes(layer), bool(layer.rgb)
    max_indices = np.subtract(data.shape[: layer.ndim], 1)
    indices = np.clip(np.rint(layer.world_to_data(world_position)), 0, max_indices).astype(int)

    def read_slice(slice_index: int) -> np.ndarray:
        key = tuple(slice_index if axis == axes[0] else indices[axis] for axis in range(layer.ndim - 2))
        pixels = np.asarray(data[key])
        return pixels[..., :3] if is_rgb else pixels

    slice_count, height, width = (data.shape[axis] for axis in axes)
    geometry = to_geometry([layer.scale[axis] for axis in axes], [layer.units[axis] for axis in axes])
    stack = Stack(layer.name, (slice_count, height, width), np.dtype(data.dtype), read_slice, geometry, is_rgb)
    stack.validate_z_axis()
    return stack
