"""Typed diagnostics: what a job corrected or assumed, and what limits its result.

Logic tests `Diagnostic.code`, never the text. To add a diagnostic, add a `DiagnosticCode` and its row in `_TEMPLATES`,
then call `create_diagnostic`. Code values and field names are stored in files, so released ones never change.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import numpy as np

from .schemas import DiagnosticRecord, DiagnosticsRecord


class Severity(StrEnum):
    """Whether a diagnostic only informs, or limits the validity of the result."""

    INFO = "info"
    WARNING = "warning"


class DiagnosticCode(StrEnum):
    """The stable identifier of a kind of diagnostic."""

    # Reading
    TEXT = "text"  # a stored note that has no code in this release
    AXES_INFERRED = "axes_inferred"
    CHANNELS_READ_AS_SLICES = "channels_read_as_slices"
    Z_POSITIONS_UNEVEN = "z_positions_uneven"
    Z_POSITIONS_REORDERED = "z_positions_reordered"
    Z_POSITIONS_REPEATED = "z_positions_repeated"
    ACQUISITION_ABORTED = "acquisition_aborted"
    DATA_BAR_EXCLUDED = "data_bar_excluded"
    CALIBRATION_IMPLAUSIBLE = "calibration_implausible"
    FILES_NOT_NUMBERED = "files_not_numbered"
    FILE_EXCLUDED = "file_excluded"
    SLICES_MISSING = "slices_missing"
    PIXELS_NOT_SQUARE = "pixels_not_square"
    # Acquisition checks
    BLANK_SLICES_DROPPED = "blank_slices_dropped"
    STALE_SLICES_DROPPED = "stale_slices_dropped"
    REPEATED_SLICES_DROPPED = "repeated_slices_dropped"
    REPEATED_SWEEP_DROPPED = "repeated_sweep_dropped"
    SLICES_MOVED_AFTER_STALL = "slices_moved_after_stall"
    FOCUS_CONSTANT = "focus_constant"
    FIELD_STOP_EXCLUDED = "field_stop_excluded"
    PADDING_EXCLUDED = "padding_excluded"
    NAN_REGIONS_EXCLUDED = "nan_regions_excluded"
    EDGES_CLIPPED = "edges_clipped"
    # Preprocessing
    STATIC_ARTIFACTS_REMOVED = "static_artifacts_removed"
    INVALID_PIXELS_INPAINTED = "invalid_pixels_inpainted"
    FLICKER_CORRECTED = "flicker_corrected"
    SLICES_ALIGNED = "slices_aligned"
    MAGNIFICATION_CORRECTED = "magnification_corrected"
    ROTATION_CORRECTED = "rotation_corrected"
    PIXELS_BINNED = "pixels_binned"
    SLICES_BINNED = "slices_binned"
    Z_STEP_TOO_COARSE = "z_step_too_coarse"
    # Reconstruction
    SAMPLE_EXCEEDS_STACK = "sample_exceeds_stack"
    DEPTHS_ARE_BOUNDS = "depths_are_bounds"
    NOTHING_IN_FOCUS = "nothing_in_focus"
    GPU_UNUSED = "gpu_unused"
    RECONSTRUCTION_CANCELLED = "reconstruction_cancelled"
    # Arrays of views
    VIEW_LAYOUT = "view_layout"
    VIEW_ERRORS_CORRECTED = "view_errors_corrected"
    VIEW_PITCH_MISMATCH = "view_pitch_mismatch"
    PLANE_RANGE_REQUESTED = "plane_range_requested"
    PLANE_RANGE_ESTIMATED = "plane_range_estimated"
    VIEWS_BINNED_FOR_NOISE = "views_binned_for_noise"
    VIEWS_BINNED_FOR_MEMORY = "views_binned_for_memory"
    BACKDROP_EXCLUDED = "backdrop_excluded"
    NO_VIEW_CONSENSUS = "no_view_consensus"
    # Measurement
    THRESHOLD_RAISED = "threshold_raised"
    NOTHING_MEASURED = "nothing_measured"
    REGION_APPLIED = "region_applied"
    UNTRACED_FRACTION_HIGH = "untraced_fraction_high"
    OBJECTIVE_SIDE_ASSUMED = "objective_side_assumed"
    SINGLE_IMAGE_MEASURED = "single_image_measured"
    SECTIONED_VOLUME_RECOGNIZED = "sectioned_volume_recognized"
    DIAMETERS_NOT_FITTED = "diameters_not_fitted"
    DIAMETERS_UNRESOLVED = "diameters_unresolved"
    THICKNESS_UNRESOLVED = "thickness_unresolved"
    RIBBONS_MEASURED = "ribbons_measured"
    LOWER_BOUNDS_CANCELLED = "lower_bounds_cancelled"
    LOWER_BOUNDS_EXTENT_UNKNOWN = "lower_bounds_extent_unknown"
    LOWER_BOUNDS_FAR_FACE_OCCLUDED = "lower_bounds_far_face_occluded"
    LOWER_BOUNDS_SLICES_MISSING = "lower_bounds_slices_missing"
    LOWER_BOUNDS_WEB_TRUNCATED = "lower_bounds_web_truncated"
    # Flow
    FLOW_NOT_VALIDATED = "flow_not_validated"
    NO_THROUGH_PATH = "no_through_path"
    FLOW_GRID_COARSE = "flow_grid_coarse"
    FLOW_BOX_CROPPED = "flow_box_cropped"
    SLIP_NEGLECTED = "slip_neglected"
    INERTIA_NEGLECTED = "inertia_neglected"
    EQUIVALENT_DIAMETER_USED = "equivalent_diameter_used"
    WEBS_GENERATED = "webs_generated"
    # Batches
    COMMON_SLAB = "common_slab"
    FIELDS_TOO_SHALLOW = "fields_too_shallow"
    FIELDS_UNTRACED_FRACTION_HIGH = "fields_untraced_fraction_high"
    FIELDS_Z_STEP_TOO_COARSE = "fields_z_step_too_coarse"
    FIELDS_UNCALIBRATED = "fields_uncalibrated"
    FIELDS_EMPTY = "fields_empty"
    FIELDS_INVALID = "fields_invalid"
    FIELDS_DOUBTFUL = "fields_doubtful"
    FIELD_FAILED = "field_failed"


def _format_missing_slices(slice_count: int, previous_file: str, next_file: str) -> str:
    subject = "One slice is" if slice_count == 1 else f"{slice_count} slices are"
    return f"{subject} missing between {previous_file} and {next_file}; the rest keep their depths."


def _format_view_errors(**magnitudes: float) -> str:
    """List the corrected errors; `magnitudes` holds any subset of the keys below."""
    phrases = {
        "camera_roll_deg": "a camera roll of {:.1f}°",
        "roll_std_deg": "rolls of {:.2f}° between views",
        "position_std_px": "errors of position of {:.1f} px",
        "exposure_std_percent": "exposures that differ by {:.0f} %",
    }
    return f"Corrected {', '.join(phrases[name].format(value) for name, value in magnitudes.items())}."


_Code, _INFO, _WARNING = DiagnosticCode, Severity.INFO, Severity.WARNING
_PLANE_RANGE = "{plane_count} planes from {near_depth:.4g} to {far_depth:.4g} {unit}"
_LOWER_BOUNDS = ", so thickness, basis weight and the totals are lower bounds. Porosity is for the slab."
_DROPPED_SLICES = "Left out {slice_count} of the slices ({slices}): "
_EXCLUDED_AREA = "Left out {excluded_fraction:.1%} of the area: "
_FIELD_COUNTS = "{field_count} of {total_count} fields"

# Each code's severity and message: a `str.format` template, or a function, that takes the fields as keywords.
_TEMPLATES: dict[DiagnosticCode, tuple[Severity, str | Callable[..., str]]] = {
    _Code.TEXT: (_INFO, "{text}"),
    _Code.AXES_INFERRED: (_WARNING, "The file does not name its axes; {shape} was taken as {axes}."),
    _Code.CHANNELS_READ_AS_SLICES: (
        _WARNING,
        "The file calls its {plane_count} planes channels; they were taken as slices.",
    ),
    _Code.Z_POSITIONS_UNEVEN: (_INFO, "The recorded z positions are uneven; the slices are placed at them."),
    _Code.Z_POSITIONS_REORDERED: (_INFO, "The recorded z positions are out of order; the slices were sorted by them."),
    _Code.Z_POSITIONS_REPEATED: (
        _INFO,
        "Left out {dropped_count} of {slice_count} slices, whose recorded z position repeats that of an earlier one.",
    ),
    _Code.ACQUISITION_ABORTED: (
        _WARNING,
        "The acquisition is incomplete: the file holds {slice_count} of the {declared_count} slices that it declares.",
    ),
    _Code.DATA_BAR_EXCLUDED: (_INFO, "Left out the data bar: the last {row_count} rows."),
    _Code.CALIBRATION_IMPLAUSIBLE: (
        _WARNING,
        "A pixel size of {pixel_size_um:g} µm is implausible for a z step of {z_step_um:g} µm. "
        "Is one of them in another unit? Give it with its unit, as in 650nm.",
    ),
    _Code.FILES_NOT_NUMBERED: (_WARNING, "The file names are not numbered; they were taken in alphabetical order."),
    _Code.FILE_EXCLUDED: (_INFO, "{file_name} is not part of the series, and was left out."),
    _Code.SLICES_MISSING: (_WARNING, _format_missing_slices),
    _Code.PIXELS_NOT_SQUARE: (
        _WARNING,
        "The video's pixels are {aspect_ratio} times as wide as high, which skews widths and angles.",
    ),
    _Code.BLANK_SLICES_DROPPED: (_WARNING, _DROPPED_SLICES + "blank, as after an aborted acquisition."),
    _Code.STALE_SLICES_DROPPED: (_WARNING, _DROPPED_SLICES + "out of sequence with the adjacent slices."),
    _Code.REPEATED_SLICES_DROPPED: (
        _WARNING,
        _DROPPED_SLICES + "repeats of one focus position, as on a stalled stage.",
    ),
    _Code.REPEATED_SWEEP_DROPPED: (_WARNING, _DROPPED_SLICES + "another sweep through the same depths."),
    _Code.SLICES_MOVED_AFTER_STALL: (
        _WARNING,
        "The stage resumed where it had stalled, so z was reduced by {step_count} steps from slice {first_slice} on.",
    ),
    _Code.FOCUS_CONSTANT: (
        _WARNING,
        "The focus does not change between slices, so they hold no depth; check that the stage moved.",
    ),
    _Code.FIELD_STOP_EXCLUDED: (_INFO, _EXCLUDED_AREA + "a field stop, vignetting or a mask hides the sample there."),
    _Code.PADDING_EXCLUDED: (_INFO, _EXCLUDED_AREA + "padding of one value along the borders."),
    _Code.NAN_REGIONS_EXCLUDED: (_INFO, _EXCLUDED_AREA + "regions whose pixels are not numbers."),
    _Code.EDGES_CLIPPED: (
        _WARNING,
        "{clipped_fraction:.0%} of the edges touch pixels that are saturated at {level:g}, which biases diameters; "
        "reduce the exposure.",
    ),
    _Code.STATIC_ARTIFACTS_REMOVED: (
        _INFO,
        "Removed dust, hot pixels or burnt-in marks: {pixel_count:,} pixels a slice.",
    ),
    _Code.INVALID_PIXELS_INPAINTED: (_INFO, "Filled pixels that were not numbers from their neighbors."),
    _Code.FLICKER_CORRECTED: (_INFO, "Leveled the brightness, which varied by {gain_variation:.0%}."),
    _Code.SLICES_ALIGNED: (_INFO, "Aligned the slices, which moved by up to {max_shift_px:.1f} pixels."),
    _Code.MAGNIFICATION_CORRECTED: (_INFO, "Corrected the magnification, which changed by {scale_change:+.1%}."),
    _Code.ROTATION_CORRECTED: (_INFO, "Corrected a rotation of the field by {rotation_deg:+.1f}°."),
    _Code.PIXELS_BINNED: (_INFO, "Averaged {binning} x {binning} pixels, to the scale that the model knows."),
    _Code.SLICES_BINNED: (_INFO, "Averaged every {z_binning} slices, to the step that the model knows."),
    _Code.Z_STEP_TOO_COARSE: (
        _WARNING,
        "The z step is too coarse for this sample, so edges between slices are missed; halve it.",
    ),
    _Code.SAMPLE_EXCEEDS_STACK: (
        _WARNING,
        "The sample runs past the stack's ends: {excluded_fraction:.0%} of it is sharpest there, and was left out.",
    ),
    _Code.DEPTHS_ARE_BOUNDS: (
        _WARNING,
        "The sample reaches the stack's ends: {bound_fraction:.0%} of the points are sharpest in or beside the first "
        "or last slice. They are kept, but their depths are bounds; extend the stack to measure them.",
    ),
    _Code.NOTHING_IN_FOCUS: (_WARNING, "Nothing comes into focus inside this stack."),
    _Code.GPU_UNUSED: (_INFO, "{hint}"),
    _Code.RECONSTRUCTION_CANCELLED: (_WARNING, "The reconstruction was stopped early, so this cloud is incomplete."),
    _Code.VIEW_LAYOUT: (_INFO, "{layout}. Near things move {parallax}."),
    _Code.VIEW_ERRORS_CORRECTED: (_INFO, _format_view_errors),
    _Code.VIEW_PITCH_MISMATCH: (
        _WARNING,
        "Rows lie {pitch_ratio:.2f} times as far apart as columns; {pitch_mm:g} mm was taken between columns.",
    ),
    _Code.PLANE_RANGE_REQUESTED: (_INFO, _PLANE_RANGE + "."),
    _Code.PLANE_RANGE_ESTIMATED: (_INFO, _PLANE_RANGE + ", as the views suggest."),
    _Code.VIEWS_BINNED_FOR_NOISE: (_INFO, "Against noise, {binning} x {binning} pixels make one point."),
    _Code.VIEWS_BINNED_FOR_MEMORY: (_INFO, "To fit in memory, {binning} x {binning} pixels make one point."),
    _Code.BACKDROP_EXCLUDED: (_INFO, "The featureless background gets no depth."),
    _Code.NO_VIEW_CONSENSUS: (_WARNING, "The views agree on nothing within these depths."),
    _Code.THRESHOLD_RAISED: (
        _WARNING,
        "The cloud holds no points below a confidence of {threshold:g}, so that was the threshold.",
    ),
    _Code.NOTHING_MEASURED: (_WARNING, "Nothing was measured: {reason}."),
    _Code.REGION_APPLIED: (_INFO, "These figures are for the region {region}, in {unit}."),
    _Code.UNTRACED_FRACTION_HIGH: (
        _WARNING,
        "{untraced_fraction:.0%} of the edges belong to no traced fiber, so these figures are doubtful.",
    ),
    _Code.OBJECTIVE_SIDE_ASSUMED: (
        _WARNING,
        "It is unclear which end faces the objective; the {objective} slice was taken.",
    ),
    _Code.SINGLE_IMAGE_MEASURED: (
        _INFO,
        "The input is a single image, so the figures are for its visible fibers, in the image plane. Porosity, "
        "thickness and all else that needs depth require a z-stack.",
    ),
    _Code.SECTIONED_VOLUME_RECOGNIZED: (
        _INFO,
        "The slices were recognized as sections (confocal, light sheet or CT), in which no fiber hides another. If "
        "they are not, set the imaging to widefield.",
    ),
    _Code.DIAMETERS_NOT_FITTED: (
        _INFO,
        "No cross-section was fitted, so diameters are those of the traced edges.",
    ),
    _Code.DIAMETERS_UNRESOLVED: (
        _WARNING,
        "{length_fraction:.0%} of the fiber length is thinner than the resolution, and its diameters are upper "
        "bounds. Image it at a higher resolution.",
    ),
    _Code.THICKNESS_UNRESOLVED: (
        _WARNING,
        "{volume_fraction:.0%} of the volume is in fibers that may not be round and whose thickness the stack does not "
        "show, so volume, solidity and basis weight are upper bounds. Use a finer z step, or state the cross-section "
        "or the aspect ratio.",
    ),
    _Code.RIBBONS_MEASURED: (
        _INFO,
        "{length_fraction:.0%} of the fiber length is not round. Its diameter is its width, and its volume uses its "
        "measured thickness.",
    ),
    _Code.LOWER_BOUNDS_CANCELLED: (_WARNING, "Only some of the slices were reconstructed" + _LOWER_BOUNDS),
    _Code.LOWER_BOUNDS_EXTENT_UNKNOWN: (_WARNING, "The file does not record where the stack ends" + _LOWER_BOUNDS),
    _Code.LOWER_BOUNDS_FAR_FACE_OCCLUDED: (_WARNING, "Light does not reach the web's far face" + _LOWER_BOUNDS),
    _Code.LOWER_BOUNDS_SLICES_MISSING: (_WARNING, "Slices are missing within the web" + _LOWER_BOUNDS),
    _Code.LOWER_BOUNDS_WEB_TRUNCATED: (_WARNING, "The web reaches an end of the stack" + _LOWER_BOUNDS),
    _Code.FLOW_NOT_VALIDATED: (
        _INFO,
        "No flow figure has been compared with a physical test. The efficiency is that of mechanical capture alone.",
    ),
    _Code.NO_THROUGH_PATH: (_WARNING, "There is no path through the {sample} along z, so its permeability is 0."),
    _Code.FLOW_GRID_COARSE: (
        _WARNING,
        "The voxels are too coarse for the {sample}: its permeability may be off by {error:.0%}. Use a smaller voxel.",
    ),
    _Code.FLOW_BOX_CROPPED: (
        _INFO,
        "The flow was solved in the largest box that was observed throughout: {solved_fraction:.0%} of the slab.",
    ),
    _Code.SLIP_NEGLECTED: (
        _WARNING,
        "Air slips on the {diameter_um:.2g} µm fibers of the {sample}, so it passes more easily than computed.",
    ),
    _Code.INERTIA_NEGLECTED: (
        _WARNING,
        "The {quantity} of the {sample} is only a bound: at a Reynolds number of {reynolds_number:.1f}, inertia adds "
        "to the drag.",
    ),
    _Code.EQUIVALENT_DIAMETER_USED: (
        _INFO,
        "The efficiency and the Davies estimate take the solid as round fibers of {diameter_um:.3g} µm, which have its "
        "volume and surface.",
    ),
    _Code.WEBS_GENERATED: (
        _INFO,
        "The generated web is the mean of {web_count} random webs, {side_um:.0f} µm square and {thickness_um:.0f} µm "
        "thick, drawn from {fiber_count} measured fibers at {diameter_scale:g} times their diameter.",
    ),
    _Code.COMMON_SLAB: (_INFO, "Porosity is compared over the {slab_depth_um:.4g} µm below each field's face."),
    _Code.FIELDS_TOO_SHALLOW: (
        _WARNING,
        _FIELD_COUNTS + " are seen less than half as deep as most, and are left out of that.",
    ),
    _Code.FIELDS_UNTRACED_FRACTION_HIGH: (
        _WARNING,
        "In " + _FIELD_COUNTS + ", over {max_untraced_fraction:.0%} of the edges belong to no fiber.",
    ),
    _Code.FIELDS_Z_STEP_TOO_COARSE: (
        _WARNING,
        "In " + _FIELD_COUNTS + ", the z step is too coarse, so edges are missed.",
    ),
    _Code.FIELDS_UNCALIBRATED: (_WARNING, _FIELD_COUNTS + " lack a calibration, and give no figure that needs it."),
    _Code.FIELDS_EMPTY: (_WARNING, "No fibers were found in " + _FIELD_COUNTS + ", which are left out of the means."),
    _Code.FIELDS_INVALID: (_WARNING, "The result is invalid in " + _FIELD_COUNTS + ", which the means leave out."),
    _Code.FIELDS_DOUBTFUL: (_WARNING, "The result is doubtful in " + _FIELD_COUNTS + ", which the means include."),
    _Code.FIELD_FAILED: (_WARNING, "{field_name} failed: {reason}"),
}

# Files of releases up to 0.3.0 store text alone. These two notes change later results, so they are mapped to codes.
_RELEASED_NOTE_CODES = {
    "The reconstruction was stopped early, so this cloud is incomplete.": _Code.RECONSTRUCTION_CANCELLED,
    "The z step is too coarse for this sample, so edges between slices are missed; halve it.": _Code.Z_STEP_TOO_COARSE,
}


@dataclass(frozen=True)
class Diagnostic:
    """One correction, assumption or limitation. `str(diagnostic)` is its message.

    Attributes
    ----------
    code : DiagnosticCode
        The kind of diagnostic. It compares equal to its stored string, such as ``"z_step_too_coarse"``.
    severity : Severity
        ``"info"`` or ``"warning"``.
    fields : Mapping[str, float or str]
        The values in the message, named with their units, such as ``{"max_shift_px": 2.4}``.
    """

    code: DiagnosticCode
    severity: Severity
    fields: Mapping[str, float | str] = field(default_factory=dict)

    def __str__(self) -> str:
        _, template = _TEMPLATES[self.code]
        return template.format(**self.fields) if isinstance(template, str) else template(**self.fields)


class DiagnosticsMixin:
    """Adds `notes` to a type that has `diagnostics`."""

    diagnostics: tuple[Diagnostic, ...]

    @property
    def notes(self) -> tuple[str, ...]:
        """The message of each of `diagnostics`."""
        return render_notes(self.diagnostics)


def create_diagnostic(code: DiagnosticCode, **fields: float | str) -> Diagnostic:
    """Return a diagnostic with the severity of `code`. NumPy scalars in `fields` become JSON-serializable."""
    severity, _ = _TEMPLATES[code]
    fields = {name: value.item() if isinstance(value, np.generic) else value for name, value in fields.items()}
    return Diagnostic(code, severity, fields)


def has_diagnostic(diagnostics: Iterable[Diagnostic], code: DiagnosticCode) -> bool:
    """Return whether any of `diagnostics` has `code`."""
    return any(diagnostic.code == code for diagnostic in diagnostics)


def render_notes(diagnostics: Iterable[Diagnostic]) -> tuple[str, ...]:
    """Return the message of each of `diagnostics`."""
    return tuple(map(str, diagnostics))


def serialize_diagnostics(diagnostics: Iterable[Diagnostic]) -> DiagnosticsRecord:
    """Return the `notes` and `diagnostics` keys of a stored record, as two lists in the same order."""
    diagnostics = tuple(diagnostics)
    return {
        "notes": list(render_notes(diagnostics)),
        "diagnostics": [
            {"code": diagnostic.code.value, "severity": diagnostic.severity.value, "fields": dict(diagnostic.fields)}
            for diagnostic in diagnostics
        ],
    }


def parse_diagnostics(record: Mapping[str, Any]) -> tuple[Diagnostic, ...]:
    """Return the diagnostics of a stored record of any release, one for each of its `notes`."""
    notes, entries = record.get("notes") or (), record.get("diagnostics") or ()
    if len(entries) != len(notes):
        return tuple(map(_parse_note, notes))
    return tuple(map(_parse_entry, entries, notes))


def _parse_note(note: str) -> Diagnostic:
    code = _RELEASED_NOTE_CODES.get(note)
    return create_diagnostic(code) if code else create_diagnostic(DiagnosticCode.TEXT, text=note)


def _parse_entry(entry: DiagnosticRecord, note: str) -> Diagnostic:
    """Parse one entry of `diagnostics`; keep `note` as text if this release cannot render the entry."""
    try:
        diagnostic = Diagnostic(DiagnosticCode(entry["code"]), Severity(entry["severity"]), dict(entry["fields"]))
        str(diagnostic)
    except (KeyError, TypeError, ValueError):
        severity = Severity.INFO if entry.get("severity") == Severity.INFO else Severity.WARNING
        return Diagnostic(DiagnosticCode.TEXT, severity, {"text": note})
    return diagnostic
