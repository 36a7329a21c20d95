"""`mrf run`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mrfcli.cli import options
from mrfcli.cli.reporting import counted, list_warnings, print_json, say

if TYPE_CHECKING:
    from mrfcli.experiments.session import Session

_MOST_LINES = 10  # each of failures, warnings and best settings; the record has all of them


@click.command(
    epilog=options.examples("mrf run configs/experiments/alpha.yaml", "mrf run sweep.yaml --dry-run"),
    no_args_is_help=True,
)
@click.argument("experiment", type=click.Path(readable=False, path_type=Path), metavar="EXPERIMENT.yaml")
@click.option(
    "-o",
    "--output",
    type=click.Path(readable=False, path_type=Path),
    metavar="FOLDER",
    help="Where to write.  [default: the experiment's own output]",
)
@click.option("--dry-run", is_flag=True, help="List the runs, each as done or to do, and write nothing.")
@click.option("--no-report", is_flag=True, help="Write the table and the record, but no report.html.")
@options.overwrite_option
@options.jobs_option
@options.scheduler_option
@options.report_options
def run(
    experiment: Path,
    output: Path | None,
    dry_run: bool,
    no_report: bool,
    overwrite: bool,
    jobs: int | None,
    scheduler: str | None,
    as_json: bool,
    quiet: bool,
) -> int:
    """Sweep a command over inputs and settings, and write a table and a report.

    Run it again and only what is missing or changed is done. It ends with one JSON line. Paths in the
    experiment are relative to its file:

    \b
      command: denoise
      inputs: noisy/*.png
      truth: clean/{stem}.png
      output: runs
      sweep:
        pairwise.alpha: [0.5, 1, 1.5]
        inference.method: [lbp, gibbs]
    """
    from mrfcli.cli.progress import progress
    from mrfcli.experiments.session import Session

    session = Session(experiment, output, overwrite)
    if dry_run:
        _list_runs(session, as_json, quiet)
        return 0
    try:
        session.carry_out(
            partial(progress, quiet=quiet), not no_report, jobs=jobs, scheduler=scheduler, notify=say
        )
    except KeyboardInterrupt:
        say(f"{counted(session.solved, 'run')} finished; run the same command to carry on")
        raise
    return _conclude(session, not no_report, quiet or as_json)


def _list_runs(session: Session, as_json: bool, quiet: bool) -> None:
    from mrfcli.experiments.steps import is_done

    done = list(map(is_done, session.runs))
    for run, finished in zip(session.runs, done):
        if as_json:
            print_json({"input": run.name, "settings": run.settings, "output": run.output, "done": finished})
        elif not quiet:
            say(f"{'done ' if finished else 'to do'}  {run.title}")
    print_json({"runs": len(done), "already_done": sum(done), "to_do": len(done) - sum(done)})


def _conclude(session: Session, reported: bool, quiet: bool) -> int:
    from mrfcli.experiments.record import RECORD_NAME
    from mrfcli.experiments.results import TABLE_NAME, best_settings
    from mrfcli.experiments.session import REPORT_NAME

    failures = [
        f"{run.title}: {entry.error}" for run, entry in zip(session.runs, session.entries) if entry.error
    ]
    warnings = [
        f"{run.title}: {'; '.join(messages)}"
        for run, entry in zip(session.runs, session.entries)
        if (messages := list_warnings(entry.summary))
    ]
    winners = best_settings(session.experiment, session.entries)
    table, report = session.folder / TABLE_NAME, session.folder / REPORT_NAME
    counts = {
        "solved": session.solved,
        "already_done": sum(bool(entry.output) for entry in session.entries) - session.solved,
        "with_warnings": len(warnings),
        "failed": len(failures),
    }
    for failure in failures[:_MOST_LINES]:
        say(f"mrf: {failure}")
    if not quiet:
        for warning in warnings[:_MOST_LINES]:
            say(warning)
        for best in winners[:_MOST_LINES]:
            condition, setting = (
                " ".join(f"{key}={value}" for key, value in part.items()) for part in best[:2]
            )
            say(f"best{condition and ' at '}{condition}: {setting}, {best.score} {best.mean:.6g}")
    if not quiet or len(failures) > _MOST_LINES:
        tally = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items() if count)
        say(f"{counted(len(session.runs), 'run')}: {tally} -> {table}{f', {report}' if reported else ''}")
    print_json(
        {"runs": len(session.runs), **counts}
        | {"results": table, "report": report if reported else None, "record": session.folder / RECORD_NAME}
        | {"best": [{"settings": best.condition | best.setting, best.score: best.mean} for best in winners]}
        | {"seconds": session.seconds}
    )
    return 1 if failures else 0
