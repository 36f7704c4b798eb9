"""Every feature through the command line and the API, on a small input and on one ten times the usual size."""

import shutil
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import ngff_zarr
import numpy as np
import tifffile
from accuracy import Row
from czi_writer import write_czi
from PIL import Image
from speed import FIBERCLOUD, measure_process, write_large_stack

import napari_fibercloud as fc
from napari_fibercloud.io.tiff_export import save_views

SIZES = {"small": ((40, 256, 384), (144, 208)), "large": ((1000, 768, 1024), (1380, 2005))}  # a stack, and a view
TimedOperation = tuple[tuple[object, ...] | None, Callable[[], object]]  # a command, and the same in Python


def _write_other_formats(slices: np.ndarray, directory: Path) -> dict[str, Path]:
    paths = {
        kind: directory / name
        for kind, name in {
            "PNG": "png",
            "JPEG": "jpg",
            "OME-Zarr": "stack.zarr",
            "video": "stack.mp4",
            "CZI": "stack.czi",
        }.items()
    }
    for kind in ("PNG", "JPEG"):
        paths[kind].mkdir()
        for number, image in enumerate(slices):
            Image.fromarray(image).save(paths[kind] / f"{number}.{paths[kind].name}", compress_level=1)
    ngff_zarr.to_ngff_zarr(
        str(paths["OME-Zarr"]), ngff_zarr.to_multiscales(ngff_zarr.to_ngff_image(slices, dims="zyx"), [])
    )
    with av.open(paths["video"], "w") as video:
        stream = video.add_stream("mpeg4", height=slices.shape[1], width=slices.shape[2], bit_rate=20_000_000)
        for image in (*slices, None):
            video.mux(stream.encode(None if image is None else av.VideoFrame.from_ndarray(image, "gray")))
    write_czi(paths["CZI"], [({"Z": z}, image) for z, image in enumerate(slices)])
    return paths


def _write_views(size: tuple[int, int], path: Path) -> None:
    """Rendered small and enlarged, since rendering them large would take longer than all the jobs."""
    save_views(fc.simulate_views(height=144, width=208)[0], path, overwrite=True)
    rows = [[np.asarray(Image.fromarray(view).resize(size[::-1])) for view in row] for row in tifffile.imread(path)]
    tifffile.imwrite(path, np.array(rows), photometric="rgb")


def _build_operations(
    bench_directory: Path, directory: Path, shape: tuple[int, ...], view: tuple[int, int]
) -> dict[str, TimedOperation]:
    stack, ply, output_directory = (
        write_large_stack(bench_directory, directory / "stack.tif", *shape),
        directory / "cloud.ply",
        directory / "out",
    )
    slices, cloud = tifffile.imread(stack), fc.reconstruct(stack)
    result, save = fc.measure(cloud), partial(fc.save, overwrite=True)
    save(cloud, ply)
    tifffile.imwrite(
        directory / "drift.tif", np.stack([np.roll(image, z // 8, axis=1) for z, image in enumerate(slices)])
    )
    _write_views(view, directory / "views.tif")
    mask = np.zeros(shape, np.uint8)
    mask[tuple(np.rint(cloud.zyx[np.rint(cloud.zyx[:, 0]) % 10 == 5]).clip(0, np.subtract(shape, 1)).astype(int).T)] = 1
    tifffile.imwrite(directory / "mask.tif", mask)

    def build_reconstruction(source: Path, *flags: object, **options: object) -> TimedOperation:
        return ("reconstruct", source, "-o", directory / "other.ply", "--overwrite", *flags), partial(
            fc.reconstruct, source, **options
        )

    def add_annotations() -> None:
        shutil.rmtree(directory / "set", ignore_errors=True)
        fc.add_to_dataset(directory / "set", stack, mask=directory / "mask.tif", observer="simulated")

    return {
        **{
            f"Reconstruct from {kind}": build_reconstruction(path)
            for kind, path in {"TIFF": stack, **_write_other_formats(slices, directory)}.items()
        },
        **{
            f"Reconstruct from {path.suffix[1:].upper()}": build_reconstruction(path)  # no library writes these
            for pattern in ("*/*.nd2", "*/*.lif") * (shape == SIZES["small"][0])
            for path in (bench_directory.parent / "data" / "formats").glob(pattern)
        },
        "With a stage that slips": build_reconstruction(directory / "drift.tif"),
        "Surface": build_reconstruction(stack, "--method", "surface", method="surface"),
        "Array": build_reconstruction(directory / "views.tif", "--array", array=True),
        "All in focus": (None, partial(fc.all_in_focus, stack)),
        "Depth map": (None, cloud.depth_map),
        **{
            f"Write {kind}": (None, partial(save, cloud, directory / f"cloud.{kind.lower()}"))
            for kind in ("PLY", "CSV", "VTU")
        },
        "Measure a cloud, with report": (
            ("measure", ply, "-o", output_directory, "--overwrite"),
            lambda: save(fc.measure(ply), output_directory),
        ),
        "Write report, STL and labels": (None, partial(save, result, output_directory, stl=True, labels=True)),
        "Store every tenth slice's marks": (
            ("dataset", "add", directory / "set2", stack, "--mask", directory / "mask.tif", "--observer", "simulated"),
            add_annotations,
        ),
    }


def time_features(bench_directory: Path) -> Iterator[Row]:
    """Seconds. Commands are whole processes, and Python is warm."""
    yield "Job", "Command, small", "Command, large", "Python, small", "Python, large"
    times: dict[str, dict[str, object]] = {}
    for size, shapes in SIZES.items():
        with TemporaryDirectory() as directory:
            for name, (command, call) in _build_operations(bench_directory, Path(directory), *shapes).items():
                times.setdefault(name, {})
                # At the large size, a command and a call differ only by the start that the small size shows.
                for _ in range(2 if size == "small" else not command):
                    start_time = time.perf_counter()
                    call()
                    times[name][f"python {size}"] = f"{time.perf_counter() - start_time:.2f}"
                times[name][f"command {size}"] = (
                    f"{measure_process(*FIBERCLOUD, *command, repeats=1)[0]:.2f}" if command else ""
                )
    for name, row in times.items():
        yield name, *(row.get(f"{interface} {size}", "") for interface in ("command", "python") for size in SIZES)
