"""Carries out an experiment: noise, runs, scores, then the record, the table and the report."""

import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, chdir, closing
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

from mrfcli.batch.conflicts import Output, OutputKind, check_output_conflicts
from mrfcli.batch.failures import Failure
from mrfcli.batch.job import Job
from mrfcli.batch.memory import estimate
from mrfcli.batch.plan import check_jobs
from mrfcli.batch.recipe import FITTED_SPEC, recipe_named
from mrfcli.batch.scoring import select_common_kind
from mrfcli.batch.workers import run_all
from mrfcli.errors import UsageError
from mrfcli.experiments import results, steps
from mrfcli.experiments.experiment import SAMPLE, read_experiment
from mrfcli.experiments.plan import Run, plan_runs
from mrfcli.experiments.record import RECORD_NAME, Entry, read_record, write_record
from mrfcli.experiments.sweep import shown
from mrfcli.io.permissions import inherit_permissions
from mrfcli.spec.request import Request

REPORT_NAME = "report.html"
_OUTPUT_KINDS = {
    results.TABLE_NAME: OutputKind("results table", rb"input,.*output,energy,seconds,"),
    RECORD_NAME: OutputKind("record", rb'\s*({\s*("format":|$)|$)'),
    REPORT_NAME: OutputKind("report", rb'(?s).*<meta name="generator" content="mrf">'),
}
Progress = Callable[[str], AbstractContextManager[Callable[[int, int], None]]]


class Session:
    """An experiment that has been read and planned. Nothing is written until `carry_out`.

    Attributes:
        folder: the output folder, as the user would type it.
        entries: one for each run, filled in as the work goes on.
        solved: how many runs were solved now, and not found done.
        seconds: the time that each stage took.
    """

    def __init__(self, path: Path, output: Path | None = None, overwrite: bool = False) -> None:
        self._home, self._overwrite = path.parent.resolve(), overwrite
        self.experiment, self._text = read_experiment(path)
        self.folder = output or path.parent / self.experiment.output
        self._folder = self.folder.resolve()
        if ".." in self.folder.parts:
            self.folder = Path(os.path.relpath(self._folder))
        try:
            if self.folder.exists() and not self.folder.is_dir():
                raise UsageError(f"output: {self.folder} is a file, not a folder")
            with chdir(self._home):
                self.runs = plan_runs(self.experiment, self._folder, overwrite)
                spec_paths = {file.absolute() for run in self.runs for file in run.job.request.files}
            record = read_record(self.folder)
            self._source_paths = {source for run in self.runs for source in run.source_paths}
            self._check_outputs([path, *spec_paths, *self._source_paths], overwrite)
        except UsageError as error:
            raise UsageError(f"{path}: {self._short(str(error))}") from None
        self._earlier = {entry.output: entry for entry in record.runs} if record else {}
        self._scored = [entry.scored for entry in record.runs] if record else None
        self.entries = [Entry(input=_text(run.name), settings=run.settings) for run in self.runs]
        self.solved = 0
        self.seconds: dict[str, float] = {}

    def _check_outputs(self, input_paths: list[Path], overwrite: bool) -> None:
        """A run's existing outputs are checked later, and only if it has to be repeated."""
        outputs = [Output(self.folder / name, kind) for name, kind in _OUTPUT_KINDS.items()]
        try:
            check_output_conflicts(outputs, input_paths, overwrite)
            check_jobs([run.job for run in self.runs], input_paths, check_existing=False)
        except UsageError as error:
            raise UsageError(f"output: {error}") from None

    def carry_out(self, progress: Progress, report: bool, **workers: Any) -> None:
        """Do what is missing or changed. A run that fails keeps its reason and stops nothing.

        `workers` are the options of `run_all`.
        """
        self._workers = workers
        self._progress = progress
        self._add_noise()
        self._solve()
        self._score()
        rows = results.table_rows(self.experiment, self.entries)
        changed = self.solved or [entry.scored for entry in self.entries] != self._scored
        with inherit_permissions(self._source_paths):
            write_record(self.folder, self.experiment.command, self._text, self.entries)
            results.write_results(self.folder, rows)
            if report:
                self._report(rows)
            elif changed:  # an earlier report would contradict the table
                (self.folder / REPORT_NAME).unlink(missing_ok=True)

    def _each(
        self, unit: str, function: Callable[[Any], Any], items: Sequence[Any], **options: Any
    ) -> Iterator[tuple[int, Any]]:
        started = perf_counter()
        outcomes = run_all(function, items, **self._workers, **options)
        with self._progress(unit) as show, closing(outcomes):
            for done, outcome in enumerate(outcomes, 1):
                yield outcome
                show(done, len(items))
        self.seconds[unit] = perf_counter() - started

    def _sound(self) -> list[tuple[Run, Entry]]:
        return [(run, entry) for run, entry in zip(self.runs, self.entries) if not entry.error]

    def _add_noise(self) -> None:
        noisings = list({run.noising.noisy: run.noising for run in self.runs if run.noising}.values())
        make_noisy = partial(steps.make_noisy, overwrite=self._overwrite)
        outcomes = {
            noisings[index].noisy: outcome for index, outcome in self._each("noise", make_noisy, noisings)
        }
        for run, entry in self._sound():
            if run.noising:
                entry.noise = run.noising.amounts
                self._failed(entry, outcomes[run.noising.noisy])

    def _solve(self) -> None:
        work = self._sound()
        memory = None if self.experiment.command == SAMPLE else estimate
        for place, summary in self._each("run", steps.solve, [run.job for run, _ in work], memory=memory):
            run, entry = work[place]
            if not self._failed(entry, summary):
                self.solved += not summary.pop("resumed", False)
                entry.scores = summary.pop("statistics", {})
                entry.summary = {
                    key: summary[key] for key in summary if key not in ("input", "output", "log", "extras")
                }
                entry.output, entry.repeat = (
                    self._relative(run.output),
                    self._command_line(run.job, "frames" in summary),
                )

    def _score(self) -> None:
        work = [
            (run, entry, self._earlier.get(entry.output, entry)) for run, entry in self._sound() if run.truth
        ]
        for place, outcome in self._each("score", steps.score, [(run, old.scored) for run, _, old in work]):
            _, entry, old = work[place]
            if not self._failed(entry, outcome, "not scored: "):
                entry.scored, entry.scores = outcome[0], outcome[1] or old.scores
        scored = [(run, entry) for run, entry, _ in work if "kind" in entry.scores]
        kind = select_common_kind(entry.scores for _, entry in scored)
        outliers = [(run, entry) for run, entry in scored if entry.scores["kind"] != kind]
        items = [(run, entry.scores) for run, entry in outliers]
        for index, scores in (
            self._each("score", partial(steps.convert_run_scores, kind), items) if items else ()
        ):
            if not self._failed(outliers[index][1], scores, "not scored: "):
                outliers[index][1].scores = scores

    def _failed(self, entry: Entry, outcome: Any, prefix: str = "") -> bool:
        if isinstance(outcome, Failure):
            entry.error = _text(prefix + self._short(outcome.message))
        return isinstance(outcome, Failure)

    def _report(self, rows: list[dict[str, Any]]) -> None:
        from mrfcli.report.exhibits import Exhibit
        from mrfcli.report.page import write_report

        experiment = self.experiment
        restores = experiment.command != SAMPLE and recipe_named(experiment.command).content == "image"
        exhibits = [
            Exhibit(
                input=_pictured_input(run.job),
                output=run.output if entry.output else None,
                truth=run.truth,
                log=run.job.log if entry.output else None,
                labels=not restores,
            )
            for run, entry in zip(self.runs, self.entries)
        ]
        contents = {
            "title": _text(experiment.title),
            "command": experiment.command,
            "experiment": self._text,
            "axes": [{"name": axis.name, "key": axis.key, "role": axis.role} for axis in experiment.sweep],
            "measures": results.measures(experiment, self.entries),
            "ranking": results.ranking_score(experiment, self.entries),
            "best": [best._asdict() for best in results.best_settings(experiment, self.entries)],
            "rows": rows,
            "repeats": [entry.repeat for entry in self.entries],
        }
        write_report(self.folder / REPORT_NAME, contents, exhibits, partial(self._each, "picture"))

    def _command_line(self, job: Job, refit: bool) -> str:
        """The command that repeats a run from the output folder, into a file of its own.

        If `refit`, it gives the settings as they were asked for, since no one spec holds each frame's fit.
        """
        assert job.output
        words = ["mrf", job.command]
        options = dict(job.options)
        if isinstance(job.input, Path):
            words.append(self._relative(job.input, as_word=True))
        else:
            options = {"size": "x".join(map(str, reversed(options["shape"])))}
        words += _settings_words(job.request) if refit else []
        for name, paths in {
            "config": [] if refit else [job.extras[FITTED_SPEC.name]],
            **job.companions,
        }.items():
            words += [word for path in paths for word in (_flag(name), self._relative(path, as_word=True))]
        for name, value in options.items():
            text = ",".join(map(str, value)) if isinstance(value, list) else value
            flag = _flag(f"no_{name}" if value is False else name)
            words.append(flag if isinstance(value, bool) else f"{flag}={text}")
        return shlex.join([*words, "-o", f"repeated/{_text(job.output.name)}"])

    def _relative(self, path: Path, as_word: bool = False) -> str:
        text = str(path).removeprefix(f"{self._folder}{os.sep}")
        if text == str(path):
            text = os.path.relpath(path, self._folder)
        text = _text(text.replace(os.sep, "/"))
        return f"./{text}" if as_word and text.startswith("-") else text

    def _short(self, message: str) -> str:
        return message.replace(f"{self._home}{os.sep}", "") if self._home.name else message


def _pictured_input(job: Job) -> Path | None:
    """Scores are no picture, so their guide stands in for them."""
    if job.command == "refine":
        return next(iter(job.companions.get("guide", ())), None)
    return job.input if isinstance(job.input, Path) else None


def _settings_words(request: Request) -> list[str]:
    return [f"--set={name}={shown(value)}" for _, layer in request.layers for name, value in layer.items()]


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _text(name: str) -> str:
    """With the bytes of a file name that are not UTF-8 spelled out, since JSON cannot hold them."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
