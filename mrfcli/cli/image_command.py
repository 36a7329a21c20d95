"""Builds a whole command, with batches, pipes, logs and summaries, from a recipe."""

import math
from collections.abc import Callable
from typing import Any

import click

from mrfcli.batch.recipe import Recipe
from mrfcli.cli import options
from mrfcli.cli.options import PATH


def image_command(recipe: Recipe, *examples: str) -> Callable[[Callable[..., Any]], click.Command]:
    """Decorates a function whose docstring is the help, and whose click options are the command's own.

    The function is called once, with those options. It may check them, and returns what the recipe will
    find in `job.options`: plain data, or None.
    """

    def build(function: Callable[..., Any]) -> click.Command:
        own = click.command(recipe.name)(function)

        @click.command(recipe.name, help=own.help, epilog=options.examples(*examples), no_args_is_help=True)
        @_shared_options(recipe)
        def command(**given: Any) -> int:
            from mrfcli.cli.batch_run import run_batch

            own_options = function(**{name: given.pop(name) for name in own_names}) or {}
            return run_batch(recipe, options.given_request(), own_options, **given)

        own_names = [each.name for each in own.params if each.expose_value and each.name]
        taken = {flag for each in own.params for flag in each.opts}
        shared = [each for each in command.params if taken.isdisjoint(each.opts)]
        command.params = [*shared[:2], *own.params, *shared[2:]]
        return command

    return build


def _shared_options(recipe: Recipe) -> Callable[[Any], Any]:
    companions = [
        click.option(_flag(each.name), type=PATH, metavar="FILE", multiple=each.multiple, help=each.help)
        for each in recipe.companions
    ]
    extras = [
        click.option(_flag(each.name), type=PATH, metavar="FILE", help=each.help) for each in recipe.extras
    ]
    return options.stacked(
        click.argument("inputs", nargs=-1, type=PATH, metavar="INPUT..."),
        click.option(
            "-o",
            "--output",
            type=PATH,
            help="A file, a folder/, a pattern such as 'clean/{stem}.png', or - for stdout. Every FILE "
            f"below can be a folder or a pattern too.  [default: NAME.{recipe.tag}.EXT]",
        ),
        options.spec_options,
        *companions,
        *extras,
        click.option(
            "--log", type=PATH, metavar="FILE", help="The convergence log.  [default: OUTPUT.log.csv]"
        ),
        click.option("--no-log", is_flag=True, help="Write no convergence log."),
        click.option(
            "--format",
            "suffix",
            metavar="EXT",
            type=lambda text: f".{text.lstrip('.').lower()}",
            help="The format in a folder or a pipe, such as png or tif.  [default: the input's]",
        ),
        options.strip_metadata_option,
        click.option("--volume", is_flag=True, help="Solve pages or time points together, as one volume."),
        click.option(
            "--channel-axis",
            type=int,
            metavar="AXIS",
            help="Where a .npy array has its channels, such as -1.",
        ),
        options.has_alpha_option,
        click.option(
            "--spacing",
            type=_spacing,
            metavar="STEPS",
            help="The step along each axis in any one unit, such as 5,1,1.  [default: the file's, or equal]",
        ),
        click.option(
            "-r", "--recursive", is_flag=True, help="Search subfolders, and mirror them in the output."
        ),
        click.option(
            "--files-from",
            type=click.File("rb"),
            metavar="LIST",
            help="Read input names, one a line; - is stdin.",
        ),
        click.option(
            "--resume", is_flag=True, help="Skip outputs that the same input and settings produced."
        ),
        options.overwrite_option,
        click.option(
            "--shard", type=_shard, metavar="I/N", help="Do only the I-th of N equal shares, counting from 1."
        ),
        click.option("--dry-run", is_flag=True, help="List the inputs and outputs, and write nothing."),
        options.jobs_option,
        options.memory_option,
        options.scheduler_option,
        options.report_options,
    )


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _spacing(text: str) -> tuple[float, ...]:
    steps = tuple(map(float, text.lower().replace("x", " ").replace(",", " ").split()))
    if len(steps) not in (2, 3) or not all(0 < step < math.inf for step in steps):
        raise click.BadParameter(f"'{text}' is not two or three positive numbers, such as 5,1,1")
    return steps


def _shard(text: str) -> slice:
    number, _, count = text.partition("/")
    if not (number.isdecimal() and count.isdecimal() and 1 <= int(number) <= int(count)):
        raise click.BadParameter(f"'{text}' is not a share from 1/N to N/N")
    return slice(int(number) - 1, None, int(count))
