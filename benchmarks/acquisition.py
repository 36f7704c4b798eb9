"""The checks of an acquisition: what the faults change in the figures, and how often clean stacks are flagged."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from accuracy import Row
from acquisition_faults import ACQUISITION_FAULTS
from still_stacks import OPTICS_KINDS, WEB_KINDS, render_still_stack

import napari_fibercloud as fc
from napari_fibercloud.acquisition.inspection import StackInspector
from napari_fibercloud.acquisition.validation import validate_stack
from napari_fibercloud.core.jobs import run_job

COMPARED_KEYS = ("solidity", "fiber_length_um", "thickness_um")
EXPOSURE_FACTORS = (1.3, 1.6, 2.0)
SEED_COUNT = 100


def _iter_stacks(bench_directory: Path) -> Iterator[tuple[str, np.ndarray, dict[str, float]]]:
    for path in sorted((bench_directory / "stacks").glob("*.tif")):
        stack = fc.read(path)
        z_step, _, pixel_size = stack.geometry.spacing
        yield path.stem, stack.to_array(), {"pixel_size": pixel_size, "z_step": z_step}


def _find_faults(slices: np.ndarray) -> tuple[fc.Diagnostic, ...]:
    return run_job(validate_stack(StackInspector(fc.Stack.from_array(slices)))).diagnostics


def score_acquisition_faults(bench_directory: Path) -> Iterator[Row]:
    """Worst change on the reference stacks in which a fault is found, against the clean stack in the same area."""
    yield "Fault", "Found, of 5", "Solidity, %", "Length, %", "Thickness, %"
    stacks = [
        (slices, fc.reconstruct(slices, **options), options) for _, slices, options in _iter_stacks(bench_directory)
    ]
    traced = [fc.measure(cloud).traced for _, cloud, _ in stacks]
    for name, add_fault in ACQUISITION_FAULTS.items():
        errors = []
        for (slices, _, options), clean_fibers in zip(stacks, traced, strict=True):
            if _find_faults(faulty_slices := add_fault(slices)):
                result = fc.measure(fc.reconstruct(faulty_slices, **options))
                expected = fc.measure(replace(clean_fibers, valid_area=result.traced.valid_area))
                errors.append([100 * abs(result[key] / expected[key] - 1) for key in COMPARED_KEYS])
        yield name, len(errors), *(f"{error:.1f}" for error in np.max(errors, axis=0))


def score_clipping(bench_directory: Path) -> Iterator[Row]:
    """Change of the mean diameter in percent, by exposure; * marks a warning of clipping."""
    yield "Stack", *(f"x {factor}" for factor in EXPOSURE_FACTORS)
    for name, slices, options in _iter_stacks(bench_directory):
        clean, *results = (
            fc.measure((slices * float(factor)).clip(0, 255).astype(np.uint8), **options)
            for factor in (1, *EXPOSURE_FACTORS)
        )
        changes = [100 * (result["diameter_mean_um"] / clean["diameter_mean_um"] - 1) for result in results]
        warnings = [any(entry.code == "edges_clipped" for entry in result.traced.diagnostics) for result in results]
        yield (
            name,
            *(f"{change:+.1f}{' *' * has_warning}" for change, has_warning in zip(changes, warnings, strict=True)),
        )


def count_false_findings(_: Path) -> Iterator[Row]:
    """Clean simulated stacks of which a check drops slices or excludes area."""
    yield "Stacks", "Flagged"
    cases = list(product(WEB_KINDS, OPTICS_KINDS, range(SEED_COUNT)))
    yield len(cases), sum(bool(_find_faults(render_still_stack(*case))) for case in cases)
