"""A batch's result, and its files: the table of fields, the lot comparison and the report."""

import fnmatch
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.diagnostics import serialize_diagnostics
from ..core.errors import FibercloudError
from ..core.flow_result import FLOW_LABELS, Performance
from ..core.formatting import format_count
from ..core.jobs import run_job
from ..core.quality import parse_quality
from ..core.quantities import QUANTITIES
from ..core.schemas import BatchFlowRecord, DifferenceRecord, LotsRecord, validate_record
from ..core.settings import ReportSettings
from ..io.atomic import translate_write_errors, validate_output_directory, validate_output_path
from ..io.batch_inputs import FIELDS_DIRECTORY_NAME
from ..io.projects import PROJECT_FILE_NAME
from ..io.read_errors import translate_read_errors, validate_format_version
from ..io.tables import save_json, save_table
from ..io.workbooks import Sheet
from ..measurement.lot_comparison import LotComparison, LotDifference, compare_lots, compute_porosity_to_depth
from ..quality.field_results import FieldResult, check_lot_limits, group_by_lot
from ..quality.limits import (
    Limit,
    LimitCheck,
    are_limits_met,
    decode_limits,
    encode_limit_checks,
    format_limit_checks,
    get_worst_status,
)
from ..reporting import files
from ..reporting.batch_report import create_batch_report, format_difference
from ..reporting.flow_report import add_lot_flow
from .batch_corrections import export_corrected_fields, list_corrected_directories
from .batch_directory import lock_output_directory
from .batch_flow import merge_flow_results
from .measure import SUMMARY_FILE_NAME, load_summary

FORMAT_VERSION = 2  # adds `results`, `limits`, `limits_met` and `reports`
TABLE_FILE_NAME, LOTS_FILE_NAME = "fields.csv", "lots.json"
# They follow the numeric columns.
TRAILING_COLUMNS = ("results", "lower_bounds", "upper_bounds", "quality_reasons", "limits_not_met", "notes", "fault")


@dataclass(frozen=True)
class BatchResult:
    """A finished batch. `str(result)` describes it.

    Attributes
    ----------
    comparison : LotComparison
        The means of each lot, and the differences between lots.
    fields : list of FieldResult
        Each field's `lot`, `name`, `directory`, and its `summary` or `error_message`.
    limits : Mapping[str, Limit]
        The `minimum` and `maximum` of each key in the limits file.
    reused_count : int
        The number of fields whose result came from an earlier run.
    flow : dict or None
        The flow `settings`, each lot's entry of `generated_webs`, and the `failures` of that stage.
    """

    comparison: LotComparison
    fields: list[FieldResult]
    limits: Mapping[str, Limit]
    reused_count: int
    flow: BatchFlowRecord | None = None

    @property
    def field_count(self) -> int:
        """The number of fields, including failed ones."""
        return len(self.fields)

    @property
    def failures(self) -> dict[str, str]:
        """The error message of each failed field, by ``"lot/field"``."""
        failures = {field.full_name: field.error_message for field in self.fields if field.error_message}
        return failures | (self.flow["failures"] if self.flow else {})

    @property
    def limit_checks(self) -> dict[str, list[LimitCheck]]:
        """Each lot's outcome of each limit, with its mean."""
        return check_lot_limits(self.fields, self.limits) if self.limits else {}

    @property
    def limits_met(self) -> bool:
        """Whether every lot passed every limit."""
        return all(map(are_limits_met, self.limit_checks.values()))

    def to_summary(self) -> dict[str, Any]:
        """Return the content of lots.json, without the list of report files."""
        comparison, diagnostics = self.comparison, serialize_diagnostics(self.comparison.diagnostics)
        record: LotsRecord = {
            "format": FORMAT_VERSION,
            "fields": comparison.field_counts,
            "common_slab_um": comparison.common_slab_um,
            "means": {quantity.key: quantity.means for quantity in comparison.quantities},
            "differences": [encode_difference(difference) for difference in comparison.differences],
            "failures": self.failures,
            "notes": diagnostics["notes"],
            "diagnostics": diagnostics["diagnostics"],
            "results": [
                {"lot": field.lot, "field": field.name, "directory": field.directory, "error": field.error_message}
                for field in self.fields
            ],
            "limits": {lot: encode_limit_checks(checks) for lot, checks in self.limit_checks.items()},
            "limits_met": self.limits_met if self.limits else None,
        }
        return dict(record) | ({"flow": self.flow} if self.flow else {})

    def format_field_count(self) -> str:
        """Return one sentence on how many fields and lots were measured."""
        measured_lots = [field.lot for field in self.fields if field.summary]
        reused = f", {self.reused_count} of them earlier" if self.reused_count else ""
        field_count, lot_count = format_count(len(measured_lots), "field"), format_count(len({*measured_lots}), "lot")
        return f"Measured {field_count} in {lot_count}{reused}."

    def format_findings(self) -> list[str]:
        """Return each difference between lots, each generated web and each note."""
        lines = [
            "{} differs between {} and {}: {} and {}, a difference of {} ({}).".format(
                difference.label, difference.reference, difference.lot, *format_difference(self.comparison, difference)
            )
            for difference in self.comparison.differences
            if difference.differs
        ]
        webs = self.flow["generated_webs"] if self.flow else {}
        lines += [f"Generated web of {lot}:\n{Performance.from_record(web)}" for lot, web in webs.items()]
        return [*lines, *self.comparison.notes]

    def __str__(self) -> str:
        lines = [self.format_field_count(), *self.format_findings()]
        for lot, checks in self.limit_checks.items():
            lines += format_limit_checks(checks, f"Limits of {lot}")
        return "\n".join(lines)

    @property
    def failure_message(self) -> str:
        """One line that names each failed field and its error."""
        reasons = " ".join(f"{name}: {message}" for name, message in self.failures.items())
        return f"{len(self.failures)} of {self.field_count} fields failed. {reasons}"


def encode_difference(difference: LotDifference) -> DifferenceRecord:
    """Convert `difference` to its entry in lots.json."""
    return {
        "key": difference.key,
        "label": difference.label,
        "lot": difference.lot,
        "reference": difference.reference,
        "difference": difference.difference,
        "interval": difference.interval,
        "differs": difference.differs,
    }


def load_field_result(
    output_directory: Path, lot: str, name: str, relative_directory: str, error_message: str | None
) -> FieldResult:
    """Return a field with its stored summary or, if it has none, with an error message."""
    if not error_message and (summary := load_summary(output_directory / relative_directory)):
        return FieldResult(lot, name, relative_directory, summary)
    error_message = error_message or f"Its result is missing from {output_directory}."
    return FieldResult(lot, name, relative_directory, {}, error_message)


def _load_report_names(output_directory: Path) -> list[str]:
    """Return the names of the report files that the previous batch wrote. Any other file is the user's."""
    return (load_summary(output_directory, LOTS_FILE_NAME) or {}).get("reports", [])


def validate_batch_directory(output_directory: Path, settings: ReportSettings, *, overwrite: bool) -> None:
    """Raise `FibercloudError` unless a batch can write its files. A resumed batch may replace its own."""
    validate_output_directory(output_directory)
    if not output_directory.is_dir():
        return
    own_names = [TABLE_FILE_NAME, LOTS_FILE_NAME, files.HTML_FILE_NAME]
    is_resumed = (output_directory / FIELDS_DIRECTORY_NAME).is_dir()
    replaceable_names = [*own_names, *_load_report_names(output_directory)] if is_resumed else []
    for name in [*own_names, *files.REPORT_FILE_NAMES, *files.find_optional_file_names(output_directory, settings)]:
        validate_output_path(output_directory / name, overwrite=overwrite or name in replaceable_names)


def _compare_fields(
    fields: list[FieldResult],
    limits: Mapping[str, Limit],
    output_directory: Path,
    reused_count: int,
    flow: BatchFlowRecord | None,
) -> BatchResult:
    if flow:
        fields, flow = merge_flow_results(fields, flow, output_directory)
    lots = group_by_lot([field for field in fields if field.summary])
    comparison = compare_lots({lot: [field.summary for field in members] for lot, members in lots.items()})
    return BatchResult(comparison, fields, limits, reused_count, flow)


def compare_and_save(
    fields: list[FieldResult],
    limits: Mapping[str, Limit],
    settings: ReportSettings,
    output_directory: Path,
    reused_count: int,
    flow: BatchFlowRecord | None,
) -> BatchResult:
    """Compare the lots of `fields`, check `limits`, and write the batch's own files."""
    result = _compare_fields(fields, limits, output_directory, reused_count, flow)
    comparison, fields, flow = result.comparison, result.fields, result.flow
    field_sheet = _create_field_sheet(fields, limits, comparison.common_slab_um)
    report = create_batch_report(comparison, fields, limits, field_sheet, output_directory)
    report = add_lot_flow(report, fields, flow) if flow else report
    report_names = [*files.REPORT_FILE_NAMES, *files.list_optional_file_names(report, settings)]
    with translate_write_errors(output_directory):
        files.remove_stale_files(output_directory, _load_report_names(output_directory), report_names)
    save_table(*field_sheet, output_directory / TABLE_FILE_NAME, has_user_text=True)
    save_json(result.to_summary() | {"reports": report_names}, output_directory / LOTS_FILE_NAME)
    files.save_report(report, settings, output_directory.joinpath)
    return result


def _load_lots_record(output_directory: Path) -> LotsRecord:
    path = output_directory / LOTS_FILE_NAME
    with translate_read_errors(path, "a batch's summary"):
        parsed_json = json.loads(path.read_bytes())
        validate_format_version(path, parsed_json["format"], FORMAT_VERSION)
        if "results" not in parsed_json:
            raise FibercloudError(
                f"{path} does not list its fields, as it is from an earlier release; resume the batch."
            )
        return validate_record(LotsRecord, parsed_json)


def _load_fields_and_limits(
    record: LotsRecord, output_directory: Path
) -> tuple[list[FieldResult], Mapping[str, Limit]]:
    fields = [
        load_field_result(output_directory, entry["lot"], entry["field"], entry["directory"], entry["error"])
        for entry in record["results"]
    ]
    return fields, decode_limits(next(iter(record["limits"].values()), {}))


def find_batch_directory(project_path: Path) -> Path | None:
    """Return the output directory of the batch that `project_path` is a field of, if it is one."""
    if project_path.match(f"{FIELDS_DIRECTORY_NAME}/*/{PROJECT_FILE_NAME}"):
        return project_path.parents[2] if (project_path.parents[2] / LOTS_FILE_NAME).is_file() else None
    return None


def find_field_name(project_path: Path) -> str | None:
    """Return the lot and the name, as ``"lot/field"``, of the batch's field that `project_path` belongs to."""
    if output_directory := find_batch_directory(project_path):
        for entry in (load_summary(output_directory, LOTS_FILE_NAME) or {}).get("results", ()):
            if output_directory / entry["directory"] == project_path.parent:
                return f"{entry['lot']}/{entry['field']}"
    return None


def open_batch_result(output_directory: Path) -> BatchResult:
    """Return the result of a finished batch. If a field has been corrected since, rewrite the batch's files first."""
    record = _load_lots_record(output_directory)
    fields, limits = _load_fields_and_limits(record, output_directory)
    lots_time = (output_directory / LOTS_FILE_NAME).stat().st_mtime_ns
    summary_paths = (output_directory / field.directory / SUMMARY_FILE_NAME for field in fields if field.summary)
    if list_corrected_directories(output_directory) or any(
        path.stat().st_mtime_ns > lots_time for path in summary_paths
    ):
        return rewrite_batch_reports(output_directory)
    return _compare_fields(fields, limits, output_directory, reused_count=0, flow=record.get("flow"))


def rewrite_batch_reports(output_directory: Path) -> BatchResult:
    """Export the corrected fields, and compare the lots again, with the batch's limits and report formats."""
    record = _load_lots_record(output_directory)
    report_names = record.get("reports", [])
    settings = ReportSettings(
        pdf=files.PDF_FILE_NAME in report_names, svg=bool(fnmatch.filter(report_names, files.PLOT_FILE_PATTERN))
    )
    with lock_output_directory(output_directory):
        validate_batch_directory(output_directory, settings, overwrite=False)
        run_job(export_corrected_fields(output_directory))
        fields, limits = _load_fields_and_limits(record, output_directory)
        return compare_and_save(fields, limits, settings, output_directory, reused_count=0, flow=record.get("flow"))


def _create_field_sheet(
    fields: Sequence[FieldResult], limits: Mapping[str, Limit], common_slab_um: float | None
) -> Sheet:
    """Return the header and the rows of fields.csv."""
    rows = [
        {"lot": field.lot, "field": field.name, "quality": field.summary.get("quality")}
        | (_build_limit_columns(field.check_limits(limits)) if limits else {})
        | (_build_result_columns(field, common_slab_um) if field.summary else {})
        | {"fault": field.error_message}
        for field in fields
    ]
    header = sorted(dict.fromkeys(key for row in rows for key in row), key=lambda key: key in TRAILING_COLUMNS)
    return header, [[row.get(key) for key in header] for row in rows]


def _build_limit_columns(checks: Sequence[LimitCheck]) -> dict[str, Any]:
    unmet_keys = [check.key for check in checks if not are_limits_met([check])]
    return {"limits": get_worst_status(checks), "limits_not_met": " ".join(unmet_keys)}


def _build_result_columns(field: FieldResult, common_slab_um: float | None) -> dict[str, Any]:
    summary = field.summary
    quantities = {
        key: value
        for key, value in summary.items()
        if key.startswith((*QUANTITIES, *FLOW_LABELS)) and isinstance(value, int | float)
    }
    return quantities | {
        "porosity_common_slab": compute_porosity_to_depth(summary, common_slab_um),
        "results": field.directory,
        "lower_bounds": " ".join(summary["lower_bounds"]),
        "upper_bounds": " ".join(summary.get("upper_bounds", ())),
        "quality_reasons": " ".join(map(str, parse_quality(summary).reasons)),
        "notes": " ".join(summary["notes"]),
    }
