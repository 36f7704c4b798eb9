"""Files written by release 0.3.0 load completely, and saving them again reproduces their records."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors
import torch
from PIL import Image

import napari_fibercloud as fc
from napari_fibercloud.core.annotations import AnnotationMetadata
from napari_fibercloud.core.jobs import TrainingStep
from napari_fibercloud.core.settings import PretrainingSettings
from napari_fibercloud.io.centerlines import load_centerlines, save_centerlines
from napari_fibercloud.io.dataset import Dataset, get_observer_key
from napari_fibercloud.io.ensembles import iter_ensemble_members, load_ensemble_metadata, save_ensemble
from napari_fibercloud.io.models import load_model, save_model
from napari_fibercloud.io.presets import list_presets, save_preset
from napari_fibercloud.io.recent import load_recent, save_recent
from napari_fibercloud.io.truths import load_true_edges, save_truth
from napari_fibercloud.io.vtu import read_vtu
from napari_fibercloud.measurement.lot_comparison import compare_lots
from napari_fibercloud.network.architecture import Architecture
from napari_fibercloud.network.midn import Midn
from napari_fibercloud.simulation.truth import Truth
from napari_fibercloud.training.batch_norm import add_batch_norms
from napari_fibercloud.training.midn_training import Schedule, train_network
from napari_fibercloud.training.pretraining import format_pretraining_job
from napari_fibercloud.training.samples import TrainingSample

STORED_DIRECTORY = Path(__file__).parent / "stored" / "0.3.0"
BATCH_INPUT_MTIME = 1_700_000_000
LOWER_BOUND_KEYS = [
    "thickness_um",
    "basis_weight_g_per_m2",
    "fiber_length_um",
    "projected_length_um",
    "fiber_volume_um3",
    "fiber_count",
    "coverage",
]
STORED_ARCHITECTURE = Architecture(
    widths=(2, 2),
    gate_width=2,
    output_widths=(2, 3),
    side_kernel=1,
    fold=2,
    group_size=2,
    context_size=1,
    slice_width=2,
    shortcut=True,
    quantizable=True,
)


def read_json(path):
    return json.loads(path.read_bytes())


def read_ply_record(path):
    lines = path.read_bytes().partition(b"end_header")[0].decode().splitlines()
    return json.loads("".join(line[20:-1] for line in lines if line.startswith("comment fibercloud |")))


def drop_diagnostics(record):
    """Return `record` without the one key that 0.3.0 did not write, after checking that it parallels `notes`."""
    assert len(record["diagnostics"]) == len(record["notes"])
    return {key: value for key, value in record.items() if key != "diagnostics"}


def read_safetensors_header(path, metadata_key):
    """Return the tensor names and the JSON metadata under `metadata_key`."""
    with safetensors.safe_open(path, "np") as file:
        return set(file.keys()), json.loads(file.metadata()[metadata_key])


def list_files(directory):
    return {path.relative_to(directory) for path in directory.rglob("[!.]*") if path.is_file()}


@pytest.mark.parametrize("name", ["complete.ply", "cancelled.ply", "coarse.ply", "views.ply"])
def test_cloud_record_round_trips(name, tmp_path):
    fc.save(fc.load(STORED_DIRECTORY / name), tmp_path / name)
    assert drop_diagnostics(read_ply_record(tmp_path / name)) == read_ply_record(STORED_DIRECTORY / name)


def test_cloud_geometries_load():
    assert fc.load(STORED_DIRECTORY / "complete.ply").geometry == fc.Geometry(5.0, (1.0, 1.0), True)
    expected_geometry = fc.ViewGeometry(2.0, 0.25, (3.5, 4.5), 5.0, 100.0, 400.0, 9, 2)
    assert fc.load(STORED_DIRECTORY / "views.ply").geometry == expected_geometry


@pytest.mark.parametrize(
    ("name", "expected_keys"),
    [
        ("complete.ply", []),
        ("cancelled.ply", LOWER_BOUND_KEYS),
        ("cancelled.vtu", LOWER_BOUND_KEYS),
        ("measurement/centerlines.vtu", LOWER_BOUND_KEYS),
    ],
)
def test_only_a_cancelled_reconstruction_gives_lower_bounds(name, expected_keys):
    assert fc.measure(STORED_DIRECTORY / name, density=0.9)["lower_bounds"] == expected_keys


@pytest.mark.parametrize(("name", "expects_warning"), [("coarse.ply", True), ("complete.ply", False)])
def test_lot_comparison_reports_a_coarse_z_step(name, expects_warning):
    comparison = compare_lots({"a": [fc.measure(STORED_DIRECTORY / name).summary]})
    assert any("too coarse" in note for note in comparison.notes) == expects_warning


def test_centerlines_round_trip(tmp_path):
    fibers = load_centerlines(STORED_DIRECTORY / "bonded.vtu")
    assert (list(fibers.lines), fibers.untraced.tolist()) == ([3], [[1, 2, 3]])
    assert (fibers.bonds[0].outline.tolist(), fibers.bonds[0].depth) == ([[1, 2], [1, 9], [8, 9]], 2.5)
    save_centerlines(fibers, tmp_path / "bonded.vtu")
    *actual_arrays, actual_json = read_vtu(tmp_path / "bonded.vtu")
    *expected_arrays, expected_json = read_vtu(STORED_DIRECTORY / "bonded.vtu")
    np.testing.assert_equal(actual_arrays, expected_arrays)
    assert drop_diagnostics(json.loads(actual_json)) == json.loads(expected_json)


def test_measurement_files_have_the_released_keys(tmp_path):
    fc.save(fc.measure(STORED_DIRECTORY / "cancelled.ply", density=0.9, machine_direction=10), tmp_path)
    directories = tmp_path, STORED_DIRECTORY / "measurement"
    actual, expected = (read_json(directory / "summary.json") for directory in directories)
    assert actual["format"] == 2
    assert [key for key in actual if key in expected] == list(expected)
    for key in ("intervals", "unknown", "curves", "settings", "provenance"):
        assert [name for name in actual[key] if name in expected[key]] == list(expected[key])
    actual_header, expected_header = ((directory / "fibers.csv").read_text().split()[0] for directory in directories)
    assert actual_header.startswith(expected_header)


def test_released_batch_opens_and_is_measured_again_on_resume(tmp_path, in_process_workers):
    for lot in "ab":
        (tmp_path / "lots" / lot).mkdir(parents=True)
        os.utime(shutil.copy(STORED_DIRECTORY / "field.tif", tmp_path / "lots" / lot), (BATCH_INPUT_MTIME,) * 2)
    output_directory = shutil.copytree(STORED_DIRECTORY / "batch", tmp_path / "batch")
    for summary_path in output_directory.rglob("summary.json"):
        fiber_length_um = fc.measure(summary_path.with_name("centerlines.vtu")).summary["fiber_length_um"]
        assert fiber_length_um == pytest.approx(read_json(summary_path)["fiber_length_um"], rel=0.01)
    with pytest.raises(fc.FibercloudError, match="other settings"):
        fc.batch(tmp_path / "lots", output_directory, pixel_size=2.0, z_step=5.0)
    for expected_reused_count in (0, 2):
        *_, update = fc.batch_live(tmp_path / "lots", output_directory, pixel_size=1.0, z_step=5.0)
        assert (update.result.reused_count, update.result.failures) == (expected_reused_count, {})
    assert len(list(output_directory.rglob("summary.json"))) == 2
    assert (
        read_json(STORED_DIRECTORY / "batch" / "lots.json").keys() <= read_json(output_directory / "lots.json").keys()
    )


def test_dataset_round_trips(tmp_path):
    source = Dataset(shutil.copytree(STORED_DIRECTORY / "dataset", tmp_path / "source"))
    (item,) = source.items
    assert (item.source_name, item.stack_hash, item.slice_index, item.shape) == (
        "web.tif",
        "fedcba9876543210",
        7,
        (6, 8),
    )
    assert (item.center, item.gain, item.binning_zyx, item.region) == (100.5, 0.02, (1, 2, 2), (1, 2, 5, 7))
    assert item.geometry == fc.Geometry(4.0, (0.5, 0.25), True)
    key, timestamp = get_observer_key("Ann"), "2026-01-04T00:00:00.000000+00:00"
    annotation = source.read_annotation(item, key)
    assert annotation.metadata == AnnotationMetadata(
        observer="Ann", status="done", saved_at=timestamp, from_proposal=True, saw_others=True
    )
    np.testing.assert_equal((annotation.edges, annotation.reviewed), (np.eye(6, 8), np.tri(6, 8)))
    assert source.get_bookmark(key) == item.name

    target = Dataset(tmp_path / "target", create=True)
    target.add_item(item, source.read_slices(item))
    target.set_bookmark(key, item)
    for key, annotation in source.read_usable_annotations(item).items():
        target.import_annotation(item, key, annotation)
    for key, annotation in source.iter_archived_versions(item):
        target.archive_version(item, key, annotation)
    assert list_files(tmp_path / "target") == list_files(tmp_path / "source")
    for path in list_files(tmp_path / "source"):
        actual_path, expected_path = tmp_path / "target" / path, tmp_path / "source" / path
        if path.suffix == ".json":
            assert read_json(actual_path) == read_json(expected_path)
        if path.suffix == ".png":
            with Image.open(actual_path) as actual, Image.open(expected_path) as expected:
                assert (actual.info, actual.tobytes()) == (expected.info, expected.tobytes())


def test_truth_round_trips(tmp_path):
    edges = load_true_edges(STORED_DIRECTORY / "truth.npz")
    assert edges[0] == pytest.approx([12.026, 46.994, 3.567, 0, 1], abs=1e-3)
    with np.load(STORED_DIRECTORY / "truth.npz") as expected:
        save_truth(Truth(edges, expected["axes"]), fc.Geometry(5.0, (1.0, 1.0)), tmp_path / "truth.npz")
        with np.load(tmp_path / "truth.npz") as actual:
            np.testing.assert_equal(dict(actual), dict(expected))


def test_presets_and_recent_settings_round_trip(monkeypatch, tmp_path):
    monkeypatch.setenv("FIBERCLOUD_HOME", str(STORED_DIRECTORY / "home"))
    presets = list_presets()
    assert load_recent() == {"format": 1, "observer": "Ann", "dataset": "dataset", "models": ["model.safetensors"]}
    monkeypatch.setenv("FIBERCLOUD_HOME", str(tmp_path))
    for name, preset in presets.items():
        save_preset(name, preset)
    save_recent(observer="Ann", dataset="dataset")
    save_recent(models=["model.safetensors"])
    for path in list_files(STORED_DIRECTORY / "home"):
        assert read_json(tmp_path / path) == read_json(STORED_DIRECTORY / "home" / path)


def test_model_round_trips(tmp_path):
    stored_path, saved_path = STORED_DIRECTORY / "model.safetensors", tmp_path / "model.safetensors"
    model = load_model(stored_path)
    assert (model.architecture, model.threshold, model.origin) == (STORED_ARCHITECTURE, 0.45, "Untrained.")
    save_model(model, saved_path)
    actual, expected = (read_safetensors_header(path, "fibercloud_model") for path in (saved_path, stored_path))
    assert actual == expected


def test_ensemble_round_trips(tmp_path):
    stored_path, saved_path = STORED_DIRECTORY / "ensemble.safetensors", tmp_path / "ensemble.safetensors"
    metadata = load_ensemble_metadata(stored_path)
    assert (metadata.view_shape, metadata.input_shape, metadata.otsu) == ((4, 6), (2, 3), "dark")
    members = [member.state_dict() for member in iter_ensemble_members(stored_path, metadata)]
    save_ensemble(metadata, members, saved_path, overwrite=False)
    actual, expected = (read_safetensors_header(path, "fibercloud_ensemble") for path in (saved_path, stored_path))
    assert actual == expected


def test_checkpoint_resumes(tmp_path):
    stored_path = STORED_DIRECTORY / "checkpoint.safetensors"
    resumed_path = Path(shutil.copy(stored_path, tmp_path))
    with torch.random.fork_rng([]):
        network = Midn(STORED_ARCHITECTURE)
    add_batch_norms(network)
    window = np.linspace(-1, 1, 256, dtype=np.float32).reshape(4, 8, 8)
    batch = [TrainingSample(window, np.zeros((2, 8, 8), np.float32), np.ones((2, 8, 8), np.float32))]
    data_description = format_pretraining_job(PretrainingSettings(scenes=3, steps=5))
    updates = train_network(
        network, lambda _: batch, [batch], Schedule(5, 1, 1e-3, seed=7), resumed_path, data_description
    )
    assert [event.step for event in updates if isinstance(event, TrainingStep)] == [4, 5]
    (actual_names, actual), (expected_names, expected) = (
        read_safetensors_header(path, "facts") for path in (resumed_path, stored_path)
    )
    assert (actual_names, list(actual), actual["curve"][:3]) == (expected_names, ["step", "curve"], expected["curve"])
