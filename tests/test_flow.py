"""`flow` on traced fibers and generated webs, and its files."""

import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from flow_geometries import create_cylinder_array, create_random_web

import napari_fibercloud as fc
from napari_fibercloud.cli import run_command
from napari_fibercloud.core.fiber_population import FiberPopulation
from napari_fibercloud.core.jobs import run_job
from napari_fibercloud.core.quality import Quality, QualityReason, Verdict
from napari_fibercloud.filtration import generated_webs
from napari_fibercloud.filtration.distance_fields import measure_solid
from napari_fibercloud.filtration.sample_volumes import voxelize_box
from napari_fibercloud.io.centerlines import save_centerlines


@pytest.fixture(scope="module")
def measurement():
    return fc.measure(create_random_web((64, 96, 96), 8, 0.1), imaging="sectioned", density=0.9)


@pytest.fixture(scope="module")
def result(measurement):
    return fc.flow(measurement)


@pytest.fixture
def small_generated_webs(monkeypatch):
    monkeypatch.setattr(generated_webs, "SIDE_DIAMETERS", 10.0)
    monkeypatch.setattr(generated_webs, "RESAMPLE_COUNT", 60)


def save_volume(is_solid, path):
    metadata = {"axes": "ZYX", "unit": "um", "spacing": 0.5}
    tifffile.imwrite(path, is_solid.astype(np.uint8) * 255, imagej=True, resolution=(2, 2), metadata=metadata)
    return path


def test_traced_web_agrees_with_its_measurement_and_with_davies(measurement, result):
    assert result["describes"] == "imaged_slab"
    assert result["sample_solidity"] == pytest.approx(measurement["solidity"], rel=0.02)
    assert 0.5 < result["permeability_m2"] / result["davies_permeability_m2"] < 2  # the field is small
    assert result["discretization_error"] < 0.05
    assert result["mean_flow_pore_diameter_um"] < result["bubble_point_diameter_um"]
    assert 0.1 < result["most_penetrating_size_um"] < 0.7
    assert result["quality_factor_per_pa"] * result["pressure_drop_pa"] == pytest.approx(
        -np.log1p(-result["efficiency_300nm"]), rel=1e-3
    )
    top, bottom = measurement["slab_um"]
    assert np.median([line[-1, 0] for line in result.field.streamlines]) == pytest.approx(bottom, abs=3)
    assert result.field.bubble_path[[0, -1], 0] == pytest.approx([top, bottom], abs=3)


def test_unobserved_area_is_not_air(measurement):
    is_valid = np.ones((96, 96), bool)
    is_valid[:, 56:] = False
    masked = fc.flow(replace(measurement.traced, valid_area=fc.ValidArea.from_mask(is_valid)), imaging="sectioned")
    cropped = fc.flow(measurement.traced, imaging="sectioned", region="0:56:0:96")
    assert masked["permeability_m2"] / cropped["permeability_m2"] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("thickness_ratio", [1, 0.4])
def test_generated_fibers_have_the_measured_solidity_and_orientation(thickness_ratio):
    diameters, size_um = np.array([6.0, 10.0]), np.array([60.0, 120, 120])
    population = FiberPopulation(
        np.array([3e3, 1e3]),
        diameters,
        diameters * thickness_ratio,
        np.array([0, 90]),
        np.zeros(2),
        1.2e6 * thickness_ratio,
    )
    fibers, ratios = generated_webs.generate_fibers(population, size_um, np.random.default_rng(0))
    volume = run_job(voxelize_box(fibers, ratios, np.array([np.zeros(3), size_um]), population, 1.3))
    assert measure_solid(volume.distance)[0] == pytest.approx(population.solidity, rel=0.06)
    assert all(np.ptp(line[:, 1 if line[0, 3] == 3 else 2]) < 1e-6 for line in fibers.lines.values())


def test_generated_web_scales_with_basis_weight_and_diameter(measurement, result, small_generated_webs):
    web, finer = (
        fc.flow(measurement, basis_weight=6 * scale, diameter_scale=scale, webs=2).generated_web for scale in (1, 0.8)
    )
    assert web["sample_thickness_um"] == pytest.approx(6 / 0.9 / result["sample_solidity"], rel=1e-4)
    low, high = web.intervals["permeability_m2"]
    assert low < result["permeability_m2"] < high
    assert finer["permeability_m2"] / web["permeability_m2"] == pytest.approx(0.64, rel=0.01)
    assert finer["bubble_point_diameter_um"] / web["bubble_point_diameter_um"] == pytest.approx(0.8, rel=0.01)
    assert finer["efficiency_300nm"] > web["efficiency_300nm"]


def test_command_writes_the_files_and_checks_limits(tmp_path, capsys):
    from vtkmodules.util.numpy_support import vtk_to_numpy
    from vtkmodules.vtkIOXML import vtkXMLImageDataReader

    is_solid = create_cylinder_array(0.2, 24, (24, 48, 6))[0] < 0
    (tmp_path / "limits.toml").write_text("[pressure_drop_pa]\nmax = 1e-3\n[permeability_m2]\nmin = 1e-12\n")
    arguments = ["flow", save_volume(is_solid, tmp_path / "ct.tif"), "--segmented", "-o", tmp_path / "out"]
    assert run_command([*map(str, arguments), "--limits", str(tmp_path / "limits.toml")]) == 3
    assert "Segmented volume" in capsys.readouterr().out
    record = json.loads((tmp_path / "out" / "flow.json").read_text())
    assert {key: check["status"] for key, check in record["limits"].items()} == {
        "pressure_drop_pa": "fail",
        "permeability_m2": "pass",
    }
    assert "mechanical capture alone" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert b"Through-pores" in zipfile.ZipFile(tmp_path / "out" / "results.xlsx").read("xl/workbook.xml")
    reader = vtkXMLImageDataReader()
    reader.SetFileName(str(tmp_path / "out" / "velocity.vti"))
    reader.Update()
    image = reader.GetOutput()
    assert (image.GetDimensions(), image.GetSpacing()) == ((6, 48, 24), (0.5, 0.5, 0.5))
    assert vtk_to_numpy(image.GetPointData().GetVectors()).mean(axis=0) == pytest.approx([0, 0, 0.0533], abs=1e-3)
    np.testing.assert_array_equal(vtk_to_numpy(image.GetPointData().GetArray("solid")), is_solid.ravel())

    is_solid[5] = True
    save_volume(is_solid, tmp_path / "ct.tif")
    assert run_command([*map(str, arguments), "--overwrite"]) == 0
    assert "no path through" in capsys.readouterr().out
    record = json.loads((tmp_path / "out" / "flow.json").read_text())
    assert (record["permeability_m2"], record["pressure_drop_pa"]) == (0, None)
    assert not (tmp_path / "out" / "velocity.vti").exists()


def test_unusable_inputs_are_refused_with_the_reason(measurement, tmp_path, run_rejected_command):
    save_centerlines(replace(measurement.traced, geometry=fc.Geometry()), tmp_path / "lines.vtu")
    assert "not calibrated" in run_rejected_command("flow", tmp_path / "lines.vtu", "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()
    invalid = replace(measurement, quality=Quality((QualityReason("x", Verdict.INVALID, "Too dark.", "Add light."),)))
    segmented = {"segmented": True, "pixel_size": 1, "z_step": 1}
    for source, options, message in [
        (invalid, {}, "invalid.*Too dark"),
        (np.ones((40, 40)), {"pixel_size": 1, "z_step": 1}, "single image"),
        (np.broadcast_to(True, (500, 500, 500)), segmented, "the limit is 64,000,000"),
        (np.zeros((5, 5, 5)), segmented, "no solid"),
        (np.ones((5, 5, 5)), segmented | {"thickness": 100}, "thickness does not apply"),
        (measurement, {"voxel": 0.05}, "the limit is"),
        (measurement, {"voxel": 5}, "too coarse"),
        (measurement.traced, {"basis_weight": 20}, "density"),
    ]:
        with pytest.raises(fc.FibercloudError, match=message):
            fc.flow(source, **options)


def test_batch_pools_a_lot_checks_flow_limits_and_resumes(
    measurement, result, small_generated_webs, in_process_workers, tmp_path, monkeypatch
):
    from napari_fibercloud.workflows import batch_flow, measure
    from napari_fibercloud.workflows.batch_results import rewrite_batch_reports

    def measure_true_fibers(*_):
        yield from ()
        return measurement

    monkeypatch.setattr(measure, "measure_source", measure_true_fibers)
    monkeypatch.setattr(batch_flow, "load_centerlines", lambda _: measurement.traced)  # saves VTK's process
    (tmp_path / "lot").mkdir()
    for index in range(2):
        save_volume(np.ones((5, 8, 8)), tmp_path / "lot" / f"field {index} of two.tif")
    (tmp_path / "limits.toml").write_text(
        "[permeability_m2]\nmin = 1e-13\n[generated_web_pressure_drop_pa]\nmax = 1e-3"
    )
    options = {"thickness": 40, "webs": 2, "limits": tmp_path / "limits.toml"}
    lots = fc.batch(tmp_path / "lot", tmp_path / "out", **options)
    assert lots["means"]["permeability_m2"]["lot"] / result["permeability_m2"] == pytest.approx(1)
    assert [check["status"] for check in lots["limits"]["lot"].values()] == ["pass", "fail"]
    web = lots["flow"]["generated_webs"]["lot"]
    assert web["sample_solidity"] == pytest.approx(result["sample_solidity"], rel=1e-3)
    assert f"from {2 * len(result.population.length_um)} measured fibers" in web["notes"][0]
    assert (
        "generated_web_pressure_drop_pa"
        in (tmp_path / "out" / "fields.csv").read_text(encoding="utf-8").splitlines()[0]
    )

    monkeypatch.setattr(batch_flow, "load_centerlines", None)
    monkeypatch.setattr(generated_webs, "generate_fibers", None)
    assert fc.batch(tmp_path / "lot", tmp_path / "out", **options)["flow"] == lots["flow"]

    path = next((tmp_path / "out").glob("fields/*/summary.json"))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"fiber_count": 99}))
    checks = rewrite_batch_reports(tmp_path / "out").limit_checks["lot"]
    assert [check.status for check in checks] == ["inconclusive"] * 2
