"""The test that tells a static artifact from a part of the sample that stays in view through the stack."""

import numpy as np

from .evidence import is_supported

# Empirical values. benchmarks/accuracy.py measures their effect.
MAX_RESIDUAL_FRACTION = 0.2  # of the power that inpainting removes, if many components show that the sensor is dirty
# Otherwise, for a caption, a hot pixel and dust. A fiber along the optical axis is almost static too.
MAX_ISOLATED_RESIDUAL_FRACTIONS = np.array([0.01, 0.02, 0.02])
RESIDUAL_QUANTILE = 0.75  # over the slices; in the rest, sharp fibers may spoil the inpainted background
MIN_ERROR_CONTRAST_FRACTION = 0.25  # of the minimum contrast; a clipped pixel is constant, but not known exactly


def confirm_static_pixels(
    values: np.ndarray, backgrounds: np.ndarray, labels: np.ndarray, min_contrast: float
) -> np.ndarray:
    """Mask the pixels (n,) of the components in which each half of the slices predicts the other half.

    `values` (z, n) are the pixels in z order, `backgrounds` (z, n) their inpainted values, and `labels` (n,) their
    components. An artifact replaces the background (a caption), adds to one pixel (a hot pixel) or absorbs a fraction
    (dust), equally in all slices. The sample changes with focus, so no such model carries over to distant slices.
    """
    values, backgrounds, middle_index = values.astype(float), backgrounds.astype(float), len(values) // 2
    labels = np.unique(labels, return_inverse=True)[1]
    contrasts = values - backgrounds
    weights = np.median(contrasts, axis=0) ** 2  # favors an artifact's core over its rim, where the sample shows
    peak_weights = np.zeros(labels.max() + 1)
    np.maximum.at(peak_weights, labels, weights)

    def predict_halves(parameters: np.ndarray) -> np.ndarray:
        medians = [np.median(half, axis=0) for half in (parameters[middle_index:], parameters[:middle_index])]
        return np.repeat(medians, [middle_index, len(values) - middle_index], axis=0)

    def sum_components(powers: np.ndarray) -> np.ndarray:
        return np.stack([np.bincount(labels, weights * slice_powers) for slice_powers in powers])

    transmissions = np.divide(values, backgrounds, out=np.ones_like(values), where=backgrounds > 0)
    predictions = (
        predict_halves(values),
        predict_halves(contrasts) * (weights == peak_weights[labels]) + backgrounds,
        predict_halves(transmissions).clip(max=1) * backgrounds,
    )
    min_error = (MIN_ERROR_CONTRAST_FRACTION * min_contrast) ** 2
    errors = np.stack([sum_components((values - prediction) ** 2 + min_error) for prediction in predictions])
    powers = sum_components(contrasts**2)
    fractions = np.divide(errors, powers, out=np.ones_like(errors), where=errors < powers)  # (model, z, component)
    fractions = np.quantile(fractions, RESIDUAL_QUANTILE, axis=1)
    is_sensor_dirty = is_supported(MAX_RESIDUAL_FRACTION - fractions.min(axis=0))
    max_fractions = MAX_RESIDUAL_FRACTION if is_sensor_dirty else MAX_ISOLATED_RESIDUAL_FRACTIONS[:, None]
    return (fractions < max_fractions).any(axis=0)[labels]


def label_components(pixel_indices: np.ndarray, width: int) -> np.ndarray:
    """Return the 4-connected component (n,) of each of the sorted flat `pixel_indices`, numbered from 0."""
    neighbors = np.stack([pixel_indices + 1, pixel_indices + width])
    positions = np.searchsorted(pixel_indices, neighbors).clip(max=len(pixel_indices) - 1)
    is_edge = pixel_indices[positions] == neighbors
    is_edge[0] &= neighbors[0] % width > 0
    edges, roots = np.stack([is_edge.nonzero()[1], positions[is_edge]]), np.arange(len(pixel_indices))
    while (edge_roots := roots[edges]).size and np.ptp(edge_roots, axis=0).any():  # union-find on all edges at once
        np.minimum.at(roots, edge_roots.max(axis=0), edge_roots.min(axis=0))
        while (roots != roots[roots]).any():
            roots = roots[roots]
    return np.unique(roots, return_inverse=True)[1]
