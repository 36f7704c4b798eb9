"""Formats numbers for messages, docks and reports."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

UNPRINTABLE_PATTERN = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
MIN_HALF_WIDTH_STEPS = 3  # an interval's half-width spans 3 to 30 steps of the last digit
MAX_SIGNIFICANT_DIGITS = 5
MAX_DECIMAL_COUNT = 7  # a number that needs more gets an exponent


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun` in the singular or plural, such as "1 lot" or "2 lots"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_value(value: Any) -> str:
    """Format a scalar to four significant digits, a pair as "a to b", or a matrix as one line per row."""
    if np.ndim(value) == 2:
        return "\n".join("  ".join(f"{element:6.3f}" for element in row) for row in value)
    if np.ndim(value) == 1:
        return " to ".join(map(format_value, value))
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def format_estimate(
    value: float, interval: Sequence[float] | None, *, magnitude: float | None = None
) -> tuple[str, str]:
    """Return `value` and its `interval` as text, with the digits that the interval supports.

    The interval is rounded outward. Without one, its text is empty, and `value` is as in `format_value`. With
    `magnitude`, `value` gets the decimals of that number, as a mean gets those of its difference from another.
    """
    if not interval or interval[0] >= interval[1]:
        return format_value(value), format_value(interval) if interval else ""
    low, high = interval
    step = (high - low) / 2 / MIN_HALF_WIDTH_STEPS
    size = abs(value if magnitude is None else magnitude)
    step = max(min(step, size / 10), step / 10)  # one more digit, where the value would have fewer than two
    decimals = -math.floor(math.log10(max(step, abs(value) * 10 ** (1 - MAX_SIGNIFICANT_DIGITS))))
    scale = 10.0**decimals

    def format_steps(step_count: int) -> str:
        if decimals > MAX_DECIMAL_COUNT:
            return f"{step_count / scale:.{len(str(abs(step_count))) - 1}e}"
        return f"{step_count / scale:,.{max(decimals, 0)}f}"

    low_steps, high_steps = math.floor(round(low * scale, 6)), math.ceil(round(high * scale, 6))
    return format_steps(round(value * scale)), f"{format_steps(low_steps)} to {format_steps(high_steps)}"


def count_decimals(value: float, digit_count: int) -> int:
    """Return the decimals that show `digit_count` digits of `value` and, below 1, two of its difference from 1."""
    if not value:
        return 0
    decimal_count = digit_count - 1 - math.floor(math.log10(abs(value)))
    if 0 < value < 1:  # an efficiency of 0.99997 is not 1
        decimal_count = max(decimal_count, min(1 - math.floor(math.log10(1 - value)), MAX_DECIMAL_COUNT))
    return decimal_count


def format_digits(value: float, digit_count: int = 3) -> str:
    """Format `value` with the decimals of `count_decimals`, or with an exponent if those are too many."""
    if (decimal_count := count_decimals(value, digit_count)) > MAX_DECIMAL_COUNT:
        return f"{value:.{digit_count - 1}e}"
    return f"{round(value, decimal_count):,.{max(decimal_count, 0)}f}"


def replace_unprintable(text: str) -> str:
    """Replace control characters other than a line feed, and a file name's undecodable bytes, which XML cannot hold."""
    return UNPRINTABLE_PATTERN.sub("\N{REPLACEMENT CHARACTER}", text)
