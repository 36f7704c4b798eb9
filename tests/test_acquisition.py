"""The checks of an acquisition: what they drop or exclude, and what they must leave alone."""

from dataclasses import replace

import numpy as np
import pytest
from acquisition_faults import ACQUISITION_FAULTS, add_blade, add_noise, add_padding
from scipy import ndimage
from still_stacks import render_still_stack

import napari_fibercloud as fc
from napari_fibercloud.acquisition.inspection import StackInspector
from napari_fibercloud.acquisition.validation import validate_stack
from napari_fibercloud.core.jobs import run_job


def validate_array(pixels, **changes):
    return run_job(validate_stack(StackInspector(replace(fc.Stack.from_array(pixels), **changes))))


def get_codes(result):
    return [diagnostic.code for diagnostic in result.diagnostics]


def render_flat_sample(image, slice_count=21):
    """Return a stack of a flat sample that is in focus in the middle slice."""
    sigmas = np.hypot(0.7, 0.8 * (np.arange(slice_count) - slice_count // 2))
    return add_noise(np.stack([ndimage.gaussian_filter(image.astype(float), sigma) for sigma in sigmas]))


@pytest.mark.parametrize(
    ("fault", "code", "excluded_fraction"),
    [
        ("field stop", "field_stop_excluded", 1 - np.pi * 88**2 / (176 * 208)),
        ("half covered", "field_stop_excluded", 0.5),
        ("painted rectangle", "field_stop_excluded", 1 / 6),
        ("NaN region", "nan_regions_excluded", 1 / 3),
    ],
)
def test_static_area_is_excluded(slices, fault, code, excluded_fraction):
    acquisition = validate_array(ACQUISITION_FAULTS[fault](slices))
    assert get_codes(acquisition) == [code]
    assert 0 <= (~acquisition.stack.valid_area.get_mask()).mean() - excluded_fraction < 0.05
    assert np.isfinite(acquisition.stack.image(3)).all()


@pytest.mark.parametrize("is_dark_field", [False, True])
def test_vignetted_corners_are_excluded(slices, is_dark_field):
    pixels = (15 + 2 * (np.quantile(slices, 0.9) - slices)).clip(15, 255) if is_dark_field else slices
    mask = validate_array(ACQUISITION_FAULTS["vignetting"](pixels)).stack.valid_area.get_mask()
    radii = np.hypot(*(np.indices(mask.shape) - [[[88]], [[104]]])) / 88
    assert mask[radii < 0.95].all()
    assert not mask[radii > 1.2].any()  # under a third of the light


@pytest.mark.parametrize(
    "convert",
    [
        lambda padded: padded,
        lambda padded: np.where(padded, padded + np.uint16(30_000), 0),
        lambda padded: np.where(padded, padded, np.float32("nan")),
        lambda padded: np.stack([padded] * 3, axis=-1),
    ],
    ids=["uint8", "offset", "nan", "rgb"],
)
def test_padding_is_excluded_exactly_in_each_slice(slices, convert):
    padded = add_padding(slices.clip(min=1))
    area = validate_array(convert(padded)).stack.valid_area
    np.testing.assert_array_equal([area.get_mask(z) for z in range(len(padded))], padded > 0)


def test_padding_of_a_rotation_is_excluded(slices):
    rotated = np.stack([ndimage.rotate(image, z / 4, reshape=False, order=1) for z, image in enumerate(slices)])
    mask = validate_array(rotated).stack.valid_area.get_mask(20)
    assert (mask != (rotated[20] > 0)).mean() < 0.002


@pytest.mark.parametrize(
    ("source_indices", "code", "kept_indices", "first_z"),
    [
        ([*range(20), *[-1] * 8], "blank_slices_dropped", range(20), 0),
        ([-1, -1, *range(2, 28)], "blank_slices_dropped", range(2, 28), 2),
        ([*range(12), -1, *range(13, 28)], "blank_slices_dropped", [*range(12), *range(13, 28)], 0),
        ([14, *range(1, 28)], "stale_slices_dropped", range(1, 28), 1),
        ([*range(18), *[17] * 10], "repeated_slices_dropped", range(18), 0),
        ([*[8] * 8, *range(8, 28)], "repeated_slices_dropped", range(8, 28), 8),
        ([*range(12), *[11] * 4, *range(12, 28)], "repeated_slices_dropped", range(28), 0),
        ([*range(12), *[11] * 4, *range(16, 28)], "repeated_slices_dropped", [*range(12), *range(16, 28)], 0),
        ([*range(28), *range(27, -1, -1)], "repeated_sweep_dropped", range(28), 0),
        ([*range(28), *range(26, 8, -1)], "repeated_sweep_dropped", range(28), 0),
        ([*range(28), *range(26, 0, -1), *range(28)], "repeated_sweep_dropped", range(28), 0),
        ([*range(28), *range(28)], "repeated_sweep_dropped", range(28), 0),
    ],
)
def test_valid_slices_keep_their_true_depths(slices, source_indices, code, kept_indices, first_z):
    pixels = add_noise(slices[source_indices])
    pixels[np.equal(source_indices, -1)] = 0
    acquisition = validate_array(pixels)
    assert code in get_codes(acquisition)
    assert (acquisition.stack.z_positions + acquisition.first_z).tolist() == list(kept_indices)
    assert acquisition.first_z == first_z
    for index, source_index in enumerate(kept_indices):
        assert np.abs(acquisition.stack.image(index) - slices[source_index].astype(int)).mean() < 1


def test_dropped_slices_are_named_in_the_order_of_the_file(slices):
    pixels = slices.copy()
    pixels[:3] = 0
    (diagnostic,) = validate_array(pixels, geometry=fc.Geometry(flipped=True)).diagnostics
    assert diagnostic.fields == {"slice_count": 3, "slices": "25 to 27"}


def test_imaged_data_is_left_alone(slices):
    rng, median = np.random.default_rng(0), float(np.median(slices))
    sections = np.zeros((24, 96, 96))
    for z, position in zip(range(7, 17), rng.integers(5, 90, 10), strict=True):
        (sections[z] if z % 2 else sections[z].T)[position] = 3000
    rod = np.where(np.arange(128) < 30, 5, 200) * np.ones((128, 1))
    stacks = {
        "clean": slices,
        "saturated background": (slices * (280 / median)).clip(0, 255).astype(np.uint8),
        "clipped background": (0.9 * median - slices).clip(min=0).astype(np.uint8),
        "empty end slices": ndimage.gaussian_filter(sections, 1.2).clip(0, 255).astype(np.uint8),
        "haze of a centered bundle": render_still_stack("aligned", "widefield", seed=180),
        "flat sample": render_flat_sample(slices[14]),
        "opaque rod along the border": render_flat_sample(rod),
        "noise": rng.integers(90, 110, (12, 64, 64), np.uint8),
    }
    assert {name: get_codes(validate_array(pixels)) for name, pixels in stacks.items()} == {name: [] for name in stacks}


def test_constant_focus_gives_no_points(slices):
    cloud = fc.reconstruct(add_noise(slices[[14] * 8], 2))
    assert (len(cloud.candidates), get_codes(cloud)) == (0, ["focus_constant"])


def test_half_covered_field_gives_the_solidity_of_the_other_half(slices, cloud):
    covered = fc.measure(add_blade(slices), pixel_size=1.0, z_step=5.0)
    expected = fc.measure(replace(cloud, valid_area=covered.traced.valid_area))
    assert covered["field_area_um2"] == pytest.approx(176 * 208 / 2, rel=0.04)
    assert covered["solidity"] == pytest.approx(expected["solidity"], rel=0.15)


def test_blank_ends_give_the_acquired_slices_as_lower_bounds(slices):
    pixels = slices.copy()
    pixels[:2] = pixels[17:] = 0
    aborted, acquired = fc.reconstruct(pixels), fc.reconstruct(slices[2:17])
    np.testing.assert_allclose(aborted.zyx - [2, 0, 0], acquired.zyx, atol=1e-4)
    assert aborted.extent == slices.shape
    assert "thickness_um" in fc.measure(aborted, pixel_size=1.0, z_step=5.0)["lower_bounds"]


def test_all_in_focus_image_ignores_dropped_slices(slices):
    pixels = slices[:, :64, :64].copy()
    pixels[17:] = 0
    np.testing.assert_array_equal(fc.all_in_focus(pixels), fc.all_in_focus(pixels[:17]))


def test_checks_can_be_turned_off(slices):
    assert "focus_constant" not in get_codes(fc.reconstruct(slices[[14] * 4, :48, :48], check=False))


def test_severe_clipping_is_reported(slices, cloud):
    overexposed = (slices * (450 / np.median(slices))).clip(0, 255).astype(np.uint8)
    assert "edges_clipped" in get_codes(fc.reconstruct(overexposed))
    assert "edges_clipped" not in get_codes(cloud)


def test_clean_stack_has_no_valid_area(cloud):
    assert cloud.valid_area is None
