"""The ground truth that `simulate` returns."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Truth:
    """The ground truth of a simulated stack: one row for each pixel of fiber length inside it.

    Attributes
    ----------
    edges : numpy.ndarray
        (n, 5): slice, y, x, fiber index and visibility (1 or 0) of the outline seen along z, at the axis's depth.
    axes : numpy.ndarray
        (n, 5): slice, y, x, fiber index and radius in pixels of the fiber axes.
    """

    edges: np.ndarray
    axes: np.ndarray
