"""The first passes over a z-stack, which check its acquisition and estimate its corrections and binning."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ..acquisition.inspection import StackInspector
from ..acquisition.validation import Acquisition, validate_stack
from ..core.jobs import Job, Progress
from ..core.settings import ReconstructionSettings
from ..core.stack import Stack
from ..core.valid_area import ValidArea
from ..depth.binning_search import search_binnings
from ..inference.detector import Detector
from ..numerics.streams import map_with_prefetch
from ..preprocessing.corrections import StackCorrector
from ..preprocessing.observed_area import compute_observed_area
from ..preprocessing.stack_statistics import compute_stack_statistics

# Memory budgets.
MAX_CACHED_STACK_BYTES = 160_000_000
MAX_PREFETCHED_PIXELS = 8_000_000
MAX_PREFETCHED_SLICES = 4


@dataclass(frozen=True)
class PreparedStack:
    """A stack that is ready for inference. Slice 0 of `corrector.stack` lies at `acquisition.first_z` in the source."""

    acquisition: Acquisition
    corrector: StackCorrector
    valid_area: ValidArea | None  # in the source's evenly spaced slices, after registration


def cache_small_stack(stack: Stack) -> Stack:
    """Return `stack` with its decoded slices cached across passes, if they fit in `MAX_CACHED_STACK_BYTES`."""
    byte_count = math.prod(stack.shape) * stack.dtype.itemsize * (3 if stack.color else 1)
    return replace(stack, image=cache(stack.image)) if byte_count <= MAX_CACHED_STACK_BYTES else stack


def iter_prefetched_slices(stack: Stack) -> Iterator[np.ndarray]:
    """Yield the slices in order, while a thread decodes the next ones."""
    slice_count, height, width = stack.shape
    prefetch_count = min(max(MAX_PREFETCHED_PIXELS // (height * width), 1), MAX_PREFETCHED_SLICES)
    return map_with_prefetch(stack.image, range(slice_count), thread_count=1, prefetch_count=prefetch_count)


def prepare_stack(
    stack: Stack, settings: ReconstructionSettings, device: str, detector: Detector | None
) -> Job[PreparedStack]:
    """Check the acquisition of `stack`, and then do what `prepare_corrector` does on its valid part.

    The checks inspect the slices that the first estimate reads, so a stack without faults is decoded no more often.
    """
    inspector = StackInspector(cache_small_stack(stack), is_enabled=settings.check)
    corrector = yield from _estimate_corrections(inspector.stack, settings, device)
    acquisition = yield from validate_stack(inspector)
    if acquisition.is_modified:
        corrector = yield from _estimate_corrections(cache_small_stack(acquisition.stack), settings, device)
    corrector = yield from _search_binning(corrector, settings, device, detector)
    valid_area = compute_observed_area(corrector, acquisition.first_z, stack.uniform_slice_count)
    return PreparedStack(acquisition, corrector, valid_area)


def prepare_corrector(
    stack: Stack, settings: ReconstructionSettings, device: str, detector: Detector | None
) -> Job[StackCorrector]:
    """Estimate the corrections of all slices of `stack` and, given a `detector`, search for the best binning.

    Progress stays at 0 slices; the events only make the job cancellable.
    """
    corrector = yield from _estimate_corrections(stack, settings, device)
    return (yield from _search_binning(corrector, settings, device, detector))


def _estimate_corrections(stack: Stack, settings: ReconstructionSettings, device: str) -> Job[StackCorrector]:
    progress = Progress(0, stack.shape[0])
    corrector = StackCorrector(stack, compute_stack_statistics(stack, settings), settings, device)
    yield progress
    for _ in corrector.estimate_corrections(iter_prefetched_slices(stack)):
        yield progress
    return corrector


def _search_binning(
    corrector: StackCorrector, settings: ReconstructionSettings, device: str, detector: Detector | None
) -> Job[StackCorrector]:
    binning = corrector.statistics.binning
    for best_binning in search_binnings(corrector, detector) if detector else ():
        binning = best_binning
        yield Progress(0, corrector.stack.shape[0])
    if binning == corrector.statistics.binning:
        return corrector
    # z_binning and motion were estimated at the wrong scale.
    return (yield from _estimate_corrections(corrector.stack, settings.model_copy(update={"binning": binning}), device))
