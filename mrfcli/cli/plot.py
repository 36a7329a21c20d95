"""`mrf plot`."""

import os
from pathlib import Path

import click

from mrfcli.cli import options
from mrfcli.cli.reporting import counted, report
from mrfcli.errors import InputError, UsageError

_LOG_ENDING = ".log.csv"
_DEFAULT_OUTPUT = "convergence.png"
_MOST_CURVES = 100


@click.command(
    epilog=options.examples(
        "mrf plot page.denoised.png.log.csv",
        "mrf plot lbp.png.log.csv trws.png.log.csv --x seconds --y gap -o race.pdf",
    ),
    no_args_is_help=True,
)
@click.argument("logs", nargs=-1, required=True, type=options.PATH, metavar="LOG...")
@click.option(
    "-o", "--output", type=options.PATH, help=f"A .png, .svg or .pdf.  [default: {_DEFAULT_OUTPUT}]"
)
@click.option(
    "--x", default="iteration", show_default=True, metavar="COLUMN", help="What runs across, such as seconds."
)
@click.option(
    "--y",
    "panels",
    multiple=True,
    default=["energy"],
    show_default=True,
    metavar="COLUMN",
    help="A column of the logs, or gap for the energy above the best bound. Repeat for more panels.",
)
@click.option("--log-x", is_flag=True, help="Use a log scale across.")
@click.option("--log-y", is_flag=True, help="Use a log scale upwards.")
@click.option("--label", "labels", multiple=True, help="A name in the legend, one for each log in order.")
@click.option("--title", default="", help="A heading for the figure.")
@options.overwrite_option
@options.report_options
def plot(
    logs: tuple[str, ...],
    output: str | None,
    x: str,
    panels: tuple[str, ...],
    log_x: bool,
    log_y: bool,
    labels: tuple[str, ...],
    title: str,
    overwrite: bool,
    as_json: bool,
    quiet: bool,
) -> None:
    """Draw convergence logs on one figure.

    Each LOG is a .log.csv file, the output that it belongs to, or a folder to search for logs. This needs
    matplotlib: pip install 'mrfcli[plot]'.
    """
    from mrfcli.batch.conflicts import IMAGE, Output, check_output_conflicts
    from mrfcli.io.permissions import inherit_permissions
    from mrfcli.report.figure import Curve, write_figure
    from mrfcli.report.logs import read_log

    paths = [path for name in logs for path in _logs_at(Path(name))]
    if labels and len(labels) != len(paths):
        raise UsageError(f"--label is given {counted(len(labels), 'time')} for {counted(len(paths), 'log')}")
    figure = Output(Path(output or _DEFAULT_OUTPUT), IMAGE, is_explicit=bool(output))
    logged_results = [Path(str(path).removesuffix(_LOG_ENDING)) for path in paths]
    check_output_conflicts([figure], [*paths, *logged_results], overwrite)
    curves = [
        Curve(f"{label}, frame {frame}" if frame else label, columns)
        for path, label in zip(paths, labels or _short_names(paths))
        for frame, columns in read_log(path).items()
    ]
    if not curves:
        raise InputError(f"{', '.join(logs)}: no iteration is logged")
    if len(curves) > _MOST_CURVES:
        raise UsageError(f"{len(curves):,} curves are more than the {_MOST_CURVES} that one figure can show")
    with inherit_permissions(paths):
        write_figure(figure.path, curves, x, panels, log_x=log_x, log_y=log_y, title=title)
    summary = {"output": figure.path, "logs": paths, "curves": len(curves)}
    report(summary, f"{counted(len(curves), 'curve')} -> {figure.path}", as_json=as_json, quiet=quiet)


def _logs_at(path: Path) -> list[Path]:
    if path.is_dir():
        if found := sorted(path.rglob(f"*{_LOG_ENDING}")):
            return found
        raise InputError(f"{path}: the folder holds no {_LOG_ENDING} files")
    beside = Path(f"{path}{_LOG_ENDING}")
    return [beside if beside.exists() else path]


def _short_names(paths: list[Path]) -> list[str]:
    """Each log's path without the folders that all share, and without the file name if all share that."""
    whole = [path.absolute() for path in paths]
    if len(set(whole)) > 1 and len({path.name for path in whole}) == 1:
        whole = [path.parent for path in whole]
    shared = os.path.commonpath([path.parent for path in whole])
    return [
        os.fsencode(path.relative_to(shared)).decode(errors="replace").removesuffix(_LOG_ENDING)
        for path in whole
    ]
