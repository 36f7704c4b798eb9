"""What a project adds to traced fibers: the location of their images, the settings and the edit history."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from .settings import MeasurementSettings, SelectionSettings, SolidExportSettings

if TYPE_CHECKING:
    from .fibers import Fibers


@dataclass(frozen=True)
class ImageReference:
    """The files and the selection from which a stack can be read again."""

    paths: tuple[Path, ...]  # absolute
    selection: SelectionSettings
    digest: str = ""  # of the pixels; distinguishes the stack from another file of the same name


@dataclass(frozen=True, eq=False)
class ProjectState:
    """The part of `Fibers` that only a project file stores."""

    images: ImageReference | None = None
    settings: MeasurementSettings | None = None  # the defaults of the next measurement, if a project was loaded
    solids: SolidExportSettings | None = None  # those of the last export, which a corrected batch repeats
    previous: "Fibers | None" = field(default=None, repr=False)  # the fibers before the last edit
    accepted_ids: frozenset[int] = frozenset()  # the fibers that the user has reviewed and accepted
