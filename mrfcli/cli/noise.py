"""`mrf noise`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from mrfcli.cli import options
from mrfcli.cli.each_file import Summary, reading_options, run_each_file
from mrfcli.cli.options import PATH
from mrfcli.cli.reporting import report
from mrfcli.errors import UsageError

_TAG = ".noisy"


@click.command(
    no_args_is_help=True,
    epilog=options.examples(
        "mrf noise page.png --flip 0.1", "mrf noise clean/ --gaussian 25 --seed 3 -o 'noisy/{name}'"
    ),
)
@click.argument("inputs", nargs=-1, required=True, type=PATH, metavar="INPUT...")
@click.option("-o", "--output", type=PATH, help="A file, a folder/ or a pattern.  [default: NAME.noisy.EXT]")
@click.option(
    "--flip", type=float, metavar="SHARE", help="Give this share of pixels another of the image's values."
)
@click.option(
    "--poisson", type=float, metavar="GAIN", help="Photon noise: one photon's value in the image's units."
)
@click.option(
    "--camera", type=float, metavar="SIGMA", help="A color camera's correlated noise, of this level."
)
@click.option("--gaussian", type=float, metavar="SIGMA", help="The standard deviation, in the image's units.")
@click.option("--correlation", type=float, metavar="R", help="Of adjacent pixels' Gaussian noise: 0 to 0.95.")
@click.option(
    "--impulse", "--salt-and-pepper", type=float, metavar="SHARE", help="Turn this share black or white."
)
@click.option(
    "--seed", type=click.IntRange(min=0), default=0, metavar="INTEGER", help="The seed of the noise."
)
@click.option("--mask", type=PATH, metavar="FILE", help="Add noise only where this image is nonzero.")
@reading_options
@options.strip_metadata_option
@options.overwrite_option
@options.jobs_option
@options.report_options
def noise(
    inputs: tuple[str, ...],
    output: str | None,
    mask: str | None,
    recursive: bool,
    overwrite: bool,
    jobs: int | None,
    as_json: bool,
    quiet: bool,
    **given: Any,
) -> int:
    """Add seeded noise to images, keeping their type and depth. Kinds combine, in the order listed."""
    from mrfcli import io
    from mrfcli.batch.job import Job
    from mrfcli.batch.naming import companion_path, is_explicit_name, output_path
    from mrfcli.batch.plan import check_jobs
    from mrfcli.batch.sources import find_sources
    from mrfcli.tasks.noise import NOISE_KINDS, check_amounts

    given = {name: value for name, value in given.items() if value is not None}
    amounts = {kind: given[kind] for kind in NOISE_KINDS if kind in given}
    if not amounts:
        raise UsageError(f"say which noise to add: {', '.join(f'--{kind}' for kind in NOISE_KINDS)}")
    check_amounts(given.get("correlation", 0.0), **amounts)

    def show(summary: Summary) -> None:
        what = ", ".join(
            f"{name} {summary[name]:.12g}" for name in (*amounts, "correlation", "seed") if name in summary
        )
        end = f" -> {summary['output']}: {what}" if what else f": skipped, as {summary['skipped']}"
        report(summary, summary["input"] + end, as_json=as_json, quiet=quiet)

    sources, failures = find_sources(inputs, recursive)
    work = {}
    for source in sources:
        if len(sources) > 1 and io.split_name(source.path)[0].endswith(_TAG):
            show({"input": str(source.path), "skipped": "it is an earlier output"})
            continue
        work[str(source.path)] = Job(
            command="noise",
            input=source.path,
            output=output_path(output, source, _TAG + io.output_suffix(source.path, "image")),
            companions={"mask": (companion_path(mask, source),)} if mask else {},
            overwrite=overwrite,
            explicit_outputs=frozenset(["output"] if is_explicit_name(output) else []),
        )
    check_jobs(list(work.values()), ())
    files = {name: (*job.writes, *job.reads) for name, job in work.items()}
    return run_each_file(partial(_add_noise, given), files, failures, show, jobs, as_json)


def _add_noise(given: dict[str, Any], files: tuple[Path, ...]) -> Summary:
    from mrfcli.batch.noising import noise_file
    from mrfcli.io.permissions import inherit_permissions

    target, source, *mask = files
    with inherit_permissions([source, *mask]):
        noise_file(source, target, mask=next(iter(mask), None), **given)
    return {"output": str(target)} | {
        k: v for k, v in given.items() if k not in ("volume", "channel_axis", "strip_metadata", "has_alpha")
    }
