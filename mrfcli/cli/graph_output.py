"""The forms in which `mrf graph` gives an answer. `shown` holds the indices of the variables to report."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from io import StringIO
from pathlib import Path
from typing import Any

from mrfcli.cli.reporting import counted
from mrfcli.graphs.inference import Answer
from mrfcli.graphs.memory import check_memory, resolve_max_memory
from mrfcli.graphs.model import Model

_BYTES_PER_REPORTED_STATE = 256  # its name and probability as Python objects, and then as text


def check_output_size(model: Model, shown: Sequence[int], max_memory: int | None) -> None:
    """Raise InputError if the marginals of the `shown` variables cannot be formatted in `max_memory` MiB."""
    state_count = int(model.factors.sizes[list(shown)].sum())
    check_memory(
        state_count * _BYTES_PER_REPORTED_STATE,
        resolve_max_memory(max_memory),
        f"reporting {state_count:,} states",
        "select variables with --only, or raise --max-memory",
    )


def facts(answer: Answer) -> dict[str, Any]:
    """What the summary says about any answer, however large the model."""
    return {
        "kind": answer.model.kind,
        "variables": len(answer.model.names),
        "factors": len(answer.model.factors),
        "evidence": answer.evidence,
        "method": answer.method,
        "exact": answer.exact,
        "log_z": answer.log_z,
        "energy": answer.energy,
        "count": None if answer.draws is None else len(answer.draws),
        "iterations": answer.history.log[-1]["iteration"],
        "stop": answer.history.stop,
        **answer.details,
        "warnings": answer.warnings,
    }


def values(answer: Answer, shown: Sequence[int], with_draws: bool) -> dict[str, Any]:
    """The answer itself, for JSON."""
    names = [answer.model.names[variable] for variable in shown]
    if answer.labels is not None:
        return {"map": {name: answer.states[name] for name in names}, "labels": answer.labels[list(shown)]}
    result: dict[str, Any] = {
        "marginals": {name: answer.marginals[name].tolist() for name in names},
        "states": {name: list(answer.model.states[variable]) for name, variable in zip(names, shown)},
    }
    if answer.draws is not None and with_draws:
        result |= {"draws": answer.draws[:, list(shown)], "weights": answer.weights}
    return result


def summary_line(summary: Mapping[str, Any]) -> str:
    parts = [summary["method"], "exact" if summary["exact"] else "approximate"]
    if summary["count"]:
        parts.append(counted(summary["count"], "draw"))
    is_estimate = not summary["exact"] or summary["method"] == "rejection"
    relation = "at least " if summary["method"] == "mean-field" else "about " * is_estimate
    figures = {"log_z": f"log Z {relation}", "energy": "energy ", "acceptance": "acceptance "}
    figures |= {"effective_count": "effective draws ", "chain_disagreement": "chains differ by "}
    for key, label in figures.items():
        if summary.get(key) is not None:
            parts.append(f"{label}{summary[key] if abs(summary[key]) > 1e-14 else 0:.7g}")
    if summary["stop"] != "finished":
        parts.append(f"{counted(summary['iterations'], 'iteration')} ({summary['stop']})")
    parts.append(f"{sum(summary['seconds'].values()):.2f} s")
    names = " -> ".join(str(summary[key]) for key in ("input", "output") if summary[key])
    remarks = filter(None, [summary.get("why_approximate"), *summary["warnings"]])
    return "; ".join([f"{names}: {', '.join(parts)}", *remarks])


def as_text(answer: Answer, shown: Sequence[int]) -> str:
    """A line for each variable."""
    model, lines = answer.model, []
    width = max(len(model.names[variable]) for variable in shown)
    for variable in shown:
        name = model.names[variable]
        if name in answer.evidence:
            text = f"{answer.evidence[name]} (observed)"
        elif answer.labels is not None:
            text = answer.states[name]
        else:
            shares = zip(model.states[variable], answer.marginals[name].tolist())
            text = "  ".join(f"{state} {share:.6g}" for state, share in shares)
        lines.append(f"{name:{width}}  {text}\n")
    return "".join(lines)


def as_csv(answer: Answer, shown: Sequence[int]) -> str:
    from mrfcli.batch.tables import safe_cell

    model = answer.model
    names = [safe_cell(model.names[variable]) for variable in shown]
    rows: Iterable[Iterable[Any]]
    if answer.draws is not None:
        states = [list(map(safe_cell, model.states[variable])) for variable in shown]
        columns = [
            map(own.__getitem__, answer.draws[:, variable].data) for variable, own in zip(shown, states)
        ]
        weights = [] if answer.weights is None else [answer.weights.data]
        header, rows = names + ["_weight"] * len(weights), zip(*columns, *weights)
    elif answer.labels is not None:
        header = ["variable", "state"]
        rows = zip(names, (safe_cell(answer.states[model.names[variable]]) for variable in shown))
    else:
        header = ["variable", "state", "probability"]
        rows = (
            (name, *pair)
            for name, variable in zip(names, shown)
            for pair in zip(
                map(safe_cell, model.states[variable]), answer.marginals[model.names[variable]].tolist()
            )
        )
    writer = csv.writer(text := StringIO(), lineterminator="\n")
    writer.writerow(header)
    writer.writerows(rows)
    return text.getvalue()


def write_files(answer: Answer, shown: Sequence[int], output: Path | None, log: Path | None) -> None:
    if output:
        from mrfcli.io import write_text

        write_text(output, as_csv(answer, shown))
    if log:
        from mrfcli.batch.tables import write_log

        write_log(log, answer.history.log)
