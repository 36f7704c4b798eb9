"""Writes a velocity field as VTK image data, for ParaView."""

from pathlib import Path

import numpy as np

from ..core.flow_result import FlowField
from .atomic import write_atomically


def save_velocity_field(field: FlowField, path: Path) -> None:
    """Write the point arrays `velocity_m_per_s` (x, y, z) and `solid`, on the stack's coordinates in µm."""
    from vtkmodules.util.numpy_support import numpy_to_vtk
    from vtkmodules.vtkCommonDataModel import vtkImageData
    from vtkmodules.vtkIOXML import vtkXMLImageDataWriter

    image = vtkImageData()
    image.SetDimensions(*field.is_solid.shape[::-1])
    image.SetSpacing(*[field.voxel_size_um] * 3)
    image.SetOrigin(*field.origin[::-1])
    arrays = {
        "velocity_m_per_s": np.stack(list(field.velocity[::-1]), axis=-1).reshape(-1, 3),
        "solid": field.is_solid.view(np.uint8).ravel(),
    }
    for name, values in arrays.items():
        array = numpy_to_vtk(values)
        array.SetName(name)
        image.GetPointData().AddArray(array)
    image.GetPointData().SetActiveVectors("velocity_m_per_s")
    writer = vtkXMLImageDataWriter()
    writer.SetInputData(image)
    writer.SetCompressorTypeToLZ4()
    writer.EncodeAppendedDataOff()
    with write_atomically(path) as temporary_path:
        writer.SetFileName(str(temporary_path))
        if not writer.Write() or writer.GetErrorCode():
            raise OSError("VTK could not write the file")
