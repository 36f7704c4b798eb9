import numpy as np
import tifffile
from gui_tools import PLUGIN_NAME, fill_form, wait_for_job

import napari_fibercloud as fc


def test_dock_uses_the_pixels_and_lengths_of_the_command(viewer, qtbot, tiny_stack, tmp_path):
    dock = viewer.window.add_plugin_dock_widget(PLUGIN_NAME, "Reconstruct")[1]
    panel = dock.source_panel
    order = np.random.default_rng(0).permutation(256)
    swapped_indices = [0, 2, 1, *range(3, 9)]
    planes = {"PositionZ": [2.0 * index for index in swapped_indices], "PositionZUnit": ["µm"] * 9}
    tifffile.imwrite(tmp_path / "white.tif", ~tiny_stack, photometric="miniswhite")
    tifffile.imwrite(tmp_path / "palette.tif", order.argsort()[tiny_stack].astype("u1"), colormap=[257 * order] * 3)
    tifffile.imwrite(tmp_path / "a.ome.tif", tiny_stack[swapped_indices], metadata={"axes": "ZYX", "Plane": planes})
    for name in ("white.tif", "palette.tif", "a.ome.tif"):
        (layer,) = viewer.open(tmp_path / name, plugin="napari")
        assert panel.needs_reopening
        assert np.array_equal(panel.get_stack().to_array(), tiny_stack)
    layer.data = tiny_stack // 2
    assert np.array_equal(panel.get_stack().to_array(), tiny_stack // 2)

    paths = [tmp_path / f"z{index}.tif" for index in range(1, 10)]
    for path, image in zip([*paths, tmp_path / "z10.tif"], [*tiny_stack, tiny_stack[0]], strict=True):
        tifffile.imwrite(path, ~image, photometric="miniswhite")
    viewer.open(paths[4:] + paths[:4], stack=True, plugin="napari")
    assert panel.needs_reopening
    assert np.array_equal(panel.get_stack().to_array(), tiny_stack)

    viewer.layers.clear()
    viewer.add_image(tiny_stack, units=("px",) * 3)
    assert panel.get_stack().geometry.spacing == (None, None, None)
    fill_form(qtbot, panel.length_form, pixel_size="650", z_step="2,5")
    assert "implausible" in panel.calibration_label.text()
    assert panel.calibration_label.isVisible()
    fill_form(qtbot, panel.length_form, pixel_size="650nm")
    wait_for_job(qtbot, dock)
    assert panel.get_stack().geometry == fc.read(tiny_stack, pixel_size=0.65, z_step=2.5).geometry
    assert not panel.calibration_label.isVisible()
