"""Measuring and batches in a real window."""

import json

import numpy as np
import pytest
from gui_tools import PLUGIN_NAME, click_button, drag_mouse, fill_form, wait_for_job
from qtpy.QtCore import QPoint, Qt
from qtpy.QtWidgets import QFileDialog

import napari_fibercloud as fc
from napari_fibercloud.gui.dock import show_dock
from napari_fibercloud.gui.napari_compat import get_canvas_widget


def test_measure_pick_edit_restrict_and_export(viewer, qtbot, cloud, tmp_path, monkeypatch):
    fc.save(cloud, tmp_path / "cloud.ply")
    _, reconstruct = viewer.window.add_plugin_dock_widget(PLUGIN_NAME, "Reconstruct")
    reconstruct.source_panel.open_paths([str(tmp_path / "cloud.ply")])
    wait_for_job(qtbot, reconstruct)
    click_button(qtbot, reconstruct, reconstruct.cloud_panel.measure_button)
    dock = show_dock(viewer, "Measure")
    wait_for_job(qtbot, dock)
    initial_result = dock.state.result
    assert initial_result["fiber_length_um"] == pytest.approx(fc.measure(cloud)["fiber_length_um"], rel=0.005)
    assert dock.fiber_panel.table.model().rowCount() == initial_result["fiber_count"]

    # View along z, centered on the midpoint of the shallowest fiber, so that a click at the center hits it.
    fiber_id = int(initial_result.table["fiber"][initial_result.table["depth_um"].argmin()])
    line = initial_result.fibers.lines[fiber_id]
    viewer.scene.camera.set_view_direction((1, 0, 0))
    viewer.scene.camera.center = dock.fiber_panel.fiber_layers.layer.data_to_world(line[len(line) // 2, :3])
    qtbot.wait(200)
    qtbot.mouseClick(
        get_canvas_widget(viewer), Qt.MouseButton.LeftButton, pos=QPoint(get_canvas_widget(viewer).rect().center())
    )
    qtbot.waitUntil(lambda: dock.fiber_panel.table.get_selected_ids() == [fiber_id])
    np.testing.assert_allclose(
        viewer.layers["Selected fibers"].vertices.mean(axis=0), line[:, :3].mean(axis=0), atol=0.5
    )

    for action, selected_ids, count_change in (
        ("Split", [fiber_id], 1),
        ("Join", [fiber_id, initial_result["fiber_count"] + 1], 0),
        ("Delete", [1], -1),
        ("Undo", [], 0),
    ):
        dock.fiber_panel.table.select_fibers(selected_ids)
        click_button(qtbot, dock, dock.fiber_panel.edit_buttons[action])
        assert dock.state.result["fiber_count"] == initial_result["fiber_count"] + count_change, (
            dock.runner.message_label.text()
        )
        assert f"Fibers: {dock.state.result['fiber_count']}" in dock.summary_label.text()
    assert dock.state.result["fiber_length_um"] == pytest.approx(initial_result["fiber_length_um"])

    for region in ("0:60:0:60", ""):
        fill_form(qtbot, dock.settings_form, region=region)
        wait_for_job(qtbot, dock)
        np.testing.assert_allclose(
            dock.fiber_panel.fiber_layers.layer.extent.data[1], dock.fiber_panel.fiber_layers.layer.vertices.max(axis=0)
        )

    dock.parent().destroyOnClose()
    dock = show_dock(viewer, "Measure")
    assert dock.fiber_panel.edit_buttons["Undo"].isEnabled()
    click_button(qtbot, dock, dock.fiber_panel.tube_check_box)
    fill_form(qtbot, dock.settings_form, density="0,9")
    wait_for_job(qtbot, dock)
    dock.region_button.click()
    wait_for_job(qtbot, dock)
    drag_mouse(qtbot, viewer, viewer.layers["Region"], (60, 60), (90, 100), (120, 140))
    wait_for_job(qtbot, dock)
    assert dock.state.result["field_area_um2"] == pytest.approx(60 * 80, rel=0.06)
    dock.state.report.set_values(pdf=False)
    monkeypatch.setattr("napari_fibercloud.reporting.html.render_svg", lambda _: b"")
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(tmp_path / "out"))
    click_button(qtbot, dock, dock.report_panel.export_button)
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert summary["basis_weight_g_per_m2"] == dock.state.result["basis_weight_g_per_m2"] > 0
    assert len(summary["provenance"]["edits"]) == 2
