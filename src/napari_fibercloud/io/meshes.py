"""Triangle meshes as STL files."""

from pathlib import Path

import numpy as np

from .atomic import write_atomically


def save_stl(vertices: np.ndarray, faces: np.ndarray, path: Path) -> None:
    """Write `vertices` (n, 3) and triangular `faces` (m, 3) as binary STL."""
    import trimesh

    with write_atomically(path) as temporary_path:
        trimesh.Trimesh(vertices, faces, process=False).export(temporary_path, "stl")
