"""DIM: extraction of edge points with sub-slice depth from the network's logits."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..core.cloud import YX_COLUMNS
from ..network.quantization_parameters import LOGIT_QUANTIZATION, to_probabilities
from ..numerics.arrays import Array, find_nonzero, get_namespace, round_to_int, to_float32
from ..numerics.filters import apply_band_pass, apply_box_blur
from ..numerics.peaks import interpolate_peak

# The depth rule of Hou et al. 2020.
SEARCH_RADIUS_SLICES = 5  # within which a candidate may move
SMOOTHING_TAP_COUNT, SMOOTHING_PASS_COUNT = 5, 2  # moving average of the log power along z
SMOOTHING_RADIUS_SLICES = SMOOTHING_PASS_COUNT * (SMOOTHING_TAP_COUNT // 2)
POWER_HALO_SLICES = SEARCH_RADIUS_SLICES + SMOOTHING_RADIUS_SLICES + 1
POWER_PATCH_RADIUS_PX = 7


class EdgeCandidates(NamedTuple):
    """The edge points detected in one block of slices."""

    local_slice_index: Array  # (n,): slice index within the block
    zyx: Array  # (n, 3): z in slices relative to local_slice_index; y and x in pixels
    confidence: Array


def extract_ridge_points(logits: Sequence[Array], min_confidence: float) -> EdgeCandidates:
    """Find lateral ridge points that are maxima along z, given uint8 `logits` (z, y, x) shifted by -1, 0 and 1 slices.

    Depth is the interpolated peak of the probability profile. A pixel yields one point per peak.
    """
    before, middle, after = logits
    xp, (_, height, width) = get_namespace(middle), middle.shape
    min_logit = LOGIT_QUANTIZATION.zero_point + math.floor(
        math.log(min_confidence / (1 - min_confidence)) / LOGIT_QUANTIZATION.scale
    )
    index = find_nonzero((middle > min_logit) & (middle > before) & (middle >= after))
    local_slice_index, y, x = index // (height * width), index // width % height, index % width
    # Mirror the stencil at the border, so that an edge leaving the field is still a ridge.
    row_stride, column_stride = width * (height > 1), int(width > 1)
    north, south = xp.where(y > 0, -row_stride, row_stride), xp.where(y < height - 1, row_stride, -row_stride)
    west, east = xp.where(x > 0, -column_stride, column_stride), xp.where(x < width - 1, column_stride, -column_stride)
    stencil = xp.stack([index, index + north, index + south, index + west, index + east])

    # A neighbor may peak in an adjacent slice, so compare the maxima over z.
    max_logits = xp.maximum(xp.maximum(before, middle), after).take(stencil)
    center, up, down, left, right = xp.log(to_probabilities(max_logits))
    across_rows = up + down < left + right
    first, second = xp.where(across_rows, up, left), xp.where(across_rows, down, right)
    ridge_indices = find_nonzero((center > first) & (center >= second))

    across_rows, stencil = across_rows[ridge_indices], stencil[:, ridge_indices]
    lateral_offset = interpolate_peak(first[ridge_indices], center[ridge_indices], second[ridge_indices])
    z_offset = interpolate_peak(*(xp.log(to_probabilities(volume.take(stencil)).sum(0)) for volume in logits))
    rows = to_float32(y[ridge_indices]) + lateral_offset * across_rows
    columns = to_float32(x[ridge_indices]) + lateral_offset * ~across_rows
    return EdgeCandidates(
        local_slice_index[ridge_indices], xp.stack([z_offset, rows, columns], axis=1), xp.exp(center[ridge_indices])
    )


def compute_focus_power(images: Array, radius: int = POWER_PATCH_RADIUS_PX, sigma: float = 1.0) -> Array:
    """Return the mean band-passed power in the patch around each pixel. By Parseval's theorem this needs no FFT."""
    detail = apply_band_pass(images, sigma)
    detail *= detail
    return apply_box_blur(detail, radius)


def select_depth_by_power(
    candidates: EdgeCandidates, logits: Sequence[Array], powers: Sequence[Array], min_confidence: float
) -> EdgeCandidates:
    """Apply the paper's rule: one point per run of probable slices, at the peak of the smoothed log power.

    `logits` and `powers` hold the candidates' block shifted by up to `POWER_HALO_SLICES` in each direction.
    """
    xp = get_namespace(candidates.zyx)
    y, x = round_to_int((candidates.zyx[:, YX_COLUMNS] - 1e-3).clip(min=0)).T
    log_power = xp.log(xp.stack([power[candidates.local_slice_index, y, x] for power in powers]) + 1e-12)
    for _ in range(SMOOTHING_PASS_COUNT):
        length = len(log_power) - SMOOTHING_TAP_COUNT + 1
        log_power = sum(log_power[tap : tap + length] for tap in range(SMOOTHING_TAP_COUNT)) / SMOOTHING_TAP_COUNT
    probability = to_probabilities(
        xp.stack(
            [
                volume[candidates.local_slice_index, y, x]
                for volume in logits[SMOOTHING_RADIUS_SLICES:-SMOOTHING_RADIUS_SLICES]
            ]
        )
    )

    is_likely = probability > min_confidence
    bridged = is_likely[1:-1] | (is_likely[:-2] & is_likely[2:])
    run_index = (~bridged).cumsum(0)
    in_search_range = bridged & (run_index == run_index[SEARCH_RADIUS_SLICES])
    is_run_maximum = abs((probability[1:-1] * in_search_range).argmax(0) - SEARCH_RADIUS_SLICES) <= 1

    peak_index = xp.where(in_search_range, log_power[1:-1], -math.inf).argmax(0)
    point_indices = xp.arange(len(peak_index), device=peak_index.device)
    z_offset = (
        to_float32(peak_index)
        - SEARCH_RADIUS_SLICES
        + interpolate_peak(*(log_power[peak_index + step, point_indices] for step in range(3)))
    )
    moved = candidates._replace(zyx=xp.concat([z_offset[:, None], candidates.zyx[:, YX_COLUMNS]], axis=1))
    return EdgeCandidates(*(column[is_run_maximum] for column in moved))
