"""`mrf completion`, and the words that it offers."""

import click
from click.shell_completion import CompletionItem, get_completion_class

from mrfcli.cli.options import examples, json_option
from mrfcli.cli.reporting import print_json


@click.command(
    epilog=examples(
        'eval "$(mrf completion bash)"      # in ~/.bashrc',
        'eval "$(mrf completion zsh)"       # in ~/.zshrc',
        "mrf completion fish > ~/.config/fish/completions/mrf.fish",
    )
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@json_option
@click.pass_context
def completion(context: click.Context, shell: str, as_json: bool) -> None:
    """Print the script that completes commands, options, presets and spec keys in a shell."""
    writer = get_completion_class(shell)
    assert writer
    script = writer(context.find_root().command, {}, "mrf", "_MRF_COMPLETE").source()
    if as_json:
        print_json({"shell": shell, "script": script})
    else:
        click.echo(script)


def candidates(kind: str, typed: str) -> list[CompletionItem]:
    """What may follow `--config`, `--method` or `--set` and begins as typed."""
    from mrfcli.solvers.settings import METHODS
    from mrfcli.spec.presets import preset_names
    from mrfcli.spec.reference import key_paths

    words = {"config": preset_names(), "method": METHODS, "set": key_paths()}[kind]
    matches = [CompletionItem(word) for word in words if word.startswith(typed)]
    return matches or ([CompletionItem(typed, type="file")] if kind == "config" else [])
