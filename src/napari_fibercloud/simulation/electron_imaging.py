"""Scanning electron images: the shaded top surface of the web."""

import math

import numpy as np
from scipy.ndimage import gaussian_filter

from .bodies import Body, sample_smooth_noise
from .microscope import ElectronOptics, Material, create_texture_table
from .projection import project_body

SUBSAMPLING = 2


def render_electron_image(
    web: list[Body], optics: ElectronOptics, material: Material, shape: tuple[int, int], rng: np.random.Generator
) -> np.ndarray:
    """Return one image (1, y, x) with edge brightening, in which deep fibers are darker and less sharp."""
    grid_shape = (shape[0] * SUBSAMPLING, shape[1] * SUBSAMPLING)
    emission, depth = np.zeros(grid_shape, np.float32), np.full(grid_shape, 1.3 * optics.step_px, np.float32)
    table, detector_azimuth = create_texture_table(rng), rng.uniform(0, math.tau)
    for body in sorted(web, key=lambda body: -body.axis[:, 0].mean()):
        projection = project_body(body, grid_shape, SUBSAMPLING)
        samples = np.clip(np.rint(projection.arc_length).astype(int), 0, len(body.axis) - 1)
        fraction = projection.lateral_fraction
        rim = np.exp(-(1 - np.abs(fraction)) * body.half_width[samples] / optics.escape_depth)
        slope = (1 - np.sqrt(1 - fraction**2)) * material.lambertian_fraction
        facing = fraction * (body.lateral[:, 1:] @ [math.sin(detector_azimuth), math.cos(detector_azimuth)])[samples]
        log_yield = material.texture_amplitude * projection.sample_texture(table, material.texture_scale, rng)
        log_yield += material.staining_variation * sample_smooth_noise(len(body.axis), 80, rng)[samples]
        log_yield += optics.detector_asymmetry * facing - material.attenuation * projection.depth / optics.step_px
        brightness = body.strength * (1 + optics.edge_gain * rim + slope) * np.exp(log_yield)
        is_shallower = projection.depth < depth[projection.rows, projection.columns]
        pixel = projection.rows[is_shallower], projection.columns[is_shallower]
        emission[pixel] = brightness[is_shallower] + (1 - material.opacity) * (
            emission[pixel] - brightness[is_shallower]
        )
        depth[pixel] = projection.depth[is_shallower]

    emission, depth = (
        image.reshape(shape[0], SUBSAMPLING, shape[1], SUBSAMPLING).mean(axis=(1, 3))
        for image in (emission, depth / optics.step_px)
    )
    height_of_neighbors = np.maximum(depth - gaussian_filter(depth, 3 * 5 ** rng.random()), 0)
    emission *= np.exp(-4 * optics.occlusion * height_of_neighbors)
    weight = np.clip(depth, 0, 1) ** 2
    deep_sigma = math.hypot(optics.probe_sigma, optics.defocus_sigma)
    image = gaussian_filter(emission * (1 - weight), optics.probe_sigma) + gaussian_filter(
        emission * weight, deep_sigma
    )
    return image[None] + optics.background
