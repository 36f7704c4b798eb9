"""Scores a model's points against the observers' labels on one slice."""

from dataclasses import dataclass

import numpy as np

from ..core.cloud import CONFIDENCE_COLUMN, YX_COLUMNS, Z_COLUMN
from ..numerics.metrics import compute_f_measure
from .consensus import GRID_MARGIN_PX, Consensus, compute_nearest_distance, rasterize_points

THRESHOLDS = np.arange(0.1, 0.96, 0.05).round(2)
# An observer marks an edge in the slice nearest to it, and may in the next: points must be marked within the
# first distance, and may match a label within the second.
PRECISION_TOLERANCE_SLICES, RECALL_TOLERANCE_SLICES = 0.5, 1.25


@dataclass(frozen=True, eq=False)
class ScoreCounts:
    """Match counts that are additive over items."""

    counts: np.ndarray  # (threshold, 6): total, strictly matched and tolerantly matched points; then labels likewise
    absolute_error: float = 0.0  # of the edge probability, summed over the labeled pixels
    pixel_count: int = 0

    def __add__(self, other: "ScoreCounts") -> "ScoreCounts":
        return ScoreCounts(
            self.counts + other.counts, self.absolute_error + other.absolute_error, self.pixel_count + other.pixel_count
        )

    @property
    def label_count(self) -> int:
        """The number of labeled edge pixels."""
        return int(self.counts[0, 3])

    def compute_curve(self, *, strict: bool = False) -> np.ndarray:
        """Return precision, recall and F (threshold, 3) at each of `THRESHOLDS`."""
        precision, recall = (
            (strict_matches if strict else tolerant_matches) / np.maximum(total, 1)
            for total, strict_matches, tolerant_matches in np.split(self.counts.T, 2)
        )
        return np.column_stack([precision, recall, list(map(compute_f_measure, precision, recall))])

    def interpolate_f(self, threshold: float, *, strict: bool = False) -> float:
        """Return F at `threshold`."""
        return float(np.interp(threshold, THRESHOLDS, self.compute_curve(strict=strict)[:, 2]))

    @property
    def mean_error(self) -> float:
        """The paper's mean absolute error, from 0 to 1. Edges are so rare that an empty prediction also scores well."""
        return self.absolute_error / max(self.pixel_count, 1)


ZERO_COUNTS = ScoreCounts(np.zeros((len(THRESHOLDS), 6)))


def count_matches(
    candidates: np.ndarray, probability: np.ndarray, consensus: Consensus, region_mask: np.ndarray
) -> ScoreCounts:
    """Score `candidates` (slice offset, y, x, confidence) on the labeled pixels of `region_mask`."""
    labeled_mask = consensus.labeled_mask & region_mask
    edge_mask = rasterize_points(consensus.agreed, region_mask.shape)
    label_pixels = np.argwhere(edge_mask & labeled_mask)
    point_pixels = np.rint(candidates[:, YX_COLUMNS]).astype(int).clip(0, np.subtract(labeled_mask.shape, 1))
    slice_distance = np.abs(candidates[:, Z_COLUMN])
    is_scored = labeled_mask[tuple(point_pixels.T)] & (slice_distance <= PRECISION_TOLERANCE_SLICES)
    can_match_label = slice_distance <= RECALL_TOLERANCE_SLICES
    point_distances = compute_nearest_distance(point_pixels, np.argwhere(edge_mask))

    def count_distances(distances: np.ndarray) -> tuple[int, ...]:
        return (
            len(distances),
            int((distances == 0).sum()),
            int((distances <= consensus.tolerance + GRID_MARGIN_PX).sum()),
        )

    rows = []
    for threshold in THRESHOLDS:
        is_kept = candidates[:, CONFIDENCE_COLUMN] >= threshold
        label_distances = compute_nearest_distance(label_pixels, point_pixels[is_kept & can_match_label])
        rows.append(count_distances(point_distances[is_scored & is_kept]) + count_distances(label_distances))
    absolute_error = float(np.abs(probability - edge_mask)[labeled_mask].sum())
    return ScoreCounts(np.array(rows), absolute_error, int(labeled_mask.sum()))
