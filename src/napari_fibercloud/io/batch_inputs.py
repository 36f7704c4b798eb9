"""Discovers the fields of view of a batch and assigns them to lots."""

import glob
import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

from natsort import natsorted

from ..core.errors import SINGLE_IMAGES_HINT, FibercloudError
from ..core.jobs import Job, Progress
from ..core.settings import SelectionSettings
from .images import READERS_BY_SUFFIX, is_zarr, open_image_series
from .images.slices import IMAGE_SUFFIXES, MultiPlaneFileError, read_image_shape
from .images.tiff import TIFF_SUFFIXES, expand_ome_members, find_ome_members
from .read_errors import translate_read_errors

FIELDS_DIRECTORY_NAME = "fields"  # the subdirectory of the batch output that holds each field's results
RESULT_IMAGE_NAMES = ("labels.tif", "valid.tif", "overlay.png")
MAX_SNAPSHOTS_PER_STACK = 4  # up to this many single images per stack in a directory are not treated as slices
MAX_DIRECTORY_NAME_LENGTH = 60  # characters of a field's name; a resumed batch finds its results by this name
HASH_BLOCK_BYTES = 16 * 2**20  # bounds the delay of a cancellation
StackLocation = tuple[Path, tuple[Path, ...]]  # the path that identifies a stack, and the paths to open


class FieldOfView(NamedTuple):
    """One stack or single image of a batch: one position and time point of `input_paths`."""

    input_paths: tuple[Path, ...]
    selection: SelectionSettings
    lot: str
    name: str
    error_message: str | None = None  # set if the stack cannot be opened
    is_single_image: bool = False

    @property
    def relative_directory(self) -> str:
        """The field's output directory, relative to that of the batch. No `name` can make it point outside."""
        safe_name = "".join(character if character.isalnum() or character in "-_." else "_" for character in self.name)
        digest = hashlib.sha256(os.fsencode(f"{self.lot}/{self.name}")).hexdigest()[:8]
        return f"{FIELDS_DIRECTORY_NAME}/{safe_name[:MAX_DIRECTORY_NAME_LENGTH].lstrip('.')}-{digest}"


def _classify_files(paths: list[Path]) -> Iterator[StackLocation]:
    """Yield the stacks in `paths`, which are stack files, members of a multi-file OME-TIFF, or slices of one stack."""
    stack_paths, slice_paths, corrupt_paths, visited_members = [], [], [], set[Path]()
    for path in paths:
        if path in visited_members:
            continue
        try:
            members = find_ome_members(path) if path.suffix.lower() in TIFF_SUFFIXES else set()
            visited_members |= members
            if members or path.suffix.lower() not in IMAGE_SUFFIXES:
                stack_paths.append(path)
            else:
                read_image_shape(path)
                slice_paths.append(path)
        except MultiPlaneFileError:
            stack_paths.append(path)
        except FibercloudError:
            corrupt_paths.append(path)
    if len(slice_paths) > MAX_SNAPSHOTS_PER_STACK * max(len(stack_paths), 1):
        yield slice_paths[0].parent, (*slice_paths, *corrupt_paths)
    else:
        stack_paths += [path for path in corrupt_paths if path.suffix.lower() in TIFF_SUFFIXES]
    yield from ((path, (path,)) for path in stack_paths)


def _list_single_images(paths: list[Path]) -> Iterator[StackLocation]:
    """Yield each of `paths` as a field. One that holds a stack fails later, with a message."""
    return ((path, (path,)) for path in paths)


def _is_result_image(path: Path) -> bool:
    return path.name in RESULT_IMAGE_NAMES and path.with_name("centerlines.vtu").exists()


def _find_stacks(
    entries: list[Path], classify_files: Callable[[list[Path]], Iterator[StackLocation]]
) -> Iterator[StackLocation]:
    """Yield the fields in `entries` of one directory, recursively, except the images that a measurement wrote."""
    entries = [entry for entry in natsorted(entries) if not (entry.name.startswith(".") or _is_result_image(entry))]
    file_paths = [entry for entry in entries if entry.suffix.lower() in READERS_BY_SUFFIX and not entry.is_dir()]
    yield from natsorted(classify_files(file_paths))
    for directory in filter(Path.is_dir, entries):
        is_symlink_cycle = directory.is_symlink() and directory.parent.resolve().is_relative_to(directory.resolve())
        if is_zarr(directory):
            yield directory, (directory,)
        elif not is_symlink_cycle:
            with translate_read_errors(directory, "a directory"):
                children = list(directory.iterdir())
            yield from _find_stacks(children, classify_files)


def find_fields(
    inputs: Sequence[str | os.PathLike[str]], selection: SelectionSettings, *, single_images: bool = False
) -> list[FieldOfView]:
    """Return every position and time point of every stack, or single image, in `inputs`. Its directory is its lot."""
    paths_by_directory = defaultdict(list)
    for entry in map(str, inputs):
        if not (matches := [entry] if Path(entry).exists() else glob.glob(entry, recursive=True)):  # noqa: PTH207
            raise FibercloudError(f"{entry} does not exist, and matches no file.")
        for path in (Path(os.path.abspath(match)) for match in natsorted(matches)):  # noqa: PTH100 - preserves symlink names
            paths_by_directory[path.parent].append(path)
    classify_files = _list_single_images if single_images else _classify_files
    stacks = dict(
        location
        for entries in paths_by_directory.values()
        for location in _find_stacks(list(dict.fromkeys(entries)), classify_files)
    )
    if not stacks:
        names = ", ".join(map(str, inputs[:3]))
        raise FibercloudError(
            f"There is no image in {names}." if single_images else f"There is no stack in {names}. {SINGLE_IMAGES_HINT}"
        )
    parents = {stack_path.parent for stack_path in stacks}
    # A lot's name has the minimum number of trailing path components that makes all names distinct.
    depth = next(
        part_count for part_count in count(1) if len({parent.parts[-part_count:] for parent in parents}) == len(parents)
    )
    lots = {stack_path: "/".join(stack_path.parent.parts[-depth:]) for stack_path in stacks}
    return [
        field
        for stack_path, input_paths in stacks.items()
        for field in _expand_field(
            FieldOfView(input_paths, selection, lots[stack_path], stack_path.name, is_single_image=single_images)
        )
    ]


def compute_content_digest(input_paths: tuple[Path, ...], progress: Progress) -> Job[str]:
    """Hash the names and the content of all files that hold pixels of `input_paths`. Yields `progress` per block.

    Sizes and modification times do not identify content: stacks of one shape have the same size, and copying either
    resets or preserves the time.
    """
    first_path, *other_paths = input_paths
    digest = hashlib.sha256()
    with translate_read_errors(first_path):
        if first_path.is_dir():
            paths = set(first_path.rglob("*"))
        else:
            paths = set(input_paths) if other_paths else expand_ome_members(input_paths)
        for path in sorted(filter(Path.is_file, paths)):
            relative_name = Path(os.path.relpath(path, first_path.parent)).as_posix()
            digest.update(os.fsencode(f"{relative_name}\0{path.stat().st_size}\0"))
            with path.open("rb") as file:
                while block := file.read(HASH_BLOCK_BYTES):
                    digest.update(block)
                    yield progress
    return digest.hexdigest()[:32]


def _expand_field(field: FieldOfView) -> Iterator[FieldOfView]:
    """Yield one field per position and time point of `field`, or `field` with its error message."""
    try:
        first_series = open_image_series(list(field.input_paths))
        time_counts = [
            (open_image_series(list(field.input_paths), position) if position else first_series).sizes.get("T", 1)
            for position in range(first_series.position_count)
        ]
    except FibercloudError as error:
        yield field._replace(error_message=str(error))
        return
    is_time_sweep = field.selection.time_as_z or "Z" not in first_series.sizes
    for position, time_count in enumerate(time_counts):
        for time in range(1 if is_time_sweep else time_count):
            name = (
                field.name
                + f" position {position}" * (len(time_counts) > 1)
                + f" time {time}" * (time_count > 1 and not is_time_sweep)
            )
            selection = field.selection.model_copy(update={"position": position, "time": time})
            yield field._replace(selection=selection, name=name)
