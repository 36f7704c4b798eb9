"""Opens and prepares the stack of the reviewed fibers on first use."""

from ..core.errors import FibercloudError
from ..core.fibers import Fibers
from ..core.jobs import Job
from ..io.image_references import open_referenced_images
from ..workflows.review import ReviewImages, prepare_review_images
from .state.measurement import TracingContext


class MissingImagesError(FibercloudError):
    """The stack in which fibers were traced cannot be read."""


def load_review_images(tracing: TracingContext, fibers: Fibers) -> Job[ReviewImages]:
    """Return the images of `fibers`, which are cached in `tracing`."""
    if tracing.review_images is None:
        if tracing.stack is None:
            if fibers.project.images is None:
                raise MissingImagesError("These fibers do not record their stack; click Locate the stack.")
            try:
                tracing.stack = open_referenced_images(fibers.project.images)
            except FibercloudError as error:
                raise MissingImagesError(f"{error} Click Locate the stack.") from None
        tracing.review_images = yield from prepare_review_images(tracing.stack, fibers)
    return tracing.review_images
