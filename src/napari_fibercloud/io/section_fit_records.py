"""Fitted cross-sections in the JSON record of a cloud or of center lines: one list of numbers per field."""

from collections.abc import Mapping

import numpy as np

from ..core.section_fits import SECTION_FIT_DTYPE, create_section_fits

FIELD_NAMES = SECTION_FIT_DTYPE.names or ()
POSITIVE_FIELD_NAMES = ("length", "radius", "random_error", "systematic_error", "resolution", "thickness_ratio")


def encode_section_fits(fits: np.ndarray) -> dict[str, list[float]]:
    """Convert `fits` to columns, with the shortest decimals that preserve each value."""
    return {name: fits[name].astype(str).astype(float).tolist() for name in FIELD_NAMES}


def decode_section_fits(columns: Mapping[str, list[float]] | None) -> np.ndarray:
    """Convert stored `columns`, if there are any. Raise `KeyError` or `ValueError` if they are invalid."""
    if not columns:
        return create_section_fits()
    fits = create_section_fits(len(columns["radius"]))
    for name in FIELD_NAMES:
        fits[name] = columns[name]
        if not np.isfinite(fits[name]).all() or (name in POSITIVE_FIELD_NAMES and (fits[name] <= 0).any()):
            raise ValueError(f"section_fits has an invalid {name}")
    return fits
