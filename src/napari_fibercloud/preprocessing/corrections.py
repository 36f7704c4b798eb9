"""Converts raw slices to working slices: inpainted, leveled, registered, binned, normalized and evenly spaced in z."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from ..core.diagnostics import Diagnostic, DiagnosticCode, create_diagnostic
from ..core.settings import ReconstructionSettings
from ..core.stack import Stack
from ..numerics.arrays import Array
from ..numerics.filters import bin_pixels
from ..numerics.streams import map_with_prefetch
from .flicker import compute_log_levels, estimate_gains
from .normalization import MAX_PIXEL_VALUE
from .registration.motion import IDENTITY_MOTION, undo_motion
from .registration.motion_estimation import MotionEstimator
from .stack_statistics import StackStatistics, to_gray
from .static_artifacts import inpaint_invalid_pixels
from .tiles import FINE_TILE_COUNT, MIN_SLICE_SIDE_PX, TileGrid

# Empirical values. benchmarks/accuracy.py measures their effect.
MIN_REPORTED_GAIN_VARIATION = 0.005
Z_POSITION_TOLERANCE_SLICES = 1e-6  # rounding error


class StackCorrector:
    """Estimates the flicker and motion of one stack in a first pass, and corrects its slices in a second."""

    def __init__(
        self, stack: Stack, statistics: StackStatistics, settings: ReconstructionSettings, device: str
    ) -> None:
        self.stack, self.statistics, self._settings, self._device = stack, statistics, settings, device
        self._static_artifacts = statistics.static_artifacts and statistics.static_artifacts.to_device(device)
        self.motions = [IDENTITY_MOTION] * stack.shape[0]  # from the first slice to each
        self.gains = [1.0] * stack.shape[0]
        self._has_non_finite_pixels = False

    def estimate_corrections(self, images: Iterable[np.ndarray]) -> Iterator[int]:
        """Run the first pass, yielding each slice index. All slices are read, to detect a single flash or jump."""
        stack, statistics, settings = self.stack, self.statistics, self._settings
        if (
            not (settings.align or settings.level)
            or min(stack.shape[1:]) < MIN_SLICE_SIDE_PX
            or stack.shape[0] < 2
            or not statistics.normalization.gain
        ):
            return
        grid, log_levels, spectra = TileGrid(stack.shape[1:], statistics.binning), [], []
        if statistics.static_artifacts:
            grid.exclude_area(statistics.static_artifacts.create_mask())

        def extract_features(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            tiles = grid.extract_tiles(self._inpaint_slice(pixels))
            tiles = (tiles - statistics.black_level) * statistics.normalization.gain
            return compute_log_levels(tiles[:FINE_TILE_COUNT]), grid.compute_spectra(tiles)

        for index, features in enumerate(map_with_prefetch(extract_features, images, thread_count=2, prefetch_count=2)):
            log_levels.append(features[0])
            spectra.append(features[1])
            yield index
        if settings.level:
            self.gains = estimate_gains(np.array(log_levels)).tolist()
        if settings.align:
            leveled_spectra = np.stack(spectra, axis=1)
            leveled_spectra *= np.array(self.gains, np.float32)[:, None]
            spectra.clear()
            estimator = MotionEstimator(grid, leveled_spectra, stack.z_positions, statistics.binning_zyx)
            self.motions = estimator.estimate_motions()

    def correct_slice(self, index: int, pixels: np.ndarray, reference_index: int = 0) -> Array:
        """Return slice `index` as gray (y, x) in source intensities, registered to slice `reference_index`."""
        image = self._inpaint_slice(pixels)
        if self.gains[index] != 1:
            image *= self.gains[index]
            image += self.statistics.black_level * (1 - self.gains[index])
        return undo_motion(image, self.motions[index].subtract_motion(self.motions[reference_index]))

    def _inpaint_slice(self, pixels: np.ndarray) -> Array:
        """Convert `pixels` to gray, and inpaint static artifacts, non-finite values and outliers."""
        image, normalization = to_gray(pixels, self._device), self.statistics.normalization
        max_deviation = normalization.outlier_distance if self._settings.clean else MAX_PIXEL_VALUE
        low, high = float(pixels.min()), float(pixels.max())  # on the host, to avoid a GPU synchronization
        if not normalization.center - max_deviation <= low <= high <= normalization.center + max_deviation:
            self._has_non_finite_pixels |= not math.isfinite(low + high)
            inpaint_invalid_pixels(image, ~(abs(image - normalization.center) <= max_deviation), normalization.center)
        return self._static_artifacts.remove_from(image) if self._static_artifacts else image

    def iter_working_slices(self, images: Iterable[np.ndarray]) -> Iterator[Array]:
        """Yield the corrected, binned and normalized slices (y, x), resampled to a uniform z step."""
        statistics, z_binning = self.statistics, self.statistics.z_binning
        corrected = (
            bin_pixels(self.correct_slice(index, pixels), statistics.binning) for index, pixels in enumerate(images)
        )
        resampled_slices = _resample_z(
            map(statistics.normalization.normalize_images, corrected),
            self.stack.z_positions,
            self.stack.uniform_slice_count,
        )
        for _ in range(self.stack.uniform_slice_count // z_binning):
            yield (
                next(resampled_slices)
                if z_binning == 1
                else sum(islice(resampled_slices, z_binning - 1), next(resampled_slices)) / z_binning
            )

    def to_stack_indices(self, zyx: np.ndarray) -> np.ndarray:
        """Map positions `zyx` (n, 3) from working voxels to stack voxels."""
        factors = np.array(self.statistics.binning_zyx, np.float32)
        return zyx * factors + (factors - 1) / 2

    def collect_diagnostics(self) -> tuple[Diagnostic, ...]:
        """Return one diagnostic per correction applied so far, and a warning if the z step is too coarse."""
        statistics, diagnostics = self.statistics, []

        def add_diagnostic(code: DiagnosticCode, **fields: float) -> None:
            diagnostics.append(create_diagnostic(code, **fields))

        if artifacts := statistics.static_artifacts:
            add_diagnostic(DiagnosticCode.STATIC_ARTIFACTS_REMOVED, pixel_count=len(artifacts.pixel_indices))
        if self._has_non_finite_pixels:
            add_diagnostic(DiagnosticCode.INVALID_PIXELS_INPAINTED)
        if (gain_variation := max(self.gains) / min(self.gains) - 1) > MIN_REPORTED_GAIN_VARIATION:
            add_diagnostic(DiagnosticCode.FLICKER_CORRECTED, gain_variation=gain_variation)
        if max_shift_px := max(motion.shift_px for motion in self.motions):
            add_diagnostic(DiagnosticCode.SLICES_ALIGNED, max_shift_px=max_shift_px)
        if scale_change := self.motions[-1].zoom - 1:
            add_diagnostic(DiagnosticCode.MAGNIFICATION_CORRECTED, scale_change=scale_change)
        if rotation := self.motions[-1].rotation:
            add_diagnostic(DiagnosticCode.ROTATION_CORRECTED, rotation_deg=math.degrees(rotation))
        if statistics.binning > 1:
            add_diagnostic(DiagnosticCode.PIXELS_BINNED, binning=statistics.binning)
        if statistics.z_binning > 1:
            add_diagnostic(DiagnosticCode.SLICES_BINNED, z_binning=statistics.z_binning)
        if statistics.is_z_step_coarse and not max_shift_px:
            add_diagnostic(DiagnosticCode.Z_STEP_TOO_COARSE)
        return tuple(diagnostics)


def _resample_z(images: Iterable[Array], positions: np.ndarray, output_count: int) -> Iterator[Array]:
    """Linearly interpolate `images`, located at `positions`, at z = 0, 1, ..., `output_count` - 1."""
    output_index, previous = 0, None
    for image, position in zip(images, positions, strict=True):
        while output_index <= position + Z_POSITION_TOLERANCE_SLICES or (
            position == positions[-1] and output_index < output_count
        ):
            if previous and output_index < position - Z_POSITION_TOLERANCE_SLICES:
                yield image + (previous[0] - image) * float((position - output_index) / (position - previous[1]))
            else:
                yield image
            output_index += 1
        previous = (image, position)
