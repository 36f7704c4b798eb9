"""The consensus of several observers' annotations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import cKDTree
from skimage.morphology import skeletonize

from ..core.annotations import Annotation

TOLERANCE_PX = 2.0  # working pixels within which two lines are the same edge
GRID_MARGIN_PX = 0.3  # added to a radius, so that 2 px includes a diagonal offset of (2, 1)
DISPUTED_RADIUS_TOLERANCES = 1.5  # around a disputed line, labels are unknown
SKELETON_PADDING_PX = 8  # exceeds a brush's radius


def extract_center_line(annotation: Annotation) -> np.ndarray:
    """Return the (n, 2) y, x pixels of the skeleton of the reviewed strokes, independent of brush width."""
    # Padded, or a stroke that leaves the field would be thinned toward its corner.
    padding = SKELETON_PADDING_PX
    padded_skeleton = skeletonize(np.pad(annotation.edges, padding, mode="edge"), method="lee")
    skeleton = padded_skeleton[padding:-padding, padding:-padding]
    return np.argwhere(skeleton & annotation.reviewed)


def compute_nearest_distance(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the distance from each of `points` to the nearest of `others`; infinite if there is none."""
    return cKDTree(others).query(points)[0] if len(others) else np.full(len(points), np.inf)


def rasterize_points(points: np.ndarray, shape: tuple[int, ...], radius: float = 0) -> np.ndarray:
    """Return the boolean mask of the pixels within `radius` of `points`."""
    mask = np.zeros(shape, bool)
    mask[tuple(np.clip(np.rint(points).astype(int), 0, np.subtract(shape, 1)).T)] = True
    offsets = np.arange(-int(radius), int(radius) + 1)
    disc = np.hypot(offsets[:, None], offsets) <= radius + GRID_MARGIN_PX
    return ndimage.binary_dilation(mask, disc) if radius else mask


@dataclass(frozen=True, eq=False)
class Consensus:
    """Agreed and disputed edge pixels. It is derived on loading and never replaces the observers' annotations."""

    agreed: np.ndarray  # (n, 2) points (y, x): the mean positions of the matching lines
    disputed: np.ndarray  # (n, 2) points (y, x) without a majority
    reviewed: np.ndarray  # mask (y, x)
    tolerance: float  # pixels

    @property
    def labeled_mask(self) -> np.ndarray:
        """The mask (y, x) of pixels with a known label: reviewed, and not disputed."""
        shape = self.reviewed.shape
        disputed_mask = rasterize_points(self.disputed, shape, DISPUTED_RADIUS_TOLERANCES * self.tolerance)
        return self.reviewed & (~disputed_mask | rasterize_points(self.agreed, shape, 1))


def find_consensus(
    annotations: Sequence[Annotation], adjudication: Annotation | None = None, binning: int = 1
) -> Consensus:
    """Accept each edge pixel that a majority of its reviewers drew. `adjudication` overrides them in its region."""
    tolerance, lines = TOLERANCE_PX * binning, [extract_center_line(annotation) for annotation in annotations]
    agreed, disputed = [np.empty((0, 2))], [np.empty((0, 2))]
    for line in lines:
        if adjudication:
            line = line[~adjudication.reviewed[tuple(line.T)]]
        reviewer_counts = sum(annotation.reviewed[tuple(line.T)].astype(int) for annotation in annotations)
        vote_counts, position_sums = np.zeros(len(line)), np.zeros((len(line), 2))
        for other_line in filter(len, lines):
            distance, nearest_index = cKDTree(other_line).query(line)
            is_match = distance <= tolerance + GRID_MARGIN_PX
            vote_counts += is_match
            position_sums += is_match[:, None] * other_line[nearest_index]
        has_majority = 2 * vote_counts > reviewer_counts
        agreed.append(position_sums[has_majority] / vote_counts[has_majority, None])
        disputed.append(line[~has_majority])
    if adjudication:
        agreed.append(extract_center_line(adjudication))
    reviewed = np.any([annotation.reviewed for annotation in (*annotations, adjudication) if annotation], axis=0)
    return Consensus(np.concatenate(agreed), np.concatenate(disputed), reviewed, tolerance)
