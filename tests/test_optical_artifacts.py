"""Highlights in the all-in-focus image, and hexagonal lens arrays."""

import numpy as np
import pytest
from scipy import ndimage, signal

import napari_fibercloud as fc


@pytest.mark.parametrize("background", [60, 130])
def test_saturated_highlights_have_no_halos(background):
    rng = np.random.default_rng(1)
    radiance = background + 40 * ndimage.gaussian_filter(rng.normal(size=(146, 178)), 1)
    radiance[(55, 90, 70), (60, 80, 120)] += (30_000, 50_000, 10_000)
    distances = np.hypot(*np.mgrid[-25:26, -25:26])
    disks = (np.clip(1.5 * abs(defocus) + 0.5 - distances, 0, 1) for defocus in range(-9, 14))
    slices = [ndimage.gaussian_filter(signal.fftconvolve(radiance, disk / disk.sum(), "valid"), 0.7) for disk in disks]
    stack = rng.normal(slices, 1.5).clip(0, 255).astype(np.uint8)
    assert np.count_nonzero(np.abs(fc.all_in_focus(stack) - stack[9].astype(int)) > 30) < 40


@pytest.mark.parametrize(("degrees", "options"), [(0, {"lens_pixels": 20.6}), (33, {})])
def test_hexagonal_lens_array_gives_the_true_depth(degrees, options):
    angles = np.radians([degrees, degrees + 60])
    basis = np.column_stack([np.sin(angles), np.cos(angles)])
    positions = np.moveaxis(np.indices((480, 560)), 0, -1) / 20.6 + 0.3
    neighbors = (np.floor(positions @ np.linalg.inv(basis))[..., None, :] + np.argwhere(np.ones((2, 2)))) @ basis
    offsets = positions[..., None, :] - neighbors
    offset = np.take_along_axis(offsets, np.linalg.norm(offsets, axis=-1).argmin(axis=-1)[..., None, None], 2)[:, :, 0]
    texture = 130 + 700 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(200, 200)), 5)
    scene_positions = np.moveaxis(5 * (positions - offset - offset * 40 / 3.3), -1, 0)
    aperture = np.clip(4 - 8 * np.linalg.norm(offset, axis=-1), 0, 1)
    mosaic = ndimage.map_coordinates(texture, scene_positions, order=1, mode="mirror") * aperture
    grid = fc.read_views(mosaic, pitch=1, focal_length=3.3, **options)
    np.testing.assert_allclose(grid.lattice.pitch_px, 20.6, atol=0.03)
    assert np.median(fc.reconstruct(grid).xyz[:, 2]) == pytest.approx(40, rel=0.04)
