"""Positions the labels of fibers so that they do not overlap."""

from collections.abc import Iterable, Iterator

import numpy as np

CANDIDATE_LENGTH_FRACTIONS = np.array([0.5, 0.35, 0.65, 0.2, 0.8, 0.1, 0.9])


def iter_label_centers(
    labeled_lines: Iterable[tuple[np.ndarray, np.ndarray]], corners: np.ndarray
) -> Iterator[np.ndarray | None]:
    """Yield the center (2,) of each label on its line, or None if it would overlap an earlier label everywhere.

    `labeled_lines` has a line (k, 2) and its label's size (2,). The labels stay between the `corners` (2, 2).
    """
    centers, sizes = np.empty((0, 2)), np.empty((0, 2))
    for line, size in labeled_lines:
        candidates = line[(CANDIDATE_LENGTH_FRACTIONS * len(line)).astype(int)]
        candidates = candidates.clip(corners[0] + size / 2, corners[1] - size / 2)
        overlaps = (np.abs(candidates[:, None] - centers) < (sizes + size) / 2).all(axis=2).any(axis=1)
        if overlaps.all():
            yield None
        else:
            centers, sizes = np.vstack([centers, candidates[overlaps.argmin()]]), np.vstack([sizes, size])
            yield centers[-1]
