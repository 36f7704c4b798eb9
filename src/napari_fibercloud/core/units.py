"""Units of length, as files record them and as users type them."""

import math
import re

MICROMETERS_PER_INCH = 25_400
_MICROMETERS_BY_PREFIX = {"": 1e6, "c": 1e4, "centi": 1e4, "m": 1e3, "milli": 1e3}
_MICROMETERS_BY_PREFIX |= dict.fromkeys(("u", "µ", "μ", "\\u00b5", "micro"), 1.0)
_MICROMETERS_BY_PREFIX |= {"n": 1e-3, "nano": 1e-3, "p": 1e-6, "pico": 1e-6}
# A lookup table, because loading pint's registry would take a tenth of the time of a reconstruction.
MICROMETERS_BY_UNIT = {
    **{prefix + meter: size for prefix, size in _MICROMETERS_BY_PREFIX.items() for meter in ("m", "meter", "metre")},
    **dict.fromkeys(("å", "\\u00c5", "angstrom"), 1e-4),
    **dict.fromkeys(("in", "inch", "inche"), MICROMETERS_PER_INCH),
    "micron": 1.0,
}
TYPED_LENGTH_PATTERN = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*([^\W\d_]*)\s*", re.IGNORECASE)


def convert_to_micrometers(value: object, unit: object) -> float | None:
    """Convert `value` in `unit` to µm. Return None if `value` is missing or zero, or `unit` is not a unit of length."""
    factor = MICROMETERS_BY_UNIT.get(str(unit).strip().lower().removesuffix("s"))
    if value is None or factor is None:
        return None
    length = abs(float(str(value))) * factor
    return float(f"{length:.9g}") if 0 < length < math.inf else None


def parse_length_um(value: object) -> object:
    """Convert text such as "0,65" or "650 nm" to µm, or raise `ValueError`. Any other type is returned unchanged."""
    if not isinstance(value, str):
        return value
    match = TYPED_LENGTH_PATTERN.fullmatch(value.replace(",", "."))
    if not match or not (micrometers_per_unit := convert_to_micrometers(1, match[2] or "um")):
        raise ValueError("write it as a number of µm, or with a unit, such as 0.65 or 650nm")
    length = float(match[1])
    return length if micrometers_per_unit == 1 else float(f"{length * micrometers_per_unit:.12g}")
