"""Reads convergence logs back."""

import csv
import math
from pathlib import Path

from mrfcli.errors import InputError
from mrfcli.solvers.driver import LOG_COLUMNS

Columns = dict[str, list[float]]


def read_log(path: Path) -> dict[str, Columns]:
    """Return the numeric columns of each frame, keyed by frame number (empty for a single frame).

    An empty cell is NaN. A method's own column that contains text, such as `stage`, is omitted.
    """
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = [
                (number, row) for number, row in enumerate(csv.reader(file), 1) if any(map(str.strip, row))
            ]
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeError, csv.Error:
        raise InputError(f"{path}: not a convergence log, which is CSV in UTF-8") from None
    names = [name.strip().lower() for name in rows[0][1]] if rows else []
    if "iteration" not in names:
        raise InputError(f"{path}: not a convergence log, whose first line has 'iteration' between commas")
    frames: dict[str, Columns] = {}
    text_columns = set()
    for number, row in rows[1:]:
        if any(row[len(names) :]):
            raise InputError(f"{path}, line {number}: more cells than there are columns")
        cells = dict(zip(names, row))
        columns = frames.setdefault(cells.get("frame", ""), {name: [] for name in names if name})
        for name, values in columns.items():
            text = cells.get(name, "").strip()
            try:
                values.append(float(text) if text else math.nan)
            except ValueError:
                if name in LOG_COLUMNS:
                    raise InputError(
                        f"{path}, line {number}: {name} is '{text[:40]}', not a number"
                    ) from None
                text_columns.add(name)
    return {
        frame: {name: values for name, values in columns.items() if name not in text_columns}
        for frame, columns in frames.items()
    }
