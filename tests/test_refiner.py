from dataclasses import replace
from itertools import product

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_depth import make_edge_line, make_logits

import napari_fibercloud as fc
from napari_fibercloud.depth import point_refinement
from napari_fibercloud.depth.blocks import PredictionBlock
from napari_fibercloud.depth.edge_patches import INTENSITY_GRID, extract_edge_patches
from napari_fibercloud.depth.edges import extract_block_candidates
from napari_fibercloud.depth.refiner import RefinerOutput, select_logit_branch
from napari_fibercloud.inference.detector import SlicePrediction
from napari_fibercloud.io.models import load_model, save_model
from napari_fibercloud.numerics.metrics import score_cloud
from napari_fibercloud.numerics.streams import iter_windows
from napari_fibercloud.training.refiner_samples import build_refiner_samples, flip_refiner_samples


def extract_patches_along(*lines):
    logits = make_logits(*lines)
    (predictions,) = iter_windows(map(SlicePrediction, logits, logits), INTENSITY_GRID.z_radius, lambda _: len(logits))
    block = PredictionBlock(range(len(logits)), predictions)
    return block, (candidates := extract_block_candidates(block)), extract_edge_patches(candidates, block)


@given(st.floats(0, np.pi), st.floats(-0.12, 0.12), st.floats(-0.6, 0.6), st.floats(-1, 1))
def test_exact_outputs_move_points_onto_their_own_edge_only(angle, slope, z_offset, lateral_offset):
    detected_line, crossing_line = make_edge_line(9, angle, slope), make_edge_line(19, angle + 1)
    edges = np.concatenate(
        [
            detected_line + np.array([z_offset, lateral_offset * np.cos(angle), -lateral_offset * np.sin(angle)]),
            crossing_line,
        ]
    )
    block, candidates, patches = extract_patches_along(detected_line, crossing_line)
    targets, high_logits = build_refiner_samples(patches, edges).targets, np.full(len(patches.zyx), 5.0)
    anchors = point_refinement.build_anchor_points(
        patches, block.slice_indices, [RefinerOutput(*targets.T, -high_logits, high_logits)]
    )
    zyx = point_refinement.refine_candidates(
        candidates, anchors, block.slice_indices, block.slice_shape
    ).zyx + np.outer(candidates.local_slice_index, [1, 0, 0])
    zyx = zyx[np.all((zyx[:, 1:] > 5) & (zyx[:, 1:] < 34), axis=1)]
    is_moved, y, x = zyx[:, 0] < 16, zyx[:, 1] - 20.3, zyx[:, 2] - 19.6
    along, across = y * np.sin(angle) + x * np.cos(angle), y * np.cos(angle) - x * np.sin(angle)
    errors = np.abs(zyx[:, 0] - 9 - z_offset - slope * along)[is_moved]
    assert np.median(errors) < 0.03
    assert errors.max() < 0.15  # the angle of an anchor point at the border is imprecise
    assert np.abs(across - lateral_offset)[is_moved].max() < 0.45  # refinement does not remove per-point lateral noise
    assert zyx[~is_moved, 0] == pytest.approx(19, abs=0.02)


@pytest.mark.parametrize("height", range(40, 56))
def test_anchor_depths_are_smoothed_in_the_corners(height):
    shape = height, height + 1
    y, x = np.repeat(np.array(list(product(*((-0.5, side - 0.5) for side in shape)))), 2, axis=0).T
    zeros, ones = np.zeros(8), np.ones(8)
    anchors = point_refinement.AnchorPoints(
        zeros.astype(int), zeros, y, x, zeros, ones, zeros, np.tile([0, 0.2], 4), *[ones] * 3
    )
    z_offsets = point_refinement.smooth_anchor_depths(anchors, anchors, range(1), shape).z_offset
    assert z_offsets == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize("axis", [1, 2, 3])
def test_flipped_samples_have_the_targets_of_the_flipped_scene(axis):
    def build_samples(z_sign, along_sign, across_sign):
        steps = np.arange(-40.0, 40)[:, None]
        edge = np.array([11 + 0.4 * z_sign, 20 + 0.7 * across_sign, 16]) + steps * [
            0.05 * z_sign * along_sign,
            0.02 * along_sign * across_sign,
            1,
        ]
        samples = build_refiner_samples(extract_patches_along(np.array([11, 20, 16]) + steps * [0, 0, 1])[-1], edge)
        return type(samples)(*(column[2:3] for column in samples))  # the anchor point at x = 16

    expected = build_samples(*(-1 if axis == flip_axis else 1 for flip_axis in (1, 2, 3))).targets
    np.testing.assert_allclose(flip_refiner_samples(build_samples(1, 1, 1), (axis,)).targets, expected, atol=1e-3)


def test_each_refiner_branch_reduces_the_depth_error(web, cloud, tmp_path):
    model, errors = load_model(), []
    for refiner in ({}, select_logit_branch(model.refiner)):
        save_model(replace(model, refiner=refiner), tmp_path / "model", overwrite=True)
        errors.append(score_cloud(fc.reconstruct(web[0], model=tmp_path / "model").zyx, web[1].edges).depth_error)
    assert errors[0] > errors[1] > 1.15 * score_cloud(cloud.zyx, web[1].edges).depth_error


@pytest.mark.parametrize("options", [{}, {"depth_rule": "power"}])
@pytest.mark.parametrize("length", [1, 3, 32])
def test_unbinned_cloud_is_independent_of_block_length(slices, options, length, monkeypatch):
    expected = fc.reconstruct(slices, device="cpu", **options).candidates
    monkeypatch.setattr("napari_fibercloud.depth.blocks.CPU_BLOCK_SLICE_COUNT", length)
    np.testing.assert_allclose(fc.reconstruct(slices, device="cpu", **options).candidates, expected, atol=1e-3)


def test_model_with_one_flipped_bit_is_rejected(tmp_path, tiny_stack):
    save_model(load_model(), tmp_path / "model")
    stored = bytearray((tmp_path / "model").read_bytes())
    stored[-1000] ^= 1
    (tmp_path / "model").write_bytes(stored)
    with pytest.raises(fc.FibercloudError, match="corrupt"):
        fc.reconstruct(tiny_stack, model=tmp_path / "model")


def test_onnx_graph_with_external_data_is_rejected(tmp_path):
    graph = onnx.load_model_from_string(load_model().onnx_graph)
    onnx.external_data_helper.set_external_data(graph.graph.initializer[0], "notes.txt")
    save_model(replace(load_model(), onnx_graph=graph.SerializeToString()), tmp_path / "model")
    with pytest.raises(fc.FibercloudError, match="did not write"):
        load_model(tmp_path / "model")
