"""What the runs add up to: the table, and the best setting."""

from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from mrfcli.batch.tables import write_table
from mrfcli.experiments.experiment import SAMPLE, Experiment
from mrfcli.experiments.record import Entry

TABLE_NAME = "results.csv"
SCORES = ("error_rate", "dice", "psnr", "ssim")
LOWER_IS_BETTER = ("error_rate", "energy")
_FACTS = ("lower_bound", "iterations", "stop")


class Best(NamedTuple):
    """The winning setting under one condition, such as one level of noise.

    Attributes:
        mean: of the score, over the inputs and seeds.
        runs: the places of those runs in the table.
    """

    condition: dict[str, Any]
    setting: dict[str, Any]
    score: str
    mean: float
    runs: list[int]


def measures(experiment: Experiment, entries: list[Entry]) -> list[str]:
    """The names of the scores that apply or, for draws from the prior, of their statistics."""
    if experiment.command == SAMPLE:
        names = dict.fromkeys(name for entry in entries for name in entry.scores)
        return sorted(
            names, key=lambda name: name != "mean_abs_magnetisation"
        )  # the report opens on the first
    return [name for name in SCORES if any(name in entry.scores for entry in entries)]


def table_rows(experiment: Experiment, entries: list[Entry]) -> list[dict[str, Any]]:
    """A row for each run, all with the same columns. `seconds` is fitting and solving, without the files."""
    names = measures(experiment, entries)
    # With two classes, `dice` says it all.
    by_class: list[dict[str, float]] = [
        dice if len(dice := entry.scores.get("dice_by_class", {})) > 2 else {} for entry in entries
    ]
    classes = sorted({name for dice in by_class for name in dice}, key=lambda name: (len(name), name))
    rows = []
    for entry, dice in zip(entries, by_class):
        seconds = entry.summary.get("seconds")
        row = {
            "input": entry.input,
            **entry.settings,
            "output": entry.output,
            "energy": entry.number("energy"),
        }
        row["seconds"] = seconds and round(seconds["fit"] + seconds["solve"], 6)
        row |= {name: entry.number(name) for name in names}
        row |= {f"dice_{name}": dice.get(name) for name in classes}
        # A swept `iterations` is the limit, and keeps its name.
        row |= {f"{name}_done" if name in row else name: entry.summary.get(name) for name in _FACTS}
        row |= {f"{name}_used": entry.summary.get(name) for name in ("method", "alpha")}
        rows.append(row | {"error": entry.error})
    return rows


def write_results(folder: Path, rows: list[dict[str, Any]]) -> None:
    write_table(folder / TABLE_NAME, rows)


def ranking_score(experiment: Experiment, entries: list[Entry]) -> str | None:
    """What settings compete on. Energies compare only while the model stays the same."""
    if experiment.command == SAMPLE:
        return None
    if experiment.score.by != "auto":
        return experiment.score.by
    counts = {name: sum(name in entry.scores for entry in entries) for name in ("error_rate", "psnr")}
    if any(counts.values()):
        return max(counts, key=counts.__getitem__)
    solvers_only = all(
        axis.key.startswith("inference.") for axis in experiment.sweep if axis.role == "setting"
    )
    return "energy" if solvers_only else None


def best_settings(experiment: Experiment, entries: list[Entry]) -> list[Best]:
    """The best setting under each condition. None wins by failing on the inputs that others find hard."""
    score = ranking_score(experiment, entries)
    conditions, settings = (
        [axis.name for axis in experiment.sweep if axis.role == role] for role in ("condition", "setting")
    )
    if score is None or not settings:
        return []
    groups: dict[tuple[Any, ...], dict[tuple[Any, ...], dict[int, float]]] = defaultdict(
        lambda: defaultdict(dict)
    )
    for place, entry in enumerate(entries):
        if (value := entry.number(score)) is not None:
            condition, setting = (tuple(map(entry.settings.get, names)) for names in (conditions, settings))
            groups[condition][setting][place] = value
    sign = 1 if score in LOWER_IS_BETTER else -1
    winners = []
    for condition, rivals in groups.items():
        setting, values = min(rivals.items(), key=lambda rival: (-len(rival[1]), sign * _mean(rival[1])))
        winners.append(
            Best(
                dict(zip(conditions, condition)),
                dict(zip(settings, setting)),
                score,
                _mean(values),
                list(values),
            )
        )
    return winners


def _mean(values: dict[int, float]) -> float:
    return sum(values.values()) / len(values)
