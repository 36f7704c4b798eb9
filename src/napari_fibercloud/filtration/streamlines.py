"""Streamlines of a velocity field, for display."""

import numpy as np
from scipy.ndimage import map_coordinates

STREAMLINE_COUNT = 120
STEP_VOXELS = 1.0
MAX_TORTUOSITY = 4


def trace_streamlines(velocity: np.ndarray) -> list[np.ndarray]:
    """Return lines (n, 4) of z, y, x in voxels and speed, which start on the first plane and carry equal flows.

    `velocity` is (3, z, y, x). A line ends where it leaves the volume or stops.
    """
    shape, flux = np.array(velocity.shape[1:]), velocity[0, 0].clip(min=0).ravel().astype(float)
    seeds = np.random.default_rng(0).choice(flux.size, STREAMLINE_COUNT, p=flux / flux.sum())
    positions = np.array(np.unravel_index(seeds, tuple(shape)), float)

    def sample_direction(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        vectors = np.array([map_coordinates(component, points, order=1, mode="nearest") for component in velocity])
        speeds = np.linalg.norm(vectors, axis=0)
        return vectors / np.where(speeds > 0, speeds, 1), speeds

    samples: list[np.ndarray] = []
    sample_counts, is_active = np.zeros(len(seeds), int), np.ones(len(seeds), bool)
    while is_active.any() and len(samples) < MAX_TORTUOSITY * shape[0] / STEP_VOXELS:
        directions, speeds = sample_direction(positions)
        samples.append(np.vstack([positions, speeds]))
        sample_counts += is_active
        positions = positions + STEP_VOXELS * sample_direction(positions + STEP_VOXELS / 2 * directions)[0]
        is_active &= (speeds > 0) & ((positions >= -0.5) & (positions <= shape[:, None] - 0.5)).all(axis=0)
    lines = np.transpose(samples, (2, 0, 1))
    return [line[:count] for line, count in zip(lines, sample_counts, strict=True) if count > 1]
