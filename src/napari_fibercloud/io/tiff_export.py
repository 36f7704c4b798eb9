"""Writes stacks, depth maps, all-in-focus images and views as calibrated TIFF files."""

from pathlib import Path

import numpy as np
import tifffile

from ..core.cloud import PointCloud
from ..core.geometry import Geometry, ViewGeometry
from ..core.views import ViewGrid
from .atomic import validate_output_suffix, write_atomically


def validate_tiff_path(path: Path, *, overwrite: bool) -> None:
    """Raise `FibercloudError` unless `path` has a TIFF suffix and is writable."""
    validate_output_suffix(path, "a TIFF", (".tif", ".tiff"), overwrite=overwrite)


def save_tiff(
    pixels: np.ndarray,
    geometry: Geometry | ViewGeometry | None,
    path: Path,
    *,
    overwrite: bool = False,
    info: str | None = None,
) -> None:
    """Write `pixels`, of shape (y, x) or (z, y, x) with an optional trailing RGB axis, as a calibrated ImageJ TIFF."""
    validate_tiff_path(path, overwrite=overwrite)
    is_color = pixels.ndim > 2 and pixels.shape[-1] == 3
    is_stack = pixels.ndim - is_color == 3
    if pixels.dtype not in (np.uint8, np.uint16, np.int16):
        pixels = pixels.astype(np.float32)
    axes = "Z" * is_stack + "YX" + "S" * is_color
    if is_color and pixels.dtype != np.uint8:  # ImageJ stores color above 8 bits as three channels
        pixels, axes = np.moveaxis(pixels, -1, -3), "Z" * is_stack + "CYX"
    calibration = geometry if isinstance(geometry, Geometry) else Geometry()  # a view's pixel size varies with depth
    metadata: dict[str, object] = {"axes": axes, "unit": "um" if calibration.pixel_size else "pixel"}
    if is_stack and calibration.z_step:
        metadata |= {"spacing": calibration.z_step, "zunit": "um"}
    if is_stack and isinstance(geometry, ViewGeometry):
        depths = np.repeat(geometry.convert_index_to_z(np.arange(len(pixels))), 3 if "C" in axes else 1)
        metadata["Labels"] = [f"{depth:.5g} {geometry.units[2]}" for depth in depths]
    if info:
        metadata["Info"] = info
    _, y, x = calibration.scale
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        tifffile.imwrite(temporary_path, pixels, imagej=True, resolution=(1 / x, 1 / y), metadata=metadata)


def save_depth_map(cloud: PointCloud, path: Path, *, overwrite: bool = False) -> None:
    """Write the z of the cloud's first surface at each pixel."""
    origin = " from the first slice" * isinstance(cloud.geometry, Geometry)
    info = f"Depth in {cloud.geometry.units[2]}{origin}; NaN where nothing is in focus."
    save_tiff(cloud.depth_map(), cloud.geometry, path, overwrite=overwrite, info=info)


def save_views(grid: ViewGrid, path: Path, *, overwrite: bool = False) -> None:
    """Write a full grid of color views as (row, column, y, x, color)."""
    views = np.stack([grid.image(view_index) for view_index in range(grid.shape[0])])
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        tifffile.imwrite(temporary_path, views.reshape(*grid.rig.grid_shape, *views.shape[1:]), photometric="rgb")
