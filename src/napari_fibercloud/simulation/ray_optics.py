"""Ray optics: one view of the web for each direction through the aperture, shifted and summed into slices."""

import math
from typing import NamedTuple

import numba
import numpy as np
from scipy.ndimage import gaussian_filter

from .bodies import Body
from .microscope import Material, Optics, create_texture_table, sample_disc_points
from .ray_kernels import CELL_SIZE, SAMPLE_DTYPE, SceneArrays, SceneConstants, Vector, add_scaled, dot, trace_ray
from .substrate import Substrate, create_substrate_image

MAX_GRID_DISTANCE = 15.0  # the distance grid is clamped to this value, pixels
MAX_AXIAL_OFFSET = 5.0  # an interior sample updates only the cells within this distance of its cross-section

compile_cached = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


class Views(NamedTuple):
    """Parallel projections. Pixel `p` of slice `k` takes pixel `p + shifts[view, k]` of each view."""

    directions: np.ndarray  # view, zyx
    origins: np.ndarray  # view, yx: where the ray of the view's first pixel crosses slice 0
    shifts: np.ndarray  # view, slice, yx
    sizes: np.ndarray  # view, yx


def render_rays(
    web: list[Body],
    optics: Optics,
    material: Material,
    shape: tuple[int, int, int],
    rng: np.random.Generator,
    substrate: Substrate | None = None,
) -> np.ndarray:
    """Image `web` with refraction, absorption and occlusion; diffraction is approximated by a Gaussian blur."""
    samples = _create_samples(web, optics, material, rng)
    padding = np.maximum(samples["half_width"], samples["half_height"]).max() + 2 * CELL_SIZE
    origin = samples["center"].min(axis=0) - padding
    grid_shape = tuple(np.ceil((samples["center"].max(axis=0) + padding - origin) / CELL_SIZE).astype(int))
    distances, nearest_samples = _compute_distance_grid(samples, tuple(origin), grid_shape)

    sines = sample_disc_points(optics.direction_count, rng) * optics.half_angle_sine
    constants = _create_constants(tuple(origin), optics, material, substrate, shape, rng)
    texture_table = create_texture_table(rng)
    views = _create_views(sines, shape, optics.step_px, rng)
    substrate_image = create_substrate_image(substrate, web, shape[1:], rng) if substrate else np.ones((1, 1), "f4")
    scene = SceneArrays(samples, distances, nearest_samples, texture_table, substrate_image)
    images = _sum_views(scene, constants, views, shape)
    return gaussian_filter(images / np.float32(len(sines)), (0, optics.diffraction_sigma, optics.diffraction_sigma))


def _create_samples(web: list[Body], optics: Optics, material: Material, rng: np.random.Generator) -> np.ndarray:
    samples, first = np.zeros(sum(len(body.axis) for body in web), SAMPLE_DTYPE), 0
    for body in web:
        part = samples[first : first + len(body.axis)]
        part["center"], part["tangent"], part["lateral"] = body.axis, body.tangent, body.lateral
        part["binormal"] = np.cross(body.tangent, body.lateral)
        part["half_width"], part["half_height"] = body.half_width, body.half_height
        part["lumen_ratio"] = material.lumen_ratio * (body.kind == "fiber")
        contrast = body.strength**2 if body.kind == "scratch" else 1
        part["refractive_index"] = 1 + material.index_contrast / optics.medium_index * contrast
        debris_absorbance = (body.kind in ("dirt", "cell")) * rng.uniform(0.1, 1.5)
        part["absorbance"] = (material.absorbance + debris_absorbance) * body.strength
        part["strength"] = body.strength
        part["texture_amplitude"] = 0.3 if body.kind in ("bond", "cell") else material.texture_amplitude * contrast
        part["first"], part["last"] = first, first + len(part) - 1
        first += len(part)
    return samples


def _create_constants(
    grid_origin: Vector,
    optics: Optics,
    material: Material,
    substrate: Substrate | None,
    shape: tuple[int, int, int],
    rng: np.random.Generator,
) -> SceneConstants:
    azimuth, sine = rng.uniform(0, math.tau), math.sin(optics.lamp_angle)
    substrate = substrate or Substrate(1.0)
    depth = substrate.depth_fraction * (shape[0] - 1) * optics.step_px - np.dot(substrate.slope, shape[1:]) / 2
    return SceneConstants(
        grid_origin=grid_origin,
        imaging=("brightfield", "reflected", "fluorescence").index(optics.imaging),
        condenser_sine=min(optics.half_angle_sine * optics.condenser_ratio, 0.95),
        stray_light=float(optics.stray_light),
        lamp_direction=(-math.cos(optics.lamp_angle), sine * math.sin(azimuth), sine * math.cos(azimuth)),
        substrate_plane=(float(depth), float(substrate.slope[0]), float(substrate.slope[1])),
        albedo=float(material.albedo),
        specular_gain=float(material.specular_gain),
        specular_exponent=float(material.specular_exponent),
        bump_amplitude=float(material.bump_amplitude),
        lambertian_fraction=float(material.lambertian_fraction),
        limb_exponent=float(material.limb_exponent),
        opacity=float(material.opacity),
        attenuation_per_px=material.attenuation / (shape[0] * optics.step_px),
        texture_scale=(float(material.texture_scale[0]), float(material.texture_scale[1])),
    )


def _create_views(sines: np.ndarray, shape: tuple[int, int, int], step_px: float, rng: np.random.Generator) -> Views:
    cosines = np.sqrt(1 - (sines**2).sum(axis=1, keepdims=True))
    dither = rng.random(sines.shape)  # a different subpixel offset for each view antialiases the sum
    depths = np.arange(shape[0])[:, None] * step_px
    shifts = np.rint(-depths * (sines / cosines)[:, None] - dither[:, None]).astype(np.int64)
    min_shifts = shifts.min(axis=1)
    sizes = shifts.max(axis=1) - min_shifts + shape[1:]
    return Views(np.hstack([cosines, sines]), min_shifts + dither, shifts - min_shifts[:, None], sizes)


@compile_cached
def _compute_distance_grid(samples: np.ndarray, origin: Vector, shape: tuple[int, int, int]) -> tuple[np.ndarray, ...]:
    """Return the distance from each cell to the nearest body, and the index of that body's nearest sample."""
    distances, nearest_samples = np.full(shape, MAX_GRID_DISTANCE, np.float32), np.zeros(shape, np.int32)
    for index in range(0, len(samples), 2):
        sample = samples[index]
        radius = max(sample.half_width, sample.half_height) + MAX_GRID_DISTANCE
        start = add_scaled(origin, sample.center, -1.0)
        low = np.maximum((-np.array(start) - radius) / CELL_SIZE, 0).astype(np.int64)
        high = np.minimum((-np.array(start) + radius) / CELL_SIZE + 1, np.array(shape)).astype(np.int64)
        max_axial = MAX_AXIAL_OFFSET if sample.first + 1 < index < sample.last - 1 else 2 * radius
        axial_step = math.copysign(max(abs(sample.tangent[2]), 1e-9), sample.tangent[2]) * CELL_SIZE
        for k in range(low[0], high[0]):
            for j in range(low[1], high[1]):
                row_start = add_scaled(start, (k + 0.5, j + 0.5, 0.5), CELL_SIZE)
                center, half_range = -dot(row_start, sample.tangent) / axial_step, max_axial / abs(axial_step)
                for i in range(max(low[2], int(center - half_range)), min(high[2], int(center + half_range) + 1)):
                    offset = add_scaled(row_start, (0.0, 0.0, CELL_SIZE), i)
                    u, v, axial = dot(offset, sample.lateral), dot(offset, sample.binormal), dot(offset, sample.tangent)
                    outside = 1 - 1 / max(math.sqrt((u / sample.half_width) ** 2 + (v / sample.half_height) ** 2), 1.0)
                    distance = math.sqrt((u * u + v * v) * outside * outside + axial * axial)
                    if distance < distances[k, j, i]:
                        distances[k, j, i], nearest_samples[k, j, i] = distance, index
    return distances, nearest_samples


@compile_cached
def _sum_views(scene: SceneArrays, constants: SceneConstants, views: Views, shape: tuple[int, int, int]) -> np.ndarray:
    images = np.zeros(shape, np.float32)
    for view in range(len(views.directions)):
        (dz, dy, dx), (y, x) = views.directions[view], views.origins[view]
        radiance = np.empty((views.sizes[view, 0], views.sizes[view, 1]), np.float32)
        for j in range(radiance.shape[0]):
            for i in range(radiance.shape[1]):
                radiance[j, i] = trace_ray(scene, constants, y + j, x + i, (dz, dy, dx))
        for k in range(shape[0]):
            for j in range(shape[1]):
                target, source = images[k, j], radiance[views.shifts[view, k, 0] + j, views.shifts[view, k, 1] :]
                for i in range(shape[2]):
                    target[i] += source[i]
    return images
