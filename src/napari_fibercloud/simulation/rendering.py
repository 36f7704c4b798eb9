"""A web under an instrument, rendered to a noise-free intensity and its ground truth."""

from dataclasses import dataclass

import numpy as np

from .bodies import Body
from .electron_imaging import render_electron_image
from .geometry import WebParameters, generate_web
from .ground_truth import FiberSamples, compute_fiber_samples
from .microscope import ElectronOptics, Material, Optics, SectioningOptics
from .ray_optics import render_rays
from .sectioning import render_sections
from .substrate import Substrate
from .wave_optics import render_waves


@dataclass(frozen=True)
class Scene:
    """All parameters of an image except the camera's."""

    web: WebParameters
    optics: Optics | SectioningOptics | ElectronOptics
    material: Material
    substrate: Substrate | None = None  # rendered only by ray optics


def render_scene(
    scene: Scene,
    shape: tuple[int, int, int],
    rng: np.random.Generator,
    truth_margin: float = 0.0,
    device: str = "cpu",
) -> tuple[np.ndarray, FiberSamples]:
    """Return the intensity (z, y, x), whose 99.9th percentile is near 1, and the ground truth.

    An electron image has one slice, and its ground truth lies in that slice.
    """
    is_single_image = isinstance(scene.optics, ElectronOptics)
    shape, step_px = ((2, *shape[1:]) if is_single_image else shape), scene.optics.step_px
    web = generate_web(scene.web, np.subtract(shape, 1) * np.array([step_px, 1, 1]), rng)
    truth = compute_fiber_samples(web, shape, step_px, truth_margin)
    if is_single_image:
        truth.edges[:, 0] = truth.axes[:, 0] = 0
    intensity = _render_web(web, scene, shape, rng, device)
    if isinstance(scene.optics, SectioningOptics):  # nothing is occluded, and fibers may fill under 0.1 % of the volume
        truth.edges[:, 4] = truth.axes[:, 5] = 1
        foreground = intensity[intensity > (intensity.max() + 9 * intensity.min()) / 10]
        return intensity / max(float(np.percentile(foreground, 98)) if foreground.size else 1, 0.05), truth
    return intensity / max(float(np.percentile(intensity[:, ::2, ::2], 99.9)), 1e-6), truth


def _render_web(
    web: list[Body], scene: Scene, shape: tuple[int, int, int], rng: np.random.Generator, device: str
) -> np.ndarray:
    optics, material = scene.optics, scene.material
    if isinstance(optics, ElectronOptics):
        return render_electron_image(web, optics, material, shape[1:], rng)
    if isinstance(optics, SectioningOptics):
        return render_sections(web, optics, material, shape, rng, device)
    if not web:
        return np.ones(shape, np.float32)
    if optics.uses_wave_optics:
        return render_waves(web, optics, material, shape, rng, device)
    return render_rays(web, optics, material, shape, rng, scene.substrate)
