"""Reads OME-Zarr images, plates and bioformats2raw collections, through an optional dependency."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import FibercloudError
from ...core.units import convert_to_micrometers
from ..read_errors import import_optional
from .print_resolution import remove_print_resolution
from .series import ImageSeries, validate_axis_index, validate_sizes

MAX_BLOCK_BYTES = 2**28  # of the slices that are decoded and cached together
MAX_CHUNK_COUNT_PER_PLANE = 2**18  # dask builds a task for each
AXES_BY_TYPE = {"time": "T", "channel": "C"}


def is_zarr(directory: Path) -> bool:
    """Return whether `directory` is a Zarr store, as opposed to a directory of images."""
    return any((directory / name).exists() for name in ("zarr.json", ".zattrs", ".zgroup"))


def _read_metadata(node: Path, version_2_name: str) -> dict[str, Any]:
    """Return the JSON document of a Zarr 2 or Zarr 3 `node`, or an empty one."""
    documents = (json.loads(path.read_bytes()) for path in (node / version_2_name, node / "zarr.json") if path.exists())
    return next(filter(None, documents), {})


def _read_attributes(group: Path) -> dict[str, Any]:
    attributes = _read_metadata(group, ".zattrs")
    attributes = attributes.get("attributes", attributes)
    return attributes.get("ome", attributes)


def _list_image_groups(group: Path) -> list[Path]:
    """Return `group` if it is an image, and otherwise the fields of its wells or its numbered series."""
    attributes = _read_attributes(group)
    if "multiscales" in attributes:
        return [group]
    if entries := attributes.get("plate", {}).get("wells") or attributes.get("well", {}).get("images"):
        names = [entry["path"] for entry in entries]
    else:
        names = sorted((child.name for child in group.iterdir() if child.name.isdecimal()), key=int)
    return [image for name in names if is_zarr(group / name) for image in _list_image_groups(group / name)]


def _read_axes(multiscale: dict[str, Any]) -> list[str]:
    """Return the upper-case letter of each axis. Before version 0.4, axes have only names or are not listed."""
    coordinate_system = (multiscale.get("coordinateSystems") or [multiscale])[0]
    return [
        AXES_BY_TYPE.get(axis.get("type", ""), axis["name"].upper()) if isinstance(axis, dict) else axis.upper()
        for axis in coordinate_system.get("axes", "tczyx")
    ]


def _validate_levels(path: Path, group: Path, multiscale: dict[str, Any], axes: list[str]) -> None:
    """Validate the declared sizes before dask enumerates their chunks."""
    for level in multiscale["datasets"]:
        array = _read_metadata(group / level["path"], ".zarray")
        sizes = dict(zip(axes, array["shape"], strict=True))
        validate_sizes(path, sizes)
        chunk_shape = array.get("chunks") or array["chunk_grid"]["configuration"]["chunk_shape"]
        chunk_sizes = dict(zip(axes, chunk_shape, strict=True))
        validate_sizes(path, chunk_sizes)
        if sizes["Y"] * sizes["X"] > MAX_CHUNK_COUNT_PER_PLANE * chunk_sizes["Y"] * chunk_sizes["X"]:
            raise FibercloudError(f"{path} has more than the limit of {MAX_CHUNK_COUNT_PER_PLANE:,} chunks a slice.")


def open_zarr(path: Path, position: int) -> ImageSeries:
    """Open the full-resolution level of one image of an OME-Zarr store, whose axes may be in any order."""
    if not (groups := _list_image_groups(path)):
        raise FibercloudError(f"{path} is a Zarr store without an OME-Zarr image: no group has multiscales metadata.")
    validate_axis_index(path, "position", position, len(groups))
    multiscale = _read_attributes(groups[position])["multiscales"][0]
    axes = _read_axes(multiscale)
    _validate_levels(path, groups[position], multiscale, axes)
    ngff = import_optional("ngff_zarr", "zarr", f"Reading {path.name}")
    image = ngff.from_ngff_zarr(str(groups[position])).images[0]
    sizes = dict(zip(axes, image.data.shape, strict=True))
    block_axes = [axis for axis in axes if axis in ("Z", "Y", "X")]
    # Read all slices of a chunk at once; otherwise the chunk would be decoded once per slice.
    block_depth = image.data.chunksize[axes.index("Z")] if "Z" in axes else 1
    block_depth = max(1, min(block_depth, MAX_BLOCK_BYTES // (sizes["Y"] * sizes["X"] * image.data.dtype.itemsize)))
    block_cache: dict[tuple[int, int, int], np.ndarray] = {}

    def read_plane(time: int, channel: int, z: int) -> np.ndarray:
        key = (time, channel, z - z % block_depth)
        if key not in block_cache:
            block_cache.clear()
            index = {"T": time, "C": channel, "Z": slice(key[2], key[2] + block_depth)}
            index |= dict.fromkeys("YX", slice(None))
            block = np.asarray(image.data[tuple(index.get(axis, 0) for axis in axes)])
            block = block.transpose([block_axes.index(axis) for axis in "ZYX" if axis in block_axes])
            block_cache[key] = block.reshape(-1, sizes["Y"], sizes["X"])
        return np.ascontiguousarray(block_cache[key][z % block_depth])

    # ngff-zarr omits the scale that applies to all levels.
    transformations = multiscale.get("coordinateTransformations") or ()
    common_scale = next((entry["scale"] for entry in transformations if "scale" in entry), [1] * len(axes))
    spacing_by_axis = {
        axis: convert_to_micrometers(image.scale.get(name, 0) * factor, (image.axes_units or {}).get(name))
        for axis, name, factor in zip(axes, image.dims, common_scale, strict=True)
    }
    z, y, x = map(spacing_by_axis.get, "ZYX")
    return ImageSeries(path, sizes, image.data.dtype, read_plane, remove_print_resolution((z, y, x)), len(groups))
