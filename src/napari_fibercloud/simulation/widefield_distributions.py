"""The distributions of widefield scenes in the training data."""

import math
from dataclasses import replace
from typing import NamedTuple

from .debris import DebrisParameters
from .geometry import WebParameters
from .microscope import Imaging, Material, Optics
from .presets import create_preset_scene
from .rendering import Scene
from .sampling import Sampler
from .substrate import Substrate


class Preparation(NamedTuple):
    """How a sample is mounted and imaged."""

    imaging: Imaging
    uses_wave_optics: bool
    is_mounted: bool
    diameter_range: tuple[float, float]  # of the scene's typical fiber, pixels


PREPARATIONS = {
    "dry": Preparation("brightfield", False, False, (6, 62)),
    "mounted": Preparation("brightfield", False, True, (8, 62)),
    "fine": Preparation("brightfield", True, False, (2.2, 22)),
    "oil": Preparation("brightfield", True, True, (3, 62)),
    "stained": Preparation("brightfield", True, True, (2.5, 14)),
    "reflected": Preparation("reflected", False, False, (4, 62)),
    "fluorescent": Preparation("fluorescence", True, True, (2.5, 40)),
    "fluorescent_rays": Preparation("fluorescence", False, True, (5, 50)),
}


def sample_widefield_scene(name: str, sampler: Sampler, diameter: float | None = None) -> Scene:
    """Draw a scene of the preparation `name`, whose typical fiber is `diameter` pixels wide if that is given."""
    diameter = diameter or sampler.log_uniform(*PREPARATIONS[name].diameter_range)
    optics = _sample_optics(name, diameter, sampler)
    substrate = _sample_substrate(sampler) if sampler.bernoulli(0.25 if name == "reflected" else 0.08) else None
    web = sample_web(diameter, sampler)
    if name == "stained":
        if sampler.bernoulli(0.6):  # sparse needles and threads that cross the focal plane
            coverage, length = sampler.log_uniform(0.01, 0.1), sampler.log_uniform(20, 300)
            web = replace(web, coverage=coverage, length=length, tilt=sampler.uniform(0.2, 0.8), is_confined=False)
        scratch_count, groove_count = int(sampler.zero_inflated(0.4, 2, 12)), int(sampler.zero_inflated(0.3, 3, 25))
        web = replace(web, debris=replace(web.debris, scratch_count=scratch_count, groove_count=groove_count))
    material = _sample_material(name, diameter, optics, sampler)
    if web.debris.groove_count:
        material = replace(material, absorbance=sampler.log_uniform(0.6, 3))
    return Scene(web, optics, material, substrate)


def sample_web(diameter: float, sampler: Sampler) -> WebParameters:
    """Draw a web whose typical fiber is `diameter` pixels wide."""
    spread, is_natural = sampler.log_uniform(1.1, 2.2), sampler.bernoulli(0.25)
    coverage = sampler.log_uniform(0.25, 1.6) * min(0.25 + diameter / 12, 1)
    is_steep = sampler.bernoulli(0.3)
    return WebParameters(
        diameter_range=(max(diameter / spread, 1.6), min(diameter * spread, 155)),
        coverage=coverage if sampler.bernoulli(0.85) else sampler.log_uniform(0.02, 0.25),
        tilt=sampler.uniform(0.3, 0.8) if is_steep else sampler.log_uniform(0.04, 0.3),
        curvature=sampler.log_uniform(0.001, 0.02 if is_natural else 0.01),
        alignment=sampler.zero_inflated(0.22, 1, 20),
        length=sampler.zero_inflated(0.25, 80, 500) or math.inf,
        flatness=sampler.uniform(0.2, 0.8) if sampler.bernoulli(0.5 if is_natural else 0.06) else 1.0,
        twist=sampler.zero_inflated(0.6, 0.05, 0.4),
        unevenness=sampler.log_uniform(0.02, 0.13) if is_natural else 0.0,
        roughness=min(sampler.zero_inflated(0.3 * is_natural, 0.1, 0.6), 0.03 * diameter),
        kink_rate=sampler.log_uniform(0.2, 1.5) if is_natural else 0.0,
        bead_rate=sampler.zero_inflated(0.07 * (diameter < 25), 0.2, 1.5),
        bundling=sampler.zero_inflated(0.3, 0.15, 0.6),
        strength_spread=sampler.log_uniform(0.05, 0.45),
        depth_range=(sampler.uniform(-0.15, 0.2), sampler.uniform(0.8, 1.15)),
        is_confined=sampler.bernoulli(0.55),
        bond_count=int(sampler.zero_inflated(0.1 * (diameter < 35), 1, 2.5)),
        debris=DebrisParameters(
            dirt_count=int(sampler.zero_inflated(0.3, 1, 25)),
            attached_dirt_count=int(sampler.zero_inflated(0.12, 2, 15)),
            cell_count=int(sampler.zero_inflated(0.06, 1, 6)),
            scratch_count=int(sampler.zero_inflated(0.05, 2, 12)),
        ),
    )


def _sample_optics(name: str, diameter: float, sampler: Sampler) -> Optics:
    imaging, uses_wave_optics, is_mounted, _ = PREPARATIONS[name]
    medium_index = sampler.uniform(1.33, 1.52) if is_mounted and sampler.bernoulli(0.6) else 1.0
    aperture = sampler.log_uniform(0.12, 0.75) * (medium_index if sampler.bernoulli(0.3) else 1)
    if sampler.bernoulli(0.4 if name == "stained" else 0.7):
        sigma = sampler.log_uniform(0.45 if uses_wave_optics and sampler.bernoulli(0.55) else 0.25, 0.8)
    else:
        sigma = sampler.log_uniform(0.8, min(max(diameter / 2.5, 1), 2.6))
    wavelength = sampler.uniform(0.48, 0.62)
    pixel_size = 0.21 * wavelength / aperture / sigma
    defocus_per_slice = min(math.hypot(sigma, 0.45) * sampler.log_uniform(0.9, 6.5), 7)  # blur radius, pixels
    has_bright_background = imaging == "reflected" and sampler.bernoulli(0.15)
    return Optics(
        imaging,
        pixel_size,
        z_step=defocus_per_slice * pixel_size / math.tan(math.asin(aperture / medium_index)),
        aperture=aperture,
        uses_wave_optics=uses_wave_optics,
        condenser_ratio=sampler.uniform(0.35, 1.1) if uses_wave_optics else sampler.log_uniform(0.6, 2),
        medium_index=medium_index,
        wavelength=wavelength,
        spherical_aberration=sampler.zero_inflated(0.3, 0.1, 0.8) * (1 if sampler.bernoulli(0.5) else -1),
        stray_light=sampler.log_uniform(1.2, 4) if has_bright_background else sampler.log_uniform(0.01, 0.25),
        lamp_angle=sampler.zero_inflated(0.4, 0.2, 1.1),
        condenser_offset=sampler.zero_inflated(0.15, 0.05, 0.6 if name == "stained" else 0.25),
        direction_count=2 * int(sampler.uniform(20, 36) if uses_wave_optics else sampler.uniform(28, 48)),
    )


def _sample_material(name: str, diameter: float, optics: Optics, sampler: Sampler) -> Material:
    if name in ("dry", "fine", "reflected"):
        contrast = sampler.uniform(0.4, 0.65) if sampler.bernoulli(0.8) else sampler.log_uniform(0.1, 0.4)
    elif name == "stained":  # a phase delay of up to 3 radians
        contrast = sampler.zero_inflated(0.7, 0.1, 3) * optics.wavelength / (math.tau * diameter * optics.pixel_size)
    else:
        contrast = sampler.log_uniform(0.008, 0.12) if name == "oil" else sampler.log_uniform(0.02, 0.25)
    if name in ("oil", "stained") and sampler.bernoulli(0.2):
        contrast = -contrast
    is_pigmented, is_reflected = name == "stained" or sampler.bernoulli(0.2), name == "reflected"
    return Material(
        index_contrast=contrast,
        absorbance=sampler.log_uniform(0.2, 3) if is_pigmented else sampler.zero_inflated(0.6, 0.01, 0.25),
        lumen_ratio=sampler.zero_inflated(0.07 * (diameter > 10), 0.2, 0.7),
        texture_amplitude=sampler.zero_inflated(*((0.85, 0.04, 0.45) if is_reflected else (0.65, 0.015, 0.25))),
        texture_scale=sample_texture_scale(sampler),
        specular_gain=sampler.zero_inflated(0.75, 0.1, 2),
        specular_exponent=sampler.log_uniform(6, 30),
        bump_amplitude=sampler.zero_inflated(0.2, 0.05, 0.3),
        lambertian_fraction=sampler.uniform(0.1, 1),
        limb_exponent=sampler.uniform(0.2, 2) if sampler.bernoulli(0.3) else 0.0,
        opacity=1.0 if sampler.bernoulli(0.7) else sampler.uniform(0.4, 1),
        attenuation=sampler.zero_inflated(0.8, 0.2, 1.6),
    )


def sample_texture_scale(sampler: Sampler) -> tuple[float, float]:
    """Draw an isotropic texture, striations along the fiber or bands across it."""
    size = sampler.log_uniform(0.7, 3)
    return size * (sampler.zero_inflated(0.3, 3, 25) or 1), size * (sampler.zero_inflated(0.08, 2, 6) or 1)


def _sample_substrate(sampler: Sampler) -> Substrate:
    return Substrate(
        depth_fraction=sampler.uniform(0.85, 1.3),
        grain_amplitude=sampler.log_uniform(0.01, 0.15),
        grain_size=sampler.log_uniform(0.6, 3),
        mottle_amplitude=sampler.zero_inflated(0.6, 0.01, 0.12),
        patch_amplitude=sampler.zero_inflated(0.15, 0.1, 0.6),
    )


def sample_preset_scene(sampler: Sampler) -> Scene:
    """Draw a scene as `fibercloud simulate` renders it."""
    imaging = sampler.choose("brightfield", "brightfield", "brightfield", "oil", "oil", "reflected", "fluorescence")
    aperture, sigma = sampler.log_uniform(0.12, 0.7), sampler.log_uniform(0.2, 1)
    pixel_size = 0.1155 / aperture / sigma
    diameter, spread = sampler.log_uniform(2, 14 if sampler.bernoulli(0.4) else 110), sampler.uniform(0.05, 0.5)
    web = WebParameters(
        diameter_range=(diameter * (1 - spread), diameter * (1 + spread)),
        coverage=sampler.uniform(0.2, 1.1) * min(0.4 + diameter / 12, 1),
        tilt=sampler.log_uniform(0.06, 0.5),
        alignment=sampler.zero_inflated(0.25, 1, 10),
        depth_range=(0, 1),
        bond_count=int(sampler.zero_inflated(0.15 * (diameter < 35), 1, 2.5)),
    )
    step_px = min(max(sampler.log_uniform(0.7, 4.5) / math.tan(math.asin(aperture)), diameter / 14), 30)
    scene = create_preset_scene(imaging, web, pixel_size, step_px * pixel_size, aperture)
    assert isinstance(scene.optics, Optics)
    return replace(scene, optics=replace(scene.optics, direction_count=96))


def sample_thick_scene(sampler: Sampler) -> Scene:
    """Draw fibers of 45 to 150 pixels, mostly clear ones whose focal lines lie inside the stack."""
    name, diameter = sampler.choose(*["dry"] * 5, "mounted", "oil", "reflected"), sampler.log_uniform(45, 135)
    scene = sample_widefield_scene(name, sampler, diameter)
    assert isinstance(scene.optics, Optics)
    scale = max(diameter / sampler.uniform(5, 14) / scene.optics.step_px, 1)  # keeps the defocus per slice
    optics = scene.optics
    optics = replace(optics, aperture=optics.aperture / scale, pixel_size=optics.pixel_size * scale)
    optics = replace(optics, z_step=optics.z_step * scale**2)
    web = replace(scene.web, diameter_range=(diameter / 1.15, diameter * 1.15), coverage=sampler.uniform(0.3, 1.1))
    return replace(scene, web=web, optics=optics if scale < 3 else scene.optics)


def sample_mixed_scene(sampler: Sampler) -> Scene:
    """Draw one or two thick fibers among thin ones."""
    name = sampler.choose("dry", "dry", "dry", "mounted", "oil", "reflected", "fluorescent")
    scene = sample_widefield_scene(name, sampler, sampler.log_uniform(5, 18))
    diameters = tuple(sampler.log_uniform(40, 150) for _ in range(1 + sampler.bernoulli(0.25)))
    return replace(scene, web=replace(scene.web, extra_diameters=diameters, coverage=sampler.uniform(0.1, 0.5)))


def _create_macro_optics(sigma: float, defocus_per_slice: float, step_px: float, sampler: Sampler) -> Optics:
    """Return reflected light with the given in-focus blur and growth of the blur radius, both in pixels."""
    aperture = math.sin(math.atan(defocus_per_slice / step_px))
    pixel_size = 0.1155 / aperture / sigma
    lamp_angle = sampler.uniform(0, 1.1)
    return Optics(
        "reflected", pixel_size, step_px * pixel_size, aperture, False, lamp_angle=lamp_angle, direction_count=72
    )


def sample_rod_scene(sampler: Sampler) -> Scene:
    """Draw a frame of opaque, rough, glossy rods that casts shadows on a bright substrate."""
    diameter = sampler.log_uniform(14, 100) if sampler.bernoulli(0.6) else sampler.uniform(50, 80)
    step_px = diameter * sampler.log_uniform(0.15, 0.6)
    defocus = min(sampler.log_uniform(1, 5.5), 0.4 * step_px)
    optics = _create_macro_optics(sampler.log_uniform(0.4, 1.8), defocus, step_px, sampler)
    depth = sampler.uniform(0.45, 0.95)
    web = WebParameters(
        diameter_range=(diameter / 1.15, diameter * 1.15),
        coverage=sampler.uniform(0.15, 0.9),
        tilt=sampler.log_uniform(0.03, 0.4),
        curvature=sampler.log_uniform(0.0001, 0.001),
        length=sampler.zero_inflated(0.4, 200, 600) or math.inf,
        unevenness=sampler.log_uniform(0.01, 0.06),
        roughness=sampler.zero_inflated(0.8, 0.002, 0.015) * diameter,
        branching=sampler.zero_inflated(0.6, 0.2, 0.7),
        allows_intersections=True,
        strength_spread=0.25,
        depth_range=(depth - sampler.log_uniform(0.05, 0.5), depth),
        is_confined=False,
        debris=DebrisParameters(attached_dirt_count=int(sampler.zero_inflated(0.6, 2, 20))),
    )
    material = Material(
        texture_amplitude=sampler.log_uniform(0.03, 0.35),
        texture_scale=sample_texture_scale(sampler),
        albedo=sampler.log_uniform(0.02, 0.2 if sampler.bernoulli(0.75) else 0.7),
        specular_gain=sampler.log_uniform(0.06, 2.5),
        specular_exponent=sampler.log_uniform(10, 150),
        bump_amplitude=sampler.log_uniform(0.08, 0.5),
        lambertian_fraction=sampler.uniform(0.1, 0.9),
        attenuation=0,
    )
    substrate = replace(
        _sample_substrate(sampler),
        depth_fraction=depth + diameter / 2 / (19 * step_px) + sampler.uniform(0, 0.1),
        shadow_opacity=sampler.uniform(0.3, 0.9) * sampler.bernoulli(0.85),
        shadow_sigma=diameter * sampler.log_uniform(0.08, 0.5),
    )
    return Scene(web, replace(optics, stray_light=1.0), material, substrate)


def sample_bristle_scene(sampler: Sampler) -> Scene:
    """Draw dark, tapering bristles in reflected light above a sloping, patterned surface."""
    diameter, step_px = sampler.log_uniform(2.5, 20), sampler.log_uniform(3, 10)
    optics = _create_macro_optics(
        sampler.log_uniform(0.4, 1.2), step_px * sampler.log_uniform(0.1, 0.35), step_px, sampler
    )
    depth = sampler.uniform(0.5, 1)
    web = WebParameters(
        diameter_range=(max(diameter / 1.6, 2), diameter * 1.6),
        coverage=sampler.log_uniform(0.02, 0.2),
        tilt=sampler.uniform(0.15, 0.6),
        curvature=sampler.log_uniform(0.003, 0.015),
        length=diameter * sampler.uniform(8, 25),
        taper=sampler.uniform(0.4, 0.85),
        depth_range=(depth - 0.5, depth - 0.1),
        is_confined=False,
        debris=DebrisParameters(dirt_count=int(sampler.zero_inflated(0.5, 2, 20))),
    )
    albedo = sampler.log_uniform(0.03, 0.45) if sampler.bernoulli(0.85) else sampler.uniform(2, 4)
    substrate = Substrate(
        depth,
        slope=(sampler.uniform(-0.25, 0.25), sampler.uniform(-0.25, 0.25)),
        grain_amplitude=sampler.log_uniform(0.02, 0.25),
        grain_size=sampler.log_uniform(0.6, 2),
        mottle_amplitude=sampler.log_uniform(0.05, 0.3),
        patch_amplitude=sampler.zero_inflated(0.7, 0.2, 1),
        lattice_amplitude=sampler.zero_inflated(0.5, 0.05, 0.3),
    )
    material = Material(albedo=albedo, specular_gain=sampler.zero_inflated(0.6, 0.1, 1), attenuation=0)
    return Scene(web, replace(optics, stray_light=1.0), material, substrate)


def sample_neurite_scene(sampler: Sampler) -> Scene:
    """Draw a few faint, stained, tortuous fibers among specks in brightfield."""
    diameter = sampler.log_uniform(2.2, 8)
    scene = sample_widefield_scene("stained", sampler, diameter)
    assert isinstance(scene.optics, Optics)
    sigma, aperture = sampler.uniform(0.6, 1.5), sampler.uniform(0.7, 1.3)
    pixel_size = 0.21 * scene.optics.wavelength / aperture / sigma
    z_step = pixel_size * sampler.log_uniform(1.2, 4) * sigma * (1.3 / aperture) ** 1.5
    optics = replace(scene.optics, aperture=aperture, medium_index=1.5, pixel_size=pixel_size, z_step=z_step)
    debris = DebrisParameters(dirt_count=int(sampler.log_uniform(1, 12)))
    web = replace(sample_neurite_web(diameter, sampler), debris=debris, strength_spread=0.3)
    material = Material(
        index_contrast=sampler.zero_inflated(0.4, 0.002, 0.02),
        absorbance=sampler.log_uniform(0.25, 2),
        texture_amplitude=sampler.log_uniform(0.05, 0.3),
        texture_scale=(sampler.log_uniform(3, 12), 5.0),
    )
    return Scene(web, optics, material)


def sample_neurite_web(diameter: float, sampler: Sampler) -> WebParameters:
    """Draw a sparse tree of tortuous, beaded fibers about `diameter` pixels wide."""
    return WebParameters(
        diameter_range=(max(diameter / 1.8, 1.2), diameter * 1.8),
        coverage=sampler.log_uniform(0.006, 0.04) * diameter,
        diameter_skew=1,
        tilt=sampler.uniform(0.1, 0.85),
        curvature=sampler.log_uniform(0.006, 0.05),
        length=sampler.log_uniform(100, 600),
        unevenness=sampler.uniform(0.08, 0.3),
        tortuosity=sampler.uniform(0.05, 0.4),
        kink_rate=sampler.log_uniform(0.5, 6),
        bead_rate=sampler.zero_inflated(0.8, 0.5, 4),
        branching=sampler.uniform(0.5, 0.92),
        allows_intersections=True,
        strength_spread=sampler.uniform(0.15, 0.7),
        depth_range=(0.1, 0.9),
        is_confined=sampler.bernoulli(0.4),
    )


def sample_cell_scene(sampler: Sampler) -> Scene:
    """Draw sparse filaments or natural fibers among cells and dirt in brightfield."""
    scene = sample_widefield_scene(sampler.choose("oil", "oil", "mounted"), sampler, sampler.log_uniform(6, 50))
    debris = DebrisParameters(
        dirt_count=int(sampler.log_uniform(2, 40)),
        cell_count=int(sampler.log_uniform(3, 25)),
        max_cell_radius=sampler.log_uniform(6, 45),
    )
    coverage = sampler.zero_inflated(0.85, 0.02, 0.25)
    web = replace(scene.web, coverage=coverage, length=sampler.log_uniform(120, 700), debris=debris)
    material = replace(
        scene.material,
        texture_amplitude=sampler.log_uniform(0.06, 0.45),
        absorbance=sampler.log_uniform(0.03, 2),
        lumen_ratio=sampler.zero_inflated(0.3, 0.15, 0.85),
    )
    return replace(scene, web=web, material=material)


def sample_empty_scene(sampler: Sampler) -> Scene:
    """Draw a scene without fibers, or one whose fibers are never in focus."""
    scene = sample_widefield_scene(sampler.choose(*PREPARATIONS), sampler)
    if sampler.bernoulli(0.35):
        return replace(scene, web=replace(scene.web, coverage=0, bond_count=0))
    gap = sampler.uniform(0.12, 0.4)
    depth_range = (1 + gap, 1.5 + gap) if sampler.bernoulli(0.5) else (-0.5 - gap, -gap)
    return replace(scene, web=replace(scene.web, depth_range=depth_range, is_confined=True))
