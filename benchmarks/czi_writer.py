"""Writes minimal, uncompressed CZI files for benchmarks and tests, since czifile only reads."""

import struct
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

PIXEL_TYPES = {("uint8", 2): 0, ("uint16", 2): 1, ("uint8", 3): 3}  # by dtype and ndim; color is in BGR order


def _write_segment(file: BinaryIO, segment_id: bytes, payload: bytes) -> int:
    """Return the segment's file offset."""
    offset, allocated_size = file.tell(), len(payload) + -len(payload) % 32
    file.write(struct.pack("<16sqq", segment_id, allocated_size, len(payload)) + payload.ljust(allocated_size, b"\0"))
    return offset


def write_czi(path: Path, subblocks: Iterable[tuple[Mapping[str, int], np.ndarray]], metadata_xml: str = "") -> None:
    """Write `subblocks`, each a start index per axis and an image. `metadata_xml` is the content of `<Metadata>`."""
    with path.open("wb") as file:
        _write_segment(file, b"ZISRAWFILE", bytes(512))
        entries = []
        for starts, image in subblocks:
            sizes, axes = {"Y": image.shape[0], "X": image.shape[1]}, {"X": 0, "Y": 0, "C": 0, **starts}
            entry = struct.pack("<2siq14xi", b"DV", PIXEL_TYPES[image.dtype.name, image.ndim], file.tell(), len(axes))
            for axis, start in axes.items():
                entry += struct.pack("<4siifi", axis.encode(), start, sizes.get(axis, 1), 0, sizes.get(axis, 1))
            entries.append(entry)
            header = (struct.pack("<8xq", image.nbytes) + entry).ljust(256, b"\0")
            _write_segment(file, b"ZISRAWSUBBLOCK", header + image.tobytes())
        xml = f"<ImageDocument><Metadata>{metadata_xml}</Metadata></ImageDocument>".encode()
        metadata_offset = _write_segment(file, b"ZISRAWMETADATA", struct.pack("<i252x", len(xml)) + xml)
        directory = struct.pack("<i124x", len(entries)) + b"".join(entries)
        directory_offset = _write_segment(file, b"ZISRAWDIRECTORY", directory)
        file.seek(32)
        file.write(struct.pack("<i48xqq", 1, directory_offset, metadata_offset))
