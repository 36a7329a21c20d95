"""`mrf score`."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import click

from mrfcli.cli import options
from mrfcli.cli.each_file import Summary, reading_options, run_each_file
from mrfcli.cli.options import PATH
from mrfcli.cli.reporting import print_json, say
from mrfcli.errors import UsageError
lazy from mrfcli.batch.scoring import convert_scores
lazy from mrfcli.tasks.score import ScoreKind

_FORMATS = {
    "error_rate": "error rate {:.4%}",
    "dice": "Dice {:.4f}",
    "psnr": "PSNR {:.2f} dB",
    "ssim": "SSIM {:.4f}",
}
_MAX_LISTED_PAIRS = 6


@click.command(
    no_args_is_help=True,
    epilog=options.examples(
        "mrf score page.denoised.png clean/page.png", "mrf score results/ --truth truth/ --csv scores.csv"
    ),
)
@click.argument("inputs", nargs=-1, required=True, type=PATH, metavar="RESULT...")
@click.option("--truth", type=PATH, help="A file, a folder or a pattern.  [default: the second of two files]")
@click.option(
    "--kind",
    type=click.Choice(["auto", "labels", "instances", "tone"]),
    default="auto",
    help="Labels and instances get error rate and Dice, tone PSNR and SSIM. Instances are paired by overlap.",
)
@click.option("--mask", type=PATH, metavar="FILE", help="Score only where this image is nonzero.")
@click.option(
    "--ignore", type=float, metavar="VALUE", help="Leave out pixels where the truth has this value."
)
@click.option("--match", is_flag=True, help="Pair classes with the truth's by overlap, not by value.")
@click.option(
    "--data-range", type=float, metavar="VALUE", help="White minus black.  [default: from the truth]"
)
@click.option(
    "--csv", "table", type=PATH, metavar="FILE", help="Also write a table, with a row for each result."
)
@reading_options
@options.overwrite_option
@options.jobs_option
@options.report_options
def score(
    inputs: tuple[str, ...],
    truth: str | None,
    mask: str | None,
    table: str | None,
    recursive: bool,
    overwrite: bool,
    jobs: int | None,
    as_json: bool,
    quiet: bool,
    **given: Any,
) -> int:
    """Compare results with the truth. In a folder or a pattern, page.denoised.png finds page.png."""
    from mrfcli.batch.conflicts import TABLE, Output, check_output_conflicts
    from mrfcli.batch.scoring import partner_path, select_common_kind
    from mrfcli.batch.sources import find_sources

    if truth is None:
        if len(inputs) != 2:
            raise UsageError("name a result and its truth, or give --truth")
        truth, inputs = inputs[1], inputs[:1]
    if given["data_range"] is not None and not 0 < given["data_range"] < math.inf:
        raise UsageError(f"--data-range must be a positive number, not {given['data_range']}")
    sources, failures = find_sources(inputs, recursive)
    places = [place for place in (truth, mask) if place]
    files = {str(each.path): (each.path, *(partner_path(at, each) for at in places)) for each in sources}
    input_paths = [path for paths in files.values() for path in paths]
    if table:
        check_output_conflicts([Output(Path(table), TABLE, is_explicit=True)], input_paths, overwrite)
    summaries: dict[str, Summary] = {}

    def store_summary(summary: Summary) -> None:
        summaries[summary["input"]] = summary

    status = run_each_file(partial(_score, given), files, failures, store_summary, jobs, as_json)
    common_kind = select_common_kind(summaries.values())
    outliers = {name: (files[name], each) for name, each in summaries.items() if each["kind"] != common_kind}
    if outliers:
        status = (
            run_each_file(
                partial(_convert_summary, given, common_kind), outliers, {}, store_summary, jobs, as_json
            )
            or status
        )
    rows = []
    for summary in summaries.values():
        scores = {name: summary[name] for name in _FORMATS if summary.get(name) is not None}
        rows.append({"input": summary["input"], "truth": summary["truth"]} | scores)
        if as_json:
            print_json(summary)
        elif not quiet:
            _print_scores(summary, scores)
    if table and rows:
        from mrfcli.batch.tables import write_table
        from mrfcli.io.permissions import inherit_permissions

        with inherit_permissions(input_paths):
            write_table(Path(table), rows)
    return status


def _score(given: dict[str, Any], files: tuple[Path, ...]) -> Summary:
    from mrfcli.batch.scoring import score_files

    result, truth, *mask = files
    return {"truth": str(truth)} | score_files(result, truth, mask=next(iter(mask), None), **given)


def _convert_summary(
    given: dict[str, Any], kind: ScoreKind, item: tuple[tuple[Path, ...], Summary]
) -> Summary:
    files, summary = item
    return convert_scores(summary, kind, lambda kind: _score(given | {"kind": kind}, files))


def _print_scores(summary: Summary, scores: dict[str, float]) -> None:
    name, pairs = click.format_filename(summary["input"]), summary.get("pairs", {})
    line = f"{name}: " + ", ".join(_FORMATS[key].format(value) for key, value in scores.items())
    if summary.get("pairing", "value") != "value":
        line += f"; paired by {summary['pairing']}"
        if 0 < len(pairs) <= _MAX_LISTED_PAIRS:
            line += f" ({', '.join(f'{value} as {truth_value}' for value, truth_value in pairs.items())})"
    click.echo(line)
    for warning in summary.get("warnings", ()):
        say(f"{name}: warning: {warning}")
