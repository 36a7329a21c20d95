"""`mrf learn`."""

import time
from pathlib import Path

import click

from mrfcli import __version__
from mrfcli.cli import options
from mrfcli.cli.each_file import reading_options
from mrfcli.cli.options import PATH
from mrfcli.cli.reporting import conclude, counted
from mrfcli.errors import UsageError


@click.command(
    no_args_is_help=True,
    epilog=options.examples(
        "mrf learn --truth maps/ --table -o prior.yaml",
        "mrf learn cells/*.tif --truth 'truth/{stem}.png' -o cells.yaml",
    ),
)
@click.argument("inputs", nargs=-1, type=PATH, metavar="[IMAGE]...")
@click.option(
    "--truth",
    "truths",
    type=PATH,
    required=True,
    multiple=True,
    help="Labels, or clean images: a file, a folder or a pattern such as 'truth/{stem}.png'. Repeatable.",
)
@click.option("-o", "--output", type=PATH, default="learned.yaml", help="The spec to write.")
@click.option("--table", is_flag=True, help="Learn a cost for each pair of labels, rather than one alpha.")
@click.option(
    "--tune/--no-tune",
    default=None,
    help="Choose alpha for the least error, or by pseudo-likelihood.  [default: tune if there are images]",
)
@options.spec_flag(
    "--components", key="unary.components", metavar="COUNT", help="Gaussians for each class.  [default: 1]"
)
@options.spec_flag(
    "--texture",
    key="unary.texture",
    metavar="PIXELS",
    help="Tell classes apart by texture, in a window such as 15.  [default: 0, by value alone]",
)
@click.option("--ignore", type=float, metavar="VALUE", help="The truth's value for unlabelled pixels.")
@click.option("--mask", type=PATH, metavar="FILE", help="Learn only where this image is nonzero.")
@options.spec_options
@reading_options
@options.overwrite_option
@options.jobs_option
@options.report_options
def learn(
    inputs: tuple[str, ...],
    truths: tuple[str, ...],
    output: str,
    table: bool,
    tune: bool | None,
    ignore: float | None,
    mask: str | None,
    volume: bool,
    channel_axis: int | None,
    has_alpha: bool | None,
    recursive: bool,
    overwrite: bool,
    jobs: int | None,
    as_json: bool,
    quiet: bool,
) -> None:
    """Fit a spec to labelled examples, to give to other commands as --config.

    The truth alone gives the prior. With the images too, it gives their noise or their classes.
    """
    from mrfcli import io
    from mrfcli.batch.conflicts import SPEC, Output, check_output_conflicts
    from mrfcli.batch.examples import find_examples, read_examples
    from mrfcli.batch.naming import is_folder
    from mrfcli.io.permissions import inherit_permissions
    from mrfcli.machine import available_cores
    from mrfcli.spec.yaml_text import write_yaml
    from mrfcli.tasks.learn import learn as fit
    from mrfcli.threads import thread_limit

    request, started = options.given_request(), time.perf_counter()
    target = Path(output, "learned.yaml") if is_folder(output) else Path(output)
    files = find_examples(inputs, truths, mask, recursive)
    input_paths = [path for each in files for path in each if path]
    if output == "-" or io.is_image_name(target):
        raise UsageError(f"learn writes a spec file, not {target}; end the name with .yaml")
    check_output_conflicts([Output(target, SPEC)], [*input_paths, *request.files], overwrite)
    examples = [
        example for each in files for example in read_examples(each, ignore, volume, channel_axis, has_alpha)
    ]
    fitting = time.perf_counter()
    with thread_limit(jobs or available_cores()):
        learned = fit(examples, table=table, tune=tune, config=request)
    use = "any command" if learned.purpose == "prior" else f"mrf {learned.purpose}"
    origin = counted(len(examples), "example")
    heading = f"# Learned from {origin} by mrf {__version__}. Give it to {use} as --config.\n"
    with inherit_permissions(input_paths):
        io.write_text(target, heading + write_yaml(learned.spec))

    name, strength = (
        ("photo.strength", learned.spec["photo"]["strength"])
        if learned.alpha is None
        else ("alpha", learned.alpha)
    )
    parts = [f"for {use}", f"from {origin}", f"{name} {strength:.12g}"]
    parts += [
        f"{name.replace('_', ' ')} {learned.details[name]:.4g}"
        for name in ("error_rate", "rms_error")
        if name in learned.details
    ]
    summary = {
        "input": [str(each.image) for each in files if each.image],
        "truth": [str(each.truth) for each in files],
        "output": str(target),
        "purpose": learned.purpose,
        "alpha": learned.alpha,
        "spec": learned.spec,
        "seconds": {"read": fitting - started, "fit": time.perf_counter() - fitting},
    }
    line = "; ".join([f"{target}: {', '.join(parts)}", *learned.warnings])
    conclude(summary | learned.details, line, as_json=as_json, quiet=quiet)
