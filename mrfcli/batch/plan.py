"""Decides, before any work starts, what each input reads and writes, and refuses a plan that loses data."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct, structs

from mrfcli import io
from mrfcli.batch.conflicts import IMAGE, LOG, SPEC, TABLE, Output, check_output_conflicts
from mrfcli.batch.extras import extra_suffix, is_array
from mrfcli.batch.job import Job
from mrfcli.batch.naming import companion_path, get_log_path, is_explicit_name, is_folder, output_path
from mrfcli.batch.recipe import FITTED_SPEC, Recipe, recipe_named
from mrfcli.batch.sources import PIPE, Source
from mrfcli.errors import UsageError
from mrfcli.io.permissions import InputFile
from mrfcli.spec.request import Request


class Order(Struct, frozen=True, kw_only=True):
    """What the user asked of every input. Each place is a file, a folder or a pattern; see `Job`."""

    command: str
    request: Request = Request()
    output: str | None = None
    suffix: str | None = None
    log: str | bool = True  # True for beside the output
    companions: dict[str, tuple[str, ...]] = {}
    extras: dict[str, str] = {}
    options: dict[str, Any] = {}
    resume: bool = False
    overwrite: bool = False


class Plan(NamedTuple):
    """The jobs to run, and why each other input is left out."""

    jobs: list[Job]
    skipped: dict[str, str]


def make_plan(
    order: Order, sources: list[Source], other_inputs: Iterable[InputFile] = (), shard: slice | None = None
) -> Plan:
    """Plan the jobs of one `shard`. `other_inputs` are further files that the run reads, such as a list."""
    recipe = recipe_named(order.command)
    if len(sources) > 1 and (order.output == PIPE or any(str(each.path) == PIPE for each in sources)):
        raise UsageError("a pipe carries one image; for a list of inputs use --files-from -")
    if order.suffix:
        io.format_named(order.suffix)
    if any(PIPE in places for places in order.companions.values()):
        raise UsageError("only the main input can come from standard input")
    if PIPE in (order.log, *order.extras.values()):
        raise UsageError("only the main output can go to standard output")
    record = len(sources) > 1 or any(source.found for source in sources)
    jobs = {source: _job(order, recipe, source, record) for source in sources}
    skipped, protected = {}, []
    if record:
        from mrfcli.batch.bystanders import bystanders

        for source, (reason, replaceable) in bystanders(jobs, order.companions, recipe).items():
            del jobs[source]
            skipped[str(source.path)] = reason
            protected += [] if replaceable else [source.path]
    all_jobs = list(jobs.values())
    inputs = [*other_inputs, *order.request.files, *protected]
    if shard:  # other shards are writing their own outputs concurrently, so only names are compared
        check_jobs(all_jobs, inputs, check_existing=False)
    selected_jobs = all_jobs[shard or slice(None)]
    check_jobs(selected_jobs, inputs, check_existing=not order.resume)
    return Plan(selected_jobs, skipped)


def check_jobs(jobs: list[Job], other_inputs: Iterable[InputFile], check_existing: bool = True) -> None:
    """Apply `check_output_conflicts` to all files that `jobs` read and write."""
    outputs = [output for job in jobs for output in list_outputs(job)]
    inputs = [*other_inputs, *(path for job in jobs for path in job.reads)]
    check_output_conflicts(outputs, inputs, all(job.overwrite for job in jobs), check_existing)


def list_outputs(job: Job) -> list[Output]:
    kinds = {"output": IMAGE, "log": LOG, FITTED_SPEC.name: SPEC}
    if job.extras.keys() - kinds.keys():
        extras = recipe_named(job.command).extras
        kinds = {extra.name: IMAGE if is_array(extra) else TABLE for extra in extras} | kinds
    paths = {"output": job.output, "log": job.log, **job.extras}
    return [
        Output(path, kinds[name], name in job.explicit_outputs, job.name)
        for name, path in paths.items()
        if path
    ]


def _job(order: Order, recipe: Recipe, source: Source, record: bool) -> Job:
    piped = str(source.path) == PIPE
    if piped:
        source = Source(Path("stdin"))
    output, ending = None, f".{recipe.tag}{order.suffix or recipe.suffix(source.path)}"
    if order.output != PIPE and not (piped and order.output is None):
        output = output_path(order.output, source, ending)
        _check_format(output, order)
    extras = {}
    for extra in recipe.extras:
        if place := order.extras.get(extra.name):
            extras[extra.name] = output_path(place, source, f".{extra.tag}{extra_suffix(extra, source.path)}")
            if is_array(extra):
                io.format_named(extras[extra.name])
    log = get_log_path(output) if output and order.log else None
    if isinstance(order.log, str):
        log = output_path(order.log, source, f"{ending}.log.csv")
    option_values = {"output": order.output, **order.extras}
    return Job(
        command=order.command,
        input=sys.stdin.buffer.read() if piped else source.path,
        output=output,
        request=order.request,
        suffix=order.suffix,
        log=log,
        companions={
            name: tuple(companion_path(place, source) for place in places)
            for name, places in order.companions.items()
        },
        extras=extras,
        options=order.options,
        record=record,
        resume=order.resume,
        overwrite=order.overwrite,
        explicit_outputs=frozenset(name for name, value in option_values.items() if is_explicit_name(value)),
    )


def _check_format(output: Path, order: Order) -> None:
    if not output.suffix and order.output and not is_folder(order.output):
        raise UsageError(f"{output}: end the name with a format such as .png, or with / for a folder")
    named = io.format_named(output)
    if order.suffix and named != io.format_named(order.suffix):
        raise UsageError(f"{output} is named as {named.name}, but --format is {order.suffix[1:]}")


def with_absolute_paths(job: Job) -> Job:
    """The same job for a worker that has another working folder."""
    return structs.replace(
        job,
        input=job.input.absolute() if isinstance(job.input, Path) else job.input,
        output=job.output and job.output.absolute(),
        log=job.log and job.log.absolute(),
        companions={name: tuple(map(Path.absolute, paths)) for name, paths in job.companions.items()},
        extras={name: path.absolute() for name, path in job.extras.items()},
    )
