"""Picks a solver for a model and runs it, in tiles if the whole would not fit the memory budget."""

import time
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from msgspec import structs

from mrfcli.errors import UsageError
from mrfcli.model.arrays import Array, label_dtype
from mrfcli.model.field import Field
from mrfcli.solvers.base import Model, Solution, Solver
from mrfcli.solvers.driver import drive, observing
from mrfcli.solvers.packed import cost_unit
from mrfcli.solvers.settings import SOLVERS, Inference
from mrfcli.solvers.tiles import plan_tiles, solve_in_tiles


def solve(
    field: Model,
    settings: Inference,
    *,
    probabilities: bool = False,
    start: Array | None = None,
    levels: Array | None = None,
    resident_bytes: float = 0,
) -> Solution:
    """Solve a model.

    Args:
        probabilities: also return (*shape, K) marginals. After a method that has none, sum-product runs too.
        start: labels (*shape) or probabilities (*shape, K) for the solver to begin from.
        levels: (K,) the labels' values. A method that has marginals then returns the posterior mean too.
        resident_bytes: per pixel, what the caller holds outside the field; it counts against the budget.
    """
    started = time.perf_counter()
    method = best_method(field) if settings.method == "auto" else settings.method
    settings = structs.replace(settings, method=method)
    kind = solver_class(method)
    if objection := kind.objection(field, settings):
        raise UsageError(f"{method} cannot solve this model: {objection}")
    kind = kind.specialised(field, settings)
    if not kind.gives_marginals:
        levels = None
    wants_marginals = probabilities and kind.gives_marginals
    solve_whole = partial(_solve_whole, kind, settings, started, wants_marginals, levels)

    working, kept = kind.bytes_per_pixel(field, settings), 0
    if isinstance(field, Field) and (probabilities or levels is not None):
        working += 4 * field.label_count
        kept = 4 * field.label_count if probabilities else 4
    tiles = plan_tiles(field, working, kept, settings.max_memory, resident_bytes)

    def solve_from(hint: Array | None) -> Solution:
        return (
            solve_whole(field, hint) if len(tiles) == 1 else solve_in_tiles(field, hint, tiles, solve_whole)
        )

    solution = solve_from(start)
    if isinstance(field, Field) and method == "mean-field":
        uniform = _better_uniform(field, solution.energy)
        solution = solution if uniform is None else solve_from(uniform)
    if isinstance(field, Field) and not kind.gives_marginals:
        if (uniform := _better_uniform(field, solution.energy)) is not None:
            solution.labels, solution.energy = uniform, field.energy(uniform)
        if probabilities:
            marginal_settings = Inference(
                method="sum-product", tolerance=1e-3, max_memory=settings.max_memory
            )
            with observing(None):
                solution.probabilities = solve(field, marginal_settings, probabilities=True).probabilities
            solution.details["probabilities_from"] = "sum-product"
    solution.seconds = time.perf_counter() - started
    return solution


def solver_class(method: str) -> type[Solver[Any]]:
    module, name = SOLVERS[method]
    return getattr(import_module(f"mrfcli.solvers.{module}"), name)


def best_method(field: Model) -> str:
    if not isinstance(field, Field):
        return "primal-dual"
    if field.label_count == 2 or field.penalty.is_convex:
        from mrfcli.solvers.graphcut import kind_of_move

        if kind_of_move(field) in ("cut", "jump"):  # these are exact
            return "graphcut"
    return "trws"


def _solve_whole(
    kind: type[Solver[Any]],
    settings: Inference,
    started: float,
    probabilities: bool,
    levels: Array | None,
    field: Model,
    start: Array | None,
) -> Solution:
    solver = kind(field, settings, start)
    is_sampler = solver.limit_reason != Solver.limit_reason
    settled = 0 if is_sampler else int(settings.settled * field.grid.size)
    history = drive(solver, settings.iterations, settings.tolerance, started, settled)
    labels = solver.labels()
    solution = Solution(labels, field.energy(labels), settings.method, history, 0.0, details=solver.details())
    marginals = solver.probabilities() if probabilities or levels is not None else None
    if marginals is not None and levels is not None:
        solution.mean = np.einsum("...k,k", marginals, levels.astype(np.float32))
    solution.probabilities = marginals if probabilities else None
    return solution


def _better_uniform(field: Field, energy: float) -> Array | None:
    """One label everywhere, if that costs less: overwhelming smoothness freezes methods into domains."""
    if field.penalty.cap < 4 * cost_unit(field):
        return None
    label = field.unary.totals(field.grid.mask).argmin()
    uniform = np.full(field.grid.shape, label, label_dtype(field.label_count))
    if field.grid.mask is not None:
        uniform *= field.grid.mask
    return uniform if field.energy(uniform) < energy else None
