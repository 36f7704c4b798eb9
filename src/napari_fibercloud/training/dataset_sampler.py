"""Training samples drawn from an annotated dataset, through a cache of bounded size."""

from typing import NamedTuple

import numpy as np

from ..annotation.consensus import compute_nearest_distance, rasterize_points
from ..core.annotations import NEIGHBOR_SLICE_COUNT, DatasetItem
from ..core.errors import FibercloudError
from ..io.dataset import Dataset
from ..network.architecture import Architecture
from ..numerics.filters import bin_pixels
from ..workflows.datasets import compute_item_consensus
from ..workflows.evaluate import normalize_item_slices
from .dataset_split import Partition
from .labels import LABEL_SIGMA_PX
from .samples import TrainingSample, augment_sample

MAX_CACHE_BYTES, MAX_CACHED_ITEMS = 400_000_000, 48
AMORTIZED_PIXELS_PER_SAMPLE = 4000  # an item stays cached for enough samples to amortize reading it
EDGE_EXTRA_WEIGHT = 2.0  # offsets the scatter of painted lines, which would lower edge confidence
DEFOCUS_DISTANCE_SLICES = 3  # at this distance an annotated edge is known to be out of focus
LABEL_RADIUS_PX = 3  # 3.5 times LABEL_SIGMA_PX, beyond which a target is 0
MAX_CROP_CENTER_COUNT = 1000  # per item, of edge pixels and again of labeled pixels
LOG_GAIN_STD, OFFSET_STD, MAX_NOISE_STD = 0.25, 0.25, 0.06  # augmentation, in normalized intensity; empirical


class _CachedItem(NamedTuple):
    slices: np.ndarray
    target: np.ndarray
    known_mask: np.ndarray
    crop_centers: np.ndarray  # (n, 2) pixels (y, x) around which crops are taken


class DatasetSampler:
    """Samples random crops from one partition of a dataset."""

    def __init__(self, dataset: Dataset, partition: Partition) -> None:
        self._dataset, self._partition, self._usable_items = dataset, partition, list(partition.items)
        self._cache: dict[str, _CachedItem] = {}
        self._pixel_budget = 0

    def draw_sample(self, architecture: Architecture, crop_size: int, rng: np.random.Generator) -> TrainingSample:
        """Return one augmented training sample of `crop_size` x `crop_size` pixels."""
        cached_item = self._select_cached_item(rng)
        center = cached_item.crop_centers[rng.integers(len(cached_item.crop_centers))]
        margin = crop_size // 8
        corner = center - rng.integers(margin, crop_size - margin, 2)
        y, x = np.clip(corner, 0, np.maximum(np.subtract(cached_item.target.shape, crop_size), 0))
        output_index = int(rng.integers(architecture.group_size))
        first_index = NEIGHBOR_SLICE_COUNT - architecture.context_size - output_index
        slice_indices = np.clip(first_index + np.arange(architecture.window_size), 0, 2 * NEIGHBOR_SLICE_COUNT)
        crop = np.s_[y : y + crop_size, x : x + crop_size]
        window = cached_item.slices[(slice_indices, *crop)].astype(np.float32)
        target, weight = np.zeros((2, architecture.group_size, *window.shape[1:]), np.float32)
        target[output_index], weight[output_index] = cached_item.target[crop], cached_item.known_mask[crop]
        is_defocused = np.abs(np.arange(architecture.group_size) - output_index) >= DEFOCUS_DISTANCE_SLICES
        weight[is_defocused] = weight[output_index] * target[output_index]
        weight[output_index] *= 1 + EDGE_EXTRA_WEIGHT * target[output_index]

        window = window * np.float32(np.exp(rng.normal(0, LOG_GAIN_STD))) + np.float32(rng.normal(0, OFFSET_STD))
        window += np.float32(rng.uniform(0, MAX_NOISE_STD)) * rng.standard_normal(window.shape[1:], np.float32)
        padding = ((0, 0), (0, crop_size - window.shape[1]), (0, crop_size - window.shape[2]))
        sample = TrainingSample(np.pad(window, padding, "edge"), np.pad(target, padding), np.pad(weight, padding))
        return augment_sample(sample, rng)

    def _select_cached_item(self, rng: np.random.Generator) -> _CachedItem:
        self._pixel_budget += AMORTIZED_PIXELS_PER_SAMPLE
        while len(self._cache) < len(self._usable_items) and (self._pixel_budget >= 0 or not self._is_cache_full()):
            if self._is_cache_full():
                del self._cache[next(iter(self._cache))]
            uncached_items = [item for item in self._usable_items if item.name not in self._cache]
            item, cached_item = uncached_items[rng.integers(len(uncached_items))], None
            with self._dataset.collect_errors():
                cached_item = self._load_item(item)
            if cached_item is None:
                self._usable_items.remove(item)
                continue
            self._cache[item.name], self._pixel_budget = cached_item, -cached_item.target.size
        if not self._cache:
            raise FibercloudError(
                f"The dataset {self._dataset.directory} has too few reviewed pixels to split for training."
            )
        return list(self._cache.values())[rng.integers(len(self._cache))]

    def _is_cache_full(self) -> bool:
        byte_count = sum(cached_item.slices.nbytes for cached_item in self._cache.values())
        return len(self._cache) >= MAX_CACHED_ITEMS or byte_count > MAX_CACHE_BYTES

    def _load_item(self, item: DatasetItem) -> _CachedItem | None:
        if not (annotations := self._dataset.read_usable_annotations(item)):
            return None
        consensus, binning = compute_item_consensus(item, annotations), item.binning_zyx[1]
        labeled_mask = consensus.labeled_mask & self._partition.build_mask(item)
        known_mask = bin_pixels(labeled_mask.astype(np.float32), binning) == 1
        if not known_mask.any():
            return None
        edges = (consensus.agreed - (binning - 1) / 2) / binning
        near_edge_mask = rasterize_points(edges, known_mask.shape, LABEL_RADIUS_PX)
        edge_distance = compute_nearest_distance(np.argwhere(near_edge_mask), edges)
        target = np.zeros(known_mask.shape, np.float32)
        target[near_edge_mask] = np.exp(-0.5 * (edge_distance / LABEL_SIGMA_PX) ** 2)
        known_pixels, edge_pixels = np.argwhere(known_mask), np.argwhere(known_mask & (target > 0.5))
        crop_centers = np.concatenate(
            [pixels[:: len(pixels) // MAX_CROP_CENTER_COUNT + 1] for pixels in (known_pixels, edge_pixels)]
        )
        slices = normalize_item_slices(item, self._dataset.read_slices(item)).astype(np.float16)
        return _CachedItem(slices, target, known_mask, crop_centers)
