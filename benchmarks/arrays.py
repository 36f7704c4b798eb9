"""Accuracy and speed on arrays of views."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tifffile
from accuracy import Row

import napari_fibercloud as fc

RIG = {"grid": "9x9", "pitch": 5, "focal_length": 20, "sensor_width": 22.7}
IN_FOCUS_MM = 10
METRIC_NAMES = ("accuracy", "iou", "median_error_mm", "false_background")
HEADER = ("Scenes", "Accuracy", "IoU", "Median error, mm", "Background with a depth")
PHOTONS = (1e3, 3e3, 1e4, 3e4, 1e5, 5e5, 2e6, 1e7)


def score_depth(depth: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Score a depth map of slanted objects: a pixel is right within 10 mm."""
    correct_count, found, true = (np.abs(depth - truth) <= IN_FOCUS_MM).sum(), np.isfinite(depth), np.isfinite(truth)
    return {
        "iou": correct_count / (found.sum() + true.sum() - correct_count),
        "median_error_mm": float(np.median(np.abs(depth - truth)[found & true])) if (found & true).any() else np.nan,
        "false_background": found[~true].sum() / max((~true).sum(), 1),
    }


def _render_scene(bench_directory: Path, directory: Path, seed: int) -> Path:
    subprocess.run([sys.executable, bench_directory / "make_array.py", directory / str(seed), str(seed)], check=True)
    return directory / str(seed)


def _score_reference_scene(bench_directory: Path, scene: Path, **options: object) -> dict[str, float]:
    tifffile.imwrite(scene / "found.tif", fc.reconstruct(scene / "views", **RIG, **options).depth_map())
    command = [sys.executable, bench_directory / "score_array.py", scene / "found.tif", scene / "depth_mm.tif"]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def _format_row(label: str, scores: list[dict[str, float]], names: tuple[str, ...] = METRIC_NAMES) -> Row:
    """Return `label` and each metric's range over the scenes."""
    spans = (
        [f"{pick(score[name] for score in scores):.4g}" for pick in (min, max)] if name in scores[0] else []
        for name in names
    )
    return label, *(" to ".join(dict.fromkeys(span)) for span in spans)


def score_arrays(bench_directory: Path) -> Iterator[Row]:
    """The reference scenes, with and without photon counting, and the product's own."""
    yield HEADER
    with tempfile.TemporaryDirectory() as directory:
        scenes = [_render_scene(bench_directory, Path(directory), seed) for seed in range(5)]
        yield _format_row("make_array.py", [_score_reference_scene(bench_directory, scene) for scene in scenes])
        yield _format_row(
            "5e5 photons", [_score_reference_scene(bench_directory, scene, photons=5e5) for scene in scenes]
        )
        refocuser, start = fc.refocus(scenes[0] / "views", **RIG), time.perf_counter()
        for plane in np.linspace(0.3, 15, 20):
            refocuser.plane(plane)
        print(f"Refocusing: {20 / (time.perf_counter() - start):.0f} planes a second")
    for backdrop in ("white", "textured"):
        for rig_errors in ({}, {"roll": 1, "jitter": 1, "flicker": 0.05}):
            simulated = (
                fc.simulate_views(backdrop=backdrop, height=436, width=634, seed=seed, **rig_errors)
                for seed in (1, 2, 3)
            )
            yield _format_row(
                f"{backdrop} {rig_errors}",
                [score_depth(fc.reconstruct(grid).depth_map(), truth) for grid, truth in simulated],
            )


def score_thread_arrays(_: Path) -> Iterator[Row]:
    """Both methods on simulated arrays of fibers."""
    yield "Method", "Precision", "Recall of outlines", "Median error, mm"
    for method in ("surface", "midn"):
        simulated = (fc.simulate_views(scene="fibers", seed=seed) for seed in (1, 2, 3))
        yield _format_row(
            method,
            [score_outlines(fc.reconstruct(grid, method=method), truth) for grid, truth in simulated],
            ("precision", "recall", "median_error_mm"),
        )


def score_outlines(cloud: fc.PointCloud, truth: np.ndarray) -> dict[str, float]:
    """How many points lie within 2 px and 10 mm of a fiber, and how much of the fibers' outlines has such a point."""
    from scipy import ndimage
    from scipy.spatial import cKDTree

    def to_scaled_positions(yx: np.ndarray, z: np.ndarray) -> np.ndarray:
        return np.column_stack([yx / 2, z / IN_FOCUS_MM])

    solid = np.isfinite(truth)
    outline = solid & ~ndimage.binary_erosion(solid, border_value=1)
    points = to_scaled_positions(cloud.zyx[:, 1:], cloud.xyz[:, 2])
    distance, nearest = cKDTree(to_scaled_positions(np.argwhere(solid), truth[solid])).query(points, p=np.inf)
    found = cKDTree(points).query(to_scaled_positions(np.argwhere(outline), truth[outline]), p=np.inf)[0] <= 1
    errors = np.abs(cloud.xyz[:, 2] - truth[solid][nearest])
    return {"precision": np.mean(distance <= 1), "recall": np.mean(found), "median_error_mm": np.median(errors)}


def score_photon_counts(bench_directory: Path) -> Iterator[Row]:
    """Accuracy against photons a view; writes the plot of the docs."""
    yield HEADER
    from matplotlib.figure import Figure

    with tempfile.TemporaryDirectory() as directory:
        scenes = [_render_scene(bench_directory, Path(directory), seed) for seed in range(3)]
        rows = [
            [_score_reference_scene(bench_directory, scene, photons=n, depths="250:470") for scene in scenes]
            for n in PHOTONS
        ]
    for count, scores in zip(PHOTONS, rows, strict=True):
        yield _format_row(f"{count:.0e} photons", scores)
    figure = Figure((9, 2.7), layout="constrained")
    labels = {"accuracy": "Accuracy", "iou": "IoU", "median_error_mm": "Median error (mm)"}
    for axes, (name, label) in zip(figure.subplots(1, 3), labels.items(), strict=True):
        values = np.array([[score[name] for score in scores] for scores in rows])
        axes.fill_between(PHOTONS, values.min(axis=1), values.max(axis=1), alpha=0.25)
        axes.plot(PHOTONS, values.mean(axis=1), ".-")
        axes.set(xscale="log", xlabel="Photons a view", ylabel=label, yscale="log" if "mm" in name else "linear")
    figure.axes[0].axhline(
        rows[0][0]["accuracy_of_keeping_nothing"], color="gray", linestyle=":", label="keeping nothing"
    )
    figure.axes[0].legend()
    figure.savefig(Path(__file__).parents[1] / "docs" / "photons.png", dpi=100)


def score_ensemble(_: Path) -> Iterator[Row]:
    """The paper's ensemble, on the scene that it was trained on and on a new one."""
    yield HEADER
    scenes = [fc.simulate_views(height=222, width=317, slant=0, seed=seed) for seed in (11, 12)]
    with tempfile.TemporaryDirectory() as directory:
        model, start = Path(directory) / "ensemble.safetensors", time.perf_counter()
        fc.train_ensemble(scenes[0][0], model, depths="250:470", otsu="bright")
        print(f"{time.perf_counter() - start:.0f} s, {model.stat().st_size / 1e9:.2f} GB")
        for label, (grid, truth) in zip(("its own scene", "a new scene"), scenes, strict=True):
            for name, path in (("ensemble", model), ("default", None)):
                depth = fc.reconstruct(grid, model=path, depths="250:470").depth_map()
                yield _format_row(f"{name} on {label}", [score_depth(depth, truth)])
