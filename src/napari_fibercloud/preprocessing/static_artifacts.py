"""Detection and inpainting of static artifacts: sensor dust, hot pixels, captions and scale bars."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from ..numerics.arrays import Array, get_namespace
from ..numerics.devices import to_device
from ..numerics.filters import apply_gaussian_blur, bin_pixels, crop_axis, estimate_noise_sigma
from .artifact_validation import confirm_static_pixels, label_components

MIN_CONTRAST_RATIO = 0.4  # minimum / maximum contrast over z; near 0 for a fiber, which defocuses
MIN_OPAQUE_CONTRAST_RATIO = 0.7
MIN_SHADOW_ABSORPTION, MAX_SHADOW_ABSORPTION = 0.05, 0.6  # relative to the local mean; more is a black pore
MIN_SHADOW_CONSTANCY, MIN_SHADOW_CORE_CONSTANCY = 0.88, 0.96  # squared mean over mean square of the absorption
MIN_SHADOW_SLICE_FRACTION = 0.3  # in which its core is darker than all its surroundings
SHADOW_RADIUS_PX = 4  # at half resolution
MAX_STATIC_DETAIL_FRACTION = 0.6  # above this, the stack is too thin to separate artifacts from the sample


class StaticArtifactDetector:
    """Accumulates the per-pixel range of local contrast over slices sampled from the whole stack."""

    def __init__(self) -> None:
        self._contrast_ranges: list[tuple[np.ndarray, np.ndarray]] = []
        self._noise_sigmas: list[list[float]] = [[], []]
        self._stuck_values: np.ndarray | None = None  # NaN where a pixel has changed
        self._shadow_sums: Array = 0  # of the contrast relative to the local mean, its square, and dark spots

    def add_slice(self, image: np.ndarray) -> None:
        """Accumulate the contrast of `image` (y, x) at full and half resolution."""
        coarse = bin_pixels(image, 2)
        self._stuck_values = np.where(self._stuck_values is None or image == self._stuck_values, image, np.nan)
        contrasts = [image - apply_gaussian_blur(image, 0.8), coarse - apply_gaussian_blur(coarse, 1.6)]
        relative_contrast = contrasts[1] / (np.maximum(abs(coarse - contrasts[1]), abs(contrasts[1])) + 1e-30)
        self._shadow_sums += np.stack([relative_contrast, relative_contrast**2, _find_dark_spots(coarse)])
        self._contrast_ranges = self._contrast_ranges or [(contrast.copy(), contrast.copy()) for contrast in contrasts]
        for contrast, (low, high), noise_sigmas in zip(
            contrasts, self._contrast_ranges, self._noise_sigmas, strict=True
        ):
            np.minimum(low, contrast, out=low)
            np.maximum(high, contrast, out=high)
            noise_sigmas.append(estimate_noise_sigma(contrast))

    def detect_artifacts(
        self, images: Iterable[np.ndarray], min_contrast: float, *, is_deep_stack: bool
    ) -> "StaticArtifacts | None":
        """Return the artifacts present in all added slices, or None. Blurred ones require `is_deep_stack`.

        `images` yields those slices again, and is consumed only if there are candidates.
        """
        shape = self._contrast_ranges[0][0].shape
        static_mask, opaque_mask = np.zeros((2, *shape), dtype=bool)
        for scale, (low, high), noise_sigmas in zip((1, 2), self._contrast_ranges, self._noise_sigmas, strict=True):
            contrast_threshold = max(3 * float(np.median(noise_sigmas)), min_contrast)
            contrast_min, contrast_max = np.maximum(low, -high), np.maximum(high, -low)
            detected = (contrast_min > contrast_threshold) & (contrast_min > MIN_CONTRAST_RATIO * contrast_max)
            if scale == 1:
                detected |= self._detect_stuck_pixels() & (contrast_min > contrast_threshold)
            elif not is_deep_stack:
                detected &= bin_pixels(_dilate_mask(static_mask, 4).astype(np.float32), scale) > 0
            if (
                detected.mean() > 0.02
                and detected.sum() > MAX_STATIC_DETAIL_FRACTION * (contrast_max > 2 * contrast_threshold).sum()
            ):
                return None
            if scale > 1 and is_deep_stack:
                detected |= self._detect_dust_shadows() & (contrast_max > contrast_threshold)
            detected_opaque = (
                detected
                & (contrast_min > MIN_OPAQUE_CONTRAST_RATIO * contrast_max)
                & (contrast_min > 4 * contrast_threshold)
            )
            for mask, scale_mask in ((static_mask, detected), (opaque_mask, detected_opaque)):
                upsampled = scale_mask.repeat(scale, 0).repeat(scale, 1) if scale_mask.any() else scale_mask
                mask[: upsampled.shape[0], : upsampled.shape[1]] |= upsampled
        if not static_mask.any():
            return None
        candidates = StaticArtifacts.from_masks(static_mask, opaque_mask)
        is_detected = static_mask.ravel()[candidates.pixel_indices]
        indices, labels = candidates.pixel_indices[is_detected], label_components(candidates.pixel_indices, shape[1])
        samples = [(image.take(indices), candidates.remove_from(image).take(indices)) for image in images]
        values, backgrounds = np.stack(samples, axis=1)
        is_confirmed = confirm_static_pixels(values, backgrounds, labels[is_detected], min_contrast)
        if is_confirmed.all():
            return candidates
        static_mask.put(indices, is_confirmed)
        return StaticArtifacts.from_masks(static_mask, opaque_mask & static_mask) if is_confirmed.any() else None

    def _detect_stuck_pixels(self) -> np.ndarray:
        """Mask the pixels that never change although their 4 neighbors do, unlike those of a clipped area."""
        is_stuck = np.pad(np.isfinite(np.asarray(self._stuck_values)), 1)
        has_stuck_neighbor = is_stuck[:-2, 1:-1] | is_stuck[2:, 1:-1] | is_stuck[1:-1, :-2] | is_stuck[1:-1, 2:]
        return is_stuck[1:-1, 1:-1] & ~has_stuck_neighbor

    def _detect_dust_shadows(self) -> np.ndarray:
        """Mask dust on a dark field: a spot, unlike an edge or a fiber's halo, that absorbs a constant fraction."""
        mean, mean_square, spot_fraction = self._shadow_sums / len(self._noise_sigmas[1])
        constancy = mean * mean / (mean_square + 1e-30) * (mean < -MIN_SHADOW_ABSORPTION)
        is_core = (constancy > MIN_SHADOW_CORE_CONSTANCY) & (spot_fraction >= MIN_SHADOW_SLICE_FRACTION)
        is_core &= ~_dilate_mask(mean < -MAX_SHADOW_ABSORPTION, 2)
        return (constancy > MIN_SHADOW_CONSTANCY) & _dilate_mask(is_core, 3)


def _find_dark_spots(image: np.ndarray) -> np.ndarray:
    """Mask the pixels of `image` (y, x) that are darker than their surroundings in all 8 directions."""
    padded, surroundings = np.pad(image, SHADOW_RADIUS_PX, constant_values=np.inf), np.full_like(image, np.inf)
    for y, x in SHADOW_RADIUS_PX * np.array([offset for offset in np.ndindex(3, 3) if offset != (1, 1)]):
        np.minimum(surroundings, padded[y : y + image.shape[0], x : x + image.shape[1]], out=surroundings)
    return image < surroundings - MIN_SHADOW_ABSORPTION * abs(surroundings)


def _dilate_mask(mask: np.ndarray, radius: int) -> np.ndarray:
    for axis in (0, 1):
        padded_mask = np.pad(mask, [(radius, radius) if other_axis == axis else (0, 0) for other_axis in (0, 1)])
        mask = mask.copy()
        for offset in range(2 * radius + 1):
            mask |= crop_axis(padded_mask, axis, offset, mask.shape[axis])
    return mask


@dataclass(frozen=True, eq=False)
class StaticArtifacts:
    """Pixels to inpaint, each from the nearest valid pixels above, below, left and right."""

    pixel_indices: Array  # flat indices
    source_indices: Array  # (4, pixels)
    weights: Array  # (4, pixels)
    occluded_mask: np.ndarray  # (y, x): captions and scale bars, which hide the sample

    @classmethod
    def from_masks(cls, static_mask: np.ndarray, opaque_mask: np.ndarray) -> Self:
        """Cover `static_mask` (y, x) and the uniform interiors of the artifacts in `opaque_mask` (y, x)."""
        closed_mask = ~_dilate_mask(~_dilate_mask(opaque_mask, 7), 7)
        # Inpainting restores an edge under a hot pixel or speck; only larger artifacts occlude it.
        large_mask = (
            _dilate_mask(~_dilate_mask(~closed_mask, 4), 4)
            | _find_long_runs(closed_mask, 0)
            | _find_long_runs(closed_mask, 1)
        )
        mask = _dilate_mask(static_mask | closed_mask, 1)
        width = mask.shape[1]
        rows, columns = mask.nonzero()
        source_indices, distances = [], []
        for axis, coordinates, offsets, stride in ((0, rows, columns, width), (1, columns, rows * width, 1)):
            size = mask.shape[axis]
            indices = np.arange(size, dtype=np.int32).reshape((-1, 1) if axis == 0 else (1, -1))
            before = np.maximum.accumulate(np.where(mask, -size * 99, indices), axis)
            after = np.flip(np.minimum.accumulate(np.flip(np.where(mask, size * 99, indices), axis), axis), axis)
            for valid_index in (before[rows, columns], after[rows, columns]):
                source_indices.append(valid_index.clip(0, size - 1).astype(int) * stride + offsets)
                distances.append(np.abs(valid_index - coordinates))
        pair_distances = np.array(distances, np.float32).reshape(2, 2, -1)
        # Exact for a linear gradient. A static interpolation error would bias the drift toward zero.
        weights = 1 / (pair_distances * pair_distances.sum(axis=1, keepdims=True)).reshape(4, -1)
        occluded_mask = _dilate_mask(large_mask, 3) | _find_banner_rows(static_mask, opaque_mask)[:, None]
        return cls(rows * width + columns, np.stack(source_indices), weights / weights.sum(axis=0), occluded_mask)

    def create_mask(self) -> np.ndarray:
        """Mask the pixels (y, x) that are inpainted or occluded. The indices must be on the host."""
        mask = self.occluded_mask.copy()
        mask.put(self.pixel_indices, True)
        return mask

    def to_device(self, device: str) -> Self:
        """Return a copy for images on `device`."""
        pixel_indices, source_indices, weights = (
            to_device(array, device) for array in (self.pixel_indices, self.source_indices, self.weights)
        )
        return type(self)(pixel_indices, source_indices, weights, self.occluded_mask)

    def remove_from(self, image: Array) -> Array:
        """Inpaint the artifacts of a contiguous `image` (y, x), in place."""
        flat = image.reshape(-1)
        flat[self.pixel_indices] = (flat[self.source_indices] * self.weights).sum(0)
        return image


def _find_long_runs(mask: np.ndarray, axis: int, length: int = 16) -> np.ndarray:
    """Mask the runs of at least `length` true pixels along `axis`."""
    start_count, run_mask = max(mask.shape[axis] - length + 1, 0), np.zeros_like(mask)
    starts = reduce(np.logical_and, (crop_axis(mask, axis, offset, start_count) for offset in range(length)))
    for offset in range(length):
        crop_axis(run_mask, axis, offset, start_count)[:] |= starts
    return run_mask


def _find_banner_rows(static_mask: np.ndarray, opaque_mask: np.ndarray) -> np.ndarray:
    """Mask the rows (y,) from the top and bottom border through a caption or ruler that spans much of the width."""
    height, width = static_mask.shape
    is_banner_row, length = np.zeros(height, dtype=bool), int(0.45 * width)
    for row_indices in (np.arange(height // 8), height - 1 - np.arange(height // 8)):
        dilated = _dilate_mask(static_mask[row_indices], 10)
        cumulative_count = dilated.cumsum(axis=1)
        spanning_rows = (
            (cumulative_count[:, length:] - cumulative_count[:, :-length] == length).any(axis=1).nonzero()[0]
        )  # an unbroken run
        if (
            len(spanning_rows) and opaque_mask[row_indices].sum() > 0.2 * static_mask[row_indices].sum()
        ):  # not a fiber along the border
            last_row = int(spanning_rows[-1])
            label_row_count = (dilated[last_row:].sum(axis=1) > width / 8).cumprod(0).sum()  # such as a ruler's numbers
            is_banner_row[row_indices[: last_row + int(label_row_count)]] = True
    return is_banner_row


def inpaint_invalid_pixels(image: Array, invalid_mask: Array, fill_value: float) -> Array:
    """Set masked pixels of `image` (y, x) in place to their finite 3 x 3 median, or else to `fill_value`."""
    xp = get_namespace(image)
    rows, columns = xp.nonzero(invalid_mask)
    image[~xp.isfinite(image)] = xp.inf  # which sorts last
    neighborhood = [
        image[(rows + dy).clip(0, image.shape[0] - 1), (columns + dx).clip(0, image.shape[1] - 1)]
        for dy in (-1, 0, 1)
        for dx in (-1, 0, 1)
    ]
    sorted_values = xp.sort(xp.stack(neighborhood, axis=1), axis=1)
    finite_counts = xp.isfinite(sorted_values).sum(1)
    medians = sorted_values[xp.arange(len(rows), device=image.device), (finite_counts - 1) // 2]
    image[rows, columns] = xp.where(finite_counts > 0, medians, fill_value)
    return image
