"""`Quality`: the verdict on a measurement, with its reasons. The `quality` package assigns it."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from .schemas import QualityReasonRecord


class Verdict(StrEnum):
    """How far a measurement can be trusted, from best to worst."""

    GOOD = "good"
    DOUBTFUL = "doubtful"
    INVALID = "invalid"


class QualityReason(NamedTuple):
    """One failed check. `str(reason)` is its finding followed by its remedy."""

    code: str  # stored in files, so a released one never changes
    verdict: Verdict
    finding: str
    remedy: str  # what to change at the microscope

    def __str__(self) -> str:
        return f"{self.finding} {self.remedy}"

    def to_record(self) -> QualityReasonRecord:
        """Return the entry of `quality_reasons` in summary.json."""
        return {"code": self.code, "verdict": self.verdict.value, "finding": self.finding, "remedy": self.remedy}


@dataclass(frozen=True)
class Quality:
    """The verdict on a measurement. `str(quality)` is the verdict, then one line per reason.

    Attributes
    ----------
    reasons : tuple of QualityReason
        The failed checks, worst first. Each has a stable `code`, a `verdict`, a `finding` and a `remedy`.
    """

    reasons: tuple[QualityReason, ...] = ()

    @property
    def verdict(self) -> Verdict:
        """``"good"``, ``"doubtful"`` or ``"invalid"``: the worst verdict among `reasons`."""
        return max((reason.verdict for reason in self.reasons), key=list(Verdict).index, default=Verdict.GOOD)

    def __str__(self) -> str:
        return "\n".join([f"Quality: {self.verdict}", *(f"- {reason}" for reason in self.reasons)])


def parse_quality(summary: Mapping[str, Any]) -> Quality:
    """Return the quality stored in a summary. One of format 1 has no reasons."""
    return Quality(
        tuple(
            QualityReason(record["code"], Verdict(record["verdict"]), record["finding"], record["remedy"])
            for record in summary.get("quality_reasons", ())
        )
    )
