"""The distributions of sectioned volumes and electron images in the training data."""

from dataclasses import replace

from .debris import DebrisParameters
from .microscope import ElectronOptics, Material, SectioningOptics
from .rendering import Scene
from .sampling import Sampler
from .widefield_distributions import sample_neurite_web, sample_texture_scale, sample_web


def _sample_confocal_optics(sampler: Sampler, min_step_px: float = 0.0) -> SectioningOptics:
    step_px, lateral_sigma = max(sampler.log_uniform(1, 6), min_step_px), sampler.log_uniform(0.3, 1.4)
    axial_sigma = max(step_px * sampler.log_uniform(0.3, 1.7), lateral_sigma)
    return SectioningOptics(step_px, lateral_sigma, axial_sigma, haze=sampler.zero_inflated(0.6, 0.03, 0.4))


def sample_axon_scene(sampler: Sampler) -> Scene:
    """Draw thin, beaded, branching, unevenly stained fibers on black."""
    debris = DebrisParameters(dirt_count=int(sampler.zero_inflated(0.4, 1, 8)))
    diameter = sampler.log_uniform(1.5, 8)
    web = replace(sample_neurite_web(diameter, sampler), debris=debris)
    material = Material(
        lumen_ratio=sampler.zero_inflated(0.3 * (diameter > 3), 0.4, 0.8),  # a stained membrane
        texture_amplitude=sampler.log_uniform(0.05, 0.4),
        attenuation=sampler.zero_inflated(0.5, 0.2, 1),
        staining_variation=sampler.uniform(0.1, 0.7),
    )
    return Scene(web, _sample_confocal_optics(sampler), material)


def sample_confocal_scene(sampler: Sampler) -> Scene:
    """Draw a fluorescent web: solid or surface-stained fibers, or a network of collagen fibrils."""
    is_collagen = sampler.bernoulli(0.35)
    diameter = sampler.log_uniform(2, 6) if is_collagen else sampler.log_uniform(2.5, 50)
    web = sample_web(diameter, sampler)
    if is_collagen:
        web = replace(web, allows_intersections=True, branching=0.3, length=sampler.log_uniform(80, 400))
        web = replace(web, strength_spread=sampler.uniform(0.3, 0.7), coverage=sampler.log_uniform(0.05, 0.6))
    material = Material(
        lumen_ratio=sampler.zero_inflated(0.15 * (diameter > 8), 0.4, 0.9),
        texture_amplitude=sampler.zero_inflated(0.7, 0.02, 0.3),
        texture_scale=sample_texture_scale(sampler),
        attenuation=sampler.zero_inflated(0.6, 0.2, 1.5),
        staining_variation=sampler.uniform(0.2, 0.6) if is_collagen else sampler.zero_inflated(0.4, 0.05, 0.3),
    )
    return Scene(web, _sample_confocal_optics(sampler, diameter / 14), material)


def sample_ct_scene(sampler: Sampler) -> Scene:
    """Draw a micro-CT volume of solid or hollow fibers."""
    diameter, sigma = sampler.log_uniform(3, 36), sampler.log_uniform(0.4, 1.4)
    step_px = max(1.0 if sampler.bernoulli(0.6) else sampler.log_uniform(1, 5), diameter / 16)
    web = sample_web(diameter, sampler)
    web = replace(web, depth_range=(-0.3, 1.3), is_confined=False, strength_spread=sampler.log_uniform(0.01, 0.15))
    web = replace(web, debris=replace(web.debris, scratch_count=0))
    optics = SectioningOptics(
        step_px,
        sigma,
        axial_sigma=(sigma**2 + step_px**2 / 12) ** 0.5,
        phase_contrast=sampler.zero_inflated(0.3, 0.3, 2),
        background=sampler.log_uniform(0.1, 1),
        ring_amplitude=sampler.zero_inflated(0.4, 0.01, 0.08),
    )
    material = Material(
        lumen_ratio=sampler.zero_inflated(0.12 * (diameter > 8), 0.3, 0.7),
        texture_amplitude=sampler.zero_inflated(0.4, 0.01, 0.08),
        attenuation=0,
    )
    return Scene(web, optics, material)


def sample_sem_scene(sampler: Sampler) -> Scene:
    """Draw a scanning electron image of an electrospun web."""
    diameter, spread = sampler.log_uniform(4, 75), sampler.log_uniform(1.1, 3)
    web = sample_web(diameter, sampler)
    web = replace(
        web,
        diameter_range=(max(diameter / spread, 2), min(diameter * spread, 150)),
        diameter_skew=1,
        coverage=sampler.log_uniform(0.4, 3.5) * min(0.25 + diameter / 16, 1),
        tilt=sampler.log_uniform(0.02, 0.15),
        curvature=min(sampler.log_uniform(0.004, 0.08) / diameter, 0.01),
        bead_rate=sampler.zero_inflated(0.12 * (diameter < 25), 0.1, 0.6),
        allows_intersections=True,
        strength_spread=sampler.log_uniform(0.03, 0.2),
        depth_range=(0, 1),
        is_confined=False,
        bond_count=0,
        extra_diameters=tuple(sampler.log_uniform(2, 8) for _ in range(int(sampler.zero_inflated(0.25, 2, 14)))),
        debris=replace(web.debris, scratch_count=0),
    )
    optics = ElectronOptics(
        step_px=100 * diameter,
        probe_sigma=sampler.log_uniform(0.4, 1.4),
        defocus_sigma=sampler.log_uniform(0.3, 2),
        edge_gain=sampler.zero_inflated(0.9, 0.12, 1.2),
        escape_depth=sampler.log_uniform(0.8, 2 + diameter / 6),
        detector_asymmetry=sampler.zero_inflated(0.7, 0.03, 0.35),
        occlusion=sampler.zero_inflated(0.8, 0.05, 0.5),
        background=sampler.log_uniform(0.02, 0.5),
    )
    material = Material(
        texture_amplitude=sampler.zero_inflated(0.7, 0.01, 0.1),
        texture_scale=sample_texture_scale(sampler),
        lambertian_fraction=sampler.uniform(-0.3, 0.6),
        opacity=1 - sampler.zero_inflated(0.3, 0.03, 0.25),
        attenuation=sampler.uniform(0.4, 2.4),
        staining_variation=sampler.log_uniform(0.02, 0.2),
    )
    return Scene(web, optics, material)
