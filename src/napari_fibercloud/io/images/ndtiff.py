"""Reads the index of an NDTiff data set, as Micro-Manager and Pycro-Manager write it. tifffile reads its pixels."""

import json
import math
from pathlib import Path

import tifffile

from .tiff_calibration import find_z_um

INDEX_FILE_NAME = "NDTiff.index"


class NdtiffIndex:
    """The planes that the index beside `tiff` lists. It is empty for any other kind of TIFF."""

    def __init__(self, path: Path, tiff: tifffile.TiffFile) -> None:
        self._path = path.with_name(INDEX_FILE_NAME)
        entries = list(tifffile.read_ndtiff_index(self._path)) if tiff.is_ndtiff and self._path.exists() else []
        self._axis_indices = [axis_indices for axis_indices, *_ in entries]
        self._metadata_ranges = {
            (file_name, pixel_offset): (metadata_offset, metadata_size)
            for _, file_name, pixel_offset, *_, metadata_offset, metadata_size, _ in entries
        }

    def list_file_names(self) -> set[str]:
        """Return the names of the files that hold the planes."""
        return {file_name for file_name, _ in self._metadata_ranges}

    def count_planes(self) -> int:
        """Return the number of planes that the integer axes span."""
        axis_names = {name for axis_indices in self._axis_indices for name in axis_indices}
        columns = ([axis_indices.get(name) for axis_indices in self._axis_indices] for name in axis_names)
        return math.prod(max(column) - min(column) + 1 for column in columns if set(map(type, column)) == {int})

    def read_z_um(self, page: tifffile.TiffPage) -> float | None:
        """Return the stage z in the metadata of `page`, or None."""
        offset, size = self._metadata_ranges.get((page.parent.filename, page.dataoffsets[0]), (0, 0))
        with self._path.with_name(page.parent.filename).open("rb") as file:
            file.seek(offset)
            return find_z_um(json.loads(file.read(size) or "{}"))
