"""Reads Leica LIF files, through an optional dependency."""

from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from ...core.units import convert_to_micrometers
from ..read_errors import import_optional
from .series import ImageSeries, validate_axis_index, validate_sizes

MAX_SPACING_UM = 1e5  # an uncalibrated axis has pixel coordinates, which would be read as 1 m per pixel
AXES_BY_DIMENSION_ID = {"1": "X", "2": "Y", "3": "Z", "4": "T", "10": "M"}  # any other dimension is read at index 0
RGB_CHANNEL_TAGS = ["1", "2", "3"]
DESCRIPTION_PATH = "Data/Image/ImageDescription"


class Dimension(NamedTuple):
    """One axis of an image."""

    size: int = 1
    stride_bytes: int = 0
    spacing_um: float | None = None


def _read_dimensions(element: ElementTree.Element) -> dict[str, Dimension]:
    """Return the axes of an image that have more than one element."""
    dimensions = {}
    for description in element.iterfind(f"{DESCRIPTION_PATH}/Dimensions/DimensionDescription"):
        fields = description.attrib
        if (axis := AXES_BY_DIMENSION_ID.get(fields["DimID"])) and (size := int(fields["NumberOfElements"])) > 1:
            spacing = convert_to_micrometers(float(fields["Length"]) / (size - 1), fields["Unit"] or "m")
            is_calibrated = spacing is not None and spacing < MAX_SPACING_UM
            dimensions[axis] = Dimension(size, int(fields["BytesInc"]), spacing if is_calibrated else None)
    return dimensions


def _read_channel_offsets(element: ElementTree.Element, pixel_stride_bytes: int) -> list[list[int]]:
    """Return the byte offset of each channel: three (red, green, blue) for a color camera, and otherwise one."""
    descriptions = element.iterfind(f"{DESCRIPTION_PATH}/Channels/ChannelDescription")
    channels = sorted((int(channel.attrib["BytesInc"]), channel.attrib["ChannelTag"]) for channel in descriptions)
    triples = [sorted(channels[start : start + 3], key=lambda pair: pair[1]) for start in range(0, len(channels), 3)]
    is_rgb = all([tag for _, tag in triple] == RGB_CHANNEL_TAGS for triple in triples)
    if is_rgb and channels[2][0] - channels[0][0] < pixel_stride_bytes:
        return [[offset for offset, _ in triple] for triple in triples]
    return [[offset] for offset, _ in channels]


def open_lif(path: Path, position: int) -> ImageSeries:
    """Open one tile of one z-stack.

    Planes are addressed by the file's own strides, because liffile's frames assume that each is contiguous.
    """
    with import_optional("liffile", "lif", f"Reading {path.name}").LifFile(path) as file:
        images = [(image, _read_dimensions(image.xml_element)) for image in file.images]
        images = [(image, dimensions) for image, dimensions in images if {"Y", "X"} <= set(dimensions)]
        stacks = [(image, dimensions) for image, dimensions in images if "Z" in dimensions] or images
        tile_counts = [dimensions.get("M", Dimension()).size for _, dimensions in stacks]
        validate_sizes(path, {"P": sum(tile_counts)})
        validate_axis_index(path, "position", position, sum(tile_counts) or 1)
        tiles = [(stack, tile) for stack, count in zip(stacks, tile_counts, strict=True) for tile in range(count)]
        (image, dimensions), tile = tiles[position]
        dtype, block = image.dtype, image.memory_block
    channel_offsets = _read_channel_offsets(image.xml_element, dimensions["X"].stride_bytes)
    sizes = {axis: dimension.size for axis, dimension in dimensions.items() if axis != "M"}
    sizes |= {"C": len(channel_offsets), "S": len(channel_offsets[0])}
    validate_sizes(path, sizes)
    shape, strides, spacings = zip(*(dimensions.get(axis, Dimension()) for axis in "MTZYX"), strict=True)

    def map_channel(offset: int) -> np.ndarray:
        """Return an (M, T, Z, Y, X) view. It is mapped for each plane, so that resident memory does not accumulate."""
        return np.ndarray(shape, dtype, np.memmap(path, np.uint8, "r", block.offset, block.size), offset, strides)

    def read_plane(time: int, channel: int, z: int) -> np.ndarray:
        return np.stack([map_channel(offset)[tile, time, z] for offset in channel_offsets[channel]], axis=-1)

    map_channel(max(channel_offsets[-1]))  # raises if the file is too short
    return ImageSeries(path, sizes, dtype, read_plane, spacings[2:], len(tiles))
