"""Bounded-memory iterators over a stream of slices: sliding windows and threaded prefetching."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def _pad_stream[Item](items: Iterable[Item], pad_count: int) -> Iterator[Item]:
    last_item: list[Item] = []
    for item in items:
        yield from [item] * (1 if last_item else 1 + pad_count)
        last_item = [item]
    yield from last_item * pad_count


def iter_windows[Item](
    items: Iterable[Item], halo: int, get_length: Callable[[Item], int] = lambda _: 1
) -> Iterator[list[Item]]:
    """Yield consecutive runs of `get_length(item)` items, plus `halo` on both sides. The ends are replicated."""
    window: list[Item] = []
    for item in _pad_stream(items, halo):
        window.append(item)
        if len(window) >= get_length(item) + 2 * halo:
            yield window
            window = window[len(window) - 2 * halo :]
    if len(window) > 2 * halo:
        yield window


def map_with_prefetch[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], *, thread_count: int, prefetch_count: int
) -> Iterator[Result]:
    """Map `function` over `items` in order, up to `prefetch_count` items ahead. `thread_count=0` runs synchronously."""
    if not thread_count:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(thread_count, "fibercloud")
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > prefetch_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
