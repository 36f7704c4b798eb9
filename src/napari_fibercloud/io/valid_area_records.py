"""Conversions between a valid area and its record, which clouds and center lines store."""

import base64
import zlib

import numpy as np

from ..core.schemas import ValidAreaRecord
from ..core.stack import MAX_PIXELS_PER_IMAGE
from ..core.valid_area import ValidArea

RUN_LENGTH_DTYPE = "<u4"
MAX_DECOMPRESSED_BYTES = 200_000_000  # of all masks of one file


def encode_valid_area(area: ValidArea) -> ValidAreaRecord:
    """Convert `area` to its stored form."""
    run_lengths = (np.diff(runs, prepend=0).astype(RUN_LENGTH_DTYPE) for runs in area.runs)
    return {
        "shape": area.shape,
        "masks": [base64.b64encode(zlib.compress(lengths.tobytes())).decode() for lengths in run_lengths],
        "slices": list(area.mask_indices),
    }


def decode_valid_area(record: ValidAreaRecord, extent: tuple[int, int, int] | None) -> ValidArea:
    """Convert a validated `record`. Raise `ValueError` if its masks do not fit `extent` or its own slices."""
    if not extent or record["shape"] != extent[1:]:
        raise ValueError(f"valid_area has shape={record['shape']}, but extent={extent}")
    pixel_count, all_runs, remaining_bytes = record["shape"][0] * record["shape"][1], [], MAX_DECOMPRESSED_BYTES
    for text in record["masks"]:
        decompressor = zlib.decompressobj()
        content = decompressor.decompress(base64.b64decode(text), max(remaining_bytes, 1))
        remaining_bytes -= len(content)
        runs = np.frombuffer(content, RUN_LENGTH_DTYPE).cumsum(dtype=np.int64)
        if not decompressor.eof or len(runs) % 2 or not runs.max(initial=0) <= pixel_count <= MAX_PIXELS_PER_IMAGE:
            raise ValueError(f"a mask of valid_area does not fit shape={record['shape']}")
        all_runs.append(runs)
    if not all_runs or set(record["slices"]) != set(range(len(all_runs))):
        raise ValueError(f"the slices of valid_area do not index its {len(all_runs)} masks")
    return ValidArea(record["shape"], tuple(all_runs), tuple(record["slices"]))
