"""The sheets of one measurement's workbook."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..core.geometry import UNIT_LABELS
from ..core.measurement import BOUND_PREFIXES, Measurement
from ..core.quantities import CURVE_TITLES, QUANTITIES, format_unit, get_quantity_key
from ..io.workbooks import Sheet
from ..quality.limits import LimitCheck, get_worst_status
from .limit_tables import LIMIT_SHEET_HEADER, create_limit_row
from .metadata import describe_settings

SUMMARY_HEADER = ("Quantity", "Value", "Lower 95 %", "Upper 95 %", "Unit", "Remark", "Key", "Definition")


def _iter_quantity_rows(measurement: Measurement, name: str) -> Iterator[list[Any]]:
    """Yield one row for a scalar, and one per end of a range or component of a tensor."""
    quantity, geometry = QUANTITIES[name], measurement.fibers.geometry
    unit, key = format_unit(name, geometry), get_quantity_key(name, geometry)
    if name not in measurement.values:
        yield [
            quantity.title,
            *[None] * 4,
            f"unknown: {measurement.get_missing_reason(name)}",
            key,
            quantity.definition,
        ]
        return
    remark = BOUND_PREFIXES[name in measurement.lower_bounds, name in measurement.upper_bounds].strip()
    value = np.array(measurement.values[name])
    interval = np.array(measurement.intervals.get(name, np.full((2, *value.shape), None)))
    for index in np.ndindex(value.shape):
        component = (" start", " end")[index[0]] if value.ndim == 1 else " " + "".join("xyz"[axis] for axis in index)
        numbers = [value[index].item(), *interval[:, *index].tolist()]
        yield [(quantity.title + component).strip(), *numbers, unit, remark, key, quantity.definition]


def create_measurement_sheets(measurement: Measurement, title: str, checks: Sequence[LimitCheck]) -> dict[str, Sheet]:
    """Return the sheets by their names. Numbers have the precision of summary.json."""
    summary_rows: list[list[Any]] = [["Field", title], ["Quality", measurement.quality.verdict]]
    summary_rows += [["Limits", get_worst_status(checks)]] if checks else []
    summary_rows += [row for name in QUANTITIES for row in _iter_quantity_rows(measurement, name)]
    notes = [(reason.verdict.value, str(reason)) for reason in measurement.quality.reasons]
    notes += [("edit", edit) for edit in measurement.fibers.provenance.get("edits", ())]
    notes += [(diagnostic.severity.value, str(diagnostic)) for diagnostic in measurement.all_diagnostics]
    bins = [
        (f"{CURVE_TITLES[name]} ({'°' if name == 'rose' else UNIT_LABELS[measurement.unit]})", *row)
        for name, (edges, values) in measurement.curves.items()
        if name in CURVE_TITLES
        for row in np.column_stack([edges[:-1], edges[1:], values]).tolist()
    ]
    fiber_rows = list(zip(*(column.tolist() for column in measurement.table.values()), strict=True))
    populations = measurement.populations
    return {
        "Summary": (SUMMARY_HEADER, summary_rows),
        "Limits": (LIMIT_SHEET_HEADER, list(map(create_limit_row, checks))),
        "Fibers": (list(measurement.table), fiber_rows),
        "Populations": (list(populations[0]) if populations else [], [list(entry.values()) for entry in populations]),
        "Distributions": (("Distribution", "From", "To", "Fraction"), bins),
        "Notes": (("Kind", "Note"), notes),
        "Settings": (("Setting", "Value"), describe_settings(measurement)),
    }
