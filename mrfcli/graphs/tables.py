"""Turns a table as a person or a file gives it into an array, or says what is wrong with it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mrfcli.errors import InputError
from mrfcli.graphs.model import Names
from mrfcli.model.arrays import Array

# Three thirds typed as 0.33 pass; a wrong digit in the first place does not.
ROUNDING = 0.0101


def split_names(text: object) -> list[str]:
    """`a, b`, `(a, b)` or a sequence, as a list of names."""
    if isinstance(text, tuple | list):
        return list(map(str, text))
    words = str(text).strip()
    words = words[1:-1] if words[:1] + words[-1:] in ("()", "[]") else words
    return [word.strip() for word in words.split(",")] if words else []


def table_array(table: Any, axes: Sequence[Names]) -> Array:
    """An array with these axes, from nested lists, one flat list, or a mapping from leading states.

    In a mapping, the key `default` stands for the rows that are not listed.
    """
    shape = tuple(map(len, axes))
    if isinstance(table, Mapping):
        return _from_rows(table, axes)
    values = numbers(table)
    if (values.shape or (1,)) not in (shape, (math.prod(shape),), (math.prod(shape[:-1]), *shape[-1:])):
        expected, given = (" x ".join(map(str, sizes or (1,))) for sizes in (shape, values.shape))
        raise InputError(f"expected {expected} numbers, not {given}")
    return values.reshape(shape)


def numbers(values: Any) -> Array:
    """Numbers or their text, which may be a fraction or a percentage, in lists of equal lengths."""
    if isinstance(values, str):
        values = values.replace(",", " ").split()
        values = values[0] if len(values) == 1 else values
    try:
        return np.array(values, float)
    except ValueError, TypeError:
        if not isinstance(values, list | tuple):
            return np.array(_number(str(values)))
    rows = [numbers(row) for row in values]
    if len({row.shape for row in rows}) > 1:
        raise InputError(f"its rows differ in length: {', '.join(str(row.size) for row in rows[:20])}")
    return np.array(rows)


def check_weights(values: Array) -> None:
    if not (values.min() >= 0 and values.max() < np.inf):
        wrong = values[~((values >= 0) & (values < np.inf))].flat[0]
        raise InputError(f"entries must be finite and not negative, but one is {wrong:g}")


def distributions(values: Array, parents: Sequence[Names] = ()) -> Array:
    """Probabilities along the last axis, with the rounding of whoever wrote them taken out."""
    check_weights(values)
    sums = values.sum(axis=-1, keepdims=True)
    errors = abs(sums - 1)
    if errors.max() > ROUNDING:
        row = np.unravel_index(errors.argmax(), sums.shape)
        states = [axis.names[int(state)] for axis, state in zip(parents, row)] or list(map(str, row[:-1]))
        which = f"the row ({', '.join(states)}) adds" if states else "the probabilities add"
        raise InputError(f"{which} up to {sums[row]:g}, not 1")
    return values / sums


def _number(text: str) -> float:
    above, slash, below = text.partition("/")
    try:
        if slash:
            return float(above) / float(below)
        return float(text[:-1]) / 100 if text.endswith("%") else float(text.lower().replace(".inf", "inf"))
    except ValueError, ZeroDivisionError:
        raise InputError(f"'{text[:40]}' is not a number") from None


def _from_rows(rows: Mapping[Any, Any], axes: Sequence[Names]) -> Array:
    has_default = bool(axes) and "default" in rows and "default" not in axes[0]
    values = np.zeros(tuple(map(len, axes)))
    listed = np.zeros(values.shape, bool)
    for key, row in rows.items():
        if has_default and key == "default":
            continue
        states = [key] if axes and key in axes[0] else split_names(key)
        if not 0 < len(states) <= len(axes):
            raise InputError(f"the row ({', '.join(states)}) names {len(states)} states, not {len(axes) - 1}")
        place = tuple(map(Names.find, axes, states))
        if listed[place].any():
            raise InputError(f"the row ({', '.join(states)}) is given twice")
        if has_default and isinstance(row, Mapping) and len(axes) - len(place) > 1:
            row = row if "default" in axes[len(place)] else {"default": rows["default"], **row}
        try:
            values[place], listed[place] = table_array(row, axes[len(place) :]), True
        except InputError as error:
            raise InputError(f"in the row ({', '.join(states)}), {error}") from None
    if listed.all():
        return values
    if not has_default:
        first = np.unravel_index(listed.argmin(), listed.shape)[: max(1, len(axes) - 1)]
        raise InputError(
            f"the row ({', '.join(a.names[int(s)] for a, s in zip(axes, first))}) is missing or short"
        )
    default = rows["default"]
    is_single = not isinstance(default, Mapping) and not numbers(default).ndim
    return np.where(listed, values, table_array(default, [] if is_single else axes[-1:]))
