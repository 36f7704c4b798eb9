"""Dense depth from focus for opaque, textured samples, using only DIM's focus measure."""

from collections.abc import Iterable, Iterator

import numpy as np

from ..core.settings import MIN_CANDIDATE_CONFIDENCE
from ..numerics.arrays import Array, get_namespace, to_float32, to_numpy
from ..numerics.filters import apply_box_blur, apply_in_stripes, compute_median
from ..numerics.peaks import interpolate_peak
from ..numerics.streams import map_with_prefetch
from .dim import compute_focus_power
from .edges import BlockDetections

# Empirical values, in working voxels.
DEFAULT_THRESHOLD = 0.5
THRESHOLD_NOISE_RATIO = 3.0  # sharpness / noise floor at which confidence equals DEFAULT_THRESHOLD
MIN_NOISE_FLOOR = 1e-7  # squared normalized intensity
BAND_PASS_SIGMA_PX, POWER_RADIUS_PX = 0.7, 3  # the paper's 15 x 15 patch would smooth the relief
SHARPNESS_SMOOTHING_RADIUS_PX = 2
SHARPNESS_HALO_PX = 9  # the summed radii of the four blurs in compute_sharpness
MAX_CONTINUOUS_STEP_SLICES = 2.5  # between adjacent pixels
CONTINUITY_RADIUS_PX = 5
JUMP_PENALTY = 3  # confidence is 0 at one depth jump per this many pixels
EMPTY_DETECTIONS = BlockDetections(np.empty((0, 4), np.float32), np.empty(0))


def compute_sharpness(image: Array) -> Array:
    """Return the per-pixel focus measure of `image` (y, x)."""
    return apply_in_stripes(
        lambda rows: apply_box_blur(
            compute_focus_power(rows, POWER_RADIUS_PX, BAND_PASS_SIGMA_PX), SHARPNESS_SMOOTHING_RADIUS_PX
        ),
        image,
        SHARPNESS_HALO_PX,
    )


def find_surface(slices: Iterable[Array], slice_count: int) -> Iterator[BlockDetections]:
    """Yield empty detections per slice and then the surface, which is known only after the last slice."""
    for index, power in enumerate(map_with_prefetch(compute_sharpness, slices, thread_count=2, prefetch_count=2)):
        xp = get_namespace(power)
        if index == 0:
            max_power, before, after, min_power, previous_power = power, power, power, power, power
            depth = xp.zeros_like(power)
        after, is_sharper = xp.where(depth == index - 1, power, after), power > max_power
        before = xp.where(is_sharper, previous_power, before)
        max_power = xp.maximum(max_power, power)
        min_power = xp.minimum(min_power, power)
        depth, previous_power = xp.maximum(depth, to_float32(is_sharper) * index), power
        yield EMPTY_DETECTIONS._replace(slice_count=1)

    # Noise, and the blur that spreads from textured parts, rise little above the blurriest slice or the typical one.
    noise_floor = min_power + compute_median(to_numpy(min_power).ravel()) + MIN_NOISE_FLOOR
    confidence = 1 - xp.sqrt(THRESHOLD_NOISE_RATIO * noise_floor / max_power.clip(min=1e-12)).clip(max=2) / 2
    inside = (depth > 0) & (depth < slice_count - 1)
    depth += interpolate_peak(*(xp.log(power + 1e-12) for power in (before, max_power, after)))
    confidence *= _measure_depth_continuity(depth)
    rows, columns = xp.nonzero(inside & (confidence > MIN_CANDIDATE_CONFIDENCE))
    candidates = xp.stack(
        [depth[rows, columns], to_float32(rows), to_float32(columns), confidence[rows, columns]], axis=1
    )
    yield BlockDetections(to_numpy(candidates), to_numpy(confidence[~inside]))


def _measure_depth_continuity(depth: Array) -> Array:
    """Return a weight (y, x) near 1 where `depth` is continuous, and near 0 where it is noise."""
    jumps = get_namespace(depth).zeros_like(depth)
    jumps[1:] += abs(depth[1:] - depth[:-1]) > MAX_CONTINUOUS_STEP_SLICES
    jumps[:, 1:] += abs(depth[:, 1:] - depth[:, :-1]) > MAX_CONTINUOUS_STEP_SLICES
    return (1 - JUMP_PENALTY * apply_box_blur(jumps, CONTINUITY_RADIUS_PX)).clip(min=0)


def upsample_surface_points(candidates: np.ndarray, binning: int) -> np.ndarray:
    """Replace each of `candidates` (n, 4) by `binning` x `binning` points: one per unbinned pixel."""
    offsets = (np.arange(binning, dtype=np.float32) + 0.5) / binning - 0.5
    grid_offsets = np.zeros((binning, binning, 4), np.float32)
    grid_offsets[..., 1], grid_offsets[..., 2] = offsets[:, None], offsets
    return (candidates[:, None] + grid_offsets.reshape(-1, 4)).reshape(-1, 4)
