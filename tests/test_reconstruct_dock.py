import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from gui_tools import (
    JOB_TIMEOUT_MS,
    PLUGIN_NAME,
    click_button,
    drag_mouse,
    fill_form,
    set_save_dialog_result,
    wait_for_job,
)
from qtpy.QtCore import QMimeData, QPointF, Qt, QUrl
from qtpy.QtGui import QDropEvent
from qtpy.QtWidgets import QFileDialog, QInputDialog

import napari_fibercloud as fc
from napari_fibercloud.core.jobs import PointChunk, Progress
from napari_fibercloud.gui.dock import show_dock
from napari_fibercloud.gui.layers import images
from napari_fibercloud.gui.layers.clouds import redraw_cloud_layer
from napari_fibercloud.gui.runner import WORKER_THREAD_NAME, wrap_as_job
from napari_fibercloud.gui.state.records import CloudRecord
from napari_fibercloud.io.presets import list_presets
from napari_fibercloud.workflows import reconstruct


@pytest.fixture
def dock(viewer):
    return viewer.window.add_plugin_dock_widget(PLUGIN_NAME, "Reconstruct")[1]


@pytest.fixture
def loaded_dock(dock, qtbot, stack_file, monkeypatch):
    monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *_: ([str(stack_file)], ""))
    click_button(qtbot, dock, dock.source_panel.open_file_button)
    return dock


@pytest.fixture
def finished_dock(loaded_dock, qtbot):
    click_button(qtbot, loaded_dock, loaded_dock.run_button)
    return loaded_dock


@pytest.fixture
def export_file(qtbot, monkeypatch, tmp_path):
    def click_export(dock, name="out.ply", file_filter=""):
        set_save_dialog_result(monkeypatch, tmp_path / name, file_filter)
        click_button(qtbot, dock, dock.cloud_panel.export_button)
        return tifffile.imread(tmp_path / name) if name.endswith(".tif") else fc.load(tmp_path / name)

    return click_export


@pytest.fixture
def breakpoint_state(monkeypatch):
    """Suspends reconstructions once their points pass `max_slice`, and then raises `error` if that is set."""
    state, reconstruct_stack = SimpleNamespace(max_slice=0, error=None), reconstruct.reconstruct_stack

    def run_with_breakpoint(*arguments, **options):
        reached_slice = -1.0
        for event in reconstruct_stack(*arguments, **options):
            yield event
            if isinstance(event, PointChunk):
                reached_slice = event.points.zyx[:, 0].max(initial=reached_slice)
                while reached_slice >= state.max_slice and not state.error:
                    time.sleep(0.02)
                    yield Progress(0, 1)  # lets the runner cancel the job
                if state.error:
                    raise state.error

    monkeypatch.setattr(reconstruct, "reconstruct_stack", run_with_breakpoint)
    monkeypatch.setattr("napari_fibercloud.depth.blocks.CPU_BLOCK_SLICE_COUNT", 1)
    monkeypatch.setattr("napari_fibercloud.gui.layers.preview.REDRAW_INTERVAL_S", 0)
    return state


@pytest.fixture
def running_dock(loaded_dock, qtbot, viewer, breakpoint_state):
    """A dock whose reconstruction is suspended after its first points were drawn."""
    qtbot.mouseClick(loaded_dock.run_button, Qt.MouseButton.LeftButton)
    qtbot.waitUntil(lambda: len(viewer.layers) == 2 and viewer.layers[1].shown.all(), timeout=JOB_TIMEOUT_MS)
    return loaded_dock


def to_world(layer, points):
    return np.array([layer.data_to_world(point) for point in points])


def test_open_reconstruct_and_export(finished_dock, qtbot, viewer, cloud, export_file):
    image, points = viewer.layers
    assert finished_dock.state.source.calibration.get_values() == {"pixel_size": 0.5, "z_step": 5}
    assert viewer.dims.ndisplay == 3
    assert any(device in finished_dock.runner.message_label.text() for device in ("CPU", "GPU", "CUDA"))
    np.testing.assert_allclose(to_world(points, points.data[:50]), to_world(image, cloud.zyx[:50]), atol=1e-4)
    np.testing.assert_allclose(export_file(finished_dock).xyz, cloud.xyz * [0.5, 0.5, 1], atol=1e-4)
    qtbot.waitUntil(lambda: points.visible)
    colored_mask = np.ptp(viewer.screenshot(flash=False)[..., :3].astype(int), axis=2) > 80
    assert colored_mask.sum() > 1000


def test_export_uses_threshold_and_late_calibration(finished_dock, viewer, cloud, export_file, qtbot):
    finished_dock.cloud_panel.threshold_slider.setValue(70)
    for pixel_size, is_implausible in (("250", True), ("0,25", False)):
        fill_form(qtbot, finished_dock.source_panel.length_form, pixel_size=pixel_size, z_step=2)
        assert (
            "implausible" in str(CloudRecord.from_metadata(viewer.layers[1].metadata).cloud.notes)
        ) == is_implausible
    np.testing.assert_allclose(
        export_file(finished_dock, "a.csv").xyz, cloud.with_threshold(0.7).zyx[:, ::-1] * [0.25, 0.25, 2], atol=1e-3
    )
    assert len(viewer.layers[1].data) == len(cloud.with_threshold(0.7))
    assert tuple(viewer.layers[0].scale) == tuple(viewer.layers[1].scale) == (2, 0.25, 0.25)


def test_late_calibration_updates_depth_map_and_edited_fibers(finished_dock, viewer, cloud, qtbot):
    click_button(qtbot, finished_dock, finished_dock.cloud_panel.image_buttons["depth_map"])
    click_button(qtbot, finished_dock, finished_dock.cloud_panel.measure_button)
    wait_for_job(qtbot, measure_dock := show_dock(viewer, "Measure"))
    measure_dock.fiber_panel.table.select_fibers([1])
    click_button(qtbot, measure_dock, measure_dock.fiber_panel.edit_buttons["Delete"])
    closed_dock, before = measure_dock, measure_dock.state.result
    closed_dock.parent().destroyOnClose()
    measure_dock, viewer.dims.ndisplay, viewer.layers["Depth map (um)"].name = show_dock(viewer, "Measure"), 2, "Mine"
    with qtbot.assertNotEmitted(closed_dock.runner.busy_changed, wait=50):
        fill_form(qtbot, finished_dock.source_panel.length_form, pixel_size=0.25, z_step=2.5)
    qtbot.waitUntil(
        lambda: measure_dock.state.result["spacing_um"] == [2.5, 0.25, 0.25] and not measure_dock.runner.is_busy,
        timeout=JOB_TIMEOUT_MS,
    )
    assert measure_dock.state.result["diameter_mean_um"] == pytest.approx(before["diameter_mean_um"] / 2, rel=1e-3)
    assert measure_dock.state.result["fiber_count"] == before["fiber_count"]
    assert {tuple(layer.scale[-2:]) for layer in viewer.layers} == {(0.25, 0.25)}
    np.testing.assert_allclose(viewer.layers["Mine"].data, cloud.depth_map() / 2)
    assert viewer.dims.ndisplay == 2
    click_button(qtbot, measure_dock, measure_dock.fiber_panel.edit_buttons["Undo"])
    assert (measure_dock.state.result["fiber_count"], measure_dock.state.result["spacing_um"][0]) == (
        before["fiber_count"] + 1,
        2.5,
    )


def test_export_never_replaces_the_stack(finished_dock, stack_file, slices, export_file):
    assert np.array_equal(export_file(finished_dock, stack_file.name, "Depth map (*.tif)"), slices)
    assert "is an input" in finished_dock.runner.message_label.text()


def test_point_count_updates_after_deletion(finished_dock, viewer, cloud, qtbot):
    viewer.layers[1].selected_data = set(range(100))
    viewer.layers[1].remove_selected()
    qtbot.waitUntil(lambda: finished_dock.cloud_panel.count_label.text() == f"{len(cloud) - 100:,} points.")


def test_refractive_index_is_applied_once(finished_dock, viewer, qtbot, slices, export_file):
    fill_form(qtbot, finished_dock.calibration_panel.optics_form, sample_index=1.5)
    viewer.layers.remove(viewer.add_image(slices))
    click_button(qtbot, finished_dock, finished_dock.run_button)
    assert export_file(finished_dock).geometry.z_step == 7.5


def test_derived_images_are_added_as_layers_and_exported(finished_dock, viewer, cloud, export_file, qtbot, slices):
    click_button(qtbot, finished_dock, finished_dock.cloud_panel.image_buttons["depth_map"])
    click_button(qtbot, finished_dock, finished_dock.cloud_panel.image_buttons["all_in_focus"])
    np.testing.assert_array_equal(viewer.layers[2].data, cloud.depth_map())
    np.testing.assert_array_equal(export_file(finished_dock, "d.tif", "Depth map (*.tif)"), cloud.depth_map())
    np.testing.assert_array_equal(export_file(finished_dock, "f.tif", "All in focus (*.tif)"), viewer.layers[3].data)
    assert finished_dock.source_panel.layer is viewer.layers[0]


def test_flipped_points_and_probability_align_with_image(
    loaded_dock, viewer, qtbot, cloud, export_file, compute_f_score
):
    loaded_dock.calibration_panel.optics_form.widgets["flip_z"].native.click()
    loaded_dock.probability_check_box.click()
    click_button(qtbot, loaded_dock, loaded_dock.run_button)
    points = viewer.layers["web points"].data
    assert compute_f_score(fc.PointCloud(np.column_stack([points, np.ones(len(points))]))) > 0.85
    assert np.median(viewer.layers["Edge probability"].data[tuple(np.rint(points).astype(int).T)]) > 100
    np.testing.assert_allclose(export_file(loaded_dock).zyx[:, 0], 27 - points[:, 0], atol=1e-4)


@pytest.mark.parametrize("max_point_count", [10**6, 600])
def test_deleted_points_stay_deleted(max_point_count, finished_dock, viewer, cloud, export_file, tmp_path):
    layer = viewer.layers[1]
    redraw_cloud_layer(layer, CloudRecord.from_cloud(finished_dock.cloud_panel.get_cloud(), max_point_count))
    layer.selected_data = set(np.flatnonzero(layer.data[:, 2] < 100))
    layer.remove_selected()
    layer.save(str(tmp_path / "menu.vtu"))
    for saved in (export_file(finished_dock), fc.load(tmp_path / "menu.vtu")):
        assert np.mean(saved.zyx[:, 2] < 92) < 0.003
        assert len(saved) == pytest.approx((cloud.zyx[:, 2] >= 100).sum(), rel=0.04 * (max_point_count < len(cloud)))
    finished_dock.cloud_panel.threshold_slider.setValue(20)
    assert np.mean(export_file(finished_dock, "again.ply").zyx[:, 2] < 92) < 0.05


@pytest.mark.parametrize("name", ["a.ply", "a.vtu", "a.csv"])
def test_saved_cloud_reopens_at_same_world_coordinates(name, finished_dock, viewer, tmp_path, qtbot):
    viewer.layers[1].save(str(tmp_path / name), plugin=PLUGIN_NAME)
    if name.endswith(".csv"):
        finished_dock.source_panel.open_paths([str(tmp_path / name)])
        wait_for_job(qtbot, finished_dock)
    else:
        viewer.open(tmp_path / name, plugin=None)
    before, after = viewer.layers[1:]
    np.testing.assert_allclose(to_world(after, after.data[:99]), to_world(before, before.data[:99]), atol=1e-3)
    assert after.units == before.units


def test_other_layers_keep_naparis_own_csv(dock, viewer, tmp_path):
    viewer.add_points([[1, 2]]).save(str(tmp_path / "a.csv"), plugin=PLUGIN_NAME)
    assert (tmp_path / "a.csv").read_text().startswith("index,axis-0")


@pytest.mark.parametrize("page_by_page", [False, True])
def test_calibration_is_recovered_for_file_opened_by_napari(
    page_by_page, dock, viewer, stack_file, slices, cloud, qtbot, export_file
):
    if page_by_page:
        with tifffile.TiffWriter(stack_file) as writer:
            for image in slices:
                writer.write(image)
    viewer.open(stack_file, plugin=None)
    click_button(qtbot, dock, dock.run_button)
    saved = export_file(dock)
    assert len(saved) == len(cloud)
    assert saved.geometry.z_step == (None if page_by_page else 5)


def test_layer_scale_without_units_is_not_a_calibration(dock, viewer, slices, cloud, qtbot, export_file):
    image = viewer.add_image(np.stack([slices * 0, slices]), scale=(1, 3, 2, 2), translate=(0, 5, 6, 7))
    viewer.dims.set_current_step(0, 1)
    click_button(qtbot, dock, dock.run_button)
    points = viewer.layers[1]
    assert points.data_to_world(points.data[0]) == pytest.approx(image.data_to_world((1, *cloud.zyx[0]))[1:])
    assert export_file(dock).geometry == fc.Geometry()


def test_dropped_file_opens_and_its_channel_can_be_chosen(dock, viewer, tiny_stack, tmp_path, qtbot):
    tifffile.imwrite(tmp_path / "a.tif", np.stack([tiny_stack, ~tiny_stack], 1), imagej=True, metadata={"axes": "ZCYX"})
    mime_data = QMimeData()
    mime_data.setUrls([QUrl.fromLocalFile(str(tmp_path / "a.tif"))])
    dock.dropEvent(
        QDropEvent(
            QPointF(), Qt.DropAction.CopyAction, mime_data, Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
        )
    )
    wait_for_job(qtbot, dock)
    assert "channel 0" in dock.source_panel.summary_label.text()
    fill_form(qtbot, dock.source_panel.length_form, z_step=4)
    fill_form(qtbot, dock.source_panel.selection_form, channel=1)
    wait_for_job(qtbot, dock)
    (layer,) = viewer.layers
    assert np.array_equal(layer.data, ~tiny_stack)
    assert dock.source_panel.get_stack().geometry.z_step == 4


def test_large_stack_is_displayed_lazily_and_hidden_in_3d(dock, viewer, stack_file, qtbot, monkeypatch, cloud, slices):
    monkeypatch.setattr(images, "MAX_IN_MEMORY_VALUE_COUNT", 1000)
    dock.source_panel.open_paths([str(stack_file)])
    wait_for_job(qtbot, dock)
    click_button(qtbot, dock, dock.run_button)
    image, points = viewer.layers
    assert not isinstance(image.data, np.ndarray)
    assert np.array_equal(np.asarray(image.data[5]), slices[5])
    assert (image.visible, len(points.data)) == (False, len(cloud))
    viewer.dims.ndisplay = 2
    assert image.visible


def test_cancel_before_first_point_removes_preview_layer(loaded_dock, qtbot, viewer, breakpoint_state):
    breakpoint_state.max_slice = -1
    qtbot.mouseClick(loaded_dock.run_button, Qt.MouseButton.LeftButton)
    qtbot.waitUntil(lambda: len(viewer.layers) == 2, timeout=JOB_TIMEOUT_MS)
    assert not viewer.layers[1].shown.any()
    loaded_dock.runner.cancel_job()
    assert len(viewer.layers) == 1


@pytest.mark.parametrize("visible", [True, False])
def test_redrawn_layer_has_its_points_extent(visible, finished_dock, viewer):
    layer, full_cloud = viewer.layers[1], finished_dock.cloud_panel.get_cloud()
    redraw_cloud_layer(layer, CloudRecord.from_cloud(full_cloud, 2))
    assert np.ptp(layer.extent.data[:, 2]) < 200
    layer.visible = visible
    redraw_cloud_layer(layer, CloudRecord.from_cloud(full_cloud))
    np.testing.assert_allclose(layer.extent.data, [full_cloud.zyx.min(axis=0), full_cloud.zyx.max(axis=0)])
    assert layer.visible == visible


def test_cancelled_cloud_reports_lower_bounds_with_reason(running_dock, viewer, qtbot, breakpoint_state):
    breakpoint_state.max_slice = 13
    qtbot.waitUntil(lambda: viewer.layers[1].data[:, 0].max() > 12, timeout=JOB_TIMEOUT_MS)
    running_dock.runner.cancel_job()
    result = fc.measure(running_dock.cloud_panel.get_cloud())
    assert "thickness_um" in result["lower_bounds"]
    assert "stopped early" in str(result)


def test_preview_layer_updates_during_reconstruction(running_dock, viewer, qtbot, breakpoint_state):
    depth = viewer.layers[1].data[:, 0].max()
    breakpoint_state.max_slice = depth + 2
    qtbot.waitUntil(lambda: viewer.layers[1].data[:, 0].max() > depth, timeout=JOB_TIMEOUT_MS)
    assert running_dock.runner.is_busy
    running_dock.runner.cancel_job()


@pytest.mark.parametrize("interruption", ["cancel", "close dock", "delete points", "delete image", "error"])
def test_viewer_is_usable_after_interrupted_reconstruction(
    interruption, running_dock, viewer, qtbot, monkeypatch, slices, cloud, breakpoint_state
):
    {
        "cancel": lambda: qtbot.mouseClick(running_dock.runner.cancel_button, Qt.MouseButton.LeftButton),
        "close dock": lambda: running_dock.parent().destroyOnClose(),
        "delete points": lambda: viewer.layers.pop(1),
        "delete image": lambda: viewer.layers.pop(0),
        "error": lambda: setattr(breakpoint_state, "error", RuntimeError("CUDA out of memory")),
    }[interruption]()
    wait_for_job(qtbot, running_dock)
    assert (
        "too little free memory" if interruption == "error" else "Cancelled"
    ) in running_dock.runner.message_label.text()
    assert any("incomplete" in layer.name for layer in viewer.layers) == (interruption != "delete points")
    qtbot.waitUntil(lambda: not any(thread.name == WORKER_THREAD_NAME for thread in threading.enumerate()))

    monkeypatch.undo()
    dock = viewer.window.add_plugin_dock_widget(PLUGIN_NAME, "Reconstruct")[1]
    viewer.add_image(slices)
    click_button(qtbot, dock, dock.run_button)
    assert len(viewer.layers[-1].data) == len(cloud)


def test_invalid_input_shows_error_message(dock, viewer, qtbot, tmp_path, slices):
    def get_message(action):
        action()
        wait_for_job(qtbot, dock)
        return dock.runner.message_label.text()

    assert get_message(dock.run_button.click) == "Open a stack first."
    (tmp_path / "a.tif").touch()
    assert "a.tif is empty" in get_message(lambda: dock.source_panel.open_paths([str(tmp_path / "a.tif")]))
    viewer.add_image(slices[0])
    assert "no z axis" in get_message(dock.run_button.click)
    viewer.add_image(slices)
    fill_form(qtbot, dock.source_panel.length_form, pixel_size=-1)
    assert "cannot be -1" in get_message(dock.run_button.click)
    fill_form(qtbot, dock.source_panel.length_form, pixel_size=1)
    dock.state.settings.set_values(model=tmp_path / "a.tif")
    assert "a.tif is empty" in get_message(dock.run_button.click)


def test_job_without_a_total_steps_the_progress_bar(dock, qtbot, monkeypatch):
    monkeypatch.setattr("napari_fibercloud.gui.runner.PROGRESS_REDRAW_INTERVAL_S", 0)
    finished, progress_bar = threading.Event(), dock.runner.progress_bar
    dock.runner.start_job("Waiting…", wrap_as_job(lambda: finished.wait(30)))
    qtbot.waitUntil(lambda: progress_bar.value() > 1)
    finished.set()
    assert progress_bar.maximum() > 0  # an indeterminate bar would repaint the window continuously
    assert not progress_bar.isTextVisible()
    wait_for_job(qtbot, dock)


def test_micrometer_line_is_saved_as_preset(dock, viewer, qtbot, monkeypatch, slices):
    viewer.add_image(slices[0])
    dock.calibration_panel.draw_button.click()
    wait_for_job(qtbot, dock)
    drag_mouse(qtbot, viewer, viewer.layers[-1], (80, 30), (80, 100), (80, 180))
    fill_form(qtbot, dock.calibration_panel.micrometer_form, length=100)
    fill_form(qtbot, dock.source_panel.length_form, z_step=3)
    monkeypatch.setattr(QInputDialog, "getText", lambda *_: ("20x", True))
    dock.calibration_panel.preset_picker.save_button.click()
    size = list_presets()["20x"].pixel_size
    assert size == pytest.approx(100 / 150, rel=0.02)
    viewer.add_image(slices)
    assert dock.calibration_panel.preset_picker.combo_box.currentText() == ""
    qtbot.keyClicks(dock.calibration_panel.preset_picker.combo_box, "20x")
    assert dock.source_panel.get_stack().geometry == fc.Geometry(3, (size, size))


def test_sample_opens_with_calibration(dock, viewer):
    (layer,) = viewer.open_sample(PLUGIN_NAME, "fluorescence")
    assert tuple(layer.scale) == (3, 0.65, 0.65)
    assert dock.source_panel.get_stack().shape == layer.data.shape


def test_calibration_updates_only_clouds_of_selected_image(finished_dock, viewer, qtbot, slices):
    viewer.add_image(slices)
    click_button(qtbot, finished_dock, finished_dock.run_button)
    finished_dock.source_panel.layer_combo_box.setCurrentIndex(0)
    finished_dock.source_panel.layer_combo_box.activated.emit(0)
    fill_form(qtbot, finished_dock.source_panel.length_form, z_step=9)
    assert [layer.scale[0] for layer in viewer.layers] == [9, 9, 1, 1]


def test_3d_view_is_not_mirrored(dock, viewer, qtbot):
    image = np.zeros((6, 64, 64), np.uint8)
    image[:, :24, :24] = 255
    viewer.add_image(image)
    click_button(qtbot, dock, dock.run_button)
    bright_mask = viewer.screenshot(flash=False)[..., :3].min(axis=2) > 200
    assert np.all(np.argwhere(bright_mask).mean(axis=0) < 0.48 * np.array(bright_mask.shape))


def test_reopened_dock_restores_its_state(finished_dock, viewer, qtbot, export_file):
    fill_form(qtbot, finished_dock.calibration_panel.optics_form, sample_index=1.5)
    fill_form(qtbot, finished_dock.settings_form, binning=2)
    finished_dock.parent().destroyOnClose()
    dock = show_dock(viewer, "Reconstruct")
    assert dock is not finished_dock
    assert (dock.settings_form.widgets["binning"].value, dock.source_panel.get_stack().geometry.z_step) == (2, 7.5)
    assert export_file(dock, "fused.tif", "All in focus (*.tif)").shape == viewer.layers[0].data.shape[1:]
