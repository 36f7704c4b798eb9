"""The points layer that grows while a reconstruction runs."""

import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from qtpy.QtCore import QTimer

from ...core.cloud import PointCloud
from ...core.diagnostics import DiagnosticCode, create_diagnostic
from ..state.records import CloudRecord, PreviewRecord
from .clouds import create_cloud_layer, redraw_cloud_layer

PREVIEW_POINT_COUNT = 4_000  # napari reprocesses every point on each update
MAX_POOL_POINT_COUNT = 20 * PREVIEW_POINT_COUNT  # the preview is sampled from this decimated pool
REDRAW_INTERVAL_S = 0.45
# Creating a layer and compiling its shaders each block the main thread noticeably, so this separates them.
SHOW_DELAY_MS = 40


class CloudPreview:
    """Collects point chunks, and displays a fixed-length sample that is overwritten in place."""

    def __init__(self, viewer: Any, name: str, transform: dict[str, Any]) -> None:
        self._viewer, self._name, self.transform = viewer, name, transform
        self._chunks: list[PointCloud] = []
        self._pool, self._pool_stride = np.empty((0, 0), np.float32), 1
        self._redraw_time = 0.0
        self.layer: Any = None
        self.has_points = False  # until then, `layer` is an invisible placeholder
        self.is_nearly_done = False  # suspends redrawing, so that the final redraw does not directly follow one
        self.threshold: float | None = None  # overrides the cloud's, once the user has moved the slider

    def add_chunk(self, chunk: PointCloud) -> None:
        """Collect new points, and redraw at most once per `REDRAW_INTERVAL_S`."""
        self._chunks.append(chunk)
        column_count = chunk.candidates.shape[1]
        self._pool = np.concatenate([self._pool.reshape(-1, column_count), chunk.candidates[:: self._pool_stride]])
        if len(self._pool) > MAX_POOL_POINT_COUNT:
            self._pool, self._pool_stride = self._pool[::2], 2 * self._pool_stride
        if time.monotonic() - self._redraw_time < REDRAW_INTERVAL_S or (self.is_nearly_done and self.has_points):
            return
        sample = CloudRecord.from_cloud(
            self.apply_threshold(replace(chunk, candidates=self._pool, attributes=None)), PREVIEW_POINT_COUNT
        )
        if len(sample.displayed_indices):  # padded with repeated points, because NaN breaks the layer's extent
            self._draw_record(CloudRecord(sample.cloud, np.resize(sample.displayed_indices, PREVIEW_POINT_COUNT)))
            self._redraw_time = time.monotonic()
        elif self.layer is None and chunk.extent:  # create the layer early, while the job still leaves a core idle
            origin = replace(chunk, candidates=np.zeros((1, column_count), np.float32), attributes=None)
            self._add_layer(CloudRecord(origin, np.zeros(PREVIEW_POINT_COUNT, int)))
        if self.layer is not None:
            self.layer.metadata.update(PreviewRecord().to_metadata())
            self.layer.editable = False

    def apply_threshold(self, cloud: PointCloud) -> PointCloud:
        """Return `cloud` with the user's threshold, if there is one."""
        return cloud if self.threshold is None else cloud.with_threshold(self.threshold)

    @property
    def is_removed(self) -> bool:
        """Whether the user has removed the layer."""
        return self.layer is not None and self.layer not in self._viewer.layers

    def stop_early(self) -> PointCloud | None:
        """Return the collected points, flagged as incomplete. If there are none, remove the placeholder layer."""
        if self.layer is None or self.is_removed:
            return None
        if not self.has_points:
            self._viewer.layers.remove(self.layer)
            return None
        self.layer.name += " (incomplete)"
        return replace(
            PointCloud.from_chunks(self._chunks),
            diagnostics=(create_diagnostic(DiagnosticCode.RECONSTRUCTION_CANCELLED),),
        )

    def show_final_record(self, record: CloudRecord) -> None:
        """Turn the preview into an editable cloud layer."""
        self._draw_record(record)
        self.layer.editable = True

    def _add_layer(self, record: CloudRecord) -> None:
        data, layer_options, _ = create_cloud_layer(record, self._name)
        self.layer = self._viewer.add_points(data, **layer_options | self.transform, visible=False, shown=False)
        QTimer.singleShot(SHOW_DELAY_MS, partial(setattr, self.layer, "visible", True))

    def _draw_record(self, record: CloudRecord) -> None:
        if self.layer is None:
            self._add_layer(record)
        redraw_cloud_layer(self.layer, record)
        if not self.has_points:
            self.layer.shown, self.has_points = True, True
