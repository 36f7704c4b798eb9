"""Finds installed fonts for the scripts that matplotlib's own font lacks."""

import logging
from pathlib import Path

import matplotlib
from matplotlib import font_manager

DEFAULT_FONT_FAMILY = "DejaVu Sans"
FONT_DIRECTORY = Path(matplotlib.get_data_path(), "fonts", "ttf")
DEFAULT_FONT_PATH = FONT_DIRECTORY / "DejaVuSans.ttf"

# A fallback font often has no bold face, which matplotlib would report on standard error.
logging.getLogger(font_manager.__name__).addFilter(lambda record: "find font weight" not in str(record.msg))


def find_font_families(text: str) -> list[str]:
    """Return the default font family, and then installed ones that have the other characters of `text`."""
    families = [DEFAULT_FONT_FAMILY]
    missing_codes = {ord(character) for character in set(text) if character.isprintable()}
    missing_codes -= font_manager.get_font(DEFAULT_FONT_PATH).get_charmap().keys()
    for entry in sorted(font_manager.fontManager.ttflist, key=lambda entry: ("Sans" not in entry.name, entry.name)):
        if not missing_codes:
            break
        # matplotlib's other fonts hold mathematical symbols or placeholders, and its font cache outlives a file.
        if entry.name in families or Path(entry.fname).parent == FONT_DIRECTORY or not Path(entry.fname).exists():
            continue
        if found_codes := set(filter(font_manager.get_font(entry.fname).get_char_index, missing_codes)):
            families.append(entry.name)
            missing_codes -= found_codes
    return families
