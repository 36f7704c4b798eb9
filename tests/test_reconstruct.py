import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from faults import add_drift, add_dust
from scipy import ndimage
from scipy.spatial import cKDTree

import napari_fibercloud as fc
from napari_fibercloud.core.diagnostics import DiagnosticCode
from napari_fibercloud.core.settings import ReconstructionSettings
from napari_fibercloud.inference import detector
from napari_fibercloud.numerics.metrics import score_cloud
from napari_fibercloud.preprocessing.stack_statistics import compute_stack_statistics

RNG = np.random.default_rng


def test_a_simulated_web_is_recovered(web, cloud):
    score = score_cloud(cloud.zyx, web[1].edges)
    assert score.f > 0.9
    assert score.depth_error < 0.25
    assert 0.6 < score.density < 2
    assert cloud.notes == ()
    assert np.all((cloud.candidates[:, :3] >= 0) & (cloud.candidates[:, :3] <= np.subtract(cloud.extent, 1)))
    np.testing.assert_allclose(cloud.xyz, cloud.zyx[:, ::-1] * [1, 1, 5])


def test_the_reference_stacks_meet_their_targets(shared):
    paths = sorted((shared / "bench/stacks").glob("*.tif"))
    scores = [score_cloud(fc.reconstruct(p).zyx, np.load(p.with_suffix(".npz"))["edges"]) for p in paths]
    assert np.mean([score.f for score in scores]) >= 0.90
    assert all(score.f >= 0.80 and 0.6 <= score.density <= 2 for score in scores)


def test_the_papers_depth_rule_is_selectable(slices, cloud, compute_f_score):
    by_power = fc.reconstruct(slices, depth_rule="power")
    assert compute_f_score(by_power) > 0.6
    assert len(by_power) == pytest.approx(len(cloud), rel=0.1)
    assert not np.array_equal(by_power.zyx, cloud.zyx)


@pytest.mark.parametrize("rule", ["profile", "power"])
def test_cloud_is_independent_of_block_size(slices, rule, monkeypatch):
    expected = fc.reconstruct(slices, depth_rule=rule)
    monkeypatch.setattr(detector, "MAX_WINDOWS_PER_BATCH", 1)
    chunks = [update.points for update in fc.reconstruct_live(slices, depth_rule=rule)]
    assert sum(len(chunk) > 0 for chunk in chunks) > 3
    np.testing.assert_array_equal(fc.PointCloud.from_chunks(chunks).candidates, expected.candidates)


@pytest.mark.parametrize("options", [{}, {"depth_rule": "power"}, {"method": "surface"}, {"binning": 2}])
def test_tensor_and_array_paths_agree(slices, options, monkeypatch):
    """Run the GPU code path on CPU tensors."""
    degraded_stack = add_dust(add_drift(slices, RNG(0)), RNG(0)).astype(np.float32)
    degraded_stack[5, 6, 7] = np.nan
    expected, expected_image = (
        fc.reconstruct(degraded_stack, device="cpu", **options),
        fc.all_in_focus(degraded_stack, **options),
    )
    for module_name in ("reconstruct", "fusion"):
        monkeypatch.setattr(f"napari_fibercloud.workflows.{module_name}.resolve_device", lambda _: "cpu:0")
    cloud = fc.reconstruct(degraded_stack, **options)
    assert score_cloud(cloud.zyx, expected.zyx).f > (0.96 if "depth_rule" in options else 0.985)
    assert len(cloud.notes) == len(expected.notes) >= 3
    np.testing.assert_allclose(fc.all_in_focus(degraded_stack, **options), expected_image, atol=0.1)


def test_cpu_path_imports_no_torch_and_writes_no_telemetry(tmp_path):
    code = (
        "import sys, numpy, napari_fibercloud as fc; fc.reconstruct(numpy.random.rand(8, 64, 64), device='cpu');"
        "sys.exit('torch' in sys.modules or 'onnxruntime' not in sys.modules)"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("ORT_", "XDG_", "CI"))}
    assert subprocess.run([sys.executable, "-c", code], env=environment | {"HOME": str(tmp_path)}).returncode == 0
    assert not list(tmp_path.iterdir())  # telemetry would store an identifier and an event queue here


@pytest.mark.parametrize("method", ["midn", "surface"])
@pytest.mark.parametrize("kind", ["blank", "camera noise", "pure noise", "never in focus"])
def test_nothing_in_focus_gives_no_points(kind, method, slices):
    shape = (20, *slices.shape[1:])
    stack = {
        "blank": lambda: np.full(shape, 200, np.uint8),
        "camera noise": lambda: RNG(0).poisson(150, shape),
        "pure noise": lambda: RNG(0).random(shape),
        "never in focus": lambda: RNG(0).normal(
            [ndimage.gaussian_filter(slices[14] * 1.0, 4 + z / 2) for z in range(20)], 2
        ),
    }[kind]()
    assert len(fc.reconstruct(stack, method=method)) <= 50


def test_flipping_z_mirrors_the_cloud(slices, web):
    flipped = fc.reconstruct(slices, flip_z=True).zyx * [-1, 1, 1] + [len(slices) - 1, 0, 0]
    assert score_cloud(flipped, web[1].edges).f > 0.9


def test_edges_at_the_ends_of_the_stack_are_kept_as_bounds(web):
    slices, truth = web
    truncated_cloud, edges = fc.reconstruct(slices[9:16]), truth.edges - [9, 0, 0, 0, 0]
    distance = abs(edges[:, 0] - 3)  # from the middle slice; an edge is still sharp one slice beyond an end
    assert score_cloud(truncated_cloud.zyx, edges[(distance > 1.5) & (distance <= 3)]).recall > 0.75
    assert 0 <= truncated_cloud.zyx[:, 0].min() < truncated_cloud.zyx[:, 0].max() <= 6
    is_bound = truncated_cloud.attributes["is_depth_bound"][truncated_cloud.threshold_mask]
    np.testing.assert_array_equal(is_bound, abs(truncated_cloud.zyx[:, 0] - 3) > 1.5)
    (diagnostic,) = (entry for entry in truncated_cloud.diagnostics if entry.code == DiagnosticCode.DEPTHS_ARE_BOUNDS)
    assert diagnostic.fields["bound_fraction"] == pytest.approx(np.mean(distance[distance < 4] > 1.5), abs=0.1)


def test_attributes_lead_toward_the_true_axis(web, cloud):
    attributes, axes = cloud.attributes[cloud.threshold_mask], web[1].axes
    nearest_axes = axes[cKDTree(axes[:, :3] * [5, 1, 1]).query(cloud.zyx * [5, 1, 1])[1]]
    offsets = np.column_stack([attributes["axis_dy"], attributes["axis_dx"]])
    assert (np.vecdot(offsets, nearest_axes[:, 1:3] - cloud.zyx[:, 1:]) > 0).mean() > 0.9
    assert np.median(np.abs(np.log(attributes["radius"] / nearest_axes[:, 4]))) < 0.25


def test_the_threshold_filters_without_a_rerun(slices, cloud):
    strict = cloud.with_threshold(0.7)
    assert 0 < len(strict) < len(cloud) < len(cloud.with_threshold(0.1))
    assert np.array_equal(strict.zyx, fc.reconstruct(slices, threshold=0.7).zyx)


def test_refractive_index_scales_only_z(slices, cloud):
    mounted = fc.reconstruct(slices, pixel_size=1, z_step=5, sample_index=1.5)
    np.testing.assert_allclose(mounted.xyz, cloud.xyz * [1, 1, 1.5])


@pytest.mark.parametrize("shape", [(2, 1, 1), (2, 5, 7), (3, 33, 17), (5, 40, 300), (70, 33, 35)])
@pytest.mark.parametrize("method", ["midn", "surface"])
def test_any_small_shape_runs(shape, method):
    stack = RNG(0).random(shape)
    assert fc.reconstruct(stack, method=method).extent == shape
    assert fc.all_in_focus(stack).shape == shape[1:]


def test_input_array_and_torch_state_are_unchanged(slices):
    floats = slices.astype(np.float32)
    floats[3, 4, 5] = np.nan
    before = floats.copy()
    for _ in fc.reconstruct_live(floats):
        assert torch.is_grad_enabled()
        assert not torch.is_autocast_enabled("cpu")
    np.testing.assert_array_equal(floats, before)


@pytest.fixture(scope="module")
def ramp():
    """A textured slope on the left and blank background on the right, with its depth and its sharp image."""
    texture = 120 + 150 * ndimage.gaussian_filter(RNG(1).normal(size=(96, 160)), 1)
    texture[:, 96:] = 120
    depth = np.tile(np.linspace(4, 15, 96)[:, None], 160)
    blurred_images = np.stack([ndimage.gaussian_filter(texture, sigma) for sigma in np.arange(0, 12, 0.1)])
    blur_index = np.rint(np.abs(np.arange(20)[:, None, None] - depth) * 6).astype(int)
    return RNG(2).normal(np.take_along_axis(blurred_images, blur_index, 0), 1.5), depth, texture


def test_a_surface_gets_dense_depth_and_blank_background_none(ramp):
    reconstructed = fc.reconstruct(ramp[0], method="surface", z_step=2).depth_map()
    assert np.isfinite(reconstructed[:, :92]).mean() > 0.98
    assert np.nanmedian(np.abs(reconstructed / 2 - ramp[1])) < 0.25
    assert np.isnan(reconstructed[:, 106:]).all()


def test_all_in_focus_restores_the_sharp_image_in_gray_and_color(ramp):
    gray = fc.all_in_focus(ramp[0])
    assert np.corrcoef(gray.ravel(), ramp[2].ravel())[0, 1] > 0.97
    color = fc.all_in_focus(ramp[0][..., None] * [1, 0.5, 0.25])
    np.testing.assert_allclose(color[..., 1], gray / 2, atol=0.1)


def test_the_depth_map_holds_the_first_surface():
    points = np.float32([[7, 1, 2, 1], [3, 1.2, 1.9, 1], [1, 0, 0, 0.2]])
    depth = fc.PointCloud(points, fc.Geometry(2.0), (9, 3, 4), threshold=0.5).depth_map()
    assert depth[1, 2] == 6
    assert np.isnan(depth).sum() == 11


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("outlier", [1e30, -3.4e38, np.inf])
@pytest.mark.parametrize("color", [False, True])
def test_outlier_pixel_causes_no_change_or_warning(outlier, color, slices, cloud):
    stack = np.stack([slices] * 3, axis=-1).astype(np.float32) if color else slices.astype(np.float32)
    stack[0, 5, 5] = outlier
    assert score_cloud(fc.reconstruct(stack).zyx, cloud.zyx).f > 0.99


@pytest.mark.parametrize(("imaging", "seed"), [("fluorescence", 1), ("brightfield", 3)])
def test_single_fiber_in_large_field_is_detected(imaging, seed):
    stack, truth = fc.simulate(imaging=imaging, diameter=8, coverage=0.03, seed=seed, slices=32, height=160, width=160)
    corner, taper = stack.to_array(), np.minimum(np.arange(160), np.arange(160)[::-1]).clip(max=16) / 16
    field = RNG(0).normal(np.median(corner), 1.5, (32, 800, 800)).astype(np.float32)
    field[:, :160, :160] += (corner - np.median(corner)) * np.outer(taper, taper)
    reconstructed = fc.reconstruct(field, align=False)
    score = score_cloud(
        *(rows[np.all(abs(rows[:, 1:3] - 80) < 64, axis=1)] for rows in (reconstructed.zyx, truth.edges))
    )
    assert (score.f > 0.95, score.depth_error < 0.12) == (True, True)
    assert reconstructed.provenance["bins"] == (1, 1, 1)


def test_single_slice_array_is_rejected(tiny_stack):
    with pytest.raises(fc.FibercloudError, match="single slice"):
        fc.reconstruct(tiny_stack[:1])


def test_stack_statistics_read_slices_sequentially(slices):
    stack, read_indices = fc.read(np.concatenate([slices, slices[::-1]] * 2)), []
    compute_stack_statistics(
        replace(stack, image=lambda index: read_indices.append(index) or stack.image(index)), ReconstructionSettings()
    )
    assert read_indices == sorted(set(read_indices))
    assert (read_indices[0], read_indices[-1]) == (0, stack.shape[0] - 1)
