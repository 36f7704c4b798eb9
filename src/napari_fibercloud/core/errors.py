"""Exceptions whose messages are shown to the user without a traceback."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

OUT_OF_MEMORY_MESSAGE = (
    "There is not enough free memory for this job; close other programs, or use a smaller input or fewer workers."
)
SINGLE_IMAGES_HINT = "To measure each image as a field of its own, use `batch --single-images`."
GPU_OUT_OF_MEMORY_MESSAGE = "The GPU has too little free memory; close other programs, or use the CPU."
# Native libraries report a failed allocation as a generic exception, which only its text identifies.
GPU_ALLOCATION_FAILURE_PATTERN = re.compile(r"(CUDA|HIP|MPS)\b.*out of memory|CU(BLAS|DNN)_STATUS_ALLOC_FAILED")
ALLOCATION_FAILURE_PATTERN = re.compile(
    r"out of memory|not enough memory|(can't|cannot|failed to) allocate memory"  # torch, ONNX Runtime and ENOMEM
    r"|bad[_ ]alloc"  # C++
    r"|can't start new thread|failed to map segment|paging file is too small",  # thread stacks and shared libraries
    re.IGNORECASE,
)


class FibercloudError(ValueError):
    """Raised for an invalid input or option. The message is one sentence that names the cause."""


class NotAStackError(FibercloudError):
    """The input is a single image or several image series. It may still be an array of views."""


class SingleImageError(NotAStackError):
    """The input is one 2D image. It may still be measured, or be a mosaic of views."""

    @classmethod
    def from_name(cls, source_name: str) -> "SingleImageError":
        """Return the error for the input `source_name`."""
        return cls(
            f"{source_name} has no z axis: it holds a single slice, and depth needs a z-stack; "
            "`measure` gives the diameters, orientation and coverage of a single image."
        )


class TimeSeriesError(FibercloudError):
    """The input has a time axis and no z axis. It may still be a focus sweep."""


class CorruptFileError(FibercloudError):
    """A file exists and is readable, but cannot be decoded."""


class OutOfMemoryError(FibercloudError, MemoryError):
    """An allocation failed, in host or GPU memory."""


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` reports a failed allocation, by Python, NumPy, torch or ONNX Runtime."""
    if isinstance(error, FibercloudError | MemoryError):  # the message of a FibercloudError may quote a file name
        return isinstance(error, MemoryError)
    return bool(ALLOCATION_FAILURE_PATTERN.search(str(error)) or GPU_ALLOCATION_FAILURE_PATTERN.search(str(error)))


@contextmanager
def translate_memory_errors() -> Iterator[None]:
    """Re-raise a failed allocation as `OutOfMemoryError`. Also usable as a function decorator."""
    try:
        yield
    except Exception as error:
        if isinstance(error, FibercloudError) or not is_out_of_memory(error):
            raise
        is_gpu = GPU_ALLOCATION_FAILURE_PATTERN.search(str(error))
        raise OutOfMemoryError(GPU_OUT_OF_MEMORY_MESSAGE if is_gpu else OUT_OF_MEMORY_MESSAGE) from error
