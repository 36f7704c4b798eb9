"""Reads DeltaVision and MRC files, each through an optional dependency."""

import struct
import warnings
from pathlib import Path

import numpy as np

from ...core.units import convert_to_micrometers
from ..read_errors import import_optional
from .series import ImageSeries, Spacing

MRC_SUFFIXES = (".dv", ".r3d", ".mrc")
MRC_2014_VERSION = 20140  # from this version on, 8-bit values are signed
# Before it, they are unsigned unless IMOD's stamp is followed by a flag word with its lowest bit set.
IMOD_STAMP, IMOD_STAMP_OFFSET_BYTES = 1_146_047_817, 152


def _convert_voxel_size(voxel_size: list[float], unit: str) -> Spacing:
    """Convert a float32 (z, y, x) size to µm. Writers store 0 or 1 where they have no calibration."""
    if set(voxel_size) <= {0, 1}:
        return None, None, None
    z, y, x = (convert_to_micrometers(f"{size:.6g}", unit) for size in voxel_size)
    return None if unit == "angstrom" and voxel_size[0] == 1 else z, y, x


def open_mrc(path: Path, _position: int) -> ImageSeries:
    """Open a DeltaVision file, whose lengths are in µm, or a standard MRC file, whose lengths are in Å."""
    deltavision_type = import_optional("mrc", "mrc", f"Reading {path.name}").DVFile
    if not deltavision_type.is_supported_file(path):
        return _open_standard_mrc(path)

    def read_plane(time: int, channel: int, z: int) -> np.ndarray:
        with deltavision_type(path) as file:  # mapped for each plane, so that resident memory does not accumulate
            return np.array(file.data[tuple({"T": time, "C": channel, "Z": z}[axis] for axis in file.axes[:3])])

    with deltavision_type(path) as file:
        return ImageSeries(path, file.sizes, file.dtype, read_plane, _convert_voxel_size(file.voxel_size[::-1], "um"))


def _open_standard_mrc(path: Path) -> ImageSeries:
    mrcfile = import_optional("mrcfile", "mrc", f"Reading {path.name}")
    # Permissive mode accepts files from before MRC2014, which have no map identifier or machine stamp.
    with warnings.catch_warnings(action="ignore"), mrcfile.mmap(path, permissive=True) as file:
        header, dtype, shape = file.header.copy(), file.data.dtype, (1, 1, *file.data.shape)[-4:]
        data_offset, voxel_size = header.nbytes + int(header.nsymbt), file.voxel_size.item()
    stamp, flags = struct.unpack_from("<2i", header.tobytes(), IMOD_STAMP_OFFSET_BYTES)
    if dtype == np.int8 and header.nversion < MRC_2014_VERSION and not (stamp == IMOD_STAMP and flags & 1):
        dtype = np.dtype(np.uint8)
    cell_axes = [int(header.maps), int(header.mapr), int(header.mapc)]  # 1 to 3 for the cell's x to z
    cell_axes = cell_axes if sorted(cell_axes) == [1, 2, 3] else [3, 2, 1]
    return ImageSeries(
        path,
        dict(zip("TZYX", shape, strict=True)),
        dtype,
        lambda time, _channel, z: np.array(np.memmap(path, dtype, "r", data_offset, shape)[time, z]),
        _convert_voxel_size([voxel_size[axis - 1] for axis in cell_axes], "angstrom"),
    )
