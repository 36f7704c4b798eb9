import json
import pickle

import numpy as np
import pytest
import tifffile

import napari_fibercloud as fc
from napari_fibercloud.core.diagnostics import (
    _TEMPLATES,
    DiagnosticCode,
    Severity,
    create_diagnostic,
    parse_diagnostics,
    render_notes,
    serialize_diagnostics,
)
from napari_fibercloud.io.centerlines import load_centerlines, save_centerlines

# Release 0.3.0 tests for these exact sentences in the `notes` of the files that it reads.
RELEASED_NOTES = {
    "reconstruction_cancelled": "The reconstruction was stopped early, so this cloud is incomplete.",
    "z_step_too_coarse": "The z step is too coarse for this sample, so edges between slices are missed; halve it.",
}
DIAGNOSTICS = (
    create_diagnostic(DiagnosticCode.SLICES_ALIGNED, max_shift_px=np.float32(2.5)),
    create_diagnostic(DiagnosticCode.FILE_EXCLUDED, file_name="{0} Zoë end_header.png"),
    create_diagnostic(DiagnosticCode.RECONSTRUCTION_CANCELLED),
)


def test_every_code_has_a_template():
    assert set(_TEMPLATES) == set(DiagnosticCode)


def test_record_has_codes_and_rendered_notes():
    assert json.loads(json.dumps(serialize_diagnostics(DIAGNOSTICS[:1]))) == {
        "notes": ["Aligned the slices, which moved by up to 2.5 pixels."],
        "diagnostics": [{"code": "slices_aligned", "severity": "info", "fields": {"max_shift_px": 2.5}}],
    }


@pytest.mark.parametrize(("code", "note"), RELEASED_NOTES.items())
def test_released_notes_map_to_codes_and_other_notes_stay_text(code, note):
    notes = (note, "A {note} with braces.")
    diagnostics = parse_diagnostics({"notes": notes})
    assert [diagnostic.code for diagnostic in diagnostics] == [code, "text"]
    assert render_notes(diagnostics) == notes


@pytest.mark.parametrize(
    "entry",
    [
        {"code": "added_by_a_later_release", "severity": "error", "fields": {}},
        {"code": "slices_aligned", "severity": "warning", "fields": {}},
        {"code": "slices_aligned", "severity": "warning", "fields": {"max_shift_px": "text"}},
    ],
)
def test_unrenderable_entry_falls_back_to_its_note(entry):
    (diagnostic,) = parse_diagnostics({"notes": ["The stored message."], "diagnostics": [entry]})
    assert (str(diagnostic), diagnostic.severity) == ("The stored message.", Severity.WARNING)


@pytest.mark.parametrize("suffix", [".ply", ".vtu"])
def test_cloud_diagnostics_round_trip(suffix, tmp_path):
    cloud = fc.PointCloud(np.ones((1, 4), np.float32), diagnostics=DIAGNOSTICS)
    fc.save(cloud, tmp_path / f"a{suffix}")
    loaded = fc.load(tmp_path / f"a{suffix}")
    assert loaded.diagnostics == pickle.loads(pickle.dumps(cloud)).diagnostics == DIAGNOSTICS
    assert loaded.notes[1].startswith("{0} Zoë end_header.png is not part")


def test_centerline_diagnostics_round_trip(tmp_path):
    save_centerlines(fc.Fibers({1: np.ones((2, 5))}, diagnostics=DIAGNOSTICS), tmp_path / "a.vtu")
    assert load_centerlines(tmp_path / "a.vtu").diagnostics == DIAGNOSTICS


def test_reader_reports_gaps_and_views_keep_only_exclusions(tmp_path):
    for name in ("z0", "z1", "z2", "z5", "z6", "overview"):
        tifffile.imwrite(tmp_path / f"{name}.tif", np.zeros((16, 16), np.uint8))
    exclusion, gap = fc.read(tmp_path).diagnostics
    assert (exclusion.code, exclusion.fields) == ("file_excluded", {"file_name": "overview.tif"})
    assert str(gap) == "2 slices are missing between z2.tif and z5.tif; the rest keep their depths."
    assert fc.read_views(tmp_path).diagnostics == (exclusion,)


@pytest.mark.parametrize(
    ("shape", "options", "expected_note"),
    [
        ((9, 6, 8), {"imagej": True}, "The file calls its 9 planes channels; they were taken as slices."),
        ((2, 9, 6, 8), {}, "The file does not name its axes; (2, 9, 6, 8) was taken as C, Z, Y, X."),
    ],
)
def test_reader_reports_inferred_axes(shape, options, expected_note, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros(shape, np.uint8), **options)
    assert fc.read(tmp_path / "a.tif").notes == (expected_note,)
