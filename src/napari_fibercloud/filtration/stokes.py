"""Stokes flow along the first axis of a signed distance field, in units of voxels, for a unit pressure gradient.

The solid is a drag term on a staggered grid (Brinkman penalization). Next to a wall, the drag is set so that the
velocity extrapolates to zero on the true surface, wherever that lies between the nodes. Conjugate gradients minimize
the energy over divergence-free fields, preconditioned with a uniform porous medium of about the sample's permeability.
The condition number is then about the penalty times the squared fiber radius, whatever the size of the volume.
"""

import math
from typing import NamedTuple

import numpy as np
import torch

from ..core.errors import FibercloudError
from ..core.jobs import Job, Progress
from .distance_fields import measure_solid
from .green_operator import GreenOperator, create_plane_weights

KOZENY_CONSTANT = 10.0  # of fibrous media; it sets only the preconditioner and the initial penalty
# The solid's drag, per voxel², is at least this, and at least this multiple of the medium's mean drag.
MIN_PENALTY, PENALTY_CONTRAST = 10.0, 300.0
MAX_LEAKAGE_FRACTION = 0.03  # of the flow through any plane that may pass through the solid
MIN_PENALTY_GROWTH = 3.0
MAX_ITERATION_COUNT = 3000
# The increase of the permeability over these last iterations estimates the increase that remains.
MIN_WINDOW_ITERATION_COUNT, WINDOW_FRACTION = 4, 0.2
ROUND_OFF_FRACTION = 1e-9  # of the energy; a smaller residual is noise in float32
PROGRESS_STEP_COUNT = 100


class StokesSolution(NamedTuple):
    """A converged flow, in voxels, for a unit viscosity and pressure gradient."""

    permeability: float
    velocity: np.ndarray  # (3, z, y, x): the z, y and x components at the voxel centers
    iteration_count: int
    penalty: float
    leakage_fraction: float  # the largest fraction of any plane's flow that passes through the solid


def _interpolate_to_faces(distance: torch.Tensor, axis: int) -> torch.Tensor:
    """Return `distance` (nz, ny, nx) on the lower faces along `axis`, with one mirrored plane beyond each z end."""
    if axis:
        faces = (distance + distance.roll(1, axis)) / 2
        return torch.cat([faces[:1], faces, faces[-1:]])
    padded = torch.cat([distance[:1], distance, distance[-1:]])
    faces = (padded[1:] + padded[:-1]) / 2
    return torch.cat([faces[1:2], faces, faces[-2:-1]])


def _compute_drag(distance: torch.Tensor, penalty: float) -> torch.Tensor:
    """Return the drag (3, nz + 1, ny, nx) for which a shear flow is proportional to `distance` outside the solid."""
    decay = 1 + penalty / 2 - math.sqrt(penalty + penalty**2 / 4)  # of the velocity, per node inside the solid
    drag = distance.new_zeros((3, len(distance) + 1, *distance.shape[1:]))
    for axis in range(3):
        faces = _interpolate_to_faces(distance, axis)
        # By this much the shear flow at a node exceeds its linear extrapolation from the fluid.
        excess = (faces + 1).clamp_(min=0).mul_(decay).sub_(faces).clamp_(min=0)
        total, faces = excess[2:] + excess[:-2], faces[1:-1]
        for shift, lateral_axis in ((1, 1), (-1, 1), (1, 2), (-1, 2)):
            total += excess[1:-1].roll(shift, lateral_axis)
        drag[axis, : len(faces)] = total.div_(faces).clamp_(max=penalty).masked_fill_(excess[1:-1] > 0, penalty)
    return drag


def _compute_dot_product(first: torch.Tensor, second: torch.Tensor) -> float:
    return float(torch.dot(first.view(-1), second.view(-1)))


def _minimize_energy(
    drag: torch.Tensor, mean_drag: float, tolerance: float, device: str
) -> Job[tuple[torch.Tensor, float, int]]:
    """Return the staggered velocity, the permeability and the iteration count. `drag` is overwritten."""
    shape = (drag.shape[1] - 1, *drag.shape[2:])
    operator, weights = GreenOperator(shape, mean_drag, device), create_plane_weights(shape[0]).to(device)
    drag -= mean_drag
    # `reference_force` is the uniform medium's operator applied to `direction`, which a recurrence provides.
    velocity, residual, response, direction, reference_force, scratch = (torch.zeros_like(drag) for _ in range(6))
    residual[0] = weights[:, None, None]
    estimates, previous_norm, progress = [0.0], math.inf, 0.0
    for iteration_count in range(1, MAX_ITERATION_COUNT + 1):
        operator.apply(residual, response, scratch)
        norm = _compute_dot_product(residual, response)
        if norm <= ROUND_OFF_FRACTION * estimates[-1] * math.prod(shape):  # a small problem can be solved exactly
            break
        torch.add(response, direction, alpha=norm / previous_norm, out=direction)
        torch.add(residual, reference_force, alpha=norm / previous_norm, out=reference_force)
        force = torch.addcmul(reference_force, drag, direction, out=scratch)
        step = norm / _compute_dot_product(direction, force)
        velocity.add_(direction, alpha=step)
        residual.sub_(force, alpha=step)
        estimates.append(estimates[-1] + step * norm / math.prod(shape))  # rises monotonically to the permeability
        window = max(MIN_WINDOW_ITERATION_COUNT, round(WINDOW_FRACTION * iteration_count))
        change = 1 - estimates[max(iteration_count - window, 0)] / estimates[-1]
        if change < tolerance:
            break
        previous_norm, progress = norm, max(progress, math.log(change) / math.log(tolerance))
        yield Progress(int(PROGRESS_STEP_COUNT * progress), PROGRESS_STEP_COUNT)
    else:
        raise FibercloudError(
            f"The flow did not converge to tolerance={tolerance:g} in {MAX_ITERATION_COUNT:,} iterations, so there is "
            "no result. Its pores may be only a voxel or two wide; use a smaller voxel."
        )
    velocity[0] /= weights[:, None, None]
    return velocity, estimates[-1], iteration_count


def _estimate_mean_drag(distance: np.ndarray) -> tuple[float, float]:
    """Return the drag in the pores and the inverse permeability, from the Kozeny-Carman equation."""
    solidity, surface_density = measure_solid(distance)
    pore_drag = KOZENY_CONSTANT * (surface_density / (1 - solidity)) ** 2
    return pore_drag, pore_drag / (1 - solidity)


def solve_penalized_flow(distance: np.ndarray, penalty: float, tolerance: float, device: str) -> Job[StokesSolution]:
    """Solve for the flow through `distance` (z, y, x), whose solid has the drag `penalty`."""
    field = torch.from_numpy(np.ascontiguousarray(distance, np.float32)).to(device)
    velocity, permeability, iteration_count = yield from _minimize_energy(
        _compute_drag(field, penalty), _estimate_mean_drag(distance)[0], tolerance, device
    )
    leakage = (velocity[0] * (_interpolate_to_faces(field, 0)[1:-1] <= 0)).mean(dim=(1, 2)).max()
    z, y, x = velocity
    centered = torch.stack([z[:-1] + z[1:], (y + y.roll(-1, 1))[:-1], (x + x.roll(-1, 2))[:-1]]).mul_(field > 0).div_(2)
    return StokesSolution(permeability, centered.cpu().numpy(), iteration_count, penalty, float(leakage) / permeability)


def solve_stokes_flow(distance: np.ndarray, tolerance: float, device: str = "cpu") -> Job[StokesSolution]:
    """Solve for the flow through `distance` (z, y, x), raising the penalty until the solid is impermeable.

    The volume must hold some solid, and a path through it. `tolerance` is relative to the permeability.
    """
    penalty = max(MIN_PENALTY, PENALTY_CONTRAST * _estimate_mean_drag(distance)[1])
    while True:
        solution = yield from solve_penalized_flow(distance, penalty, tolerance, device)
        if solution.leakage_fraction <= MAX_LEAKAGE_FRACTION:
            return solution
        penalty *= max(MIN_PENALTY_GROWTH, 2 * solution.leakage_fraction / MAX_LEAKAGE_FRACTION)
        del solution
