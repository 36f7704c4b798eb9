"""Reads an array of views from a directory, a multi-page TIFF or a single-image mosaic."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from ...core.diagnostics import DiagnosticCode
from ...core.errors import FibercloudError, NotAStackError
from ...core.settings import RigSettings
from ...core.views import MIN_VIEW_SIDE_PX, ViewGrid
from ..read_errors import translate_read_errors
from . import InputPaths, expand_paths, open_image_series
from .series import ImageSeries
from .slices import IMAGE_SUFFIXES, list_image_paths, open_ordered_slices

LABELLED_NUMBER_PATTERN = re.compile(r"([a-z]*)[_ -]?(\d+(?:\.\d+)?)")
ROW_LABELS, COLUMN_LABELS = ("r", "row", "y"), ("c", "col", "column", "x")

# Heuristics for file names.
MAX_COUNTER_RANGE_PER_FILE = 1.5  # a sparser number is not a counter
MAX_GRID_CELLS_PER_FILE = 3  # a sparser pair of numbers is not a grid
MIN_UNLABELLED_GRID_SIDE, MAX_UNLABELLED_GRID_ASPECT_RATIO = 3, 2  # for numbers without a row or column label
# Heuristics for pixels. An axis is color if gradients along it correlate this well, or by this margin better than
# those of adjacent views.
COLOR_CORRELATION, COLOR_CORRELATION_MARGIN = 0.8, 0.2
MIN_SCENE_CONTRAST_RATIO = 0.7  # standard deviation of the center view over that of the mosaic


def read_views(input_paths: InputPaths, rig: RigSettings, *, is_declared: bool = True) -> ViewGrid:
    """Open views lazily. Unless `is_declared`, raise `NotAStackError` for an input that could be something else."""
    paths = expand_paths(input_paths)
    with translate_read_errors(paths[0]):
        input_path = paths[0] if len(paths) == 1 else paths[0].parent
        candidate_paths = list_image_paths(input_path) if len(paths) == 1 and input_path.is_dir() else paths
        name = input_path.name or input_path.resolve().name
        if indices_by_path := _parse_grid_indices(
            [path for path in candidate_paths if path.suffix.lower() in IMAGE_SUFFIXES], is_declared
        ):
            series = open_ordered_slices(list(indices_by_path), input_path)
            return _create_view_grid(
                name, series, _create_view_reader(series, ["Z"]), np.array(list(indices_by_path.values())), rig
            )
        series = open_image_series(paths)
    return _convert_series_to_views(name, series, rig, is_declared)


def _parse_grid_indices(paths: list[Path], is_declared: bool) -> dict[Path, np.ndarray]:
    """Return each path's (row, column), if two numbers in the names identify the files and no single counter does."""
    paths_by_pattern = defaultdict(list)
    for path in sorted(paths):
        paths_by_pattern[re.sub(r"[-_ ]*\d+(\.\d+)?", "#", path.stem.casefold())].append(path)
    paths = max(paths_by_pattern.values(), key=len, default=[])
    matches = [LABELLED_NUMBER_PATTERN.findall(path.stem.casefold()) for path in paths]
    if len(paths) < 4 or len(set(map(len, matches))) > 1:
        return {}
    labels = [label for label, _ in matches[0]]
    numbers = np.array([[float(digit_text) for _, digit_text in file_matches] for file_matches in matches])
    for position in range(len(labels)):  # row and column numbers may be signed offsets from the center
        numbers[:, position] *= [-1 if _is_negative(path, position) else 1 for path in paths]
    digit_counts = [len(digit_text) for _, digit_text in matches[0]]
    varying_positions = [index for index in range(len(labels)) if len(set(numbers[:, index])) > 1]
    max_counter_range = MAX_COUNTER_RANGE_PER_FILE * len(paths)
    if is_declared and len(varying_positions) == 1 and np.ptp(numbers[:, varying_positions[0]]) > max_counter_range:
        # Too sparse for a counter: row and column may be concatenated, as in 0412.
        width = max(len(file_matches[varying_positions[0]][1]) for file_matches in matches)
        numbers = np.column_stack(np.divmod(numbers[:, varying_positions[0]], 10 ** (width // 2)))
        labels, digit_counts, varying_positions = ["", ""], [0, 0], [0, 1]
    for pair in combinations([index for index in varying_positions if 1 < len(set(numbers[:, index])) < len(paths)], 2):
        row, column = pair[::-1] if labels[pair[0]] in COLUMN_LABELS and labels[pair[1]] not in COLUMN_LABELS else pair
        grid_indices = np.column_stack([_convert_to_indices(numbers[:, index]) for index in (row, column)])
        grid_shape = grid_indices.max(axis=0) + 1
        # Several z-stacks in one directory also have two counters, but rarely of similar range and width.
        has_similar_counters = (
            not labels[column]
            and digit_counts[row] == digit_counts[column]
            and MIN_UNLABELLED_GRID_SIDE <= grid_shape.min() >= grid_shape.max() / MAX_UNLABELLED_GRID_ASPECT_RATIO
        )
        is_unambiguous = has_similar_counters or (labels[row] in ROW_LABELS and labels[column] in COLUMN_LABELS)
        is_grid = len(np.unique(grid_indices, axis=0)) == len(paths) >= grid_shape.prod() / MAX_GRID_CELLS_PER_FILE
        if is_grid and (is_declared or is_unambiguous):
            return {paths[index]: grid_indices[index] for index in np.lexsort(grid_indices.T[::-1])}
    return {}


def _is_negative(path: Path, position: int) -> bool:
    start = list(LABELLED_NUMBER_PATTERN.finditer(path.stem.casefold()))[position].start(2)
    return re.search(r"(^|[_=( a-z])-$", path.stem.casefold()[:start]) is not None


def _convert_to_indices(numbers: np.ndarray) -> np.ndarray:
    return np.rint((numbers - numbers.min()) / np.diff(np.unique(numbers)).min()).astype(int)


def _create_view_reader(series: ImageSeries, axes: list[str]) -> Callable[[int], np.ndarray]:
    """Return a function that reads a view by its flat index over `axes`."""
    # The pages of one file share a handle; separate files can be decoded concurrently.
    lock = Lock() if series.path.is_file() else None

    def read_view(view_index: int) -> np.ndarray:
        axis_indices = (
            dict(zip(axes, map(int, np.unravel_index(view_index, [series.sizes[axis] for axis in axes])), strict=True))
            if axes
            else {}
        )
        with lock or Lock(), translate_read_errors(series.path):
            pixels = series.read_plane(axis_indices.get("T", 0), axis_indices.get("C", 0), axis_indices.get("Z", 0))
            pixels = pixels.reshape(series.sizes["Y"], series.sizes["X"], -1)
        return (
            pixels[..., :3]
            if pixels.shape[2] >= 3 and "S" not in axis_indices
            else pixels[..., axis_indices.get("S", 0)]
        )

    return read_view


def _create_view_grid(
    name: str, series: ImageSeries, read_view: Callable[[int], np.ndarray], grid_indices: np.ndarray, rig: RigSettings
) -> ViewGrid:
    shape = (len(grid_indices), series.sizes["Y"], series.sizes["X"])
    return ViewGrid(
        name, shape, series.dtype, read_view, read_view(0).ndim == 3, grid_indices, rig, grid_indices.ndim == 1
    )


def _is_last_axis_color(series: ImageSeries, axes: list[str]) -> bool:
    """Return whether the last of `axes` is color: channels correlate more in fine detail than adjacent views do."""
    read_view, last_axis_size = _create_view_reader(series, axes), series.sizes[axes[-1]]
    first, third, following = (
        np.diff(np.atleast_3d(read_view(view_index))[..., 0].astype(np.float32)).ravel()
        for view_index in (0, 2, last_axis_size)
    )
    with np.errstate(invalid="ignore"):
        min_correlation = min(np.corrcoef(first, following)[0, 1] + COLOR_CORRELATION_MARGIN, COLOR_CORRELATION)
        return not np.corrcoef(first, third)[0, 1] < min_correlation


def _has_scene_content(grid: ViewGrid) -> bool:
    """Return whether the center view varies across lenses; a woven mesh is periodic too, but its cells are alike."""
    if not grid.directions or grid.mosaic is None:
        return False
    center_std = grid.image(grid.shape[0] // 2).std(axis=(0, 1)).mean()
    return bool(center_std > MIN_SCENE_CONTRAST_RATIO * grid.mosaic[::3, ::3].std(axis=(0, 1)).mean())


def _convert_series_to_views(name: str, series: ImageSeries, rig: RigSettings, is_declared: bool) -> ViewGrid:
    axes = [axis for axis, size in series.sizes.items() if axis in "TCZ" and size > 1]
    if not axes:
        grid = create_views_from_array(_create_view_reader(series, axes)(0), rig, name)
        if is_declared or _has_scene_content(grid):
            return grid
    if not is_declared:
        raise NotAStackError(f"{name} cannot be identified as an array of views.")
    # TIFF writers store 3 or 4 columns of grayscale views as color samples, and ImageJ stores colors as channels.
    if len(axes) == 1 and series.sizes.get("S", 1) > 2 and not _is_last_axis_color(series, [*axes, "S"]):
        axes.append("S")
    elif (
        axes[1:]
        and series.sizes.get("C") == 3
        and _is_last_axis_color(series, [*(axis for axis in axes if axis != "C"), "C"])
    ):
        axes.remove("C")
        read_channel = series.read_plane
        series = replace(
            series, read_plane=lambda t, _, z: np.stack([read_channel(t, c, z) for c in range(3)], axis=-1)
        )
    read_view, axis_sizes = _create_view_reader(series, axes), [series.sizes[axis] for axis in axes]
    if len(axes) > 2:
        raise FibercloudError(f"{name} has {len(axes)} axes besides its images', {axis_sizes}, and views have 1 or 2.")
    if len(axes) == 2:
        return _create_view_grid(name, series, read_view, np.argwhere(np.ones(axis_sizes)), rig)
    sequence_indices = np.rint(series.z_positions).astype(int) if series.z_positions else np.arange(axis_sizes[0])
    exclusions = tuple(entry for entry in series.diagnostics if entry.code == DiagnosticCode.FILE_EXCLUDED)
    return replace(_create_view_grid(name, series, read_view, sequence_indices, rig), diagnostics=exclusions)


def create_views_from_array(array: Any, rig: RigSettings, name: str = "The array") -> ViewGrid:
    """Wrap a mosaic (y, x), views (view, y, x) or views (row, column, y, x), each with or without a color axis."""
    is_color = array.ndim > 2 and array.shape[-1] in (3, 4)
    *grid_shape, height, width = array.shape[:-1] if is_color else (*array.shape, 0, 0)[: max(array.ndim, 2)]
    if array.ndim < 2 or len(grid_shape) > 2 or min(height, width) < MIN_VIEW_SIDE_PX:
        raise FibercloudError(f"{name} has shape {array.shape}, which is neither views nor a mosaic of them.")

    def read_view(view_index: int) -> np.ndarray:
        pixels = np.asarray(array[np.unravel_index(view_index, grid_shape)] if grid_shape else array)
        return pixels[..., :3] if is_color else pixels

    if not grid_shape:
        from ...lightfield.mosaic import split_mosaic

        return split_mosaic(read_view(0), rig, name)
    grid_indices = np.argwhere(np.ones(grid_shape)) if len(grid_shape) == 2 else np.arange(grid_shape[0])
    return ViewGrid(
        name,
        (len(grid_indices), height, width),
        np.dtype(array.dtype),
        read_view,
        is_color,
        grid_indices,
        rig,
        len(grid_shape) == 1,
    )
