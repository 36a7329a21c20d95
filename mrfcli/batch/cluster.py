"""Runs items on a Dask cluster whose workers see the same files."""

import logging
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any

from mrfcli import __version__
from mrfcli.batch.failures import Failure
from mrfcli.batch.workers import attempt_on
from mrfcli.errors import MrfError, UsageError
from mrfcli.io.permissions import export_permissions, use_permissions

_CONNECT_TIMEOUT_SECONDS = 10
_SCHEDULER_FILE_TIMEOUT_SECONDS = 30
_POLL_INTERVAL_SECONDS = 2.0
_MAX_PENDING_TASKS = 10_000  # limits the scheduler's memory on a very large batch
_NETWORK_ADDRESS = re.compile(r"\w+://.*|[^/\\]*:\d+")
_WORKER_DIED = Failure(
    "every worker that tried it died, also when it ran alone; check the workers' --memory-limit"
)


def run_on_cluster[Item, Outcome](
    function: Callable[[Item], Outcome],
    items: Sequence[Item],
    address: str,
    threads: int,
    notify: Callable[[str], None],
) -> Iterator[tuple[int, Outcome | Failure]]:
    """Yield each item's index and outcome. Paths in the items must be absolute."""
    permissions = export_permissions()
    with _connect_client(address, notify) as client:

        def submit_item(index: int) -> Any:
            item = _Opaque((function, items[index], threads, permissions))
            return client.submit(_run_task, __version__, item, pure=False)

        runner = _TaskRunner(client, address, submit_item, notify)
        try:
            retry_indices = []
            for index, outcome in runner.run_tasks(range(len(items)), _MAX_PENDING_TASKS):
                if outcome is _WORKER_DIED:
                    retry_indices.append(index)
                else:
                    yield index, outcome
            # Dask attributes a worker's death to every task on that worker, so these are retried one by one.
            yield from runner.run_tasks(sorted(retry_indices), 1)
        except OSError, CancelledError:
            raise MrfError(f"lost the scheduler at {address}; --resume will do the rest") from None


class _TaskRunner:
    """Submits tasks, collects their outcomes, and reports when the cluster has no workers."""

    def __init__(
        self, client: Any, address: str, submit_item: Callable[[int], Any], notify: Callable[[str], None]
    ) -> None:
        self._client, self._address, self._submit_item, self._notify = client, address, submit_item, notify
        self._finished: SimpleQueue[Any] = SimpleQueue()
        self._has_workers = bool(client.nthreads())
        if not self._has_workers:
            notify(f"waiting for workers to join {address}")

    def run_tasks(self, indices: Iterable[int], max_pending: int) -> Iterator[tuple[int, Any]]:
        unsubmitted = iter(indices)
        pending: dict[Any, int] = {}
        while True:
            for index in islice(unsubmitted, max_pending - len(pending)):
                pending[future := self._submit_item(index)] = index
                future.add_done_callback(self._finished.put)
            if not pending:
                return
            futures = self._wait_for_futures()
            yield from zip(map(pending.pop, futures), self._fetch_outcomes(futures))

    def _wait_for_futures(self) -> list[Any]:
        while True:
            try:
                futures = [self._finished.get(timeout=_POLL_INTERVAL_SECONDS)]
            except Empty:
                self._check_workers()
            else:
                self._has_workers = True
                return futures + [self._finished.get() for _ in range(self._finished.qsize())]

    def _check_workers(self) -> None:
        if self._client.status == "closed":
            raise CancelledError
        if self._client.status != "running":  # reconnecting; the futures are cancelled if that fails
            return
        had_workers, self._has_workers = self._has_workers, bool(self._client.nthreads())
        if had_workers and not self._has_workers:
            self._notify(f"no worker is left on {self._address}; waiting for one to join")

    def _fetch_outcomes(self, futures: list[Any]) -> Iterator[Any]:
        """One request for all, because a round trip takes longer than solving a small image."""
        from distributed import KilledWorker

        errors = {future.key: future.exception() for future in futures if future.status == "error"}
        results = iter(self._client.gather([future for future in futures if future.key not in errors]))
        for future in futures:
            if future.key not in errors:
                yield next(results).content
            elif isinstance(error := errors[future.key], KilledWorker):
                yield _WORKER_DIED
            else:
                yield Failure(f"the cluster could not run it: {error!r}")


def _connect_client(address: str, notify: Callable[[str], None]) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise UsageError("--scheduler needs Dask; install it with: pip install 'mrfcli[cluster]'") from None
    # Dask logs a traceback for each attempt to reach a lost scheduler, which is reported here in one line.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    is_file = os.path.isfile(address) or not _NETWORK_ADDRESS.fullmatch(address)
    if is_file:
        _wait_for_scheduler_file(address, notify)
    try:
        location = {"scheduler_file" if is_file else "address": address}
        return Client(**location, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise MrfError(f"no Dask scheduler answers at {address} ({error})") from None


def _wait_for_scheduler_file(path: str, notify: Callable[[str], None]) -> None:
    """A job script usually starts the scheduler and `mrf` at the same time."""
    if not os.path.isfile(path):
        notify(f"waiting for the scheduler file {path}")
    deadline = time.monotonic() + _SCHEDULER_FILE_TIMEOUT_SECONDS
    while not os.path.isfile(path):
        if time.monotonic() > deadline:
            raise MrfError(
                f"the scheduler file {path} did not appear within {_SCHEDULER_FILE_TIMEOUT_SECONDS:g} s; "
                "an address has the form tcp://HOST:PORT"
            )
        time.sleep(0.1)


class _Opaque:
    """Keeps Dask from searching tuples, lists and dicts for tasks, and from rebuilding them."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _run_task(version: str, task: _Opaque) -> _Opaque:
    if version != __version__:
        return _Opaque(Failure(f"the worker has mrf {__version__}, but this machine has {version}"))
    function, item, threads, permissions = task.content
    with use_permissions(permissions):
        return _Opaque(attempt_on(threads, function, item))
