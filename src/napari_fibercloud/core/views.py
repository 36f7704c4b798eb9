"""`ViewGrid`: an array of views whose pixels are read on demand."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from .diagnostics import Diagnostic, DiagnosticsMixin
from .errors import FibercloudError
from .settings import RigSettings
from .stack import MAX_PIXELS_PER_IMAGE, validate_intensity_dtype

# Input limits.
MAX_VIEW_COUNT = 2_500
MIN_VIEW_SIDE_PX = 16


@dataclass(frozen=True, eq=False)
class LensLattice:
    """The lens centers of a single-image mosaic, in its pixels.

    Attributes
    ----------
    origin_yx : ndarray, shape (2,)
        The center of the first lens.
    basis_yx : ndarray, shape (2, 2)
        The (y, x) offsets to the next row of lenses and to the next column.
    lens_counts : tuple of 2 int
        The number of rows and columns of lenses.
    hexagonal_yx : ndarray, shape (3, 2), or None
        For a hexagonal array: the center of one lens, and the offsets to two neighbors 60° apart. The other
        attributes then describe a square lattice of the same pitch, onto which the views are resampled.
    """

    origin_yx: np.ndarray
    basis_yx: np.ndarray
    lens_counts: tuple[int, int]
    hexagonal_yx: np.ndarray | None = None

    @property
    def pitch_px(self) -> np.ndarray:
        """The distances between rows and between columns of lenses, shape (2,)."""
        return np.linalg.norm(self.basis_yx, axis=1)

    @property
    def rotation_deg(self) -> float:
        """The clockwise rotation of the lens rows."""
        return float(np.degrees(np.arctan2(*self.basis_yx[1])))

    def to_pixels(self, lens_indices: np.ndarray) -> np.ndarray:
        """Convert fractional (row, column) `lens_indices`, shape (..., 2), to (y, x) pixel coordinates."""
        return self.origin_yx + lens_indices @ self.basis_yx

    def compute_centers(self) -> np.ndarray:
        """Return the (y, x) lens centers, shape (rows, columns, 2). A hexagonal array's rhombus exceeds the image."""
        if self.hexagonal_yx is None:
            return self.to_pixels(np.moveaxis(np.indices(self.lens_counts), 0, -1))
        center, basis = self.hexagonal_yx[0], self.hexagonal_yx[1:]
        corners = self.to_pixels(np.argwhere(np.ones((2, 2))) * np.add(self.lens_counts, 1) - 1)
        indices = np.rint((corners - center) @ np.linalg.inv(basis)).astype(int)
        first, last = indices.min(axis=0), indices.max(axis=0)
        return center + (first + np.moveaxis(np.indices(last - first + 1), 0, -1)) @ basis

    def compute_borders(self) -> np.ndarray:
        """Return the (y, x) endpoints of the lines between the lenses, shape (line count, 2, 2)."""
        if self.hexagonal_yx is not None:
            centers = self.compute_centers().reshape(-1, 2)
            centers = centers[((centers > 0) & (centers < self.to_pixels(np.array(self.lens_counts)))).all(axis=1)]
            vertices = np.array([(2, -1), (1, 1), (-1, 2), (-2, 1)]) @ self.hexagonal_yx[1:] / 3
            return (centers[:, None, None] + np.stack([vertices[:-1], vertices[1:]], axis=1)).reshape(-1, 2, 2)
        row_count, column_count = self.lens_counts
        horizontal = [[(row, 0), (row, column_count)] for row in range(row_count + 1)]
        vertical = [[(0, column), (row_count, column)] for column in range(column_count + 1)]
        return self.to_pixels(np.array(horizontal + vertical) - 0.5)

    def __str__(self) -> str:
        pitch = " x ".join(dict.fromkeys(f"{pitch:.2f}" for pitch in self.pitch_px))
        if self.hexagonal_yx is not None:
            return f"a hexagonal array of lenses of {pitch} px"
        return f"{self.lens_counts[0]} x {self.lens_counts[1]} lenses of {pitch} px, turned by {self.rotation_deg:.2f}°"


@dataclass(frozen=True)
class DirectionSampling:
    """The sampling of sub-aperture views, each of which takes one ray direction from all lenses of a mosaic."""

    step_px: float  # mosaic pixels between adjacent directions
    pixels_per_lens: int  # pixels of a view per lens


@dataclass(frozen=True, eq=False)
class ViewGrid(DiagnosticsMixin):
    """The lazily read views of a moved camera, a camera array or a lens array, as `read_views` returns them.

    Attributes
    ----------
    name : str
        The source name, used in messages and provenance.
    shape : tuple of 3 int
        The number of views, n, and their rows and columns.
    dtype : numpy.dtype
        The pixel type.
    image : callable
        ``image(index)`` reads one view, with shape (rows, columns), or (rows, columns, 3) if `color`.
    color : bool
        Whether the views are RGB.
    grid_indices : ndarray of int, shape (n, 2) or (n,)
        The (row, column) of each view on the grid, or its sequence number if `in_sequence`.
    rig : RigSettings
        The layout and optics that were specified.
    in_sequence : bool
        Whether the views are only numbered, so that the grid shape and the scan order are still to be estimated.
    lattice : LensLattice or None
        The lens centers, if the source is a single-image mosaic.
    mosaic : ndarray or None
        That image, with shape (rows, columns) or (rows, columns, 3).
    directions : DirectionSampling or None
        Set if the views are sub-aperture views, because a single lens covers too little of the scene.
    diagnostics : tuple of Diagnostic
        What the reader excluded. `notes` holds their messages.
    """

    name: str
    shape: tuple[int, int, int]
    dtype: np.dtype
    image: Callable[[int], np.ndarray] = field(repr=False)
    color: bool
    grid_indices: np.ndarray = field(repr=False)
    rig: RigSettings
    in_sequence: bool = False
    lattice: LensLattice | None = None
    mosaic: np.ndarray | None = field(default=None, repr=False)
    directions: DirectionSampling | None = None
    diagnostics: tuple[Diagnostic, ...] = ()

    def __post_init__(self) -> None:
        view_count, height, width = self.shape
        is_valid_size = min(height, width) >= MIN_VIEW_SIDE_PX and height * width <= MAX_PIXELS_PER_IMAGE
        if not (2 <= view_count <= MAX_VIEW_COUNT and is_valid_size):
            raise FibercloudError(
                f"{self.name} has {view_count:,} views of {height:,} x {width:,} pixels; expected 2 to "
                f"{MAX_VIEW_COUNT:,} views of {MIN_VIEW_SIDE_PX} x {MIN_VIEW_SIDE_PX} pixels to "
                f"{MAX_PIXELS_PER_IMAGE // 10**6} megapixels."
            )
        validate_intensity_dtype(self.dtype, self.name)
        if self.rig.lens_pixels and not self.lattice:
            raise FibercloudError(f"The lens pitch in pixels is for a one-image mosaic, and {self.name} is not one.")
        if self.rig.grid and not self.lattice:
            self._validate_view_count(*self.rig.grid_shape)

    def _validate_view_count(self, row_count: int, column_count: int) -> None:
        span, expected_count = self.grid_indices.max(axis=0) + 1, row_count * column_count
        if self.in_sequence and span != expected_count:
            actual = f"{self.shape[0]} views" + f", numbered over {span}" * bool(span != self.shape[0])
        elif not self.in_sequence and sorted(span) != sorted((row_count, column_count)):
            actual = f"{self.shape[0]} views on a grid of {span[0]} x {span[1]}"
        else:
            return
        raise FibercloudError(
            f"{self.name} has {actual}, and a grid of {row_count} x {column_count} needs {expected_count}."
        )

    def format_description(self) -> str:
        """Return one line with the name, the views or lenses, and the type."""
        views = "{} views of {} x {}".format(*self.shape)
        return f"{self.name}: {self.lattice or views}, {self.dtype.name}{' RGB' * self.color}"
