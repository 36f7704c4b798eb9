"""Inference with torch: on a GPU, and for models without an 8-bit graph."""

import copy

import numpy as np
import torch

from ..network.midn import Midn, unfold_pixels
from ..network.quantization_parameters import EMBEDDING_QUANTIZATION, INTENSITY_QUANTIZATION, LOGIT_QUANTIZATION
from ..numerics.arrays import Array

# Empirical limits on memory, for an architecture with REFERENCE_FOLD.
CPU_PIXELS_PER_PASS, GPU_PIXELS_PER_PASS = 1_200_000, 8_000_000
REFERENCE_FOLD = 4
# Logits above the knee, as from the paper's loss, are compressed logarithmically so that their peaks fit uint8.
LOGIT_COMPRESSION_KNEE, LOGIT_COMPRESSION_GAIN = 4.0, 0.6
# The major CUDA compute capabilities with tensor cores for each type.
MIN_FLOAT16_CAPABILITY, MIN_BFLOAT16_CAPABILITY = 7, 8


def select_compute_dtype(device: torch.device, *, training: bool = False) -> torch.dtype:
    """Return a 16-bit dtype if `device` supports it natively, else float32, which is faster than emulation."""
    if device.type == "cpu":
        # torch has no public test for this.
        has_native_bfloat16 = (
            getattr(torch.cpu, "_is_avx512_bf16_supported", bool)() and "512" in torch.backends.cpu.get_cpu_capability()
        )
        return torch.bfloat16 if has_native_bfloat16 else torch.float32
    compute_capability = (
        torch.cuda.get_device_capability(device)[0] if device.type == "cuda" else MIN_FLOAT16_CAPABILITY
    )
    if training:  # float16 would need loss scaling
        return torch.bfloat16 if compute_capability >= MIN_BFLOAT16_CAPABILITY else torch.float32
    return torch.float16 if compute_capability >= MIN_FLOAT16_CAPABILITY else torch.float32


class TorchBackend:
    """`InferenceBackend` for any model and torch device."""

    worker_count = 0  # torch already uses all cores, or runs asynchronously on the GPU

    def __init__(self, network: Midn, device: str) -> None:
        self._device = torch.device(device)
        self._dtype = select_compute_dtype(self._device)
        self._network = copy.deepcopy(network).eval().requires_grad_(False)
        self._network.to(device, self._dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.max_pixel_count = (
            (CPU_PIXELS_PER_PASS if self._device.type == "cpu" else GPU_PIXELS_PER_PASS)
            * network.architecture.fold**2
            // REFERENCE_FOLD**2
        )

    def predict_tile(self, tile: Array) -> tuple[Array, Array]:
        """See `InferenceBackend.predict_tile`."""
        architecture, inputs = self._network.architecture, torch.as_tensor(tile, device=self._device)
        slices = (INTENSITY_QUANTIZATION.to_values(inputs) if inputs.dtype == torch.uint8 else inputs).to(self._dtype)
        windows = slices.unfold(0, architecture.window_size, architecture.group_size).permute(0, 3, 1, 2)
        batches = windows.split(max(self.max_pixel_count // slices[0].numel(), 1))
        logits, embeddings = map(torch.cat, zip(*map(self._network.predict_folded, batches), strict=True))
        logits = unfold_pixels(logits, architecture.fold).flatten(0, 1)
        excess = (logits - LOGIT_COMPRESSION_KNEE).relu_()
        logits = LOGIT_QUANTIZATION.quantize_values(logits - excess + LOGIT_COMPRESSION_GAIN * excess.log1p())
        embeddings = embeddings.permute(0, 2, 3, 1)[..., : architecture.embedding_width]
        embeddings = EMBEDDING_QUANTIZATION.quantize_values(embeddings)
        if isinstance(tile, torch.Tensor):
            return logits, embeddings
        return logits.cpu().numpy(), embeddings.cpu().numpy()

    def predict_windows(self, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Map `windows` (batch, window, y, x) to edge probabilities (batch, group, y, x) and embeddings, untiled."""
        logits, embeddings = self._network.predict_folded(torch.from_numpy(windows).to(self._device, self._dtype))
        probabilities = unfold_pixels(logits, self._network.architecture.fold).float().sigmoid()
        return probabilities.cpu().numpy(), embeddings.float().cpu().numpy()
