"""Fine-tuning on imaging modes that the simulator lacks, from two simulated observers. The tests use its parts."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tifffile
from accuracy import Row, iter_reference_stacks
from scipy import ndimage
from speed import FIBERCLOUD, measure_process

import napari_fibercloud as fc
from napari_fibercloud.io.dataset import Dataset
from napari_fibercloud.numerics.metrics import score_cloud


def _smooth_slices(stack: np.ndarray, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter(stack, (0, sigma, sigma))


def _render_relief(stack: np.ndarray) -> np.ndarray:
    return 128 + 2.2 * sum(np.gradient(_smooth_slices(stack, 0.7), axis=(1, 2)))


def _render_halo(stack: np.ndarray) -> np.ndarray:
    return 110 + 3.5 * (_smooth_slices(stack, 4) - _smooth_slices(stack, 1.2))


def _render_darkfield(stack: np.ndarray) -> np.ndarray:
    return 12 + 7 * np.hypot(*np.gradient(_smooth_slices(stack, 0.9), axis=(1, 2)))


# Filters of a brightfield stack that imitate each imaging mode; they are not its optics.
APPEARANCE_FILTERS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "relief": _render_relief,
    "halo": _render_halo,
    "darkfield": _render_darkfield,
}


def apply_appearance(slices: np.ndarray, appearance: str) -> np.ndarray:
    """Filter 8-bit `slices` to imitate the imaging mode `appearance`, and add noise."""
    return (
        np.random.default_rng(0)
        .normal(APPEARANCE_FILTERS[appearance](slices.astype(float)), 2)
        .clip(0, 255)
        .astype(np.uint8)
    )


def simulate_observer_mask(edges: np.ndarray, shape: tuple[int, ...], marked: list[int], seed: int) -> np.ndarray:
    """Return a simulated observer's edge mask, with jitter, a focus tolerance, omissions and spurious strokes."""
    rng, mask = np.random.default_rng(seed), np.zeros(shape, bool)

    def sample_noise_field(sigma: float) -> np.ndarray:
        noise = ndimage.gaussian_filter(rng.normal(size=shape[1:]), sigma)
        return noise / noise.std()

    for z in marked:
        near = edges[(np.abs(edges[:, 0] - z) < rng.uniform(0.55, 0.95)) & (edges[:, 4] > 0), 1:3]
        pixel_indices = tuple(np.rint(near).astype(int).T)
        jittered = (
            near + 0.6 * np.column_stack([sample_noise_field(6)[pixel_indices], sample_noise_field(6)[pixel_indices]])
        )[sample_noise_field(8)[pixel_indices] < 1.28]
        spurious_strokes = [
            rng.random(2) * shape[1:] + np.outer(np.linspace(0, 1, 30), rng.normal(0, 10, 2)) for _ in range(2)
        ]
        pixels = np.rint(np.concatenate([jittered, *spurious_strokes])).astype(int).clip(0, np.subtract(shape[1:], 1))
        mask[z][tuple(pixels.T)] = True
        mask[z] = ndimage.binary_dilation(mask[z], np.ones((1 + 2 * (seed % 2),) * 2))
    return mask


def score_fine_tuning(bench_directory: Path) -> Iterator[Row]:
    """Fine-tuning on 8 slices of one stack; F of the cloud on two unmarked stacks."""
    yield "Look", "F before", "F after", "Reference F before", "Reference F after", "Seconds"
    webs = [
        fc.simulate(seed=seed, diameter=diameter, coverage=0.7) for seed, diameter in ((11, 16), (12, 14), (13, 18))
    ]

    def compute_mean_f(stacks: list[tuple[np.ndarray, np.ndarray]], model: Path | None) -> float:
        return float(np.mean([score_cloud(fc.reconstruct(s, model=model).zyx, edges).f for s, edges in stacks]))

    known = [(slices, edges) for _, slices, edges in iter_reference_stacks(bench_directory)]
    for appearance in APPEARANCE_FILTERS:
        (marked, edges), *unmarked = (
            (apply_appearance(stack.to_array(), appearance), truth.edges) for stack, truth in webs
        )
        with TemporaryDirectory() as name:
            dataset, mask, model = (Path(name) / part for part in ("dataset", "mask.tif", "model.safetensors"))
            for seed in (1, 2):
                tifffile.imwrite(
                    mask, simulate_observer_mask(edges, marked.shape, list(range(6, 35, 4)), seed).astype(np.uint8)
                )
                fc.add_to_dataset(dataset, marked, mask=mask, observer=f"simulated {seed}")
            seconds = round(measure_process(*FIBERCLOUD, "train", dataset, "-o", model, repeats=1)[0])
            yield (
                appearance,
                *(compute_mean_f(stacks, entry) for stacks in (unmarked, known) for entry in (None, model)),
                seconds,
            )


def time_dataset_store(_bench_directory: Path) -> Iterator[Row]:
    """Datasets of 320 x 320 items, each marked by two simulated observers."""
    yield "Items", "Seconds to open", "Seconds for `dataset info`", "Peak MiB in training"
    stack, truth = fc.simulate(slices=20, height=320, width=320)
    with TemporaryDirectory() as name:
        directory, mask, slices = Path(name) / "dataset", Path(name) / "mask.tif", stack.to_array()
        for seed in (1, 2):
            tifffile.imwrite(mask, simulate_observer_mask(truth.edges, slices.shape, [10], seed))
            fc.add_to_dataset(directory, slices, mask=mask, observer=f"simulated {seed}")
        (first,) = (directory / "items").iterdir()
        for start, count in ((1, 70), (70, 7000)):
            for number in range(start, count):
                shutil.copytree(first, first.with_name(f"{number:016}"), copy_function=os.link)
            start_time = time.perf_counter()
            Dataset(directory)
            opening, info = (
                time.perf_counter() - start_time,
                measure_process(*FIBERCLOUD, "dataset", "info", directory, repeats=1)[0],
            )
            train = ("train", directory, "-o", Path(name) / f"{count}.safetensors", "--steps", 200, "--simulated", 0)
            yield count, opening, info, measure_process(*FIBERCLOUD, *train, repeats=1)[1]
