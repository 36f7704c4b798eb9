"""Record types of the stored file formats and of JSON output.

The keys are released and must not change. They are string literals, so renaming a Python identifier cannot alter
them. Each format's module converts between its record and its in-memory type, one key at a time.
A `dict[str, Any]` of settings is keyed by settings fields, which are public names too.
"""

# ruff: noqa: UP013 - the class syntax would turn the keys into identifiers

from functools import cache
from typing import Annotated, Any, Literal, NotRequired, TypedDict, cast

from pydantic import ConfigDict, Field, PositiveInt, TypeAdapter, with_config

GeometryRecord = TypedDict(
    "GeometryRecord",
    {"z_step": float | None, "pixel_size": tuple[float, float] | None, "flipped": bool},
    total=False,
)
ViewGeometryRecord = TypedDict(
    "ViewGeometryRecord",
    {
        "near_shift": float,
        "shift_step": float,
        "center": tuple[float, float],
        "pitch": float | None,
        "focal_pixels": float | None,
        "zero_shift_depth": float | None,
        "pixels_per_lens": int | None,
        "footprint": int,
    },
    total=False,
)

# One `Diagnostic`. The types are wide, because a later release may add codes, severities and fields.
DiagnosticRecord = TypedDict("DiagnosticRecord", {"code": str, "severity": str, "fields": dict[str, Any]})
# `notes[i]` is the message of `diagnostics[i]`. Releases up to 0.3.0 write only `notes`, and ignore `diagnostics`
# when they read, so adding it changed no format version.
DiagnosticsRecord = TypedDict("DiagnosticsRecord", {"notes": list[str], "diagnostics": list[DiagnosticRecord]})

# `masks` holds each distinct mask in row-major order, as the lengths of its alternately excluded and valid runs:
# little-endian uint32, compressed with zlib, in base64. `slices` holds each slice's index into `masks`.
ValidAreaRecord = TypedDict(
    "ValidAreaRecord",
    {"shape": tuple[PositiveInt, PositiveInt], "masks": list[str], "slices": list[int]},
)

# The header comment of a PLY cloud and the field data of a VTU cloud.
CloudRecord = TypedDict(
    "CloudRecord",
    {
        "format": int,
        "geometry": NotRequired[GeometryRecord],  # z-stacks only
        "view_geometry": NotRequired[ViewGeometryRecord],  # view arrays only
        "units": NotRequired[tuple[str, str, str]],
        "extent": NotRequired[tuple[int, int, int] | None],
        "valid_area": NotRequired[ValidAreaRecord],  # since format 3
        "section_fits": NotRequired[dict[str, list[float]]],  # by field name; older releases ignore it
        "threshold": NotRequired[float],
        "provenance": NotRequired[dict[str, Any]],
        "notes": NotRequired[list[str]],
        "diagnostics": NotRequired[list[DiagnosticRecord]],
    },
)

# The field data of centerlines.vtu.
CenterlinesRecord = TypedDict(
    "CenterlinesRecord",
    {
        "centerlines_format": int,
        "units": tuple[str, str, str],
        "geometry": GeometryRecord,
        "extent": tuple[int, int, int] | None,
        "valid_area": NotRequired[ValidAreaRecord],  # since format 2
        "section_fits": NotRequired[dict[str, list[float]]],  # by field name; older releases ignore it
        "bonds": list[tuple[list[list[float]], float]],  # outline vertices (row, column), slice
        "notes": list[str],
        "diagnostics": NotRequired[list[DiagnosticRecord]],
        "provenance": dict[str, Any],
        "untraced": list[list[float]],  # slice, row, column
    },
)

# The `record` array of a .fibercloud project, in UTF-8. A revision is the fibers after one edit; the newest is first.
ProjectRevisionRecord = TypedDict(
    "ProjectRevisionRecord",
    {
        "fibers": list[int],  # IDs
        "lines": list[int],  # of each fiber; indexes the array `sample_counts`, which splits the array `samples`
        "untraced": int,  # names the array `untraced_N`
        "section_fits": int,  # names the array `section_fits_N`
        "valid_area": int | None,  # indexes `valid_areas`
        "edits": list[str],
        "accepted": list[int],  # IDs
    },
)
ImageReferenceRecord = TypedDict(
    "ImageReferenceRecord", {"paths": list[str], "selection": dict[str, Any], "digest": str}
)
ProjectRecord = TypedDict(
    "ProjectRecord",
    {
        "format": int,
        "exported": bool,
        "settings": dict[str, Any],
        "solids": NotRequired[dict[str, Any]],
        "images": NotRequired[ImageReferenceRecord],
        "micrograph_binning": NotRequired[PositiveInt],  # of the array `micrograph`
        "centerlines": CenterlinesRecord,  # what all revisions share
        "valid_areas": list[ValidAreaRecord],
        "revisions": list[ProjectRevisionRecord],
    },
)

# A missing key has the value of the Table 1 architecture. An unknown key is an error.
ArchitectureRecord = TypedDict(
    "ArchitectureRecord",
    {
        "widths": tuple[int, ...],
        "gate_width": int,
        "output_widths": tuple[int, int],
        "side_kernel": Literal[1, 3],
        "fold": Literal[1, 2, 4],
        "group": int,
        "context": int,
        "slice_width": int,
        "shortcut": bool,
        "light": bool,
        "point_width": int,  # since format 3
    },
    total=False,
)
with_config(ConfigDict(extra="forbid"))(ArchitectureRecord)

# The `fibercloud_model` metadata of a .safetensors file.
ModelRecord = TypedDict(
    "ModelRecord",
    {
        "architecture": ArchitectureRecord,
        "normalization": str,
        "threshold": Annotated[float, Field(ge=0, le=1)],
        "origin": str,
        # Since format 2. CPU inference reads only the graph, and would not detect corruption of the other tensors.
        "checksum": NotRequired[str | None],
    },
)

# The `fibercloud_ensemble` metadata of a .safetensors file.
EnsembleRecord = TypedDict(
    "EnsembleRecord",
    {
        "view_size": tuple[int, int],
        "input_size": tuple[int, int],
        "binning": int,
        "units": tuple[int, ...],
        "members": int,
        "otsu": Literal["off", "bright", "dark"],
        "targets": str,
        "origin": str,
    },
)

# The `facts` metadata of a checkpoint. A row of `curve` is step, training loss, validation loss.
CheckpointRecord = TypedDict("CheckpointRecord", {"step": int, "curve": list[tuple[int, float, float]]})

# dataset.json.
DatasetRecord = TypedDict("DatasetRecord", {"format": int})

# item.json. The item's name is the name of its directory.
ItemRecord = TypedDict(
    "ItemRecord",
    {
        "format": int,
        "source": str,
        "stack": str,
        "slice": int,
        "shape": tuple[int, int],
        "geometry": GeometryRecord,
        "center": float,
        "gain": float,
        "bins": tuple[int, int, int],
        "added": str,
        "region": NotRequired[tuple[int, int, int, int] | None],
    },
)

# The `fibercloud` text chunk of an annotation PNG.
AnnotationRecord = TypedDict(
    "AnnotationRecord",
    {
        "format": int,
        "observer": str,
        "status": NotRequired[Literal["open", "done", "skipped"]],
        "saved": NotRequired[str],
        "from_proposal": NotRequired[bool],
        "saw_others": NotRequired[bool],
    },
)

# A preset file, with either `calibration` or `rig`.
PresetRecord = TypedDict(
    "PresetRecord",
    {"format": int, "name": str, "calibration": NotRequired[dict[str, Any]], "rig": NotRequired[dict[str, Any]]},
)

# recent.json. Unknown keys are preserved, because releases share this file.
RecentRecord = TypedDict(
    "RecentRecord",
    {
        "format": int,
        "observer": str,
        "dataset": str,
        "models": list[str],
        "project": str,
        "batch": str,
        "batch_form": dict[str, Any],
    },
    total=False,
)
with_config(ConfigDict(extra="allow"))(RecentRecord)

# The arrays of a truth .npz file.
TruthRecord = TypedDict("TruthRecord", {"edges": Any, "axes": Any, "spacing_um": Any, "format": int})

QualityReasonRecord = TypedDict("QualityReasonRecord", {"code": str, "verdict": str, "finding": str, "remedy": str})

# The fixed keys of summary.json. It also has `format`, one key per measured quantity, `limits`,
# `limits_met`, `reports`, `solids`, and possibly `batch`.
SummaryRecord = TypedDict(
    "SummaryRecord",
    {
        "quality": str,  # since format 2, like the next two keys
        "quality_reasons": list[QualityReasonRecord],
        "populations": list[dict[str, Any]],
        "intervals": dict[str, Any],
        "fields_to_halve": dict[str, int | None],  # since format 2
        "systematic_errors": dict[str, float],  # since format 2
        "lower_bounds": list[str],
        "upper_bounds": list[str],
        "unknown": dict[str, str],
        "objective_faces": str | None,
        "curves": dict[str, dict[str, list[float]]],
        "spacing_um": list[float | None],
        "settings": dict[str, Any],
        "provenance": dict[str, Any],
        "notes": list[str],
        "diagnostics": list[DiagnosticRecord],
    },
)

# The `batch` entry of summary.json. A resumed batch skips each field whose entry is unchanged.
BatchStateRecord = TypedDict(
    "BatchStateRecord",
    {
        "recipe": str,  # digest of the settings and the model
        "results_version": str,  # absent in release 0.3.0
        "files": str,  # digest of the input files; in release 0.3.0, their total size and latest modification time
        "channel": int | None,
        "time": int,
        "position": int,
        "time_as_z": bool,
    },
)

DifferenceRecord = TypedDict(
    "DifferenceRecord",
    {
        "key": str,
        "label": str,
        "lot": str,
        "reference": str,
        "difference": float,
        "interval": tuple[float, float] | None,
        "differs": bool,
    },
)

FieldResultRecord = TypedDict("FieldResultRecord", {"lot": str, "field": str, "directory": str, "error": str | None})

# `generated_webs` has each lot's `generated_web` of flow.json, and `failures` a message by "lot/field" or by lot.
BatchFlowRecord = TypedDict(
    "BatchFlowRecord",
    {"settings": dict[str, Any], "generated_webs": dict[str, dict[str, Any]], "failures": dict[str, str]},
)

# lots.json.
LotsRecord = TypedDict(
    "LotsRecord",
    {
        "format": int,
        "fields": dict[str, int],
        "common_slab_um": float | None,
        "means": dict[str, dict[str, float]],
        "differences": list[DifferenceRecord],
        "failures": dict[str, str],
        "results": list[FieldResultRecord],  # since format 2, like the next three keys
        "limits": dict[str, dict[str, dict[str, Any]]],  # by lot and key
        "limits_met": bool | None,
        "reports": NotRequired[list[str]],
        "flow": NotRequired[BatchFlowRecord],
        "notes": list[str],
        "diagnostics": list[DiagnosticRecord],
    },
)


@cache
def _get_adapter(record_type: type) -> TypeAdapter[Any]:
    return TypeAdapter(record_type)


def validate_record[Record](record_type: type[Record], parsed_json: Any) -> Record:
    """Convert `parsed_json` to `record_type`; raise `pydantic.ValidationError` if it does not match."""
    return cast("Record", _get_adapter(cast("type", record_type)).validate_python(parsed_json))
