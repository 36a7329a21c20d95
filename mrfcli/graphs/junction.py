"""Exact inference. On a chain or a tree, the two passes are plain sum-product or max-product."""

from typing import NamedTuple

import numpy as np

from mrfcli.graphs.factors import Factors, ImpossibleError
from mrfcli.kernels import graph_cliques, graph_states, graph_structure
from mrfcli.model.arrays import Array

# An order this many times over the budget is still followed, since another may then fit.
_NEAR_MISS = 256
# Finding an order takes about as long as this many table entries for each edge of the graph.
_ENTRIES_PER_EDGE = 400
_MOST_ORDERS = 40
# If this many variables of a large graph are hopeless by themselves, so is the whole.
_CORNER = 4000


class Plan(NamedTuple):
    """An elimination order, with the neighbours that each variable has when its turn comes."""

    order: Array
    separator_starts: Array
    separators: Array
    stored: float
    largest: float

    @property
    def nbytes(self) -> float:
        return 8 * (self.stored + self.largest)


def plan_for(factors: Factors, budget: float) -> Plan | None:
    """The smallest plan found in less time than it takes; None if all are far over `budget` bytes."""
    has_no_loop, peeled = graph_structure.peel(factors)
    if has_no_loop:
        return Plan(*peeled)
    if len(factors.sizes) > 2 * _CORNER:
        corner = factors.given(dict.fromkeys(Plan(*peeled).order[:-_CORNER].tolist(), 0))
        if _search(corner, budget, 2) is None:
            return None
    return _search(factors, budget, _MOST_ORDERS)


def is_forest(factors: Factors) -> bool:
    return graph_structure.peel(factors)[0]


def _search(factors: Factors, budget: float, attempts: int) -> Plan | None:
    """Tries least fill, the file's order, which suits a grid, and then least fill with ties shuffled."""
    preference, limit = np.arange(len(factors.sizes)), budget / 8 * _NEAR_MISS
    effort = _ENTRIES_PER_EDGE * (len(factors.scopes) + len(preference))
    best = None
    for attempt in range(attempts):
        if attempt > 1:
            preference = np.random.default_rng(attempt).permutation(len(preference))
        if found := graph_structure.eliminate(factors, preference, attempt != 1, limit):
            best = Plan(*found)
            limit = best.nbytes / 8 - 1
        spent = (attempt + 1) * effort
        if (attempt and (best is None or spent > budget / 8)) or (best and best.stored < spent):
            break
    return best


class JunctionTree:
    """A clique for each variable: itself and its separator. Building the tree sends messages to its roots.

    The messages are kept as further factors after the model's own, in elimination order, and every factor
    is linked only to the first of its variables to go. No clique's table is stored, so memory is that of
    the separators, and the factors linked to a variable give its distribution given those that go later.

    Attributes:
        log_total: log Z or, when maximising, the log of the largest product.
    """

    def __init__(self, factors: Factors, plan: Plan, maximise: bool) -> None:
        self.plan = plan
        logs = np.empty(len(factors.logs) + int(plan.stored))
        logs[: len(factors.logs)] = factors.logs
        places = plan.order.argsort()
        widths = plan.separator_starts[1:] - plan.separator_starts[:-1]
        # Giving all separators their axes in one order keeps the passes over them close to sequential.
        separators = plan.separators[
            np.lexsort((places[plan.separators], np.arange(len(widths)).repeat(widths)))
        ]
        arities = np.concatenate([factors.arities, widths])
        tables = Factors.of(factors.sizes, arities, np.concatenate([factors.scopes, separators]), logs)
        by_place = np.lexsort((places[tables.scopes], tables.owners))
        self.tables = tables.linking(by_place[tables.scope_starts[:-1][arities > 0]])
        self.cliques = graph_cliques.Cliques(self.tables, plan.order, int(plan.largest))
        constant = factors.logs[factors.table_starts[:-1][arities[: len(factors)] == 0]].sum()
        self.log_total = float(constant + self.cliques.collect(maximise))
        if self.log_total == -np.inf:
            raise ImpossibleError

    def marginals(self) -> Array:
        """A probability for every state. This uses up the messages, so it must come last."""
        result = np.empty(self.tables.state_starts[-1])
        self.cliques.distribute(result)
        return result

    def states(self, rule: str, count: int = 1, key: int = 0) -> Array:
        """(count, V): the "best" joint state of a tree that maximised, or a "draw" from one that summed."""
        states = np.zeros((count, len(self.plan.order)), np.int32)
        graph_states.sweep(self.tables, self.plan.order[::-1].copy(), states, rule, key)
        return states
