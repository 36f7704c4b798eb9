"""Pixels and calibration of vendors' formats, on files that the tests write."""

import json
import shutil
import struct
import tracemalloc
import zlib

import mrcfile
import numpy as np
import pytest
import tifffile
from PIL import Image

import napari_fibercloud as fc
from napari_fibercloud.io.images import read_single_image

UNKNOWN_SPACING = (None, None, None)


def assert_stack_equal(stack, pixels, spacing):
    assert np.array_equal(stack.to_array(), pixels)
    assert stack.geometry.spacing == pytest.approx(spacing)


def write_ome_tiff(path, pixels, references, root_attributes="", size_z=9, size_t=1):
    sizes = f'SizeX="14" SizeY="12" SizeC="1" SizeZ="{size_z}" SizeT="{size_t}" PhysicalSizeZ="3"'
    element = f'<Pixels DimensionOrder="XYCZT" Type="uint8" {sizes}>{references}</Pixels>'
    xml = f'<OME xmlns="ome" {root_attributes}><Image>{element}</Image></OME>'
    tifffile.imwrite(path, pixels, description=xml, metadata=None, photometric="minisblack")


def format_reference(name, first_z, plane_count):
    uuid = f'<UUID FileName="{name}.ome.tif">urn:uuid:{name}</UUID>'
    return f'<TiffData FirstZ="{first_z}" PlaneCount="{plane_count}">{uuid}</TiffData>'


def test_renamed_ome_tiff_ignores_another_file_with_its_old_name(tiny_stack, tmp_path):
    write_ome_tiff(tmp_path / "old.ome.tif", ~tiny_stack, format_reference("old", 0, 9))
    write_ome_tiff(tmp_path / "new.ome.tif", tiny_stack, format_reference("old", 0, 9))
    assert_stack_equal(fc.read(tmp_path / "new.ome.tif"), tiny_stack, (3, None, None))


def test_renamed_ome_set_is_found_by_uuid_and_a_missing_file_is_named(tiny_stack, tmp_path):
    references = format_reference("a", 0, 5) + format_reference("b", 5, 4)
    write_ome_tiff(tmp_path / "1.ome.tif", tiny_stack[:5], references, 'UUID="urn:uuid:a"')
    with pytest.raises(fc.FibercloudError, match=r"b\.ome\.tif, which is missing"):
        fc.read(tmp_path / "1.ome.tif")
    write_ome_tiff(tmp_path / "2.ome.tif", tiny_stack[5:], references, 'UUID="urn:uuid:b"')
    assert_stack_equal(fc.read(tmp_path), tiny_stack, (3, None, None))


def test_aborted_acquisition_opens_with_the_planes_that_it_has(tiny_stack, tmp_path):
    write_ome_tiff(path := tmp_path / "a.ome.tif", tiny_stack, '<TiffData PlaneCount="9"/>', size_z=5, size_t=4)
    assert fc.read(path).notes == ()
    stack = fc.read(path, time=1)
    assert np.array_equal(stack.to_array(), tiny_stack[5:])
    assert stack.choices == {"time": (1, 2)}
    assert "4 of the 5 slices" in stack.notes[0]


@pytest.mark.parametrize("bit_count", [1, 4, 10, 12, 16])
def test_miniswhite_is_inverted_within_its_bit_depth(bit_count, tiny_stack, tmp_path):
    pixels = (tiny_stack.astype("u2") % min(2**bit_count, 256)).astype({1: "?", 4: "u1"}.get(bit_count, "u2"))
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="miniswhite", bitspersample=bit_count, metadata=None)
    assert np.array_equal(fc.read(tmp_path / "a.tif").to_array(), 2**bit_count - 1 - pixels.astype(int))


@pytest.mark.parametrize("is_indexed", [False, True])
def test_imagej_palette_is_applied_only_to_indexed_color(is_indexed, tiny_stack, tmp_path):
    levels = np.random.default_rng(0).permutation(256)
    metadata = {"axes": "ZYX"} | ({"8bitcolor": "true"} if is_indexed else {})
    tifffile.imwrite(tmp_path / "a.tif", tiny_stack, imagej=True, colormap=[256 * levels] * 3, metadata=metadata)
    assert np.array_equal(fc.read(tmp_path / "a.tif").to_array(), levels[tiny_stack] if is_indexed else tiny_stack)


@pytest.mark.parametrize(("size", "expected"), [*((25_400 / dpi, None) for dpi in (96, 180, 350, 600)), (100, 100)])
def test_converted_print_resolution_is_not_a_calibration(size, expected, tiny_stack, tmp_path):
    tifffile.imwrite(tmp_path / "a.ome.tif", tiny_stack, metadata={"axes": "ZYX", "PhysicalSizeX": size})
    metadata = {"axes": "ZYX", "unit": "mm"}
    tifffile.imwrite(tmp_path / "a.tif", tiny_stack, imagej=True, resolution=(1000 / size,) * 2, metadata=metadata)
    for name in ("a.ome.tif", "a.tif"):
        assert fc.read(tmp_path / name).geometry.spacing == (None, expected, expected)


def test_imagej_spacing_applies_to_time_as_z(tiny_stack, tmp_path):
    metadata = {"axes": "TYX", "unit": "um", "spacing": 4}
    tifffile.imwrite(tmp_path / "a.tif", tiny_stack, imagej=True, resolution=(2, 2), metadata=metadata)
    assert_stack_equal(fc.read(tmp_path / "a.tif", time_as_z=True), tiny_stack, (4, 0.5, 0.5))


@pytest.mark.parametrize(("state", "pixel_size"), [("on", 0.645), ("off", None)])
def test_metaseries_calibration(state, pixel_size, tiny_stack, tmp_path):
    (tmp_path / "slices").mkdir()
    for index, image in enumerate(tiny_stack):
        properties = [
            ("spatial-calibration-state", "bool", state),
            *((f"spatial-calibration-{axis}", "float", 0.645) for axis in "xy"),
            ("spatial-calibration-units", "string", "um"),
            ("z-position", "float", 50 - 1.5 * index),
        ]
        text = "".join('<prop id="{}" type="{}" value="{}"/>'.format(*entry) for entry in properties)
        description = f"<MetaData><PlaneInfo>{text}</PlaneInfo></MetaData>"
        for name in ("a.tif", f"slices/{index}.tif"):
            options = {"description": description, "software": "MetaSeries", "metadata": None, "append": True}
            tifffile.imwrite(tmp_path / name, image, **options)
    for name in ("a.tif", "slices"):
        assert_stack_equal(fc.read(tmp_path / name), tiny_stack, (1.5, pixel_size, pixel_size))


@pytest.mark.parametrize(("is_calibrated", "distance", "spacing"), [(1, -25, (2.5, 0.4, 0.4)), (0, 10, (None,) * 3)])
def test_stk_calibration(is_calibrated, distance, spacing, tiny_stack, tmp_path):
    values = struct.pack("<3I", 2, 5, 3) + b"um\0\0"  # a fraction at byte 8, and a string at byte 16
    planes = struct.pack("<6i", distance, 10, 2_460_000, 0, 2_460_000, 0) * 9
    settings = struct.pack("<8I", 3, is_calibrated, 4, 8, 5, 8, 6, 16)
    planes_offset = 8 + len(values)
    settings_offset = planes_offset + len(planes)
    pixels_offset = settings_offset + len(settings)
    tags = [(256, 4, 1, 14), (257, 4, 1, 12), (258, 3, 1, 8), (262, 3, 1, 1), (273, 4, 1, pixels_offset)]
    tags += [(279, 4, 1, 12 * 14), (33628, 4, 4, settings_offset), (33629, 5, 9, planes_offset)]
    directory = struct.pack("<H", len(tags)) + b"".join(struct.pack("<HHII", *tag) for tag in tags) + bytes(4)
    header = b"II*\0" + struct.pack("<I", pixels_offset + tiny_stack.size)
    (tmp_path / "a.stk").write_bytes(header + values + planes + settings + tiny_stack.tobytes() + directory)
    assert_stack_equal(fc.read(tmp_path / "a.stk"), tiny_stack, spacing)


def test_ndtiff_has_the_positions_of_its_planes(shared, tmp_path):
    shutil.copytree(shared / "data/reader_cases/ndtiff_two_files", tmp_path / "a", copy_function=shutil.copyfile)
    for axis_indices, name, *_, offset, size, _ in tifffile.read_ndtiff_index(tmp_path / "a/NDTiff.index"):
        with (tmp_path / "a" / name).open("r+b") as file:
            file.seek(offset)
            file.write(json.dumps({"ZPosition_um_Intended": 4 * axis_indices["z"]}).ljust(size).encode())
    assert fc.read(tmp_path / "a").geometry.z_step == 4


def write_lif(path, pixels, axes, channel_tags, size_z=9):
    """Write `pixels` with the storage order `axes`, in rows that are padded to a multiple of 32 elements."""
    stored = np.pad(pixels, [(0, -size % 32 * (axis == "X")) for axis, size in zip(axes, pixels.shape, strict=True)])
    strides = dict(zip(axes, np.ascontiguousarray(stored).strides, strict=True))
    channels = "".join(
        f'<ChannelDescription DataType="0" ChannelTag="{tag}" Resolution="8" NameOfMeasuredQuantity="" Min="0" '
        f'Max="255" Unit="" LUTName="" IsLUTInverted="0" BytesInc="{index * strides["C"]}" BitInc="0"/>'
        for index, tag in enumerate(channel_tags)
    )
    dimensions = "".join(
        f'<DimensionDescription DimID="{index}" NumberOfElements="{size}" Origin="0" Length="{(size - 1) * step}" '
        f'Unit="m" BitInc="0" BytesInc="{strides[axis]}"/>'
        for index, axis, size, step in ((1, "X", 14, 5e-7), (2, "Y", 12, 5e-7), (3, "Z", size_z, -2e-6))
    )
    image = f"<ImageDescription><Channels>{channels}</Channels><Dimensions>{dimensions}</Dimensions></ImageDescription>"
    element = f'<Data><Image>{image}</Image></Data><Memory Size="{stored.size}" MemoryBlockID="B"/>'
    xml = f'<Element Name="P"><Children><Element Name="S">{element}</Element></Children></Element>'
    xml = f'<LMSDataContainerHeader Version="2">{xml}</LMSDataContainerHeader>'
    header = struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml)) + xml.encode("utf-16-le")
    block = struct.pack("<IIBQBI", 0x70, 16, 0x2A, stored.size, 0x2A, 1) + "B".encode("utf-16-le")
    path.write_bytes(header + block + stored.tobytes())


@pytest.mark.parametrize("axes", ["ZCYX", "CZYX", "ZYCX", "YZCX", "YCZX", "ZYXC", "ZCXY"])
def test_lif_in_any_storage_order(axes, tiny_stack, tmp_path):
    channels = np.stack([tiny_stack // 2, ~tiny_stack, tiny_stack])
    write_lif(path := tmp_path / "a.lif", np.einsum(f"CZYX->{axes}", channels), axes, [0, 0, 0])
    assert_stack_equal(fc.read(path, channel=2), tiny_stack, (2, 0.5, 0.5))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(fc.FibercloudError, match="truncated"):
        fc.read(path)


def test_lif_color_is_returned_as_rgb(tiny_stack, tmp_path):
    colors = np.stack([tiny_stack // 2, ~tiny_stack, tiny_stack], axis=-1)
    write_lif(tmp_path / "a.lif", colors[..., ::-1], "ZYXC", [3, 2, 1])
    assert_stack_equal(fc.read(tmp_path / "a.lif"), colors, (2, 0.5, 0.5))


def write_zarr_group(group, attributes):
    (group / "0").mkdir(parents=True, exist_ok=True)
    (group / ".zgroup").write_text('{"zarr_format": 2}')
    (group / ".zattrs").write_text(json.dumps(attributes))


def write_zarr_image(group, pixels, axes="zyx", declared_shape=None):
    scale = [{"z": 2, "y": 0.25, "x": 0.5}[axis] for axis in axes.lower()]
    multiscale = {
        "version": "0.4",
        "axes": [{"name": axis, "type": "space", "unit": "micrometer"} for axis in axes],
        "datasets": [{"path": "0", "coordinateTransformations": [{"type": "scale", "scale": scale}]}],
    }
    write_zarr_group(group, {"multiscales": [multiscale]})
    array = {"zarr_format": 2, "shape": declared_shape or pixels.shape, "chunks": pixels.shape, "dtype": "|u1"}
    array |= {"compressor": None, "filters": None, "fill_value": 0, "order": "C"}
    (group / "0/.zarray").write_text(json.dumps(array))
    (group / "0/0.0.0").write_bytes(pixels.tobytes())


@pytest.mark.parametrize("axes", ["xyz", "yxz", "ZYX", "zxy"])
def test_zarr_in_any_axis_order(axes, tiny_stack, tmp_path):
    write_zarr_image(tmp_path / "a.zarr", np.einsum(f"zyx->{axes.lower()}", tiny_stack), axes)
    assert_stack_equal(fc.read(tmp_path / "a.zarr"), tiny_stack, (2, 0.25, 0.5))


def test_zarr_series_and_fields_are_positions(tiny_stack, tmp_path):
    write_zarr_group(tmp_path / "series.zarr", {"bioformats2raw.layout": 3})
    write_zarr_group(tmp_path / "plate.zarr", {"plate": {"wells": [{"path": f"A/{column}"} for column in (1, 2, 3)]}})
    write_zarr_group(tmp_path / "plate.zarr/A", {})
    for index in range(2):
        write_zarr_image(tmp_path / f"series.zarr/{index}", tiny_stack + index)
        write_zarr_group(tmp_path / f"plate.zarr/A/{index + 1}", {"well": {"images": [{"path": "0"}]}})
        write_zarr_image(tmp_path / f"plate.zarr/A/{index + 1}/0", tiny_stack + index)
    for name in ("series.zarr", "plate.zarr"):
        stack = fc.read(tmp_path / name, position=1)
        assert_stack_equal(stack, tiny_stack + 1, (2, 0.25, 0.5))
        assert stack.choices == {"position": (1, 2)}


@pytest.mark.parametrize(("voxel_size", "spacing"), [((5000, 2500, 20_000), (2, 0.25, 0.5)), (1, UNKNOWN_SPACING)])
def test_mrc_is_in_angstroms(voxel_size, spacing, tiny_stack, tmp_path):
    mrcfile.write(tmp_path / "a.mrc", tiny_stack.view("i1"), voxel_size=voxel_size)
    assert_stack_equal(fc.read(tmp_path / "a.mrc"), tiny_stack.view("i1"), spacing)


def write_png_header(path):
    Image.new("L", (4, 4)).save(path)
    content = path.read_bytes()
    chunk = b"IHDR" + struct.pack(">2I", 13_000, 13_000) + content[24:29]
    path.write_bytes(content[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + content[33:])


HUGE_HEADER_WRITERS = {
    "slices.ome.tif": lambda path, pixels: write_ome_tiff(path, pixels, "<TiffData/>", size_z=10**8),
    "times.ome.tif": lambda path, pixels: write_ome_tiff(path, pixels, "<TiffData/>", size_z=10**4, size_t=10**4),
    "pages.ome.tif": lambda path, pixels: write_ome_tiff(path, pixels, '<TiffData PlaneCount="100000000"/>'),
    "imagej.tif": lambda path, pixels: tifffile.imwrite(
        path, pixels, description="ImageJ=1\nimages=900000000", metadata=None
    ),
    "a.lif": lambda path, pixels: write_lif(path, pixels[None], "CZYX", [0], size_z=10**8),
    "a.zarr": lambda path, pixels: write_zarr_image(path, pixels, declared_shape=(10**8, 10**6, 10**6)),
    "a.png": lambda path, _: write_png_header(path),
}


@pytest.mark.parametrize("name", HUGE_HEADER_WRITERS)
def test_huge_declared_size_is_rejected_before_allocation(name, tiny_stack, tmp_path):
    HUGE_HEADER_WRITERS[name](tmp_path / name, tiny_stack)
    tracemalloc.start()
    try:
        with pytest.raises(fc.FibercloudError, match="limits"):
            fc.read(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


FEI_TEXT = "[Scan]\nPixelWidth=2e-08\nPixelHeight=2e-08\n[Image]\nResolutionX=128\nResolutionY=80\n"
ZEISS_TEXT = "0\nAP_PIXEL_SIZE\nPixel Size = 2.5 nm\nAP_IMAGE_PIXEL_SIZE\nImage Pixel Size = 20.00 nm\n"


@pytest.mark.parametrize(("tag", "text"), [(34682, FEI_TEXT), (34118, ZEISS_TEXT)])
def test_sem_image_has_its_pixel_size_and_no_data_bar(tag, text, tmp_path, run_rejected_command):
    pixels = np.random.default_rng(0).integers(0, 255, (96, 128), np.uint8)
    pixels[80:94], pixels[84:90, 10:60:3] = 255, 0
    tifffile.imwrite(path := tmp_path / "a.tif", pixels, extratags=[(tag, "s", 0, text)], metadata=None)
    stack = read_single_image(path)
    assert_stack_equal(stack, pixels[None, :80], (None, 0.02, 0.02))
    assert "last 16 rows" in stack.notes[0]
    assert "`measure`" in run_rejected_command("reconstruct", path, "-o", tmp_path / "a.ply")


def test_single_optical_image_keeps_its_empty_background(tiny_stack, tmp_path):
    pixels = np.zeros((96, 128, 3), np.uint8)
    pixels[20:84, 30:60] = np.random.default_rng(0).integers(0, 255, (64, 30, 3))
    Image.fromarray(pixels).save(tmp_path / "a.png")
    stack = read_single_image(tmp_path / "a.png")
    assert_stack_equal(stack, pixels[None], UNKNOWN_SPACING)
    assert stack.notes == ()
    tifffile.imwrite(tmp_path / "a.tif", tiny_stack)
    with pytest.raises(fc.FibercloudError, match="not a single image"):
        read_single_image(tmp_path / "a.tif")
