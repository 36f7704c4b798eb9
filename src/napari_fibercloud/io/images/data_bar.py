"""Finds the data bar that a scanning electron microscope puts at the bottom of an image."""

from pathlib import Path

import numpy as np
import tifffile

from .tiff import TIFF_SUFFIXES

# A row's flatness is the fraction of its pixels that equal their neighbor. Detector noise keeps it low in a micrograph.
MAX_MICROGRAPH_FLATNESS = 0.5
MIN_BORDER_FLATNESS = 0.9  # of the bar's first row
MIN_BAR_FLATNESS = 0.6  # of the whole bar, with its text
MAX_BAR_HEIGHT_FRACTION = 0.25
MIN_BAR_ROW_COUNT = 8


def count_micrograph_rows(path: Path, pixels: np.ndarray) -> int:
    """Return how many rows of `pixels`, shape (rows, columns) or (rows, columns, 3), lie above the data bar."""
    height, width = pixels.shape[:2]
    if path.suffix.lower() in TIFF_SUFFIXES:
        with tifffile.TiffFile(path) as tiff:
            metadata = tiff.fei_metadata or {}
        scan = metadata.get("Image", {})
        if scan.get("ResolutionX", width) == width:  # otherwise the image was edited, and kept its tag
            bar_height = metadata.get("PrivateFei", {}).get("DatabarHeight")
            row_count = scan.get("ResolutionY") or (height - bar_height if bar_height else 0)
            if row_count > 0:
                return min(row_count, height)
    return _detect_bar_start(np.atleast_3d(pixels)[..., 0])


def _detect_bar_start(pixels: np.ndarray) -> int:
    """Return the row at which noisy rows abruptly give way to a drawn bar, or the row count. Zeiss records no bar."""
    height = len(pixels)
    flatness = np.mean(pixels[:, 1:] == pixels[:, :-1], axis=1)
    for row in range(round(height * (1 - MAX_BAR_HEIGHT_FRACTION)), height - MIN_BAR_ROW_COUNT + 1):
        if (
            flatness[row] > MIN_BORDER_FLATNESS
            and flatness[row:].mean() > MIN_BAR_FLATNESS
            and max(np.median(flatness[:row]), flatness[row - MIN_BAR_ROW_COUNT : row].mean()) < MAX_MICROGRAPH_FLATNESS
        ):
            return row
    return height
