"""Reads plain TIFF and BigTIFF, and the TIFF files of ImageJ, OME, Micro-Manager, MetaMorph and Zeiss LSM."""

import logging
import math
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from ...core.diagnostics import Diagnostic, DiagnosticCode, create_diagnostic
from ...core.errors import FibercloudError
from ..read_errors import translate_read_errors
from .ndtiff import NdtiffIndex
from .ome import count_ome_planes, find_ome_pixels, list_ome_file_names, read_ome_root, read_ome_z_positions
from .series import ImageSeries, validate_axis_index, validate_plane_count, validate_sizes
from .tiff_calibration import read_page_z_um, read_tiff_spacing

TIFF_SUFFIXES = (".tif", ".tiff")
POSITION_AXES = "PMRJK"  # tifffile's letters for phase, mosaic, tile, column and row
MMSTACK_SIZE_KEYS = ("Channels", "Slices", "Frames", "Positions")
MAX_IMAGEJ_CHANNEL_COUNT = 7  # ImageJ's own limit, so more "channels" are mislabelled slices
MAX_SMOOTH_PALETTE_STEP = 0.04  # mean difference between adjacent entries, as a fraction of full scale
LOGGED_ERROR_KEYWORDS = ("page offset", "corrupt", "failed to read")
JPEG_COMPRESSIONS = (tifffile.COMPRESSION.OJPEG, tifffile.COMPRESSION.JPEG)  # their decoder converts YCbCr to RGB


@contextmanager
def raise_logged_errors() -> Iterator[None]:
    """Raise `TiffFileError` for a broken page chain or a missing file: tifffile only logs these, and drops slices."""
    error_messages: list[str] = []
    thread_id = threading.get_ident()

    def filter_record(record: logging.LogRecord) -> bool:
        message = record.getMessage()
        if record.thread == thread_id and any(keyword in message for keyword in LOGGED_ERROR_KEYWORDS):
            error_messages.append(message)
        return record.thread != thread_id

    logger = logging.getLogger("tifffile")
    logger.addFilter(filter_record)
    try:
        yield
    finally:
        logger.removeFilter(filter_record)
    if error_messages:
        raise tifffile.TiffFileError(error_messages[0])


def find_ome_members(path: Path) -> set[Path]:
    """Return all files of the multi-file OME-TIFF or NDTiff that `path` belongs to; an empty set for any other TIFF."""
    with translate_read_errors(path), tifffile.TiffFile(path) as tiff:
        if (ome_root := read_ome_root(path, tiff)) is not None:
            file_names = list_ome_file_names(ome_root)
        else:
            file_names = NdtiffIndex(path, tiff).list_file_names()
        member_paths = {path.with_name(Path(file_name).name) for file_name in file_names}
    return member_paths | {path} if len(member_paths) > 1 else set()


def expand_ome_members(paths: Iterable[Path]) -> set[Path]:
    """Return `paths` and the other members of any readable multi-file OME-TIFF or NDTiff among them."""
    expanded_paths: set[Path] = set()
    for path in paths:
        if path not in expanded_paths and path.suffix.lower() in TIFF_SUFFIXES:
            with suppress(FibercloudError):
                expanded_paths |= find_ome_members(path)
        expanded_paths.add(path)
    return expanded_paths


def open_tiff(path: Path, position: int) -> ImageSeries:
    """Open one series of a TIFF file."""
    with raise_logged_errors(), tifffile.TiffFile(path) as tiff:
        ome_root = read_ome_root(path, tiff)
        validate_plane_count(path, _count_declared_planes(path, tiff, ome_root))
        # Micro-Manager's files have an index of their own, by which each opens without the others.
        for file_name in () if ome_root is None or tiff.is_mmstack else sorted(list_ome_file_names(ome_root)):
            if not (path.parent / file_name).exists():
                raise FibercloudError(f"{path} keeps some of its planes in {file_name}, which is missing.")
    with raise_logged_errors():
        tiff = tifffile.TiffFile(path, omexml=None if ome_root is None else ElementTree.tostring(ome_root, "unicode"))
        try:
            series = _open_tiff_series(tiff, ome_root, path, position)
        except Exception:
            tiff.close()
            raise
    weakref.finalize(series.read_plane, tiff.close)
    return series


def _count_declared_planes(path: Path, tiff: tifffile.TiffFile, ome_root: ElementTree.Element | None) -> int:
    """Return the most planes that any of the metadata declare. tifffile builds lists of that length."""
    plane_counts = [NdtiffIndex(path, tiff).count_planes(), 0 if ome_root is None else count_ome_planes(ome_root)]
    if imagej := tiff.imagej_metadata:
        plane_counts += [int(imagej.get("images", 1)), int(imagej.get("slices", 1)) * int(imagej.get("frames", 1))]
    if tiff.is_mmstack:
        metadata = tiff.micromanager_metadata
        plane_counts.append(math.prod(int(index) + 1 for index in metadata["IndexMap"][:, :4].max(axis=0)))
        if len(list(path.parent.glob("*_MMStack*.tif"))) > 1:  # for a single file, the planned sizes are ignored
            plane_counts.append(math.prod(int(metadata["Summary"].get(key, 1)) for key in MMSTACK_SIZE_KEYS))
    return max(plane_counts)


def _open_tiff_series(
    tiff: tifffile.TiffFile, ome_root: ElementTree.Element | None, path: Path, position: int
) -> ImageSeries:
    series = [candidate for candidate in tiff.series if not candidate.keyframe.is_reduced] or tiff.series
    has_single_page_series = (
        not tiff.is_ome and any(candidate.ndim == candidate.keyframe.ndim for candidate in series) and not tiff.is_lsm
    )
    if (len(series) > 1 and has_single_page_series) or tiff.is_metaseries:
        return _open_pages_as_slices(tiff, path)
    stacks = [candidate for candidate in series if "Z" in candidate.axes] or series  # excludes overview images
    axes, diagnostics = _normalize_axes(stacks[0].axes, stacks[0].shape, is_imagej=tiff.is_imagej)
    tile_count = math.prod(size for axis, size in zip(axes, stacks[0].shape, strict=True) if axis == "P")
    validate_axis_index(path, "position", position, len(stacks) * tile_count)
    selected_series = stacks[position // tile_count]
    axes, diagnostics = _normalize_axes(selected_series.axes, selected_series.shape, is_imagej=tiff.is_imagej)
    shape, page_size = selected_series.shape, selected_series.keyframe.size
    sizes = dict(zip(axes, shape, strict=True))
    validate_sizes(path, sizes)
    # The leading axes enumerate the pages; the others lie within one page.
    page_axis_count = next(count for count in range(len(axes) + 1) if math.prod(shape[count:]) == page_size)
    page_grid_shape, page_shape = shape[:page_axis_count], shape[page_axis_count:]
    read_page, has_page = _create_page_reader(tiff, selected_series)
    if tiff.is_imagej and selected_series.kind in ("generic", "uniform"):  # tifffile has discarded the header's axes
        diagnostics += _check_imagej_plane_count(path, tiff.imagej_metadata or {}, math.prod(page_grid_shape))
    tile_shape = [size for axis, size in zip(axes, shape, strict=True) if axis == "P"]
    tile_index = np.unravel_index(position % tile_count, tile_shape) if tile_shape else ()
    image_axes = [axis for axis in axes if axis in "YXS"]
    has_page_per_color = "S" in axes[:page_axis_count]

    def locate_plane(time: int, channel: int, z: int) -> tuple[int, tuple[Any, ...]]:
        """Return the index of the plane's first page, and the plane's index within that page."""
        tile_indices, axis_indices = iter(tile_index), {"T": time, "C": channel, "Z": z, "-": 0}
        index: list[Any] = [next(tile_indices) if axis == "P" else axis_indices.get(axis, slice(None)) for axis in axes]
        page_index = 0
        for axis_index, size in zip(index, page_grid_shape, strict=False):
            page_index = page_index * size + (0 if isinstance(axis_index, slice) else int(axis_index))
        return page_index, tuple(index[page_axis_count:])

    def read_plane(time: int, channel: int, z: int) -> np.ndarray:
        page_index, index_in_page = locate_plane(time, channel, z)
        if has_page_per_color:
            return np.stack([read_page(page_index + color) for color in range(sizes["S"])], axis=-1)
        pixels = read_page(page_index).reshape(page_shape)[index_in_page]
        return np.moveaxis(pixels, image_axes.index("S"), -1) if "S" in image_axes else pixels

    def has_plane(time: int, channel: int, z: int) -> bool:
        return z < stored_slice_count and has_page(locate_plane(time, channel, z)[0])

    stored_slice_count = sizes.get("Z", 1)
    if selected_series.kind == "mmstack":  # tifffile shortens the z axis of a first stack that was aborted
        declared_count = int(tiff.micromanager_metadata["Summary"].get("Slices", 1))
        sizes |= {"Z": declared_count} if declared_count > stored_slice_count else {}
    if "Z" in sizes and "T" in sizes:  # omit the time points that were planned and never started
        sizes["T"] = next((time + 1 for time in reversed(range(sizes["T"])) if has_plane(time, 0, 0)), sizes["T"])

    # In a Micro-Manager series, each index of the position axis is one OME image.
    image_index = position if selected_series.kind == "mmstack" else tiff.series.index(selected_series)
    ome_pixels = find_ome_pixels(ome_root, image_index)
    stage_z_um = {} if ome_pixels is None else read_ome_z_positions(ome_pixels)
    ndtiff_index = NdtiffIndex(path, tiff)

    def read_stage_z_um(time: int, channel: int, z: int) -> float | None:
        if selected_series.kind == "ndtiff":
            return ndtiff_index.read_z_um(selected_series[locate_plane(time, channel, z)[0]])
        return stage_z_um.get((time, channel, z))

    spacing = read_tiff_spacing(tiff, ome_pixels)
    return ImageSeries(
        path,
        sizes,
        selected_series.dtype,
        read_plane,
        spacing,
        len(stacks) * tile_count,
        read_stage_z_um,
        diagnostics=diagnostics,
        has_plane=has_plane,
        time_as_z_step_um=spacing[0] if selected_series.kind == "imagej" else None,
    )


def _check_imagej_plane_count(path: Path, metadata: dict[str, Any], plane_count: int) -> tuple[Diagnostic, ...]:
    """Report slices that the ImageJ `metadata` declare beyond the stored `plane_count`, or reject such a hyperstack."""
    sizes = {axis: size for axis in ("channels", "slices", "frames") if (size := int(metadata.get(axis, 1))) > 1}
    declared_count = math.prod(sizes.values())
    if not 1 < plane_count < declared_count:  # a single exported slice keeps the header of its stack
        return ()
    if len(sizes) > 1 or "channels" in sizes:
        raise FibercloudError(
            f"{path} declares {', '.join(f'{size} {axis}' for axis, size in sizes.items())}, but holds {plane_count} "
            f"of these {declared_count} planes, so their order is unknown. Save it again in ImageJ."
        )
    code = DiagnosticCode.ACQUISITION_ABORTED
    return (create_diagnostic(code, slice_count=plane_count, declared_count=declared_count),)


def _normalize_axes(axes: str, shape: tuple[int, ...], *, is_imagej: bool) -> tuple[list[str], tuple[Diagnostic, ...]]:
    """Map tifffile's axis letters to T, C, Z, P (position), S, Y, X and - (index 0 is read), with diagnostics."""
    normalized_axes = ["P" if axis in POSITION_AXES else axis if axis in "TCZSYX" else "-" for axis in axes]
    outer_indices = [index for index, axis in enumerate(normalized_axes) if axis not in "SYX"]
    if is_imagej and [normalized_axes[index] for index in outer_indices] == ["C"]:
        plane_count = shape[outer_indices[0]]
        if plane_count > MAX_IMAGEJ_CHANNEL_COUNT:
            normalized_axes[outer_indices[0]] = "Z"
            return normalized_axes, (
                create_diagnostic(DiagnosticCode.CHANNELS_READ_AS_SLICES, plane_count=plane_count),
            )
    unnamed_indices = sorted(
        (index for index in outer_indices if axes[index] in "QI"), key=lambda index: (-shape[index], -index)
    )
    for index, axis in zip(unnamed_indices, (axis for axis in "ZCT" if axis not in axes), strict=False):
        normalized_axes[index] = axis
    if len(unnamed_indices) < 2:
        return normalized_axes, ()
    inferred = create_diagnostic(DiagnosticCode.AXES_INFERRED, shape=str(shape), axes=", ".join(normalized_axes))
    return normalized_axes, (inferred,)


def _create_page_reader(
    tiff: tifffile.TiffFile, series: tifffile.TiffPageSeries
) -> tuple[Callable[[int], np.ndarray], Callable[[int], bool]]:
    """Return a function that reads a page of `series` by its index, and one that tests whether it was written."""
    data_offset, keyframe = series.dataoffset, series.keyframe
    if data_offset is not None and not series.is_multifile:  # ImageJ files over 4 GB have one header, so read by offset
        if data_offset + series.nbytes > tiff.filehandle.size:
            raise tifffile.TiffFileError("the pixels run past the end of the file")

        def read_contiguous_page(page_index: int) -> np.ndarray:
            offset = data_offset + page_index * keyframe.nbytes
            pixels = tiff.filehandle.read_array(tiff.byteorder + series.dtype.char, keyframe.size, offset)
            return _decode_photometric(keyframe, pixels.reshape(keyframe.shape))

        return read_contiguous_page, lambda _page_index: True

    def read_page(page_index: int) -> np.ndarray:
        page = series[page_index]
        return _decode_photometric(page.aspage() if _has_own_palette(keyframe) else keyframe, _decode_page(page))

    def has_page(page_index: int) -> bool:
        return page_index < len(series) and series[page_index] is not None

    if not series.is_multifile:
        _validate_page_bounds(tiff, series[next(filter(has_page, reversed(range(len(series)))))])
    return read_page, has_page


def _validate_page_bounds(tiff: tifffile.TiffFile, page: tifffile.TiffPage) -> None:
    if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))) > tiff.filehandle.size:
        raise tifffile.TiffFileError("the pixels run past the end of the file")


def _decode_page(page: tifffile.TiffPage) -> np.ndarray:
    handle = page.parent.filehandle
    if not handle.closed:
        return page.asarray()
    handle.open()  # tifffile closes the other files of a multi-file set
    try:
        return page.asarray()
    finally:
        handle.close()


def _has_own_palette(page: tifffile.TiffPage) -> bool:
    """Return whether each page has a palette that may encode pixel values, as opposed to a display setting."""
    is_display_palette = page.parent.is_imagej or page.parent.is_lsm or page.parent.is_ome
    return page.photometric == tifffile.PHOTOMETRIC.PALETTE and not is_display_palette


def _is_indexed_color(page: tifffile.TiffPage, pixels: np.ndarray) -> bool:
    """Return whether `pixels` are indices into the palette of `page`, and not intensities shown in false colors."""
    if page.photometric != tifffile.PHOTOMETRIC.PALETTE or pixels.dtype.kind != "u":
        return False
    if not _has_own_palette(page):
        return bool((page.parent.imagej_metadata or {}).get("8bitcolor"))
    palette = page.colormap / max(page.colormap.max(), 1)
    steps = np.abs(np.diff(palette[:, : int(pixels.max()) + 2]))
    return bool(not np.ptp(palette, axis=0).any() or steps.mean() > MAX_SMOOTH_PALETTE_STEP)


def _decode_photometric(page: tifffile.TiffPage, pixels: np.ndarray) -> np.ndarray:
    """Return intensities for `pixels` stored as white-is-zero or as palette indices; reject CMYK, Lab and YCbCr."""
    photometric, is_not_jpeg = tifffile.PHOTOMETRIC, page.compression not in JPEG_COMPRESSIONS
    if page.photometric in (photometric.SEPARATED, photometric.CIELAB) or (
        page.photometric == photometric.YCBCR and is_not_jpeg
    ):
        raise FibercloudError(f"{page.parent.filename} is in CMYK, Lab or YCbCr colors; save it as gray or RGB.")
    if _is_indexed_color(page, pixels):
        colors = page.colormap
        if pixels.dtype.itemsize == 1 and colors.max() > 255:  # writers scale 8-bit colors by 256 or by 257
            colors = colors >> 8
        return np.rint(colors.mean(axis=0)).astype(pixels.dtype)[pixels]
    if page.photometric != photometric.MINISWHITE:
        return pixels
    if pixels.dtype.kind == "u":
        return pixels.dtype.type(2**page.bitspersample - 1) - pixels
    return -pixels if pixels.dtype.kind == "f" else ~pixels


def _open_pages_as_slices(tiff: tifffile.TiffFile, path: Path) -> ImageSeries:
    tiff.pages.useframes = False
    pages = [page for page in (page.aspage() for page in tiff.pages) if not page.is_reduced]
    first_page = pages[0]
    for page_index, page in enumerate(pages):
        if page.shape != first_page.shape:
            raise FibercloudError(
                f"Page {page_index} of {path} has shape {page.shape}, and the first has {first_page.shape}."
            )
    _validate_page_bounds(tiff, pages[-1])
    sizes = {"Z": len(pages), "Y": first_page.imagelength, "X": first_page.imagewidth, "S": first_page.samplesperpixel}
    return ImageSeries(
        path,
        sizes,
        first_page.dtype,
        lambda _time, _channel, z: read_page_pixels(pages[z]),
        read_tiff_spacing(tiff, None),
        read_stage_z_um=lambda _time, _channel, z: read_page_z_um(pages[z]),
    )


def read_page_pixels(page: tifffile.TiffPage) -> np.ndarray:
    """Read one page as (y, x) or (y, x, color)."""
    pixels = _decode_photometric(page, page.asarray())
    return np.moveaxis(pixels, 0, -1) if page.axes == "SYX" else pixels
