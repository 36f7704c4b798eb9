"""Detection of saturation at the fibers' edges, which moves them and so biases diameters."""

import numpy as np

from ..core.cloud import YX_COLUMNS, Z_COLUMN, PointCloud
from ..core.diagnostics import Diagnostic, DiagnosticCode, create_diagnostic
from .validation import Acquisition

SAMPLED_SLICE_COUNT = 5
MIN_POINT_COUNT = 50
EDGE_RADIUS_PX = 2  # in working pixels; saturation within it cuts off the edge's profile
MAX_CLIPPED_EDGE_FRACTION = 0.5  # above it, diameters are off by several percent; see benchmarks/acquisition.py


def check_clipping(acquisition: Acquisition, cloud: PointCloud, binning: int) -> list[Diagnostic]:
    """Warn if many of the edge points of `cloud` touch saturated pixels."""
    stack, saturation_level = acquisition.stack, acquisition.saturation_level
    if saturation_level is None or len(cloud) < MIN_POINT_COUNT:
        return []
    zyx = cloud.zyx - np.array([acquisition.first_z, 0, 0], np.float32)
    slice_indices = np.rint(np.interp(zyx[:, Z_COLUMN], stack.z_positions, np.arange(stack.shape[0]))).astype(int)
    quantiles = (np.arange(SAMPLED_SLICE_COUNT) + 0.5) / SAMPLED_SLICE_COUNT
    offsets = binning * (np.argwhere(np.ones((2 * EDGE_RADIUS_PX + 1,) * 2)) - EDGE_RADIUS_PX)
    is_clipped = []
    for index in np.unique(np.quantile(slice_indices, quantiles, method="nearest")).tolist():
        positions = np.rint(zyx[slice_indices == index, None, YX_COLUMNS]).astype(int) + offsets
        rows, columns = np.moveaxis(positions.clip(0, np.subtract(stack.shape[1:], 1)), -1, 0)
        is_saturated = stack.image(index)[rows, columns] >= saturation_level
        is_clipped.append(is_saturated.reshape(len(rows), len(offsets), -1).all(axis=2).any(axis=1))
    clipped_fraction = np.concatenate(is_clipped).mean()
    if clipped_fraction <= MAX_CLIPPED_EDGE_FRACTION:
        return []
    return [create_diagnostic(DiagnosticCode.EDGES_CLIPPED, clipped_fraction=clipped_fraction, level=saturation_level)]
