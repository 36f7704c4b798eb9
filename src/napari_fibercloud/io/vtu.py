"""VTK unstructured grids, for ParaView.

Writing needs only the standard library. Reading uses VTK, which accepts every encoding that ParaView writes.
"""

import base64
import math
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import SubElement

import numpy as np

RECORD_ARRAY_NAME = "fibercloud"  # field data: UTF-8 JSON, one byte per value
CENTERLINES_COMMENT = "fibercloud center lines"  # release 0.3.0 identifies center lines by this XML comment
VTK_VERTEX, VTK_LINE = 1, 3
VTK_TYPES_BY_DTYPE = {"<f4": "Float32", "<i4": "Int32", "|u1": "UInt8"}
READER_SCRIPT_PATH = Path(__file__).with_name("vtu_reader_process.py")


def _add_array(parent: ElementTree.Element, name: str, values: np.ndarray, dtype: str, **attributes: str) -> None:
    data = np.asarray(values).astype(dtype).tobytes()
    array = SubElement(parent, "DataArray", attributes, Name=name, type=VTK_TYPES_BY_DTYPE[dtype], format="binary")
    array.text = base64.b64encode(len(data).to_bytes(8, "little") + data).decode()


def write_vtu(
    path: Path, xyz: np.ndarray, columns: Mapping[str, np.ndarray], record: str, lines: np.ndarray | None = None
) -> None:
    """Write points `xyz` (n, 3) as vertex cells or, if `lines` (m, 2) gives pairs of point indices, as line cells."""
    root = ElementTree.Element(
        "VTKFile", type="UnstructuredGrid", version="1.0", byte_order="LittleEndian", header_type="UInt64"
    )
    if lines is not None:
        root.append(ElementTree.Comment(CENTERLINES_COMMENT))
    connectivity = np.arange(len(xyz))[:, None] if lines is None else lines
    grid, record_bytes = SubElement(root, "UnstructuredGrid"), np.frombuffer(record.encode(), np.uint8)
    _add_array(
        SubElement(grid, "FieldData"), RECORD_ARRAY_NAME, record_bytes, "|u1", NumberOfTuples=str(len(record_bytes))
    )
    piece = SubElement(grid, "Piece", NumberOfPoints=str(len(xyz)), NumberOfCells=str(len(connectivity)))
    _add_array(SubElement(piece, "Points"), "Points", xyz, "<f4", NumberOfComponents="3")
    cells = SubElement(piece, "Cells")
    _add_array(cells, "connectivity", connectivity, "<i4")
    _add_array(cells, "offsets", (np.arange(len(connectivity)) + 1) * connectivity.shape[1], "<i4")
    _add_array(cells, "types", np.full(len(connectivity), VTK_VERTEX if lines is None else VTK_LINE), "|u1")
    point_data = SubElement(piece, "PointData")
    for name, values in columns.items():
        dtype = {"u": "|u1", "i": "<i4"}.get(values.dtype.kind, "<f4")
        _add_array(point_data, name, values, dtype, NumberOfComponents=str(math.prod(values.shape[1:])))
    ElementTree.ElementTree(root).write(path, xml_declaration=True, encoding="utf-8")


def read_vtu(path: Path) -> tuple[np.ndarray, dict[str, np.ndarray], str]:
    """Return the points (n, 3), the numeric point arrays by name, and the JSON record ("" if there is none)."""
    path.open("rb").close()  # raises the specific OSError for a missing or unreadable file
    with tempfile.TemporaryDirectory() as temporary_directory:
        npz_path = Path(temporary_directory) / "arrays.npz"
        # -P keeps the script's directory off sys.path, where its modules could shadow others.
        subprocess.run([sys.executable, "-P", READER_SCRIPT_PATH, path, npz_path], capture_output=True, check=True)
        with np.load(npz_path) as npz_file:
            arrays = dict(npz_file)
    columns = {key.removeprefix("point_data/"): arrays[key] for key in arrays if key.startswith("point_data/")}
    return arrays["points"], columns, bytes(arrays.get(f"field_data/{RECORD_ARRAY_NAME}", b"")).decode()
