"""Finds the images of a project again, also after its directory has moved."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np

from ..core.errors import FibercloudError, SingleImageError
from ..core.project import ImageReference
from ..core.stack import Stack
from .images import read_single_image, read_stack

DIGEST_STRIDE_PX = 4


def compute_pixel_digest(stack: Stack) -> str:
    """Hash the shape and the middle slices of `stack`. The result is the same if z is flipped."""
    middle_indices = {(stack.shape[0] - 1) // 2, stack.shape[0] // 2}
    samples = (stack.image(index)[::DIGEST_STRIDE_PX, ::DIGEST_STRIDE_PX] for index in middle_indices)
    content = b"".join(sorted(np.asarray(sample, "<f4").tobytes() for sample in samples))
    return hashlib.sha256(np.array(stack.shape, "<i8").tobytes() + content).hexdigest()[:16]


def create_image_reference(stack: Stack) -> ImageReference | None:
    """Return the reference to the files of `stack`, with its digest; None if it was not read from files."""
    return stack.reference and replace(stack.reference, digest=compute_pixel_digest(stack))


def open_referenced_images(reference: ImageReference) -> Stack:
    """Read `reference.paths`. Raise `FibercloudError` if their pixels do not have `reference.digest`, if it is set."""
    try:
        stack = read_stack(reference.paths, reference.selection)
    except SingleImageError:
        stack = read_single_image(reference.paths, reference.selection)
    if reference.digest not in ("", compute_pixel_digest(stack)):
        raise FibercloudError(f"{reference.paths[0]} does not have the pixels in which these fibers were traced.")
    return stack


def _iter_candidate_paths(paths: tuple[Path, ...], project_path: Path) -> Iterator[tuple[Path, ...]]:
    """Yield `paths`, and then each of their suffixes below each ancestor of `project_path`, longest suffix first."""
    yield paths
    all_parts = [PureWindowsPath(path).parts[1:] for path in paths]  # parses the paths of either system
    for part_count in range(len(all_parts[0]), 0, -1):
        for directory in project_path.absolute().parents:
            if directory.joinpath(*all_parts[0][-part_count:]).exists():
                yield tuple(directory.joinpath(*parts[-part_count:]) for parts in all_parts)


def find_moved_images(reference: ImageReference, project_path: Path) -> ImageReference:
    """Return `reference` with the paths at which its pixels now are, or unchanged if they are not found."""
    for paths in _iter_candidate_paths(reference.paths, project_path):
        with suppress(FibercloudError, OSError):
            open_referenced_images(candidate := replace(reference, paths=paths))
            return candidate
    return reference
