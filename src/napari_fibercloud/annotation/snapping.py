"""Traces an image edge between two clicked points."""

import numpy as np
from scipy import ndimage
from skimage.graph import route_through_array

# All empirical. Lengths are in working pixels, and gradients are relative to the clicked edge's.
SEARCH_MARGIN_PX = 30  # around the endpoints' bounding box
SNAP_RADIUS_PX = 3  # tolerated distance of a click from the edge
GRADIENT_SIGMA_PX = 0.9
MAX_RELATIVE_GRADIENT = 1.5
MAX_PIXEL_COST = 50  # where the gradient is 0


def trace_edge(image: np.ndarray, start: np.ndarray, end: np.ndarray, binning: int = 1) -> np.ndarray:
    """Return the pixels (n, 2), as (y, x), of the path from `start` to `end` that follows the strongest gradient."""
    ends = np.clip(np.rint([start, end]).astype(int), 0, np.subtract(image.shape, 1))
    patch_start = np.maximum(ends.min(axis=0) - SEARCH_MARGIN_PX * binning, 0)
    patch_stop = ends.max(axis=0) + SEARCH_MARGIN_PX * binning + 1
    patch = image[patch_start[0] : patch_stop[0], patch_start[1] : patch_stop[1]].astype(np.float32)
    gradient_magnitude = ndimage.gaussian_gradient_magnitude(patch, GRADIENT_SIGMA_PX * binning)
    rows, columns = np.indices(patch.shape)
    snapped = []
    for y, x in ends - patch_start:
        proximity_weight = np.exp(-((rows - y) ** 2 + (columns - x) ** 2) / (2 * (SNAP_RADIUS_PX * binning) ** 2))
        snapped.append(np.unravel_index(((gradient_magnitude + 1e-6) * proximity_weight).argmax(), patch.shape))
    # Relative to the edge that was clicked, so that a stronger one nearby is no shortcut.
    reference_gradient = min(gradient_magnitude[point] for point in snapped) + 1e-6
    cost = 1 / (1 / MAX_PIXEL_COST + np.minimum(gradient_magnitude / reference_gradient, MAX_RELATIVE_GRADIENT) ** 2)
    return np.array(route_through_array(cost, *snapped, fully_connected=True)[0]) + patch_start
