"""The script that `vtu.read_vtu` runs in a child process, because VTK can segfault on a corrupt compressed file.

It converts the VTU file `sys.argv[1]` to the .npz file `sys.argv[2]`, with the keys `points`, `point_data/NAME` and
`field_data/NAME`. The exit status is nonzero if VTK reports an error. It imports nothing from this package.
"""

import sys
from typing import Any

import numpy as np
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkOutputWindow, vtkStringOutputWindow
from vtkmodules.vtkIOXML import vtkXMLUnstructuredGridReader


def convert_vtu(input_path: str, output_path: str) -> None:
    """Write the points and the numeric point and field data of `input_path` to `output_path`."""
    vtk_output = vtkStringOutputWindow()  # VTK reports errors only as text
    vtkOutputWindow.SetInstance(vtk_output)
    reader = vtkXMLUnstructuredGridReader()
    reader.SetFileName(input_path)
    reader.Update()
    if "ERROR" in str(vtk_output.GetOutput()):
        sys.exit(1)
    grid = reader.GetOutput()
    points = vtk_to_numpy(grid.GetPoints().GetData()) if grid.GetNumberOfPoints() else np.empty((0, 3))
    arrays: dict[str, Any] = {"points": points}
    for prefix, data in (("point_data", grid.GetPointData()), ("field_data", grid.GetFieldData())):
        for index in range(data.GetNumberOfArrays()):
            if (array := data.GetArray(index)) is not None:  # None for a string array
                arrays[f"{prefix}/{array.GetName()}"] = vtk_to_numpy(array)
    np.savez(output_path, **arrays)


if __name__ == "__main__":
    convert_vtu(sys.argv[1], sys.argv[2])
