"""Reads edge masks that other programs wrote."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from ..core.errors import FibercloudError
from ..core.settings import SelectionSettings
from ..core.stack import Stack
from .images import open_image_series
from .images.series import select_stack
from .images.slices import read_image

MAX_EDGE_FRACTION = 0.5  # of a slice; edges are identified as the minority value


def iter_mask_slices(path: Path, stack: Stack, slice_index: int | None) -> Iterator[tuple[int, np.ndarray]]:
    """Validate the whole mask, then return an iterator of (slice index, boolean edges) for its non-empty slices."""
    shape, read_mask = _open_mask(path)
    indices = range(stack.shape[0]) if slice_index is None else range(slice_index, slice_index + 1)
    if len(shape) == 2 and slice_index is None:
        raise FibercloudError(f"The mask {path.name} is a single image; give the index of its slice with --slice.")
    if shape != stack.shape[-len(shape) :]:
        sizes = (" x ".join(map(str, full_shape[-len(shape) :])) for full_shape in (shape, stack.shape))
        raise FibercloudError(f"The mask {path.name} is {next(sizes)}, and {stack.name} is {next(sizes)}.")
    stack.validate_slice_index(indices[0])

    def read_colors(index: int) -> np.ndarray:
        pixels = np.atleast_3d(read_mask(index))
        return np.nan_to_num(pixels[..., : 3 if pixels.shape[2] > 2 else 1])

    # Edges are the minority value: Fiji saves them as black or white, depending on a preference.
    background = np.median(read_colors(indices[len(indices) // 2]), axis=(0, 1))

    def read_edges(index: int) -> np.ndarray:
        return np.any(read_colors(index) != background, axis=2)

    edge_fractions = {index: float(read_edges(index).mean()) for index in indices}
    if max(edge_fractions.values()) > MAX_EDGE_FRACTION:
        raise FibercloudError(f"{path.name} is not a mask of edges: more than half of one slice is marked.")
    if not any(edge_fractions.values()):
        raise FibercloudError(f"The mask {path.name} has no marks.")
    return ((index, read_edges(index)) for index, edge_fraction in edge_fractions.items() if edge_fraction)


def _open_mask(path: Path) -> tuple[tuple[int, ...], Callable[[int], np.ndarray]]:
    """Return the mask's shape and a function that reads one slice. The slice axis may be z, time or absent."""
    series = open_image_series([path])
    if series.sizes.get("Z", 1) == series.sizes.get("T", 1) == 1:
        return (series.sizes["Y"], series.sizes["X"]), lambda _: read_image(series.path)
    masks = select_stack(series, SelectionSettings(time_as_z=series.sizes.get("Z", 1) == 1))
    return masks.shape, masks.image
