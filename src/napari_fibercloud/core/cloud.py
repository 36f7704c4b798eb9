"""`PointCloud`, and the column layout of its candidates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from .diagnostics import Diagnostic, DiagnosticsMixin
from .errors import FibercloudError
from .geometry import Geometry, ViewGeometry
from .micrograph import Micrograph
from .section_fits import create_section_fits
from .valid_area import ValidArea

# Columns of `PointCloud.candidates`. Center lines have the same position columns.
Z_COLUMN = 0
YX_COLUMNS = slice(1, 3)
ZYX_COLUMNS = slice(0, 3)
CONFIDENCE_COLUMN = 3
COLOR_COLUMNS = slice(4, None)

# One record of `PointCloud.attributes`. The field names are also the property names in PLY and VTU files.
ATTRIBUTE_DTYPE = np.dtype(
    [
        *((name, "<f4") for name in ("axis_dy", "axis_dx", "radius", "radius_error", "direction", "sectioned")),
        ("is_depth_bound", "?"),
        ("is_bond", "?"),
    ]
)


@dataclass(frozen=True, eq=False)
class PointCloud(DiagnosticsMixin):
    """Reconstructed points in 3D, with their confidence and calibration.

    The cloud's points are the candidates whose confidence is at least `threshold`; ``len(cloud)`` is their number, n.

    Attributes
    ----------
    candidates : ndarray, shape (m, 4) or (m, 7)
        All detections, also those below `threshold`. The columns are slice, row, column and confidence and, for an
        array of views, red, green and blue.
    geometry : Geometry or ViewGeometry
        The conversion from indices to lengths.
    extent : tuple of 3 int, or None
        The imaged volume in slices, rows and columns. None for a file that does not record it, such as a CSV.
    threshold : float
        The minimum confidence of a point, from 0 to 1.
    provenance : Mapping[str, Any]
        The source name, settings and model of the reconstruction.
    diagnostics : tuple of Diagnostic
        The corrections that were applied, and the limitations of the result. `notes` holds their messages.
    attributes : structured ndarray, shape (m,), or None
        What the model predicts of each candidate's fiber, in the stack's pixels. ``axis_dy`` and ``axis_dx`` lead
        from the point toward the fiber's axis; they are shorter than the ``radius`` where the side is uncertain or
        the point lies near the axis of a thin fiber. ``radius_error`` is the expected relative error. ``direction``
        is the fiber's angle in radians from +x toward +y, and ``sectioned`` the probability that the slices are
        optical or tomographic sections. ``is_depth_bound`` marks points in or beside the first or last slice, which
        may lie beyond it. ``is_bond`` marks the outline of a melted patch. A point added by hand has a radius of 0.
        None for a model without a point head, for other methods, and for a CSV file.
    valid_area : ValidArea or None
        The pixels of each slice in which the sample was observed; None if all were, and for a CSV file.
    section_fits : structured ndarray, shape (s,)
        Fiber widths and thicknesses that were fitted in the images at a sample of positions, so that the cloud can be
        measured without them. Empty where `attributes` is None.
    micrograph : Micrograph or None
        The all-in-focus image for reports. Only `measure` and the Reconstruct dock create it, and no file stores it.
    """

    candidates: np.ndarray = field(repr=False)
    geometry: Geometry | ViewGeometry = field(default_factory=Geometry)
    extent: tuple[int, int, int] | None = None
    threshold: float = 0.0
    provenance: Mapping[str, Any] = field(default_factory=dict)
    diagnostics: tuple[Diagnostic, ...] = ()
    attributes: np.ndarray | None = field(default=None, repr=False)
    valid_area: ValidArea | None = None
    section_fits: np.ndarray = field(default_factory=create_section_fits, repr=False)
    micrograph: Micrograph | None = None

    def __post_init__(self) -> None:
        if self.attributes is not None and len(self.attributes) != len(self.candidates):
            raise ValueError(f"attributes has {len(self.attributes)} records for {len(self.candidates)} candidates.")

    @property
    def threshold_mask(self) -> np.ndarray:
        """Boolean mask, shape (m,), of the candidates whose confidence is at least `threshold`."""
        return self.candidates[:, CONFIDENCE_COLUMN] >= np.float32(self.threshold)

    @property
    def zyx(self) -> np.ndarray:
        """The points as fractional (slice, row, column) indices, shape (n, 3).

        For a stack they index ``stack.to_array()``, with integers at the pixel centers. For an array of views, the
        first column indexes the refocused planes.
        """
        return self.candidates[self.threshold_mask, ZYX_COLUMNS]

    @property
    def xyz(self) -> np.ndarray:
        """The points as (x, y, z) coordinates in `geometry.units`, shape (n, 3)."""
        return self.geometry.to_xyz(self.zyx)

    @property
    def confidence(self) -> np.ndarray:
        """The confidence of each point, from 0 to 1, shape (n,)."""
        return self.candidates[self.threshold_mask, CONFIDENCE_COLUMN]

    @property
    def colors(self) -> np.ndarray | None:
        """The red, green and blue of each point as uint8, shape (n, 3); None if the cloud has no colors."""
        colors = self.candidates[:, COLOR_COLUMNS]
        return colors[self.threshold_mask].astype(np.uint8) if colors.shape[1] else None

    def __len__(self) -> int:
        return int(self.threshold_mask.sum())

    def select_candidates(self, index: np.ndarray | slice) -> Self:
        """Return a cloud of the candidates at `index`, a mask, indices or a slice, with their attributes."""
        attributes = None if self.attributes is None else self.attributes[index]
        return replace(self, candidates=self.candidates[index], attributes=attributes)

    def list_sorted_indices(self) -> np.ndarray:
        """Return the indices of the candidates that pass the threshold, in an order that only their values decide."""
        indices = np.flatnonzero(self.threshold_mask)
        # One integer key of slice and row sorts several times faster than `lexsort`, which only breaks the ties.
        keys = np.ascontiguousarray(self.candidates[indices, 1::-1], "<f4").view("<u8").ravel()
        order = np.argsort(keys)
        indices, keys = indices[order], keys[order]
        repeats = np.flatnonzero(keys[1:] == keys[:-1])
        tied = np.union1d(repeats, repeats + 1)
        indices[tied] = indices[tied][np.lexsort((*self.candidates[indices[tied]].T, keys[tied]))]
        return indices

    def with_threshold(self, threshold: float) -> Self:
        """Return a cloud with the same candidates and another `threshold`, from 0 to 1."""
        if not 0 <= threshold <= 1:
            raise FibercloudError(f"The threshold cannot be {threshold}: expected a confidence from 0 to 1.")
        return replace(self, threshold=float(threshold))

    def depth_map(self) -> np.ndarray:
        """Return the z of the first surface at each pixel, in ``geometry.units[2]``.

        Returns
        -------
        ndarray of float32, shape (rows, columns)
            The z of the point with the lowest slice index in each pixel; NaN where there is no point.
        """
        return self.rasterize_surface(self.xyz[:, 2])

    def rasterize_surface(self, values: np.ndarray) -> np.ndarray:
        """Return an image of per-point `values`, taken from the point with the lowest slice index in each pixel.

        Parameters
        ----------
        values : ndarray, shape (n, ...)
            One value or one row per point.

        Returns
        -------
        ndarray of float32, shape (rows, columns, ...)
            NaN where there is no point.
        """
        if self.extent is None:
            raise FibercloudError("This cloud does not record the size of its images, so it has no depth map.")
        binning, (_, height, width), zyx = self.geometry.footprint, self.extent, self.zyx
        image = np.full((height // binning, width // binning, *values.shape[1:]), np.nan, np.float32)
        z_order = np.argsort(zyx[:, Z_COLUMN], kind="stable")
        cell_yx = np.floor((zyx[z_order, YX_COLUMNS] + 0.5) / binning).astype(int)
        flat_indices = np.ravel_multi_index(tuple(cell_yx.T), image.shape[:2], "clip")
        flat_indices, first_occurrences = np.unique(flat_indices, return_index=True)
        image[np.unravel_index(flat_indices, image.shape[:2])] = values[z_order[first_occurrences]]
        return upsample_nearest(image, binning, (height, width))

    @classmethod
    def from_chunks(cls, chunks: Sequence[Self]) -> Self:
        """Concatenate the `chunks` of one reconstruction. The metadata is that of the last chunk."""
        records = [chunk.attributes for chunk in chunks if chunk.attributes is not None]
        candidates = np.concatenate([chunk.candidates for chunk in chunks])
        return replace(chunks[-1], candidates=candidates, attributes=np.concatenate(records) if records else None)


def upsample_nearest(image: np.ndarray, binning: int, output_shape: tuple[int, int]) -> np.ndarray:
    """Repeat each pixel of `image` (y, x, ...) `binning` times, and the last row and column up to `output_shape`."""
    rows, columns = (np.minimum(np.arange(output_shape[axis]) // binning, image.shape[axis] - 1) for axis in (0, 1))
    return image[rows][:, columns]
