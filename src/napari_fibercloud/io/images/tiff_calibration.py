"""Reads the pixel size, z step and stage position from the metadata that each kind of TIFF has."""

from typing import Any
from xml.etree import ElementTree

import tifffile

from ...core.units import MICROMETERS_PER_INCH, convert_to_micrometers
from .ome import read_ome_spacing
from .print_resolution import remove_print_resolution
from .series import UNKNOWN_SPACING, Spacing

MIN_CALIBRATION_DPI = 401  # any lower resolution tag is a print setting
MIN_OVERFLOWED_RESOLUTION = 2**31 - 1  # pixels per unit; what a writer stores for a pixel size of 0
Z_POSITION_KEYS = ("z-position", "ZPositionUm", "ZPosition_um_Intended")  # MetaMorph, Micro-Manager, Pycro-Manager
ZEISS_REFERENCE_WIDTH_PX = 1024  # the unnamed pixel size in a Zeiss tag is for an image of this width
ZEISS_PIXEL_SIZE_INDEX = 3  # among the unnamed values


def read_tiff_spacing(tiff: tifffile.TiffFile, ome_pixels: ElementTree.Element | None) -> Spacing:
    """Return the recorded (z, y, x) spacing in µm, with None for an uncalibrated axis."""
    # Micro-Manager's own values are exact, and 0 where its other metadata hold a placeholder.
    summary = (tiff.micromanager_metadata or {}).get("Summary") or {}
    pixel_size = _read_micromanager_tag(tiff.pages.first).get("PixelSizeUm", summary.get("PixelSize_um"))
    z, y, x = _read_format_spacing(tiff, ome_pixels)
    if pixel_size is not None and (ome_pixels is None or not x or not float(pixel_size)):
        y = x = convert_to_micrometers(pixel_size, "um")
    return z or convert_to_micrometers(summary.get("z-step_um"), "um"), y, x


def _read_format_spacing(tiff: tifffile.TiffFile, ome_pixels: ElementTree.Element | None) -> Spacing:
    if ome_pixels is not None:
        return remove_print_resolution(read_ome_spacing(ome_pixels))
    if tiff.is_lsm:
        z, y, x = (convert_to_micrometers((tiff.lsm_metadata or {}).get(f"VoxelSize{axis}"), "m") for axis in "ZYX")
        return z, y, x
    for has_metadata, read_spacing in (
        (tiff.is_fei, _read_fei_spacing),
        (tiff.is_sem, _read_zeiss_spacing),
        (tiff.is_metaseries, _read_metaseries_spacing),
        (tiff.is_stk, _read_stk_spacing),
    ):
        if has_metadata:
            return read_spacing(tiff)
    return _read_resolution_tags(tiff)


def _read_resolution_tags(tiff: tifffile.TiffFile) -> Spacing:
    page, imagej = tiff.pages.first, tiff.imagej_metadata or {}
    unit = imagej.get("unit") or {2: "inch", 3: "cm", 4: "mm", 5: "um"}.get(page.resolutionunit)

    def read_pixel_size(tag: str, unit: str | None) -> float | None:
        pixels, length = page.tags.valueof(tag, (0, 1))
        size = (
            convert_to_micrometers(length / pixels, unit) if 0 < pixels < MIN_OVERFLOWED_RESOLUTION * length else None
        )
        if size is None or (imagej.get("unit") and unit not in ("inch", "cm")):
            return size
        return None if MICROMETERS_PER_INCH / size < MIN_CALIBRATION_DPI else size

    y, x = read_pixel_size("YResolution", imagej.get("yunit", unit)), read_pixel_size("XResolution", unit)
    z = convert_to_micrometers(imagej.get("spacing"), imagej.get("zunit", imagej.get("unit")))
    z, y, x = remove_print_resolution((z, y, x))
    is_default_step = unit in ("inch", "cm") or imagej.get("spacing") == 1
    return (None if x is None and is_default_step and "zunit" not in imagej else z), y, x


def _read_fei_spacing(tiff: tifffile.TiffFile) -> Spacing:
    metadata = tiff.fei_metadata
    scan = metadata.get("Scan") or metadata.get("EScan") or {}
    y, x = (convert_to_micrometers(scan.get(key) or None, "m") for key in ("PixelHeight", "PixelWidth"))
    return None, y, x


def _read_zeiss_spacing(tiff: tifffile.TiffFile) -> Spacing:
    metadata, width = tiff.sem_metadata, tiff.pages.first.imagewidth

    def read_length(key: str) -> float:
        entry = metadata.get(key, ())  # (label, value, unit)
        return (len(entry) == 3 and convert_to_micrometers(*entry[1:])) or 0

    unnamed_size_m = next(iter(metadata[""][ZEISS_PIXEL_SIZE_INDEX:]), None)
    reference_size = convert_to_micrometers(unnamed_size_m, "m") if isinstance(unnamed_size_m, float) else None
    size = (
        read_length("ap_image_pixel_size")
        or read_length("ap_width") / width
        or (reference_size or 0) * ZEISS_REFERENCE_WIDTH_PX / width
        or read_length("ap_pixel_size")  # last, because it may refer to the display and not to the stored image
        or None
    )
    return None, size, size


def _read_metaseries_spacing(tiff: tifffile.TiffFile) -> Spacing:
    plane = _read_metaseries_plane(tiff.pages.first)
    if plane.get("spatial-calibration-state") != "on":
        return UNKNOWN_SPACING
    unit = plane.get("spatial-calibration-units")
    y, x = (convert_to_micrometers(plane.get(f"spatial-calibration-{axis}"), unit) for axis in "yx")
    return None, y, x


def _read_stk_spacing(tiff: tifffile.TiffFile) -> Spacing:
    metadata = tiff.stk_metadata
    unit = metadata.get("CalibrationUnits") if metadata.get("SpatialCalibration") else None
    y, x = (convert_to_micrometers(metadata.get(f"{axis}Calibration"), unit) for axis in "YX")
    if (planes_tag := tiff.pages.first.tags.get("UIC2tag")) is None:
        return None, y, x
    # tifffile reads the distance between planes as unsigned, and it is negative for a downward sweep.
    numerator, denominator = tiff.filehandle.read_array("<i4", 2, planes_tag.valueoffset).tolist()
    distance = numerator / denominator if denominator else 0
    if not x:  # an uncalibrated stack has a default distance of 1
        return None if distance == 1 else convert_to_micrometers(distance, "um"), None, None
    return convert_to_micrometers(distance, unit), y, x


def _read_metaseries_plane(page: tifffile.TiffPage) -> dict[str, str]:
    """Return the properties of any page; tifffile parses those of the first only."""
    if not page.description.startswith("<MetaData>"):
        return {}
    properties = ElementTree.fromstring(page.description).iterfind("PlaneInfo/*[@id]")
    return {element.attrib["id"]: element.get("value", "") for element in properties}


def _read_micromanager_tag(page: tifffile.TiffPage) -> dict[str, Any]:
    value = page.tags.valueof("MicroManagerMetadata")
    return value if isinstance(value, dict) else {}


def read_page_z_um(page: tifffile.TiffPage) -> float | None:
    """Return the stage z that MetaMorph or Micro-Manager recorded in `page`, or None."""
    return find_z_um(_read_metaseries_plane(page) or _read_micromanager_tag(page))


def find_z_um(plane_metadata: dict[str, Any]) -> float | None:
    """Return the stage z in the MetaMorph or Micro-Manager metadata of one plane, or None."""
    return next((float(plane_metadata[key]) for key in Z_POSITION_KEYS if plane_metadata.get(key) is not None), None)
