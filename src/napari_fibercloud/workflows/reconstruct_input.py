"""Selects the reconstruction job for an input, and imports only that job's dependencies."""

from typing import TYPE_CHECKING

from ..core.jobs import Job
from ..core.requests import ReconstructionRequest
from ..core.stack import Stack
from ..core.views import ViewGrid

if TYPE_CHECKING:
    from .reconstruct import ReconstructionResult


def reconstruct_input(images: Stack | ViewGrid, request: ReconstructionRequest) -> "Job[ReconstructionResult]":
    """Reconstruct an opened z-stack or array of views. Only views need torch."""
    if isinstance(images, ViewGrid):
        from .reconstruct_views import load_and_reconstruct_views

        return load_and_reconstruct_views(images, request.refocus, request.reconstruction)
    from .reconstruct import reconstruct_stack

    return reconstruct_stack(images, request.reconstruction)
