"""Reads a video of a focus sweep, with one slice per frame.

Timestamps are missing, reordered or offset in many files, so frames are identified by the packet that they are decoded
from, and numbered in the order in which the decoder returns them.
"""

import zlib
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import dropwhile, islice
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ...core.diagnostics import DiagnosticCode, create_diagnostic
from ...core.errors import FibercloudError
from ...core.stack import MAX_PIXELS_PER_IMAGE, MAX_SLICE_COUNT
from ..read_errors import import_optional
from .series import ImageSeries, validate_sizes

VIDEO_SUFFIXES = (
    *(".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4"),
    *(".mpeg", ".mpg", ".mts", ".ts", ".webm", ".wmv"),
)
MAX_REVERSE_BLOCK_BYTES = 2**28  # of the frames that are decoded together while reading from last to first
RIFF_UNKNOWN_SIZE = 2**32 - 1  # written by recorders that cannot seek
MATROSKA_SEGMENT_ID = b"\x18\x53\x80\x67"
HEADER_SIZE_BYTES = 128


class Keyframe(NamedTuple):
    """A packet at which decoding can start."""

    packet_index: int
    fingerprint: tuple[int | None, int]  # identifies the packet after a seek
    timestamp: int  # only a hint for seeking


@dataclass
class FrameIndex:
    """The packet index of each frame in display order, and the keyframes by frame index."""

    packet_indices: list[int] = field(default_factory=list)
    keyframes: dict[int, Keyframe] = field(default_factory=dict)


def open_video(path: Path, _position: int) -> ImageSeries:
    """Open `path`. It is decoded once to index its frames, which are then decoded again on demand."""
    av = import_optional("av", "video", f"Reading {path.name}")
    with _open_stream(av, path) as stream:
        _validate_file_size(path, stream)
        validate_sizes(path, {"Y": stream.cctx.height, "X": stream.cctx.width})
        aspect_ratio = stream.sample_aspect_ratio or 1
        keyframes = _list_keyframes(path, stream)
    index = FrameIndex()
    for frame_index, frame in enumerate(_decode_frames(av, path)):
        if not frame_index:
            first_frame = frame
        elif (frame.height, frame.width) != (first_frame.height, first_frame.width):
            raise FibercloudError(f"{path} changes its frame size at frame {frame_index}.")
        if frame.key_frame and frame.pts in keyframes:
            index.keyframes[frame_index] = keyframes[frame.pts]
        index.packet_indices.append(frame.pts)
    if not index.packet_indices:
        raise EOFError
    is_high_bit_depth = first_frame.format.components[0].bits > 8
    is_transposed, row_direction, column_direction = _read_orientation(first_frame)
    frame_bytes = first_frame.height * first_frame.width * 3 * (1 + is_high_bit_depth)
    reader = FrameReader(av, path, index, max(MAX_REVERSE_BLOCK_BYTES // frame_bytes, 1))

    def read_plane(_time: int, _channel: int, z: int) -> np.ndarray:
        pixels = reader.read_frame(z).to_ndarray(format="rgb48le" if is_high_bit_depth else "rgb24")
        pixels = pixels.swapaxes(0, 1) if is_transposed else pixels
        return np.ascontiguousarray(pixels[::row_direction, ::column_direction])

    height, width = first_frame.height, first_frame.width
    if is_transposed:
        height, width, aspect_ratio = width, height, 1 / aspect_ratio
    sizes = {"Z": len(index.packet_indices), "Y": height, "X": width, "S": 3}
    distortion = create_diagnostic(DiagnosticCode.PIXELS_NOT_SQUARE, aspect_ratio=str(aspect_ratio))
    dtype = np.dtype("u2" if is_high_bit_depth else "u1")
    return ImageSeries(path, sizes, dtype, read_plane, diagnostics=() if aspect_ratio == 1 else (distortion,))


class FrameReader:
    """Random access to the frames of `index`. Reading from first to last decodes each frame once."""

    def __init__(self, av: ModuleType, path: Path, index: FrameIndex, reverse_block_length: int) -> None:
        self._av, self._path, self._index, self._reverse_block_length = av, path, index, reverse_block_length
        self._start_indices = [0, *index.keyframes]
        self._frames: Iterator[Any] = iter(())
        self._next_index = len(index.packet_indices)
        self._cache: dict[int, Any] = {}

    def read_frame(self, frame_index: int) -> Any:
        """Return the `av.VideoFrame` at `frame_index`."""
        if frame_index not in self._cache:
            is_reverse = frame_index + 1 in self._cache
            first_index = max(frame_index + 1 - self._reverse_block_length, 0) if is_reverse else frame_index
            self._cache.clear()
            self._cache = dict(enumerate(self._read_range(first_index, frame_index + 1), first_index))
        return self._cache[frame_index]

    def _read_range(self, start: int, stop: int) -> list[Any]:
        packet_indices = self._index.packet_indices
        nearest_index = self._start_indices[bisect_right(self._start_indices, start) - 1]
        for restart_index in (nearest_index, 0):  # a seek is inexact in some containers, and can miss its keyframe
            if not restart_index <= self._next_index <= start:
                keyframe = self._index.keyframes[restart_index] if restart_index else None
                self._frames, self._next_index = _decode_frames(self._av, self._path, keyframe), restart_index
            skipped_count, self._next_index = start - self._next_index, len(packet_indices)
            frames = list(islice(self._frames, skipped_count, skipped_count + stop - start))
            if [frame.pts for frame in frames] == packet_indices[start:stop]:
                self._next_index = stop
                return frames
        raise EOFError


@contextmanager
def _open_stream(av: ModuleType, path: Path) -> Iterator[Any]:
    # Pass a file object, so that FFmpeg never interprets the name as a URL or a pattern.
    options = {"max_pixels": str(MAX_PIXELS_PER_IMAGE)}  # limits the frames that are decoded to probe the stream
    with path.open("rb") as file, av.open(file, options=options) as container:
        stream = container.streams.video[0]
        stream.cctx.thread_type = "AUTO"
        yield stream


def _iter_packets(stream: Any) -> Iterator[Any]:
    """Yield the packets that have data. An empty one marks a dropped frame, and would flush the decoder."""
    return (packet for packet in stream.container.demux(stream) if packet.size)


def _compute_fingerprint(packet: Any) -> tuple[int | None, int]:
    """Return the byte position and a checksum. Small packets can share a position, or have none."""
    return packet.pos, zlib.crc32(packet)


def _list_keyframes(path: Path, stream: Any) -> dict[int, Keyframe]:
    """Return the keyframes by packet index; raise for a truncated packet or too many frames."""
    keyframes, fingerprints = {}, set()
    for packet_index, packet in enumerate(_iter_packets(stream)):
        if packet.is_corrupt:
            raise EOFError
        if packet_index == MAX_SLICE_COUNT:
            raise FibercloudError(f"{path} has more frames than the limit of {MAX_SLICE_COUNT:,} slices.")
        timestamp = packet.pts if packet.dts is None else packet.dts
        if (
            packet.is_keyframe
            and timestamp is not None
            and (fingerprint := _compute_fingerprint(packet)) not in fingerprints
        ):
            fingerprints.add(fingerprint)
            keyframes[packet_index] = Keyframe(packet_index, fingerprint, timestamp)
    return keyframes


def _decode_frames(av: ModuleType, path: Path, keyframe: Keyframe | None = None) -> Iterator[Any]:
    """Yield the frames from `keyframe` or the start, in display order. `pts` is replaced by the packet index."""
    with _open_stream(av, path) as stream:
        packets = _iter_packets(stream)
        if keyframe:
            stream.container.seek(keyframe.timestamp, stream=stream)
            packets = dropwhile(lambda packet: _compute_fingerprint(packet) != keyframe.fingerprint, packets)
        frames = _decode_packets(av, stream, enumerate(packets, keyframe.packet_index if keyframe else 0))
        # In an open group of pictures, frames that are displayed before a keyframe are decoded after it.
        yield from dropwhile(lambda frame: frame.pts != keyframe.packet_index, frames) if keyframe else frames


def _decode_packets(av: ModuleType, stream: Any, indexed_packets: Iterator[tuple[int, Any]]) -> Iterator[Any]:
    has_keyframe = False
    for packet_index, packet in indexed_packets:
        has_keyframe |= packet.is_keyframe
        packet.pts, packet.dts = packet_index, None
        try:
            yield from stream.cctx.decode(packet)
        except av.InvalidDataError:
            if has_keyframe:  # a capture may begin with frames whose references were not recorded
                raise
    yield from stream.cctx.decode(None)


def _validate_file_size(path: Path, stream: Any) -> None:
    """Raise `EOFError` if the container declares more bytes than `path` has. Durations are too inexact for this."""
    with path.open("rb") as file:
        header = file.read(HEADER_SIZE_BYTES)
    declared_size = 0
    if header.startswith(b"RIFF"):
        declared_size = int.from_bytes(header[4:8], "little") % RIFF_UNKNOWN_SIZE
    elif "matroska" in stream.container.format.name and (size_field := header.partition(MATROSKA_SEGMENT_ID)[2]):
        byte_count = 9 - size_field[0].bit_length()  # a variable-length integer; all ones is an unknown size
        value_mask = 2 ** (7 * byte_count) - 1
        declared_size = (int.from_bytes(size_field[:byte_count]) & value_mask) % value_mask
    elif len(stream.index_entries):
        last_entry = stream.index_entries[len(stream.index_entries) - 1]
        declared_size = last_entry.pos + last_entry.size
    if declared_size > path.stat().st_size:
        raise EOFError


def _read_orientation(frame: Any) -> tuple[bool, int, int]:
    """Return whether a player transposes `frame`, and then the direction (1 or -1) of its rows and of its columns."""
    if (side_data := frame.side_data.get("DISPLAYMATRIX")) is None:
        return False, 1, 1
    matrix = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)[:2, :2]  # displayed (x, y) = coded (x, y) @ matrix
    is_transposed = bool(abs(matrix[0, 1]) > abs(matrix[0, 0]))
    x_factor, y_factor = (matrix[::-1] if is_transposed else matrix).diagonal()
    return is_transposed, -1 if y_factor < 0 else 1, -1 if x_factor < 0 else 1
