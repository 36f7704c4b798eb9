"""A single image in the Measure dock."""

import pytest
import tifffile
from gui_tools import JOB_TIMEOUT_MS, click_button, fill_form, wait_for_job
from qtpy.QtWidgets import QFileDialog

import napari_fibercloud as fc
from napari_fibercloud.gui.dock import show_dock


def test_measure_image_layer_and_file_then_calibrate(viewer, qtbot, tmp_path, monkeypatch):
    image, path = fc.simulate(imaging="sem", height=128, width=160, diameter=12)[0].to_array()[0], tmp_path / "a.tif"
    tifffile.imwrite(path, image, imagej=True, resolution=(4, 4), metadata={"unit": "um"})
    expected_diameter_px = fc.measure(image)["diameter_mean_px"]
    (image_layer,) = viewer.open(path, plugin="napari")
    dock = show_dock(viewer, "Measure")
    click_button(qtbot, dock, dock.measure_button)
    assert dock.state.result["diameter_mean_um"] == pytest.approx(expected_diameter_px / 4, rel=1e-4)
    assert image_layer.visible
    assert viewer.layers["Fibers"].scale[1:] == pytest.approx(image_layer.scale)

    viewer.layers.remove(image_layer)
    monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *_: ([str(path)], ""))
    click_button(qtbot, dock, dock.open_button)
    assert [layer.name for layer in viewer.layers] == ["a.tif", "Fibers"]
    fill_form(qtbot, dock.pixel_size_panel.form, pixel_size="500nm")
    wait_for_job(qtbot, dock)
    assert dock.state.result["diameter_mean_um"] == pytest.approx(expected_diameter_px / 2, rel=1e-4)

    review = show_dock(viewer, "Review")
    qtbot.waitUntil(lambda: bool(review.review_layers.layers), timeout=JOB_TIMEOUT_MS)
    assert review.review_layers.outline_layer.scale == pytest.approx([0.5, 0.5])
