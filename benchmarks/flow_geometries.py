"""Volumes with a known flow, for the tests and the benchmarks. Lengths are in voxels, and true is solid."""

import numpy as np

from napari_fibercloud import Fibers, Geometry
from napari_fibercloud.core.fiber_population import FiberPopulation
from napari_fibercloud.filtration.generated_webs import generate_fibers
from napari_fibercloud.tracing.lines import clip_line

# The permeability over the squared radius across a square array of cylinders, by solidity (Sangani and Acrivos 1982).
ARRAY_PERMEABILITIES = {0.05: 4.038, 0.1: 1.265, 0.2: 0.3048, 0.3: 0.1018}


def create_cylinder_array(solidity: float, cell_size: int, shape: tuple[int, int, int]) -> tuple[np.ndarray, float]:
    """Return the signed distance to cylinders along x, one in the middle of each cell, and their radius."""
    z, y = np.indices(shape[:2]) % cell_size - (cell_size - 1) / 2
    radius = cell_size * np.sqrt(solidity / np.pi)
    return np.repeat((np.hypot(z, y) - radius)[..., None], shape[2], axis=2).astype(np.float32), radius


def create_channel(width: int, shape: tuple[int, int, int]) -> tuple[np.ndarray, float]:
    """Return a plane channel along z, and its permeability."""
    is_solid = np.ones(shape, bool)
    is_solid[:, 2 : 2 + width] = False
    return is_solid, width**3 / 12 / shape[1]


def create_tubes(tubes: list[tuple[float, float, float]], shape: tuple[int, int, int]) -> tuple[np.ndarray, float]:
    """Return a block with round `tubes` of (y, x, radius) along z, and its permeability."""
    y, x = np.indices(shape[1:])
    is_solid = np.all([np.hypot(y - row, x - column) > radius for row, column, radius in tubes], axis=0)
    return np.repeat(is_solid[None], shape[0], axis=0), sum(np.pi * radius**4 / 8 for *_, radius in tubes) / y.size


def create_random_web(shape: tuple[int, int, int], diameter: float, solidity: float, seed: int = 0) -> Fibers:
    """Return straight fibers, isotropic in the plane, with diameters within 30 % of `diameter`, on 1 µm voxels."""
    rng = np.random.default_rng(seed)
    diameters = diameter * rng.uniform(0.7, 1.3, 200)
    volume = np.pi / 4 * (diameters**2).sum() / solidity
    population = FiberPopulation(
        np.ones(200), diameters, diameters, rng.uniform(-90, 90, 200), np.full(200, 5.0), volume
    )
    fibers, _ = generate_fibers(population, np.array(shape, float), rng)
    lines = {fiber_id: line - [0.5, 0.5, 0.5, 0, 0] for fiber_id, line in fibers.lines.items()}
    pieces = (piece for line in lines.values() for piece in clip_line(line, np.full(3, -0.5), np.subtract(shape, 0.5)))
    return Fibers(dict(enumerate(pieces, 1)), Geometry(1.0, (1.0, 1.0)), shape)
