"""Pairing of opposite edges into center-line fragments, and rejection of the gaps between fibers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph, csr_array, vstack
from scipy.spatial import cKDTree

from ..core.cloud import YX_COLUMNS, Z_COLUMN, ZYX_COLUMNS
from ..core.fibers import RADIUS_COLUMN
from ..numerics.arrays import gather_flat
from ..numerics.threads import map_in_batches, map_in_threads
from .axis_predictions import AxisPredictions
from .bonds import label_components
from .edge_points import EdgePoints
from .lines import SAMPLE_STEP_PX

# Empirical values, in working voxels. benchmarks/measuring.py measures their effect.
# Search for the opposite edge
MIN_DIAMETER_PX, MAX_DIAMETER_PX = 2, 160
MIN_SEPARATION_PX = 0.85 * MIN_DIAMETER_PX  # allows for position noise
Z_TOLERANCES_SLICES = (0.6, 1.5)  # each ray gives its first hit within each, so a nearer edge hides no better match
MIN_PARALLEL_COSINE = np.cos(np.radians(14))
RAY_BATCH_SIZE = 500  # seeds, so that the samples of their rays fit the CPU's cache
# Linking of midpoints: neighbors lie within 1 after division by these scales
LINK_SCALE_ZYX = (2, 7, 7)
LINK_LOG_RADIUS_SCALE, LINK_RADIUS_OFFSET_PX = 0.09, 8
LINK_DOUBLED_ANGLE_SCALE = 0.7
LATERAL_TOLERANCE_BASE_PX, LATERAL_TOLERANCE_RADII = 0.9, 0.06
MIN_FRAGMENT_PAIR_COUNT = 5
PAIR_BATCH_SIZE = 15_000  # limits memory
# Fragment score: the pair count, discounted by each quantity over its scale
RADIUS_TOLERANCE_BASE_PX, RADIUS_TOLERANCE_FRACTION = 0.15, 0.04
SCORE_Z_MISMATCH_SCALE_SLICES = 0.5
SCORE_RADIUS_SCALE_PX = 40
MIN_LOG_ODDS, MIN_FAVORED_LOG_ODDS = -0.6, 0.5
# Selection among fragments that share an edge
MAX_CONTESTED_SEED_FRACTION = 0.4
DOMINANT_SCORE_RATIO = 2
# Restoration of fibers that touch a selected one
MAX_FREE_EDGE_USED_FRACTION = 0.25
TYPICAL_RADIUS_QUANTILES, TYPICAL_RADIUS_FACTORS = (0.02, 0.98), (0.7, 1.4)
MIN_TOUCHING_LENGTH_BASE_PX, MIN_TOUCHING_LENGTH_RADII = 15, 6


class LineFragment(NamedTuple):
    """A piece of center line between two edges."""

    line: np.ndarray  # (n, 4): z, y, x, radius
    edge_seeds: tuple[np.ndarray, np.ndarray]  # seed indices of each edge
    width_variation: float  # standard deviation of the radius, relative to its tolerance
    score: float


class _EdgePairs(NamedTuple):
    """Pairs of a seed and a point on a parallel edge."""

    seed_index: np.ndarray
    centers: np.ndarray  # (n, 4): the midpoint's z, y, x, and the radius
    tangent: np.ndarray  # (n, 2): y, x
    side: np.ndarray  # the sign of the opposite point's offset along the normal
    z_mismatch: np.ndarray
    log_odds: np.ndarray  # the model's evidence that the two edges are one fiber's

    def select_rows(self, index: np.ndarray) -> "_EdgePairs":
        """Return the pairs at `index`."""
        return _EdgePairs(*(column[index] for column in self))


def pair_edges(points: EdgePoints, predictions: AxisPredictions | None = None) -> list[LineFragment]:
    """Return the center-line fragments between the two edges of one fiber, given any `predictions` of the seeds."""
    fragments = _build_fragments(_measure_pairs(points, predictions, *_find_opposite_points(points, predictions)))
    return _select_fragments(fragments, len(points.seed_indices))


def _compute_pair_log_odds(
    predictions: AxisPredictions, seed_index: np.ndarray, opposite_seed_index: np.ndarray, half_chord: np.ndarray
) -> np.ndarray:
    """Return the mean evidence of two seeds, `half_chord` (n, 2) from their midpoint, that they bound one fiber."""
    return (
        predictions.select_rows(seed_index).compute_log_odds(half_chord)
        + predictions.select_rows(opposite_seed_index).compute_log_odds(-half_chord)
    ) / 2


def _find_opposite_points(points: EdgePoints, predictions: AxisPredictions | None) -> tuple[np.ndarray, np.ndarray]:
    """Cast rays both ways along each seed's normal. Return (seed, point) indices of the first parallel edge hit.

    With `predictions`, each ray also gives the hit that they favor most, which may lie beyond a false edge.
    """
    zyx, tangents = points.zyx, points.tangents
    origin = np.floor(zyx[:, YX_COLUMNS].min(axis=0)) - MAX_DIAMETER_PX - 2
    height, width = (zyx[:, YX_COLUMNS].max(axis=0) - origin + MAX_DIAMETER_PX + 3).astype(int).tolist()
    index_image, is_occupied = np.empty(height * width, np.int32), np.zeros(height * width, bool)
    distances = np.arange(MIN_DIAMETER_PX, MAX_DIAMETER_PX, dtype=np.float32)

    def to_pixels(point_indices: np.ndarray) -> np.ndarray:
        return zyx.take(point_indices, axis=0)[:, YX_COLUMNS] - origin

    def trace_rays(batch: np.ndarray) -> np.ndarray:
        """Return the keys of the pairs that the seeds in `batch` form with the points in `index_image`."""
        seed_index, normal = np.tile(batch, 2), (tangents[batch, ::-1] * [1, -1]).astype(np.float32)
        start, normal = points.seed_indices[seed_index], np.concatenate([normal, -normal])
        y, x = ((to_pixels(start).T[:, None] + 0.5) + normal.T[:, None] * distances[:, None]).astype(np.int32)
        sample_indices = (y * width + x).T.astype(np.intp, order="C").ravel()
        occupied_samples = np.flatnonzero(gather_flat(is_occupied, sample_indices))
        ray, hit = occupied_samples // len(distances), index_image[sample_indices[occupied_samples]]
        z_distance = np.abs(zyx[hit, Z_COLUMN] - zyx[start, Z_COLUMN][ray])
        hit_tangent, ray_tangent = (
            tangents.take(points.point_to_seed[hit], axis=0),
            tangents[seed_index].take(ray, axis=0),
        )
        parallel = np.flatnonzero(np.abs(np.einsum("ij,ij->i", hit_tangent, ray_tangent)) > MIN_PARALLEL_COSINE)
        ray, hit, z_distance = ray[parallel], hit[parallel], z_distance[parallel]
        offset = zyx[hit, YX_COLUMNS] - zyx[start[ray], YX_COLUMNS]
        is_separate, keys = np.einsum("ij,ij->i", offset, normal[ray]) > MIN_SEPARATION_PX, []
        for tolerance in Z_TOLERANCES_SLICES:
            candidates = np.flatnonzero(is_separate & (z_distance < tolerance))
            first = candidates[np.diff(ray[candidates], prepend=-1) > 0]
            keys.append(seed_index[ray[first]] * len(zyx) + hit[first])
        if predictions:
            log_odds = _compute_pair_log_odds(
                predictions, seed_index[ray[candidates]], points.point_to_seed[hit[candidates]], offset[candidates] / 2
            )
            is_favored = log_odds > MIN_FAVORED_LOG_ODDS
            ranked = candidates[is_favored][np.lexsort((-log_odds[is_favored], ray[candidates[is_favored]]))]
            best = ranked[np.diff(ray[ranked], prepend=-1) > 0]
            keys.append(seed_index[ray[best]] * len(zyx) + hit[best])
        return np.concatenate(keys)

    depth_order, seeds = np.argsort(zyx[:, Z_COLUMN]), np.flatnonzero(tangents.any(axis=1))
    depths, seed_slices = zyx[depth_order, Z_COLUMN], np.rint(zyx[points.seed_indices[seeds], Z_COLUMN])
    seed_order, z_radius = np.argsort(seed_slices, kind="stable"), 0.5 + max(Z_TOLERANCES_SLICES)
    slice_indices, starts = np.unique(seed_slices[seed_order], return_index=True)
    seeds_by_slice = np.split(seeds[seed_order], starts[1:])
    batch_keys = [np.empty(0, int)]
    for slice_index, slice_seeds in zip(slice_indices, seeds_by_slice, strict=False):
        nearby = depth_order[slice(*np.searchsorted(depths, [slice_index - z_radius, slice_index + z_radius]))]
        nearby = nearby[np.argsort(-np.abs(zyx[nearby, 0] - slice_index))]  # the closest in depth are drawn last
        # Rasterize two pixels per point, so that no ray passes between the pixels of a diagonal edge.
        rows, columns = to_pixels(nearby).T
        pixel_indices = ((rows + 0.5).astype(int) * width + columns.astype(int))[:, None] + [0, 1]
        index_image[pixel_indices], is_occupied[pixel_indices] = nearby[:, None], True
        batch_keys += map_in_threads(trace_rays, np.array_split(slice_seeds, len(slice_seeds) // RAY_BATCH_SIZE + 1))
        is_occupied[pixel_indices] = False
    keys = np.sort(np.concatenate(batch_keys))
    return np.divmod(keys[np.diff(keys, prepend=-1) > 0], len(zyx))


def _measure_pairs(
    points: EdgePoints, predictions: AxisPredictions | None, seed_indices: np.ndarray, opposite_indices: np.ndarray
) -> _EdgePairs:
    count = len(seed_indices)
    pairs = _EdgePairs(
        seed_indices.astype(np.int32),
        np.empty((count, 4), np.float32),
        np.empty((count, 2), np.float32),
        np.empty(count, np.int8),
        *np.zeros((2, count), np.float32),
    )

    def measure_batch(batch: slice) -> None:
        seed_index, opposite_seed_index = seed_indices[batch], points.point_to_seed[opposite_indices[batch]]
        start, end = points.zyx[points.seed_indices[seed_index]], points.zyx[opposite_indices[batch]]
        tangent, opposite_tangent = points.tangents[seed_index], points.tangents[opposite_seed_index]
        tangent += opposite_tangent * np.sign(np.einsum("ij,ij->i", tangent, opposite_tangent))[:, None]
        tangent /= np.linalg.norm(tangent, axis=1, keepdims=True)
        half_chord = (end - start)[:, YX_COLUMNS] / 2
        signed_radius = np.einsum("ij,ij->i", half_chord, tangent[:, ::-1] * [1, -1])
        pairs.centers[batch] = np.column_stack([(start + end) / 2, np.abs(signed_radius)])
        pairs.tangent[batch], pairs.side[batch] = tangent, np.sign(signed_radius)
        pairs.z_mismatch[batch] = np.abs(end[:, Z_COLUMN] - start[:, Z_COLUMN])
        if predictions:
            pairs.log_odds[batch] = _compute_pair_log_odds(predictions, seed_index, opposite_seed_index, half_chord)

    list(map_in_batches(measure_batch, count, PAIR_BATCH_SIZE))
    return pairs


def _link_pairs(pairs: _EdgePairs) -> tuple[Sequence[csr_array], np.ndarray]:
    """Link midpoints whose position, radius and direction are continuous.

    Returns the graph of their distances, in blocks of `PAIR_BATCH_SIZE` rows, and the chain label of each pair.
    """
    depths = pairs.centers[:, Z_COLUMN]

    def link_batch(batch: slice) -> tuple[csr_array, np.ndarray]:
        """Return the rows `batch` of the upper triangular graph, and fewer links (2, n) that connect the same pairs."""
        batch_size = len(depths[batch])
        is_near = depths[batch.start :] <= depths[batch].max() + LINK_SCALE_ZYX[0]  # pairs are roughly sorted by z
        indices = (np.flatnonzero(is_near) + batch.start).astype(np.int32)
        centers, (tangent_y, tangent_x) = pairs.centers[indices], pairs.tangent[indices].T
        features = np.column_stack(
            [
                centers[:, ZYX_COLUMNS] / LINK_SCALE_ZYX,
                np.log(centers[:, RADIUS_COLUMN] + LINK_RADIUS_OFFSET_PX) / LINK_LOG_RADIUS_SCALE,
                (tangent_x**2 - tangent_y**2) / LINK_DOUBLED_ANGLE_SCALE,
                2 * tangent_y * tangent_x / LINK_DOUBLED_ANGLE_SCALE,
            ]
        )
        first, second = cKDTree(features, balanced_tree=False).query_pairs(1, output_type="ndarray").T.copy()
        dy, dx = (coordinates[second] - coordinates[first] for coordinates in centers[:, YX_COLUMNS].T.copy())
        tolerances = LATERAL_TOLERANCE_BASE_PX + LATERAL_TOLERANCE_RADII * centers[:, RADIUS_COLUMN]
        is_linked = np.abs(dy * tangent_x[first] - dx * tangent_y[first]) < tolerances[first]
        linked = np.flatnonzero(is_linked & (first < batch_size))
        distances = np.sqrt(dy[linked] ** 2 + dx[linked] ** 2) + 1e-3
        first, second = first[linked].astype(np.int32), second[linked]
        labels = label_components(first, second, len(indices))
        roots = indices[np.unique(labels, return_index=True)[1]]
        return csr_array((distances, (first, indices[second])), (batch_size, len(depths))), np.stack(
            [indices, roots[labels]]
        )

    blocks, root_links = zip(*map_in_batches(link_batch, len(depths), PAIR_BATCH_SIZE), strict=True)
    members, roots = np.concatenate(root_links, axis=1)
    return blocks, label_components(members, roots, len(depths))


def _build_fragments(pairs: _EdgePairs) -> list[LineFragment]:
    """Chain the midpoints of `pairs`. Chains that the model's evidence contradicts are left out."""
    if not len(pairs.seed_index):
        return []
    blocks, chain_labels = _link_pairs(pairs)
    pair_counts = np.bincount(chain_labels)
    evidence = np.bincount(chain_labels, pairs.log_odds) / pair_counts
    is_plausible = (pair_counts >= MIN_FRAGMENT_PAIR_COUNT) & (evidence >= MIN_LOG_ODDS)
    if not (is_kept := is_plausible[chain_labels]).any():
        return []
    kept, row_masks = np.flatnonzero(is_kept), np.split(is_kept, range(PAIR_BATCH_SIZE, len(is_kept), PAIR_BATCH_SIZE))
    pairs, chain_labels = pairs.select_rows(kept), chain_labels[kept]
    graph = vstack([block[row_mask][:, kept] for block, row_mask in zip(blocks, row_masks, strict=True)], "csr")
    del blocks

    # Order each chain by the distance from one end, found by a double Dijkstra sweep.
    order, chain_ends = np.argsort(chain_labels, kind="stable"), np.cumsum(pair_counts[is_plausible]) - 1
    for _ in range(2):
        along = csgraph.dijkstra(graph, False, order[chain_ends], min_only=True)
        order = np.lexsort((along, chain_labels))
    del graph
    pairs = pairs.select_rows(order)
    return _convert_chains(pairs, along[order], pair_counts[is_plausible], evidence[is_plausible])


def _convert_chains(
    pairs: _EdgePairs, along: np.ndarray, pair_counts: np.ndarray, evidence: np.ndarray
) -> list[LineFragment]:
    """Average consecutive chains of `pair_counts` pairs into lines. `along` is each pair's distance from its first."""
    pair_stops = np.cumsum(pair_counts)
    pair_starts, lengths = pair_stops - pair_counts, along[pair_stops - 1]
    starts_sample = np.diff(along // SAMPLE_STEP_PX, prepend=0) != 0
    starts_sample[pair_starts] = True
    sample_indices = starts_sample.cumsum() - 1  # of each pair
    samples = np.add.reduceat(pairs.centers, np.flatnonzero(starts_sample)) / np.bincount(sample_indices)[:, None]
    first_samples, last_samples = sample_indices[pair_starts], sample_indices[pair_stops - 1]

    sample_counts = last_samples - first_samples + 1
    radii = np.add.reduceat(samples[:, RADIUS_COLUMN], first_samples) / sample_counts
    squared_deviations = (samples[:, RADIUS_COLUMN] - radii.repeat(sample_counts)) ** 2
    width_variations = np.sqrt(np.add.reduceat(squared_deviations, first_samples) / sample_counts)
    width_variations /= RADIUS_TOLERANCE_BASE_PX + RADIUS_TOLERANCE_FRACTION * radii
    z_variations = np.add.reduceat(pairs.z_mismatch, pair_starts) / pair_counts / SCORE_Z_MISMATCH_SCALE_SLICES
    scores = pair_counts * np.exp(evidence)
    scores /= 1 + width_variations**2 + z_variations**2 + (radii / SCORE_RADIUS_SCALE_PX) ** 2

    previous_samples, next_samples = np.arange(len(samples)) + np.array([[-1], [1]])
    previous_samples[first_samples], next_samples[last_samples] = first_samples, last_samples
    directions = samples[next_samples, YX_COLUMNS] - samples[previous_samples, YX_COLUMNS]
    is_left = np.einsum("ij,ij->i", directions[sample_indices], pairs.tangent) * pairs.side > 0
    fragments = []
    for chain in np.flatnonzero(lengths >= np.maximum(radii, 2 * SAMPLE_STEP_PX)):
        members = slice(pair_starts[chain], pair_stops[chain])
        edge_seeds = pairs.seed_index[members][is_left[members]], pairs.seed_index[members][~is_left[members]]
        line = samples[first_samples[chain] : last_samples[chain] + 1]
        fragments.append(LineFragment(line, edge_seeds, width_variations[chain], scores[chain]))
    return fragments


def _select_fragments(fragments: list[LineFragment], seed_count: int) -> list[LineFragment]:
    """Assign each edge to one fiber, resolving parallel edges from the unambiguous outermost one inward."""
    is_used, selected, rejected = np.zeros(seed_count, bool), [], []
    pending = sorted(
        (candidate for candidate in fragments if all(map(len, candidate.edge_seeds))),
        key=lambda candidate: -candidate.score,
    )
    while pending:
        top_scores = np.zeros((2, seed_count))  # the two highest fragment scores per seed
        for fragment in reversed(pending):
            fragment_seeds = np.concatenate(fragment.edge_seeds)
            top_scores[:, fragment_seeds] = np.stack(
                [np.full(len(fragment_seeds), fragment.score), top_scores[0, fragment_seeds]]
            )
        deferred = []
        for fragment in pending:
            if max(is_used[side].mean() for side in fragment.edge_seeds) > MAX_CONTESTED_SEED_FRACTION:
                rejected.append(fragment)
                continue
            competing_scores = [
                np.where(top_scores[0, side] == fragment.score, top_scores[1, side], top_scores[0, side])
                for side in fragment.edge_seeds
            ]
            is_outermost = (
                min((scores > fragment.score / DOMINANT_SCORE_RATIO).mean() for scores in competing_scores)
                < MAX_CONTESTED_SEED_FRACTION
            )
            is_dominated = (
                max((scores > fragment.score * DOMINANT_SCORE_RATIO).mean() for scores in competing_scores)
                > MAX_CONTESTED_SEED_FRACTION
            )
            if is_outermost and not is_dominated:
                selected.append(fragment)
                is_used[np.concatenate(fragment.edge_seeds)] = True
            else:
                deferred.append(fragment)
        if len(deferred) == len(pending):
            selected.append(deferred.pop(0))
            is_used[np.concatenate(selected[-1].edge_seeds)] = True
        pending = deferred
    if not selected:
        return []

    # Touching fibers share an edge: restore rejected fragments with one free edge and a uniform, typical width.
    radii = np.concatenate([fragment.line[:, RADIUS_COLUMN] for fragment in selected])
    min_radius, max_radius = np.quantile(radii, TYPICAL_RADIUS_QUANTILES) * TYPICAL_RADIUS_FACTORS
    for fragment in sorted(rejected, key=lambda candidate: -candidate.score):
        radius = fragment.line[:, RADIUS_COLUMN].mean()
        has_free_edge = min(is_used[side].mean() for side in fragment.edge_seeds) < MAX_FREE_EDGE_USED_FRACTION
        if (
            has_free_edge
            and fragment.width_variation < 1
            and min_radius < radius < max_radius
            and len(fragment.line) * SAMPLE_STEP_PX > MIN_TOUCHING_LENGTH_RADII * radius + MIN_TOUCHING_LENGTH_BASE_PX
        ):
            selected.append(fragment)
            is_used[np.concatenate(fragment.edge_seeds)] = True
    return selected
