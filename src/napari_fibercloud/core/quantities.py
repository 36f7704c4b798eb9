"""The name, unit and definition of every measured quantity.

To add a quantity, add its entry to `QUANTITIES`, and compute it in the `measurement` package with
`Measurement.set_quantity`. summary.json, fields.csv, the HTML reports and the Measure dock all iterate over this table.
A name and its unit form a stored key, so released ones never change.
"""

from typing import NamedTuple

from .geometry import Geometry


class MeasuredQuantity(NamedTuple):
    """The description of one quantity."""

    title: str
    unit: str  # the suffix of the stored key; "L" is replaced by the lateral unit, and "Z" by the unit of depth
    definition: str
    is_compared: bool = False  # included in the comparison of lots
    is_printed: bool = False  # included in `str(measurement)`, which the command line prints


def _create_percentiles(name: str, title: str, definition: str, compared: set[int]) -> dict[str, MeasuredQuantity]:
    """Return the D10, D50 and D90 of a length distribution. `definition` has one field for the percentile."""
    return {
        f"{name}_d{percentile}": MeasuredQuantity(
            f"{title} D{percentile}", "L", definition.format(percentile), is_compared=percentile in compared
        )
        for percentile in (10, 50, 90)
    }


QUANTITIES = {
    "diameter_mean": MeasuredQuantity(
        "Mean diameter",
        "L",
        "The width of the fibers in the image plane, weighted by length.",
        is_compared=True,
        is_printed=True,
    ),
    "diameter_std": MeasuredQuantity(
        "Diameter spread", "L", "The standard deviation of the diameter, weighted by length.", is_compared=True
    ),
    "diameter_cv": MeasuredQuantity("Diameter CV", "", "The standard deviation of the diameter divided by its mean."),
    **_create_percentiles("diameter", "Diameter", "{} % of the fiber length is thinner than this.", {10, 50, 90}),
    "diameter_error": MeasuredQuantity(
        "Diameter error", "L", "The standard error of the mean diameter from measurement alone, without sampling."
    ),
    "fiber_thickness_mean": MeasuredQuantity(
        "Fiber thickness", "L", "The mean extent of the fibers' cross-section along z. For round fibers, the diameter."
    ),
    "coverage": MeasuredQuantity(
        "Coverage",
        "",
        "The fraction of the field that the traced fibers cover, seen along z. Where they cross, it counts once.",
        is_compared=True,
        is_printed=True,
    ),
    "porosity": MeasuredQuantity("Porosity", "", "One minus the solidity.", is_compared=True, is_printed=True),
    "solidity": MeasuredQuantity(
        "Solidity",
        "",
        "The volume of the fibers whose axis lies in the slab, divided by the slab's. Both exclude bond patches.",
    ),
    "slab": MeasuredQuantity(
        "Slab", "Z", "The depth range, from the first slice, in which fibers are reliably detected.", is_printed=True
    ),
    "thickness": MeasuredQuantity(
        "Thickness",
        "Z",
        "The depth range that contains 99 % of the fiber length, plus one mean diameter.",
        is_compared=True,
        is_printed=True,
    ),
    "basis_weight": MeasuredQuantity(
        "Basis weight",
        "g_per_m2",
        "Fiber volume times density, divided by the area outside bond patches.",
        is_compared=True,
    ),
    "dominant_direction": MeasuredQuantity(
        "Dominant direction",
        "deg",
        "The principal axis of the in-plane tensor, from x (right) toward y (down).",
        is_printed=True,
    ),
    "alignment": MeasuredQuantity(
        "Alignment",
        "",
        "The difference between the eigenvalues of the in-plane tensor: 0 is isotropic, 1 is parallel.",
        is_compared=True,
        is_printed=True,
    ),
    "machine_to_cross": MeasuredQuantity(
        "Machine-to-cross ratio",
        "",
        "The in-plane tensor's component along the machine direction, divided by its component across it.",
        is_compared=True,
    ),
    "orientation_tensor_xy": MeasuredQuantity(
        "In-plane tensor", "", "The mean outer product of the fiber direction, projected along z."
    ),
    "orientation_tensor_xyz": MeasuredQuantity(
        "Orientation tensor", "", "The mean outer product of the fiber direction, with z away from the objective."
    ),
    "out_of_plane_mean": MeasuredQuantity(
        "Out-of-plane angle", "deg", "The mean unsigned angle to the image plane.", is_compared=True
    ),
    **_create_percentiles(
        "pore",
        "Pore size",
        "{} % of the slab's void fits only in smaller spheres that cut no fiber and stay in the slab.",
        {50},
    ),
    "crossings": MeasuredQuantity(
        "Crossings", "per_mm2", "Intersections of two fibers of the slab, projected along z, per unit area."
    ),
    "contacts": MeasuredQuantity("Contacts", "per_mm", "Crossings with a gap under 0.3 diameters, per mm of fiber."),
    "unevenness": MeasuredQuantity(
        "Unevenness",
        "",
        "The coefficient of variation of the slab's solid volume among squares, four across the field. 0 is uniform.",
        is_compared=True,
    ),
    "curvature_mean": MeasuredQuantity("Curvature", "per_L", "The turning angle in radians per unit length."),
    "crimp_mean": MeasuredQuantity(
        "Crimp", "", "One minus a traced fiber's end-to-end distance divided by its length. It grows with the field."
    ),
    "fiber_count": MeasuredQuantity(
        "Fibers", "", "The number of traces. A fiber that leaves the field and returns counts twice.", is_printed=True
    ),
    "fiber_length": MeasuredQuantity("Fiber length", "L", "The total length in the field, including bridged gaps."),
    "projected_length": MeasuredQuantity("Projected length", "L", "The total fiber length, projected along z."),
    "fiber_volume": MeasuredQuantity("Fiber volume", "L3", "The total volume, for elliptical cross-sections."),
    "seen_share": MeasuredQuantity(
        "Seen share", "", "The fraction of the fiber length at which an edge was detected. The rest was bridged."
    ),
    "fitted_share": MeasuredQuantity(
        "Fitted share", "", "The fraction of the length in fibers with at least one fitted cross-section of their own."
    ),
    "untraced_share": MeasuredQuantity(
        "Untraced share", "", "The fraction of the detected edges that belong to no traced fiber."
    ),
    "bond_area": MeasuredQuantity(
        "Bond area", "L2", "The area of melted patches: broad, level regions whose outline belongs to no fiber."
    ),
    "bond_share": MeasuredQuantity("Bond share", "", "The bond area divided by the field area.", is_compared=True),
    "field_area": MeasuredQuantity(
        "Field area", "L2", "The observed area of the field or the selected region, as a mean over the slab."
    ),
}

# The quantities that a single image cannot give.
DEPTH_QUANTITIES = frozenset(
    {"fiber_thickness_mean", "fiber_length", "fiber_volume", "orientation_tensor_xyz", "out_of_plane_mean", "contacts"}
    | {"porosity", "solidity", "slab", "thickness", "basis_weight", "unevenness", "pore_d10", "pore_d50", "pore_d90"}
)

# The title of each key of `Measurement.curves`.
CURVE_TITLES = {
    "diameter": "Diameter",
    "rose": "Orientation",
    "solidity": "Solidity against depth",
    "pores": "Pore size",
}
MICROMETER_GEOMETRY = Geometry(1, (1, 1))  # selects the keys and units of a calibrated measurement


def _resolve_unit(name: str, geometry: Geometry) -> str:
    return QUANTITIES[name].unit.replace("L", geometry.units[0]).replace("Z", geometry.units[2])


def get_quantity_key(name: str, geometry: Geometry) -> str:
    """Return the stored key of the quantity `name`, which ends in its unit, such as "diameter_mean_um"."""
    return f"{name}_{_resolve_unit(name, geometry)}".removesuffix("_")


def format_unit(name: str, geometry: Geometry) -> str:
    """Return the display label of the unit of the quantity `name`, such as "g/m²"."""
    unit = _resolve_unit(name, geometry).replace("_per_", "/").replace("per_", "/")
    unit = unit.replace("um", "µm").replace("deg", "°").replace("slice", "slices")
    return unit.replace("2", "²").replace("3", "³")
