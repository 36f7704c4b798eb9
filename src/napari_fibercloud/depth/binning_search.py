"""Selection among alternative binnings by running the network on a crop, where the blur estimate is ambiguous."""

from collections.abc import Iterator

import numpy as np

from ..core.cloud import CONFIDENCE_COLUMN
from ..inference.detector import Detector
from ..numerics.arrays import to_numpy
from ..numerics.filters import bin_pixels
from ..preprocessing.corrections import StackCorrector
from .edges import collect_edges

# Empirical values. benchmarks/accuracy.py measures their effect.
CROP_SLICE_COUNT = 24  # working slices, centered on the slice with the most detail
CONFIDENCE_EXPONENT = 3  # a wrong scale gives many low-confidence points
BINNING_EXPONENT = 0.85  # 1 would score edge length alone, ignoring the loss of precision
UNBINNED_SCORE_FACTOR = 1.4  # prefers binning=1 in a near tie, where binning costs position accuracy
ESTIMATED_BINNING_BONUS = 10.0  # score margin required to override the blur estimate


def score_binning(candidates: np.ndarray, binning: int) -> float:
    """Return the confidence-weighted edge length of `candidates` (n, 4) that were found at `binning`."""
    point_count = float((candidates[:, CONFIDENCE_COLUMN] ** CONFIDENCE_EXPONENT).sum())
    return point_count * (binning**BINNING_EXPONENT if binning > 1 else UNBINNED_SCORE_FACTOR)


def search_binnings(corrector: StackCorrector, detector: Detector) -> Iterator[int]:
    """Yield the best binning so far after each step. The last value maximizes the confidence-weighted edge length."""
    stack, statistics = corrector.stack, corrector.statistics
    if not statistics.alternative_binnings:
        return
    (center_index, *crop), z_binning = statistics.detail_region, statistics.z_binning
    slice_count = min(CROP_SLICE_COUNT, stack.shape[0] // z_binning)
    first_index = int(np.clip(center_index - slice_count * z_binning // 2, 0, stack.shape[0] - slice_count * z_binning))
    slices_by_binning: dict[int, list[np.ndarray]] = {
        binning: [] for binning in (statistics.binning, *statistics.alternative_binnings)
    }
    for start in range(first_index, first_index + slice_count * z_binning, z_binning):
        crops = (corrector.correct_slice(index, stack.image(index))[*crop] for index in range(start, start + z_binning))
        mean_crop = to_numpy(sum(crops) / z_binning)
        for binning, slices in slices_by_binning.items():
            slices.append(statistics.normalization.normalize_images(bin_pixels(mean_crop, binning)))
        yield statistics.binning
    scores = {}
    for binning, slices in slices_by_binning.items():
        scores[binning] = score_binning(collect_edges(np.stack(slices), detector).candidates, binning)
        scores[binning] += ESTIMATED_BINNING_BONUS * (binning == statistics.binning)
        yield max(scores, key=scores.__getitem__)
