"""Single images and sectioned volumes against the truth."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from accuracy import Row
from measuring import compute_errors
from skimage.draw import disk

import napari_fibercloud as fc

SEEDS = range(400, 402)
SEM_WEBS = {
    "SEM, 8 px": {"diameter": 8},
    "SEM, 14 px": {},
    "SEM, 14 px, dense": {"coverage": 1.5},
    "SEM, 36 px": {"diameter": 36, "height": 384, "width": 512},
}
SECTIONED_WEBS = {
    "CT, cubic voxels": {"imaging": "ct", "slices": 64, "z_step": 1, "diameter": 10, "coverage": 1.2},
    "CT, step of 5 px": {"imaging": "ct"},
    "CT, dense": {"imaging": "ct", "slices": 64, "z_step": 2, "diameter": 10, "coverage": 2.5},
    "Confocal, NA 0.6": {"imaging": "confocal", "z_step": 2, "aperture": 0.6, "diameter": 10, "coverage": 0.8},
    "Confocal, NA 0.3": {"imaging": "confocal"},
}


def compute_image_errors(result: fc.Measurement, axes: np.ndarray) -> list[float]:
    """The errors of diameter, in-plane tensor and coverage, against all fibers, hidden or not."""
    steps = np.diff(axes[:, 2:0:-1], axis=0)
    lengths = np.linalg.norm(steps, axis=1).clip(min=1e-9)
    weights = lengths * (np.diff(axes[:, 3]) == 0) * (lengths < 2)
    diameter = np.average(2 * axes[1:, 4], weights=weights) * result.fibers.geometry.scale[2]
    tensor = (steps.T * weights / lengths**2) @ steps / weights.sum()
    is_covered = np.zeros(result.fibers.extent[1:], bool)
    for _, y, x, _, radius in axes:
        is_covered[disk((y, x), radius, shape=is_covered.shape)] = True
    return [
        100 * (result["diameter_mean_um"] / diameter - 1),
        np.abs(result["orientation_tensor_xy"] - tensor).max(),
        100 * (result["coverage"] / is_covered.mean() - 1),
    ]


def _format_image_errors(errors: list[list[float]]) -> list[str]:
    (diameter, tensor, coverage), worst_diameter = np.mean(errors, axis=0), max((row[0] for row in errors), key=abs)
    return [f"{diameter:+.1f}", f"{worst_diameter:+.1f}", f"{tensor:.3f}", f"{coverage:+.0f}"]


def score_single_images(bench_directory: Path) -> Iterator[Row]:
    """The all-in-focus image of each reference stack, and means over two simulated SEM images of each kind."""
    yield "Image", "Diameter, %", "Worst, %", "In-plane tensor", "Coverage, %"
    for path in sorted(bench_directory.glob("stacks/*.tif")):
        stack, axes = fc.read(path), np.load(path.with_suffix(".npz"))["axes"]
        result = fc.measure(fc.all_in_focus(stack), pixel_size=stack.geometry.spacing[2])
        yield path.stem, *_format_image_errors([compute_image_errors(result, axes)])
    for name, options in SEM_WEBS.items():
        simulated = (fc.simulate(imaging="sem", seed=seed, **options) for seed in SEEDS)
        errors = [compute_image_errors(fc.measure(image), truth.axes) for image, truth in simulated]
        yield name, *_format_image_errors(errors)


def score_sectioned_volumes(_: Path) -> Iterator[Row]:
    """Means over two simulated volumes of each kind."""
    yield "Volume", "Recognized", "Diameter, %", "Worst, %", "Solidity, %", "Worst, %"
    for name, options in SECTIONED_WEBS.items():
        errors, recognized_count = [], 0
        for seed in SEEDS:
            stack, truth = fc.simulate(seed=seed, height=160, width=192, **options)
            result = fc.measure(stack)
            errors.append(compute_errors(result, truth.edges, truth.axes))
            recognized_count += any(entry.code == "sectioned_volume_recognized" for entry in result.diagnostics)
        columns = ([entry[key] for entry in errors] for key in ("diameter", "solidity"))
        cells = (f"{value:+.1f}" for column in columns for value in (np.mean(column), max(column, key=abs)))
        yield name, f"{recognized_count} of {len(SEEDS)}", *cells
