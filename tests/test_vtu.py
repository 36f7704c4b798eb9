"""Reading VTU files that other programs have saved, and corrupt ones."""

import re
from pathlib import Path

import numpy as np
import pytest
from vtkmodules.vtkIOXML import vtkXMLUnstructuredGridReader, vtkXMLUnstructuredGridWriter

import napari_fibercloud as fc

STORED_DIRECTORY = Path(__file__).parent / "stored" / "0.3.0"


def save_like_paraview(input_path, output_path):
    """Save the grid again with raw, appended, zlib-compressed data."""
    reader = vtkXMLUnstructuredGridReader(file_name=str(input_path))
    writer = vtkXMLUnstructuredGridWriter(file_name=str(output_path), encode_appended_data=False)
    writer.SetInputConnection(reader.GetOutputPort())
    writer.SetDataModeToAppended()
    writer.SetCompressorTypeToZLib()
    assert writer.Write()
    return output_path


def test_cloud_saved_by_paraview_loads(tmp_path):
    actual = fc.load(save_like_paraview(STORED_DIRECTORY / "cancelled.vtu", tmp_path / "Zoë's cloud.vtu"))
    expected = fc.load(STORED_DIRECTORY / "cancelled.ply")
    np.testing.assert_array_equal(actual.candidates, expected.candidates)
    assert (actual.geometry, actual.extent, actual.notes) == (expected.geometry, expected.extent, expected.notes)


def test_centerlines_saved_by_paraview_are_measured(tmp_path):
    stored_path = STORED_DIRECTORY / "measurement" / "centerlines.vtu"
    assert fc.measure(save_like_paraview(stored_path, tmp_path / "a.vtu")).summary == fc.measure(stored_path).summary


@pytest.mark.parametrize(
    "corrupt_content",
    [
        lambda content: content[:-200],
        lambda content: re.sub(rb'(Name="confidence"[^>]*offset=")\d+', rb"\g<1>1", content),  # crashes VTK 9.7
    ],
    ids=["truncated", "wrong_offset"],
)
def test_corrupt_file_raises_one_error_without_console_output(corrupt_content, tmp_path, capfd):
    path = save_like_paraview(STORED_DIRECTORY / "cancelled.vtu", tmp_path / "a.vtu")
    path.write_bytes(corrupt_content(path.read_bytes()))
    with pytest.raises(fc.FibercloudError, match=r"a\.vtu is .*truncated"):
        fc.load(path)
    assert tuple(capfd.readouterr()) == ("", "")
