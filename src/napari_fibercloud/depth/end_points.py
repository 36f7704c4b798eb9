"""Decides whether the points at the ends of a binned stack are in focus.

Binning makes any blur look sharp, so in a stack that never reaches focus the least blurred slice gives points. They
count only if other points, which pass through focus inside the stack, show that the binning suits the optics.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from ..core.cloud import CONFIDENCE_COLUMN, Z_COLUMN
from .edges import BlockDetections

END_MARGIN_SLICES = 0.75  # a peak that is farther from both ends has a slice on either side
MAX_STRAY_POINT_COUNT = 25  # so few interior points also wait for confirmation
MIN_INTERIOR_POINT_RATIO = 0.05  # to the points at the ends; empirical


def confirm_end_points(
    blocks: Iterable[BlockDetections], slice_count: int, threshold: float
) -> Iterator[BlockDetections]:
    """Yield `blocks`, which have attributes, without their end points, and then those points if they are confirmed."""
    deferred_candidates, deferred_attributes, interior_count, end_count = [], [], 0, 0
    for block in blocks:
        assert block.attributes is not None
        depth, is_confident = block.candidates[:, Z_COLUMN], block.candidates[:, CONFIDENCE_COLUMN] >= threshold
        is_at_end = np.minimum(depth, slice_count - 1 - depth) < END_MARGIN_SLICES
        interior_count += int((is_confident & ~is_at_end).sum())
        end_count += int((is_confident & is_at_end).sum())
        is_deferred = is_at_end | (interior_count < MAX_STRAY_POINT_COUNT)
        deferred_candidates.append(block.candidates[is_deferred])
        deferred_attributes.append(block.attributes[is_deferred])
        yield block._replace(candidates=block.candidates[~is_deferred], attributes=block.attributes[~is_deferred])
    if deferred_candidates and interior_count >= MIN_INTERIOR_POINT_RATIO * end_count:
        yield BlockDetections(
            np.concatenate(deferred_candidates), np.empty(0), attributes=np.concatenate(deferred_attributes)
        )
