import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, special

from napari_fibercloud.depth.blocks import stack_shifted
from napari_fibercloud.depth.dim import (
    POWER_HALO_SLICES,
    compute_focus_power,
    extract_ridge_points,
    select_depth_by_power,
)
from napari_fibercloud.network.quantization_parameters import LOGIT_QUANTIZATION
from napari_fibercloud.numerics.filters import (
    apply_band_pass,
    apply_box_blur,
    apply_gaussian_blur,
    bin_pixels,
    upsample_linear,
)
from napari_fibercloud.numerics.streams import iter_windows
from napari_fibercloud.training.labels import draw_labels, unpack_labels

SHAPE = (24, 40, 40)


def make_edge_line(depth, angle, slope=0.0):
    along = np.arange(-40.0, 40)
    return np.column_stack([depth + slope * along, 20.3 + along * np.sin(angle), 19.6 + along * np.cos(angle)])


def make_logits(*lines):
    edges = np.concatenate([np.column_stack([line, np.gradient(line, axis=0)[:, :0:-1] * [1, -1]]) for line in lines])
    labels = draw_labels(torch.from_numpy(edges), torch.zeros(len(edges), dtype=torch.bool), SHAPE)
    return LOGIT_QUANTIZATION.quantize_values(special.logit(0.996 * unpack_labels(labels)[0].numpy() + 1e-4))


def extract_points(logits):
    candidates = extract_ridge_points(stack_shifted(logits, 1), 0.3)
    return candidates.zyx + np.outer(candidates.local_slice_index + 1, [1, 0, 0])


@given(st.floats(8, 14), st.floats(0, np.pi), st.floats(-0.15, 0.15))
def test_ridge_points_are_thin_and_subvoxel_accurate(depth, angle, slope):
    zyx = extract_points(make_logits(make_edge_line(depth, angle, slope)))
    zyx = zyx[np.all((zyx[:, 1:] > 2) & (zyx[:, 1:] < 37), axis=1)]
    y, x = zyx[:, 1] - 20.3, zyx[:, 2] - 19.6
    along, across = y * np.sin(angle) + x * np.cos(angle), y * np.cos(angle) - x * np.sin(angle)
    assert np.abs(zyx[:, 0] - depth - slope * along).max() < 0.1
    assert np.abs(across).max() < 0.25
    assert 0.65 < len(zyx) / np.ptp(along) < 1.45


def test_crossing_edges_give_two_depths_at_one_pixel():
    zyx = extract_points(make_logits(make_edge_line(6.3, 0), make_edge_line(12.8, np.pi / 2)))
    crossing = zyx[np.all(np.rint(zyx[:, 1:]) == 20, axis=1)]
    assert crossing[:, 0] == pytest.approx([6.3, 12.8], abs=0.05)


def test_focus_power_equals_integrated_power_spectrum():
    image = np.random.default_rng(0).random((40, 40))
    patch = apply_band_pass(image)[13:28, 10:25]
    assert compute_focus_power(image)[20, 17] == pytest.approx(
        (np.abs(np.fft.fft2(patch)) ** 2).sum() / 15**4, rel=1e-4
    )


def test_power_rule_selects_the_power_peak():
    step = np.tile((np.arange(40) > 20).astype(np.float32)[:, None], 40)
    slices = np.stack([ndimage.gaussian_filter(step, np.hypot(0.7, 0.5 * (z - 12.3))) for z in range(24)])
    logits = make_logits(make_edge_line(11.2, 0))
    z_window = np.s_[11 - POWER_HALO_SLICES : 12 + POWER_HALO_SLICES, None]
    candidates = select_depth_by_power(
        extract_ridge_points(logits[10:13, None], 0.1), logits[z_window], compute_focus_power(slices)[z_window], 0.01
    )
    assert len(candidates.zyx) == 40
    assert 11 + candidates.zyx[:, 0] == pytest.approx(12.3, abs=0.15)


@given(st.integers(1, 300), st.sampled_from([1, 7, 900]), st.integers(1, 8))
def test_the_filters_match_scipy(height, width, radius):
    image = np.random.default_rng(0).random((height, width))
    np.testing.assert_allclose(
        apply_box_blur(image, radius), ndimage.uniform_filter(image, 2 * radius + 1, mode="nearest")
    )
    expected = ndimage.gaussian_filter(image, radius / 2.5, mode="nearest", radius=radius)
    np.testing.assert_allclose(apply_gaussian_blur(image, radius / 2.5 - 1e-12), expected)


@pytest.mark.parametrize("factor", [2, 3, 5])
def test_upsampling_inverts_binning_on_a_ramp(factor):
    ramp = np.add.outer(np.arange(31.0), 2 * np.arange(37.0))
    inside = np.s_[factor : -2 * factor, factor : -2 * factor]
    np.testing.assert_allclose(
        upsample_linear(bin_pixels(ramp, factor), factor, ramp.shape)[inside], ramp[inside], atol=1e-4
    )


@given(st.integers(0, 9), st.integers(0, 6), st.integers(1, 5))
def test_iter_windows_replicates_the_ends(count, halo, length):
    spans = [np.arange(first - halo, min(first + length, count) + halo) for first in range(0, count, length)]
    expected = [span.clip(0, count - 1).tolist() for span in spans]
    assert list(iter_windows(range(count), halo, lambda _: length)) == expected
