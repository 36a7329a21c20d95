"""`mrf graph`: inference on any discrete graphical model."""

import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mrfcli import graphs
from mrfcli.cli import options
from mrfcli.cli.reporting import conclude, counted, print_json, say
from mrfcli.errors import InputError, MrfError, UsageError
lazy from mrfcli.batch import conflicts
lazy from mrfcli.io import permissions

if TYPE_CHECKING:
    from mrfcli.graphs import Answer, Model

FILE = click.Path(readable=False, path_type=Path)
_NAMES = {"multiple": True, "metavar": "NAME[,NAME]"}

model_options = options.stacked(
    click.argument("path", metavar="MODEL", type=FILE),
    click.option("-e", "--evidence", multiple=True, metavar="NAME=STATE", help="An observation. Repeatable."),
    click.option("--evidence-file", type=FILE, help="Observations in UAI's form, or as lines of NAME=STATE."),
)


def inference_options(methods: str, iterations: str) -> Callable[[Any], Any]:
    return options.stacked(
        model_options,
        click.option("--method", metavar="NAME", help=f"{methods}.  [default: exact if that fits in memory]"),
        click.option("--iterations", type=click.IntRange(1), metavar="COUNT", help=iterations),
        click.option("--tolerance", type=float, help="Stop once nothing moves by more.  [default: 1e-4]"),
        click.option(
            "--schedule", metavar="NAME", help="auto, parallel, checkerboard, sequential or random."
        ),
        click.option("--damping", type=float, help="The share of its old value that a message keeps."),
        click.option(
            "--burn-in",
            type=click.IntRange(0),
            metavar="COUNT",
            help="Sweeps to discard.  [default: a fifth]",
        ),
        click.option("--chains", type=int, metavar="COUNT", help="Chains to run and compare.  [default: 1]"),
        click.option("--seed", type=int, help="The seed of everything random.  [default: 0]"),
        click.option(
            "--max-memory",
            type=options.mebibytes,
            metavar="SIZE",
            help="The budget in MiB, or as 1.5G.  [default: 2048]",
        ),
        click.option("-o", "--output", type=FILE, help="Write the answer as CSV; - prints only that."),
        click.option("--log", type=FILE, help="Write the convergence log as CSV."),
        options.overwrite_option,
        options.report_options,
    )


_LIMIT = "The most iterations [default: 1000], or a sampler's exact sweeps [default: 10000]."
_only = click.option("--only", **_NAMES, help="Report these variables, not all. Repeatable.")  # type: ignore[arg-type]


@click.group(
    epilog=options.examples(
        "mrf graph marginals asia.bif --evidence smoke=yes", "mrf graph map grid.uai --method max-product"
    )
)
def graph() -> None:
    """Inference on any discrete graphical model. A MODEL is a .uai, .bif or .yaml file."""


@graph.command(epilog=options.examples("mrf graph marginals asia.bif -e smoke=yes -e xray=yes --only lung"))
@inference_options("junction-tree, sum-product, mean-field, gibbs or metropolis", _LIMIT)
@_only
def marginals(**given: Any) -> None:
    """Each variable's distribution given the evidence, and log Z."""
    _ask(graphs.marginals, **given)


@graph.command("map", epilog=options.examples("mrf graph map asia.bif --evidence dysp=yes"))
@inference_options("junction-tree, max-product, mean-field, gibbs or metropolis", _LIMIT)
@_only
def most_probable(**given: Any) -> None:
    """The most probable joint state given the evidence."""
    _ask(graphs.most_probable, **given)


@graph.command(
    epilog=options.examples("mrf graph sample asia.bif -n 500 -e xray=yes --method rejection -o draws.csv")
)
@inference_options(
    "junction-tree, ancestral, rejection, likelihood-weighting, gibbs or metropolis",
    "A chain's exact sweeps, with burn-in.  [default: ten between draws]",
)
@click.option("-n", "--count", type=click.IntRange(1), default=1000, metavar="COUNT", help="How many draws.")
@_only
def sample(count: int, **given: Any) -> None:
    """Draw joint states given the evidence. -o writes them as CSV; otherwise they are in the JSON line."""
    _ask(lambda model, **settings: graphs.sample(model, count, **settings), **given)


@graph.command(
    epilog=options.examples(
        "mrf graph independent asia.bif tub smoke --given dysp", "mrf graph independent asia.bif lung"
    )
)
@click.argument("path", metavar="MODEL", type=FILE)
@click.argument("first")
@click.argument("second", required=False)
@click.option("-g", "--given", **_NAMES, help="The observed variables. Repeatable.")  # type: ignore[arg-type]
@options.report_options
def independent(
    path: Path, first: str, second: str | None, given: Sequence[str], as_json: bool, quiet: bool
) -> None:
    """Whether the graph makes FIRST independent of SECOND; without SECOND, the Markov blanket of FIRST.

    Each is a variable, or several with commas between them.
    """
    from mrfcli.graphs.independence import connection

    model = graphs.read_model(path)
    left, right, observed = (_variables(model, words) for words in ([first], [second or ""], given))
    summary: dict[str, Any] = {"input": path, "kind": model.kind, "first": left}
    if second is None:
        if given:
            raise UsageError("--given needs a second variable to ask about")
        summary["blanket"] = graphs.markov_blanket(model, left)
        line = f"the Markov blanket of {', '.join(left)} is {', '.join(summary['blanket']) or 'empty'}"
    else:
        route = connection(model, left, right, observed)
        summary |= {"second": right, "given": observed, "independent": route is None, "path": route}
        line = f"{', '.join(left)} and {', '.join(right)} are {'not ' * bool(route)}"
        line += f"{'d-' * model.directed}separated" + f" given {', '.join(observed)}" * bool(observed)
        line += f": they may depend through {' - '.join(route)}" if route else ": they are independent"
    if not as_json:
        print(line)
    print_json(summary)


@graph.command(
    epilog=options.examples(
        "mrf graph export asia.bif -o asia.dot", "mrf graph export page.png --alpha 1.5 -o page.uai"
    )
)
@model_options
@click.option("-o", "--output", type=FILE, required=True, help="A .uai or .dot file.")
@click.option("--factor-graph", is_flag=True, help="In DOT, draw every factor as a square.")
@options.config_options
@options.alpha_option
@options.overwrite_option
@options.report_options
def export(
    path: Path,
    evidence: Sequence[str],
    evidence_file: Path | None,
    output: Path,
    factor_graph: bool,
    overwrite: bool,
    **style: bool,
) -> None:
    """Write a model as UAI or Graphviz DOT. MODEL may be a small image, for the model that denoises it."""
    from mrfcli import io
    from mrfcli.graphs.formats import model_format

    if output.suffix.lower() not in (".uai", ".dot", ".gv"):
        raise UsageError(f"{output}: the name must end in .uai or .dot")
    is_uai, request = output.suffix.lower() == ".uai", options.given_request()
    if model_format(path) and request.layers:
        raise UsageError("--config, --set and --alpha apply to an image, not to a model file")
    model = _observed(
        graphs.read_model(path) if model_format(path) else _image_model(path), evidence, evidence_file
    )
    texts = {output: graphs.to_uai(model) if is_uai else graphs.to_dot(model, factor_graph=factor_graph)}
    if is_uai and (observed := model.observe(None)):
        pairs = " ".join(f"{variable} {state}" for variable, state in observed.items())
        texts[Path(f"{output}.evid")] = f"{len(observed)} {pairs}\n"
    kind = conflicts.OutputKind("model", suffixes=(output.suffix.lower(),))
    outputs = [conflicts.Output(target, kind, is_explicit=target == output) for target in texts]
    input_paths = [path, evidence_file] if evidence_file else [path]
    conflicts.check_output_conflicts(outputs, [*input_paths, *request.files], overwrite)
    with permissions.inherit_permissions(input_paths):
        for target, text in texts.items():
            io.write_text(target, text)
    summary = {"input": path, "output": output, "variables": len(model.names), "factors": len(model.factors)}
    sizes = f"{counted(len(model.names), 'variable')}, {counted(len(model.factors), 'factor')}"
    conclude(summary, f"{path} -> {', '.join(map(str, texts))}: {sizes}", **style)


def _ask(
    infer: Callable[..., Answer],
    *,
    path: Path,
    evidence: Sequence[str],
    evidence_file: Path | None,
    only: Sequence[str],
    output: Path | None,
    log: Path | None,
    overwrite: bool,
    as_json: bool,
    quiet: bool,
    **settings: Any,
) -> None:
    from mrfcli.cli import graph_output
    from mrfcli.cli.progress import iteration_progress

    piped = output == Path("-")
    if piped and as_json:
        raise UsageError("-o - and --json both want standard output")
    output = None if piped else output
    if output and output.suffix.lower() != ".csv":
        raise UsageError(f"{output}: the answer is CSV, so the name must end in .csv; --json prints JSON")
    input_paths = [path, evidence_file] if evidence_file else [path]
    if output or log:
        kinds = ((output, conflicts.TABLE), (log, conflicts.LOG))
        outputs = [conflicts.Output(target, kind, is_explicit=True) for target, kind in kinds if target]
        conflicts.check_output_conflicts(outputs, input_paths, overwrite)
    started = time.perf_counter()
    model = _observed(graphs.read_model(path), evidence, evidence_file)
    shown = [model.variables.find(name) for name in _variables(model, only)] or range(len(model.names))
    reading = time.perf_counter() - started
    try:
        if infer is not graphs.most_probable:
            graph_output.check_output_size(model, shown, settings["max_memory"])
        with iteration_progress(quiet):
            answer = infer(model, **settings)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    beside = Path(f"{path}.evid")
    if not model.evidence and beside.is_file() and len(beside.read_bytes().split()) > 2:
        answer.warnings.append(f"{beside} was not used; give it with --evidence-file")
    started = time.perf_counter()
    if output or log:
        with permissions.inherit_permissions(input_paths):
            graph_output.write_files(answer, shown, output, log)
    summary = {"input": path, "output": output, "log": log} | graph_output.facts(answer)
    summary["seconds"] = {"read": reading, "solve": answer.seconds, "write": time.perf_counter() - started}
    if not (output or as_json):
        sys.stdout.write((graph_output.as_csv if piped else graph_output.as_text)(answer, shown))
        sys.stdout.flush()
    if not (quiet or as_json):
        say(graph_output.summary_line(summary))
    if not piped:
        print_json(summary | graph_output.values(answer, shown, with_draws=not output))


def _observed(model: Model, evidence: Sequence[str], evidence_file: Path | None) -> Model:
    """The model with the file's observations on top of its own, and the flags' on top of those."""
    from mrfcli.graphs.formats import read_evidence, split_observation

    if evidence_file:
        model.evidence = read_evidence(evidence_file, model)
    try:
        model.evidence = model.named(model.observe(map(split_observation, evidence)))
    except MrfError as error:
        raise UsageError(f"--evidence: {error}") from None
    return model


def _variables(model: Model, words: Iterable[str]) -> list[str]:
    names = [part.strip() for word in words for part in ([word] if word in model.names else word.split(","))]
    try:
        return list(dict.fromkeys(model.names[model.variables.find(name)] for name in names if name))
    except MrfError as error:
        raise UsageError(str(error)) from None


def _image_model(path: Path) -> Model:
    from mrfcli import io
    from mrfcli.tasks.denoise import denoising_field

    document = io.open_input(path)
    if len(document.frames) > 1:
        raise InputError(f"{path}: has {len(document.frames)} frames, and a model is made from one")
    frame = document.frames[0]
    try:
        field = denoising_field(
            frame.pixels,
            frame.channel_axis,
            frame.spacing,
            mask=io.get_valid_pixels(frame),
            lossy=document.lossy,
            config=options.given_request(),
        )
        return graphs.field_network(field)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
