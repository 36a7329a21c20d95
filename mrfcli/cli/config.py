"""`mrf config`."""

from typing import TYPE_CHECKING

import click

from mrfcli.cli import options
from mrfcli.cli.reporting import print_json, report, say
from mrfcli.errors import UsageError

if TYPE_CHECKING:
    from mrfcli.spec.request import Request
    from mrfcli.spec.schema import Spec


class _Config(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """With no subcommand, list the presets or, given a spec, show it."""
        if not args or args[0] not in (*self.commands, *ctx.help_option_names):
            implied = "list" if set(args) <= {"--json"} else "show"
            args = args if ctx.resilient_parsing else [implied, *args]
        return super().parse_args(ctx, args)


@click.group(
    cls=_Config,
    epilog=options.examples(
        "mrf config", "mrf config show binary --alpha 1.5 > mine.yaml", "mrf config check mine.yaml"
    ),
)
def config() -> None:
    """List, print and check specs."""


@config.command("list", epilog=options.examples("mrf config list"))
@options.json_option
def list_presets(as_json: bool) -> None:
    """List the presets."""
    from mrfcli.spec.presets import preset_names, preset_purpose

    if as_json:
        print_json({"presets": {name: preset_purpose(name) for name in preset_names()}})
        return
    width = max(map(len, preset_names()))
    for name in preset_names():
        click.echo(f"{name:{width}}  {preset_purpose(name)}")


@config.command(
    epilog=options.examples(
        "mrf config show grey --set pairwise.neighbors=8", "mrf config show grey --source"
    )
)
@click.argument("name", required=False, metavar="[NAME|FILE]", shell_complete=options.completing("config"))
@click.option("--source", is_flag=True, help="Print the preset's own file, with its comments.")
@options.spec_options
@options.json_option
def show(name: str | None, source: bool, as_json: bool) -> None:
    """Print a spec with every key resolved.

    An `auto` stays until an image settles it; an image command's --save-spec writes the fitted values.
    """
    from mrfcli.spec.presets import preset_path
    from mrfcli.spec.yaml_text import write_yaml

    request = options.given_request(name)
    specs = _on_each_preset(request)
    preset, spec = next(iter(specs.items()))
    if as_json:
        print_json(spec.as_dict())
    elif source:
        if len(request.layers) != 1 or request.files or not request.preset:
            raise UsageError("--source prints a preset as it is; give its name and no other setting")
        click.echo(preset_path(preset).read_text(encoding="utf-8"), nl=False)
    else:
        if not request.preset:
            click.echo(
                f"# No preset was named, so the command and the image pick one. This is on '{preset}'."
            )
        click.echo(write_yaml(spec.as_dict()), nl=False)


@config.command(
    epilog=options.examples("mrf config check mine.yaml", "mrf config check specs/*.yaml --quiet")
)
@click.argument("names", nargs=-1, required=True, type=options.PATH, metavar="FILE...")
@options.report_options
def check(names: tuple[str, ...], as_json: bool, quiet: bool) -> int:
    """Check specs, and exit with status 2 if any is wrong."""
    from mrfcli.spec.presets import preset_names
    from mrfcli.spec.request import Request

    status = 0
    for name in names:
        try:
            presets = list(_on_each_preset(Request.of(config=name)))
        except UsageError as error:
            status = error.exit_status
            say(f"mrf: {error}")
            if as_json:
                print_json({"input": name, "valid": False, "error": str(error)})
        else:
            suited = "" if len(presets) == len(preset_names()) else f" on the presets {', '.join(presets)}"
            summary = {"input": name, "valid": True, "presets": presets}
            report(summary, f"{name}: valid{suited}", as_json=as_json, quiet=quiet)
    return status


@config.command(epilog=options.examples("mrf config keys"))
@options.json_option
def keys(as_json: bool) -> None:
    """Describe every key of a spec, in Markdown."""
    from mrfcli.spec.reference import key_paths, manual

    if as_json:
        print_json({"keys": key_paths()})
    else:
        click.echo(manual(), nl=False)


@config.command(epilog=options.examples("mrf config schema > spec.schema.json"))
@options.json_option
def schema(as_json: bool) -> None:
    """Print a JSON Schema of specs, for editors."""
    import json

    from mrfcli.spec.reference import json_schema

    click.echo(json.dumps(json_schema(), indent=None if as_json else 2))


def _on_each_preset(request: Request) -> dict[str, Spec]:
    """The spec on the preset that it names, or else on each that it suits. At least one must."""
    from mrfcli.spec.presets import preset_names

    specs, errors = {}, []
    for preset in [request.preset] if request.preset else sorted(preset_names(), key=lambda n: n != "binary"):
        try:
            specs[preset] = request.resolve(preset)
        except UsageError as error:
            errors.append(error)
    if not specs:
        raise errors[0]
    return specs
