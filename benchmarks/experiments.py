"""What `mrf run` adds to the solves that it is made of."""

import shutil
import statistics
from collections.abc import Iterator
from pathlib import Path

import harness
import numpy as np
from harness import MRF, Row, Setting, time_command
from PIL import Image

ROUNDS = 5


def _write_pages(setting: Setting, count: int, side: int) -> None:
    page = np.array(Image.open(min(setting.data.glob("documents/*_target.png"))).convert("L")) > 0
    rng = np.random.default_rng(0)
    for folder in ("noisy", "clean"):
        shutil.rmtree(setting.scratch / folder, ignore_errors=True)
        (setting.scratch / folder).mkdir()
    for index in range(count):
        top, left = (rng.integers(length - side) for length in page.shape)
        clean = page[top : top + side, left : left + side]
        for folder, pixels in (("clean", clean), ("noisy", clean ^ (rng.random(clean.shape) < 0.1))):
            Image.fromarray(pixels).save(setting.scratch / folder / f"{index}.png")


def _afresh(folder: Path, *words: object) -> float:
    shutil.rmtree(folder, ignore_errors=True)
    return time_command(MRF, *words, "--quiet", runs=1)[0]


def sweep(setting: Setting) -> Iterator[Row]:
    """200 runs, without scores or report, beside one batch call that does the same solves."""
    plan, out = setting.scratch / "plan.yaml", setting.scratch / "out"
    plan.write_text("command: denoise\ninputs: noisy\noutput: out\nsweep: {pairwise.alpha: [1.5]}\n")
    for side in (64, 256):
        _write_pages(setting, 200, side)
        for jobs in (1, 2):
            commands = (
                ["run", plan, "--no-report"],
                ["denoise", setting.scratch / "noisy", "--alpha", 1.5, "-o", f"{out}/"],
            )
            rounds = [[_afresh(out, *words, "--jobs", jobs) for words in commands] for _ in range(ROUNDS)]
            ours, batch = map(statistics.median, zip(*rounds))
            yield Row(
                f"{side} x {side}, --jobs {jobs}", ours, "mrf denoise", batch, note=f"{ours / batch:.2f}x"
            )


def report(setting: Setting) -> Iterator[Row]:
    """1,000 runs on 256 x 256 pages with scores and the report, and the same again with nothing to do."""
    plan, out = setting.scratch / "plan.yaml", setting.scratch / "out"
    plan.write_text(
        "command: denoise\ninputs: noisy\ntruth: clean/\noutput: out\n"
        "sweep: {alpha: {from: 0.1, to: 2.5, count: 25}, method: [lbp, icm]}\n"
    )
    _write_pages(setting, 20, 256)
    seconds, mebibytes = time_command(MRF, "run", plan, "--quiet", runs=1)
    size = f"report.html is {(out / 'report.html').stat().st_size / 1e6:.1f} MB"
    yield Row("first run", seconds, mebibytes=mebibytes, note=size)
    seconds, mebibytes = time_command(MRF, "run", plan, "--quiet")
    yield Row("rerun", seconds, mebibytes=mebibytes)


if __name__ == "__main__":
    harness.main(sweep, report)
