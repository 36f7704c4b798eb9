import json
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import napari_fibercloud as fc
from napari_fibercloud.io.images.numbering import order_slices

UNKNOWN_SPACING = (None, None, None)
FILE_NAME_FORMATS = [
    "z{}.png".format,
    "20240312_{:03}.png".format,
    "20240312_{:06}.png".format,
    lambda n: f"{n / 4:.2f}um.png",
]


def write_page_by_page(path, stack, **options):
    with tifffile.TiffWriter(path) as writer:
        for image in stack:
            writer.write(image, **options)


def to_rgb(stack):
    return np.stack([stack] * 3, axis=-1)


TIFF_WRITERS = {
    "plain": lambda p, s: tifffile.imwrite(p, s, metadata=None),
    "shaped": tifffile.imwrite,
    "big": lambda p, s: tifffile.imwrite(p, s, bigtiff=True),
    "lzw": lambda p, s: tifffile.imwrite(p, s, compression="lzw"),
    "big-endian": lambda p, s: tifffile.imwrite(p, s.astype("u2"), byteorder=">"),
    "white is zero": lambda p, s: tifffile.imwrite(p, ~s, photometric="miniswhite"),
    "imagej": lambda p, s: tifffile.imwrite(p, s, imagej=True, metadata={"axes": "ZYX"}),
    "imagej, unlabelled": lambda p, s: tifffile.imwrite(p, s, imagej=True),
    "imagej, one header": lambda p, s: tifffile.imwrite(p, s, imagej=True, truncate=True, metadata={"axes": "ZYX"}),
    "ome": lambda p, s: tifffile.imwrite(p, s, ome=True, metadata={"axes": "ZYX"}),
    "page by page": write_page_by_page,
    "page by page, bare": lambda p, s: write_page_by_page(p, s, metadata=None),
    "page by page, rgb": lambda p, s: write_page_by_page(p, to_rgb(s)),
    "rgb": lambda p, s: tifffile.imwrite(p, to_rgb(s)),
    "rgba": lambda p, s: tifffile.imwrite(p, np.stack([s] * 4, axis=-1)),
    "planar": lambda p, s: tifffile.imwrite(p, np.stack([s] * 3, axis=1), photometric="rgb", planarconfig="separate"),
    "72 dpi": lambda p, s: tifffile.imwrite(p, s, resolution=(72, 72), resolutionunit="inch"),
    "72 dpi in cm": lambda p, s: tifffile.imwrite(p, s, resolution=(28.346, 28.346), resolutionunit="centimeter"),
    "72 dpi, imagej": lambda p, s: tifffile.imwrite(
        p, s, imagej=True, resolution=(72, 72), metadata={"axes": "ZYX", "unit": "inch", "spacing": 1}
    ),
}


def read_grayscale(stack):
    return stack.to_array()[..., 1] if stack.color else stack.to_array()


@pytest.mark.parametrize("kind", TIFF_WRITERS)
def test_every_tiff_variant_has_equal_pixels_and_no_calibration(kind, tiny_stack, tmp_path):
    TIFF_WRITERS[kind](tmp_path / "a.tif", tiny_stack)
    stack = fc.read(tmp_path / "a.tif")
    assert np.array_equal(read_grayscale(stack), tiny_stack)
    assert stack.geometry.spacing == UNKNOWN_SPACING


@pytest.mark.parametrize("kind", ["plain", "lzw", "imagej", "imagej, one header", "ome", "page by page"])
@pytest.mark.parametrize("kept_fraction", [0, 0.02, 0.3, 0.6])
def test_truncated_tiff_is_rejected_with_its_name(kind, kept_fraction, slices, tmp_path, run_rejected_command):
    path = tmp_path / "cut.tif"
    TIFF_WRITERS[kind](path, slices)
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    error_message = run_rejected_command("info", path)
    assert "cut.tif" in error_message
    assert ("truncated" if kept_fraction else "empty") in error_message


@pytest.mark.parametrize(
    ("options", "spacing"),
    [
        ({"imagej": True, "resolution": (2, 4), "metadata": {"unit": "micron", "spacing": -3}}, (3, 0.25, 0.5)),
        ({"imagej": True, "resolution": (0.002, 0.002), "metadata": {"unit": "nm", "spacing": 300}}, (0.3, 0.5, 0.5)),
        ({"imagej": True, "resolution": (2, 2), "metadata": {"unit": "\\u00B5m"}}, (None, 0.5, 0.5)),
        ({"imagej": True, "resolution": (1, 1), "metadata": {"unit": "pixel", "spacing": 1}}, UNKNOWN_SPACING),
        ({"resolution": (20_000, 20_000), "resolutionunit": "centimeter", "metadata": {}}, (None, 0.5, 0.5)),
        (
            {
                "ome": True,
                "metadata": {
                    "PhysicalSizeX": 500,
                    "PhysicalSizeXUnit": "nm",
                    "PhysicalSizeY": 0.5,
                    "PhysicalSizeZ": 0.002,
                    "PhysicalSizeZUnit": "mm",
                },
            },
            (2, 0.5, 0.5),
        ),
    ],
)
def test_calibration_is_converted_from_any_unit(options, spacing, tiny_stack, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", tiny_stack, **options | {"metadata": options["metadata"] | {"axes": "ZYX"}})
    assert fc.read(tmp_path / "a.tif").geometry.spacing == pytest.approx(spacing)


def test_recorded_uneven_z_positions_are_applied(slices, web, tmp_path, compute_f_score, cloud):
    kept_indices = [z for z in range(len(slices)) if z not in (8, 17)]
    planes = {"PositionZ": [900 - 5.0 * z for z in kept_indices], "PositionZUnit": ["µm"] * len(kept_indices)}
    tifffile.imwrite(tmp_path / "a.ome.tif", slices[kept_indices], metadata={"axes": "ZYX", "Plane": planes})
    actual_cloud = fc.reconstruct(tmp_path / "a.ome.tif")
    assert actual_cloud.geometry.z_step == 5
    assert compute_f_score(actual_cloud) > compute_f_score(cloud) - 0.05


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_channel_and_time_are_selected_and_reported(kind, tiny_stack, tmp_path, cli, run_rejected_command):
    hyperstack = np.random.default_rng(0).integers(0, 255, (2, 9, 3, 12, 14), np.uint8)
    tifffile.imwrite(
        tmp_path / "a.tif", hyperstack, metadata={"axes": "TZCYX"}, photometric="minisblack", **{kind: True}
    )
    assert np.array_equal(fc.read(tmp_path / "a.tif", time=1, channel=2).to_array(), hyperstack[1, :, 2])
    assert "channel 0 (0 to 2), time 0 (0 to 1)" in cli("info", tmp_path / "a.tif")
    assert "no channel 3" in run_rejected_command("info", tmp_path / "a.tif", "--channel", 3)


def test_stage_position_is_selected(tiny_stack, tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        for step in (1, 2):
            writer.write(tiny_stack // step, metadata={"axes": "ZYX", "PhysicalSizeZ": step + 0.5})
    stack = fc.read(tmp_path / "a.ome.tif", position=1)
    assert np.array_equal(stack.to_array(), tiny_stack // 2)
    assert stack.geometry.z_step == 2.5


def test_time_series_requires_time_as_z(tiny_stack, tmp_path, run_rejected_command):
    tifffile.imwrite(tmp_path / "a.tif", tiny_stack, imagej=True, metadata={"axes": "TYX"})
    assert "no z axis" in run_rejected_command("info", tmp_path / "a.tif")
    assert np.array_equal(fc.read(tmp_path / "a.tif", time_as_z=True).to_array(), tiny_stack)


def test_header_above_the_size_limits_is_rejected(tmp_path, run_rejected_command):
    tifffile.imwrite(tmp_path / "a.tif", shape=(2, 20_000, 20_000), dtype="u1")
    assert "limits" in run_rejected_command("info", tmp_path / "a.tif")


def save_slices(directory, stack, names):
    for image, name in zip(stack, names, strict=True):
        Image.fromarray(image).save(directory / name)


@pytest.mark.parametrize("suffix", [".tif", ".PNG", ".bmp"])
def test_directories_lists_and_patterns_sort_naturally_and_skip_other_files(suffix, tiny_stack, tmp_path):
    names = [f"40x_s{5 * (n + 1)}{suffix}" for n in range(9)]
    save_slices(tmp_path, tiny_stack, names)
    for unrelated_name in ("Thumbs.db", "._" + names[0], "notes.txt"):
        (tmp_path / unrelated_name).write_text("clutter")
    for input_source in (tmp_path, sorted(tmp_path.glob("40x*")), tmp_path / f"*{suffix}"):
        stack = fc.read(input_source)
        assert np.array_equal(stack.to_array(), tiny_stack)
        assert stack.notes == ()


def test_16_bit_color_png_keeps_its_bit_depth(tiny_stack, tmp_path):
    for index, image in enumerate(to_rgb(tiny_stack).astype("u2") * 16):
        imagecodecs.imwrite(tmp_path / f"{index}.png", image)
    assert np.array_equal(read_grayscale(fc.read(tmp_path)), tiny_stack.astype("u2") * 16)


@given(
    st.integers(1, 20), st.integers(0, 200), st.sets(st.integers(1, 18), max_size=3), st.sampled_from(FILE_NAME_FORMATS)
)
def test_gap_does_not_shift_later_slices(increment, start, missing, name):
    indices = [index for index in range(20) if index not in missing]
    slice_order = order_slices([Path(name(start + increment * index)) for index in reversed(indices)], Path())
    assert list(slice_order.z_positions or range(20)) == indices
    assert bool(slice_order.diagnostics) == bool(missing)


@pytest.mark.parametrize(
    "names",
    [
        [f"z_{value}.png" for value in (-1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2, 2.5)],
        [f"z_{2.5 * n}um.png" for n in range(9)],
        [f"z_{2.5 * n}.png".replace(".", ",", 1) for n in range(9)],
        [f"z_{0.25 * n:.2f}.png".replace(".", ",", 1) for n in range(9)],
        [f"z_{5 * n:+04}.png" for n in range(-4, 5)],
        [f"z{5 * n}um.png" for n in range(-6, 3)],
        [f"z{n}.png" for n in range(-8, 1)],
        [f"z{n}.png" for n in range(-1, 8)],
        [f"z{n:+}.png".replace("+0", "0") for n in range(-7, 2)],
        [f"v1.{n}.png" for n in range(5, 14)],
        [f"Stack-{n}.png" for n in range(4, 13)],
        [f"IMG_20260304_10{1154 + 2 * n + 40 * (n > 2)}.png" for n in range(9)],
        [f"img{n}_t{n * n + 3}.png" for n in range(9)],
    ],
)
def test_signed_decimal_and_timestamp_numberings_are_evenly_spaced(names, tiny_stack, tmp_path):
    save_slices(tmp_path, tiny_stack, names)
    assert np.array_equal(fc.read(tmp_path).to_array(), tiny_stack)


@pytest.mark.parametrize(
    "names", [("a{}.png", "b{}.png"), ("z{}_ch0.png", "z{}_ch1.png"), ("{}.png", "{}.bmp"), ("z{}.png", "z-{}.png")]
)
def test_two_series_in_one_directory_are_reported(names, tiny_stack, tmp_path, run_rejected_command):
    for name in names:
        save_slices(tmp_path, tiny_stack, map(name.format, range(9)))
    error_message = run_rejected_command("info", tmp_path)
    assert all(name.format(0) in error_message for name in names)


@pytest.mark.parametrize("separator", ",.")
@pytest.mark.parametrize(("first", "second"), [(10, 2), (2, 8), (3, 3)])
def test_two_counters_are_not_parsed_as_a_decimal(separator, first, second):
    names = [
        Path(f"img_{first_index}{separator}{second_index}.tif")
        for first_index in range(first)
        for second_index in range(second)
    ]
    for files in (names, names[:-1]):
        with pytest.raises(fc.FibercloudError, match="more than one series"):
            order_slices(files, Path())


@pytest.mark.parametrize("step", [0.1, 0.2, 0.3, 1 / 3, 0.5, 0.75, 2.5])
def test_decimal_names_with_a_gap_stay_one_series(step):
    indices = [index for index in range(24) if index != 7]
    slice_order = order_slices([Path(f"z{3 + step * index:.3f}.tif") for index in indices], Path())
    np.testing.assert_allclose(slice_order.z_positions, indices, atol=0.05)


def test_unrelated_file_does_not_make_dashes_minus_signs():
    names = [Path(f"web-{index}.png") for index in range(9)]
    assert order_slices([*names, Path("thumb.png")], Path()).paths == names


def test_mismatched_or_corrupt_slice_is_reported(tiny_stack, tmp_path, run_rejected_command):
    save_slices(tmp_path, tiny_stack, (f"{n}.png" for n in range(9)))
    Image.fromarray(tiny_stack[0, :5]).save(tmp_path / "0.png")
    assert "0.png is 5 x 14" in run_rejected_command("info", tmp_path)
    (tmp_path / "0.png").write_bytes((tmp_path / "1.png").read_bytes()[:-60])
    assert "0.png is corrupt" in run_rejected_command("reconstruct", tmp_path, "-o", tmp_path / "a.ply")


def test_ome_zarr(tiny_stack, tmp_path):
    import ngff_zarr

    units = {"z": "micrometer", "y": "nanometer", "x": "nanometer"}
    image = ngff_zarr.to_ngff_image(
        np.stack([tiny_stack, ~tiny_stack]), list("czyx"), {"z": 2, "y": 500, "x": 500}, axes_units=units
    )
    ngff_zarr.to_ngff_zarr(str(tmp_path / "a.ome.zarr"), ngff_zarr.to_multiscales(image, [], chunks=4))
    stack = fc.read(tmp_path / "a.ome.zarr", channel=1)
    assert np.array_equal(stack.to_array(), ~tiny_stack)
    assert stack.geometry.spacing == (2, 0.5, 0.5)


@pytest.mark.parametrize(
    ("name", "count", "spacing"),
    [
        ("nd2/example-zstack.nd2", 11, (6, 0.32339, 0.32339)),
        ("lif/PR2729_frameOrderCombinedScanTypes.lif", 3, (6.228, 3.968, 3.968)),
        ("czi/CellDivision_T3_Z5_CH2_X240_Y170.czi", 5, (0.32, 0.09058, 0.09058)),
        ("deltavision/toxo.dv", 17, (0.3, 0.13262, 0.13262)),
        ("ome/z-series.ome.tif", 5, UNKNOWN_SPACING),
        ("ome/multi-channel-z-series.ome.tif", 5, UNKNOWN_SPACING),
        ("ome/multifile", 5, UNKNOWN_SPACING),
        ("ome/multifile/multifile-Z3.ome.tiff", 5, UNKNOWN_SPACING),
    ],
)
def test_public_microscope_files(name, count, spacing, shared, cli):
    metadata = json.loads(cli("info", shared / "data/formats" / name, "--json"))
    assert metadata["shape"][0] == count
    assert metadata["spacing_um"] == [size and pytest.approx(size, rel=1e-3) for size in spacing]
    last = {axis: choice["count"] - 1 for axis, choice in metadata["choices"].items()}
    pixels = fc.read(shared / "data/formats" / name, **last).to_array()
    assert pixels.std() > 0
    assert pixels.shape == tuple(metadata["shape"])
    assert fc.reconstruct(pixels[:, :64, :64]).extent[0] == count


@pytest.mark.parametrize("name", ["lsm/test.lsm", "imagej/32x32x6x12-IJ-LUT.tif"])
def test_public_files_without_a_z_axis_are_rejected(name, shared, run_rejected_command):
    assert "no z axis" in run_rejected_command("info", shared / "data/formats" / name)


@pytest.mark.parametrize(("suffix", "module"), [("nd2", "nd2"), ("lif", "liffile"), ("czi", "czifile")])
def test_corrupt_file_and_missing_extra_are_reported(suffix, module, tmp_path, run_rejected_command, monkeypatch):
    (tmp_path / f"a.{suffix}").write_bytes(b"not an image" * 20)
    assert f"a.{suffix} is corrupt" in run_rejected_command("info", tmp_path / f"a.{suffix}")
    monkeypatch.setitem(sys.modules, module, None)
    assert f'pip install ".[{suffix}]"' in run_rejected_command("info", tmp_path / f"a.{suffix}")


@pytest.mark.parametrize("gap", [500, 5e-7])
def test_positions_without_a_unit_never_override_the_step(gap, tiny_stack, tmp_path):
    metadata = {
        "axes": "ZYX",
        "PhysicalSizeZ": 500,
        "PhysicalSizeZUnit": "nm",
        "Plane": {"PositionZ": [gap * z for z in range(9)]},
    }
    tifffile.imwrite(tmp_path / "a.ome.tif", tiny_stack, metadata=metadata)
    assert fc.read(tmp_path / "a.ome.tif").geometry.z_step == 0.5


def test_an_ome_set_with_a_file_for_each_plane_and_channel(tiny_stack, tmp_path, run_rejected_command):
    names = {(z, c): f"s_Z{z}_C{c}.ome.tif" for z in range(9) for c in range(2)}
    links = "".join(
        f'<TiffData FirstZ="{z}" FirstC="{c}" PlaneCount="1"><UUID FileName="{name}">urn:uuid:{z}{c}</UUID></TiffData>'
        for (z, c), name in names.items()
    )
    pixels = '<Pixels DimensionOrder="XYCZT" Type="uint8" SizeX="14" SizeY="12" SizeZ="9" SizeC="2" SizeT="1">'
    for (z, c), name in names.items():
        xml = f'<OME xmlns="ome" UUID="urn:uuid:{z}{c}"><Image>{pixels}{links}</Pixels></Image></OME>'
        tifffile.imwrite(tmp_path / name, tiny_stack[z] // (c + 1), description=xml, metadata=None)
    (tmp_path / "thumb.tif").touch()
    outputs = "-o", tmp_path / "a.ply", "--depth-map", tmp_path / names[3, 1], "--overwrite"
    assert "is an input" in run_rejected_command("reconstruct", tmp_path / names[0, 0], *outputs)
    for stack in (fc.read(tmp_path, channel=1), fc.read(tmp_path / "*_C1.ome.tif")):
        assert np.array_equal(stack.to_array(), tiny_stack // 2)


@pytest.mark.parametrize(("version", "file"), [("0.4", ".zattrs"), ("0.5", "zarr.json")])
def test_zarr_multiscale_scale_multiplies_the_level_scale(version, file, tiny_stack, tmp_path):
    import ngff_zarr

    image = ngff_zarr.to_ngff_image(
        tiny_stack, list("zyx"), {"z": 2, "y": 1, "x": 1}, axes_units=dict.fromkeys("zyx", "um")
    )
    ngff_zarr.to_ngff_zarr(str(tmp_path / "a.zarr"), ngff_zarr.to_multiscales(image, []), version=version)
    metadata = json.loads((tmp_path / "a.zarr" / file).read_text())
    levels = (metadata["attributes"]["ome"] if "attributes" in metadata else metadata)["multiscales"][0]
    levels["coordinateTransformations"] = [{"type": "scale", "scale": [2.5, 0.3, 0.3]}]
    (tmp_path / "a.zarr" / file).write_text(json.dumps(metadata))
    assert fc.read(tmp_path / "a.zarr").geometry.spacing == (5, 0.3, 0.3)


@pytest.mark.parametrize(
    "options",
    [
        {"ome": True, "metadata": {"axes": "ZYX", "PhysicalSizeX": 352.7778, "PhysicalSizeY": 352.7778}},
        {"imagej": True, "resolution": (72 / 2.54, 72 / 2.54), "metadata": {"axes": "ZYX", "unit": "cm", "spacing": 1}},
        {"resolution": (1000, 1000), "resolutionunit": "inch"},
    ],
)
def test_print_resolution_in_any_unit_is_not_a_calibration(options, tiny_stack, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", tiny_stack, **options)
    assert fc.read(tmp_path / "a.tif").geometry.spacing == UNKNOWN_SPACING


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("palette", ["shuffled grays", "false colors"])
def test_a_palette_tiff_gives_its_intensities(palette, tiny_stack, tmp_path):
    pages = []
    for index, image in enumerate(tiny_stack):
        order = np.random.default_rng(index).permutation(256) if palette == "shuffled grays" else np.arange(256)
        pages.append(Image.fromarray(order.argsort()[image].astype(np.uint8)))
        colors = [order] * 3 if palette == "shuffled grays" else [order, 0 * order, 255 - order]
        pages[-1].putpalette(np.transpose(colors).astype(np.uint8).tobytes())
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    np.testing.assert_allclose(fc.read(tmp_path / "a.tif").to_array().astype(int), tiny_stack, atol=1)


def test_cmyk_is_rejected(tiny_stack, tmp_path, run_rejected_command):
    tifffile.imwrite(tmp_path / "a.tif", np.stack([tiny_stack] * 4, axis=-1), photometric="separated")
    assert "CMYK" in run_rejected_command("reconstruct", tmp_path / "a.tif", "-o", tmp_path / "a.ply")


@pytest.mark.parametrize("text", ["0,65", "650nm", "650 nm", "0.65µm", "0,65 um", "6.5e-4mm", " .65 microns"])
def test_typed_length_takes_a_decimal_comma_and_a_unit(text, tiny_stack):
    assert fc.read(tiny_stack, pixel_size=text, z_step=text).geometry.spacing == (0.65, 0.65, 0.65)


def test_typed_values_on_the_command_line(tiny_stack, tmp_path, cli, run_rejected_command):
    tifffile.imwrite(path := tmp_path / "a.tif", tiny_stack)
    output = cli("info", path, "--pixel-size", "650nm", "--z-step", "2", "--sample-index", "1,5")
    assert output.endswith("pixel 0.65 µm, z step 3 µm\n")
    assert "implausible" in cli("info", path, "--pixel-size", 650, "--z-step", 5)
    assert "implausible" in cli("info", path, "--pixel-size", 0.65, "--z-step", 5000)
    for text in ("5px", "-5nm", "1,2,3", "nan", ""):
        assert "pixel size cannot be" in run_rejected_command("info", path, f"--pixel-size={text}")


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_imagej_header_that_overstates_its_planes_is_reported(compression, tiny_stack, tmp_path):
    def read_with_header(entries):
        description = f"ImageJ=1.54f\n{entries}\n"
        tifffile.imwrite(
            tmp_path / "a.tif", tiny_stack, description=description, metadata=None, compression=compression
        )
        return fc.read(tmp_path / "a.tif")

    assert read_with_header("images=9\nslices=9").diagnostics == ()
    stack = read_with_header("images=12\nslices=12")
    assert np.array_equal(stack.to_array(), tiny_stack)
    assert [entry.fields for entry in stack.diagnostics] == [{"slice_count": 9, "declared_count": 12}]
    with pytest.raises(fc.FibercloudError, match="2 channels, 9 slices, but holds 9 of these 18"):
        read_with_header("images=18\nchannels=2\nslices=9")
