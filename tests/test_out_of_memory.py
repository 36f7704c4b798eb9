"""A failed allocation gives one message, whichever library reports it."""

from pathlib import Path

import numpy as np
import pytest

import napari_fibercloud as fc
from napari_fibercloud.core.errors import OUT_OF_MEMORY_MESSAGE, is_out_of_memory

FIELD_PATH = Path(__file__).parent / "stored" / "0.3.0" / "field.tif"
EXCESSIVE_BYTE_COUNT = 2**60  # exceeds every address space, so the allocation fails at once


def allocate_with_numpy(*_):
    np.empty(EXCESSIVE_BYTE_COUNT, np.uint8)


def allocate_with_torch(*_):
    import torch

    torch.empty(EXCESSIVE_BYTE_COUNT, dtype=torch.uint8)


def allocate_with_onnxruntime(*_):
    import onnxruntime
    from onnx import TensorProto, helper

    graph = helper.make_graph(
        [helper.make_node("ConstantOfShape", ["shape"], ["zeros"])],
        "allocation",
        [helper.make_tensor_value_info("shape", TensorProto.INT64, [1])],
        [helper.make_tensor_value_info("zeros", TensorProto.FLOAT, None)],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    session.run(None, {"shape": np.array([EXCESSIVE_BYTE_COUNT // 4])})


@pytest.mark.parametrize("allocate", [allocate_with_numpy, allocate_with_torch, allocate_with_onnxruntime])
def test_failed_allocation_gives_one_message(allocate, tmp_path, monkeypatch, run_rejected_command, in_process_workers):
    if allocate is allocate_with_onnxruntime:
        pytest.importorskip("onnxruntime")
    monkeypatch.setattr("napari_fibercloud.workflows.preparation.compute_stack_statistics", allocate)
    assert run_rejected_command("reconstruct", FIELD_PATH, "-o", tmp_path / "a.ply") == OUT_OF_MEMORY_MESSAGE
    assert list(fc.batch(FIELD_PATH, tmp_path / "out")["failures"].values()) == [OUT_OF_MEMORY_MESSAGE]
    for function in (fc.reconstruct, fc.reconstruct_live, fc.measure_live):
        with pytest.raises(fc.FibercloudError, match="not enough free memory") as raised:
            list(function(FIELD_PATH))
        assert isinstance(raised.value, MemoryError)


def test_other_errors_are_not_mistaken_for_failed_allocations():
    assert not is_out_of_memory(RuntimeError("size mismatch"))
    assert not is_out_of_memory(fc.FibercloudError("out of memory.tif does not exist."))
