import json
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import tifffile
import torch

import napari_fibercloud as fc
from napari_fibercloud.io.models import SHIPPED_MODEL_PATH, load_model


def test_info_reports_shape_dtype_and_spacing(cli, stack_file, slices):
    summary = json.loads(cli("info", stack_file, "--json"))
    assert (summary["shape"], summary["dtype"], summary["spacing_um"]) == (list(slices.shape), "uint8", [5, 0.5, 0.5])


def test_reconstruct_writes_api_cloud_and_calibrated_images(cli, stack_file, cloud, tmp_path):
    depth_path, fused_path = tmp_path / "depth.tif", tmp_path / "sharp.tif"
    cli(
        "reconstruct",
        stack_file,
        "-o",
        tmp_path / "a.ply",
        "--z-step",
        2,
        "--depth-map",
        depth_path,
        "--all-in-focus",
        fused_path,
    )
    saved_cloud = fc.load(tmp_path / "a.ply")
    np.testing.assert_allclose(saved_cloud.xyz, cloud.zyx[:, ::-1] * [0.5, 0.5, 2], atol=1e-4)
    assert saved_cloud.provenance["source"] == "web.tif"
    assert saved_cloud.provenance["model"] == load_model().name
    np.testing.assert_allclose(tifffile.imread(depth_path), cloud.depth_map() * 2 / 5, atol=1e-4)
    for path, dtype in ((depth_path, np.float32), (fused_path, np.uint8)):
        with tifffile.TiffFile(path) as tiff:
            assert (tiff.pages[0].get_resolution(), tiff.imagej_metadata["unit"]) == ((2, 2), "um")
            assert tiff.pages[0].dtype == dtype


def test_an_uncalibrated_stack_stays_in_pixels(cli, slices, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", slices)
    cli("reconstruct", tmp_path / "a.tif", "-o", tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text().startswith("x_px,y_px,z_slice,confidence\n")


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--pixel-size", "0"], "pixel size"),
        (["--pixel-size", "nan"], "pixel size"),
        (["--z-step", "-2"], "z step"),
        (["--z-step", "wide"], "z step"),
        (["--method", "magic"], "method"),
        (["--device", "cuda" if torch.backends.mps.is_available() else "mps"], "device"),
        (["--model", "absent.safetensors"], "absent.safetensors does not exist"),
        (["--model", __file__], "not a napari-fibercloud model"),
        (["--preset", "absent"], "no preset named absent"),
        (["--depth-map", "depth.png"], ".tif"),
        (["--depth-map", "same.tif", "--all-in-focus", "same.tif"], "another output"),
        (["--depth-map", "web.tif", "--overwrite"], "is an input"),
        (["-o", "cloud.xyz"], ".ply"),
        (["-o", "absent/a.ply"], "does not exist"),
    ],
)
def test_invalid_option_is_reported_and_nothing_is_written(
    options, expected_message, run_rejected_command, stack_file, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert expected_message in run_rejected_command("reconstruct", stack_file, "-o", "a.ply", *options)
    assert list(tmp_path.iterdir()) == [stack_file]


def test_missing_or_2d_input_is_rejected(run_rejected_command, tiny_stack, tmp_path):
    assert "a.tif does not exist" in run_rejected_command("info", tmp_path / "a.tif")
    assert "holds no" in run_rejected_command("info", tmp_path)
    tifffile.imwrite(tmp_path / "a.tif", tiny_stack[0])
    assert "single slice" in run_rejected_command("info", tmp_path / "a.tif")


def test_unknown_or_newer_model_format_is_rejected(run_rejected_command, stack_file, tmp_path):
    safetensors.torch.save_file({"w": torch.ones(1)}, tmp_path / "other")
    (tmp_path / "newer").write_bytes(SHIPPED_MODEL_PATH.read_bytes().replace(b'format":"3"', b'format":"7"', 1))
    for name, expected_message in (
        ("other", "not a napari-fibercloud model"),
        ("newer", "format version 7, from a newer release"),
    ):
        assert expected_message in run_rejected_command(
            "reconstruct", stack_file, "-o", tmp_path / "a.ply", "--model", tmp_path / name
        )


def test_existing_or_read_only_output_is_preserved(run_rejected_command, stack_file, tmp_path):
    output_path = tmp_path / "a.ply"
    output_path.write_text("earlier work")
    assert "already exists" in run_rejected_command("reconstruct", stack_file, "-o", output_path)
    output_path.chmod(0o444)
    assert "read-only" in run_rejected_command("reconstruct", stack_file, "-o", output_path, "--overwrite")
    assert output_path.read_text() == "earlier work"


def test_presets_are_saved_listed_applied_and_removed(cli, run_rejected_command, stack_file):
    name = "../40x: Zoë"
    cli("preset", "save", name, "--pixel-size", 0.25, "--z-step", 3)
    assert "already" in run_rejected_command("preset", "save", name, "--z-step", 1)
    assert f"{name}: pixel size 0.25, z step 3.0" in cli("preset", "list")
    assert json.loads(cli("info", stack_file, "--json", "--preset", name, "--z-step", 7))["spacing_um"] == [
        7,
        0.25,
        0.25,
    ]
    cli("preset", "remove", name)
    assert name not in cli("preset", "list")


def test_explicit_default_flag_overrides_preset(cli, stack_file, tmp_path):
    cli("preset", "save", "oil", "--z-step", 2, "--sample-index", 1.5, "--immersion-index", 1.5, "--flip-z")
    for flags, geometry in (((), (2, True)), (("--immersion-index", 1, "--no-flip-z"), (3, False))):
        cli("reconstruct", stack_file, "-o", tmp_path / "a.ply", "--overwrite", "--preset", "oil", *flags)
        saved_geometry = fc.load(tmp_path / "a.ply").geometry
        assert (saved_geometry.z_step, saved_geometry.flipped) == geometry
    cli("preset", "remove", "oil")


def test_inapplicable_setting_is_rejected(cloud, stack_file, tmp_path):
    views, _ = fc.simulate_views(rows=2, columns=2, height=32, width=32)
    (tmp_path / "dataset.json").write_text('{"format": 1}')
    for invalid_call in (
        lambda: fc.measure(cloud, binning=2),
        lambda: fc.measure(fc.measure(cloud).traced, threshold=0.9),
        lambda: fc.evaluate(tmp_path, method="surface"),
        lambda: fc.reconstruct(views, binning=4),
        lambda: fc.batch(stack_file, tmp_path / "out", position=3),
    ):
        with pytest.raises(fc.FibercloudError, match="does not apply"):
            invalid_call()


def test_wrong_argument_type_raises_fibercloud_error(cloud, tmp_path):
    views, _ = fc.simulate_views(rows=2, columns=2, height=32, width=32)
    result = fc.measure(cloud)
    for invalid_call, expected_message in (
        (lambda: fc.measure(views), "needs a z-stack"),
        (lambda: fc.all_in_focus(views), "needs a z-stack"),
        (lambda: fc.save(result.traced, tmp_path / "a.vtu"), "Only a cloud"),
        (lambda: fc.save(tmp_path / "a.ply", cloud), "Only a cloud"),
        (lambda: cloud.with_threshold(50), "from 0 to 1"),
    ):
        with pytest.raises(fc.FibercloudError, match=expected_message):
            invalid_call()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_gui_without_display_writes_cloud_file(cli, stack_file, cloud, tmp_path, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "web-cloud.ply").write_text("earlier work")
    assert "no display" in cli("gui", stack_file)
    assert len(fc.load("web-cloud-2.ply")) == len(cloud)


@pytest.mark.parametrize(
    ("code", "unexpected_module"),
    [
        ("from napari_fibercloud.cli import run_command; run_command(['--help'])", "numpy"),
        ("import napari_fibercloud.gui.docks.reconstruct", "torch"),
        ("import numpy, napari_fibercloud as fc; fc.reconstruct(numpy.zeros((4, 40, 40)))", "napari"),
    ],
)
def test_heavy_libraries_are_imported_lazily(code, unexpected_module):
    assert (
        subprocess.run(
            [sys.executable, "-c", f"{code}; import sys; sys.exit({unexpected_module!r} in sys.modules)"]
        ).returncode
        == 0
    )
