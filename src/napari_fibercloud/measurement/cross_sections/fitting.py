"""Fits sampled cross-sections with the network. This module imports no SciPy."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...core.cloud import YX_COLUMNS, Z_COLUMN
from ...core.geometry import Geometry
from ...core.section_fits import create_section_fits
from ...network.cross_section_network import SectionPrediction, normalize_sides, predict_sections
from .sampling import Sections, Stretches

# A fit is accepted inside the range of initial errors on which the network was trained, in the network's pixels.
MIN_FIBER_PROBABILITY = 0.9
MAX_RADIUS_CHANGE_RADII, MAX_RADIUS_CHANGE_PX = 0.3, 1.2
MAX_RELATIVE_ERROR = 0.4
POOLED_LOGIT_GAIN = 1.5  # the mean over sections is more reliable than one section's logit; empirical
UNKNOWN_THICKNESS_ERROR = 1.0
# A diffracted image shows the product of thickness and index contrast. Unless it shows the thickness this precisely, a
# ribbon looks like a round fiber of less contrast, and a logit below that of no evidence is only the network's prior.
MAX_WAVE_THICKNESS_ERROR, NO_EVIDENCE_RIBBON_LOGIT = 0.4, -1.0
MIN_RADIUS_ERROR_PX = 0.075  # on stacks that it has not seen, the network errs more than its smallest stated errors


class FittedSections(NamedTuple):
    """The fit of each stretch."""

    fits: np.ndarray  # (n,) of `SECTION_FIT_DTYPE`
    lateral_offset: np.ndarray  # (n,): of the fitted axis along the stretch's normals, in pixels
    depth_offset: np.ndarray  # (n,): of the fitted axis from the stretch, in slices
    is_accepted: np.ndarray  # (n,): false where the section is unlike the training data


def _combine_modes(prediction: SectionPrediction) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean log radius ratio and its systematic and random errors, over the network's two modes.

    All sections were taken with the same optics, so they share the probability of each mode.
    """
    wave_probability = (1 + math.tanh(POOLED_LOGIT_GAIN * prediction.wave_logit.mean() / 2)) / 2
    probabilities = np.array([1 - wave_probability, wave_probability])
    log_ratios = np.array([prediction.log_radius_ratio, prediction.wave_log_radius_ratio])
    log_errors = np.array(
        [
            [prediction.log_systematic_error, prediction.wave_log_systematic_error],
            [prediction.log_random_error, prediction.wave_log_random_error],
        ]
    )
    systematic_variance, random_variance = probabilities @ np.exp(2 * log_errors.clip(-7, 1))
    log_ratio = probabilities @ log_ratios
    return (
        log_ratio,
        np.sqrt(systematic_variance + probabilities @ (log_ratios - log_ratio) ** 2),
        np.sqrt(random_variance),
    )


def fit_sections(
    weights: Mapping[str, np.ndarray], sections: Sections, stretches: Stretches, geometry: Geometry, z_binning: int
) -> FittedSections:
    """Fit each section. The calibration in `geometry` affects only the thickness."""
    z_step, _, pixel_size = geometry.spacing
    z_step_px = z_step / pixel_size if z_step and pixel_size else 1.0
    chord = stretches.positions[:, -1] - stretches.positions[:, 0]
    tilt_cosine = np.cos(np.arctan2(chord[:, Z_COLUMN] * z_step_px, stretches.length))
    row_step_px = z_step_px * z_binning * tilt_cosine / sections.pixel_scale
    inputs = (values.astype(np.float32) for values in (sections.row_mask, sections.radius, row_step_px))
    outputs = predict_sections(weights, normalize_sides(sections.images, sections.row_mask), *inputs)
    prediction = SectionPrediction(*np.array(outputs, float))
    log_ratio, systematic_error, random_error = _combine_modes(prediction)

    lateral_offset = prediction.lateral_offset * sections.pixel_scale
    depth_offset = (
        sections.center_z + prediction.depth_offset * z_binning - stretches.positions[..., Z_COLUMN].mean(axis=1)
    )
    middle = slice(stretches.positions.shape[1] // 2 - 1, stretches.positions.shape[1] // 2 + 1)
    center, normal = stretches.positions[:, middle].mean(axis=1), stretches.normals[:, middle].mean(axis=1)
    radius = sections.radius * np.exp(log_ratio.clip(-3, 3))
    fits = create_section_fits(len(radius))
    fits["z"] = center[:, Z_COLUMN] + depth_offset
    fits["y"], fits["x"] = (center[:, YX_COLUMNS] + normal * lateral_offset[:, None]).T
    fits["direction"], fits["length"] = np.arctan2(*chord[:, YX_COLUMNS].T), stretches.length
    fits["radius"] = radius * sections.pixel_scale
    fits["random_error"] = random_error
    fits["systematic_error"] = np.hypot(systematic_error, MIN_RADIUS_ERROR_PX / radius)
    fits["resolution"] = np.exp(prediction.log_resolution.clip(0, 4)) * sections.pixel_scale
    fits["thickness_ratio"], fits["thickness_error"] = 1, UNKNOWN_THICKNESS_ERROR
    if z_step and pixel_size:
        fits["ribbon_logit"] = prediction.ribbon_logit
        fits["thickness_ratio"] = np.exp(prediction.log_thickness_ratio.clip(-3, 3))
        fits["thickness_error"] = np.exp(prediction.log_thickness_error.clip(-5, 0))
        if prediction.wave_logit.mean() > 0 and np.median(fits["thickness_error"]) > MAX_WAVE_THICKNESS_ERROR:
            fits["ribbon_logit"] = prediction.ribbon_logit.clip(min=NO_EVIDENCE_RIBBON_LOGIT)

    # An unresolved fiber appears as wide as the resolution.
    max_apparent_radius = np.hypot(radius, fits["resolution"] / sections.pixel_scale / 2)
    radius_change = np.maximum(radius - sections.radius, sections.radius - max_apparent_radius)
    is_accepted = (
        (prediction.fiber_logit > math.log(MIN_FIBER_PROBABILITY / (1 - MIN_FIBER_PROBABILITY)))
        & (radius_change < MAX_RADIUS_CHANGE_RADII * sections.radius + MAX_RADIUS_CHANGE_PX)
        & (np.hypot(fits["random_error"], fits["systematic_error"]) < MAX_RELATIVE_ERROR)
        & (np.ptp(np.where(sections.row_mask[..., None], sections.images, 0), axis=2).max(axis=1) > 0)
    )
    return FittedSections(fits, lateral_offset, depth_offset, is_accepted)
