"""Tracing of exact clouds whose points carry the model's attributes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import napari_fibercloud as fc
from napari_fibercloud.core.cloud import ATTRIBUTE_DTYPE
from napari_fibercloud.tracing.trace import trace_fibers

EXTENT = (40, 240, 300)


def make_fiber_points(y, radius, z=20.0, amplitude=0.0, sides=(1, -1)):
    """Return the candidates and attributes of a sinusoidal fiber along x. Side 0 is its axis."""
    x = np.tile(np.arange(300.0), len(sides))
    angle, offset = np.arctan(amplitude / 15 * np.cos(x / 15)), radius * np.repeat(sides, 300)
    attributes = np.zeros(len(x), ATTRIBUTE_DTYPE)
    attributes["radius"], attributes["radius_error"], attributes["direction"] = radius, 0.15, angle
    attributes["axis_dy"], attributes["axis_dx"] = -offset * np.cos(angle), offset * np.sin(angle)
    rows, columns = y + amplitude * np.sin(x / 15) - attributes["axis_dy"], x - attributes["axis_dx"]
    return np.column_stack([np.full(len(x), z), rows, columns, np.full(len(x), 0.9)]), attributes


def make_cloud(*fibers):
    candidates, attributes = map(np.concatenate, zip(*fibers, strict=True))
    candidates[:, :3] += np.random.default_rng(0).normal(0, 0.08, (len(candidates), 3))
    return fc.PointCloud(candidates.astype(np.float32), extent=EXTENT, attributes=attributes)


def trace_rows_and_radii(*fibers):
    lines = trace_fibers(make_cloud(*fibers)).lines.values()
    return np.array(sorted((line[:, 1].mean(), line[:, 3].mean()) for line in lines))


@given(st.floats(0.6, 1.4), st.floats(0, 10))
def test_a_fiber_too_thin_for_two_edges_is_traced_along_its_axis(radius, amplitude):
    (line,) = trace_fibers(make_cloud(make_fiber_points(100, radius, amplitude=amplitude, sides=(0,)))).lines.values()
    assert np.ptp(line[:, 2]) > 295
    assert np.abs(line[:, 1] - 100 - amplitude * np.sin(line[:, 2] / 15)).mean() < 0.3
    assert line[:, 3].mean() == pytest.approx(radius, rel=0.02)


def test_two_parallel_thin_fibers_are_not_the_edges_of_one():
    traced = trace_rows_and_radii(*(make_fiber_points(y, 1, sides=(0,)) for y in (100, 112)))
    np.testing.assert_allclose(traced, [(100, 1), (112, 1)], atol=0.1)


def test_a_thick_fiber_among_thin_ones_is_traced():
    thin_fibers = (make_fiber_points(y, 4, z) for y, z in ((10, 8), (30, 30), (215, 12), (230, 25)))
    traced = trace_rows_and_radii(make_fiber_points(120, 65), *thin_fibers)
    np.testing.assert_allclose(traced, [(10, 4), (30, 4), (120, 65), (215, 4), (230, 4)], atol=0.2)


def test_the_focal_line_of_a_clear_fiber_is_no_fiber():
    cloud = make_cloud(make_fiber_points(120, 35), make_fiber_points(120, 3, z=12), make_fiber_points(20, 3, z=12))
    fibers = trace_fibers(cloud)
    assert sorted(line[:, 3].mean() for line in fibers.lines.values()) == pytest.approx([3, 35], abs=0.1)
    assert fibers.untraced_fraction < 0.02


def test_one_edge_of_a_wide_object_is_no_fiber():
    traced = trace_rows_and_radii(make_fiber_points(60, 6), make_fiber_points(150, 12, sides=(1,)))
    np.testing.assert_allclose(traced, [(60, 6)], atol=0.1)


@pytest.mark.parametrize("suffix", [".ply", ".vtu"])
def test_attributes_survive_saving(suffix, tmp_path):
    cloud = make_cloud(make_fiber_points(100, 5, amplitude=4))
    cloud.attributes["is_depth_bound"][::3] = True
    fc.save(cloud, tmp_path / f"cloud{suffix}")
    np.testing.assert_array_equal(fc.load(tmp_path / f"cloud{suffix}").attributes, cloud.attributes)


def test_a_cloud_gives_the_diameter_of_fibers_beyond_the_predicted_radius_range():
    stack, truth = fc.simulate(
        diameter=100, diameter_spread=0.1, slices=16, height=256, width=256, z_step=20, aperture=0.15, seed=7
    )
    assert fc.measure(fc.reconstruct(stack))["diameter_mean_um"] == pytest.approx(2 * truth.axes[:, 4].mean(), rel=0.04)
