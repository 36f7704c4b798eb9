"""The selection, the order of fibers and the clicked points of a review."""

from enum import StrEnum

import numpy as np

from ...core.fibers import Fibers
from ...core.measurement import Measurement
from ...quality.fiber_uncertainty import FiberUncertainty, rank_fibers
from ...tracing.editing import find_nearest_fiber


class DrawingTool(StrEnum):
    """What the next clicks on the canvas draw. The value is the text of its button."""

    ADD = "Add fiber"
    EXTEND = "Extend"
    EXCLUDE = "Exclude area"


class ReviewSelection:
    """Refers to `Measurement.fibers`, in which a fiber that crosses an excluded area is several pieces."""

    def __init__(self, result: Measurement) -> None:
        self.ordered_ids: list[int] = []  # most doubtful first; edits do not reorder it, so stepping skips no fiber
        self.selected_ids: list[int] = []  # the first is the inspected one
        self.sample_index = 0  # of the inspected position on that fiber
        self.tool: DrawingTool | None = None
        self.clicks = np.empty((0, 2))
        self._next_index = 0
        self.set_result(result)

    def set_result(self, result: Measurement) -> None:
        """Drop the fibers that `result` lacks, and append its new ones."""
        self.result, lines = result, result.fibers.lines
        self.uncertainties: dict[int, FiberUncertainty] = {
            uncertainty.fiber_id: uncertainty for uncertainty in rank_fibers(result)
        }
        self._next_index = sum(fiber_id in lines for fiber_id in self.ordered_ids[: self._next_index])
        new_ids = sorted(self.uncertainties, key=lambda fiber_id: fiber_id in result.traced.project.accepted_ids)
        self.ordered_ids = [fiber_id for fiber_id in dict.fromkeys(self.ordered_ids + new_ids) if fiber_id in lines]
        self.selected_ids = [fiber_id for fiber_id in self.selected_ids if fiber_id in lines]
        if self.selected_ids:
            self.sample_index = min(self.sample_index, len(self.inspected_line) - 1)

    @property
    def inspected_line(self) -> np.ndarray:
        """The center line (k, 5) of the first selected fiber."""
        return self.result.fibers.lines[self.selected_ids[0]]

    def select_fiber(self, fiber_id: int, sample_index: int | None = None, *, is_added: bool = False) -> None:
        """Inspect `fiber_id`, by default at its middle. With `is_added`, the other selected fibers stay selected."""
        if fiber_id in self.result.fibers.lines:
            self.selected_ids = list(dict.fromkeys([fiber_id, *(self.selected_ids if is_added else [])]))
            self.sample_index = len(self.inspected_line) // 2 if sample_index is None else sample_index
            self._next_index = self.ordered_ids.index(fiber_id) + 1

    def select_sample(self, sample_index: int, *, is_added: bool) -> None:
        """Inspect the row `sample_index` of `Fibers.samples`."""
        fiber_ids = self.result.fibers.sample_fiber_ids
        first_index = int((fiber_ids == fiber_ids[sample_index]).argmax())
        self.select_fiber(int(fiber_ids[sample_index]), sample_index - first_index, is_added=is_added)

    def step_selection(self, step: int) -> None:
        """Inspect the next (1) or the previous (-1) fiber, cyclically. After a deletion, the next is its successor."""
        if self.ordered_ids:
            index = self._next_index if step > 0 else self._next_index - 1 - bool(self.selected_ids)
            self.select_fiber(self.ordered_ids[index % len(self.ordered_ids)])

    def set_tool(self, tool: DrawingTool | None) -> None:
        """Start drawing with `tool`, or stop."""
        self.tool, self.clicks = tool, np.empty((0, 2))

    def list_traced_ids(self) -> list[int]:
        """Return the ID in `Measurement.traced` of each selected fiber or piece."""
        traced: Fibers = self.result.traced
        return [
            fiber_id
            if fiber_id in traced.lines
            else find_nearest_fiber(traced, self.result.fibers.lines[fiber_id][0])[0]
            for fiber_id in self.selected_ids
        ]
