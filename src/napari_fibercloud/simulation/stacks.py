"""Simulates a z-stack from `SimulationSettings`."""

import math

import numpy as np

from ..core.errors import FibercloudError
from ..core.geometry import Geometry
from ..core.settings import SimulationSettings
from .geometry import WebParameters
from .ground_truth import BOND_INDEX, FIBER_COLUMN
from .presets import create_preset_scene
from .rendering import render_scene
from .truth import Truth

MAX_VOXEL_COUNT = 100_000_000
DIAMETER_RANGE_PX = (1.5, 300)
MAX_Z_STEP_PX = 30
EXPOSURE, VIGNETTING = 0.85, 0.05  # fractions of full scale
RELATIVE_READ_NOISE = 1 / 3  # of the shot noise at full scale


def simulate_stack(settings: SimulationSettings) -> tuple[np.ndarray, Geometry, Truth]:
    """Render 8-bit slices (z, y, x), with their calibration and their truth."""
    shape, diameter_px = (settings.slices, settings.height, settings.width), settings.diameter / settings.pixel_size
    if math.prod(shape) > MAX_VOXEL_COUNT:
        raise FibercloudError(
            f"A simulated stack has at most {MAX_VOXEL_COUNT:,} voxels, and this has {math.prod(shape):,}."
        )
    if not DIAMETER_RANGE_PX[0] <= diameter_px <= DIAMETER_RANGE_PX[1]:
        raise FibercloudError(
            f"Fibers of {diameter_px:.3g} pixels cannot be simulated; the range is {DIAMETER_RANGE_PX}."
        )
    if settings.imaging != "sem" and settings.z_step > MAX_Z_STEP_PX * settings.pixel_size:
        raise FibercloudError(f"A simulated z step is at most {MAX_Z_STEP_PX} times the pixel size.")
    web_parameters = WebParameters(
        diameter_range=(diameter_px * (1 - settings.diameter_spread), diameter_px * (1 + settings.diameter_spread)),
        coverage=settings.coverage,
        tilt=math.radians(settings.tilt),
        alignment=settings.alignment,
        bond_count=settings.bonds,
    )
    scene = create_preset_scene(
        settings.imaging, web_parameters, settings.pixel_size, settings.z_step, settings.aperture
    )
    rng = np.random.default_rng(settings.seed)
    intensity, samples = render_scene(scene, shape, rng)
    truth = Truth(samples.edges[samples.edges[:, FIBER_COLUMN] != BOND_INDEX, :5], samples.axes[:, :5])
    geometry = Geometry(settings.z_step if len(intensity) > 1 else None, (settings.pixel_size, settings.pixel_size))
    return expose_slices(intensity, settings.noise, rng), geometry, truth


def expose_slices(intensity: np.ndarray, noise: float, rng: np.random.Generator) -> np.ndarray:
    """Convert `intensity` (z, y, x), whose bright level is near 1, to uint8 with a shot `noise` at full scale."""
    y, x = (np.arange(size, dtype=np.float32) / size - rng.random() for size in intensity.shape[1:])
    images = EXPOSURE * np.exp(-2 * VIGNETTING * (y[:, None] ** 2 + x**2)) * intensity.astype(np.float32)
    sigma = noise * np.sqrt(np.maximum(images, 0) + RELATIVE_READ_NOISE**2)
    images += sigma * rng.standard_normal(intensity.shape, np.float32)
    return (images.clip(0, 1) * 255 + 0.5).astype(np.uint8)
