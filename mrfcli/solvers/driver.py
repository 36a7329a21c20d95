"""The one loop that every iterative method runs in: it owns stopping, timing, the best state and the log."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from msgspec import Struct

LOG_COLUMNS = ("iteration", "seconds", "energy", "lower_bound", "residual", "changed")
LogRow = dict[str, Any]
Observer = Callable[[int, int], None]

_observer: ContextVar[Observer | None] = ContextVar("observer", default=None)


class Step(Struct):
    """What one iteration reports. Whatever does not apply to a method stays None.

    Attributes:
        residual: how far the state moved; the run has converged once it is within the tolerance.
        changed: how many labels changed.
        stop: a reason, if the method itself knows that it has finished.
        extra: further columns for the log.
    """

    energy: float | None = None
    lower_bound: float | None = None
    residual: float | None = None
    changed: int | None = None
    stop: str | None = None
    extra: dict[str, Any] = {}


class Stepper:
    """An iterative method, as the driver sees it.

    Attributes:
        max_stalled_iterations: stop after this many iterations that improve neither energy nor bound by
            the tolerance. None, or a tolerance of 0, disables this criterion.
        floor: a constant in the energy that no labelling avoids. Tolerances are relative to the rest.
        limit_reason: what it means to have used every iteration.
    """

    max_stalled_iterations: int | None = None
    floor: float = 0.0
    limit_reason: str = "iteration limit"

    def step(self) -> Step:
        raise NotImplementedError

    def keep(self) -> None:
        """Called after a step that reached the lowest energy so far, for methods that return their best."""


class History(Struct):
    """How a run went: a log row per iteration, why it ended, and the best lower bound if there is one."""

    log: list[LogRow]
    stop: str
    lower_bound: float | None = None


@contextmanager
def observing(observer: Observer | None) -> Iterator[None]:
    """Call `observer(iteration, limit)` after every iteration of the runs inside the block."""
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


def drive(
    stepper: Stepper, iterations: int, tolerance: float, started: float | None = None, settled: float = 0
) -> History:
    """Step until there is a reason to stop, such as fewer than `settled` labels changing twice running.

    Seconds count from the `perf_counter` reading `started`.
    """
    started = time.perf_counter() if started is None else started
    observer, log = _observer.get(), []
    best, bound = math.inf, -math.inf
    progress: list[tuple[float, float]] = []
    stop = None
    for iteration in range(1, iterations + 1):
        with observing(None):  # a method may run another inside its step
            step = stepper.step()
        if step.energy is not None and step.energy < best:
            best = step.energy
            stepper.keep()
        if step.lower_bound is not None:
            bound = max(bound, step.lower_bound)
        cells = (iteration, time.perf_counter() - started, step.energy, step.lower_bound, step.residual)
        log.append(dict(zip(LOG_COLUMNS, (*cells, step.changed))) | step.extra)
        progress.append((best, bound))
        if observer:
            observer(iteration, iterations)
        if stop := step.stop or _reason_to_stop(stepper, step, progress, tolerance):
            break
        changes = [row["changed"] for row in log[-2:] if row["changed"] is not None]
        if len(changes) == 2 and max(changes) < settled:
            stop = "settled"
            break
    return History(log, stop or stepper.limit_reason, min(bound, best) if bound > -math.inf else None)


def _reason_to_stop(
    stepper: Stepper, step: Step, progress: list[tuple[float, float]], tolerance: float
) -> str | None:
    best, bound = progress[-1]
    if step.residual is not None and step.residual <= tolerance:
        return "converged"
    if best == math.inf:
        return None
    negligible = tolerance * abs(best - stepper.floor)
    if best - bound <= negligible:
        return "within tolerance of the bound"
    # A constant energy does not imply a fixed point, which is what a tolerance of 0 asks for.
    if tolerance and stepper.max_stalled_iterations and len(progress) > stepper.max_stalled_iterations:
        earlier_best, earlier_bound = progress[-1 - stepper.max_stalled_iterations]
        if earlier_best - best <= negligible and not bound - earlier_bound > negligible:
            return "stalled"
    return None
