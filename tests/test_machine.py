"""Resource limits, the choice of kernel build, and BLAS threads."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from pages import noisy, save
from threadpoolctl import threadpool_info, threadpool_limits

import mrfcli
from mrfcli import graphs, machine
from mrfcli.blas import limit_blas_threads
from mrfcli.kernels import list_supported_builds
from mrfcli.solvers.driver import observing


@pytest.mark.parametrize("group", ["job", ""])
@pytest.mark.parametrize(("quota", "expected_cores"), [(250_000, 3), (50_000, 1), (-1, 64)])
def test_cgroup_v1_cpu_quota(tmp_path, monkeypatch, group, quota, expected_cores):
    (directory := tmp_path / "cpu" / group).mkdir(parents=True)
    (directory / "cpu.cfs_quota_us").write_text(f"{quota}\n")
    (directory / "cpu.cfs_period_us").write_text("100000\n")
    (tmp_path / "membership").write_text("5:cpuset:/other\n4:cpu,cpuacct:/job/step\n")
    monkeypatch.setattr(machine, "_CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    assert machine.available_cores.__wrapped__() == expected_cores


def test_windows_memory_limit_is_physical_memory(monkeypatch):
    psutil = SimpleNamespace(virtual_memory=lambda: SimpleNamespace(total=12345))
    monkeypatch.setitem(sys.modules, "psutil", psutil)
    monkeypatch.setattr(machine, "sys", SimpleNamespace(platform="win32"))
    assert machine.memory_limit.__wrapped__() == 12345


@pytest.mark.parametrize(
    ("missing_feature", "expected_build"),
    [
        (None, "x86_64_v4"),
        ("AVX512_ICL", "x86_64_v3"),
        ("AVX2", "baseline"),
        ("BMI2", "baseline"),
        ("FMA3", "baseline"),
    ],
)
def test_build_needs_all_of_its_cpu_features(missing_feature, expected_build):
    features = {name: name != missing_feature for name in ("AVX2", "BMI2", "FMA3", "AVX512_ICL")}
    assert list_supported_builds(features)[0] == expected_build


def get_blas_thread_count():
    return next(library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas")


@pytest.fixture
def two_blas_threads(monkeypatch):
    if not threadpool_info():
        pytest.skip("this BLAS has no thread control")
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    with threadpool_limits(2, "blas"):
        yield


@pytest.mark.usefixtures("two_blas_threads")
@pytest.mark.parametrize(
    "call_task",
    [
        lambda: mrfcli.denoise(noisy(), alpha=1),
        lambda: graphs.marginals(
            graphs.pairwise_network(np.eye(2), [(0, 1)], np.eye(2)), method="gibbs", iterations=9
        ),
        lambda: graphs.segment_points([0, 0.1, 1, 1.1], [(0, 1), (2, 3)], 2),
    ],
)
def test_task_runs_with_one_blas_thread_and_restores_the_count(call_task):
    thread_counts = set()
    with observing(lambda *_: thread_counts.add(get_blas_thread_count())):
        call_task()
    assert (thread_counts, get_blas_thread_count()) == ({1}, 2)


@pytest.mark.usefixtures("two_blas_threads")
def test_overlapping_calls_keep_the_limit_until_the_last_ends():
    first, second = limit_blas_threads(), limit_blas_threads()
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert get_blas_thread_count() == 1
    second.__exit__(None, None, None)
    assert get_blas_thread_count() == 2


def test_command_limits_blas_without_importing_threadpoolctl(tmp_path):
    script = """
import os, sys
from mrfcli.__main__ import main
os._exit = lambda status: None
main()
assert "threadpoolctl" not in sys.modules
from threadpoolctl import threadpool_info
assert all(library["num_threads"] == 1 for library in threadpool_info())
assert os.environ["MKL_NUM_THREADS"] == "1"
"""
    command = [sys.executable, "-c", script, "denoise", save(tmp_path / "in.png")]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2", "MKL_NUM_THREADS": "2"}
    assert subprocess.run(command, env=environment).returncode == 0
