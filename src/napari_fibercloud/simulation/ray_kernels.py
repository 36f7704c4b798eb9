"""The path of one ray through a web. numba compiles these functions."""

import math
from typing import NamedTuple

import numba
import numpy as np

from .microscope import TEXTURE_SIZE
from .substrate import BORDER as SUBSTRATE_BORDER

CELL_SIZE = 3.0  # of the distance grid, pixels
MAX_INTERSECTIONS = 12
BRIGHTFIELD, REFLECTED, FLUORESCENCE = range(3)
Vector = tuple[float, float, float]

SAMPLE_DTYPE = np.dtype(
    [(name, "f8", 3) for name in ("center", "tangent", "lateral", "binormal")]
    + [(name, "f8") for name in ("half_width", "half_height", "lumen_ratio", "refractive_index")]
    + [(name, "f8") for name in ("absorbance", "strength", "texture_amplitude")]
    + [("first", "i8"), ("last", "i8")],  # the indices of the body's end samples
    align=True,
)


class SceneArrays(NamedTuple):
    """The bodies' samples, the distance grid that leads a ray to the nearest of them, and the textures."""

    samples: np.ndarray
    distances: np.ndarray
    nearest_samples: np.ndarray
    texture_table: np.ndarray
    substrate_image: np.ndarray


class SceneConstants(NamedTuple):
    """The position of the grid, the illumination and the shading parameters of `Material`."""

    grid_origin: Vector
    imaging: int
    condenser_sine: float
    stray_light: float
    lamp_direction: Vector
    substrate_plane: Vector  # the depth at y = x = 0, and its slopes along y and x
    albedo: float
    specular_gain: float
    specular_exponent: float
    bump_amplitude: float
    lambertian_fraction: float
    limb_exponent: float
    opacity: float
    attenuation_per_px: float
    texture_scale: tuple[float, float]


compile_inline = numba.njit(fastmath=True, error_model="numpy", forceinline=True)


@compile_inline
def dot(a: Vector, b: Vector) -> float:
    """Return the scalar product of `a` and `b`."""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@compile_inline
def add_scaled(start: Vector, direction: Vector, scale: float) -> Vector:
    """Return `start + direction * scale`."""
    return start[0] + direction[0] * scale, start[1] + direction[1] * scale, start[2] + direction[2] * scale


@compile_inline
def _scale_vector(vector: Vector, scale: float) -> Vector:
    return vector[0] * scale, vector[1] * scale, vector[2] * scale


@compile_inline
def _intersect_cylinder(sample: np.record, point: Vector, direction: Vector, scale: float) -> tuple[float, float]:
    """Return the entry and exit distances of the cylinder at `sample`, scaled by `scale`; both -1 for a miss."""
    offset = add_scaled(point, sample.center, -1.0)
    u, v = dot(offset, sample.lateral) / sample.half_width, dot(offset, sample.binormal) / sample.half_height
    du, dv = dot(direction, sample.lateral) / sample.half_width, dot(direction, sample.binormal) / sample.half_height
    a, b = du * du + dv * dv + 1e-12, u * du + v * dv
    discriminant = b * b - a * (u * u + v * v - scale * scale)
    if discriminant <= 0:
        return -1.0, -1.0
    return (-b - math.sqrt(discriminant)) / a, (-b + math.sqrt(discriminant)) / a


@compile_inline
def _compute_normal(sample: np.record, point: Vector) -> Vector:
    offset = add_scaled(point, sample.center, -1.0)
    u, v = dot(offset, sample.lateral) / sample.half_width**2, dot(offset, sample.binormal) / sample.half_height**2
    norm = math.sqrt(u * u + v * v) + 1e-12
    return add_scaled(_scale_vector(sample.lateral, u / norm), sample.binormal, v / norm)


@compile_inline
def _refract_ray(direction: Vector, normal: Vector, index_ratio: float) -> tuple[Vector, float]:
    """Apply Snell's law; `normal` faces the ray. Also return the transmittance, by Schlick's approximation."""
    cosine = -dot(direction, normal)
    squared_cosine = 1 - index_ratio * index_ratio * (1 - cosine * cosine)
    if squared_cosine <= 0:
        return direction, 0.0
    refracted_cosine = math.sqrt(squared_cosine)
    refracted = add_scaled(_scale_vector(direction, index_ratio), normal, index_ratio * cosine - refracted_cosine)
    normal_reflectance = ((1 - index_ratio) / (1 + index_ratio)) ** 2
    grazing_reflectance = min(25 * normal_reflectance, 1.0) * (1 - min(abs(cosine), refracted_cosine)) ** 5
    return refracted, (1 - normal_reflectance) * (1 - grazing_reflectance)


@compile_inline
def _cross_body(sample: np.record, point: Vector, direction: Vector) -> tuple[Vector, Vector, float, float]:
    """Return the exit point and direction, the transmittance and the path length in the material."""
    direction, transmittance = _refract_ray(direction, _compute_normal(sample, point), 1 / sample.refractive_index)
    path_length = _intersect_cylinder(sample, point, direction, sample.lumen_ratio)[0] if sample.lumen_ratio else 0.0
    if path_length > 0:
        point = add_scaled(point, direction, path_length)
        direction, entering = _refract_ray(direction, _compute_normal(sample, point), sample.refractive_index)
        point = add_scaled(point, direction, _intersect_cylinder(sample, point, direction, sample.lumen_ratio)[1])
        inward = _scale_vector(_compute_normal(sample, point), -1.0)
        direction, leaving = _refract_ray(direction, inward, 1 / sample.refractive_index)
        transmittance *= entering * leaving
    chord = max(_intersect_cylinder(sample, point, direction, 1.0)[1], 0.0)
    point = add_scaled(point, direction, chord)
    inward = _scale_vector(_compute_normal(sample, point), -1.0)
    direction, leaving = _refract_ray(direction, inward, sample.refractive_index)
    return point, direction, transmittance * leaving, max(path_length, 0.0) + chord


@compile_inline
def _interpolate_periodic(image: np.ndarray, height: int, width: int, y: float, x: float) -> float:
    top, left = int(math.floor(y)), int(math.floor(x))  # noqa: RUF046 - CUDA's floor returns a float
    row, column = top % height, left % width
    next_row, next_column = (row + 1) * (row + 1 < height), (column + 1) * (column + 1 < width)
    upper = image[row, column] * (left + 1 - x) + image[row, next_column] * (x - left)
    lower = image[next_row, column] * (left + 1 - x) + image[next_row, next_column] * (x - left)
    return upper * (top + 1 - y) + lower * (y - top)


@compile_inline
def _sample_texture(scene: SceneArrays, constants: SceneConstants, index: int, point: Vector, shift: float) -> float:
    sample = scene.samples[index]
    offset = add_scaled(point, sample.center, -1.0)
    y = (index + dot(offset, sample.tangent)) / constants.texture_scale[0]
    x = (dot(offset, sample.lateral) + 0.5 * dot(offset, sample.binormal)) / constants.texture_scale[1] + sample.first
    return _interpolate_periodic(scene.texture_table, TEXTURE_SIZE, TEXTURE_SIZE, y + shift, x + shift)


@compile_inline
def _sample_substrate(scene: SceneArrays, constants: SceneConstants, point: Vector, direction: Vector) -> float:
    height, width = scene.substrate_image.shape
    depth, slope_y, slope_x = constants.substrate_plane
    normal = (1.0, -slope_y, -slope_x)
    if height == 1 or dot(direction, normal) < 0.05:
        return 1.0
    _, y, x = add_scaled(point, direction, (depth - dot(point, normal)) / dot(direction, normal))
    return _interpolate_periodic(scene.substrate_image, height, width, y + SUBSTRATE_BORDER, x + SUBSTRATE_BORDER)


@compile_inline
def _find_next_hit(
    scene: SceneArrays, origin: Vector, point: Vector, direction: Vector, excluded_first: int
) -> tuple[int, Vector]:
    """March to the next body whose first sample is not `excluded_first`; the sample index is -1 if there is none."""
    samples, distances = scene.samples, scene.distances
    while True:
        z, y, x = add_scaled(point, origin, -1.0)
        k, j, i = int(z / CELL_SIZE), int(y / CELL_SIZE), int(x / CELL_SIZE)
        if not (0 <= k < distances.shape[0] and 0 <= j < distances.shape[1] and 0 <= i < distances.shape[2]):
            return -1, point
        clearance = distances[k, j, i] - CELL_SIZE
        if clearance < CELL_SIZE:
            index = int(scene.nearest_samples[k, j, i])
            sample = samples[index]
            entry, exit_ = _intersect_cylinder(sample, point, direction, 1.0)
            if sample.first != excluded_first and exit_ > 0 and entry < CELL_SIZE:
                offset = add_scaled(add_scaled(point, direction, entry), sample.center, -1.0)
                index += int(math.floor(dot(offset, sample.tangent) + 0.5))  # noqa: RUF046
                if sample.first <= index <= sample.last:
                    entry, exit_ = _intersect_cylinder(samples[index], point, direction, 1.0)
                    if exit_ > 0:
                        return index, add_scaled(point, direction, entry)
        point = add_scaled(point, direction, max(clearance, CELL_SIZE))


@compile_inline
def _shade_surface(
    scene: SceneArrays, constants: SceneConstants, index: int, point: Vector, direction: Vector, texture: float
) -> float:
    """Return the diffuse plus the specular reflectance."""
    sample, lambertian = scene.samples[index], constants.lambertian_fraction
    normal = _compute_normal(sample, point)
    diffuse = constants.albedo * (1 - lambertian + lambertian * max(dot(normal, constants.lamp_direction), 0.0))
    if constants.limb_exponent:
        diffuse *= abs(dot(normal, direction)) ** constants.limb_exponent
    if constants.bump_amplitude:
        bump = constants.bump_amplitude
        normal = add_scaled(normal, sample.tangent, bump * _sample_texture(scene, constants, index, point, 40.0))
        normal = add_scaled(normal, sample.lateral, bump * _sample_texture(scene, constants, index, point, 80.0))
        normal = _scale_vector(normal, 1 / math.sqrt(dot(normal, normal)))
    alignment = dot(add_scaled(direction, normal, -2 * dot(direction, normal)), constants.lamp_direction)
    return diffuse + constants.specular_gain * math.exp(constants.specular_exponent * (alignment - 1) + texture)


@compile_inline
def _advance_to_grid(scene: SceneArrays, origin: Vector, point: Vector, direction: Vector) -> Vector:
    """Advance a ray that starts beside the grid to the grid's boundary."""
    boundary_y = origin[1] + (scene.distances.shape[1] * CELL_SIZE if direction[1] < 0 else 0.0)
    boundary_x = origin[2] + (scene.distances.shape[2] * CELL_SIZE if direction[2] < 0 else 0.0)
    distance = max((boundary_y - point[1]) / direction[1], (boundary_x - point[2]) / direction[2])
    return add_scaled(point, direction, max(distance, 0.0) + 1e-3)


@compile_inline
def trace_ray(scene: SceneArrays, constants: SceneConstants, y: float, x: float, direction: Vector) -> float:
    """Return the radiance along a ray that is traced backward from the objective and crosses slice 0 at `y`, `x`."""
    origin = constants.grid_origin
    point = add_scaled((0.0, y, x), direction, origin[0] / direction[0])
    point = _advance_to_grid(scene, origin, point, direction)
    weight, radiance, excluded_first = 1.0, 0.0, -1
    for _ in range(MAX_INTERSECTIONS):
        index, point = _find_next_hit(scene, origin, point, direction, excluded_first)
        if index < 0:
            break
        sample = scene.samples[index]
        excluded_first = sample.first
        texture = sample.texture_amplitude * _sample_texture(scene, constants, index, point, 1000.0)
        brightness = 0.0
        if constants.imaging != BRIGHTFIELD:
            brightness = sample.strength * math.exp(texture - constants.attenuation_per_px * max(point[0], 0.0))
        if constants.imaging == REFLECTED:
            opacity = constants.opacity * min(2 * sample.strength, 1.0)
            reflectance = _shade_surface(scene, constants, index, point, direction, texture)
            radiance += weight * opacity * brightness * reflectance
            weight *= 1 - opacity
            if weight < 0.01:
                break
        point, direction, transmittance, path_length = _cross_body(sample, point, direction)
        thickness = path_length / (2 * sample.half_height)
        if constants.imaging == FLUORESCENCE:
            radiance += weight * brightness * thickness
        weight *= transmittance * math.exp(-sample.absorbance * thickness - max(texture, -0.2))
        if weight < 1e-4:
            break
    substrate = _sample_substrate(scene, constants, point, direction)
    if constants.imaging != BRIGHTFIELD:
        return radiance + constants.stray_light * substrate * (weight if constants.imaging == REFLECTED else 1.0)
    sine = math.sqrt(direction[1] ** 2 + direction[2] ** 2) if direction[0] > 0 else 2.0
    illumination = min(max((1.1 - sine / constants.condenser_sine) * 5, 0.0), 1.0)
    return constants.stray_light * (0.5 + 0.5 * weight) + weight * illumination * substrate
