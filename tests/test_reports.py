"""Limits, and the reports of a field and of a batch in each format."""

import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pypdf
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageColor

import napari_fibercloud as fc
from napari_fibercloud.cli import run_command
from napari_fibercloud.core.formatting import format_digits, format_estimate
from napari_fibercloud.core.jobs import run_job
from napari_fibercloud.core.micrograph import create_micrograph
from napari_fibercloud.core.settings import SolidExportSettings
from napari_fibercloud.depth.micrograph_fusion import MicrographFuser
from napari_fibercloud.io.centerlines import save_centerlines
from napari_fibercloud.numerics.filters import apply_gaussian_blur
from napari_fibercloud.quality.field_results import FieldResult, check_lot_limits
from napari_fibercloud.quality.limits import Limit, check_limits
from napari_fibercloud.reporting.document import Document, Table
from napari_fibercloud.reporting.overlay import COLORS, render_overlay
from napari_fibercloud.reporting.pdf import save_pdf
from napari_fibercloud.workflows import batch
from napari_fibercloud.workflows.batch_results import rewrite_batch_reports
from napari_fibercloud.workflows.measure import export_measurement, load_summary

NAME = "=SUM(1) $x$ <b> Образец 不织布"


def make_fibers(radius=8.0):
    """Return 12 parallel fibers in a field of 256 x 512 pixels of 0.5 µm, whose diameter in µm is about `radius`."""
    columns = np.linspace(-0.5, 511.5, 65)
    lines = {
        number: np.column_stack(np.broadcast_arrays(8 + 2 * number, 20 * number, columns, radius + number % 2 / 5, 0.9))
        for number in range(1, 13)
    }
    return fc.Fibers(lines, fc.Geometry(2.0, (0.5, 0.5)), (40, 256, 512), provenance={"source": NAME})


def read_sheet(path, title):
    return [list(row) for row in openpyxl.load_workbook(path)[title].values]


@pytest.fixture
def skip_plots(monkeypatch):
    monkeypatch.setattr("napari_fibercloud.reporting.html.render_svg", lambda _: b"")


@pytest.mark.parametrize(
    ("limit", "changes", "expected_status"),
    [
        (Limit(9, 11), {}, "pass"),
        (Limit(None, 10.5), {}, "inconclusive"),
        (Limit(10.5, None), {}, "inconclusive"),
        (Limit(None, 8.9), {}, "fail"),
        (Limit(11.1, 20), {}, "fail"),
        (Limit(10, 10), {"intervals": {}}, "pass"),
        (Limit(0, 20), {"x": None}, "inconclusive"),
        (Limit(0, 20), {"quality": "invalid"}, "inconclusive"),
        (Limit(0, 20), {"quality": "doubtful"}, "pass"),
        (Limit(5, None), {"lower_bounds": ["x"]}, "pass"),
        (Limit(15, None), {"lower_bounds": ["x"]}, "inconclusive"),
        (Limit(None, 15), {"lower_bounds": ["x"]}, "inconclusive"),
        (Limit(None, 5), {"lower_bounds": ["x"]}, "fail"),
        (Limit(None, 15), {"upper_bounds": ["x"]}, "pass"),
        (Limit(5, None), {"upper_bounds": ["x"]}, "inconclusive"),
        (Limit(15, None), {"upper_bounds": ["x"]}, "fail"),
    ],
)
def test_limit_status(limit, changes, expected_status):
    (check,) = check_limits({"x": limit}, {"x": 10, "intervals": {"x": [9, 11]}} | changes)
    assert check.status == expected_status


@pytest.mark.parametrize(
    ("values", "changes", "expected_status"),
    [
        ((9, 9.1, 9.2), {}, "pass"),
        ((11, 11.1, 11.2), {}, "fail"),
        ((8, 9, 9.9), {}, "inconclusive"),
        ((9, 9, 9), {}, "inconclusive"),
        ((*np.linspace(8, 9, 9), 10.5), {}, "inconclusive"),
        ((*np.linspace(5, 6, 9), 14), {}, "fail"),
        ((9, 9.1, 9.2), {"systematic_errors": {"x": 1}}, "inconclusive"),
        ((9, 9.1, 9.2), {"lower_bounds": ["x"]}, "inconclusive"),
        ((9, 9.1, 9.2), {"quality": "invalid"}, "inconclusive"),
    ],
)
def test_lot_mean_decides_only_what_the_field_intervals_leave_open(values, changes, expected_status):
    summaries = [{"x": value, "intervals": {"x": [value - 3, value + 3]}} | changes for value in values]
    fields = [FieldResult("A", "field", "", summary) for summary in summaries]
    (check,) = check_lot_limits(fields, {"x": Limit(None, 10)})["A"]
    assert (check.status, check.value) == (expected_status, pytest.approx(np.mean(values)))


def test_direction_limit_is_periodic():
    key = "dominant_direction_deg"
    (check,) = check_limits({key: Limit(80, 100)}, {key: -88, "intervals": {key: [-93, -83]}})
    assert (check.status, check.value, check.interval) == ("pass", 92, (87, 97))


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("[diamter_mean_um]\nmax = 25", "the nearest key is diameter_mean_um"),
        ("[slab_um]\nmax = 25", "not a quantity that can have a limit"),
        ("[porosity]\nmaximum = 1", "expected min or max"),
        ("porosity = 1", "must be a table"),
        ("[porosity]", "must be a table"),
        ("[porosity]\nmax = '1'", "expected a finite number"),
        ("[porosity]\nmax = 97", "not a percentage"),
        ("[porosity]\nmax = nan", "expected a finite number"),
        ("[porosity]\nmax = true", "expected a finite number"),
        ("[porosity]\nmin = 1\nmax = 0", "exceeds max"),
        ("[porosity]\nmax = 0,9", "line 2"),
        ("", "has no limits"),
    ],
)
def test_invalid_limits_are_rejected(text, expected_message, tmp_path):
    (tmp_path / "limits.toml").write_text(text)
    with pytest.raises(fc.FibercloudError, match=expected_message):
        fc.check_limits(fc.measure(fc.Fibers({})), tmp_path / "limits.toml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_limits_saved_on_windows_are_read(encoding, tmp_path):
    (tmp_path / "limits.toml").write_bytes("[fiber_count] # µm\r\nmax = 3\r\n".encode(encoding))
    assert fc.check_limits(fc.measure(fc.Fibers({})), tmp_path / "limits.toml")[0].limit == (None, 3)


@given(st.floats(-1e4, 1e4), st.floats(1e-3, 1e3))
def test_rounded_interval_contains_the_exact_one(value, margin):
    low, high = format_estimate(value, (value - margin, value + margin))[1].replace(",", "").split(" to ")
    assert float(low) - 1e-5 * margin - 1e-5 <= value - margin < value + margin <= float(high) + 1e-5 * margin + 1e-5


def test_values_are_rounded_to_their_interval():
    assert format_estimate(12.9312, (11.41, 14.55)) == ("12.9", "11.4 to 14.6")
    assert format_estimate(1155.2, (483.9, 2084)) == ("1,200", "400 to 2,100")
    assert format_estimate(13.9, (0, 52.4)) == ("14", "0 to 53")
    assert format_estimate(11.16, (0.7, 7.2), magnitude=3.9)[0] == "11.2"
    assert list(map(format_digits, [13741.0, 3.281e-10, 0.999712, 0.0])) == ["13,700", "3.28e-10", "0.99971", "0"]


def test_micrograph_takes_each_part_from_its_sharp_slice():
    texture = apply_gaussian_blur(np.random.default_rng(0).normal(size=(65, 130)).astype(np.float32), 1.5)
    blurred, is_left = apply_gaussian_blur(texture, 5), np.arange(130) < 65
    fuser, slices = MicrographFuser(1), [np.where(is_left, texture, blurred), np.where(is_left, blurred, texture)]
    assert len(list(fuser.iter_fused_slices(np.repeat(slices, 2, axis=0)))) == 4
    assert np.corrcoef(fuser.to_micrograph().pixels.ravel(), texture.ravel())[0, 1] > 0.97


def test_overlay_has_true_outlines_and_scale_on_the_micrograph_after_an_edit():
    fibers = replace(make_fibers(), micrograph=create_micrograph(np.indices((64, 128))[1] >= 96, binning=4))
    pixels = np.array(
        render_overlay(fc.measure(fc.delete_fibers(fibers, list(range(3, 13))))), int
    )  # at twice the size
    assert (pixels[400, 764, 0] < 30, pixels[400, 772, 0] > 225) == (True, True)
    outline_rows = np.flatnonzero(np.abs(pixels[:512, 100] - ImageColor.getrgb(COLORS["seen"])).sum(axis=1) < 30)
    distances = np.abs((outline_rows[:, None] - 0.5) / 2 - [11.8, 28.2, 32, 48])
    assert max(distances.min(axis=0).max(), distances.min(axis=1).max()) <= 0.6
    assert (pixels[534, 14:] != 0).any(axis=1).argmax() == 80  # 20 µm


def test_field_reports_hold_the_result_and_the_name_as_text(tmp_path, capsys):
    save_centerlines(fc.delete_fibers(make_fibers(), 12), tmp_path / "lines.vtu")
    (tmp_path / "limits.toml").write_text("[diameter_mean_um]\nmax = 5\n[fiber_count]\nmin = 1")
    output_directory = tmp_path / "out"
    arguments = ["measure", str(tmp_path / "lines.vtu"), "-o", str(output_directory)]
    assert run_command([*arguments, "--limits", str(tmp_path / "limits.toml"), "--pdf", "--svg"]) == 3
    assert "Limits: fail" in capsys.readouterr().out
    summary = json.loads((output_directory / "summary.json").read_text())
    assert ([entry["status"] for entry in summary["limits"].values()], summary["limits_met"]) == (
        ["fail", "pass"],
        False,
    )

    workbook = openpyxl.load_workbook(output_directory / "results.xlsx")
    assert (workbook["Summary"]["B2"].value, workbook["Summary"]["B2"].data_type) == (NAME, "s")
    rows = {row[6]: row[1:4] for row in workbook["Summary"].values}
    assert rows["porosity"] == (summary["porosity"], *summary["intervals"]["porosity"])
    assert [row[2] for row in workbook["Fibers"].values][:3] == ["diameter_um", pytest.approx(8.2), pytest.approx(8)]
    assert (workbook["Limits"]["C2"].number_format, workbook["Limits"]["B2"].fill.fgColor.rgb) == ("0.000", "FFA63D00")
    first_page = pypdf.PdfReader(output_directory / "report.pdf").pages[0]
    assert first_page.images[0].image.size == Image.open(output_directory / "overlay.png").size
    for text in (NAME, "Limits not met", "with 1 edit", "Diameter spread", "Pore size D50"):
        assert text.replace(" ", "") in re.sub(r"\s", "", first_page.extract_text())
    page = (output_directory / "report.html").read_text(encoding="utf-8")
    assert ("&lt;b&gt; Образец" in page, re.search(r"None|True|\['|\(40,", page.split("</head>")[1])) == (True, None)
    assert "Diameter (µm)" in ElementTree.parse(output_directory / "plot_diameter.svg").getroot().itertext()

    (output_directory / "plot_mine.svg").touch()
    fc.save(fc.measure(fc.Fibers({})), output_directory, overwrite=True)
    assert [path.name for path in output_directory.glob("*.[ps][dv][fg]")] == ["plot_mine.svg"]


def test_pdf_table_continues_on_the_next_page(tmp_path):
    save_pdf(Document("\udcff", [Table(["Header"], [["a\n" * 30]] * 2 + [["b" * 300]])]), tmp_path / "report.pdf")
    texts = [page.extract_text() for page in pypdf.PdfReader(tmp_path / "report.pdf").pages]
    assert [text.count("Header") for text in texts] == [1, 1]
    assert "b" * 300 in texts[1].replace("\n", "")


@pytest.mark.parametrize("command", ["measure", "batch"])
def test_output_named_like_a_file_is_rejected(command, tiny_stack, tmp_path, run_rejected_command):
    tifffile.imwrite(stack_file := tmp_path / "web.tif", tiny_stack)
    assert "named like a file" in run_rejected_command(command, stack_file, "-o", tmp_path / "x.xlsx")
    assert not (tmp_path / "x.xlsx").exists()


@pytest.mark.usefixtures("in_process_workers", "skip_plots")
def test_batch_checks_each_lot_and_follows_a_correction(tiny_stack, tmp_path, monkeypatch, capsys):
    radii = {"=A": (10.0, 10.2), "B": (6.0, 6.2)}
    for lot, lot_radii in radii.items():
        (tmp_path / lot).mkdir()
        for radius in lot_radii:
            first_image, *images = map(Image.fromarray, tiny_stack)
            first_image.save(tmp_path / lot / f"{radius}.tif", save_all=True, append_images=images)
    measure_and_export = batch.measure_and_export
    monkeypatch.setattr(
        batch,
        "measure_and_export",
        lambda stack, *rest, **options: measure_and_export(make_fibers(float(stack.name[:-4])), *rest, **options),
    )
    output_directory, limits_path = tmp_path / "out", tmp_path / "limits.toml"
    arguments = ["batch", *(str(tmp_path / lot) for lot in radii), "-o", str(output_directory)]
    limits_path.write_text("[fiber_volume_um3]\nmin = 0\n[diameter_d50_um]\nmax = 7.5")
    assert run_command([*arguments, "--limits", str(limits_path)]) == 3
    assert "between =A and B: 10.2 and 6.2, a difference of -4.0 (" in capsys.readouterr().out
    workbook_path = output_directory / "results.xlsx"
    assert [(row[0], row[-1]) for row in read_sheet(workbook_path, "Lots")[1:]] == [("=A", "fail"), ("B", "pass")]
    assert read_sheet(workbook_path, "Differences")[1][3:6] == pytest.approx([10.2, 6.2, -4])

    for entry in json.loads((output_directory / "lots.json").read_text())["results"][:2]:
        directory = output_directory / entry["directory"]
        options = {"overwrite": True, "batch_state": load_summary(directory)["batch"]}
        run_job(export_measurement(fc.measure(make_fibers(5.0)), directory, SolidExportSettings(), **options))
    result = rewrite_batch_reports(output_directory)
    assert (result.limits_met, result.to_summary()["means"]["diameter_mean_um"]["=A"]) == (True, pytest.approx(5.1))
    assert [row[-1] for row in read_sheet(workbook_path, "Lots")[1:]] == ["pass", "pass"]

    (tmp_path / "B" / "broken.tif").write_bytes(b"II*\0garbage")
    assert run_command([*arguments, "--limits", str(limits_path)]) == 2
    assert [row[-1] for row in read_sheet(workbook_path, "Lots")[1:]] == ["pass", "inconclusive"]
    (output_directory / "report.pdf").write_text("mine")
    assert run_command([*arguments, "--pdf"]) == 2
    assert (output_directory / "report.pdf").read_text() == "mine"


def test_thickness_and_pore_size_have_intervals_that_limits_respect():
    summary = fc.measure(make_fibers()).summary
    assert summary["intervals"]["thickness_um"] == pytest.approx([52.1 - 20.1, 52.1 + 60], abs=0.3)  # tails of 10 µm
    limits = {key: Limit(None, 1.01 * summary[key]) for key in ("thickness_um", "pore_d50_um")}
    assert [check.reason for check in check_limits(limits, summary)] == ["the interval straddles the limit"] * 2
