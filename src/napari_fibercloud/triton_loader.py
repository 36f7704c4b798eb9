"""Prevents a segmentation fault when triton is imported after Mesa has created an OpenGL context.

Mesa puts its LLVM in the global symbol scope, and triton's extension module then binds to those symbols instead of
its own LLVM's. torch imports triton, where it is installed, as a side effect of creating any optimizer.
"""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder


class TritonPreloader:
    """A `sys.meta_path` hook. It costs nothing until triton is imported, and leaves triton usable."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        """Load triton's extension module with `RTLD_DEEPBIND`; the regular import then reuses that handle."""
        if sys.platform == "linux" and name == "triton._C.libtriton":
            import ctypes

            spec = PathFinder.find_spec(name, path)
            # RTLD_DEEPBIND also bypasses a preloaded allocator, so it is used only where the symbols conflict.
            if spec and spec.origin and hasattr(ctypes.CDLL(None), "LLVMContextCreate"):
                ctypes.CDLL(spec.origin, os.RTLD_DEEPBIND)


def install_triton_preloader() -> None:
    """Register the hook ahead of the standard finders."""
    sys.meta_path.insert(0, TritonPreloader())
