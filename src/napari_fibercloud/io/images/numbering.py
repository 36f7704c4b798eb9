"""Derives the order and spacing of slices from their file names."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from natsort import natsorted, ns
from PIL import ExifTags, Image

from ...core.diagnostics import Diagnostic, DiagnosticCode, create_diagnostic
from ...core.errors import SINGLE_IMAGES_HINT, NotAStackError
from .timestamps import Timestamp, find_series_break, parse_timestamps

INTEGER_PATTERN = re.compile(r"(?:(?:^|(?<=[_=( ]))-)?\d+")
DECIMAL_PATTERN = re.compile(INTEGER_PATTERN.pattern + r"(?:[.,]\d+)?")
SIGNED_PATTERN = re.compile(r"[-+]?\d+(?:[.,]\d+)?")
LABELLED_NUMBER_PATTERN = re.compile(r"(?<=[a-z])\d+", re.IGNORECASE)  # as in ch0
MIN_WRAPPING_COUNTER_DIGIT_COUNT = 3
# Heuristics. A gap larger than both this and the number of files separates two series.
MIN_SERIES_GAP_STEPS = 10
MAX_SPAN_PER_FILE = 1.5  # in steps; a sparser number beside a timestamp is not a counter
# Two counters fill most of their product range, and their fractional parts are unevenly spaced modulo 1.
MIN_COUNTER_FILL_FRACTION = Decimal("0.8")
MIN_COUNTER_GAP_RATIO = Decimal("1.5")


class SliceOrder(NamedTuple):
    """Slice paths in z order. `z_positions` is in z steps, and None if the slices are evenly spaced."""

    paths: list[Path]
    z_positions: tuple[float, ...] | None
    diagnostics: tuple[Diagnostic, ...]


def order_slices(paths: list[Path], input_path: Path) -> SliceOrder:
    """Sort the single numbered series in `paths` and detect its gaps; raise `NotAStackError` if there are several."""
    if len(paths) == 1:
        return SliceOrder(paths, None, ())
    paths_by_pattern: dict[str, list[Path]] = defaultdict(list)
    paths = natsorted(paths, key=str, alg=ns.IGNORECASE)
    timestamps = parse_timestamps(paths)
    for path in paths:
        name = Path(timestamps[path].remainder) if path in timestamps else path
        paths_by_pattern[(DECIMAL_PATTERN.sub("#", name.stem) + name.suffix).casefold()].append(path)
    series, *other_groups = sorted(paths_by_pattern.values(), key=len, reverse=True)
    if len(series) == 1:
        return SliceOrder(paths, None, (create_diagnostic(DiagnosticCode.FILES_NOT_NUMBERED),))
    conflicting_paths = [group[0] for group in other_groups if len(group) > 1]
    signed_series = _find_signed_series(paths, series[0])
    if len(signed_series) > len(series) and set(conflicting_paths) <= set(signed_series):
        excluded_paths = natsorted(set(paths) - set(signed_series))
        return SliceOrder(signed_series, None, tuple(map(create_exclusion_diagnostic, excluded_paths)))
    if conflicting_paths:
        raise create_multiple_series_error(input_path, series[0], conflicting_paths[0])
    diagnostics = tuple(create_exclusion_diagnostic(group[0]) for group in other_groups)
    if series[0] in timestamps:
        slice_order = _order_by_time({path: timestamps[path] for path in series if path in timestamps}, input_path)
    else:
        slice_order = _order_by_number(series, _find_slice_numbers(series, input_path), input_path)
    return slice_order._replace(diagnostics=diagnostics + slice_order.diagnostics)


def _order_by_time(timestamps: dict[Path, Timestamp], input_path: Path) -> SliceOrder:
    """Sort by `timestamps`. A counter that agrees with them breaks ties and reveals gaps."""
    paths = sorted(timestamps, key=lambda path: timestamps[path].seconds)
    remainders = [Path(timestamps[path].remainder) for path in paths]
    labels = zip(*(LABELLED_NUMBER_PATTERN.findall(remainder.stem) for remainder in remainders), strict=False)
    for column in labels:
        if 1 < len(set(column)) < len(paths):
            other_path = next(path for path, label in zip(paths, column, strict=True) if label != column[0])
            raise create_multiple_series_error(input_path, paths[0], other_path)
    if break_index := find_series_break([timestamps[path] for path in paths]):
        raise create_multiple_series_error(input_path, paths[break_index - 1], paths[break_index])
    if len(set(remainders)) == len(paths):
        with suppress(NotAStackError):
            slice_order = _order_by_number(paths, _find_slice_numbers(remainders, input_path), input_path)
            times = [timestamps[path].seconds for path in slice_order.paths]
            if times == sorted(times) and (slice_order.z_positions or (0,))[-1] < MAX_SPAN_PER_FILE * len(paths):
                return slice_order
    return SliceOrder(paths, None, ())


def _remove_counter_wrap(paths: list[Path], numbers: list[Decimal]) -> list[Decimal]:
    """Continue a counter that wrapped, as from 9999 to 0001, unless the EXIF times contradict that order."""
    ordered = sorted(numbers)
    gap, start = max((after - before, after) for before, after in pairwise(ordered))
    digit_count = len(str(int(ordered[-1])))
    period = 10**digit_count - (ordered[0] != 0)  # cameras skip 0
    if (
        digit_count < MIN_WRAPPING_COUNTER_DIGIT_COUNT
        or any(number < 0 or number % 1 for number in numbers)
        or ordered[0] + period - ordered[-1] > MIN_SERIES_GAP_STEPS
        or 2 * gap < period
        or len({after - before for before, after in pairwise(ordered)}) == 1
    ):
        return numbers
    before_wrap, after_wrap = (_read_capture_time(paths[numbers.index(ordered[index])]) for index in (-1, 0))
    if before_wrap and after_wrap and before_wrap > after_wrap:
        return numbers
    return [number + period * (number < start) for number in numbers]


def _read_capture_time(path: Path) -> str | None:
    """Return the EXIF time of `path`, which sorts as text, or None."""
    with suppress(OSError, Image.DecompressionBombError), Image.open(path, formats=["JPEG"]) as image:
        return image.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal)
    return None


def _order_by_number(paths: list[Path], numbers: list[Decimal], input_path: Path) -> SliceOrder:
    """Sort `paths` by their unique `numbers`, whose commonest increment is one z step."""
    numbered = sorted(zip(_remove_counter_wrap(paths, numbers), paths, strict=True))
    numbers, series = [number for number, _ in numbered], [path for _, path in numbered]
    diagnostics: tuple[Diagnostic, ...] = ()
    increments = [after - before for before, after in pairwise(numbers)]
    increment_counts = Counter(increments)
    step = max(increment_counts, key=lambda increment: (increment_counts[increment], -increment))
    if len(increment_counts) == 1:
        return SliceOrder(series, None, diagnostics)
    if max(increments) > step * max(len(series), MIN_SERIES_GAP_STEPS):
        jump_index = increments.index(max(increments))
        raise create_multiple_series_error(input_path, series[jump_index], series[jump_index + 1])
    for before, after, increment in zip(series, series[1:], increments, strict=False):
        if (missing_count := round(increment / step) - 1) > 0:
            gap = create_diagnostic(
                DiagnosticCode.SLICES_MISSING,
                slice_count=missing_count,
                previous_file=before.name,
                next_file=after.name,
            )
            diagnostics += (gap,)
    return SliceOrder(series, tuple(float((number - numbers[0]) / step) for number in numbers), diagnostics)


def _parse_numbers(pattern: re.Pattern[str], path: Path) -> list[Decimal]:
    return [Decimal(number.replace(",", ".")) for number in pattern.findall(path.stem)]


def _find_signed_series(paths: list[Path], example_path: Path) -> list[Path]:
    """Return the paths named like `example_path` (z-5, z0, z+5) if their signed numbers are evenly spaced."""
    matching_paths = [
        path for path in paths if SIGNED_PATTERN.sub("#", path.name) == SIGNED_PATTERN.sub("#", example_path.name)
    ]
    for column in zip(*(_parse_numbers(SIGNED_PATTERN, path) for path in matching_paths), strict=False):
        if min(column) < 0 <= max(column) and len({b - a for a, b in pairwise(sorted(column))}) == 1:
            return [path for _, path in sorted(zip(column, matching_paths, strict=True))]
    return []


def _is_two_counters(numbers: list[Decimal]) -> bool:
    """Return whether `numbers` are two counters joined by a dot (0.0, 0.1, 1.0, 1.1), as opposed to decimals."""
    integer_parts, fractions = {int(number) for number in numbers}, sorted({abs(number) % 1 for number in numbers})
    gaps = [after - before for before, after in pairwise([*fractions, fractions[0] + 1])]
    return (
        len(integer_parts) > 1
        and len(numbers) >= MIN_COUNTER_FILL_FRACTION * len(integer_parts) * len(fractions)
        and max(gaps) > MIN_COUNTER_GAP_RATIO * min(gaps)
    )


def _find_slice_numbers(paths: list[Path], input_path: Path) -> list[Decimal]:
    """Return the number in each file name that identifies its slice; raise `NotAStackError` if none is unique."""
    unique_columns = []
    for pattern in (DECIMAL_PATTERN, INTEGER_PATTERN):
        rows = [_parse_numbers(pattern, path) for path in paths]
        if len(set(map(len, rows))) == 1:
            unique_columns += [list(column) for column in zip(*rows, strict=True) if len(set(column)) == len(paths)]
    if unique_columns := [column for column in unique_columns if not _is_two_counters(column)]:
        # Take the column with the fewest distinct increments; otherwise a step of 2.5 would parse as 2, 3, 2, 3.
        return min(unique_columns, key=lambda column: len({b - a for a, b in pairwise(sorted(column))}))
    # Report two files that differ in the column with the fewest values: a channel, a time point or a sample.
    varying_columns = [column for column in zip(*rows, strict=False) if len(set(column)) > 1]
    label_column = min(varying_columns, key=lambda column: len(set(column)), default=range(len(paths)))
    raise create_multiple_series_error(
        input_path,
        paths[0],
        next(path for path, value in zip(paths, label_column, strict=True) if value != label_column[0]),
    )


def create_exclusion_diagnostic(path: Path) -> Diagnostic:
    """Return the diagnostic for a file that is not part of the series."""
    return create_diagnostic(DiagnosticCode.FILE_EXCLUDED, file_name=path.name)


def create_multiple_series_error(input_path: Path, first_path: Path, second_path: Path) -> NotAStackError:
    """Return the error for an `input_path` that contains more than one series."""
    return NotAStackError(
        f"{input_path} holds more than one series, such as {first_path.name} and {second_path.name}; "
        f"choose the files of one. {SINGLE_IMAGES_HINT}"
    )
