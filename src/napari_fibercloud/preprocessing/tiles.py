"""The grid of tiles on which flicker and motion are estimated and validated."""

import math

import numpy as np

from ..numerics.arrays import Array, to_numpy
from ..numerics.filters import apply_gaussian_blur, bin_pixels

FINE_TILE_COUNT = 16  # 4 x 4, followed by 2 x 2 coarse tiles with twice the binning, which resolve blurred slices
TILE_SIDE_FRACTION = 0.31  # of the slice side, so that adjacent fine tiles share only their tapered borders
MAX_TILE_SIDE_PX, MAX_TILE_BINNING = 56, 4  # limit time and memory; the binning is relative to working pixels
MIN_SLICE_SIDE_PX = 48  # smaller slices give no usable estimate
HIGH_PASS_SIGMA_PX = 1.2  # prevents spectral leakage from low frequencies
EXCLUSION_SIGMA_PX = 2  # the width of the taper around an excluded area
RING_FREQUENCIES = np.geomspace(0.03, 0.3, 6)  # ring boundaries, in cycles per tile pixel
SECTOR_COUNT = 4  # of each ring; fibers of different directions fall into different sectors


class TileGrid:
    """Cuts slices of `shape` (y, x), whose working pixels are `binning` pixels wide, into binned tiles."""

    def __init__(self, shape: tuple[int, int], binning: int) -> None:
        covering_binning = max(round(TILE_SIDE_FRACTION * math.sqrt(math.prod(shape)) / MAX_TILE_SIDE_PX + 0.2), 1)
        self.binning = min(covering_binning, MAX_TILE_BINNING * binning, min(shape) // MIN_SLICE_SIDE_PX)
        self.tile_shape = (
            np.minimum(TILE_SIDE_FRACTION * np.array(shape) // self.binning, MAX_TILE_SIDE_PX).astype(int) // 4 * 4
        )
        self._corners, centers = [], []
        for scale, count in ((1, 4), (2, 2)):
            free_px = np.array(shape) // (scale * self.binning) - self.tile_shape
            inset = np.maximum((free_px + self.tile_shape) // count - self.tile_shape, 0) // 2
            corners = inset + np.array(list(np.ndindex(count, count))) * (free_px - 2 * inset) // (count - 1)
            self._corners.append(corners)
            centers.append((corners + self.tile_shape / 2) * scale * self.binning - np.array(shape) / 2)
        self.centers = np.concatenate(centers)  # (tile, 2), relative to the center of the slice
        self.scales = np.where(np.arange(len(self.centers)) < FINE_TILE_COUNT, 1, 2)  # (tile,), relative binning
        self._window = np.outer(*map(_create_tukey_window, self.tile_shape))

        frequencies = np.stack(
            np.meshgrid(np.fft.fftfreq(self.tile_shape[0]), np.fft.rfftfreq(self.tile_shape[1]), indexing="ij"), axis=-1
        ).reshape(-1, 2)
        ring_indices = np.digitize(np.hypot(*frequencies.T), RING_FREQUENCIES) - 1
        ring_indices[(frequencies[:, 1] == 0) & (frequencies[:, 0] < 0)] = -1  # complex conjugates of other entries
        sector_indices = np.rint(np.arctan2(*frequencies.T) / np.pi * SECTOR_COUNT).astype(int) % SECTOR_COUNT
        band_indices = ring_indices * SECTOR_COUNT + sector_indices
        selected = np.flatnonzero((ring_indices >= 0) & (ring_indices < len(RING_FREQUENCIES) - 1))
        self._spectrum_indices = selected[np.argsort(band_indices[selected], kind="stable")]
        # A band is one sector of one ring, and a contiguous range of the spectrum.
        bands, starts, sizes = np.unique(band_indices[self._spectrum_indices], return_index=True, return_counts=True)
        self.bands = [slice(start, start + size) for start, size in zip(starts, sizes, strict=True)]
        is_in_sector = bands % SECTOR_COUNT == np.arange(SECTOR_COUNT)[:, None]
        widths = np.add.reduceat(1 / np.hypot(*frequencies[self._spectrum_indices].T), starts)
        # (sector, band). A fit needs the resolution of the outer rings. A test needs the inner ones, where thick fibers
        # have most signal.
        self.fit_weights, self.test_weights = (is_in_sector * size / size.sum() for size in (sizes, widths))
        # (frequency, 2), in radians per slice pixel of a fine tile
        self.wavenumbers = (2 * np.pi / self.binning * frequencies[self._spectrum_indices]).astype(np.float32)

    def extract_tiles(self, image: Array) -> np.ndarray:
        """Return the binned tiles (tile, y, x) of `image` (y, x)."""
        fine_image, (height, width) = to_numpy(bin_pixels(image, self.binning)), self.tile_shape
        levels = zip((fine_image, bin_pixels(fine_image, 2)), self._corners, strict=True)
        return np.stack([level[y : y + height, x : x + width] for level, corners in levels for y, x in corners])

    def exclude_area(self, mask: np.ndarray) -> None:
        """Taper the tiles' windows to zero over `mask` (y, x), whose static inpainting error would bias the motion."""
        coverage = apply_gaussian_blur(self.extract_tiles(mask.astype(np.float32)), EXCLUSION_SIGMA_PX)
        self._window = self._window * (1 - 2 * coverage).clip(min=0) ** 2

    def compute_spectra(self, tiles: np.ndarray) -> np.ndarray:
        """Return the high-passed spectra (tile, frequency) of `tiles`, at `wavenumbers`."""
        spectra = np.fft.rfft2((tiles - apply_gaussian_blur(tiles, HIGH_PASS_SIGMA_PX)) * self._window, norm="ortho")
        return spectra.reshape(len(tiles), -1)[:, self._spectrum_indices]

    def find_correlation_peaks(self, cross_spectra: np.ndarray) -> np.ndarray:
        """Return the shifts (n, 2) in slice pixels at the correlation peaks of `cross_spectra` (n, frequency)."""
        shape, indices = self.tile_shape, np.arange(len(cross_spectra))
        padded = np.zeros((len(indices), shape[0], shape[1] // 2 + 1), np.complex64)
        padded.reshape(len(indices), -1)[:, self._spectrum_indices] = cross_spectra
        padded[..., 0] *= 2
        correlation = np.fft.irfft2(padded, tuple(shape))
        peaks = np.stack(np.unravel_index(correlation.reshape(len(indices), -1).argmax(axis=1), shape), axis=1)
        before, peak, after = (
            correlation[
                indices[:, None], *((peaks[:, None] + offset * np.eye(2, dtype=int)) % shape).transpose(2, 0, 1)
            ]
            for offset in (-1, 0, 1)
        )
        fraction = (after - before) / (2 * (2 * peak - before - after) + 1e-20)  # the vertex of a parabola
        return ((peaks + shape // 2) % shape - shape // 2 + fraction) * self.binning


def _create_tukey_window(size: int) -> np.ndarray:
    border_distance = np.minimum(np.arange(size), np.arange(size)[::-1]) + 0.5
    return (np.sin(np.minimum(4 * border_distance / size, 1) * np.pi / 2) ** 2).astype(np.float32)
