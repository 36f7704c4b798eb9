"""The number of threads that a job uses, in Python and in BLAS."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property
from threading import Lock

from threadpoolctl import ThreadpoolController

from .streams import map_with_prefetch

MAX_ARRAY_THREAD_COUNT = 4  # more threads of short NumPy calls mostly wait for the interpreter lock


def get_thread_count(max_count: int) -> int:
    """Return OMP_NUM_THREADS, which a batch sets for its workers, or else the core count; at most `max_count`."""
    requested_count = os.environ.get("OMP_NUM_THREADS", "")
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(max(int(requested_count), 1) if requested_count.isdecimal() else core_count, max_count)


class _BlasLimit:
    """Limits BLAS to one thread while any thread is in this context; idle BLAS threads busy-wait on the cores."""

    def __init__(self) -> None:
        self._lock, self._entry_count, self._exit_stack = Lock(), 0, ExitStack()

    @cached_property
    def _controller(self) -> ThreadpoolController:
        return ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        with self._lock:
            if not self._entry_count:
                self._exit_stack.enter_context(self._controller.limit(limits=1))
            self._entry_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._entry_count -= 1
            if not self._entry_count:
                self._exit_stack.close()


SINGLE_THREADED_BLAS = _BlasLimit()  # the limit is process-wide


def map_in_batches[Result](function: Callable[[slice], Result], count: int, batch_size: int) -> Iterator[Result]:
    """Apply `map_in_threads` to consecutive slices that cover `count` items. There is at least one slice."""
    return map_in_threads(function, (slice(start, start + batch_size) for start in range(0, count or 1, batch_size)))


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Map `function`, which spends its time in calls that release the interpreter lock, over `items` in order."""
    thread_count = get_thread_count(MAX_ARRAY_THREAD_COUNT)
    if thread_count == 1:
        return map(function, items)
    return map_with_prefetch(function, items, thread_count=thread_count, prefetch_count=2 * thread_count)
