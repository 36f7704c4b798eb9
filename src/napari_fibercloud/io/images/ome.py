"""Reads the OME-XML of a TIFF file: the files that it refers to, its sizes and its calibration."""

import math
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import tifffile

from ...core.units import convert_to_micrometers
from ..read_errors import translate_read_errors
from .series import Spacing
from .z_positions import estimate_typical_gap, is_strictly_monotonic

MAX_UNIT_LOG_ERROR = 0.02  # in decades: the distance of an inferred unit from m, mm, µm or nm
MAX_ORDINARY_GAP_DEVIATION = 0.6  # relative to the typical gap between positions


def read_ome_root(path: Path, tiff: tifffile.TiffFile) -> ElementTree.Element | None:
    """Return the OME-XML of `tiff` or of its companion file, with the current names of renamed files."""
    if not tiff.ome_metadata:
        return None
    root = ElementTree.fromstring(tiff.ome_metadata)
    own_uuid = root.get("UUID")
    if (binary_only := root.find("{*}BinaryOnly")) is not None:
        metadata_path = path.with_name(Path(binary_only.attrib["MetadataFile"]).name)
        with translate_read_errors(metadata_path):
            is_text = metadata_path.suffix in (".ome", ".xml")
            root = ElementTree.fromstring(
                metadata_path.read_bytes() if is_text else tifffile.tiffcomment(metadata_path)
            )
    references = root.findall(".//{*}TiffData/{*}UUID")
    targets = {(reference.text, reference.get("FileName")) for reference in references}
    if len(targets) == 1 and own_uuid in (None, references[0].text):  # all planes are in this file, whatever its name
        for data in root.findall(".//{*}TiffData"):
            del data[:]
        return root
    names_by_uuid = {own_uuid: path.name}
    other_names = {reference.get("FileName", "") for reference in references if reference.text != own_uuid}
    if own_uuid and not all((path.parent / name).is_file() for name in other_names):
        names_by_uuid = _read_names_by_uuid(path.parent) | names_by_uuid
    for reference in references:
        if reference.text and reference.text in names_by_uuid:
            reference.set("FileName", names_by_uuid[reference.text])
    if own_uuid:  # a companion file has another
        root.set("UUID", own_uuid)
    return root


def _read_names_by_uuid(directory: Path) -> dict[str | None, str]:
    names_by_uuid = {}
    for path in directory.glob("*.tif*", case_sensitive=False):
        with suppress(Exception):  # not a readable OME-TIFF
            names_by_uuid[ElementTree.fromstring(tifffile.tiffcomment(path)).get("UUID")] = path.name
    return names_by_uuid


def list_ome_file_names(root: ElementTree.Element) -> set[str]:
    """Return the names of the files that hold the planes of `root`."""
    return {reference.attrib["FileName"] for reference in root.iterfind(".//{*}UUID[@FileName]")}


def count_ome_planes(root: ElementTree.Element) -> int:
    """Return the number of planes that `root` declares, by its sizes or by its references to pages."""
    size_count = sum(
        math.prod(int(pixels.get(f"Size{axis}", 1)) for axis in "TCZ") for pixels in root.iterfind(".//{*}Pixels")
    )
    page_counts = (data.get("PlaneCount", data.get("NumPlanes", 1)) for data in root.iterfind(".//{*}TiffData"))
    return max(size_count, sum(map(int, page_counts)))


def find_ome_pixels(root: ElementTree.Element | None, image_index: int = 0) -> ElementTree.Element | None:
    """Return the Pixels element of the image `image_index`, or None if there is none."""
    elements = [] if root is None else root.findall("{*}Image/{*}Pixels")
    return elements[image_index] if image_index < len(elements) else None


def read_ome_spacing(pixels: ElementTree.Element) -> Spacing:
    """Return the (z, y, x) physical size in µm, with None for an axis that has none."""
    z, y, x = (
        convert_to_micrometers(pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "µm"))
        for axis in "ZYX"
    )
    return z, y, x


def read_ome_z_positions(pixels: ElementTree.Element) -> dict[tuple[int, int, int], float]:
    """Return the stage z in µm of each (time, channel, z) plane that records it."""
    positions_um = {}
    unitless_stacks: dict[tuple[int, int], dict[int, float]] = defaultdict(dict)
    for plane in pixels.iterfind("{*}Plane[@PositionZ]"):
        time, channel, z = (int(plane.get(f"The{axis}", 0)) for axis in "TCZ")
        position = float(plane.attrib["PositionZ"])
        if micrometers_per_unit := convert_to_micrometers(1, plane.get("PositionZUnit")):
            positions_um[time, channel, z] = position * micrometers_per_unit
        else:
            unitless_stacks[time, channel][z] = position
    z_step_um = read_ome_spacing(pixels)[0]
    for (time, channel), positions in unitless_stacks.items():
        if z_step_um and (factor := _infer_unit(np.array([positions[z] for z in sorted(positions)]), z_step_um)):
            positions_um |= {(time, channel, z): position * factor for z, position in positions.items()}
    return positions_um


def _infer_unit(positions: np.ndarray, z_step_um: float) -> float | None:
    """Return the µm per unit of `positions`, which cannot override `z_step_um`; None if they may be only noise."""
    if not (typical_gap := estimate_typical_gap(positions)):
        return None
    is_monotonic = is_strictly_monotonic(positions)
    # The mean of the ordinary gaps is exact despite rounded positions, repeats and missing slices.
    gaps = np.diff(np.unique(positions))
    reference_gap = float(np.percentile(gaps, 50, method="lower")) if is_monotonic else typical_gap
    factor = z_step_um / float(gaps[np.abs(gaps / reference_gap - 1) < MAX_ORDINARY_GAP_DEVIATION].mean())
    metric_factor = 1000.0 ** round(math.log(factor, 1000))
    if abs(math.log10(factor / metric_factor)) < MAX_UNIT_LOG_ERROR:
        return metric_factor
    return factor if is_monotonic else None
