"""Image filters and robust statistics. Filters operate on the last two axes (y, x) and replicate the border."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from .arrays import Array, get_namespace, to_array_like, use_short_ufunc_buffers

STRIPE_PIXEL_COUNT = 50_000  # 200 kB of float32, so that the temporaries fit an L2 cache
MIN_STRIPE_HEIGHT_HALOS = 8  # limits the recomputed rows to 25 %
GAUSSIAN_RADIUS_SIGMAS = 2.5  # truncates about 1 % of the kernel's weight
NOISE_SAMPLE_COUNT = 20_000  # estimates sigma to about 1 %
MAD_TO_SIGMA = 1.4826  # for a normal distribution


def crop_axis(images: Array, axis: int, start: int, length: int) -> Array:
    """Return a view of `length` entries from `start` along `axis`."""
    return images[(slice(None),) * (axis % images.ndim) + (slice(start, start + length),)]


def pad_axis(images: Array, axis: int, before: int, after: int) -> Array:
    """Pad `axis` with `before` and `after` copies of its first and last entry."""
    if not before and not after:
        return images
    first, last = crop_axis(images, axis, 0, 1), crop_axis(images, axis, images.shape[axis] - 1, 1)
    return get_namespace(images).concat([*[first] * before, images, *[last] * after], axis=axis)


def apply_in_stripes(
    filter_function: Callable[[Array], Array], image: Array, halo: int, dtype: type | None = None
) -> Array:
    """Apply `filter_function`, whose radius is `halo` rows, to horizontal stripes of `image` that fit the CPU cache.

    `dtype` is the NumPy type of the function's result, if it is not that of `image`.
    """
    stripe_height = max(STRIPE_PIXEL_COUNT // image.shape[-1], MIN_STRIPE_HEIGHT_HALOS * halo, 1)
    if not isinstance(image, np.ndarray) or image.size < 2 * stripe_height * image.shape[-1]:
        return filter_function(image)
    filtered = np.empty_like(image, dtype)
    if image.ndim > 2:
        step = max(STRIPE_PIXEL_COUNT // image[0].size, 1)
        for start in range(0, len(image), step):
            planes = slice(start, start + step) if step > 1 else start
            filtered[planes] = apply_in_stripes(filter_function, image[planes], halo, dtype)
        return filtered
    for top in range(0, len(image), stripe_height):
        top_halo = min(top, halo)
        filtered[top : top + stripe_height] = filter_function(image[top - top_halo : top + stripe_height + halo])[
            top_halo : top_halo + stripe_height
        ]
    return filtered


@use_short_ufunc_buffers()
def _convolve_separable(images: Array, taps: list[float]) -> Array:
    """Convolve along x and y with the symmetric kernel whose `taps` are listed from the center outward."""
    xp, radius = get_namespace(images), len(taps) - 1
    for axis in (-1, -2):
        padded_images, size = pad_axis(images, axis, radius, radius), images.shape[axis]
        images, pair_sum = images * taps[0], xp.empty_like(images)
        for offset in range(1, radius + 1):
            xp.add(
                crop_axis(padded_images, axis, radius - offset, size),
                crop_axis(padded_images, axis, radius + offset, size),
                out=pair_sum,
            )
            pair_sum *= taps[offset]
            images += pair_sum
    return images


def apply_gaussian_blur(images: Array, sigma: float) -> Array:
    """Blur `images` (..., y, x) with a Gaussian of `sigma` pixels."""
    taps = [math.exp(-0.5 * (offset / sigma) ** 2) for offset in range(math.ceil(GAUSSIAN_RADIUS_SIGMAS * sigma) + 1)]
    return apply_in_stripes(
        partial(_convolve_separable, taps=[tap / (2 * sum(taps) - 1) for tap in taps]), images, len(taps) - 1
    )


@use_short_ufunc_buffers()
def apply_box_blur(images: Array, radius: int) -> Array:
    """Return the mean of `images` (..., y, x) over a square window of side 2 * `radius` + 1 pixels."""
    for axis in (-1, -2):
        window_length, size = 2 * radius + 1, images.shape[axis]
        # Build window sums of length 1, 2, 4, ... and add those that match the set bits of window_length.
        window_sums, sum_length = pad_axis(images, axis, radius, radius), 1
        images = crop_axis(window_sums, axis, 0, size)
        while 2 * sum_length <= window_length:
            remaining_count = window_sums.shape[axis] - sum_length
            window_sums = crop_axis(window_sums, axis, 0, remaining_count) + crop_axis(
                window_sums, axis, sum_length, remaining_count
            )
            sum_length = 2 * sum_length
            if window_length & sum_length:
                images = images + crop_axis(window_sums, axis, window_length % sum_length, size)
    return images / window_length**2


def apply_band_pass(images: Array, sigma: float = 1.0) -> Array:
    """Apply a difference of Gaussians of `sigma` pixels, which removes noise and low frequencies."""
    filtered = apply_gaussian_blur(images, sigma)
    filtered -= apply_gaussian_blur(filtered, sigma)
    return filtered


@use_short_ufunc_buffers()
def bin_pixels(images: Array, binning: int) -> Array:
    """Average `binning` x `binning` blocks of `images` (..., y, x). Incomplete trailing blocks are dropped."""
    if binning == 1:
        return images
    height, width = (side // binning * binning for side in images.shape[-2:])
    row_sums = images[..., 0:height:binning, :width] + images[..., 1:height:binning, :width]
    for offset in range(2, binning):
        row_sums += images[..., offset:height:binning, :width]
    block_sums = row_sums[..., ::binning] + row_sums[..., 1::binning]
    for offset in range(2, binning):
        block_sums += row_sums[..., offset::binning]
    block_sums /= binning**2
    return block_sums


@use_short_ufunc_buffers()
def upsample_linear(image: Array, binning: int, shape: tuple[int, int]) -> Array:
    """Upsample a binned `image` (y, x) to its original `shape` by linear interpolation."""
    for axis in (1, 0) if binning > 1 else ():  # x first: gathering columns is slower than gathering rows
        xp, max_index = get_namespace(image), image.shape[axis] - 1
        lower_index, fraction = np.divmod(((np.arange(shape[axis]) + 0.5) / binning - 0.5).clip(0, max_index), 1)
        low, high = (
            xp.take(image, to_array_like(indices.astype(int).clip(0, max_index), image), axis=axis)
            for indices in (lower_index, lower_index + 1)
        )
        image = (high - low) * to_array_like(np.expand_dims(fraction.astype(np.float32), 1 - axis), image)
        image += low
    return image


def estimate_noise_sigma(values: np.ndarray) -> float:
    """Estimate the standard deviation of zero-mean noise from the median absolute value of a subsample of `values`."""
    return MAD_TO_SIGMA * compute_median(np.abs(values.ravel()[:: values.size // NOISE_SAMPLE_COUNT | 1]))


def compute_median(values: np.ndarray) -> float:
    """Return the lower median of 1D `values`. Several times faster than `np.median`."""
    middle_index = (len(values) - 1) // 2
    return float(np.partition(values, middle_index)[middle_index])
