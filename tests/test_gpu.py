"""Every job that takes a device gives the CPU's result on a CUDA GPU."""

import numpy as np
import pytest
import tifffile
import torch
from fine_tuning import apply_appearance, simulate_observer_mask
from flow_geometries import create_cylinder_array
from scipy import ndimage

import napari_fibercloud as fc
from napari_fibercloud.core.jobs import run_job
from napari_fibercloud.core.settings import PretrainingSettings
from napari_fibercloud.io.models import SHIPPED_MODEL_PATH
from napari_fibercloud.numerics.metrics import score_cloud
from napari_fibercloud.simulation.training_scenes import render_training_scene
from napari_fibercloud.training import pretraining

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


def add_acquisition_faults(slices):
    rng = np.random.default_rng(0)
    moved = np.stack(
        [ndimage.shift(image, (0.5 * z, -0.3 * z), order=1, mode="nearest") for z, image in enumerate(slices)]
    )
    faulty = moved * rng.uniform(0.85, 1, (len(slices), 1, 1))
    faulty[:, 150:156, 20:90] = 0
    return faulty.astype(np.uint8)


def reconstruct_on_both_devices(source, **options):
    return (fc.reconstruct(source, device=device, **options) for device in ("cpu", "cuda"))


@pytest.mark.parametrize(
    "options", [{}, {"depth_rule": "power"}, {"method": "surface"}, {"binning": 2, "z_binning": 2}], ids=str
)
@pytest.mark.parametrize("prepare_slices", [np.asarray, add_acquisition_faults, lambda slices: slices * np.uint16(200)])
def test_cloud_of_a_stack_matches(slices, prepare_slices, options):
    expected, actual = reconstruct_on_both_devices(prepare_slices(slices), **options)
    assert score_cloud(actual.zyx, expected.zyx).f > (0.97 if options else 0.99)
    assert [entry.code for entry in actual.diagnostics] == [entry.code for entry in expected.diagnostics]


def test_all_in_focus_image_matches(slices):
    expected, actual = (fc.all_in_focus(slices, device=device).astype(float) for device in ("cpu", "cuda"))
    assert np.abs(actual - expected).mean() < 0.5


@pytest.mark.parametrize("options", [{}, {"photons": 5e5}], ids=str)
def test_cloud_of_an_array_matches(options):
    views, _ = fc.simulate_views(rows=5, columns=7, height=112, width=160, seed=1)
    expected, actual = reconstruct_on_both_devices(views, **options)
    assert score_cloud(actual.zyx, expected.zyx).f > 0.98


def test_flow_matches():
    is_solid = create_cylinder_array(0.1, 32, (32, 32, 8))[0] < 0
    expected, actual = (
        fc.flow(is_solid, segmented=True, pixel_size=1, z_step=1, device=device) for device in ("cpu", "cuda")
    )
    for key in ("permeability_m2", "mean_flow_pore_diameter_um"):
        assert actual[key] == pytest.approx(expected[key], rel=0.005, abs=0)


def test_ensemble_trains_and_runs(tmp_path):
    views, _ = fc.simulate_views(rows=5, columns=7, height=64, width=80, seed=1)
    fc.train_ensemble(views, tmp_path / "model.safetensors", epochs=2, plane_pixels=400, device="cuda")
    expected, actual = reconstruct_on_both_devices(views, method="ensemble", model=tmp_path / "model.safetensors")
    assert len(actual) == pytest.approx(len(expected), rel=0.02)


def test_real_out_of_memory_error_reduces_the_tile_size(slices):
    large_slices = np.tile(slices, (1, 8, 8))
    torch.cuda.reset_peak_memory_stats()
    expected = fc.reconstruct(large_slices, device="cuda")
    peak_fraction = torch.cuda.max_memory_allocated() / torch.cuda.mem_get_info()[1]
    error_count = torch.cuda.memory_stats()["num_ooms"]
    try:
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(0.7 * peak_fraction)
        assert score_cloud(fc.reconstruct(large_slices, device="cuda").zyx, expected.zyx).f > 0.99
        assert torch.cuda.memory_stats()["num_ooms"] > error_count
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(0.01 * peak_fraction)
        with pytest.raises(fc.FibercloudError, match="memory"):
            fc.reconstruct(large_slices, device="cuda")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_fine_tuning_improves_a_new_appearance(web, tmp_path):
    slices, truth = web
    tifffile.imwrite(tmp_path / "mask.tif", simulate_observer_mask(truth.edges, slices.shape, list(range(4, 25, 3)), 1))
    fc.add_to_dataset(
        tmp_path / "data", apply_appearance(slices, "halo"), mask=tmp_path / "mask.tif", observer="simulated"
    )
    assert fc.train(tmp_path / "data", tmp_path / "model.safetensors", steps=200, simulated=4, device="cuda")[
        "improved"
    ]


@pytest.mark.parametrize("category", ["fine", "confocal"])
def test_rendered_scene_matches(category):
    expected, actual = (render_training_scene(1, 0, (8, 64, 64), device, category) for device in ("cpu", "cuda"))
    assert np.abs(actual.intensity - expected.intensity).mean() < 1e-3


def test_pretraining_continues_from_the_shipped_model(slices, compute_f_score, tmp_path, monkeypatch):
    for name, value in {"SCENE_SHAPE": (16, 96, 96), "CROP_SIZE_PX": 64, "CALIBRATION_CROP_SIZE_PX": 64}.items():
        monkeypatch.setattr(pretraining, name, value)
    settings = PretrainingSettings(scenes=4, steps=8, model=SHIPPED_MODEL_PATH, device="cuda")
    with torch.compiler.set_stance("force_eager"):
        run_job(pretraining.pretrain_model(tmp_path / "model.safetensors", tmp_path, settings))
    assert compute_f_score(fc.reconstruct(slices, model=tmp_path / "model.safetensors")) > 0.9
