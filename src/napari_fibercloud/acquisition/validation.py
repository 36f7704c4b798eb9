"""Runs the checks of an acquisition, and returns the stack that remains."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from ..core.diagnostics import Diagnostic, DiagnosticCode, create_diagnostic
from ..core.errors import SINGLE_IMAGES_HINT, FibercloudError
from ..core.jobs import Job, Progress
from ..core.stack import Stack
from ..core.valid_area import ValidArea, decode_runs, encode_runs
from .field_stop import bin_for_analysis, detect_static_area_candidate, find_static_area
from .filling import FillPlan, create_fill_plan, fill_excluded_pixels
from .frames import find_blank_slices, find_stalls, is_first_slice_stale, is_focus_constant
from .inspection import SliceSummary, StackInspector
from .masks import to_intensity
from .sweeps import find_single_sweep
from .thumbnails import choose_block_side, compute_thumbnail, remove_means
from .unrelated_fields import detect_unrelated_fields

STATIC_AREA_SLICE_COUNT = 9
MIN_KEPT_SLICE_COUNT = 3  # no check drops slices if fewer would remain
MIN_PADDED_SLICE_FRACTION = 0.8  # of the slices with that corner value; a clipped background is a step only in focus
MIN_SATURATED_SLICE_COUNT = 3  # that share the stack's maximum


@dataclass(frozen=True)
class Acquisition:
    """The valid part of a stack."""

    stack: Stack  # the valid slices in z order, with excluded pixels filled
    first_z: int = 0  # the position of its first slice, in z steps of the source
    diagnostics: tuple[Diagnostic, ...] = ()
    saturation_level: float | None = None
    is_modified: bool = False  # whether `stack` differs from the source
    is_focus_constant: bool = False


def validate_stack(inspector: StackInspector) -> Job[Acquisition]:
    """Check the stack of `inspector`. Progress stays at 0 slices; the events only make the job cancellable."""
    source, diagnostics = inspector.source, []
    if not inspector.is_enabled:
        return Acquisition(source)
    progress, summaries = Progress(0, source.shape[0]), []
    for index in range(source.shape[0]):
        summaries.append(inspector.get_summary(index))
        yield progress
    thumbnails = np.stack([summary.thumbnail for summary in summaries])
    if source.has_file_per_slice and detect_unrelated_fields(thumbnails):
        raise FibercloudError(
            f"The images of {source.name} show unrelated fields, so they are not a z-stack. {SINGLE_IMAGES_HINT} "
            "If they are slices that lie far apart, use `--no-check`."
        )

    indices = np.arange(source.shape[0])
    if (is_blank := find_blank_slices(thumbnails)).any() and (~is_blank).sum() >= MIN_KEPT_SLICE_COUNT:
        diagnostics.append(_describe_slices(DiagnosticCode.BLANK_SLICES_DROPPED, indices[is_blank], source))
        indices = indices[~is_blank]
    max_values = np.array([summaries[index].max_value for index in indices])
    is_saturated = (max_values == max_values.max()).sum() >= MIN_SATURATED_SLICE_COUNT

    valid_area, area_diagnostics = _find_valid_area(source, summaries, indices)
    stack = source if valid_area is None else _fill_stack(source, valid_area)
    if valid_area is not None:  # a boundary that moves would hide the changes with focus
        for index in indices.tolist():
            thumbnails[index] = compute_thumbnail(stack.image(index), choose_block_side(stack.shape))
            yield progress
    thumbnails = remove_means(thumbnails)
    if has_constant_focus := is_focus_constant(thumbnails[indices]):
        positions, sequence_diagnostics = (
            source.z_positions[indices],
            [create_diagnostic(DiagnosticCode.FOCUS_CONSTANT)],
        )
    else:
        indices, positions, sequence_diagnostics = _select_sequence(source, thumbnails, indices)
    first_z = round(positions[0])
    if len(indices) < source.shape[0]:
        stack = _select_slices(stack, indices.tolist(), positions - positions[0])
    return Acquisition(
        stack,
        first_z,
        (*diagnostics, *sequence_diagnostics, *area_diagnostics),
        float(max_values.max()) if is_saturated else None,
        stack is not source,
        has_constant_focus,
    )


def _describe_slices(code: DiagnosticCode, indices: Iterable[int], stack: Stack) -> Diagnostic:
    """Return a diagnostic that lists `indices` as ranges, counted in the file's order."""
    file_indices = np.sort([stack.shape[0] - 1 - index if stack.geometry.flipped else index for index in indices])
    runs = np.split(file_indices, np.flatnonzero(np.diff(file_indices) > 1) + 1)
    ranges = ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)
    return create_diagnostic(code, slice_count=len(file_indices), slices=ranges)


def _select_sequence(
    stack: Stack, thumbnails: np.ndarray, indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[Diagnostic]]:
    """Return those of `indices` that form one sweep, their positions in z steps, and what was dropped."""
    positions, diagnostics = stack.z_positions, []

    def drop_slices(code: DiagnosticCode, dropped_indices: Iterable[int]) -> np.ndarray:
        is_dropped = np.isin(indices, list(dropped_indices))
        if not is_dropped.any() or (~is_dropped).sum() < MIN_KEPT_SLICE_COUNT:
            return indices
        diagnostics.append(_describe_slices(code, indices[is_dropped], stack))
        return indices[~is_dropped]

    stale_indices = [order[0] for order in (indices, indices[::-1]) if is_first_slice_stale(thumbnails[order])]
    indices = drop_slices(DiagnosticCode.STALE_SLICES_DROPPED, stale_indices)
    repeated_indices: list[int] = []
    for first, last, has_caught_up in find_stalls(thumbnails[indices]):
        # A stage that starts late is at its nominal position in the last of the equal slices.
        repeated_indices += indices[first:last].tolist() if first == 0 else indices[first + 1 : last + 1].tolist()
        if first and not has_caught_up and not stack.uneven:
            positions[indices[last] + 1 :] -= last - first
            if last + 1 < len(indices):
                code = DiagnosticCode.SLICES_MOVED_AFTER_STALL
                diagnostics.append(create_diagnostic(code, step_count=last - first, first_slice=indices[last + 1]))
    indices = drop_slices(DiagnosticCode.REPEATED_SLICES_DROPPED, repeated_indices)
    sweep_indices = indices[find_single_sweep(thumbnails[indices])]
    indices = drop_slices(DiagnosticCode.REPEATED_SWEEP_DROPPED, np.setdiff1d(indices, sweep_indices))
    return indices, positions[indices], diagnostics


def _find_valid_area(
    stack: Stack, summaries: list[SliceSummary], indices: np.ndarray
) -> tuple[ValidArea | None, list[Diagnostic]]:
    """Return the valid area of each stored slice, judged by the slices at `indices`; None if nothing is excluded."""
    shape, imaged = stack.shape[1:], [summaries[index] for index in indices]
    corner_counts = Counter(summary.corner_value for summary in imaged)
    padded_counts = Counter(summary.corner_value for summary in imaged if summary.padding_runs is not None)
    fill_values = {
        value for value, count in padded_counts.items() if count >= MIN_PADDED_SLICE_FRACTION * corner_counts[value]
    }
    padding_runs = [summary.padding_runs if summary.corner_value in fill_values else None for summary in summaries]
    runs_by_code = {DiagnosticCode.NAN_REGIONS_EXCLUDED: [summary.nan_runs for summary in summaries]}
    if (static_mask := _find_static_mask(stack, summaries, indices)) is not None:
        runs_by_code[DiagnosticCode.FIELD_STOP_EXCLUDED] = [encode_runs(static_mask)] * len(summaries)
        padding_runs = [
            None if runs is None or not (mask := decode_runs(runs, shape) & ~static_mask).any() else encode_runs(mask)
            for runs in padding_runs
        ]
    runs_by_code[DiagnosticCode.PADDING_EXCLUDED] = padding_runs

    diagnostics = []
    for code, slice_runs in runs_by_code.items():
        counts = [np.diff(runs)[::2].sum() for index in indices if (runs := slice_runs[index]) is not None]
        if counts:
            diagnostics.append(create_diagnostic(code, excluded_fraction=sum(counts) / len(indices) / np.prod(shape)))
    return (_combine_exclusions(shape, runs_by_code.values()) if diagnostics else None), diagnostics


def _find_static_mask(stack: Stack, summaries: list[SliceSummary], indices: np.ndarray) -> np.ndarray | None:
    sampled_indices = np.unique(np.quantile(indices, np.linspace(0, 1, STATIC_AREA_SLICE_COUNT), method="nearest"))
    thumbnails = np.stack([summaries[index].thumbnail for index in sampled_indices])
    if len(sampled_indices) < MIN_KEPT_SLICE_COUNT or not detect_static_area_candidate(thumbnails):
        return None
    images = np.stack([bin_for_analysis(to_intensity(stack.image(index))) for index in sampled_indices.tolist()])
    if (is_finite := np.isfinite(images)).any() and not is_finite.all():
        images[~is_finite] = np.median(images[is_finite])
    return find_static_area(images, stack.shape[1:])


def _combine_exclusions(shape: tuple[int, int], exclusions: Iterable[list[np.ndarray | None]]) -> ValidArea:
    """Return the area outside all `exclusions`, each of which has one encoded mask or None per slice."""
    runs_by_slice = [[runs for runs in slice_runs if runs is not None] for slice_runs in zip(*exclusions, strict=True)]

    def encode_remainder(excluded_runs: list[np.ndarray]) -> np.ndarray:
        mask = np.ones(shape, bool)
        for runs in excluded_runs:
            mask &= ~decode_runs(runs, shape)
        return encode_runs(mask)

    return ValidArea.from_runs(shape, map(encode_remainder, runs_by_slice))


def _fill_stack(stack: Stack, area: ValidArea) -> Stack:
    @lru_cache(maxsize=2)
    def get_plan(mask_index: int) -> FillPlan:
        return create_fill_plan(decode_runs(area.runs[mask_index], area.shape))

    def read_slice(index: int) -> np.ndarray:
        return fill_excluded_pixels(stack.image(index), get_plan(area.mask_indices[index]))

    return replace(stack, image=read_slice, valid_area=area)


def _select_slices(stack: Stack, indices: list[int], positions: np.ndarray) -> Stack:
    area = stack.valid_area
    return replace(
        stack,
        shape=(len(indices), *stack.shape[1:]),
        image=lambda index: stack.image(indices[index]),
        uneven=None if np.array_equal(positions, np.arange(len(indices))) else tuple(positions.tolist()),
        valid_area=area and ValidArea.from_runs(area.shape, (area.runs[area.mask_indices[i]] for i in indices)),
    )
