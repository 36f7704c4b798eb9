"""Focus stacking: fuses a z-stack into one all-in-focus image."""

import math

import numpy as np

from ..core.jobs import Job, Progress
from ..core.settings import ReconstructionSettings
from ..core.stack import Stack
from ..depth.fusion_weights import compute_fusion_weight, compute_saturated_fraction, restore_clipped_light
from ..numerics.arrays import Array, get_namespace, to_numpy
from ..numerics.devices import limit_device_request, resolve_device
from ..numerics.filters import bin_pixels
from ..preprocessing.corrections import StackCorrector
from .preparation import iter_prefetched_slices, prepare_stack


def fuse_stack(stack: Stack, settings: ReconstructionSettings) -> Job[np.ndarray]:
    """Return the sharpness-weighted mean of the corrected slices: (y, x) or (y, x, 3), in an integer stack's dtype."""
    device = resolve_device(limit_device_request(settings.device, math.prod(stack.shape)))
    prepared = yield from prepare_stack(stack, settings, device, None)
    return (yield from fuse_corrected_slices(prepared.corrector))


def _to_working_slice(gray: Array, corrector: StackCorrector) -> Array:
    normalization = corrector.statistics.normalization
    return bin_pixels(gray - normalization.center, corrector.statistics.binning) * normalization.gain


def _find_saturation(corrector: StackCorrector) -> Job[tuple[set[int], Array]]:
    """Return the indices of the slices that reach the stack's maximum, and their largest saturated fraction."""
    saturation_level, slice_indices, max_fraction = -np.inf, set[int](), None
    for slice_index, pixels in enumerate(iter_prefetched_slices(corrector.stack)):
        if (peak := float(np.fmax.reduce(pixels, axis=None))) >= saturation_level:
            working_slice = _to_working_slice(corrector.correct_slice(slice_index, pixels), corrector)
            fraction = compute_saturated_fraction(working_slice)
            if peak > saturation_level or max_fraction is None:
                saturation_level, slice_indices, max_fraction = peak, set(), fraction
            slice_indices.add(slice_index)
            max_fraction = get_namespace(fraction).maximum(max_fraction, fraction)
        yield Progress(0, corrector.stack.shape[0])
    return slice_indices, max_fraction


def fuse_corrected_slices(corrector: StackCorrector) -> Job[np.ndarray]:
    """Do what `fuse_stack` does, with corrections that are already estimated."""
    stack = corrector.stack
    saturated_indices, max_saturated_fraction = yield from _find_saturation(corrector)
    fused: Array = 0
    weight_sum: Array = 0
    for slice_index, pixels in enumerate(iter_prefetched_slices(stack)):
        values = gray = corrector.correct_slice(slice_index, pixels)
        working_slice = _to_working_slice(gray, corrector)
        if slice_index in saturated_indices:
            working_slice = restore_clipped_light(working_slice, max_saturated_fraction)
        weight = compute_fusion_weight(working_slice, corrector.statistics.binning, gray.shape)
        if stack.color:
            channels = [corrector.correct_slice(slice_index, pixels[..., channel]) for channel in range(3)]
            values = get_namespace(gray).stack(channels)
        weight_sum += weight
        fused += (values - fused) * (weight / weight_sum)  # a running mean, as a weighted sum could overflow
        yield Progress(slice_index + 1, stack.shape[0])
    image = to_numpy(fused)
    if stack.dtype.kind in "ui":
        limits = np.iinfo(stack.dtype)
        image = np.clip(np.rint(image), limits.min, limits.max).astype(stack.dtype.newbyteorder("="))
    return np.moveaxis(image, 0, -1) if stack.color else image
