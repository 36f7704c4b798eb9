"""Conversion between `Geometry` and the scale, translation and units of layers.

A transform is a dictionary of keyword arguments for a napari layer.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...core.cloud import PointCloud
from ...core.fibers import Fibers
from ...core.geometry import Geometry

PER_AXIS_ATTRIBUTES = ("scale", "translate", "units")


def to_transform(geometry: Geometry) -> dict[str, Any]:
    """Return the transform of a layer whose coordinates are (slice, row, column)."""
    units = tuple("um" if spacing else "pixel" for spacing in geometry.spacing)
    return {"scale": tuple(geometry.scale), "translate": (0.0, 0.0, 0.0), "units": units}


def to_geometry(scale: Sequence[float], units: Sequence[Any]) -> Geometry:
    """Invert `to_transform`, given a layer's scale and pint units (z, y, x)."""
    z_um, y_um, x_um = map(_to_micrometers, scale, units, strict=True)
    return Geometry(z_um, (y_um, x_um) if y_um and x_um else None)


def _to_micrometers(scale: float, unit: Any) -> float | None:
    """Return None unless `unit` is a length: a bare scale is not a calibration, nor is "px" (1/96 inch in pint)."""
    length = abs(float(scale)) * unit
    is_length = length.check("[length]") and "pixel" not in f"{unit:D}"
    return float(f"{length.to('um').magnitude:.9g}") if is_length else None


def get_zyx_axes(layer: Any) -> list[int]:
    """Return the indices of the z, y and x axes of `layer`."""
    labels = [str(label).lower() for label in layer.axis_labels]
    return [labels.index("z") if "z" in labels[:-2] else layer.ndim - 3, layer.ndim - 2, layer.ndim - 1]


def get_volume_transform(layer: Any) -> dict[str, Any]:
    """Return the transform that aligns another layer's (slice, row, column) with those of `layer`."""
    axes = get_zyx_axes(layer)
    transform = {name: tuple(getattr(layer, name)[axis] for axis in axes) for name in PER_AXIS_ATTRIBUTES}
    if layer.ndim == 3:
        transform |= {"rotate": layer.rotate, "shear": layer.shear, "affine": layer.affine.affine_matrix}
    return transform


def get_plane_transform(layer: Any) -> dict[str, Any]:
    """Return the transform that aligns a 2D layer with the rows and columns of `layer`."""
    return to_plane_transform({name: getattr(layer, name) for name in PER_AXIS_ATTRIBUTES})


def to_plane_transform(transform: Mapping[str, Any]) -> dict[str, Any]:
    """Keep the last two axes of `transform`."""
    return {name: transform[name][-2:] for name in PER_AXIS_ATTRIBUTES}


def apply_binning(transform: Mapping[str, Any], binning: Any) -> dict[str, Any]:
    """Return the transform of data that is binned by `binning`, a scalar or one value per axis."""
    scale, binning = np.array(transform["scale"]), np.array(binning)
    return {**transform, "scale": scale * binning, "translate": transform["translate"] + scale * (binning - 1) / 2}


def calibrate_layer(layer: Any, geometry: Geometry) -> None:
    """Set the scale and unit of each axis of `layer` whose spacing `geometry` specifies."""
    scale, units = list(layer.scale), list(layer.units)
    for axis, spacing_um in zip(get_zyx_axes(layer)[-layer.ndim :], geometry.spacing[-layer.ndim :], strict=True):
        current_um = _to_micrometers(scale[axis], units[axis])
        if spacing_um and not (current_um and math.isclose(current_um, spacing_um)):
            scale[axis], units[axis] = math.copysign(spacing_um, scale[axis]), "um"
    if scale != list(layer.scale) or units != list(layer.units):
        layer.scale, layer.units = scale, units


def to_file_order(result: PointCloud | Fibers, zyx: np.ndarray) -> np.ndarray:
    """Map points (point, 3) of a z-flipped `result` to the slice order of its image layer. Self-inverse."""
    if result.geometry.flipped and result.extent:
        return np.column_stack([result.extent[0] - 1 - zyx[:, 0], zyx[:, 1:]])
    return zyx
