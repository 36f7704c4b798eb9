"""The faults of a real acquisition, applied to a clean 8-bit stack. The tests use them too."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage


def _to_uint8(stack: np.ndarray) -> np.ndarray:
    return np.clip(np.rint(stack), 0, 255).astype(np.uint8)


def warp_slices(stack: np.ndarray, shifts: np.ndarray, zoom: float = 1.0) -> np.ndarray:
    """Shift each slice by its (y, x), and magnify each by `zoom` more than the last."""
    center = (np.array(stack.shape[1:]) - 1) / 2
    scales = zoom ** -np.arange(len(stack))
    return _to_uint8(
        np.stack(
            [
                ndimage.affine_transform(image, [scale, scale], center - scale * (center + shift), mode="reflect")
                for image, shift, scale in zip(stack.astype(np.float32), shifts - shifts[0], scales, strict=True)
            ]
        )
    )


def add_flicker(stack: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The lamp varies by up to 15 %."""
    return _to_uint8(stack * rng.uniform(0.85, 1.15, (len(stack), 1, 1)))


def add_drift(stack: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The stage drifts 0.3 pixels a slice."""
    angle = rng.uniform(0, 2 * np.pi)
    return warp_slices(stack, 0.3 * np.outer(np.arange(len(stack)), [np.sin(angle), np.cos(angle)]))


def add_jitter(stack: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The stage jitters with a sigma of one pixel."""
    return warp_slices(stack, rng.normal(0, 1, (len(stack), 2)))


def add_stage_jump(stack: np.ndarray, _rng: np.random.Generator) -> np.ndarray:
    """The stage jumps once, by five pixels."""
    return warp_slices(stack, np.outer(np.arange(len(stack)) > 0.4 * len(stack), [3.0, -4.0]))


def add_magnification_change(stack: np.ndarray, _rng: np.random.Generator) -> np.ndarray:
    """The magnification grows 0.15 % a slice."""
    return warp_slices(stack, np.zeros((len(stack), 2)), 1.0015)


def add_magnification_loss(stack: np.ndarray, _rng: np.random.Generator) -> np.ndarray:
    """The magnification shrinks 0.15 % a slice."""
    return warp_slices(stack, np.zeros((len(stack), 2)), 0.9985)


def add_rotation(stack: np.ndarray, _rng: np.random.Generator) -> np.ndarray:
    """The field turns by 3 degrees over the stack."""
    angles = np.linspace(0, 3, len(stack))
    return np.stack([ndimage.rotate(*pair, reshape=False, mode="nearest") for pair in zip(stack, angles, strict=True)])


def add_dust(stack: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A speck on the sensor in every 2,500 pixels."""
    y, x = np.indices(stack.shape[1:])
    shade = np.ones(stack.shape[1:])
    for _ in range(shade.size // 2500):
        distance = np.hypot(y - rng.uniform(0, shade.shape[0]), x - rng.uniform(0, shade.shape[1]))
        shade *= 1 - rng.uniform(0.3, 0.7) * np.clip(rng.uniform(1.5, 5) - distance, 0, 1)
    return _to_uint8(stack * shade)


def add_scale_bar(stack: np.ndarray, _rng: np.random.Generator) -> np.ndarray:
    """A white bar and its caption are burnt into every slice."""
    height, width = stack.shape[1:]
    overlay = Image.new("L", (width, height))
    draw = ImageDraw.Draw(overlay)
    draw.rectangle((width - 100, height - 20, width - 15, height - 14), fill=255)
    draw.text((width - 85, height - 38), "50 um", fill=255, font_size=15)
    return _to_uint8(stack + (255.0 - stack) * np.asarray(overlay) / 255)


def add_hot_pixels(stack: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One pixel in 2,000 is stuck at white."""
    return np.where(rng.random(stack.shape[1:]) < 5e-4, np.uint8(255), stack)


def add_combined_faults(stack: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Drift, flicker, dust and a scale bar at once."""
    return add_scale_bar(add_dust(add_flicker(add_drift(stack, rng), rng), rng), rng)


FAULTS: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "flicker": add_flicker,
    "drift": add_drift,
    "jitter": add_jitter,
    "bump": add_stage_jump,
    "breathing": add_magnification_change,
    "shrinking": add_magnification_loss,
    "rotation": add_rotation,
    "dust": add_dust,
    "scale_bar": add_scale_bar,
    "hot_pixels": add_hot_pixels,
    "together": add_combined_faults,
}
