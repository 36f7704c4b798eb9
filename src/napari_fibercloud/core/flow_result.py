"""`FlowResult`: the computed performance of a web, and the definitions of its quantities."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from .diagnostics import Diagnostic, DiagnosticsMixin, serialize_diagnostics
from .fiber_population import FiberPopulation
from .formatting import format_digits, format_estimate
from .measurement import BOUND_PREFIXES
from .quality import Quality
from .settings import FlowSettings

FLOW_FORMAT_VERSION = 1
FLOW_DIRECTORY_NAME = "flow"  # of a field's flow result, within its directory in a batch
GENERATED_WEB_PREFIX = "generated_web_"  # of its keys in a limits file or a table
GENERATED_WEB_TITLE = "Generated web"
NOT_REQUESTED_REASON = "it was not requested"
NO_GENERATED_WEB_REASON = "it needs the web's thickness or basis weight"


class FlowQuantity(NamedTuple):
    """The definition of one scalar of flow.json."""

    title: str
    unit: str
    definition: str
    is_printed: bool = False

    @property
    def label(self) -> str:
        """The title with the unit."""
        return self.title + f" ({self.unit})" * bool(self.unit)


FLOW_QUANTITIES = {
    "permeability_m2": FlowQuantity("Permeability", "m²", "Along z, from Stokes flow and Darcy's law.", True),
    "permeability_y_m2": FlowQuantity("Permeability along y", "m²", "The same along the rows."),
    "permeability_x_m2": FlowQuantity("Permeability along x", "m²", "The same along the columns."),
    "davies_permeability_m2": FlowQuantity(
        "Davies estimate", "m²", "An empirical correlation, good to tens of percent for a solidity under 0.3.", True
    ),
    "discretization_error": FlowQuantity(
        "Discretization error", "", "Of the permeability, as a fraction. It is estimated from a coarser grid."
    ),
    "pressure_drop_pa": FlowQuantity("Pressure drop", "Pa", "Across the thickness, at the face velocity.", True),
    "air_permeability_mm_per_s": FlowQuantity(
        "Air permeability", "mm/s", "The face velocity of air at the test pressure, as in ISO 9237.", True
    ),
    "bubble_point_diameter_um": FlowQuantity(
        "Bubble point", "µm", "The diameter of the largest sphere that passes from face to face.", True
    ),
    "bubble_point_pressure_pa": FlowQuantity(
        "Bubble point pressure", "Pa", "Four times the surface tension, divided by that diameter."
    ),
    "mean_flow_pore_diameter_um": FlowQuantity(
        "Mean flow pore", "µm", "The pore diameter at which the wetted sample passes half of the dry flow.", True
    ),
    "efficiency_300nm": FlowQuantity(
        "Efficiency at 0.3 µm",
        "",
        "The fraction of such particles that is captured, by mechanical capture alone.",
        True,
    ),
    "most_penetrating_size_um": FlowQuantity(
        "Most penetrating size", "µm", "The particle diameter with the lowest efficiency.", True
    ),
    "minimum_efficiency": FlowQuantity("Minimum efficiency", "", "The efficiency at that size."),
    "quality_factor_per_pa": FlowQuantity(
        "Quality factor", "1/Pa", "The negative logarithm of the penetration at 0.3 µm, divided by the pressure drop."
    ),
    "sample_thickness_um": FlowQuantity("Sample thickness", "µm", "The thickness that these figures are for.", True),
    "sample_solidity": FlowQuantity("Sample solidity", "", "Its solid volume fraction, outside bond patches."),
    "sample_diameter_um": FlowQuantity("Sample fiber diameter", "µm", "Its mean fiber diameter, weighted by length."),
    "voxel_size_um": FlowQuantity("Voxel", "µm", "The side of the solver's voxels."),
}
# Those that depend little on the thickness of the slab, which varies between fields.
COMPARED_FLOW_KEYS = ("permeability_m2", "mean_flow_pore_diameter_um", "quality_factor_per_pa")
# Each key that can have a limit, with its title and unit.
FLOW_LABELS = {key: quantity.label for key, quantity in FLOW_QUANTITIES.items()} | {
    GENERATED_WEB_PREFIX + key: f"{GENERATED_WEB_TITLE}: {quantity.label}" for key, quantity in FLOW_QUANTITIES.items()
}


def format_flow_value(value: float, interval: Sequence[float] | None = None) -> tuple[str, str]:
    """Return `value` and its `interval` as text. Without one it has three digits, as the grid's error is percents."""
    return format_estimate(value, interval) if interval else (format_digits(value), "")


def _round_significant(value: Any) -> Any:
    return np.vectorize(lambda element: float(f"{element:.6g}"), [float])(value).tolist()


@dataclass(eq=False)
class Performance:
    """The flow quantities of one sample. ``performance[key]`` is the value of `key` in flow.json.

    Attributes
    ----------
    values : dict[str, float]
        The known quantities, by their keys in flow.json.
    unknown : dict[str, str]
        Why each other quantity is unknown.
    intervals : dict[str, tuple of 2 float]
        The 95 % intervals. Only a generated web has them.
    lower_bounds, upper_bounds : list of str
        The keys whose values are only bounds. One that is in both is only approximate.
    efficiency : ndarray of shape (2, n), or None
        Particle diameters in µm, and the fraction of each that is captured.
    through_pores : ndarray of shape (2, n), or None
        Falling pore diameters in µm, and the fraction of the dry flow that passes once the wider pores are open.
    """

    values: dict[str, float] = field(default_factory=dict)
    unknown: dict[str, str] = field(default_factory=dict)
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    lower_bounds: list[str] = field(default_factory=list)
    upper_bounds: list[str] = field(default_factory=list)
    efficiency: np.ndarray | None = field(default=None, repr=False)
    through_pores: np.ndarray | None = field(default=None, repr=False)

    def __getitem__(self, key: str) -> Any:
        return self.to_record()[key]

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """Invert `to_record`."""
        values = {key: record[key] for key in FLOW_QUANTITIES if record[key] is not None}
        efficiency, through_pores = (
            np.array(list(record[name].values())) if record[name] else None for name in ("efficiency", "through_pores")
        )
        bounds = record["lower_bounds"], record["upper_bounds"]
        return cls(values, record["unknown"], record["intervals"], *bounds, efficiency, through_pores)

    def mark_approximate(self) -> None:
        """Mark each figure that depends on the fibers' diameters as approximate, because those are only bounds."""
        for bounds in (self.lower_bounds, self.upper_bounds):
            bounds += FLOW_QUANTITIES.keys() - {"sample_thickness_um", "voxel_size_um"}

    def to_record(self) -> dict[str, Any]:
        """Return the keys of flow.json that the imaged slab and the generated web share."""

        def encode_curve(curve: np.ndarray | None, *names: str) -> dict[str, list[float]] | None:
            return None if curve is None else dict(zip(names, _round_significant(curve), strict=True))

        return {
            **dict.fromkeys(FLOW_QUANTITIES),
            **{key: _round_significant(value) for key, value in self.values.items()},
            "efficiency": encode_curve(self.efficiency, "particle_diameter_um", "efficiency"),
            "through_pores": encode_curve(self.through_pores, "diameter_um", "flow_fraction"),
            "intervals": {key: _round_significant(interval) for key, interval in self.intervals.items()},
            "lower_bounds": [key for key in FLOW_QUANTITIES if key in self.lower_bounds and key in self.values],
            "upper_bounds": [key for key in FLOW_QUANTITIES if key in self.upper_bounds and key in self.values],
            "unknown": dict(self.unknown),
        }

    def get_bound_prefix(self, key: str) -> str:
        """Return the words before a value that is only a bound, such as "at least "."""
        return BOUND_PREFIXES[key in self.lower_bounds, key in self.upper_bounds]

    def format_quantity(self, key: str) -> str:
        """Return the value of `key` with its unit and interval, or why it is unknown."""
        if key not in self.values:
            return f"unknown: {self.unknown[key]}"
        value, interval, unit = self.values[key], self.intervals.get(key), FLOW_QUANTITIES[key].unit
        value_text, interval_text = format_flow_value(value, interval)
        return f"{self.get_bound_prefix(key)}{value_text} {unit}".rstrip() + f" ({interval_text})" * bool(interval_text)

    def __str__(self) -> str:
        printed = {key: quantity.title for key, quantity in FLOW_QUANTITIES.items() if quantity.is_printed}
        return "\n".join(f"  {title}: {self.format_quantity(key)}" for key, title in printed.items())


def flatten_flow_record(record: Mapping[str, Any], missing_web_reason: str | None = None) -> dict[str, Any]:
    """Return the scalars of flow.json under the keys of `FLOW_LABELS`, with their intervals, bounds and reasons."""
    missing_web = Performance(unknown=dict.fromkeys(FLOW_QUANTITIES, missing_web_reason or NO_GENERATED_WEB_REASON))
    parts = {"": record, GENERATED_WEB_PREFIX: record["generated_web"] or missing_web.to_record()}
    flat = {prefix + key: part[key] for prefix, part in parts.items() for key in FLOW_QUANTITIES}
    for name in ("intervals", "unknown"):
        flat[name] = {prefix + key: value for prefix, part in parts.items() for key, value in part[name].items()}
    for name in ("lower_bounds", "upper_bounds"):
        flat[name] = [prefix + key for prefix, part in parts.items() for key in part[name]]
    return flat


class FlowField(NamedTuple):
    """The flow along z at the face velocity. Positions are (z, y, x) in µm, in the coordinates of the stack."""

    velocity: np.ndarray  # (3, z, y, x): the z, y and x components in m/s, at the voxel centers
    is_solid: np.ndarray  # (z, y, x)
    origin: np.ndarray  # the center of the first voxel
    voxel_size_um: float
    streamlines: list[np.ndarray]  # each (n, 4): a position and the speed in m/s
    bubble_path: np.ndarray  # (n, 3): the center of the largest sphere that passes


@dataclass(eq=False)
class FlowResult(DiagnosticsMixin):
    """The computed performance of a web, as `flow` returns it. ``result[key]`` is ``result.summary[key]``.

    Attributes
    ----------
    sample : Performance
        The figures of the imaged slab, or of the segmented volume.
    generated_web : Performance or None
        The figures of the whole web, if its thickness or basis weight, or a diameter scale, was given.
    field : FlowField or None
        The `velocity` (3, z, y, x) in m/s, with its `origin` and `voxel_size_um`, the `streamlines` and the
        `bubble_path`. None if there is no path through the sample.
    population : FiberPopulation or None
        The fibers of the slab. None for a segmented volume.
    settings : FlowSettings
        The settings of the computation.
    quality : Quality or None
        The verdict on the measurement. None for a segmented volume.
    provenance : Mapping[str, Any]
        The source name, and the settings and model of the reconstruction.
    diagnostics : tuple of Diagnostic
        The assumptions and limitations, including those of the measurement. `notes` holds their messages.
    """

    sample: Performance
    generated_web: Performance | None
    field: FlowField | None
    population: FiberPopulation | None
    settings: FlowSettings
    quality: Quality | None
    provenance: Mapping[str, Any]
    diagnostics: tuple[Diagnostic, ...] = ()

    @property
    def samples_by_title(self) -> dict[str, Performance]:
        """`sample` and `generated_web`, by what they describe."""
        samples = {"Segmented volume" if self.settings.segmented else "Imaged slab": self.sample}
        return samples | ({GENERATED_WEB_TITLE: self.generated_web} if self.generated_web else {})

    @property
    def summary(self) -> dict[str, Any]:
        """The contents of flow.json."""
        record = self.sample.to_record()
        record["unknown"] |= {} if self.generated_web else {"generated_web": NO_GENERATED_WEB_REASON}
        return {
            "format": FLOW_FORMAT_VERSION,
            "describes": "segmented_volume" if self.settings.segmented else "imaged_slab",
            **record,
            "generated_web": self.generated_web.to_record() if self.generated_web else None,
            "quality": self.quality.verdict.value if self.quality else None,
            "quality_reasons": [reason.to_record() for reason in self.quality.reasons] if self.quality else [],
            "fibers": self.population.to_record() if self.population else None,
            "settings": self.settings.model_dump() | {"viscosity": self.settings.viscosity_pa_s * 1e3},
            "provenance": dict(self.provenance),
            **serialize_diagnostics(self.diagnostics),
        }

    def __getitem__(self, key: str) -> Any:
        return self.summary[key]

    def __str__(self) -> str:
        condition = self.settings.describe_condition()
        sections = [f"{title}, {condition}:\n{sample}" for title, sample in self.samples_by_title.items()]
        return "\n".join([*([str(self.quality)] if self.quality else []), *sections, *self.notes])
