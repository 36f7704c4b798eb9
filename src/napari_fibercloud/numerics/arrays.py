"""Array helpers that accept both NumPy arrays (without importing torch) and torch tensors on any device."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

type Array = Any  # np.ndarray or torch.Tensor

UFUNC_BUFFER_LENGTH = 512  # elements; NumPy's default is 8192


def get_namespace(array: Array) -> Any:
    """Return the array API namespace of `array`."""
    if isinstance(array, np.ndarray | np.generic):
        return np
    import array_api_compat.torch

    return array_api_compat.torch


@contextmanager
def use_short_ufunc_buffers() -> Iterator[None]:
    """Let NumPy compute on image rows in place. It copies strided rows that are much shorter than its buffer."""
    with np.errstate():  # restores the buffer size
        np.setbufsize(UFUNC_BUFFER_LENGTH)
        yield


def to_array_like(values: Any, reference: Array) -> Array:
    """Convert `values` to the array library and device of `reference`."""
    return get_namespace(reference).asarray(values, device=reference.device)


def to_float32_like(values: Any, reference: Array) -> Array:
    """Convert `values`, which are in host memory, to float32 in the array library and device of `reference`."""
    return to_array_like(np.asarray(values, np.float32), reference)


def to_numpy(array: Array) -> np.ndarray:
    """Return `array` as a NumPy array in host memory."""
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def find_nonzero(mask: Array) -> Array:
    """Return the flat indices at which `mask` is true."""
    return get_namespace(mask).nonzero(mask.reshape(-1))[0]


def gather_flat(values: Array, indices: Array) -> Array:
    """Return `values` at flat `indices`, which must be valid and not negative: NumPy is faster without its check."""
    return values.take(indices, mode="clip") if isinstance(values, np.ndarray) else values.take(indices)


def apply_relu(values: Array) -> Array:
    """Replace negative `values` by 0. NumPy clips at two bounds faster than at one."""
    return values.clip(0, math.inf)


def round_to_int(values: Array) -> Array:
    """Round `values` to the nearest int64, for use as indices."""
    xp = get_namespace(values)
    return xp.astype(xp.round(values), xp.int64)


def to_float32(values: Array) -> Array:
    """Cast `values` to float32, the widest float type that every GPU supports. Does not copy a float32 input."""
    xp = get_namespace(values)
    return xp.astype(values, xp.float32, copy=False)


def compute_sigmoid(values: Array) -> Array:
    """Apply the logistic function elementwise, without overflow."""
    return 1 / (1 + get_namespace(values).exp(-values.clip(-80, math.inf)))


def accumulate_by_group(group_indices: Array, values: Array, group_count: int) -> Array:
    """Sum `values` (n,) by `group_indices` (n,) into an array of shape (group_count,)."""
    if isinstance(values, np.ndarray):
        return to_float32(np.bincount(group_indices, values, group_count))
    return values.new_zeros(group_count).index_add_(0, group_indices, values)
