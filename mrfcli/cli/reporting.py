"""What commands print: short lines for people on stderr, and JSON lines for programs on stdout."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any, TextIO

from mrfcli.batch.failures import Failure

# A line break or an escape code in a file's name must not pose as output of ours.
_CONTROLS = {code: repr(chr(code))[1:-1] for code in (*range(32), 127)}


def say(line: str) -> None:
    """Print one line on stderr, above any progress bar."""
    _print(line.translate(_CONTROLS), sys.stderr)


def _print(line: str, stream: TextIO) -> None:
    """In one write, so that the lines of processes that share a file stay whole."""
    if "tqdm" in sys.modules and stream.isatty():
        sys.modules["tqdm"].tqdm.write(line, file=stream)
    else:
        stream.write(f"{line}\n")
    stream.flush()


def print_json(data: Mapping[str, Any]) -> None:
    """Print one line of strict JSON. Paths and NumPy's values are converted; NaN and infinity are null."""
    import json

    loose = json.dumps(data, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value))
    if "NaN" in loose or "Infinity" in loose:
        loose = json.dumps(json.loads(loose, parse_constant=lambda _: None))
    _print(loose, sys.stdout)


def report(summary: Mapping[str, Any], line: str, *, as_json: bool, quiet: bool) -> None:
    """Print a result in the form that `--json` and `--quiet` ask for."""
    if as_json:
        print_json(summary)
    elif not quiet:
        say(line)


def conclude(summary: Mapping[str, Any], line: str, *, as_json: bool, quiet: bool) -> None:
    """End a command that has one result. Its JSON line always comes last, and with `--json` alone."""
    if not (as_json or quiet):
        say(line)
    print_json(summary)


def report_failure(name: str, failure: Failure, as_json: bool) -> None:
    """Say why one input failed. With `--json` it gets its line on stdout too."""
    message = failure.message if name in failure.message else f"{name}: {failure.message}"
    say(f"mrf: {message}")
    if as_json:
        print_json({"input": name, "error": message})


def summary_line(summary: Mapping[str, Any]) -> str:
    """A job's summary in short. Fitted values have all their digits, so giving them back repeats the run."""
    names = f"{summary['input']} -> {summary['output']}"
    if summary.get("resumed"):
        return "; ".join([f"{names}: already done", *list_warnings(summary)])
    spec, frames = summary["spec"], summary.get("frames")
    parts = [spec.get("preset"), summary["method"]]
    if summary["input"].lower().endswith((".npy", ".npz")):  # whose axes are inferred
        parts.append(f"read as {summary['axes']}")
    if frames:
        parts.append(f"{len(frames)} frames")
    else:
        parts += _estimable(summary["alpha"], spec)
        parts += _describe_noise(summary["noise"]) if "noise" in summary else ()
    if summary["energy"] is not None:
        bound = "" if summary["lower_bound"] is None else f" (bound {summary['lower_bound']:.7g})"
        parts.append(f"energy {summary['energy']:.7g}{bound}")
    parts.append(f"{counted(summary['iterations'], 'iteration')} ({summary['stop']})")
    for key, noun in (
        ("tiles", "tile"),
        ("non_finite_pixels", "non-finite pixel"),
        ("no_data_pixels", "no-data pixel"),
    ):
        if summary.get(key):
            parts.append(counted(summary[key], noun))
    parts.append(f"{sum(summary['seconds'].values()):.2f} s")
    remarks = [*_describe_pairwise_choice(frames[0] if frames else summary), *list_warnings(summary)]
    return "; ".join([f"{names}: {', '.join(filter(None, parts))}", *remarks])


def list_warnings(summary: Mapping[str, Any]) -> list[str]:
    """Return the distinct warnings of a summary and of its frames."""
    summaries = [summary, *summary.get("frames", ())]
    return list(dict.fromkeys(warning for each in summaries for warning in each.get("warnings", ())))


def _estimable(alpha: float | None, spec: Mapping[str, Any]) -> Iterator[str]:
    """The label count, alpha, and the data term's numbers that are estimated by default."""
    from mrfcli.spec.validation import auto_keys

    labels, unary = spec.get("labels"), spec.get("unary", {})
    count = len(labels) if isinstance(labels, list) else labels
    if isinstance(count, int) and spec.get("preset") not in ("binary", "binarize"):
        yield counted(count, "label")
    if alpha is not None:
        yield f"alpha {alpha:.12g}"
    if unary.get("kind") in ("impulse", "poisson"):  # which may have been recognised rather than asked for
        yield f"{unary['kind']} noise"
    for key in auto_keys("unary", unary["kind"]) if unary else ():
        values = unary[key] if isinstance(unary[key], list) else [unary[key]]
        if key != "stripes" and all(type(value) in (int, float) for value in values):
            yield f"{key} {'/'.join(f'{value:.12g}' for value in values)}"


def _describe_noise(noise: Mapping[str, Any]) -> Iterator[str]:
    """Yield the parts of a noise profile that depart from uniform white noise."""
    if "dark_sigma" in noise:
        yield f"{noise['dark_sigma']:g} in the darkest parts and {noise['bright_sigma']:g} in the brightest"
    if noise["neighbor_correlation"]:
        yield f"neighbor correlation {noise['neighbor_correlation']:g}"
    if noise.get("chroma_ratio", 1) != 1:
        yield f"color noise {noise['chroma_ratio']:g}x brightness noise"
    if "position_ratio" in noise:
        yield f"varying {noise['position_ratio']:g}x with position"
    yield from noise["defects"]


def _describe_pairwise_choice(summary: Mapping[str, Any]) -> Iterator[str]:
    if key := summary.get("pairwise_selected_by"):
        flags = {
            "pairwise.alpha": "--alpha",
            "inference.method": "--method",
            "probabilities": "--probabilities",
        }
        estimate = (
            f" (estimated alpha {summary['estimated_alpha']:g})" if "estimated_alpha" in summary else ""
        )
        yield f"{flags.get(key, key)} selected the pairwise model{estimate} instead of the photo prior"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
