"""Point clouds as PLY, CSV and VTU files. To add a format, add a writer and a reader to `CLOUD_FORMATS`."""

import json
from collections.abc import Callable, Iterator, Mapping
from itertools import batched, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..core.cloud import ATTRIBUTE_DTYPE, COLOR_COLUMNS, CONFIDENCE_COLUMN, PointCloud
from ..core.diagnostics import parse_diagnostics, serialize_diagnostics
from ..core.errors import FibercloudError
from ..core.geometry import Geometry, ViewGeometry
from ..core.schemas import CloudRecord, validate_record
from .atomic import validate_output_path, write_atomically
from .geometry_records import decode_geometry, decode_view_geometry, encode_geometry, encode_view_geometry
from .read_errors import translate_read_errors, validate_format_version
from .section_fit_records import decode_section_fits, encode_section_fits
from .valid_area_records import decode_valid_area, encode_valid_area

CLOUD_FORMAT_VERSION = 3  # adds `valid_area`, without which an older release would take unobserved area for air
VIEW_CLOUD_FORMAT_VERSION = 2  # adds the clouds of arrays, with `view_geometry` and colors
STACK_CLOUD_FORMAT_VERSION = 1
PLY_RECORD_PREFIX = "comment fibercloud "
PLY_RECORD_LINE_LENGTH = 200  # characters
# A copy of `confidence`. CloudCompare selects scalar fields by the "scalar" in their names.
PLY_SCALAR_FIELD_NAME = "scalar_confidence"
WRITE_CHUNK_POINT_COUNT = 50_000
COLOR_NAMES = ("red", "green", "blue")
ATTRIBUTE_NAMES = ATTRIBUTE_DTYPE.names or ()
CloudContents = tuple[np.ndarray, dict[str, np.ndarray], Mapping[str, Any] | None]  # xyz, other columns, record
# A CSV stores lengths but no pixel size, so it loads with a spacing of 1 unit per index.
CSV_GEOMETRIES: list[Geometry | ViewGeometry] = [
    *(Geometry(z_step, pixel_size) for z_step in (None, 1.0) for pixel_size in (None, (1.0, 1.0))),
    ViewGeometry(),
    ViewGeometry(pitch=1.0, focal_pixels=1.0, pixels_per_lens=1),
]


class CloudFormat(NamedTuple):
    """The writer and the reader of one format. `save_cloud` and `load_cloud` add atomicity and validation."""

    write: Callable[[PointCloud, Path], None]
    read: Callable[[Path], CloudContents]


def _create_geometry_record(geometry: Geometry | ViewGeometry) -> CloudRecord:
    """Return a record in the lowest format version that can hold `geometry`, so that older releases can read it."""
    if isinstance(geometry, Geometry):
        return {"format": STACK_CLOUD_FORMAT_VERSION, "geometry": encode_geometry(geometry)}
    return {"format": VIEW_CLOUD_FORMAT_VERSION, "view_geometry": encode_view_geometry(geometry)}


def _get_color_names(cloud: PointCloud) -> tuple[str, ...]:
    return COLOR_NAMES[: cloud.candidates[:, COLOR_COLUMNS].shape[1]]


def _serialize_record(cloud: PointCloud) -> str:
    """Return everything except the points as one line of ASCII JSON."""
    record: CloudRecord = {
        **_create_geometry_record(cloud.geometry),
        "units": cloud.geometry.units,
        "extent": cloud.extent,
        "threshold": cloud.threshold,
        "provenance": dict(cloud.provenance),
        **serialize_diagnostics(cloud.diagnostics),
    }
    if cloud.valid_area:
        record["format"], record["valid_area"] = CLOUD_FORMAT_VERSION, encode_valid_area(cloud.valid_area)
    if len(cloud.section_fits):
        record["section_fits"] = encode_section_fits(cloud.section_fits)
    # Some PLY readers end the header at any occurrence of "end_header", so it is escaped.
    return json.dumps(record).replace("end_header", "end\\u005fheader")


def _iter_point_chunks(cloud: PointCloud) -> Iterator[PointCloud]:
    """Yield the points that pass the threshold in chunks, so that writing does not copy the whole cloud."""
    for start in range(0, len(cloud.candidates), WRITE_CHUNK_POINT_COUNT):
        chunk = cloud.select_candidates(slice(start, start + WRITE_CHUNK_POINT_COUNT))
        yield chunk.select_candidates(chunk.threshold_mask)


def _get_rows(points: PointCloud) -> np.ndarray:
    """Return x, y, z, confidence and any colors of `points`, all of which pass the threshold."""
    return np.column_stack([points.xyz, points.candidates[:, CONFIDENCE_COLUMN:]])


def _get_attribute_columns(cloud: PointCloud) -> dict[str, np.ndarray]:
    """Return each attribute of the points that pass the threshold, with flags as uint8."""
    if cloud.attributes is None:
        return {}
    records = cloud.attributes[cloud.threshold_mask]
    return {name: records[name].astype("u1" if records[name].dtype == bool else "<f4") for name in ATTRIBUTE_NAMES}


def _parse_attributes(columns: Mapping[str, np.ndarray], point_count: int) -> np.ndarray | None:
    """Return the attribute records in a file's `columns`, or None unless all attributes are there and finite."""
    if not all(name in columns and np.isfinite(columns[name]).all() for name in ATTRIBUTE_NAMES):
        return None
    attributes = np.empty(point_count, ATTRIBUTE_DTYPE)
    for name in ATTRIBUTE_NAMES:
        attributes[name] = np.ravel(columns[name])
    return attributes


def _write_ply(cloud: PointCloud, path: Path) -> None:
    # Mesh libraries drop comments, and PLY has no other field for the unit and the record.
    record = _serialize_record(cloud)
    header = ["ply", "format binary_little_endian 1.0", f"comment units of x y z: {' '.join(cloud.geometry.units)}"]
    # Readers limit the line length and strip whitespace, so the record is split and delimited.
    header += [f"{PLY_RECORD_PREFIX}|{''.join(part)}|" for part in batched(record, PLY_RECORD_LINE_LENGTH)]
    header += [f"element vertex {len(cloud)}", *(f"property float {name}" for name in ("x", "y", "z", "confidence"))]
    header += [f"property uchar {name}" for name in _get_color_names(cloud)]
    if cloud.attributes is not None:
        header += [
            f"property {'uchar' if ATTRIBUTE_DTYPE[name].kind == 'b' else 'float'} {name}" for name in ATTRIBUTE_NAMES
        ]
    header.append(f"property float {PLY_SCALAR_FIELD_NAME}")
    with path.open("wb") as file:
        file.write("\n".join([*header, "end_header\n"]).encode("ascii"))
        for points in _iter_point_chunks(cloud):
            rows = _get_rows(points)
            floats = np.ascontiguousarray(rows[:, : COLOR_COLUMNS.start], "<f4").view(np.uint8)
            parts = [floats, rows[:, COLOR_COLUMNS].astype(np.uint8)]
            parts += [values[:, None].view(np.uint8) for values in _get_attribute_columns(points).values()]
            parts.append(points.confidence.astype("<f4")[:, None].view(np.uint8))
            file.write(np.hstack(parts).tobytes())


def _write_csv(cloud: PointCloud, path: Path) -> None:
    names = [f"{axis}_{unit}" for axis, unit in zip("xyz", cloud.geometry.units, strict=True)]
    with path.open("w", encoding="ascii", newline="") as file:
        file.write(",".join([*names, "confidence", *_get_color_names(cloud)]) + "\n")
        line = "%.7g,%.7g,%.7g,%.4g" + ",%d" * len(_get_color_names(cloud)) + "\n"
        for rows in map(_get_rows, _iter_point_chunks(cloud)):
            file.write(line * len(rows) % tuple(rows.ravel().tolist()))


def _write_vtu(cloud: PointCloud, path: Path) -> None:
    from .vtu import write_vtu

    colors = {} if cloud.colors is None else {"color": cloud.colors}
    columns = {"confidence": cloud.confidence, **colors, **_get_attribute_columns(cloud)}
    write_vtu(path, cloud.xyz, columns, _serialize_record(cloud))


def _read_ply(path: Path) -> CloudContents:
    from trimesh.exchange.ply import load_ply

    with path.open("rb") as file:
        header = list(takewhile("end_header".__ne__, (line.decode("latin-1").rstrip() for line in file)))
        file.seek(0)
        is_empty = "element vertex 0" in header
        mesh: Any = {"vertices": np.empty((0, 3))} if is_empty else load_ply(file, skip_materials=True)
    record = "".join(line[len(PLY_RECORD_PREFIX) + 1 : -1] for line in header if line.startswith(PLY_RECORD_PREFIX))
    vertex = None if is_empty else mesh["metadata"]["_ply_raw"]["vertex"]
    columns = {name: vertex["data"][name] for name in vertex["properties"]} if vertex else {}
    if PLY_SCALAR_FIELD_NAME in columns:  # the only copy that CloudCompare saves
        columns.setdefault("confidence", columns[PLY_SCALAR_FIELD_NAME])
    return mesh["vertices"], columns, json.loads(record) if record else None


def _read_csv(path: Path) -> CloudContents:
    import pandas as pd

    with path.open(encoding="utf-8-sig") as file:
        has_semicolons = ";" in file.readline()  # spreadsheets write these in locales with a decimal comma
    separator, dtype = (";", str) if has_semicolons else (",", None)
    table = pd.read_csv(path, sep=separator, dtype=dtype, skipinitialspace=True, low_memory=False).dropna(how="all")
    names = [str(name).strip().lower() for name in table.columns]
    geometry_by_header = {tuple(map("{}_{}".format, "xyz", geometry.units)): geometry for geometry in CSV_GEOMETRIES}
    if tuple(names[:3]) not in geometry_by_header:
        raise FibercloudError(f"{path} is not a cloud: its first line must start with x_um,y_um,z_um.")
    optional_names = [name for name in ("confidence", *COLOR_NAMES) if name in names]
    selected_columns = table.iloc[:, [0, 1, 2, *map(names.index, optional_names)]]
    values = (selected_columns.replace(",", ".", regex=True) if has_semicolons else selected_columns).to_numpy(float)
    return (
        values[:, :3],
        dict(zip(optional_names, values[:, 3:].T, strict=True)),
        _create_geometry_record(geometry_by_header[tuple(names[:3])]),
    )


def _read_vtu(path: Path) -> CloudContents:
    from .vtu import read_vtu

    points, columns, record = read_vtu(path)
    if "color" in columns:
        columns |= dict(zip(COLOR_NAMES, columns["color"].T, strict=False))
    return points, columns, json.loads(record) if record else None


CLOUD_FORMATS = {
    ".ply": CloudFormat(_write_ply, _read_ply),
    ".csv": CloudFormat(_write_csv, _read_csv),
    ".vtu": CloudFormat(_write_vtu, _read_vtu),
}


def _get_cloud_format(path: Path) -> CloudFormat:
    if path.suffix.lower() not in CLOUD_FORMATS:
        *suffixes, last_suffix = CLOUD_FORMATS
        raise FibercloudError(
            f"{path} is not a valid name for a cloud: it must end in {', '.join(suffixes)} or {last_suffix}."
        )
    return CLOUD_FORMATS[path.suffix.lower()]


def validate_cloud_path(path: Path, *, overwrite: bool) -> None:
    """Raise `FibercloudError` unless `path` has a cloud suffix and is writable."""
    _get_cloud_format(path)
    validate_output_path(path, overwrite=overwrite)


def save_cloud(cloud: PointCloud, path: Path, *, overwrite: bool = False) -> None:
    """Write the points that pass the threshold, in physical units."""
    cloud_format = _get_cloud_format(path)
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        cloud_format.write(cloud, temporary_path)


def load_cloud(path: Path) -> PointCloud:
    """Read a cloud. A file without a record is uncalibrated, and a missing confidence column defaults to 1."""
    cloud_format = _get_cloud_format(path)
    with translate_read_errors(path, "a point cloud"):
        xyz, columns, parsed_json = cloud_format.read(path)
        parsed_json = parsed_json or _create_geometry_record(Geometry())
        if "centerlines_format" in parsed_json:
            raise FibercloudError(f"{path} holds center lines, not a cloud; measure it instead.")
        validate_format_version(path, parsed_json["format"], CLOUD_FORMAT_VERSION)
        record = validate_record(CloudRecord, parsed_json)
        geometry = (
            decode_view_geometry(record["view_geometry"])
            if "view_geometry" in record
            else decode_geometry(record["geometry"])
        )
        other_columns = [
            columns.get("confidence", np.ones(len(xyz))),
            *(columns[name] for name in COLOR_NAMES if set(COLOR_NAMES) <= set(columns)),
        ]
        zyx = geometry.to_zyx(np.asarray(xyz))
        candidates = np.column_stack([zyx, *map(np.ravel, other_columns)]).astype(np.float32)
        if not np.isfinite(candidates).all():
            raise FibercloudError(f"{path} has points with missing or infinite values.")
        threshold, provenance = record.get("threshold", 0), record.get("provenance", {})
        diagnostics, attributes = parse_diagnostics(record), _parse_attributes(columns, len(candidates))
        extent = record.get("extent")
        valid_area = decode_valid_area(record["valid_area"], extent) if "valid_area" in record else None
        fits = decode_section_fits(record.get("section_fits"))
        return PointCloud(
            candidates, geometry, extent, threshold, provenance, diagnostics, attributes, valid_area, fits
        )
