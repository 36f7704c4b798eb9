import csv
import errno
import os
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOPLY import vtkPLYReader
from vtkmodules.vtkIOXML import vtkXMLUnstructuredGridReader

import napari_fibercloud as fc

SUFFIXES = [".ply", ".csv", ".vtu"]


def read_with_vtk(reader, path):
    reader.SetFileName(str(path))
    reader.Update()
    return reader.GetOutput()


def test_vtk_trimesh_and_csv_readers_load_saved_clouds(cloud, tmp_path):
    for suffix in SUFFIXES:
        fc.save(cloud, tmp_path / f"a{suffix}")
    header, *rows = csv.reader((tmp_path / "a.csv").read_text().splitlines())
    grid = read_with_vtk(vtkXMLUnstructuredGridReader(), tmp_path / "a.vtu")
    ply = trimesh.load(tmp_path / "a.ply")
    assert header == ["x_um", "y_um", "z_um", "confidence"]
    assert grid.GetNumberOfCells() == len(cloud)
    assert b'"um"' in vtk_to_numpy(grid.GetFieldData().GetArray("fibercloud")).tobytes()
    vtk_points = [
        vtk_to_numpy(data.GetPoints().GetData()) for data in (grid, read_with_vtk(vtkPLYReader(), tmp_path / "a.ply"))
    ]
    for points in (np.array(rows, float)[:, :3], ply.vertices, *vtk_points):
        np.testing.assert_allclose(points, cloud.xyz, atol=1e-3)
    ply_columns = ply.metadata["_ply_raw"]["vertex"]["data"]
    vtu_confidence = vtk_to_numpy(grid.GetPointData().GetArray("confidence"))
    for confidence in (ply_columns["confidence"], ply_columns["scalar_confidence"], vtu_confidence):
        np.testing.assert_array_equal(confidence, cloud.confidence)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("geometry", [fc.Geometry(), fc.Geometry(None, (0.3, 0.2)), fc.Geometry(2.5, (0.5, 0.5), True)])
@pytest.mark.parametrize("count", [0, 1, 500])
def test_cloud_round_trips(suffix, geometry, count, cloud, tmp_path):
    source_name = 'Zoë\'s "lot"\nend_header element vertex 0 ' * 9
    saved = replace(
        cloud.select_candidates(np.flatnonzero(cloud.threshold_mask)[:count]),
        geometry=geometry,
        provenance={"source": source_name},
    )
    fc.save(saved, tmp_path / f"a.b{suffix}")
    loaded = fc.load(tmp_path / f"a.b{suffix}")
    np.testing.assert_allclose(loaded.xyz, saved.xyz, atol=1e-3)
    np.testing.assert_allclose(loaded.confidence, saved.confidence, atol=1e-3)
    assert loaded.geometry.units == geometry.units
    if suffix != ".csv":
        assert (loaded.geometry, loaded.extent, loaded.threshold) == (geometry, cloud.extent, cloud.threshold)
        assert loaded.provenance == {"source": source_name}


def test_csv_with_decimal_commas_loads(tmp_path):
    (tmp_path / "a.csv").write_text("\ufeffx_um;y_um;z_um;confidence\r\n1,5;2;3,25;0,5\r\n;;;\r\n", encoding="utf-8")
    assert fc.load(tmp_path / "a.csv").xyz.tolist() == [[1.5, 2, 3.25]]


@pytest.mark.parametrize("suffix", [".ply", ".vtu"])
def test_truncated_or_newer_cloud_is_rejected(suffix, cloud, tmp_path, monkeypatch):
    path = tmp_path / f"a{suffix}"
    fc.save(cloud, path)
    valid_bytes = path.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr("napari_fibercloud.io.clouds.STACK_CLOUD_FORMAT_VERSION", 9)
        fc.save(cloud, path, overwrite=True)
    newer_bytes = path.read_bytes()
    for content, expected_message in (
        (valid_bytes[: len(valid_bytes) // 2], "truncated"),
        (newer_bytes, "newer"),
    ):
        path.write_bytes(content)
        with pytest.raises(fc.FibercloudError, match=expected_message):
            fc.load(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_failed_export_preserves_the_existing_file(suffix, error, cloud, tmp_path, monkeypatch):
    def raise_error(_):
        raise error

    path = tmp_path / f"a{suffix}"
    path.write_text("previous content")
    monkeypatch.setattr(os, "fsync", raise_error)
    with pytest.raises((fc.FibercloudError, KeyboardInterrupt)):
        fc.save(cloud, path, overwrite=True)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "previous content"
