"""One observer's annotation of one dataset item, while it is being edited."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core.annotations import NEIGHBOR_SLICE_COUNT, Annotation, DatasetItem

if TYPE_CHECKING:
    from ...io.dataset import Dataset


class AnnotationSession:
    """Tracks what is stored in the dataset, so that only changes are written."""

    def __init__(self, dataset: Dataset, item: DatasetItem, observer_key: str, observer_name: str) -> None:
        self.dataset, self.item, self.observer_key = dataset, item, observer_key
        self.slices = dataset.read_slices(item)  # (z, y, x), with the annotated slice in the middle
        self.stored_annotation = dataset.read_annotation(item, observer_key) or Annotation.create_empty(
            observer_name, item.shape
        )
        self.metadata = self.stored_annotation.metadata

    def get_slice(self, z_offset: int = 0) -> np.ndarray:
        """Return the image (y, x) that is `z_offset` slices from the annotated one."""
        image: np.ndarray = self.slices[NEIGHBOR_SLICE_COUNT + z_offset]
        return image

    def update_metadata(self, **fields: Any) -> None:
        """Change fields of the metadata. The next `save_masks` stores them."""
        self.metadata = self.metadata.model_copy(update=fields)

    def save_masks(self, edge_mask: np.ndarray, reviewed_mask: np.ndarray) -> bool:
        """Store the masks (y, x) and the metadata if they have changed. Raises `FibercloudError` if that fails.

        Returns whether `stored_annotation` differs from the masks, because another process edited it as well.
        """
        annotation = Annotation(self.metadata, edge_mask, reviewed_mask)
        if annotation.has_same_content(self.stored_annotation):
            return False
        if self.metadata.status == self.stored_annotation.metadata.status == "skipped":  # an edit reopens the item
            annotation = replace(annotation, metadata=self.metadata.model_copy(update={"status": "open"}))
        stored = self.dataset.save_edit(self.item, self.observer_key, self.stored_annotation, annotation)
        self.stored_annotation, self.metadata = stored, stored.metadata
        return not stored.has_same_masks(annotation)
