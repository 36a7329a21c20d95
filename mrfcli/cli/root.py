"""The `mrf` group, the register of its commands, and the one place where errors become messages."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import click

from mrfcli import __version__
from mrfcli.batch.failures import Failure, failure_of
from mrfcli.cli.reporting import say
from mrfcli.errors import MrfWarning, UsageError, suggest, suppress_result_warnings

# Each is the click command of that name in the module of that name, which is imported only when needed.
COMMANDS = {
    "denoise": "Restore an image in its own values and depth.",
    "segment": "Split an image into classes, or cut out an object.",
    "binarize": "Turn a scan into black ink on white.",
    "refine": "Smooth a classifier's per-pixel scores into labels.",
    "learn": "Fit a spec to labelled examples.",
    "sample": "Draw an image from an Ising or Potts prior.",
    "run": "Run an experiment: a sweep, a table and a report.",
    "graph": "Inference on any discrete graphical model.",
    "noise": "Add seeded noise to an image.",
    "score": "Compare a result with the truth.",
    "plot": "Draw convergence logs.",
    "config": "List, print and check specs.",
    "completion": "Print the script that completes commands in a shell.",
}


class _Root(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            return getattr(import_module(f"mrfcli.cli.{cmd_name}"), cmd_name)
        if ctx.resilient_parsing:
            return None
        raise UsageError(f"there is no command '{cmd_name}'; {suggest(cmd_name, COMMANDS)}")

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(
    cls=_Root,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110},
    epilog="\b\nExamples:\n  mrf denoise scan.png\n  mrf segment cells.tif -k 3\n  mrf denoise --help",
)
@click.version_option(__version__, prog_name="mrf", message="%(prog)s %(version)s")
def mrf() -> None:
    """Denoise and segment images with Markov random fields."""


@contextmanager
def _print_warnings() -> Iterator[None]:
    """Print each `MrfWarning` as one line, without a source location."""
    show_default = warnings.showwarning

    def show_warning(message: Warning | str, category: type[Warning], *location: Any, **options: Any) -> None:
        if issubclass(category, MrfWarning):
            say(f"mrf: {message}")
        else:
            show_default(message, category, *location, **options)

    with warnings.catch_warnings(action="default", category=MrfWarning):
        warnings.showwarning = show_warning
        yield


def run(arguments: Sequence[str]) -> int:
    """Run a command line and return its exit status. A command may return a status, or raise `MrfError`."""
    try:
        with _print_warnings(), suppress_result_warnings():
            status = mrf.main(arguments, "mrf", standalone_mode=False)
        sys.stdout.flush()
        return status if isinstance(status, int) else 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        hint = f" See '{context.command_path} --help'." if context else ""
        failure = Failure(" ".join(error.format_message().split()).rstrip(".") + "." + hint, error.exit_code)
    except click.Abort, KeyboardInterrupt:
        failure = Failure("interrupted", 130)
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else 1
    except Exception as error:
        failure = failure_of(error)
    say(f"mrf: {failure.message}")
    return failure.exit_status
