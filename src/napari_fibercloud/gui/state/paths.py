"""Paths as the user types or pastes them."""

from dataclasses import dataclass
from pathlib import Path


def trim_path_text(text: str) -> str:
    """Remove surrounding whitespace, and the quotes that Windows adds to a copied path."""
    return text.strip().strip('"')


@dataclass
class PathState:
    """The content of a path field."""

    text: str = ""

    def set_text(self, text: str) -> None:
        """Store what the field now contains."""
        self.text = text

    def to_path(self) -> Path | None:
        """Return the absolute path, or None if the field is empty."""
        return Path(text).expanduser().absolute() if (text := trim_path_text(self.text)) else None
