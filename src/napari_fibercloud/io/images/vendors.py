"""Reads Nikon ND2 and Zeiss CZI, each through an optional dependency."""

import math
import weakref
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from ...core.units import convert_to_micrometers
from ..read_errors import import_optional
from .series import ImageSeries, validate_axis_index, validate_plane_count

ND2_Z_COLUMN = "Z Coord [µm]"  # the focus position, which includes any piezo's offset


def open_nd2(path: Path, position: int) -> ImageSeries:
    """Open one stage position of a Nikon file."""
    file = import_optional("nd2", "nd2", f"Reading {path.name}").ND2File(path)
    sizes = dict(file.sizes)
    validate_plane_count(path, math.prod(size for axis, size in sizes.items() if axis not in "CYXS"))
    frames = {
        (indices.get("P", 0), indices.get("T", 0), indices.get("Z", 0)): frame_index
        for frame_index, indices in enumerate(file.loop_indices)
    }

    def read_plane(time: int, channel: int, z: int) -> np.ndarray:
        frame = file.read_frame(frames[position, time, z])
        pixels = frame[channel] if "C" in sizes else frame
        return np.array(pixels[..., ::-1] if "S" in sizes else pixels)  # copy from the memory map; BGR to RGB

    @cache
    def read_z_by_frame() -> dict[int, float]:
        # The positions in `frame_metadata` are computed from the nominal step; only the events hold measured ones.
        columns = {} if file.is_legacy else file.events(orient="list")
        return dict(zip(columns.get("Index", ()), columns.get(ND2_Z_COLUMN, ()), strict=False))

    weakref.finalize(read_plane, file.close)
    spacing: list[float | None] = [None] * 3
    if not file.is_legacy:
        volume = file.metadata.channels[0].volume
        calibrations = zip(volume.axesCalibration, volume.axesCalibrated, strict=True)
        spacing = [convert_to_micrometers(size, "um") if calibrated else None for size, calibrated in calibrations]
    return ImageSeries(
        path,
        sizes,
        file.dtype,
        read_plane,
        (spacing[2], spacing[1], spacing[0]),
        sizes.get("P", 1),
        lambda time, _channel, z: read_z_by_frame().get(frames[position, time, z]),
        has_plane=lambda time, _channel, z: (position, time, z) in frames,
    )


def open_czi(path: Path, position: int) -> ImageSeries:
    """Open one scene of a Zeiss file. Mosaic tiles are composited, and axes other than T, C and Z are at index 0."""
    file = import_optional("czifile", "czi", f"Reading {path.name}").CziFile(path, squeeze=False)
    try:
        scenes = list(file.scenes.values())
        validate_axis_index(path, "position", position, len(scenes) or 1)
        image = scenes[position]
        starts = {axis: start for axis, start in zip(image.dims, image.start, strict=True) if axis not in "YXS"}
        distances = ElementTree.fromstring(file.metadata() or "<None/>").iterfind("Metadata/Scaling/Items/Distance")
        z, y, x = map(
            {item.get("Id"): convert_to_micrometers(item.findtext("Value") or None, "m") for item in distances}.get,
            "ZYX",
        )
    except Exception:
        file.close()
        raise

    def read_plane(time: int, channel: int, z: int) -> np.ndarray:
        offsets = {"T": time, "C": channel, "Z": z}
        return image(roi=image.bbox, **{axis: start + offsets.get(axis, 0) for axis, start in starts.items()}).asarray()

    weakref.finalize(read_plane, file.close)
    sizes = {axis: size for axis, size in image.sizes.items() if axis in "TCZYXS"}
    return ImageSeries(path, sizes, image.dtype, read_plane, (z, y, x), len(scenes))
