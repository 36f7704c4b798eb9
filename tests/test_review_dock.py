"""Reviewing and correcting fibers in a real window of 1366 x 768."""

import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from gui_tools import (
    JOB_TIMEOUT_MS,
    click_button,
    click_canvas,
    press_key,
    reset_viewer,
    set_save_dialog_result,
    wait_for_job,
)
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QDialogButtonBox, QFileDialog, QScrollArea
from review_tools import create_line, create_true_fibers, select_clicks
from scipy.ndimage import shift
from scipy.spatial.distance import pdist

import napari_fibercloud as fc
from napari_fibercloud.core.jobs import run_job
from napari_fibercloud.core.settings import ReconstructionSettings
from napari_fibercloud.core.stack import replace_geometry
from napari_fibercloud.gui.dock import show_dock
from napari_fibercloud.gui.launch import add_docks
from napari_fibercloud.gui.napari_compat import get_canvas_widget
from napari_fibercloud.gui.widgets.limits_dialog import LimitsDialog
from napari_fibercloud.workflows import measure, reconstruct

WINDOW_SIZE_PX = (1366, 768)
LAYOUT_TIMEOUT_MS = 10_000
FALSE_FIBER_ID = 99


def open_docks(viewer):
    viewer.window.resize(*WINDOW_SIZE_PX)
    return add_docks(viewer)


def save_stack(path, slices, pixel_size=0.5, z_step=5):
    metadata = {"axes": "ZYX", "unit": "um", "spacing": z_step}
    tifffile.imwrite(path, slices, imagej=True, resolution=(1 / pixel_size,) * 2, metadata=metadata)
    return str(path)


def wait_for_review(qtbot, dock):
    """Wait until the jobs of `dock` have ended, and its layers are drawn."""
    for _ in range(2):
        qtbot.waitUntil(lambda: not dock.runner.is_busy and not dock.inspector.runner.is_busy, timeout=JOB_TIMEOUT_MS)
        qtbot.wait(10)
    assert dock.runner.last_error is dock.inspector.runner.last_error is None


def click_positions(qtbot, dock, positions_yx, **options):
    for position in positions_yx:
        click_canvas(qtbot, dock.viewer, dock.review_layers.outline_layer, position, **options)
    wait_for_review(qtbot, dock)


def click_visible_button(qtbot, dock, button):
    """Click `button`, which must need no scrolling."""
    qtbot.waitUntil(lambda: button.visibleRegion().boundingRect() == button.rect(), timeout=LAYOUT_TIMEOUT_MS)
    click_button(qtbot, dock, button)


def click_field(qtbot, batch_dock, row_index):
    table = batch_dock.field_panel.table
    position = table.visualItemRect(table.item(row_index, 0)).center()
    qtbot.mouseClick(table.viewport(), Qt.MouseButton.LeftButton, pos=position)
    wait_for_review(qtbot, dock := batch_dock.viewer.window.dock_widgets["Review (napari-fibercloud)"])
    return dock


def type_limit(qtbot, panel, label, maximum_text):
    """Open the limits dialog of `panel`, type the maximum of one quantity, click Save, and return the dialog."""
    panel.section.expand(animate=False)
    panel.edit_button.click()
    dialog = panel.findChildren(LimitsDialog)[-1]
    (label_item,) = dialog.table.findItems(label, Qt.MatchFlag.MatchExactly)
    dialog.table.setCurrentCell(label_item.row(), 2)
    qtbot.keyClicks(dialog.table.indexWidget(dialog.table.currentIndex()), maximum_text)
    qtbot.mouseClick(dialog.button_box.button(QDialogButtonBox.StandardButton.Save), Qt.MouseButton.LeftButton)
    return dialog


@pytest.mark.usefixtures("in_process_workers")
def test_two_lots_are_measured_corrected_reopened_and_reported(viewer, qtbot, web, tmp_path, monkeypatch):
    slices, true_fibers = web[0], create_true_fibers(*web)
    for lot, pixel_size in (("A", 0.5), ("B", 1.0)):
        (tmp_path / lot).mkdir()
        for index in range(3):
            save_stack(tmp_path / lot / f"field{index}.tif", slices, pixel_size * (1 + index / 50))
    # The tracer is made to miss the thickest fiber and to report a false one.
    missed_id = max(true_fibers.lines, key=lambda fiber_id: true_fibers.lines[fiber_id][:, 3].mean())
    missed_line, lines = true_fibers.lines[missed_id], dict(true_fibers.lines)
    del lines[missed_id]
    lines[FALSE_FIBER_ID] = create_line((20, 20), (22, 36), radius=3)
    trace_fibers = measure.trace_fibers
    # The fields differ only in their calibration, so one reconstruction serves all.
    reconstruction = run_job(
        reconstruct.reconstruct_stack(fc.read(slices), ReconstructionSettings(), with_micrograph=True, keep_slices=True)
    )

    def repeat_reconstruction(stack, *_, **__):
        yield from ()
        provenance = reconstruction.cloud.provenance | {"source": stack.name}
        return replace(
            reconstruction, cloud=replace(replace_geometry(reconstruction.cloud, stack.geometry), provenance=provenance)
        )

    monkeypatch.setattr(reconstruct, "reconstruct_stack", repeat_reconstruction)
    # Plots are slow to draw, and have their own tests.
    monkeypatch.setattr("napari_fibercloud.reporting.html.render_svg", lambda _: b"")
    monkeypatch.setattr("napari_fibercloud.reporting.pdf._PageWriter._write_plot", lambda *_: None)
    monkeypatch.setattr(measure, "trace_fibers", lambda cloud: replace(trace_fibers(cloud), lines=lines))

    open_docks(viewer)
    batch = show_dock(viewer, "Batch")
    for lot in "AB":
        monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_, lot=lot: str(tmp_path / lot))
        click_visible_button(qtbot, batch, batch.add_button)
    output_directory = tmp_path / "A-results"
    assert batch.output_picker.line_edit.text() == str(output_directory)
    assert batch.single_images_form.widgets["single_images"].native.text() == ""
    set_save_dialog_result(monkeypatch, tmp_path / "limits.toml")
    dialog = type_limit(qtbot, batch.report_panel, "Porosity", "97")
    assert "not a percentage" in dialog.error_label.text()
    dialog.reject()
    type_limit(qtbot, batch.report_panel, "Mean diameter (µm)", "10,0")
    assert (tmp_path / "limits.toml").read_text() == "[diameter_mean_um]\nmax = 10.0\n"
    viewer.window.activate()
    with monkeypatch.context() as patch:  # rendering the first reports takes seconds, and only the last are checked
        patch.setattr("napari_fibercloud.reporting.files.save_report", lambda *_: None)
        click_visible_button(qtbot, batch, batch.start_button)
    assert batch.field_panel.table.rowCount() == 6, batch.runner.message_label.text()
    initial_lots = json.loads((output_directory / "lots.json").read_text())

    review = click_field(qtbot, batch, 3)
    assert review.is_exposed
    assert "B/field0.tif" in review.quality_label.text()
    assert review.window().focusWidget() is get_canvas_widget(viewer)
    assert np.array_equal(review.review_layers.image_layer.data, review.state.result.traced.micrograph.pixels)
    press_key(qtbot, viewer, Qt.Key.Key_N)
    wait_for_review(qtbot, review)
    assert review.selection.selected_ids == [FALSE_FIBER_ID]
    assert review.inspector.images.slice_caption.text() == "Best slice: 10"
    buttons = review.correction_panel.buttons
    click_visible_button(qtbot, review, buttons["Delete"])
    click_visible_button(qtbot, review, buttons["Add fiber"])
    click_positions(qtbot, review, select_clicks(missed_line))
    click_visible_button(qtbot, review, buttons["Add fiber"])
    wait_for_review(qtbot, review)
    assert review.selection.inspected_line[:, [0, 3]].mean(axis=0) == pytest.approx(
        missed_line[:, [0, 3]].mean(axis=0), abs=0.8
    )
    corrected = review.state.result
    assert "Edits: 2" in review.figures_label.text()
    assert viewer.window.geometry()[2:] == WINDOW_SIZE_PX

    assert not review.findChild(QScrollArea).horizontalScrollBar().isVisible()

    reset_viewer(viewer)
    open_docks(viewer)
    review = show_dock(viewer, "Review")
    click_visible_button(qtbot, review, review.project_panel.reopen_button)
    wait_for_review(qtbot, review)
    assert review.state.result.summary == corrected.summary
    assert review.correction_panel.buttons["Undo"].isEnabled()
    click_visible_button(qtbot, review, review.batch_button)
    wait_for_job(qtbot, batch := show_dock(viewer, "Batch"))
    assert [batch.field_panel.table.item(row_index, 3).text() for row_index in (2, 3)] == ["", "2"]
    assert "Limits of B: fail.\n- Mean diameter (µm), at most 10: fail" in batch.field_panel.limits_label.text()
    assert batch.state.get_paths() == ([str(tmp_path / lot) for lot in "AB"], output_directory)
    assert batch.state.report.to_settings().limits == tmp_path / "limits.toml"

    lots = json.loads((output_directory / "lots.json").read_text())
    summaries = [
        json.loads((output_directory / row["directory"] / "summary.json").read_text()) for row in lots["results"]
    ]
    assert summaries[3]["diameter_mean_um"] == corrected["diameter_mean_um"]
    means, initial_means = (record["means"]["diameter_mean_um"] for record in (lots, initial_lots))
    assert means["B"] == pytest.approx(np.mean([summary["diameter_mean_um"] for summary in summaries[3:]]))
    assert (means["A"], lots["limits_met"]) == (initial_means["A"], False)
    assert means["B"] > initial_means["B"]
    assert (output_directory / "report.pdf").read_bytes().startswith(b"%PDF")
    assert b">fail<" in zipfile.ZipFile(output_directory / "results.xlsx").read("xl/sharedStrings.xml")
    assert "Corrected by hand: B/field0.tif (2 edits)" in (output_directory / "report.html").read_text()
    assert "deleted 99" in (output_directory / lots["results"][3]["directory"] / "report.html").read_text()


def test_drifting_stack_is_reviewed_and_replaced_by_the_next(viewer, qtbot, slices, tmp_path):
    drifting = np.stack([shift(image, (0.5 * z, 0.3 * z), order=1, mode="nearest") for z, image in enumerate(slices)])
    dock = open_docks(viewer)
    dock.source_panel.open_paths([save_stack(tmp_path / "first.tif", drifting)])
    wait_for_job(qtbot, dock)
    click_visible_button(qtbot, dock, dock.run_button)
    assert [layer.name for layer in viewer.layers if layer.visible] == ["first aligned", "first points"]
    errors = [
        np.abs(data[20, :150, :190] - slices[20, :150, :190].astype(float)).mean()
        for data in (viewer.layers["first aligned"].data, drifting)
    ]
    assert errors[0] < errors[1] / 3

    click_visible_button(qtbot, dock, dock.cloud_panel.review_button)
    wait_for_review(qtbot, review := show_dock(viewer, "Review"))
    buttons, initial = review.correction_panel.buttons, review.state.result
    assert [layer for layer in viewer.layers if layer.visible] == review.review_layers.layers
    qtbot.waitUntil(lambda: len(review.review_layers.label_layer.data) == initial["fiber_count"])
    assert pdist(review.review_layers.label_layer.data).min() * 0.5 * viewer.scene.camera.zoom >= 14  # canvas pixels
    fiber_id, line = max(initial.fibers.lines.items(), key=lambda item: len(item[1]))
    other_samples = initial.fibers.samples[initial.fibers.sample_fiber_ids != fiber_id]
    clearances = np.linalg.norm(line[5:-5, None, 1:3] - other_samples[:, 1:3], axis=2).min(axis=1)
    sample = line[5 + clearances.argmax()]
    click_positions(qtbot, review, [sample[1:3]])
    assert review.selection.selected_ids == [fiber_id]
    assert review.inspector.images.slice_caption.text() == f"Best slice: {round(sample[0])}"
    with qtbot.waitSignal(review.controller.previewed, timeout=JOB_TIMEOUT_MS) as previewed:
        qtbot.keyClicks(review.correction_panel.diameter_edit.native, "12,5\r")
    wait_for_review(qtbot, review)
    for name in ("diameter_mean", "porosity"):
        preview, final = previewed.args[0], review.state.result
        assert (preview.values[name], preview.intervals[name]) == (final.values[name], final.intervals[name])
    assert review.selection.inspected_line[:, 3] == pytest.approx(12.5)
    press_key(qtbot, viewer, Qt.Key.Key_A)
    assert review.state.result.traced.project.accepted_ids == {fiber_id}
    click_visible_button(qtbot, review, buttons["Exclude area"])
    click_positions(qtbot, review, [(20, 20), (20, 80), (60, 80), (60, 20)])
    click_positions(qtbot, review, [(0, 0)], button=Qt.MouseButton.RightButton)
    assert initial["field_area_um2"] - review.state.result["field_area_um2"] == pytest.approx(600, rel=0.05)
    assert review.review_layers.excluded_layer.data[[40, 100], 50].tolist() == [255, 0]
    for _ in range(3):
        click_visible_button(qtbot, review, buttons["Undo"])
    assert review.state.result.summary == initial.summary

    # Leaving one field starts a job, and the next field must still take the keys.
    measure_dock = show_dock(viewer, "Measure")
    qtbot.waitUntil(lambda: "Fibers" in viewer.layers and "Micrograph" not in viewer.layers, timeout=JOB_TIMEOUT_MS)
    for name, text in (("machine_direction", "0\r"), ("density", "0.9\r")):
        qtbot.keyClicks(measure_dock.settings_form.widgets[name].native, text)
    qtbot.waitUntil(lambda: bool(review.state.result["basis_weight_g_per_m2"]), timeout=JOB_TIMEOUT_MS)
    assert review.state.result["machine_to_cross"] > 0

    show_dock(viewer, "Reconstruct").source_panel.open_paths(
        [save_stack(tmp_path / "second.tif", slices[:9], z_step=1)]
    )
    qtbot.waitUntil(
        lambda: [layer.name for layer in viewer.layers if layer.visible] == ["second"], timeout=JOB_TIMEOUT_MS
    )
    assert (viewer.dims.ndisplay, dock.cloud_panel.isVisible()) == (2, False)
    assert 0 <= viewer.dims.point[0] <= 8
    with pytest.raises(fc.FibercloudError, match="no cloud"):
        measure_dock.measure_layer()
