"""The updates of the public `*_live` functions, built from a job's events."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from ..core.cloud import PointCloud
from ..core.errors import translate_memory_errors
from ..core.jobs import Job, JobEvent, PointChunk, Progress, map_events


@dataclass(frozen=True)
class ReconstructionUpdate:
    """What `reconstruct_live` yields.

    Attributes
    ----------
    done, total : int
        The progress: in slices for a z-stack, and in percent for an array of views.
    points : PointCloud
        The points found since the previous update, which are final. It may be empty. Only the last update's
        `points` has the `notes` and `diagnostics`.
    device : str
        The name of the compute device.
    """

    done: int
    total: int
    points: PointCloud
    device: str


@dataclass(frozen=True)
class ResultUpdate[T]:
    """What `measure_live` and `batch_live` yield.

    Attributes
    ----------
    done, total : int
        The progress. They are equal in the last update.
    result : Measurement or BatchResult or None
        The result in the last update, and None in all others.
    """

    done: int
    total: int
    result: T | None = None


def iter_reconstruction_updates(job: Job[Any]) -> Iterator[ReconstructionUpdate]:
    """Yield an update for each `Progress` of a reconstruction, with the `PointChunk` that preceded it."""
    with closing(job), translate_memory_errors():
        for event in job:
            if isinstance(event, PointChunk):  # a reconstruction's first event is one
                points, device_name = event.points, event.device_name
            elif isinstance(event, Progress):
                yield ReconstructionUpdate(event.done, event.total, points, device_name)
                points = points.select_candidates(slice(0))


def iter_result_updates[T](job: Job[T]) -> Iterator[ResultUpdate[T]]:
    """Yield an update for each `Progress` of `job`, and then one with its result."""
    total = 1

    def convert_event(event: JobEvent) -> ResultUpdate[T] | None:
        nonlocal total
        if not isinstance(event, Progress):
            return None
        total = event.total
        return ResultUpdate(event.done, total)

    result = yield from map_events(job, convert_event)
    yield ResultUpdate(total, total, result)
