from fractions import Fraction

import av
import numpy as np
import pytest

import napari_fibercloud as fc
from napari_fibercloud.io.images import video

FRAME_COUNT = 30
LEVELS = 20 + 7 * np.arange(FRAME_COUNT)


def write_video(path, codec, *, timestamps=range(FRAME_COUNT), audio_seconds=0, orientation=None, **options):
    """Write frames whose gray level is `LEVELS`, except for a white corner at the origin."""
    with av.open(path, "w", container_options={"movflags": "faststart"} if path.suffix == ".mp4" else {}) as container:
        pixel_format = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        options |= {"g": "8"} if codec == "libvpx" else {"g": "8", "qmin": "2", "qmax": "3"}
        stream = container.add_stream(codec, 25, options=options, width=64, height=48, pix_fmt=pixel_format)
        if orientation:
            stream.set_display_rotation(*orientation[:1], hflip=orientation[1])
        audio = container.add_stream("mp2", 32_000, layout="mono") if audio_seconds else None
        for level, timestamp in zip(LEVELS, timestamps, strict=True):
            pixels = np.full((48, 64, 3), level, np.uint8)
            pixels[:8, :8] = 255
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = timestamp, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:
            samples = av.AudioFrame.from_ndarray(np.zeros((1, 32_000 * audio_seconds), np.int16), layout="mono")
            samples.sample_rate, samples.pts = 32_000, 0
            container.mux(audio.encode(samples) + audio.encode())


DROPPED_FRAME_TIMESTAMPS = [index + 5 * (index // 7) for index in range(FRAME_COUNT)]


@pytest.mark.parametrize(
    ("suffix", "codec", "options"),
    [
        (".avi", "mpeg4", {"bf": "2"}),
        (".mp4", "mpeg4", {"bf": "2"}),
        (".avi", "libx264", {"bf": "3"}),
        (".mkv", "libx264", {"x264-params": "open-gop=1:bframes=3:b-adapt=0"}),
        (".mpg", "mpeg2video", {"bf": "2"}),
        (".mts", "libx264", {}),
        (".wmv", "wmv2", {}),
        (".webm", "libvpx", {}),
        (".avi", "mjpeg", {"timestamps": DROPPED_FRAME_TIMESTAMPS}),
        (".avi", "mpeg4", {"timestamps": DROPPED_FRAME_TIMESTAMPS}),
        (".mkv", "mpeg4", {"audio_seconds": 4}),
        (".mp4", "mpeg4", {"audio_seconds": 4}),
        (".mkv", "mpeg4", {"timestamps": range(250, 250 + FRAME_COUNT)}),
        (".mp4", "libx264", {"timestamps": range(250, 250 + FRAME_COUNT)}),
    ],
)
def test_every_frame_is_one_slice_in_any_order_of_access(suffix, codec, options, tmp_path, monkeypatch):
    monkeypatch.setattr(video, "MAX_REVERSE_BLOCK_BYTES", 10 * 48 * 64 * 3)
    write_video(path := tmp_path / f"a{suffix}", codec, **options)
    stack = fc.read(path)
    assert stack.shape == (FRAME_COUNT, 48, 64)
    indices = [*range(FRAME_COUNT), *reversed(range(FRAME_COUNT)), 17, 17, 8, 25, 7]
    with av.open(path) as container:
        expected = np.array([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
    assert np.all(np.diff(expected.mean(axis=(1, 2, 3))) > 0)
    assert np.array_equal([stack.image(index) for index in indices], expected[indices])


@pytest.mark.parametrize(("suffix", "codec"), [(".mp4", "mpeg4"), (".webm", "libvpx"), (".avi", "mjpeg")])
def test_video_truncated_between_packets_is_rejected(suffix, codec, tmp_path, run_rejected_command):
    write_video(path := tmp_path / f"a{suffix}", codec)
    with av.open(path) as container:
        byte_positions = [packet.pos for packet in container.demux()]
    path.write_bytes(path.read_bytes()[: byte_positions[24]])
    assert "truncated" in run_rejected_command("info", path)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("quarter_turn_count", range(4))
def test_display_matrix_is_applied(quarter_turn_count, is_mirrored, tmp_path):
    write_video(tmp_path / "a.mov", "mjpeg")
    write_video(tmp_path / "b.mov", "mjpeg", orientation=(90 * quarter_turn_count, is_mirrored))
    expected = np.rot90(fc.read(tmp_path / "a.mov").image(3), quarter_turn_count)
    assert np.array_equal(fc.read(tmp_path / "b.mov").image(3), expected[:, ::-1] if is_mirrored else expected)


def test_16_bit_video_keeps_its_bit_depth(tiny_stack, tmp_path):
    with av.open(tmp_path / "a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 25, width=14, height=12, pix_fmt="gray16le")
        for image in (*(tiny_stack.astype("u2") * 16), None):
            container.mux(stream.encode(None if image is None else av.VideoFrame.from_ndarray(image, "gray16le")))
    np.testing.assert_allclose(fc.read(tmp_path / "a.mkv").to_array()[..., 0].astype(int), tiny_stack * 16.0, atol=2)
