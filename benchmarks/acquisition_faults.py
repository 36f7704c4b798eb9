"""Faults that leave slices or area of a clean 8-bit stack invalid. The tests use them too."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

DARK_LEVEL, READ_NOISE_SIGMA = 4, 1.0


def add_noise(stack: np.ndarray, sigma: float = READ_NOISE_SIGMA) -> np.ndarray:
    """Return `stack` with seeded Gaussian noise, as uint8."""
    return np.rint(stack + np.random.default_rng(0).normal(0, sigma, stack.shape)).clip(0, 255).astype(np.uint8)


def _compute_radii(stack: np.ndarray) -> np.ndarray:
    """Return each pixel's distance from the center, over half the shorter side."""
    height, width = stack.shape[1:]
    rows, columns = np.ogrid[:height, :width]
    return np.hypot(rows - height / 2, columns - width / 2) / (min(height, width) / 2)


def _apply_transmission(stack: np.ndarray, transmission: np.ndarray) -> np.ndarray:
    return add_noise(DARK_LEVEL + (stack - float(DARK_LEVEL)) * transmission)


def add_field_stop(stack: np.ndarray) -> np.ndarray:
    """A slightly blurred diaphragm, as wide as the shorter side."""
    return _apply_transmission(stack, ndimage.gaussian_filter((_compute_radii(stack) < 1).astype(float), 1.5))


def add_vignetting(stack: np.ndarray) -> np.ndarray:
    """The light fades to nothing toward the corners."""
    return _apply_transmission(stack, 1 / (1 + np.exp((_compute_radii(stack) - 1.15) / 0.06)))


def add_blade(stack: np.ndarray) -> np.ndarray:
    """A straight, oblique blade covers half of the field."""
    rows, columns = np.indices(stack.shape[1:])
    return _apply_transmission(stack, columns - stack.shape[2] / 2 < 0.3 * (rows - stack.shape[1] / 2))


def paint_rectangle(stack: np.ndarray) -> np.ndarray:
    """A white rectangle hides a sixth of the field, away from the borders."""
    painted, (_, height, width) = stack.copy(), stack.shape
    painted[:, height // 4 : 3 * height // 4, width // 3 : 2 * width // 3] = 255
    return painted


def add_padding(stack: np.ndarray) -> np.ndarray:
    """Registration left zeros along the bottom and the right, up to 20 pixels wide."""
    padded = stack.copy()
    for image, width in zip(padded[1:], np.linspace(1, 20, len(stack) - 1).astype(int), strict=True):
        image[:, -width:] = image[-(width // 3 + 1) :] = 0
    return padded


def add_nan_region(stack: np.ndarray) -> np.ndarray:
    """A third of the field is NaN."""
    return np.where(np.arange(stack.shape[2]) < stack.shape[2] / 3, np.float32("nan"), stack)


def add_blank_slices(stack: np.ndarray) -> np.ndarray:
    """The shutter closes for five more slices."""
    return np.concatenate([stack, add_noise(np.full((5, *stack.shape[1:]), DARK_LEVEL))])


def add_stale_slice(stack: np.ndarray) -> np.ndarray:
    """The first slice is the live image from before the sweep."""
    return np.concatenate([stack[None, len(stack) // 2], stack[1:]])


def add_stall(stack: np.ndarray) -> np.ndarray:
    """The stage pauses for five slices, halfway."""
    repeat_counts = np.where(np.arange(len(stack)) == len(stack) // 2, 6, 1)
    return add_noise(stack.repeat(repeat_counts, axis=0))


def add_return_sweep(stack: np.ndarray) -> np.ndarray:
    """The camera also records the way back, with a backlash of a third of a step and a shift of a pixel."""
    backward = np.roll(2 / 3 * stack[:0:-1] + 1 / 3 * stack[-2::-1], 1, axis=2)
    return add_noise(np.concatenate([stack, backward]))


def add_second_sweep(stack: np.ndarray) -> np.ndarray:
    """Two time points are saved as one stack."""
    return add_noise(np.concatenate([stack, stack]))


ACQUISITION_FAULTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "field stop": add_field_stop,
    "vignetting": add_vignetting,
    "half covered": add_blade,
    "painted rectangle": paint_rectangle,
    "padding": add_padding,
    "NaN region": add_nan_region,
    "blank slices": add_blank_slices,
    "stale slice": add_stale_slice,
    "stall": add_stall,
    "return sweep": add_return_sweep,
    "second sweep": add_second_sweep,
}
