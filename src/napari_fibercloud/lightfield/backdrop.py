"""The empty, featureless background, which has no depth."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

# All empirical, on simulated arrays.
MIN_AREA_FRACTION = 0.08  # of the image
MIN_BORDER_FRACTION = 0.35  # of its border; a flat region of a textured background seldom covers as much
TOLERANCE_NOISE_SIGMAS, TOLERANCE_CONTRAST_FRACTION = 3, 0.035  # summed: the color tolerance
FLAT_NOISE_SIGMAS, FLAT_CONTRAST_FRACTION = 1.5, 0.006  # in quadrature: a flat window's maximum standard deviation
FLAT_WINDOW_SHAPE = (1, 5, 5)  # color, y, x
FIT_ITERATION_COUNT = 3
FIT_DAMPING_PER_PIXEL = 2e-3  # keeps a fit to one corner from diverging in the others
MAX_MEAN_DISTANCE_TOLERANCES = 0.55  # an object that only passes through the backdrop's color spans the tolerance
MAX_OUTLINE_COVERAGE = 0.45  # of a pixel by the object, for the pixel to be backdrop
MAX_NOISE_COMPONENT_PIXELS = 10


def _build_quadratic_basis(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the quadratic basis (y, x, 6) that models illumination falloff, at coordinates from -1 to 1."""
    y, x = np.meshgrid(rows, columns, indexing="ij")
    return np.stack([np.ones_like(y), y, x, y * y, x * y, x * x], axis=-1)


def _normalize_indices(indices: range, size: int) -> np.ndarray:
    return (2 * np.array(indices) + 1) / size - 1


def _get_border_values(image: np.ndarray) -> np.ndarray:
    return np.concatenate([image[[0, -1]].ravel(), image[:, [0, -1]].ravel()])


def _compute_color_tolerance(noise: float, contrast: float) -> float:
    return TOLERANCE_NOISE_SIGMAS * noise + TOLERANCE_CONTRAST_FRACTION * contrast


@dataclass(frozen=True, eq=False)
class Backdrop:
    """A quadratic model of the backdrop's color across the image."""

    shading: np.ndarray  # term, color

    @classmethod
    def from_image(cls, color: np.ndarray, stabilized: np.ndarray, noise: float, contrast: float) -> Self | None:
        """Fit the largest flat area that touches the border of a small, sharp image (color, y, x)."""
        mean, mean_square = (ndimage.uniform_filter(power, FLAT_WINDOW_SHAPE) for power in (stabilized, stabilized**2))
        max_variance = (FLAT_NOISE_SIGMAS * noise) ** 2 + (FLAT_CONTRAST_FRACTION * contrast) ** 2
        component_labels, _ = ndimage.label((mean_square - mean**2).mean(axis=0) < max_variance)
        border_labels = np.setdiff1d(_get_border_values(component_labels), 0)
        if not len(border_labels):
            return None
        flat_mask = np.isin(component_labels, border_labels)
        backdrop_mask = component_labels == border_labels[np.bincount(component_labels.ravel())[border_labels].argmax()]
        terms = _build_quadratic_basis(*(_normalize_indices(range(side), side) for side in component_labels.shape))
        for _ in range(FIT_ITERATION_COUNT):
            damping = np.diag([1e-9] + [FIT_DAMPING_PER_PIXEL * backdrop_mask.sum()] * 5)
            normal = terms[backdrop_mask].T @ terms[backdrop_mask] + damping
            shading, stabilized_shading = (
                np.linalg.solve(normal, terms[backdrop_mask].T @ image[:, backdrop_mask].T)
                for image in (color, stabilized)
            )
            residual = np.abs(terms @ stabilized_shading - np.moveaxis(stabilized, 0, -1)).max(axis=-1)
            backdrop_mask = flat_mask & (residual < _compute_color_tolerance(noise, contrast))
            if not backdrop_mask.any():
                return None
        if backdrop_mask.mean() < MIN_AREA_FRACTION or _get_border_values(backdrop_mask).mean() < MIN_BORDER_FRACTION:
            return None
        return cls(shading)

    def render_color(self, rows: range, size: tuple[int, int]) -> np.ndarray:
        """Return the backdrop's color (color, y, x) in `rows` of an image of `size`."""
        terms = _build_quadratic_basis(_normalize_indices(rows, size[0]), _normalize_indices(range(size[1]), size[1]))
        return np.moveaxis(terms @ self.shading, -1, 0).astype(np.float32)


def compute_backdrop_mask(
    difference: np.ndarray, stabilized: np.ndarray, noise: float, contrast: float, softness: int
) -> np.ndarray:
    """Return the backdrop mask (y, x), from the raw and stabilized differences (color, y, x) to the backdrop."""
    distance = np.sqrt(np.square(stabilized).mean(axis=0)) / _compute_color_tolerance(noise, contrast)
    component_labels, _ = ndimage.label(_remove_small_components(distance < 1))
    is_backdrop_label = np.bincount(component_labels.ravel(), distance.ravel() - MAX_MEAN_DISTANCE_TOLERANCES) < 0
    backdrop_mask = ~_remove_small_components((component_labels == 0) | ~is_backdrop_label[component_labels])
    magnitude = np.linalg.norm(difference, axis=0)
    fringe_mask = magnitude < MAX_OUTLINE_COVERAGE * ndimage.maximum_filter(magnitude, 2 * softness + 1)
    return ndimage.binary_dilation(backdrop_mask, iterations=2 * softness**2, mask=fringe_mask)


def _remove_small_components(mask: np.ndarray) -> np.ndarray:
    component_labels, _ = ndimage.label(mask, np.ones((3, 3)))
    return mask & (np.bincount(component_labels.ravel())[component_labels] > MAX_NOISE_COMPONENT_PIXELS)
