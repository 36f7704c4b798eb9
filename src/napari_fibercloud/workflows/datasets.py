"""Merges and exports datasets, and compares their observers. This module does not import torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..annotation import agreement
from ..annotation.consensus import TOLERANCE_PX, Consensus, extract_center_line, find_consensus, rasterize_points
from ..core.annotations import NEIGHBOR_SLICE_COUNT, Annotation, DatasetItem
from ..core.errors import FibercloudError
from ..core.jobs import Job, Progress
from ..io.atomic import create_directory, write_atomically
from ..io.dataset import ADJUDICATED_KEY, Dataset, to_slug
from ..io.tiff_export import save_tiff

MAX_KURTOSIS_ITEM_COUNT = 40  # bounds the run time: the kurtosis histograms need each item's pixels


def list_observer_annotations(annotations: dict[str, Annotation]) -> list[Annotation]:
    """Return the values of `annotations` other than the adjudicated one."""
    return [annotation for key, annotation in annotations.items() if key != ADJUDICATED_KEY]


def compute_item_consensus(item: DatasetItem, annotations: dict[str, Annotation]) -> Consensus:
    """Return the consensus of an item's annotations, as `Dataset.read_usable_annotations` gives them."""
    return find_consensus(list_observer_annotations(annotations), annotations.get(ADJUDICATED_KEY), item.binning_zyx[1])


def require_annotated_items(dataset: Dataset) -> list[DatasetItem]:
    """Return the items that have an annotation, or raise `FibercloudError` if there are none."""
    if items := [item for item in dataset.items if dataset.list_annotation_keys(item)]:
        return items
    raise FibercloudError(f"The dataset {dataset.directory} is empty: no slice in it has been marked yet.")


def merge_datasets(target: Dataset, source: Dataset) -> Job[None]:
    """Copy every item and annotation version of `source` into `target`. See `source.read_errors` for omissions."""
    existing_names = {item.name for item in target.items}
    for item_index, item in enumerate(source.items):
        yield Progress(item_index, len(source.items))
        if item.name not in existing_names:
            if (slices := _try_read_slices(source, item)) is None:
                continue
            target.add_item(item, slices)
        for key in source.list_annotation_keys(item):
            annotation = None
            with source.collect_errors():
                annotation = source.read_annotation(item, key)
            if annotation:
                target.import_annotation(item, key, annotation)
        for key, archived_annotation in source.iter_archived_versions(item):
            target.archive_version(item, key, archived_annotation)


def _try_read_slices(dataset: Dataset, item: DatasetItem) -> np.ndarray | None:
    """Return the item's slices, or record the error in `dataset.read_errors` and return None."""
    with dataset.collect_errors():
        return dataset.read_slices(item)
    return None


def export_image_mask_pairs(dataset: Dataset, output_directory: Path) -> Job[int]:
    """Write each annotated slice with its masks (consensus, labeled area, each observer); return the slice count."""
    if output_directory.is_dir() and any(output_directory.iterdir()):
        raise FibercloudError(f"{output_directory} is not empty; choose a new folder.")
    items, exported_count = require_annotated_items(dataset), 0
    for item_index, item in enumerate(items):
        yield Progress(item_index, len(items))
        annotations = dataset.read_usable_annotations(item)
        if not annotations or (slices := _try_read_slices(dataset, item)) is None:
            continue
        file_stem = f"{to_slug(Path(item.source_name).stem)}-{item.slice_index:04}-{item.name[:8]}"
        consensus = compute_item_consensus(item, annotations)
        create_directory(output_directory / "images")
        save_tiff(slices[NEIGHBOR_SLICE_COUNT], item.geometry, output_directory / "images" / f"{file_stem}.tif")
        masks = {"masks": rasterize_points(consensus.agreed, item.shape), "known": consensus.labeled_mask}
        masks |= {f"observers/{key}": annotation.edges for key, annotation in annotations.items()}
        for subdirectory, mask in masks.items():
            create_directory(output_directory / subdirectory)
            with write_atomically(output_directory / subdirectory / f"{file_stem}.png") as temporary_path:
                Image.fromarray(mask * np.uint8(255)).save(temporary_path)
        exported_count += 1
    return exported_count


@dataclass(frozen=True)
class AgreementResult:
    """The agreement between a dataset's observers."""

    tolerant_f: float | None
    kappa: float | None
    items: tuple[tuple[DatasetItem, float, bool], ...]  # (item, F, is_adjudicated); open items first, by rising F
    kurtosis_histograms: np.ndarray  # axes: single observers or consensus; edge or background; bin
    dependent_item_count: int  # items on which an observer saw the model's proposal or another's annotation
    read_errors: tuple[str, ...]

    def to_summary(self) -> dict[str, Any]:
        """Return the result as JSON-compatible values."""
        observer_overlap, consensus_overlap = map(agreement.compute_histogram_overlap, self.kurtosis_histograms)
        return {
            "tolerant_f": self.tolerant_f,
            "kappa": self.kappa,
            "kurtosis_overlap": {"one": observer_overlap, "consensus": consensus_overlap},
            "not_independent": self.dependent_item_count,
            "items": [
                {"item": item.name, "slice": str(item), "f": f_score, "settled": is_adjudicated}
                for item, f_score, is_adjudicated in self.items
            ],
            "damaged": list(self.read_errors),
        }

    def __str__(self) -> str:
        f_score, kappa, observer_overlap, consensus_overlap = (
            "undefined" if score is None else f"{score:.3f}"
            for score in (self.tolerant_f, self.kappa, *self.to_summary()["kurtosis_overlap"].values())
        )
        lines = [
            f"Over {len(self.items)} items: tolerant F {f_score}, Cohen's kappa {kappa}.",
            f"Kurtosis overlap of edges and background: {observer_overlap} for one observer, "
            f"{consensus_overlap} for the consensus.",
        ]
        if count := self.dependent_item_count:
            lines.append(f"On {count} of them somebody saw the model's or another's marks, which inflates this.")
        return "\n".join([*lines, *self.read_errors])


def compare_observers(dataset: Dataset) -> Job[AgreementResult]:
    """Measure agreement on every region that at least two observers reviewed."""
    items, dependent_item_count = require_annotated_items(dataset), 0
    scored_items: list[tuple[DatasetItem, float, bool]] = []
    all_pair_counts, histograms = [], np.zeros((2, 2, len(agreement.KURTOSIS_BINS) - 1))
    for item_index, item in enumerate(items):
        yield Progress(item_index, len(items))
        annotations = dataset.read_usable_annotations(item)
        observer_annotations = list_observer_annotations(annotations)
        pair_counts = agreement.count_pairs(observer_annotations, TOLERANCE_PX * item.binning_zyx[1])
        if not pair_counts.any():
            continue
        all_pair_counts.append(pair_counts)
        dependent_item_count += any(
            annotation.metadata.from_proposal or annotation.metadata.saw_others for annotation in observer_annotations
        )
        f_score = agreement.compute_tolerant_f(pair_counts)
        scored_items.append((item, 1.0 if f_score is None else f_score, ADJUDICATED_KEY in annotations))
        if len(scored_items) <= MAX_KURTOSIS_ITEM_COUNT and (slices := _try_read_slices(dataset, item)) is not None:
            histograms += _compute_item_histograms(item, slices[NEIGHBOR_SLICE_COUNT], observer_annotations)
    if not scored_items:
        raise FibercloudError(f"No region in {dataset.directory} has been reviewed by two observers yet.")
    scored_items.sort(key=lambda scored_item: (scored_item[2], scored_item[1]))
    total_counts = np.sum(all_pair_counts, axis=0)
    return AgreementResult(
        tolerant_f=agreement.compute_tolerant_f(total_counts),
        kappa=agreement.compute_kappa(total_counts),
        items=tuple(scored_items),
        kurtosis_histograms=histograms,
        dependent_item_count=dependent_item_count,
        read_errors=tuple(dataset.read_errors),
    )


def _compute_item_histograms(item: DatasetItem, image: np.ndarray, annotations: list[Annotation]) -> np.ndarray:
    """Return one item's term of `AgreementResult.kurtosis_histograms`."""
    log_kurtosis = agreement.compute_log_kurtosis(image)
    consensus = find_consensus(annotations, None, item.binning_zyx[1])
    observer_histograms = [
        agreement.compute_kurtosis_histograms(log_kurtosis, extract_center_line(annotation), annotation.reviewed)
        for annotation in annotations
    ]
    consensus_histograms = agreement.compute_kurtosis_histograms(log_kurtosis, consensus.agreed, consensus.labeled_mask)
    return np.stack([np.sum(observer_histograms, axis=0), consensus_histograms])
