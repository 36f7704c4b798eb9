"""Adds the fibers that a user has accepted to a training dataset."""

from pathlib import Path

import numpy as np
from scipy.ndimage import distance_transform_edt

from ..core.annotations import Annotation, AnnotationMetadata
from ..core.cloud import YX_COLUMNS, Z_COLUMN
from ..core.errors import FibercloudError
from ..core.fibers import SUPPORT_COLUMN, Fibers
from ..core.jobs import Job
from ..io.dataset import Dataset, get_observer_key, normalize_observer_name
from ..tracing.lines import compute_edge_positions, resample_line, split_by_mask
from .dataset_items import add_slices
from .review import ReviewImages

MAX_ITEM_COUNT = 8  # per stack; each item stores 13 slices
EDGE_STEP_PX = 0.5
REVIEWED_DISTANCE_PX = 6  # from an accepted edge, in working pixels
AMBIGUOUS_DISTANCE_SLICES = 1.5  # any other edge this close to a slice may be sharp in it; in working slices


def _compute_edge_points(fibers: Fibers, fiber_ids: frozenset[int]) -> np.ndarray:
    """Return dense points (n, 3) on both edges of the observed stretches of `fiber_ids`."""
    lines = (fibers.lines[fiber_id] for fiber_id in fiber_ids)
    pieces = (piece for line in lines for piece in split_by_mask(line, line[:, SUPPORT_COLUMN] > 0))
    dense_pieces = (resample_line(piece, EDGE_STEP_PX) for piece in pieces)
    edges = (compute_edge_positions(piece, np.gradient(piece[:, YX_COLUMNS], axis=0)) for piece in dense_pieces)
    points = np.concatenate([np.empty((0, 3)), *(pair.reshape(-1, 3) for pair in edges)])
    return points[fibers.valid_area.contains_points(points)] if fibers.valid_area else points


def _compute_distances(images: ReviewImages, points: np.ndarray, z: float) -> np.ndarray:
    """Return the distance (y, x) to `points` (n, 3) of each pixel of the unregistered slice nearest to `z`."""
    shape = images.stack.shape[1:]
    motion = images.prepared.corrector.motions[np.abs(images.source.z_positions - z).argmin()]
    pixels = np.rint(motion.map_positions(points[:, YX_COLUMNS], shape)).astype(int)
    background_mask = np.ones(shape, bool)
    background_mask[tuple(pixels[((pixels >= 0) & (pixels < shape)).all(axis=1)].T)] = False
    return np.full(shape, np.inf) if background_mask.all() else distance_transform_edt(background_mask)


def add_accepted_fibers(dataset_directory: Path, images: ReviewImages, fibers: Fibers, observer: str) -> Job[int]:
    """Store the slices in which most accepted edges are in focus, annotated by `observer`. Return their number.

    Only a band around those edges counts as reviewed, and the annotations are marked as proposed by the model.
    """
    metadata = AnnotationMetadata(observer=normalize_observer_name(observer), status="done", from_proposal=True)
    accepted_ids, source, stack = fibers.project.accepted_ids, images.source, images.stack
    if not len(accepted_points := _compute_edge_points(fibers, accepted_ids)):
        raise FibercloudError("No fiber is accepted; accept those whose outlines are right first.")
    all_points = np.vstack([_compute_edge_points(fibers, frozenset(fibers.lines)), fibers.untraced])
    nearest_indices = np.rint(
        np.interp(accepted_points[:, Z_COLUMN], source.z_positions, range(len(source.z_positions)))
    )
    indices, counts = np.unique(nearest_indices.astype(int), return_counts=True)
    selected_z = source.z_positions[indices[np.argsort(-counts, kind="stable")[:MAX_ITEM_COUNT]]].tolist()
    z_by_index = {stack.find_nearest_index(z): z for z in selected_z}
    dataset = Dataset(dataset_directory, create=True)
    items = yield from add_slices(dataset, stack, dict.fromkeys(z_by_index))
    for item, z in zip(items, z_by_index.values(), strict=True):
        sharp_points = accepted_points[np.abs(accepted_points[:, Z_COLUMN] - z) <= source.z_binning / 2]
        nearby_points = all_points[np.abs(all_points[:, Z_COLUMN] - z) <= AMBIGUOUS_DISTANCE_SLICES * source.z_binning]
        distances, nearby_distances = (
            _compute_distances(images, points, z) for points in (sharp_points, nearby_points)
        )
        reviewed_mask = (distances <= REVIEWED_DISTANCE_PX * source.binning) & (distances <= nearby_distances)
        dataset.import_annotation(item, get_observer_key(observer), Annotation(metadata, distances == 0, reviewed_mask))
    return len(items)
