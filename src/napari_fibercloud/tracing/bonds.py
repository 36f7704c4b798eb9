"""Detection of melted bond patches: wide, planar areas whose outline belongs to no fiber."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array, csgraph
from scipy.spatial import ConvexHull, QhullError, cKDTree

from ..core.cloud import YX_COLUMNS, Z_COLUMN
from ..core.fibers import Bond

# Empirical values, in working voxels. benchmarks/measuring.py measures their effect.
# Grouping of untraced points into edges
EDGE_DISTANCE_SCALE_ZYX = (4, 1, 1)
EDGE_LINK_DISTANCE_PX = 5.5
MIN_EDGE_POINT_COUNT = 5
# Grouping of edges into outlines
MIN_OUTLINE_POINT_COUNT = 15
OUTLINE_LINK_BASE_PX, OUTLINE_LINK_DIAMETERS = 10, 2.4
OUTLINE_Z_TOLERANCE_SLICES = 1.5
MIN_SAGITTA_DIAMETERS = 0.35  # hull area over chord length, above which an outline is curved
# Acceptance of an outline
MIN_BOND_WIDTH_DIAMETERS = 2.2
MIN_BOND_ASPECT_RATIO = 0.3
PERIMETER_STEP_PX = 2
BORDER_MARGIN_PX = 4  # no edges are expected this near the field's border
MIN_VISIBLE_PERIMETER_FRACTION = 1 / 3
EDGE_TOLERANCE_PX = 3.5
MIN_EDGE_COVERAGE = 0.5  # fraction of the visible perimeter near an edge
OUTLINE_TOLERANCE_BASE_PX, OUTLINE_TOLERANCE_DIAMETERS = 3, 0.25
MIN_OUTLINE_COVERAGE = 0.65  # fraction of the visible perimeter near an edge or a fiber tip
MAX_INTERIOR_EDGE_FRACTION = 0.25
CROSSING_Z_TOLERANCE_SLICES = 1
MAX_CROSSING_BASE_COUNT, WIDTH_PER_CROSSING_PX = 3, 15  # limit on center-line samples inside a patch


def cluster_points(positions: np.ndarray, max_distance: float) -> np.ndarray:
    """Return single-linkage cluster labels (n,) for `positions` (n, d), linked up to `max_distance`."""
    first, second = cKDTree(positions).query_pairs(max_distance, output_type="ndarray").T
    return label_components(first, second, len(positions))


def label_components(first: np.ndarray, second: np.ndarray, node_count: int) -> np.ndarray:
    """Return the connected-component label of each node of the graph with edges between `first` and `second`."""
    graph = coo_array((np.ones(len(first)), (first, second)), (node_count, node_count))
    return csgraph.connected_components(graph, directed=False)[1]


def find_bonds(
    untraced: np.ndarray, tips: np.ndarray, supported_samples: np.ndarray, diameter: float, box: np.ndarray
) -> list[Bond]:
    """Find bond patches outlined by `untraced` edge points (n, 3) and fiber `tips` (m, 3), in working voxels.

    Patches crossed by `supported_samples` of center lines are rejected. `diameter` is the typical fiber diameter, and
    `box` (2, 3) the field.
    """
    curve_labels = cluster_points(untraced * EDGE_DISTANCE_SCALE_ZYX, EDGE_LINK_DISTANCE_PX)
    untraced = untraced[np.bincount(curve_labels)[curve_labels] >= MIN_EDGE_POINT_COUNT] if len(untraced) else untraced
    if len(untraced) < MIN_OUTLINE_POINT_COUNT:
        return []
    outline_points = np.concatenate([untraced, tips])
    cluster_radius = OUTLINE_LINK_DIAMETERS * diameter + OUTLINE_LINK_BASE_PX
    cluster_labels = cluster_points(
        outline_points * [cluster_radius / OUTLINE_Z_TOLERANCE_SLICES, 1, 1], cluster_radius
    )
    sample_tree = cKDTree(supported_samples[:, YX_COLUMNS])
    bonds = []
    for label in np.flatnonzero(np.bincount(cluster_labels[: len(untraced)]) >= MIN_OUTLINE_POINT_COUNT):
        members = outline_points[cluster_labels == label]
        depth = float(np.median(members[:, Z_COLUMN]))
        members = members[np.abs(members[:, Z_COLUMN] - depth) < OUTLINE_Z_TOLERANCE_SLICES]
        try:
            hull = _build_outline_hull(members[:, YX_COLUMNS], box[:, 1:], diameter)
        except (QhullError, ValueError):  # the points are collinear
            continue
        outline = hull.points[hull.vertices]
        widths = -(outline @ hull.equations[:, :2].T + hull.equations[:, 2]).min(axis=0)
        if widths.min() < max(MIN_BOND_WIDTH_DIAMETERS * diameter, MIN_BOND_ASPECT_RATIO * widths.max()):
            continue
        bond = Bond(outline, depth)
        perimeter = np.concatenate(
            [
                np.linspace(start, end, int(np.hypot(*(end - start)) / PERIMETER_STEP_PX) + 1)
                for start, end in zip(outline, np.roll(outline, 1, 0), strict=True)
            ]
        )
        visible_perimeter = perimeter[
            (np.minimum(perimeter - box[0, 1:], box[1, 1:] - perimeter) > BORDER_MARGIN_PX).all(axis=1)
        ]
        near_outline_point = (
            cKDTree(members[:, YX_COLUMNS]).query(visible_perimeter)[0]
            < OUTLINE_TOLERANCE_BASE_PX + OUTLINE_TOLERANCE_DIAMETERS * diameter
        )
        # Reject stray edges, which cover little of the perimeter, and untraced fibers, which have interior edges.
        edges = untraced[cluster_labels[: len(untraced)] == label, 1:]
        near_edge = cKDTree(edges).query(visible_perimeter)[0] < EDGE_TOLERANCE_PX
        if (
            not len(visible_perimeter)
            or near_edge.mean() < MIN_EDGE_COVERAGE
            or np.mean(compute_inward_distance(bond, edges) > diameter / 2) > MAX_INTERIOR_EDGE_FRACTION
        ):
            continue
        nearby = supported_samples[sample_tree.query_ball_point(outline.mean(axis=0), widths.max())]
        is_crossing = (compute_inward_distance(bond, nearby[:, YX_COLUMNS]) > diameter) & (
            np.abs(nearby[:, Z_COLUMN] - depth) < CROSSING_Z_TOLERANCE_SLICES
        )
        if (
            len(visible_perimeter) > MIN_VISIBLE_PERIMETER_FRACTION * len(perimeter)
            and near_outline_point.mean() > MIN_OUTLINE_COVERAGE
            and is_crossing.sum() < MAX_CROSSING_BASE_COUNT + widths.min() / WIDTH_PER_CROSSING_PX
        ):
            bonds.append(bond)
    return bonds


def _build_outline_hull(outline_points: np.ndarray, field_corners: np.ndarray, diameter: float) -> ConvexHull:
    """Return the convex hull of `outline_points`, including a field corner if a curved outline meets both its sides."""
    hull = ConvexHull(outline_points)
    corners = np.array([(y, x) for y in field_corners[:, 0] for x in field_corners[:, 1]])
    is_enclosed = (np.abs(outline_points - corners[:, None]).min(axis=1) < diameter).all(axis=1)
    is_curved = hull.volume > MIN_SAGITTA_DIAMETERS * diameter * np.hypot(*np.ptp(outline_points, axis=0))
    return ConvexHull(np.vstack([outline_points, corners[is_enclosed]])) if is_curved else hull


def compute_inward_distance(bond: Bond, yx: np.ndarray) -> np.ndarray:
    """Return the signed distance of `yx` (..., 2) from the outline of `bond`: positive inside, negative outside."""
    sides = np.roll(bond.outline, -1, axis=0) - bond.outline
    inward_normals = sides[:, ::-1] * [-1, 1] / np.hypot(*sides.T)[:, None]
    return (yx @ inward_normals.T - (bond.outline * inward_normals).sum(axis=1)).min(axis=-1)


def is_inside_bond(bonds: Sequence[Bond], yx: np.ndarray) -> np.ndarray:
    """Mask the positions `yx` (n, 2) that lie within any of `bonds`."""
    inside, (y, x) = np.zeros(len(yx), bool), yx.T.copy()
    for bond in bonds:
        (top, left), (bottom, right) = bond.outline.min(axis=0), bond.outline.max(axis=0)
        nearby_indices = np.flatnonzero((y >= top) & (y <= bottom) & (x >= left) & (x <= right))
        inside[nearby_indices] |= compute_inward_distance(bond, yx[nearby_indices]) > 0
    return inside
