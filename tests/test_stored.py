"""Files of format versions 1 and 2 load completely. `stored/1` and `stored/2` hold one version each."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import napari_fibercloud as fc
from napari_fibercloud.io.ensembles import iter_ensemble_members, load_ensemble_metadata
from napari_fibercloud.io.models import load_model

VERSION_1_DIRECTORY = Path(__file__).parent / "stored" / "1"
VERSION_2_DIRECTORY = VERSION_1_DIRECTORY.with_name("2")


@pytest.mark.parametrize("suffix", ["ply", "csv", "vtu"])
def test_clouds(suffix):
    cloud = fc.load(VERSION_1_DIRECTORY / f"cloud.{suffix}")
    np.testing.assert_allclose(cloud.xyz, [[1.5, 1, 6], [3, 2.625, 16]])
    np.testing.assert_allclose(cloud.confidence, [0.5, 0.75])
    if suffix != "csv":
        assert cloud.geometry == fc.Geometry(4.0, (0.5, 0.5), flipped=True)
        assert (cloud.extent, cloud.threshold, cloud.notes) == ((8, 10, 12), 0.35, ("A note.",))


def test_preset(monkeypatch, tiny_stack):
    monkeypatch.setenv("FIBERCLOUD_HOME", str(VERSION_1_DIRECTORY / "home"))
    assert fc.read(tiny_stack, preset="10x").geometry == fc.Geometry(4, (0.645, 0.645))


def test_model():
    model = load_model(VERSION_1_DIRECTORY / "model.safetensors")
    logit_statistic = model.network(torch.linspace(-1, 1, 64).view(1, 1, 8, 8)).sum().item()
    assert (model.threshold, logit_statistic) == (0.4, pytest.approx(-255.5436, abs=1e-3))


def test_dataset(tmp_path):
    summary = fc.dataset_info(shutil.copytree(VERSION_1_DIRECTORY / "dataset", tmp_path / "dataset"))
    assert (summary["items"], summary["observers"]["a"]["done"], summary["damaged"]) == (1, 1, [])


def test_a_model_without_graph_or_refiner_still_reconstructs(slices):
    model = load_model(VERSION_2_DIRECTORY / "compact.safetensors")
    logit_statistic = model.network(torch.linspace(-1, 1, 2560).view(1, 10, 16, 16)).std().item()
    assert (model.threshold, logit_statistic) == (0.3, pytest.approx(0.020205, abs=1e-6))
    assert fc.reconstruct(slices, model=VERSION_2_DIRECTORY / "compact.safetensors").extent == slices.shape


@pytest.mark.parametrize("suffix", ["ply", "csv", "vtu"])
def test_clouds_of_arrays(suffix):
    cloud = fc.load(VERSION_2_DIRECTORY / f"array.{suffix}")
    np.testing.assert_allclose(cloud.xyz, [[77.2843, -82.2704, 351.4421], [-102.9462, 96.7071, 439.765]], atol=1e-3)
    assert cloud.colors.tolist() == [[87, 60, 52], [53, 27, 48]]
    if suffix != "csv":
        assert (cloud.extent, cloud.geometry.pitch) == ((12, 64, 80), 5)


def test_rig_preset(monkeypatch):
    monkeypatch.setenv("FIBERCLOUD_HOME", str(VERSION_2_DIRECTORY / "home"))
    rig = fc.read_views(np.zeros((81, 16, 16), np.uint8), preset="rig").rig
    assert (rig.focal_length, rig.sensor_width) == (50, 36)


def test_ensemble():
    metadata = load_ensemble_metadata(VERSION_2_DIRECTORY / "ensemble.safetensors")
    members = iter_ensemble_members(VERSION_2_DIRECTORY / "ensemble.safetensors", metadata)
    weight_sums = [sum(weights.sum().item() for weights in member.parameters()) for member in members]
    assert weight_sums == pytest.approx([3.1504, 0.2638, -9.0572, -1.8344, 0.4348, -3.6343], abs=1e-3)


def test_center_lines():
    summary = fc.measure(VERSION_2_DIRECTORY / "centerlines.vtu").summary
    assert (summary["diameter_mean_um"], summary["fiber_length_um"]) == pytest.approx((10.4795, 253.822), rel=1e-4)
