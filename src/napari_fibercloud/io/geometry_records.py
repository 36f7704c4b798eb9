"""Conversions between geometries and their records, which clouds, center lines and dataset items store."""

from ..core.geometry import Geometry, ViewGeometry
from ..core.schemas import GeometryRecord, ViewGeometryRecord


def encode_geometry(geometry: Geometry) -> GeometryRecord:
    """Convert `geometry` to its stored form."""
    return {"z_step": geometry.z_step, "pixel_size": geometry.pixel_size, "flipped": geometry.flipped}


def decode_geometry(record: GeometryRecord) -> Geometry:
    """Convert a validated `record`; a missing key takes its default."""
    record = encode_geometry(Geometry()) | record
    return Geometry(z_step=record["z_step"], pixel_size=record["pixel_size"], flipped=record["flipped"])


def encode_view_geometry(geometry: ViewGeometry) -> ViewGeometryRecord:
    """Convert `geometry` to its stored form."""
    return {
        "near_shift": geometry.near_shift,
        "shift_step": geometry.shift_step,
        "center": geometry.center,
        "pitch": geometry.pitch,
        "focal_pixels": geometry.focal_pixels,
        "zero_shift_depth": geometry.zero_shift_depth,
        "pixels_per_lens": geometry.pixels_per_lens,
        "footprint": geometry.footprint,
    }


def decode_view_geometry(record: ViewGeometryRecord) -> ViewGeometry:
    """Convert a validated `record`; a missing key takes its default."""
    record = encode_view_geometry(ViewGeometry()) | record
    return ViewGeometry(
        near_shift=record["near_shift"],
        shift_step=record["shift_step"],
        center=record["center"],
        pitch=record["pitch"],
        focal_pixels=record["focal_pixels"],
        zero_shift_depth=record["zero_shift_depth"],
        pixels_per_lens=record["pixels_per_lens"],
        footprint=record["footprint"],
    )
