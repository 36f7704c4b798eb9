"""Partitions a dataset's annotations into training, validation and test data."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from ..core.annotations import DatasetItem
from ..core.errors import FibercloudError
from ..io.dataset import Dataset
from ..workflows.datasets import compute_item_consensus, require_annotated_items

HOLDOUT_FRACTION = 0.25  # of the items, or of the edge pixels if there is one stack
MAX_SCORED_ITEMS = 32  # scoring more would take longer than the training
MAX_HOLDOUT_ITEMS = 4 * MAX_SCORED_ITEMS
MAX_EDGE_CHECK_ITEMS = 8  # items sampled to decide whether a stack has edges
PARTITION_GAP_PX = 8  # working pixels left unused between adjacent partitions
MAX_BOUNDARY_ITEMS = 32  # items sampled to position the partition boundaries


@dataclass(frozen=True)
class Partition:
    """One rectangle, in fractions of the field, applied to each of `items`."""

    items: tuple[DatasetItem, ...]
    row_range: tuple[float, float] = (0, 1)
    column_range: tuple[float, float] = (0, 1)

    def build_mask(self, item: DatasetItem) -> np.ndarray:
        """Return the boolean mask (y, x) of the pixels of `item` that belong to this partition."""
        axis_masks = []
        for size, (start, end) in zip(item.shape, (self.row_range, self.column_range), strict=True):
            indices = np.arange(size)
            gap = PARTITION_GAP_PX * item.binning_zyx[1] if start > 0 else 0
            axis_masks.append((indices >= start * size + gap) & (indices < end * size))
        return np.outer(*axis_masks)


@dataclass(frozen=True)
class DatasetSplit:
    """Disjoint partitions. No two share a (y, x) position in a stack, since adjacent slices show the same fibers."""

    training: Partition
    validation: Partition
    test: Partition
    holdout_description: str  # what is held out, for display


def split_dataset(dataset: Dataset) -> DatasetSplit:
    """Hold out whole stacks, or one side of the only stack, and halve the holdout into validation and test data."""
    items_by_stack: dict[str, list[DatasetItem]] = defaultdict(list)
    for item in require_annotated_items(dataset):
        if any(_is_reviewed(dataset, item, key) for key in dataset.list_annotation_keys(item)):
            items_by_stack[item.stack_hash].append(item)
    max_holdout_count = min(HOLDOUT_FRACTION * sum(map(len, items_by_stack.values())), MAX_HOLDOUT_ITEMS)

    def has_edges(stack_hash: str) -> bool:
        return len(_collect_edge_positions(dataset, items_by_stack[stack_hash], MAX_EDGE_CHECK_ITEMS)) > 0

    # The largest stack with edges stays for training; the smallest are held out, up to HOLDOUT_FRACTION.
    stacks_by_size = sorted(items_by_stack, key=lambda stack_hash: (len(items_by_stack[stack_hash]), stack_hash))
    training_stack = next(filter(has_edges, reversed(stacks_by_size)), None)
    holdout_items: list[DatasetItem] = []
    for stack_hash in stacks_by_size:
        if holdout_items and len(holdout_items) + len(items_by_stack[stack_hash]) > max_holdout_count:
            break
        if stack_hash != training_stack and has_edges(stack_hash):
            holdout_items += items_by_stack.pop(stack_hash)
    training_items = tuple(item for items in items_by_stack.values() for item in items)
    if not len(edges := _collect_edge_positions(dataset, list(training_items), MAX_BOUNDARY_ITEMS)):
        raise FibercloudError(f"The dataset {dataset.directory} has no agreed edges in a reviewed region to train on.")
    if holdout_items:
        edges = _collect_edge_positions(dataset, holdout_items, MAX_BOUNDARY_ITEMS)
        column_boundary = 0.0
        holdout_description = f"{len(holdout_items)} slices of other stacks"
    else:
        holdout_items = list(training_items)
        column_boundary = float(np.quantile(edges[:, 1], 1 - HOLDOUT_FRACTION))
        holdout_description = "one side of the field"
    row_boundary = float(np.median(edges[edges[:, 1] >= column_boundary, 0]))
    scored_items = tuple(_sample_evenly(holdout_items, MAX_SCORED_ITEMS))
    return DatasetSplit(
        Partition(training_items, column_range=(0, column_boundary or 1)),
        Partition(scored_items, (0, row_boundary), (column_boundary, 1)),
        Partition(scored_items, (row_boundary, 1), (column_boundary, 1)),
        holdout_description,
    )


def _is_reviewed(dataset: Dataset, item: DatasetItem, key: str) -> bool:
    """Return whether annotation `key` of `item` has a reviewed region, reading only its header where that suffices."""
    with dataset.collect_errors():
        metadata = dataset.read_annotation_metadata(item, key)
        if metadata and metadata.status == "open" and key not in dataset.read_usable_annotations(item):
            raise FibercloudError(
                f"{metadata.observer}'s marks on {item} were left out: no part is marked as reviewed."
            )
        return bool(metadata and metadata.status != "skipped")
    return False


def _sample_evenly(items: list[DatasetItem], max_count: int) -> list[DatasetItem]:
    return items[:: -(-len(items) // max_count) or 1]


def _collect_edge_positions(dataset: Dataset, items: list[DatasetItem], max_count: int) -> np.ndarray:
    """Return the consensus edge points (n, 2) of up to `max_count` of `items`, as (y, x) fractions of the field."""
    positions = [
        compute_item_consensus(item, annotations).agreed / item.shape
        for item in _sample_evenly(items, max_count)
        if (annotations := dataset.read_usable_annotations(item))
    ]
    return np.concatenate([np.empty((0, 2)), *positions])
