"""The default method as a stream: bands of rows in, final points out."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..numerics.arrays import get_namespace, to_float32_like, to_numpy
from .backdrop import Backdrop, compute_backdrop_mask
from .light_field import LightField
from .plane_sweep import compute_color_noise, run_plane_sweep
from .refinement import average_over_surface, compute_surface_tolerance, refine_disparity

BAND_PIXELS, BAND_VOXELS = 150_000, 12_000_000  # bound the memory of one band's sweep
# Empirical, on simulated arrays.
DEFAULT_THRESHOLD = 0.3  # confidence
BAND_HALO_ROWS = 14
MIN_BAND_ROWS = 6 * BAND_HALO_ROWS  # limits the halos' overhead to a third
EVIDENCE_SCALE = 0.15  # matching cost at which the confidence is 1 - 1/e
MAX_EVIDENCE_GAP_PX = 32  # between pixels whose evidence is averaged


class SurfaceBand(NamedTuple):
    """The disparity (y, x), confidence (y, x) and color of one band of rows."""

    rows: range
    disparity: np.ndarray
    confidence: np.ndarray  # 0 where nothing is seen
    color: np.ndarray  # color, y, x


def find_surfaces(
    light_field: LightField, disparities: np.ndarray, backdrop: Backdrop | None, softness: int = 1
) -> Iterator[SurfaceBand]:
    """Yield the surfaces within `disparities`, from the top of the image down. Outlines are `softness` wide."""
    height, width = light_field.size
    # A plane beyond each end catches what lies outside the range.
    planes = np.pad(disparities, 1, "reflect", reflect_type="odd")
    min_disparity, max_disparity = (float(pair.mean()) for pair in (np.sort(planes)[:2], np.sort(planes)[-2:]))
    max_band_rows = max(min(BAND_PIXELS, BAND_VOXELS // len(planes)) // width, MIN_BAND_ROWS)
    band_rows = math.ceil(height / math.ceil(height / max_band_rows))
    for top in range(0, height, band_rows):
        rows = range(max(top - BAND_HALO_ROWS, 0), min(top + band_rows + BAND_HALO_ROWS, height))
        sweep_result = run_plane_sweep(light_field, planes, rows)
        disparity = np.interp(to_numpy(sweep_result.plane), np.arange(len(planes)), planes)
        disparity, color = refine_disparity(light_field, to_float32_like(disparity, sweep_result.plane), rows)
        tolerance = compute_surface_tolerance(light_field)
        weights = get_namespace(disparity).ones_like(disparity)
        evidence = average_over_surface(
            sweep_result.evidence, weights, disparity, tolerance, max_gap=MAX_EVIDENCE_GAP_PX
        )
        disparity, color, evidence = map(to_numpy, (disparity, color, evidence))
        in_range = (disparity >= min_disparity) & (disparity <= max_disparity)
        confidence = (1 - np.exp(-evidence.clip(min=0) / EVIDENCE_SCALE)) * in_range
        if backdrop:
            backdrop_color = backdrop.render_color(rows, light_field.size)
            normalize_variance = light_field.noise.normalize_variance
            backdrop_mask = compute_backdrop_mask(
                color - backdrop_color,
                normalize_variance(color) - normalize_variance(backdrop_color),
                compute_color_noise(light_field),
                light_field.contrast,
                softness,
            )
            confidence[backdrop_mask] = 0
        output_rows = range(top, min(top + band_rows, height))
        output_slice = slice(output_rows.start - rows.start, output_rows.stop - rows.start)
        yield SurfaceBand(output_rows, disparity[output_slice], confidence[output_slice], color[:, output_slice])
