"""Pore sizes and fiber crossings."""

import numpy as np
from scipy.spatial import cKDTree

from ..core.fibers import Bond
from ..numerics.threads import map_in_batches
from ..tracing.bonds import is_inside_bond
from .field import Field
from .segments import Segments

# Empirical values for the search of each probe's largest sphere by randomized gradient ascent.
PROBE_COUNT = 1500  # in the observed volume
MIN_OVERSAMPLED_FRACTION = 0.01  # limits the probes that are drawn where little was observed
ASCENT_STEP_COUNT = 24
INITIAL_STEP_RADII, STEP_DECAY = 0.5, 0.9  # relative to the sphere's radius plus the median radius; per step
DIRECTION_NOISE_SIGMA = 0.6  # added to the unit gradient on every second step
NEAREST_SEGMENT_COUNT = 3  # the nearest surface need not belong to the nearest midpoint
PAIR_BATCH_SIZE = 20_000  # segment pairs; limits memory


def sample_pore_diameters(
    segments: Segments, field: Field, z_range: tuple[float, float], bonds: list[Bond]
) -> np.ndarray:
    """Return the local pore diameter at random void positions of `field` in `z_range`, in the units of `segments`.

    It is that of the largest sphere in that observed volume that contains the position and intersects no fiber.
    """
    box = np.column_stack([np.multiply(z_range, field.scale[0]), field.bounds[:, 1:]])
    boundary_tree = cKDTree(field.find_boundary(z_range), balanced_tree=False)
    rng, tree = np.random.default_rng(0), cKDTree(segments.midpoint, balanced_tree=False)

    def compute_clearance(centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the distance (n,) from `centers` to the nearest fiber or wall, and its unit gradient (n, 3)."""
        distances, nearest = tree.query(centers, min(NEAREST_SEGMENT_COUNT, tree.n))
        gaps = (distances - segments.diameter[nearest] / 2).reshape(len(centers), -1)
        closest = nearest.reshape(gaps.shape)[np.arange(len(gaps)), gaps.argmin(axis=1)]
        directions = centers - segments.midpoint[closest]
        wall_distances = np.hstack([centers - box[0], box[1] - centers])
        is_wall_nearest = wall_distances.min(axis=1) < gaps.min(axis=1)
        directions[is_wall_nearest] = np.vstack([np.eye(3), -np.eye(3)])[wall_distances.argmin(axis=1)[is_wall_nearest]]
        clearances = np.minimum(gaps.min(axis=1), wall_distances.min(axis=1))
        if boundary_tree.n:
            distances, nearest = boundary_tree.query(centers[:, 1:])
            is_boundary_nearest, clearances = distances < clearances, np.minimum(distances, clearances)
            offsets = np.pad(centers[:, 1:] - boundary_tree.data[nearest], ((0, 0), (1, 0)))
            directions[is_boundary_nearest] = offsets[is_boundary_nearest]
        directions /= np.linalg.norm(directions, axis=1, keepdims=True).clip(min=1e-9)
        return clearances, directions

    def is_measured(positions: np.ndarray) -> np.ndarray:
        return field.contains_positions(positions) & ~is_inside_bond(bonds, positions[:, 1:])

    valid_fraction = max(float(field.compute_valid_fraction(z_range).mean()), MIN_OVERSAMPLED_FRACTION)
    probes = rng.uniform(box[0], box[1], (round(PROBE_COUNT / valid_fraction), 3))
    probes = probes[is_measured(probes)]
    probes = probes[compute_clearance(probes)[0] > 0] if len(probes) else probes
    if not len(probes):
        return np.empty(0)
    centers, (radii, gradients) = probes.copy(), compute_clearance(probes)
    for iteration in range(ASCENT_STEP_COUNT):
        step_size = (radii + np.median(radii))[:, None] * INITIAL_STEP_RADII * STEP_DECAY**iteration
        trial_centers = centers + step_size * (
            gradients + DIRECTION_NOISE_SIGMA * (iteration % 2) * rng.normal(size=centers.shape)
        )
        trial_radii, trial_gradients = compute_clearance(trial_centers)
        is_improved = (
            (trial_radii > radii)
            & is_measured(trial_centers)
            & (np.linalg.norm(trial_centers - probes, axis=1) <= trial_radii)
        )
        centers[is_improved] = trial_centers[is_improved]
        radii[is_improved] = trial_radii[is_improved]
        gradients[is_improved] = trial_gradients[is_improved]
    return 2 * radii


def find_crossings(segments: Segments) -> tuple[np.ndarray, np.ndarray]:
    """Return the segment index pairs (2, n) that cross in projection along z, and their surface gaps (n,)."""
    if not len(segments.fiber_index):
        return np.empty((2, 0), int), np.empty(0)
    search_radius = float(segments.projected_length.max())
    pairs = cKDTree(segments.midpoint[:, 1:], balanced_tree=False).query_pairs(search_radius, output_type="ndarray")
    batches = map_in_batches(lambda batch: _intersect_segments(segments, pairs[batch]), len(pairs), PAIR_BATCH_SIZE)
    crossing_pairs, gaps = zip(*batches, strict=True)
    return np.concatenate(crossing_pairs).T, np.concatenate(gaps)


def _intersect_segments(segments: Segments, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return those of the segment index `pairs` (n, 2) that are of two fibers and cross, and their surface gaps."""
    pairs = pairs[np.not_equal(*segments.fiber_index[pairs.T])]
    first_index, second_index = pairs.T

    def compute_cross_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a[:, 1] * b[:, 2] - a[:, 2] * b[:, 1]

    offset = segments.midpoint[second_index] - segments.midpoint[first_index]
    first = segments.vector[first_index]
    second = segments.vector[second_index]
    with np.errstate(divide="ignore", invalid="ignore"):
        s = compute_cross_product(offset, second) / compute_cross_product(first, second)
        t = compute_cross_product(offset, first) / compute_cross_product(first, second)
        intersects = (s >= -0.5) & (s < 0.5) & (t >= -0.5) & (t < 0.5)
        gaps = (
            np.abs(offset[:, 0] + t * second[:, 0] - s * first[:, 0])
            - (segments.thickness[first_index] + segments.thickness[second_index]) / 2
        )
    return pairs[intersects], gaps[intersects]
