"""Builds models: from named tables, from arrays over a neighbourhood graph, and from an image's field."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from mrfcli.errors import InputError
from mrfcli.graphs.factors import Factors, logarithm
from mrfcli.graphs.model import MAX_ARITY, MAX_ENTRIES, IndexNames, Model, Names, check_sizes
from mrfcli.graphs.tables import check_weights, distributions, split_names, table_array
from mrfcli.model.arrays import Array
from mrfcli.model.unary import FORBIDDEN

if TYPE_CHECKING:
    from mrfcli.model.field import Field

Variables = Mapping[Any, int | Sequence[Any]]
Tables = Mapping[Any, Any] | Iterable[tuple[Any, Any]]

_MOST_COST = 1e15  # beyond it, double precision rounds away whole nats


def belief_network(variables: Variables, probabilities: Tables) -> Model:
    """A directed model.

    Args:
        variables: each name with its states, or with how many it has.
        probabilities: a table for each variable, under `"child | parent, parent"`, perhaps in `P( )`, or
            `(child, parent, parent)`. Its axes are the parents and then the child.
    """
    builder = _Builder(variables)
    for key, table in _pairs(probabilities):
        if isinstance(key, tuple):
            child, *parents = key
        else:
            text = str(key).strip()
            if text[:2] in ("P(", "p(") and text.endswith(")") and text not in builder.variables:
                text = text[2:-1]
            child, _, given = (part.strip() for part in text.partition("|"))
            parents = split_names(given)
        builder.add([*parents, child], table, "probabilities")
    return builder.model(directed=True)


def markov_network(variables: Variables, factors: Tables = (), costs: Tables = ()) -> Model:
    """An undirected model, or factor graph.

    Args:
        variables: each name with its states, or with how many it has.
        factors: tables of weights, each under `"a, b"` or `(a, b)`, the variables along its axes.
        costs: the same, holding minus the log of the weights.
    """
    builder = _Builder(variables)
    for kind, tables in (("factor", factors), ("costs", costs)):
        for key, table in _pairs(tables):
            builder.add(split_names(key), table, kind)
    return builder.model(directed=False)


def pairwise_network(
    costs: ArrayLike, edges: ArrayLike, penalty: ArrayLike, weights: ArrayLike = 1.0
) -> Model:
    """E(x) = sum of costs[i, x_i] + sum over edges of weight * penalty[x_i, x_j], with numbered variables.

    Args:
        costs: (N, K) in nats; infinity rules a state out.
        edges: (E, 2) pairs of variables, each pair once.
        penalty: (K, K), or (E, K, K) for a table on each edge.
        weights: one number, or (E,).
    """
    costs, penalty, weights = (np.asarray(array, float) for array in (costs, penalty, weights))
    if costs.ndim != 2:
        raise InputError(f"costs must have shape (variables, states), not {costs.shape}")
    count, size = costs.shape
    edges, sizes = checked_edges(edges, count), np.full(count, size)
    check_sizes(sizes)
    shape = (len(edges), size, size)
    if penalty.shape not in (shape, shape[1:]) or weights.shape not in ((), shape[:1]):
        raise InputError(
            f"expected a penalty of shape {shape[1:]} or {shape} and 1 or {len(edges)} weights, "
            f"not {penalty.shape} and {weights.size}"
        )
    _check_entries(costs.size + math.prod(shape))
    logs = np.zeros(costs.size + math.prod(shape))
    logs[: costs.size] = -costs.ravel()
    weights = weights.reshape(-1, 1, 1)
    np.multiply(-weights, penalty, out=logs[costs.size :].reshape(shape), where=weights != 0)
    _check_logs(logs)
    arities = np.repeat([1, 2], [count, len(edges)])
    return Model(Factors.of(sizes, arities, np.append(np.arange(count), edges), logs))


def field_network(field: Field) -> Model:
    """An image's model. Its variables are the pixels inside the mask, in raster order."""
    grid = field.grid
    _check_entries(grid.size * field.label_count * (1 + len(grid.offsets) * field.label_count))
    inside = np.ones(grid.shape, bool) if grid.mask is None else grid.mask
    variables = inside.cumsum().reshape(grid.shape) - 1
    edges, weights = [np.empty((0, 2), np.intp)], [np.empty(0)]
    for direction in range(len(grid.offsets)):
        here, there = grid.ends(direction)
        strengths = grid.weights(direction)[here]
        edges.append(np.stack([variables[here], variables[there]], -1)[strengths != 0])
        weights.append(strengths[strengths != 0])
    costs = field.unary.dense(grid.shape)[inside]
    costs = np.where(costs > FORBIDDEN / 2, np.inf, costs)
    return pairwise_network(costs, np.concatenate(edges), field.penalty.table, np.concatenate(weights))


def checked_edges(edges: ArrayLike, count: int) -> Array:
    """(E, 2) pairs of different indices below `count`."""
    pairs = np.asarray(edges)
    if not pairs.size:
        return np.empty((0, 2), np.intp)
    if pairs.dtype.kind not in "iu" or pairs.shape[1:] != (2,):
        raise InputError(f"edges must be whole numbers of shape (E, 2), not {pairs.dtype} {pairs.shape}")
    wrong = (pairs < 0).any(axis=1) | (pairs >= count).any(axis=1) | (pairs[:, 0] == pairs[:, 1])
    if wrong.any():
        pair = pairs[wrong.argmax()].tolist()
        raise InputError(f"an edge must join two different indices from 0 to {count - 1}, not {pair}")
    return pairs.astype(np.intp)


class _Builder:
    def __init__(self, variables: Variables) -> None:
        check_sizes(np.array([s if isinstance(s, int | np.integer) else len(s) for s in variables.values()]))
        self.variables = Names(variables, "a variable")
        self.states = [
            Names.of_states(name, IndexNames(states) if isinstance(states, int | np.integer) else states)
            for name, states in variables.items()
        ]
        self.scopes: list[list[int]] = []
        self.logs: list[Array] = []
        self.entries = 0

    def add(self, names: list[Any], table: Any, kind: str) -> None:
        try:
            scope = [self.variables.find(name) for name in names]
            if len(set(scope)) < len(scope):
                raise InputError(
                    "a variable is named twice" + (", which is a cycle" * (kind == "probabilities"))
                )
            if len(scope) > MAX_ARITY:
                raise InputError(f"a table can have at most {MAX_ARITY} variables")
            axes = [self.states[variable] for variable in scope]
            self.entries += math.prod(map(len, axes))
            _check_entries(self.entries)
            self.logs.append(_logs(table_array(table, axes), axes, kind))
            self.scopes.append(scope)
        except InputError as error:
            title = (
                f"probabilities of {names[-1]}"
                if kind == "probabilities"
                else f"{kind} over {', '.join(names)}"
            )
            raise InputError(f"the {title}: {error}") from None

    def model(self, directed: bool) -> Model:
        factors = Factors.listed(list(map(len, self.states)), self.scopes, self.logs)
        return Model(factors, self.variables.names, [states.names for states in self.states], directed)


def _logs(values: Array, axes: list[Names], kind: str) -> Array:
    if kind == "costs":
        _check_logs(-values)
        return -values
    if kind == "probabilities":
        return logarithm(distributions(values, axes[:-1]))
    check_weights(values)
    return logarithm(values)


def _pairs(tables: Tables) -> Iterable[tuple[Any, Any]]:
    return tables.items() if isinstance(tables, Mapping) else tables


def _check_logs(logs: Array) -> None:
    if not (logs < np.inf).all():
        raise InputError("a cost cannot be NaN or minus infinity")
    if abs(logs).max(where=logs > -np.inf, initial=0) > _MOST_COST:
        raise InputError(f"a cost cannot be beyond {_MOST_COST:g} in size; inf forbids a state")


def _check_entries(count: int) -> None:
    if count > MAX_ENTRIES:
        raise InputError(f"the tables would hold {count:,} numbers, and the limit is {MAX_ENTRIES:,}")
