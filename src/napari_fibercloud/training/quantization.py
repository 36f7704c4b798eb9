"""Compiles a `torch.fx` trace of a quantizable MIDN into an 8-bit ONNX graph."""

import operator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import fx, nn
from torch.nn import functional

from ..network.midn import Midn, PerSliceConv, UpsampleAdd, fold_pixels
from ..network.model import Model
from ..network.quantization_parameters import (
    EMBEDDING_QUANTIZATION,
    INTENSITY_QUANTIZATION,
    LOGIT_QUANTIZATION,
    QuantizationParameters,
)

MAX_QUANTIZED_WEIGHT = 63  # seven bits, since processors without VNNI would overflow on eight
MAX_QUANTIZED_BIAS = 2**30  # half of the int32 accumulator's range
RELU6_MAX = 6
CALIBRATION_STRIDE = 7  # subsamples a layer's values; coprime with the channel counts
CLIPPED_FRACTION = 2e-5  # of a layer's values, at either end of its range
LOGIT_MARGIN = 2.0  # by which the output path may bring a logit back into range
ELEMENTWISE_OPERATORS: dict[Any, str] = {
    operator.add: "QLinearAdd",
    operator.mul: "QLinearMul",
    torch.sigmoid: "QLinearSigmoid",
}
CONTRIB_DOMAIN = "com.microsoft"  # the domain of the runtime's channels-last and 8-bit operators


class _QuantizedTensor(NamedTuple):
    """A channels-last uint8 tensor of the graph, with its float values on the calibration windows."""

    name: str
    quantization: QuantizationParameters
    sample: torch.Tensor


class _AllPathsModule(nn.Module):
    def __init__(self, network: Midn) -> None:
        super().__init__()
        self.network = network

    def forward(self, feature_map: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.network.run_all_paths(feature_map)


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return isinstance(module, PerSliceConv | UpsampleAdd) or super().is_leaf_module(module, name)


def _calibrate_quantization(
    sample: torch.Tensor, value_range: tuple[float, float] = (-np.inf, np.inf)
) -> QuantizationParameters:
    values = sample.numpy().ravel("K")[::CALIBRATION_STRIDE]
    low, high = np.quantile(values, [CLIPPED_FRACTION, 1 - CLIPPED_FRACTION]).clip(*value_range)
    low, high = min(low, 0), max(high, 1e-6)
    scale = float(high - low) / 255
    return QuantizationParameters(scale, round(-low / scale))


class _OnnxGraphBuilder(fx.Interpreter):
    """Runs the traced network on the calibration windows, and emits ONNX operators for each node."""

    def __init__(self, network: Midn) -> None:
        paths = _AllPathsModule(network)
        super().__init__(paths, graph=_Tracer().trace(paths))
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._head = network.features.head
        self._embedding_layer = network.features.up[-1].get_submodule("0") if network.architecture.point_width else None

    def emit_operator(self, operator_type: str, *inputs: Any, **attributes: Any) -> str:
        """Add an operator, and return its output name. `inputs` are names, quantization parameters or constants."""
        names = []
        for operand in inputs:
            is_quantization = isinstance(operand, QuantizationParameters)
            parts = (np.float32(operand.scale), np.uint8(operand.zero_point)) if is_quantization else (operand,)
            for part in parts:
                if not isinstance(part, str):
                    self.constants.append(numpy_helper.from_array(np.asarray(part), f"c{len(self.constants)}"))
                names.append(part if isinstance(part, str) else self.constants[-1].name)
        self.nodes.append(helper.make_node(operator_type, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def emit_reshape_transpose(self, name: str, shape: list[int], order: list[int]) -> str:
        """Reshape, then transpose. A size of 0 is kept as it is."""
        return self.emit_operator("Transpose", self.emit_operator("Reshape", name, shape), perm=order)

    def run_node(self, node: fx.Node) -> Any:
        """Emit the operators for `node`."""
        if node.op in ("placeholder", "output"):
            return super().run_node(node)
        inputs = [self.env[operand] for operand in node.all_input_nodes]
        operation = self.submodules[str(node.target)] if node.op == "call_module" else node.target
        consumer = next(iter(node.users))
        if isinstance(operation, nn.ReLU6):  # the preceding convolution's quantization range already clips
            return inputs[0]
        if isinstance(operation, nn.Conv2d):
            has_relu = consumer.op == "call_module" and isinstance(self.submodules[str(consumer.target)], nn.ReLU6)
            sample = operation(inputs[0].sample)
            return self._emit_convolution(operation, inputs[0], sample.clamp(0, RELU6_MAX) if has_relu else sample)
        if isinstance(operation, PerSliceConv):
            sample = operation(inputs[0].sample).clamp(0, RELU6_MAX)
            per_slice = self._emit_convolution(operation.filters, inputs[0], sample)
            transposed = self.emit_operator("Transpose", per_slice.name, perm=[1, 2, 0, 3])
            concatenated = self.emit_operator("Reshape", transposed, [0, 0, -1])
            return per_slice._replace(name=self.emit_operator("Unsqueeze", concatenated, [0]))
        if isinstance(operation, UpsampleAdd):
            skip, coarse = inputs
            upsampled = self._emit_convolution(operation.spread, coarse, operation.spread(coarse.sample))
            subpixels = self.emit_reshape_transpose(upsampled.name, [0, 0, 0, 2, -1], [0, 1, 3, 2, 4])
            skip_shape = self.emit_operator("Shape", skip.name)
            fine = upsampled._replace(name=self.emit_operator("Reshape", subpixels, skip_shape))
            return self._emit_elementwise("QLinearAdd", [skip, fine], operation(skip.sample, coarse.sample))
        if operation is functional.max_pool2d:
            name = self.emit_operator(
                "NhwcMaxPool", inputs[0].name, domain=CONTRIB_DOMAIN, kernel_shape=[2, 2], strides=[2, 2]
            )
            return _QuantizedTensor(name, inputs[0].quantization, functional.max_pool2d(inputs[0].sample, 2))
        sample = operation(*(operand.sample for operand in inputs))  # type: ignore[operator]
        quantization = LOGIT_QUANTIZATION if consumer.op == "output" else None
        return self._emit_elementwise(ELEMENTWISE_OPERATORS[operation], inputs, sample, quantization)

    def _emit_elementwise(
        self,
        operator_type: str,
        inputs: list[_QuantizedTensor],
        sample: torch.Tensor,
        quantization: QuantizationParameters | None = None,
    ) -> _QuantizedTensor:
        quantization = quantization or _calibrate_quantization(sample)
        parts = (part for operand in inputs for part in (operand.name, operand.quantization))
        name = self.emit_operator(operator_type, *parts, quantization, domain=CONTRIB_DOMAIN)
        return _QuantizedTensor(name, quantization, sample)

    def _emit_convolution(self, layer: nn.Conv2d, operand: _QuantizedTensor, sample: torch.Tensor) -> _QuantizedTensor:
        quantization = _calibrate_quantization(sample)
        if layer is self._head:  # far from any edge, logits fall so low that they would take most of the range
            min_logit, max_logit = LOGIT_QUANTIZATION.value_range
            quantization = _calibrate_quantization(sample, (min_logit - LOGIT_MARGIN, max_logit))
        elif layer is self._embedding_layer:
            quantization = EMBEDDING_QUANTIZATION
        weight, bias = layer.weight.numpy(), layer.get_parameter("bias").numpy()
        weight_scales = np.maximum(
            np.abs(weight).max(axis=(1, 2, 3)) / MAX_QUANTIZED_WEIGHT,
            np.abs(bias) / operand.quantization.scale / MAX_QUANTIZED_BIAS,
        )
        weight_scales = np.maximum(weight_scales, 1e-12).astype(np.float32)
        kernel = (
            np.rint(weight / weight_scales[:, None, None, None]).astype(np.int8),
            weight_scales,
            np.zeros(len(weight_scales), np.int8),
        )
        quantized_bias = np.rint(bias / weight_scales / operand.quantization.scale).astype(np.int32)
        attributes = {"domain": CONTRIB_DOMAIN, "channels_last": 1, "pads": [layer.padding[0]] * 4}
        inputs = (operand.name, operand.quantization, *kernel, quantization, quantized_bias)
        return _QuantizedTensor(self.emit_operator("QLinearConv", *inputs, **attributes), quantization, sample)


def quantize_model(model: Model, windows: np.ndarray) -> Model:
    """Return the quantizable `model` with its ONNX graph, calibrated on `windows` (batch, window, y, x)."""
    return replace(model, onnx_graph=_build_onnx_graph(model.network, windows))


@torch.no_grad()
def _build_onnx_graph(network: Midn, windows: np.ndarray) -> bytes:
    """Serialize a graph from uint8 slices (window, y / fold, fold, x / fold, fold) to uint8 logits (group, ...).

    With a point head, the second output is the uint8 embedding (1, y / fold, x / fold, channel).
    """
    architecture, builder = network.architecture, _OnnxGraphBuilder(network)
    transposed = builder.emit_operator("Transpose", "slices", perm=[0, 1, 3, 2, 4])
    blocks = builder.emit_operator("Reshape", transposed, [0, 0, 0, -1])
    rounded_windows = INTENSITY_QUANTIZATION.to_values(INTENSITY_QUANTIZATION.quantize_values(windows))
    sample = fold_pixels(torch.from_numpy(rounded_windows), architecture.fold)
    output, embedding = builder.run(_QuantizedTensor(blocks, INTENSITY_QUANTIZATION, sample))
    logits = builder.emit_operator("Squeeze", output.name, [0])
    slices = builder.emit_reshape_transpose(logits, [0, 0, architecture.group_size, -1], [2, 0, 1, 3])
    unfolded = builder.emit_reshape_transpose(slices, [0, 0, 0, architecture.fold, architecture.fold], [0, 1, 3, 2, 4])
    output_names = [unfolded, embedding.name] if architecture.point_width else [unfolded]
    graph_inputs, graph_outputs = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.UINT8, None) for name in names]
        for names in (["slices"], output_names)
    )
    versions = [helper.make_opsetid("", 17), helper.make_opsetid(CONTRIB_DOMAIN, 1)]
    onnx_graph = helper.make_graph(builder.nodes, "midn", graph_inputs, graph_outputs, builder.constants)
    return helper.make_model(onnx_graph, opset_imports=versions, ir_version=8).SerializeToString()
