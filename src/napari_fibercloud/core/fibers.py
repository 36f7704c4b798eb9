"""`Fibers`: traced center lines with radii, and bond patches."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .diagnostics import Diagnostic, DiagnosticsMixin
from .geometry import Geometry
from .micrograph import Micrograph
from .project import ProjectState
from .section_fits import create_section_fits
from .valid_area import ValidArea

# Columns of a center line, after `cloud.ZYX_COLUMNS`.
RADIUS_COLUMN, SUPPORT_COLUMN = 3, 4
LINE_COLUMN_COUNT = 5

MAX_UNTRACED_FRACTION = 0.3  # of the edge length; above it, a measurement gets a warning
# A line sample has two edges, and each is 1.5 times as long as the edge that an untraced point represents.
UNTRACED_POINTS_PER_SAMPLE = 3


class Bond(NamedTuple):
    """A thermally bonded patch.

    Attributes
    ----------
    outline : ndarray, shape (k, 2)
        The (row, column) vertices of a convex polygon, in order.
    depth : float
        Its fractional slice index.
    """

    outline: np.ndarray
    depth: float


@dataclass(frozen=True, eq=False)
class Fibers(DiagnosticsMixin):
    """The traced center lines of a web. ``len(fibers)`` is their number.

    Attributes
    ----------
    lines : Mapping[int, ndarray of shape (k, 5)]
        The samples of each center line, by fiber ID. The columns are slice, row, column, radius in pixels, and
        support: the mean confidence of the two edges, or 0 where a gap was bridged.
    geometry : Geometry
        The conversion from indices to lengths.
    extent : tuple of 3 int, or None
        The imaged volume in slices, rows and columns, if it is known.
    bonds : tuple of Bond
        The bonded patches, each with an `outline` of (row, column) vertices and a `depth` in slices.
    provenance : Mapping[str, Any]
        The source name, settings and model of the reconstruction.
    diagnostics : tuple of Diagnostic
        The diagnostics of the cloud that was traced. `notes` holds their messages.
    untraced : ndarray, shape (u, 3)
        A subsample of the edge points that belong to no fiber, as (slice, row, column).
    valid_area : ValidArea or None
        The pixels of each slice in which the sample was observed; None if all were. Measurements leave out the rest.
    section_fits : structured ndarray, shape (s,)
        The fitted cross-sections, to which the radii of `lines` have been scaled. Each has a position (``z``, ``y``,
        ``x``), a ``radius`` in pixels, and its relative ``random_error`` and ``systematic_error``.
    micrograph : Micrograph or None
        The all-in-focus image on which reports draw the fibers: 8-bit ``pixels``, binned by ``binning``. None if the
        fibers were measured without their images.
    project : ProjectState
        The location of the images and the edit history, which only a project file stores.
    """

    lines: Mapping[int, np.ndarray] = field(repr=False)
    geometry: Geometry = field(default_factory=Geometry)
    extent: tuple[int, int, int] | None = None
    bonds: tuple[Bond, ...] = ()
    provenance: Mapping[str, Any] = field(default_factory=dict)
    diagnostics: tuple[Diagnostic, ...] = ()
    untraced: np.ndarray = field(default_factory=lambda: np.empty((0, 3)), repr=False)
    valid_area: ValidArea | None = None
    section_fits: np.ndarray = field(default_factory=create_section_fits, repr=False)
    micrograph: Micrograph | None = None
    project: ProjectState = field(default_factory=ProjectState, repr=False)

    def __len__(self) -> int:
        return len(self.lines)

    def __deepcopy__(self, _: Any) -> "Fibers":
        return self  # immutable, and napari deep-copies layer metadata

    @property
    def is_single_image(self) -> bool:
        """Whether the fibers were traced in one 2D image, so that they have no depth."""
        return self.extent is not None and self.extent[0] == 1

    @property
    def untraced_fraction(self) -> float:
        """The approximate fraction of the detected edge length that belongs to no fiber, from 0 to 1."""
        observed_count = int((self.samples[:, SUPPORT_COLUMN] > 0).sum())
        return len(self.untraced) / max(len(self.untraced) + UNTRACED_POINTS_PER_SAMPLE * observed_count, 1)

    @cached_property
    def samples(self) -> np.ndarray:
        """All `lines` concatenated, shape (n, 5)."""
        return np.concatenate([np.empty((0, LINE_COLUMN_COUNT)), *self.lines.values()])

    @cached_property
    def sample_fiber_ids(self) -> np.ndarray:
        """The fiber ID of each row of `samples`, shape (n,)."""
        return np.repeat(np.array(list(self.lines), int), [len(line) for line in self.lines.values()])
