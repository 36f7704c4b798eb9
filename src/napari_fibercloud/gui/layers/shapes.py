"""Prepares napari's shapes layer without blocking the window."""

from collections.abc import Callable

from napari.layers import Shapes

from ..runner import Runner, wrap_as_job


def prepare_shapes_layer(runner: Runner, add_layer: Callable[[], None]) -> None:
    """Call `add_layer` after a job has created a first layer, for which napari imports numba and compiles."""
    runner.start_job("Preparing the drawing tool…", wrap_as_job(Shapes), on_result=lambda _: add_layer())
