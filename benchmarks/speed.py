"""Time and memory of whole processes, as ratios from one run. Needs Linux or macOS."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tifffile
from accuracy import Row

FIBERCLOUD = (sys.executable, "-m", "napari_fibercloud")
ROUND_COUNT = 5
CROSSFADE_SLICE_COUNT = 4
DEEP_SHAPE, WIDE_SHAPE = (1000, 768, 1024), (24, 3648, 5472)
RIG_FLAGS = ("--pitch", 5, "--focal-length", 20, "--sensor-width", 22.7)
# A child's peak memory starts at its parent's, so a small process stands between this one and the one measured.
METER_SCRIPT = """import os, subprocess, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - began, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
sys.exit(status != 0)"""


def measure_process(*command: object, repeats: int = 3) -> tuple[float, int]:
    """Return the minimum seconds and the peak MiB of `command` over `repeats` runs."""
    runs = [
        subprocess.check_output([sys.executable, "-c", METER_SCRIPT, *map(str, command)]).split()
        for _ in range(repeats)
    ]
    return min(float(run[0]) for run in runs), round(max(float(run[1]) for run in runs))


def write_large_stack(bench_directory: Path, path: Path, *shape: int) -> Path:
    """Extend the densest reference stack to `shape`; 100 x 768 x 1024 by default.

    It is mirrored in y and x. In z, copies at random lateral offsets fade into each other, since the acquisition checks
    would drop mirrored slices as repeated sweeps.
    """
    slice_count, height, width = shape = shape or (100, 768, 1024)
    with tifffile.TiffFile(bench_directory / "stacks/dense.tif") as file:
        stack, z_step_um, resolution = file.asarray(), file.imagej_metadata["spacing"], file.pages[0].get_resolution()
    period = len(stack) - CROSSFADE_SLICE_COUNT
    offsets = np.random.default_rng(0).integers(0, 2 * np.array(stack.shape[1:]), (slice_count // period + 1, 2))

    def mirror_slice(copy_index: int, index: int) -> np.ndarray:
        top, left = offsets[copy_index]
        return np.pad(stack[index], ((top, height), (left, width)), "reflect")[:height, :width]

    def render_slice(z: int) -> np.ndarray:
        copy_index, index = divmod(z, period)
        image, weight = mirror_slice(copy_index, index), (index + 1) / (CROSSFADE_SLICE_COUNT + 1)
        if copy_index and weight < 1:
            image = np.rint(weight * image + (1 - weight) * mirror_slice(copy_index - 1, index + period))
        return image.astype(stack.dtype)

    slices, metadata = map(render_slice, range(slice_count)), {"spacing": z_step_um, "unit": "um", "axes": "ZYX"}
    tifffile.imwrite(
        path, slices, shape=shape, dtype=stack.dtype, imagej=True, resolution=resolution, metadata=metadata
    )
    return path


def time_commands(bench_directory: Path) -> Iterator[Row]:
    """Whole processes, as the least of three rounds in turn; the stack is 100 x 768 x 1024 unless stated."""
    yield "Job", "Seconds", "Over baseline.py", "Peak MiB"
    with TemporaryDirectory() as name:
        directory = Path(name)
        stack = write_large_stack(bench_directory, directory / "stack.tif")
        subprocess.run([sys.executable, bench_directory / "make_array.py", directory], check=True)
        to_ply = (*FIBERCLOUD, "reconstruct", "--overwrite", "-o", directory / "cloud.ply")
        jobs = {
            "baseline.py": (sys.executable, bench_directory / "baseline.py", stack, directory / "depth.tif"),
            "to PLY": (*to_ply, stack),
            "to PLY, checks and corrections off": (
                *to_ply,
                stack,
                "--no-check",
                "--no-align",
                "--no-level",
                "--no-clean",
            ),
            "Python API": (sys.executable, "-c", f"import napari_fibercloud as fc; fc.reconstruct({str(stack)!r})"),
            "surface method": (*to_ply, stack, "--method", "surface"),
            "stack to report": (*FIBERCLOUD, "measure", stack, "--overwrite", "-o", directory / "report"),
            "40 x 256 x 384": (*to_ply, bench_directory / "stacks/dense.tif"),
            "9 x 9 array": (*to_ply, directory / "views", *RIG_FLAGS),
            "9 x 9 array, 5e5 photons": (*to_ply, directory / "views", *RIG_FLAGS, "--photons", 5e5),
            "--help": (*FIBERCLOUD, "--help"),
        }
        rounds = np.array([[measure_process(*command, repeats=1) for command in jobs.values()] for _ in range(3)])
        seconds, memory = rounds[..., 0].min(axis=0), rounds[..., 1].max(axis=0).astype(int)
        yield from zip(jobs, seconds, seconds / seconds[0], memory, strict=True)


def time_large_stacks(bench_directory: Path) -> Iterator[Row]:
    """Whole processes, run once."""
    yield "Job", "Seconds", "Nanoseconds a voxel", "Peak MiB"
    with TemporaryDirectory() as name:
        stack, cloud, report_directory = (Path(name, part) for part in ("stack.tif", "cloud.ply", "report"))
        for shape in ((100, 768, 1024), DEEP_SHAPE, WIDE_SHAPE):
            write_large_stack(bench_directory, stack, *shape)
            label = " x ".join(map(str, shape))
            jobs = {f"{label} to PLY": ("reconstruct", stack, "-o", cloud)}
            if shape != WIDE_SHAPE:
                jobs["its cloud to report"] = ("measure", cloud, "-o", report_directory)
            for job, arguments in jobs.items():
                seconds, memory = measure_process(*FIBERCLOUD, *arguments, "--overwrite", repeats=1)
                yield job, seconds, 1e9 * seconds / np.prod(shape), memory


def time_peers(bench_directory: Path) -> Iterator[Row]:
    """100 x 768 x 1024, whole processes, on Linux. PEER_PYTHON names a Python that has shinestacker."""
    yield "Program", "Seconds", "Peak MiB", "Seconds without AVX-512"
    with TemporaryDirectory() as name:
        directory = Path(name)
        stack = write_large_stack(bench_directory, directory / "stack.tif")
        (directory / "slices").mkdir()
        for number, image in enumerate(tifffile.imread(stack)):
            tifffile.imwrite(directory / "slices" / f"{number:03}.tif", np.dstack([image] * 3))  # it takes only color
        programs = {
            "baseline.py": (sys.executable, bench_directory / "baseline.py", stack, directory / "depth.tif"),
            "fibercloud": (*FIBERCLOUD, "reconstruct", stack, "--overwrite", "-o", directory / "cloud.ply"),
        }
        if peer := os.environ.get("PEER_PYTHON"):
            programs["shinestacker"] = (peer, Path(__file__).with_name("peer.py"), directory)
        shim = directory / "without_avx512.so"
        subprocess.run(["cc", "-shared", "-fPIC", "-o", shim, Path(__file__).with_name("without_avx512.c")], check=True)
        can_hide_avx512 = {"cpuid_fault", "avx512f"} <= set(Path("/proc/cpuinfo").read_text().split())
        prefixes = [(), ("env", f"LD_PRELOAD={shim}")][: 1 + can_hide_avx512]
        # In turns, so that host load affects all alike, and none runs on the memory that it has just freed.
        default, *plain = (
            np.median(
                [
                    [measure_process(*prefix, *entry, repeats=1) for entry in programs.values()]
                    for _ in range(ROUND_COUNT)
                ],
                axis=0,
            )
            for prefix in prefixes
        )
        for index, (program, (seconds, memory)) in enumerate(zip(programs, default, strict=True)):
            yield program, seconds, round(memory), plain[0][index, 0] if plain else ""


def run_dock_benchmark(*inputs: Path) -> dict[str, dict[str, float]]:
    """What docks.py measures."""
    virtual = shutil.which("xvfb-run") and not os.environ.get("DISPLAY")
    screen = ["xvfb-run", "-a", "-s", "-screen 0 1600x1000x24"] if virtual else []
    command = [*screen, sys.executable, Path(__file__).with_name("docks.py"), *inputs]
    return json.loads(subprocess.check_output(command).splitlines()[-1])


def time_docks(bench_directory: Path) -> Iterator[Row]:
    """The docks in a real window, on 100 x 768 x 1024 and the reference array, and on a small stack; seconds."""
    yield "Job", "Whole", "First layer", "Longest stall", "Whole, 40 x 256 x 384", "Whole, 1000 x 768 x 1024"
    with TemporaryDirectory() as name:
        directory = Path(name)
        subprocess.run([sys.executable, bench_directory / "make_array.py", directory], check=True)
        default = run_dock_benchmark(write_large_stack(bench_directory, directory / "stack.tif"), directory / "views")
        sized = (
            bench_directory / "stacks/dense.tif",
            write_large_stack(bench_directory, directory / "deep.tif", *DEEP_SHAPE),
        )
        others = [run_dock_benchmark(stack) for stack in sized]
        for job, times in default.items():
            wholes = (other.get(job, {}).get("whole", "") for other in others)
            yield job, *(times.get(key, "") for key in ("whole", "first", "stall")), *wholes
