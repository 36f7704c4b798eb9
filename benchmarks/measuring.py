"""Tracing and measuring against the truth, and the cost of batches."""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from accuracy import Row
from scipy.spatial import cKDTree
from speed import FIBERCLOUD, measure_process, write_large_stack

import napari_fibercloud as fc
from napari_fibercloud.measurement.lot_comparison import compare_lots

HEADER = ("Diameter, %", "Diameter, px", "Tensor", "Length, %", "Volume, %", "Solidity, %", "In one piece, %")


def compute_errors(result: fc.Measurement, edges: np.ndarray, axes: np.ndarray) -> dict[str, float]:
    """Signed errors against the simulator's truth; the tensor's is its worst element's."""
    spacing, summary = result.fibers.geometry.scale, result.summary
    steps = np.diff(axes[:, :3] * spacing, axis=0)[:, ::-1]
    lengths = np.linalg.norm(steps, axis=1).clip(min=1e-9)
    weights = lengths * (np.diff(axes[:, 3]) == 0) * (lengths < 2 * spacing[2])
    diameters, depths = 2 * axes[1:, 4] * spacing[2], axes[1:, 0] * spacing[0]
    volumes, (top, bottom) = np.pi / 4 * diameters**2 * weights, summary["slab_um"]
    diameter, tensor = np.average(diameters, weights=weights), (steps.T * weights / lengths**2) @ steps / weights.sum()
    solidity = volumes[(depths >= top) & (depths <= bottom)].sum() / (summary["field_area_um2"] * (bottom - top))
    return {
        "diameter": 100 * (summary["diameter_mean_um"] / diameter - 1),
        "diameter_px": (summary["diameter_mean_um"] - diameter) / spacing[2],
        "tensor": np.abs(summary["orientation_tensor_xyz"] - tensor).max(),
        "length": 100 * (summary["fiber_length_um"] / weights.sum() - 1),
        "volume": 100 * (summary["fiber_volume_um3"] / volumes.sum() - 1),
        "solidity": 100 * (summary["solidity"] / solidity - 1),
        "whole": 100 * compute_unbroken_fraction(result.fibers, edges, axes),
    }


def compute_unbroken_fraction(fibers: fc.Fibers, edges: np.ndarray, axes: np.ndarray) -> float:
    """Of the true passes through the field, those of which one trace holds 80 % of the visible length."""
    tree, is_unbroken = cKDTree(fibers.samples[:, :3] * [2.5, 1, 1]), []
    breaks = (np.diff(axes[:, 3]) != 0) | (np.linalg.norm(np.diff(axes[:, 1:3], axis=0), axis=1) > 2)
    for axis in np.split(axes, np.flatnonzero(breaks) + 1):
        visible_edges = edges[(edges[:, 3] == axis[0, 3]) & (edges[:, 4] > 0), 1:3]
        visible = axis[cKDTree(visible_edges).query(axis[:, 1:3])[0] < axis[:, 4] + 1.5]
        if len(visible) > 4 * axis[0, 4]:  # longer than two diameters
            distance, nearest = tree.query(visible[:, :3] * [2.5, 1, 1])
            hits = fibers.sample_fiber_ids[nearest][distance < 3.5 + 0.3 * axis[0, 4]]
            is_unbroken.append(np.bincount(hits, minlength=1).max() >= 0.8 * len(visible))
    return float(np.mean(is_unbroken))


def _format_cells(errors: list[dict[str, float]]) -> list[str]:
    forms = ("+.1f", "+.2f", ".3f", "+.1f", "+.1f", "+.1f", ".0f")
    return [
        format(value, form)
        for value, form in zip(np.mean([list(entry.values()) for entry in errors], axis=0), forms, strict=True)
    ]


def score_structure(bench_directory: Path) -> Iterator[Row]:
    """The reference stacks, from the image."""
    yield "Stack", *HEADER
    for path in sorted(bench_directory.glob("stacks/*.tif")):
        truth = np.load(path.with_suffix(".npz"))
        yield path.stem, *_format_cells([compute_errors(fc.measure(path), truth["edges"], truth["axes"])])


def _measure_simulated_webs(seeds: range, **options: object) -> tuple[list[dict[str, float]], list[fc.Measurement]]:
    simulated = [fc.simulate(seed=seed, **options) for seed in seeds]
    results = [fc.measure(stack) for stack, _ in simulated]
    return [
        compute_errors(result, truth.edges, truth.axes) for result, (_, truth) in zip(results, simulated, strict=True)
    ], results


def score_webs(_: Path) -> Iterator[Row]:
    """Means over four fresh webs of each kind."""
    yield "Web", *HEADER, "Worst tensor"
    kinds = {
        "Steep (tilt 20°)": {"tilt": 20, "slices": 50},
        "Steeper (tilt 35°)": {"tilt": 35, "slices": 60},
        "Aligned": {"alignment": 10},
        "Fine (2-6 µm)": {
            "diameter": 4,
            "diameter_spread": 0.5,
            "pixel_size": 0.65,
            "z_step": 2,
            "aperture": 0.4,
            "coverage": 0.3,
        },
        "In oil": {"imaging": "oil"},
        "Reflected": {"imaging": "reflected"},
        "Fluorescent": {"imaging": "fluorescence"},
    }
    for name, options in kinds.items():
        errors, _results = _measure_simulated_webs(range(100, 104), **options)
        yield name, *_format_cells(errors), float(max(entry["tensor"] for entry in errors))


def score_dense_webs(_: Path) -> Iterator[Row]:
    """Means over two webs for each imaging and true cover."""
    yield "Imaging", "Cover", *HEADER, "Slab's share of the thickness, %"
    for imaging in ("brightfield", "reflected"):
        for coverage in (0.3, 0.6, 1.0, 1.5, 2.2):
            options = {
                "imaging": imaging,
                "coverage": coverage,
                "slices": int(30 + 40 * coverage),
                "height": 224,
                "width": 288,
                "diameter": 12,
            }
            errors, results = _measure_simulated_webs(range(200, 202), **options)
            fraction = np.mean([np.ptp(result["slab_um"]) / result["thickness_um"] for result in results])
            yield imaging, f"{coverage:g}", *_format_cells(errors), f"{100 * fraction:.0f}"


def count_false_lot_differences(_: Path) -> Iterator[Row]:
    """How often identical lots differ: 500 pairs of lots, drawn from 60 fields of one web."""
    yield "Fields a lot", "Mean diameter, %", "Porosity, %", "All figures, %"
    fields = [
        fc.measure(fc.simulate(seed=seed, slices=28, height=160, width=192, diameter=10)[0]).summary
        for seed in range(300, 360)
    ]
    rng = np.random.default_rng(0)
    for size in (3, 5, 10):
        draws = ([fields[n] for n in rng.permutation(len(fields))] for _ in range(500))
        rows = [
            row for drawn in draws for row in compare_lots({"a": drawn[:size], "b": drawn[size : 2 * size]}).differences
        ]
        rates = (
            np.mean([row.differs for row in rows if key in (row.key, None)])
            for key in ("diameter_mean_um", "porosity", None)
        )
        yield size, *(f"{100 * rate:.1f}" for rate in rates)


def time_batches(bench_directory: Path) -> Iterator[Row]:
    """Measuring 100 x 768 x 1024, alone and in batches."""
    yield "Job", "Seconds a stack", "Over baseline.py", "Peak MiB of a process"
    with TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "lot").mkdir()
        stack = write_large_stack(bench_directory, directory / "lot" / "0.tif")
        baseline, _ = measure_process(sys.executable, bench_directory / "baseline.py", stack, directory / "depth.tif")
        deep = write_large_stack(bench_directory, directory / "deep.tif", 1000, 768, 1024)
        for label, source in (("measure its cloud", stack), ("measure the cloud of ten times the slices", deep)):
            subprocess.run(
                [*FIBERCLOUD, "reconstruct", source, "-o", directory / "cloud.ply", "--overwrite"],
                capture_output=True,
                check=True,
            )
            seconds, memory = measure_process(
                *FIBERCLOUD,
                "measure",
                directory / "cloud.ply",
                "-o",
                directory / "out",
                "--overwrite",
                repeats=3 if source == stack else 1,
            )
            yield label, seconds, seconds / baseline, memory
        for _ in range(2):
            start_time = time.perf_counter()
            fc.save(fc.measure(stack), directory / "out", overwrite=True)
        seconds = time.perf_counter() - start_time
        yield "measure the stack, warm, in Python", seconds, seconds / baseline, ""
        for count in (4, 20):
            for number in range(1, count):
                shutil.copy(stack, directory / "lot" / f"{number}.tif")
            seconds, memory = measure_process(
                *FIBERCLOUD, "batch", directory / "lot", "-o", directory / f"batch{count}", repeats=1
            )
            yield f"a batch of {count}", seconds / count, seconds / count / baseline, memory
