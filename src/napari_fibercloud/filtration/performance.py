"""Derives the reported quantities from a solved geometry, its fibers and the fluid."""

import numpy as np

from ..core.diagnostics import Diagnostic, DiagnosticCode, create_diagnostic
from ..core.fiber_population import FiberPopulation
from ..core.flow_result import FLOW_QUANTITIES, NOT_REQUESTED_REASON, Performance
from ..core.settings import FLUID_PROPERTIES, FlowSettings
from .efficiency import PARTICLE_DIAMETERS_UM, compute_single_fiber_efficiency
from .transport import Transport

M_PER_UM = 1e-6
REFERENCE_PARTICLE_DIAMETER_UM = 0.3
DIAMETER_CLASS_WIDTH = 0.05  # in the natural logarithm
MAX_KUWABARA_SOLIDITY = 0.6
MAX_SLIP_DIAMETER_UM = 2.0  # air slips on thinner fibers
MAX_REYNOLDS_NUMBER = 1.0  # on the fiber diameter; above it, inertia adds to the pressure drop
MAX_DISCRETIZATION_ERROR = 0.1
PERMEABILITY_KEYS = {"z": "permeability_m2", "y": "permeability_y_m2", "x": "permeability_x_m2"}


def _compute_capture_exponent(
    particle_diameters_um: np.ndarray, population: FiberPopulation, thickness_um: float, settings: FlowSettings
) -> np.ndarray:
    """Return the negative logarithm of the penetration of each of `particle_diameters_um`."""
    classes = (np.log(population.diameter_um / population.diameter_um.min()) / DIAMETER_CLASS_WIDTH).astype(int)
    lengths, projected_areas = (
        np.bincount(classes, weights)
        for weights in (population.length_um, population.length_um * population.diameter_um)
    )
    projected_areas, lengths = projected_areas[lengths > 0], lengths[lengths > 0]
    single_fiber_efficiency = compute_single_fiber_efficiency(
        particle_diameters_um[:, None] * M_PER_UM,
        projected_areas / lengths * M_PER_UM,
        population.solidity,
        settings.face_velocity_m_per_s / population.open_fraction,
        settings.viscosity_pa_s,
        settings.particle_density * 1e3,
    )
    return single_fiber_efficiency @ projected_areas / population.volume_um3 * thickness_um / (1 - population.solidity)


def _add_efficiency(result: Performance, population: FiberPopulation, settings: FlowSettings) -> None:
    diameters_um = np.append(PARTICLE_DIAMETERS_UM, REFERENCE_PARTICLE_DIAMETER_UM)
    exponents = _compute_capture_exponent(diameters_um, population, result.values["sample_thickness_um"], settings)
    efficiency = -np.expm1(-exponents)
    result.efficiency = np.array([diameters_um, efficiency])[:, :-1]
    result.values |= {
        "efficiency_300nm": efficiency[-1],
        "most_penetrating_size_um": diameters_um[exponents.argmin()],
        "minimum_efficiency": efficiency.min(),
        "quality_factor_per_pa": exponents[-1] / result.values["pressure_drop_pa"],
    }


def compute_performance(
    transport: Transport, population: FiberPopulation, thickness_um: float, settings: FlowSettings
) -> Performance:
    """Return the quantities of a sample that is `thickness_um` thick."""
    result = Performance()
    result.values = {PERMEABILITY_KEYS[axis]: k * M_PER_UM**2 for axis, k in transport.permeabilities_um2.items()}
    result.unknown = {key: NOT_REQUESTED_REASON for key in PERMEABILITY_KEYS.values() if key not in result.values}
    conductance_m = result.values["permeability_m2"] / (thickness_um * M_PER_UM)
    result.values |= {
        "davies_permeability_m2": population.davies_permeability_um2 * population.open_fraction * M_PER_UM**2,
        "air_permeability_mm_per_s": 1e3 * conductance_m * settings.test_pressure / FLUID_PROPERTIES["air"][0],
        "sample_thickness_um": thickness_um,
        "sample_solidity": population.solidity,
        "sample_diameter_um": population.mean_diameter_um,
        "voxel_size_um": transport.voxel_size_um,
    }
    reason = "there is no path through the sample"
    if (curve := transport.wet_curve) is not None:
        result.through_pores = np.array(curve)
        result.values |= {
            "discretization_error": transport.discretization_error,
            "pressure_drop_pa": settings.viscosity_pa_s * settings.face_velocity_m_per_s / conductance_m,
            "bubble_point_diameter_um": curve.diameter[0],
            "bubble_point_pressure_pa": 4 * settings.surface_tension * 1e-3 / (curve.diameter[0] * M_PER_UM),
            "mean_flow_pore_diameter_um": float(curve.find_diameter(0.5)),
        }
        if settings.fluid != "air":
            reason = "single-fiber theory applies to a gas"
        elif population.solidity > MAX_KUWABARA_SOLIDITY:
            reason = f"single-fiber theory applies to a solidity of at most {MAX_KUWABARA_SOLIDITY}"
        else:
            _add_efficiency(result, population, settings)
    missing_keys = [key for key in FLOW_QUANTITIES if key not in result.values]
    missing_keys += ["efficiency"] * (result.efficiency is None) + ["through_pores"] * (curve is None)
    result.unknown = dict.fromkeys(missing_keys, reason) | result.unknown
    return result


def diagnose_performance(result: Performance, sample_name: str, settings: FlowSettings) -> list[Diagnostic]:
    """Return where `result` leaves the range of Stokes flow, or of its grid, and mark the bounds that follow."""
    values = result.values
    if not values["permeability_m2"]:
        return [create_diagnostic(DiagnosticCode.NO_THROUGH_PATH, sample=sample_name)]
    diagnostics, diameter_um = [], values["sample_diameter_um"]
    if (error := values["discretization_error"]) > MAX_DISCRETIZATION_ERROR:
        diagnostics.append(create_diagnostic(DiagnosticCode.FLOW_GRID_COARSE, sample=sample_name, error=error))
    if diameter_um < MAX_SLIP_DIAMETER_UM:
        diagnostics.append(
            create_diagnostic(DiagnosticCode.SLIP_NEGLECTED, sample=sample_name, diameter_um=diameter_um)
        )
        result.lower_bounds += ["air_permeability_mm_per_s", "quality_factor_per_pa"]
        result.upper_bounds += ["pressure_drop_pa"] * (settings.fluid == "air")
    (air_viscosity, air_density), fluid_density = FLUID_PROPERTIES["air"], FLUID_PROPERTIES[settings.fluid][1]
    for key, bounds, velocity_per_diffusivity in (
        (
            "pressure_drop_pa",
            result.lower_bounds,
            settings.face_velocity_m_per_s * fluid_density / settings.viscosity_pa_s,
        ),
        (
            "air_permeability_mm_per_s",
            result.upper_bounds,
            values["air_permeability_mm_per_s"] / 1e3 * air_density / air_viscosity,
        ),
    ):
        if (reynolds_number := velocity_per_diffusivity * diameter_um * M_PER_UM) > MAX_REYNOLDS_NUMBER:
            bounds.append(key)
            fields = {"sample": sample_name, "quantity": FLOW_QUANTITIES[key].title.lower()}
            diagnostics.append(
                create_diagnostic(DiagnosticCode.INERTIA_NEGLECTED, reynolds_number=reynolds_number, **fields)
            )
    return diagnostics
