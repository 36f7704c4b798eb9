"""Opens a path, an array or a value object as a stack, an array of views, a cloud or center lines."""

import os
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.cloud import PointCloud
from ..core.errors import FibercloudError, NotAStackError, SingleImageError
from ..core.fibers import Fibers
from ..core.geometry import Geometry
from ..core.requests import InputRequest
from ..core.settings import CalibrationSettings, RigSettings
from ..core.stack import Stack, replace_geometry
from ..core.views import ViewGrid
from .centerlines import is_centerlines, load_centerlines
from .clouds import CLOUD_FORMATS, load_cloud
from .images import expand_paths, read_single_image, read_stack
from .images.views import create_views_from_array, read_views
from .presets import load_preset, merge_preset
from .projects import is_project, load_project

DEFAULT_REQUEST = InputRequest()


def _is_path(input_source: Any) -> bool:
    """Return whether `input_source` is a path or a sequence of paths."""
    elements = input_source if isinstance(input_source, list | tuple) else [input_source]
    return all(isinstance(element, str | os.PathLike) for element in elements)


def _convert_to_array(input_source: Any) -> Any:
    if isinstance(input_source, list | tuple) and len({np.shape(image) for image in input_source}) > 1:
        raise FibercloudError("The images in the list differ in shape.")
    return input_source if hasattr(input_source, "shape") else np.asarray(input_source)


def resolve_calibration(request: InputRequest) -> CalibrationSettings:
    """Return `request.calibration`, with its unset fields taken from `request.preset`."""
    if isinstance(preset := load_preset(request.preset), RigSettings):
        raise FibercloudError(f"The preset {request.preset} is an array's rig, and this needs a z-stack.")
    return merge_preset(preset, request.calibration)


def open_stack(input_source: Any, request: InputRequest = DEFAULT_REQUEST) -> Stack:
    """Open a path, a sequence of paths, an array (z, y, x) or a `Stack` as a calibrated stack."""
    calibration = resolve_calibration(request)
    if _is_path(input_source):
        return read_stack(input_source, request.selection).with_calibration(calibration)
    if isinstance(input_source, ViewGrid):
        raise NotAStackError(f"{input_source.name} is an array of views, and this needs a z-stack.")
    if request.selection != DEFAULT_REQUEST.selection:
        raise FibercloudError("A channel, time point or position can be chosen only from a file.")
    stack = input_source if isinstance(input_source, Stack) else Stack.from_array(_convert_to_array(input_source))
    stack.validate_z_axis()
    return stack.with_calibration(calibration)


def open_single_image(input_source: Any, request: InputRequest = DEFAULT_REQUEST) -> Stack:
    """Open a path, an array (y, x[, color]) or a `Stack` of one slice. Of the calibration, it takes the pixel size."""
    if _is_path(input_source):
        image = read_single_image(expand_paths(input_source), request.selection)
    elif isinstance(input_source, Stack):
        image = input_source
    else:
        image = _wrap_image_array(np.asarray(input_source))
    image = replace(image, geometry=Geometry(pixel_size=image.geometry.pixel_size))
    return image.with_calibration(CalibrationSettings(pixel_size=resolve_calibration(request).pixel_size))


def _wrap_image_array(pixels: np.ndarray) -> Stack:
    """Wrap an array that `Stack.from_array` rejects as a single image."""
    is_bare_image = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (3, 4))
    stack = Stack.from_array(np.broadcast_to(pixels, (2, *pixels.shape[not is_bare_image :])))
    return replace(stack, shape=(1, *stack.shape[1:]))


def open_measurable(input_source: Any, request: InputRequest = DEFAULT_REQUEST) -> Stack | PointCloud | Fibers:
    """Open a stack, a single image, a cloud, center lines or a project, with the requested calibration."""
    input_paths = expand_paths(input_source) if _is_path(input_source) else []
    if len(input_paths) == 1 and (input_path := input_paths[0]).suffix.lower() in CLOUD_FORMATS:
        loaded = load_centerlines(input_path) if is_centerlines(input_path) else load_cloud(input_path)
        input_source = replace(loaded, provenance={"source": input_path.name, **loaded.provenance})
    elif len(input_paths) == 1 and is_project(input_paths[0]):
        input_source = load_project(input_paths[0])
    if isinstance(input_source, PointCloud | Fibers):
        return _apply_calibration(input_source, request)
    try:
        return open_stack(input_source, request)
    except SingleImageError:
        return open_single_image(input_source, request)


def _apply_calibration(points: PointCloud | Fibers, request: InputRequest) -> PointCloud | Fibers:
    calibration, geometry = resolve_calibration(request), points.geometry
    if request.selection != DEFAULT_REQUEST.selection or calibration.flip_z or calibration.sample_index:
        raise FibercloudError("A cloud takes a pixel size and a z step; the other options of a stack do not apply.")
    if calibration == DEFAULT_REQUEST.calibration or not isinstance(geometry, Geometry):
        return points
    replaces_scale = (calibration.pixel_size and geometry.pixel_size) or (calibration.z_step and geometry.z_step)
    if replaces_scale and not points.extent:
        raise FibercloudError(
            "This cloud is in µm already, and does not record its pixels, so it takes no calibration."
        )
    pixel_size = (calibration.pixel_size,) * 2 if calibration.pixel_size else geometry.pixel_size
    z_step = None if points.extent and points.extent[0] == 1 else calibration.z_step or geometry.z_step
    return replace_geometry(points, replace(geometry, z_step=z_step, pixel_size=pixel_size))


def open_views(input_source: Any, request: InputRequest = DEFAULT_REQUEST) -> ViewGrid:
    """Open a path, a sequence of paths, an array, a `Stack` or a `ViewGrid` as an array of views."""
    preset = load_preset(request.preset)
    for stack_settings in (request.selection, merge_preset(preset, request.calibration)):
        stack_settings.reject_non_default(reason="to arrays of views, only to z-stacks")
    rig = merge_preset(preset, request.rig)
    if isinstance(input_source, ViewGrid):
        return replace(input_source, rig=merge_preset(input_source.rig, rig))
    if _is_path(input_source):
        return read_views(input_source, rig)
    views = input_source.to_array() if isinstance(input_source, Stack) else _convert_to_array(input_source)
    return create_views_from_array(views, rig)


def open_input(input_source: Any, request: InputRequest = DEFAULT_REQUEST) -> Stack | ViewGrid:
    """Open an array of views if `request` declares one, and otherwise a stack.

    With a default request, files that are not a stack are opened as views if they clearly form a grid or a mosaic.
    """
    if (
        request.as_views
        or request.rig != DEFAULT_REQUEST.rig
        or isinstance(input_source, ViewGrid)
        or isinstance(load_preset(request.preset), RigSettings)
    ):
        return open_views(input_source, request)
    try:
        return open_stack(input_source, request)
    except NotAStackError:
        if request == DEFAULT_REQUEST and _is_path(input_source):
            with suppress(FibercloudError):
                return read_views(input_source, RigSettings(), is_declared=False)
        raise
