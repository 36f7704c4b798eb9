"""Generates docs/api.md from the docstrings of the public names and from the settings classes.

usage: python docs/api_reference.py
"""

import inspect
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

import napari_fibercloud as fc
from napari_fibercloud.core.quality import Quality
from napari_fibercloud.core.settings import Settings
from napari_fibercloud.workflows.batch_results import BatchResult
from napari_fibercloud.workflows.refocus import Refocuser
from napari_fibercloud.workflows.updates import ReconstructionUpdate, ResultUpdate

OUTPUT_PATH = Path(__file__).with_name("api.md")
INTRODUCTION = """# Python API

`import napari_fibercloud as fc`. Bad input raises `fc.FibercloudError`. The keyword options of the functions are the
[settings](#settings), which are also the command line's flags. `python docs/api_reference.py` generates this page."""
RETURNED_TYPES = (BatchResult, Quality, ReconstructionUpdate, Refocuser, ResultUpdate)  # not exported by name
BOUND_SYMBOLS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
NUMPY_SECTION = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)


def format_docstring(member: object) -> str:
    """Convert the NumPy-style docstring of `member` to Markdown; each section becomes a list."""
    description, *sections = NUMPY_SECTION.split(inspect.getdoc(member) or "")
    blocks = [description.strip()]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title in ("Notes", "Examples"):
            blocks.append(body.strip())
            continue
        entries = (entry.partition("\n") for entry in re.split(r"\n(?=\S)", body.strip()))
        items = (f"- `{name}`: {' '.join(text.split())}".removesuffix(": ") for name, _, text in entries)
        blocks += [f"{title}:", "\n".join(items)]
    return "\n\n".join(blocks)


def format_signature(name: str, function: Callable[..., object]) -> str:
    """Return the call signature of `function`, without annotations and `self`."""
    parameters = inspect.signature(function).parameters.values()
    unannotated = [
        parameter.replace(annotation=inspect.Parameter.empty) for parameter in parameters if parameter.name != "self"
    ]
    return f"{name}{inspect.Signature(unannotated)}"


def iter_member_items(public_class: type) -> Iterator[str]:
    """Yield a list item for each public property and method that `public_class` has from this package."""
    for name, member in inspect.getmembers(public_class):
        function = getattr(member, "fget", None) or getattr(member, "func", member)
        if name.startswith("_") or not inspect.isroutine(function):
            continue
        if (getattr(function, "__module__", None) or "").startswith(fc.__name__):
            label = format_signature(name, member) if callable(member) else name
            summary = (inspect.getdoc(function) or "").partition("\n\n")[0]
            yield f"- `{label}`: {' '.join(summary.split())}"


def format_constraints(field: FieldInfo) -> str:
    """Return the choices or the bounds of a settings field."""
    if get_origin(field.annotation) is Literal:
        return ", ".join(f"`{choice}`" for choice in get_args(field.annotation))
    return ", ".join(
        f"{symbol} {getattr(bound, attribute):g}"
        for bound in field.metadata
        for attribute, symbol in BOUND_SYMBOLS.items()
        if hasattr(bound, attribute)
    )


def iter_blocks() -> Iterator[str]:
    """Yield the Markdown blocks of the page."""
    public_members = {name: getattr(fc, name) for name in sorted(fc.__all__)}
    public_members |= {returned_type.__name__: returned_type for returned_type in RETURNED_TYPES}
    yield from (INTRODUCTION, "## Functions")
    for name, member in public_members.items():
        if not inspect.isclass(member):
            yield from (f"### `{format_signature(name, member)}`", format_docstring(member))
    yield "## Types"
    for name, member in public_members.items():
        if inspect.isclass(member):
            yield from (f"### `{name}`", format_docstring(member))
            if items := "\n".join(iter_member_items(member)):
                yield from ("Properties and methods:", items)
    yield "## Settings"
    for settings_class in sorted(Settings.__subclasses__(), key=lambda subclass: subclass.__name__):
        if settings_class.__module__.startswith(f"{fc.__name__}.core."):
            rows = (
                f"| `{name}` | `{field.default!r}` | {format_constraints(field)} | {field.description} |"
                for name, field in settings_class.model_fields.items()
            )
            yield from (f"### {settings_class.__name__}", format_docstring(settings_class))
            yield "\n".join(["| Option | Default | Values | Meaning |", "|---|---|---|---|", *rows])


def render_reference() -> str:
    """Return the text of docs/api.md."""
    return "\n\n".join(iter_blocks()) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(render_reference(), encoding="utf-8")
