import numpy as np
import pytest
from czi_writer import write_czi

import napari_fibercloud as fc


def test_scene_time_and_channel_are_counted_from_their_start_indices(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 4096, (2, 2, 2, 2, 5, 12, 14), np.uint16)
    subblocks = [
        ({"S": s + 3, "H": h, "T": t + 1, "C": c, "Z": z + 7, "X": 100 * s - 50}, pixels[s, h, t, c, z])
        for s, h, t, c, z in np.ndindex(pixels.shape[:5])
    ]
    sizes_m = {"X": 5e-7, "Y": 2.5e-7, "Z": 2e-6}
    distances = "".join(f'<Distance Id="{axis}"><Value>{size}</Value></Distance>' for axis, size in sizes_m.items())
    write_czi(tmp_path / "a.czi", subblocks, f"<Scaling><Items>{distances}</Items></Scaling>")
    stack = fc.read(tmp_path / "a.czi", position=1, time=1, channel=1)
    np.testing.assert_array_equal(stack.to_array(), pixels[1, 0, 1, 1])
    assert stack.geometry.spacing == (2, 0.25, 0.5)
    with pytest.raises(fc.FibercloudError, match="no position 2"):
        fc.read(tmp_path / "a.czi", position=2)


def test_mosaic_tiles_are_composited_and_missing_scaling_stays_unknown(tiny_stack, tmp_path):
    subblocks = [
        ({"Z": z, "M": m, "X": 7 * m}, tiny_stack[z, :, 7 * m : 7 * m + 7]) for z, m in np.ndindex(len(tiny_stack), 2)
    ]
    write_czi(tmp_path / "a.czi", subblocks)
    stack = fc.read(tmp_path / "a.czi")
    np.testing.assert_array_equal(stack.to_array(), tiny_stack)
    assert stack.geometry.spacing == (None, None, None)


def test_channel_zero_of_bgr_pixels_is_red(tiny_stack, tmp_path):
    write_czi(tmp_path / "a.czi", [({"Z": z}, np.dstack([~red, red // 2, red])) for z, red in enumerate(tiny_stack)])
    np.testing.assert_array_equal(fc.read(tmp_path / "a.czi", channel=0).to_array(), tiny_stack)
