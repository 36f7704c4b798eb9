"""Statistical comparison of lots, each a set of measured fields."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, combinations
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from ..core.diagnostics import (
    Diagnostic,
    DiagnosticCode,
    DiagnosticsMixin,
    create_diagnostic,
    has_diagnostic,
    parse_diagnostics,
)
from ..core.fibers import MAX_UNTRACED_FRACTION
from ..core.flow_result import COMPARED_FLOW_KEYS, FLOW_QUANTITIES
from ..core.geometry import Geometry
from ..core.quality import Verdict
from ..core.quantities import MICROMETER_GEOMETRY, QUANTITIES, format_unit, get_quantity_key

BOOTSTRAP_SAMPLE_COUNT = 2000  # estimates the standard error to about 2 %
UPPER_INTERVAL_QUANTILE = 0.975  # two-sided 95 %
MAX_PAIRWISE_LOT_COUNT = 6  # beyond this, each lot is compared with the first only
MIN_SLAB_TO_MEDIAN_RATIO = 0.5  # shallower fields do not limit the common slab
MIN_SLAB_FRACTION = 0.999  # of the common slab that a field must reach; allows for rounding in stored summaries
Summary = Mapping[str, Any]


class ComparedQuantity(NamedTuple):
    """The values of one measured quantity in each field that has it."""

    key: str
    label: str
    definition: str
    values: dict[str, list[float]]  # by lot
    systematic_errors: dict[str, float]  # by lot: the standard error that averaging fields does not reduce

    @property
    def means(self) -> dict[str, float]:
        """The mean value by lot."""
        return {lot: float(np.mean(values)) for lot, values in self.values.items()}


class LotDifference(NamedTuple):
    """The mean of one quantity in `lot` minus its mean in `reference`."""

    key: str
    label: str
    lot: str
    reference: str
    difference: float
    interval: tuple[float, float] | None  # 95 %
    differs: bool


@dataclass(frozen=True)
class LotComparison(DiagnosticsMixin):
    """The quantities and pairwise differences of all lots."""

    field_counts: dict[str, int]
    common_slab_um: float | None  # depth below each field's face over which porosity is compared
    quantities: list[ComparedQuantity]
    differences: list[LotDifference]
    diagnostics: tuple[Diagnostic, ...]


def compute_difference_interval(first: Sequence[float], second: Sequence[float]) -> tuple[float, float] | None:
    """Return the 95 % interval of mean(`first`) - mean(`second`), or None if either has fewer than two values.

    It is the bootstrap standard error times Welch's t; percentile intervals are far too narrow for a few fields.
    """
    if min(len(first), len(second)) < 2:
        return None
    rng = np.random.default_rng(0)
    # Drawing one field fewer makes the variance unbiased.
    variances = (
        np.array(
            [rng.choice(lot, (BOOTSTRAP_SAMPLE_COUNT, len(lot) - 1)).mean(axis=1).var() for lot in (first, second)]
        )
        + 1e-30
    )
    degrees_of_freedom = variances.sum() ** 2 / (variances**2 / [len(first) - 1, len(second) - 1]).sum()
    difference = float(np.mean(first) - np.mean(second))
    half_width = float(stdtrit(degrees_of_freedom, UPPER_INTERVAL_QUANTILE) * np.sqrt(variances.sum()))
    return difference - half_width, difference + half_width


def compute_porosity_to_depth(summary: Summary, depth_um: float | None) -> float | None:
    """Return a field's porosity from its face at the objective to `depth_um`; None if its slab is shallower."""
    if (
        not depth_um
        or not (curve := summary["curves"].get("solid_below_face"))
        or curve["edges"][-1] < MIN_SLAB_FRACTION * depth_um
    ):
        return None
    return 1 - float(np.interp(depth_um, curve["edges"], [0, *curve["values"]])) / depth_um


def _average_systematic_errors(fields: Sequence[Summary], key: str) -> float:
    errors = [error for field in fields if (error := field.get("systematic_errors", {}).get(key))]
    return float(np.mean(errors)) if errors else 0.0


def _lacks_calibration(summary: Summary) -> bool:
    z_step, _, pixel_size = summary["spacing_um"]
    return not (
        pixel_size and (z_step or has_diagnostic(parse_diagnostics(summary), DiagnosticCode.SINGLE_IMAGE_MEASURED))
    )


def _collect_diagnostics(
    fields: Sequence[Summary], depths_um: Sequence[float], common_slab_um: float | None
) -> tuple[Diagnostic, ...]:
    """Report the common slab, and how many of `fields` have each limitation."""
    diagnostics = []

    def count_fields(code: DiagnosticCode, is_affected: Iterable[bool], **values: float) -> None:
        if field_count := sum(is_affected):
            diagnostics.append(create_diagnostic(code, field_count=field_count, total_count=len(fields), **values))

    if common_slab_um:
        diagnostics.append(create_diagnostic(DiagnosticCode.COMMON_SLAB, slab_depth_um=common_slab_um))
        count_fields(DiagnosticCode.FIELDS_TOO_SHALLOW, (depth < common_slab_um for depth in depths_um))
    count_fields(
        DiagnosticCode.FIELDS_UNTRACED_FRACTION_HIGH,
        ((summary["untraced_share"] or 0) > MAX_UNTRACED_FRACTION for summary in fields),
        max_untraced_fraction=MAX_UNTRACED_FRACTION,
    )
    count_fields(
        DiagnosticCode.FIELDS_Z_STEP_TOO_COARSE,
        (has_diagnostic(parse_diagnostics(summary), DiagnosticCode.Z_STEP_TOO_COARSE) for summary in fields),
    )
    count_fields(DiagnosticCode.FIELDS_UNCALIBRATED, map(_lacks_calibration, fields))
    count_fields(DiagnosticCode.FIELDS_EMPTY, (not summary["fiber_count"] for summary in fields))
    verdicts = [summary.get("quality") for summary in fields if summary["fiber_count"]]
    count_fields(DiagnosticCode.FIELDS_INVALID, (verdict == Verdict.INVALID for verdict in verdicts))
    count_fields(DiagnosticCode.FIELDS_DOUBTFUL, (verdict == Verdict.DOUBTFUL for verdict in verdicts))
    return tuple(diagnostics)


def compare_lots(lots: Mapping[str, Sequence[Summary]]) -> LotComparison:
    """Compare each quantity between `lots`, without their invalid fields.

    Porosity is compared over the deepest slab common to the fields.
    """
    valid_lots = {
        lot: [summary for summary in members if summary.get("quality") != Verdict.INVALID]
        for lot, members in lots.items()
    }
    fields = [summary for members in valid_lots.values() for summary in members]
    depths = [np.ptp(summary["slab_um"]).item() for summary in fields if summary["porosity"] is not None]
    common_slab_um = min(
        (depth for depth in depths if depth >= MIN_SLAB_TO_MEDIAN_RATIO * np.median(depths)), default=None
    )
    diagnostics = _collect_diagnostics(list(chain(*lots.values())), depths, common_slab_um)
    is_calibrated = any(summary["spacing_um"][2] for summary in fields)

    quantities, geometry = [], MICROMETER_GEOMETRY if is_calibrated else Geometry()
    for name, quantity in QUANTITIES.items():
        key, unit = get_quantity_key(name, geometry), format_unit(name, geometry)
        optional_values = {
            lot: [
                compute_porosity_to_depth(summary, common_slab_um) if name == "porosity" else summary.get(key)
                for summary in members
            ]
            for lot, members in valid_lots.items()
        }
        values = {
            lot: valid_values
            for lot, lot_values in optional_values.items()
            if (valid_values := [value for value in lot_values if value is not None])
        }
        if quantity.is_compared and any(map(any, values.values())):
            sides = [
                side for side in ("lower", "upper") if any(key in field.get(f"{side}_bounds", ()) for field in fields)
            ]
            label = quantity.title + f" ({unit})" * bool(unit) + "".join(f", {side} bound" for side in sides)
            errors = {lot: _average_systematic_errors(valid_lots[lot], key) for lot in values}
            quantities.append(ComparedQuantity(key, label, quantity.definition, values, errors))
    for key in COMPARED_FLOW_KEYS:
        values = {
            lot: [summary[key] for summary in members if summary.get(key) is not None]
            for lot, members in valid_lots.items()
        }
        if values := {lot: lot_values for lot, lot_values in values.items() if lot_values}:
            quantities.append(
                ComparedQuantity(key, FLOW_QUANTITIES[key].label, FLOW_QUANTITIES[key].definition, values, {})
            )

    pairs = list(combinations(lots, 2))[: None if len(lots) <= MAX_PAIRWISE_LOT_COUNT else len(lots) - 1]
    differences = []
    for reference, lot in pairs:
        for compared in quantities:
            if lot in compared.values and reference in compared.values:
                interval = compute_difference_interval(compared.values[lot], compared.values[reference])
                differs = bool(interval and not interval[0] <= 0 <= interval[1])
                differences.append(
                    LotDifference(
                        compared.key,
                        compared.label,
                        lot,
                        reference,
                        compared.means[lot] - compared.means[reference],
                        interval,
                        differs,
                    )
                )
    return LotComparison(
        {lot: len(members) for lot, members in lots.items()}, common_slab_um, quantities, differences, diagnostics
    )
