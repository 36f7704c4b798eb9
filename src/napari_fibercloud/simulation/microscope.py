"""The parameters of the instrument and of the material that a simulated web is imaged with."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.ndimage import gaussian_filter

Imaging = Literal["brightfield", "reflected", "fluorescence"]
TEXTURE_SIZE = 128


@dataclass(frozen=True)
class Optics:
    """A widefield microscope. Lengths are in µm; the objective is on the side of slice 0."""

    imaging: Imaging
    pixel_size: float
    z_step: float
    aperture: float
    uses_wave_optics: bool  # for fine or low-contrast fibers; ray optics otherwise
    condenser_ratio: float = 0.9  # the condenser's aperture over the objective's
    medium_index: float = 1.0
    wavelength: float = 0.55
    spherical_aberration: float = 0.0  # waves at the rim of the pupil
    stray_light: float = 0.05  # intensity from outside the condenser's cone, or from the background
    lamp_angle: float = 0.0  # of reflected light, radians from the optical axis
    condenser_offset: float = 0.0  # in wave optics, as a fraction of the aperture
    direction_count: int = 64  # directions through the aperture, or twice the number of source points

    @property
    def step_px(self) -> float:
        """The z step in pixels."""
        return self.z_step / self.pixel_size

    @property
    def half_angle_sine(self) -> float:
        """The sine of the objective's half-angle in the medium."""
        return self.aperture / self.medium_index

    @property
    def diffraction_sigma(self) -> float:
        """The Gaussian sigma, in pixels, that best fits the Airy disc."""
        return 0.21 * self.wavelength / self.aperture / self.pixel_size


@dataclass(frozen=True)
class SectioningOptics:
    """A confocal or light-sheet microscope, or a micro-CT scanner. Lengths are in pixels."""

    step_px: float
    lateral_sigma: float  # of the Gaussian point spread function
    axial_sigma: float
    haze: float = 0.0  # weight of a second, 4 times wider point spread function
    phase_contrast: float = 0.0  # gain of the edge enhancement in propagation-based CT
    background: float = 0.0  # relative to solid material
    ring_amplitude: float = 0.0  # of CT ring artifacts, relative to solid material


@dataclass(frozen=True)
class ElectronOptics:
    """A scanning electron microscope with a secondary-electron detector. Lengths are in pixels."""

    step_px: float  # the depth of the imaged web
    probe_sigma: float = 0.7
    defocus_sigma: float = 1.0  # additional blur at the depth `step_px`
    edge_gain: float = 0.5  # additional emission at the outline, relative to that at the axis
    escape_depth: float = 2.0  # width of the bright rim
    detector_asymmetry: float = 0.1
    occlusion: float = 0.3  # darkening beside shallower fibers
    background: float = 0.08


@dataclass(frozen=True)
class Material:
    """The material of the fibers."""

    index_contrast: float = 0.5  # refractive index minus the medium's
    absorbance: float = 0.05  # optical depth across one diameter
    lumen_ratio: float = 0.0  # inner over outer diameter of hollow fibers
    texture_amplitude: float = 0.05
    texture_scale: tuple[float, float] = (2.0, 2.0)  # pixels along and across the fiber
    albedo: float = 1.0  # diffuse reflectance
    specular_gain: float = 0.3
    specular_exponent: float = 12.0
    bump_amplitude: float = 0.0  # perturbation of the surface normal in specular reflection, radians
    lambertian_fraction: float = 0.6  # how much diffuse brightness depends on the surface normal
    limb_exponent: float = 0.0  # darkening of a rough, glossy fiber toward its outline
    opacity: float = 1.0  # in reflected light
    attenuation: float = 0.5  # optical depth of reflected or exciting light through the stack
    staining_variation: float = 0.0  # standard deviation of log emission along a fiber, in sectioned volumes


def create_texture_table(rng: np.random.Generator) -> np.ndarray:
    """Return periodic noise of unit variance, the lookup table of surface textures."""
    noise = gaussian_filter(rng.normal(size=(TEXTURE_SIZE, TEXTURE_SIZE)), 0.8, mode="wrap")
    if rng.random() < 0.3:  # sparse delustrant particles instead of uniform roughness
        noise = noise**3
    return (noise / noise.std()).astype(np.float32)


def sample_disc_points(count: int, rng: np.random.Generator) -> np.ndarray:
    """Return points spread evenly over the unit disc, in opposite pairs so that defocus causes no shift."""
    pair_count = count // 2
    angle = np.arange(pair_count) * math.pi * (3 - math.sqrt(5)) / 2 + rng.uniform(0, math.tau)
    radius = np.sqrt((np.arange(pair_count) + 0.5) / pair_count)
    points = radius[:, None] * np.stack([np.sin(angle), np.cos(angle)], axis=1)
    return np.concatenate([points, -points])
