"""Compute device selection. torch is imported lazily: its import takes longer than reconstructing a small stack."""

import platform
import re
import shutil
import sys

import numpy as np

from ..core.errors import FibercloudError
from .arrays import Array

TORCH_INDEX_URL = "https://download.pytorch.org/whl/"
CUDA_BUILD, LEGACY_CUDA_BUILD = "cu132", "cu126"
MIN_CUDA_CAPABILITY = (7, 5)  # of CUDA_BUILD
# Importing torch and starting a GPU take about 5 s, in which a fast CPU reconstructs a stack of this size.
MIN_GPU_VOXEL_COUNT = 500_000_000


def _has_cuda_kernels() -> bool:
    """Whether torch can run on the current card: a cubin serves its own major version, and PTX every later one."""
    import torch

    targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))  # empty for ROCm
    capability = torch.cuda.get_device_capability()
    return not targets or any(
        (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0])
        for kind, major, minor in targets
    )


def get_cuda_install_hint() -> str | None:
    """Return why torch cannot use the NVIDIA card, and the remedy; None if it can, or if there is no card."""
    if not shutil.which("nvidia-smi"):
        return None
    import torch

    build = CUDA_BUILD
    if not torch.cuda.is_available():
        if torch.version.cuda:
            return f"torch finds no NVIDIA card for CUDA {torch.version.cuda}; if there is one, update its driver."
        cause = "this torch is CPU-only"
    elif _has_cuda_kernels():
        return None
    else:
        major, minor = torch.cuda.get_device_capability()
        cause = f"this torch has no kernels for its compute capability {major}.{minor}"
        if (major, minor) < MIN_CUDA_CAPABILITY:
            build = LEGACY_CUDA_BUILD
    python = f'& "{sys.executable}"' if sys.platform == "win32" else f'"{sys.executable}"'
    command = f"{python} -m pip install --force-reinstall torch --index-url {TORCH_INDEX_URL}{build}"
    return f"There is an NVIDIA card, but {cause}; to use the card, run: {command}"


def _is_available(device: str) -> bool:
    import torch

    return torch.cuda.is_available() and _has_cuda_kernels() if device == "cuda" else torch.backends.mps.is_available()


def resolve_device(requested_device: str) -> str:
    """Resolve "auto" to "cuda", "mps" or "cpu". Raise `FibercloudError` if `requested_device` is unavailable."""
    if requested_device == "auto":
        hardware_hints = {
            "cuda": shutil.which("nvidia-smi") or shutil.which("rocm-smi"),  # each comes with its card's driver
            "mps": sys.platform == "darwin" and platform.machine() == "arm64",
        }
        return next(
            (device for device, is_detected in hardware_hints.items() if is_detected and _is_available(device)), "cpu"
        )
    if requested_device != "cpu" and not _is_available(requested_device):
        hint = get_cuda_install_hint() if requested_device == "cuda" else None
        raise FibercloudError(
            hint or f"The device {requested_device} is not available on this computer; use auto or cpu."
        )
    return requested_device


def limit_device_request(requested_device: str, voxel_count: float) -> str:
    """Replace "auto" by "cpu" if a job of `voxel_count`, which needs no torch on a CPU, cannot repay a GPU's start."""
    cuda = sys.modules.get("torch.cuda")
    is_gpu_started = getattr(cuda, "is_initialized", bool)()  # another thread may still be importing it
    is_cpu_faster = voxel_count < MIN_GPU_VOXEL_COUNT and not is_gpu_started
    return "cpu" if requested_device == "auto" and is_cpu_faster else requested_device


def describe_device(device: str) -> str:
    """Return the display name of `device`."""
    if device == "cuda":
        import torch

        return f"CUDA ({torch.cuda.get_device_name()})"
    return "Apple GPU (MPS)" if device == "mps" else "CPU"


def to_device(array: np.ndarray, device: str) -> Array:
    """Transfer `array` for pre- and postprocessing: a tensor for CUDA, the unchanged array for "cpu" and "mps".

    MPS shares host memory, lacks some of the required operators, and is not thread-safe.
    """
    if device in ("cpu", "mps"):
        return array
    import torch

    tensor = torch.from_numpy(array)
    use_pinned_memory = device == "cuda"  # lets the transfer overlap computation
    return (tensor.pin_memory() if use_pinned_memory else tensor).to(device, non_blocking=use_pinned_memory)
