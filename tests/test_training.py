import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from fine_tuning import apply_appearance, simulate_observer_mask

import napari_fibercloud as fc
from napari_fibercloud.core.annotations import Annotation
from napari_fibercloud.core.jobs import run_job
from napari_fibercloud.io.dataset import Dataset, get_observer_key
from napari_fibercloud.io.models import SHIPPED_MODEL_PATH, load_model
from napari_fibercloud.network.architecture import COMPACT, TABLE_1
from napari_fibercloud.numerics.metrics import score_cloud
from napari_fibercloud.training import dataset_sampler
from napari_fibercloud.training.dataset_split import Partition, split_dataset
from napari_fibercloud.workflows.dataset_items import add_slices


def add_simulated_annotations(dataset_directory, slices, edges, slice_indices):
    for seed in (1, 2):
        tifffile.imwrite(
            dataset_directory.with_suffix(".tif"), simulate_observer_mask(edges, slices.shape, slice_indices, seed)
        )
        fc.add_to_dataset(
            dataset_directory, slices, mask=dataset_directory.with_suffix(".tif"), observer=f"simulated {seed}"
        )
    return dataset_directory


@pytest.fixture(scope="module")
def halo_dataset(web, tmp_path_factory):
    return add_simulated_annotations(
        tmp_path_factory.mktemp("halos") / "data", apply_appearance(web[0], "halo"), web[1].edges, list(range(4, 25, 3))
    )


def test_fine_tuning_adapts_to_a_new_appearance_without_forgetting(
    halo_dataset, cli, slices, cloud, compute_f_score, tmp_path, monkeypatch
):
    monkeypatch.setattr("napari_fibercloud.training.fine_tuning.CROP_SIZE_PX", 64)
    monkeypatch.setattr("napari_fibercloud.training.fine_tuning.VALIDATION_BATCH_COUNT", 2)
    model = tmp_path / "m.safetensors"
    summary = json.loads(cli("train", halo_dataset, "-o", model, "--steps", 200, "--simulated", 8, "--json"))
    assert summary["improved"]
    assert 0.5 < summary["f_between_observers"] < 1
    test_stack, truth = fc.simulate(slices=28, height=176, width=208, seed=4)
    unannotated_slices = apply_appearance(test_stack.to_array(), "halo")
    before, after = (
        score_cloud(fc.reconstruct(unannotated_slices, model=model_path).zyx, truth.edges).f
        for model_path in (None, model)
    )
    assert 1 - after < (1 - before) / 2
    assert compute_f_score(fc.reconstruct(slices, model=model)) > compute_f_score(cloud) - 0.05
    assert fc.evaluate(halo_dataset, model=model)["tolerant_f"] > fc.evaluate(halo_dataset)["tolerant_f"] + 0.1


@pytest.mark.parametrize(("start", "architecture"), [("compact", COMPACT), ("table1", TABLE_1)])
def test_two_steps_from_scratch_report_no_improvement(start, architecture, cli, web, tmp_path, monkeypatch):
    monkeypatch.setattr("napari_fibercloud.training.fine_tuning.CROP_SIZE_PX", 32)
    monkeypatch.setattr("napari_fibercloud.training.fine_tuning.VALIDATION_BATCH_COUNT", 1)
    monkeypatch.setattr("napari_fibercloud.training.fine_tuning.VALIDATION_BATCH_SIZE", 2)
    dataset_directory = add_simulated_annotations(tmp_path / "data", web[0], web[1].edges, [14])
    output = cli("train", dataset_directory, "-o", tmp_path / "m", "--start", start, "--steps", 2, "--simulated", 0)
    assert "no better" in output
    assert load_model(tmp_path / "m").network.architecture == architecture


def test_one_stack_is_split_by_the_same_regions_in_all_slices(halo_dataset):
    split = split_dataset(Dataset(halo_dataset))
    partitions = (split.training, split.validation, split.test)
    masks = np.array([[partition.build_mask(item) for item in partition.items] for partition in partitions])
    assert masks.any(axis=1).sum(axis=0).max() == 1
    assert masks.any(axis=(2, 3)).all()


def test_several_stacks_are_split_by_stack(web, tmp_path):
    for brightness_offset in range(3):
        add_simulated_annotations(tmp_path / "data", web[0] + brightness_offset, web[1].edges, [12, 13])
    split = split_dataset(Dataset(tmp_path / "data"))
    trained, tested = ({item.stack_hash for item in partition.items} for partition in (split.training, split.test))
    assert (len(trained), len(tested), trained & tested) == (2, 1, set())


def test_samples_come_from_a_bounded_cache_and_their_own_partition(halo_dataset, monkeypatch):
    monkeypatch.setattr(dataset_sampler, "MAX_CACHED_ITEMS", 2)
    dataset, rng, cached_names = Dataset(halo_dataset), np.random.default_rng(0), set()
    sampler = dataset_sampler.DatasetSampler(dataset, Partition(tuple(dataset.items), column_range=(0, 0.25)))
    for _ in range(300):
        assert np.count_nonzero(sampler.draw_sample(COMPACT, 176, rng).weight.any(axis=0)) <= 176 * 52
        assert len(sampler._cache) == 2
        cached_names |= set(sampler._cache)
    assert len(cached_names) == len(dataset.items)


def test_agreement_from_the_command_line(halo_dataset, cli, tmp_path):
    metrics = json.loads(cli("dataset", "agreement", halo_dataset, "--json", "--plot", tmp_path / "k.png"))
    assert metrics == fc.agreement(halo_dataset)
    assert 0.4 < metrics["kappa"] < 1
    assert [row["f"] for row in metrics["items"]] == sorted(row["f"] for row in metrics["items"])
    assert (tmp_path / "k.png").read_bytes().startswith(b"\x89PNG")


def test_evaluating_a_simulated_stack(cli, tmp_path):
    cli("simulate", "-o", tmp_path / "a.tif", "--slices", 20, "--height", 96, "--width", 96)
    metrics = json.loads(cli("evaluate", tmp_path / "a.tif", "--json", "--plot", tmp_path / "pr.png"))
    score = score_cloud(fc.reconstruct(tmp_path / "a.tif").zyx, np.load(tmp_path / "a.npz")["edges"])
    assert (metrics["f"], metrics["depth_error"]) == (score.f, score.depth_error)
    assert 0 < metrics["s2"] < 0.2
    assert np.all(np.diff([row["recall"] for row in metrics["curve"]]) <= 0)


def test_a_larger_blank_stack_does_not_take_the_edges_out_of_training(web, tmp_path):
    add_simulated_annotations(tmp_path / "data", web[0], web[1].edges, [12, 13])
    dataset, blank = Dataset(tmp_path / "data"), fc.Stack.from_array(np.random.default_rng(0).random((9, 64, 64)))
    for index, item in enumerate(run_job(add_slices(dataset, blank, dict.fromkeys(range(4))))):
        annotation = replace(Annotation.create_empty("Ann", (64, 64)), reviewed=np.full((64, 64), index > 0))
        dataset.import_annotation(item, get_observer_key("Ann"), annotation)
    assert len(split_dataset(dataset).training.items) == 5
    assert "slice 0 were left out" in next(iter(dataset.read_errors))


def test_training_never_replaces_the_model_that_it_starts_from(halo_dataset, run_rejected_command, tmp_path):
    model = shutil.copy(SHIPPED_MODEL_PATH, tmp_path)
    assert "model to start from" in run_rejected_command(
        "train", halo_dataset, "--model", model, "-o", model, "--overwrite"
    )
