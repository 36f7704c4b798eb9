"""The content of one measurement's report."""

from collections.abc import Iterator, Mapping, Sequence

from ..core.diagnostics import Diagnostic, Severity
from ..core.formatting import format_count
from ..core.measurement import Measurement, QuantityRow
from ..core.quantities import DEPTH_QUANTITIES, QUANTITIES
from ..quality.limits import LimitCheck
from .document import Block, Document, Heading, Paragraph, RasterImage, Table
from .files import Report
from .limit_tables import create_limit_blocks, describe_limits
from .measurement_plots import create_measurement_plots
from .measurement_workbook import create_measurement_sheets
from .metadata import describe_settings
from .overlay import OVERLAY_CAPTION, render_overlay

KEY_QUANTITIES = ("diameter_mean", "diameter_std", "porosity", "thickness", "dominant_direction", "pore_d50")
SINGLE_IMAGE_KEY_QUANTITIES = ("diameter_mean", "diameter_std", "coverage", "dominant_direction", "alignment")
# A quantity belongs to the first group that has a prefix of its name.
QUANTITY_GROUPS = {
    "Fibers": ("diameter", "fiber_thickness", "curvature", "crimp"),
    "Packing": ("coverage", "porosity", "solidity", "slab", "thickness", "basis_weight", "unevenness"),
    "Orientation": ("dominant_direction", "alignment", "machine_to_cross", "orientation", "out_of_plane"),
    "Pores and bonds": ("pore", "crossings", "contacts", "bond"),
    "Totals and completeness": ("",),
}
INTERVAL_TEXT = "Means are weighted by length. The intervals describe this field; to compare samples, use a batch."


def describe_diagnostics(diagnostics: Sequence[Diagnostic]) -> list[Block]:
    """Return the section that lists `diagnostics`, warnings first, if there are any."""
    warnings = [Paragraph(str(entry), "note") for entry in diagnostics if entry.severity == Severity.WARNING]
    others = [Paragraph(str(entry)) for entry in diagnostics if entry.severity != Severity.WARNING]
    return [Heading("Notes"), *warnings, *others] if diagnostics else []


def _format_cells(row: QuantityRow) -> list[str | Paragraph]:
    return [row.title, Paragraph(row.value, "strong" if row.is_known else "quiet"), row.interval]


def _iter_group_blocks(rows: Mapping[str, QuantityRow]) -> Iterator[Block]:
    remaining_rows = dict(rows)
    for title, prefixes in QUANTITY_GROUPS.items():
        group = [remaining_rows.pop(name) for name in list(remaining_rows) if name.startswith(prefixes)]
        yield Heading(title)
        if cells := [[*_format_cells(row), Paragraph(row.definition, "quiet")] for row in group if row.is_known]:
            yield Table(("Quantity", "Value", "95 % interval", "Definition"), cells)
        for reason in dict.fromkeys(row.value for row in group if not row.is_known):
            yield Paragraph(f"{', '.join(row.title for row in group if row.value == reason)}: {reason}.", "quiet")


def create_measurement_report(measurement: Measurement, checks: Sequence[LimitCheck]) -> Report:
    """Return the report of `measurement`, with the outcome of its limits in `checks`."""
    fibers, quality, overlay = measurement.fibers, measurement.quality, render_overlay(measurement)
    title, edits = str(fibers.provenance.get("source", "Fibrous web")), fibers.provenance.get("edits", ())
    rows = {
        name: row
        for name, row in zip(QUANTITIES, measurement.format_rows(), strict=True)
        if not (fibers.is_single_image and name in DEPTH_QUANTITIES)
    }
    key_names = SINGLE_IMAGE_KEY_QUANTITIES if fibers.is_single_image else KEY_QUANTITIES
    blocks: list[Block] = [describe_limits(checks)] if checks else []
    blocks += [Paragraph(f"Quality of the measurement: {quality.verdict}.", quality.verdict)]
    blocks += [Paragraph(str(reason)) for reason in quality.reasons]
    blocks += [Paragraph(f"Corrected by hand, with {format_count(len(edits), 'edit')}.", "note")] if edits else []
    blocks += [Table(("Quantity", "Value", "95 % interval"), [_format_cells(rows[name]) for name in key_names])]
    blocks += [Paragraph(line, "quiet") for line in measurement.format_interval_advice()]
    blocks += [RasterImage(overlay, OVERLAY_CAPTION), *create_limit_blocks(checks)]
    blocks += describe_diagnostics(measurement.all_diagnostics)
    if edits:
        blocks += [Heading("Edits"), Table(("Number", "Edit"), [(str(n), edit) for n, edit in enumerate(edits, 1)])]
    if populations := measurement.format_populations():
        blocks += [Heading("Populations"), *map(Paragraph, populations)]
    if measurement.values:
        blocks += [*_iter_group_blocks(rows), Paragraph(INTERVAL_TEXT, "quiet")]
        blocks += [Heading("Distributions"), *create_measurement_plots(measurement)]
    blocks += [Heading("Calibration and settings"), Table(("Setting", "Value"), describe_settings(measurement))]
    return Report(Document(title, blocks), create_measurement_sheets(measurement, title, checks), overlay)
