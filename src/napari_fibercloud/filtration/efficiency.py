"""Mechanical capture of particles from air, by single-fiber theory on Kuwabara's flow field. Units are SI."""

import numpy as np

PARTICLE_DIAMETERS_UM = np.geomspace(0.01, 10, 121)
BOLTZMANN_CONSTANT_J_PER_K, TEMPERATURE_K = 1.380649e-23, 293.15
MEAN_FREE_PATH_M = 0.066e-6
MAX_FITTED_INTERCEPTION_RATIO = 0.4  # of the impaction factor's fit; beyond it, the factor is 2


def compute_single_fiber_efficiency(
    particle_diameter: np.ndarray,
    fiber_diameter: np.ndarray,
    solidity: float,
    face_velocity: float,
    viscosity: float,
    particle_density: float,
) -> np.ndarray:
    """Return the fraction of the particles in a fiber's projected area that it captures. The diameters broadcast."""
    kuwabara = -np.log(solidity) / 2 - 0.75 + solidity - solidity**2 / 4
    knudsen, ratio = 2 * MEAN_FREE_PATH_M / particle_diameter, particle_diameter / fiber_diameter
    slip_correction = 1 + knudsen * (1.257 + 0.4 * np.exp(-1.1 / knudsen))
    mobility = slip_correction / (3 * np.pi * viscosity * particle_diameter)
    peclet = face_velocity * fiber_diameter / (BOLTZMANN_CONSTANT_J_PER_K * TEMPERATURE_K * mobility)
    stokes = particle_density * np.pi / 6 * particle_diameter**3 * mobility * face_velocity / fiber_diameter

    diffusion = 2.9 / np.cbrt(kuwabara * peclet**2) + 0.624 / peclet
    radius = np.minimum(1 + ratio, solidity**-0.5)  # in fiber radii, within Kuwabara's cell
    stream_function = 2 * np.log(radius) - 1 + solidity + (1 - solidity / 2) / radius**2 - solidity * radius**2 / 2
    interception = radius * stream_function / (2 * kuwabara)
    coupling = 1.24 * ratio ** (2 / 3) / np.sqrt(kuwabara * peclet)
    fitted_factor = np.maximum((29.6 - 28 * solidity**0.62) * ratio**2 - 27.5 * ratio**2.8, 0)
    impaction = stokes * np.where(ratio < MAX_FITTED_INTERCEPTION_RATIO, fitted_factor, 2) / (2 * kuwabara**2)
    return np.minimum(diffusion + interception + coupling + impaction, 1 + ratio)
