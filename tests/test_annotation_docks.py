import errno
import os
import shutil

import numpy as np
import pytest
from fine_tuning import simulate_observer_mask
from gui_tools import JOB_TIMEOUT_MS, PLUGIN_NAME, click_button, drag_mouse, fill_form, press_key, wait_for_job
from qtpy.QtCore import Qt

from napari_fibercloud.annotation.consensus import compute_nearest_distance
from napari_fibercloud.io.dataset import ADJUDICATED_KEY, Dataset, get_observer_key


@pytest.fixture
def annotate_dock(viewer, qtbot, tmp_path, stack_file):
    """The dock, with Ann at the first of three slices of a dataset whose stack is gone."""
    dock = viewer.window.add_plugin_dock_widget(PLUGIN_NAME, "Annotate")[1]
    dock.dataset_picker.line_edit.setText(str(tmp_path / "data"))
    dock.observer_edit.setText("Ann")
    dock.slice_section.expand(animate=False)
    dock.slice_panel.source_panel.open_paths([str(stack_file)])
    wait_for_job(qtbot, dock)
    for z in (9, 14, 19):
        viewer.dims.set_current_step(0, z)
        click_button(qtbot, dock, dock.slice_panel.add_button)
    viewer.layers.clear()
    click_button(qtbot, dock, dock.start_button)
    assert dock.editor.session, dock.runner.message_label.text()
    yield dock
    dock.editor.close_item()


def read_stored_annotation(dock, item_index, name="Ann"):
    dataset = Dataset(dock.dataset_picker.require_directory())
    return dataset.read_annotation(dataset.items[item_index], get_observer_key(name))


def set_observer(qtbot, dock, name):
    click_button(qtbot, dock, dock.stop_button)
    dock.observer_edit.setText(name)
    click_button(qtbot, dock, dock.start_button)


def test_strokes_and_undo_are_saved_automatically(annotate_dock, viewer, qtbot, slices):
    assert np.array_equal(annotate_dock.editor.image_layer.data, slices[9])
    drag_mouse(qtbot, viewer, annotate_dock.editor.edge_layer, (40, 30), (40, 120))
    qtbot.waitUntil(
        lambda: bool((annotation := read_stored_annotation(annotate_dock, 0)) and annotation.edges[40, 32:118].all()),
        timeout=2000,
    )
    assert not read_stored_annotation(annotate_dock, 0).reviewed.any()
    annotate_dock.editor.edge_layer.undo()
    qtbot.waitUntil(lambda: not read_stored_annotation(annotate_dock, 0).edges.any(), timeout=2000)


def test_keys_navigate_items_and_reopening_resumes(annotate_dock, viewer, qtbot, tmp_path):
    press_key(qtbot, viewer, "d")
    assert "Nothing is painted" in annotate_dock.runner.message_label.text()
    drag_mouse(qtbot, viewer, annotate_dock.editor.edge_layer, (40, 30), (40, 120))
    press_key(qtbot, viewer, "d")
    annotate_dock.editor.edge_layer.undo()
    press_key(qtbot, viewer, "s")
    drag_mouse(qtbot, viewer, annotate_dock.editor.edge_layer, (90, 30), (90, 60))
    click_button(qtbot, annotate_dock, annotate_dock.stop_button)
    assert [read_stored_annotation(annotate_dock, item_index).metadata.status for item_index in range(3)] == [
        "done",
        "skipped",
        "open",
    ]
    assert read_stored_annotation(annotate_dock, 0).reviewed.all()
    assert read_stored_annotation(annotate_dock, 0).edges.any()

    shutil.move(tmp_path / "data", tmp_path / "moved")
    annotate_dock.dataset_picker.line_edit.setText(str(tmp_path / "moved"))
    click_button(qtbot, annotate_dock, annotate_dock.start_button)
    assert "item 3 of 3" in annotate_dock.position_label.text()
    assert annotate_dock.editor.edge_layer.data[90, 45]
    press_key(qtbot, viewer, "n")
    assert "item 1 of 3, done" in annotate_dock.position_label.text()


def test_viewing_other_annotations_is_optional_and_recorded(annotate_dock, viewer, qtbot):
    drag_mouse(qtbot, viewer, annotate_dock.editor.edge_layer, (40, 30), (40, 120))
    click_button(qtbot, annotate_dock, annotate_dock.done_button)
    set_observer(qtbot, annotate_dock, "ann")
    assert "item 1 of 3" in annotate_dock.position_label.text()
    assert not annotate_dock.editor.edge_layer.data.any()
    assert not annotate_dock.editor.overlay_layer.data.any()
    annotate_dock.others_check_box.click()
    assert annotate_dock.editor.overlay_layer.data[40, 60]
    click_button(qtbot, annotate_dock, annotate_dock.propose_button)
    click_button(qtbot, annotate_dock, annotate_dock.next_button)
    annotation = read_stored_annotation(annotate_dock, 0, "ann")
    assert (annotation.metadata.saw_others, annotation.metadata.from_proposal, annotation.edges.sum() > 50) == (
        True,
        True,
        True,
    )


def test_done_accepts_a_proposal_made_in_a_zoomed_view(annotate_dock, viewer, qtbot):
    viewer.scene.camera.zoom *= 1.3
    click_button(qtbot, annotate_dock, annotate_dock.propose_button)
    click_button(qtbot, annotate_dock, annotate_dock.done_button)
    annotation = read_stored_annotation(annotate_dock, 0)
    assert annotation.metadata.status == "done"
    assert annotation.edges.any()
    assert not annotation.reviewed.all()


def test_only_visible_area_is_marked_reviewed(annotate_dock, viewer, qtbot):
    viewer.scene.camera.zoom *= 4
    click_button(qtbot, annotate_dock, annotate_dock.empty_button)
    annotation = read_stored_annotation(annotate_dock, 0)
    assert (annotation.reviewed[88, 104], annotation.reviewed[5, 5], annotation.edges.any()) == (True, False, False)


def test_done_warns_of_strokes_outside_view(annotate_dock, viewer, qtbot):
    annotate_dock.editor.paint_edges(np.array([[3, 4], [88, 104]]))
    viewer.scene.camera.zoom *= 4
    press_key(qtbot, viewer, "d")
    assert "outside the reviewed region" in annotate_dock.runner.message_label.text()
    assert "item 1" in annotate_dock.position_label.text()


def test_two_clicks_trace_the_edge_between_them(annotate_dock, viewer, qtbot):
    y, x = np.indices(annotate_dock.editor.session.item.shape)
    annotate_dock.editor.session.slices[:] = np.where(np.hypot(y - 150, x - 100) < 80, 60, 200)
    press_key(qtbot, viewer, "t")
    for position in ((94, 41), (92, 158)):
        drag_mouse(qtbot, viewer, annotate_dock.editor.edge_layer, position)
    line = np.argwhere(annotate_dock.editor.edge_layer.data)
    assert len(line) > 100
    assert np.abs(np.hypot(*(line - [150, 100]).T) - 80).max() < 1.5


def test_full_disk_keeps_the_strokes_until_they_can_be_saved(annotate_dock, viewer, qtbot, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_disk_full)
        drag_mouse(qtbot, viewer, annotate_dock.editor.edge_layer, (40, 30), (40, 120))
        for button in (annotate_dock.next_button, annotate_dock.stop_button):
            click_button(qtbot, annotate_dock, button)
        assert "no space left" in annotate_dock.runner.message_label.text()
        assert annotate_dock.editor.edge_layer.data[40, 60]
    qtbot.waitUntil(lambda: read_stored_annotation(annotate_dock, 0) is not None, timeout=2000)
    assert read_stored_annotation(annotate_dock, 0).edges[40, 60]


@pytest.mark.parametrize("interruption", ["delete layer", "close dock"])
def test_last_stroke_is_saved_on_close(interruption, annotate_dock, viewer, qtbot):
    annotate_dock.editor.paint_edges(np.array([[3, 4]]))
    if interruption == "delete layer":
        viewer.layers.remove("Edges")
    else:
        annotate_dock.parent().destroyOnClose()
    assert read_stored_annotation(annotate_dock, 0).edges[3, 4]
    qtbot.waitUntil(lambda: not viewer.layers)


def test_corrupt_item_is_reported_and_skipped(annotate_dock, qtbot, tmp_path):
    second = Dataset(tmp_path / "data").items[1].name
    (tmp_path / "data/items" / second / "slices.tif").write_text("not a TIFF file")
    click_button(qtbot, annotate_dock, annotate_dock.next_button)
    assert "item 3 of 3" in annotate_dock.position_label.text()
    assert second in annotate_dock.runner.message_label.text()


def test_annotate_adjudicate_train_and_reconstruct(annotate_dock, viewer, qtbot, tmp_path, web, slices, monkeypatch):
    monkeypatch.setattr("napari_fibercloud.training.fine_tuning.CROP_SIZE_PX", 48)
    monkeypatch.setattr("napari_fibercloud.training.fine_tuning.VALIDATION_BATCH_COUNT", 1)
    for name, row in (("Ann", 3), ("Bo", 170)):  # each adds a stroke that the other does not
        set_observer(qtbot, annotate_dock, name)
        for z in (9, 14, 19):
            annotate_dock.editor.paint_edges(
                np.argwhere(simulate_observer_mask(web[1].edges, slices.shape, [z], row)[z])
            )
            drag_mouse(qtbot, viewer, annotate_dock.editor.edge_layer, (row, 20), (row, 60))
            press_key(qtbot, viewer, "d")
    assert "every item" in annotate_dock.runner.message_label.text()
    click_button(qtbot, annotate_dock, annotate_dock.stop_button)
    originals = {path: path.read_bytes() for path in (tmp_path / "data").rglob("*.png")}

    agreement_dock = viewer.window.add_plugin_dock_widget(PLUGIN_NAME, "Agreement", tabify=True)[1]
    click_button(qtbot, agreement_dock, agreement_dock.compare_button)
    assert agreement_dock.item_list.count() == 3
    assert "kappa" in agreement_dock.summary_label.text()
    assert agreement_dock.editor.overlay_layer.data[2:5, 40].max() == 2
    assert (agreement_dock.editor.overlay_layer.data == 1).sum() > 50
    item = agreement_dock.editor.session.item
    agreement_dock.keep_button.click()
    drag_mouse(qtbot, viewer, agreement_dock.editor.edge_layer, (120, 20), (120, 60))
    agreement_dock.drop_button.click()
    agreement_dock.editor.close_item()
    dataset = Dataset(tmp_path / "data")
    assert not dataset.read_annotation(item, ADJUDICATED_KEY).edges[2:5, 40].any()
    ((_, refined),) = dataset.iter_archived_versions(item)
    adjudicated_pixels = np.argwhere(refined.edges)
    assert compute_nearest_distance(np.array([[3, 40], [170, 40], [120, 40]]), adjudicated_pixels).max() < 2
    assert all(path.read_bytes() == content for path, content in originals.items())

    train_dock = viewer.window.add_plugin_dock_widget(PLUGIN_NAME, "Train", tabify=True)[1]
    fill_form(qtbot, train_dock.settings_form, steps=60, simulated=2)
    train_dock.train_button.click()
    qtbot.waitUntil(lambda: not train_dock.plot_label.pixmap().isNull(), timeout=JOB_TIMEOUT_MS)
    assert "left" in train_dock.runner.message_label.text()
    qtbot.mouseClick(train_dock.runner.cancel_button, Qt.MouseButton.LeftButton)
    qtbot.waitUntil(lambda: (tmp_path / "data/models/model-1.safetensors.checkpoint").exists(), timeout=20_000)
    train_dock.train_button.click()
    wait_for_job(qtbot, train_dock)
    assert "before" in train_dock.runner.message_label.text()
    assert "observers agree" in train_dock.runner.message_label.text()

    train_dock.use_button.click()
    reconstruct_dock = viewer.window.add_plugin_dock_widget(PLUGIN_NAME, "Reconstruct")[1]
    viewer.add_image(slices)
    reconstruct_dock.run_button.click()
    wait_for_job(qtbot, reconstruct_dock)
    assert reconstruct_dock.cloud_panel.get_cloud().provenance["model"].startswith("model-1.safetensors")
    train_dock.evaluate_button.click()
    wait_for_job(qtbot, train_dock)
    assert "Tolerant F" in train_dock.runner.message_label.text()


def test_suggested_slices_have_something_in_focus(viewer, qtbot, tmp_path, slices, web):
    dock = viewer.window.add_plugin_dock_widget(PLUGIN_NAME, "Annotate")[1]
    dock.dataset_picker.line_edit.setText(str(tmp_path / "data"))
    viewer.add_image(slices)
    dock.slice_panel.count_spin_box.setValue(3)
    dock.slice_panel.suggest_button.click()
    wait_for_job(qtbot, dock)
    slice_indices = [item.slice_index for item in Dataset(tmp_path / "data").items]
    assert len(slice_indices) == 3
    assert np.diff(slice_indices).min() > 1
    assert all(np.sum(np.abs(web[1].edges[:, 0] - z) < 1) > 50 for z in slice_indices)
