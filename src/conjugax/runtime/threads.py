"""Running NumPy's work on several cores, with the same results, notes and errors as on one."""

import collections
import contextvars
import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from conjugax.runtime.messages import Note, diverting, note

Item = TypeVar("Item")
Result = TypeVar("Result")


def cores() -> int:
    """The number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[Result, None, None]:
    """`map`, on so many threads, with one more item in waiting. Close it if you stop early.

    The items are taken, and each one's notes and error are given, in their order and on the caller's thread.
    """
    if threads == 1:
        yield from map(function, items)
        return

    def run(item: Item, notes: list[Note]) -> Result:
        with diverting(notes):
            return function(item)

    def finish() -> Result:
        future, notes = started.popleft()
        try:
            return future.result()
        finally:
            for each in notes:
                note(str(each), each.category)

    started: collections.deque[tuple[Future[Result], list[Note]]] = collections.deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            notes: list[Note] = []
            started.append((pool.submit(contextvars.copy_context().run, run, item, notes), notes))
            if len(started) > threads:
                yield finish()
        while started:
            yield finish()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C does not wait for a long recording.
