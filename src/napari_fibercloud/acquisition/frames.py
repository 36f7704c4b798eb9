"""Detection of blank, stale and repeated slices, and of a focus that never changes.

All functions take thumbnails (z, 2, y, x). Slices that were imaged in sequence change gradually, however dark or empty
they are, so each fault is recognized by an abrupt change and never by a slice's content alone.
"""

from typing import NamedTuple

import numpy as np

from .thumbnails import measure_noise_power, measure_power_uncertainty, measure_signal_power

# Empirical values. benchmarks/acquisition.py measures their effect.
MAX_BLANK_CONTRAST_RATIO = 0.1  # standard deviation of a blank slice over that of its imaged neighbor
MIN_BLANK_JUMP_FRACTION = 0.25  # RMS distance from the blank level: the neighbor's over the largest of any slice
MAX_BLANK_DEVIATION_FRACTION = 0.05  # the same distance: a further blank slice's over the neighbor's
MIN_OFF_LEVEL_FRACTION = 0.9  # of the neighbor's blocks; with fewer, the blank level may be the background
STEADY_SLICE_COUNT, MIN_STEADY_RATIO = 3, 0.75  # the smallest over the largest distance of the last imaged slices
MIN_STALE_POWER_RATIO = 8  # of an end slice's unexplained change to the changes that follow it
MAX_STALL_NOISE_RATIO = 0.5  # change between repeated slices over their noise power
MAX_STALL_POWER_RATIO = 0.05  # change during a stall over that of the steps around it
MIN_STALL_CONTENT_RATIO = 0.25  # power of a repeated slice's structure over that of the steps around it
ADJACENT_STEP_COUNT = 2  # on each side; one alone could be a bump of the stage
MIN_STALL_FRACTION = 0.008  # of the slices; a video repeats single frames to keep its rate
MAX_STALL_COUNT = 3  # more are a camera that runs faster than a stepping stage, which keeps the mean z step
MAX_CONSTANT_FOCUS_POWER_RATIO = 1.3  # difference of the most distant slices over that of adjacent ones
MIN_CONSTANT_FOCUS_DETAIL_RATIO = 3  # power of the detail that the slices share over that of their differences
MIN_CONSTANT_FOCUS_SLICE_COUNT = 4


class Stall(NamedTuple):
    """The slices after `first_index`, up to and including `last_index`, repeat slice `first_index`."""

    first_index: int
    last_index: int
    has_caught_up: bool  # the next slice is at its nominal position, instead of one step further


def find_blank_slices(thumbnails: np.ndarray) -> np.ndarray:
    """Mask the featureless slices (z,) into which the image does not fade, such as a zero-filled tail."""
    levels, contrasts = thumbnails.mean(axis=(1, 2, 3), dtype=float), thumbnails.std(axis=(1, 2, 3), dtype=float)
    is_blank = np.zeros(len(thumbnails), bool)
    for order in (np.arange(len(thumbnails)), np.arange(len(thumbnails))[::-1]):
        ordered_contrasts = contrasts[order]
        for start in np.flatnonzero(ordered_contrasts[1:] < MAX_BLANK_CONTRAST_RATIO * ordered_contrasts[:-1]) + 1:
            distances = np.hypot(levels[order] - levels[order[start]], ordered_contrasts)
            max_distance = max(MAX_BLANK_DEVIATION_FRACTION * distances[start - 1], 2 * distances[start])
            is_off_level = np.abs(thumbnails[order[start - 1]] - levels[order[start]]) > 2 * distances[start]
            # A background at the blank level makes empty slices look blank, so only a steady image counts as cut off.
            previous_distances = distances[max(start - STEADY_SLICE_COUNT, 0) : start]
            is_cut_off = (
                previous_distances.min() > MIN_STEADY_RATIO * previous_distances.max()
                and previous_distances.min() > MIN_BLANK_JUMP_FRACTION * distances.max()
                and not distances[start:].any()
            )
            if is_cut_off or (
                is_off_level.mean() > MIN_OFF_LEVEL_FRACTION
                and distances[start - 1] > MIN_BLANK_JUMP_FRACTION * distances.max()
            ):
                is_blank[order[start:]] |= np.logical_and.accumulate(distances[start:] <= max_distance)
    return is_blank


def is_first_slice_stale(thumbnails: np.ndarray) -> bool:
    """Return whether the first slice fails to continue the next ones, as a frame left in a camera's buffer does."""
    if len(thumbnails) < 2 * (ADJACENT_STEP_COUNT + 1):
        return False
    first, *following = thumbnails[: ADJACENT_STEP_COUNT + 2].mean(axis=1).reshape(ADJACENT_STEP_COUNT + 2, -1)
    if (following[0] == following[0].min()).mean() > 1 - MIN_OFF_LEVEL_FRACTION:
        return False  # on a clipped background, an optical section may differ entirely from the next
    predictors = np.transpose(following[:2])  # their combinations cover a change of gain, and a trend
    residual = first - predictors @ np.linalg.lstsq(predictors, first)[0]
    step_power = np.square(np.diff(following, axis=0)).mean(axis=1).max()
    return bool(np.square(residual).mean() > MIN_STALE_POWER_RATIO * step_power > 0)


def find_stalls(thumbnails: np.ndarray) -> list[Stall]:
    """Return the runs of slices that are equal but for noise, while the slices around them change with focus."""
    steps, last_index = np.diff(thumbnails, axis=0), len(thumbnails) - 1
    step_powers = measure_signal_power(steps)
    is_still = step_powers <= MAX_STALL_NOISE_RATIO * measure_noise_power(steps)
    stalls = []
    for first, last in np.flatnonzero(np.diff(is_still, prepend=False, append=False)).reshape(-1, 2).tolist():
        adjacent_powers = np.append(
            step_powers[max(first - ADJACENT_STEP_COUNT, 0) : first], step_powers[last : last + ADJACENT_STEP_COUNT]
        )
        if len(adjacent_powers) < ADJACENT_STEP_COUNT or last - first < MIN_STALL_FRACTION * len(thumbnails):
            continue
        step_power, change = adjacent_powers.min(), thumbnails[last] - thumbnails[first]
        if max(measure_signal_power(change), measure_power_uncertainty(change)) >= MAX_STALL_POWER_RATIO * step_power:
            continue
        # Empty slices are equal too, and so are the two on either side of a flat sample's focal plane.
        backgrounds = np.stack([np.zeros_like(change), thumbnails.min(axis=0), thumbnails.max(axis=0)])
        content_power = measure_signal_power(thumbnails[first] - backgrounds).min()
        is_interior = first > 0 and last < last_index
        if is_interior:
            content_power = min(content_power, measure_signal_power(thumbnails[last + 1] - thumbnails[first - 1]))
        # The mean, because the first step into a sectioned sample may be arbitrarily small.
        if content_power > MIN_STALL_CONTENT_RATIO * adjacent_powers.mean():
            stalls.append(Stall(first, last, is_interior and _has_caught_up(thumbnails, first, last)))
    return stalls if len(stalls) <= MAX_STALL_COUNT else []


def _has_caught_up(thumbnails: np.ndarray, first: int, last: int) -> bool:
    """Return whether the step after a stall is nearer to a jump over all its slices than to a single step."""
    lag, powers = last + 1 - first, []
    for side in (thumbnails[first::-1], thumbnails[last + 1 :]):
        if len(side) > 1:
            powers.append(measure_signal_power(side[[1, min(lag, len(side) - 1)]] - side[0]))
    single_power, jump_power = np.mean(powers, axis=0)
    return bool(measure_signal_power(thumbnails[last + 1] - thumbnails[last]) ** 2 > single_power * jump_power)


def is_focus_constant(thumbnails: np.ndarray) -> bool:
    """Return whether all slices show the same detail, and distant ones differ no more than adjacent ones."""
    if len(thumbnails) < MIN_CONSTANT_FOCUS_SLICE_COUNT:
        return False
    details = np.diff(thumbnails.mean(axis=1), axis=2).reshape(len(thumbnails), -1)
    if not (norms := np.linalg.norm(details, axis=1, keepdims=True)).all():
        return False
    details /= norms  # discounts flicker
    step_power = np.median(np.square(np.diff(details, axis=0)).sum(axis=1))
    max_power = np.square(details - details[len(details) // 2]).sum(axis=1).max()
    return bool(max_power <= min(MAX_CONSTANT_FOCUS_POWER_RATIO * step_power, 1 / MIN_CONSTANT_FOCUS_DETAIL_RATIO))
