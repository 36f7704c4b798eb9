from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import cKDTree

import napari_fibercloud as fc
from napari_fibercloud.simulation.augmentation import CameraProfile, apply_random_camera, fuse_slices
from napari_fibercloud.simulation.bodies import Body
from napari_fibercloud.simulation.electron_imaging import render_electron_image
from napari_fibercloud.simulation.geometry import WebParameters, generate_web
from napari_fibercloud.simulation.ground_truth import compute_fiber_samples
from napari_fibercloud.simulation.microscope import ElectronOptics, Material, Optics, SectioningOptics
from napari_fibercloud.simulation.ray_optics import render_rays
from napari_fibercloud.simulation.sectioning import render_sections
from napari_fibercloud.simulation.substrate import Substrate
from napari_fibercloud.simulation.training_scenes import CATEGORIES, render_training_scene
from napari_fibercloud.simulation.wave_optics import render_waves

SHAPE = (21, 64, 48)
UNIFORM = Material(0.0, absorbance=0, texture_amplitude=0, specular_gain=0, lambertian_fraction=0, attenuation=0)


def create_cylinder(depth, radius, azimuth=0.0, center=(32.0, 24.0)):
    axis = np.outer(np.arange(-90.0, 90), [0, np.sin(azimuth), np.cos(azimuth)]) + np.array([depth, *center])
    return Body(axis, np.full(180, float(radius)), np.full(180, float(radius)))


def render_row_profiles(renderer, body, optics, material, **options):
    return renderer([body], optics, material, SHAPE, np.random.default_rng(0), **options).mean(axis=2)


def compute_centroid(weights):
    return np.average(np.arange(len(weights)), weights=weights)


@settings(max_examples=10)
@given(st.integers(0, 10_000))
def test_fibers_never_intersect(seed):
    parameters = WebParameters((6, 14), 1.0, tilt=0.3, bundling=0.4)
    web = generate_web(parameters, np.array([80.0, 64, 64]), np.random.default_rng(seed))
    for first, second in combinations(web, 2):
        distance, nearest = cKDTree(first.axis).query(second.axis)
        assert np.all(distance > 0.9 * (first.half_width[nearest] + second.half_width) - 1)


def test_the_deeper_fiber_is_occluded_at_a_crossing():
    edges, axes = compute_fiber_samples([create_cylinder(10, 5), create_cylinder(30, 3, np.pi / 2)], SHAPE, 2.0)
    upper, lower, lower_axis = edges[edges[:, 3] == 0], edges[edges[:, 3] == 1], axes[axes[:, 3] == 1]
    assert set(upper[:, 0]) == {5}
    assert set(upper[:, 1]) == {27, 37}
    assert upper[:, 4].all()
    np.testing.assert_array_equal(lower[:, 4] == 0, np.abs(lower[:, 1] - 32) < 5)
    np.testing.assert_array_equal(lower_axis[:, 5] == 0, np.abs(lower_axis[:, 1] - 32) < 5)
    np.testing.assert_allclose(upper[:, 1] + upper[:, 5], 32)
    np.testing.assert_allclose(lower[:, 2] + lower[:, 6], 24)


def test_a_junction_contains_no_edges():
    edges = compute_fiber_samples([create_cylinder(20, 8), create_cylinder(20, 8, np.pi / 2)], SHAPE, 2.0).edges
    assert np.abs(edges[:, 1:3] - [32, 24]).min(axis=1).min() == 8


def test_a_clear_fiber_is_a_lens_with_dark_edges_and_a_focal_line():
    optics = Optics("brightfield", 1.0, 3.0, 0.3, uses_wave_optics=False, condenser_ratio=0.4)
    profiles = render_row_profiles(render_rays, create_cylinder(36, 14), optics, replace(UNIFORM, index_contrast=0.5))
    assert profiles[12, [20, 44]].max() < 0.4 * profiles[12, 5]
    assert profiles[12, 32] > 0.8 * profiles[12, 5]
    focal_length = 1.5 * 14 / (2 * 0.5)
    assert profiles[:, 32].argmax() == pytest.approx((36 - focal_length) / 3, abs=2)


@pytest.mark.parametrize("imaging", ["brightfield", "fluorescence"])
@pytest.mark.parametrize("renderer", [render_rays, render_waves])
def test_a_thin_stained_fiber_is_sharpest_at_its_true_depth(renderer, imaging):
    optics = Optics(imaging, 0.5, 1.5, 0.4, uses_wave_optics=renderer is render_waves, direction_count=32)
    profiles = render_row_profiles(renderer, create_cylinder(3 * 9.3, 1.5), optics, replace(UNIFORM, absorbance=0.3))
    assert compute_centroid(np.square(np.diff(profiles, axis=1)).sum(axis=1) ** 2) == pytest.approx(9.3, abs=0.15)
    assert np.abs(profiles[9] - profiles[9, 0]).argmax() == 32


@pytest.mark.parametrize("renderer", [render_rays, render_waves])
def test_a_hollow_fiber_absorbs_in_proportion_to_its_wall_thickness(renderer):
    optics = Optics("brightfield", 1.0, 2.0, 0.15, renderer is render_waves, stray_light=0, direction_count=16)
    material = replace(UNIFORM, absorbance=1.0, lumen_ratio=0.6)
    profiles = render_row_profiles(renderer, create_cylinder(20, 14), optics, material)
    assert profiles[10, 32] / profiles[10, 3] == pytest.approx(np.exp(-0.4), abs=0.04)


def test_an_opaque_rod_has_its_true_width_and_position_in_focus():
    optics = Optics("reflected", 1.0, 3.0, 0.15, uses_wave_optics=False, stray_light=0, direction_count=128)
    profile = render_row_profiles(render_rays, create_cylinder(30, 9.3, center=(31.4, 24)), optics, UNIFORM)[10]
    assert profile.sum() == pytest.approx(18.6, abs=0.2)
    assert compute_centroid(profile) == pytest.approx(31.4, abs=0.05)


def test_the_substrate_is_sharpest_at_its_depth():
    optics = Optics("reflected", 1.0, 4.0, 0.3, uses_wave_optics=False, stray_light=1)
    web, rng = [create_cylinder(10, 2, center=(-30, 24))], np.random.default_rng(0)
    images = render_rays(web, optics, UNIFORM, SHAPE, rng, Substrate(0.7, grain_amplitude=0.2))
    assert images.std(axis=(1, 2)).argmax() == 14


@pytest.mark.parametrize("lumen_ratio", [0, 0.5])
def test_a_sectioned_fiber_has_its_true_area_and_position(lumen_ratio):
    body, material = create_cylinder(20.6, 7.3, 0.05, (31.4, 23.5)), replace(UNIFORM, lumen_ratio=lumen_ratio)
    section = render_row_profiles(render_sections, body, SectioningOptics(2.0, 0.8, 1.5), material)
    assert 2 * section.sum() == pytest.approx(np.pi * 7.3**2 * (1 - lumen_ratio**2), rel=0.01)
    assert compute_centroid(section.sum(axis=1)) == pytest.approx(10.3, abs=0.03)
    assert compute_centroid(section.sum(axis=0)) == pytest.approx(31.4, abs=0.03)


def test_an_electron_image_has_the_true_width_bright_edges_and_darker_deep_fibers():
    def render_profile(depth, edge_gain, attenuation):
        optics = ElectronOptics(100, edge_gain=edge_gain, detector_asymmetry=0, occlusion=0, background=0)
        web, material = [create_cylinder(depth, 9.3, 0.02, (31.4, 23.5))], replace(UNIFORM, attenuation=attenuation)
        return render_electron_image(web, optics, material, SHAPE[1:], np.random.default_rng(0))[0].mean(axis=1)

    assert render_profile(0, 0, 0).sum() == pytest.approx(18.6, abs=0.1)
    assert compute_centroid(render_profile(0, 0, 0)) == pytest.approx(31.4, abs=0.05)
    assert abs(render_profile(0, 1, 0).argmax() - 31.4) > 7
    assert render_profile(50, 0, 2)[31] == pytest.approx(np.exp(-1), rel=0.01)


@pytest.mark.parametrize("category", CATEGORIES)
def test_a_training_scene_is_determined_by_its_seed(category):
    first, second = (render_training_scene(5, 0, (4, 16, 16), category=category) for _ in range(2))
    assert first.intensity.shape == (1 if category == "sem" else 4, 16, 16)
    assert np.isfinite(first.intensity).all()
    np.testing.assert_allclose(first.intensity, second.intensity, atol=1e-3)
    np.testing.assert_array_equal(first.edges, second.edges)


@pytest.mark.parametrize("profile", CameraProfile)
def test_a_random_camera_does_not_shift_the_image(profile):
    torch.manual_seed(0)
    crops = (0.1 + 0.5 * torch.exp(-(((torch.arange(21.0) - 10) / 3) ** 2))).expand(64, 3, 12, 21)
    images = apply_random_camera(crops, torch.full((64,), profile))
    assert 0 <= images.min() < images.max() <= 1
    profile_along_x = images.mean(dim=(0, 1, 2)).numpy()
    assert compute_centroid(profile_along_x - profile_along_x.min()) == pytest.approx(10, abs=0.1)


def test_fusion_takes_each_region_from_its_sharpest_slice():
    torch.manual_seed(0)
    expected, crops = torch.rand(32, 64), torch.full((8, 3, 32, 64), 0.5)
    crops[:, 0, :, :32], crops[:, 2, :, 32:] = expected[:, :32], expected[:, 32:]
    error = (fuse_slices(crops)[:, 0] - expected).abs()
    assert error[..., :22].max() < 0.01
    assert error[..., 42:].max() < 0.01


def test_the_command_writes_a_calibrated_stack_and_its_truth(cli, tmp_path):
    cli("simulate", "-o", tmp_path / "a.tif", "--slices", 8, "--height", 48, "--width", 64, "--pixel-size", 0.8)
    stack, truth = fc.read(tmp_path / "a.tif"), np.load(tmp_path / "a.npz")
    assert (stack.shape, stack.geometry.spacing) == ((8, 48, 64), (5.0, 0.8, 0.8))
    assert tuple(truth["spacing_um"]) == (5.0, 0.8, 0.8)
    assert len(truth["edges"]) > 0
