"""`Stack`: a z-stack whose slices are read on demand."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from .diagnostics import Diagnostic, DiagnosticCode, DiagnosticsMixin, create_diagnostic
from .errors import FibercloudError, SingleImageError
from .geometry import Geometry
from .project import ImageReference
from .settings import CalibrationSettings
from .valid_area import ValidArea

# The documented input limits.
MAX_SLICE_COUNT = 100_000
MAX_PIXELS_PER_IMAGE = 120_000_000
# Outside this range of z step / pixel size, one of the two is probably in the wrong unit.
MIN_PLAUSIBLE_Z_STEP_PX, MAX_PLAUSIBLE_Z_STEP_PX = 0.1, 500


def validate_intensity_dtype(dtype: np.dtype, source_name: str) -> None:
    """Raise `FibercloudError` unless `dtype` is a boolean, integer or real type."""
    if dtype.kind not in "buif":
        raise FibercloudError(f"{source_name} holds {dtype} values, which are not intensities.")


def is_calibration_plausible(geometry: Geometry, binning_zyx: Sequence[int] = (1, 1, 1)) -> bool:
    """Return whether voxels of `binning_zyx` have a plausible z step for their pixel size, or lack either length."""
    z_step, _, pixel_size = geometry.spacing
    if not z_step or not pixel_size:
        return True
    z_step_px = z_step * binning_zyx[0] / (pixel_size * binning_zyx[2])
    return MIN_PLAUSIBLE_Z_STEP_PX <= z_step_px <= MAX_PLAUSIBLE_Z_STEP_PX


def update_calibration_diagnostics(diagnostics: tuple[Diagnostic, ...], geometry: Geometry) -> tuple[Diagnostic, ...]:
    """Return `diagnostics` with a CALIBRATION_IMPLAUSIBLE entry if and only if `geometry` is implausible."""
    code, (z_step, _, pixel_size) = DiagnosticCode.CALIBRATION_IMPLAUSIBLE, geometry.spacing
    diagnostics = tuple(diagnostic for diagnostic in diagnostics if diagnostic.code != code)
    if not z_step or not pixel_size or is_calibration_plausible(geometry):
        return diagnostics
    return (*diagnostics, create_diagnostic(code, pixel_size_um=pixel_size, z_step_um=z_step))


def replace_geometry[T](value: T, geometry: Geometry) -> T:
    """Return a stack, a cloud or fibers with `geometry`, and with the diagnostics that apply to it."""
    source: Any = value
    return replace(source, geometry=geometry, diagnostics=update_calibration_diagnostics(source.diagnostics, geometry))


@dataclass(frozen=True)
class Stack(DiagnosticsMixin):
    """A lazily read z-stack: one channel of one time point and stage position.

    Attributes
    ----------
    name : str
        The source name, used in messages and provenance.
    shape : tuple of 3 int
        The number of stored slices, and their rows and columns.
    dtype : numpy.dtype
        The pixel type.
    image : callable
        ``image(index)`` reads one stored slice, with shape (rows, columns), or (rows, columns, 3) if `color`.
    geometry : Geometry
        The pixel size and z step.
    color : bool
        Whether the slices are RGB.
    uneven : tuple of float, or None
        Each stored slice's position in z steps, if those are not 0, 1, 2...; see `z_positions`.
    choices : Mapping[str, tuple of 2 int]
        The (selected index, count) of each of ``"channel"``, ``"time"`` and ``"position"`` that has several.
    diagnostics : tuple of Diagnostic
        What the reader assumed or excluded. `notes` holds their messages.
    valid_area : ValidArea or None
        Set by the acquisition checks: the pixels of each stored slice that show the sample. None means all.
    has_file_per_slice : bool
        Whether the slices are separate image files, which may then be unrelated fields.
    reference : ImageReference or None
        The `paths` and the `selection` that the stack was read from, if it came from files.
    """

    name: str
    shape: tuple[int, int, int]
    dtype: np.dtype
    image: Callable[[int], np.ndarray] = field(repr=False)
    geometry: Geometry = field(default_factory=Geometry)
    color: bool = False
    uneven: tuple[float, ...] | None = None
    choices: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    diagnostics: tuple[Diagnostic, ...] = ()
    valid_area: ValidArea | None = None
    has_file_per_slice: bool = False
    reference: ImageReference | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        slice_count, height, width = self.shape
        if not slice_count:
            raise FibercloudError(f"{self.name} has no slices.")
        if self.uniform_slice_count > MAX_SLICE_COUNT or not 0 < height * width <= MAX_PIXELS_PER_IMAGE:
            raise FibercloudError(
                f"{self.name} declares {self.uniform_slice_count:,} slices of {height:,} x {width:,} pixels; "
                f"the limits are {MAX_SLICE_COUNT:,} slices of {MAX_PIXELS_PER_IMAGE // 10**6} megapixels."
            )
        validate_intensity_dtype(self.dtype, self.name)

    @classmethod
    def from_array(cls, array: Any, name: str = "The array") -> Self:
        """Wrap a NumPy, dask or zarr array as an uncalibrated stack, without copying it.

        Parameters
        ----------
        array : array_like
            Of shape (z, y, x), or with 3 or 4 color components as (z, y, x, color) or (z, color, y, x).
        name : str
            The source name.
        """
        shape = tuple(array.shape)
        is_planar = len(shape) == 4 and shape[1] in (3, 4) and shape[3] > 4
        is_color = is_planar or (len(shape) == 4 and shape[3] in (3, 4))
        is_single_slice = (len(shape) == 3 or is_color) and shape[0] == 1
        if len(shape) == 2 or (len(shape) == 3 and shape[2] in (3, 4)) or is_single_slice:
            raise SingleImageError.from_name(name)
        if len(shape) != 3 and not is_color:
            raise FibercloudError(f"{name} has shape {shape}; expected (z, y, x) or (z, y, x, color).")

        def read_slice(slice_index: int) -> np.ndarray:
            pixels = np.asarray(array[slice_index])
            return (np.moveaxis(pixels, 0, -1) if is_planar else pixels)[..., : 3 if is_color else None]

        height, width = shape[2:] if is_planar else shape[1:3]
        return cls(name, (shape[0], height, width), np.dtype(array.dtype), read_slice, color=is_color)

    @property
    def z_positions(self) -> np.ndarray:
        """The position of each stored slice in z steps from the first, shape (``shape[0]``,)."""
        return np.array(self.uneven) if self.uneven else np.arange(self.shape[0], dtype=float)

    @property
    def uniform_slice_count(self) -> int:
        """The number of evenly spaced slices that the stored ones span; ``shape[0]`` unless `uneven` is set."""
        return round(self.uneven[-1]) + 1 if self.uneven else self.shape[0]

    @property
    def extent(self) -> tuple[int, int, int]:
        """The imaged volume in evenly spaced slices, rows and columns."""
        return self.uniform_slice_count, self.shape[1], self.shape[2]

    def validate_z_axis(self) -> None:
        """Raise `FibercloudError` if the stack is a single image."""
        if self.shape[0] == 1:
            raise SingleImageError.from_name(self.name)

    def validate_slice_index(self, slice_index: int) -> None:
        """Raise `FibercloudError` unless 0 <= `slice_index` < ``shape[0]``."""
        if not 0 <= slice_index < self.shape[0]:
            raise FibercloudError(f"{self.name} has no slice {slice_index}: expected 0 to {self.shape[0] - 1}.")

    def find_nearest_index(self, z_position: float) -> int:
        """Return the index of the stored slice that is nearest to `z_position`, in z steps."""
        return int(np.abs(self.z_positions - z_position).argmin())

    def read_nearest_slice(self, slice_index: int) -> np.ndarray:
        """Read the stored slice that is nearest to the evenly spaced slice `slice_index`."""
        return self.image(self.find_nearest_index(slice_index))

    def to_array(self) -> np.ndarray:
        """Read the whole stack into memory.

        Returns
        -------
        ndarray of `dtype`, shape `extent`, with a trailing axis of 3 if `color`
            The evenly spaced slices as (z, y, x), in native byte order. Where slices are missing or unevenly spaced,
            the nearest stored one is used, so that `PointCloud.zyx` indexes this array.
        """
        pixels = np.empty((*self.extent, 3) if self.color else self.extent, self.dtype.newbyteorder("="))
        for slice_index in range(self.uniform_slice_count):
            pixels[slice_index] = self.read_nearest_slice(slice_index)
        return pixels

    def with_calibration(self, calibration: CalibrationSettings) -> Self:
        """Return a stack in which the values of `calibration` override the file's metadata."""
        pixel_size, z_step = calibration.pixel_size, calibration.z_step or self.geometry.z_step
        if calibration.refractive_index_ratio != 1 and not z_step:
            raise FibercloudError(f"The refractive index corrects the z step, and {self.name} has none; give one.")
        geometry = Geometry(
            z_step and z_step * calibration.refractive_index_ratio,
            (pixel_size, pixel_size) if pixel_size else self.geometry.pixel_size,
            self.geometry.flipped != calibration.flip_z,
        )
        stack = replace_geometry(self, geometry)
        if not calibration.flip_z:
            return stack
        last_index = self.shape[0] - 1
        uneven = self.uneven and tuple(self.uneven[-1] - position for position in reversed(self.uneven))
        return replace(stack, uneven=uneven, image=lambda index: self.image(last_index - index))

    def format_description(self) -> str:
        """Return one line with the name, shape, type, calibration and selected indices."""
        selection = "".join(f", {axis} {index} (0 to {count - 1})" for axis, (index, count) in self.choices.items())
        shape = " x ".join(map(str, self.shape))
        return f"{self.name}: {shape}, {self.dtype.name}{' RGB' * self.color}, {self.geometry}{selection}"
