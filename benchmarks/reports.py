"""The CPU time that the micrograph, the overlay and the workbook add to `fibercloud measure`.

usage: python benchmarks/reports.py STACK OUTPUT_DIRECTORY, which prints the seconds of one process as JSON.
"""

import json
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

PART_NAMES = ("micrograph", "overlay", "workbook")


def time_reports(bench_directory: Path) -> Iterator[tuple[Any, ...]]:
    """CPU seconds within one `measure` process."""
    from speed import write_large_stack

    yield "Stack", "Whole process", *map(str.capitalize, PART_NAMES), "Added fraction"
    with TemporaryDirectory() as name:
        stack_paths = {
            "40 x 256 x 384": bench_directory / "stacks/dense.tif",
            "100 x 768 x 1024": write_large_stack(bench_directory, Path(name, "stack.tif")),
        }
        for label, path in stack_paths.items():
            output = subprocess.check_output([sys.executable, __file__, path, Path(name, label)])
            seconds = json.loads(output.splitlines()[-1])
            parts = [seconds[part_name] for part_name in PART_NAMES]
            yield label, seconds["total"], *parts, sum(parts) / (seconds["total"] - sum(parts))


def time_measure_command(stack_path: str, output_directory: str) -> dict[str, float]:
    """Run `measure`, and return the CPU seconds of each part and of the process."""
    from PIL import Image

    from napari_fibercloud.cli import run_command
    from napari_fibercloud.depth.micrograph_fusion import MicrographFuser
    from napari_fibercloud.reporting import files, measurement_report

    seconds = Counter()

    def add_timer(part_name: str, owner: Any, function_name: str) -> None:
        function = getattr(owner, function_name)

        def call_function(*arguments: Any, **options: Any) -> Any:
            start = time.thread_time()
            result = function(*arguments, **options)
            seconds[part_name] += time.thread_time() - start
            return result

        setattr(owner, function_name, call_function)

    add_timer("micrograph", MicrographFuser, "_add_slice")
    add_timer("micrograph", MicrographFuser, "to_micrograph")
    add_timer("overlay", measurement_report, "render_overlay")
    add_timer("overlay", Image.Image, "save")
    add_timer("workbook", measurement_report, "create_measurement_sheets")
    add_timer("workbook", files, "save_workbook")
    run_command(["measure", stack_path, "-o", output_directory])
    return {**seconds, "total": time.process_time()}


if __name__ == "__main__":
    print(json.dumps(time_measure_command(*sys.argv[1:])))
