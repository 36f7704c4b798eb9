"""`Measurement`: the measured quantities of one web, which `quantities.QUANTITIES` defines."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .diagnostics import (
    Diagnostic,
    DiagnosticCode,
    DiagnosticsMixin,
    create_diagnostic,
    render_notes,
    serialize_diagnostics,
)
from .fibers import Fibers
from .formatting import format_count, format_estimate, format_value
from .quality import Quality
from .quantities import DEPTH_QUANTITIES, MICROMETER_GEOMETRY, QUANTITIES, format_unit, get_quantity_key
from .schemas import SummaryRecord
from .settings import MeasurementSettings

SUMMARY_FORMAT_VERSION = 2
UNCALIBRATED_REASON = "it needs both the pixel size and the z step"
NO_DEPTH_REASON, NO_PIXEL_SIZE_REASON = "a single image has no depth; it needs a z-stack", "it needs the pixel size"
INTERVAL_QUANTILES = (0.025, 0.975)  # of the bootstrap resamples: a 95 % interval
# By whether a value is a lower bound, and whether it is an upper bound.
BOUND_PREFIXES = {(False, False): "", (True, False): "at least ", (False, True): "at most ", (True, True): "about "}


class QuantityRow(NamedTuple):
    """One measured quantity, formatted for a dock or a report."""

    title: str
    value: str
    interval: str
    definition: str
    is_known: bool


def round_significant(values: Any) -> Any:
    """Round a scalar or an array to six significant digits, as a float or nested lists."""
    return np.vectorize(lambda value: float(f"{value:.6g}"), [float])(values).tolist()


def _format_interval(interval: Any) -> str:
    if interval is None:
        return ""
    is_tensor = np.ndim(interval) > 1
    return f"± {np.ptp(interval, axis=0).max() / 2:.3f} at most" if is_tensor else format_value(interval)


@dataclass(eq=False)
class Measurement(DiagnosticsMixin):
    """The measured quantities of one web, as `measure` returns them.

    ``measurement[key]`` is ``measurement.summary[key]``, such as ``measurement["diameter_mean_um"]``.

    Attributes
    ----------
    traced : Fibers
        All traced fibers.
    fibers : Fibers
        The fibers clipped to ``settings.region``; these were measured.
    settings : MeasurementSettings
        The settings of the measurement.
    values : dict[str, Any]
        Each known quantity by its name without the unit, such as ``"diameter_mean"``. Lengths are in `unit`.
    intervals : dict[str, Any]
        The [lower, upper] ends of the 95 % interval, from sampling and measurement error, by quantity name.
    fields_to_halve : dict[str, int or None]
        For ``"diameter_mean"`` and ``"solidity"``, the number of fields like this one whose mean has an interval half
        as wide. None if measurement error prevents that.
    systematic_errors : dict[str, float]
        The standard error that is common to fields of one kind, by quantity name. It is part of `intervals`.
    reasons : dict[str, str]
        Why a quantity is unknown, by its name. The key ``"*"`` applies to all others.
    lower_bounds, upper_bounds : list of str
        The names of the quantities that are only lower or upper bounds. One that is in both is only approximate.
    table : dict[str, ndarray of shape (fiber count,)]
        The columns of fibers.csv, named with their units, such as ``"length_um"``.
    curves : dict[str, tuple of 2 ndarray]
        Each histogram as its bin edges, shape (k + 1,), and its values, shape (k,).
    objective : {"first", "last"} or None
        The slice that is nearest to the objective. None for a single image, and by default for a sectioned volume.
    diagnostics : tuple of Diagnostic
        The diagnostics of the measurement itself; `notes` holds their messages. See also `all_diagnostics`.
    quality : Quality
        The verdict and its reasons. An invalid result has no porosity, solidity, basis weight or pore sizes.
    populations : list of dict
        The distinct diameter populations, thinnest first, as in summary.json.
    """

    traced: Fibers
    fibers: Fibers
    settings: MeasurementSettings
    values: dict[str, Any] = field(default_factory=dict)
    intervals: dict[str, Any] = field(default_factory=dict)
    fields_to_halve: dict[str, int | None] = field(default_factory=dict)
    systematic_errors: dict[str, float] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    lower_bounds: list[str] = field(default_factory=list)
    upper_bounds: list[str] = field(default_factory=list)
    table: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    curves: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict, repr=False)
    objective: str | None = None
    diagnostics: tuple[Diagnostic, ...] = ()
    quality: Quality = field(default_factory=Quality)
    populations: list[dict[str, Any]] = field(default_factory=list)

    @property
    def unit(self) -> str:
        """The unit of lateral lengths: ``"um"``, or ``"px"`` without a pixel size."""
        return self.fibers.geometry.units[0]

    @property
    def is_calibrated(self) -> bool:
        """Whether both the pixel size and the z step are known, so that 3D quantities are defined."""
        return all(self.fibers.geometry.spacing)

    @property
    def all_diagnostics(self) -> tuple[Diagnostic, ...]:
        """`diagnostics`, followed by those of the reconstruction."""
        return *self.diagnostics, *self.fibers.diagnostics

    def add_diagnostic(self, code: DiagnosticCode, **fields: float | str) -> None:
        """Append a diagnostic with `code` and `fields`."""
        self.diagnostics += (create_diagnostic(code, **fields),)

    def set_quantity(self, name: str, value: Any) -> None:
        """Record the quantity `name`, a key of `QUANTITIES`, unless it needs depth and the input is a single image.

        Parameters
        ----------
        name : str
            The name without the unit.
        value : int, float or ndarray of shape (1 + resample count, ...)
            A scalar, or the estimate followed by its bootstrap resamples, from which the interval is computed.
        """
        if self._lacks_depth_for(name):
            return
        estimate = value[0] if np.ndim(value) else value
        self.values[name] = value if isinstance(value, int) else round_significant(estimate)
        if np.ndim(value) and len(value) > 1:
            self.set_interval(name, np.quantile(value[1:], INTERVAL_QUANTILES, axis=0))

    def set_interval(self, name: str, ends: np.ndarray) -> None:
        """Record the lower and upper `ends`, shape (2, ...), of the interval of the quantity `name`."""
        self.intervals[name] = round_significant(ends)

    def _lacks_depth_for(self, name: str) -> bool:
        return self.fibers.is_single_image and name in DEPTH_QUANTITIES

    def get_missing_reason(self, name: str) -> str:
        """Return why the quantity `name` is unknown."""
        if self._lacks_depth_for(name):
            return NO_DEPTH_REASON
        if reason := self.reasons.get(name):
            return reason
        is_single_image = self.fibers.is_single_image
        if self.values and not (self.fibers.geometry.pixel_size if is_single_image else self.is_calibrated):
            return NO_PIXEL_SIZE_REASON if is_single_image else UNCALIBRATED_REASON
        return self.reasons.get("*", "there is too little of the web")

    def __getitem__(self, key: str) -> Any:
        return self.summary[key]

    @property
    def summary(self) -> dict[str, Any]:
        """The contents of summary.json.

        Each quantity's key ends in its unit. Every key in µm is present, with None if the value is unknown; an
        uncalibrated quantity has an additional key in pixels.
        """
        geometry = self.fibers.geometry
        keys = {name: get_quantity_key(name, geometry) for name in QUANTITIES}
        micrometer_keys = {name: get_quantity_key(name, MICROMETER_GEOMETRY) for name in QUANTITIES}
        quantities = dict.fromkeys(micrometer_keys.values()) | {"fiber_count": 0}
        quantities |= {keys[name]: value for name, value in self.values.items()}
        record: SummaryRecord = {
            "quality": self.quality.verdict.value,
            "quality_reasons": [reason.to_record() for reason in self.quality.reasons],
            "populations": self.populations,
            "intervals": {keys[name]: interval for name, interval in self.intervals.items()},
            "fields_to_halve": {keys[name]: count for name, count in self.fields_to_halve.items()},
            "systematic_errors": {keys[name]: error for name, error in self.systematic_errors.items()},
            "lower_bounds": [keys[name] for name in self.lower_bounds if name in self.values],
            "upper_bounds": [keys[name] for name in self.upper_bounds if name in self.values],
            "unknown": {
                key: self.get_missing_reason(name) for name, key in micrometer_keys.items() if quantities[key] is None
            },
            "objective_faces": self.objective,
            "curves": {
                name: {"edges": round_significant(edges), "values": round_significant(values)}
                for name, (edges, values) in self.curves.items()
            },
            "spacing_um": list(geometry.spacing),
            "settings": self.settings.model_dump(),
            "provenance": dict(self.fibers.provenance),
            **serialize_diagnostics(self.all_diagnostics),
        }
        return {"format": SUMMARY_FORMAT_VERSION, **quantities, **record}

    def format_rows(self) -> list[QuantityRow]:
        """Return one row of text per quantity, also for the unknown ones."""
        return [self._format_row(name) for name in QUANTITIES]

    def format_populations(self) -> list[str]:
        """Return one line of text per population of a blend, and none for a single population."""
        unit = format_unit("diameter_mean", self.fibers.geometry)
        return [
            f"Population {number}: {format_value(population[f'diameter_mean_{self.unit}'])} {unit} "
            f"(SD {format_value(population[f'diameter_std_{self.unit}'])}), "
            f"{population['length_fraction']:.0%} of the length, {population['volume_fraction']:.0%} of the volume"
            for number, population in enumerate(self.populations, 1)
            if len(self.populations) > 1
        ]

    def format_interval_advice(self) -> list[str]:
        """Return one sentence for each entry of `fields_to_halve`."""
        subjects = {"diameter_mean": "the mean diameter", "solidity": "porosity and solidity"}
        return [
            f"{format_count(count - 1, 'more field')} would halve the interval of {subjects[name]}."
            if count
            else f"More fields cannot halve the interval of {subjects[name]}: measurement error limits it."
            for name, count in self.fields_to_halve.items()
        ]

    def _format_row(self, name: str) -> QuantityRow:
        quantity, is_known = QUANTITIES[name], name in self.values
        interval = _format_interval(self.intervals.get(name))
        if is_known:
            value = self.values[name]
            text, interval = (
                (format_value(value), interval) if np.ndim(value) else format_estimate(value, self.intervals.get(name))
            )
            prefix = BOUND_PREFIXES[name in self.lower_bounds, name in self.upper_bounds]
            unit = format_unit(name, self.fibers.geometry)
            text = f"{prefix}{text} {unit}".rstrip().replace(" °", "°")
        else:
            text = f"unknown: {self.get_missing_reason(name)}"
        return QuantityRow(quantity.title, text, interval, quantity.definition, is_known)

    def __str__(self) -> str:
        names = [name for name, quantity in QUANTITIES.items() if quantity.is_printed and self.values]
        rows = [self._format_row(name) for name in names if not self._lacks_depth_for(name)]
        lines = [f"{row.title}: {row.value}" + f" ({row.interval})" * bool(row.interval) for row in rows]
        lines += [*self.format_populations(), *self.format_interval_advice()]
        return "\n".join([str(self.quality), *lines, *render_notes(self.all_diagnostics)])
