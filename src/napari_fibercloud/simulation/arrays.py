"""Simulated camera arrays: flat, slanted layers that occlude one another, viewed from a grid of positions."""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

from ..core.errors import FibercloudError
from ..core.settings import RigSettings, ViewSimulationSettings

PITCH_MM, FOCAL_LENGTH_MM, SENSOR_WIDTH_MM = 5.0, 20.0, 22.7  # the rig of Patel et al.
WALL_DEPTH_MM = 520.0
MARGIN_WIDTH_FRACTION = 0.15  # layers extend beyond the center view, into the field of the other views
MAX_VALUE_COUNT = 250_000_000
FIBER_COUNT = 9


class _Layer(NamedTuple):
    """One planar layer, in the coordinates of the center view."""

    rgba: np.ndarray  # (4, y, x), with premultiplied alpha
    shift: float  # pixels per view, on the optical axis
    slope: np.ndarray  # gradient (y, x) of `shift` per pixel


def simulate_views(settings: ViewSimulationSettings) -> tuple[np.ndarray, RigSettings, np.ndarray]:
    """Return 8-bit views (row, column, y, x, color), their rig, and the center view's depth in mm, NaN where empty."""
    grid, size = (settings.rows, settings.columns), (settings.height, settings.width)
    if (value_count := 3 * math.prod(grid + size)) > MAX_VALUE_COUNT:
        raise FibercloudError(
            f"A simulated array has at most {MAX_VALUE_COUNT:,} values, and this has {value_count:,}."
        )
    scene_rng, error_rng = np.random.default_rng(settings.seed).spawn(2)
    focal_length_px = settings.width * FOCAL_LENGTH_MM / SENSOR_WIDTH_MM
    margin = round(MARGIN_WIDTH_FRACTION * settings.width)
    canvas = _build_centered_coordinates((size[0] + 2 * margin, size[1] + 2 * margin))
    layers = _create_layers(settings, canvas, focal_length_px, scene_rng)
    pixels = _build_centered_coordinates(size)

    views = np.empty((*grid, *size, 3), np.uint8)
    for grid_index in np.ndindex(grid):
        step = np.subtract(grid_index, np.floor_divide(grid, 2))
        is_off_center = bool(step.any())  # the center view is the reference frame of the ground truth
        parallax = -_build_rotation_matrix(settings.roll) @ step
        rotation = _build_rotation_matrix(settings.roll * error_rng.uniform(-1, 1) * is_off_center)
        offset = error_rng.normal(0, settings.jitter, 2) * is_off_center
        intensity = torch.full((3, *size), 0.9 if settings.backdrop == "white" else 0.0)
        for layer in layers:
            # A point x of the layer is seen at x + parallax * (shift + slope . x).
            inverse_warp = np.linalg.inv(np.eye(2) + np.outer(parallax, layer.slope))
            warped_rgba = _sample_rgba(
                layer.rgba, pixels @ (inverse_warp @ rotation).T + inverse_warp @ (offset - parallax * layer.shift)
            )
            intensity = warped_rgba[:3] + intensity * (1 - warped_rgba[3])
        exposure = 245 * math.exp(error_rng.normal(0, settings.flicker) * is_off_center)
        noise = 1.5 * error_rng.standard_normal((*size, 3), np.float32)
        views[grid_index] = np.clip(intensity.permute(1, 2, 0).numpy() * exposure + 4 + noise, 0, 255)

    depth = np.full(size, np.nan, np.float32)
    for layer in layers:
        is_covered = layer.rgba[3, margin:-margin, margin:-margin] > 0.5
        depth[is_covered] = PITCH_MM * focal_length_px / (layer.shift + pixels[is_covered] @ layer.slope)
    rig = RigSettings(grid=grid, pitch=PITCH_MM, focal_length=FOCAL_LENGTH_MM, sensor_width=SENSOR_WIDTH_MM)
    return views, rig, depth


def _build_centered_coordinates(size: tuple[int, int]) -> np.ndarray:
    return np.moveaxis(np.indices(size), 0, -1) - (np.array(size) - 1) / 2


def _build_rotation_matrix(degrees: float) -> np.ndarray:
    cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return np.array([[cosine, sine], [-sine, cosine]])


def _sample_rgba(rgba: np.ndarray, positions: np.ndarray) -> torch.Tensor:
    grid = torch.from_numpy((2 * positions / rgba.shape[1:]).astype(np.float32)).flip(-1)
    return functional.grid_sample(torch.from_numpy(rgba)[None], grid[None], "bilinear", "reflection", False)[0]


def _create_layers(
    settings: ViewSimulationSettings, canvas: np.ndarray, focal_length_px: float, rng: np.random.Generator
) -> list[_Layer]:
    """Return the layers from far to near. `canvas` (y, x, 2) holds pixel coordinates relative to the optical axis."""

    def create_layer(
        alpha: np.ndarray, shading: np.ndarray | float, depth: float, center: np.ndarray, slant_degrees: float
    ) -> _Layer:
        colors = _generate_texture(alpha.shape, rng) * shading * alpha
        azimuth, shift = rng.uniform(0, math.tau), PITCH_MM * focal_length_px / depth
        direction = np.array([math.sin(azimuth), math.cos(azimuth)])
        slope = shift / focal_length_px * math.tan(math.radians(slant_degrees)) * direction
        return _Layer(np.concatenate([colors, alpha[None]]).astype(np.float32), shift - float(slope @ center), slope)

    size, origin = np.array([settings.height, settings.width]), np.zeros(2)
    wall = create_layer(np.ones(canvas.shape[:2]), 1, WALL_DEPTH_MM, origin, 0)
    layers = [wall] if settings.backdrop == "textured" else []
    if settings.scene == "fibers":
        for depth in np.linspace(430, 270, FIBER_COUNT).tolist():
            radius = size[1] * rng.uniform(0.008, 0.016)
            along, lateral_offset = np.moveaxis(
                (canvas - size * rng.uniform(-0.35, 0.35, 2)) @ _build_rotation_matrix(rng.uniform(0, 180)), -1, 0
            )
            lateral_offset = np.abs(
                lateral_offset + 0.04 * size[1] * np.sin(5 * along / size[1] + rng.uniform(0, math.tau))
            )
            shading = 0.55 + 0.45 * np.sqrt(np.clip(1 - (lateral_offset / radius) ** 2, 0, 1))
            layers.append(
                create_layer(np.clip(radius - lateral_offset + 0.5, 0, 1), shading, depth, origin, settings.slant / 8)
            )
        return layers
    for depth, x_fraction in zip((430, 355, 280), rng.permutation([-0.23, 0, 0.23]), strict=True):
        center = size * [rng.uniform(-0.1, 0.1), x_fraction]
        y, x = np.moveaxis(canvas - center, -1, 0)
        radius_modulation = sum(
            rng.uniform(0.04, 0.13) * np.cos(harmonic * np.arctan2(y, x) + rng.uniform(0, math.tau))
            for harmonic in (2, 3, 5)
        )
        alpha = np.clip(0.155 * size[1] * (1 + radius_modulation) - np.hypot(y, x) + 0.5, 0, 1)
        layers.append(
            create_layer(alpha, 1, depth + rng.uniform(-12, 12), center, settings.slant * rng.uniform(0.5, 1))
        )
    return layers


def _generate_texture(size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Return a multiscale color texture (3, y, x), whose fine grain varies in amplitude."""

    def generate_noise(sigma: float, channel_count: int = 1) -> np.ndarray:
        spectrum = np.fft.rfft2(rng.normal(size=(channel_count, *size)))
        field = np.fft.irfft2(ndimage.fourier_gaussian(spectrum, (0, sigma, sigma), size[1]), size)
        return field / field.std()

    grain = (0.5 * generate_noise(0.8) + 0.7 * generate_noise(2.5)) * np.clip(0.6 + 0.4 * generate_noise(18), 0.05, 1.2)
    pattern = (
        0.5 * grain + 0.3 * generate_noise(8, 3) + 0.5 * np.tanh(8 * generate_noise(12)) + rng.normal(0, 0.4, (3, 1, 1))
    )
    return 0.47 + 0.33 * np.tanh(pattern)
