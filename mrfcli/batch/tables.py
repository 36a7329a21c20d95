"""Logs and other tables as CSV."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from io import StringIO
from pathlib import Path
from typing import Any

from mrfcli.io import write_text
from mrfcli.solvers.driver import LOG_COLUMNS

Row = Mapping[str, Any]

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_table(path: Path, rows: Sequence[Row], columns: Iterable[str] = ()) -> None:
    """Write these columns, then any others that the rows have. None and absent cells are empty."""
    names = list(dict.fromkeys([*columns, *(name for row in rows for name in row)]))
    writer = csv.writer(text := StringIO(), lineterminator="\n")
    writer.writerow(map(safe_cell, names))
    writer.writerows([safe_cell(row.get(name)) for name in names] for row in rows)
    write_text(path, text.getvalue())


def write_log(path: Path, rows: Sequence[Row]) -> None:
    write_table(path, rows, LOG_COLUMNS)


def safe_cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets the quote that marks it as text."""
    is_formula = isinstance(value, str) and value.startswith(_FORMULA_STARTS)
    return f"'{value}" if is_formula and not re.fullmatch(r"[+-][0-9]+(\.[0-9]+)?", value) else value
