"""The volumes that are solved: the observed slab of a measurement, or a segmented volume."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..core.errors import FibercloudError
from ..core.fiber_population import FiberPopulation
from ..core.fibers import RADIUS_COLUMN, Fibers
from ..core.field_box import compute_field_box
from ..core.jobs import Job, Progress
from ..core.measurement import Measurement
from ..core.stack import Stack
from ..measurement.cross_sections.shapes import describe_fiber_sections
from ..measurement.field import Field
from ..measurement.segments import Segments, compute_weighted_quantiles
from ..tracing.bonds import is_inside_bond
from . import solids
from .distance_fields import convert_mask_to_distance, extend_distance, measure_solid, resample_volume
from .observed_box import find_observed_box

# The documented limits. The solver takes about 110 bytes per voxel, and a dense transform along the flow.
MAX_VOXEL_COUNT, MAX_SIDE_VOXELS = 400**3, 4096
# The default voxel resolves the mean fiber, the thinnest tenth of the length, and the pores.
VOXELS_PER_MEAN_THICKNESS, VOXELS_PER_SMALL_THICKNESS, VOXELS_PER_HYDRAULIC_DIAMETER = 4.0, 2.5, 12.0
SMALL_THICKNESS_QUANTILE = 0.1
DEFAULT_VOXEL_COUNT, MAX_COARSENING_FACTOR = 256**3, 1.6  # a larger volume gets wider voxels, up to this factor
MAX_TRACED_SOLIDITY = 0.7
MAX_CUBIC_VOXEL_DEVIATION = 0.005  # relative difference between the spacings of a segmented volume
BOND_GRID_SIZE = 256


class SampleVolume(NamedTuple):
    """A signed distance field (z, y, x) in voxels, and the fibers that it holds."""

    distance: np.ndarray
    voxel_size_um: float
    origin: np.ndarray  # z, y, x of the first voxel's center, in µm
    population: FiberPopulation
    is_binary: bool = False  # whether the surface follows the voxel faces


def validate_grid_shape(shape: Sequence[int], remedy: str) -> None:
    """Raise `FibercloudError`, ending in `remedy`, if a grid of `shape` exceeds the limits."""
    if math.prod(shape) > MAX_VOXEL_COUNT or max(shape) > MAX_SIDE_VOXELS:
        raise FibercloudError(
            f"The flow would be solved on {' x '.join(map(str, shape))} voxels, and the limit is {MAX_VOXEL_COUNT:,} "
            f"voxels with at most {MAX_SIDE_VOXELS} a side; {remedy}."
        )


def choose_voxel_size(population: FiberPopulation, size_um: np.ndarray, requested_um: float | None) -> float:
    """Return the voxel size in µm for a box of `size_um` (3,), adjusted so that its thickness is a whole number."""
    length, thickness, solidity = population.length_um, population.thickness_um, population.solidity
    if solidity > MAX_TRACED_SOLIDITY:
        raise FibercloudError(f"The fibers have a solidity of {solidity:.2g}, which no web has; check the z step.")
    mean_thickness = float(np.average(thickness, weights=length))
    if requested_um and requested_um > mean_thickness / 2:
        raise FibercloudError(
            f"voxel={requested_um:g} µm is too coarse for {mean_thickness:.3g} µm fibers: expected at most half that."
        )
    surface_density = np.pi / 2 * length @ (population.diameter_um + thickness) / population.volume_um3
    resolving_um = min(
        mean_thickness / VOXELS_PER_MEAN_THICKNESS,
        compute_weighted_quantiles(thickness, length, [SMALL_THICKNESS_QUANTILE])[0] / VOXELS_PER_SMALL_THICKNESS,
        4 * (1 - solidity) / surface_density / VOXELS_PER_HYDRAULIC_DIAMETER,
    )
    default_um = np.clip(
        np.cbrt(size_um.prod() / DEFAULT_VOXEL_COUNT), resolving_um, resolving_um * MAX_COARSENING_FACTOR
    )
    voxel_size_um = float(size_um[0] / max(round(size_um[0] / (requested_um or default_um)), 1))
    validate_grid_shape([round(side / voxel_size_um) for side in size_um], "choose a region or a larger voxel")
    return voxel_size_um


def voxelize_box(
    fibers: Fibers, thickness_ratios: np.ndarray, box: np.ndarray, population: FiberPopulation, voxel_um: float | None
) -> Job[SampleVolume]:
    """Voxelize the calibrated `fibers` within `box` (2, 3), in indices, all of which was observed."""
    voxel_size_um = choose_voxel_size(population, np.ptp(box * fibers.geometry.scale, axis=0), voxel_um)
    volume = solids.allocate_volume(replace(fibers, valid_area=None), box, voxel_size_um)
    for done_count, _ in enumerate(solids.voxelize_fibers(volume, fibers, thickness_ratios)):
        yield Progress(done_count, len(fibers) + len(fibers.bonds))
    if volume.distance.min() >= 0:
        raise FibercloudError("No fiber passes through the sample, so its permeability is unbounded.")
    return SampleVolume(extend_distance(volume.distance.astype(np.float32)), voxel_size_um, volume.origin, population)


def voxelize_slab(measurement: Measurement, voxel_um: float | None) -> Job[tuple[SampleVolume, float]]:
    """Voxelize the largest fully observed box in the slab. Also return its fraction of the slab's observed volume."""
    fibers, table, scale = measurement.fibers, measurement.table, measurement.fibers.geometry.scale
    field_box = compute_field_box(fibers.extent, measurement.settings.region)
    assert field_box is not None
    z_range = (measurement.values["slab"][0] / scale[0], measurement.values["slab"][1] / scale[0])
    box, solved_fraction = find_observed_box(Field.from_box(field_box, scale, fibers.valid_area), z_range)

    sections = describe_fiber_sections(fibers, measurement.settings)
    segments = Segments.from_fibers(fibers, sections)
    positions = segments.midpoint / scale
    is_counted = ((positions >= box[0]) & (positions <= box[1])).all(axis=1)
    is_counted &= ~is_inside_bond(fibers.bonds, positions[:, 1:])
    if not is_counted.any():
        raise FibercloudError("The fully observed part of the slab holds no fibers.")
    length = segments.accumulate_by_fiber(segments.length * is_counted)
    rows, columns = (np.linspace(low, high, 2 * BOND_GRID_SIZE + 1)[1::2] for low, high in box[:, 1:].T)
    bond_fraction = is_inside_bond(fibers.bonds, np.dstack(np.meshgrid(rows, columns)).reshape(-1, 2)).mean()
    volume_um3, is_present = float(np.ptp(box * scale, axis=0).prod()), length > 0
    population = FiberPopulation(
        length[is_present],
        table["diameter_um"][is_present],
        (table["diameter_um"] * sections.thickness_ratio)[is_present],
        table["in_plane_deg"][is_present],
        table["out_of_plane_deg"][is_present],
        float(volume_um3 * (1 - bond_fraction)),
        float(volume_um3 * bond_fraction),
    )
    lines = {fiber_id: line.copy() for fiber_id, line in fibers.lines.items()}
    for line, factor in zip(lines.values(), sections.diameter_factor, strict=True):
        line[:, RADIUS_COLUMN] *= factor
    volume = yield from voxelize_box(replace(fibers, lines=lines), sections.thickness_ratio, box, population, voxel_um)
    return volume, solved_fraction


def load_segmented_volume(stack: Stack, voxel_um: float | None) -> Job[SampleVolume]:
    """Read the calibrated `stack`, in which nonzero is solid, onto cubic voxels: by default, of its finest spacing."""
    spacing = stack.geometry.scale
    voxel_size_um = voxel_um or float(spacing.min())
    is_cubic = np.allclose(spacing, voxel_size_um, rtol=MAX_CUBIC_VOXEL_DEVIATION, atol=0)
    shape = stack.extent if is_cubic else tuple(max(round(side), 1) for side in spacing * stack.extent / voxel_size_um)
    validate_grid_shape(stack.extent, "crop or bin the volume")
    validate_grid_shape(shape, "crop the volume, or choose a larger voxel")
    is_solid = np.empty(stack.extent, bool)
    for slice_index in range(len(is_solid)):
        pixels = stack.read_nearest_slice(slice_index)
        if np.isnan(pixels).any():
            raise FibercloudError(f"Slice {slice_index} of {stack.name} holds NaN, which is neither solid nor fluid.")
        is_solid[slice_index] = pixels[..., :3].any(axis=-1) if stack.color else pixels != 0
        yield Progress(slice_index, len(is_solid))
    if not is_cubic:
        is_solid = resample_volume(is_solid, shape) >= 0.5
    if not is_solid.any():
        raise FibercloudError(f"{stack.name} holds no solid (nonzero) voxels, so its permeability is unbounded.")
    distance = np.full(shape, -1, np.float32) if is_solid.all() else convert_mask_to_distance(is_solid)

    # One equivalent fiber, with the solid's volume and surface.
    (solidity, surface_density), volume_um3 = measure_solid(distance), is_solid.size * voxel_size_um**3
    diameter = np.array([4 * solidity / (surface_density or 1) * voxel_size_um])
    length = solidity * volume_um3 / (np.pi / 4 * diameter**2)
    population = FiberPopulation(length, diameter, diameter, np.zeros(1), np.zeros(1), volume_um3)
    return SampleVolume(distance, voxel_size_um, (voxel_size_um - spacing) / 2, population, is_binary=True)
