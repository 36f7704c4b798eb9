"""The order and spacing of slices, from file names and from recorded z positions."""

import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

import napari_fibercloud as fc
from napari_fibercloud.io.images.numbering import order_slices
from napari_fibercloud.io.images.z_positions import sort_slices

NAME_FORMATS = [
    *(
        lambda time, text=text: time.strftime(text)
        for text in (
            "%a %b %d %H-%M-%S",
            "%A, %B %d, %Y %I.%M.%S %p",
            "Screenshot %Y-%m-%d at %I.%M.%S %p",
            "%d.%m.%Y %H.%M.%S",
            "%m-%d-%y_%H-%M-%S",
            "%d%b%Y_%Hh%Mm%Ss",
            "IMG_%Y%m%d_%H%M%S",
            "%Y%m%d%H%M%S%f",
            "%y%m%d_%H%M%S",
            "%Y_%m_%d_%H_%M_%S_%f",
            "40x_%H-%M-%S",
            "snap_%H_%M_%S.%f",
            "Snap-%H%M%S",
        )
    ),
    lambda time: f"{time.timestamp():.0f}",
    lambda time: f"frame_{time.timestamp() * 1000:.0f}",
    lambda time: f"frame_{time.timestamp()}",
]
START_TIMES = [(2025, 11, 3, 14, 20, 34), (2025, 12, 31, 23, 59, 40), (2026, 3, 9, 12, 59, 41), (2026, 3, 9, 9, 59, 0)]
ELAPSED_SECONDS = [0, 7.25, 15.1, 22, 29.73, 37.3, 44.01, 52.2, 75.9]


def order_names(names):
    paths = [Path(f"{name}.jpg") for name in names]
    slice_order = order_slices(random.Random(0).sample(paths, len(paths)), Path())
    assert slice_order.paths == paths
    return slice_order


@pytest.mark.parametrize("format_name", NAME_FORMATS)
def test_timestamps_give_the_order_and_no_spacing(format_name):
    for start in START_TIMES:
        times = [datetime(*start, tzinfo=UTC) + timedelta(seconds=seconds) for seconds in ELAPSED_SECONDS]
        assert order_names(map(format_name, times))[1:] == (None, ())


@pytest.mark.parametrize(
    "name_format", ["DSC0{0}", "IMG_{0}", "20251103_1420{1:02}_{0}", "{0}_17306436{1:02}", "IMG_{0} 14-20-{1:02}"]
)
@pytest.mark.parametrize("first_after_wrap", [0, 1])
def test_wrapped_counter_continues_and_keeps_its_gaps(name_format, first_after_wrap):
    counters = [9995, 9996, 9998, 9999, *range(first_after_wrap, first_after_wrap + 4)]
    seconds = [1, 4, 9, 11, 11, 20, 26, 27]
    names = [name_format.format(f"{counter:04}", second) for counter, second in zip(counters, seconds, strict=True)]
    assert order_names(names).z_positions == (0, 1, 3, 4, 5, 6, 7, 8)


@pytest.mark.parametrize("name_format", ["{:06}", "1{:05}", "s_01_02_{:02}", "z{:02}_01_01", "1730643634_{}"])
@pytest.mark.parametrize("slice_count", [12, 130])
def test_counter_that_resembles_a_time_keeps_its_gaps(name_format, slice_count):
    indices = tuple(index for index in range(slice_count) if index != 5)
    assert order_names(map(name_format.format, indices)).z_positions == indices


@pytest.mark.parametrize(
    "labels", [("Nov 03 14-20-{}", "Nov 05 14-20-{}"), ("14-20-{}_ch0", "14-20-{}_ch1"), ("17306436{}", "17306536{}")]
)
def test_two_timestamped_series_are_rejected(labels):
    paths = [Path(label.format(second) + ".jpg") for label in labels for second in (11, 15, 26)]
    with pytest.raises(fc.FibercloudError, match="more than one series"):
        order_slices(paths, Path())


def test_exif_times_can_contradict_a_wrap(tiny_stack, tmp_path):
    for second, counter in enumerate((1, 2, 3, 9997, 9998, 9999)):
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"2025:11:03 14:20:{second:02}"
        Image.fromarray(tiny_stack[0]).save(tmp_path / f"DSC{counter:05}.JPG", exif=exif)
    with pytest.raises(fc.FibercloudError, match="more than one series"):
        fc.read(tmp_path)


@pytest.mark.parametrize("unit", [{"PositionZUnit": ["µm"] * 9}, {}])
@pytest.mark.parametrize(
    ("steps", "expected_indices", "codes"),
    [
        ([0, 1, 3, 2, 4, 5, 6, 7, 8], [0, 1, 3, 2, 4, 5, 6, 7, 8], ["reordered"]),
        ([8, 7, 5, 6, 4, 3, 2, 1, 0], [0, 1, 3, 2, 4, 5, 6, 7, 8], ["reordered"]),
        ([4, 0, 1, 2, 3, 5, 6, 7, 8], [1, 2, 3, 4, 0, 5, 6, 7, 8], ["reordered"]),
        ([0, 1, 2, 3, 4, 3.01, 2, 1, 0], [0, 1, 2, 3, 4], ["repeated"]),
        ([0, 1, 2, 2.01, 2, 3, 4, 5, 6], [0, 1, 2, 5, 6, 7, 8], ["repeated"]),
        ([0, 1, 2, 2, 4, 5, 6, 7, 8], [0, 1, 2, 4, 5, 6, 7, 8], ["repeated", "uneven"]),
        ([0, 0.01, 0, 0, 0.01, 0, -0.01, 0, 0], range(9), []),  # a piezo moved the focus
    ],
)
def test_slices_follow_their_recorded_positions(steps, expected_indices, codes, unit, tiny_stack, tmp_path):
    planes = {"PositionZ": [800 + 2 * step for step in steps], **unit}
    tifffile.imwrite(tmp_path / "a.ome.tif", tiny_stack, metadata={"axes": "ZYX", "PhysicalSizeZ": 2, "Plane": planes})
    stack = fc.read(tmp_path / "a.ome.tif")
    assert np.array_equal([stack.image(index) for index in range(stack.shape[0])], tiny_stack[expected_indices])
    assert stack.geometry.z_step == 2
    assert [diagnostic.code for diagnostic in stack.diagnostics] == [f"z_positions_{code}" for code in codes]


@given(
    st.sampled_from([(0.25, 0.1), (0.15, 0.1), (1 / 3, 0.1), (0.125, 0.05), (2.5, 1), (1.5, 1)]),
    st.floats(-9000, 9000),
    st.sampled_from([-1, 1]),
    st.booleans(),
)
def test_rounded_positions_are_evenly_spaced(step_and_resolution, origin, direction, is_declared):
    step, resolution = step_and_resolution
    positions = np.rint((origin + direction * step * np.arange(30)) / resolution) * resolution
    layout = sort_slices(positions, step if is_declared else None)
    assert layout == (list(range(30)), pytest.approx(step, rel=0 if is_declared else 0.01), None, ())


def test_each_file_of_a_directory_has_its_own_position(tiny_stack, tmp_path):
    for name, index in zip("fbadcheig", range(9), strict=True):
        metadata = {"axes": "YX", "Plane": {"PositionZ": [0.004 * index], "PositionZUnit": ["mm"]}}
        tifffile.imwrite(tmp_path / f"{name}.ome.tif", tiny_stack[index], metadata=metadata)
    stack = fc.read(tmp_path)
    assert np.array_equal(stack.to_array(), tiny_stack)
    assert stack.geometry.z_step == 4


def test_nd2_uses_measured_positions(shared, monkeypatch):
    columns = {"Index": range(11), "Z Coord [µm]": [0, 6, 12, 18, 30, 36, 42, 48, 54, 60, 66]}
    monkeypatch.setattr("nd2.ND2File.events", lambda *_, **__: columns)
    assert fc.read(shared / "data/formats/nd2/example-zstack.nd2").uneven == (0, 1, 2, 3, *range(5, 12))
