"""The ground truth of a simulated stack, as a .npz file."""

from pathlib import Path

import numpy as np

from ..core.geometry import Geometry
from ..core.schemas import TruthRecord
from ..simulation.truth import Truth
from .atomic import write_atomically
from .read_errors import translate_read_errors, validate_format_version

TRUTH_FORMAT_VERSION = 1


def save_truth(truth: Truth, geometry: Geometry, path: Path, *, overwrite: bool = False) -> None:
    """Write `edges`, `axes` and `spacing_um`."""
    record: TruthRecord = {
        "edges": truth.edges,
        "axes": truth.axes,
        "spacing_um": geometry.scale,
        "format": TRUTH_FORMAT_VERSION,
    }
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        np.savez_compressed(temporary_path, **record)


def load_true_edges(path: Path) -> np.ndarray:
    """Read the true edges as rows of (slice, y, x, fiber, visible)."""
    with translate_read_errors(path, "a simulated stack's truth"), np.load(path) as truth:
        validate_format_version(path, int(truth.get("format", TRUTH_FORMAT_VERSION)), TRUTH_FORMAT_VERSION)
        return truth["edges"]
