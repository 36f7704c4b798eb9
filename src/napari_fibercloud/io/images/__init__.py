"""Opens microscope files as a lazy `Stack`.

To add a format:

1. Write `open_FORMAT(path, position) -> ImageSeries`, which reads only headers; `vendors.open_czi` is a short example.
   Load its library with `import_optional`, and leave an unrecorded spacing as None.
2. Add its suffix to `READERS_BY_SUFFIX`. The API, the command line, batches and the docks all dispatch on that table.
3. To open files that are dropped on the viewer, add the suffix to the reader in napari.yaml.

Axis selection, calibration overrides, locking and the translation of exceptions are applied to every reader.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ...core.diagnostics import DiagnosticCode, create_diagnostic
from ...core.errors import FibercloudError
from ...core.project import ImageReference
from ...core.settings import SelectionSettings
from ...core.stack import Stack
from ..read_errors import translate_read_errors
from .data_bar import count_micrograph_rows
from .leica import open_lif
from .mrc import MRC_SUFFIXES, open_mrc
from .ome_zarr import is_zarr, open_zarr
from .series import ImageSeries, select_stack
from .slices import IMAGE_SUFFIXES, open_directory, open_slices
from .tiff import open_tiff
from .vendors import open_czi, open_nd2
from .video import VIDEO_SUFFIXES, open_video

InputPaths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

READERS_BY_SUFFIX: dict[str, Callable[[Path, int], ImageSeries]] = {
    **dict.fromkeys(IMAGE_SUFFIXES, lambda path, _position: open_slices([path], path)),
    **dict.fromkeys((".tif", ".tiff", ".btf", ".tf2", ".tf8", ".lsm", ".stk"), open_tiff),
    **dict.fromkeys(VIDEO_SUFFIXES, open_video),
    **dict.fromkeys(MRC_SUFFIXES, open_mrc),
    ".nd2": open_nd2,
    ".lif": open_lif,
    ".czi": open_czi,
}


def expand_paths(input_paths: InputPaths) -> list[Path]:
    """Return `input_paths` as a list, with glob patterns expanded: Windows shells pass them on unexpanded."""
    expanded_paths: list[Path] = []
    for path in map(Path, [input_paths] if isinstance(input_paths, str | os.PathLike) else input_paths):
        matches = sorted(path.parent.glob(path.name)) if set("*?") & set(path.name) and not path.exists() else []
        expanded_paths += [match for match in matches if not match.name.startswith(".")] or [path]
    if not expanded_paths:
        raise FibercloudError("No file was given.")
    return expanded_paths


def _create_reference(paths: list[Path], selection: SelectionSettings) -> ImageReference:
    return ImageReference(tuple(path.absolute() for path in paths), selection)


def read_stack(input_paths: InputPaths, selection: SelectionSettings) -> Stack:
    """Open a file, a directory of slices or a list of slices as a lazy `Stack`. Only headers are read."""
    paths = expand_paths(input_paths)
    stack = select_stack(open_image_series(paths, selection.position), selection)
    stack.validate_z_axis()
    return replace(stack, reference=_create_reference(paths, selection))


def read_single_image(input_paths: InputPaths, selection: SelectionSettings | None = None) -> Stack:
    """Read one 2D image, optical or SEM, as a `Stack` of one slice without a z step. A data bar is cropped off."""
    selection = selection or SelectionSettings()
    paths = expand_paths(input_paths)
    series = open_image_series(paths, selection.position)
    path = series.path
    if (slice_count := series.sizes.get("T" if selection.time_as_z else "Z", 1)) > 1:
        raise FibercloudError(f"{path} holds {slice_count:,} slices, so it is not a single image.")
    stack = select_stack(series, selection)
    pixels = stack.image(0)
    with translate_read_errors(path):
        row_count = count_micrograph_rows(series.path, pixels)
    data_bar = create_diagnostic(DiagnosticCode.DATA_BAR_EXCLUDED, row_count=len(pixels) - row_count)
    return replace(
        stack,
        shape=(1, row_count, stack.shape[2]),
        image=lambda _index: pixels[:row_count].copy(),
        geometry=replace(stack.geometry, z_step=None),
        reference=_create_reference(paths, selection),
        diagnostics=(*stack.diagnostics, data_bar) if row_count < len(pixels) else stack.diagnostics,
    )


def open_image_series(input_paths: list[Path], position: int = 0) -> ImageSeries:
    """Open one `position` of `input_paths`, with all its channels and time points."""
    with translate_read_errors(input_paths[0]):
        return _dispatch_reader(input_paths, position)


def _dispatch_reader(input_paths: list[Path], position: int) -> ImageSeries:
    for file in input_paths:
        if not file.exists():
            raise FibercloudError(f"{file} does not exist.")
    path = input_paths[0]
    if len(input_paths) > 1:
        image_paths = [
            file for file in input_paths if file.suffix.lower() in IMAGE_SUFFIXES and not file.name.startswith(".")
        ]
        if not image_paths:
            raise FibercloudError(f"{path} is one of {len(input_paths)} inputs, and only single slices can be listed.")
        return open_slices(image_paths, path.parent)
    if path.is_dir():
        if is_zarr(path):
            return open_zarr(path, position)
        return open_directory(path, position)
    if path.suffix.lower() not in READERS_BY_SUFFIX:
        raise FibercloudError(f"{path} is not a TIFF, ND2, LIF, CZI, DV, MRC, OME-Zarr, video or directory of slices.")
    return READERS_BY_SUFFIX[path.suffix.lower()](path, position)
