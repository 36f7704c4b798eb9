"""The 3D structure of fibrous webs, from an ordinary light microscope."""

import lazy_loader

from .triton_loader import install_triton_preloader

install_triton_preloader()

# The public names are those of __init__.pyi. Each loads when first used, so that `--help` needs no NumPy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
