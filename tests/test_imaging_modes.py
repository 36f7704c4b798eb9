"""Single images and sectioned volumes."""

import json
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from PIL import Image

import napari_fibercloud as fc
from napari_fibercloud.acquisition.frames import find_stalls
from napari_fibercloud.acquisition.thumbnails import compute_thumbnail, remove_means
from napari_fibercloud.acquisition.unrelated_fields import detect_unrelated_fields
from napari_fibercloud.core.geometry import Geometry
from napari_fibercloud.core.quantities import DEPTH_QUANTITIES, MICROMETER_GEOMETRY, get_quantity_key
from napari_fibercloud.core.valid_area import ValidArea

SEM_OPTIONS = {"imaging": "sem", "height": 160, "width": 192, "pixel_size": 0.1, "diameter": 1.2, "coverage": 0.4}


@pytest.fixture(scope="module")
def sem_fields():
    simulated = [fc.simulate(seed=seed, **SEM_OPTIONS) for seed in range(3)]
    return [(stack.to_array()[0], truth) for stack, truth in simulated]


@pytest.fixture(scope="module")
def sem_result(sem_fields):
    return fc.measure(sem_fields[0][0], pixel_size=0.1)


@pytest.fixture
def sem_directory(sem_fields, tmp_path):
    (tmp_path / "lot").mkdir()
    for index, (image, _) in enumerate(sem_fields):
        Image.fromarray(image).save(tmp_path / "lot" / f"field_{index}.png")
    return tmp_path / "lot"


def create_straight_fibers(rows_and_depths, slice_count, radius=5.0, **provenance):
    """Return fibers along x, in a field of 100 x 200 pixels with cubic 1 µm voxels."""
    x = np.linspace(-0.5, 199.5, 81)
    lines = {
        fiber_id: np.column_stack(np.broadcast_arrays(z, y, x, radius, 0.9))
        for fiber_id, (y, z) in enumerate(rows_and_depths, 1)
    }
    geometry = Geometry(1.0 if slice_count > 1 else None, (1.0, 1.0))
    return fc.Fibers(lines, geometry, (slice_count, 100, 200), provenance=provenance)


def list_codes(result):
    return [diagnostic.code for diagnostic in result.all_diagnostics]


def test_single_image_gives_diameter_and_orientation(sem_fields, sem_result):
    axes = sem_fields[0][1].axes
    steps = np.diff(axes[:, 1:3], axis=0)[np.linalg.norm(np.diff(axes[:, 1:3], axis=0), axis=1) < 2]
    assert sem_result["diameter_mean_um"] == pytest.approx(0.2 * axes[:, 4].mean(), rel=0.06)
    expected_tensor = steps[:, ::-1].T @ steps[:, ::-1] / np.square(steps).sum()
    assert np.array(sem_result["orientation_tensor_xy"]) == pytest.approx(expected_tensor, abs=0.06)


def test_single_image_has_no_quantity_that_needs_depth(sem_result):
    summary = sem_result.summary
    for key in (get_quantity_key(name, MICROMETER_GEOMETRY) for name in DEPTH_QUANTITIES):
        assert summary[key] is None
        assert "single image" in summary["unknown"][key]
    assert not [key for key in (*summary, *sem_result.table) if key.endswith("_slice")]
    assert (summary["objective_faces"], summary["lower_bounds"]) == (None, [])


def test_single_image_of_unknown_origin_is_doubtful(sem_result):
    assert sem_result["quality"] == "doubtful"
    assert "take a z-stack" in str(sem_result)


def test_every_form_of_a_single_image_gives_one_result(sem_fields, sem_result, tmp_path, cli):
    image = sem_fields[0][0]
    cli(
        "simulate",
        "-o",
        tmp_path / "a.tif",
        *(f"--{name.replace('_', '-')}={value}" for name, value in SEM_OPTIONS.items()),
    )
    summary = json.loads(cli("measure", tmp_path / "a.tif", "-o", tmp_path / "result", "--json"))
    results = [
        summary,
        fc.measure(tmp_path / "result" / "centerlines.vtu", z_step=2),
        fc.measure(np.dstack([image] * 3), pixel_size=0.1, z_step=2),
        fc.measure(image[None].astype(np.uint16) * 257, pixel_size=0.1),
    ]
    for result in results:
        assert result["porosity"] is None
        for key in ("diameter_mean_um", "coverage", "alignment"):
            assert result[key] == pytest.approx(sem_result[key], rel=0.01)


def test_single_image_excludes_nan_regions(sem_fields):
    image = np.pad(sem_fields[0][0].astype(np.float32), ((0, 0), (0, 96)), constant_values=np.nan)
    result = fc.measure(image)
    assert result["field_area_px2"] == pytest.approx(160 * 192, rel=0.01)
    assert result["unknown"]["diameter_mean_um"] == "it needs the pixel size"


@pytest.mark.parametrize("shape", [(1, 1), (2, 50), (64, 64)])
@pytest.mark.parametrize("noise_sigma", [0, 5])
def test_empty_single_image_has_no_fibers(shape, noise_sigma):
    assert fc.measure(np.random.default_rng(0).normal(100, noise_sigma, shape))["fiber_count"] == 0


def test_single_image_is_rejected_where_depth_is_needed(sem_directory, tmp_path, run_rejected_command):
    path = sem_directory / "field_0.png"
    assert "`measure`" in run_rejected_command("reconstruct", path, "-o", tmp_path / "a.ply")
    assert "no depth" in run_rejected_command("measure", path, "-o", tmp_path / "a", "--stl")
    assert "z binning does not apply" in run_rejected_command("measure", path, "-o", tmp_path / "a", "--z-binning=2")


def test_coverage_counts_overlaps_once_and_only_the_valid_area():
    fibers = create_straight_fibers([(20, 0), (25, 0), (70, 0)], 1)
    assert fc.measure(fibers)["coverage"] == pytest.approx(0.25, abs=0.004)
    valid_area = ValidArea.from_mask(np.indices((100, 200))[0] < 50)
    assert fc.measure(replace(fibers, valid_area=valid_area))["coverage"] == pytest.approx(0.3, abs=0.004)


def test_batch_measures_each_single_image(sem_directory, sem_result, tiny_stack, tmp_path, in_process_workers):
    tifffile.imwrite(sem_directory / "stack.tif", tiny_stack)
    (sem_directory / "field_2.png").unlink()
    summary = fc.batch(sem_directory, tmp_path / "lots", single_images=True, pixel_size=0.1)
    assert summary["fields"] == {"lot": 2}
    assert summary["means"]["diameter_mean_um"]["lot"] == pytest.approx(sem_result["diameter_mean_um"], rel=0.2)
    assert "not a single image" in summary["failures"]["lot/stack.tif"]
    assert "fields_uncalibrated" not in [entry["code"] for entry in summary["diagnostics"]]


@pytest.mark.parametrize("command", ["measure", "batch"])
def test_unrelated_fields_are_not_a_stack(command, sem_directory, tmp_path, run_rejected_command):
    assert "--single-images" in run_rejected_command(command, sem_directory, "-o", tmp_path / "result")


def test_coarse_stacks_and_noise_are_not_unrelated_fields(slices):
    sections = fc.simulate(imaging="ct", slices=12, height=128, width=160, z_step=14)[0].to_array()
    noise = np.random.default_rng(0).normal(100, 5, (5, 64, 64))
    for images in (slices[2::5], slices[8::6][:3], sections, noise):
        assert not detect_unrelated_fields(np.stack([compute_thumbnail(image, 4) for image in images]))


def test_sectioned_volume_has_no_occlusion_limit():
    positions = [(y, z) for z in range(-1, 121, 12) for y in (14, 38, 62, 86)]
    fibers = create_straight_fibers(np.clip(positions, 0, 119), 120, sectioned_probability=0.9)
    result = fc.measure(fibers)
    assert (result["slab_um"], result["objective_faces"]) == ([1, 118], None)
    assert result["solidity"] == pytest.approx(36 * np.pi * 25 / (100 * 117), rel=1e-3)
    assert {"sectioned_volume_recognized", "lower_bounds_web_truncated"} <= set(list_codes(result))

    widefield = fc.measure(fibers, imaging="widefield")
    assert np.ptp(widefield["slab_um"]) < 70
    assert "lower_bounds_far_face_occluded" in list_codes(widefield)
    assert fc.measure(replace(fibers, provenance={}), imaging="sectioned")["solidity"] == result["solidity"]


def test_fibers_in_an_end_slice_give_no_porosity():
    result = fc.measure(create_straight_fibers([(20, 19), (60, 19)], 20, radius=0.8))
    assert result["porosity"] is None
    assert "end of the stack" in result["unknown"]["porosity"]


def test_end_margin_follows_the_z_binning():
    result = fc.measure(create_straight_fibers([(20, 1.5), (60, 30)], 60, bins=(4, 1, 1)))
    assert result["slab_um"] == [5.5, 35]
    assert "thickness_um" in result["lower_bounds"]


def test_only_sectioned_stacks_are_recognized(cloud):
    stack, truth = fc.simulate(imaging="ct", slices=32, height=128, width=160, z_step=2, diameter=10, seed=1)
    result = fc.measure(stack)
    assert result["diameter_mean_um"] == pytest.approx(2 * truth.axes[:, 4].mean(), rel=0.05)
    assert "sectioned_volume_recognized" in list_codes(result)
    assert "sectioned_volume_recognized" not in list_codes(fc.measure(cloud))


def test_empty_sections_are_not_a_stall():
    sections = fc.simulate(imaging="ct", slices=64, height=128, width=160, z_step=1, diameter=10, coverage=1.2, seed=1)
    assert not find_stalls(remove_means(np.stack([compute_thumbnail(image, 4) for image in sections[0].to_array()])))


def test_all_in_focus_image_gives_the_diameter(web):
    result = fc.measure(fc.all_in_focus(web[0]))
    assert result["diameter_mean_px"] == pytest.approx(2 * web[1].axes[:, 4].mean(), rel=0.12)
