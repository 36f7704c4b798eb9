"""The distribution of fibers and microscopes on which the cross-section network is trained."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .emission import EmissionOptics, render_emission_section
from .grid import SectionGeometry
from .rays import RayOptics, render_ray_section
from .waves import WaveOptics, render_wave_section


class SectionKind(NamedTuple):
    """A combination of imaging mode and renderer."""

    probability: float
    radius_range_px: tuple[float, float]
    ribbon_probability: float


SECTION_KINDS = {
    "series": SectionKind(0.35, (0.5, 32), 0.0),
    "multislice": SectionKind(0.09, (1.5, 30), 0.55),
    "transmitted rays": SectionKind(0.23, (2.5, 34), 0.35),
    "reflected": SectionKind(0.12, (1.5, 34), 0.35),
    "fluorescent rays": SectionKind(0.05, (1.5, 30), 0.35),
    "fluorescent": SectionKind(0.08, (0.4, 26), 0.35),
    "sectioned": SectionKind(0.06, (0.4, 26), 0.35),
    "electron": SectionKind(0.02, (0.8, 34), 0.1),
}


class TrainingSection(NamedTuple):
    """A rendered section and its truth, in pixels. For a set of sections, each field has a leading axis."""

    image: np.ndarray  # float16, shape (2, rows, columns): emission and transmittance
    kind_index: int  # into `SECTION_KINDS`
    half_width: float
    thickness_ratio: float  # over the width; exactly 1 for a round fiber
    z_step: float  # projected on the plane normal to the fiber
    blur_sigma: float
    defocus_rate: float
    background: float  # the intensity behind the fiber


class _SectionSampler:
    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.medium_index = rng.uniform(1.33, 1.52) if self.draw_bool(0.45) else 1.0

    def draw_bool(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def draw_log_uniform(self, low: float, high: float) -> float:
        return math.exp(self.rng.uniform(math.log(low), math.log(high)))

    def draw_optional(self, probability: float, low: float, high: float) -> float:
        return self.draw_log_uniform(low, high) if self.draw_bool(probability) else 0.0

    def draw_signed(self, probability: float, low: float, high: float) -> float:
        return self.draw_optional(probability, low, high) * (1 if self.draw_bool(0.5) else -1)

    def draw_geometry(self, kind: SectionKind) -> SectionGeometry:
        low, high = kind.radius_range_px
        half_width = self.draw_log_uniform(low + 1.5, high + 1.5) - 1.5
        thickness_ratio, shear = 1.0, 0.0
        if self.draw_bool(kind.ribbon_probability):
            flatness = self.draw_log_uniform(0.15, 0.7)
            roll = self.rng.normal(0, 0.15) if self.draw_bool(0.75) else self.rng.uniform(-1.5, 1.5)
            squared_width = math.cos(roll) ** 2 + (flatness * math.sin(roll)) ** 2
            thickness_ratio = flatness / squared_width
            shear = (1 - flatness**2) * math.sin(roll) * math.cos(roll) / squared_width
        blur_sigma = self.draw_log_uniform(0.22, 1.2) if self.draw_bool(0.8) else self.draw_log_uniform(0.13, 3)
        aperture = self.rng.uniform(0.2, 0.78) if self.draw_bool(0.85) else self.draw_log_uniform(0.08, 0.9)
        aperture_sine = aperture / (self.medium_index if self.draw_bool(0.85) else 1)
        defocus_rate = min(math.hypot(blur_sigma, 0.45) * self.draw_log_uniform(0.8, 8), self.rng.uniform(7, 11))
        z_step = defocus_rate / math.tan(math.asin(aperture_sine))
        return SectionGeometry(half_width, half_width * thickness_ratio, shear, z_step, blur_sigma, aperture_sine)

    def draw_relative_index(self) -> float:
        if self.medium_index == 1:
            return self.rng.uniform(1.42, 1.65) if self.draw_bool(0.85) else self.rng.uniform(1.1, 1.8)
        if self.draw_bool(0.35):
            return self.rng.uniform(1.08, 1.22)  # in water
        return 1 + self.draw_log_uniform(0.006, 0.12) * (1 if self.draw_bool(0.8) else -0.7)

    def draw_absorbance(self) -> float:
        return self.draw_log_uniform(0.3, 6) if self.draw_bool(0.17) else self.draw_optional(0.7, 0.01, 0.4)

    def draw_wave_optics(self, geometry: SectionGeometry, *, is_multislice: bool) -> WaveOptics:
        extinction = self.draw_absorbance() / (4 * geometry.wavenumber * geometry.half_thickness)
        return WaveOptics(
            complex(self.draw_relative_index(), min(extinction, 0.5)),
            condenser_ratio=min(self.rng.uniform(0.5, 1.08) if self.draw_bool(0.85) else self.rng.uniform(0.2, 0.5), 1),
            condenser_offset=self.draw_signed(0.15, 0.02, 0.3),
            bandwidth=self.rng.uniform(0, 0.4),
            spherical_aberration=self.draw_signed(0.25, 0.08, 0.8),
            coma=self.draw_signed(0.1, 0.05, 0.4),
            is_unpolarized=self.draw_bool(0.35),
            is_multislice=is_multislice,
        )

    def draw_ray_optics(self, kind_name: str) -> RayOptics:
        optics = RayOptics(
            self.draw_relative_index(),
            self.draw_absorbance(),
            has_fresnel_loss=self.draw_bool(0.7),
            tilt=self.draw_optional(0.6, 0.05, 0.6),
            roughness=self.draw_optional(0.5, 0.01, 0.15),
        )
        if kind_name == "transmitted rays":
            condenser_ratio, softness = self.draw_log_uniform(0.65, 2), self.draw_log_uniform(0.03, 0.6)
            return replace(optics, condenser_ratio=condenser_ratio, condenser_softness=softness)
        if kind_name == "fluorescent rays":
            return replace(optics, fluorescence_weight=1, relative_index=1 + self.draw_log_uniform(0.002, 0.4))
        polar, azimuth = self.draw_optional(0.6, 0.15, 1.3), self.rng.uniform(0, math.tau)
        diffuse_weight, is_electron = self.rng.uniform(0.05, 1), kind_name == "electron"
        return replace(
            optics,
            opacity=1 if is_electron or self.draw_bool(0.7) else self.rng.uniform(0.3, 1),
            lamp_direction=(-math.cos(polar), math.sin(polar) * math.cos(azimuth), math.sin(polar) * math.sin(azimuth)),
            ring_angle=self.draw_optional(0.3, 0.25, 1.1),
            ambient_weight=1 - diffuse_weight,
            diffuse_weight=diffuse_weight,
            specular_weight=0 if is_electron else self.draw_optional(0.75, 0.1, 3),
            specular_sharpness=self.draw_log_uniform(2, 100),
            limb_exponent=self.rng.uniform(-0.9, 0.1) if is_electron else self.draw_optional(0.35, 0.15, 2),
            roughness=self.draw_optional(0.8, 0.02, 0.3),
        )

    def draw_emission_optics(self, geometry: SectionGeometry, *, is_sectioned: bool) -> EmissionOptics:
        axial_sigma = max(geometry.blur_sigma * self.draw_log_uniform(1, 6), 0.3 * geometry.z_step)
        return EmissionOptics(
            axial_sigma if is_sectioned else None,
            haze_weight=self.draw_optional(0.3, 0.03, 0.5),
            spherical_aberration=self.draw_signed(0.3, 0.1, 0.8),
            core_fraction=self.rng.uniform(0.3, 0.92) if self.draw_bool(0.15) else 0,
            core_brightness=self.rng.uniform(0, 0.7),
            attenuation=self.draw_optional(0.3, 0.05, 1),
        )


def render_training_section(seed: int, index: int, kind_name: str | None = None) -> TrainingSection:
    """Render section `index` of the set `seed`. `kind_name` is a key of `SECTION_KINDS`; by default, a random one."""
    rng = np.random.default_rng([seed, index])
    kind_name = kind_name or str(rng.choice(list(SECTION_KINDS), p=[kind[0] for kind in SECTION_KINDS.values()]))
    sampler = _SectionSampler(rng)
    geometry, background, tilt = sampler.draw_geometry(SECTION_KINDS[kind_name]), 1.0, 0.0
    if kind_name in ("series", "multislice"):
        wave_optics = sampler.draw_wave_optics(geometry, is_multislice=kind_name == "multislice")
        transmittance = render_wave_section(geometry, wave_optics, rng)
        image = np.stack([np.zeros_like(transmittance), transmittance])
    elif kind_name in ("fluorescent", "sectioned"):
        if is_sectioned := kind_name == "sectioned":
            geometry = replace(geometry, z_step=sampler.draw_log_uniform(0.8, 6))
        emission = render_emission_section(geometry, sampler.draw_emission_optics(geometry, is_sectioned=is_sectioned))
        image, background = np.stack([emission, np.ones_like(emission)]), sampler.draw_log_uniform(0.01, 0.5)
    else:
        if kind_name == "electron":
            geometry = replace(geometry, aperture_sine=0.01)
        ray_optics = sampler.draw_ray_optics(kind_name)
        image, tilt = render_ray_section(geometry, ray_optics, rng), ray_optics.tilt
        if kind_name != "transmitted rays":
            image[0] /= image[0].max()
            has_bright_backdrop = kind_name == "reflected" and sampler.draw_bool(0.3)
            background = sampler.draw_log_uniform(*((0.7, 10) if has_bright_backdrop else (0.01, 0.5)))
    return TrainingSection(
        image.astype(np.float16),
        list(SECTION_KINDS).index(kind_name),
        geometry.half_width,
        geometry.half_thickness / geometry.half_width,
        geometry.z_step * math.cos(tilt),
        geometry.blur_sigma,
        geometry.defocus_rate,
        background,
    )
