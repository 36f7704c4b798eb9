"""One observer's annotation of one item, as a palette PNG that any image viewer displays."""

import json
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from ..core.annotations import Annotation, AnnotationMetadata
from ..core.schemas import AnnotationRecord, validate_record
from .atomic import write_atomically
from .read_errors import translate_read_errors, validate_format_version

ANNOTATION_FORMAT_VERSION = 1
PNG_TEXT_KEY = "fibercloud"
REVIEWED_BIT, EDGE_BIT = 1, 2  # the bits of a pixel
PALETTE = [128, 128, 128, 0, 0, 0, 200, 160, 0, 255, 255, 255]
FILE_KIND = "an annotation"


def encode_annotation_metadata(metadata: AnnotationMetadata) -> AnnotationRecord:
    """Convert `metadata` to its stored form."""
    return {
        "format": ANNOTATION_FORMAT_VERSION,
        "observer": metadata.observer,
        "status": metadata.status,
        "saved": metadata.saved_at,
        "from_proposal": metadata.from_proposal,
        "saw_others": metadata.saw_others,
    }


def decode_annotation_metadata(record: AnnotationRecord) -> AnnotationMetadata:
    """Convert a validated `record`; a missing key takes its default."""
    return AnnotationMetadata(
        observer=record["observer"],
        status=record.get("status", "open"),
        saved_at=record.get("saved", ""),
        from_proposal=record.get("from_proposal", False),
        saw_others=record.get("saw_others", False),
    )


def save_annotation(annotation: Annotation, path: Path) -> None:
    """Write the masks and the metadata of `annotation` to one file, so that they are replaced atomically."""
    image = Image.fromarray(annotation.reviewed * np.uint8(REVIEWED_BIT) | annotation.edges * np.uint8(EDGE_BIT))
    image.putpalette(PALETTE)
    png_info = PngImagePlugin.PngInfo()
    png_info.add_text(PNG_TEXT_KEY, json.dumps(encode_annotation_metadata(annotation.metadata)))
    with write_atomically(path) as temporary_path:
        image.save(temporary_path, "PNG", pnginfo=png_info, compress_level=2)


def _parse_metadata(image: Image.Image, path: Path) -> AnnotationMetadata:
    record = json.loads(image.info[PNG_TEXT_KEY])
    validate_format_version(path, record["format"], ANNOTATION_FORMAT_VERSION)
    return decode_annotation_metadata(validate_record(AnnotationRecord, record))


def load_annotation_metadata(path: Path) -> AnnotationMetadata:
    """Read the metadata at `path` without decoding the pixels."""
    with translate_read_errors(path, FILE_KIND), PngImagePlugin.PngImageFile(path) as image:
        return _parse_metadata(image, path)


def load_annotation(path: Path, shape: tuple[int, int]) -> Annotation:
    """Read the annotation at `path`; raise `CorruptFileError` unless its (height, width) is `shape`."""
    with translate_read_errors(path, FILE_KIND), PngImagePlugin.PngImageFile(path) as image:
        if (image.height, image.width) != shape:
            raise ValueError("the image shape differs from the item's shape")
        metadata, pixels = _parse_metadata(image, path), np.asarray(image)
    return Annotation(metadata, pixels & EDGE_BIT > 0, pixels & REVIEWED_BIT > 0)
