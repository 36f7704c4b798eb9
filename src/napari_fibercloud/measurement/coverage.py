"""The fraction of a field that traced fibers cover in projection."""

import numpy as np
from scipy.spatial import cKDTree

from .field import Field
from .segments import Segments

# A Fibonacci lattice, which is uniform and has no rows for parallel fibers to alias with.
PROBE_COUNT, PROBE_STRIDE = 10_946, 6765


def compute_coverage(segments: Segments, field: Field, valid_fraction: np.ndarray) -> float:
    """Return the fraction of `field` that `segments` cover, weighted by the grid `valid_fraction` (y, x)."""
    unit_probes = (np.outer(np.arange(PROBE_COUNT), [1, PROBE_STRIDE]) % PROBE_COUNT + 0.5) / PROBE_COUNT
    weights = valid_fraction[tuple((unit_probes * valid_fraction.shape).astype(int).T)]
    probes = field.bounds[0, 1:] + unit_probes * np.ptp(field.bounds[:, 1:], axis=0)
    # A row of discs with these radii has the fiber's area. Each center is raised above the plane, so that a probe lies
    # in some disc if and only if its nearest center is within the largest radius.
    squared_radii = segments.diameter**2 / 4 + segments.projected_length**2 / 12
    centers = np.column_stack([np.sqrt(squared_radii.max() - squared_radii), segments.midpoint[:, 1:]])
    distances, _ = cKDTree(centers, balanced_tree=False).query(
        np.pad(probes, ((0, 0), (1, 0))), distance_upper_bound=np.sqrt(squared_radii.max())
    )
    return float(weights @ np.isfinite(distances) / max(weights.sum(), 1e-9))
