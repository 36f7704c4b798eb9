"""A trained model: architecture, weights and metadata."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .architecture import Architecture

if TYPE_CHECKING:
    from .midn import Midn

POINT_HEAD_PREFIX = "point_head."

Weights = Mapping[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Model:
    """MIDN and refiner weights, with their default confidence threshold and provenance. Importing it loads no torch."""

    architecture: Architecture
    weights: Weights = field(repr=False)
    threshold: float = 0.5
    origin: str = ""
    onnx_graph: bytes = field(default=b"", repr=False)  # the 8-bit network, for the CPU backend
    refiner: Weights = field(default_factory=dict, repr=False)
    name: str = "unsaved"

    @classmethod
    def from_network(cls, network: "Midn", **metadata: Any) -> Self:
        """Create a model from a copy of the current weights of `network`."""
        weights = {name: tensor.float().cpu().numpy().copy() for name, tensor in network.state_dict().items()}
        return cls(network.architecture, weights, **metadata)

    @property
    def point_head_weights(self) -> Weights:
        """The weights of the point head by their names within it; empty if the architecture has none."""
        return {
            name.removeprefix(POINT_HEAD_PREFIX): values
            for name, values in self.weights.items()
            if name.startswith(POINT_HEAD_PREFIX)
        }

    @cached_property
    def network(self) -> "Midn":
        """The torch module with these weights, on the CPU."""
        import torch

        from .midn import Midn

        with torch.random.fork_rng([]):  # initialization must not advance the caller's random state
            network = Midn(self.architecture)
        network.load_state_dict({name: torch.tensor(values) for name, values in self.weights.items()})
        return network
