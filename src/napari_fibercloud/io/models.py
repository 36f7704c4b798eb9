"""MIDN models as single .safetensors files."""

import hashlib
import json
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from ..core.errors import FibercloudError
from ..core.schemas import ArchitectureRecord, ModelRecord, validate_record
from ..depth.refiner import LAYER_SHAPES
from ..network.architecture import TABLE_1, Architecture
from ..network.model import Model
from ..network.point_head import get_linear_shapes, get_point_head_shapes
from ..preprocessing.normalization import NORMALIZATION_DESCRIPTION
from .atomic import write_atomically
from .model_graphs import validate_onnx_graph
from .read_errors import translate_read_errors, validate_format_version

MODEL_FORMAT_VERSION = 3  # adds the point head and the graph's embedding output
HEADLESS_MODEL_FORMAT_VERSION = 2  # added the quantizable architecture, its 8-bit ONNX graph and the refiner
GRAPH_TENSOR_NAME, REFINER_TENSOR_PREFIX = "graph", "refiner."
SHIPPED_MODEL_PATH = Path(__file__).parents[1] / "midn.safetensors"
SINGLE_IMAGE_MODEL_PATH = SHIPPED_MODEL_PATH.with_name("midn_single_image.safetensors")
FILE_KIND = "a napari-fibercloud model"


def encode_architecture(architecture: Architecture) -> ArchitectureRecord:
    """Convert `architecture` to its stored form. The key order is part of a checkpoint's job identifier."""
    record: ArchitectureRecord = {
        "widths": architecture.widths,
        "gate_width": architecture.gate_width,
        "output_widths": architecture.output_widths,
        "side_kernel": architecture.side_kernel,
        "fold": architecture.fold,
        "group": architecture.group_size,
        "context": architecture.context_size,
        "slice_width": architecture.slice_width,
        "shortcut": architecture.shortcut,
        "light": architecture.quantizable,
    }
    if architecture.point_width:
        record["point_width"] = architecture.point_width
    return record


def decode_architecture(record: ArchitectureRecord) -> Architecture:
    """Convert a validated `record`; a missing key takes its value from `TABLE_1`."""
    record = encode_architecture(TABLE_1) | record
    return Architecture(
        widths=record["widths"],
        gate_width=record["gate_width"],
        output_widths=record["output_widths"],
        side_kernel=record["side_kernel"],
        fold=record["fold"],
        group_size=record["group"],
        context_size=record["context"],
        slice_width=record["slice_width"],
        shortcut=record["shortcut"],
        quantizable=record["light"],
        point_width=record.get("point_width", 0),
    )


def _compute_checksum(tensors: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(f"{name}{tensors[name].shape}".encode() + tensors[name].tobytes())
    return digest.hexdigest()


def _validate_head_shapes(model: Model, path: Path) -> None:
    """Raise `FibercloudError` unless the refiner and the point head have exactly their architecture's tensors."""
    branches = {name.partition(".")[0] for name in model.refiner} | {"blind"} if model.refiner else set()
    refiner_layers = {name: shape for name, shape in LAYER_SHAPES.items() if name.partition(".")[0] in branches}
    for weights, expected_shapes in (
        (model.refiner, get_linear_shapes(refiner_layers)),
        (model.point_head_weights, get_point_head_shapes(model.architecture)),
    ):
        if {name: values.shape for name, values in weights.items()} != expected_shapes:
            raise FibercloudError(f"{path} is corrupt: its refiner or point head does not match its architecture.")


def save_model(model: Model, path: Path, *, overwrite: bool = False) -> None:
    """Write `model` as one file, in the lowest format version that can hold it."""
    has_point_head = bool(model.architecture.point_width)
    tensors = dict(model.weights)
    tensors[GRAPH_TENSOR_NAME] = np.frombuffer(model.onnx_graph, np.uint8)
    tensors |= {REFINER_TENSOR_PREFIX + name: values for name, values in model.refiner.items()}
    record: ModelRecord = {
        "architecture": encode_architecture(model.architecture),
        "normalization": NORMALIZATION_DESCRIPTION,
        "threshold": model.threshold,
        "origin": model.origin,
        "checksum": _compute_checksum(tensors),
    }
    metadata = {
        "fibercloud_format": str(MODEL_FORMAT_VERSION if has_point_head else HEADLESS_MODEL_FORMAT_VERSION),
        "fibercloud_model": json.dumps(validate_record(ModelRecord, record)),
    }
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        temporary_path.write_bytes(safetensors.numpy.save(tensors, metadata))


def load_model(path: Path | None = None) -> Model:
    """Read the model at `path`, or the shipped model if `path` is None."""
    path = path or SHIPPED_MODEL_PATH
    with translate_read_errors(path, FILE_KIND), safetensors.safe_open(path, "np") as file:
        metadata = file.metadata() or {}
        if "fibercloud_model" not in metadata:
            raise FibercloudError(f"{path} holds weights, but is not {FILE_KIND}.")
        validate_format_version(path, int(metadata["fibercloud_format"]), MODEL_FORMAT_VERSION)
        record = validate_record(ModelRecord, json.loads(metadata["fibercloud_model"]))
        architecture = decode_architecture(record["architecture"])
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - not a dict
        if not all(np.isfinite(values).all() for values in tensors.values()):
            raise FibercloudError(f"{path} is corrupt: some of its weights are NaN or infinite.")
        if record.get("checksum") and record["checksum"] != _compute_checksum(tensors):
            raise FibercloudError(f"{path} is corrupt: its weights do not match the stored checksum.")
        onnx_graph = tensors.pop(GRAPH_TENSOR_NAME).tobytes() if GRAPH_TENSOR_NAME in tensors else b""
        refiner = {
            name.removeprefix(REFINER_TENSOR_PREFIX): tensors.pop(name)
            for name in list(tensors)
            if name.startswith(REFINER_TENSOR_PREFIX)
        }
        name = f"{path.name} (sha256 {hashlib.sha256(path.read_bytes()).hexdigest()[:12]})"
        model = Model(architecture, tensors, record["threshold"], record["origin"], onnx_graph, refiner, name)
        _validate_head_shapes(model, path)
        if onnx_graph and path not in (SHIPPED_MODEL_PATH, SINGLE_IMAGE_MODEL_PATH):
            validate_onnx_graph(model, path)
        if not onnx_graph:
            _ = model.network  # build it now, so that mismatched weights are reported as a corrupt file
    return model
