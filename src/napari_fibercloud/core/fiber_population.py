"""`FiberPopulation`: the fibers of an observed volume without their positions, from which webs are generated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

COLUMN_NAMES = ("length_um", "diameter_um", "thickness_um", "in_plane_deg", "out_of_plane_deg")


@dataclass(frozen=True, eq=False)
class FiberPopulation:
    """One row per fiber. `volume_um3` is the observed volume outside bond patches, and `bonded_volume_um3` the rest."""

    length_um: np.ndarray
    diameter_um: np.ndarray
    thickness_um: np.ndarray
    in_plane_deg: np.ndarray
    out_of_plane_deg: np.ndarray
    volume_um3: float
    bonded_volume_um3: float = 0.0

    @classmethod
    def from_records(cls, records: Sequence[Mapping[str, Any]]) -> Self:
        """Pool the outputs of `to_record` for several fields."""
        length, diameter, thickness, in_plane, out_of_plane = (
            np.concatenate([record[name] for record in records]) for name in COLUMN_NAMES
        )
        volume, bonded_volume = (sum(record[key] for record in records) for key in ("volume_um3", "bonded_volume_um3"))
        return cls(length, diameter, thickness, in_plane, out_of_plane, volume, bonded_volume)

    def to_record(self) -> dict[str, Any]:
        """Return the entry `fibers` of flow.json."""
        columns = (self.length_um, self.diameter_um, self.thickness_um, self.in_plane_deg, self.out_of_plane_deg)
        record: dict[str, Any] = {"volume_um3": self.volume_um3, "bonded_volume_um3": self.bonded_volume_um3}
        return record | {name: column.round(4).tolist() for name, column in zip(COLUMN_NAMES, columns, strict=True)}

    @property
    def section_area_um2(self) -> np.ndarray:
        """The area of each fiber's elliptical cross-section."""
        return np.pi / 4 * self.diameter_um * self.thickness_um

    @property
    def solidity(self) -> float:
        """The fibers' fraction of the volume outside bond patches."""
        return float(self.length_um @ self.section_area_um2 / self.volume_um3)

    @property
    def open_fraction(self) -> float:
        """The fraction of the area that is not bonded."""
        return self.volume_um3 / (self.volume_um3 + self.bonded_volume_um3)

    @property
    def mean_diameter_um(self) -> float:
        """The mean diameter, weighted by length."""
        return float(np.average(self.diameter_um, weights=self.length_um))

    @property
    def davies_permeability_um2(self) -> float:
        """The permeability outside bond patches by the correlation of Davies (1952)."""
        return self.mean_diameter_um**2 / (64 * self.solidity**1.5 * (1 + 56 * self.solidity**3))

    def scale_diameters(self, factor: float) -> Self:
        """Return fibers that are `factor` times as wide, at the same solidity."""
        return replace(
            self,
            length_um=self.length_um / factor**2,
            diameter_um=self.diameter_um * factor,
            thickness_um=self.thickness_um * factor,
        )
