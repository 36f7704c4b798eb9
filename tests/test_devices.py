import subprocess
import sys
from dataclasses import replace

import pytest
import torch

import napari_fibercloud as fc
from napari_fibercloud.inference.detector import limit_model_device_request
from napari_fibercloud.io.models import load_model
from napari_fibercloud.numerics import devices


@pytest.fixture
def mock_cuda(monkeypatch):
    def configure_cuda(capability, architectures="sm_75 sm_86 sm_100", version="13.2"):
        monkeypatch.setattr(devices.shutil, "which", lambda name: name == "nvidia-smi")
        monkeypatch.setattr(torch.version, "cuda", version)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: capability is not None)
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", architectures.split)

    return configure_cuda


@pytest.mark.parametrize(
    ("capability", "architectures", "expected_device"),
    [
        ((6, 1), "sm_75 sm_86 compute_86", "cpu"),
        ((7, 0), "sm_75 sm_86", "cpu"),
        ((8, 9), "sm_75 sm_86", "cuda"),
        ((12, 0), "sm_86 sm_100", "cpu"),
        ((12, 0), "sm_86 compute_100", "cuda"),
        ((11, 0), "gfx90a gfx1100", "cuda"),
    ],
)
def test_auto_selects_cuda_only_with_compatible_kernels(capability, architectures, expected_device, mock_cuda):
    mock_cuda(capability, architectures)
    assert devices.resolve_device("auto") == expected_device
    assert (devices.get_cuda_install_hint() is None) == (expected_device == "cuda")


@pytest.mark.parametrize(
    ("capability", "version", "expected_message"),
    [
        (None, None, r"CPU-only.*pip install.*cu132"),
        (None, "13.2", r"CUDA 13.2.*driver"),
        ((6, 1), "13.2", r"no kernels.*6\.1.*pip install.*cu126"),
    ],
)
def test_an_unusable_card_is_rejected_with_cause_and_remedy(capability, version, expected_message, mock_cuda):
    mock_cuda(capability, version=version)
    with pytest.raises(fc.FibercloudError, match=expected_message):
        devices.resolve_device("cuda")


@pytest.mark.parametrize(
    ("requested_device", "voxel_count", "is_started", "expected_device"),
    [
        ("auto", 100 * 768 * 1024, False, "cpu"),
        ("auto", 1000 * 768 * 1024, False, "cuda"),
        ("auto", 1, True, "cuda"),
        ("cuda", 1, False, "cuda"),
        ("cpu", 10**12, True, "cpu"),
    ],
)
def test_auto_starts_a_gpu_only_for_a_large_job(
    requested_device, voxel_count, is_started, expected_device, mock_cuda, monkeypatch
):
    mock_cuda((8, 9))
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: is_started)
    assert devices.resolve_device(devices.limit_device_request(requested_device, voxel_count)) == expected_device


def test_auto_prefers_a_gpu_for_a_model_that_needs_torch_anyway():
    assert limit_model_device_request("auto", replace(load_model(), onnx_graph=b""), 1) == "auto"


def test_small_jobs_import_no_torch_even_with_a_gpu_driver():
    pytest.importorskip("onnxruntime")
    code = """import shutil, sys, numpy, napari_fibercloud as fc
shutil.which = lambda name: name
images = numpy.random.default_rng(0).random((8, 64, 64))
fc.reconstruct(images), fc.all_in_focus(images), fc.measure(images[0]), fc.reconstruct(images, array=True)
sys.exit('torch' in sys.modules or 'onnxruntime' not in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_cpu_fallback_is_explained_in_the_notes(mock_cuda, tiny_stack, monkeypatch):
    mock_cuda((6, 1))
    monkeypatch.setattr(devices, "MIN_GPU_VOXEL_COUNT", tiny_stack.size)
    assert any("no kernels" in note for note in fc.reconstruct(tiny_stack).notes)


def test_the_torch_backend_runs_without_onnxruntime(slices, compute_f_score, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.delitem(sys.modules, "napari_fibercloud.inference.onnx_backend", raising=False)
    assert compute_f_score(fc.reconstruct(slices, device="cpu")) > 0.9
    assert "napari_fibercloud.inference.onnx_backend" not in sys.modules
