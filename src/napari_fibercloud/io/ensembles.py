"""Ensembles of dense networks as single .safetensors files."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import safetensors
import safetensors.torch
import torch
from pydantic import BaseModel, PositiveInt
from torch import nn

from ..core.errors import FibercloudError
from ..core.schemas import EnsembleRecord, validate_record
from ..lightfield.ensemble import build_dense_network
from .atomic import write_atomically
from .read_errors import translate_read_errors, validate_format_version

ENSEMBLE_FORMAT_VERSION = 1
FILE_KIND = "an ensemble"


class EnsembleMetadata(BaseModel):
    """The input shape, layer widths and origin of an ensemble's networks. Shapes are (height, width) in pixels."""

    view_shape: tuple[PositiveInt, PositiveInt]
    input_shape: tuple[PositiveInt, PositiveInt]
    binning: PositiveInt  # of the refocused planes
    hidden_widths: tuple[PositiveInt, ...]
    member_count: PositiveInt
    otsu: Literal["off", "bright", "dark"]
    targets: str  # the source of the focused-only training targets
    origin: str


def encode_ensemble_metadata(metadata: EnsembleMetadata) -> EnsembleRecord:
    """Convert `metadata` to its stored form."""
    return {
        "view_size": metadata.view_shape,
        "input_size": metadata.input_shape,
        "binning": metadata.binning,
        "units": metadata.hidden_widths,
        "members": metadata.member_count,
        "otsu": metadata.otsu,
        "targets": metadata.targets,
        "origin": metadata.origin,
    }


def decode_ensemble_metadata(record: EnsembleRecord) -> EnsembleMetadata:
    """Convert a validated `record`."""
    return EnsembleMetadata(
        view_shape=record["view_size"],
        input_shape=record["input_size"],
        binning=record["binning"],
        hidden_widths=record["units"],
        member_count=record["members"],
        otsu=record["otsu"],
        targets=record["targets"],
        origin=record["origin"],
    )


def save_ensemble(
    metadata: EnsembleMetadata, members: Sequence[dict[str, torch.Tensor]], path: Path, *, overwrite: bool
) -> None:
    """Write the state dict of each of `members` to one file."""
    tensors = {
        f"{member_index}/{name}": tensor
        for member_index, weights in enumerate(members)
        for name, tensor in weights.items()
    }
    header = {
        "fibercloud_format": str(ENSEMBLE_FORMAT_VERSION),
        "fibercloud_ensemble": json.dumps(encode_ensemble_metadata(metadata)),
    }
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        try:
            temporary_path.touch()
            original_mode = temporary_path.stat().st_mode
            safetensors.torch.save_file(tensors, temporary_path, header)
            temporary_path.chmod(original_mode)  # safetensors creates a file that only its owner can read
        except safetensors.SafetensorError as error:
            raise OSError from error


def is_ensemble(path: Path) -> bool:
    """Return whether `path` holds an ensemble, as opposed to a MIDN model."""
    with translate_read_errors(path, "a model"), safetensors.safe_open(path, "pt") as file:
        return "fibercloud_ensemble" in (file.metadata() or {})


def load_ensemble_metadata(path: Path) -> EnsembleMetadata:
    """Read the metadata of the ensemble at `path` without its weights."""
    if not is_ensemble(path):
        raise FibercloudError(f"{path} holds weights, but is not {FILE_KIND}.")
    with translate_read_errors(path, FILE_KIND), safetensors.safe_open(path, "pt") as file:
        validate_format_version(path, int(file.metadata()["fibercloud_format"]), ENSEMBLE_FORMAT_VERSION)
        parsed_json = json.loads(file.metadata()["fibercloud_ensemble"])
        return decode_ensemble_metadata(validate_record(EnsembleRecord, parsed_json))


def iter_ensemble_members(path: Path, metadata: EnsembleMetadata) -> Iterator[nn.Module]:
    """Load and yield one network at a time: six networks of the paper's size take 2.7 GB."""
    for member_index in range(metadata.member_count):
        with translate_read_errors(path, FILE_KIND), safetensors.safe_open(path, "pt") as file:
            with torch.device("meta"):
                network = build_dense_network(metadata.input_shape[0] * metadata.input_shape[1], metadata.hidden_widths)
            weights = {name: file.get_tensor(f"{member_index}/{name}").float() for name in network.state_dict()}
            network.load_state_dict(weights, assign=True)
        yield network
