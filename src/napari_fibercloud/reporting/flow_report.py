"""The content of a flow result's report and workbook."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ..core.diagnostics import DiagnosticCode
from ..core.flow_result import (
    FLOW_DIRECTORY_NAME,
    FLOW_LABELS,
    FLOW_QUANTITIES,
    NOT_REQUESTED_REASON,
    FlowField,
    FlowResult,
    Performance,
)
from ..core.formatting import format_digits
from ..core.schemas import BatchFlowRecord
from ..core.settings import FlowSettings
from ..io.workbooks import Sheet
from ..quality.field_results import FieldResult
from ..quality.limits import LimitCheck
from .document import Block, Document, Heading, Paragraph, Plot, Table
from .files import HTML_FILE_NAME, Report
from .limit_tables import LIMIT_SHEET_HEADER, create_limit_blocks, create_limit_row, describe_limits
from .measurement_report import describe_diagnostics
from .metadata import format_setting

if TYPE_CHECKING:
    from matplotlib.figure import FigureBase

SCOPE_TEXT = (
    "These figures are computed from the structure, and have not been compared with a physical test. The efficiency is "
    "that of mechanical capture alone; an electret charge, which no image shows, can raise it many times."
)
INTERVAL_TEXT = (
    "The generated web's 95 % intervals, in parentheses, cover the scatter between the generated webs and the sampling "
    "of the measured fibers. They leave out errors of tracing and calibration, and any variation with depth."
)
SAMPLE_TEXT = (
    "The imaged slab is only the depth in which fibers were seen. A generated web has the same fibers and solidity at "
    "the stated thickness, and is the one to compare with a test of the whole web."
)
FIELD_TABLE_KEYS = (
    "sample_thickness_um",
    "permeability_m2",
    "pressure_drop_pa",
    "bubble_point_diameter_um",
    "mean_flow_pore_diameter_um",
    "efficiency_300nm",
)
SIDE_VIEW_SIZE_INCHES = (6.8, 2.6)


def draw_efficiency(samples: Mapping[str, Performance], figure: "FigureBase") -> None:
    """Plot the efficiency of each of `samples` against the particle diameter."""
    axes = figure.add_axes((0.17, 0.18, 0.79, 0.78))
    for title, sample in samples.items():
        if sample.efficiency is not None:
            (line,) = axes.semilogx(sample.efficiency[0], 100 * sample.efficiency[1], label=title)
            size_um, minimum = sample.values["most_penetrating_size_um"], sample.values["minimum_efficiency"]
            axes.plot(size_um, 100 * minimum, "o", color=line.get_color())
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="Particle diameter (µm)", ylabel="Captured (%)", ylim=(0, 102))
    axes.legend(fontsize="small")


def draw_through_pores(samples: Mapping[str, Performance], figure: "FigureBase") -> None:
    """Plot the wet over the dry flow of each of `samples` against the diameter of the smallest open pores."""
    axes = figure.add_axes((0.17, 0.18, 0.79, 0.78))
    for title, sample in samples.items():
        if sample.through_pores is not None:
            (line,) = axes.plot(sample.through_pores[0], 100 * sample.through_pores[1], label=title)
            axes.plot(sample.values["mean_flow_pore_diameter_um"], 50, "o", color=line.get_color())
    axes.set(xlabel="Pore diameter (µm)", ylabel="Flow through wider pores (%)", xlim=(0, None), ylim=(0, 102))
    axes.legend(fontsize="small")


def _draw_side_view(field: FlowField, figure: "FigureBase") -> None:
    axes, row = figure.add_axes((0.09, 0.18, 0.89, 0.78)), field.is_solid.shape[1] // 2
    speed = np.ma.masked_array(100 * np.linalg.norm(field.velocity[:, :, row], axis=0), field.is_solid[:, row])
    low = field.origin - field.voxel_size_um / 2
    high = low + np.multiply(field.is_solid.shape, field.voxel_size_um)
    image = axes.imshow(speed, extent=(low[2], high[2], high[0], low[0]), vmin=0)
    axes.set(xlabel="x (µm)", ylabel="z (µm)", facecolor="lightgray")
    figure.colorbar(image, ax=axes, label="Speed (cm/s)")


def create_curve_plots(samples: Mapping[str, Performance]) -> list[Plot]:
    """Return the plots of the curves that any of `samples` has."""
    plots = []
    if any(sample.efficiency is not None for sample in samples.values()):
        caption = "Efficiency, with the most penetrating size"
        plots.append(Plot("efficiency", caption, partial(draw_efficiency, samples)))
    if any(sample.through_pores is not None for sample in samples.values()):
        caption = "Through-pores, with the mean flow pore"
        plots.append(Plot("through_pores", caption, partial(draw_through_pores, samples)))
    return plots


def create_performance_blocks(samples: Mapping[str, Performance]) -> list[Block]:
    """Return a table with one column for each of `samples`, and their curves."""
    rows: list[list[str | Paragraph]] = [
        [
            quantity.title,
            *(
                Paragraph(each.format_quantity(key), "strong" if key in each.values else "quiet")
                for each in samples.values()
            ),
        ]
        for key, quantity in FLOW_QUANTITIES.items()
        if any(sample.unknown.get(key) != NOT_REQUESTED_REASON for sample in samples.values())
    ]
    blocks: list[Block] = [Paragraph(SCOPE_TEXT, "note"), Table(("Quantity", *samples), rows)]
    blocks += [Paragraph(INTERVAL_TEXT, "quiet")] if any(sample.intervals for sample in samples.values()) else []
    return [*blocks, *create_curve_plots(samples)]


def _create_definition_blocks() -> list[Block]:
    rows = [(quantity.title, Paragraph(quantity.definition, "quiet")) for quantity in FLOW_QUANTITIES.values()]
    return [Heading("Definitions of the flow quantities"), Table(("Quantity", "Definition"), rows)]


def _describe_settings(result: FlowResult) -> list[tuple[str, str]]:
    fields = type(result.settings).model_fields
    return [
        (fields[name].title or name.capitalize(), format_setting(value))
        for name, value in result.summary["settings"].items()
        if value is not None and value is not False
    ]


def create_flow_document(result: FlowResult, checks: Sequence[LimitCheck]) -> Document:
    """Return the report of `result`, with the outcome of its limits in `checks`."""
    blocks: list[Block] = [describe_limits(checks)] if checks else []
    if quality := result.quality:
        blocks += [Paragraph(f"Quality of the measurement: {quality.verdict}.", quality.verdict)]
        blocks += [Paragraph(str(reason)) for reason in quality.reasons]
    blocks += [Heading(f"Flow of {result.settings.describe_condition()}")]
    blocks += [] if result.settings.segmented else [Paragraph(SAMPLE_TEXT)]
    blocks += create_performance_blocks(result.samples_by_title)
    if result.field:
        caption = "Speed in the middle row of the solved volume; the solid is gray"
        blocks += [Plot("speed", caption, partial(_draw_side_view, result.field), SIDE_VIEW_SIZE_INCHES)]
    diagnostics = [entry for entry in result.diagnostics if entry.code != DiagnosticCode.FLOW_NOT_VALIDATED]
    blocks += [*create_limit_blocks(checks), *describe_diagnostics(diagnostics), *_create_definition_blocks()]
    blocks += [Heading("Settings"), Table(("Setting", "Value"), _describe_settings(result))]
    return Document(str(result.provenance.get("source", "Fibrous web")), blocks)


def create_performance_sheets(samples: Mapping[str, Performance]) -> dict[str, Sheet]:
    """Return the worksheets of the quantities and the curves of `samples`."""

    def list_curve_rows(curves: Mapping[str, np.ndarray | None]) -> list[list[str | float]]:
        return [[title, *row] for title, curve in curves.items() if curve is not None for row in curve.T.tolist()]

    rows = [
        [
            title,
            quantity.label,
            sample.values.get(key),
            *sample.intervals.get(key, (None, None)),
            sample.unknown.get(key) or sample.get_bound_prefix(key).strip(),
            key,
        ]
        for title, sample in samples.items()
        for key, quantity in FLOW_QUANTITIES.items()
    ]
    return {
        "Flow": (("Sample", "Quantity", "Value", "Lower 95 %", "Upper 95 %", "Remark", "Key"), rows),
        "Efficiency": (
            ("Sample", "Particle diameter (µm)", "Captured fraction"),
            list_curve_rows({title: sample.efficiency for title, sample in samples.items()}),
        ),
        "Through-pores": (
            ("Sample", "Pore diameter (µm)", "Fraction of the flow through wider pores"),
            list_curve_rows({title: sample.through_pores for title, sample in samples.items()}),
        ),
    }


def create_flow_sheets(result: FlowResult, checks: Sequence[LimitCheck]) -> dict[str, Sheet]:
    """Return the worksheets of `result`."""
    notes = [SCOPE_TEXT, *str(result.quality or "").splitlines(), *result.notes]
    return create_performance_sheets(result.samples_by_title) | {
        "Limits": (LIMIT_SHEET_HEADER, [create_limit_row(check) for check in checks]),
        "Notes": (("Note",), [[note] for note in notes]),
        "Settings": (("Setting", "Value"), _describe_settings(result)),
    }


def add_lot_flow(report: Report, fields: Sequence[FieldResult], record: BatchFlowRecord) -> Report:
    """Return a batch's `report` with the flow through each of `fields`, and each lot's generated web."""
    rows: list[list[str | Paragraph]] = [
        [
            Paragraph(field.full_name, link=f"{field.directory}/{FLOW_DIRECTORY_NAME}/{HTML_FILE_NAME}"),
            *(
                "unknown" if field.summary[key] is None else format_digits(field.summary[key])
                for key in FIELD_TABLE_KEYS
            ),
        ]
        for field in fields
        if FIELD_TABLE_KEYS[0] in field.summary
    ]
    blocks = [*report.document.blocks, Heading(f"Flow of {FlowSettings(**record['settings']).describe_condition()}")]
    blocks += [Paragraph(SAMPLE_TEXT)]
    blocks += [Paragraph(f"{name}: {message}", "note") for name, message in record["failures"].items()]
    blocks += [Table(("Imaged slab", *(FLOW_LABELS[key] for key in FIELD_TABLE_KEYS)), rows)]
    records = record["generated_webs"]
    webs = {f"Generated web of {lot}": Performance.from_record(web) for lot, web in records.items()}
    blocks += create_performance_blocks(webs) if webs else [Paragraph(SCOPE_TEXT, "note")]
    blocks += [Paragraph(f"{lot}: {note}") for lot, web in records.items() for note in web["notes"]]
    blocks += _create_definition_blocks()
    sheets = {**report.sheets, **create_performance_sheets(webs)}
    return Report(Document(report.document.title, blocks), sheets, report.overlay)
