"""Adds slices of a stack, and masks drawn on them, to a dataset."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..annotation.suggestions import suggest_regions
from ..core.annotations import NEIGHBOR_SLICE_COUNT, Annotation, AnnotationMetadata, DatasetItem
from ..core.jobs import Job, Progress, scale_progress
from ..core.settings import ReconstructionSettings
from ..core.stack import Stack
from ..inference.detector import Detector
from ..io.dataset import Dataset, get_observer_key, get_timestamp, normalize_observer_name
from ..io.masks import iter_mask_slices
from ..io.models import load_model
from ..preprocessing.corrections import StackCorrector
from ..preprocessing.stack_statistics import to_gray
from .preparation import prepare_corrector
from .reconstruct import reconstruct_stack

SUGGESTION_PROGRESS_PERCENT = 50  # of the progress bar, for the reconstruction that ranks the slices

type Region = tuple[int, int, int, int]


def add_slices(dataset: Dataset, stack: Stack, regions: Mapping[int, Region | None]) -> Job[list[DatasetItem]]:
    """Store the slices whose indices are the keys of `regions`, and return their new or existing items.

    Each is stored with its neighbors, corrected and aligned to it, so the dataset does not depend on `stack`.
    """
    corrector = yield from _prepare_stack(dataset, stack, list(regions))
    items = []
    for slice_index, region in regions.items():
        items.append(_add_slice(dataset, stack, corrector, slice_index, region))
        yield Progress(len(items), len(regions))
    return items


def add_suggested_slices(
    dataset: Dataset, stack: Stack, slice_count: int, model_path: Path | None = None
) -> Job[list[DatasetItem]]:
    """Store the `slice_count` slices on which the model is most uncertain."""
    reconstruction_job = reconstruct_stack(stack, ReconstructionSettings(model=model_path))
    result = yield from scale_progress(reconstruction_job, 0, SUGGESTION_PROGRESS_PERCENT)
    regions = {stack.find_nearest_index(z): region for z, region in suggest_regions(result.cloud, slice_count)}
    return (yield from scale_progress(add_slices(dataset, stack, regions), SUGGESTION_PROGRESS_PERCENT, 100))


def add_masked_slices(
    dataset_directory: Path, stack: Stack, mask_path: Path, observer: str, slice_index: int | None = None
) -> Job[list[DatasetItem]]:
    """Store each slice that the mask marks, or only `slice_index`, as fully reviewed by `observer`."""
    metadata = AnnotationMetadata(observer=normalize_observer_name(observer), status="done")
    packed_masks = {index: np.packbits(mask) for index, mask in iter_mask_slices(mask_path, stack, slice_index)}
    if stack.geometry.flipped:  # the mask is in the file's slice order
        packed_masks = {stack.shape[0] - 1 - index: mask for index, mask in packed_masks.items()}
    dataset, reviewed_mask = Dataset(dataset_directory, create=True), np.ones(stack.shape[1:], bool)
    corrector = yield from _prepare_stack(dataset, stack, list(packed_masks))
    items = []
    for index, packed_mask in packed_masks.items():
        items.append(_add_slice(dataset, stack, corrector, index, None))
        edge_mask = np.unpackbits(packed_mask, count=reviewed_mask.size).reshape(reviewed_mask.shape) > 0
        dataset.import_annotation(items[-1], get_observer_key(observer), Annotation(metadata, edge_mask, reviewed_mask))
        yield Progress(len(items), len(packed_masks))
    return items


def _prepare_stack(dataset: Dataset, stack: Stack, slice_indices: list[int]) -> Job[StackCorrector]:
    """Validate `slice_indices`, estimate the stack's corrections, and reload the dataset's item list."""
    for slice_index in slice_indices:
        stack.validate_slice_index(slice_index)
    corrector = yield from prepare_corrector(stack, ReconstructionSettings(), "cpu", Detector(load_model(), "cpu"))
    dataset.refresh_items()
    return corrector


def _add_slice(
    dataset: Dataset, stack: Stack, corrector: StackCorrector, slice_index: int, region: Region | None
) -> DatasetItem:
    """Return the item with the pixels of this slice, adding it if the dataset has none."""
    name, statistics = _hash_slice(stack, slice_index), corrector.statistics
    if existing_item := dataset.find_item(name):
        return existing_item
    end_hashes = sorted(_hash_slice(stack, index) for index in (0, stack.shape[0] - 1))  # invariant to flip_z
    item = DatasetItem(
        name=name,
        source_name=stack.name,
        stack_hash="".join(end_hash[:8] for end_hash in end_hashes),
        slice_index=slice_index,
        shape=stack.shape[1:],
        geometry=stack.geometry,
        center=statistics.normalization.center,
        gain=statistics.normalization.gain,
        binning_zyx=statistics.binning_zyx,
        added_at=get_timestamp(),
        region=region,
    )
    offsets = range(-NEIGHBOR_SLICE_COUNT, NEIGHBOR_SLICE_COUNT + 1)
    dataset.add_item(item, np.stack([_read_neighbor(stack, corrector, slice_index, offset) for offset in offsets]))
    return item


def _hash_slice(stack: Stack, slice_index: int) -> str:
    """Hash a slice's shape and gray values. Stored item names depend on this digest."""
    pixels = stack.image(slice_index)
    return hashlib.sha256(repr(pixels.shape[:2]).encode() + to_gray(pixels).astype("<f4").tobytes()).hexdigest()[:16]


def _read_neighbor(stack: Stack, corrector: StackCorrector, slice_index: int, offset: int) -> np.ndarray:
    """Return the z-binned slice (y, x) at `offset` working slices from `slice_index`, aligned to that slice."""
    z_binning, z_positions = corrector.statistics.z_binning, stack.z_positions
    bin_positions = z_positions[slice_index] + offset * z_binning + np.arange(z_binning) - z_binning // 2
    nearest_indices = np.abs(z_positions[:, None] - bin_positions).argmin(axis=0).tolist()
    image = np.mean(
        [corrector.correct_slice(index, stack.image(index), reference_index=slice_index) for index in nearest_indices],
        axis=0,
    )
    if stack.dtype in (np.uint8, np.uint16):
        return np.rint(image).clip(0, np.iinfo(stack.dtype).max).astype(stack.dtype)
    return image.astype(np.float32)
