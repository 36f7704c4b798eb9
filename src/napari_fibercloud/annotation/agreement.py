"""Inter-observer agreement, and the paper's kurtosis check that annotated edges are sharp."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy import ndimage

from ..core.annotations import Annotation
from ..numerics.metrics import compute_f_measure
from .consensus import GRID_MARGIN_PX, compute_nearest_distance, extract_center_line, rasterize_points

PAIR_COUNT_LENGTH = 8  # of the array that `count_pairs` returns
KURTOSIS_BINS = np.linspace(0, 3.5, 36)  # histogram bin edges, in log kurtosis
KURTOSIS_PATCH_PX = 11  # side of the window for the local moments
KURTOSIS_BLUR_SIGMA_PX = 0.7  # suppresses pixel noise before the gradient; empirical


def count_pairs(
    annotations: Sequence[Annotation], tolerance: float, region_mask: np.ndarray | None = None
) -> np.ndarray:
    """Return eight additive counts over all observer pairs, where both reviewed.

    They are: center line pixels of the first and of the second; those of each that match the other within `tolerance`
    pixels; and, with the lines dilated by `tolerance`, the pixels that neither, the second, the first and both marked.
    """
    counts = np.zeros(PAIR_COUNT_LENGTH)
    annotated_lines = [(annotation, extract_center_line(annotation)) for annotation in annotations]
    for (first, first_line), (second, second_line) in combinations(annotated_lines, 2):
        jointly_reviewed = first.reviewed & second.reviewed & (True if region_mask is None else region_mask)
        first_points, second_points = (line[jointly_reviewed[tuple(line.T)]] for line in (first_line, second_line))
        match_counts = [
            np.sum(compute_nearest_distance(points, other_line) <= tolerance + GRID_MARGIN_PX)
            for points, other_line in ((first_points, second_line), (second_points, first_line))
        ]
        first_mask, second_mask = (
            rasterize_points(line, jointly_reviewed.shape, tolerance)[jointly_reviewed]
            for line in (first_line, second_line)
        )
        contingency_counts = np.bincount(2 * first_mask + second_mask, minlength=4)
        counts += np.array([len(first_points), len(second_points), *match_counts, *contingency_counts])
    return counts


def compute_tolerant_f(counts: np.ndarray) -> float | None:
    """Return the F score of `count_pairs` counts, or None if the jointly reviewed area has no edges."""
    return compute_f_measure(*(counts[2:4] / np.maximum(counts[:2], 1))) if counts[:2].any() else None


def compute_kappa(counts: np.ndarray) -> float | None:
    """Return Cohen's kappa of `count_pairs` counts, or None if it is undefined."""
    table = counts[4:].reshape(2, 2) / max(counts[4:].sum(), 1)
    expected_agreement = table.sum(axis=0) @ table.sum(axis=1)
    if not counts[5:].any() or expected_agreement >= 1:
        return None
    return float((table.trace() - expected_agreement) / (1 - expected_agreement))


def compute_log_kurtosis(image: np.ndarray) -> np.ndarray:
    """Return the local log kurtosis (y, x) of the gradient of `image`, as the minimum over both axes."""
    blurred = ndimage.gaussian_filter(image.astype(float), KURTOSIS_BLUR_SIGMA_PX)
    kurtosis_by_axis = []
    for gradient in np.gradient(blurred):
        squared = gradient**2
        second_moment, fourth_moment = (
            ndimage.uniform_filter(power, KURTOSIS_PATCH_PX) for power in (squared, squared**2)
        )
        kurtosis_by_axis.append(np.maximum(fourth_moment, 1e-30) / np.maximum(second_moment, 1e-15) ** 2)
    return np.log(np.maximum(np.minimum(*kurtosis_by_axis), 1))


def compute_kurtosis_histograms(kurtosis: np.ndarray, edges: np.ndarray, reviewed: np.ndarray) -> np.ndarray:
    """Return histograms (2, bins) of `kurtosis` on `edges`, and on the reviewed pixels away from them."""
    masks = (
        rasterize_points(edges, reviewed.shape),
        reviewed & ~rasterize_points(edges, reviewed.shape, KURTOSIS_PATCH_PX // 2),
    )
    return np.array([np.histogram(kurtosis[mask].clip(max=KURTOSIS_BINS[-1]), KURTOSIS_BINS)[0] for mask in masks])


def compute_histogram_overlap(histograms: np.ndarray) -> float | None:
    """Return the intersection of two normalized `histograms` (2, bins); smaller means cleaner labels."""
    totals = histograms.sum(axis=1, keepdims=True)
    return float((histograms / totals).min(axis=0).sum()) if totals.all() else None
