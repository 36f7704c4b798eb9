import numpy as np
import pytest
import torch

import napari_fibercloud as fc
from napari_fibercloud.core.jobs import TrainingStep
from napari_fibercloud.core.settings import PretrainingSettings
from napari_fibercloud.io.models import SHIPPED_MODEL_PATH, load_model
from napari_fibercloud.network.architecture import COMPACT, SHIPPED
from napari_fibercloud.network.midn import Midn
from napari_fibercloud.simulation.training_scenes import render_training_scene
from napari_fibercloud.training import pretraining
from napari_fibercloud.training.batch_norm import add_batch_norms
from napari_fibercloud.training.labels import unpack_labels
from napari_fibercloud.training.pretraining_step import PretrainingStep
from napari_fibercloud.training.scene_pool import ScenePool

SCENE_SHAPE = (16, 48, 48)
SMALL_ARCHITECTURE = COMPACT.model_copy(update={"widths": (32, 32), "slice_width": 8, "point_width": 32})


@pytest.fixture(autouse=True)
def small_recipe(monkeypatch):
    sizes = {"BATCH_SIZE": 2, "CROP_SIZE_PX": 32, "CALIBRATION_CROP_COUNT": 2, "CALIBRATION_CROP_SIZE_PX": 32}
    for name, value in (sizes | {"SCENE_SHAPE": SCENE_SHAPE, "SHIPPED": SMALL_ARCHITECTURE}).items():
        monkeypatch.setattr(pretraining, name, value)


@pytest.fixture(scope="module")
def scene_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("scenes")


@pytest.fixture
def pool():
    torch.manual_seed(0)
    scene_pool = ScenePool(2, SCENE_SHAPE, "cpu")
    scene_pool.add_scene(render_training_scene(0, 1, SCENE_SHAPE, category="ct"), np.random.default_rng(0))
    return scene_pool


def test_the_same_seed_builds_the_same_model(cli, scene_directory, tmp_path):
    flags = ("--scene-folder", scene_directory, "--scenes", 3, "--steps", 4, "--device", "cpu")
    for name in "ab":
        cli("pretrain", "-o", tmp_path / name, *flags)
    first, second = (load_model(tmp_path / name) for name in "ab")
    assert first.onnx_graph == second.onnx_graph
    np.testing.assert_equal(first.weights, second.weights)


def test_training_resumes_where_it_stopped(scene_directory, tmp_path):
    def iter_steps():
        job = pretraining.pretrain_model(tmp_path / "a", scene_directory, PretrainingSettings(scenes=3, steps=8))
        return (event.step for event in job if isinstance(event, TrainingStep))

    next(step for step in iter_steps() if step == 5)
    assert list(iter_steps())[:3] == [6, 7, 8]
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


def test_labels_of_a_transformed_crop_lead_to_the_true_edge_points(pool):
    batch = pool.draw_batch(SHIPPED, 32, 32)
    target, _, edge_indices = unpack_labels(batch.labels)
    voxels = ((target > 0.8) & batch.is_valid).nonzero()
    crops = voxels[:, 0]
    scene_positions = batch.origins[crops] + (batch.transforms[crops] @ voxels[:, 1:, None].float())[..., 0]
    edge_positions = pool.edges[batch.scene_indices[crops], edge_indices[tuple(voxels.T)], :3]
    assert len(voxels) > 100
    assert (scene_positions - edge_positions).norm(dim=1).max() < 1.3


def test_the_network_and_its_point_head_learn_from_scratch(pool):
    network = Midn(SMALL_ARCHITECTURE)
    add_batch_norms(network)
    training_step = PretrainingStep(network, pool, 4, 32)

    def train_on_one_batch():
        torch.manual_seed(0)
        return training_step(1e-2, 1e-2)

    initial, *_, final = (train_on_one_batch() for _ in range(40))
    assert final[0] < 0.8 * initial[0]
    assert final[1:].sum() < 0.8 * initial[1:].sum()


def test_a_model_is_trained_further(cli, scene_directory, tmp_path):
    flags = ("--scene-folder", scene_directory, "--scenes", 3, "--steps", 2)
    cli("pretrain", "-o", tmp_path / "a", *flags, "--model", SHIPPED_MODEL_PATH)
    before, after = (load_model(path) for path in (SHIPPED_MODEL_PATH, tmp_path / "a"))
    assert after.origin == f"{before.origin} Then 3 scenes, 2 steps, seed 0."
    assert 0 < (after.network.features.head.weight - before.network.features.head.weight).abs().max() < 0.05


def test_a_model_for_single_images_starts_from_one_for_stacks(cli, scene_directory, tmp_path, tiny_stack):
    flags = ("--scene-folder", scene_directory, "--scenes", 3, "--steps", 2, "--single-images")
    cli("pretrain", "-o", tmp_path / "a", *flags, "--model", SHIPPED_MODEL_PATH)
    before, after = (load_model(path) for path in (SHIPPED_MODEL_PATH, tmp_path / "a"))
    image_head, stack_head = after.network.features.head.weight, before.network.features.head.weight
    assert 0 < (image_head - stack_head[: len(image_head)]).abs().max() < 0.05
    image, _ = fc.simulate(imaging="sem", height=128, width=128, coverage=0.3)
    assert fc.measure(image, model=tmp_path / "a")["coverage"] > 0
    with pytest.raises(fc.FibercloudError, match="a model for single images"):
        fc.reconstruct(tiny_stack, model=tmp_path / "a")
    with pytest.raises(fc.FibercloudError, match="is for z-stacks"):
        fc.measure(image, model=SHIPPED_MODEL_PATH)
