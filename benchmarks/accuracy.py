"""Accuracy on stacks whose truth is known."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np
import tifffile
from faults import FAULTS
from scipy import ndimage
from still_stacks import OPTICS_KINDS, WEB_KINDS, estimate_corrections, render_still_stack

import napari_fibercloud as fc
from napari_fibercloud.io.models import load_model, save_model
from napari_fibercloud.numerics.metrics import score_cloud
from napari_fibercloud.preprocessing.registration.motion import IDENTITY_MOTION

if TYPE_CHECKING:
    from napari_fibercloud.simulation.training_scenes import TrainingScene

Row = tuple[object, ...]


def iter_reference_stacks(bench_directory: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each reference stack's name, slices and true edges."""
    for path in sorted((bench_directory / "stacks").glob("*.tif")):
        yield path.stem, tifffile.imread(path), np.load(path.with_suffix(".npz"))["edges"]


def score_references(bench_directory: Path) -> Iterator[Row]:
    """Reference stacks."""
    yield "Stack", "F", "Precision", "Recall", "Depth error", "Density", "F, paper's rule", "Depth error, paper's rule"
    rows = []
    for name, slices, edges in iter_reference_stacks(bench_directory):
        paper = score_cloud(fc.reconstruct(slices, depth_rule="power").zyx, edges)
        rows.append((*score_cloud(fc.reconstruct(slices).zyx, edges), paper.f, paper.depth_error))
        yield name, *rows[-1]
    yield "mean", *np.mean(rows, axis=0)


def score_thresholds(bench_directory: Path) -> Iterator[Row]:
    """Means over the reference stacks, by confidence threshold."""
    yield "Threshold", "F", "Precision", "Recall", "Depth error"
    clouds = [(fc.reconstruct(slices), edges) for _, slices, edges in iter_reference_stacks(bench_directory)]
    for threshold in (0.2, 0.3, 0.35, 0.45):
        yield (
            threshold,
            *np.mean([score_cloud(c.with_threshold(threshold).zyx, edges)[:4] for c, edges in clouds], axis=0),
        )


def compare_backends(bench_directory: Path) -> Iterator[Row]:
    """The CPU's 8-bit cloud against that of the network in torch, which is what a GPU runs."""
    yield "Stack", "F between the two", "F in torch", "Depth error in torch"
    with TemporaryDirectory() as directory:
        save_model(replace(load_model(), onnx_graph=b""), Path(directory) / "model")
        for name, slices, edges in iter_reference_stacks(bench_directory):
            default, in_torch = (
                fc.reconstruct(slices, device="cpu"),
                fc.reconstruct(slices, model=Path(directory) / "model"),
            )
            score = score_cloud(in_torch.zyx, edges)
            yield name, score_cloud(in_torch.zyx, default.zyx).f, score.f, score.depth_error


def expose_scene(scene: "TrainingScene", seed: int) -> np.ndarray:
    """Return the 8-bit slices that a random camera records of `scene`."""
    import torch

    from napari_fibercloud.simulation.augmentation import apply_random_camera

    torch.manual_seed(seed)
    images = apply_random_camera(torch.from_numpy(scene.intensity)[None], torch.tensor([scene.camera_profile]))
    return (255 * images[0]).round().byte().numpy()


def iter_fresh_scenes(category: str, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the slices and the true edges of `count` scenes of `category`, with a seed that no training used."""
    from napari_fibercloud.simulation.training_scenes import render_training_scene

    shape, index = (24, 160, 160), 0
    while count:
        scene = render_training_scene(2027, index := index + 1, shape, category=category)
        edges = scene.edges[np.all((scene.edges[:, :3] >= 0) & (scene.edges[:, :3] <= np.subtract(shape, 1)), axis=1)]
        if edges[:, 4].sum() > 200:
            count -= 1
            yield expose_scene(scene, index), edges


def score_fresh_scenes(_bench_directory: Path) -> Iterator[Row]:
    """Eight new scenes of each imaging mode, from the whole range of the simulator."""
    yield "Scenes", "Median F", "Worst F", "Median depth error"
    for category in ("dry", "mounted", "fine", "oil", "stained", "reflected", "fluorescent", "thick", "confocal", "ct"):
        scores = [score_cloud(fc.reconstruct(slices).zyx, edges) for slices, edges in iter_fresh_scenes(category, 8)]
        f, error = np.array(scores)[:, [0, 3]].T
        yield category, np.median(f), f.min(), np.nanmedian(error)


def count_spurious_points(bench_directory: Path) -> Iterator[Row]:
    """Stacks with nothing in focus."""
    rng, shape = np.random.default_rng(0), (40, 256, 384)
    stacks = {"blank": np.full(shape, 180, np.uint8), "blank with noise": rng.poisson(180, shape)}
    stacks["pure noise"] = rng.integers(0, 256, shape)
    for name, slices, _ in iter_reference_stacks(bench_directory):
        blurred = [ndimage.gaussian_filter(slices[20].astype(float), 4 + 0.5 * index) for index in range(20)]
        stacks[f"{name}, never in focus"] = blurred + rng.normal(0, 2, (20, *slices.shape[1:]))
    yield "Stack", "Points"
    for name, slices in stacks.items():
        yield name, len(fc.reconstruct(slices))


def score_corrections(bench_directory: Path) -> Iterator[Row]:
    """F lost to each fault, on the reference stacks."""
    yield "Fault", "Mean loss", "Worst loss", "Mean loss, uncorrected"
    off = {"align": False, "level": False, "clean": False}
    stacks = [
        (slices, edges, score_cloud(fc.reconstruct(slices, **off).zyx, edges).f)
        for _, slices, edges in iter_reference_stacks(bench_directory)
    ]
    for name, fault in {"none": lambda slices, _: slices, **FAULTS}.items():
        losses = []
        for seed, (slices, edges, clean) in enumerate(stacks):
            faulty = fault(slices, np.random.default_rng(seed))
            losses.append([clean - score_cloud(fc.reconstruct(faulty, **o).zyx, edges).f for o in ({}, off)])
        corrected, uncorrected = np.transpose(losses)
        yield name, corrected.mean(), corrected.max(), uncorrected.mean()


def count_false_corrections(_bench_directory: Path) -> Iterator[Row]:
    """Corrections applied to 1,000 simulated stacks that need none."""
    yield "Optics", "Stacks", "Moved", "Leveled", "Inpainted"
    for optics_kind in OPTICS_KINDS:
        stacks = (render_still_stack(web_kind, optics_kind, seed) for web_kind in WEB_KINDS for seed in range(200, 300))
        flags = [
            (set(c.motions) != {IDENTITY_MOTION}, set(c.gains) != {1}, c.statistics.static_artifacts is not None)
            for c in map(estimate_corrections, stacks)
        ]
        yield optics_kind, len(flags), *np.sum(flags, axis=0)


def score_resampling(bench_directory: Path) -> Iterator[Row]:
    """The reference stacks resampled, and scored in their original slices and pixels."""
    yield "Sampling", "Mean F", "Worst F"
    for name, zoom in {
        "8 times the slices": (8, 1, 1),
        "half the slices": (0.5, 1, 1),
        "6 times the pixels a side": (1, 6, 6),
    }.items():
        scores = []
        for _, slices, edges in iter_reference_stacks(bench_directory):
            if zoom[0] < 1:
                resampled, factors = slices[::2], np.array(zoom)
            else:
                resampled = ndimage.zoom(slices, zoom, order=1)
                factors = (np.array(resampled.shape) - 1) / (np.array(slices.shape) - 1)
            scores.append(score_cloud(fc.reconstruct(resampled).zyx / factors, edges).f)
        yield name, np.mean(scores), min(scores)


def score_surfaces(bench_directory: Path) -> Iterator[Row]:
    """The surface method on generated surfaces of known depth (Cou and Guennebaud 2023)."""
    yield "Surface", "Median error, slices", "Share of pixels with a depth"
    for truth in sorted((bench_directory.parent / "data" / "surfaces").glob("*/reference.npy")):
        depth = fc.reconstruct(truth.parent / "slices", method="surface").depth_map()[20:379, 20:379]
        yield truth.parent.name, np.nanmedian(np.abs(depth + np.load(truth))), np.isfinite(depth).mean()
