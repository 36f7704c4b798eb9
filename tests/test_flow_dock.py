"""The Flow dock in a real window."""

import json
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from flow_geometries import create_cylinder_array, create_random_web
from gui_tools import click_button
from qtpy.QtWidgets import QFileDialog

import napari_fibercloud as fc
from napari_fibercloud.gui.dock import show_dock
from napari_fibercloud.gui.layers.transforms import to_transform
from napari_fibercloud.gui.state.measurement import TracingContext


def test_solve_show_and_export(viewer, qtbot, tmp_path, monkeypatch):
    dock = show_dock(viewer, "Flow")
    click_button(qtbot, dock, dock.solve_button)
    assert dock.file_form.widgets["segmented"].native.text() == ""
    assert "no measurement" in dock.runner.message_label.text()

    fibers = replace(create_random_web((48, 64, 64), 8, 0.1), geometry=fc.Geometry(1, (1, 1), flipped=True))
    measurement, state = fc.measure(fibers, imaging="sectioned"), dock.context.state.measurement
    state.set_result(measurement, TracingContext(layer_transform=to_transform(fibers.geometry)))
    click_button(qtbot, dock, dock.solve_button)
    result, panel = dock.state.result, dock.result_panel
    assert "Imaged slab" in panel.table_label.text()
    assert f"{result['permeability_m2']:.2e}" in panel.table_label.text()
    path_layer = viewer.layers["Bubble point path"]
    z, y, x = result.field.bubble_path[0]
    np.testing.assert_allclose(path_layer.data_to_world(path_layer.data[0, 0]), [47 - z, y, x], atol=1e-3)
    assert viewer.dims.axis_labels == ("z", "y", "x")
    assert viewer.scene.camera.view_direction[1] < -0.3  # from the side, since streamlines run along z
    assert not dock.stale_label.isVisible()
    state.set_result(fc.measure(fc.delete_fibers(fibers, 1), imaging="sectioned"), state.tracing)
    assert (dock.stale_label.isVisible(), len(viewer.layers)) == (True, 0)

    tifffile.imwrite(tmp_path / "ct.tif", (create_cylinder_array(0.2, 20, (20, 40, 8))[0] < 0).astype(np.uint8))
    monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *_: ([str(tmp_path / "ct.tif")], ""))
    dock.state.settings.set_values(segmented=True)
    dock.state.calibration.set_values(pixel_size=3, z_step=3)
    click_button(qtbot, dock, dock.open_button)
    assert [layer.name for layer in viewer.layers] == ["Solid", "Streamlines", "Bubble point path"]
    assert viewer.layers["Solid"].scale == pytest.approx([3, 3, 3])

    (tmp_path / "limits.toml").write_text("[bubble_point_diameter_um]\nmax = 20")
    dock.state.report.set_values(limits=tmp_path / "limits.toml", pdf=False)
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(tmp_path / "out"))
    click_button(qtbot, dock, dock.export_button)
    record = json.loads((tmp_path / "out" / "flow.json").read_text())
    assert record["bubble_point_diameter_um"] == pytest.approx(30, rel=0.08)
    assert "Bubble point (µm), at most 20: fail" in dock.limits_label.text()

    # Neither these layers nor a stack that was never reconstructed may cover the next stack.
    source_panel = show_dock(viewer, "Reconstruct").source_panel
    for name, slice_count in (("deep", 90), ("shallow", 9)):
        tifffile.imwrite(tmp_path / f"{name}.tif", np.zeros((slice_count, 8, 8), np.uint8))
        source_panel.open_paths([str(tmp_path / f"{name}.tif")])
        qtbot.waitUntil(lambda name=name: [layer.name for layer in viewer.layers if layer.visible] == [name])
        assert 0 <= viewer.dims.point[0] < slice_count
