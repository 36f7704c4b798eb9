from itertools import product

import numpy as np
import pytest
from faults import FAULTS, add_dust, warp_slices
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from still_stacks import OPTICS_KINDS, estimate_corrections, render_still_stack

import napari_fibercloud as fc
from napari_fibercloud.core.diagnostics import DiagnosticCode, has_diagnostic
from napari_fibercloud.core.jobs import run_job
from napari_fibercloud.io.dataset import Dataset
from napari_fibercloud.numerics.metrics import score_cloud
from napari_fibercloud.preprocessing.artifact_validation import label_components
from napari_fibercloud.preprocessing.evidence import is_supported
from napari_fibercloud.preprocessing.registration.motion import IDENTITY_MOTION, Motion, undo_motion
from napari_fibercloud.preprocessing.static_artifacts import StaticArtifacts
from napari_fibercloud.workflows.dataset_items import add_slices

EXPECTED_CODES = {
    "flicker": DiagnosticCode.FLICKER_CORRECTED,
    "breathing": DiagnosticCode.MAGNIFICATION_CORRECTED,
    "shrinking": DiagnosticCode.MAGNIFICATION_CORRECTED,
    "rotation": DiagnosticCode.ROTATION_CORRECTED,
    "dust": DiagnosticCode.STATIC_ARTIFACTS_REMOVED,
    "scale_bar": DiagnosticCode.STATIC_ARTIFACTS_REMOVED,
    "hot_pixels": DiagnosticCode.STATIC_ARTIFACTS_REMOVED,
}


@pytest.fixture(scope="module")
def crop(web):
    """96 x 96 pixels of the shared stack, and their true edges."""
    edges = web[1].edges
    return web[0][:, :96, :96], edges[(edges[:, 1:3] <= 95).all(axis=1)]


@pytest.fixture(scope="module")
def crop_cloud(crop):
    return fc.reconstruct(crop[0])


@pytest.mark.parametrize("name", FAULTS)
def test_each_fault_is_corrected_and_reported(name, slices, web, cloud):
    corrected = fc.reconstruct(FAULTS[name](slices, np.random.default_rng(0)))
    clean_zyx, edges = cloud.zyx, web[1].edges
    if area := corrected.valid_area:
        clean_zyx, edges = clean_zyx[area.contains_points(clean_zyx)], edges[area.contains_points(edges[:, :3])]
    assert len(edges) > 0.85 * len(web[1].edges)
    assert score_cloud(corrected.zyx, edges).f > score_cloud(clean_zyx, edges).f - 0.03
    assert has_diagnostic(corrected.diagnostics, EXPECTED_CODES.get(name, DiagnosticCode.SLICES_ALIGNED))


@pytest.mark.parametrize(
    ("name", "expected"), [("shrinking", Motion(zoom=0.9985**39)), ("rotation", Motion(rotation=-np.radians(3)))]
)
def test_slow_motion_of_thick_fibers_is_estimated(name, expected, shared):
    slices = FAULTS[name](fc.read(shared / "bench/stacks/spunbond.tif").to_array(), np.random.default_rng(0))
    assert estimate_corrections(slices).motions[-1] == pytest.approx(expected, abs=0.01)


def test_fast_drift_of_a_dense_web_is_estimated_in_ten_slices(shared):
    trajectory = np.outer(np.arange(10), [2, 3])
    slices = warp_slices(fc.read(shared / "bench/stacks/dense.tif").to_array()[10:30:2], trajectory)
    assert estimate_trajectory(slices)[:, :2] == pytest.approx(trajectory, abs=1)


def test_corrections_do_not_change_a_clean_stack(slices, cloud):
    assert np.array_equal(fc.reconstruct(slices, align=False, level=False, clean=False).candidates, cloud.candidates)


@pytest.mark.parametrize("convert_pixels", [lambda s: s, lambda s: (0.9 * np.median(s) - s).clip(min=0)])
def test_fibers_in_a_thin_stack_are_not_static_artifacts(convert_pixels, slices):
    thin_stack = ndimage.zoom(convert_pixels(slices[12:15]).astype(np.float32), (3, 1, 1), order=1)
    assert estimate_corrections(thin_stack).statistics.static_artifacts is None


def test_focus_sweep_along_a_tilted_fiber_is_not_drift():
    z, y, x = np.indices((24, 128, 128))
    blur = np.hypot(1.5, 2 * (z - 12 - (x - 64) / 7))
    fiber = 200 - 200 / blur * np.exp(-0.5 * ((y - 50 - x / 5) / blur) ** 2)
    assert np.all(estimate_trajectory(np.random.default_rng(0).normal(fiber, 1)) == [0, 0, 1])


@pytest.mark.parametrize(
    "case",
    [
        *product(["sparse", "aligned", "steep", "tilted"], OPTICS_KINDS, [24]),
        ("aligned", "confocal", 183),  # parallel fibers that slope the same way
        ("aligned", "confocal", 210),  # one fiber replaces another, as if the stage had jumped
        ("steep", "confocal", 179),  # three steep fibers that lean the same way
        ("steep", "confocal", 154),  # a bright fiber along the optical axis
        ("steep", "widefield", 109),  # a dark one
        ("aligned", "widefield", 105),  # fibers above one another
    ],
    ids=str,
)
def test_still_web_is_not_corrected(case):
    corrector = estimate_corrections(render_still_stack(*case))
    assert set(corrector.motions) == {IDENTITY_MOTION}
    assert set(corrector.gains) == {1}
    assert corrector.statistics.static_artifacts is None


def test_real_axons_are_not_corrected(shared):
    assert estimate_corrections(fc.read(shared / "data/axons/OP_7.tif").to_array()).collect_diagnostics() == ()


def test_evidence_needs_many_consistent_samples():
    assert is_supported(np.full(20, 1e-3))
    assert not is_supported(np.r_[np.full(8, 1e3), np.zeros(88)])
    assert not is_supported(np.tile([2, -1], 48))
    assert not is_supported(np.ones((8, 4)), dependent_axes=(1,))


def test_gains_undo_flicker(slices):
    lamp = np.random.default_rng(0).uniform(0.7, 1, len(slices))
    leveled = lamp * estimate_corrections(slices * lamp[:, None, None]).gains
    assert np.median(np.abs(np.diff(np.log(leveled)))) < 0.01


def test_dust_on_a_dark_field_is_removed():
    clean = render_still_stack("isotropic", "widefield", seed=1, size=(24, 96, 96))
    dark_field = (clean if clean.mean() < 128 else 210 - clean).astype(np.float32)
    dusty = dark_field.copy()
    dusty[:, 46:50, 46:50] *= 0.5
    corrected = estimate_corrections(dusty).correct_slice(12, dusty[12])
    assert corrected[46:50, 46:50].mean() == pytest.approx(dark_field[12, 46:50, 46:50].mean(), rel=0.15)


def test_unsaturated_hot_pixel_is_removed(slices):
    faulty = slices.astype(np.float32)
    faulty[:, 60, 70] += 150
    assert estimate_corrections(faulty).correct_slice(0, faulty[0])[60, 70] == pytest.approx(slices[0, 60, 70], abs=15)


def test_inpainting_restores_a_linear_gradient():
    image, mask = np.tensordot([2, -3], np.indices((20, 30)), 1).astype(np.float32), np.zeros((20, 30), bool)
    mask[5:12, 8:19] = True
    artifacts = StaticArtifacts.from_masks(mask, opaque_mask=np.zeros_like(mask))
    assert artifacts.remove_from(image * ~mask) == pytest.approx(image, abs=1e-4)


@given(st.integers(0, 1000), st.floats(0.1, 0.8))
def test_components_equal_those_of_scipy(seed, density):
    mask = np.random.default_rng(seed).random((15, 17)) < density
    assert np.array_equal(label_components(np.flatnonzero(mask), 17) + 1, ndimage.label(mask)[0][mask])


MOTIONS = st.builds(Motion, st.floats(-3, 3), st.floats(-3, 3), st.floats(0.9, 1.1), st.floats(-0.1, 0.1))


@given(MOTIONS, MOTIONS)
def test_warp_samples_the_positions_of_composed_motions(first, second):
    coordinates, yx = np.indices((30, 40), np.float32), np.array([[11, 25]])
    composed = first.add_motion(second)
    expected = second.map_positions(first.map_positions(yx, (30, 40)), (30, 40))[0]
    assert [undo_motion(image, composed)[11, 25] for image in coordinates] == pytest.approx(expected, abs=1e-3)
    assert composed.subtract_motion(first) == pytest.approx(second, abs=1e-9)


@pytest.mark.parametrize("motion", [Motion(1.5, -2.2, 0.97), Motion(1.5, -2.2, 1.02, 0.05)])
def test_warp_of_a_tensor_equals_that_of_an_array(motion):
    torch = pytest.importorskip("torch")
    image = np.random.default_rng(0).random((30, 40), np.float32)
    assert undo_motion(torch.from_numpy(image), motion).numpy() == pytest.approx(undo_motion(image, motion), abs=1e-4)


def test_dust_does_not_trigger_alignment(slices):
    assert np.all(estimate_trajectory(add_dust(slices, np.random.default_rng(1))) == [0, 0, 1])


def estimate_trajectory(stack):
    return np.array(estimate_corrections(stack).motions)[:, :3]


@settings(max_examples=8)
@given(st.floats(0.25, 1.2), st.floats(0, 2 * np.pi))
def test_drift_is_estimated_despite_defocus(speed, angle):
    scene = 128 + 300 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(128, 160)), 1)
    stack = np.stack([ndimage.gaussian_filter(scene, 0.4 * abs(z - 7)) for z in range(16)])
    trajectory = speed * np.outer(np.arange(16), [np.sin(angle), np.cos(angle)])
    assert estimate_trajectory(warp_slices(stack, trajectory)) == pytest.approx(
        np.column_stack([trajectory, np.ones(16)]), abs=0.5
    )


@pytest.mark.parametrize(
    "web",
    [
        {"diameter": 25, "aperture": 0.45, "tilt": 25, "seed": 3},
        {"imaging": "oil", "diameter": 30, "seed": 1},
    ],
)
def test_defocus_of_thick_fibers_is_not_motion(web):
    stack = fc.simulate(slices=24, height=96, width=128, **web)[0].to_array()
    for stationary_stack in (stack, stack[::-1].copy(), stack[::2]):
        assert np.all(estimate_trajectory(stationary_stack) == [0, 0, 1])


@pytest.mark.parametrize(
    "convert_pixels",
    [
        lambda s: s.astype(np.uint16) * 16,
        lambda s: (s.astype(np.uint16) * 257).astype(">u2"),
        lambda s: (s.astype(np.int16) - 128).astype(np.int8),
        lambda s: s.astype(np.int32) * 1000 - 50_000,
        lambda s: s / 255e6,
        lambda s: np.stack([s] * 3, axis=-1),
        lambda s: np.stack([s] * 3, axis=1),
        lambda s: np.stack([s, s, s, np.full_like(s, 255)], axis=-1),
    ],
)
def test_cloud_is_independent_of_pixel_type(convert_pixels, crop, crop_cloud):
    assert score_cloud(fc.reconstruct(convert_pixels(crop[0])).zyx, crop_cloud.zyx).f > 0.995


@pytest.mark.parametrize("value", [np.nan, np.inf, np.uint8(255), np.uint16(4095), np.uint16(65535)])
def test_invalid_pixels_do_not_change_the_cloud(value, crop, crop_cloud):
    corrupt_slices = np.where(np.random.default_rng(0).random(crop[0].shape) < 2e-3, value, crop[0])
    assert score_cloud(fc.reconstruct(corrupt_slices).zyx, crop_cloud.zyx).f > 0.98


@pytest.mark.parametrize(
    ("zoom", "expected_code"), [((10, 1, 1), DiagnosticCode.SLICES_BINNED), ((1, 7, 7), DiagnosticCode.PIXELS_BINNED)]
)
def test_oversampled_stacks_are_binned(zoom, expected_code, crop):
    slices, edges = crop
    oversampled = ndimage.zoom(slices, zoom, order=1)
    result = fc.reconstruct(oversampled)
    score = score_cloud(result.zyx * (np.array(slices.shape) - 1) / (np.array(oversampled.shape) - 1), edges)
    assert score.f > 0.85
    assert 0.6 < score.density / zoom[1] < 2
    assert has_diagnostic(result.diagnostics, expected_code)


def test_noisy_oversampled_stack_is_binned(crop, tmp_path):
    slices, edges = crop
    oversampled = ndimage.zoom(slices.astype(np.float32), (1, 3, 3), order=1, grid_mode=True, mode="nearest")
    oversampled += np.random.default_rng(0).normal(0, 40, oversampled.shape)
    result = fc.reconstruct(oversampled)
    assert score_cloud((result.zyx - [0, 1, 1]) / [1, 3, 3], edges).f > 0.95
    (item,) = run_job(add_slices(Dataset(tmp_path, create=True), fc.read(oversampled), {9: None}))
    assert item.binning_zyx == result.provenance["bins"] != (1, 1, 1)


def test_searched_binning_equals_explicit_binning(crop):
    oversampled = ndimage.zoom(crop[0].astype(np.float32), (2, 3, 3), order=1)
    oversampled += np.random.default_rng(2).normal(0, 45, oversampled.shape)
    result = fc.reconstruct(oversampled)
    assert score_cloud(result.zyx * np.divide([27, 95, 95], [55, 287, 287]), crop[1]).f > 0.9
    assert np.array_equal(
        result.candidates, fc.reconstruct(oversampled, binning=result.provenance["bins"][1]).candidates
    )


def test_coarse_z_step_is_reported():
    sections = render_still_stack("isotropic", "confocal", seed=0, size=(48, 96, 96))
    assert has_diagnostic(estimate_corrections(sections[::8]).collect_diagnostics(), DiagnosticCode.Z_STEP_TOO_COARSE)


def test_pollen_caption_and_ruler_yield_no_points(shared):
    stack = fc.read(shared / "data/pollen/slices")
    slices = np.stack([stack.image(index) for index in range(0, 101, 4)])
    rows = fc.reconstruct(slices).candidates[:, 1]  # at any threshold; pollen is no fiber
    assert len(rows) > 500
    assert not np.any((rows < 30) | (rows > 730))


def test_real_magnification_change_is_corrected(shared):
    corrector = estimate_corrections(fc.read(shared / "data/pcb_switch/slices").to_array())
    assert has_diagnostic(corrector.collect_diagnostics(), DiagnosticCode.MAGNIFICATION_CORRECTED)


def test_real_rods_are_registered_and_not_inpainted(shared):
    corrector = estimate_corrections(fc.read(shared / "data/printed_rods/1/stack.tif").to_array())
    # The expected values are a least-squares fit of the last slice's silhouette to the first's.
    assert corrector.motions[-1][:2] == pytest.approx((2.3, 1.2), abs=0.6)
    assert corrector.motions[-1].zoom == pytest.approx(0.983, abs=0.007)
    assert corrector.statistics.static_artifacts is None
