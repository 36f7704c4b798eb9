"""Fuses the slices that inference reads into a `Micrograph`, without another pass over the stack."""

from collections.abc import Iterable, Iterator

from ..core.micrograph import Micrograph, compute_display_binning, create_micrograph
from ..numerics.arrays import Array, to_numpy
from ..numerics.filters import bin_pixels, upsample_linear
from .fusion_weights import WEIGHT_BINNING, bin_padded, compute_binned_weight

SHARPNESS_BINNING = 2  # a quarter of the cost of `compute_fusion_weight`, with a less sharp result
SLICE_STRIDE = 2  # an edge that can be reconstructed is nearly sharp in two successive slices


class MicrographFuser:
    """Accumulates the sharpness-weighted mean of working slices, which are binned by `binning`."""

    def __init__(self, binning: int) -> None:
        self._binning, self._display_binning = binning, 0
        self._weighted_sum: Array = 0
        self._weight_sum: Array = 0

    def iter_fused_slices(self, working_slices: Iterable[Array]) -> Iterator[Array]:
        """Yield `working_slices` (y, x) unchanged, and add them to the mean."""
        for index, working_slice in enumerate(working_slices):
            if index % SLICE_STRIDE == 0:
                self._add_slice(working_slice)
            yield working_slice

    def _add_slice(self, working_slice: Array) -> None:
        self._display_binning = compute_display_binning(tuple(working_slice.shape))
        image = bin_pixels(working_slice, self._display_binning)
        weight = compute_binned_weight(bin_padded(image, SHARPNESS_BINNING))
        self._weight_sum += weight
        weighted_image = upsample_linear(weight, SHARPNESS_BINNING * WEIGHT_BINNING, image.shape)
        weighted_image *= image
        self._weighted_sum += weighted_image

    def to_micrograph(self) -> Micrograph | None:
        """Return the mean, or None if no slice was read."""
        if not self._display_binning:
            return None
        weight_sum = upsample_linear(self._weight_sum, SHARPNESS_BINNING * WEIGHT_BINNING, self._weighted_sum.shape)
        return create_micrograph(to_numpy(self._weighted_sum / weight_sum), self._binning * self._display_binning)
