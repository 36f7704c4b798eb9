"""The .fibercloud project file: a NumPy .npz archive of one JSON record and the arrays that it names.

An edit replaces few arrays, and each distinct one is stored once, so the edit history adds little to the file.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..core.fibers import LINE_COLUMN_COUNT, Fibers
from ..core.micrograph import Micrograph
from ..core.project import ImageReference, ProjectState
from ..core.schemas import ProjectRecord, ProjectRevisionRecord, validate_record
from ..core.section_fits import SECTION_FIT_DTYPE, create_section_fits
from ..core.settings import MeasurementSettings, SelectionSettings, SolidExportSettings
from .atomic import write_atomically
from .centerlines import decode_centerlines, encode_centerlines_record
from .image_references import find_moved_images
from .read_errors import translate_read_errors, validate_format_version
from .valid_area_records import decode_valid_area, encode_valid_area

PROJECT_FORMAT_VERSION = 1
PROJECT_SUFFIX = ".fibercloud"
PROJECT_FILE_NAME = f"project{PROJECT_SUFFIX}"
MAX_STORED_UNDO_COUNT = 100


class ProjectStatus(NamedTuple):
    """What a batch needs to know about the project of a field."""

    is_exported: bool  # whether it is unchanged since the result files beside it were written
    edit_count: int


def is_project(path: Path) -> bool:
    """Return whether `path` has the suffix of a project."""
    return path.suffix.lower() == PROJECT_SUFFIX


def _iter_revisions(fibers: Fibers | None) -> Iterator[Fibers]:
    """Yield `fibers` and its predecessors, newest first."""
    while fibers is not None:
        yield fibers
        fibers = fibers.project.previous


class _IdentityPool:
    """The distinct objects among those that were added, in order."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self._index_by_id: dict[int, int] = {}

    def add_value(self, value: Any) -> int:
        """Return the index of `value` in `values`, appending it if it is new."""
        index = self._index_by_id.setdefault(id(value), len(self.values))
        if index == len(self.values):
            self.values.append(value)
        return index


def save_project(fibers: Fibers, settings: MeasurementSettings, path: Path, *, is_exported: bool) -> None:
    """Write `fibers` with their history. `is_exported` says whether the result files beside `path` describe them."""
    lines, untraced, fits, areas = (_IdentityPool() for _ in range(4))
    revisions: list[ProjectRevisionRecord] = [
        {
            "fibers": [int(fiber_id) for fiber_id in revision.lines],
            "lines": [lines.add_value(line) for line in revision.lines.values()],
            "untraced": untraced.add_value(revision.untraced),
            "section_fits": fits.add_value(revision.section_fits),
            "valid_area": areas.add_value(revision.valid_area) if revision.valid_area else None,
            "edits": list(revision.provenance.get("edits", ())),
            "accepted": sorted(map(int, revision.project.accepted_ids)),
        }
        for revision in islice(_iter_revisions(fibers), MAX_STORED_UNDO_COUNT + 1)
    ]
    common = replace(fibers, untraced=np.empty((0, 3)), section_fits=create_section_fits(), valid_area=None)
    record: ProjectRecord = {
        "format": PROJECT_FORMAT_VERSION,
        "exported": is_exported,
        "settings": settings.model_dump(mode="json", exclude_defaults=True),
        "centerlines": encode_centerlines_record(common),
        "valid_areas": [encode_valid_area(area) for area in areas.values],
        "revisions": revisions,
    }
    arrays = {
        "samples": np.concatenate([np.empty((0, LINE_COLUMN_COUNT)), *lines.values]),
        "sample_counts": np.array([len(line) for line in lines.values], np.int64),
        **{f"untraced_{index}": points for index, points in enumerate(untraced.values)},
        **{f"section_fits_{index}": records for index, records in enumerate(fits.values)},
    }
    if images := fibers.project.images:
        record["images"] = {
            "paths": [image_path.as_posix() for image_path in images.paths],
            "selection": images.selection.model_dump(exclude_defaults=True),
            "digest": images.digest,
        }
    if solids := fibers.project.solids:
        record["solids"] = solids.model_dump(exclude_defaults=True)
    if fibers.micrograph:
        record["micrograph_binning"], arrays["micrograph"] = fibers.micrograph.binning, fibers.micrograph.pixels
    arrays["record"] = np.frombuffer(json.dumps(record).encode(), np.uint8)
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def _read_record(archive: Any, path: Path) -> ProjectRecord:
    parsed_json = json.loads(archive["record"].tobytes())
    validate_format_version(path, parsed_json["format"], PROJECT_FORMAT_VERSION)
    return validate_record(ProjectRecord, parsed_json)


def read_project_status(path: Path) -> ProjectStatus:
    """Read only the record of the project at `path`."""
    with translate_read_errors(path, "a project"), path.open("rb") as file:
        record = _read_record(np.load(file), path)
        return ProjectStatus(record["exported"], len(record["revisions"][0]["edits"]))


def load_project(path: Path) -> Fibers:
    """Read the fibers of a project. `Fibers.project` has its settings, its history and the present image paths."""
    with translate_read_errors(path, "a project"), path.open("rb") as file:
        archive = np.load(file)
        record, arrays = _read_record(archive, path), dict(archive)
        common = decode_centerlines(record["centerlines"], {})
        if "micrograph_binning" in record:
            common = replace(common, micrograph=Micrograph(arrays["micrograph"], record["micrograph_binning"]))
        samples, sample_counts = arrays["samples"].reshape(-1, LINE_COLUMN_COUNT), arrays["sample_counts"]
        if not np.isfinite(samples).all() or sample_counts.sum() != len(samples) or (sample_counts < 2).any():
            raise ValueError("samples must be finite, and have at least two rows for each of sample_counts")
        lines = np.split(samples, sample_counts.cumsum()[:-1])
        areas = [decode_valid_area(area, common.extent) for area in record["valid_areas"]]
        images = None
        if stored := record.get("images"):
            paths, selection = tuple(map(Path, stored["paths"])), SelectionSettings(**stored["selection"])
            images = find_moved_images(ImageReference(paths, selection, stored["digest"]), path)
        settings, fibers = MeasurementSettings(**record["settings"]), None
        solids = SolidExportSettings(**record["solids"]) if "solids" in record else None
        provenance = {key: value for key, value in common.provenance.items() if key != "edits"}
        for revision in reversed(record["revisions"]):
            fibers = replace(
                common,
                lines=dict(zip(revision["fibers"], (lines[index] for index in revision["lines"]), strict=True)),
                untraced=arrays[f"untraced_{revision['untraced']}"],
                section_fits=arrays[f"section_fits_{revision['section_fits']}"].astype(SECTION_FIT_DTYPE, copy=False),
                valid_area=None if revision["valid_area"] is None else areas[revision["valid_area"]],
                provenance=provenance | ({"edits": revision["edits"]} if revision["edits"] else {}),
                project=ProjectState(
                    images, settings, solids, fibers, frozenset(revision["accepted"]) & set(revision["fibers"])
                ),
            )
        if fibers is None:
            raise ValueError("revisions is empty")
        return fibers
