"""Reads a stack that is stored as one image file per slice."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import tifffile
from PIL import BmpImagePlugin, Image, JpegImagePlugin, PngImagePlugin

from ...core.errors import SINGLE_IMAGES_HINT, FibercloudError
from ..read_errors import translate_read_errors
from .ndtiff import INDEX_FILE_NAME
from .numbering import create_exclusion_diagnostic, create_multiple_series_error, order_slices
from .ome import find_ome_pixels, read_ome_root, read_ome_z_positions
from .series import UNKNOWN_SPACING, ImageSeries, validate_sizes
from .tiff import TIFF_SUFFIXES, expand_ome_members, find_ome_members, open_tiff, raise_logged_errors, read_page_pixels
from .tiff_calibration import read_page_z_um, read_tiff_spacing

IMAGE_SUFFIXES = (*TIFF_SUFFIXES, ".png", ".jpg", ".jpeg", ".bmp")
PILLOW_IMAGE_TYPES = (PngImagePlugin.PngImageFile, JpegImagePlugin.JpegImageFile, BmpImagePlugin.BmpImageFile)
NDTIFF_2_DIRECTORY_NAME = "Full resolution"


class MultiPlaneFileError(FibercloudError):
    """A file that was expected to hold one slice holds several planes."""


def list_image_paths(directory: Path) -> list[Path]:
    """Return the image files in `directory`, without hidden files; raise `FibercloudError` if there are none."""
    paths = [
        path for path in directory.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")
    ]
    if not paths:
        raise FibercloudError(f"{directory} holds no TIFF, PNG, JPEG or BMP images.")
    return paths


def _open_pillow_image(path: Path) -> Image.Image:
    """Read the header of `path`. `Image.open` would apply its own size limit, which is not the documented one."""
    for image_type in PILLOW_IMAGE_TYPES:
        with suppress(SyntaxError):  # another format
            return image_type(path)
    raise SyntaxError("not a PNG, JPEG or BMP file")


def read_image(path: Path) -> np.ndarray:
    """Read one image as (y, x) or (y, x, color).

    Orientation tags are ignored, because they are arbitrary for a camera that faces down.
    """
    with translate_read_errors(path):
        if path.suffix.lower() in TIFF_SUFFIXES:
            with tifffile.TiffFile(path) as tiff:
                return read_page_pixels(tiff.pages.first)
        with _open_pillow_image(path) as image:
            if image.format == "PNG":  # Pillow truncates 16-bit color to 8 bits
                return imagecodecs.png_decode(path.read_bytes())
            return np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB"))


def read_image_shape(path: Path) -> tuple[int, int]:
    """Return (height, width) from the header of `path`; raise `MultiPlaneFileError` if it holds several planes."""
    with translate_read_errors(path):
        if path.suffix.lower() not in TIFF_SUFFIXES:
            with _open_pillow_image(path) as image:
                return image.height, image.width
        with raise_logged_errors(), tifffile.TiffFile(path, is_ome=False) as tiff:
            if (
                sum(not page.is_reduced for page in tiff.pages[:3]) > 1
                or (tiff.imagej_metadata or {}).get("images", 1) > 1
            ):
                raise MultiPlaneFileError(f"{path} holds several planes, so it is not one slice; open it on its own.")
            return tiff.pages.first.imagelength, tiff.pages.first.imagewidth


def read_common_shape(paths: list[Path]) -> tuple[int, int]:
    """Return the (height, width) of all `paths`; raise `FibercloudError` naming a file that differs."""
    shapes = [read_image_shape(path) for path in paths]
    common_shape = Counter(shapes).most_common(1)[0][0]
    for path, shape in zip(paths, shapes, strict=True):
        if shape != common_shape:
            raise FibercloudError(
                f"{path} is {shape[0]} x {shape[1]} pixels, and the others are {common_shape[0]} x {common_shape[1]}. "
                + SINGLE_IMAGES_HINT
            )
    return common_shape


def open_directory(directory: Path, position: int) -> ImageSeries:
    """Open a directory of slices, or the multi-file OME-TIFF, NDTiff or single stack file in it."""
    is_ndtiff_2 = (directory / NDTIFF_2_DIRECTORY_NAME / INDEX_FILE_NAME).exists()
    paths = list_image_paths(directory / NDTIFF_2_DIRECTORY_NAME if is_ndtiff_2 else directory)
    if (first_path := min(paths)).suffix.lower() in TIFF_SUFFIXES and (
        member_paths := {first_path} if len(paths) == 1 else find_ome_members(first_path)
    ):
        other_paths = sorted(set(paths) - member_paths)
        for other_path in other_paths:
            if len(other_set := expand_ome_members([other_path])) > 1 and other_set.isdisjoint(member_paths):
                raise create_multiple_series_error(directory, first_path, other_path)
        series = open_tiff(first_path, position)
        return replace(series, diagnostics=(*series.diagnostics, *map(create_exclusion_diagnostic, other_paths)))
    return open_slices(paths, directory)


def open_slices(paths: list[Path], input_path: Path) -> ImageSeries:
    """Open the numbered series in `paths`. `input_path` identifies it in messages."""
    slice_order = order_slices(paths, input_path)
    return replace(
        open_ordered_slices(slice_order.paths, input_path),
        z_positions=slice_order.z_positions,
        diagnostics=slice_order.diagnostics,
        has_file_per_slice=len(slice_order.paths) > 1,
    )


def open_ordered_slices(paths: list[Path], input_path: Path) -> ImageSeries:
    """Open `paths` as slices, in the given order."""
    first_path = paths[0]
    spacing = UNKNOWN_SPACING
    if first_path.suffix.lower() in TIFF_SUFFIXES:
        with translate_read_errors(first_path), tifffile.TiffFile(first_path) as tiff:
            spacing = read_tiff_spacing(tiff, find_ome_pixels(read_ome_root(first_path, tiff)))
    height, width = read_common_shape(paths)
    validate_sizes(first_path, {"Z": len(paths), "Y": height, "X": width})
    first_image = read_image(first_path)
    is_color = first_image.ndim == 3 and first_image.shape[2] >= 3

    def read_plane(_time: int, _channel: int, z: int) -> np.ndarray:
        pixels = np.atleast_3d(read_image(paths[z]) if z else first_image.copy())
        if pixels.dtype != first_image.dtype:
            raise FibercloudError(
                f"{paths[z]} is {pixels.dtype.name}, and {first_path.name} is {first_image.dtype.name}."
            )
        if is_color:  # an achromatic slice of a color stack may be stored as grayscale
            return pixels if pixels.shape[2] >= 3 else pixels[..., [0, 0, 0]]
        return pixels[..., int(pixels.shape[2] >= 3)]

    sizes = {"Z": len(paths), "Y": height, "X": width, "S": 3 if is_color else 1}
    return ImageSeries(
        input_path if len(paths) > 1 else first_path,
        sizes,
        first_image.dtype,
        read_plane,
        spacing,
        read_stage_z_um=lambda _time, _channel, z: _read_file_z_um(paths[z]),
    )


def _read_file_z_um(path: Path) -> float | None:
    """Return the stage z that a single-slice file records for itself, or None."""
    if path.suffix.lower() not in TIFF_SUFFIXES:
        return None
    with translate_read_errors(path), tifffile.TiffFile(path) as tiff:
        if not tiff.ome_metadata:
            return read_page_z_um(tiff.pages.first)
        images = ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image/{*}Pixels")
    positions = [position for pixels in images for position in read_ome_z_positions(pixels).values()]
    return positions[0] if len(positions) == 1 else None
