"""What the small commands that work file by file have in common."""

from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

import click

from mrfcli.batch.failures import Failure
from mrfcli.cli import options
from mrfcli.cli.reporting import report_failure

Summary = dict[str, Any]

reading_options = options.stacked(
    click.option("--volume", is_flag=True, help="Take pages or time points together, as one volume."),
    click.option("--channel-axis", type=int, metavar="AXIS", help="Where a .npy array has its channels."),
    options.has_alpha_option,
    click.option("-r", "--recursive", is_flag=True, help="Search subfolders too."),
)


def run_each_file[Item](
    function: Callable[[Item], Summary],
    items: Mapping[str, Item],
    failures: Mapping[str, Failure],
    show: Callable[[Summary], None],
    jobs: int | None,
    as_json: bool,
) -> int:
    """Run a top-level function on each named item, report in order, and return the exit status."""
    from mrfcli.batch.workers import in_order, run_all

    has_succeeded = False
    names, statuses = list(items), [failure.exit_status for failure in failures.values()]
    for name, failure in failures.items():
        report_failure(name, failure, as_json)
    with closing(run_all(function, list(items.values()), jobs=jobs)) as outcomes:
        for place, outcome in in_order(outcomes):
            if isinstance(outcome, Failure):
                report_failure(names[place], outcome, as_json)
                statuses.append(outcome.exit_status)
            else:
                show({"input": names[place]} | outcome)
                has_succeeded = True
    # Status 2 means that the options suited no input.
    return 1 if statuses and has_succeeded else min(statuses, default=0)
