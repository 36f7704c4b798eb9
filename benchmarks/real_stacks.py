"""Accuracy on public stacks that have a reference. They are in BENCH/../data, and scored by BENCH/score_real.py."""

import runpy
from collections.abc import Iterator
from pathlib import Path

from accuracy import Row

import napari_fibercloud as fc


def score_real_stacks(bench_directory: Path) -> Iterator[Row]:
    """With default settings, and with the corrections off."""
    yield "Stack", "F", "Precision", "Recall", "Median depth error", "F, corrections off"
    score_real, data_directory = (
        runpy.run_path(str(bench_directory / "score_real.py"))["score_real"],
        bench_directory.parent / "data",
    )
    pairs = [(path.with_name("stack.tif"), path) for path in sorted(data_directory.glob("printed_rods/*/edges.csv"))]
    pairs += [(path.with_suffix(".tif"), path) for path in sorted(data_directory.glob("axons/*.swc"))]
    for stack_path, reference_path in pairs:
        score, uncorrected_score = (
            score_real(fc.reconstruct(stack_path, align=is_on, level=is_on, clean=is_on).zyx, reference_path)
            for is_on in (True, False)
        )
        name = stack_path.relative_to(data_directory).with_suffix("").as_posix().removesuffix("/stack")
        yield name, *score.values(), uncorrected_score["f"]
