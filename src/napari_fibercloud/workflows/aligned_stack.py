"""The registered slices of a stack that moved, for display under its cloud."""

from collections.abc import Sequence

import numpy as np

from ..core.stack import Stack
from ..preprocessing.registration.motion import IDENTITY_MOTION, Motion, undo_motion
from .preparation import PreparedStack


def list_slice_motions(prepared: PreparedStack, slice_count: int) -> tuple[Motion, ...]:
    """Return the motion of each of the source's `slice_count` evenly spaced slices, or none if none moved."""
    corrector, first_z = prepared.corrector, prepared.acquisition.first_z
    if all(motion == IDENTITY_MOTION for motion in corrector.motions):
        return ()
    return tuple(corrector.motions[corrector.stack.find_nearest_index(z - first_z)] for z in range(slice_count))


def create_aligned_stack(stack: Stack, motions: Sequence[Motion]) -> Stack:
    """Return the evenly spaced slices of `stack` with their `motions` undone, in the slice order of its file."""

    def read_slice(slice_index: int) -> np.ndarray:
        z = len(motions) - 1 - slice_index if stack.geometry.flipped else slice_index
        pixels = stack.read_nearest_slice(z)
        channels = np.moveaxis(np.atleast_3d(pixels).astype(np.float32), 2, 0)
        aligned = np.stack([undo_motion(channel, motions[z]) for channel in channels], axis=2).reshape(pixels.shape)
        if stack.dtype.kind in "ui":
            aligned = np.rint(aligned).clip(np.iinfo(stack.dtype).min, np.iinfo(stack.dtype).max)
        return aligned.astype(stack.dtype)

    return Stack(stack.name, stack.extent, stack.dtype, read_slice, stack.geometry, stack.color)
