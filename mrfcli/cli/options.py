"""The options that commands share."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

    from mrfcli.spec.request import Request


# Existence is checked when a file is read, so that a missing one fails only its own input.
PATH = click.Path(readable=False, allow_dash=True)
_SPEC_WORDS = "mrf.spec"


def stacked[Decorated: Callable[..., Any]](
    *decorators: Callable[[Any], Any],
) -> Callable[[Decorated], Decorated]:
    """Several decorators as one, in the order in which help lists them."""

    def apply(function: Decorated) -> Decorated:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def examples(*lines: str) -> str:
    """A command's epilog."""
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)


def spec_flag[Decorated: Callable[..., Any]](
    *names: str, key: str, **attributes: Any
) -> Callable[[Decorated], Decorated]:
    """An option that sets one key of the spec. Its value reaches `given_request`, not the command."""

    def note(context: click.Context, option: click.Parameter, value: Any) -> None:
        if context.get_parameter_source(option.name or "") is not click.core.ParameterSource.DEFAULT:
            context.meta.setdefault(_SPEC_WORDS, {})[key] = (option.opts[-1], value)

    return click.option(*names, expose_value=False, callback=note, **attributes)


def given_request(config: str | None = None) -> Request:
    """The running command's `--config` (or else `config`), then its `--set`s, then its spec flags."""
    from mrfcli.spec.request import Request, parse_setting

    words = dict(click.get_current_context().meta.get(_SPEC_WORDS, {}))
    if config and "--config" in words:
        raise click.UsageError("name one spec, as an argument or with --config")
    request = Request.of(config=words.pop("--config", (None, config))[1])
    # One layer, so that a key may come before the `kind` that it belongs to.
    request = request.setting(dict(map(parse_setting, words.pop("--set", (None, ()))[1])), "--set")
    for key, (flag, value) in words.items():
        value = parse_setting(f"{key}={value}", flag)[1] if isinstance(value, str) else value
        request = request.setting({key: value}, flag)
    return request


def mebibytes(text: str) -> int:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(?:([kmgt])(?:i?b)?)?", text.strip().lower())
    if not match:
        raise click.BadParameter(f"'{text}' is not a size such as 512, 512M or 1.5G")
    return int(float(match[1]) * 1024.0 ** ("kmgt".index(match[2] or "m") - 1))


def completing(source: str) -> Callable[[click.Context, click.Parameter, str], list[CompletionItem]]:
    def complete(context: click.Context, option: click.Parameter, typed: str) -> list[CompletionItem]:
        from mrfcli.cli.completion import candidates

        return candidates(source, typed)

    return complete


config_options = stacked(
    spec_flag(
        "--config",
        key="--config",
        metavar="NAME|FILE",
        shell_complete=completing("config"),
        help="A preset (see 'mrf config') or a YAML spec.  [default: the preset that suits the input]",
    ),
    spec_flag(
        "--set",
        key="--set",
        multiple=True,
        metavar="KEY=VALUE",
        shell_complete=completing("set"),
        help="Set one key of the spec, such as pairwise.neighbors=8. Repeatable.",
    ),
)
alpha_option = spec_flag(
    "--alpha",
    key="pairwise.alpha",
    metavar="NATS|auto",
    help="The cost of differing neighbours, in nats; more is smoother.  [default: the preset's]",
)
method_option = spec_flag(
    "--method",
    key="inference.method",
    metavar="NAME",
    shell_complete=completing("method"),
    help="The solver: auto, lbp, sum-product, trws, graphcut, gibbs, metropolis, swendsen-wang, anneal, icm, "
    "mean-field or primal-dual.  [default: the preset's]",
)
iterations_option = spec_flag(
    "--iterations",
    key="inference.iterations",
    metavar="COUNT",
    help="The most iterations; for a sampler, the exact number of sweeps.  [default: the preset's]",
)
seed_option = spec_flag(
    "--seed", key="inference.seed", metavar="INTEGER", help="The seed of everything random.  [default: 0]"
)
memory_option = spec_flag(
    "--max-memory",
    key="inference.max_memory",
    type=mebibytes,
    metavar="SIZE",
    help="One image's budget in MiB, or as 1.5G. A larger job is solved in tiles.  [default: 2048]",
)
spec_options = stacked(config_options, alpha_option, method_option, iterations_option, seed_option)

jobs_option = click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1, 4096),
    metavar="CORES",
    help="How many cores to use, shared between files and threads.  [default: all]",
)
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Run on the Dask cluster with this address or scheduler file."
)
overwrite_option = click.option(
    "--overwrite",
    is_flag=True,
    help="Also replace files that mrf did not write, or that were modified since.",
)
has_alpha_option = click.option(
    "--has-alpha/--no-has-alpha",
    default=None,
    help="Whether the last channel of a .npy array is alpha.  [default: inferred from its values]",
)
strip_metadata_option = click.option(
    "--strip-metadata",
    is_flag=True,
    help="Copy no free text, dates or EXIF data to the outputs. Geometry and colour are kept.",
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print each summary as a JSON line on stdout."
)
quiet_option = click.option(
    "-q", "--quiet", is_flag=True, help="Print only errors, and what --json asks for."
)
report_options = stacked(json_option, quiet_option)
