"""Kills, Ctrl-C, a full disk, scarce memory and lost workers, in real processes."""

import json
import os
import signal
import socket
import struct
import subprocess
import sys
import time
import zlib
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from pages import files_in, images_in, noisy, save

from mrfcli import threads
from mrfcli.batch import cluster, pool
from mrfcli.batch.failures import Failure
from mrfcli.batch.workers import run_all
from mrfcli.errors import InputError

resource = pytest.importorskip("resource")

MRF = [sys.executable, "-m", "mrfcli"]
# The command, but it stops for good halfway through writing the second output.
STALLING = """
import time
from pathlib import Path
from mrfcli.io.formats import png
write = png.write
def stall(file, frames, like, content):
    if Path(like.name).name.startswith("b."):
        file.write(b"half")
        file.flush()
        Path("stalled").touch()
        time.sleep(60)
    write(file, frames, like, content)
png.write = stall
from mrfcli.__main__ import main
main()
"""


@contextmanager
def started(*words, **options):
    """A process in a group of its own, all of which is gone afterwards."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    # Tests that run in the background inherit a deafness to Ctrl-C.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(list(map(str, words)), start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.skipif(sys.platform != "linux", reason="the stall reaches workers by a fork")
@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_a_signal_mid_write_leaves_no_partial_output_and_resume_finishes(mrf, jobs, number, status):
    save("in/a.png"), save("in/b.png")
    mrf("denoise", "in/b.png", "-o", "out/", "--alpha", 0)
    older = Path("out/b.denoised.png").read_bytes()
    words = ["denoise", "in", "-o", "out/", "--jobs", jobs]
    with started(sys.executable, "-c", STALLING, *words) as process:
        wait_until(lambda: Path("stalled").exists() and Path("out/.mrf/a.denoised.png.json").exists())
        # A terminal signals the whole group; a plain `kill` signals only the parent.
        (os.kill if number == signal.SIGTERM else os.killpg)(process.pid, number)
        _, errors = process.communicate(timeout=30)  # ends only when the workers have, too
    assert (process.returncode, "Traceback" in errors) == (status, False)
    assert Path("out/b.denoised.png").read_bytes() == older
    assert number == signal.SIGKILL or not list(Path("out").glob(".*.part"))
    assert [each.get("resumed") for each in mrf(*words, "--resume", "--json").summaries] == [True, None]


def limited(kind, amount, *words):
    def limit():
        resource.setrlimit(kind, (amount, amount))

    return subprocess.run([*MRF, *words], preexec_fn=limit, capture_output=True, text=True, timeout=60)


def test_a_disk_that_fills_fails_that_input_and_keeps_its_older_output(mrf):
    save("in/big.png", noisy(clean=np.zeros((400, 400), bool))), save("in/small.png")
    mrf("denoise", "in/big.png", "-o", "out/", "--no-log")
    older = Path("out/big.denoised.png").read_bytes()
    # A cap on file size makes a write fail partway, as a full disk does.
    done = limited(resource.RLIMIT_FSIZE, 4000, "denoise", "in", "-o", "out/", "--alpha", "0", "--no-log")
    assert done.returncode == 1
    assert "out/big.denoised.png: cannot be written" in done.stderr
    assert list(files_in("out")) == [".mrf/small.denoised.png.json", "big.denoised.png", "small.denoised.png"]
    assert Path("out/big.denoised.png").read_bytes() == older


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("flags", [["-o", "-"], ["--json"]])
def test_a_full_standard_output_is_an_error(mrf, flags):
    with (
        Path("/dev/full").open("wb") as full,
        started(*MRF, "denoise", save("in.png"), *flags, stdout=full) as process,
    ):
        assert "No space left" in process.communicate()[1]
    assert process.returncode == 1


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_a_header_that_claims_a_huge_image_is_refused_under_a_memory_cap(mrf):
    data = save("huge.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 200_000, 200_000) + data[24:29]
    Path("huge.png").write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    done = limited(resource.RLIMIT_AS, 1 << 30, "denoise", "huge.png")
    [line] = done.stderr.splitlines()
    assert all(words in line for words in ("huge.png", "200000 x 200000", "there are 1.0 GiB", "split it"))
    assert (done.returncode, list(files_in())) == (1, ["huge.png"])


def double_or_die(number):
    if number in (5, 6, 99):
        os.kill(os.getpid(), signal.SIGKILL)
    if number == 3:
        raise InputError("three")
    return 2 * number


@pytest.mark.parametrize("seconds_for_a_share", [0, 10])
def test_a_killed_worker_costs_only_its_own_item(monkeypatch, seconds_for_a_share):
    monkeypatch.setattr(pool, "_SECONDS_FOR_A_SHARE", seconds_for_a_share)
    pairs = list(run_all(double_or_die, range(100), jobs=2))
    outcomes = dict(pairs)
    assert (len(pairs), outcomes.pop(3)) == (100, Failure("three"))
    assert all("killed" in outcomes.pop(number).message for number in (5, 6, 99))
    assert outcomes == {number: 2 * number for number in range(100) if number not in (3, 5, 6, 99)}


def process_and_threads(_):
    return os.getpid(), threads.threads_for(1e12)


@pytest.mark.parametrize(
    ("items", "megabytes", "workers", "each"),
    [(4, 1, 4, 1), (2, 1, 2, 2), (2, 30, 2, 2), (4, 70, 1, 4), (4, 500, 1, 4)],
)
def test_cores_go_to_files_while_memory_lasts_and_else_to_threads(
    monkeypatch, items, megabytes, workers, each
):
    monkeypatch.setattr(pool, "memory_limit", lambda: 100e6)
    outcomes = dict(run_all(process_and_threads, range(items), jobs=4, memory=lambda _: megabytes * 10**6))
    assert len({process for process, _ in outcomes.values()}) == workers
    assert {count for _, count in outcomes.values()} == {each}


def test_a_cluster_that_loses_a_worker_still_writes_every_output(mrf, tmp_path_factory):
    pytest.importorskip("distributed")
    for number in range(24):
        save(f"in/{number:02}.png")
    Path("in/broken.png").write_bytes(b"")
    words = ["denoise", "in", "--method", "gibbs", "--iterations", 300]
    elsewhere = tmp_path_factory.mktemp("cluster")
    address = elsewhere / "scheduler.json"
    dask = [sys.executable, "-m", "dask"]
    local = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        address,
    ]
    worker = [*dask, "worker", *local, "--nthreads", 1, "--no-nanny", "--local-directory", elsewhere]
    silent = {"cwd": elsewhere, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    # The first worker to reach this input blocks on it, so it is certain to be lost mid-batch.
    first = Path("in/00.png").rename("00.png")
    os.mkfifo("in/00.png")
    with (
        started(*dask, "scheduler", *local, "--port", 0, **silent),
        started(*worker, **silent) as doomed,
    ):
        wait_until(lambda: address.exists() and address.read_text().endswith("}"))
        with (
            started(*MRF, *words, "-o", "out/", "--json", "--scheduler", address) as client,
            Path("in/00.png").open("wb"),  # opens once the doomed worker is reading it
            started(*worker, **silent),
        ):
            first.replace("in/00.png")
            doomed.kill()
            summaries = [json.loads(line) for line in client.communicate(timeout=120)[0].splitlines()]
    assert client.returncode == 1
    assert [each["input"] for each in summaries if "error" in each] == ["in/broken.png"]
    assert summaries[0]["output"] == "out/00.denoised.png"
    mrf(*words, "-o", "here/", "--jobs", 1)
    assert len(images_in("out")) == 24
    assert images_in("out") == images_in("here")


def test_a_scheduler_that_does_not_answer_is_named(mrf, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "_CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = "tcp://{}:{}".format(*deaf.getsockname())
        done = mrf("denoise", save("in.png"), "--scheduler", address)
    assert done.status == 1
    assert f"no Dask scheduler answers at {address}" in done.stderr


def test_without_dask_the_message_says_how_to_install_it(mrf, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "mrfcli[cluster]" in mrf("denoise", save("in.png"), "--scheduler", "scheduler.json").stderr
