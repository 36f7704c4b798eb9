"""The annotation store: a directory with no shared index, so that observers never rewrite each other's files."""

import hashlib
import json
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from filelock import FileLock, Timeout

from ..core.annotations import NEIGHBOR_SLICE_COUNT, Annotation, AnnotationMetadata, DatasetItem
from ..core.errors import CorruptFileError, FibercloudError
from ..core.schemas import DatasetRecord, ItemRecord, validate_record
from .annotations import load_annotation, load_annotation_metadata, save_annotation
from .atomic import create_directory, translate_write_errors, write_atomically
from .geometry_records import decode_geometry, encode_geometry
from .read_errors import translate_read_errors, validate_format_version

DATASET_FORMAT_VERSION = 1
LOCK_TIMEOUT_SECONDS = 20
ADJUDICATED_KEY = "settled"  # the key of an adjudicated annotation; an observer's key always ends in a hash


def get_timestamp() -> str:
    """Return the current UTC time in ISO 8601 format, which sorts chronologically."""
    return datetime.now(UTC).isoformat(timespec="microseconds")


def to_slug(text: str) -> str:
    """Return at most 24 characters of `text` that are safe in a file name on every operating system."""
    return re.sub("[^a-z0-9]+", "-", unicodedata.normalize("NFKD", text).lower()).strip("-")[:24] or "x"


def normalize_observer_name(raw_name: str) -> str:
    """Return `raw_name` stripped and in Unicode NFC; raise `FibercloudError` if it is blank."""
    if not raw_name.strip():
        raise FibercloudError("The observer needs a name.")
    return unicodedata.normalize("NFC", raw_name.strip())


def get_observer_key(name: str) -> str:
    """Return a file name stem that is unique to the observer `name`, also on a case-insensitive file system."""
    name = normalize_observer_name(name)
    return f"{to_slug(name)}-{hashlib.sha256(name.encode(errors='surrogatepass')).hexdigest()[:8]}"


def encode_item(item: DatasetItem) -> ItemRecord:
    """Convert `item` to its stored form, which omits the name."""
    return {
        "format": DATASET_FORMAT_VERSION,
        "source": item.source_name,
        "stack": item.stack_hash,
        "slice": item.slice_index,
        "shape": item.shape,
        "geometry": encode_geometry(item.geometry),
        "center": item.center,
        "gain": item.gain,
        "bins": item.binning_zyx,
        "added": item.added_at,
        "region": item.region,
    }


def decode_item(record: ItemRecord, directory_name: str) -> DatasetItem:
    """Convert a validated `record` to an item named `directory_name`."""
    return DatasetItem(
        name=directory_name,
        source_name=record["source"],
        stack_hash=record["stack"],
        slice_index=record["slice"],
        shape=record["shape"],
        geometry=decode_geometry(record["geometry"]),
        center=record["center"],
        gain=record["gain"],
        binning_zyx=record["bins"],
        added_at=record["added"],
        region=record.get("region"),
    )


class Dataset:
    """An open dataset. Unreadable files are skipped, and their error messages are the keys of `read_errors`."""

    def __init__(self, directory: Path, *, create: bool = False) -> None:
        self.directory, self.read_errors = directory, dict[str, None]()
        header_path = directory / "dataset.json"
        if not header_path.exists():
            if not create:
                raise FibercloudError(
                    f"{directory} is not a dataset." if directory.exists() else f"{directory} does not exist."
                )
            create_directory(directory)
            with write_atomically(header_path) as temporary_path:
                temporary_path.write_text(json.dumps(DatasetRecord({"format": DATASET_FORMAT_VERSION})))
        with translate_read_errors(header_path, "a dataset's header"):
            validate_format_version(directory, json.loads(header_path.read_bytes())["format"], DATASET_FORMAT_VERSION)
        if create:
            create_directory(directory)  # raises if it is read-only
        self.items: list[DatasetItem] = []
        self.refresh_items()

    def refresh_items(self) -> None:
        """Load the items that other processes have added. The order of `items` is the same for every observer."""
        known_names = {item.name for item in self.items}
        for name in os.listdir(self.directory / "items") if (self.directory / "items").is_dir() else ():  # noqa: PTH208
            path = self.directory / "items" / name / "item.json"
            # A directory with only slices.tif is an interrupted addition, and holds no annotation.
            if name not in known_names and (path.exists() or path.with_name("marks").exists()):
                with self.collect_errors(), translate_read_errors(path, "an item's record"):
                    record = json.loads(path.read_bytes())
                    validate_format_version(path, record["format"], DATASET_FORMAT_VERSION)
                    self.items.append(decode_item(validate_record(ItemRecord, record), name))
        self.items.sort(key=lambda item: (item.added_at, item.name))

    @contextmanager
    def collect_errors(self) -> Iterator[None]:
        """Suppress a `FibercloudError` in the block and add its message to `read_errors`."""
        try:
            yield
        except FibercloudError as error:
            self.read_errors[str(error)] = None

    def to_summary(self) -> dict[str, Any]:
        """Return the item counts and each observer's status counts as a JSON-serializable dict."""
        observers: dict[str, Counter[str]] = defaultdict(Counter)
        adjudicated_count = multi_observer_count = 0
        for item in self.items:
            keys, observer_count = self.list_annotation_keys(item), 0
            adjudicated_count += ADJUDICATED_KEY in keys
            for key in set(keys) - {ADJUDICATED_KEY}:
                with self.collect_errors():
                    metadata = load_annotation_metadata(self._get_annotation_path(item, key))
                    observers[metadata.observer].update([metadata.status, *["from_proposal"] * metadata.from_proposal])
                    observer_count += metadata.status != "skipped"
            multi_observer_count += observer_count > 1
        count_keys = ("done", "open", "skipped", "from_proposal")
        return {
            "format": DATASET_FORMAT_VERSION,
            "items": len(self.items),
            "stacks": len({item.stack_hash for item in self.items}),
            "observers": {
                name: {count_key: counts[count_key] for count_key in count_keys}
                for name, counts in sorted(observers.items())
            },
            "marked_by_two_or_more": multi_observer_count,
            "settled": adjudicated_count,
            "damaged": list(self.read_errors),
        }

    def _get_item_directory(self, item: DatasetItem) -> Path:
        return self.directory / "items" / item.name

    def find_item(self, name: str) -> DatasetItem | None:
        """Return the item called `name`, or None."""
        return next((item for item in self.items if item.name == name), None)

    def add_item(self, item: DatasetItem, slices: np.ndarray) -> None:
        """Store `item` and its `slices` (z, y, x). The record is written last, so no partial item is listed."""
        create_directory(self._get_item_directory(item))
        with write_atomically(self._get_item_directory(item) / "slices.tif") as temporary_path:
            tifffile.imwrite(
                temporary_path, slices, photometric="minisblack", compression="zlib", compressionargs={"level": 1}
            )
        with write_atomically(self._get_item_directory(item) / "item.json") as temporary_path:
            temporary_path.write_text(json.dumps(encode_item(item), indent=1))
        self.items.append(item)

    def read_slices(self, item: DatasetItem) -> np.ndarray:
        """Return (2 * `NEIGHBOR_SLICE_COUNT` + 1, y, x) slices, with the annotated one at the center."""
        path = self._get_item_directory(item) / "slices.tif"
        with translate_read_errors(path):
            return tifffile.imread(path).reshape(2 * NEIGHBOR_SLICE_COUNT + 1, *item.shape)

    def _get_annotation_path(self, item: DatasetItem, key: str) -> Path:
        return self._get_item_directory(item) / "marks" / f"{key}.png"

    def list_annotation_keys(self, item: DatasetItem) -> list[str]:
        """Return the sorted keys of the annotations of `item`."""
        with suppress(FileNotFoundError):
            names = os.listdir(self._get_item_directory(item) / "marks")  # noqa: PTH208 - several times faster on 7,000 items
            return sorted(
                name[:-4] for name in names if re.fullmatch(rf"([a-z0-9-]+-[0-9a-f]{{8}}|{ADJUDICATED_KEY})\.png", name)
            )
        return []

    def read_annotation_metadata(self, item: DatasetItem, key: str) -> AnnotationMetadata | None:
        """Return the metadata of the annotation `key` without decoding its masks, or None if it does not exist."""
        path = self._get_annotation_path(item, key)
        return load_annotation_metadata(path) if path.exists() else None

    def read_annotation(self, item: DatasetItem, key: str) -> Annotation | None:
        """Return the annotation `key` of `item`, or None if it does not exist."""
        path = self._get_annotation_path(item, key)
        return load_annotation(path, item.shape) if path.exists() else None

    def read_usable_annotations(self, item: DatasetItem) -> dict[str, Annotation]:
        """Return, by key, the annotations of `item` that are readable, not skipped, and have reviewed pixels."""
        annotations = {}
        for key in self.list_annotation_keys(item):
            with self.collect_errors():
                if (
                    (annotation := self.read_annotation(item, key))
                    and annotation.metadata.status != "skipped"
                    and annotation.reviewed.any()
                ):
                    annotations[key] = annotation
        return annotations

    @contextmanager
    def _lock_annotation(self, item: DatasetItem, key: str) -> Iterator[Path]:
        path = self._get_annotation_path(item, key)
        create_directory(path.parent)
        with translate_write_errors(path):
            try:
                with FileLock(path.with_name(f".{key}.lock"), timeout=LOCK_TIMEOUT_SECONDS):
                    yield path
            except Timeout:
                raise FibercloudError(f"{path} is held by another window or computer; close that one.") from None

    def save_edit(self, item: DatasetItem, key: str, before: Annotation, after: Annotation) -> Annotation:
        """Apply the difference between `before` and `after` to the stored annotation, preserving concurrent edits."""
        with self._lock_annotation(item, key) as path:
            stored = self.read_annotation(item, key) or before
            edges = np.where(after.edges != before.edges, after.edges, stored.edges)
            reviewed = np.where(after.reviewed != before.reviewed, after.reviewed, stored.reviewed)
            previous_values = before.metadata.model_dump()
            changed_values = {name: value for name, value in after.metadata if value != previous_values[name]}
            merged = Annotation(
                stored.metadata.model_copy(update=changed_values).with_timestamp(get_timestamp()), edges, reviewed
            )
            save_annotation(merged, path)
        return merged

    def import_annotation(self, item: DatasetItem, key: str, annotation: Annotation) -> None:
        """Store an external `annotation`. Of two different versions, the earlier one is archived."""
        annotation = replace(
            annotation, metadata=annotation.metadata.with_timestamp(annotation.metadata.saved_at or get_timestamp())
        )
        with self._lock_annotation(item, key) as path:
            try:
                stored = self.read_annotation(item, key)
            except CorruptFileError as error:  # keep the corrupt file, which may be recoverable
                self.read_errors[str(error)] = stored = None
                path.replace(path.with_suffix(".damaged"))
            if stored:
                if stored.has_same_content(annotation):
                    return
                earlier, annotation = sorted((stored, annotation), key=lambda version: version.metadata.saved_at)
                self.archive_version(item, key, earlier)
            save_annotation(annotation, path)

    def archive_version(self, item: DatasetItem, key: str, annotation: Annotation) -> None:
        """Write `annotation` to the item's `marks/earlier` directory."""
        create_directory(directory := self._get_item_directory(item) / "marks" / "earlier")
        save_annotation(annotation, directory / f"{key}-{re.sub('[^0-9]', '', annotation.metadata.saved_at)}.png")

    def iter_archived_versions(self, item: DatasetItem) -> Iterator[tuple[str, Annotation]]:
        """Yield (key, annotation) for each readable archived version of `item`."""
        for path in sorted((self._get_item_directory(item) / "marks" / "earlier").glob("[!.]*.png")):
            annotation = None
            with self.collect_errors():
                annotation = load_annotation(path, item.shape)
            if annotation:
                yield path.stem.rpartition("-")[0], annotation

    def get_bookmark(self, key: str) -> str | None:
        """Return the name of the item that the observer `key` opened last, or None."""
        with suppress(OSError, ValueError):
            return (self.directory / "observers" / f"{key}.txt").read_text()
        return None

    def set_bookmark(self, key: str, item: DatasetItem) -> None:
        """Record `item` as the one that the observer `key` opened last."""
        create_directory(self.directory / "observers")
        with write_atomically(self.directory / "observers" / f"{key}.txt") as temporary_path:
            temporary_path.write_text(item.name)
