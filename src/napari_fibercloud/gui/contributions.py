"""The reader, the writer and the sample data that `napari.yaml` lists."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .. import api
from ..core.cloud import PointCloud
from ..core.errors import FibercloudError
from ..core.requests import InputRequest
from ..core.views import ViewGrid
from ..io.clouds import CLOUD_FORMATS, load_cloud
from .layers.clouds import apply_layer_edits, create_cloud_layer
from .layers.images import LayerData, create_stack_layer, create_views_layer
from .layers.transforms import to_geometry
from .state.records import CloudRecord, PreviewRecord

HEADER_SIZE_BYTES = 4096
SOFTWARE_MARKER = b"fibercloud"  # in the header of every cloud file that this package writes


def read_layers(paths: str | list[str], request: InputRequest | None = None) -> list[LayerData]:
    """Read a stack, an array of views, or clouds."""
    input_paths = [paths] if isinstance(paths, str) else paths
    if Path(input_paths[0]).suffix.lower() in CLOUD_FORMATS:
        return [
            create_cloud_layer(CloudRecord.from_cloud(load_cloud(Path(path))), Path(path).stem) for path in input_paths
        ]
    from ..io.inputs import open_input

    request = request or InputRequest()
    opened_input = open_input(input_paths, request)
    if isinstance(opened_input, ViewGrid):
        return [create_views_layer(opened_input, tuple(input_paths))]
    return [create_stack_layer(opened_input, tuple(input_paths), request.selection)]


def get_reader(path: str | list[str]) -> Callable[..., list[LayerData]] | None:
    """Accept every path except PLY and VTU files from other software, which may be meshes."""
    first_path = Path(path if isinstance(path, str) else path[0])
    if first_path.suffix.lower() in CLOUD_FORMATS and first_path.is_file():
        with first_path.open("rb") as file:
            if SOFTWARE_MARKER not in file.read(HEADER_SIZE_BYTES):
                return None
    return read_layers


def write_points(path: str, data: np.ndarray, meta: dict[str, Any]) -> list[str]:
    """Save a points layer from the File menu. napari has already confirmed overwriting `path`."""
    if record := CloudRecord.from_metadata(meta["metadata"]):
        cloud = apply_layer_edits(record, data)
    elif PreviewRecord.from_metadata(meta["metadata"]):
        raise FibercloudError(f"{meta['name']} is a preview; save it when the reconstruction has finished.")
    elif Path(path).suffix.lower() == ".csv":  # napari sends every points layer here; others keep its own format
        from napari_builtins.io import napari_write_points

        return [napari_write_points(path, data, meta)]
    elif data.shape[1] != 3:
        raise FibercloudError(f"{meta['name']} has {data.shape[1]} dimensions, and a cloud requires 3.")
    else:
        candidates = np.column_stack([data, np.ones(len(data))]).astype(np.float32)
        cloud = PointCloud(candidates, to_geometry(meta["scale"], meta["units"]))
    api.save(cloud, path, overwrite=True)
    return [path]


def create_brightfield_sample() -> list[LayerData]:
    """Simulate a web in brightfield."""
    return [create_stack_layer(api.simulate()[0])]


def create_reflected_sample() -> list[LayerData]:
    """Simulate a web in reflected light."""
    return [create_stack_layer(api.simulate(imaging="reflected")[0])]


def create_fluorescence_sample() -> list[LayerData]:
    """Simulate a fluorescent web."""
    stack, _ = api.simulate(imaging="fluorescence", pixel_size=0.65, z_step=3, diameter=6, coverage=0.35)
    return [create_stack_layer(stack)]


def create_array_sample() -> list[LayerData]:
    """Simulate 9 x 9 views of three objects."""
    return [create_views_layer(api.simulate_views()[0])]
