"""Checkpoints, from which an interrupted training run resumes."""

import json
from collections.abc import Mapping
from pathlib import Path

import safetensors
import safetensors.torch
import torch

from ..core.schemas import CheckpointRecord, validate_record
from .atomic import write_atomically
from .read_errors import translate_read_errors


def get_checkpoint_path(model_path: Path) -> Path:
    """Return the checkpoint path of the run that writes `model_path`."""
    return model_path.with_name(model_path.name + ".checkpoint")


def format_job_component(label: str, values: Mapping[str, object]) -> str:
    """Return `label(key=value, ...)`. A checkpoint resumes only if this text is unchanged, including the key order."""
    return f"{label}({', '.join(f'{key}={value!r}' for key, value in values.items())})"


def save_checkpoint(path: Path, job_id: str, tensors: dict[str, torch.Tensor], record: CheckpointRecord) -> None:
    """Write `tensors` and `record` to `path`. Only a run with the same `job_id` resumes from it."""
    cpu_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(safetensors.torch.save(cpu_tensors, {"job": job_id, "facts": json.dumps(record)}))


def load_checkpoint(path: Path, job_id: str) -> tuple[dict[str, torch.Tensor], CheckpointRecord] | None:
    """Return the tensors and the record at `path`, or None if the file is missing or has another `job_id`."""
    if not path.exists():
        return None
    with translate_read_errors(path, "a checkpoint"):
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata()
        if metadata["job"] != job_id:
            return None
        return safetensors.torch.load(path.read_bytes()), validate_record(
            CheckpointRecord, json.loads(metadata["facts"])
        )
