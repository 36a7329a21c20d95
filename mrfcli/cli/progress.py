"""Progress bars, on a terminal only, and only once the work has proved slow."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_SECONDS_BEFORE_SHOWING = 0.5


class _Bar:
    """Imports tqdm when it first has something to show, which quick jobs never do."""

    def __init__(self, unit: str) -> None:
        self._unit, self._due = unit, time.monotonic() + _SECONDS_BEFORE_SHOWING
        self._bar: Any = None

    def show(self, done: int, total: int) -> None:
        if self._bar is None:
            if time.monotonic() < self._due:
                return
            import threading

            from tqdm import tqdm

            # Neither a monitor thread nor a lock between processes is wanted in a process that forks.
            tqdm.monitor_interval = 0
            tqdm.set_lock(threading.RLock())
            self._bar = tqdm(total=total, initial=done, unit=self._unit, leave=False, miniters=1)
        if done < self._bar.n or total != self._bar.total:  # the next frame, tile or stage
            self._bar.reset(total)
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


@contextmanager
def progress(unit: str, quiet: bool = False) -> Iterator[Callable[[int, int], None]]:
    """A function to call with how many units are done, and how many there are."""
    if quiet or not sys.stderr.isatty():
        yield lambda done, total: None
        return
    bar = _Bar(unit)
    try:
        yield bar.show
    finally:
        bar.close()


@contextmanager
def iteration_progress(quiet: bool = False) -> Iterator[None]:
    """Show the iterations of every solver that runs inside the block."""
    from mrfcli.solvers.driver import observing

    with progress("iteration", quiet) as show, observing(show):
        yield
