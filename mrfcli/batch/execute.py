"""Carries out one job: reads, solves frame by frame, and writes."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from mrfcli import io
from mrfcli.batch.extras import Gathered, numbered_rows
from mrfcli.batch.job import Job, Summary
from mrfcli.batch.job_runner import run_unless_done
from mrfcli.batch.memory import require_room
from mrfcli.batch.recipe import Companion, Page, Recipe, recipe_named
from mrfcli.batch.tables import write_log
from mrfcli.batch.workers import collect_garbage
from mrfcli.errors import InputError, MrfError
from mrfcli.io.document import Frames
from mrfcli.io.validity import replace_invalid_with_nan
from mrfcli.model.arrays import Array
from mrfcli.model.axes import format_axes


def run_job(job: Job) -> Summary:
    """Write a job's outputs and return its summary, which has `resumed` if an earlier run had done so."""
    return run_unless_done(job, _execute_job)


def _execute_job(job: Job) -> Summary:
    with ExitStack() as cleanup:
        return _Run(job, recipe_named(job.command), cleanup).finish()


class _Run:
    """A job whose files are open and checked."""

    def __init__(self, job: Job, recipe: Recipe, cleanup: ExitStack) -> None:
        self.started = perf_counter()
        self.job, self.recipe = job, recipe
        self.seconds = {"read": 0.0, "fit": 0.0, "solve": 0.0}
        self.summaries: list[Summary] = []
        self.is_empty: list[bool] = []
        self.logs: list[list[dict[str, Any]]] = []
        with self._timing("read"):
            strip_metadata = job.options.get("strip_metadata", False)
            self.document = document = replace(recipe.open(job), strip_metadata=strip_metadata)
            require_room(job, document.header)
            self.has_no_data = recipe.content == "labels" and io.declares_validity(document)
            for path in job.writes:
                _require_writable(path)
            self.suffix = job.suffix or recipe.suffix(document)
            recipe.check_output(job.output or self.suffix, document)
            self.companions = {
                each: [_read_companion(each, path, document) for path in job.companions[each.name]]
                for each in recipe.companions
                if job.companions.get(each.name)
            }
            requested = [each for each in recipe.extras if each.name in job.extras]
            self.extras = [Gathered(each, job.extras[each.name], document, cleanup) for each in requested]

    def finish(self) -> Summary:
        first = self._page(0)
        # Solved before the output is opened, so that a refusal or a kill leaves nothing behind.
        solved = [self._solve(first)]

        def images() -> Iterator[Array]:
            yield solved.pop()
            for index in range(1, len(self.document.frames)):
                collect_garbage()
                yield self._solve(self._page(index))

        self.recipe.write(self.job.output or sys.stdout.buffer, images(), first, self.suffix)
        fitted_index = self.is_empty.index(False) if False in self.is_empty else 0
        for extra in self.extras:
            extra.write(fitted_index)
        if self.job.log:
            write_log(self.job.log, numbered_rows(self.logs))
        seconds = self.seconds | {"write": perf_counter() - self.started - sum(self.seconds.values())}
        return self.job.paths() | _combine_summaries(self.summaries, fitted_index) | {"seconds": seconds}

    def _page(self, index: int) -> Page:
        with self._timing("read"):
            frame = self.recipe.prepare_frame(self.document.frames[index])
            frames = {each.name: [file[index] for file in files] for each, files in self.companions.items()}
        keywords: dict[str, Any] = {
            "config": self.job.request,
            "spacing": self.job.options.get("spacing") or frame.spacing,
            "channel_axis": frame.channel_axis,
        }
        for each in self.companions:
            arrays = [replace_invalid_with_nan(companion) for companion in frames[each.name]]
            keywords[each.name] = arrays if each.multiple else arrays[0]
        mask = io.restrict_to_valid(keywords.get("mask"), frame)
        if mask is not None or self.has_no_data:
            keywords["mask"] = np.ones(frame.shape, bool) if mask is None else mask
        return Page(frame, keywords, frames, self.document, self.job, self.has_no_data)

    def _solve(self, page: Page) -> Array:
        try:
            with self._timing("fit"):
                result = self.recipe.solve(page)
        except MrfError as error:
            frame = f", frame {len(self.logs) + 1}" if len(self.document.frames) > 1 else ""
            raise type(error)(f"{self.job.name}{frame}: {error}") from error
        self.seconds["fit"] -= result.seconds["solve"]
        self.seconds["solve"] += result.seconds["solve"]
        self.summaries.append(plain(result.summary() | self._describe_reading(page.frame)))
        self.is_empty.append(len(self.document.frames) > 1 and page.is_empty())
        self.logs.append(result.log)
        for extra in self.extras:
            extra.add(self.recipe.extra(extra.extra.name, page, result), page.frame.shape)
        return result.image

    def _describe_reading(self, frame: io.Frame) -> Summary:
        """Return the summary's keys that state how the frame was read."""
        axes = self.document.axes if frame.channels > 1 else None
        axes = axes or format_axes(len(frame.shape), -1 if frame.channels > 1 else None)
        details: Summary = {"axes": axes + ("" if frame.alpha is None else "+alpha")}
        if (valid_mask := io.get_valid_pixels(frame)) is not None:
            details["no_data_pixels"] = valid_mask.size - np.count_nonzero(valid_mask)
        return details

    @contextmanager
    def _timing(self, phase: str) -> Iterator[None]:
        started = perf_counter()
        yield
        self.seconds[phase] += perf_counter() - started


def _require_writable(path: Path) -> None:
    """Find out now, and not after an hour of solving, that an output has nowhere to go."""
    existing = next(each for each in (path, *path.parents) if each.exists())
    if existing is path and not path.is_file():
        problem = "it is a folder" if path.is_dir() else ""
    elif not (folder := path.parent if existing is path else existing).is_dir():
        problem = f"{folder} is not a folder"
    else:
        problem = "" if os.access(folder, os.W_OK) else f"the folder {folder} is read-only"
    if problem:
        raise InputError(f"{path}: cannot be written: {problem}")


def _read_companion(companion: Companion, path: Path, like: io.Document) -> Sequence[io.Frame]:
    if companion.kind == "mask":
        masks = io.read_mask(path, like)
        return Frames(len(masks), lambda index: io.Frame(masks[index]))
    if companion.kind == "labels":
        arrays, palette = io.read_labels(path, like)
        return [io.Frame(array, palette=palette) for array in arrays]
    return io.read_aligned(path, like) if companion.kind == "image" else companion.kind(path, like)


def _combine_summaries(frames: list[Summary], fitted_index: int) -> Summary:
    """A file's summary: with several frames, their totals, the first fitted spec, and each one's own."""
    if len(frames) == 1:
        return frames[0]
    totals: Summary = {"iterations": max(frame["iterations"] for frame in frames), "frames": frames}
    for name in ("energy", "lower_bound"):
        values = [frame[name] for frame in frames]
        totals[name] = None if None in values else sum(values)
    for name in ("method", "stop"):
        totals[name] = ", ".join(dict.fromkeys(frame[name] for frame in frames))
    for name in ("non_finite_pixels", "no_data_pixels"):
        if pixel_count := sum(frame.get(name, 0) for frame in frames):
            totals[name] = pixel_count
    return {name: frames[fitted_index][name] for name in ("alpha", "spec", "axes")} | totals


def plain(data: Any) -> Any:
    """What JSON can hold: NumPy's values become Python's, and NaN and infinity become None."""
    return msgspec.json.decode(msgspec.json.encode(data, enc_hook=lambda value: value.tolist()))
