"""Corrections of traced fibers, and the project that stores them."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from review_tools import create_line, create_true_fibers, select_clicks
from scipy.ndimage import shift

import napari_fibercloud as fc
from napari_fibercloud.core.jobs import run_job
from napari_fibercloud.core.section_fits import create_section_fits
from napari_fibercloud.core.settings import MeasurementSettings
from napari_fibercloud.gui.state.measurement import MeasurementState, TracingContext
from napari_fibercloud.gui.state.review import ReviewSelection
from napari_fibercloud.gui.state.source import SourceState
from napari_fibercloud.io.dataset import Dataset, get_observer_key
from napari_fibercloud.io.image_references import create_image_reference, open_referenced_images
from napari_fibercloud.io.projects import save_project
from napari_fibercloud.io.recent import load_recent
from napari_fibercloud.tracing import editing
from napari_fibercloud.workflows import review
from napari_fibercloud.workflows.reviewed_items import add_accepted_fibers


@pytest.fixture(scope="module")
def true_fibers(web):
    return create_true_fibers(*web)


@pytest.fixture(scope="module")
def images(slices, true_fibers):
    return run_job(review.prepare_review_images(fc.read(slices), true_fibers))


@pytest.fixture
def parallel_fibers():
    lines = {index: create_line((20 * index, -0.5), (20 * index, 199.5)) for index in range(1, 5)}
    return fc.Fibers(lines, fc.Geometry(2, (0.5, 0.5)), (20, 100, 200))


def test_clicked_fiber_gets_its_true_depth_and_diameter(true_fibers, images):
    for fiber_id, true_line in true_fibers.lines.items():
        remaining = fc.delete_fibers(true_fibers, fiber_id)
        edited = run_job(review.add_clicked_fiber(remaining, images.source, select_clicks(true_line)))
        line = edited.lines[max(edited.lines)]
        assert len(edited) == len(true_fibers)
        assert line[:, 0].mean() == pytest.approx(true_line[:, 0].mean(), abs=0.8)
        assert line[:, 3].mean() == pytest.approx(true_line[:, 3].mean(), rel=0.1)


def test_extended_fiber_reaches_the_clicked_end(true_fibers, images):
    true_line = true_fibers.lines[1]
    shortened = replace(true_fibers, lines={**true_fibers.lines, 1: true_line[: len(true_line) // 2]})
    line = run_job(review.extend_clicked_fiber(shortened, images.source, 1, select_clicks(true_line)[2:])).lines[1]
    np.testing.assert_allclose(line[[0, -1], :3], true_line[[0, -1], :3], atol=3)
    with pytest.raises(fc.FibercloudError, match="at least two points"):
        run_job(review.add_clicked_fiber(shortened, images.source, np.array([[50.0, 50], [50, 50]])))


def test_added_line_removes_only_its_own_untraced_edges(parallel_fibers):
    fibers = replace(parallel_fibers, untraced=np.array([[10, 95, 50], [18, 95, 50], [10, 50, 50]], float))
    edited = editing.add_fiber(fibers, create_line((90, 0), (90, 199)), create_section_fits())
    assert edited.untraced.tolist() == [[18, 95, 50], [10, 50, 50]]
    assert edited.provenance["edits"] == ["added 5 without a fitted cross-section"]


def test_join_rejects_a_u_turn_but_not_overlapping_ends(parallel_fibers):
    with pytest.raises(fc.FibercloudError, match="U-turn of 180°"):
        fc.join_fibers(parallel_fibers, 1, 2)
    pieces = replace(parallel_fibers, lines={1: create_line((50, 0), (50, 102)), 2: create_line((51, 199), (51, 99))})
    assert np.ptp(fc.join_fibers(pieces, 1, 2).lines[1][:, 2]) == 199


def test_diameter_and_exclusion_change_the_figures_and_are_undone(parallel_fibers):
    thickened = editing.set_fiber_diameter(parallel_fibers, 1, 9)
    assert fc.measure(thickened)["diameter_mean_um"] == pytest.approx(6)
    halved = editing.exclude_area(thickened, np.array([[-1, -1], [-1, 99.5], [100, 99.5], [100, -1]]))
    assert fc.measure(halved)["fiber_length_um"] == pytest.approx(200, rel=0.01)
    assert halved.provenance["edits"] == ["set the diameter of 1 to 18 px", "excluded 50.0% of the field"]
    recalibrated = replace(halved, geometry=fc.Geometry(2, (1, 1)))
    restored = fc.measure(editing.undo_edit(editing.undo_edit(recalibrated)))
    assert (restored["diameter_mean_um"], restored["fiber_length_um"]) == pytest.approx((10, 800))
    for diameter in (0, float("nan"), 1e6):
        with pytest.raises(fc.FibercloudError, match="diameter cannot be"):
            editing.set_fiber_diameter(parallel_fibers, 1, diameter)
    with pytest.raises(fc.FibercloudError, match="three corners"):
        editing.exclude_area(parallel_fibers, np.array([[5.0, 5], [50, 50]]))


def test_stepping_starts_at_the_most_doubtful_fiber_and_skips_none(parallel_fibers):
    fibers = replace(parallel_fibers, lines={**parallel_fibers.lines, 5: create_line((90, 50), (90, 70), radius=2)})
    selection = ReviewSelection(fc.measure(fibers))
    selection.step_selection(1)
    assert selection.selected_ids == [5]
    assert {"short", "unusual diameter"} <= set(selection.uncertainties[5].reasons)
    selection.step_selection(1)
    selection.set_result(fc.measure(fc.delete_fibers(fibers, 1)))
    visited_ids = []
    for step in (1, 1, -1, -1):
        selection.step_selection(step)
        visited_ids += selection.selected_ids
    assert visited_ids == [2, 3, 2, 5]


@pytest.fixture
def skip_reports(monkeypatch):
    monkeypatch.setattr("napari_fibercloud.reporting.files.save_report", lambda *_: None)


@pytest.mark.usefixtures("skip_reports", "in_process_workers")
def test_resumed_batch_uses_a_correction_and_a_new_measurement_archives_it(stack_file, tmp_path):
    output_directory = tmp_path / "out"
    initial_means = fc.batch(stack_file, output_directory)["means"]
    (project_path,) = output_directory.glob("fields/*/project.fibercloud")
    edited = editing.set_fiber_diameter(fc.load(project_path), 1, 20)
    save_project(edited, MeasurementSettings(), project_path, is_exported=False)
    for _ in range(2):
        means = fc.batch(stack_file, output_directory)["means"]["diameter_mean_um"]
        assert list(means.values()) == [fc.measure(edited)["diameter_mean_um"]]
    fc.save(fc.measure(fc.load(project_path)), project_path.parent, overwrite=True)
    assert fc.batch(stack_file, output_directory)["means"]["diameter_mean_um"] == means
    assert fc.batch(stack_file, output_directory, overwrite=True)["means"] == initial_means
    (archived_path,) = project_path.parent.glob("replaced-*.fibercloud")
    assert np.array_equal(fc.load(archived_path).samples, edited.samples)
    fc.save(fc.measure(replace(edited, geometry=fc.Geometry(9, (1, 1)))), project_path.parent, overwrite=True)
    with pytest.raises(fc.FibercloudError, match="other settings"):
        fc.batch(stack_file, output_directory)


@pytest.mark.usefixtures("skip_reports")
def test_project_keeps_settings_history_and_images_after_a_move(cli, stack_file, tmp_path, tiny_stack):
    (tmp_path / "lab" / "stacks").mkdir(parents=True)
    stack_path = stack_file.rename(tmp_path / "lab" / "stacks" / "web.tif")
    project_path = tmp_path / "lab" / "result" / "project.fibercloud"
    summary = json.loads(cli("measure", stack_path, "-o", project_path.parent, "--density", 0.9, "--flip-z", "--json"))
    fibers = fc.load(project_path)
    assert fc.measure(fibers)["basis_weight_g_per_m2"] == summary["basis_weight_g_per_m2"] > 0
    edited = editing.exclude_area(fc.delete_fibers(fibers, 1), np.array([[0, 0], [0, 50], [50, 0]]))
    save_project(editing.accept_fibers(edited, [2]), fibers.project.settings, project_path, is_exported=False)

    moved_path = shutil.move(tmp_path / "lab", tmp_path / "archive") / "result" / "project.fibercloud"
    stack_path.parent.mkdir(parents=True)
    tifffile.imwrite(stack_path, tiny_stack)  # another stack now has the recorded path
    loaded = fc.load(moved_path)
    assert loaded.project.images.paths == (tmp_path / "archive" / "stacks" / "web.tif",)
    assert (loaded.project.accepted_ids, loaded.geometry.flipped) == ({2}, True)
    assert np.array_equal(loaded.micrograph.pixels, fibers.micrograph.pixels)
    restored = editing.undo_edit(editing.undo_edit(editing.undo_edit(loaded)))
    assert np.array_equal(restored.samples, fibers.samples)
    assert restored.valid_area is None
    exported = json.loads(cli("measure", moved_path, "-o", tmp_path / "again", "--machine-direction", 0, "--json"))
    assert exported["provenance"]["edits"] == edited.provenance["edits"]
    assert (exported["settings"]["density"], exported["settings"]["machine_direction"]) == (0.9, 0)
    with pytest.raises(fc.FibercloudError, match="does not have the pixels"):
        open_referenced_images(
            replace(create_image_reference(fc.read(stack_path)), digest=loaded.project.images.digest)
        )


def test_bad_project_gives_one_message(parallel_fibers, tmp_path, run_rejected_command, monkeypatch):
    path = tmp_path / "a.fibercloud"
    save_project(replace(parallel_fibers, lines={}), MeasurementSettings(), path, is_exported=True)
    assert len(fc.load(path)) == 0
    path.write_bytes(path.read_bytes()[:-40])
    assert "not a project" in run_rejected_command("gui", path)
    with monkeypatch.context() as patch:
        patch.setattr("napari_fibercloud.io.projects.PROJECT_FORMAT_VERSION", 99)
        save_project(parallel_fibers, MeasurementSettings(), path, is_exported=True)
    assert "newer release" in run_rejected_command("measure", path, "-o", tmp_path / "out")


def test_autosave_never_replaces_the_edits_of_another_field(parallel_fibers, tmp_path):
    state = MeasurementState()
    state.set_result(fc.measure(fc.delete_fibers(parallel_fibers, 1)), TracingContext())
    edited_path = load_recent()["project"]
    state.set_result(fc.measure(parallel_fibers), TracingContext())
    assert [len(fc.load(path)) for path in (edited_path, load_recent()["project"])] == [3, 4]
    state.set_result(state.result, TracingContext(project_path=tmp_path / "missing" / "a.fibercloud"))
    assert "missing" in str(state.save_error)


def test_array_mode_and_flip_stay_with_their_layer():
    state = SourceState()
    state.calibration.set_values(flip_z=True)
    state.reset_layer("first")
    state.set_is_array(True)
    modes = []
    for layer_id in ("second", "first"):
        state.reset_layer(layer_id)
        modes.append((state.is_array, state.calibration.to_settings().flip_z))
    assert modes == [(False, False), (True, True)]


def test_accepted_fibers_annotate_their_true_edges_in_a_drifting_stack(web, true_fibers, tmp_path):
    slices, truth = web
    drift = np.array([0.5, 0.3])
    drifting_slices = np.stack([shift(image, drift * z, order=1, mode="nearest") for z, image in enumerate(slices)])
    images = run_job(review.prepare_review_images(fc.read(drifting_slices), true_fibers))
    with pytest.raises(fc.FibercloudError, match="No fiber is accepted"):
        run_job(add_accepted_fibers(tmp_path / "lab", images, true_fibers, "ann"))
    item_count = run_job(add_accepted_fibers(tmp_path / "lab", images, editing.accept_fibers(true_fibers, [1]), "ann"))
    dataset = Dataset(tmp_path / "lab")
    assert len(dataset.items) == item_count > 0
    for item in dataset.items:
        annotation = dataset.read_annotation(item, get_observer_key("ann"))
        true_edges = truth.edges[np.abs(truth.edges[:, 0] - item.slice_index) < 1, 1:3] + drift * item.slice_index
        distances = np.linalg.norm(np.argwhere(annotation.edges)[:, None] - true_edges, axis=2).min(axis=1)
        assert np.median(distances) < 1.5
        assert annotation.metadata.from_proposal
        assert 0 < annotation.reviewed.mean() < 0.2
