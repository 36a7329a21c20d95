"""Failures of a Dask cluster, on clusters that the tests start on the loopback interface."""

import logging
import os
import shutil
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from mrfcli import io
from mrfcli.batch import cluster
from mrfcli.batch.workers import run_all
from mrfcli.errors import MrfError

distributed = pytest.importorskip("distributed")
dask = pytest.importorskip("dask")


@contextmanager
def start_cluster(directory, **options):
    options = {"n_workers": 1, "threads_per_worker": 1, "processes": False} | options
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        distributed.LocalCluster(
            host="127.0.0.1",
            protocol="tcp",
            dashboard_address="127.0.0.1:0",
            local_directory=directory,
            silence_logs=logging.CRITICAL,
            **options,
        ) as local_cluster,
    ):
        yield local_cluster


def test_task_beside_a_fatal_one_is_retried_alone(tmp_path):
    def exit_or_double(number):
        if number == 0:
            while not (tmp_path / "started").exists():
                time.sleep(0.01)
            os._exit(1)
        if not (tmp_path / "started").exists():
            (tmp_path / "started").touch()
            time.sleep(60)  # ended by the other task
        return 2 * number

    with start_cluster(tmp_path, processes=True, threads_per_worker=2) as local_cluster:
        outcomes = dict(run_all(exit_or_double, [0, 1], scheduler=local_cluster.scheduler_address))
    assert ("also when it ran alone" in outcomes[0].message, outcomes[1]) == (True, 2)


@pytest.mark.parametrize(("worker_umask", "caller_umask"), [(0o022, 0o077), (0o077, 0o002)])
def test_outputs_use_the_callers_umask(tmp_path, worker_umask, caller_umask):
    path, original_umask = tmp_path / "new/out.txt", os.umask(caller_umask)

    def write_output(text):
        os.umask(worker_umask)
        io.write_text(path, text)

    try:
        with start_cluster(tmp_path) as local_cluster:
            assert list(run_all(write_output, ["text"], scheduler=local_cluster.scheduler_address)) == [
                (0, None)
            ]
    finally:
        os.umask(original_umask)
    modes = [each.stat().st_mode & 0o777 for each in (path, path.parent)]
    assert modes == [0o666 & ~caller_umask, 0o777 & ~caller_umask]


def test_loss_of_all_workers_is_reported_and_a_new_worker_finishes(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_POLL_INTERVAL_SECONDS", 0.05)
    messages = []

    def wait_for_resume(number):
        (tmp_path / "started").touch()
        while not (tmp_path / "resumed").exists():
            time.sleep(0.01)
        return number

    def remove_workers():
        while not (tmp_path / "started").exists():
            time.sleep(0.01)
        local_cluster.scale(0)

    def add_worker(message):
        messages.append(message)
        (tmp_path / "resumed").touch()
        local_cluster.scale(1)

    with start_cluster(tmp_path, processes=True) as local_cluster:
        threading.Thread(target=remove_workers, daemon=True).start()
        address = local_cluster.scheduler_address
        assert list(run_all(wait_for_resume, [7], scheduler=address, notify=add_worker)) == [(0, 7)]
    # A busy machine can lose the first replacement too, which is reported again.
    assert set(messages) == {f"no worker is left on {address}; waiting for one to join"}


def test_lost_scheduler_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_POLL_INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr(cluster, "_CONNECT_TIMEOUT_SECONDS", 1)
    with (
        start_cluster(tmp_path, n_workers=0) as local_cluster,
        pytest.raises(MrfError, match="lost the scheduler"),
    ):
        address = local_cluster.scheduler_address
        list(run_all(abs, [1], scheduler=address, notify=lambda _: local_cluster.close()))


def test_scheduler_file_is_awaited(tmp_path):
    early_path, path = tmp_path / "early.json", tmp_path / "scheduler.json"
    with start_cluster(tmp_path, scheduler_kwargs={"scheduler_file": str(early_path)}):
        outcomes = run_all(abs, [-3], scheduler=str(path), notify=lambda _: shutil.copy(early_path, path))
        assert list(outcomes) == [(0, 3)]


def test_missing_scheduler_file_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cluster, "_SCHEDULER_FILE_TIMEOUT_SECONDS", 0)
    with pytest.raises(MrfError, match=r"the scheduler file dask\.json did not appear"):
        list(run_all(abs, [1], scheduler=str(Path("dask.json"))))
