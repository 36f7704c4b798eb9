"""The similarity transform between two slices, and the warp that inverts it."""

import math
from typing import NamedTuple

import numpy as np

from ...numerics.arrays import Array, get_namespace, to_float32


class Motion(NamedTuple):
    """Scales and rotates a slice about its center, then shifts it by (y, x) pixels."""

    y: float = 0.0
    x: float = 0.0
    zoom: float = 1.0
    rotation: float = 0.0  # radians, from the x axis toward the y axis

    @property
    def matrix(self) -> np.ndarray:
        """The linear part (2, 2), which acts on column vectors (y, x)."""
        cosine, sine = math.cos(self.rotation), math.sin(self.rotation)
        return self.zoom * np.array([[cosine, sine], [-sine, cosine]])

    def add_motion(self, step: "Motion") -> "Motion":
        """Return this motion followed by `step`."""
        y, x = (step.matrix @ self[:2] + step[:2]).tolist()
        return Motion(y, x, self.zoom * step.zoom, self.rotation + step.rotation)

    def subtract_motion(self, reference: "Motion") -> "Motion":
        """Return the step that leads from `reference` to this motion."""
        step = Motion(0, 0, self.zoom / reference.zoom, self.rotation - reference.rotation)
        y, x = (self[:2] - step.matrix @ reference[:2]).tolist()
        return Motion(y, x, *step[2:])

    def map_positions(self, yx: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Return the positions (n, 2) to which this motion moves `yx` (n, 2) in a slice of `shape`."""
        center = (np.array(shape) - 1) / 2
        return (yx - center) @ self.matrix.T + center + self[:2]

    @property
    def shift_px(self) -> float:
        """The displacement of the image center."""
        return math.hypot(self.y, self.x)


IDENTITY_MOTION = Motion()


def undo_motion(image: Array, motion: Motion) -> Array:
    """Warp `image` (y, x) by the inverse of `motion`, with cubic interpolation along y and then along x."""
    if motion == IDENTITY_MOTION:
        return image
    xp, (cosine, sine) = get_namespace(image), motion.matrix[0].tolist()  # both times the zoom
    y, x = (to_float32(xp.arange(size, device=image.device)) - (size - 1) / 2 for size in image.shape)
    source_y = motion.zoom**2 / cosine * y[:, None] + motion.y
    source_x = cosine * x[None] + motion.x
    if motion.rotation:  # adds a shear to each pass; without it, whole rows and columns are copied
        source_y = source_y + sine / cosine * (x - motion.x)
        source_x = source_x - sine * y[:, None]
    return _resample_axis(_resample_axis(image, source_y, 0), source_x, 1)


def _resample_axis(image: Array, positions: Array, axis: int) -> Array:
    """Sample `image` along `axis` at `positions` relative to its center, which broadcast to its shape."""
    xp, size = get_namespace(image), image.shape[axis]
    positions = positions + (size - 1) / 2
    lower_indices, t = xp.astype(xp.floor(positions), xp.int64), positions - xp.floor(positions)
    weights = (t * (t * (2 - t) - 1), t * t * (3 * t - 5) + 2, t * (t * (4 - 3 * t) + 1), t * t * (t - 1))
    warped = xp.zeros_like(image)
    for offset, weight in enumerate(weights, start=-1):
        indices = (lower_indices + offset).clip(0, size - 1)
        if indices.shape == image.shape:
            samples = xp.take_along_axis(image, indices, axis=axis)
        else:
            samples = xp.take(image, indices.reshape(-1), axis=axis)
        samples *= weight / 2
        warped += samples
    return warped
