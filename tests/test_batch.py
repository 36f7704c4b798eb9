"""Batches: finding fields, resuming, failing, clusters, and comparing lots."""

import json
import os
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pandas as pd
import pytest
import tifffile

import napari_fibercloud as fc
from napari_fibercloud.core.jobs import Progress, run_job
from napari_fibercloud.core.settings import BatchSettings, SelectionSettings
from napari_fibercloud.io.batch_inputs import compute_content_digest, find_fields
from napari_fibercloud.measurement.lot_comparison import compare_lots, compute_difference_interval
from napari_fibercloud.workflows.executors import WORKER_CRASH_MESSAGE, run_tasks


def write_stack(path, pixels, pixel_size=1.0, axes="ZYX"):
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = {"axes": axes, "unit": "um", "spacing": 5.0}
    tifffile.imwrite(path, pixels, imagej=True, resolution=(1 / pixel_size,) * 2, metadata=metadata)


@pytest.fixture
def lots(slices, tmp_path):
    """The second lot's fibers are twice as thick."""
    for lot, pixel_size in (("=thin", 1), ("<b>thick", 2)):
        for index, field in enumerate((slices[:, :150], slices[:, 26:], slices[:, :, 30:])):
            write_stack(tmp_path / "in" / lot / f"field {index}.tif", field, pixel_size)
    return tmp_path / "in"


def get_summary_mtimes(directory):
    return {path: path.stat().st_mtime_ns for path in directory.glob("fields/*/summary.json")}


def test_find_fields_expands_directories_patterns_and_series(tiny_stack, tmp_path):
    write_stack(tmp_path / "a" / "times.tif", np.stack([tiny_stack, tiny_stack]), axes="TZYX")
    with tifffile.TiffWriter(tmp_path / "a" / "positions.ome.tif", ome=True) as file:
        for _ in range(2):
            file.write(tiny_stack, metadata={"axes": "ZYX"})
    (tmp_path / "b" / "slices").mkdir(parents=True)
    for index, image in enumerate(tiny_stack):
        tifffile.imwrite(tmp_path / "b" / "slices" / f"{index}.tif", image)
    write_stack(tmp_path / "b" / "times.tif", tiny_stack)
    for name in ("overview.tif", "label.tif"):
        tifffile.imwrite(tmp_path / name, tiny_stack[0])
    for index in range(5):  # 2D images next to stacks do not form a stack
        tifffile.imwrite(tmp_path / "a" / f"sharp{index}.tif", tiny_stack[0])
    write_stack(tmp_path / "a" / "labels.tif", tiny_stack)
    (tmp_path / "a" / "centerlines.vtu").touch()
    (tmp_path / "b" / "notes.txt").write_text("not a stack")
    for inputs in (
        [tmp_path],
        [tmp_path / "a", tmp_path / "b"],
        [f"{tmp_path}/[ab]"],
        [f"{tmp_path}/*/*.*", f"{tmp_path}/b/slices/*"],
    ):
        fields = find_fields(inputs, SelectionSettings())
        assert [f"{field.lot}/{field.name}" for field in fields] == [
            "a/positions.ome.tif position 0",
            "a/positions.ome.tif position 1",
            "a/times.tif time 0",
            "a/times.tif time 1",
            "b/times.tif",
            "b/slices",
        ]
        assert len({field.relative_directory for field in fields}) == 6


def test_slices_next_to_overview_form_one_field(tiny_stack, tmp_path):
    (directory := tmp_path / "lot/field").mkdir(parents=True)
    for index, image in enumerate(tiny_stack):
        tifffile.imwrite(directory / f"z{index}.tif", image)
    tifffile.imwrite(directory / "overview.tif", tiny_stack[:2], photometric="minisblack")
    file_counts = {field.name: len(field.input_paths) for field in find_fields([tmp_path], SelectionSettings())}
    assert file_counts == {"field": 9, "overview.tif": 1}


def test_an_ome_set_is_one_field(shared):
    assert len(find_fields([f"{shared}/data/formats/ome/multifile/*"], SelectionSettings())) == 1


def write_ome_set(directory, stem, slices):
    """Write one file per slice, each with the OME-XML of the whole set."""
    names, (_, height, width) = [f"{stem}_z{z}.ome.tif" for z in range(len(slices))], slices.shape
    planes = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1"><UUID FileName="{name}">urn:uuid:{name}</UUID></TiffData>'
        for z, name in enumerate(names)
    )
    sizes = f'SizeX="{width}" SizeY="{height}" SizeZ="{len(names)}" SizeC="1" SizeT="1"'
    for name, image in zip(names, slices, strict=True):
        description = (
            f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{name}">'
            f'<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint8" {sizes}>'
            f'<Channel ID="Channel:0:0" SamplesPerPixel="1"/>{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(directory / name, image, description=description, metadata=None)


def test_two_ome_sets_are_separate_fields(tiny_stack, tmp_path):
    write_ome_set(tmp_path, "a", tiny_stack)
    assert np.array_equal(fc.read(tmp_path).to_array(), tiny_stack)
    write_ome_set(tmp_path, "b", tiny_stack[:6])
    with pytest.raises(fc.FibercloudError, match="more than one series"):
        fc.read(tmp_path)
    fields = find_fields([tmp_path], SelectionSettings())
    before = [run_job(compute_content_digest(field.input_paths, Progress(0, 1))) for field in fields]
    tifffile.memmap(tmp_path / "a_z3.ome.tif", page=0)[0, 0] += 1
    after = [run_job(compute_content_digest(field.input_paths, Progress(0, 1))) for field in fields]
    assert [old != new for old, new in zip(before, after, strict=True)] == [True, False]


def test_killed_batch_resumes_and_skips_corrupt_file(lots, run_rejected_command, tmp_path):
    (lots / "=thin" / "broken.tif").write_bytes(b"II*\0garbage")
    output_directory = tmp_path / "out"
    with subprocess.Popen(
        [sys.executable, "-m", "napari_fibercloud", "batch", lots, "-o", output_directory, "--workers", "1"]
    ) as process:
        while process.poll() is None and not get_summary_mtimes(output_directory):
            time.sleep(0.02)
        process.kill()
    before = get_summary_mtimes(output_directory)
    assert 0 < len(before) < 6

    error_message = run_rejected_command("batch", lots, "-o", output_directory, "--workers", 1)
    assert "1 of 7 fields failed" in error_message
    assert "broken.tif" in error_message
    assert len(get_summary_mtimes(output_directory)) == 6
    assert not list(output_directory.rglob("*.part*"))
    assert before.items() <= get_summary_mtimes(output_directory).items()
    table = pd.read_csv(output_directory / "fields.csv")
    assert table.groupby("lot")["diameter_mean_um"].count().to_dict() == {"'=thin": 3, "<b>thick": 3}
    (diameter,) = (
        entry
        for entry in json.loads((output_directory / "lots.json").read_text())["differences"]
        if entry["key"] == "diameter_mean_um"
    )
    assert (diameter["differs"], abs(diameter["difference"])) == (True, pytest.approx(14, abs=2))
    page = (output_directory / "report.html").read_text(encoding="utf-8")
    assert ("&lt;b&gt;thick" in page, "<b>" in page) == (True, False)
    assert "other settings" in run_rejected_command("batch", lots, "-o", output_directory, "--density", 1)


def test_worker_crash_fails_only_its_own_task():
    tasks = {"first": str, "crashing": partial(os._exit, 1), "last": str}
    error_messages = {}
    for finished in run_tasks(tasks, BatchSettings(workers=2)):
        error_messages |= finished
    assert error_messages == {"first": "", "crashing": WORKER_CRASH_MESSAGE, "last": ""}


def test_cluster_batch_survives_worker_loss(lots, tmp_path):
    from distributed import Client, LocalCluster

    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster, Client(cluster) as client:
        command = [
            sys.executable,
            "-m",
            "distributed.cli.dask_worker",
            cluster.scheduler_address,
            "--host",
            "127.0.0.1",
        ]
        command += ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--name"]
        workers = {name: subprocess.Popen([*command, name], stderr=subprocess.DEVNULL) for name in "ab"}
        try:
            client.wait_for_workers(2, timeout=60)
            for update in fc.batch_live(lots, tmp_path / "out", cluster=cluster.scheduler_address):  # noqa: B007
                if workers["a"].poll() is None and all(client.processing().values()):
                    workers["a"].kill()
                    workers["a"].wait()
            assert workers["a"].returncode is not None
        finally:
            for worker in workers.values():
                worker.kill()
                worker.wait()
    assert (update.result.failures, sum(update.result.comparison.field_counts.values())) == ({}, 6)


@pytest.mark.parametrize("sizes", [(3, 3), (5, 5), (4, 12)])
def test_false_positive_rate_of_lot_differences_is_five_percent(sizes):
    rng = np.random.default_rng(0)
    intervals = np.array(
        [compute_difference_interval(*(rng.normal(10, 1, size) for size in sizes)) for _ in range(1500)]
    )
    assert 0.025 < np.mean((intervals[:, 0] > 0) | (intervals[:, 1] < 0)) < 0.07


def test_coarse_z_step_is_reported_in_lot_comparison(slices):
    coarse = fc.measure(slices[::4], pixel_size=1, z_step=20)
    assert "too coarse" in str(coarse)
    assert any("too coarse" in note for note in compare_lots({"a": [coarse.summary]}).notes)


def test_porosity_is_compared_over_a_common_slab(cloud):
    deep = fc.measure(cloud).summary
    edges, values = (deep["curves"]["solid_below_face"][part] for part in ("edges", "values"))
    shallow = deep | {"slab_um": [0, edges[60]], "porosity": 1 - values[59] / edges[60]}
    sliver = deep | {"slab_um": [0, 1], "curves": {"solid_below_face": {"edges": [0, 1], "values": [0]}}}
    comparison = compare_lots({"deep": [deep] * 2, "shallow": [shallow] * 2, "sliver": [sliver]})
    (porosity,) = (quantity for quantity in comparison.quantities if quantity.key == "porosity")
    assert porosity.means == pytest.approx({"deep": shallow["porosity"], "shallow": shallow["porosity"]})
    assert not any(difference.differs for difference in comparison.differences)
