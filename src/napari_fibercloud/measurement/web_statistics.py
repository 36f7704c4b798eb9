"""Length-weighted statistics of traced fibers, with bootstrap confidence intervals over fibers.

To add a measured quantity, define it in `core.quantities.QUANTITIES` and call `Measurement.set_quantity` here.
"""

import numpy as np

from ..core.cloud import YX_COLUMNS, ZYX_COLUMNS
from ..core.diagnostics import DiagnosticCode, has_diagnostic
from ..core.fibers import MAX_UNTRACED_FRACTION, RADIUS_COLUMN, Bond, Fibers
from ..core.field_box import compute_field_box
from ..core.measurement import Measurement
from ..core.settings import MeasurementSettings
from ..tracing.bonds import is_inside_bond
from ..tracing.lines import SAMPLE_STEP_PX
from .coverage import compute_coverage
from .cross_sections.quantities import record_cross_sections
from .cross_sections.shapes import describe_fiber_sections, mark_overlapping_fibers
from .derived_intervals import record_derived_intervals
from .field import Field, resample_grid
from .intervals import draw_bootstrap_weights, estimate_measurement_errors, finalize_intervals
from .populations import record_populations
from .pores import find_crossings, sample_pore_diameters
from .segments import Segments, crop_fibers
from .visibility import Slab, find_slab, record_imaging

REPORTED_PERCENTILES = (10, 50, 90)
DIAMETER_QUANTILE_BIN_COUNT = 240  # resolution of the diameter percentiles, over the range of diameters
MAX_CONTACT_GAP_DIAMETERS = 0.3  # a smaller gap is indistinguishable from contact; empirical
MAX_BORDER_DISTANCE_PX = 0.5  # of a fiber end that counts as cut by the border
UNEVENNESS_TILE_COUNT = 4  # along the field's shorter side
TILE_GRID_SIZE = 32  # samples per side for a tile's observed fraction
MIN_TILE_VALID_FRACTION = 0.75  # of the best observed tile's; smaller tiles vary more by chance
BOND_GRID_SIZE = 256  # samples per side for the bonded area
UM_PER_MM = 1e3
# Resolution of the reported curves
HISTOGRAM_BIN_COUNT, ORIENTATION_BIN_COUNT = 24, 18
DIAMETER_AXIS_FACTOR, PORE_AXIS_FACTOR = 1.1, 1.05  # histogram range over the maximum value
MIN_PROFILE_BIN_COUNT, MAX_PROFILE_BIN_COUNT = 4, 60  # otherwise one bin per mean radius
CUMULATIVE_PROFILE_BIN_COUNT = 100
PROFILE_OFFSETS_DIAMETERS = np.array([-0.4, -0.2, 0, 0.2, 0.4])  # depths over which a segment's volume is distributed

# The quantities that are underestimated if part of the web is missing.
LOWER_BOUND_QUANTITIES = (
    "thickness",
    "basis_weight",
    "fiber_length",
    "projected_length",
    "fiber_volume",
    "fiber_count",
    "coverage",
)
DEPTH_COLUMN_PREFIXES = ("depth_", "fiber_thickness_", "thickness_")  # of the table; a single image has none of them

type Crossings = tuple[np.ndarray, np.ndarray]  # the segment pairs and the gaps from `find_crossings`


def measure_fibers(traced: Fibers, settings: MeasurementSettings, *, is_preview: bool = False) -> Measurement:
    """Measure each fiber of `traced` and the web as a whole, within `settings.region` if it is set.

    `is_preview` leaves out the slow quantities that neither the diameters nor the porosity depend on.
    """
    box = compute_field_box(traced.extent, settings.region)
    fibers = crop_fibers(traced, box) if (settings.region or traced.valid_area) and box is not None else traced
    result = Measurement(traced, fibers, settings)
    record_imaging(result)
    if not fibers:
        reason = "the cloud has no points" if traced.provenance.get("points") == 0 else "no fibers were found"
        location = " in the region" if settings.region else " in the valid area"
        result.add_diagnostic(DiagnosticCode.NOTHING_MEASURED, reason=reason + location * bool(traced))
        result.reasons["*"] = reason
        return result
    sections = describe_fiber_sections(fibers, settings)
    segments = Segments.from_fibers(fibers, sections)
    crossings = None if is_preview else find_crossings(segments)
    if crossings and result.is_calibrated:
        pairs, gaps = crossings
        thickness, z_step = segments.thickness[pairs].mean(axis=0), fibers.geometry.scale[0]
        sections = mark_overlapping_fibers(sections, settings, gaps, thickness, z_step)
    bootstrap_weights = draw_bootstrap_weights(len(fibers))
    field = Field.from_box(box, fibers.geometry.scale, fibers.valid_area) if box is not None and fibers.extent else None
    slab = find_slab(fibers, segments, field, settings)
    if settings.region:
        unit = "µm" if fibers.geometry.pixel_size and not fibers.extent else "pixels"  # a CSV has no pixels
        result.add_diagnostic(DiagnosticCode.REGION_APPLIED, region=settings.region, unit=unit)
    if fibers.untraced_fraction > MAX_UNTRACED_FRACTION:
        result.add_diagnostic(DiagnosticCode.UNTRACED_FRACTION_HIGH, untraced_fraction=fibers.untraced_fraction)
    result.set_quantity("untraced_share", fibers.untraced_fraction)

    result.table.update(_build_fiber_table(fibers, segments, result.is_calibrated, box))
    result.set_quantity("fiber_count", len(fibers))
    measure_dimensions(result, segments, bootstrap_weights)
    record_cross_sections(result, segments, sections)
    densities = None
    if not is_preview:
        densities = record_populations(result, segments)
        _measure_orientation(result, segments, bootstrap_weights, slab)
    if fibers.is_single_image:
        result.table = {
            name: values for name, values in result.table.items() if not name.startswith(DEPTH_COLUMN_PREFIXES)
        }
    else:
        _measure_thickness(result, slab, field)
    if field is None:
        result.reasons["*"] = "the file does not record the size of the field; measure the stack, or its PLY or VTU"
    else:
        _measure_packing(result, segments, bootstrap_weights, slab, field, densities, crossings)
    finalize_intervals(result, segments, estimate_measurement_errors(result, segments, sections))
    record_derived_intervals(result)
    return result


def _build_fiber_table(
    fibers: Fibers, segments: Segments, is_calibrated: bool, box: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Return the per-fiber columns, keyed by their exported names."""
    length, (unit, _, z_unit) = segments.accumulate_by_fiber(segments.length), fibers.geometry.units

    def average_by_fiber(values: np.ndarray) -> np.ndarray:
        return segments.accumulate_by_fiber(values * segments.length) / length

    directions = segments.vector / segments.length[:, None]
    turn_angles = np.linalg.norm(np.diff(directions, axis=0, prepend=directions[:1]), axis=1) * (
        np.diff(segments.fiber_index, prepend=-1) == 0
    )
    tips = np.array([line[[0, -1], YX_COLUMNS] for line in fibers.lines.values()])
    table = {
        "fiber": np.array(list(fibers.lines)),
        f"length_{unit}" if is_calibrated else f"projected_length_{unit}": length,
        f"diameter_{unit}": average_by_fiber(segments.diameter),
        "in_plane_deg": np.degrees(
            np.angle(segments.accumulate_by_fiber(np.exp(2j * segments.angle) * segments.projected_length))
        )
        / 2,
        "out_of_plane_deg": np.degrees(average_by_fiber(np.arcsin(np.abs(directions[:, 0]).clip(max=1)))),
        f"curvature_per_{unit}": segments.accumulate_by_fiber(turn_angles) / length,
        "crimp": (1 - np.linalg.norm(segments.accumulate_by_fiber(segments.vector), axis=1) / length).clip(min=0),
        f"depth_{z_unit}": fibers.geometry.convert_index_to_z(average_by_fiber(segments.z_slices)),
        "seen_share": average_by_fiber(segments.support > 0),
    }
    if box is not None:
        is_cut = np.minimum(tips - box[0, 1:], box[1, 1:] - tips).min(axis=-1) < MAX_BORDER_DISTANCE_PX
        table["ends_at_border"] = (is_cut | _find_ends_at_excluded_area(fibers)).sum(axis=1)
    return {name: values for name, values in table.items() if is_calibrated or name != "out_of_plane_deg"}


def _find_ends_at_excluded_area(fibers: Fibers) -> np.ndarray:
    """Mask the fiber ends (n, 2) that would leave the valid area if they continued for one more diameter."""
    if fibers.valid_area is None:
        return np.zeros((len(fibers), 2), bool)
    tips, neighbors = np.array([line[[[0, -1], [1, -2]],] for line in fibers.lines.values()]).swapaxes(0, 1)
    directions = (tips - neighbors)[..., ZYX_COLUMNS] * [0, 1, 1]
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True).clip(min=1e-9)
    positions = tips[..., ZYX_COLUMNS] + directions * (2 * tips[..., RADIUS_COLUMN, None] + SAMPLE_STEP_PX)
    return ~fibers.valid_area.contains_points(positions.reshape(-1, 3)).reshape(-1, 2)


def measure_dimensions(result: Measurement, segments: Segments, bootstrap_weights: np.ndarray) -> None:
    """Record diameter, length, volume and curvature. `bootstrap_weights` is (samples, fibers); row 0 is all ones."""
    length = bootstrap_weights @ segments.accumulate_by_fiber(segments.length)
    mean = bootstrap_weights @ segments.accumulate_by_fiber(segments.diameter * segments.length) / length
    std = np.sqrt(np.average((segments.diameter - mean[0]) ** 2, weights=segments.length))
    result.set_quantity("diameter_mean", mean)
    result.set_quantity("diameter_std", std)
    result.set_quantity("diameter_cv", std / mean[0])
    bin_edges = np.linspace(
        segments.diameter.min() - 1e-6, segments.diameter.max() + 1e-6, DIAMETER_QUANTILE_BIN_COUNT + 1
    )
    bin_indices = segments.fiber_index * DIAMETER_QUANTILE_BIN_COUNT + np.searchsorted(bin_edges, segments.diameter) - 1
    histograms = np.bincount(
        bin_indices, segments.length, bootstrap_weights.shape[1] * DIAMETER_QUANTILE_BIN_COUNT
    ).reshape(-1, DIAMETER_QUANTILE_BIN_COUNT)
    cumulative_fraction = (bootstrap_weights @ histograms).cumsum(axis=1) / length[:, None]
    for percent in REPORTED_PERCENTILES:
        result.set_quantity(
            f"diameter_d{percent}",
            (bin_edges[1:] + bin_edges[:-1])[(cumulative_fraction >= percent / 100).argmax(axis=1)] / 2,
        )
    counts, bin_edges = np.histogram(
        segments.diameter, HISTOGRAM_BIN_COUNT, (0, DIAMETER_AXIS_FACTOR * bin_edges[-1]), weights=segments.length
    )
    result.curves["diameter"] = bin_edges, counts / counts.sum()
    result.set_quantity("projected_length", bootstrap_weights @ segments.accumulate_by_fiber(segments.projected_length))
    result.set_quantity("seen_share", np.average(segments.support > 0, weights=segments.length))
    if result.is_calibrated:
        result.set_quantity("fiber_length", length)
        result.set_quantity("fiber_volume", bootstrap_weights @ segments.accumulate_by_fiber(segments.volume))
    for quantity, column in (
        ("curvature_mean", f"curvature_per_{result.unit}"),
        ("crimp_mean", "crimp"),
        ("out_of_plane_mean", "out_of_plane_deg"),
    ):
        if column in result.table:
            result.set_quantity(
                quantity,
                bootstrap_weights @ (result.table[column] * segments.accumulate_by_fiber(segments.length)) / length,
            )


def _measure_orientation(result: Measurement, segments: Segments, bootstrap_weights: np.ndarray, slab: Slab) -> None:
    def compute_tensor(vectors: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        sums = np.tensordot(
            bootstrap_weights,
            segments.accumulate_by_fiber(vectors[:, :, None] * vectors[:, None] / lengths[:, None, None]),
            1,
        )
        return sums / np.trace(sums, axis1=1, axis2=2)[:, None, None]

    xyz = segments.vector[:, ::-1] * [1, 1, 1 if slab.objective_side == "first" else -1]
    tensor_xy = compute_tensor(xyz[:, :2], segments.projected_length)
    result.set_quantity("orientation_tensor_xy", tensor_xy)
    if result.is_calibrated:
        result.set_quantity("orientation_tensor_xyz", compute_tensor(xyz, segments.length))
    doubled_angle = tensor_xy[:, 0, 0] - tensor_xy[:, 1, 1] + 2j * tensor_xy[:, 0, 1]
    result.set_quantity(
        "dominant_direction",
        np.degrees(np.angle(doubled_angle[0]) + np.angle(doubled_angle * doubled_angle[0].conj())) / 2,
    )
    # Resamples are projected on the dominant direction; their magnitudes would never reach an isotropic web's 0.
    result.set_quantity("alignment", (doubled_angle * np.exp(-1j * np.angle(doubled_angle[0]))).real)
    if (direction := result.settings.machine_direction) is None:
        result.reasons["machine_to_cross"] = "it needs the machine direction"
    else:
        machine_alignment = (doubled_angle * np.exp(-2j * np.radians(direction))).real
        result.set_quantity("machine_to_cross", (1 + machine_alignment) / np.maximum(1 - machine_alignment, 1e-6))
    bin_edges = np.linspace(-90, 90, ORIENTATION_BIN_COUNT + 1)
    counts = np.histogram((np.degrees(segments.angle) + 90) % 180 - 90, bin_edges, weights=segments.projected_length)[0]
    result.curves["rose"] = bin_edges, counts / counts.sum()


def _find_lower_bound_cause(fibers: Fibers, slab: Slab, field: Field | None) -> DiagnosticCode | None:
    """Return the reason why part of the web may be missing from `fibers`, or None if it is complete."""
    if has_diagnostic(fibers.diagnostics, DiagnosticCode.RECONSTRUCTION_CANCELLED):
        return DiagnosticCode.LOWER_BOUNDS_CANCELLED
    if field is None:
        return DiagnosticCode.LOWER_BOUNDS_EXTENT_UNKNOWN
    if slab.is_truncated:
        return DiagnosticCode.LOWER_BOUNDS_FAR_FACE_OCCLUDED
    if not (slab.is_far_face_visible and slab.is_near_face_visible):
        return DiagnosticCode.LOWER_BOUNDS_WEB_TRUNCATED
    if not np.isin(np.arange(np.ceil(slab.web_range[0]), slab.web_range[1]), field.observed_slices).all():
        return DiagnosticCode.LOWER_BOUNDS_SLICES_MISSING
    return None


def _measure_thickness(result: Measurement, slab: Slab, field: Field | None) -> None:
    geometry = result.fibers.geometry
    result.set_quantity("slab", geometry.convert_index_to_z(np.array([slab.reliable_range])))
    result.set_quantity("thickness", float(np.ptp(geometry.convert_index_to_z(np.array(slab.web_range)))))
    result.objective = slab.objective_side if slab.has_objective_side else None
    if not slab.is_side_known and slab.is_truncated:
        result.add_diagnostic(DiagnosticCode.OBJECTIVE_SIDE_ASSUMED, objective=slab.objective_side)
    if cause := _find_lower_bound_cause(result.fibers, slab, field):
        result.lower_bounds += LOWER_BOUND_QUANTITIES
        result.add_diagnostic(cause)


def _measure_packing(
    result: Measurement,
    segments: Segments,
    bootstrap_weights: np.ndarray,
    slab: Slab,
    field: Field,
    densities: np.ndarray | None,
    crossings: Crossings | None,
) -> None:
    """Record the quantities that are relative to the observed area of `field`.

    `densities` is by fiber, in g/cm³. `crossings` is None for a preview.
    """
    fibers, spacing = result.fibers, field.scale
    valid_fraction = field.compute_valid_fraction(slab.reliable_range)
    field_area = max(field.box_area * float(valid_fraction.mean(dtype=float)), 1e-9)
    bond_area = field.box_area * _compute_bond_fraction(fibers.bonds, field.box[:, 1:], valid_fraction)
    area = max(field_area - bond_area, 1e-9)
    result.set_quantity("field_area", field_area)
    result.set_quantity("bond_area", bond_area)
    result.set_quantity("bond_share", bond_area / field_area)

    outside_bonds = ~is_inside_bond(fibers.bonds, segments.midpoint[:, 1:] / spacing[1:])
    in_slab = (
        outside_bonds & (segments.z_slices >= slab.reliable_range[0]) & (segments.z_slices <= slab.reliable_range[1])
    )
    volume_per_area = segments.volume * outside_bonds / (field.compute_areas(segments.z_slices) * area / field_area)
    if crossings:
        visible_segments = segments.select_rows(in_slab)
        result.set_quantity("coverage", compute_coverage(segments, field, valid_fraction))
        _measure_crossings(result, segments, crossings, in_slab, bootstrap_weights, area)
        result.set_quantity("unevenness", _compute_unevenness(visible_segments, field.bounds[:, 1:], valid_fraction))
    if not result.is_calibrated:
        return

    top, bottom = fibers.geometry.convert_index_to_z(np.array(slab.reliable_range))
    if densities is not None:
        result.set_quantity(
            "basis_weight", bootstrap_weights @ (segments.accumulate_by_fiber(volume_per_area) * densities)
        )
    if bottom <= top:
        result.reasons["*"] = "the fibers lie at an end of the stack, where depths are only bounds"
        return
    solidity = bootstrap_weights @ segments.accumulate_by_fiber(segments.volume * in_slab) / (area * (bottom - top))
    result.set_quantity("solidity", solidity.clip(max=1))
    result.set_quantity("porosity", 1 - solidity.clip(max=1))
    if crossings:
        _measure_depth_profiles(result, segments, volume_per_area, slab)
        _measure_pores(result, segments, field, slab)


def _compute_unevenness(segments: Segments, corners: np.ndarray, valid_fraction: np.ndarray) -> float:
    """Return the coefficient of variation of the volume per observed area, among tiles within `corners` (2, 2)."""
    sides = np.ptp(corners, axis=0)
    rows, columns = np.rint(UNEVENNESS_TILE_COUNT * sides / sides.min()).astype(int).tolist()
    volumes = np.histogramdd(segments.midpoint[:, 1:], (rows, columns), corners.T.tolist(), weights=segments.volume)[0]
    fractions = resample_grid(valid_fraction, (rows * TILE_GRID_SIZE, columns * TILE_GRID_SIZE))
    fractions = fractions.reshape(rows, TILE_GRID_SIZE, columns, TILE_GRID_SIZE).mean(axis=(1, 3))
    is_observed = fractions >= MIN_TILE_VALID_FRACTION * fractions.max()
    densities = volumes[is_observed] / fractions[is_observed].clip(min=1e-9)
    return float(densities.std() / (densities.mean() or 1))


def _measure_crossings(
    result: Measurement,
    segments: Segments,
    crossings: Crossings,
    in_slab: np.ndarray,
    bootstrap_weights: np.ndarray,
    area: float,
) -> None:
    """Record those `crossings` whose segments are both `in_slab`."""
    pairs, gaps = (values[..., in_slab[crossings[0]].all(axis=0)] for values in crossings)
    if result.fibers.geometry.pixel_size:
        first_fiber, second_fiber = segments.fiber_index[pairs]
        result.set_quantity(
            "crossings",
            np.array([row[first_fiber] @ row[second_fiber] for row in bootstrap_weights]) / area * UM_PER_MM**2,
        )
    if result.is_calibrated:
        is_contact = gaps < MAX_CONTACT_GAP_DIAMETERS * segments.thickness[pairs].mean(axis=0)
        result.set_quantity("contacts", 2 * is_contact.sum() / (segments.length[in_slab].sum() or 1) * UM_PER_MM)


def _measure_depth_profiles(result: Measurement, segments: Segments, volume_per_area: np.ndarray, slab: Slab) -> None:
    """Record the solidity profiles along z. `volume_per_area` (n,) is each segment's volume over the field's area."""
    chord_weights = np.sqrt(1 - 4 * PROFILE_OFFSETS_DIAMETERS**2)  # of a circular cross-section
    chord_weights /= chord_weights.sum()
    (first, last), (top, bottom) = result.fibers.geometry.convert_index_to_z(
        np.array([slab.web_range, slab.reliable_range])
    )
    bin_count = int(
        np.clip(2 * (last - first) / segments.diameter.mean(), MIN_PROFILE_BIN_COUNT, MAX_PROFILE_BIN_COUNT)
    )
    bin_edges = np.linspace(first, last, bin_count + 1)
    depths = segments.midpoint[:, :1] + segments.thickness[:, None] * PROFILE_OFFSETS_DIAMETERS
    solid_per_bin = np.histogram(depths, bin_edges, weights=volume_per_area[:, None] * chord_weights)[0]
    result.curves["solidity"] = bin_edges, solid_per_bin / np.diff(bin_edges).clip(min=1e-9)
    # For comparing fields over a common slab. If the whole web is visible and the side is unknown, average both faces.
    faces = (slab.objective_side,) if slab.is_truncated or slab.is_side_known else ("first", "last")
    bin_edges = np.linspace(0, bottom - top, CUMULATIVE_PROFILE_BIN_COUNT + 1)
    face_weights = volume_per_area[:, None] * chord_weights / len(faces)
    layers = [
        np.histogram(depths - top if face == "first" else bottom - depths, bin_edges, weights=face_weights)[0]
        for face in faces
    ]
    result.curves["solid_below_face"] = bin_edges, np.sum(layers, axis=0).cumsum()


def _measure_pores(result: Measurement, segments: Segments, field: Field, slab: Slab) -> None:
    bonds = [Bond(bond.outline * result.fibers.geometry.scale[1:], bond.depth) for bond in result.fibers.bonds]
    if len(pores := sample_pore_diameters(segments, field, slab.reliable_range, bonds)):
        for percent in REPORTED_PERCENTILES:
            result.set_quantity(f"pore_d{percent}", np.quantile(pores, percent / 100, method="inverted_cdf"))
        counts, bin_edges = np.histogram(pores, HISTOGRAM_BIN_COUNT, (0, PORE_AXIS_FACTOR * pores.max()))
        result.curves["pores"] = bin_edges, counts / counts.sum()


def _compute_bond_fraction(bonds: tuple[Bond, ...], corners: np.ndarray, valid_fraction: np.ndarray) -> float:
    """Return the fraction of the box within `corners` (2, 2) that is both observed and bonded."""
    if not bonds:
        return 0.0
    rows, columns = (np.linspace(low, high, 2 * BOND_GRID_SIZE + 1)[1::2] for low, high in corners.T)
    positions = np.stack(np.meshgrid(rows, columns, indexing="ij"), axis=-1).reshape(-1, 2)
    return float(
        (is_inside_bond(bonds, positions) * resample_grid(valid_fraction, (BOND_GRID_SIZE,) * 2).ravel()).mean()
    )
