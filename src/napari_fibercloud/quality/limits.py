"""Checks measured values against specification limits."""

import math
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from ..core.flow_result import FLOW_LABELS
from ..core.formatting import format_digits, format_estimate
from ..core.geometry import Geometry
from ..core.quality import Verdict
from ..core.quantities import MICROMETER_GEOMETRY, QUANTITIES, format_unit, get_quantity_key

ARRAY_QUANTITIES = ("slab", "orientation_tensor_xy", "orientation_tensor_xyz")  # a limit applies only to a scalar
PERIODS = {"dominant_direction_deg": 180}  # by key
# Each key of summary.json that can have a limit, with its title and unit.
QUANTITY_LABELS = {
    get_quantity_key(name, geometry): quantity.title + f" ({format_unit(name, geometry)})" * bool(quantity.unit)
    for geometry in (MICROMETER_GEOMETRY, Geometry())
    for name, quantity in QUANTITIES.items()
    if name not in ARRAY_QUANTITIES
}
LIMIT_LABELS = QUANTITY_LABELS | FLOW_LABELS
# A key that ends in one of these is a fraction from 0 to 1.
FRACTION_KEY_SUFFIXES = ("porosity", "solidity", "coverage", "alignment", "_share", "efficiency", "efficiency_300nm")
UNROUNDED_DIGIT_COUNT = 4  # of a value that has no interval
STRADDLING_REASON = "the interval straddles the limit"


class Limit(NamedTuple):
    """The inclusive range of acceptable values. An open end is None."""

    minimum: float | None
    maximum: float | None

    def __str__(self) -> str:
        if self.minimum is None:
            return f"at most {self.maximum:g}"
        return f"at least {self.minimum:g}" if self.maximum is None else f"{self.minimum:g} to {self.maximum:g}"


class LimitStatus(StrEnum):
    """The outcome of a check, from best to worst. Only `PASS` meets the limit."""

    PASS = "pass"
    INCONCLUSIVE = "inconclusive"
    FAIL = "fail"


class LimitCheck(NamedTuple):
    """The outcome of one limit. `str(check)` describes it in one line."""

    key: str
    limit: Limit
    status: LimitStatus
    reason: str = ""  # empty for a plain pass
    value: float | None = None
    interval: tuple[float, float] | None = None

    def format_estimate(self) -> tuple[str, str]:
        """Return the value and the interval as text, each empty if there is none."""
        if self.value is None:
            return "", ""
        if self.interval or isinstance(self.value, int):
            return format_estimate(self.value, self.interval)
        return format_digits(self.value, UNROUNDED_DIGIT_COUNT), ""

    def __str__(self) -> str:
        return self.format_line(self.key)

    def format_line(self, name: str) -> str:
        """Describe the check in one line, in which its quantity is called `name`."""
        value_text, interval_text = self.format_estimate()
        details = [f"measured {value_text}" + f" ({interval_text})" * bool(interval_text)] if value_text else []
        return "; ".join([f"{name}, {self.limit}: {self.status}", *details, *filter(None, [self.reason])])


def check_limits(limits: Mapping[str, Limit], record: Mapping[str, Any]) -> list[LimitCheck]:
    """Check each of `limits` against the value of its key in `record`, which is laid out like summary.json."""
    return [_check_limit(key, limit, record) for key, limit in limits.items()]


def _check_limit(key: str, limit: Limit, record: Mapping[str, Any]) -> LimitCheck:
    """Pass if every value that the result allows is within `limit`, and fail if none is."""
    if (value := record.get(key)) is None:
        reason = record.get("unknown", {}).get(key, "the result has no value in this unit")
        return LimitCheck(key, limit, LimitStatus.INCONCLUSIVE, f"the value is unknown: {reason}")
    minimum = -math.inf if limit.minimum is None else limit.minimum
    maximum = math.inf if limit.maximum is None else limit.maximum
    interval = record.get("intervals", {}).get(key)
    if key in PERIODS and math.isfinite(center := (minimum + maximum) / 2):
        offset = PERIODS[key] * round((center - value) / PERIODS[key])
        value, interval = value + offset, interval and [end + offset for end in interval]
    interval = interval and (interval[0], interval[1])
    low, high = min([value, *(interval or ())]), max([value, *(interval or ())])
    is_lower_bound, is_upper_bound = key in record.get("lower_bounds", ()), key in record.get("upper_bounds", ())
    low, high = -math.inf if is_upper_bound else low, math.inf if is_lower_bound else high

    if record.get("quality") == Verdict.INVALID:
        status, reason = LimitStatus.INCONCLUSIVE, "the measurement is invalid"
    elif minimum <= low and high <= maximum:
        status, reason = LimitStatus.PASS, ""
    elif high < minimum or low > maximum:
        status, reason = LimitStatus.FAIL, "below the minimum" if high < minimum else "above the maximum"
    elif is_lower_bound or is_upper_bound:
        bound_kind = "approximate" if low == -high else "a lower bound" if is_lower_bound else "an upper bound"
        status, reason = LimitStatus.INCONCLUSIVE, f"the value is only {bound_kind}"
    else:
        status, reason = LimitStatus.INCONCLUSIVE, STRADDLING_REASON
    return LimitCheck(key, limit, status, reason, value, interval)


def get_worst_status(checks: Iterable[LimitCheck]) -> LimitStatus:
    """Return the worst status among `checks`; `PASS` if there are none."""
    return max((check.status for check in checks), key=list(LimitStatus).index, default=LimitStatus.PASS)


def are_limits_met(checks: Iterable[LimitCheck]) -> bool:
    """Return whether all of `checks` passed."""
    return get_worst_status(checks) == LimitStatus.PASS


def format_limit_checks(checks: Sequence[LimitCheck], title: str = "Limits") -> list[str]:
    """Return a line with the overall status, and one per check; no lines if there are no checks."""
    return [f"{title}: {get_worst_status(checks)}", *(f"- {check}" for check in checks)] if checks else []


def encode_limit_checks(checks: Iterable[LimitCheck]) -> dict[str, dict[str, Any]]:
    """Return the stored form of `checks`, by key."""
    return {
        key: {"min": limit.minimum, "max": limit.maximum, "status": status.value, "reason": reason}
        for key, limit, status, reason, *_ in checks
    }


def decode_limits(records: Mapping[str, Mapping[str, Any]]) -> dict[str, Limit]:
    """Return the limits in a limits file's tables, or in the output of `encode_limit_checks`."""
    return {key: Limit(record.get("min"), record.get("max")) for key, record in records.items()}
