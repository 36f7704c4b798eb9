import errno
import json
import os
import time

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from painter import Painter
from PIL import Image

import napari_fibercloud as fc
from napari_fibercloud.core.annotations import NEIGHBOR_SLICE_COUNT, Annotation, AnnotationMetadata
from napari_fibercloud.io.dataset import Dataset, get_observer_key

OBSERVER_KEY = get_observer_key("Ann")


@pytest.fixture
def mask(slices):
    edges = np.zeros(slices.shape, np.uint8)
    edges[10, 50, 20:150] = edges[16, 30:120, 70] = 1
    return edges


@pytest.fixture
def add_mask(cli, stack_file, tmp_path):
    def add_to_directory(mask, observer="Ann", directory_name="data", **tiff_options):
        tifffile.imwrite(tmp_path / "mask.tif", mask, **tiff_options)
        cli(
            "dataset",
            "add",
            tmp_path / directory_name,
            stack_file,
            "--mask",
            tmp_path / "mask.tif",
            "--observer",
            observer,
        )
        return Dataset(tmp_path / directory_name)

    return add_to_directory


@pytest.mark.parametrize(
    ("convert", "tiff_options"),
    [
        (lambda m: m, {}),
        (lambda m: m > 0, {}),
        (lambda m: m, {"imagej": True, "metadata": {"axes": "TYX"}}),
        (lambda m: m * 255, {"imagej": True}),
        (lambda m: m * 255, {"photometric": "miniswhite"}),
        (lambda m: 255 - m * 255, {}),
        (lambda m: 255 - m[..., None] * np.array([0, 255, 255], np.uint8), {}),  # red on white
        (lambda m: m.astype(np.int32) * 7, {"compression": "zlib"}),
    ],
)
def test_masks_from_other_programs_give_the_same_annotation(convert, tiff_options, add_mask, mask, slices):
    dataset = add_mask(convert(mask), **tiff_options)
    assert [item.slice_index for item in dataset.items] == [10, 16]
    for item in dataset.items:
        assert np.array_equal(dataset.read_annotation(item, OBSERVER_KEY).edges, mask[item.slice_index])
        assert np.array_equal(
            dataset.read_slices(item),
            slices[item.slice_index - NEIGHBOR_SLICE_COUNT : item.slice_index + NEIGHBOR_SLICE_COUNT + 1],
        )


def test_one_png_annotates_one_slice(cli, stack_file, mask, tmp_path):
    Image.fromarray(mask[10] * 255).convert("RGBA").save(tmp_path / "m.png")
    cli("dataset", "add", tmp_path / "d", stack_file, "--mask", tmp_path / "m.png", "--slice", 12, "--observer", "Ann")
    dataset = Dataset(tmp_path / "d")
    assert dataset.items[0].slice_index == 12
    assert np.array_equal(dataset.read_annotation(dataset.items[0], OBSERVER_KEY).edges, mask[10])


def test_a_mask_stays_on_its_slice_when_the_stack_drifts(slices, mask, tmp_path):
    from faults import add_drift

    drifting = add_drift(slices, np.random.default_rng(0))
    tifffile.imwrite(tmp_path / "m.tif", mask)
    fc.add_to_dataset(tmp_path / "d", drifting, mask=tmp_path / "m.tif", observer="Ann")
    dataset = Dataset(tmp_path / "d")
    assert np.array_equal(dataset.read_slices(dataset.items[1])[NEIGHBOR_SLICE_COUNT], drifting[16])


def test_any_name_is_safe_and_distinct(add_mask, mask, cli, tmp_path):
    names = ["../x", "Zoë", "CON", "con", "settled", "a" * 300, "=1+1", "李"]
    for name in [*names, "Zoe\u0308"]:
        add_mask(mask, name)
    summary = json.loads(cli("dataset", "info", tmp_path / "data", "--json"))
    assert (summary["items"], summary["settled"], sorted(summary["observers"])) == (2, 0, sorted(names))
    assert all(counts["done"] == 2 for counts in summary["observers"].values())


@given(st.text(min_size=1).filter(str.strip))
def test_observer_key_is_lowercase_ascii(name):
    key = get_observer_key(name)
    assert key.replace("-", "").isalnum()
    assert key.isascii()
    assert key == key.lower()


def test_invalid_datasets_and_masks_are_rejected(add_mask, mask, run_rejected_command, stack_file, tmp_path, slices):
    def add_invalid_mask(pixels, directory_name="new"):
        tifffile.imwrite(tmp_path / "bad.tif", pixels)
        return run_rejected_command(
            "dataset", "add", tmp_path / directory_name, stack_file, "--mask", tmp_path / "bad.tif", "--observer", "A"
        )

    assert "28 x 176 x 200, and web.tif is 28 x 176 x 208" in add_invalid_mask(mask[..., :200])
    assert "no marks" in add_invalid_mask(mask * 0)
    assert "not a mask" in add_invalid_mask(slices)
    assert not (tmp_path / "new").exists()
    Dataset(tmp_path / "empty", create=True)
    assert "is empty" in run_rejected_command("train", tmp_path / "empty", "-o", tmp_path / "m.safetensors")
    assert "not a dataset" in run_rejected_command("dataset", "info", tmp_path)
    (tmp_path / "empty").chmod(0o555)
    assert os.access(tmp_path / "empty", os.W_OK) or "read-only" in add_invalid_mask(
        mask, "empty"
    )  # root ignores the mode
    add_mask(mask)
    assert "two observers" in run_rejected_command("dataset", "agreement", tmp_path / "data")
    (tmp_path / "data/dataset.json").write_text('{"format": 2}')
    assert "newer" in run_rejected_command("dataset", "info", tmp_path / "data")


@pytest.mark.parametrize("part", ["item.json", f"marks/{OBSERVER_KEY}.png"])
def test_corrupt_item_is_reported_and_skipped(part, add_mask, mask, cli, tmp_path):
    name = add_mask(mask).items[0].name
    (tmp_path / "data/items" / name / part).write_text("rot")
    (read_error,) = fc.dataset_info(tmp_path / "data")["damaged"]
    assert name in read_error
    assert "Wrote 1 images" in cli("dataset", "export", tmp_path / "data", "-o", tmp_path / "out")


def test_merging_loses_no_version(add_mask, mask, cli, tmp_path):
    add_mask(mask, directory_name="one")
    add_mask(np.roll(mask, 9, axis=2), directory_name="two")
    add_mask(np.roll(mask, 1, axis=0), "Bo", directory_name="two")
    for _ in range(2):
        cli("dataset", "merge", tmp_path / "one", tmp_path / "two")
    merged = Dataset(tmp_path / "one")
    first = next(item for item in merged.items if item.slice_index == 10)
    assert sorted(item.slice_index for item in merged.items) == [10, 11, 16, 17]
    assert np.array_equal(merged.read_annotation(first, OBSERVER_KEY).edges, np.roll(mask[10], 9, axis=1))
    ((key, earlier),) = merged.iter_archived_versions(first)
    assert key == OBSERVER_KEY
    assert np.array_equal(earlier.edges, mask[10])


def test_export_writes_plain_pairs(add_mask, mask, slices, cli, run_rejected_command, tmp_path):
    add_mask(mask)
    cli("dataset", "export", tmp_path / "data", "-o", tmp_path / "out")
    image = min((tmp_path / "out/images").iterdir())
    assert np.array_equal(tifffile.imread(image), slices[10])
    assert np.array_equal(Image.open(tmp_path / "out/masks" / f"{image.stem}.png"), mask[10] * 255)
    assert "not empty" in run_rejected_command("dataset", "export", tmp_path / "data", "-o", tmp_path / "out")


def test_a_hundred_kills_lose_no_saved_stroke(add_mask, mask, tmp_path):
    add_mask(mask)
    saved = []
    for kill_index, delay in enumerate(np.random.default_rng(0).uniform(0, 0.01, 100)):
        painter = Painter(tmp_path / "data", OBSERVER_KEY, range(100 * kill_index, 100 * kill_index + 100))
        saved_pixels = painter.iter_saved_pixels()
        saved.append(next(saved_pixels))
        time.sleep(delay)
        painter.process.kill()
        saved += saved_pixels
        dataset = Dataset(tmp_path / "data")
        assert dataset.read_annotation(dataset.items[0], OBSERVER_KEY).edges.flat[saved].all()
    assert dataset.to_summary()["damaged"] == []


def test_two_processes_painting_as_one_observer_lose_nothing(add_mask, mask, tmp_path):
    dataset = add_mask(mask)
    for painter in [Painter(tmp_path / "data", OBSERVER_KEY, range(first, first + 150)) for first in (0, 150)]:
        assert len(list(painter.iter_saved_pixels())) == 150
    assert dataset.read_annotation(dataset.items[0], OBSERVER_KEY).edges.flat[:300].all()


def test_full_disk_preserves_the_saved_annotation(add_mask, mask, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    dataset = add_mask(mask)
    before = dataset.read_annotation(dataset.items[0], OBSERVER_KEY)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(fc.FibercloudError, match="no space left"):
        dataset.save_edit(
            dataset.items[0],
            OBSERVER_KEY,
            before,
            Annotation(AnnotationMetadata(observer="Ann"), ~before.edges, before.reviewed),
        )
    assert Dataset(dataset.directory).read_annotation(dataset.items[0], OBSERVER_KEY).has_same_masks(before)


def test_one_slice_is_selected_from_a_mask_stack(cli, run_rejected_command, stack_file, mask, tmp_path):
    tifffile.imwrite(tmp_path / "m.tif", mask)
    add_arguments = ("dataset", "add", tmp_path / "d", stack_file, "--mask", tmp_path / "m.tif", "--observer", "Ann")
    cli(*add_arguments, "--slice", 16)
    dataset = Dataset(tmp_path / "d")
    assert np.array_equal(dataset.read_annotation(*dataset.items, OBSERVER_KEY).edges, mask[16])
    assert "no slice 99" in run_rejected_command(*add_arguments, "--slice", 99)
    tifffile.imwrite(tmp_path / "m.tif", mask[16])
    assert "--slice" in run_rejected_command(*add_arguments)


def test_merge_replaces_a_corrupt_annotation(add_mask, mask, cli, tmp_path):
    item = add_mask(mask, directory_name="one").items[0]
    add_mask(mask, directory_name="two")
    (tmp_path / "one/items" / item.name / f"marks/{OBSERVER_KEY}.png").write_text("rot")
    assert "corrupt" in cli("dataset", "merge", tmp_path / "one", tmp_path / "two")
    assert np.array_equal(Dataset(tmp_path / "one").read_annotation(item, OBSERVER_KEY).edges, mask[10])


def test_merge_takes_the_newer_status_of_equal_masks(add_mask, mask, cli, tmp_path):
    add_mask(mask, directory_name="one")
    add_mask(mask, "Bo", directory_name="one")
    item, annotation = (
        (source_dataset := add_mask(mask, directory_name="two")).items[0],
        source_dataset.read_annotation(source_dataset.items[0], OBSERVER_KEY),
    )
    source_dataset.save_edit(
        item,
        OBSERVER_KEY,
        annotation,
        Annotation(AnnotationMetadata(observer="Ann", status="skipped"), annotation.edges, annotation.reviewed),
    )
    cli("dataset", "merge", tmp_path / "one", tmp_path / "two")
    assert Dataset(tmp_path / "one").read_annotation_metadata(item, OBSERVER_KEY).status == "skipped"
    assert fc.dataset_info(tmp_path / "one")["marked_by_two_or_more"] == 1


def test_merge_preserves_an_annotation_of_a_newer_format(add_mask, mask, run_rejected_command, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr("napari_fibercloud.io.annotations.ANNOTATION_FORMAT_VERSION", 99)
        path = tmp_path / "one/items" / add_mask(mask, directory_name="one").items[0].name / f"marks/{OBSERVER_KEY}.png"
    stored = path.read_bytes()
    add_mask(np.roll(mask, 3, axis=2), directory_name="two")
    assert "newer" in run_rejected_command("dataset", "merge", tmp_path / "one", tmp_path / "two")
    assert path.read_bytes() == stored


def test_lock_timeout_is_reported(add_mask, mask, monkeypatch):
    dataset = add_mask(mask)
    monkeypatch.setattr("napari_fibercloud.io.dataset.LOCK_TIMEOUT_SECONDS", 0.01)
    item, annotation = dataset.items[0], dataset.read_annotation(dataset.items[0], OBSERVER_KEY)
    with (
        dataset._lock_annotation(item, OBSERVER_KEY),
        pytest.raises(fc.FibercloudError, match="held by another window"),
    ):
        dataset.save_edit(item, OBSERVER_KEY, annotation, annotation)
