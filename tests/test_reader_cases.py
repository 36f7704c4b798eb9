"""Files as acquisition programs save them, each with its known pixels and calibration."""

import json

import numpy as np
import pytest

import napari_fibercloud as fc
from napari_fibercloud.io.images import read_single_image

LOSSY_SUFFIXES = (".avi", ".mpg", ".mp4", ".mov")


def test_every_shared_reader_case(shared, subtests):
    directory = shared / "data/reader_cases"
    for name, expected in json.loads((directory / "expected.json").read_text()).items():
        with subtests.test(name):
            stack = fc.read(directory / name, **expected.get("options", {}))
            assert stack.geometry.spacing == pytest.approx(expected["spacing_um"])
            pixels = np.array([np.atleast_3d(image).mean(axis=2) for image in stack.to_array()])
            tolerance = 1.5 if name.endswith(LOSSY_SUFFIXES) else 0.5
            assert pixels.mean(axis=(1, 2)) == pytest.approx(expected["slice_means"], abs=tolerance)
            if "first_column_means" in expected:
                assert pixels[..., 0].mean(axis=1) == pytest.approx(expected["first_column_means"], abs=tolerance)
            assert stack.notes == ()


def test_time_point_that_was_barely_started_is_rejected(shared):
    with pytest.raises(fc.FibercloudError, match=r"only 2 of the 6 slices .* time 2.* aborted"):
        fc.read(shared / "data/reader_cases/aborted_MMStack_Pos0.ome.tif", time=2)


def test_public_sem_images(shared):
    for path in (shared / "data/sem").glob("*.tif"):
        stack = read_single_image(path)
        assert stack.shape == (1, 884, 1024)
        assert stack.geometry.spacing == pytest.approx((None, 0.0310, 0.0310), abs=1e-4)
