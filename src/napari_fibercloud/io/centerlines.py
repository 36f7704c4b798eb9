"""Traced fibers as a VTU file of line cells, which ParaView displays and `measure` accepts."""

import json
from pathlib import Path

import numpy as np

from ..core.cloud import ZYX_COLUMNS
from ..core.diagnostics import parse_diagnostics, serialize_diagnostics
from ..core.fibers import RADIUS_COLUMN, SUPPORT_COLUMN, Bond, Fibers
from ..core.schemas import CenterlinesRecord, validate_record
from .atomic import write_atomically
from .geometry_records import decode_geometry, encode_geometry
from .read_errors import translate_read_errors, validate_format_version
from .section_fit_records import decode_section_fits, encode_section_fits
from .valid_area_records import decode_valid_area, encode_valid_area
from .vtu import read_vtu, write_vtu

CENTERLINES_FORMAT_VERSION = 2  # adds `valid_area`
FULL_AREA_FORMAT_VERSION = 1  # written where there is none, so that older releases can read the file


def encode_centerlines_record(fibers: Fibers) -> CenterlinesRecord:
    """Convert everything of `fibers` but their lines to its stored form."""
    geometry = fibers.geometry
    record: CenterlinesRecord = {
        "centerlines_format": CENTERLINES_FORMAT_VERSION if fibers.valid_area else FULL_AREA_FORMAT_VERSION,
        "units": geometry.units,
        "geometry": encode_geometry(geometry),
        "extent": fibers.extent,
        "bonds": [(bond.outline.tolist(), bond.depth) for bond in fibers.bonds],
        **serialize_diagnostics(fibers.diagnostics),
        "provenance": dict(fibers.provenance),
        "untraced": fibers.untraced.astype(float).round(2).tolist(),
    }
    if fibers.valid_area:
        record["valid_area"] = encode_valid_area(fibers.valid_area)
    if len(fibers.section_fits):
        record["section_fits"] = encode_section_fits(fibers.section_fits)
    return record


def decode_centerlines(record: CenterlinesRecord, lines: dict[int, np.ndarray]) -> Fibers:
    """Return the fibers of a validated `record` and `lines`."""
    bonds = tuple(Bond(np.array(outline), depth) for outline, depth in record["bonds"])
    geometry, extent = decode_geometry(record["geometry"]), record["extent"]
    untraced = np.reshape(record["untraced"], (-1, 3))
    valid_area = decode_valid_area(record["valid_area"], extent) if "valid_area" in record else None
    diagnostics, fits = parse_diagnostics(record), decode_section_fits(record.get("section_fits"))
    return Fibers(lines, geometry, extent, bonds, record["provenance"], diagnostics, untraced, valid_area, fits)


def save_centerlines(fibers: Fibers, path: Path) -> None:
    """Write `fibers` to `path`, with one line cell per pair of consecutive samples."""
    samples, geometry, record = fibers.samples, fibers.geometry, encode_centerlines_record(fibers)
    columns = {
        "fiber": fibers.sample_fiber_ids,
        "radius": samples[:, RADIUS_COLUMN] * geometry.scale[2],
        "support": samples[:, SUPPORT_COLUMN],
    }
    columns["seen"] = (samples[:, SUPPORT_COLUMN] > 0).astype(np.uint8)
    start_indices = np.flatnonzero(np.diff(fibers.sample_fiber_ids) == 0)
    with write_atomically(path) as temporary_path:
        write_vtu(
            temporary_path,
            geometry.to_xyz(samples[:, ZYX_COLUMNS]),
            columns,
            json.dumps(record),
            np.column_stack([start_indices, start_indices + 1]),
        )


def is_centerlines(path: Path) -> bool:
    """Return whether `path` is a VTU file of center lines, as opposed to a cloud."""
    if path.suffix.lower() != ".vtu":
        return False
    with translate_read_errors(path):
        content = path.read_bytes()
    # Array names are plain text in every VTU encoding, and ParaView preserves them when it saves the file again.
    return all(f'Name="{name}"'.encode() in content for name in ("fiber", "radius", "support"))


def load_centerlines(path: Path) -> Fibers:
    """Read a file that `save_centerlines` wrote."""
    with translate_read_errors(path, "center lines"):
        xyz, columns, record_json = read_vtu(path)
        parsed_json = json.loads(record_json)
        validate_format_version(path, parsed_json["centerlines_format"], CENTERLINES_FORMAT_VERSION)
        record = validate_record(CenterlinesRecord, parsed_json)
        geometry, lines = decode_geometry(record["geometry"]), {}
        if len(xyz):
            samples = np.column_stack([geometry.to_zyx(xyz), columns["radius"] / geometry.scale[2], columns["support"]])
            fiber_ids = columns["fiber"].ravel()
            start_indices = np.flatnonzero(np.diff(fiber_ids, prepend=-1))
            lines = dict(zip(fiber_ids[start_indices].tolist(), np.split(samples, start_indices[1:]), strict=True))
        return decode_centerlines(record, lines)
