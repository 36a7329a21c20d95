"""What the benchmarks share: timing, peak memory and the table that they print."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

MRF = Path(sys.executable).with_name("mrf")

# A child starts with its parent's peak memory, so the measuring is left to a small process.
_MEASURER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


class Setting(NamedTuple):
    """Where a benchmark finds public test data, and where it may write."""

    data: Path
    scratch: Path


class Row(NamedTuple):
    """One measurement, beside its peer where there is one."""

    case: str
    seconds: float
    peer: str = ""
    peer_seconds: float | None = None
    mebibytes: float | None = None
    note: str = ""


Benchmark = Callable[[Setting], Iterable[Row]]


def time_call(function: Callable[[], Any], runs: int = 3) -> tuple[float, Any]:
    """The least seconds of a call, and what that run returned. A quick call gets more, if `runs` > 1.

    Other tenants of a machine only ever add time, so the least is the steadiest figure.
    """
    seconds = []
    while len(seconds) < runs or (runs > 1 and sum(seconds) < 0.5 and len(seconds) < 25):
        started = time.perf_counter()
        outcome = function()
        seconds.append(time.perf_counter() - started)
        if seconds[-1] == min(seconds):
            fastest = outcome
    return min(seconds), fastest


def time_command(*words: object, runs: int = 3) -> tuple[float, float]:
    """The least seconds and the peak MiB of a whole process."""
    readings = []
    for _ in range(runs):
        command = [sys.executable, "-S", "-c", _MEASURER, *map(str, words)]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{words} failed: {done.stderr}")
        readings.append(tuple(map(float, done.stdout.split())))
    seconds, mebibytes = zip(*readings)
    return min(seconds), max(mebibytes)


def main(*benchmarks: Benchmark) -> None:
    """Run the benchmarks named on the command line, or all, and print a Markdown table for each."""
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", help=", ".join(benchmark.__name__ for benchmark in benchmarks))
    parser.add_argument("--data", type=Path, default=Path("data"), help="the folder of public test data")
    options = parser.parse_args()
    for benchmark in benchmarks:
        if options.names and benchmark.__name__ not in options.names:
            continue
        print(f"\n### {benchmark.__name__}\n\n{benchmark.__doc__}\n")
        print("| Case | Seconds | MiB | Peer | Peer's time / ours | Note |\n|---|---|---|---|---|---|")
        with tempfile.TemporaryDirectory() as scratch:
            for row in benchmark(Setting(options.data, Path(scratch))):
                ratio = f"{row.peer_seconds / row.seconds:.2f}" if row.peer_seconds else ""
                memory = f"{row.mebibytes:.0f}" if row.mebibytes else ""
                cells = (row.case, f"{row.seconds:.3g}", memory, row.peer, ratio, row.note)
                print(f"| {' | '.join(cells)} |", flush=True)
