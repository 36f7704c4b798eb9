"""Widths and thicknesses from through-focus cross-sections, against sections rendered with known truth."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.interpolate import RegularGridInterpolator
from scipy.special import h1vp, hankel1, jv, jvp

import napari_fibercloud as fc
from napari_fibercloud.core.cloud import ATTRIBUTE_DTYPE
from napari_fibercloud.core.diagnostics import DiagnosticCode, has_diagnostic
from napari_fibercloud.core.geometry import Geometry
from napari_fibercloud.core.jobs import run_job
from napari_fibercloud.core.section_fits import create_section_fits
from napari_fibercloud.io.section_model import load_section_weights
from napari_fibercloud.measurement.cross_sections.line_stretches import select_line_stretches
from napari_fibercloud.measurement.cross_sections.sampling import SliceSource
from napari_fibercloud.measurement.cross_sections.widths import apply_section_fits, compute_mean_radii
from napari_fibercloud.network.cross_section_network import predict_sections
from napari_fibercloud.simulation.augmentation import CameraProfile
from napari_fibercloud.simulation.cross_sections import grid, waves
from napari_fibercloud.simulation.cross_sections.emission import EmissionOptics, render_emission_section
from napari_fibercloud.simulation.cross_sections.rays import RayOptics, render_ray_section
from napari_fibercloud.simulation.geometry import WebParameters
from napari_fibercloud.simulation.presets import create_preset_scene
from napari_fibercloud.simulation.training_scenes import Modality, TrainingScene
from napari_fibercloud.training.cross_section_webs import extract_web_samples
from napari_fibercloud.workflows.cross_sections import fit_cloud_sections, fit_fiber_sections, fit_polyline

SHAPE, DEPTH, ANGLE = (21, 96, 128), 10.3, 0.3
TANGENT, NORMAL = np.array([np.sin(ANGLE), np.cos(ANGLE)]), np.array([np.cos(ANGLE), -np.sin(ANGLE)])
CENTER = np.array([48, 64])


def render_stack(radius, imaging="air", thickness_ratio=1.0, z_step=4.0, blur_sigma=0.45):
    """Return the slices of one straight fiber through `CENTER`, with 1 µm pixels."""
    rng = np.random.default_rng(0)
    geometry = grid.SectionGeometry(radius, radius * thickness_ratio, 0, z_step, blur_sigma, 0.4)
    if imaging == "confocal":
        section = 0.05 + render_emission_section(geometry, EmissionOptics(axial_sigma=1.2))
    elif imaging == "opaque":
        section = render_ray_section(geometry, RayOptics(opacity=1), rng)[1]
    else:
        optics = waves.WaveOptics({"air": 1.5, "oil": 1.03}[imaging], is_multislice=thickness_ratio != 1)
        section = waves.render_wave_section(geometry, optics, rng)
    interpolator = RegularGridInterpolator((grid.ROW_Z_SLICES, geometry.column_x), section)
    x = np.arange(-80, 80, 0.1)
    z, subpixel_x = np.arange(SHAPE[0])[:, None, None] - DEPTH, x[:, None] + [-0.33, 0, 0.33]
    profiles = interpolator((z, subpixel_x.clip(*geometry.column_x[[0, -1]]))).mean(axis=2)
    across = (np.indices(SHAPE[1:]).transpose(1, 2, 0) - CENTER) @ NORMAL
    return np.array([np.interp(across, x, profile) for profile in profiles]) + rng.normal(0, 0.01, SHAPE)


def create_line(radius, offset=0.0, depth=DEPTH, tangent=TANGENT):
    yx = CENTER + np.arange(-56, 57, 4)[:, None] * tangent + offset * NORMAL
    return np.column_stack([np.full(len(yx), depth), yx, np.tile([radius, 1], (len(yx), 1))])


def create_fibers(*lines, z_step=4.0):
    return fc.Fibers(dict(enumerate(lines, 1)), Geometry(z_step, (1, 1)), SHAPE)


def create_source(slices):
    return SliceSource(slices.__getitem__, np.arange(len(slices), dtype=float))


def fit_fiber(slices, traced_radius, z_step=4.0):
    return run_job(fit_fiber_sections(create_source(slices), create_fibers(create_line(traced_radius), z_step=z_step)))


def create_fits(line, radius, **values):
    """Return three precise fits along `line`."""
    fits = create_section_fits(3)
    fits["z"], fits["y"], fits["x"] = line[[5, 14, 23], :3].T
    defaults = {"direction": ANGLE, "length": 32, "random_error": 0.003, "systematic_error": 0.003, "resolution": 2}
    shape = {"ribbon_logit": -5, "thickness_ratio": 1, "thickness_error": 0.05}
    for name, value in (defaults | shape | {"radius": radius} | values).items():
        fits[name] = value
    return fits


def create_fitted_fibers(radius, z_step=4.0, **values):
    line = create_line(radius)
    return apply_section_fits(create_fibers(line, z_step=z_step), create_fits(line, radius, **values))


@pytest.mark.parametrize("index", [1.03, 1.5 + 0.01j, 0.9])
def test_series_recurrence_equals_the_bessel_functions(index):
    outer = 40.0
    coefficients = waves._compute_series(outer, complex(outer * index), 1 + 0j, hankel1([-1, 0], outer))
    orders, inner = np.arange(len(coefficients)), outer * index
    regular = inner * jvp(orders, inner) * jv(orders, outer) - outer * jv(orders, inner) * jvp(orders, outer)
    outgoing = inner * jvp(orders, inner) * hankel1(orders, outer) - outer * jv(orders, inner) * h1vp(orders, outer)
    assert coefficients == pytest.approx(-regular / outgoing, abs=1e-6)


def test_multislice_agrees_with_the_series_at_low_contrast():
    geometry = grid.SectionGeometry(5, 5, 0, 3, 0.5, 0.3)
    series, multislice = (
        waves.render_wave_section(geometry, waves.WaveOptics(1.02, is_multislice=flag), np.random.default_rng(0))
        for flag in (False, True)
    )
    assert np.std(series - multislice) < 0.1 * np.std(series)


@pytest.mark.parametrize(
    ("imaging", "radius", "traced_radius"),
    [
        ("air", 3, 3.6),
        ("oil", 8, 7.3),
        ("confocal", 5, 5.6),
        ("opaque", 20, 21),
    ],
)
def test_fit_corrects_the_traced_radius_within_its_stated_error(imaging, radius, traced_radius):
    result = fc.measure(fit_fiber(render_stack(radius, imaging), traced_radius))
    error = abs(result["diameter_mean_um"] - 2 * radius)
    assert error < min(abs(traced_radius - radius), 3 * result["diameter_error_um"])
    assert (result["fitted_share"], "diameter_mean_um" in result["upper_bounds"]) == (1, False)
    assert bool(result["upper_bounds"]) == (imaging == "oil")  # there, a ribbon of more contrast would look the same


@pytest.mark.parametrize("noise_level", [0, 1])
def test_traced_radius_stands_where_the_images_show_no_fiber(noise_level):
    fibers = fit_fiber(np.random.default_rng(0).normal(5, noise_level, SHAPE), 6)
    assert compute_mean_radii(fibers) == pytest.approx([6], rel=0.01)


def test_fit_is_independent_of_gain_offset_and_calibration():
    slices = render_stack(4)
    radii = [compute_mean_radii(fibers) for fibers in (fit_fiber(slices, 4.4), fit_fiber(900 * slices + 100, 4.4, 9))]
    assert radii[0] == pytest.approx(radii[1], rel=1e-3)


def test_each_slice_is_read_once_and_only_near_a_fiber():
    slices, indices = render_stack(4), []
    source = SliceSource(lambda index: indices.append(index) or slices[index], np.arange(5000.0))
    run_job(fit_fiber_sections(source, create_fibers(create_line(4))))
    assert indices == [2, 4, 6, 7, 8, 9, 10, 11, 12, 13, 14, 16, 18]


@pytest.mark.parametrize(("other_depth", "is_avoided"), [(DEPTH + 1, True), (DEPTH + 9, False)])
def test_stretches_avoid_crossings_that_are_in_focus(other_depth, is_avoided):
    fibers = create_fibers(create_line(4), create_line(4, depth=other_depth, tangent=NORMAL))
    distances = np.linalg.norm(np.concatenate(select_line_stretches(fibers, 1, 1))[:, 1:3] - CENTER, axis=1)
    assert (distances.min() > 8) == is_avoided


def test_polyline_converges_from_rough_clicks():
    stack = fc.Stack.from_array(render_stack(6))
    fit = fit_polyline(stack, create_line(6, offset=2, depth=DEPTH + 1.5)[[0, -1], :3], 7.5)
    assert fit.is_fiber
    assert (fit.depth, fit.lateral_offset, fit.diameter) == pytest.approx((DEPTH, -2, 12), abs=0.5)
    assert fit.image.shape == (len(fit.row_z), len(fit.column_x))
    assert abs(fit.column_x[fit.image[fit.row_z == 0].argmin()]) == pytest.approx(5, abs=1.5)  # the dark rim
    assert not fit_polyline(fc.Stack.from_array(np.ones(SHAPE)), fit.line[:, :3], 6).is_fiber
    with pytest.raises(fc.FibercloudError, match="at least 1 pixel"):
        fit_polyline(stack, np.zeros((2, 3)), 6)


def test_one_image_is_fitted():
    source = create_source(render_stack(7, "opaque")[10:11])
    assert fit_polyline(source, create_line(7, depth=0)[:, :3], 8).diameter == pytest.approx(14, abs=1)


@pytest.mark.parametrize("suffix", [".ply", ".vtu"])
def test_saved_cloud_keeps_the_fitted_diameter(suffix, tmp_path):
    sides, along = (values.ravel() for values in np.meshgrid([-1, 1], np.arange(-60, 60)))
    yx = CENTER + along[:, None] * TANGENT + 5.7 * sides[:, None] * NORMAL
    attributes = np.zeros(len(yx), ATTRIBUTE_DTYPE)
    attributes["axis_dy"], attributes["axis_dx"] = -5.7 * sides * NORMAL[:, None]
    attributes["radius"], attributes["direction"], attributes["radius_error"] = 5.7, ANGLE, 0.05
    candidates = np.column_stack([np.full(len(yx), DEPTH), yx, np.ones(len(yx))]).astype(np.float32)
    cloud = fc.PointCloud(candidates, Geometry(4, (1, 1)), SHAPE, provenance={"bins": (1, 1, 1)}, attributes=attributes)
    fitted_cloud = run_job(fit_cloud_sections(create_source(render_stack(5)), cloud))
    fc.save(fitted_cloud, tmp_path / f"cloud{suffix}")
    assert fc.measure(tmp_path / f"cloud{suffix}")["diameter_mean_um"] == pytest.approx(10, abs=0.6)
    assert has_diagnostic(fc.measure(cloud).diagnostics, DiagnosticCode.DIAMETERS_NOT_FITTED)


def test_fiber_without_fits_takes_the_bias_of_similar_fibers():
    lines = [create_line(5, offset) for offset in (-28, -14, 0, 14, 28)]
    fits = np.concatenate([create_fits(line, 4.5) for line in lines[1:]])
    fits["radius"][0] = 5.5  # an outlier
    assert compute_mean_radii(apply_section_fits(create_fibers(*lines), fits)) == pytest.approx([4.5] * 5, abs=0.1)


def test_unresolved_fiber_gets_an_upper_bound():
    result = fc.measure(fit_fiber(render_stack(0.6, "confocal", blur_sigma=1.2), 1.5))
    assert 1.2 < result["diameter_mean_um"] < 5
    assert {"diameter_mean_um", "diameter_d50_um", "solidity"} <= set(result["upper_bounds"])
    assert "Mean diameter: at most" in str(result)


def test_ribbon_thickness_is_measured():
    result = fc.measure(fit_fiber(render_stack(12, "confocal", 1 / 3, z_step=1.5), 12, z_step=1.5))
    assert result["fiber_volume_um3"] / result["fiber_length_um"] == pytest.approx(np.pi * 12 * 4, rel=0.2)


@pytest.mark.parametrize(
    ("z_step", "settings", "expected_ratio", "is_bound"),
    [
        (1, {}, 0.25, False),
        (5, {}, 0.25 * np.exp(0.1), True),
        (5, {"aspect_ratio": 5}, 0.2, False),
        (1, {"cross_section": "round"}, 1, False),
    ],
)
def test_ribbon_volume_follows_the_sampling_and_the_settings(z_step, settings, expected_ratio, is_bound):
    result = fc.measure(create_fitted_fibers(10, z_step, ribbon_logit=5, thickness_ratio=0.25), **settings)
    assert result["fiber_volume_um3"] == pytest.approx(np.pi * 100 * 112 * expected_ratio, rel=0.01)
    assert ("solidity" in result["upper_bounds"], "porosity" in result["lower_bounds"]) == (is_bound, is_bound)


@pytest.mark.parametrize(
    ("ribbon_logit", "width_amplitude", "is_bound"), [(-3, 0.05, False), (-1, 0, True), (-3, 0.25, True)]
)
def test_round_volume_is_a_bound_without_evidence_or_with_twist(ribbon_logit, width_amplitude, is_bound):
    line = create_line(10)
    line[:, 3] *= 1 + width_amplitude * np.sin(np.arange(len(line)) * 0.7)
    result = fc.measure(apply_section_fits(create_fibers(line), create_fits(line, 10, ribbon_logit=ribbon_logit)))
    assert result["fiber_thickness_mean_um"] == pytest.approx(result["diameter_mean_um"])
    assert ("fiber_volume_um3" in result["upper_bounds"]) == is_bound


@pytest.mark.parametrize("imaging", ["air", "oil"])
def test_widefield_ribbon_is_not_taken_as_round(imaging):
    result = fc.measure(fit_fiber(render_stack(12, imaging, 1 / 4), 12))
    area_ratio = result["fiber_volume_um3"] / result["fiber_length_um"] / (np.pi * 12 * 3)
    assert area_ratio > 0.95 if "fiber_volume_um3" in result["upper_bounds"] else 0.8 < area_ratio < 1.2


def test_samples_cut_from_a_web_carry_its_truth():
    axis = CENTER + np.arange(-60, 60)[:, None] * TANGENT
    edges = np.concatenate(
        [
            np.column_stack([np.full(120, DEPTH), axis + side, np.tile([0, 1, *-side], (120, 1))])
            for side in (6 * NORMAL, -6 * NORMAL)
        ]
    )
    rendered = TrainingScene(render_stack(6).astype(np.float16), edges, Modality.WIDEFIELD, CameraProfile.ORDINARY)
    torch.manual_seed(0)
    scene = create_preset_scene("brightfield", WebParameters((12, 12), 0.1), 1, 4, 0.4)
    batch = extract_web_samples(scene, rendered, np.random.default_rng(0))
    prediction = predict_sections(load_section_weights(), *(values.numpy() for values in batch[:4]))
    assert (batch.radius * batch.log_radius_ratio.exp()).numpy() == pytest.approx(6, abs=1e-4)
    assert np.corrcoef(prediction.lateral_offset, batch.lateral_offset)[0, 1] > 0.9


def test_stated_ribbons_without_fits_get_the_round_volume_as_a_bound():
    fibers = replace(create_fitted_fibers(10), section_fits=create_section_fits())
    assert "fiber_volume_um3" in fc.measure(fibers, cross_section="ribbon")["upper_bounds"]
    with pytest.raises(fc.FibercloudError, match="round"):
        fc.measure(fibers, cross_section="round", aspect_ratio=3)


def test_ribbons_survive_editing_and_export(tmp_path):
    import tifffile

    fibers = fc.split_fiber(create_fitted_fibers(10, 1, ribbon_logit=5, thickness_ratio=0.4), 1, 0.4)
    result = fc.measure(fibers)
    fc.save(result, tmp_path / "result", labels=True, voxel=1)
    assert fc.measure(tmp_path / "result" / "centerlines.vtu").table["fiber_thickness_um"] == pytest.approx(
        [8, 8], 0.01
    )
    solid_count = np.count_nonzero(tifffile.imread(tmp_path / "result" / "labels.tif"))
    assert solid_count == pytest.approx(result["fiber_volume_um3"], rel=0.15)  # the end caps add 12 %


def test_command_trains_loadable_weights(cli, tmp_path):
    cli(
        "pretrain-sections",
        "-o",
        tmp_path / "model.safetensors",
        "--sections",
        12,
        "--webs",
        1,
        "--steps",
        2,
        "--device",
        "cpu",
    )
    weights = load_section_weights(tmp_path / "model.safetensors")
    assert all(np.isfinite(tensor).all() for tensor in weights.values())
    assert weights.keys() == load_section_weights().keys()
