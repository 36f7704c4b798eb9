"""Generates random webs from measured fibers, and solves them for a mean and an interval."""

import math
from dataclasses import replace

import numpy as np

from ..core.errors import FibercloudError
from ..core.fiber_population import FiberPopulation
from ..core.fibers import Fibers
from ..core.flow_result import Performance
from ..core.geometry import Geometry
from ..core.jobs import Job, scale_progress
from ..core.settings import FlowSettings
from .performance import compute_performance
from .porometry import WetCurve
from .sample_volumes import voxelize_box
from .transport import Transport, solve_transport

# A web's side is at least this many diameters, and this many screening lengths (square roots of the permeability).
SIDE_DIAMETERS, SIDE_SCREENING_LENGTHS = 20.0, 14.0
MAX_THICKNESS_SIDES = 2.0  # a thicker web is solved at this thickness, which its permeability does not depend on
CANDIDATE_LINE_COUNT = 256  # drawn at once
RESAMPLE_COUNT, INTERVAL_QUANTILES = 400, (0.025, 0.975)
MIN_CHI_SQUARE = 1e-4  # cuts the tail of Student's t for two webs, far beyond the interval, where it would overflow
FLOW_FRACTIONS = np.linspace(0, 1, 21)  # at which the wet curves are averaged
EXACT_KEYS = ("voxel_size_um", "discretization_error")


def generate_fibers(
    population: FiberPopulation, size_um: np.ndarray, rng: np.random.Generator
) -> tuple[Fibers, np.ndarray]:
    """Return straight fibers, in µm, that fill a box of `size_um` (3,) to the solidity, and their thickness ratios.

    Each copies the cross-section and the direction of a fiber of `population`. They are placed independently, so their
    total volume exceeds the solidity by as much as they overlap.
    """
    remaining_volume, radius = -math.log1p(-population.solidity) * size_um.prod(), np.linalg.norm(size_um) / 2
    lines: list[np.ndarray] = []
    ratios: list[float] = []
    while True:
        rows = rng.choice(
            len(population.length_um), CANDIDATE_LINE_COUNT, p=population.length_um / population.length_um.sum()
        )
        azimuth, tilt = np.radians([population.in_plane_deg[rows], population.out_of_plane_deg[rows]])
        tilt *= rng.choice([-1, 1], len(rows))
        directions = np.column_stack([np.sin(tilt), np.cos(tilt) * np.sin(azimuth), np.cos(tilt) * np.cos(azimuth)])
        # Uniform in the disk across each direction, so that every direction has the same expected length in the box.
        offsets = np.cross(directions, rng.normal(size=directions.shape))
        offsets *= (radius * np.sqrt(rng.random(len(rows))) / np.linalg.norm(offsets, axis=1))[:, None]
        for row, direction, position in zip(rows, directions, offsets + size_um / 2, strict=True):
            diameter = population.diameter_um[row]
            start, end = _intersect_box(position, direction, np.zeros(3), size_um)
            volume = max(end - start, 0) * population.section_area_um2[row]
            if lines and volume > 2 * remaining_volume:
                fibers = Fibers(dict(enumerate(lines, 1)), Geometry(1.0, (1.0, 1.0)))
                return fibers, np.array(ratios)
            remaining_volume -= volume
            start, end = _intersect_box(position, direction, np.full(3, -diameter), size_um + diameter)
            if end > start:
                positions = position + np.linspace(start, end, 2 + int((end - start) / diameter))[:, None] * direction
                lines.append(np.column_stack([positions, np.broadcast_to([diameter / 2, 1], (len(positions), 2))]))
                ratios.append(population.thickness_um[row] / diameter)


def _intersect_box(
    position: np.ndarray, direction: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[float, float]:
    """Return the distances along a line at which it enters and leaves a box. If it misses, they are out of order."""
    with np.errstate(divide="ignore"):
        crossings = (np.array([low, high]) - position) / direction
    return float(crossings.min(axis=0).max()), float(crossings.max(axis=0).min())


def _compute_web_thickness(
    population: FiberPopulation, settings: FlowSettings, density: float | None, default_um: float
) -> float:
    if settings.basis_weight and density:
        return settings.basis_weight / (density * population.solidity)  # g/m² over g/cm³ is µm
    return settings.thickness or default_um


def _combine_transports(
    transports: list[Transport], weights: np.ndarray, length_scale: float, open_fraction: float
) -> Transport:
    """Return the weighted geometric mean of `transports`, with pores that are `length_scale` times as wide."""

    def compute_mean(values: list[float] | np.ndarray) -> np.ndarray:
        return np.exp(weights @ np.log(np.maximum(values, np.finfo(float).tiny)))

    permeabilities = {
        axis: float(compute_mean([transport.permeabilities_um2[axis] for transport in transports]))
        * length_scale**2
        * open_fraction
        for axis in transports[0].permeabilities_um2
    }
    curves = [transport.wet_curve for transport in transports if transport.wet_curve]
    diameters = compute_mean(np.array([curve.find_diameter(FLOW_FRACTIONS) for curve in curves])) * length_scale
    error = float(np.mean([transport.discretization_error for transport in transports]))
    return Transport(permeabilities, transports[0].voxel_size_um, error, WetCurve(diameters, FLOW_FRACTIONS))


def solve_generated_webs(
    population: FiberPopulation, settings: FlowSettings, density: float | None, slab_thickness_um: float, device: str
) -> Job[tuple[Performance, np.ndarray]]:
    """Return the mean performance of `settings.webs` generated webs, and the size (3,) in µm of each.

    The intervals cover the scatter between those webs and the sampling of the measured fibers. The latter scales the
    solved values as it scales the Davies estimate.
    """
    scaled, rng = population.scale_diameters(settings.diameter_scale), np.random.default_rng(settings.seed)
    thickness_um = _compute_web_thickness(scaled, settings, density, slab_thickness_um)
    if thickness_um < scaled.mean_diameter_um:
        raise FibercloudError(
            f"The web would be {thickness_um:.3g} µm thick, less than one fiber of {scaled.mean_diameter_um:.3g} µm; "
            "the thickness is in µm, and the basis weight in g/m²."
        )
    side_um = max(
        SIDE_DIAMETERS * scaled.mean_diameter_um, SIDE_SCREENING_LENGTHS * scaled.davies_permeability_um2**0.5
    )
    size_um, transports = np.array([min(thickness_um, MAX_THICKNESS_SIDES * side_um), side_um, side_um]), []
    voxel_um = settings.voxel and settings.voxel * settings.diameter_scale
    for web_index in range(settings.webs):
        start, total = 100 * web_index, 100 * settings.webs
        job = voxelize_box(*generate_fibers(scaled, size_um, rng), np.array([np.zeros(3), size_um]), scaled, voxel_um)
        volume = yield from scale_progress(job, start, start + 10, total)
        transport_job = solve_transport(volume, settings, device, with_field=False)
        transports.append((yield from scale_progress(transport_job, start + 10, start + 100, total)))
        if transports[-1].wet_curve is None:
            raise FibercloudError(f"A generated web with a solidity of {scaled.solidity:.2g} has no path through it.")

    def evaluate_sample(fibers: FiberPopulation, weights: np.ndarray) -> Performance:
        length_scale = math.sqrt(fibers.davies_permeability_um2 / scaled.davies_permeability_um2)
        transport = _combine_transports(transports, weights, length_scale, fibers.open_fraction)
        return compute_performance(
            transport, fibers, _compute_web_thickness(fibers, settings, density, slab_thickness_um), settings
        )

    count = settings.webs
    resamples: list[dict[str, float]] = []
    while len(resamples) < RESAMPLE_COUNT:
        # With these weights, a mean deviates by its standard error times Student's t.
        noise = rng.normal(size=count) / math.sqrt(count * max(rng.chisquare(count - 1), MIN_CHI_SQUARE))
        fibers = replace(scaled, length_um=scaled.length_um * rng.poisson(1, len(scaled.length_um)))
        if 0 < fibers.solidity < 1:
            resamples.append(evaluate_sample(fibers, 1 / count + noise - noise.mean()).values)
    result = evaluate_sample(scaled, np.full(count, 1 / count))
    for key in result.values.keys() - EXACT_KEYS:
        low, high = np.quantile([values[key] for values in resamples if key in values], INTERVAL_QUANTILES)
        if high > low:
            result.intervals[key] = (float(low), float(high))
    if size_um[0] < thickness_um:  # more layers can only narrow the widest path
        result.upper_bounds.append("bubble_point_diameter_um")
        result.lower_bounds.append("bubble_point_pressure_pa")
    return result, size_um
