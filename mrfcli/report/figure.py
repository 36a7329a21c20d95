"""Convergence curves as PNG, SVG or PDF, drawn by matplotlib."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mrfcli.errors import InputError, MrfError, UsageError, suggest
from mrfcli.io import atomic_write
from mrfcli.report.logs import Columns

# What each format would otherwise stamp with the time, so that one log always gives the same bytes.
_FORMATS: dict[str, dict[str, None]] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
_STYLE: Any = {
    "text.parse_math": False,  # a file name may hold a dollar sign
    "svg.hashsalt": "mrf",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
}
_TITLES = {"energy": "energy (nats)", "gap": "energy above the best (nats)"}
_FEW_POINTS = 40
_LEGEND_CHARACTERS = 84  # across the figure


class Curve(NamedTuple):
    """One log, or one frame of it."""

    label: str
    columns: Columns


def write_figure(
    path: Path,
    curves: Sequence[Curve],
    x: str,
    panels: Sequence[str],
    *,
    log_x: bool,
    log_y: bool,
    title: str,
) -> None:
    """A panel for each column named, one above the other. `energy` shows its lower bound too, dashed."""
    kind = path.suffix[1:].lower()
    if kind not in _FORMATS:
        raise UsageError(f"{path}: a figure's name must end in .png, .svg or .pdf")
    curves = _with_gap(curves)
    for name in (x, *panels):
        _check_column(name, curves)
    try:
        import matplotlib
        from matplotlib.figure import Figure
    except ImportError:
        raise MrfError("plots need matplotlib; install it with: pip install 'mrfcli[plot]'") from None
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):  # of missing glyphs
        legend_columns = max(1, _LEGEND_CHARACTERS // (8 + max(len(curve.label) for curve in curves)))
        legend_height = 0.22 * len(curves) / legend_columns
        figure = Figure((7, 1.2 + 2.8 * len(panels) + legend_height), dpi=150, layout="constrained")
        column = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
        for axes, name in zip(column, panels):
            lines = _draw(axes, curves, x, name)
            for axis, logarithmic in ((axes.xaxis, log_x), (axes.yaxis, log_y or name == "gap")):
                if logarithmic:
                    axes.set(**{f"{axis.axis_name}scale": "log"})
                    axis.set_major_formatter("{x:g}")
                    axis.set_minor_formatter(matplotlib.ticker.LogFormatter())
        column[-1].set_xlabel(x)
        labels = [curve.label for curve in curves]
        if "energy" in panels and _has("lower_bound", curves):
            lines += column[0].plot([], [], "--", color="grey")
            labels.append("lower bound")
        figure.legend(lines, labels, loc="outside lower left", frameon=False, ncols=legend_columns)
        figure.suptitle(title)
        with atomic_write(path) as file:
            figure.savefig(file, format=kind, metadata=_FORMATS[kind])


def _draw(axes: Any, curves: Sequence[Curve], x: str, name: str) -> list[Any]:
    lines = []
    for index, (_, columns) in enumerate(curves):
        colour = f"C{index}"
        lines += axes.plot(
            *(points := _points(columns, x, name)), color=colour, marker="." * (len(points[0]) < _FEW_POINTS)
        )
        if name == "energy":
            bounds = _points(columns, x, "lower_bound")
            axes.plot(*bounds, "--", color=colour, marker="_" * (len(bounds[0]) == 1))
    axes.set_ylabel(_TITLES.get(name, name.replace("_", " ")))
    return lines


def _points(columns: Columns, x: str, y: str) -> tuple[Any, Any]:
    if x not in columns or y not in columns:
        return [], []
    across, up = np.array(columns[x]), np.array(columns[y])
    known = np.isfinite(across) & np.isfinite(up)
    return across[known], up[known]


def _with_gap(curves: Sequence[Curve]) -> list[Curve]:
    """With the column `gap`: the energy less the highest bound of any log, or else less the lowest energy."""
    bounds, energies = (
        np.concatenate([_points(columns, "iteration", name)[1] for _, columns in curves])
        for name in ("lower_bound", "energy")
    )
    if not energies.size:
        return list(curves)
    floor = min(bounds.max(), energies.min()) if bounds.size else energies.min()
    return [
        Curve(
            label,
            columns
            | {
                "gap": [
                    each - floor if each > floor else np.nan
                    for each in columns.get("energy", [np.nan] * len(columns["iteration"]))
                ]
            },
        )
        for label, columns in curves
    ]


def _has(name: str, curves: Sequence[Curve]) -> bool:
    return any(np.isfinite(columns.get(name, ())).any() for _, columns in curves)


def _check_column(name: str, curves: Sequence[Curve]) -> None:
    names = dict.fromkeys(each for _, columns in curves for each in columns)
    if name not in names:
        raise UsageError(f"no log has a numeric column '{name}'; {suggest(name, names)}")
    if not _has(name, curves):
        raise InputError(f"'{name}' has no values to draw in these logs")
