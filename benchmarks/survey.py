"""Every image job and data term at a usual size and at ten times that, by command and by Python call."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from harness import MRF, Row, Setting, main, time_call, time_command
from solvers import regions

import mrfcli
from mrfcli import Result

SIDES = (500, 1581)


class Job(NamedTuple):
    """A task, the kind of input that it gets, and the keys of the spec that it sets."""

    task: str
    source: str
    settings: dict[str, Any] = {}  # noqa: RUF012 - never changed


def inputs(side: int) -> dict[str, np.ndarray]:
    rng, shape = np.random.default_rng(side), (side, side)
    labels = regions(shape, 4).astype(np.uint8)
    tone, hit = 40.0 + 55 * labels, rng.random(shape) < 0.1
    logits = (2 * (labels[..., None] == np.arange(4)) + rng.normal(size=(*shape, 4))).astype(np.float32)

    def noisy(clean: np.ndarray, sigma: float = 20) -> np.ndarray:
        return rng.normal(clean, sigma).clip(0, 255).astype(np.uint8)

    return {
        "binary": (labels > 1) ^ hit,
        "labels": np.where(hit, rng.integers(4, size=shape), labels).astype(np.uint8),
        "grey": noisy(tone),
        "colour": noisy(np.stack([tone, 255 - tone, tone / 2], axis=-1)),
        "photons": rng.poisson(tone / 4).astype(np.uint16),
        "specks": np.where(hit, 255 * (rng.random(shape) < 0.5), noisy(tone, 5)).astype(np.uint8),
        "scan": noisy(np.where(regions(shape, 5) == 0, 60, 200), 10),
        "scores": np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True),
    }


def timed(setting: Setting, jobs: list[Job]) -> Iterator[Row]:
    made = {side: inputs(side) for side in SIDES}
    for task, source, settings in jobs:
        usual = None
        for side in SIDES:
            array, path = made[side][source], setting.scratch / "input.npy"
            np.save(path, array)
            words = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
            call: Callable[[], Result] = partial(getattr(mrfcli, task), array, settings=settings)
            if source == "colour":
                words, call = [*words, "--channel-axis", "-1"], partial(call, channel_axis=-1)
            seconds, memory = time_command(MRF, task, path, *words, runs=1)
            call_seconds, result = time_call(call, runs=1 if usual else 3)
            note = f"Python call {call_seconds:.3g} s, {call_seconds / side**2 * 1e9:.0f} ns a pixel"
            note += f", {call_seconds / sum(result.seconds.values()):.2f}x its fit and solve"
            note += f", grew {call_seconds / usual:.1f}x" if usual else ""
            usual = usual or call_seconds
            case = " ".join([task, source, *map(str, settings.values())])
            yield Row(f"{case}, {side} x {side}", seconds, mebibytes=memory, note=note)


def tasks(setting: Setting) -> Iterator[Row]:
    """Each task with its defaults, fitting included."""
    jobs = [Job("denoise", source) for source in ("binary", "labels", "grey", "colour", "photons", "specks")]
    jobs += [Job("segment", source, {"labels": 4}) for source in ("grey", "colour")]
    yield from timed(setting, [*jobs, Job("binarize", "scan"), Job("refine", "scores")])


def terms(setting: Setting) -> Iterator[Row]:
    """The pairwise model of continuous tone, with each data term, penalty and neighbourhood."""
    kinds = {"gaussian": "grey", "laplace": "grey", "poisson": "photons", "impulse": "specks"}
    jobs = [Job("denoise", source, {"preset": "grey", "unary.kind": kind}) for kind, source in kinds.items()]
    others = [{"pairwise.kind": "linear"}, {"pairwise.kind": "quadratic"}, {"pairwise.neighbors": 4}]
    jobs += [Job("denoise", "grey", {"preset": "grey", **settings}) for settings in others]
    yield from timed(setting, [*jobs, Job("denoise", "binary", {"unary.kind": "match"})])


def helpers(setting: Setting) -> Iterator[Row]:
    """The commands that make and measure data."""
    truth, noisy = setting.scratch / "truth.png", setting.scratch / "noisy.png"
    for side in SIDES:
        commands = [
            ["sample", "--size", f"{side}x{side}", "--alpha", 0.8, "--iterations", 100, "-o", truth],
            ["noise", truth, "--flip", 0.1, "-o", noisy],
            ["score", noisy, "--truth", truth],
            ["learn", noisy, "--truth", truth, "-o", setting.scratch / "learned.yaml"],
            ["plot", f"{truth}.log.csv", "-o", setting.scratch / "plot.png"],
        ]
        for words in commands:
            seconds, memory = time_command(MRF, *words, runs=1)
            yield Row(f"{words[0]}, {side} x {side}", seconds, mebibytes=memory)


if __name__ == "__main__":
    main(tasks, terms, helpers)
