"""Finds the time of acquisition in file names. It gives the order of slices, but not their spacing."""

import re
from collections import Counter
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

SECONDS_PER_DAY = 86_400
MIN_SERIES_PAUSE_SECONDS = Decimal(1800)  # a pause longer than both this and the whole sweep separates two series
MIN_COUNTER_REGULARITY = 0.7  # the fraction of a counter's increments that are equal

_WEEKDAY = r"(?<![a-z])(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[-_., ]*"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = "|".join(
    (
        r"(?:19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d",
        r"\d\d?(?P<date_separator>[-_.])\d\d?(?P=date_separator)(?:\d\d){1,2}(?!\d)",
        rf"(?:\d{{4}}[-_. ])?(?<![a-z]){_MONTH}[-_. ]*\d\d?(?:,?[-_. ]\d{{4}})?(?!\d)",
        rf"\d\d?[-_. ]*{_MONTH}(?:[-_. ]*(?:19|20)\d\d)?",
        r"\d\d[01]\d[0-3]\d",
    )
)
_TIME = (
    r"(?P<hour>[01]\d|2[0-3]|\d(?=\D))(?P<separator>[-_.:h]?)(?P<minute>[0-5]\d)(?:(?P=separator)|m)(?P<second>[0-5]\d)"
    r"(?P<fraction>(?:[.,]\d+|\d{3}|\d{6})?)(?!\d)(?:[\s_]?(?P<period>[ap])m(?![a-z]))?"
)
CLOCK_PATTERN = re.compile(rf"(?<!\d)(?P<date>(?:{_WEEKDAY})?(?:{_DATE}))[-_., t]*(?:at )?{_TIME}", re.IGNORECASE)
UNDATED_CLOCK_PATTERN = re.compile(rf"(?<!\d)(?<!\d[.,])(?P<date>(?:{_WEEKDAY})?){_TIME}", re.IGNORECASE)
EPOCH_PATTERN = re.compile(r"(?<!\d)(?<!\d[.,])(1\d{9})((?:\d{3}){0,3})(?:[.,](\d+))?(?!\d)")  # in s, ms, µs or ns


class Timestamp(NamedTuple):
    """A time in a file name."""

    seconds: Decimal  # from an arbitrary origin that the files share
    date: str  # empty if the name has none
    remainder: str  # the file name, with "@" in place of the timestamp


def parse_timestamps(paths: list[Path]) -> dict[Path, Timestamp]:
    """Return the timestamp of each of `paths` that has one, or nothing if the names do not vary by time."""
    for pattern in (CLOCK_PATTERN, EPOCH_PATTERN, UNDATED_CLOCK_PATTERN):
        matches = {path: match for path in paths if (match := pattern.search(path.stem))}
        layouts = {re.sub(r"\d", "#", path.name) for path in matches}
        # A counter matches only at some of its values.
        if any(re.sub(r"\d", "#", path.name) in layouts for path in paths if path not in matches):
            continue
        times = [_parse_epoch(match) if pattern is EPOCH_PATTERN else _parse_clock(match) for match in matches.values()]
        if len(set(times)) < 2:
            continue
        if pattern is not EPOCH_PATTERN:
            if _is_counter(list(matches.values()), times):
                continue
            times = _remove_midnight_wrap(times)
        return {
            path: Timestamp(time, match.groupdict().get("date", ""), pattern.sub("@", path.stem, 1) + path.suffix)
            for (path, match), time in zip(matches.items(), times, strict=True)
        }
    return {}


def find_series_break(timestamps: list[Timestamp]) -> int | None:
    """Return the index of the first of the sorted `timestamps` that belongs to a later acquisition, or None."""
    pauses = [later.seconds - earlier.seconds for earlier, later in pairwise(timestamps)]
    max_pause = max(median_low(pauses) * len(timestamps), MIN_SERIES_PAUSE_SECONDS)
    for index, (earlier, later) in enumerate(pairwise(timestamps)):
        passes_midnight = earlier.seconds < SECONDS_PER_DAY <= later.seconds
        if pauses[index] > max_pause or (earlier.date != later.date and not passes_midnight):
            return index + 1
    return None


def _parse_epoch(match: re.Match[str]) -> Decimal:
    return Decimal(f"{match[1]}.{match[2]}{match[3] or 0}")


def _parse_clock(match: re.Match[str]) -> Decimal:
    hour = int(match["hour"])
    if match["period"]:
        hour = hour % 12 + 12 * (match["period"].lower() == "p")
    return 3600 * hour + 60 * int(match["minute"]) + Decimal(f"{match['second']}.{match['fraction'].lstrip('.,')}0")


def _remove_midnight_wrap(times: list[Decimal]) -> list[Decimal]:
    """Start after the longest pause on a 24-hour circle, and add a day to the times that follow midnight."""
    ordered = sorted(times)
    _, start = max((later - earlier, later) for earlier, later in pairwise([ordered[-1] - SECONDS_PER_DAY, *ordered]))
    return [time + SECONDS_PER_DAY * (time < start) for time in times]


def _compute_regularity(numbers: list[Decimal]) -> float:
    increments = Counter(later - earlier for earlier, later in pairwise(sorted(set(numbers))))
    return max(increments.values()) / increments.total()


def _is_counter(matches: list[re.Match[str]], times: list[Decimal]) -> bool:
    """Return whether what matched as times, such as 000012 or 01_02_03, advances more like a decimal counter."""
    if any(match["date"] and (match["separator"] or match["hour"] != "00") for match in matches):
        return False
    digits = [
        Decimal(f"{match['hour']}{match['minute']}{match['second']}.{match['fraction'].lstrip('.,')}0")
        for match in matches
    ]
    if len(set(digits)) < 2:
        return False
    return _compute_regularity(digits) >= max(MIN_COUNTER_REGULARITY, _compute_regularity(times))
