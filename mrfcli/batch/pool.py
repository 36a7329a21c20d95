"""Worker processes. Unlike the standard pools, this one outlives a killed worker and heeds memory."""

import multiprocessing
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

from mrfcli.batch.failures import Failure
from mrfcli.batch.workers import attempt_on, collect_garbage
from mrfcli.machine import memory_limit
from mrfcli.solvers.driver import observing

# A forked worker has no imports to repeat, but only Linux forks safely.
_FORKS = sys.platform == "linux"
_USABLE_MEMORY = 0.8  # the rest is left to the system and to other programs
_SECONDS_TO_TIDY_UP = 3
# Waking the parent after each small item would idle a worker. It hands back what it has no time for.
_MOST_IN_A_SHARE = 32
_SECONDS_FOR_A_SHARE = 0.2


class _Share(NamedTuple):
    """The items that one worker does in a row, and what is set aside for it meanwhile."""

    places: list[int]
    threads: int
    nbytes: int


def run_in_processes[Item, Outcome](
    function: Callable[[Item], Outcome],
    items: Sequence[Item],
    cores: int,
    memory: Callable[[Item], int] | None,
) -> Iterator[tuple[int, Outcome | Failure]]:
    queue = _Queue(len(items), cores, cache(lambda place: max(1, memory(items[place])) if memory else 1))
    pool = _Pool(function)
    busy: dict[Connection, _Share] = {}
    finished: list[tuple[int, Outcome | Failure]] = []
    try:
        while True:
            while share := queue.take(busy.values()):
                busy[pool.start([items[place] for place in share.places], share.threads)] = share
            yield from finished  # only now, so that no worker idles while the caller reports
            if not busy:
                return
            ready: list[Any] = wait(busy)
            finished = [
                pair for worker in ready for pair in queue.settle(busy.pop(worker), pool.finish(worker))
            ]
    finally:
        pool.close()


class _Queue:
    """Hands out items when a core and their memory are free. Cores that no item can use become threads."""

    def __init__(self, count: int, cores: int, need: Callable[[int], int]) -> None:
        self._waiting = deque(range(count))
        self._cores, self._need = cores, need
        self._suspects: set[int] = set()  # in a share whose worker died, so to be tried alone

    def take(self, running: Collection[_Share]) -> _Share | None:
        waiting, need = self._waiting, self._need
        free_cores = self._cores - sum(share.threads for share in running)
        free_room = _USABLE_MEMORY * memory_limit() - sum(share.nbytes for share in running)
        if not waiting or (running and (not free_cores or need(waiting[0]) > free_room)):
            return None
        starting = max(1, min(len(waiting), int(free_room // need(waiting[0]))))
        most = min(_MOST_IN_A_SHARE, len(waiting) // (2 * self._cores))
        places = [waiting.popleft()]
        ceiling = min(2 * need(places[0]), free_room)
        while len(places) < most and self._suspects.isdisjoint((places[0], waiting[0])):
            if need(waiting[0]) > ceiling:
                break
            places.append(waiting.popleft())
        return _Share(places, max(1, free_cores // starting), max(map(need, places)))

    def settle(self, share: _Share, outcomes: list[Any] | Failure) -> list[tuple[int, Any]]:
        """The items of a share that are over, with their outcomes. The others go back to the front."""
        if isinstance(outcomes, Failure):
            self._suspects.update(share.places)
            outcomes = [outcomes] if len(share.places) == 1 else []
        self._waiting.extendleft(reversed(share.places[len(outcomes) :]))
        return list(zip(share.places, outcomes))


class _Pool:
    """Workers, each known by its connection and started when first needed."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function
        self._context: Any = multiprocessing.get_context("fork" if _FORKS else "spawn")
        self._processes: dict[Connection, multiprocessing.Process] = {}
        self._idle: list[Connection] = []

    def start(self, items: list[Any], threads: int) -> Connection:
        worker = self._idle.pop() if self._idle else self._new_worker()
        with suppress(OSError):  # it has died, which `finish` will find
            worker.send((items, threads))
        return worker

    def finish(self, worker: Connection) -> list[Any] | Failure:
        """The outcomes of the items that the worker got to, or why it died."""
        try:
            outcomes = worker.recv()
        except EOFError, OSError:
            process = self._processes.pop(worker)
            worker.close()
            process.join()
            return _death(process.exitcode or 0)
        self._idle.append(worker)
        return outcomes

    def close(self) -> None:
        for worker, process in self._processes.items():
            if worker not in self._idle:
                process.terminate()
            worker.close()
        deadline = time.monotonic() + _SECONDS_TO_TIDY_UP
        for process in self._processes.values():
            process.join(max(0, deadline - time.monotonic()))
            process.kill()

    def _new_worker(self) -> Connection:
        ours, theirs = self._context.Pipe()
        inherited = [ours, *self._processes] if _FORKS else []
        process = self._context.Process(target=_serve, args=(self._function, theirs, inherited), daemon=True)
        process.start()
        theirs.close()
        self._processes[ours] = process
        return ours


def _serve(function: Callable[[Any], Any], parent: Connection, inherited: list[Connection]) -> None:
    # With its copies closed, a worker sees the end of the connection when the parent dies.
    for connection in inherited:
        connection.close()
    # The parent answers Ctrl-C for all. Its signal unwinds the stack, which removes any draft.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with suppress(EOFError, OSError), observing(None):
        while True:
            items, threads = parent.recv()
            outcomes, due = [], time.monotonic() + _SECONDS_FOR_A_SHARE
            for item in items:
                outcomes.append(attempt_on(threads, function, item))
                collect_garbage()
                if time.monotonic() > due:
                    break
            parent.send(outcomes)


def _death(exit_code: int) -> Failure:
    if exit_code == -9:
        return Failure(
            "its process was killed, perhaps for lack of memory; try fewer --jobs or less --max-memory"
        )
    cause = signal.strsignal(-exit_code) if exit_code < 0 else f"exit status {exit_code}"
    return Failure(f"its process ended early ({cause})")
