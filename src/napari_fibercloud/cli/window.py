"""The `gui` command."""

import os
import sys
from contextlib import suppress
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

import napari_fibercloud as fc

DISPLAY_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")


def open_window(
    inputs: Annotated[
        list[str] | None, typer.Argument(metavar="[INPUT]", help="A stack, an array or a project.")
    ] = None,
) -> None:
    """Open napari with this plugin's docks, on INPUT or on a simulated sample."""
    from ..io.inputs import open_input
    from ..io.projects import is_project, load_project
    from ..io.read_errors import import_optional

    # An invalid input is rejected before a window opens.
    images: fc.Stack | fc.ViewGrid | fc.Fibers | None = None
    if inputs:
        images = load_project(Path(inputs[0])) if is_project(Path(inputs[0])) else open_input(inputs)
    if sys.platform == "linux" and not any(map(os.environ.get, DISPLAY_VARIABLES)):
        if isinstance(images, fc.Fibers):
            raise fc.FibercloudError("There is no display on which to review the project; `measure` exports it.")
        _reconstruct_without_display(images)
        return
    # Import the backends before Qt: afterward their DLLs can fail to load on Windows, and loading blocks the window.
    with suppress(ImportError):  # the torch backend is then used
        import_module("napari_fibercloud.inference.onnx_backend")
    import_module("torch")
    import_module("napari_fibercloud.workflows.reconstruct_views")
    for module_name in ("napari", "qtpy"):
        import_optional(module_name, "gui", "The window")
    from ..gui.launch import launch_napari

    launch_napari(inputs)


def _reconstruct_without_display(images: "fc.Stack | fc.ViewGrid | None") -> None:
    """Reconstruct `images`, or a simulated sample, into a new file in the working directory."""
    stem = Path(images.name).stem if images else "sample"
    candidate_paths = (Path(f"{stem}-cloud-{number}.ply" if number > 1 else f"{stem}-cloud.ply") for number in count(1))
    output_path = next(path for path in candidate_paths if not path.exists())
    cloud = fc.reconstruct(images or fc.simulate()[0])
    fc.save(cloud, output_path)
    print(f"There is no display for napari, so {stem} was reconstructed to a file instead.")
    print(f"Wrote {len(cloud):,} points to {output_path.resolve()}")
