"""Cross-sections by ray optics: one view of the fiber for each direction through the aperture, shifted and summed."""

import math
from dataclasses import dataclass

import numba
import numpy as np

from .grid import ROW_Z_SLICES, SectionGeometry, resample_to_columns

DIRECTION_COUNT, RAY_COUNT, TEXTURE_SIZE = 64, 640, 96


@dataclass(frozen=True)
class RayOptics:
    """The illumination and material of a ray-traced section. Terms with zero weight are absent."""

    relative_index: float = 1.5
    absorbance: float = 0.0  # optical depth across the thickness
    opacity: float = 0.0  # of the surface
    condenser_ratio: float | None = None  # None for a background that is uniform in direction
    condenser_softness: float = 0.1  # the width of the condenser's rim, relative to its radius
    has_fresnel_loss: bool = True
    tilt: float = 0.0  # of the fiber out of the image plane, in radians
    lamp_direction: tuple[float, float, float] = (-1.0, 0.0, 0.0)  # (z, along, across)
    ring_angle: float = 0.0  # of a ring light around `lamp_direction`, in radians
    ambient_weight: float = 0.0
    diffuse_weight: float = 0.0
    specular_weight: float = 0.0
    specular_sharpness: float = 12.0
    limb_exponent: float = 0.0  # of the cosine of the viewing angle; negative for secondary electrons
    fluorescence_weight: float = 0.0
    roughness: float = 0.0  # the standard deviation of the log brightness of striations


@numba.njit(cache=True, fastmath=True)
def _accumulate_views(views: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Return the sum (channels, rows, n) of `views` (channels, directions, n), moved by `shifts` (directions, rows)."""
    size = views.shape[2]
    images = np.zeros((len(views), shifts.shape[1], size), np.float32)
    for channel in range(len(views)):
        for direction in range(len(shifts)):
            for row, shift in enumerate(shifts[direction]):
                target, source = images[channel, row, max(shift, 0) :], views[channel, direction, max(-shift, 0) :]
                for index in range(size - abs(shift)):
                    target[index] += source[index]
    return images


def _refract_rays(direction: np.ndarray, normal: np.ndarray, index_ratio: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the refracted directions (3, n) and the Fresnel transmittance. `normal` faces the rays."""
    incidence = -(direction * normal).sum(axis=0)
    refraction = np.sqrt((1 - index_ratio**2 * (1 - incidence**2)).clip(min=1e-12))
    perpendicular = (index_ratio * incidence - refraction) / (index_ratio * incidence + refraction)
    parallel = (incidence - index_ratio * refraction) / (incidence + index_ratio * refraction)
    refracted = index_ratio * direction + (index_ratio * incidence - refraction) * normal
    return refracted, (1 - (perpendicular**2 + parallel**2) / 2).clip(0, 1)


def render_ray_section(geometry: SectionGeometry, optics: RayOptics, rng: np.random.Generator) -> np.ndarray:
    """Return the emission and the transmittance, shape (2, rows, columns). Diffraction is a Gaussian blur."""
    # Vectors are (z, along, across) in the frame of the fiber. `to_unit_circle` maps its section to the unit circle.
    cosine, sine = math.cos(optics.tilt), math.sin(optics.tilt)
    rotation = np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]])
    to_unit_circle = np.array([[1, 0, -geometry.shear], [0, 0, 1]]) / [[geometry.half_thickness], [geometry.half_width]]
    spiral = np.arange(DIRECTION_COUNT // 2)
    pupil = np.sqrt((spiral + 0.5) / len(spiral)) * np.exp(1j * (spiral * 1.2 + rng.uniform(0, math.tau)))
    sines = np.concat([pupil, -pupil]) * geometry.aperture_sine
    directions = rotation @ np.stack([np.sqrt(1 - np.abs(sines) ** 2), sines.real, sines.imag])
    slopes = directions[2] / directions[0].clip(min=0.05)

    cell = geometry.period / RAY_COUNT
    dither = rng.permutation(DIRECTION_COUNT) / (DIRECTION_COUNT - 1) - 0.5
    x = (np.arange(RAY_COUNT) - RAY_COUNT // 2 + dither[:, None]) * cell
    unit_directions, unit_x = to_unit_circle @ directions, to_unit_circle[:, 2]
    quadratic, linear = (unit_directions**2).sum(axis=0)[:, None], (unit_x @ unit_directions)[:, None] * x
    discriminant = linear**2 - quadratic * (unit_x @ unit_x * x**2 - 1)
    is_hit = discriminant > 0
    view_indices = np.nonzero(is_hit)[0]
    distance = (-linear[is_hit] - np.sqrt(discriminant[is_hit])) / quadratic[view_indices, 0]
    entry = unit_x[:, None] * x[is_hit] + unit_directions[:, view_indices] * distance

    def compute_normal(unit_point: np.ndarray) -> np.ndarray:
        gradient = to_unit_circle.T @ unit_point
        return gradient / np.linalg.norm(gradient, axis=0)

    def compute_background(direction: np.ndarray) -> np.ndarray:
        if optics.condenser_ratio is None:
            return np.ones(direction.shape[1])
        axial = (rotation[:, 0] @ direction).clip(0, 1)
        relative_sine = np.sqrt(1 - axial**2) / min(optics.condenser_ratio * geometry.aperture_sine, 0.95)
        return ((1 - relative_sine) / optics.condenser_softness + 0.5).clip(0, 1)

    incident, normal = directions[:, view_indices], compute_normal(entry)
    internal, entry_transmittance = _refract_rays(incident, normal, 1 / optics.relative_index)
    unit_internal = to_unit_circle @ internal
    chord = (-2 * (entry * unit_internal).sum(axis=0) / (unit_internal**2).sum(axis=0)).clip(min=0)
    exit_normal = -compute_normal(entry + unit_internal * chord)
    outgoing, exit_transmittance = _refract_rays(internal, exit_normal, optics.relative_index)
    transmittance = entry_transmittance * exit_transmittance
    if not optics.has_fresnel_loss:
        transmittance = transmittance > 1e-3
    relative_chord = chord / (2 * geometry.half_thickness)
    knots = np.linspace(-math.pi, math.pi, int(rng.integers(8, TEXTURE_SIZE)))
    texture = np.exp(optics.roughness * np.interp(np.arctan2(entry[1], -entry[0]), knots, rng.normal(size=len(knots))))
    lamp, viewing_cosine = rotation @ optics.lamp_direction, -(incident * normal).sum(axis=0)
    lamp_angle = np.arccos((lamp @ (incident + 2 * viewing_cosine * normal)).clip(-1, 1))
    highlight = np.exp(optics.specular_sharpness * (np.cos(lamp_angle - optics.ring_angle) - 1))
    shading = optics.ambient_weight + optics.diffuse_weight * (lamp @ normal).clip(min=0)
    shading *= viewing_cosine.clip(min=0.08) ** optics.limb_exponent
    emission = optics.opacity * (shading + optics.specular_weight * highlight)
    emission += optics.fluorescence_weight * relative_chord
    transmittance = transmittance * (1 - optics.opacity) * np.exp(-optics.absorbance * relative_chord)

    background = compute_background(directions)
    views = np.zeros((2, DIRECTION_COUNT, RAY_COUNT), np.float32)
    views[0][is_hit] = emission * texture
    views[1][is_hit] = transmittance * texture * compute_background(outgoing) - background[view_indices]
    shifts = np.rint(np.outer(slopes, ROW_Z_SLICES * geometry.z_step * cosine) / cell + dither[:, None]).astype(int)
    images = _accumulate_views(views, shifts.clip(-RAY_COUNT, RAY_COUNT))
    images /= np.array([DIRECTION_COUNT, background.sum()], np.float32)[:, None, None]
    images[1] += 1
    return resample_to_columns(np.fft.ifftshift(images, axes=-1), geometry, geometry.blur_sigma)
