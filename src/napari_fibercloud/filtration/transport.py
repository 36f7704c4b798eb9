"""Solves one volume for its permeability, the error of that, and its through-pores."""

from typing import NamedTuple

import numpy as np

from ..core.flow_result import FlowField
from ..core.jobs import Job, scale_progress
from ..core.settings import FlowSettings
from .distance_fields import coarsen_distance, compensate_curvature, find_through_region, measure_solid
from .porometry import WetCurve, compute_clearance, compute_wet_curve, find_bubble_radius, trace_bubble_path
from .sample_volumes import SampleVolume
from .stokes import StokesSolution, solve_stokes_flow
from .streamlines import trace_streamlines

# The coarse grid has voxels at least this much wider, and more so while these many span the fibers and the pores.
MIN_COARSENING_FACTOR, COARSE_VOXELS_PER_DIAMETER, COARSE_VOXELS_PER_HYDRAULIC_DIAMETER = 1.5, 2.7, 10.0
MAX_COARSE_DEVIATION = 0.25  # of its permeability; above it, the wet curve is solved on the fine grid
GRID_ERROR_SAFETY_FACTOR = 1.5  # two grids cannot confirm that the error is of second order
ERROR_PER_LEAKAGE = 3.0  # the finite penalty's error, which both grids share; measured on random webs
IN_PLANE_AXES = {"y": (1, 0, 2), "x": (2, 0, 1)}  # the order that puts the flow along the first axis


class Transport(NamedTuple):
    """The results that depend on the geometry alone. Without a path along z, only the permeabilities are known."""

    permeabilities_um2: dict[str, float]  # by axis name
    voxel_size_um: float
    discretization_error: float = 0.0  # relative, of the permeability along z
    wet_curve: WetCurve | None = None  # in µm
    field: FlowField | None = None


def _create_walls(distance: np.ndarray, *, is_binary: bool) -> np.ndarray:
    """Return the field that the solver takes. A binary volume's walls are its voxel faces."""
    return distance.clip(-0.5, 0.5) if is_binary else compensate_curvature(distance)


def _solve_if_connected(
    distance: np.ndarray, tolerance: float, device: str, *, is_binary: bool
) -> Job[StokesSolution | None]:
    if distance.min() > 0 or not find_through_region(distance > 0).any():
        return None
    return (yield from solve_stokes_flow(_create_walls(distance, is_binary=is_binary), tolerance, device))


def _choose_coarsening_factor(distance: np.ndarray) -> float:
    solidity, surface_density = measure_solid(distance)
    widest = min(solidity / COARSE_VOXELS_PER_DIAMETER, (1 - solidity) / COARSE_VOXELS_PER_HYDRAULIC_DIAMETER)
    return max(4 * widest / surface_density, MIN_COARSENING_FACTOR)


def solve_transport(volume: SampleVolume, settings: FlowSettings, device: str, *, with_field: bool) -> Job[Transport]:
    """Solve `volume`. `with_field` keeps the velocity, and traces the streamlines and the bubble point's path."""
    distance, voxel_um, tolerance = volume.distance, volume.voxel_size_um, settings.tolerance
    permeabilities, stage_end = {}, 0
    total = 100 + 50 * len(IN_PLANE_AXES) * settings.in_plane
    for name, axes in ((IN_PLANE_AXES if settings.in_plane else {}) | {"z": (0, 1, 2)}).items():
        job = _solve_if_connected(distance.transpose(axes), tolerance, device, is_binary=volume.is_binary)
        fine = yield from scale_progress(job, stage_end, stage_end + 50, total)
        stage_end += 50
        permeabilities[name] = fine.permeability * voxel_um**2 if fine else 0.0
    if fine is None:
        return Transport(permeabilities, voxel_um)

    coarse_distance, factor = coarsen_distance(distance, _choose_coarsening_factor(distance))
    job = _solve_if_connected(coarse_distance, tolerance, device, is_binary=False)
    coarse = yield from scale_progress(job, stage_end, stage_end + 10, total)
    deviation = abs((coarse.permeability * factor**2 if coarse else 0) / fine.permeability - 1)
    wet_distance, dry = (coarse_distance, coarse) if coarse and deviation < MAX_COARSE_DEVIATION else (distance, fine)
    walls = _create_walls(wet_distance, is_binary=dry is fine and volume.is_binary)
    wet_job = compute_wet_curve(compute_clearance(wet_distance), walls, dry, device)
    wet_curve = yield from scale_progress(wet_job, stage_end + 10, total - 10, total)

    clearance = compute_clearance(distance)
    bubble_radius, bubble_region = find_bubble_radius(clearance)
    wet_curve = wet_curve._replace(diameter=wet_curve.diameter * 2 * bubble_radius * voxel_um)
    grid_error = GRID_ERROR_SAFETY_FACTOR * deviation / (factor**2 - 1)
    error = grid_error + ERROR_PER_LEAKAGE * fine.leakage_fraction + tolerance
    transport = Transport(permeabilities, voxel_um, error, wet_curve)
    if not with_field:
        return transport
    velocity = np.multiply(fine.velocity, settings.face_velocity_m_per_s / fine.permeability, out=fine.velocity)
    scale, offset = np.array([voxel_um] * 3 + [1]), np.append(volume.origin, 0)
    streamlines = [line * scale + offset for line in trace_streamlines(velocity)]
    bubble_path = trace_bubble_path(clearance, bubble_region) * voxel_um + volume.origin
    return transport._replace(
        field=FlowField(velocity, distance <= 0, volume.origin, voxel_um, streamlines, bubble_path)
    )
