"""Diameters against exact wave optics, and the volume of ribbons."""

import runpy
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from accuracy import Row

import napari_fibercloud as fc
from napari_fibercloud.simulation.geometry import WebParameters
from napari_fibercloud.simulation.presets import create_preset_scene
from napari_fibercloud.simulation.rendering import render_scene

CYLINDER_DIAMETERS_PX, CYLINDER_APERTURES = (3, 5, 8, 14, 25, 45), (0.25, 0.5, 0.7)
MEDIUM_INDICES = {"air": 1.0, "water": 1.33, "oil": 1.47}
CYLINDER_PIXEL_UM, CYLINDER_SPACING_PX, CYLINDER_SHAPE = 0.645, 60, (20, 160, 224)
# Imaging, aspect ratio, width and z step; the pixel size is 1 µm.
RIBBON_CASES = (
    ("brightfield", 2, 24, 3),
    ("brightfield", 4, 32, 2.5),
    ("brightfield", 3, 24, 6),
    ("reflected", 2, 24, 3),
    ("reflected", 5, 30, 5),
    ("fluorescence", 3, 24, 2.5),
    ("confocal", 3, 18, 1.5),
    ("ct", 5, 20, 1),
)
RIBBON_SHAPE = (28, 144, 144)


def iter_cylinder_stacks(bench: Path) -> Iterator[tuple[str, float, float, np.ndarray, float]]:
    """Yield the medium, aperture, diameter in pixels, slices and z step of each cell of a Latin square."""
    script = runpy.run_path(str(bench / "make_cylinders.py"))
    render_cylinders = script["render_cylinders"]
    render_cylinders.__globals__["FIBER_SPACING_PX"] = CYLINDER_SPACING_PX
    for row, diameter in enumerate(CYLINDER_DIAMETERS_PX):
        for column, (medium, medium_index) in enumerate(MEDIUM_INDICES.items()):
            aperture = CYLINDER_APERTURES[(row + column) % len(CYLINDER_APERTURES)]
            settings = script["Cylinders"](
                diameter * CYLINDER_PIXEL_UM,
                CYLINDER_PIXEL_UM,
                z_step=4.0 if aperture < 0.3 else 2.0,
                objective_na=aperture,
                condenser_na=0.8 * aperture,
                medium_index=medium_index,
                seed=3 * row + column,
            )
            yield medium, aperture, diameter, render_cylinders(settings, CYLINDER_SHAPE), settings.z_step


def render_ribbons(imaging: str, aspect_ratio: float, width: float, z_step: float) -> np.ndarray:
    """Return the slices of a web of flat-lying ribbons of one size."""
    web = WebParameters((width, width), 0.45, tilt=0.04, flatness=1 / aspect_ratio, depth_range=(0.25, 0.75))
    scene, rng = create_preset_scene(imaging, web, 1.0, z_step, 0.4), np.random.default_rng(int(width))
    if hasattr(scene.optics, "direction_count"):
        scene = replace(scene, optics=replace(scene.optics, direction_count=64))
    intensity, _ = render_scene(scene, RIBBON_SHAPE, rng)
    return (rng.poisson(intensity.clip(min=0) * 4000) / 20).clip(max=255).astype(np.uint8)


def score_cylinders(bench: Path) -> Iterator[Row]:
    """Signed errors of the mean diameter, from the stack and from a cloud without its fitted sections."""
    yield "Medium", "NA", "Diameter, px", "Error, px", "Stated error, px", "Error as traced, px"
    for medium, aperture, diameter, slices, z_step in iter_cylinder_stacks(bench):
        calibration = {"pixel_size": CYLINDER_PIXEL_UM, "z_step": z_step}
        cloud = fc.reconstruct(slices, **calibration)
        fitted, traced = (
            fc.measure(slices, **calibration),
            fc.measure(replace(cloud, section_fits=cloud.section_fits[:0])),
        )
        fitted_px, stated_px, traced_px = (
            (value or np.nan) / CYLINDER_PIXEL_UM
            for value in (fitted["diameter_mean_um"], fitted["diameter_error_um"], traced["diameter_mean_um"])
        )
        errors = f"{fitted_px - diameter:+.2f}", f"{stated_px:.2f}", f"{traced_px - diameter:+.2f}"
        yield medium, str(aperture), str(diameter), *errors


def score_ribbons(_: Path) -> Iterator[Row]:
    """Signed errors of the width, and of the volume per unit length."""
    yield "Imaging", "Aspect ratio", "Thickness, slices", "Width, %", "Volume, %", "Upper bound"
    for imaging, aspect_ratio, width, z_step in RIBBON_CASES:
        result = fc.measure(render_ribbons(imaging, aspect_ratio, width, z_step), pixel_size=1, z_step=z_step)
        area = (result["fiber_volume_um3"] or np.nan) / (result["fiber_length_um"] or np.nan)
        yield (
            imaging,
            str(aspect_ratio),
            f"{width / aspect_ratio / z_step:.1f}",
            f"{100 * ((result['diameter_mean_um'] or np.nan) / width - 1):+.1f}",
            f"{100 * (area / (np.pi / 4 * width**2 / aspect_ratio) - 1):+.0f}",
            "yes" if "fiber_volume_um3" in result["upper_bounds"] else "no",
        )
