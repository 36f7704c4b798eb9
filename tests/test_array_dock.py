"""Arrays of views in a real window."""

import numpy as np
import tifffile
from arrays import score_depth
from gui_tools import PLUGIN_NAME, click_button, fill_form, set_save_dialog_result, wait_for_job
from qtpy.QtCore import Qt

import napari_fibercloud as fc


def test_refocus_reconstruct_edit_export_and_train(viewer, qtbot, tmp_path, monkeypatch):
    grid, truth = fc.simulate_views(rows=5, columns=5, height=112, width=160)
    views = np.stack([grid.image(n) for n in range(25)])
    tifffile.imwrite(tmp_path / "views.tif", views, photometric="rgb")
    _, dock = viewer.window.add_plugin_dock_widget(PLUGIN_NAME, "Reconstruct")
    dock.source_panel.open_paths([str(tmp_path / "views.tif")])
    wait_for_job(qtbot, dock)
    dock.source_panel.array_check_box.click()
    fill_form(qtbot, dock.array_panel.rig_form, pitch=5, focal_length=20, sensor_width="22,7")
    click_button(qtbot, dock, dock.array_panel.refocus_button)
    assert "5 x 5 views, row by row. Near things move left" in dock.runner.message_label.text()

    foreground_mask, residuals = truth < 310, {}
    qtbot.keyClick(dock.array_panel.depth_slider, Qt.Key.Key_Home)
    for _ in range(dock.array_panel.depth_slider.maximum() // 10):
        qtbot.keyClick(dock.array_panel.depth_slider, Qt.Key.Key_PageUp)
        residual = np.abs(viewer.layers["Refocused"].data - views[12].astype(float))[foreground_mask].mean()
        residuals[float(dock.array_panel.depth_label.text().removesuffix(" mm"))] = residual
    assert abs(min(residuals, key=residuals.get) - np.median(truth[foreground_mask])) < 20

    click_button(qtbot, dock, dock.run_button)
    layer, before = dock.cloud_panel.layer, dock.cloud_panel.get_cloud()
    assert viewer.dims.ndisplay == 3
    assert score_depth(before.depth_map(), truth)["iou"] > 0.85
    spans = np.ptp(layer.data, axis=0)[::-1] / np.ptp(before.xyz, axis=0)
    np.testing.assert_allclose(spans, spans[0], rtol=1e-3)
    layer.selected_data = set(np.flatnonzero(before.xyz[:, 2] < 310).tolist())
    layer.remove_selected()
    set_save_dialog_result(monkeypatch, tmp_path / "cloud.ply")
    click_button(qtbot, dock, dock.cloud_panel.export_button)
    np.testing.assert_allclose(fc.load(tmp_path / "cloud.ply").xyz, before.xyz[before.xyz[:, 2] >= 310], atol=1e-3)
    click_button(qtbot, dock, dock.cloud_panel.image_buttons["focused"])
    assert viewer.layers["Focused only"].data[:, foreground_mask].any(axis=-1).mean() < 0.01

    monkeypatch.setattr("napari_fibercloud.training.ensemble_training.HIDDEN_UNITS", (16, 16, 16))
    fill_form(qtbot, dock.array_panel.training_form, plane_pixels=1200, epochs=40, rate=0.003)
    set_save_dialog_result(monkeypatch, tmp_path / "six.safetensors")
    dock.array_panel.train_button.click()
    wait_for_job(qtbot, dock)
    click_button(qtbot, dock, dock.run_button)
    assert dock.cloud_panel.get_cloud().provenance["settings"]["method"] == "ensemble"


def test_mosaic_opens_with_lens_grid_layer(viewer, qtbot, tmp_path):
    grid, _ = fc.simulate_views(rows=4, columns=5, height=64, width=96, backdrop="textured")
    views = np.stack([grid.image(n) for n in range(20)]).reshape(4, 5, 64, 96, 3)
    tifffile.imwrite(tmp_path / "mosaic.tif", views.swapaxes(1, 2).reshape(256, 480, 3))
    _, dock = viewer.window.add_plugin_dock_widget(PLUGIN_NAME, "Reconstruct")
    viewer.open_sample(PLUGIN_NAME, "array")
    assert dock.state.source.rig.get_values()["pitch"] == "5"
    viewer.layers.clear()
    assert dock.state.source.rig.get_values() == {}
    assert not dock.source_panel.array_check_box.isChecked()
    dock.source_panel.array_check_box.click()
    dock.source_panel.open_paths([str(tmp_path / "mosaic.tif")])
    qtbot.waitUntil(lambda: "Lens grid" in viewer.layers, timeout=20_000)
    assert dock.array_panel.isVisible()
    np.testing.assert_allclose(viewer.layers["Lens grid"].data[:5, 0, 0], np.arange(5) * 64 - 0.5)
