"""Permeability, porometry and capture against exact references."""

from itertools import combinations, product

import numpy as np
import pytest
from flow_geometries import ARRAY_PERMEABILITIES, create_channel, create_cylinder_array, create_tubes
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

import napari_fibercloud as fc
from napari_fibercloud.core.jobs import run_job
from napari_fibercloud.filtration import stokes
from napari_fibercloud.filtration.distance_fields import compensate_curvature
from napari_fibercloud.filtration.efficiency import compute_single_fiber_efficiency
from napari_fibercloud.filtration.observed_box import find_largest_rectangle


def solve_segmented(is_solid, **options):
    return fc.flow(
        np.repeat(is_solid, 1 + 4 * (is_solid.shape[2] == 1), axis=2),
        segmented=True,
        **{"pixel_size": 1, "z_step": 1} | options,
    )


@pytest.mark.parametrize("solidity", ARRAY_PERMEABILITIES)
def test_cylinder_array_has_the_reference_permeability_and_its_gap_as_bubble_point(solidity):
    distance, radius = create_cylinder_array(solidity, 56, (56, 56, 1))
    result = solve_segmented(distance < 0)
    assert result["permeability_m2"] * 1e12 == pytest.approx(ARRAY_PERMEABILITIES[solidity] * radius**2, rel=0.03)
    assert result["bubble_point_diameter_um"] == pytest.approx(56 - 2 * radius, rel=0.03)
    assert result["mean_flow_pore_diameter_um"] == pytest.approx(56 - 2 * radius, rel=0.05)
    assert result["sample_diameter_um"] == pytest.approx(2 * radius, rel=0.06)


@pytest.mark.parametrize(("solidity", "cell_size"), [(0.05, 17), (0.1, 17), (0.2, 12), (0.3, 16)])
def test_true_distances_resolve_cylinders_of_a_few_voxels(solidity, cell_size):
    distance, radius = create_cylinder_array(solidity, cell_size, (cell_size, cell_size, 1))
    solution = run_job(stokes.solve_stokes_flow(compensate_curvature(distance), 0.005))
    assert solution.permeability == pytest.approx(ARRAY_PERMEABILITIES[solidity] * radius**2, rel=0.04)


@pytest.mark.parametrize(
    ("is_solid", "permeability", "diameter"),
    [(*create_channel(12, (4, 17, 1)), 12), (*create_tubes([(11.5, 11.5, 9)], (4, 24, 24)), 18)],
)
def test_channel_and_tube_follow_poiseuille(is_solid, permeability, diameter):
    result = solve_segmented(is_solid, pixel_size=2, z_step=2, fluid="water", face_velocity=0.1)
    permeability_m2 = permeability * 4e-12
    assert result["permeability_m2"] / permeability_m2 == pytest.approx(1, abs=0.03)
    assert result["pressure_drop_pa"] == pytest.approx(1.002e-3 * 1e-3 * 8e-6 / permeability_m2, rel=0.03)
    assert result["air_permeability_mm_per_s"] == pytest.approx(1e5 * permeability_m2 / 1.81e-5 / 8e-6, rel=0.03)
    assert result["bubble_point_diameter_um"] == pytest.approx(2 * diameter, rel=0.05)
    assert result["efficiency"] is None
    np.testing.assert_allclose(result.field.velocity[0].mean(axis=(1, 2)), 1e-3, rtol=0.01)


def test_mean_flow_pore_is_that_of_the_tubes_that_carry_the_larger_flow():
    narrow_tubes = [(7.5 + 16 * row, 7.5 + 16 * column, 6) for row in range(4) for column in range(2)]
    result = solve_segmented(create_tubes([(15.5, 43.5, 8), *narrow_tubes], (2, 64, 56))[0])
    assert result["bubble_point_diameter_um"] == pytest.approx(16, rel=0.05)
    assert result["mean_flow_pore_diameter_um"] == pytest.approx(12, abs=1)
    diameters, fractions = result.sample.through_pores
    assert np.interp(-14, -diameters, fractions) == pytest.approx(8**4 / (8**4 + 8 * 6**4), abs=0.04)


@pytest.mark.parametrize("shift", [0, 7, 12])
def test_pore_at_a_side_is_as_wide_as_one_in_the_middle(shift):
    distance, radius = create_cylinder_array(0.1, 32, (32, 64, 1))
    result = solve_segmented(np.roll(distance < 0, shift, axis=1))
    assert result["bubble_point_diameter_um"] == pytest.approx(32 - 2 * radius, rel=0.04)


def test_penalty_rises_until_a_thin_membrane_passes_flow_only_through_its_hole():
    distance = np.full((12, 24, 24), 0.5, np.float32)
    distance[6] -= create_tubes([(11.5, 11.5, 3)], (1, 24, 24))[0][0]
    impermeable = run_job(stokes.solve_penalized_flow(distance, 1e5, 1e-4, "cpu"))
    solution = run_job(stokes.solve_stokes_flow(distance, 0.005))
    assert solution.permeability == pytest.approx(impermeable.permeability, rel=0.04)


def test_anisotropic_voxels_and_in_plane_flow():
    distance, radius = create_cylinder_array(0.2, 48, (48, 48, 1))
    result = solve_segmented((distance[::2] + distance[1::2]) < 0, z_step=2, in_plane=True)
    across = ARRAY_PERMEABILITIES[0.2] * radius**2
    along = radius**2 / 0.8 * (-np.log(0.2) - 1.476 + 0.4 - 0.02)  # Drummond and Tahir (1984)
    permeabilities = [result[f"permeability{axis}_m2"] * 1e12 for axis in ("", "_y", "_x")]
    assert permeabilities == pytest.approx([across, across, along], rel=0.06)


def test_iteration_count_does_not_grow_with_the_volume():
    small, large = (create_cylinder_array(0.1, 17, (size, size, 1))[0] for size in (40, 160))
    small_count, large_count = (
        run_job(stokes.solve_stokes_flow(each, 0.005)).iteration_count for each in (small, large)
    )
    assert large_count <= 1.25 * small_count


def test_unconverged_flow_is_an_error(monkeypatch):
    monkeypatch.setattr(stokes, "MAX_ITERATION_COUNT", 5)
    with pytest.raises(fc.FibercloudError, match="did not converge"):
        solve_segmented(create_cylinder_array(0.1, 20, (20, 20, 1))[0] < 0)


def test_single_fiber_efficiency_has_the_limits_of_its_mechanisms():
    def compute_efficiency(particle_um, velocity, density):
        return compute_single_fiber_efficiency(particle_um * 1e-6, 10e-6, 0.05, velocity, 1.81e-5, density)

    kuwabara = 0.7972
    peclet = 0.1 * 10e-6 / 5.3e-8  # with the tabulated diffusion coefficient of 10 nm particles
    assert compute_efficiency(0.01, 0.1, 1e3) == pytest.approx(
        2.9 * (kuwabara * peclet**2) ** (-1 / 3) + 0.624 / peclet, rel=0.02
    )
    # Without diffusion or inertia, the approximation of Lee and Liu (1982) applies.
    assert compute_efficiency(1, 1e4, 0) == pytest.approx(0.95 / kuwabara * 0.1**2 / 1.1, rel=0.05)
    assert compute_efficiency(5, 10, 1e3) == 1.5


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=5)))
def test_largest_rectangle_equals_that_of_an_exhaustive_search(mask):
    top, left, bottom, right = find_largest_rectangle(mask)
    blocks = [mask[a:b, c:d] for (a, b), (c, d) in product(combinations(range(6), 2), repeat=2)]
    assert mask[top:bottom, left:right].all()
    assert (bottom - top) * (right - left) == max(block.size * block.all() for block in blocks)
