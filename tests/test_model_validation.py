"""Model files whose parts contradict each other are rejected with one message."""

import shutil
from dataclasses import replace

import pytest

from napari_fibercloud import FibercloudError
from napari_fibercloud.io.models import SHIPPED_MODEL_PATH, load_model, save_model


def test_a_copy_of_the_shipped_model_is_accepted(tmp_path):
    shutil.copy(SHIPPED_MODEL_PATH, tmp_path / "copy.safetensors")
    assert load_model(tmp_path / "copy.safetensors").onnx_graph == load_model().onnx_graph


@pytest.mark.parametrize("error_kind", ["kernel", "bias", "missing layer", "truncated graph", "architecture"])
def test_an_inconsistent_model_is_rejected(error_kind, tmp_path):
    model = load_model()
    weights, kernel_name, bias_name = dict(model.weights), "features.head.weight", "features.head.bias"
    changes = {
        "kernel": {"weights": weights | {kernel_name: weights[kernel_name] * 1.1}},
        "bias": {"weights": weights | {bias_name: weights[bias_name] + 0.1}},
        "missing layer": {"weights": {name: values for name, values in weights.items() if name != kernel_name}},
        "truncated graph": {"onnx_graph": model.onnx_graph[:-1000]},
        "architecture": {"architecture": model.architecture.model_copy(update={"context_size": 0})},
    }[error_kind]
    save_model(replace(model, **changes), tmp_path / "model.safetensors")
    with pytest.raises(FibercloudError, match="is corrupt"):
        load_model(tmp_path / "model.safetensors")


@pytest.mark.parametrize("part", ["refiner", "weights"])
def test_a_head_of_the_wrong_shape_is_rejected(part, tmp_path):
    model = load_model()
    name = {"refiner": "sighted.mix.weight", "weights": "point_head.hidden_1.weight"}[part]
    tensors = {**getattr(model, part), name: getattr(model, part)[name][1:]}
    save_model(replace(model, **{part: tensors}), tmp_path / "model.safetensors")
    with pytest.raises(FibercloudError, match="does not match its architecture"):
        load_model(tmp_path / "model.safetensors")
