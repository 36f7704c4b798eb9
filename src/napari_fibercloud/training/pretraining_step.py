"""One optimization step on a pool of simulated scenes."""

from collections.abc import Callable
from typing import Any

import torch

from ..inference.torch_backend import select_compute_dtype
from ..network.midn import Midn
from ..network.model import POINT_HEAD_PREFIX
from .optimizers import Muon
from .pretraining_loss import compute_dense_loss, compute_point_loss, sample_voxels
from .scene_pool import ScenePool

PIXELS_PER_POINT = 40  # of a crop, for each voxel at which the point head is trained
CROPS_PER_EXPOSURE = 16  # exposing a scene costs about as much as training on two crops
WEIGHT_DECAY = 0.04  # empirical
EAGER_STEP_COUNT = 3  # before capture, so that compilation and lazy allocations are complete


class PretrainingStep:
    """Draws a batch and updates `network`. On CUDA the step is compiled, then captured as one graph."""

    def __init__(self, network: Midn, pool: ScenePool, batch_size: int, crop_size: int) -> None:
        self._network, self._pool, self._batch_size, self._crop_size = network, pool, batch_size, crop_size
        self._device = next(network.parameters()).device
        self._dtype = select_compute_dtype(self._device, training=True)
        head = list(network.point_head.parameters())
        trunk = [parameter for name, parameter in network.named_parameters() if not name.startswith(POINT_HEAD_PREFIX)]
        groups = [{"params": part, "lr": torch.zeros((), device=self._device)} for part in (trunk, head)]
        self.optimizer = Muon(groups, 0, WEIGHT_DECAY, self._dtype)
        functions: list[Callable[..., Any]] = [pool.draw_batch, compute_dense_loss, compute_point_loss]
        if self._device.type == "cuda":
            functions = [torch.compile(function, dynamic=False) for function in functions]
        self._draw_batch, self._compute_dense_loss, self._compute_point_loss = functions
        self._stream = torch.cuda.Stream() if self._device.type == "cuda" else None
        self._graph: torch.cuda.CUDAGraph | None = None
        self._call_count, self._losses = 0, torch.zeros(0)

    def _update_network(self) -> torch.Tensor:
        self._pool.renew_exposures(max(self._batch_size // CROPS_PER_EXPOSURE, 1))
        batch = self._draw_batch(self._network.architecture, self._batch_size, self._crop_size)
        self.optimizer.zero_grad()
        with torch.enable_grad():
            is_mixed = self._dtype == torch.bfloat16
            with torch.autocast(self._device.type, torch.bfloat16, enabled=is_mixed, cache_enabled=False):
                dense_loss, embedding, sampling_weight = self._compute_dense_loss(self._network, batch)
            voxels = sample_voxels(sampling_weight.detach(), self._batch_size * self._crop_size**2 // PIXELS_PER_POINT)
            point_loss, terms = self._compute_point_loss(self._network, self._pool, batch, embedding, voxels)
            (dense_loss + point_loss).backward()
        self.optimizer.step()
        return torch.cat([dense_loss.detach()[None], terms])

    def __call__(self, learning_rate: float, head_learning_rate: float) -> torch.Tensor:
        """Return the dense loss, followed by the point head's terms, without waiting for the device."""
        for group, rate in zip(self.optimizer.param_groups, (learning_rate, head_learning_rate), strict=True):
            group["lr"].fill_(rate)
        self._call_count += 1
        if self._stream is None:
            return self._update_network()
        if self._graph is None:  # autograd requires the eager steps on the stream of the capture
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                self._losses = self._update_network()
            torch.cuda.synchronize()
            if self._call_count < EAGER_STEP_COUNT:
                return self._losses
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._losses = self._update_network()
        self._graph.replay()
        return self._losses.clone()
