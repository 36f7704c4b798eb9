"""`FieldResult`: the outcome of one field of a batch, and the limits of its lot."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from ..core.flow_result import GENERATED_WEB_PREFIX
from ..core.measurement import INTERVAL_QUANTILES
from ..measurement.intervals import NORMAL_QUANTILE
from .limits import (
    FRACTION_KEY_SUFFIXES,
    STRADDLING_REASON,
    Limit,
    LimitCheck,
    LimitStatus,
    check_limits,
    get_worst_status,
)


class FieldResult(NamedTuple):
    """One field of a batch. It has either a `summary` or an `error_message`."""

    lot: str
    name: str
    directory: str  # relative to the batch's output directory
    summary: Mapping[str, Any]  # the content of summary.json; empty if the field failed
    error_message: str | None = None

    @property
    def full_name(self) -> str:
        """The lot and the name, as ``"lot/field"``."""
        return f"{self.lot}/{self.name}"

    @property
    def verdict(self) -> str:
        """The quality verdict, or ``"failed"``."""
        return self.summary.get("quality", "failed")

    def check_limits(self, limits: Mapping[str, Limit]) -> list[LimitCheck]:
        """Check `limits`. Each is inconclusive for a failed field."""
        return check_limits(limits, self.summary or {"unknown": dict.fromkeys(limits, "the field failed")})


def group_by_lot(fields: Sequence[FieldResult]) -> dict[str, list[FieldResult]]:
    """Return the fields of each lot, in the order of `fields`."""
    lots: dict[str, list[FieldResult]] = {}
    for field in fields:
        lots.setdefault(field.lot, []).append(field)
    return lots


def compute_lot_interval(key: str, values: Sequence[float], systematic_error: float) -> tuple[float, float] | None:
    """Return the 95 % interval of the mean of the fields' `values`, within the range of `key`; None for one field."""
    if (count := len(values)) < 2:
        return None
    sampling_margin = stdtrit(count - 1, INTERVAL_QUANTILES[1]) * np.std(values, ddof=1) / np.sqrt(count)
    margin = np.hypot(sampling_margin, NORMAL_QUANTILE * systematic_error)
    low, high = float(np.mean(values) - margin), float(np.mean(values) + margin)
    return low if min(values) < 0 else max(low, 0), min(high, 1) if key.endswith(FRACTION_KEY_SUFFIXES) else high


def _check_lot_limit(key: str, limit: Limit, fields: Sequence[FieldResult]) -> LimitCheck:
    """Return the worst outcome among `fields`, unless their mean decides what their own intervals leave open."""
    checks = [check for field in fields for check in field.check_limits({key: limit})]
    if len(checks) == 1 or key.startswith(GENERATED_WEB_PREFIX):  # a lot's fields share one generated web
        return max(checks, key=lambda check: list(LimitStatus).index(check.status))
    statuses, values = [check.status for check in checks], [check.value for check in checks if check.value is not None]
    status = get_worst_status(checks)
    reason = "fields: " + ", ".join(f"{statuses.count(each)} {each}" for each in LimitStatus if each in statuses)
    if len(values) < len(checks):
        return LimitCheck(key, limit, status, reason)
    mean = float(np.mean(values))
    systematic_error = np.mean([field.summary.get("systematic_errors", {}).get(key, 0) for field in fields])
    interval = compute_lot_interval(key, values, float(systematic_error))
    is_bound = any(key in field.summary.get(f"{side}_bounds", ()) for field in fields for side in ("lower", "upper"))
    # Copies of one field have no scatter, and say no more than that field.
    is_open = {check.reason for check in checks} - {""} == {STRADDLING_REASON} and len(set(values)) == len(values)
    if is_open and not is_bound:
        (mean_check,) = check_limits({key: limit}, {key: mean, "intervals": {key: interval}})
        value_checks = [check for value in values for check in check_limits({key: limit}, {key: value})]
        if mean_check.status != LimitStatus.INCONCLUSIVE and mean_check.status == get_worst_status(value_checks):
            status, reason = mean_check.status, f"by the lot's mean; {reason}"
    return LimitCheck(key, limit, status, reason, mean, interval)


def check_lot_limits(fields: Sequence[FieldResult], limits: Mapping[str, Limit]) -> dict[str, list[LimitCheck]]:
    """Return each lot's checks of `limits`, with the lot's mean and its interval."""
    return {
        lot: [_check_lot_limit(key, limit, members) for key, limit in limits.items()]
        for lot, members in group_by_lot(fields).items()
    }
