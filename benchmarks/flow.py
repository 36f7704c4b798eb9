"""Accuracy and time of the flow computation. Times are CPU seconds on one thread, and ratios are from one run."""

import resource
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from accuracy import Row
from flow_geometries import (
    ARRAY_PERMEABILITIES,
    create_channel,
    create_cylinder_array,
    create_random_web,
    create_tubes,
)

import napari_fibercloud as fc
from napari_fibercloud.core.jobs import run_job
from napari_fibercloud.filtration import solids
from napari_fibercloud.filtration.stokes import solve_stokes_flow

UM2_PER_M2 = 1e12
DEFAULT_TOLERANCE = 0.005
LATTICE_CHECK_STEP_COUNT, MAX_LATTICE_STEP_COUNT = 10, 1000
LATTICE_RELAXATION_TIME, LATTICE_ACCELERATION = 1.5, 1e-4
MAX_PEER_ERROR = 0.05


def _format_error(value: float, reference: float) -> str:
    return f"{100 * (value / reference - 1):+.1f} %"


def _solve_segmented(is_solid: np.ndarray) -> fc.FlowResult:
    return fc.flow(is_solid, segmented=True, pixel_size=1, z_step=1, device="cpu")


def score_references(_: Path) -> Iterator[Row]:
    """Errors of binary volumes against exact solutions."""
    yield "Volume", "Permeability", "Estimated error", "Bubble point"
    cases = []
    for solidity, relative_permeability in ARRAY_PERMEABILITIES.items():
        distance, radius = create_cylinder_array(solidity, 56, (56, 56, 5))
        name = f"Square array, solidity {solidity}, cell of 56 voxels"
        cases.append((name, distance < 0, relative_permeability * radius**2, 56 - 2 * radius))
    cases += [(f"Channel of {width} voxels", *create_channel(width, (8, 32, 5)), width) for width in (8, 20)]
    cases += [(f"Tube of {2 * r} voxels", *create_tubes([(19.5, 19.5, r)], (8, 40, 40)), 2 * r) for r in (8, 16)]
    for name, is_solid, permeability, gap in cases:
        result = _solve_segmented(is_solid)
        yield (
            name,
            _format_error(result["permeability_m2"] * UM2_PER_M2, permeability),
            f"{100 * result['discretization_error']:.1f} %",
            _format_error(result["bubble_point_diameter_um"], gap),
        )


def compare_voxel_sizes(_: Path) -> Iterator[Row]:
    """Random webs of 8 µm fibers at the default voxel, against one of half its size."""
    yield "Solidity", "Voxel (µm)", "Permeability", "Estimated error", "Bubble point", "Mean flow pore", "Over Davies"
    for solidity, shape in ((0.03, (80, 128, 128)), (0.1, (64, 112, 112)), (0.25, (48, 80, 80))):
        measurement = fc.measure(create_random_web(shape, 8, solidity), imaging="sectioned")
        default = fc.flow(measurement)
        fine = fc.flow(measurement, voxel=default["voxel_size_um"] / 2)
        keys = ("permeability_m2", "bubble_point_diameter_um", "mean_flow_pore_diameter_um")
        permeability, *pores = (_format_error(default[key], fine[key]) for key in keys)
        estimate, ratio = default["discretization_error"], fine["permeability_m2"] / fine["davies_permeability_m2"]
        yield str(solidity), f"{default['voxel_size_um']:.2f}", permeability, f"{100 * estimate:.1f} %", *pores, ratio


def score_simulated_images(_: Path) -> Iterator[Row]:
    """The permeability from a simulated stack, against that of its true fibers in the same slab."""
    from napari_fibercloud.filtration.sample_volumes import voxelize_box
    from napari_fibercloud.filtration.transport import solve_transport
    from napari_fibercloud.tracing.lines import resample_line

    yield "Imaging", "Seed", "Quality", "Permeability", "Bubble point"
    for imaging, seed in (("brightfield", 1), ("brightfield", 2), ("fluorescence", 3), ("reflected", 4)):
        stack, truth = fc.simulate(imaging=imaging, seed=seed, slices=32, height=256, width=320)
        result = fc.flow(stack)
        lines = {}
        for index in np.unique(truth.axes[:, 3]):
            samples = truth.axes[truth.axes[:, 3] == index][:, [0, 1, 2, 4, 4]].astype(float)
            for piece in np.split(samples, np.flatnonzero(np.hypot(*np.diff(samples[:, 1:3], axis=0).T) > 2) + 1):
                lines |= {len(lines) + 1: resample_line(piece, 2)} if len(piece) > 2 else {}
        fibers, field = fc.Fibers(lines, stack.geometry, stack.extent), result.field
        corners = field.origin + field.voxel_size_um * (np.outer([0, 1], field.is_solid.shape) - 0.5)
        job = voxelize_box(
            fibers, np.ones(len(lines)), corners / stack.geometry.scale, result.population, field.voxel_size_um
        )
        true = run_job(solve_transport(run_job(job), result.settings, "cpu", with_field=False))
        yield (
            imaging,
            seed,
            result["quality"],
            _format_error(result["permeability_m2"] * UM2_PER_M2, true.permeabilities_um2["z"]),
            _format_error(result["bubble_point_diameter_um"], true.wet_curve.diameter[0]),
        )


def _create_segmented_web(side: int) -> np.ndarray:
    fibers = create_random_web((side,) * 3, 8, 0.1)
    volume = solids.allocate_volume(fibers, np.outer([0, 1], fibers.extent) - 0.5, 1.0)
    list(solids.voxelize_fibers(volume, fibers, np.ones(len(fibers))))
    return volume.labels > 0


def _time_volume(side: int) -> tuple[int, float, float, float]:
    """Return the iteration count, the CPU seconds of the solver and of all of `flow`, and the peak memory in GB."""
    import torch

    from napari_fibercloud.filtration import transport

    torch.set_num_threads(1)
    _solve_segmented(_create_segmented_web(24))  # loads the libraries
    is_solid, solver_runs = _create_segmented_web(side), []

    def time_solver(*arguments: object) -> object:
        start = time.process_time()
        solution = yield from solve_stokes_flow(*arguments)
        solver_runs.append((solution.iteration_count, time.process_time() - start))
        return solution

    transport.solve_stokes_flow, start = time_solver, time.process_time()
    _solve_segmented(is_solid)
    return *solver_runs[0], time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def time_volumes(_: Path, sides: tuple[int, ...] = (128, 256)) -> Iterator[Row]:
    """Segmented random webs of 8-voxel fibers at a solidity of 0.1. All of `flow` includes the porometry."""
    yield "Voxels", "Iterations", "Permeability (CPU s)", "All of `flow` (CPU s)", "Peak memory (GB)"
    for side in sides:
        with ProcessPoolExecutor(1) as executor:
            iteration_count, *figures = executor.submit(_time_volume, side).result()
        yield f"{side}³", iteration_count, *(f"{figure:.1f}" for figure in figures)


def _iter_lattice_permeabilities(is_solid: np.ndarray) -> Iterator[float]:
    """Yield the permeability of the periodic `is_solid` every `LATTICE_CHECK_STEP_COUNT` steps of lettuce's D3Q19."""
    import lettuce
    import torch

    context, mask = lettuce.Context("cpu", torch.float32, use_native=False), torch.from_numpy(is_solid)
    tau, acceleration = LATTICE_RELAXATION_TIME, LATTICE_ACCELERATION

    class PorousFlow(lettuce.ExtFlow):
        post_boundaries = property(lambda _: [lettuce.BounceBackBoundary(mask)])

        def make_resolution(self, resolution: list[int], stencil: object = None) -> list[int]:
            return resolution

        def make_units(self, reynolds_number: float, mach_number: float, resolution: list[int]) -> object:
            return lettuce.UnitConversion(reynolds_number, mach_number)

        def initial_pu(self) -> tuple[torch.Tensor, torch.Tensor]:
            return torch.zeros(1, *mask.shape), torch.zeros(3, *mask.shape)

    flow = PorousFlow(context, list(mask.shape), 1, 0.1, lettuce.D3Q19())
    collision = lettuce.BGKCollision(tau, lettuce.Guo(flow, tau, [acceleration, 0, 0]))
    simulation = lettuce.Simulation(flow, collision, [])
    for _ in range(MAX_LATTICE_STEP_COUNT // LATTICE_CHECK_STEP_COUNT):
        simulation(LATTICE_CHECK_STEP_COUNT)
        yield float(((flow.u()[0] + acceleration / 2) * ~mask).mean()) * (tau - 0.5) / 3 / acceleration


def compare_lattice_boltzmann(_: Path) -> Iterator[Row]:
    """A 64³ array of cylinders at a solidity of 0.2, beside lettucecfd run until it is within 5 % of the reference."""
    import torch

    torch.set_num_threads(1)
    yield "Solver", "Error", "Steps", "CPU s"
    distance, radius = create_cylinder_array(0.2, 32, (64, 64, 64))
    reference = ARRAY_PERMEABILITIES[0.2] * radius**2
    run_job(solve_stokes_flow(distance[..., :2], DEFAULT_TOLERANCE))
    start = time.process_time()
    solution = run_job(solve_stokes_flow(np.where(distance < 0, -0.5, 0.5), DEFAULT_TOLERANCE))
    seconds = time.process_time() - start
    yield "fibercloud", _format_error(solution.permeability, reference), solution.iteration_count, f"{seconds:.2f}"
    start = time.process_time()
    step_count = 0
    for permeability in _iter_lattice_permeabilities(distance < 0):
        step_count += LATTICE_CHECK_STEP_COUNT
        if abs(permeability / reference - 1) < MAX_PEER_ERROR:
            break
    yield "lettucecfd", _format_error(permeability, reference), step_count, f"{time.process_time() - start:.2f}"
