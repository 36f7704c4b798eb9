"""The weight of each slice's pixels in an all-in-focus image.

The rim of a highlight's blur circle is a sharp edge, and has more contrast than the in-focus texture beneath it. Its
power falls as the fourth power of its radius, so each feature's sharpness is spread with a tail of that shape: the
slice in which a highlight is in focus then outweighs all of its rims. The light that a saturated highlight lost to
clipping is restored first. All sizes are in working pixels.
"""

import numpy as np

from ..numerics.arrays import Array, get_namespace, to_float32
from ..numerics.filters import apply_band_pass, apply_box_blur, apply_in_stripes, bin_pixels, pad_axis, upsample_linear

# Empirical, on simulated webs and highlights.
BAND_PASS_SIGMA_PX, BAND_PASS_HALO_PX = 0.7, 4
WEIGHT_BINNING = 2  # the weights are smooth, so they are computed at a lower resolution
POWER_SMOOTHING_PASS_COUNT = 2  # of a 3 x 3 mean, at `WEIGHT_BINNING`
TAIL_WEIGHT, TAIL_LEVEL_COUNT = 0.2, 4  # each level doubles the radius, up to about 50 pixels
SHARPNESS_RANGE = (1e-7, 1e8)  # squared normalized intensity; the fourth powers fit float32
SATURATION_BINNING, SATURATION_RADIUS_BINS = 4, 2  # the window in which saturated areas are compared
SATURATION_FRACTION = 0.97  # of the maximum above the median; allows for interpolation and compression


def bin_padded(image: Array, binning: int) -> Array:
    """Bin `image` (y, x), completing the trailing blocks with copies of the border."""
    for axis in (0, 1):
        image = pad_axis(image, axis, 0, -image.shape[axis] % binning)
    return bin_pixels(image, binning)


def _compute_area_fraction(mask: Array) -> Array:
    return apply_box_blur(bin_padded(to_float32(mask), SATURATION_BINNING), SATURATION_RADIUS_BINS)


def compute_saturated_fraction(image: Array) -> Array:
    """Return the local fraction of pixels at the maximum of a normalized `image` (y, x), at `SATURATION_BINNING`."""
    return _compute_area_fraction(image >= SATURATION_FRACTION * image.max())


def restore_clipped_light(image: Array, max_saturated_fraction: Array) -> Array:
    """Return a normalized `image` (y, x) with the estimated excess added to its saturated pixels.

    Defocus conserves light. A highlight that saturates a larger area in another slice, as the maximum of
    `compute_saturated_fraction` over the stack shows, therefore holds that light in its few pixels here.
    """
    xp, saturation_level = get_namespace(image), image.max()
    rows, columns = xp.nonzero(image >= SATURATION_FRACTION * saturation_level)
    bins = rows // SATURATION_BINNING, columns // SATURATION_BINNING
    # Half the level: where two blur circles overlap and only their sum saturates, no light is missing.
    bright_fraction = _compute_area_fraction(image >= saturation_level / 2)[bins]
    restored = xp.asarray(image, copy=True)
    restored[rows, columns] *= (max_saturated_fraction[bins] / bright_fraction).clip(min=1)
    return restored


def _compute_tail(power: Array, level_count: int) -> Array:
    """Spread `power` (y, x) with a kernel that falls as the fourth power of the distance."""
    binned_power = bin_padded(power, 2)
    tail = apply_box_blur(binned_power, 1)
    if level_count > 1:
        tail += _compute_tail(binned_power, level_count - 1) / 4  # the mean over 4 times the area gives another 1 / 4
    return upsample_linear(tail, 2, power.shape)


@np.errstate(over="ignore")
def compute_binned_weight(image: Array) -> Array:
    """Return the positive weight of a normalized `image` (y, x), at `WEIGHT_BINNING`."""
    power = apply_in_stripes(lambda rows: apply_band_pass(rows, BAND_PASS_SIGMA_PX) ** 2, image, BAND_PASS_HALO_PX)
    sharpness = bin_padded(power, WEIGHT_BINNING).clip(*SHARPNESS_RANGE)
    for _ in range(POWER_SMOOTHING_PASS_COUNT):
        sharpness = apply_box_blur(sharpness, 1)
    sharpness += TAIL_WEIGHT * _compute_tail(sharpness, TAIL_LEVEL_COUNT)
    sharpness *= sharpness
    return sharpness * sharpness


def compute_fusion_weight(image: Array, binning: int, shape: tuple[int, int]) -> Array:
    """Return the positive weight, with the source's `shape` (y, x), of a normalized `image` binned by `binning`."""
    return upsample_linear(compute_binned_weight(image), binning * WEIGHT_BINNING, shape)
