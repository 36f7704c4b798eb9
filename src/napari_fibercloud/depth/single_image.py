"""Edge detection in one 2D image, which the network treats as a stack of one slice."""

import numpy as np

from ..core.cloud import YX_COLUMNS, Z_COLUMN
from ..core.errors import FibercloudError
from ..inference.detector import Detector
from ..numerics.filters import bin_pixels
from .edges import collect_edges
from .point_attributes import unbin_points


def find_image_edges(image: np.ndarray, detector: Detector, binning: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the candidates (n, 4) of a normalized `image` (y, x) and their attributes, in its unbinned pixels."""
    if not detector.architecture.is_for_single_images:
        raise FibercloudError("This model is for z-stacks; measure a single image with the default model.")
    detections = collect_edges(bin_pixels(image, binning)[None], detector)
    assert detections.attributes is not None
    candidates, attributes = unbin_points(detections.candidates, detections.attributes, binning)
    candidates[:, YX_COLUMNS] = candidates[:, YX_COLUMNS] * binning + (binning - 1) / 2
    candidates[:, Z_COLUMN] = 0
    return candidates, attributes
