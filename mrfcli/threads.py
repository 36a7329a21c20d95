"""Runs kernels, which release the GIL, on several threads. Results must never depend on how many."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING

from mrfcli.errors import suppress_result_warnings
from mrfcli.machine import available_cores

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor


# Waking a thread takes about as long as this many nanoseconds of work would save.
_WORK_PER_THREAD = 150_000
_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)


@contextmanager
def thread_limit(count: int) -> Iterator[None]:
    """Use this many threads inside the block, instead of one for each core."""
    token = _limit.set(count)
    try:
        yield
    finally:
        _limit.reset(token)


def threads_for(work: float) -> int:
    """How many threads are worth using on a job of about `work` nanoseconds."""
    return max(1, min(_limit.get() or available_cores(), int(work // _WORK_PER_THREAD)))


def run_each[Item, Outcome](
    function: Callable[[Item], Outcome], items: Sequence[Item], work: float
) -> list[Outcome]:
    """`function` of each item, in order. `work` is roughly the nanoseconds that all take on one thread."""
    count = min(threads_for(work), len(items))
    if count <= 1:
        return [function(item) for item in items]
    outcomes: dict[int, Outcome] = {}
    queue = list(enumerate(items))[::-1]

    def drain() -> None:
        # One thread each: a nested call that waited on the pool could deadlock it.
        with thread_limit(1), suppress_result_warnings():
            try:
                while True:
                    try:
                        place, item = queue.pop()
                    except IndexError:
                        return
                    outcomes[place] = function(item)
            finally:
                queue.clear()

    helpers = [_pool(os.getpid()).submit(drain) for _ in range(count - 1)]
    try:
        drain()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return [outcomes[place] for place in range(len(items))]


def run_split[Outcome](
    function: Callable[[int, int], Outcome], span: int | range, work: float
) -> list[Outcome]:
    """Call `function(first, last)` on pieces of a range. The pieces vary with the thread count.

    So sum only whole numbers over the outcomes; have a kernel write fractions per row, and sum those.
    """
    first, length = (0, span) if isinstance(span, int) else (span.start, len(span))
    count = max(1, min(threads_for(work), length))
    if count == 1:
        return [function(first, first + length)]
    ends = [first + length * piece // count for piece in range(count + 1)]
    return run_each(lambda piece: function(ends[piece], ends[piece + 1]), range(count), work)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process, as a forked child inherits no threads."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(max(available_cores(), 4), thread_name_prefix="mrf")
