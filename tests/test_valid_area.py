"""The valid area: its encoding, its files, and its use in every denominator."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

import napari_fibercloud as fc
from napari_fibercloud.core.valid_area import ValidArea, create_full_area
from napari_fibercloud.io.valid_area_records import decode_valid_area, encode_valid_area
from napari_fibercloud.preprocessing.observed_area import _register_mask
from napari_fibercloud.preprocessing.registration.motion import Motion

EXTENT = (40, 120, 200)
LEFT_HALF = ValidArea.from_mask(np.indices(EXTENT[1:])[1] < 100)


@pytest.fixture(scope="module")
def fibers():
    """Three layers of fibers along x, and two along y."""
    along_x = [[(z, y, x, 3, 1) for x in np.linspace(-0.5, 199.5, 51)] for z in (8, 20, 32) for y in range(15, 120, 30)]
    along_y = [[(z, y, x, 3, 1) for y in np.linspace(-0.5, 119.5, 31)] for z in (14, 26) for x in range(25, 200, 50)]
    return fc.Fibers(dict(enumerate(map(np.array, along_x + along_y), 1)), fc.Geometry(2, (1, 1)), EXTENT)


@given(arrays(bool, array_shapes(min_dims=3, max_dims=3, max_side=6)))
def test_stored_area_equals_its_mask(mask):
    area = decode_valid_area(encode_valid_area(ValidArea.from_mask(mask)), mask.shape)
    z_slices = np.arange(len(mask))
    np.testing.assert_array_equal([area.get_mask(z) for z in z_slices], mask)
    np.testing.assert_array_equal(area.contains_points(np.argwhere(np.ones_like(mask)) + 0.4), mask.ravel())
    np.testing.assert_array_equal(area.count_pixels(z_slices), mask.sum(axis=(1, 2)))
    np.testing.assert_allclose(area.compute_valid_fraction(-0.5, len(mask) - 0.5), mask.mean(axis=0), atol=1e-6)


@pytest.mark.parametrize("change", [{"shape": (120, 201)}, {"slices": [1]}, {"slices": []}, {"masks": [""]}])
def test_inconsistent_record_is_rejected(change):
    with pytest.raises(ValueError, match="valid_area"):
        decode_valid_area(encode_valid_area(LEFT_HALF) | change, EXTENT)


def test_polygon_may_be_concave_and_leave_the_image():
    vertices = np.array([(-5, 1.5), (-5, 6.5), (2.5, 6.5), (2.5, 3.5), (5.5, 3.5), (5.5, 1.5)])
    expected = np.ones((8, 8), bool)
    expected[:3, 2:7] = expected[:6, 2:4] = False
    np.testing.assert_array_equal(create_full_area((8, 8)).exclude_polygon(vertices).get_mask(), expected)


@pytest.mark.parametrize("motion", [Motion(3.2, -5.1), Motion(1.1, 2.1, 1.1, 0.2)])
def test_area_outside_the_sensor_is_excluded(motion):
    positions = np.rint(motion.map_positions(np.argwhere(np.ones((30, 40))), (30, 40)))
    expected = ((positions >= 0) & (positions < (30, 40))).all(axis=1)
    np.testing.assert_array_equal(_register_mask(np.ones((30, 40), bool), motion).ravel(), expected)


def test_excluded_half_gives_the_figures_of_the_other_half(fibers):
    masked = fc.measure(replace(fibers, valid_area=LEFT_HALF), density=1)
    cropped = fc.measure(fibers, density=1, region="0:100:0:120")
    for key in ("field_area_um2", "solidity", "basis_weight_g_per_m2", "crossings_per_mm2", "fiber_length_um"):
        assert masked[key] == pytest.approx(cropped[key], rel=0.005), key
    assert masked["pore_d50_um"] == pytest.approx(cropped["pore_d50_um"], rel=0.05)
    assert masked["unevenness"] < 0.35
    assert masked.table["ends_at_border"].tolist() == [2] * 16


def test_missing_slices_are_not_air(fibers):
    mask = np.ones(EXTENT, bool)
    mask[17:24] = False
    result, complete = fc.measure(replace(fibers, valid_area=ValidArea.from_mask(mask))), fc.measure(fibers)
    slab_depth_um = complete["thickness_um"]
    assert result["solidity"] == pytest.approx(result["fiber_volume_um3"] / (120 * 200 * (slab_depth_um - 14)), 1e-3)
    assert "lower_bounds_slices_missing" in [diagnostic.code for diagnostic in result.diagnostics]
    assert not complete["lower_bounds"]


def test_result_files_keep_the_area(fibers, tmp_path):
    fc.save(fc.measure(replace(fibers, valid_area=LEFT_HALF)), tmp_path, labels=True, voxel=2)
    labels, valid = (tifffile.imread(tmp_path / name) for name in ("labels.tif", "valid.tif"))
    np.testing.assert_array_equal(valid, np.indices(labels.shape)[2] < 50)
    assert labels[valid > 0].any()
    assert not labels[valid == 0].any()
    assert fc.measure(tmp_path / "centerlines.vtu")["field_area_um2"] == 100 * 120


def test_cloud_file_keeps_the_area(tmp_path):
    fc.save(fc.PointCloud(np.ones((1, 4), np.float32), extent=EXTENT, valid_area=LEFT_HALF), tmp_path / "cloud.ply")
    np.testing.assert_array_equal(fc.load(tmp_path / "cloud.ply").valid_area.get_mask(), LEFT_HALF.get_mask())


def test_figures_do_not_depend_on_the_row_order(cloud, tmp_path):
    fc.save(cloud, tmp_path / "a.csv")
    header, *rows = (tmp_path / "a.csv").read_text().splitlines()
    (tmp_path / "b.csv").write_text("\n".join([header, *np.random.default_rng(0).permutation(rows)]))
    first, second = (fc.measure(tmp_path / name) for name in ("a.csv", "b.csv"))
    assert len(first.traced) > 0
    np.testing.assert_array_equal(first.traced.samples, second.traced.samples)
