"""The box of a stack that is measured."""

import numpy as np

from .errors import FibercloudError

UNBOUNDED_COORDINATE = 1e9  # stands for infinity where the extent is unknown


def compute_field_box(extent: tuple[int, int, int] | None, region: str | None = None) -> np.ndarray | None:
    """Return the corners (2, 3), as (z, y, x) indices, of `extent` cropped to `region`; None if both are missing.

    `region` is "left:right:top:bottom" in pixels. Indices are voxel centers, so the first corner of a stack is -0.5.
    """
    if not (extent or region):
        return None
    if extent:
        box = np.array([np.full(3, -0.5), np.subtract(extent, 0.5)])
    else:
        box = np.outer([-1, 1], np.full(3, UNBOUNDED_COORDINATE))
    if region:
        _, height, width = box[1] + 0.5
        left, right, top, bottom = np.array(region.split(":"), float) - 0.5
        box[:, 1:] = np.clip([[top, left], [bottom, right]], box[0, 1:], box[1, 1:])
        if (np.diff(box, axis=0) <= 0).any():
            raise FibercloudError(f"The region {region} lies outside the field of {width:g} by {height:g} pixels.")
    return box
