"""The weights of the cross-section network, as a .safetensors file in float16."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np
import safetensors.numpy

from .atomic import write_atomically

SECTION_MODEL_FORMAT_VERSION = 1
SHIPPED_SECTION_MODEL_PATH = Path(__file__).parents[1] / "cross_sections.safetensors"


def save_section_weights(
    weights: Mapping[str, np.ndarray], path: Path, origin: str, *, overwrite: bool = False
) -> None:
    """Write `weights`, with `origin` as the description of their training."""
    tensors = {name: tensor.astype(np.float16) for name, tensor in weights.items()}
    content = safetensors.numpy.save(tensors, {"format": str(SECTION_MODEL_FORMAT_VERSION), "origin": origin})
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        temporary_path.write_bytes(content)


@cache
def load_section_weights(path: Path = SHIPPED_SECTION_MODEL_PATH) -> Mapping[str, np.ndarray]:
    """Return the weights in `path` as float32."""
    return {name: tensor.astype(np.float32) for name, tensor in safetensors.numpy.load_file(path).items()}
