"""Colors that remain distinct under the common color vision deficiencies: the palette of Okabe and Ito."""

from qtpy.QtGui import QColor

ORANGE, SKY_BLUE, BLUISH_GREEN = "#e69f00", "#56b4e9", "#009e73"
YELLOW, VERMILLION, REDDISH_PURPLE = "#f0e442", "#d55e00", "#cc79a7"


def to_rgba(color: str) -> tuple[float, ...]:
    """Return the four components of a named or hexadecimal `color`, from 0 to 1."""
    return tuple(QColor(color).getRgbF())
