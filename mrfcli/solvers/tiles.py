"""Solves a model that is too large for the memory budget in overlapping tiles.

The tiles depend only on the model and the budget, never on the machine, and so does the result.
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mrfcli.errors import InputError
from mrfcli.machine import memory_limit
from mrfcli.model.arrays import Array, Window, cropped
from mrfcli.model.field import Field
from mrfcli.solvers.base import Model, Solution
from mrfcli.solvers.driver import History

MEBIBYTE = 1 << 20
_SOLVER_FRACTION = 2 / 3  # of the budget; the rest is for the interpreter and the task's own images
_ADVICE_FACTOR = 1.2  # a budget at the minimum would allow only very small tiles
_MARGINS = {2: 32, 3: 8}  # pixels of context around a tile, by the number of dimensions


class Tile(NamedTuple):
    """What is solved, what is kept of it, and where that lies within what is solved."""

    outer: Window
    core: Window
    core_in_outer: Window


def compute_minimum_budget(solver_bytes: float, resident_bytes: float) -> float:
    """Return the budget needed for a field and its solver, beside the `resident_bytes` of the task."""
    return max(solver_bytes / _SOLVER_FRACTION, solver_bytes + resident_bytes)


def check_memory_budget(minimum_bytes: float, max_memory: int) -> None:
    """Raise `InputError` if `minimum_bytes` exceeds the machine's memory or `max_memory` MiB."""
    problem = f"this job needs about {math.ceil(minimum_bytes / MEBIBYTE):,} MiB even in tiles"
    if minimum_bytes > memory_limit():
        raise InputError(
            f"{problem}, and there are {memory_limit() / 2**30:,.1f} GiB; "
            "if the file is not damaged, split it or use a larger machine"
        )
    if minimum_bytes > max_memory * MEBIBYTE:
        advised_budget = math.ceil(min(_ADVICE_FACTOR * minimum_bytes, memory_limit()) / MEBIBYTE)
        raise InputError(
            f"{problem}, over the budget of {max_memory:,} MiB; give --max-memory {advised_budget} or more"
        )


def plan_tiles(field: Model, working: float, kept: float, max_memory: int, resident: float = 0) -> list[Tile]:
    """Return the fewest tiles that fit in `max_memory` MiB; a single one if the whole model does.

    Args:
        working: the solver's bytes for each pixel of a tile.
        kept: the bytes per pixel of its results other than the labels.
        resident: the bytes per pixel that the task holds outside the field.
    """
    grid, budget_bytes = field.grid, max_memory * MEBIBYTE
    full_size_bytes = grid.size * (kept + 4) + (0 if grid.modulation is None else grid.modulation.nbytes)
    if isinstance(field, Field) and field.unary.index is None:
        full_size_bytes += field.unary.table.nbytes
    margin, counts = _MARGINS[len(grid.shape)], [1] * len(grid.shape)

    def compute_required_bytes() -> float:
        sides = (min(size, -(-size // count) + 2 * margin) for size, count in zip(grid.shape, counts))
        return compute_minimum_budget(full_size_bytes + math.prod(sides) * working, grid.size * resident)

    if compute_required_bytes() > budget_bytes:
        working += full_size_bytes / grid.size  # a tile is a copy
    while compute_required_bytes() > budget_bytes:
        axis = max(range(len(counts)), key=lambda axis: grid.shape[axis] / counts[axis])
        if grid.shape[axis] / counts[axis] <= margin:
            check_memory_budget(compute_required_bytes(), max_memory)
        counts[axis] += 1
    if (required_bytes := compute_required_bytes()) > memory_limit():
        check_memory_budget(compute_minimum_budget(full_size_bytes, grid.size * resident), max_memory)
        raise InputError(
            f"this job needs about {required_bytes / MEBIBYTE:,.0f} MiB, and there are "
            f"{memory_limit() // MEBIBYTE:,} MiB; set --max-memory below that to solve it in tiles"
        )
    spans = [_spans(size, count, margin) for size, count in zip(grid.shape, counts)]
    return [Tile(*zip(*parts)) for parts in itertools.product(*spans)]


def _spans(size: int, count: int, margin: int) -> list[tuple[slice, slice, slice]]:
    spans = []
    for first, last in itertools.pairwise(size * part // count for part in range(count + 1)):
        low, high = max(0, first - margin), min(size, last + margin)
        spans.append((slice(low, high), slice(first, last), slice(first - low, last - low)))
    return spans


def solve_in_tiles(
    field: Model,
    start: Array | None,
    tiles: list[Tile],
    solve_whole: Callable[[Model, Array | None], Solution],
) -> Solution:
    """The log lists each tile's iterations with that tile's energy. There is no bound for the whole."""
    wholes: dict[str, Array] = {}
    log, stops = [], set()
    for number, tile in enumerate(tiles, 1):
        part = solve_whole(field.crop(tile.outer), cropped(start, tile.outer))
        for name in ("labels", "probabilities", "mean"):
            if (array := getattr(part, name)) is not None:
                if name not in wholes:
                    wholes[name] = np.empty(field.grid.shape + array.shape[len(tile.core) :], array.dtype)
                wholes[name][tile.core] = array[tile.core_in_outer]
        log += [row | {"tile": number} for row in part.history.log]
        stops.add(part.history.stop)
    labels = wholes["labels"]
    history = History(log, f"in tiles: {', '.join(sorted(stops))}")
    extras = wholes.get("probabilities"), wholes.get("mean"), {"tiles": len(tiles)}
    return Solution(labels, field.energy(labels), part.method, history, 0.0, *extras)
