"""Tracing and measuring, on exact clouds and on simulated stacks."""

import errno
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tifffile
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from measuring import compute_errors
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOXML import vtkXMLUnstructuredGridReader

import napari_fibercloud as fc

EXTENT, GEOMETRY = (40, 200, 300), fc.Geometry(2.0, (0.5, 0.5))


def make_rod_edges(y, radius=6, z=20.0, degrees=0.0, slope=0.0, x=149.5, span=(-400, 400)):
    """Return the two edges (n, 3) of a straight fiber through (z, y, x), with `slope` in slices per pixel."""
    along, angle = np.arange(*span), np.radians(degrees)
    direction, normal = np.array([slope, np.sin(angle), np.cos(angle)]), np.array([0, np.cos(angle), -np.sin(angle)])
    return np.concatenate([(z, y, x) + along[:, None] * direction + side * radius * normal for side in (1, -1)])


def make_cloud(*point_sets, geometry=GEOMETRY):
    zyx = np.unique(np.concatenate([np.empty((0, 3)), *point_sets]).round(4), axis=0)
    zyx = zyx[((zyx > -0.5) & (zyx < np.subtract(EXTENT, 0.5))).all(axis=1)]
    zyx += np.random.default_rng(0).normal(0, 0.08, zyx.shape)
    return fc.PointCloud(np.column_stack([zyx, np.full(len(zyx), 0.8)]).astype(np.float32), geometry, EXTENT)


@given(st.floats(-89, 89), st.floats(1.6, 16), st.floats(-0.08, 0.08))
def test_one_rod_is_measured_exactly_to_the_border(degrees, radius, climb):
    result, angle = fc.measure(make_cloud(make_rod_edges(99.5, radius, 20, degrees, climb))), np.radians(degrees)
    projected_length = min(300 / abs(np.cos(angle)), 200 / max(abs(np.sin(angle)), 1e-9))
    step = np.array([0.5 * np.cos(angle), 0.5 * np.sin(angle), 2 * climb])
    assert result["fiber_count"] == 1
    assert result["diameter_mean_um"] == pytest.approx(radius, abs=0.08)
    assert result["fiber_length_um"] == pytest.approx(projected_length * np.linalg.norm(step), rel=0.01)
    assert result["dominant_direction_deg"] == pytest.approx(degrees, abs=0.3)
    np.testing.assert_allclose(result["orientation_tensor_xyz"], np.outer(step, step) / (step @ step), atol=0.01)
    assert result.table["out_of_plane_deg"][0] == pytest.approx(np.degrees(np.arctan(4 * abs(climb))), abs=1)
    assert result["intervals"] == {}


@pytest.mark.parametrize("gap", [4, 12, 30])
@pytest.mark.parametrize("count", [2, 3, 4])
def test_gaps_between_parallel_fibers_are_not_fibers(count, gap):
    rows = 30 + np.arange(count) * (12 + gap)
    fibers = fc.measure(make_cloud(*map(make_rod_edges, rows))).fibers
    assert sorted(line[:, 1].mean() for line in fibers.lines.values()) == pytest.approx(rows, abs=0.3)


def test_a_bundle_is_two_fibers():
    result = fc.measure(make_cloud(make_rod_edges(94), make_rod_edges(106)))
    assert result.table["diameter_um"] == pytest.approx([6, 6], abs=0.1)


def test_occluded_section_is_bridged_and_recorded():
    result = fc.measure(
        make_cloud(
            make_rod_edges(100, span=(-400, -30)), make_rod_edges(100, span=(30, 400)), make_rod_edges(100, 25, 8, 90)
        )
    )
    assert result["fiber_count"] == 2
    assert sorted(result.table["seen_share"]) == pytest.approx([0.81, 1], abs=0.03)
    assert result["crossings_per_mm2"] == pytest.approx(1e6 / (150 * 100))


def test_an_arc_has_its_curvature_and_crimp():
    angles = np.arange(0, np.pi, 1 / 86)
    arcs = [np.column_stack([20 + 0 * angles, 50 + r * np.sin(angles), 150 + r * np.cos(angles)]) for r in (75, 85)]
    table = fc.measure(make_cloud(*arcs)).table
    assert table["curvature_per_um"] == pytest.approx([1 / 40], rel=0.1)
    assert table["crimp"] == pytest.approx([1 - 2 / np.pi], abs=0.03)


@pytest.fixture(scope="module")
def lattice():
    """Four rods along x, 25 µm apart, over three along y; 6 µm thick, with their axes 20 µm apart in depth."""
    return make_cloud(
        *(make_rod_edges(24.5 + 50 * n, z=15) for n in range(4)),
        *(make_rod_edges(100, z=25, degrees=90, x=49.5 + 100 * n) for n in range(3)),
    )


def test_lattice_statistics_match_analytic_values(lattice):
    result, volume = fc.measure(lattice, machine_direction=0, density=0.9), np.pi * 9 * (4 * 150 + 3 * 100)
    expected = {
        "thickness_um": 26,
        "solidity": volume / (150 * 100 * 26),
        "basis_weight_g_per_m2": 0.9 * volume / (150 * 100),
        "machine_to_cross": 2,
        "alignment": 1 / 3,
        "crossings_per_mm2": 12e6 / (150 * 100),
        "diameter_d50_um": 6,
        "slab_um": [27, 53],
    }
    assert {key: result[key] for key in expected} == {
        key: pytest.approx(entry, rel=0.03) for key, entry in expected.items()
    }
    assert (result["contacts_per_mm"], result["lower_bounds"]) == (0, [])
    assert 18 < result["pore_d50_um"] <= result["pore_d90_um"] <= 26.5
    low, high = result["intervals"]["porosity"]
    assert low < result["porosity"] < high
    edges, solidity = result.curves["solidity"]
    assert solidity @ np.diff(edges) == pytest.approx(volume / (150 * 100), rel=0.03)


def test_region_and_edits_change_the_totals(lattice):
    left = fc.measure(lattice, region=(0, 100, 0, 100))
    assert (left["fiber_count"], left["field_area_um2"]) == (3, 2500)
    assert left["fiber_length_um"] == pytest.approx(150, rel=0.01)
    split = fc.split_fiber(left.traced, 1, 0.25)
    assert sorted(fc.measure(split).table["length_um"])[0] == pytest.approx(37.5, abs=2)
    np.testing.assert_array_equal(fc.join_fibers(split, 1, 8).lines[1], left.traced.lines[1])
    fewer = fc.measure(fc.delete_fibers(split, [1, 8]))
    assert fewer["fiber_length_um"] == pytest.approx(750, rel=0.01)
    assert fewer["provenance"]["edits"] == ["split 1", "deleted 1, 8"]


def test_saved_center_lines_ignore_the_region(lattice, tmp_path):
    fc.save(fc.measure(lattice, region="0:100:0:200"), tmp_path)
    assert fc.measure(tmp_path / "centerlines.vtu")["porosity"] == pytest.approx(fc.measure(lattice)["porosity"])


def test_collinear_fibers_are_not_joined_across_an_empty_gap():
    assert (
        fc.measure(make_cloud(make_rod_edges(100, span=(-130, -50)), make_rod_edges(100, span=(30, 110))))[
            "fiber_count"
        ]
        == 2
    )


@pytest.mark.parametrize(("spacing", "copies"), [(0.1, 1), (0.25, 1), (1, 3)])
def test_a_table_of_points_may_have_any_spacing(tmp_path, spacing, copies):
    x = np.arange(0, 200, spacing)
    rows = [np.column_stack([x, 0 * x + y, 0 * x + z]) for y, z in ((20, 10), (32, 10), (60, 40), (90, 40))] * copies
    np.savetxt(tmp_path / "cloud.csv", np.concatenate(rows), delimiter=",", header="x_um,y_um,z_um", comments="")
    assert sorted(fc.measure(tmp_path / "cloud.csv").table["diameter_um"]) == pytest.approx([12, 30], abs=0.2)


def test_planar_and_uniform_clouds_have_no_fibers():
    planar_points, uniform_points = (
        np.argwhere(np.ones((1, 80, 90))) + 20,
        np.random.default_rng(0).uniform(0, (8, 100, 100), (6000, 3)),
    )
    assert [fc.measure(make_cloud(points))["diameter_mean_um"] for points in (planar_points, uniform_points)] == [
        None,
        None,
    ]


def test_a_bond_patch_is_neither_fiber_nor_pore():
    angles = np.arange(0, 2 * np.pi, 1 / 45)
    rim = np.column_stack([20 + 0 * angles, 100 + 45 * np.sin(angles), 150 + 45 * np.cos(angles)])
    result = fc.measure(
        make_cloud(
            rim,
            make_rod_edges(100, span=(-400, -45)),
            make_rod_edges(100, span=(45, 400)),
            make_rod_edges(20, z=10),
            make_rod_edges(180, z=30),
        )
    )
    assert result["bond_area_um2"] == pytest.approx(np.pi * 22.5**2, rel=0.05)
    assert (result["fiber_count"], result["fiber_length_um"]) == (4, pytest.approx(450 - 45, rel=0.02))
    solid = result["fiber_volume_um3"] / result["thickness_um"]
    assert result["solidity"] == pytest.approx(solid / (15_000 - result["bond_area_um2"]), rel=0.01)


@pytest.mark.parametrize("arched", [True, False])
def test_an_arched_outline_encloses_a_corner_and_a_straight_one_does_not(arched):
    angles = np.arange(0, np.pi / 2, 1 / 80)
    y, x = 80 * np.stack([np.sin(angles), np.cos(angles)]) / (1 if arched else np.sin(angles) + np.cos(angles))
    result = fc.measure(
        make_cloud(np.column_stack([20 + 0 * y, y, x]), make_rod_edges(120, z=10), make_rod_edges(180, z=30))
    )
    assert result["bond_area_um2"] == pytest.approx(np.pi * 40**2 / 4 * arched, rel=0.06)


def test_simulated_stack_is_measured_within_tolerance(web, cloud):
    errors = compute_errors(fc.measure(cloud), web[1].edges, web[1].axes)
    limits = {"diameter": 5, "tensor": 0.04, "length": 10, "volume": 15, "solidity": 15}
    assert all(abs(errors[name]) < limit for name, limit in limits.items()), errors
    assert errors["whole"] >= 80


def test_occluded_depths_are_excluded_in_either_z_order():
    stack, truth = fc.simulate(coverage=3, slices=80, height=176, width=208, diameter=12, seed=21)
    forward, backward = fc.measure(stack), fc.measure(stack, flip_z=True)
    assert (forward["objective_faces"], backward["objective_faces"]) == ("first", "last")
    assert "thickness_um" in forward["lower_bounds"]
    assert forward["slab_um"][1] < 0.9 * 5 * truth.axes[:, 0].max()
    assert abs(compute_errors(forward, truth.edges, truth.axes)["solidity"]) < 15
    assert backward["solidity"] == pytest.approx(forward["solidity"], rel=0.12)
    np.testing.assert_allclose(backward["orientation_tensor_xyz"], forward["orientation_tensor_xyz"], atol=0.03)


def test_reference_stacks_are_measured_within_tolerance(shared):
    for name in ("dense", "reflected", "spunbond"):
        truth = np.load(shared / "bench" / "stacks" / f"{name}.npz")
        errors = compute_errors(fc.measure(shared / "bench" / "stacks" / f"{name}.tif"), truth["edges"], truth["axes"])
        assert max(abs(errors[entry]) for entry in ("length", "volume", "solidity")) < 15
        assert (errors["tensor"] < 0.04, errors["whole"] >= 80) == (True, True)


@pytest.mark.parametrize("suffix", ["ply", "vtu", "csv"])
def test_saved_cloud_gives_the_same_quantities(cloud, cli, tmp_path, suffix):
    cloud = replace(cloud, geometry=fc.Geometry(1.5, (0.3, 0.3)))
    fc.save(cloud, tmp_path / f"cloud.{suffix}")
    saved, direct = (
        json.loads(cli("measure", tmp_path / f"cloud.{suffix}", "-o", tmp_path / "out", "--json")),
        fc.measure(cloud),
    )
    for key in ("diameter_mean_um", "fiber_length_um"):
        assert saved[key] == pytest.approx(direct[key], rel=0.05 if suffix == "csv" else 0.005)
    if suffix == "csv":
        assert saved["porosity"] is None
        assert "size of the field" in saved["unknown"]["porosity"]
        assert "fiber_length_um" in saved["lower_bounds"]


def test_a_saved_clouds_threshold_cannot_be_lowered(cloud, tmp_path):
    fc.save(cloud.with_threshold(np.float32(0.5)), tmp_path / "a.ply")
    for source, used in ((tmp_path / "a.ply", 0.5), (cloud, 0.2)):
        assert fc.measure(source, threshold=0.2).traced.provenance["threshold"] == used


@pytest.mark.parametrize("geometry", [fc.Geometry(), fc.Geometry(2.0), fc.Geometry(None, (0.5, 0.5))])
def test_no_calibration_is_invented(lattice, tmp_path, geometry):
    result = fc.measure(replace(lattice, geometry=geometry), density=1)
    fc.save(result, tmp_path)
    for key in (
        "fiber_length_um",
        "fiber_volume_um3",
        "orientation_tensor_xyz",
        "porosity",
        "out_of_plane_mean_deg",
        "basis_weight_g_per_m2",
    ):
        assert result[key] is None
    assert result[f"diameter_mean_{result.unit}"] == pytest.approx(6 if geometry.pixel_size else 12, rel=0.02)
    assert "out_of_plane_deg" not in result.table
    assert ("µm" in (tmp_path / "report.html").read_text(encoding="utf-8")) == (geometry != fc.Geometry())
    with pytest.raises(fc.FibercloudError, match="needs the pixel size"):
        fc.save(result, tmp_path / "solid", stl=True)


@pytest.mark.parametrize("points", [0, 3000])
def test_report_states_that_no_fibers_were_found(tmp_path, points):
    result = fc.measure(make_cloud(np.random.default_rng(0).uniform(0, EXTENT, (points, 3))))
    fc.save(result, tmp_path, stl=True)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert [summary[key] for key in ("fiber_count", "porosity", "diameter_mean_um", "thickness_um")] == [
        0,
        None,
        None,
        None,
    ]
    assert "Nothing was measured" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert fc.measure(tmp_path / "centerlines.vtu")["fiber_count"] == 0


def test_output_files_are_mutually_consistent(stack_file, cli, run_rejected_command, tmp_path):
    output_directory = tmp_path / "new" / "out"
    cli("measure", stack_file, "-o", output_directory, "--stl", "--labels", "--pixel-size", 1)
    summary, table = (
        json.loads((output_directory / "summary.json").read_text()),
        pd.read_csv(output_directory / "fibers.csv"),
    )
    assert table["length_um"].sum() == pytest.approx(summary["fiber_length_um"], rel=1e-4)
    mesh, labels = trimesh.load(output_directory / "web.stl"), fc.read(output_directory / "labels.tif")
    assert mesh.is_watertight
    assert mesh.volume == pytest.approx(summary["fiber_volume_um3"], rel=0.1)
    assert (labels.to_array() > 0).sum() * labels.geometry.z_step**3 == pytest.approx(
        summary["fiber_volume_um3"], rel=0.06
    )
    assert set(np.unique(tifffile.imread(output_directory / "labels.tif"))) == {0, *table["fiber"]}
    reader = vtkXMLUnstructuredGridReader(file_name=str(output_directory / "centerlines.vtu"))
    reader.Update()
    grid = reader.GetOutput()
    segments = vtk_to_numpy(grid.GetCells().GetConnectivityArray()).reshape(-1, 2)
    steps = np.diff(vtk_to_numpy(grid.GetPoints().GetData())[segments], axis=1)
    assert np.linalg.norm(steps, axis=-1).sum() == pytest.approx(summary["fiber_length_um"], rel=1e-3)
    assert fc.measure(output_directory / "centerlines.vtu")["porosity"] == pytest.approx(summary["porosity"], abs=1e-4)
    assert "already exists" in run_rejected_command("measure", stack_file, "-o", output_directory)
    assert "is a file" in run_rejected_command("measure", stack_file, "-o", stack_file)
    assert "outside the field" in run_rejected_command(
        "measure", stack_file, "-o", tmp_path / "b", "--region", "900:950:0:10"
    )


def test_overwriting_removes_earlier_solids_but_not_the_users_own_labels(lattice, tmp_path):
    result = fc.measure(lattice)
    (tmp_path / "labels.tif").write_bytes(b"mine")
    fc.save(result, tmp_path, overwrite=True, stl=True)
    fc.save(result, tmp_path, overwrite=True)
    assert ((tmp_path / "web.stl").exists(), (tmp_path / "labels.tif").read_bytes()) == (False, b"mine")
    fc.save(result, tmp_path, overwrite=True, labels=True)
    assert tifffile.imread(tmp_path / "labels.tif").max() == len(result.fibers)


def test_failed_write_preserves_the_previous_result(lattice, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    fc.save(fc.measure(lattice), tmp_path, stl=True)
    before = {file.name: file.read_bytes() for file in tmp_path.iterdir()}
    monkeypatch.setattr("napari_fibercloud.workflows.measure.save_json", raise_disk_full)
    with pytest.raises(fc.FibercloudError):
        fc.save(fc.measure(lattice, region="0:90:0:90"), tmp_path, overwrite=True)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege there")
def test_a_linked_file_of_a_result_is_written_through_its_link(lattice, tmp_path):
    result, table = fc.measure(lattice), tmp_path / "result/fibers.csv"
    fc.save(result, table.parent)
    expected = table.read_text()
    (tmp_path / "shared.csv").write_text("earlier")
    table.unlink()
    table.symlink_to(tmp_path / "shared.csv")
    fc.save(result, table.parent, overwrite=True)
    assert (tmp_path / "shared.csv").read_text() == expected


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_shows_the_report_and_its_name_as_text(lattice, tmp_path):
    name = '<img src=x onerror="document.title=1"> & 布'
    fc.save(fc.measure(replace(lattice, provenance={"source": name})), tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    image_check = "[...document.images].map(image => +(image.naturalWidth > 0)).join('')"
    probe = f"<script>onload = () => document.body.id = {image_check}</script>"
    (tmp_path / "probed.html").write_text(page + probe, encoding="utf-8")
    browser_flags = [
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
    ]
    browser_flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        "chromium",
        *browser_flags,
        f"--user-data-dir={tmp_path / 'profile'}",
        "--dump-dom",
        (tmp_path / "probed.html").as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=60, check=True).stdout
    assert '<body id="11111">' in dom
    assert '<h1>&lt;img src=x onerror="document.title=1"&gt; &amp; 布</h1>' in dom
