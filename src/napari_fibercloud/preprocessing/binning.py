"""Selection of the lateral and axial binning from the measured edge blur and depth of field."""

from collections.abc import Callable, Iterable

import numpy as np

from ..numerics.filters import apply_gaussian_blur, bin_pixels, compute_median, estimate_noise_sigma

# The limits and typical values of the simulated training data.
MAX_EDGE_SIGMA_PX, TYPICAL_EDGE_SIGMA_PX = 2.3, 1.2  # Gaussian blur of the sharpest edges
MAX_FOCUS_DEPTH_SLICES, TYPICAL_FOCUS_DEPTH_SLICES = 7.0, 3.5  # lag at which shared detail falls to one half
# A step edge blurred by s has a gradient of 1 / sqrt(s^2 + t^2) after a further blur t. Two blurs determine s.
FINE_SIGMA_PX, COARSE_SIGMA_PX = 1.0, 1.4  # the coarse blur follows the fine one and 2 x 2 binning
FINE_VARIANCE_PX2, COARSE_VARIANCE_PX2 = 1.33, 10.4  # the effective t^2, including the finite difference
FINE_NOISE_GAIN, COARSE_NOISE_GAIN = 0.32, 0.08  # gradient noise per unit of white pixel noise
MIN_SQUARED_GRADIENT_RATIO = 1.02  # bounds the estimate for very blurred images
# Empirical values. benchmarks/accuracy.py measures their effect.
SHARP_EDGE_SIGMA_PX = 1.3  # below this, no alternative binning is evaluated
MAX_NOISE_TO_GRADIENT_RATIO = 0.14  # more noise is mistaken for sharpness
NOISE_PEAK_SIGMAS = 2  # subtracted from the peak gradient
MIN_EDGE_ROW_COUNT = 6  # rows that an edge must cross, to exclude specks
MIN_ACTIVE_ROW_FRACTION = 0.2  # of the squared peak gradient; excludes the empty rows of a sparse field
ACTIVE_ROWS_PER_PEAK_ROW = 12  # the peak gradient is that of the top twelfth of the rows
CANDIDATE_BINNINGS = (1, 2, 3, 4, 6, 8, 12)
MAX_BINNING_OVERESTIMATE = 5  # ratio of the estimated binning to the smallest alternative
MIN_BINNED_SIDE_PX, MIN_ALTERNATIVE_SIDE_PX = 96, 64  # in working pixels
MIN_BINNED_SLICE_COUNT = 16
MIN_SHARED_DETAIL_FRACTION = 0.3  # between adjacent slices; less means that the z step is too coarse
FIRST_LAG_SLICES = 6  # the first lag after 1; each further lag doubles


def _measure_peak_gradient(image: np.ndarray, noise_sigma: float = 0.0) -> float:
    """Return the gradient magnitude of the strongest edges, corrected for gradient noise of `noise_sigma`."""
    gradient_y, gradient_x = image[2:, 1:-1] - image[:-2, 1:-1], image[1:-1, 2:] - image[1:-1, :-2]
    row_maxima = np.sort((gradient_y * gradient_y + gradient_x * gradient_x).max(axis=1))
    min_rank = min(max(len(row_maxima) // ACTIVE_ROWS_PER_PEAK_ROW, 1), MIN_EDGE_ROW_COUNT)
    active_row_count = int((row_maxima > MIN_ACTIVE_ROW_FRACTION * row_maxima[-min_rank]).sum())
    squared_peak = float(row_maxima[-max(active_row_count // ACTIVE_ROWS_PER_PEAK_ROW, min_rank)])
    return max(squared_peak**0.5 - NOISE_PEAK_SIGMAS * noise_sigma, 0)


def estimate_edge_blur(images: list[np.ndarray]) -> tuple[float, bool]:
    """Return the Gaussian sigma of the sharpest edges in pixels, and whether noise makes that estimate unreliable.

    The sigma follows from how much additional blurring reduces the peak gradient.
    """
    fine_gradient, coarse_gradient, noise_sigmas = 0.0, 0.0, []
    for image in images:
        fine_image = apply_gaussian_blur(image, FINE_SIGMA_PX)
        coarse_image = apply_gaussian_blur(bin_pixels(fine_image, 2), COARSE_SIGMA_PX)
        noise_sigma = estimate_noise_sigma(np.diff(np.diff(image, 2, axis=0), 2, axis=1)) / 6  # the kernel's L2 norm
        fine_gradient = max(fine_gradient, _measure_peak_gradient(fine_image, FINE_NOISE_GAIN * noise_sigma))
        coarse_gradient = max(
            coarse_gradient, _measure_peak_gradient(coarse_image, COARSE_NOISE_GAIN * noise_sigma) / 2
        )
        noise_sigmas.append(noise_sigma)
    if not coarse_gradient:
        return 0.0, False
    ratio = max((fine_gradient / coarse_gradient) ** 2, MIN_SQUARED_GRADIENT_RATIO)
    edge_sigma = max((COARSE_VARIANCE_PX2 - ratio * FINE_VARIANCE_PX2) / (ratio - 1), 0) ** 0.5
    return edge_sigma, compute_median(np.array(noise_sigmas)) > MAX_NOISE_TO_GRADIENT_RATIO * fine_gradient


def choose_binnings(images: list[np.ndarray]) -> tuple[int, ...]:
    """Return the binning that brings the edge blur into the network's training range, followed by any alternatives."""
    min_side, (edge_sigma, is_noisy) = min(images[0].shape), estimate_edge_blur(images)
    if edge_sigma < SHARP_EDGE_SIGMA_PX and not is_noisy:
        return (1,)
    max_binning, measured_binning = max(min_side // MIN_BINNED_SIDE_PX, 1), 1
    # A large blur cannot be measured at this resolution.
    while edge_sigma >= 2 * MAX_EDGE_SIGMA_PX and 2 * measured_binning <= max_binning:
        images, measured_binning = [bin_pixels(image, 2) for image in images], 2 * measured_binning
        edge_sigma, _ = estimate_edge_blur(images)
    estimated_binning = (
        min(round(measured_binning * edge_sigma / TYPICAL_EDGE_SIGMA_PX), max_binning)
        if edge_sigma > MAX_EDGE_SIGMA_PX
        else measured_binning
    )
    return estimated_binning, *(
        binning
        for binning in CANDIDATE_BINNINGS
        if binning != estimated_binning
        and estimated_binning / MAX_BINNING_OVERESTIMATE < binning <= min_side // MIN_ALTERNATIVE_SIDE_PX
    )


def measure_shared_detail(pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> tuple[float, float]:
    """Return the cross power of `pairs` of band-passed slices, and their total power above the noise."""
    shared_power = total_power = 0.0
    for first, second in pairs:
        shared_power += float((first * second).sum())
        total_power += (
            sum(
                float((image * image).sum()) - image.size * estimate_noise_sigma(image) ** 2
                for image in (first, second)
            )
            / 2
        )
    return shared_power, total_power


def choose_z_binning(get_shared_power: Callable[[int], float], slice_count: int) -> int:
    """Return the number of slices to average. `get_shared_power(lag)` is the cross power of slices `lag` apart."""
    max_z_binning = slice_count // MIN_BINNED_SLICE_COUNT
    if max_z_binning < 2 or (adjacent_power := get_shared_power(1)) <= 0:
        return 1
    lag, fraction = 1, 1.0
    for next_lag in (
        FIRST_LAG_SLICES * 2**octave for octave in range(int(np.log2(slice_count / (2 * FIRST_LAG_SLICES))) + 1)
    ):
        previous, (lag, fraction) = (lag, fraction), (next_lag, get_shared_power(next_lag) / adjacent_power)
        if fraction < 0.5:
            lag = round(np.interp(0.5, [fraction, previous[1]], [lag, previous[0]]))
            break
    return min(round(lag / TYPICAL_FOCUS_DEPTH_SLICES), max_z_binning) if lag > MAX_FOCUS_DEPTH_SLICES else 1
