"""The scenes of `fibercloud simulate`: one instrument and one material for each kind of imaging."""

import math
from dataclasses import replace

from .geometry import WebParameters
from .microscope import ElectronOptics, Material, Optics, SectioningOptics
from .rendering import Scene

MIN_RAY_DIAMETER = 14  # wavelengths; below it, diffraction dominates a fiber's image
MIN_WAVE_SIGMA = 0.22  # pixels; below it, wave optics needs a grid many times finer than the pixels
ELECTRON_DEPTH = 30  # of the web in an electron image, in fiber diameters


def create_preset_scene(imaging: str, web: WebParameters, pixel_size: float, z_step: float, aperture: float) -> Scene:
    """Return the scene of `web` under `imaging`; `pixel_size` and `z_step` are in µm."""
    optics = Optics("brightfield", pixel_size, z_step, aperture, False, condenser_ratio=1.2, direction_count=128)
    diameter_px, is_resolved = sum(web.diameter_range) / 2, optics.diffraction_sigma > MIN_WAVE_SIGMA
    match imaging:
        case "oil":
            optics = replace(optics, uses_wave_optics=is_resolved, condenser_ratio=0.7)
            return Scene(web, optics, Material(index_contrast=0.03))
        case "reflected":
            return Scene(web, replace(optics, imaging="reflected"), Material(texture_amplitude=0.12))
        case "fluorescence":
            optics = replace(optics, imaging="fluorescence", uses_wave_optics=is_resolved)
            return Scene(web, optics, Material(index_contrast=0.05))
        case "confocal":  # the Gaussian widths of a confocal point spread function with a closed pinhole
            lateral_sigma = optics.diffraction_sigma / math.sqrt(2)
            axial_sigma = 0.27 * optics.wavelength / (1 - math.sqrt(1 - aperture**2)) / pixel_size
            return Scene(web, SectioningOptics(optics.step_px, lateral_sigma, axial_sigma, haze=0.05), Material())
        case "ct":
            scanner = SectioningOptics(optics.step_px, 0.7, math.hypot(0.7, 0.29 * optics.step_px), background=0.3)
            return Scene(web, scanner, Material(texture_amplitude=0.02, attenuation=0))
        case "sem":
            return Scene(
                web, ElectronOptics(ELECTRON_DEPTH * diameter_px), Material(0, lambertian_fraction=0.2, attenuation=1)
            )
    if is_resolved and diameter_px * pixel_size < MIN_RAY_DIAMETER * optics.wavelength:
        optics = replace(optics, uses_wave_optics=True, condenser_ratio=0.8)
    return Scene(web, optics, Material())
