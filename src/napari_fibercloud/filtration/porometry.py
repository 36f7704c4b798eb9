"""Capillary flow porometry on a signed distance field, in voxels.

Gas enters a wetted sample wherever a sphere of the diameter that its pressure allows can pass from face to face. The
flow through that region is solved with the remaining liquid as a solid.
"""

import math
from typing import NamedTuple

import numpy as np

from ..core.jobs import Job, scale_progress
from .distance_fields import find_through_region, propagate_from_seeds
from .stokes import StokesSolution, solve_penalized_flow

RADIUS_TOLERANCE = 0.004  # relative, of the bubble point
CENTER_TOLERANCE_VOXELS = 0.5  # a sphere's center may lie this far from the center of its voxel
PATH_BINNING = 2  # the path is only displayed
WET_SOLUTION_COUNT, WET_FLOW_TOLERANCE = 7, 0.01
FIRST_RELATIVE_DIAMETER = 0.97  # of the bubble point; uniform pores all open between the two
MEAN_FLOW_INTERVAL_WEIGHT = 4.0  # how much the refinement of the curve prefers the interval of the mean flow pore
MIN_INTERVAL_AREA = 0.02  # relative diameter times flow fraction, weighted; a smaller interval is not refined


class WetCurve(NamedTuple):
    """The wet over the dry flow, against the smallest open pore diameter, from the bubble point down to 0."""

    diameter: np.ndarray
    flow_fraction: np.ndarray

    def find_diameter(self, flow_fraction: float | np.ndarray) -> np.ndarray:
        """Return the diameter at which the curve first reaches `flow_fraction`."""
        strictly_rising = self.flow_fraction + np.linspace(0, 1e-9, len(self.diameter))
        return np.interp(flow_fraction, strictly_rising, self.diameter)


def compute_clearance(distance: np.ndarray) -> np.ndarray:
    """Return the radius of the largest sphere with its center in each voxel.

    The distance has its ridges between the voxel centers. Along each axis, a tent through three voxels locates them.
    """
    squared_rise = np.zeros_like(distance)
    for axis in range(3):
        padded = np.pad(np.moveaxis(distance, axis, 0), ((1, 1), (0, 0), (0, 0)), mode="edge")
        lower, center, upper = padded[:-2], padded[1:-1], padded[2:]
        is_ridge = (center >= lower) & (center >= upper) & (center > 0)
        np.moveaxis(squared_rise, axis, 0)[is_ridge] += np.square(lower[is_ridge] - upper[is_ridge]) / 4
    return distance + np.sqrt(squared_rise)


def find_bubble_radius(clearance: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the radius of the largest sphere that passes along z, and the mask of the centers that it can take."""
    passing_radius, region = 0.0, clearance > 0
    blocked_radius = float(clearance.max(axis=(1, 2)).min()) * (1 + RADIUS_TOLERANCE)
    while blocked_radius > passing_radius * (1 + RADIUS_TOLERANCE) + RADIUS_TOLERANCE:
        radius = (passing_radius + blocked_radius) / 2
        if (centers := find_through_region(clearance >= radius, includes_diagonals=True)).any():
            passing_radius, region = float(clearance[centers].min()), centers
        else:
            blocked_radius = radius
    return passing_radius, region


def trace_bubble_path(clearance: np.ndarray, region: np.ndarray) -> np.ndarray:
    """Return a path (n, 3) of voxel indices through `region` that keeps to the middle of the pores."""
    from skimage.graph import MCP_Geometric

    pooled = np.where(region, clearance, np.float32(0))
    for axis in range(3):
        pooled = np.maximum.reduceat(pooled, np.arange(0, pooled.shape[axis], PATH_BINNING), axis)
    search = MCP_Geometric(np.where(pooled > 0, 1 / np.square(pooled.clip(min=RADIUS_TOLERANCE)), -1))
    starts = np.argwhere(pooled[:1])
    ends = np.argwhere(pooled[-1:]) + np.array([len(pooled) - 1, 0, 0])
    costs, _ = search.find_costs(starts, ends, find_all_ends=False)
    path = np.array(search.traceback(ends[costs[tuple(ends.T)].argmin()]))
    return np.minimum((path + 0.5) * PATH_BINNING - 0.5, np.subtract(region.shape, 1))


def _compute_gas_distance(distance: np.ndarray, clearance: np.ndarray, radius: float) -> np.ndarray:
    """Return the signed distance field of the region that spheres of at least `radius` sweep from face to face."""
    centers = find_through_region(clearance >= radius, includes_diagonals=True)
    liquid_distance = propagate_from_seeds(centers, -clearance, float(clearance.max()))
    return np.minimum(distance, np.float32(CENTER_TOLERANCE_VOXELS) - liquid_distance)


def compute_wet_curve(clearance: np.ndarray, distance: np.ndarray, dry: StokesSolution, device: str) -> Job[WetCurve]:
    """Return the wet curve, with diameters relative to the bubble point. It is refined where it is least certain.

    `dry` is the flow through `distance`.
    """
    bubble_radius, _ = find_bubble_radius(clearance)
    diameters, fractions, index, diameter = [1.0, 0.0], [0.0, 1.0], 0, FIRST_RELATIVE_DIAMETER
    for solution_index in range(WET_SOLUTION_COUNT):
        gas_distance = _compute_gas_distance(distance, clearance, diameter * bubble_radius)
        job = solve_penalized_flow(gas_distance, dry.penalty, WET_FLOW_TOLERANCE, device)
        wet = yield from scale_progress(job, solution_index * 10, solution_index * 10 + 10, WET_SOLUTION_COUNT * 10)
        diameters.insert(index + 1, diameter)
        fractions.insert(
            index + 1, min(max(wet.permeability / dry.permeability, fractions[index]), fractions[index + 1])
        )
        areas = -np.diff(diameters) * np.diff(fractions)
        areas[np.searchsorted(fractions, 0.5) - 1] *= MEAN_FLOW_INTERVAL_WEIGHT
        areas[0] = 0
        if areas[index := int(areas.argmax())] < MIN_INTERVAL_AREA:
            break
        diameter = math.fsum(diameters[index : index + 2]) / 2
    return WetCurve(np.array(diameters), np.array(fractions))
