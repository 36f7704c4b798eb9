"""The value types of an annotation dataset."""

from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from .geometry import Geometry

NEIGHBOR_SLICE_COUNT = 6  # slices stored on each side of the annotated slice


class DatasetItem(BaseModel):
    """One slice to annotate. It is immutable once stored."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    name: str  # hash of the slice's pixels
    source_name: str
    stack_hash: str  # items with the same hash are always in the same training, validation or test split
    slice_index: int
    shape: tuple[int, int]
    geometry: Geometry
    center: float  # `center` and `gain` are the stack's intensity normalization
    gain: float
    binning_zyx: tuple[int, int, int]
    added_at: str
    region: tuple[int, int, int, int] | None = None  # top, left, bottom, right of the suggested region

    def __str__(self) -> str:
        return f"{self.source_name}, slice {self.slice_index}"


class AnnotationMetadata(BaseModel):
    """The observer, status and save time of an annotation."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    observer: str
    status: Literal["open", "done", "skipped"] = "open"
    saved_at: str = ""
    from_proposal: bool = False  # this flag and the next bias inter-observer agreement
    saw_others: bool = False

    def with_timestamp(self, timestamp: str) -> Self:
        """Return a copy whose save time is the ISO 8601 `timestamp`."""
        return type(self)(
            observer=self.observer,
            status=self.status,
            saved_at=timestamp,
            from_proposal=self.from_proposal,
            saw_others=self.saw_others,
        )


@dataclass(frozen=True, eq=False)
class Annotation:
    """One observer's boolean masks (y, x) for one item. Outside `reviewed`, a pixel's class is unknown."""

    metadata: AnnotationMetadata
    edges: np.ndarray = field(repr=False)
    reviewed: np.ndarray = field(repr=False)

    @classmethod
    def create_empty(cls, observer: str, shape: tuple[int, int]) -> Self:
        """Return an annotation of `shape` (height, width) with no edges and no reviewed pixels."""
        return cls(AnnotationMetadata(observer=observer), np.zeros(shape, bool), np.zeros(shape, bool))

    def has_same_masks(self, other: "Annotation") -> bool:
        """Return whether `edges` and `reviewed` equal those of `other`."""
        return np.array_equal(self.edges, other.edges) and np.array_equal(self.reviewed, other.reviewed)

    def has_same_content(self, other: "Annotation") -> bool:
        """Return whether `other` is equal in everything except its save time."""
        return self.has_same_masks(other) and self.metadata.with_timestamp(other.metadata.saved_at) == other.metadata
