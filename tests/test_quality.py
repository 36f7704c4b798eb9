"""Intervals, diameter populations and the quality verdict, on center lines whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest
from quality import sample_chord_lengths, sample_log_normal, score_sampling_intervals
from scipy import ndimage

import napari_fibercloud as fc
from napari_fibercloud.core.diagnostics import DiagnosticCode, create_diagnostic
from napari_fibercloud.core.micrograph import create_micrograph
from napari_fibercloud.core.quality import parse_quality
from napari_fibercloud.core.section_fits import create_section_fits
from napari_fibercloud.core.stack import replace_geometry
from napari_fibercloud.io.centerlines import load_centerlines, save_centerlines
from napari_fibercloud.measurement.lot_comparison import compare_lots
from napari_fibercloud.measurement.populations import find_populations
from napari_fibercloud.quality.image_contrast import record_image_contrast
from napari_fibercloud.quality.verdict import INVALID_REASON
from napari_fibercloud.reporting.batch_report import compute_mean_interval

EXTENT = (40, 240, 120)
BLEND_DIAMETERS = [5.8, 6.0, 6.2] * 4 + [11.6, 12.0, 12.4] * 2


def create_fibers(diameters, systematic_error=0.005, **fields):
    """Return parallel fibers along x that span the field, with fitted sections. One pixel is 1 µm."""
    rows, columns = np.linspace(15, 105, len(diameters)), np.linspace(-0.5, EXTENT[2] - 0.5, 41)
    depths = 10 + 7 * np.arange(len(diameters)) % 20
    lines = {
        fiber_id: np.column_stack(np.broadcast_arrays(depth, row, columns, diameter / 2, 0.9))
        for fiber_id, (depth, row, diameter) in enumerate(zip(depths, rows, diameters, strict=True), 1)
    }
    fits = create_section_fits(len(diameters))
    fits["z"], fits["y"], fits["x"], fits["length"], fits["radius"] = depths, rows, 60, 48, np.divide(diameters, 2)
    fits["random_error"], fits["systematic_error"], fits["resolution"] = 0.005, systematic_error, 1
    fits["ribbon_logit"], fits["thickness_ratio"], fits["thickness_error"] = -5, 1, 1
    return fc.Fibers(lines, fc.Geometry(4.0, (1.0, 1.0)), EXTENT, section_fits=fits, **fields)


def paint_fibers(fibers, background):
    """Return `fibers` with a micrograph that shows them dark on `background` (y, x)."""
    image = background.astype(float)
    for line in fibers.lines.values():
        image[np.abs(np.arange(EXTENT[1]) - line[0, 1]) <= line[0, 3]] = 0
    noise = np.random.default_rng(0).normal(0, 0.02, image.shape)
    return replace(fibers, micrograph=create_micrograph(ndimage.gaussian_filter(image, 1) + noise))


def create_background(kind):
    """Return a background (y, x) near 1. Its objects lie below row 130, beside the fibers."""
    rows, columns = np.indices(EXTENT[1:])
    if kind == "blocks":
        return 1 + 1.2 * ((rows > 130) & ((rows // 36 + columns // 40) % 2 == 0))
    if kind == "texture":
        return (
            1
            + 30
            * (rows > 130)
            * ndimage.gaussian_filter(np.random.default_rng(1).normal(size=rows.shape), 3) ** 3
            * 100
        )
    if kind == "missed fibers":
        return 1 - ((rows > 130) & (rows % 32 < 6))
    return 1 - (kind == "vignetting") * 0.6 * ((rows / 120 - 1) ** 2 + (columns / 60 - 1) ** 2) / 2


def get_reason_codes(result):
    return [reason["code"] for reason in result["quality_reasons"]]


def test_sampling_intervals_cover_the_population_with_few_fibers():
    _header, *rows = score_sampling_intervals(None, trial_count=25)
    coverage = np.array([row[2:] for row in rows], float).mean(axis=0)
    assert coverage.min() >= 88
    assert coverage.max() < 100


def test_interval_of_identical_fibers_is_the_measurement_error():
    result = fc.measure(create_fibers([10.0] * 12, systematic_error=0.025))
    assert result["intervals"]["diameter_mean_um"] == pytest.approx([9.56, 10.46], abs=0.1)
    assert result["fields_to_halve"]["diameter_mean_um"] is None
    assert "More fields cannot halve the interval of the mean diameter" in str(result)


def test_more_fields_do_not_reduce_the_systematic_error_of_a_lot():
    summary = fc.measure(create_fibers([10.0] * 3, systematic_error=0.025)).summary
    diameter = compare_lots({"a": [summary] * 20}).quantities[0]
    assert compute_mean_interval(diameter, "a") == pytest.approx([9.55, 10.45], abs=0.1)


def test_advised_field_count_halves_the_interval():
    diameters = list(np.linspace(4, 9, 10))
    result = fc.measure(create_fibers(diameters))
    pooled = fc.measure(create_fibers(diameters * result["fields_to_halve"]["diameter_mean_um"]))
    width, pooled_width = (np.ptp(entry["intervals"]["diameter_mean_um"]) for entry in (result, pooled))
    assert 0.38 < pooled_width / width < 0.55


@pytest.mark.parametrize("diameters", [[3, 30], [8, 8], [5, 6, 20], BLEND_DIAMETERS])
def test_intervals_are_finite_and_contain_their_values(diameters):
    result = fc.measure(create_fibers(diameters), machine_direction=30, density=1)
    for name, (lower, upper) in result.intervals.items():
        assert np.isfinite([lower, upper]).all(), name
        assert np.all((np.less_equal(lower, result.values[name])) & np.less_equal(result.values[name], upper)), name
    assert result.intervals["porosity"] == pytest.approx(1 - np.array(result.intervals["solidity"][::-1]), abs=1e-5)


def test_interval_of_an_upper_bound_reaches_zero():
    assert fc.measure(create_fibers([8] * 4), cross_section="ribbon")["intervals"]["solidity"][0] == 0


def test_blend_has_its_means_fractions_and_basis_weight():
    result = fc.measure(create_fibers(BLEND_DIAMETERS), population_densities=(0.9, 1.4))
    thin, thick = result["populations"]
    assert thin == pytest.approx(
        {"diameter_mean_um": 6, "diameter_std_um": 0.163, "length_fraction": 2 / 3, "volume_fraction": 1 / 3}
        | {"fiber_count": 12, "density_g_per_cm3": 0.9},
        rel=0.01,
    )
    assert (thick["diameter_mean_um"], thick["fiber_count"]) == (pytest.approx(12), 6)
    assert result.table["population"].tolist() == [1] * 12 + [2] * 6
    expected_weight = np.pi / 4 * (12 * 6**2 * 0.9 + 6 * 12**2 * 1.4) / EXTENT[1]
    assert result["basis_weight_g_per_m2"] == pytest.approx(expected_weight, rel=0.01)


def test_densities_without_matching_populations_give_no_basis_weight():
    result = fc.measure(create_fibers([8] * 10), population_densities="0.9:1.4")
    assert "2 densities" in result["unknown"]["basis_weight_g_per_m2"]


@pytest.mark.parametrize(
    "options",
    [{"population_densities": text} for text in ("0.9", "0.9,1.4", "0:1", "1:nan")]
    + [{"population_densities": "1:2", "density": 1}],
)
def test_invalid_densities_are_rejected(options):
    with pytest.raises(fc.FibercloudError, match="densit"):
        fc.measure(create_fibers([8]), **options)


@pytest.mark.parametrize(("means", "cv"), [([10], 0.6), ([10], 0.2), ([10, 16], 0.07), ([3, 8, 20], 0.12)])
def test_population_count_is_found(means, cv):
    rng = np.random.default_rng(0)
    samples = (np.concatenate([sample_log_normal(rng, 25, mean, cv) for mean in means]) for _ in range(30))
    counts = [len(find_populations(diameters, sample_chord_lengths(rng, len(diameters)))) for diameters in samples]
    assert counts.count(len(means)) >= 27


@pytest.mark.parametrize(
    ("kind", "expected_verdict"),
    [
        ("flat", "good"),
        ("vignetting", "good"),
        ("missed fibers", "doubtful"),
        ("blocks", "invalid"),
        ("texture", "invalid"),
    ],
)
def test_verdict_depends_on_what_lies_beside_the_fibers(kind, expected_verdict):
    result = fc.measure(paint_fibers(create_fibers([6] * 3), create_background(kind)))
    assert result["quality"] == expected_verdict
    assert str(result).startswith(f"Quality: {expected_verdict}")


@pytest.mark.parametrize(("support", "expected_verdict"), [(0.9, "doubtful"), (0.2, "invalid")])
def test_cloud_of_faint_and_largely_untraced_edges_is_no_web(support, expected_verdict):
    fibers = create_fibers([8] * 3, untraced=np.full((280, 3), 20.0))
    lines = {fiber_id: line * [1, 1, 1, 1, support / 0.9] for fiber_id, line in fibers.lines.items()}
    assert fc.measure(replace(fibers, lines=lines))["quality"] == expected_verdict


def create_grid(depth_difference_slices, **fields):
    """Return five fibers along x, crossed by five along y. All are 12 µm wide."""
    fibers = create_fibers([12.0] * 5, **fields)
    lines = [line * [0, 1, 1, 1, 1] + [15, 0, 0, 0, 0] for line in fibers.lines.values()]
    lines += [line[:, [0, 2, 1, 3, 4]] * [1, 2, 1, 1, 1] + [depth_difference_slices, 0.5, 0, 0, 0] for line in lines]
    return replace(fibers, lines=dict(enumerate(lines, 1)))


@pytest.mark.parametrize(("depth_difference_slices", "is_invalid"), [(0.3, True), (4, False)])
def test_lines_on_one_surface_are_no_web_even_without_an_image(depth_difference_slices, is_invalid):
    result = fc.measure(create_grid(depth_difference_slices, untraced=np.full((400, 3), 20.0)))
    assert ("not_fibrous" in get_reason_codes(result), result["porosity"] is None) == (is_invalid, is_invalid)


@pytest.mark.parametrize(
    ("depth_difference_slices", "settings", "is_bound"),
    [(1, {}, True), (2, {}, False), (1, {"cross_section": "round"}, False)],
)
def test_fibers_that_cross_too_closely_to_be_round_bound_the_volume(depth_difference_slices, settings, is_bound):
    result = fc.measure(create_grid(depth_difference_slices), **settings)
    assert ("solidity" in result["upper_bounds"]) == is_bound


def test_invalid_result_has_no_porosity_and_is_not_compared(tmp_path):
    fibers = record_image_contrast(paint_fibers(create_fibers([6] * 3), create_background("blocks")))
    save_centerlines(fibers, tmp_path / "lines.vtu")
    invalid = fc.measure(load_centerlines(tmp_path / "lines.vtu"), density=1).summary
    assert parse_quality(invalid).verdict == "invalid"
    for key in ("porosity", "solidity", "basis_weight_g_per_m2", "pore_d50_um"):
        assert (invalid[key], invalid["unknown"][key]) == (None, "the result is invalid")
        assert key not in invalid["intervals"]
    good = fc.measure(create_fibers([10] * 3)).summary
    comparison = compare_lots({"a": [good, invalid], "b": [invalid]})
    assert comparison.quantities[0].means == {"a": pytest.approx(10)}
    assert "invalid in 2 of 3 fields" in " ".join(comparison.notes)
    assert fc.measure(fibers, region="0:120:0:120")["quality"] == "good"


@pytest.mark.parametrize(
    ("code", "fields", "is_doubtful"),
    [
        (DiagnosticCode.EDGES_CLIPPED, {"clipped_fraction": 0.6, "level": 255}, True),
        (DiagnosticCode.CALIBRATION_IMPLAUSIBLE, {"pixel_size_um": 650, "z_step_um": 2}, True),
        (DiagnosticCode.Z_STEP_TOO_COARSE, {}, True),
        (DiagnosticCode.DEPTHS_ARE_BOUNDS, {"bound_fraction": 0.7}, True),
        (DiagnosticCode.DEPTHS_ARE_BOUNDS, {"bound_fraction": 0.1}, False),
        (DiagnosticCode.SLICES_ALIGNED, {"max_shift_px": 3}, False),
    ],
)
def test_diagnostics_lower_the_verdict(code, fields, is_doubtful):
    result = fc.measure(create_fibers([8] * 3, diagnostics=(create_diagnostic(code, **fields),)))
    assert get_reason_codes(result) == [code] * is_doubtful
    assert result["porosity"] is not None


@pytest.mark.parametrize(("z_binning", "expected_verdict"), [(1, "invalid"), (40, "doubtful")])
def test_pixel_size_in_the_wrong_unit_gives_no_porosity(z_binning, expected_verdict):
    fibers = replace(create_fibers([8] * 3), provenance={"bins": (z_binning, 1, 1)})
    result = fc.measure(replace_geometry(fibers, fc.Geometry(2.5, (650, 650))))
    assert result["quality"] == expected_verdict
    assert (result.reasons.get("porosity") == INVALID_REASON) == (expected_verdict == "invalid")


def test_partly_seen_depth_lowers_the_verdict_only_after_an_abort():
    whole, aborted = (
        create_fibers([8] * 3),
        create_diagnostic(DiagnosticCode.ACQUISITION_ABORTED, slice_count=26, declared_count=60),
    )
    truncated = replace(whole, extent=(26, *EXTENT[1:]))
    assert "thickness_um" in fc.measure(truncated)["lower_bounds"]
    assert fc.measure(truncated)["quality"] == fc.measure(replace(whole, diagnostics=(aborted,)))["quality"] == "good"
    assert get_reason_codes(fc.measure(replace(truncated, diagnostics=(aborted,)))) == ["acquisition_aborted"]


def test_measured_evidence_lowers_the_verdict():
    fibers = create_fibers([8] * 3)
    assert get_reason_codes(fc.measure(replace(fibers, untraced=np.full((200, 3), 20.0)))) == ["edges_untraced"]
    assert get_reason_codes(fc.measure(create_fibers([4] * 3, systematic_error=0.2))) == ["diameters_imprecise"]
    assert get_reason_codes(fc.measure(replace(fibers, lines={}))) == ["no_fibers"]
