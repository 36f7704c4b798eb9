"""Random webs of fibers. Lengths are in pixels on all three axes, in z, y, x order."""

import math
from dataclasses import dataclass, field, replace

import numba
import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import cKDTree

from .bodies import Body, sample_smooth_noise
from .debris import DebrisParameters, create_bond, create_debris

MARGIN = 40  # fibers extend this far past the field, since their defocus blur extends into it
MAX_BUNDLING_FAILURES = 12
MAX_PLACEMENT_FAILURES = 60


@dataclass(frozen=True)
class WebParameters:
    """The distribution that a web is sampled from."""

    diameter_range: tuple[float, float]
    coverage: float  # projected fiber area over the field's area
    diameter_skew: float = 0.0  # 0 is uniform in `diameter_range`; 1 is log-uniform
    extra_diameters: tuple[float, ...] = ()  # one more fiber for each, not counted in `coverage`
    tilt: float = 0.1  # spread of the out-of-plane angle, radians
    curvature: float = 0.003  # typical, per pixel
    alignment: float = 0.0  # von Mises concentration about the x axis
    length: float = math.inf
    flatness: float = 1.0  # height over width of the cross-section
    twist: float = 0.0  # radians per diameter of length; affects only flat fibers
    unevenness: float = 0.0  # relative variation of the diameter along a fiber
    roughness: float = 0.0  # variation of the radius over a few pixels of length, pixels
    taper: float = 0.0  # fraction of the diameter that is lost from base to tip
    tortuosity: float = 0.0  # variation of the direction over a few diameters of length, radians
    kink_rate: float = 0.0  # sharp bends per 100 pixels
    bead_rate: float = 0.0  # beads per 100 pixels
    bundling: float = 0.0  # probability that a fiber runs along the previous one, in contact
    branching: float = 0.0  # probability that a fiber starts on the axis of another
    allows_intersections: bool = False
    strength_spread: float = 0.1  # standard deviation of the log of `Body.strength`
    depth_range: tuple[float, float] = (0.1, 0.9)  # of the fibers, as fractions of the stack's depth
    is_confined: bool = True  # whether tilted fibers are reflected at the bounds of `depth_range`
    bond_count: int = 0
    debris: DebrisParameters = field(default_factory=DebrisParameters)


def generate_web(parameters: WebParameters, box: np.ndarray, rng: np.random.Generator) -> list[Body]:
    """Fill `box` (depth, height, width) with fibers, then add debris."""
    mean_diameter, mean_depth = float(np.mean(parameters.diameter_range)), float(np.mean(parameters.depth_range))
    bonds = [create_bond(mean_diameter, mean_depth, box, rng) for _ in range(parameters.bond_count)]
    fibers: list[Body] = []
    for diameter in parameters.extra_diameters:
        fibers += _clip_fiber(_create_fiber(parameters, diameter / 2, box, rng), bonds, box)
    target_area, covered_area, failure_count = parameters.coverage * box[1] * box[2], 0.0, 0
    while covered_area < target_area and failure_count < MAX_PLACEMENT_FAILURES:
        if fibers and rng.random() < parameters.bundling and failure_count < MAX_BUNDLING_FAILURES:
            fiber = _create_adjacent_fiber(fibers[-1], _sample_radius(parameters, rng), rng)
        elif fibers and parameters.branching and rng.random() < parameters.branching:
            fiber = _create_branch(fibers[rng.integers(len(fibers))], parameters, box, rng)
        else:
            fiber = _create_fiber(parameters, _sample_radius(parameters, rng), box, rng)
        pieces = _clip_fiber(fiber, bonds, box)
        if not pieces or (not parameters.allows_intersections and _has_collision(pieces, fibers)):
            failure_count += 1
            continue
        failure_count = 0
        fibers += pieces
        covered_area += sum(2 * piece.half_width[_is_in_field(piece.axis, box, 0)].sum() for piece in pieces) + 1
    return fibers + bonds + create_debris(parameters.debris, fibers, box, rng)


def _sample_radius(parameters: WebParameters, rng: np.random.Generator) -> float:
    (low, high), quantile = parameters.diameter_range, rng.random()
    uniform, log_uniform = low + (high - low) * quantile, low * (high / low) ** quantile
    return (uniform + parameters.diameter_skew * (log_uniform - uniform)) / 2


def _create_fiber(parameters: WebParameters, radius: float, box: np.ndarray, rng: np.random.Generator) -> Body:
    max_length = 2.5 * (math.hypot(box[1], box[2]) + 2 * MARGIN)
    count = int(min(max_length, max(parameters.length * rng.uniform(0.5, 1.5), 8 * radius, 12)))
    axis = _create_axis(parameters, radius, count, box, rng)
    radii = _create_radius_profile(parameters, radius, count, rng)
    roll = parameters.twist * (np.arange(count) / (2 * radius) + rng.uniform(0, 100))
    half_width = radii * np.hypot(np.cos(roll), parameters.flatness * np.sin(roll))
    half_height = radii**2 * parameters.flatness / half_width
    return Body(axis, half_width, half_height, strength=float(np.exp(parameters.strength_spread * rng.normal())))


def _create_axis(
    parameters: WebParameters, radius: float, count: int, box: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    middle = count // 2
    curvature = min(parameters.curvature, 0.08 / radius)  # a higher curvature would make the outline self-intersect
    turn_rate = curvature * sample_smooth_noise(count, min(0.3 / curvature, 80), rng)
    kinks = (rng.random(count) < parameters.kink_rate / 100) * rng.normal(0, 0.5, count)
    azimuth = np.cumsum(turn_rate + gaussian_filter1d(kinks, 1.5 * radius + 1))
    azimuth += rng.vonmises(0, parameters.alignment) / 2 + np.pi * rng.integers(2) - azimuth[middle]
    elevation = parameters.tilt * (0.7 * rng.normal() + 0.7 * sample_smooth_noise(count, 40 + 3 * radius, rng))
    if parameters.tortuosity:
        azimuth += parameters.tortuosity * sample_smooth_noise(count, 2 + 1.5 * radius, rng)
        elevation += parameters.tortuosity * sample_smooth_noise(count, 3 + 1.5 * radius, rng)
    elevation = np.clip(elevation, -1.15, 1.15)
    steps = [np.sin(elevation), np.cos(elevation) * np.sin(azimuth), np.cos(elevation) * np.cos(azimuth)]
    axis = np.cumsum(np.stack(steps, axis=1), axis=0)

    top, bottom = np.multiply(parameters.depth_range, box[0])
    axis += [rng.uniform(top, bottom), rng.uniform(0, box[1]), rng.uniform(0, box[2])] - axis[middle]
    if parameters.is_confined:
        reflected_depth = bottom - np.abs((axis[:, 0] - top) % (2 * (bottom - top)) - (bottom - top))
        axis[:, 0] = gaussian_filter1d(reflected_depth, 15 + radius, mode="nearest")
    return axis


def _create_radius_profile(
    parameters: WebParameters, radius: float, count: int, rng: np.random.Generator
) -> np.ndarray:
    position = np.arange(count)
    radii = radius * np.exp(parameters.unevenness * sample_smooth_noise(count, 4 + 1.5 * radius, rng))
    tip_length = radius * rng.choice([0.1, 1, 4])  # cut, rounded or pointed ends
    radii *= np.sqrt(np.clip((np.minimum(position, position[::-1]) + 1) / tip_length, 0.1, 1))
    radii *= 1 - parameters.taper * position / count
    if parameters.roughness:
        radii *= np.exp(parameters.roughness / radius * sample_smooth_noise(count, rng.uniform(2, 8), rng))
    bead_centers = list(rng.uniform(0, count, rng.poisson(parameters.bead_rate * count / 100)))
    if parameters.bead_rate and parameters.branching and rng.random() < 0.6:  # a terminal bouton
        bead_centers.append(count - 2 * radius - 2)
    for center in bead_centers:
        bead_radius = min(radius * rng.uniform(1.3, 3) + 1.5 * rng.random(), radius + 12)
        distance = (position - center) / (bead_radius * rng.uniform(0.9, 2.2))
        radii += np.maximum(bead_radius - radii, 0) * np.exp(-(distance**2))
    return radii


def _create_adjacent_fiber(neighbor: Body, radius: float, rng: np.random.Generator) -> Body:
    """Return a fiber that is in contact with `neighbor` over an interval and diverges outside it."""
    count = len(neighbor.axis)
    scale = radius / neighbor.half_width.mean()
    divergence = np.maximum(np.abs(np.arange(count) - rng.uniform(0, count)) - rng.uniform(30, 200), 0)
    distance = neighbor.bounding_radius * (1 + scale) + 0.1 + rng.uniform(0, 1e-3) * divergence**2
    angle = rng.normal(0, 0.4)
    direction = math.cos(angle) * neighbor.lateral + math.sin(angle) * np.cross(neighbor.tangent, neighbor.lateral)
    axis = neighbor.axis + distance[:, None] * direction
    arc_length = np.concatenate([[0], np.cumsum(np.linalg.norm(np.diff(axis, axis=0), axis=1))])
    columns = [*axis.T, neighbor.half_width * scale, neighbor.half_height * scale]
    positions = np.arange(0, max(arc_length[-1], 2))
    resampled = np.stack([np.interp(positions, arc_length, column) for column in columns], axis=1)
    return Body(resampled[:, :3], resampled[:, 3], resampled[:, 4], strength=neighbor.strength)


def _create_branch(parent: Body, parameters: WebParameters, box: np.ndarray, rng: np.random.Generator) -> Body:
    """Return a fiber that starts at a random sample of the axis of `parent`."""
    radius = min(_sample_radius(parameters, rng), 1.1 * float(np.median(parent.half_width)))
    length = min(parameters.length, 400) * 0.08 ** rng.random()
    fiber = _create_fiber(replace(parameters, length=length), radius, box, rng)
    return replace(fiber, axis=fiber.axis - fiber.axis[0] + parent.axis[rng.integers(len(parent.axis))])


def _is_in_field(points: np.ndarray, box: np.ndarray, margin: float) -> np.ndarray:
    return np.all((points[:, 1:] > -margin) & (points[:, 1:] < box[1:] + margin), axis=1)


def _clip_fiber(fiber: Body, bonds: list[Body], box: np.ndarray) -> list[Body]:
    """Bend `fiber` toward each bond, and remove its samples inside a bond or far outside `box`."""
    axis = fiber.axis.copy()
    mask = _is_in_field(axis, box, MARGIN + fiber.half_width.max()) & (np.abs(axis[:, 0] / box[0] - 0.5) < 1.5)
    for bond in bonds:
        distance, nearest = cKDTree(bond.axis[:, 1:]).query(axis[:, 1:])
        gap = distance - bond.half_width[nearest]
        axis[:, 0] += (bond.axis[0, 0] - axis[:, 0]) * 0.8 * np.exp(-((np.maximum(gap, 0) / (0.6 * box[0])) ** 2))
        mask &= gap > 0
    return replace(fiber, axis=axis).split_by_mask(mask)


def _has_collision(candidates: list[Body], fibers: list[Body]) -> bool:
    return any(
        _intersects_tube(candidate.axis, candidate.bounding_radius, fiber.axis, fiber.bounding_radius)
        for candidate in candidates
        for fiber in fibers
    )


@numba.njit(cache=True, nogil=True)
def _intersects_tube(axis: np.ndarray, radii: np.ndarray, other_axis: np.ndarray, other_radii: np.ndarray) -> bool:
    """Test every second sample of the other tube against its nearest sample of `axis`."""
    max_distance, index = radii.max() + other_radii.max(), 0
    while index < len(other_axis):
        z, y, x = other_axis[index]
        min_squared, nearest = np.inf, 0
        for sample in range(len(axis)):
            squared = (axis[sample, 0] - z) ** 2 + (axis[sample, 1] - y) ** 2 + (axis[sample, 2] - x) ** 2
            if squared < min_squared:
                min_squared, nearest = squared, sample
        distance = math.sqrt(min_squared)
        if distance < 0.98 * (other_radii[index] + radii[nearest]):
            return True
        index += 2 * max(int((distance - max_distance) / 3), 1)  # the skipped samples cannot be within max_distance
    return False
