"""Immutable records of what a layer displays.

A layer has at most one, under `METADATA_KEY`. It is attached to the layer, not to the `ViewerState`, because napari
passes no viewer to readers and writers, and because it must follow the layer when that is duplicated. Records refer
to other layers by ID.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ...core.cloud import PointCloud
from ...core.geometry import Geometry
from ...core.settings import SelectionSettings
from ...core.stack import Stack
from ...core.views import ViewGrid

if TYPE_CHECKING:
    from ...workflows.reconstruct import ImageSource

METADATA_KEY = "fibercloud"
MAX_DISPLAYED_POINT_COUNT = 30_000  # napari reprocesses every point on each update; measured with software OpenGL


@dataclass(frozen=True, eq=False)
class LayerRecord:
    """Base class of the records."""

    def __deepcopy__(self, _: Any) -> Self:
        return self  # napari deep-copies layer metadata, and a record may refer to gigabytes

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> Self | None:
        """Return the record in a layer's `metadata` if it is of this class."""
        record = metadata.get(METADATA_KEY)
        return record if isinstance(record, cls) else None

    def to_metadata(self) -> dict[str, Any]:
        """Return the layer metadata that holds this record."""
        return {METADATA_KEY: self}


@dataclass(frozen=True, eq=False)
class InputRecord(LayerRecord):
    """An image layer that is an input. Only `recorded_geometry` is set if another plugin created the layer."""

    opened_input: Stack | ViewGrid | None = None
    input_paths: tuple[str, ...] = ()
    selection: SelectionSettings = field(default_factory=SelectionSettings)
    layer_data: Any = None  # compared by identity with `layer.data`, to detect that it was replaced
    # The layer's scale includes the refractive index correction; this excludes it, so that it is applied only once.
    recorded_geometry: Geometry | None = None


@dataclass(frozen=True, eq=False)
class CloudRecord(LayerRecord):
    """A points layer that displays a random sample of `cloud`."""

    cloud: PointCloud
    displayed_indices: np.ndarray  # into `cloud.candidates`, one per point of the unedited layer
    source_layer_id: str | None = None  # the z-stack layer whose calibration the cloud follows
    image_source: ImageSource | None = None
    point_count_cache: dict[int, int] = field(default_factory=dict, init=False)  # by hash of the edited layer data

    @classmethod
    def from_cloud(cls, cloud: PointCloud, max_point_count: int = MAX_DISPLAYED_POINT_COUNT) -> Self:
        """Sample at most `max_point_count` points, deterministically."""
        indices = np.flatnonzero(cloud.threshold_mask)
        if len(indices) > max_point_count:
            sample = np.random.default_rng(0).choice(len(indices), max_point_count, replace=False, shuffle=False)
            indices = indices[np.sort(sample)]
        return cls(cloud, indices)

    def with_cloud(self, cloud: PointCloud) -> Self:
        """Return a record of the same origin with a new sample of `cloud`."""
        return replace(self, cloud=cloud, displayed_indices=self.from_cloud(cloud).displayed_indices)


@dataclass(frozen=True, eq=False)
class PreviewRecord(LayerRecord):
    """The points layer of a running reconstruction, which must not be saved or measured."""


@dataclass(frozen=True, eq=False)
class DerivedRecord(LayerRecord):
    """A layer that is a result, and therefore is not offered as an input."""

    cloud_layer_id: str | None = None  # the cloud layer whose calibration this layer follows
    depth_map_cloud: PointCloud | None = None  # for a depth map, whose values depend on the calibration
