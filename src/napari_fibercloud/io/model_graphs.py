"""Validates the 8-bit ONNX graph of a model file, without torch."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..core.errors import FibercloudError
from ..network.model import POINT_HEAD_PREFIX, Model

if TYPE_CHECKING:
    import onnx

MAX_ERROR_STEPS = 0.6  # of the quantization; rounding contributes 0.5
MAX_RELATIVE_ERROR = 1e-3  # of weights that are stored in float16
MAX_ABSOLUTE_ERROR = 1e-7  # of float16's subnormal numbers


def validate_onnx_graph(model: Model, path: Path) -> None:
    """Raise unless the graph of `model` is self-contained, holds its weights, and runs on its architecture's input."""
    import onnx

    parsed = onnx.load_model_from_string(model.onnx_graph)
    allowed_types = (onnx.AttributeProto.INT, onnx.AttributeProto.INTS)
    if (  # with a reference to external data, an untrusted model could read local files
        parsed.functions
        or parsed.graph.sparse_initializer
        or any(tensor.data_location != tensor.DEFAULT for tensor in parsed.graph.initializer)
        or any(attribute.type not in allowed_types for node in parsed.graph.node for attribute in node.attribute)
    ):
        raise FibercloudError(f"{path} holds a graph that napari-fibercloud did not write.")
    if not (model.architecture.quantizable and _has_same_convolutions(parsed.graph, model)):
        raise FibercloudError(
            f"{path} is corrupt: its 8-bit graph disagrees with its weights, so a CPU and a GPU would give different "
            "results. Train the model again."
        )
    if find_spec("onnxruntime"):  # without it, the graph is never run
        from ..inference.onnx_backend import OnnxBackend

        architecture = model.architecture
        window = np.zeros((architecture.window_size, architecture.stride, architecture.stride), np.uint8)
        OnnxBackend(model.onnx_graph, architecture).predict_tile(window)


def _has_same_convolutions(graph: "onnx.GraphProto", model: Model) -> bool:
    """Return whether the convolutions of `graph` are those of `model.weights`, one to one, up to quantization."""
    from onnx.numpy_helper import to_array

    constants = {tensor.name: to_array(tensor) for tensor in graph.initializer}
    layers = [
        (values, model.weights[name.removesuffix("weight") + "bias"])
        for name, values in model.weights.items()
        if values.ndim == 4 and not name.startswith(POINT_HEAD_PREFIX)
    ]
    for node in (node for node in graph.node if node.op_type == "QLinearConv"):
        input_scale, kernel, kernel_scales, bias = (constants[node.input[index]] for index in (1, 3, 4, 8))
        matching_indices = [
            index
            for index, (float_kernel, float_bias) in enumerate(layers)
            if _is_quantization_of(kernel, kernel_scales[:, None, None, None], float_kernel)
            and _is_quantization_of(bias, kernel_scales * input_scale, float_bias)
        ]
        if not matching_indices:
            return False
        del layers[matching_indices[0]]
    return not layers


def _is_quantization_of(integers: np.ndarray, scales: np.ndarray, values: np.ndarray) -> bool:
    if integers.shape != values.shape:
        return False
    tolerances = MAX_ERROR_STEPS * scales + MAX_RELATIVE_ERROR * np.abs(values) + MAX_ABSOLUTE_ERROR
    return bool((np.abs(integers * scales - values) <= tolerances).all())
