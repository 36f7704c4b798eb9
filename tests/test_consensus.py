import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from napari_fibercloud.annotation import agreement
from napari_fibercloud.annotation.consensus import (
    compute_nearest_distance,
    extract_center_line,
    find_consensus,
    rasterize_points,
)
from napari_fibercloud.annotation.scores import count_matches
from napari_fibercloud.core.annotations import Annotation, AnnotationMetadata
from napari_fibercloud.numerics.metrics import compute_smoothness
from napari_fibercloud.training.losses import compute_edge_loss

SHAPE = (60, 100)


def annotate_rows(*row_indices, reviewed=np.s_[:]):
    annotation = Annotation(AnnotationMetadata(observer="a"), np.zeros(SHAPE, bool), np.zeros(SHAPE, bool))
    annotation.edges[list(row_indices)] = annotation.reviewed[reviewed] = True
    return annotation


@given(st.integers(0, 5), st.floats(0, np.pi))
def test_center_line_is_independent_of_brush_width(radius, angle):
    line = np.array([30, 50]) + np.outer(np.linspace(-20, 20, 99), [np.sin(angle), np.cos(angle)])
    center_line = extract_center_line(
        Annotation(AnnotationMetadata(observer="a"), rasterize_points(line, SHAPE, radius), np.ones(SHAPE, bool))
    )
    assert compute_nearest_distance(center_line, line).mean() < 0.6
    assert np.mean(compute_nearest_distance(line, center_line) < 1.5) > 0.85


def test_close_lines_are_averaged_and_an_unmatched_line_is_unlabeled():
    consensus = find_consensus([annotate_rows(10, 30), annotate_rows(12)])
    assert set(consensus.agreed[:, 0]) == {11}
    assert set(consensus.disputed[:, 0]) == {30}
    assert consensus.labeled_mask[:, 50].tolist() == [abs(row - 30) > 3 for row in range(60)]


def test_majority_decides_and_adjudication_overrides():
    observers = [annotate_rows(10, 30), annotate_rows(10), annotate_rows(50)]
    assert set(find_consensus(observers).agreed[:, 0]) == {10}
    adjudicated = find_consensus(observers, annotate_rows(30, reviewed=np.s_[20:40]))
    assert (set(adjudicated.agreed[:, 0]), set(adjudicated.disputed[:, 0])) == ({10, 30}, {50})


def test_unreviewed_pixels_affect_neither_consensus_nor_loss():
    consensus = find_consensus([annotate_rows(10, 50, reviewed=np.s_[:40]), annotate_rows(reviewed=np.s_[20:40])])
    assert (set(consensus.agreed[:, 0]), len(consensus.disputed)) == ({10}, 0)
    logits = torch.zeros(SHAPE, requires_grad=True)
    compute_edge_loss(
        logits, torch.zeros(SHAPE), torch.from_numpy(consensus.labeled_mask).float(), balanced=True
    ).backward()
    assert logits.grad[:40].all()
    assert not logits.grad[40:].any()


def test_f_and_kappa_have_their_textbook_values():
    counts = agreement.count_pairs([annotate_rows(10, 30), annotate_rows(10)], 2)
    assert agreement.compute_tolerant_f(counts) == pytest.approx(2 / 3)
    expected_agreement = 10 / 60 * 5 / 60 + 50 / 60 * 55 / 60  # lines are five rows wide
    assert agreement.compute_kappa(counts) == pytest.approx((55 / 60 - expected_agreement) / (1 - expected_agreement))
    empty_counts = agreement.count_pairs([annotate_rows(), annotate_rows()], 2)
    assert (agreement.compute_tolerant_f(empty_counts), agreement.compute_kappa(empty_counts)) == (None, None)


def test_a_sharp_edge_has_more_kurtosis_than_a_blurred_one():
    y, x = np.indices((60, 60))
    step, noise = (y > x) * 100.0, np.random.default_rng(0).normal(0, 0.3, (60, 60))
    sharp, blurred = (
        agreement.compute_log_kurtosis(image + noise)[30, 30] for image in (step, ndimage.gaussian_filter(step, 5))
    )
    assert sharp > blurred + 1


def test_strict_and_tolerant_scores():
    consensus, x = find_consensus([annotate_rows(10, 30)]), np.arange(100.0)
    candidates = np.concatenate(
        [np.column_stack([0 * x, 0 * x + row, x, 0 * x + c]) for row, c in ((10, 0.9), (31, 0.9), (50, 0.3))]
    )
    scores = count_matches(candidates, np.zeros(SHAPE), consensus, np.ones(SHAPE, bool))
    assert [
        scores.interpolate_f(0.5),
        scores.interpolate_f(0.5, strict=True),
        scores.interpolate_f(0.2),
    ] == pytest.approx([1, 0.5, 0.8])
    assert scores.mean_error == pytest.approx(2 / 60)


def test_smoothness_is_the_variance_within_five_pixels():
    x = np.arange(4000.0)
    depth = np.random.default_rng(0).normal(0, 0.5, 4000)
    assert compute_smoothness(np.column_stack([depth, 0 * x, x])) == pytest.approx(0.25 * 4 / 5, rel=0.1)
    assert compute_smoothness(np.column_stack([0 * x, 0 * x, x])) == 0
