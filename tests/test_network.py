from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from napari_fibercloud import FibercloudError
from napari_fibercloud.depth.dim import extract_ridge_points
from napari_fibercloud.inference.detector import Detector
from napari_fibercloud.io.models import SHIPPED_MODEL_PATH, load_model
from napari_fibercloud.network.architecture import SHIPPED, TABLE_1, Architecture
from napari_fibercloud.network.midn import Midn, compute_sobel_magnitude, fold_pixels, unfold_pixels
from napari_fibercloud.network.quantization_parameters import LOGIT_QUANTIZATION
from napari_fibercloud.preprocessing.normalization import Normalization
from napari_fibercloud.training.losses import compute_edge_loss
from napari_fibercloud.training.quantization import quantize_model
from napari_fibercloud.training.samples import TrainingSample, augment_sample


def count_parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def predict_logits(detector, slices):
    return LOGIT_QUANTIZATION.to_values(np.stack([prediction.logits for prediction in detector.predict_slices(slices)]))


@pytest.fixture
def in_torch(monkeypatch):
    monkeypatch.setattr("napari_fibercloud.inference.torch_backend.select_compute_dtype", lambda _: torch.float32)
    return Detector(replace(load_model(), onnx_graph=b""), "cpu")


def test_table_1_has_the_papers_parameters():
    network = Midn(TABLE_1)
    assert count_parameters(network) == 6_986_435
    assert [
        count_parameters(network.features),
        count_parameters(network.activation),
        count_parameters(network.output),
    ] == [6_798_657, 37_633, 150_145]
    assert network(torch.rand(1, 1, 16, 24)).shape == (1, 1, 16, 24)


def test_the_shipped_model_is_the_compact_one_and_small():
    assert load_model().network.architecture == SHIPPED
    assert SHIPPED_MODEL_PATH.stat().st_size < 10e6


@pytest.mark.parametrize("seed", range(10))
def test_initial_gate_output_is_positive(seed):
    torch.manual_seed(seed)
    network = Midn(Architecture(widths=(4, 8), gate_width=64, output_widths=(4, 4)))
    assert network.activation(torch.rand(1, 1, 16, 16)).min() > 0


def test_folding_is_pixel_unshuffle_and_reversible():
    images = torch.rand(2, 3, 8, 12)
    assert torch.equal(fold_pixels(images, 4), torch.nn.functional.pixel_unshuffle(images, 4))
    assert torch.equal(unfold_pixels(fold_pixels(images, 4), 4), images)


def test_sobel_matches_scipy():
    image = torch.rand(9, 11)
    expected = np.hypot(ndimage.sobel(image, 0), ndimage.sobel(image, 1)) / 8
    np.testing.assert_allclose(compute_sobel_magnitude(image)[1:-1, 1:-1], expected[1:-1, 1:-1], atol=1e-6)


def test_the_balanced_loss_is_equation_8():
    logits, target = torch.tensor([2.0, -1.0, 0.5, -3.0]), torch.tensor([1.0, 0, 0, 0])
    probability = logits.sigmoid()
    expected = -(0.75 * probability[0].log() + 0.25 * (1 - probability[1:]).log().sum()) / 4
    assert compute_edge_loss(logits, target, torch.ones(4), balanced=True) == pytest.approx(expected.item())
    assert compute_edge_loss(logits, torch.zeros(4), torch.ones(4), balanced=True) > 0


@given(st.integers(0, 999))
def test_augmentation_transforms_images_and_labels_equally(seed):
    window = np.random.default_rng(0).random((5, 6, 6))
    augmented = augment_sample(TrainingSample(window, window[1:-1], window[1:-1]), np.random.default_rng(seed))
    assert np.array_equal(augmented.window[1:-1], augmented.target)
    assert np.array_equal(augmented.target, augmented.weight)


def test_logits_are_independent_of_tiling_and_batching():
    slices, detector = np.random.default_rng(0).normal(size=(9, 470, 530)), Detector(load_model(), "cpu")
    untiled_logits = predict_logits(detector, slices)
    detector.backend.max_pixel_count = 150_000
    assert untiled_logits.shape == slices.shape
    np.testing.assert_array_equal(predict_logits(detector, slices), untiled_logits)


def test_onnx_backend_matches_torch_backend(in_torch, slices):
    normalized_slices = Normalization.from_samples(slices).normalize_images(slices)
    expected, requantized_model = (
        predict_logits(in_torch, normalized_slices),
        quantize_model(load_model(), normalized_slices[:20].reshape(2, 10, 176, 208)),
    )
    for model in (load_model(), requantized_model):
        assert np.abs(predict_logits(Detector(model, "cpu"), normalized_slices) - expected)[expected > -2].mean() < 0.12


def test_shipped_model_has_no_dead_layers(slices):
    network, active_fractions = load_model().network, []
    for layer in network.features.modules():
        if isinstance(layer, torch.nn.ReLU6):
            layer.register_forward_hook(lambda _, __, out: active_fractions.append((out > 0).float().mean().item()))
    network(torch.from_numpy(Normalization.from_samples(slices).normalize_images(slices[None, 8:18])))
    assert len(active_fractions) == 10
    assert min(active_fractions) > 0.05


def test_out_of_memory_error_reduces_the_batch_size(in_torch):
    slices, network = np.random.default_rng(0).normal(size=(14, 400, 400)), in_torch.backend._network
    expected = predict_logits(in_torch, slices)

    def make_memory_limited_network(max_pixel_count):
        def run_network(batch):
            if batch[:, 0].numel() > max_pixel_count:
                raise torch.OutOfMemoryError("CUDA out of memory")
            return network.predict_folded(batch)

        return SimpleNamespace(architecture=network.architecture, predict_folded=run_network)

    in_torch.backend._network = make_memory_limited_network(200_000)
    np.testing.assert_allclose(predict_logits(in_torch, slices), expected, atol=LOGIT_QUANTIZATION.scale)
    in_torch.backend._network = make_memory_limited_network(0)
    with pytest.raises(FibercloudError, match="too little free memory"):
        list(in_torch.predict_slices(slices))


@pytest.mark.parametrize("peak", [3, 8, 14])
def test_logit_compression_preserves_the_peak_position(in_torch, peak):
    z, y, _ = np.indices((4, 32, 16))
    logits = torch.tensor(peak - 1.5 * (z - 2) ** 2 - 1.5 * (y - 10) ** 2, dtype=torch.float32)[None]
    folded_logits = fold_pixels(logits, in_torch.architecture.fold)
    in_torch.backend._network.predict_folded = lambda _: (folded_logits, folded_logits)
    quantized_logits, _ = in_torch.backend.predict_tile(np.zeros((in_torch.architecture.window_size, 32, 16), np.uint8))
    np.testing.assert_allclose(
        extract_ridge_points(quantized_logits[1:, None], 0.3).zyx[:, :2], [[0, 10]] * 16, atol=1e-3
    )
