"""Runs an image command's inputs and reports on each."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from typing import IO, Any, BinaryIO

from mrfcli.batch.execute import run_job
from mrfcli.batch.failures import Failure
from mrfcli.batch.job import Job, Summary
from mrfcli.batch.memory import estimate
from mrfcli.batch.plan import Order, make_plan, with_absolute_paths
from mrfcli.batch.recipe import Recipe
from mrfcli.batch.sources import PIPE, find_sources, parse_name_list
from mrfcli.batch.workers import in_order, run_all
from mrfcli.cli.progress import iteration_progress, progress
from mrfcli.cli.reporting import counted, list_warnings, report, report_failure, say, summary_line
from mrfcli.errors import UsageError
from mrfcli.io import is_image_name
from mrfcli.io.permissions import inherit_permissions
from mrfcli.spec.request import Request

_MOST_FAILURES_RECALLED = 10


def run_batch(
    recipe: Recipe,
    request: Request,
    own_options: dict[str, Any],
    *,
    inputs: tuple[str, ...],
    files_from: BinaryIO | None,
    recursive: bool,
    shard: slice | None,
    dry_run: bool,
    jobs: int | None,
    scheduler: str | None,
    as_json: bool,
    quiet: bool,
    **given: Any,
) -> int:
    """Returns the exit status. The keywords are the options of `image_command`."""
    if not inputs and not files_from:
        raise UsageError("no input was given; name a file, a folder or a glob, or - for standard input")
    if request.preset:  # a mistake that no image can excuse is reported once, not for each
        request.resolve(request.preset)
    if files_from and (PIPE in inputs or is_image_name(files_from.name)):
        raise UsageError("--files-from takes a list of names; give an image as an argument, without it")
    order = _order(recipe, request, own_options, given)
    _check_pipes(inputs, order, as_json, scheduler)
    listed_names = parse_name_list(files_from.read(), files_from.name) if files_from else []
    unsupported: dict[str, str] = {}
    sources, failures = find_sources([*inputs, *listed_names], recursive, unsupported.__setitem__)
    piped_input = _get_descriptors(sys.stdin if PIPE in (*inputs, *listed_names) else None)
    plan = make_plan(order, sources, [*piped_input, *_get_descriptors(files_from)], shard)
    tally = _Tally(as_json, quiet)
    for name, failure in failures.items():
        tally.failed(name, failure)
    for name, reason in unsupported.items():
        tally.skipped(name, reason, is_warning=True)
    for name, reason in plan.skipped.items():
        tally.skipped(name, reason)
    if dry_run:
        for job in plan.jobs:
            tally.planned(job)
    else:
        with inherit_permissions(piped_input):
            _run(plan.jobs, tally, jobs, scheduler)
    return tally.close()


def _get_descriptors(stream: IO[Any] | None) -> list[int]:
    """Return the stream's file descriptor, or an empty list if it has none."""
    with suppress(OSError):
        return [stream.fileno()] if stream else []
    return []


def _order(recipe: Recipe, request: Request, own_options: dict[str, Any], given: dict[str, Any]) -> Order:
    if given["no_log"] and given["log"]:
        raise UsageError("--log and --no-log contradict each other")
    for name in ("output", "log", *(c.name for c in recipe.companions), *(e.name for e in recipe.extras)):
        if given[name] == "":  # as from a shell variable that is not set
            raise UsageError(f"--{name.replace('_', '-')} is empty")
    shared_names = ("volume", "channel_axis", "has_alpha", "spacing", "strip_metadata")
    return Order(
        command=recipe.name,
        request=request,
        output=given["output"],
        suffix=given["suffix"],
        log=given["log"] or not given["no_log"],
        companions={
            each.name: given[each.name] if each.multiple else (given[each.name],)
            for each in recipe.companions
            if given[each.name]
        },
        extras={each.name: given[each.name] for each in recipe.extras if given[each.name]},
        options={name: given.get(name) for name in shared_names} | own_options,
        resume=given["resume"],
        overwrite=given["overwrite"],
    )


def _check_pipes(inputs: tuple[str, ...], order: Order, as_json: bool, scheduler: str | None) -> None:
    if PIPE in inputs and sys.stdin.isatty():
        raise UsageError("- reads an image from standard input, but nothing is piped in")
    if order.output == PIPE or (PIPE in inputs and order.output is None):
        if sys.stdout.isatty():
            raise UsageError("an image cannot be written to a terminal; pipe it on, or name a file with -o")
        if as_json or scheduler:
            option = "--json" if as_json else "--scheduler"
            raise UsageError(f"{option} cannot be used while the image goes to standard output; give -o FILE")


def _run(work: list[Job], tally: _Tally, cores: int | None, scheduler: str | None) -> None:
    sent = list(map(with_absolute_paths, work)) if scheduler else work
    outcomes = run_all(run_job, sent, jobs=cores, scheduler=scheduler, memory=estimate, notify=say)
    # The bar counts files or, if there is only one, its iterations.
    several, reported = len(work) > 1, 0
    try:
        with (
            iteration_progress(tally.quiet or several),
            progress("file", tally.quiet or not several) as show,
            closing(outcomes),
        ):
            for place, outcome in in_order(_counting(outcomes, show, len(work))):
                tally.finished(work[place], outcome)
                reported += 1
    except KeyboardInterrupt:
        if several:
            say(f"{reported:,} of {len(work):,} finished; add --resume to carry on from there")
        raise


def _counting[Item](items: Iterable[Item], show: Callable[[int, int], None], total: int) -> Iterator[Item]:
    for done, item in enumerate(items, 1):
        show(done, total)
        yield item


class _Tally:
    """Reports each input as it ends, and the totals."""

    def __init__(self, as_json: bool, quiet: bool) -> None:
        self.as_json, self.quiet = as_json, quiet
        self._counts = {"to do": 0, "written": 0, "already done": 0, "skipped": 0}
        self._failures: dict[str, Failure] = {}
        self._warning_count = 0

    def planned(self, job: Job) -> None:
        self._counts["to do"] += 1
        line = f"{job.name} -> {', '.join(map(str, job.writes)) or 'standard output'}"
        report(job.paths(), line, as_json=self.as_json, quiet=False)

    def finished(self, job: Job, outcome: Summary | Failure) -> None:
        if isinstance(outcome, Failure):
            self.failed(job.name, outcome)
            return
        self._counts["already done" if outcome.get("resumed") else "written"] += 1
        summary = outcome | job.paths()
        self._warning_count += bool(list_warnings(summary))
        report(summary, summary_line(summary), as_json=self.as_json, quiet=self.quiet)

    def skipped(self, name: str, reason: str, is_warning: bool = False) -> None:
        self._counts["skipped"] += 1
        line = f"{name}: skipped, as {reason}"
        quiet = self.quiet and not is_warning
        report({"input": name, "skipped": reason}, line, as_json=self.as_json, quiet=quiet)

    def failed(self, name: str, failure: Failure) -> None:
        self._failures[name] = failure
        report_failure(name, failure, self.as_json)

    def close(self) -> int:
        """Print the totals of a batch, and return the exit status."""
        counts, names = self._counts, list(self._failures)
        total = sum(counts.values()) + len(names)
        if total > 1 and (names or not (self.quiet or self.as_json)):
            parts = [f"{count:,} {what}" for what, count in counts.items() if count]
            if self._warning_count:
                parts.append(f"{self._warning_count:,} with warnings")
            if names:
                more = ", ..." if len(names) > _MOST_FAILURES_RECALLED else ""
                parts.append(f"{len(names):,} failed ({', '.join(names[:_MOST_FAILURES_RECALLED])}{more})")
            say(f"{counted(total, 'input')}: {', '.join(parts)}")
        if not names:
            return 0
        # The options are to blame only if they suited no input.
        has_succeeded = counts["written"] or counts["already done"]
        return 1 if has_succeeded else min(each.exit_status for each in self._failures.values())
