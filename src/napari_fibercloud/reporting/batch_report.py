"""The content of a batch's report and workbook."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched, groupby
from pathlib import Path

import numpy as np

from ..core.diagnostics import DiagnosticCode, create_diagnostic
from ..core.formatting import format_count, format_estimate
from ..core.measurement import BOUND_PREFIXES
from ..core.quality import Verdict, parse_quality
from ..io.workbooks import Sheet
from ..measurement.lot_comparison import ComparedQuantity, LotComparison, LotDifference
from ..quality.field_results import FieldResult, check_lot_limits, compute_lot_interval, group_by_lot
from ..quality.limits import QUANTITY_LABELS, Limit, LimitStatus, get_worst_status
from .contact_sheet import CONTACT_SHEET_CAPTION, render_contact_sheet
from .document import Block, Document, Heading, Paragraph, RasterImage, Table
from .files import HTML_FILE_NAME, OVERLAY_FILE_NAME, Report
from .limit_tables import LIMIT_RULE_TEXT, LIMIT_SHEET_HEADER, create_limit_row, describe_limits, format_limit_cells
from .measurement_plots import create_lot_plot
from .measurement_report import KEY_QUANTITIES, describe_diagnostics

MAX_LOTS_PER_TABLE = 4  # as columns
LOT_RULE_TEXT = (
    "A lot has the worst result of its fields. Where only their own intervals leave it open, the interval of the lot's "
    "mean decides, and a pass also needs each field's value within the limit."
)
MEAN_TEXT = "Each lot's mean, with its 95 % interval from measurement error and the scatter of two or more fields."
DIFFERENCE_TEXT = "Between identical lots, about one quantity in twenty differs by chance."


def compute_mean_interval(quantity: ComparedQuantity, lot: str) -> tuple[float, float] | None:
    """Return the 95 % interval of the mean of `lot`, within the quantity's range; None for a single field."""
    return compute_lot_interval(quantity.key, quantity.values[lot], quantity.systematic_errors.get(lot, 0))


def format_difference(comparison: LotComparison, difference: LotDifference) -> tuple[str, str, str, str]:
    """Return the reference's mean, the lot's mean, their difference and its interval, rounded to that interval."""
    means = _get_means(comparison, difference)
    reference_text, lot_text = (
        format_estimate(mean, difference.interval, magnitude=difference.difference)[0] for mean in means
    )
    return reference_text, lot_text, *format_estimate(difference.difference, difference.interval)


def _get_means(comparison: LotComparison, difference: LotDifference) -> tuple[float, float]:
    (values,) = (quantity.values for quantity in comparison.quantities if quantity.key == difference.key)
    return float(np.mean(values[difference.reference])), float(np.mean(values[difference.lot]))


def _is_key_quantity(key: str) -> bool:
    return any(key in (name, *(f"{name}_{unit}" for unit in ("um", "px", "slice", "deg"))) for name in KEY_QUANTITIES)


def _format_mean(quantity: ComparedQuantity, lot: str) -> str:
    if lot not in quantity.values:
        return "unknown"
    value, interval = format_estimate(float(np.mean(quantity.values[lot])), compute_mean_interval(quantity, lot))
    return f"{value} ({interval})" if interval else value


def _iter_mean_tables(lots: Sequence[str], quantities: Sequence[ComparedQuantity]) -> Iterator[Block]:
    for columns in batched(lots, MAX_LOTS_PER_TABLE) if quantities else ():
        rows = [[quantity.label, *(_format_mean(quantity, lot) for lot in columns)] for quantity in quantities]
        yield Table(("Mean (95 % interval)", *columns), rows)


def _count_verdicts(fields: Sequence[FieldResult]) -> Paragraph:
    counts = Counter(field.verdict for field in fields)
    text = ", ".join(f"{counts[verdict]} {verdict}" for verdict in (*Verdict, "failed") if counts[verdict])
    worst = [verdict for verdict in Verdict if counts[verdict]][-1:]
    return Paragraph(text, Verdict.INVALID if counts["failed"] else worst[0])


def _iter_difference_blocks(comparison: LotComparison) -> Iterator[Block]:
    for (reference, lot), differences in groupby(comparison.differences, lambda entry: (entry.reference, entry.lot)):
        rows: list[list[str | Paragraph]] = []
        for difference in differences:
            *numbers, interval = format_difference(comparison, difference)
            texts = difference.label, *numbers, interval or "needs two fields a lot", "differs" * difference.differs
            rows.append([Paragraph(text, "strong" if difference.differs else "plain") for text in texts])
        yield Heading(f"{lot} compared with {reference}")
        yield Table(("Quantity", reference, lot, "Difference", "95 % interval", "Result"), rows)
    yield from [Paragraph(DIFFERENCE_TEXT, "quiet")] * bool(comparison.differences)


def _format_field_value(field: FieldResult, key: str) -> str:
    if (value := field.summary.get(key)) is None:
        return "unknown"
    prefix = BOUND_PREFIXES[key in field.summary["lower_bounds"], key in field.summary["upper_bounds"]]
    value_text, interval_text = format_estimate(value, field.summary["intervals"].get(key))
    return prefix + value_text + f"\n({interval_text})" * bool(interval_text)


def _iter_field_blocks(fields: Sequence[FieldResult]) -> Iterator[Block]:
    measured_fields = [field for field in fields if field.summary]
    keys = [
        key
        for key in filter(_is_key_quantity, QUANTITY_LABELS)
        if any(field.summary.get(key) is not None for field in measured_fields)
    ]
    rows: list[list[str | Paragraph]] = [
        [
            Paragraph(field.full_name, link=f"{field.directory}/{HTML_FILE_NAME}"),
            Paragraph(field.verdict + ", edited" * ("edits" in field.summary["provenance"]), field.verdict),
            *(_format_field_value(field, key) for key in keys),
        ]
        for field in measured_fields
    ]
    yield from (Heading("Fields"), Table(("Field", "Quality", *(QUANTITY_LABELS[key] for key in keys)), rows))
    for field in measured_fields:
        if reasons := parse_quality(field.summary).reasons:
            yield Paragraph(f"{field.full_name} is {field.verdict}. {' '.join(map(str, reasons))}", "note")


def _iter_limit_blocks(fields: Sequence[FieldResult], limits: Mapping[str, Limit]) -> Iterator[Block]:
    lot_rows: list[list[str | Paragraph]] = [
        [lot, *format_limit_cells(check)]
        for lot, checks in check_lot_limits(fields, limits).items()
        for check in checks
    ]
    yield Heading("Limits")
    yield Table(("Lot", "Quantity", "Limit", "Mean", "95 % interval", "Result", "Reason"), lot_rows)
    yield Paragraph(f"{LIMIT_RULE_TEXT} {LOT_RULE_TEXT}", "quiet")
    if field_rows := [
        [field.full_name, *format_limit_cells(check)]
        for field in fields
        for check in field.check_limits(limits)
        if check.status != LimitStatus.PASS
    ]:
        yield Table(("Field", "Quantity", "Limit", "Value", "95 % interval", "Result", "Reason"), field_rows)


def _create_comparison_sheets(comparison: LotComparison) -> dict[str, Sheet]:
    means = [
        (
            lot,
            quantity.label,
            np.mean(values),
            *(compute_mean_interval(quantity, lot) or (None, None)),
            len(values),
        )
        for quantity in comparison.quantities
        for lot, values in quantity.values.items()
    ]
    differences = [
        (
            *(entry.label, entry.reference, entry.lot, *_get_means(comparison, entry), entry.difference),
            *(*(entry.interval or (None, None)), "differs" * entry.differs),
        )
        for entry in comparison.differences
    ]
    difference_header = "Quantity", "Reference", "Lot", "Reference mean", "Lot mean", "Difference"
    return {
        "Means": (("Lot", "Quantity", "Mean", "Lower 95 %", "Upper 95 %", "Fields"), means),
        "Differences": ((*difference_header, "Lower 95 %", "Upper 95 %", "Result"), differences),
    }


def create_batch_report(
    comparison: LotComparison,
    fields: Sequence[FieldResult],
    limits: Mapping[str, Limit],
    field_sheet: Sheet,
    output_directory: Path,
) -> Report:
    """Return the report of `fields`, whose overlays are in `output_directory`. `field_sheet` is fields.csv."""
    lots, lot_checks, quantities = group_by_lot(fields), check_lot_limits(fields, limits), comparison.quantities
    overlay = render_contact_sheet(
        [
            (field.full_name, output_directory / field.directory / OVERLAY_FILE_NAME if field.summary else None)
            for field in fields
        ]
    )
    diagnostics = [
        create_diagnostic(DiagnosticCode.FIELD_FAILED, field_name=field.full_name, reason=field.error_message)
        for field in fields
        if field.error_message
    ] + list(comparison.diagnostics)
    lot_header = ("Lot", "Quality of the fields", *["Limits"] * bool(limits))
    lot_rows = [
        [
            Paragraph(lot, "strong"),
            _count_verdicts(members),
            *[describe_limits(lot_checks[lot])] * bool(limits),
        ]
        for lot, members in lots.items()
    ]
    edits = {field.full_name: field.summary["provenance"].get("edits") for field in fields if field.summary}
    edits = {name: entries for name, entries in edits.items() if entries}
    blocks: list[Block] = [Table(lot_header, lot_rows)]
    if edits:
        counts = ", ".join(f"{name} ({format_count(len(entries), 'edit')})" for name, entries in edits.items())
        blocks += [Paragraph(f"Corrected by hand: {counts}.", "note")]
    blocks += _iter_mean_tables(list(lots), [quantity for quantity in quantities if _is_key_quantity(quantity.key)])
    blocks += [RasterImage(overlay, CONTACT_SHEET_CAPTION), *(_iter_limit_blocks(fields, limits) if limits else ())]
    blocks += [*describe_diagnostics(diagnostics), *_iter_difference_blocks(comparison), *_iter_field_blocks(fields)]
    edit_rows = [(name, edit) for name, entries in edits.items() for edit in entries]
    blocks += [Heading("Edits"), Table(("Field", "Edit"), edit_rows)] if edits else []
    if quantities:
        blocks += [Heading("Lots"), *_iter_mean_tables(list(lots), quantities), Paragraph(MEAN_TEXT, "quiet")]
        blocks += [Heading("Each field's value, and each lot's mean")]
        blocks += [create_lot_plot(quantity.key, quantity.label, quantity.values) for quantity in quantities]
        definitions = [(quantity.label, Paragraph(quantity.definition, "quiet")) for quantity in quantities]
        blocks += [Heading("Definitions"), Table(("Quantity", "Definition"), definitions)]

    lot_sheet_rows = [
        [*(cell.text for cell in row), *[get_worst_status(lot_checks[lot])] * bool(limits)]
        for lot, row in zip(lots, lot_rows, strict=True)
    ]
    limit_rows = [
        [lot, "whole lot", *create_limit_row(check)] for lot, checks in lot_checks.items() for check in checks
    ]
    limit_rows += [
        [field.lot, field.name, *create_limit_row(check)] for field in fields for check in field.check_limits(limits)
    ]
    sheets: dict[str, Sheet] = {
        "Lots": ((*lot_header, *["Result"] * bool(limits)), lot_sheet_rows),
        "Limits": (("Lot", "Field", *LIMIT_SHEET_HEADER), limit_rows),
        **_create_comparison_sheets(comparison),
        "Fields": field_sheet,
        "Edits": (("Field", "Edit"), edit_rows),
        "Notes": (("Kind", "Note"), [(diagnostic.severity, str(diagnostic)) for diagnostic in diagnostics]),
    }
    return Report(Document("Comparison of lots", blocks), sheets, overlay)
