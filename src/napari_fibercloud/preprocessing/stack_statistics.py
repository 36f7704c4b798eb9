"""Whole-stack statistics, estimated from a few evenly spaced slices."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..core.settings import ReconstructionSettings
from ..core.stack import Stack
from ..numerics.arrays import Array, to_float32
from ..numerics.devices import to_device
from ..numerics.filters import apply_band_pass, bin_pixels, estimate_noise_sigma
from .binning import (
    FIRST_LAG_SLICES,
    MIN_SHARED_DETAIL_FRACTION,
    choose_binnings,
    choose_z_binning,
    measure_shared_detail,
)
from .normalization import Normalization
from .static_artifacts import StaticArtifactDetector, StaticArtifacts, inpaint_invalid_pixels

LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # ITU-R BT.601
MMAP_THRESHOLD_BYTES = 30_000_000  # just below glibc's maximum of 32 MiB
# Limits on time and memory
SAMPLED_SLICE_COUNT = 8  # plus the first and the last
SAMPLED_PIXEL_COUNT = 20_000  # per slice
MAX_CACHED_SLICE_PIXEL_COUNT = 3_000_000
THUMBNAIL_SIDE_PX = 64
MIN_PATCH_SIDE_PX, PATCHES_PER_SIDE = 512, 3  # size of the crop with the highest variation over z
DETAIL_PATCH_SIDE_PX = 320  # in working pixels
# Empirical values. benchmarks/accuracy.py measures their effect.
MIN_ARTIFACT_SLICE_COUNT, MIN_ARTIFACT_SIDE_PX = 8, 16  # smaller stacks get no static-artifact detection
MIN_DEEP_STACK_SLICE_COUNT = 20
MIN_ARTIFACT_CONTRAST = 0.08  # normalized intensity
MAX_PATCH_INTENSITY = 6  # normalized intensity
MIN_BINNABLE_SIDE_PX = 32
DETAIL_RANKING_BINNING = 4  # suppresses noise when choosing the slice with the most detail
MIN_WORKING_SIDE_PX, MIN_WORKING_SLICE_COUNT = 8, 3  # limit even an explicit binning


@dataclass(frozen=True)
class StackStatistics:
    """The parameters with which every slice of a stack is preprocessed."""

    normalization: Normalization
    black_level: float  # the pixel value at zero illumination
    static_artifacts: StaticArtifacts | None
    binning: int
    z_binning: int
    is_z_step_coarse: bool
    alternative_binnings: tuple[int, ...] = ()  # evaluated by depth.binning_search
    detail_region: tuple[int, slice, slice] = (0, slice(None), slice(None))  # slice index, rows, columns

    @property
    def binning_zyx(self) -> tuple[int, int, int]:
        """The size of a working voxel in stack voxels (z, y, x)."""
        return self.z_binning, self.binning, self.binning


@np.errstate(over="ignore", invalid="ignore")  # non-finite values are inpainted later
def to_gray(pixels: np.ndarray, device: str = "cpu") -> Array:
    """Return `pixels` (y, x[, rgb]) as a float32 gray copy on `device`. uint8 is transferred before conversion."""
    image = to_float32(
        to_device(pixels.astype(np.uint8 if pixels.dtype == np.uint8 else np.float32, order="C"), device)
    )
    if image.ndim == 2:
        return image
    # Relative to green, so that a gray image saved as RGB converts exactly.
    red, green, blue = (image[..., channel] for channel in range(3))
    return (red - green) * LUMA_WEIGHTS[0] + (blue - green) * LUMA_WEIGHTS[2] + green


def _raise_mmap_threshold() -> None:
    """Free one large block, so that glibc reuses heap memory for smaller ones instead of mapping and zeroing pages."""
    np.empty(MMAP_THRESHOLD_BYTES, np.uint8)


@np.errstate(over="ignore", invalid="ignore")  # extreme pixels may overflow; the statistics are robust to them
def compute_stack_statistics(stack: Stack, settings: ReconstructionSettings) -> StackStatistics:
    """Estimate the normalization, static artifacts and binning of `stack` from its pixels, ignoring its calibration."""
    _raise_mmap_threshold()
    slice_count, height, width = stack.shape
    sampled_indices = np.unique(np.linspace(0, slice_count - 1, SAMPLED_SLICE_COUNT + 2).round().astype(int)).tolist()
    inner_indices = sorted({min(index, slice_count - 2) for index in sampled_indices[1:-1] or sampled_indices})

    load_image = stack.image
    if height * width < MAX_CACHED_SLICE_PIXEL_COUNT:
        load_image = cache(stack.image)
        # Read in order: random access may decode a whole OME-Zarr chunk, or seek in a video.
        lagged_indices = {min(index + lag, slice_count - 1) for index in inner_indices for lag in (1, FIRST_LAG_SLICES)}
        for index in sorted({*sampled_indices, *lagged_indices}):
            load_image(index)

    outlier_normalization: Normalization | None = None

    def read_gray(index: int) -> np.ndarray:
        image = to_gray(load_image(index))
        if stack.dtype.kind == "f" and not (finite := np.isfinite(image)).all():
            inpaint_invalid_pixels(image, ~finite, float(np.median(image[finite])) if finite.any() else 0.0)
        if outlier_normalization:
            inpaint_invalid_pixels(
                image,
                abs(image - outlier_normalization.center) > outlier_normalization.outlier_distance,
                outlier_normalization.center,
            )
        return image

    should_clean = (
        settings.clean and slice_count >= MIN_ARTIFACT_SLICE_COUNT and min(height, width) >= MIN_ARTIFACT_SIDE_PX
    )
    thumbnail_binning = max(min(height, width) // THUMBNAIL_SIDE_PX, 1)
    measure_intensities = partial(
        _measure_intensities,
        read_gray,
        sampled_indices,
        thumbnail_binning,
        should_clean=should_clean,
        is_deep_stack=slice_count >= MIN_DEEP_STACK_SLICE_COUNT,
    )
    intensities = measure_intensities()
    if settings.clean and intensities.has_outliers:  # the corrector replaces them, so they must not bias the statistics
        outlier_normalization = intensities.normalization
        intensities = measure_intensities()
    normalization, static_artifacts, min_intensity, thumbnails, _ = intensities
    black_level = 0.0 if min_intensity >= 0 else np.iinfo(stack.dtype).min if stack.dtype.kind == "i" else min_intensity
    if min(height, width) < MIN_BINNABLE_SIDE_PX or not normalization.gain:
        return StackStatistics(normalization, black_level, static_artifacts, 1, 1, is_z_step_coarse=False)

    z_variation = np.std(thumbnails, axis=0)

    def find_crop(side: int) -> tuple[slice, slice]:
        y, x = (
            _find_peak_window(z_variation.sum(axis=1 - axis), side // thumbnail_binning) * thumbnail_binning
            for axis in (0, 1)
        )
        return np.s_[y : y + side, x : x + side]

    def read_patch(index: int, side: int) -> np.ndarray:
        image = static_artifacts.remove_from(read_gray(index)) if static_artifacts else read_gray(index)
        patch = (image[find_crop(side)] - normalization.center) * normalization.gain
        return patch.clip(-MAX_PATCH_INTENSITY, MAX_PATCH_INTENSITY)

    side = max(MIN_PATCH_SIDE_PX, min(height, width) // PATCHES_PER_SIDE)
    patches = [read_patch(index, side) for index in inner_indices]
    binning, *alternative_binnings = (settings.binning,) if settings.binning else choose_binnings(patches)
    binning = min(binning, min(height, width) // MIN_WORKING_SIDE_PX)
    detail_index = 0
    if alternative_binnings:
        detail_scores = [apply_band_pass(bin_pixels(patch, DETAIL_RANKING_BINNING)).std() for patch in patches]
        detail_index = inner_indices[int(np.argmax(detail_scores))]

    @cache
    def read_detail(index: int) -> np.ndarray:
        return apply_band_pass(bin_pixels(read_patch(index, DETAIL_PATCH_SIDE_PX * binning), binning))

    @cache
    def measure_detail_at_lag(lag: int) -> tuple[float, float]:
        starts = sorted({min(index, slice_count - 1 - lag) for index in inner_indices})
        return measure_shared_detail((read_detail(start), read_detail(start + lag)) for start in starts)

    z_binning = min(
        settings.z_binning or choose_z_binning(lambda lag: measure_detail_at_lag(lag)[0], slice_count),
        max(slice_count // MIN_WORKING_SLICE_COUNT, 1),
    )
    shared_power, total_power = measure_detail_at_lag(1)
    is_z_step_coarse = shared_power < MIN_SHARED_DETAIL_FRACTION * total_power
    detail_region = (detail_index, *find_crop(side))
    return StackStatistics(
        normalization,
        black_level,
        static_artifacts,
        binning,
        z_binning,
        is_z_step_coarse,
        tuple(alternative_binnings),
        detail_region,
    )


class _IntensityStatistics(NamedTuple):
    normalization: Normalization
    static_artifacts: StaticArtifacts | None
    min_intensity: float
    thumbnails: list[np.ndarray]
    has_outliers: bool  # outside the static artifacts


def _measure_intensities(
    read_gray: Callable[[int], np.ndarray],
    indices: list[int],
    thumbnail_binning: int,
    *,
    should_clean: bool,
    is_deep_stack: bool,
) -> _IntensityStatistics:
    """Estimate the normalization and, if `should_clean`, the static artifacts from the slices at `indices`."""
    artifact_detector, slice_statistics, thumbnails = StaticArtifactDetector(), [], []
    for index in indices:
        image = read_gray(index)
        slice_statistics.append(_compute_slice_statistics(image))
        thumbnails.append(bin_pixels(image, thumbnail_binning))
        if should_clean:
            artifact_detector.add_slice(image)
    min_intensity = min(float(statistics.samples.min()) for statistics in slice_statistics)
    normalization = Normalization.from_samples(np.stack([statistics.samples for statistics in slice_statistics]))
    static_artifacts = (
        artifact_detector.detect_artifacts(
            map(read_gray, indices), MIN_ARTIFACT_CONTRAST / normalization.gain, is_deep_stack=is_deep_stack
        )
        if should_clean and normalization.gain
        else None
    )
    if static_artifacts:  # a white caption would otherwise set the scale of a dim stack
        slice_statistics = [
            _compute_slice_statistics(static_artifacts.remove_from(read_gray(index))) for index in indices
        ]
        normalization = Normalization.from_samples(np.stack([statistics.samples for statistics in slice_statistics]))
    max_filtered_deviation = max(
        abs(extremum - normalization.center)
        for statistics in slice_statistics
        for extremum in statistics.intensity_range
    )
    normalization = normalization.limit_gain(
        max_filtered_deviation, max(statistics.noise_sigma for statistics in slice_statistics)
    )
    max_deviation = max(
        abs(value - normalization.center) for statistics in slice_statistics for value in statistics.unfiltered_range
    )
    return _IntensityStatistics(
        normalization, static_artifacts, min_intensity, thumbnails, max_deviation > normalization.outlier_distance
    )


class _SliceStatistics(NamedTuple):
    samples: np.ndarray  # a regular subsample of the pixels
    intensity_range: tuple[float, float]  # minimum, maximum
    noise_sigma: float
    unfiltered_range: tuple[float, float]


def _compute_slice_statistics(image: np.ndarray) -> _SliceStatistics:
    """Sample `image` (y, x) after a 3-pixel median filter, which removes spikes."""
    flat, stride = image.ravel(), max(image.size // SAMPLED_PIXEL_COUNT, 1) | 1
    left, middle, right = (flat[:-2], flat[1:-1], flat[2:]) if len(flat) > 2 else (flat, flat, flat)
    low = np.minimum(left, right)
    median_filtered = np.minimum(np.maximum(middle, low, out=low), np.maximum(left, right), out=low)
    noise_sigma = estimate_noise_sigma(left[::stride] - 2 * middle[::stride] + right[::stride]) / 6**0.5
    unfiltered_range = float(flat.min()), float(flat.max())
    return _SliceStatistics(
        median_filtered[::stride].copy(),
        (float(median_filtered.min()), float(median_filtered.max())),
        noise_sigma,
        unfiltered_range,
    )


def _find_peak_window(profile: np.ndarray, length: int) -> int:
    """Return the start index of the window of `length` entries with the largest sum in `profile`."""
    return int(sliding_window_view(profile, min(max(length, 1), len(profile))).sum(axis=1).argmax())
