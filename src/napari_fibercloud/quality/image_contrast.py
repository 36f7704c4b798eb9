"""Whether an image shows fibers and void, or something else.

A tracer finds some pairs of parallel edges on almost any object. But between the fibers of a web there is only void, so
its contrast lies on the fibers, and vanishes when all slender structures are removed.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import cKDTree

from ..core.cloud import YX_COLUMNS, Z_COLUMN
from ..core.fibers import RADIUS_COLUMN, Fibers
from ..core.field_box import compute_field_box
from ..measurement.field import resample_grid
from ..numerics.filters import bin_pixels

PROVENANCE_KEY = "image_contrast"
CELL_SIZE_RADII = 0.5  # contrast is taken at the scale of the fibers, which averages out noise and fine texture
MAX_CELL_COUNT, MIN_SIDE_CELL_COUNT = 256**2, 8
HALO_RADII, HALO_CELLS = 0.5, 2.5  # around a fiber, for its defocus blur and the gradient's stencil
NOISE_FLOOR_MEDIANS = 4.0  # the squared gradient of Gaussian noise exceeds this multiple of its median in 6 % of cells
MAX_SLENDER_WIDTH_DIAMETERS = 3


class ImageContrast(NamedTuple):
    """Both fractions are near 0 for a web that is completely traced. The field names are stored keys."""

    unexplained_fraction: float  # of the squared gradient above the noise, that lies beside the traced fibers
    bulk_fraction: float  # of the variance, that lies in structures far wider than the fibers


def _compute_detrended_variance(image: np.ndarray, mask: np.ndarray) -> float:
    """Return the variance of `image` within `mask`, less a quadratic surface for uneven illumination."""
    rows, columns = (np.argwhere(mask) / mask.shape).T
    basis = np.polynomial.polynomial.polyvander2d(rows, columns, (2, 2))[:, [0, 1, 2, 3, 4, 6]]
    return float(np.var(image[mask] - basis @ np.linalg.lstsq(basis, image[mask])[0]))


def _compute_bulk_fraction(image: np.ndarray, is_measured: np.ndarray, window_size: int) -> float:
    """Remove the bright and the dark structures narrower than `window_size`, in the order that leaves less."""
    filters = ndimage.grey_opening, ndimage.grey_closing
    bulk_variance = min(
        _compute_detrended_variance(second(first(image, window_size), window_size), is_measured)
        for first, second in (filters, filters[::-1])
    )
    return bulk_variance / (_compute_detrended_variance(image, is_measured) + 1e-6)


def measure_image_contrast(fibers: Fibers, region: str | None = None) -> ImageContrast | None:
    """Compare `fibers` with their micrograph, in the valid area and `region`. Return None if either is missing."""
    if not (fibers and (micrograph := fibers.micrograph)):
        return None
    samples, pixels = fibers.samples, micrograph.pixels
    radii, median_radius = samples[:, RADIUS_COLUMN], float(np.median(samples[:, RADIUS_COLUMN]))
    binning = round(max(CELL_SIZE_RADII * median_radius / micrograph.binning, (pixels.size / MAX_CELL_COUNT) ** 0.5))
    binning = max(min(binning, min(pixels.shape) // MIN_SIDE_CELL_COUNT), 1)
    image, cell_size = bin_pixels(pixels.astype(np.float32), binning), binning * micrograph.binning
    centers = (np.moveaxis(np.indices(image.shape), 0, -1) + 0.5) * cell_size - 0.5

    is_measured = np.ones(image.shape, bool)
    if fibers.valid_area:  # eroded, because its boundary is no structure of the sample
        valid_fraction = fibers.valid_area.compute_valid_fraction(*np.quantile(samples[:, Z_COLUMN], [0, 1]))
        is_valid = resample_grid(valid_fraction >= valid_fraction.max() / 2, image.shape)
        is_measured = ndimage.minimum_filter(is_valid, 2 * int(HALO_CELLS + 1) + 1)
    if (box := compute_field_box(fibers.extent, region)) is not None:
        is_measured &= ((centers >= box[0, 1:]) & (centers <= box[1, 1:])).all(axis=-1)
    distances, nearest = cKDTree(samples[:, YX_COLUMNS], balanced_tree=False).query(centers)
    is_void = is_measured & (distances > (1 + HALO_RADII) * radii[nearest] + HALO_CELLS * cell_size)
    if not is_void.any():
        return ImageContrast(0.0, 0.0)

    energy = ndimage.gaussian_gradient_magnitude(image, 1.0) ** 2
    excess = (energy - NOISE_FLOOR_MEDIANS * np.median(energy[is_void])).clip(min=0)
    window_size = int(MAX_SLENDER_WIDTH_DIAMETERS * 2 * median_radius / cell_size + HALO_CELLS + 0.5)
    return ImageContrast(
        round(float(excess[is_void].sum() / (excess[is_measured].sum() or 1)), 3),
        round(_compute_bulk_fraction(image, is_measured, window_size), 3),
    )


def record_image_contrast(fibers: Fibers) -> Fibers:
    """Return `fibers` with their contrast in the provenance, so that saved center lines keep their verdict."""
    contrast = measure_image_contrast(fibers)
    return replace(fibers, provenance={**fibers.provenance, PROVENANCE_KEY: contrast._asdict()}) if contrast else fibers


def get_image_contrast(fibers: Fibers, region: str | None) -> ImageContrast | None:
    """Return the recorded contrast of `fibers`. It is measured for a `region`, or if none was recorded."""
    record = fibers.provenance.get(PROVENANCE_KEY)
    if record and not (region and fibers.micrograph):
        return ImageContrast(record["unexplained_fraction"], record["bulk_fraction"])
    return measure_image_contrast(fibers, region)
