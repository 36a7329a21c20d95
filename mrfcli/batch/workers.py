"""Runs a function over many items: here, in several processes, or on a cluster."""

import gc
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence

from mrfcli.batch.failures import Failure, attempt
from mrfcli.errors import suppress_result_warnings
from mrfcli.machine import available_cores
from mrfcli.threads import thread_limit


def run_all[Item, Outcome](
    function: Callable[[Item], Outcome],
    items: Sequence[Item],
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    memory: Callable[[Item], int] | None = None,
    notify: Callable[[str], None] = lambda message: None,
) -> Generator[tuple[int, Outcome | Failure]]:
    """Yield each item's place in `items` with its outcome, as they finish. Closing this stops the rest.

    Args:
        function: a top-level function. It, the items and the outcomes may be pickled.
        jobs: how many cores to use in all; by default, every one. On a cluster, the threads for each item.
        scheduler: the address of a Dask scheduler whose workers see the same files.
        memory: the bytes that an item will take, so that no more run at once than fit.
        notify: is told why nothing is happening, when that may take long.
    """
    cores = jobs or available_cores()
    if scheduler and items:
        from mrfcli.batch.cluster import run_on_cluster

        yield from run_on_cluster(function, items, scheduler, jobs or 1, notify)
    elif cores > 1 and len(items) > 1:
        from mrfcli.batch.pool import run_in_processes

        yield from run_in_processes(function, items, cores, memory)
    else:
        for place, item in enumerate(items):
            if place:
                collect_garbage()
            yield place, attempt_on(cores, function, item)


def in_order[Outcome](outcomes: Iterable[tuple[int, Outcome]]) -> Iterator[tuple[int, Outcome]]:
    """What `run_all` yields, in the order of the items. On Ctrl-C, all that has finished comes out first."""
    early: dict[int, Outcome] = {}
    turn = 0
    try:
        for place, outcome in outcomes:
            early[place] = outcome
            while turn in early:
                yield turn, early.pop(turn)
                turn += 1
    except KeyboardInterrupt:
        yield from ((place, early[place]) for place in sorted(early))
        raise


def attempt_on[Item, Outcome](
    threads: int, function: Callable[[Item], Outcome], item: Item
) -> Outcome | Failure:
    with thread_limit(threads), suppress_result_warnings():
        return attempt(function, item)


def collect_garbage() -> None:
    """For between images. A cycle can hold a whole one, and Python's own collector counts only objects."""
    gc.collect(0)
