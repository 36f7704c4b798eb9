"""The claims of Hou et al., tested on simulated data."""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from accuracy import Row, expose_scene, iter_reference_stacks
from scipy import ndimage

import napari_fibercloud as fc
from napari_fibercloud.core.jobs import run_job
from napari_fibercloud.depth.edges import collect_edges
from napari_fibercloud.inference.detector import Detector
from napari_fibercloud.io.models import load_model
from napari_fibercloud.network.architecture import COMPACT, Architecture
from napari_fibercloud.network.midn import Midn
from napari_fibercloud.network.model import Model
from napari_fibercloud.network.quantization_parameters import to_probabilities
from napari_fibercloud.numerics.arrays import to_numpy
from napari_fibercloud.numerics.devices import resolve_device, to_device
from napari_fibercloud.numerics.metrics import compute_smoothness, score_cloud
from napari_fibercloud.preprocessing.normalization import Normalization
from napari_fibercloud.training.midn_training import FEATURE_STEP_FRACTION, Schedule, train_network
from napari_fibercloud.training.replay import REPLAY_SCENE_SHAPE, ReplaySampler
from napari_fibercloud.training.scene_cache import cache_scenes, load_scene

SCENE_COUNT, HELD_OUT_SCENE_COUNT, STEP_COUNT, BATCH_SIZE, CROP_SIDE_PX = 160, 12, 1500, 8, 64
QUARTER_WIDTH_ARCHITECTURE = Architecture(widths=(16, 32, 64, 128), gate_width=16, output_widths=(64, 16))
THRESHOLDS = np.arange(0.1, 0.96, 0.05)


class FeaturesOnly(Midn):
    """The feature path alone, which is a U-Net."""

    def run_all_paths(self, cells: torch.Tensor, gradient: torch.Tensor | None = None) -> tuple[torch.Tensor, ...]:
        """Skip the other two paths."""
        return self.features(cells)[::2]


def _predict_stack(detector: Detector, slices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    points, _, _, logits, _ = collect_edges(Normalization.from_samples(slices).normalize_images(slices), detector)
    return np.stack([to_numpy(to_probabilities(entry)) for entry in logits]), points[:, :3], points[:, 3]


def _score_model(model: Model, held_out: list[tuple[np.ndarray, np.ndarray]], bench_directory: Path) -> Row:
    """F, depth error and MAE on the references, at the threshold that is best on held-out scenes; and ms a slice."""
    detector, totals, rows = Detector(model, resolve_device("auto")), np.zeros(len(THRESHOLDS)), []
    for slices, edges in held_out:
        _, zyx, confidence = _predict_stack(detector, slices)
        totals += [score_cloud(zyx[confidence >= threshold], edges).f for threshold in THRESHOLDS]
    for _, slices, edges in iter_reference_stacks(bench_directory):
        probability, zyx, confidence = _predict_stack(detector, slices)
        score, marked = score_cloud(zyx[confidence >= THRESHOLDS[totals.argmax()]], edges), np.zeros(slices.shape)
        marked[tuple(np.clip(np.rint(edges[:, :3]), 0, np.subtract(slices.shape, 1)).astype(int).T)] = 1
        rows.append((score.f, score.depth_error, np.abs(probability - marked).mean()))
    large, start_time = to_device(np.zeros((8, 768, 1024), np.float32), detector.device), time.perf_counter()
    deque((to_numpy(prediction.logits) for prediction in detector.predict_slices(large)), maxlen=0)
    return *np.nanmean(rows, axis=0), round((time.perf_counter() - start_time) / 8 * 1e3)


def compare_networks(bench_directory: Path) -> Iterator[Row]:
    """Table 1 at a quarter of its width, each trained for 1,500 steps on the same 148 scenes."""
    yield "Network", "Training", "F", "Depth error", "MAE", "ms a slice"
    with TemporaryDirectory() as name:
        directory = Path(name)
        paths = run_job(cache_scenes(directory, 1, SCENE_COUNT, REPLAY_SCENE_SHAPE))
        held_out = [(expose_scene(scene, 0), scene.edges) for scene in map(load_scene, paths[:HELD_OUT_SCENE_COUNT])]
        first = int(STEP_COUNT * FEATURE_STEP_FRACTION)
        runs = [
            (
                label,
                f"{order}, {training_method}",
                kind,
                QUARTER_WIDTH_ARCHITECTURE,
                Schedule(STEP_COUNT, steps, rate, use_paper_method=training_method == "paper's"),
            )
            for training_method, rate in (("paper's", 1e-5), ("ours", 2e-3))
            for label, order, kind, steps in (
                ("Feature path alone", "one step", FeaturesOnly, STEP_COUNT),
                ("MIDN", "two steps", Midn, first),
                ("MIDN", "whole", Midn, 0),
            )
        ]
        for label, training, kind, architecture, schedule in [
            *runs,
            ("Compact", "two steps, ours", Midn, COMPACT, Schedule(STEP_COUNT, first, 2e-3)),
        ]:
            torch.manual_seed(0)
            network, sampler = (
                kind(architecture).to(resolve_device("auto")),
                ReplaySampler(paths[HELD_OUT_SCENE_COUNT:]),
            )

            def sample_batch(
                rng: np.random.Generator, sampler: ReplaySampler = sampler, architecture: Architecture = architecture
            ) -> list:
                return sampler.draw_samples(architecture, BATCH_SIZE, CROP_SIDE_PX, rng)

            deque(
                train_network(network, sample_batch, [], schedule, directory / "checkpoint", label + training), maxlen=0
            )
            yield label, training, *_score_model(Model.from_network(network), held_out, bench_directory)
        yield (
            "Shipped, without its refiner",
            "its full recipe",
            *_score_model(replace(load_model(), refiner={}), held_out, bench_directory),
        )
        yield "Shipped", "its full recipe", *_score_model(load_model(), held_out, bench_directory)


def compare_depth_rules(bench_directory: Path) -> Iterator[Row]:
    """Each rule on the shipped model's edges; means over the reference stacks."""
    yield "Rule", "S², slices²", "Depth error", "F"
    rows: dict[str, list[tuple[float, ...]]] = {}
    for _, slices, edges in iter_reference_stacks(bench_directory):
        profile = fc.reconstruct(slices).zyx
        gradient = ndimage.gaussian_gradient_magnitude(slices.astype(np.float32), 1, axes=(1, 2))
        sharpest = ndimage.uniform_filter(gradient**2, (1, 5, 5)).argmax(axis=0)
        pixels = np.clip(np.rint(profile[:, 1:]), 0, np.subtract(sharpest.shape, 1)).astype(int)
        clouds = {
            "The sharpest slice": np.column_stack([sharpest[tuple(pixels.T)], profile[:, 1:]]),
            "DIM, the paper's rule": fc.reconstruct(slices, depth_rule="power").zyx,
            "The network's profile, refined (default)": profile,
        }
        for rule, zyx in clouds.items():
            score = score_cloud(zyx, edges)
            rows.setdefault(rule, []).append((compute_smoothness(zyx), score.depth_error, score.f))
    for rule, metrics in rows.items():
        yield rule, *np.mean(metrics, axis=0)
