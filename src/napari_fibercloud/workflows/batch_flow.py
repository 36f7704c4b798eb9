"""The flow stage of a batch: each field's slab, and one generated web per lot from its pooled fibers.

It starts from the stored center lines, so adding it to a batch, or correcting a field, needs no new reconstruction.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..core.diagnostics import serialize_diagnostics
from ..core.errors import FibercloudError
from ..core.fiber_population import FiberPopulation
from ..core.flow_result import FLOW_DIRECTORY_NAME, FLOW_LABELS, flatten_flow_record
from ..core.jobs import Job, Progress, map_events, run_job
from ..core.quality import parse_quality
from ..core.requests import BatchRequest
from ..core.schemas import BatchFlowRecord
from ..core.settings import GENERATED_WEB_FIELDS, FlowSettings, MeasurementSettings, ReportSettings
from ..io.centerlines import load_centerlines
from ..measurement.web_statistics import measure_fibers
from ..numerics.devices import resolve_device
from ..quality.field_results import FieldResult, group_by_lot
from .executors import run_tasks
from .flow_export import FLOW_FILE_NAME, export_flow
from .measure import CENTERLINES_FILE_NAME, load_summary

OUTDATED_REASON = "a field has changed since the flow was computed; resume the batch"


def _compute_digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def _get_slab_settings(settings: FlowSettings) -> FlowSettings:
    return FlowSettings(**settings.model_dump(exclude=set(GENERATED_WEB_FIELDS)))


def _compute_field_state(field: FieldResult, settings: FlowSettings) -> str:
    return _compute_digest(field.summary, _get_slab_settings(settings).model_dump())


def _load_field_flow(field: FieldResult, settings: FlowSettings, output_directory: Path) -> dict[str, Any] | None:
    """Return the field's flow.json, unless it is for another measurement or other settings."""
    record = load_summary(output_directory / field.directory / FLOW_DIRECTORY_NAME, FLOW_FILE_NAME)
    return record if record and record.get("batch") == _compute_field_state(field, settings) else None


def _load_lot_flows(
    members: Sequence[FieldResult], settings: FlowSettings, output_directory: Path
) -> tuple[list[dict[str, Any]], str]:
    """Return the current flow records of a lot's fields, and the state of the web that they generate."""
    records = [record for field in members if (record := _load_field_flow(field, settings, output_directory))]
    return records, _compute_digest([record["batch"] for record in records], settings.model_dump())


def solve_field(field: FieldResult, settings: FlowSettings, device: str, output_directory: Path) -> str | None:
    """Solve one field's slab in a worker, and write its flow result. Return the error message, or None on success."""
    from .flow import compute_measured_flow

    directory = output_directory / field.directory
    try:
        fibers = load_centerlines(directory / CENTERLINES_FILE_NAME)
        measurement = measure_fibers(fibers, MeasurementSettings(**field.summary["settings"]))
        measurement.quality = parse_quality(field.summary)
        result = run_job(compute_measured_flow(measurement, _get_slab_settings(settings), resolve_device(device)))
        result = replace(result, field=None)  # the velocity of many fields would fill a disk
        state = _compute_field_state(field, settings)
        run_job(
            export_flow(result, directory / FLOW_DIRECTORY_NAME, ReportSettings(), overwrite=True, batch_state=state)
        )
    except FibercloudError as error:
        return str(error)
    return None


def solve_batch_flow(
    fields: Sequence[FieldResult], request: BatchRequest, output_directory: Path, previous_webs: Mapping[str, Any]
) -> Job[BatchFlowRecord]:
    """Solve what the batch lacks, and return the entry `flow` of lots.json. `Progress` counts the solved fields."""
    from .flow import generate_web

    settings, device = request.field.flow or FlowSettings(), request.field.reconstruction.device
    record: BatchFlowRecord = {"settings": settings.model_dump(), "generated_webs": {}, "failures": {}}
    tasks = {
        field.full_name: partial(solve_field, field, settings, device, output_directory)
        for field in fields
        if field.summary and not _load_field_flow(field, settings, output_directory)
    }
    done_count = len(fields) - len(tasks)
    with closing(run_tasks(tasks, request.execution)) as finished_groups:
        for finished in finished_groups:
            record["failures"] |= {name: message for name, message in finished.items() if message}
            done_count += len(finished)
            yield Progress(done_count, len(fields))

    for lot, members in group_by_lot(fields).items() if settings.needs_generated_web else ():
        flows, state = _load_lot_flows(members, settings, output_directory)
        if previous_webs.get(lot, {}).get("batch") == state:
            record["generated_webs"][lot] = previous_webs[lot]
        elif flows:
            population = FiberPopulation.from_records([flow["fibers"] for flow in flows])
            thickness_um = float(np.mean([flow["sample_thickness_um"] for flow in flows]))
            is_unresolved = any("sample_diameter_um" in flow["upper_bounds"] for flow in flows)
            job = generate_web(
                population, settings, request.field.measurement.density, thickness_um, resolve_device(device)
            )
            try:
                web, diagnostics = yield from map_events(job, lambda _: Progress(len(fields), len(fields)))
            except FibercloudError as error:
                record["failures"][lot] = str(error)
                continue
            if is_unresolved:
                web.mark_approximate()
            record["generated_webs"][lot] = {**web.to_record(), **serialize_diagnostics(diagnostics), "batch": state}
    return record


def merge_flow_results(
    fields: Sequence[FieldResult], record: BatchFlowRecord, output_directory: Path
) -> tuple[list[FieldResult], BatchFlowRecord]:
    """Return `fields` with the keys of `FLOW_LABELS` in their summaries, and `record` without its outdated webs."""
    settings, lots, merged_fields = FlowSettings(**record["settings"]), group_by_lot(fields), []
    webs = {
        lot: web
        for lot, web in record["generated_webs"].items()
        if web["batch"] == _load_lot_flows(lots[lot], settings, output_directory)[1]
    }
    for field in fields:
        summary = dict(field.summary)
        if flow := _load_field_flow(field, settings, output_directory):
            reason = record["failures"].get(field.lot, OUTDATED_REASON) if settings.needs_generated_web else None
            flat = flatten_flow_record(flow | {"generated_web": webs.get(field.lot)}, reason)
            summary |= {key: flat[key] for key in FLOW_LABELS}
            summary |= {name: summary[name] | flat[name] for name in ("intervals", "unknown")}
            summary |= {name: summary[name] + flat[name] for name in ("lower_bounds", "upper_bounds")}
        elif summary:
            reason = record["failures"].get(field.full_name, OUTDATED_REASON)
            summary["unknown"] = summary["unknown"] | dict.fromkeys(FLOW_LABELS, reason)
        merged_fields.append(field._replace(summary=summary))
    return merged_fields, {**record, "generated_webs": webs}
