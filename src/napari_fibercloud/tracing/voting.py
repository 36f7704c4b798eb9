"""Center-line fragments from the axis that the model predicts for each edge point."""

from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import cKDTree

from ..core.cloud import YX_COLUMNS, Z_COLUMN
from ..network.point_head import THIN_RADIUS_PX
from .axis_predictions import AxisPredictions

# Empirical values, in working voxels. benchmarks/measuring.py measures their effect.
NEIGHBOR_COUNT = 14
# Neighbors are searched in a space of position, doubled angle and log radius.
FEATURE_PX_PER_SLICE, FEATURE_ANGLE_SCALE_PX, FEATURE_LOG_RADIUS_SCALE_PX = 2.5, 6.0, 12.0
RADIUS_OFFSET_PX = 2.0  # added before the logarithm, since the radius of a thin fiber is uncertain
# Scales of the disagreement between two votes for one fiber
LATERAL_SCALE_BASE_PX, LATERAL_SCALE_RADII = 1.6, 0.22
DEPTH_SCALE_BASE_SLICES, DEPTH_SCALE_SLICES_PER_PX = 0.9, 0.25
ANGLE_SCALE_RAD, LOG_RADIUS_SCALE = 0.5, 0.25
MAX_DISAGREEMENT = 5.0  # the sum of squares, in units of these scales
AVERAGING_SIGMA_BASE_PX, AVERAGING_SIGMA_RADII = 3.5, 0.2  # along the fiber
NODE_SPACING_BASE_PX, NODE_SPACING_RADII = 2.5, 0.12
MAX_LINK_SPACINGS = 6.0
BATCH_SIZE = 50_000  # votes; limits memory


class Votes(NamedTuple):
    """Estimates (n,) of points on fiber axes."""

    zyx: np.ndarray  # (n, 3)
    radius: np.ndarray
    direction: np.ndarray  # complex, x + iy, of unit length
    side: np.ndarray  # 1 or -1 if the edge point lies along or against `1j * direction` from the axis; 0 on the axis
    weight: np.ndarray

    @classmethod
    def from_predictions(cls, zyx: np.ndarray, confidence: np.ndarray, predictions: AxisPredictions) -> Self:
        """Convert the edge points `zyx` (n, 3). A vote's weight falls with the uncertainty of its side."""
        radius, direction, across, _ = predictions
        is_resolved = radius >= THIN_RADIUS_PX
        offset = 1j * direction * np.where(is_resolved, np.copysign(radius, across), THIN_RADIUS_PX * across)
        axis_zyx = zyx + np.column_stack([np.zeros(len(zyx)), offset.imag, offset.real])
        weight = confidence * np.where(is_resolved, np.abs(across) + 1e-3, 1)
        return cls(axis_zyx, radius, direction, -np.sign(across) * is_resolved, weight)

    def select_rows(self, index: np.ndarray | slice) -> Self:
        """Return the votes at `index`."""
        return type(self)(*(column[index] for column in self))


class _Neighborhood(NamedTuple):
    """The nearest votes (n, k) of each vote, in its own frame."""

    indices: np.ndarray
    along: np.ndarray
    across: np.ndarray  # from the arc between the two, so that curvature does not count
    orientation: np.ndarray  # 1 if the neighbor's direction has the same sense, else -1
    disagreement: np.ndarray


def _find_neighborhoods(votes: Votes) -> _Neighborhood:
    doubled, log_radius = FEATURE_ANGLE_SCALE_PX * votes.direction**2, np.log(votes.radius + RADIUS_OFFSET_PX)
    features = np.column_stack(
        [votes.zyx * [FEATURE_PX_PER_SLICE, 1, 1], doubled.real, doubled.imag, FEATURE_LOG_RADIUS_SCALE_PX * log_radius]
    )
    tree, neighbor_count = cKDTree(features, balanced_tree=False), min(NEIGHBOR_COUNT, len(features))
    position, direction = (part.astype(np.complex64) for part in (votes.zyx[:, YX_COLUMNS] @ [1j, 1], votes.direction))
    z, log_radius, radius = (part.astype(np.float32) for part in (votes.zyx[:, Z_COLUMN], log_radius, votes.radius))

    def compare_batch(start: int) -> _Neighborhood:
        batch = slice(start, start + BATCH_SIZE)
        indices = tree.query(features[batch], range(1, neighbor_count + 1), workers=-1)[1].astype(np.int32)
        turn = direction[indices] * direction[batch, None].conj()
        orientation = np.copysign(np.float32(1), turn.real)
        turn *= orientation
        offset = (position[indices] - position[batch, None]) * (direction[batch, None] * (1 + turn)).conj()
        offset /= np.abs(1 + turn)
        residuals = (
            offset.imag / (LATERAL_SCALE_BASE_PX + LATERAL_SCALE_RADII * radius[batch, None]),
            (z[indices] - z[batch, None]) / (DEPTH_SCALE_BASE_SLICES + DEPTH_SCALE_SLICES_PER_PX * np.abs(offset)),
            turn.imag / ANGLE_SCALE_RAD,
            (log_radius[indices] - log_radius[batch, None]) / LOG_RADIUS_SCALE,
        )
        disagreement = sum(residual * residual for residual in residuals)
        return _Neighborhood(indices, offset.real, offset.imag, orientation, np.asarray(disagreement))

    batches = map(compare_batch, range(0, len(features), BATCH_SIZE))
    return _Neighborhood(*map(np.concatenate, zip(*batches, strict=True)))


def _average_votes(votes: Votes, neighbors: _Neighborhood) -> Votes:
    """Move each vote to the consensus of its neighbors. Where both edges vote, their distance gives the radius."""
    sigma = (AVERAGING_SIGMA_BASE_PX + AVERAGING_SIGMA_RADII * votes.radius[:, None]).astype(np.float32)
    weights = np.exp(-(neighbors.disagreement + (neighbors.along / sigma) ** 2) / 2) * votes.weight[neighbors.indices]
    sides, radii = votes.side[neighbors.indices] * neighbors.orientation, votes.radius[neighbors.indices]

    def compute_mean(values: np.ndarray, mean_weights: np.ndarray = weights) -> np.ndarray:
        return (values * mean_weights).sum(axis=1) / (mean_weights.sum(axis=1) + 1e-12)

    left_weights, right_weights = weights * (sides > 0), weights * (sides < 0)
    left = compute_mean(neighbors.across + radii, left_weights)
    right = compute_mean(neighbors.across - radii, right_weights)
    pairing = np.minimum(left_weights.sum(axis=1), right_weights.sum(axis=1)).clip(max=1) * (left > right)
    across = pairing * (left + right) / 2 + (1 - pairing) * compute_mean(neighbors.across)
    radius = pairing * (left - right) / 2 + (1 - pairing) * compute_mean(radii)
    shift = (compute_mean(neighbors.along) + 1j * across) * votes.direction
    z = compute_mean(votes.zyx[neighbors.indices, Z_COLUMN])
    direction = compute_mean(votes.direction[neighbors.indices] * neighbors.orientation)
    zyx = np.column_stack([z, votes.zyx[:, YX_COLUMNS] + np.column_stack([shift.imag, shift.real])])
    return Votes(zyx, radius, direction / np.abs(direction), np.zeros(len(z)), weights.sum(axis=1))


def _get_node_spacing(votes: Votes) -> np.ndarray:
    return NODE_SPACING_BASE_PX + NODE_SPACING_RADII * votes.radius[:, None]


def _select_nodes(votes: Votes, neighbors: _Neighborhood) -> np.ndarray:
    """Mask the votes that remain after greedy non-maximum suppression along each fiber."""
    is_duplicate = (np.abs(neighbors.along) < _get_node_spacing(votes)) & (
        neighbors.disagreement < 2 * MAX_DISAGREEMENT
    )
    first, column = np.nonzero(is_duplicate)
    second, rank = neighbors.indices[first, column], votes.weight.argsort(kind="stable").argsort()
    first, second = first[first != second], second[first != second]
    stronger, weaker = np.where(rank[first] > rank[second], [first, second], [second, first])
    is_node = np.ones(len(rank), bool)
    while len(stronger):
        is_contested = np.zeros(len(rank), bool)
        is_contested[weaker] = True
        is_node[weaker[~is_contested[stronger]]] = False
        is_pending = is_node[stronger] & is_node[weaker]
        stronger, weaker = stronger[is_pending], weaker[is_pending]
    return is_node


def _link_nodes(nodes: Votes) -> np.ndarray:
    """Return the end that each end links to, or -1. End 2i of node i faces backward, and end 2i + 1 forward."""
    neighbors, rows = _find_neighborhoods(nodes), np.arange(len(nodes.zyx))
    spacings = neighbors.along / _get_node_spacing(nodes)
    is_candidate = (np.abs(spacings) < MAX_LINK_SPACINGS) & (neighbors.disagreement < MAX_DISAGREEMENT)
    cost = np.where(is_candidate, np.abs(spacings) + neighbors.disagreement / MAX_DISAGREEMENT, np.inf)
    choices = np.empty((len(rows), 2), int)
    for end, sense in enumerate((-1, 1)):
        end_cost = np.where(sense * spacings > 0, cost, np.inf)
        best = rows, end_cost.argmin(axis=1)
        facing_end = 2 * neighbors.indices[best] + (sense * neighbors.orientation[best] < 0)
        choices[:, end] = np.where(np.isfinite(end_cost[best]), facing_end, -1)
    partners = choices.ravel()
    return np.where((partners >= 0) & (partners[partners] == np.arange(len(partners))), partners, -1)


def link_votes(votes: Votes) -> list[np.ndarray]:
    """Return the center-line fragments (n, 4: z, y, x, radius) that `votes` agree on."""
    if not len(votes.zyx):
        return []
    averaged = _average_votes(votes, _find_neighborhoods(votes))
    nodes = averaged.select_rows(_select_nodes(averaged, _find_neighborhoods(averaged)))
    partners, samples = _link_nodes(nodes).tolist(), np.column_stack([nodes.zyx, nodes.radius])
    is_visited, fragments = [False] * len(samples), []
    for end in np.argsort(np.greater_equal(partners, 0), kind="stable").tolist():  # free ends first, then closed loops
        chain = []
        while end >= 0 and not is_visited[end // 2]:
            is_visited[end // 2] = True
            chain.append(end // 2)
            end = partners[end ^ 1]
        if len(chain) > 2:
            fragments.append(samples[chain])
    return fragments
