"""Runs a batch's tasks in local processes or on a dask cluster, and recovers from crashed workers."""

import os
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Executor, Future, wait
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from ..core.errors import OUT_OF_MEMORY_MESSAGE, FibercloudError, is_out_of_memory
from ..core.settings import BatchSettings
from ..io.read_errors import import_optional

MAX_DEFAULT_WORKER_COUNT = 4  # each worker needs about 500 MB
WORKER_IDLE_TIMEOUT_SECONDS = 20  # also ends the workers of a killed batch
SCHEDULER_TIMEOUT_SECONDS = 10
NO_WORKER_TIMEOUT_SECONDS = 60  # for a cluster without workers, at the start or later
POLL_INTERVAL_SECONDS = 0.3  # bounds the delay of a cancellation
WORKER_CRASH_MESSAGE = "The process that measured it died, possibly because it ran out of memory."

type Task = Callable[[], str | None]  # picklable; returns an error message, or None on success


class _WorkerPool(NamedTuple):
    executor: Executor
    capacity: int  # the number of tasks to submit at a time
    validate_workers: Callable[[], None] = lambda: None  # raises `FibercloudError` if no task can finish


def _open_pool(settings: BatchSettings, task_count: int) -> AbstractContextManager[_WorkerPool]:
    """Open the workers that `settings` select. Unfinished tasks are cancelled on exit."""
    if settings.cluster:
        return _open_cluster_pool(settings.cluster, task_count)
    return _open_local_pool(settings, task_count)


@contextmanager
def _open_cluster_pool(address: str, task_count: int) -> Iterator[_WorkerPool]:
    distributed = import_optional("distributed", "cluster", "A cluster")
    no_response_message = f"No dask scheduler responds at {address}."
    try:
        client = distributed.Client(address, timeout=SCHEDULER_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise FibercloudError(no_response_message) from None
    last_worker_time = time.monotonic()

    def validate_workers() -> None:
        nonlocal last_worker_time
        if not (scheduler := client.scheduler):  # the connection was lost
            raise FibercloudError(no_response_message)
        try:
            thread_counts = client.sync(scheduler.ncores, callback_timeout=SCHEDULER_TIMEOUT_SECONDS)
        except (OSError, RuntimeError, CancelledError):
            raise FibercloudError(no_response_message) from None
        if thread_counts:
            last_worker_time = time.monotonic()
        elif time.monotonic() - last_worker_time > NO_WORKER_TIMEOUT_SECONDS:
            raise FibercloudError(
                f"The dask scheduler at {address} has had no workers for {NO_WORKER_TIMEOUT_SECONDS} s; "
                "start one, and run the batch again to resume."
            )

    with client:
        yield _WorkerPool(client.get_executor(pure=False), task_count, validate_workers)


@contextmanager
def _open_local_pool(settings: BatchSettings, task_count: int) -> Iterator[_WorkerPool]:
    import loky  # unlike multiprocessing, it does not run the caller's script again in each worker

    core_count = loky.cpu_count(only_physical_cores=True)
    worker_count = min(settings.workers or min(core_count, MAX_DEFAULT_WORKER_COUNT), task_count)
    environment = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS") or str(max(core_count // worker_count, 1))}
    executor = loky.ProcessPoolExecutor(worker_count, timeout=WORKER_IDLE_TIMEOUT_SECONDS, env=environment)
    try:
        yield _WorkerPool(executor, worker_count)
    finally:
        executor.shutdown(kill_workers=True)


def run_tasks[Key](tasks: Mapping[Key, Task], settings: BatchSettings) -> Generator[dict[Key, str | None], None, None]:
    """Run `tasks`, and yield the error message (or None) of each newly finished one by its key.

    A possibly empty dictionary is yielded at least every `POLL_INTERVAL_SECONDS`, so that the caller can cancel.
    """
    pending_keys, retry_keys = deque(tasks), deque[Key]()
    while pending_keys or retry_keys:
        # A crashed worker breaks the whole executor. The tasks that were running are then retried one at a time.
        is_retry = bool(retry_keys)
        queue = retry_keys if is_retry else pending_keys
        running: dict[Future[str | None], Key] = {}
        with _open_pool(settings, 1 if is_retry else len(queue)) as (executor, capacity, validate_workers):
            try:
                while queue or running:
                    while queue and len(running) < capacity:
                        running[executor.submit(tasks[queue[0]])] = queue[0]
                        queue.popleft()
                    finished = wait(running, POLL_INTERVAL_SECONDS, FIRST_COMPLETED).done
                    if not finished or any(future.cancelled() for future in finished):
                        validate_workers()
                    error_messages = {future: _get_error_message(future) for future in finished}
                    yield {running.pop(future): message for future, message in error_messages.items()}
            except BrokenExecutor:
                if is_retry:
                    yield dict.fromkeys(running.values(), WORKER_CRASH_MESSAGE)
                else:
                    retry_keys += running.values()


def _get_error_message(future: Future[str | None]) -> str | None:
    if future.cancelled():
        return "The cluster cancelled it."
    if isinstance(error := future.exception(), BrokenExecutor):
        raise error
    if type(error).__name__ == "KilledWorker":  # dask retried it on several workers, and each died
        return WORKER_CRASH_MESSAGE
    if error and is_out_of_memory(error):
        return OUT_OF_MEMORY_MESSAGE
    if error:
        return f"It stopped on an unexpected {type(error).__name__}: {' '.join(str(error).split())}"
    return future.result()
