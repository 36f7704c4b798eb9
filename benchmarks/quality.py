"""Coverage of the intervals, detection of blends, and the quality verdict."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count, islice, product
from pathlib import Path

import numpy as np
from accuracy import Row
from fresh_webs import FreshStack, generate_true_fibers, measure_fresh_stack, render_fresh_stack

import napari_fibercloud as fc
from napari_fibercloud.core.settings import MeasurementSettings
from napari_fibercloud.measurement.cross_sections.shapes import describe_fiber_sections
from napari_fibercloud.measurement.intervals import draw_bootstrap_weights, finalize_intervals
from napari_fibercloud.measurement.populations import find_populations
from napari_fibercloud.measurement.segments import Segments
from napari_fibercloud.measurement.web_statistics import measure_dimensions
from napari_fibercloud.simulation.geometry import WebParameters

FRESH_STACK_COUNT, MIN_ROUND_FLATNESS, MAX_RIBBON_FLATNESS = 88, 0.9, 0.5
PUBLIC_STACK_NAMES = (
    *(f"printed_rods/{number}/stack.tif" for number in (1, 3)),
    *(f"axons/OP_{number}.tif" for number in (1, 6, 7)),
    *("collagen/stack.tif", "neuron_brightfield", "fission_tracks", "fly_bristles"),
    *("pcb_switch/slices", "pollen/slices", "surfaces/1/slices", "surfaces/2/slices"),
)

type DiameterSampler = Callable[[np.random.Generator, int], np.ndarray]


def sample_log_normal(rng: np.random.Generator, fiber_count: int, mean: float, cv: float) -> np.ndarray:
    """Draw diameters with the given mean and coefficient of variation."""
    variance = np.log1p(cv**2)
    return mean * rng.lognormal(-variance / 2, variance**0.5, fiber_count)


def sample_chord_lengths(rng: np.random.Generator, fiber_count: int) -> np.ndarray:
    """Draw the lengths of random straight lines within a round field."""
    return np.sqrt(1 - rng.random(fiber_count) ** 2)


def count_false_splits(_: Path, trial_count: int = 200) -> Iterator[Row]:
    """Percentage of single populations that are split, from exact diameters."""
    samplers: dict[str, DiameterSampler] = {
        "Log-normal, CV 10 %": lambda rng, size: sample_log_normal(rng, size, 10, 0.1),
        "Log-normal, CV 30 %": lambda rng, size: sample_log_normal(rng, size, 10, 0.3),
        "Log-normal, CV 60 %": lambda rng, size: sample_log_normal(rng, size, 10, 0.6),
        "Normal, CV 20 %": lambda rng, size: rng.normal(10, 2, size).clip(min=1),
        "Uniform, ±30 %": lambda rng, size: rng.uniform(7, 13, size),
        "Uniform, ±50 %": lambda rng, size: rng.uniform(5, 15, size),
    }
    fiber_counts, rng = (10, 20, 40, 150), np.random.default_rng(1)
    yield "Population", *(f"{fiber_count} fibers" for fiber_count in fiber_counts)
    for name, sample in samplers.items():
        split_rates = (
            np.mean(
                [
                    len(find_populations(sample(rng, size), sample_chord_lengths(rng, size))) > 1
                    for _ in range(trial_count)
                ]
            )
            for size in fiber_counts
        )
        yield name, *(f"{100 * rate:.1f}" for rate in split_rates)


def score_blends(_: Path, trial_count: int = 200) -> Iterator[Row]:
    """Percentage of two-population blends that are found, from exact diameters."""
    yield "Ratio", "CV, %", "Fibers of each", "Found", "Both means within 5 %", "Found with two densities given"
    rng = np.random.default_rng(2)
    for ratio, cv, size in (
        (1.6, 0.05, 20),
        (1.6, 0.1, 20),
        (1.6, 0.15, 20),
        (1.6, 0.15, 60),
        (1.6, 0.15, 150),
        (2.0, 0.15, 20),
    ):
        outcomes = []
        for _trial in range(trial_count):
            diameters = np.concatenate([sample_log_normal(rng, size, mean, cv) for mean in (1, ratio)])
            lengths = sample_chord_lengths(rng, 2 * size)
            weights = find_populations(diameters, lengths) * lengths
            is_found = len(weights) == 2
            is_accurate = is_found and np.allclose(weights @ diameters / weights.sum(axis=1), [1, ratio], rtol=0.05)
            outcomes.append((is_found, is_accurate, is_found or len(find_populations(diameters, lengths, 2)) == 2))
        yield f"{ratio:g}", f"{100 * cv:.0f}", size, *(f"{100 * rate:.0f}" for rate in np.mean(outcomes, axis=0))


def contains_value(interval: list[float] | None, value: float) -> bool:
    """Return whether there is an `interval`, and it contains `value`."""
    return interval is not None and interval[0] <= value <= interval[1]


def measure_sampling_intervals(lines: list[np.ndarray]) -> dict[str, list[float]]:
    """Return the intervals of exact center lines, without measurement error."""
    fibers, settings = fc.Fibers(dict(enumerate(lines)), fc.Geometry(1, (1, 1))), MeasurementSettings()
    result = fc.Measurement(fibers, fibers, settings)
    segments = Segments.from_fibers(fibers, describe_fiber_sections(fibers, settings))
    measure_dimensions(result, segments, draw_bootstrap_weights(len(lines)))
    finalize_intervals(result, segments, {})
    return result.intervals


def score_sampling_intervals(_: Path, trial_count: int = 300) -> Iterator[Row]:
    """Percentage of sampling intervals that cover the population's value, for a Poisson count of exact center lines."""
    yield "Diameter CV, %", "Fibers", "Mean diameter", "Diameter spread", "Fiber volume"
    rng = np.random.default_rng(3)
    parameters = WebParameters((1, 1), 0, extra_diameters=(1,) * 500, allows_intersections=True)
    axes = [line[::4] for line in generate_true_fibers(parameters, (100, 100, 100), 1, rng)[0] if len(line) > 4]
    mean_length = np.mean([np.linalg.norm(np.diff(axis[:, :3], axis=0), axis=1).sum() for axis in axes])
    for cv, mean_count in product((0.15, 0.5), (4, 10, 40)):
        true_values = {
            "diameter_mean": 1,
            "diameter_std": cv,
            "fiber_volume": mean_count * mean_length * np.pi / 4 * (1 + cv**2),
        }
        outcomes = []
        for fiber_count in rng.poisson(mean_count, trial_count):
            diameters = sample_log_normal(rng, fiber_count, 1, cv)
            lines = [axes[rng.integers(len(axes))] * [1, 1, 1, diameter, 1] for diameter in diameters]
            if fiber_count > 1:
                intervals = measure_sampling_intervals(lines)
                outcomes.append([contains_value(intervals[name], value) for name, value in true_values.items()])
        yield f"{100 * cv:.0f}", mean_count, *(f"{100 * rate:.0f}" for rate in np.mean(outcomes, axis=0))


def score_fresh_stacks(stacks: Iterable[FreshStack]) -> Iterator[Row]:
    """Yield the coverage of the intervals and the accuracy by verdict, as counts."""
    records = []
    for stack in stacks:
        result = measure_fresh_stack(stack)
        values, intervals = result.values, result.intervals
        record = {
            "verdict": str(result.quality.verdict),
            "error": abs(values.get("diameter_mean", np.inf) / stack.truth.mean_diameter - 1),
            "flatness": stack.flatness,
            "is_round": "solidity" not in result.upper_bounds
            and values.get("fiber_thickness_mean", 0) > MIN_ROUND_FLATNESS * values.get("diameter_mean", 0),
        }
        if "diameter_mean" in intervals and result.quality.verdict != "invalid":
            record["diameter_mean"] = contains_value(intervals["diameter_mean"], stack.population.mean_diameter)
        if "solidity" in intervals:
            volume = stack.population.compute_volume(np.divide(values["slab"], stack.step_px))
            solidity = volume / (values["field_area"] * np.ptp(values["slab"]))
            record["solidity"] = contains_value(intervals["solidity"], solidity)
        records.append(record)

    def count_cases(label: str, outcomes: list[bool]) -> Row:
        return label, f"{sum(outcomes)} of {len(outcomes)}", f"{100 * np.mean(outcomes):.0f}"

    yield "Outcome", "Stacks", "%"
    for verdict in ("good", "doubtful", "invalid"):
        yield count_cases(f"Called {verdict}", [record["verdict"] == verdict for record in records])
    for verdict in ("good", "doubtful"):
        outcomes = [record["error"] < 0.05 for record in records if record["verdict"] == verdict]
        yield count_cases(f"Diameter within 5 %, of those called {verdict}", outcomes)
    outcomes = [record["verdict"] == "good" for record in records if record["error"] < 0.03]
    yield count_cases("Called good, of those with the diameter within 3 %", outcomes)
    for label, low, high in (("round fibers", 1, 1), ("ribbons", 0, MAX_RIBBON_FLATNESS)):
        outcomes = [record["is_round"] for record in records if low <= record["flatness"] <= high]
        yield count_cases(f"Taken as round with no bound, of webs of {label}", outcomes)
    for name, label in (("diameter_mean", "mean diameter"), ("solidity", "solidity")):
        outcomes = [record[name] for record in records if name in record]
        yield count_cases(f"The interval covers the population's {label}", outcomes)


def score_verdicts(_: Path) -> Iterator[Row]:
    """Intervals and verdicts on fresh stacks from the simulator's whole range."""
    yield from score_fresh_stacks(islice(filter(None, map(render_fresh_stack, count())), FRESH_STACK_COUNT))


def list_real_verdicts(bench_directory: Path) -> Iterator[Row]:
    """The verdicts on the reference stacks and on public data."""
    data_directory = bench_directory.parent / "data"
    paths = [*sorted(bench_directory.glob("stacks/*.tif")), *(data_directory / name for name in PUBLIC_STACK_NAMES)]
    yield "Stack", "Verdict", "Reasons"
    for path in paths:
        quality = fc.measure(path).quality
        name = path.relative_to(data_directory) if path.is_relative_to(data_directory) else path.stem
        yield name, quality.verdict, ", ".join(reason.code for reason in quality.reasons)
