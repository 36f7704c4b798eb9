"""The job protocol: a generator that yields typed events and returns its result.

Closing the generator cancels the job. One job runs another with ``result = yield from other_job``.
"""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .errors import translate_memory_errors

if TYPE_CHECKING:
    from .cloud import PointCloud


@dataclass(frozen=True)
class JobEvent:
    """Base class of everything that a job yields. Consumers ignore the event types that they do not handle."""


@dataclass(frozen=True)
class Progress(JobEvent):
    """`done` of `total` work units are complete. A job with several stages may restart the count in each."""

    done: int
    total: int


@dataclass(frozen=True)
class PointChunk(JobEvent):
    """Newly reconstructed points, which are final. A `Progress` event follows each chunk."""

    points: "PointCloud"  # may be empty; the last chunk carries the diagnostics
    device_name: str  # for display, such as "CPU"
    logits: Sequence[Any] = ()  # quantized edge logits (y, x) of the new working slices, on the compute device


@dataclass(frozen=True)
class TrainingStep(JobEvent):
    """One completed optimizer step. A `Progress` event follows each step."""

    step: int
    step_count: int
    loss_curve: tuple[tuple[int, float, float], ...]  # rows of step, mean training loss and validation loss
    remaining_seconds: float


type Job[T] = Generator[JobEvent, None, T]


def map_events[T, E](job: Job[T], transform: Callable[[JobEvent], E | None]) -> Generator[E, None, T]:
    """Yield `transform(event)` for each event of `job`, except where it is None, and return the job's result."""
    with closing(job), translate_memory_errors():
        while True:
            try:
                event = next(job)
            except StopIteration as stop:
                result: T = stop.value
                return result
            if (transformed := transform(event)) is not None:
                yield transformed


def scale_progress[T](job: Job[T], start: int, end: int, total: int = 100) -> Job[T]:
    """Run `job` as one stage of a longer job: its progress is mapped onto `start` to `end` of `total`."""

    def scale_event(event: JobEvent) -> JobEvent:
        if isinstance(event, Progress):
            return Progress(start + (end - start) * event.done // max(event.total, 1), total)
        return event

    return map_events(job, scale_event)


def run_job[T](job: Job[T], on_event: Callable[[JobEvent], object] = lambda _: None) -> T:
    """Run `job` to completion, pass each event to `on_event`, and return the result.

    An exception from `on_event` closes the job, which cancels it, and then propagates.
    """
    with closing(job), translate_memory_errors():
        while True:
            try:
                event = next(job)
            except StopIteration as stop:
                result: T = stop.value
                return result
            on_event(event)
