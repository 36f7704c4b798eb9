"""Renders the images derived from a reconstruction, and writes them and the cloud."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..core.cloud import PointCloud
from ..core.errors import FibercloudError
from ..core.jobs import Job, Progress
from ..io.atomic import validate_distinct_paths
from ..io.clouds import save_cloud, validate_cloud_path
from ..io.images.tiff import expand_ome_members
from ..io.tiff_export import save_depth_map, save_tiff, validate_tiff_path

if TYPE_CHECKING:
    from .reconstruct import ImageSource


class ImageKind(StrEnum):
    """An image that is derived from a reconstruction."""

    DEPTH_MAP = "depth_map"
    ALL_IN_FOCUS = "all_in_focus"
    REFOCUSED = "refocused"
    FOCUSED = "focused"


@dataclass(frozen=True)
class ExportRequest:
    """The files to write for a reconstruction: a cloud (.ply, .csv or .vtu) and images (TIFF)."""

    cloud_path: Path | None = None
    image_paths: Mapping[ImageKind, Path] = field(default_factory=dict)
    overwrite: bool = False


def list_image_kinds(image_source: "ImageSource | None") -> tuple[ImageKind, ...]:
    """Return the kinds that `render_image` can render from `image_source`. A depth map needs only the cloud."""
    if image_source is None:
        return ()
    from .reconstruct import StackImageSource

    if isinstance(image_source, StackImageSource):
        return (ImageKind.ALL_IN_FOCUS,)
    return ImageKind.ALL_IN_FOCUS, ImageKind.FOCUSED, ImageKind.REFOCUSED


def render_image(kind: ImageKind, cloud: PointCloud, image_source: "ImageSource | None") -> Job[np.ndarray]:
    """Render one of `list_image_kinds(image_source)`. 8-bit input gives an 8-bit image."""
    from .fusion import fuse_stack
    from .reconstruct import StackImageSource

    if image_source is None or kind not in list_image_kinds(image_source):
        raise FibercloudError(f"The {kind.replace('_', ' ')} image cannot be rendered from this cloud's input.")
    if isinstance(image_source, StackImageSource):
        return (yield from fuse_stack(image_source.stack, image_source.settings))
    if kind == ImageKind.ALL_IN_FOCUS:
        return image_source.all_in_focus(cloud)
    image = image_source.focused(cloud) if kind == ImageKind.FOCUSED else image_source.refocused()
    return image.clip(0, 255).round().astype(np.uint8) if image_source.white_level == 255 else image


def validate_export(request: ExportRequest, input_paths: Sequence[Path]) -> None:
    """Raise `FibercloudError` if an output has the wrong suffix, is not writable, or is an input or another output."""
    image_paths = list(request.image_paths.values())
    # Listing the members of OME-TIFF sets opens every input, and only an existing file can be such a member.
    may_overwrite_input = any(path.exists() for path in image_paths)
    validate_distinct_paths(image_paths, expand_ome_members(input_paths) if may_overwrite_input else input_paths)
    if request.cloud_path:
        validate_cloud_path(request.cloud_path, overwrite=request.overwrite)
    for path in image_paths:
        validate_tiff_path(path, overwrite=request.overwrite)


def export_reconstruction(cloud: PointCloud, image_source: "ImageSource | None", request: ExportRequest) -> Job[None]:
    """Write the cloud, then render and write each image. Call `validate_export` first, to protect the inputs."""
    if request.cloud_path:
        save_cloud(cloud, request.cloud_path, overwrite=request.overwrite)
    for kind, path in request.image_paths.items():
        if kind == ImageKind.DEPTH_MAP:
            save_depth_map(cloud, path, overwrite=request.overwrite)
        else:
            image = yield from render_image(kind, cloud, image_source)
            yield Progress(1, 1)  # a job that was cancelled during rendering stops here, before it writes
            save_tiff(image, cloud.geometry, path, overwrite=request.overwrite)
