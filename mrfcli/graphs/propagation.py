"""The deterministic approximations: loopy belief propagation and mean field."""

import math
from functools import cached_property

import numpy as np

from mrfcli.errors import InputError, UsageError
from mrfcli.graphs.factors import Factors, ImpossibleError
from mrfcli.graphs.junction import JunctionTree, plan_for
from mrfcli.kernels import graph_bundles, graph_messages, graph_states, graph_structure
from mrfcli.model.arrays import Array
from mrfcli.solvers.driver import Step, Stepper
from mrfcli.solvers.settings import Inference

_SEARCHES = 30
_MOST_DESCENTS = 100
# Within these, single precision is enough for messages, and vectorising them pays.
_FEWEST_FACTORS, _MOST_PADDING, _WIDEST_TABLE, _FINEST_TOLERANCE = 200, 8, 1000, 1e-5


class Method(Stepper):
    """An iterative method on factors.

    Attributes:
        labels, best: (V,) int32, the present joint state and that of the lowest energy so far.
    """

    def __init__(self, factors: Factors, settings: Inference) -> None:
        self.factors, self.settings = factors, settings
        self.labels = np.zeros(len(factors.sizes), np.int32)
        self.best, self._energy = self.labels.copy(), math.inf
        self.order = np.arange(len(factors.sizes))
        if settings.schedule == "checkerboard":
            self.order = graph_structure.colours(factors).argsort(kind="stable")

    @cached_property
    def random(self) -> np.random.Generator:
        return np.random.default_rng(self.settings.seed)

    def next_order(self) -> Array:
        """(V,) the variables in the order of the next sweep. Sequential sweeps go there and back."""
        order = self.order
        if self.settings.schedule == "random":
            return self.random.permutation(order)
        if self.settings.schedule in ("auto", "sequential"):
            self.order = order[::-1].copy()
        return order

    def keep(self) -> None:
        self.best = self.labels.copy()

    def marginals(self) -> Array:
        """A probability for every state."""
        raise NotImplementedError

    def log_z(self) -> float | None:
        return None

    def most_probable(self) -> Array:
        """(V,) the best state seen, improved until no single change helps."""
        is_possible = self.factors.energy(self.best) < np.inf
        return descend(
            self.factors, self.best if is_possible else possible_state(self.factors, self.settings)
        )

    def report(self, previous: Array, residual: float | None = None) -> Step:
        """The step that led from the labels last reported, which are overwritten, to the present ones."""
        changed = int(np.count_nonzero(self.labels != previous))
        self._energy -= (
            graph_states.relabel(self.factors, previous, self.labels) if self._energy < np.inf else 0
        )
        if not math.isfinite(self._energy):
            self._energy = self.factors.energy(self.labels)
        return Step(self._energy if self._energy < np.inf else None, residual=residual, changed=changed)


class SumProduct(Method):
    maximise = False

    def __init__(self, factors: Factors, settings: Inference) -> None:
        super().__init__(factors, settings)
        levelled, self.level = factors.levelled()
        self.messages = graph_messages.Messages(levelled)
        self.state = np.zeros(self.messages.length)
        self.bundles, self.backwards = None, False
        if (members := _bundled(levelled, settings)) is not None:
            self.bundles = graph_bundles.Bundles(levelled, members, self.maximise)
        self.parallel = settings.schedule == "parallel"
        self.spare = self.state.copy() if self.parallel and not self.bundles else self.state

    def step(self) -> Step:
        previous, damping = self.labels.copy(), self.settings.damping
        if self.bundles:
            residual = self.bundles.sweep(self.labels, self.parallel, self.backwards, damping)
            self.backwards = not self.backwards
        else:
            self.state, self.spare = self.spare, self.state
            residual = self.messages.sweep(
                self.next_order(), self.spare, self.state, self.labels, self.maximise, damping
            )
        if residual < 0:
            raise ImpossibleError
        return self.report(previous, residual)

    def latest(self) -> Array:
        """The totals and messages after the last step."""
        if self.bundles:
            self.bundles.export(self.state)
        return self.state

    def marginals(self) -> Array:
        totals = self.latest()[: self.factors.state_starts[-1]].copy()
        graph_messages.normalise(totals, self.factors.state_starts)
        return totals

    def log_z(self) -> float | None:
        estimate = self.level + self.messages.bethe(self.latest())
        if estimate == -np.inf:
            raise ImpossibleError
        return estimate


class MaxProduct(SumProduct):
    maximise = True

    def decode(self, order: Array) -> Array | None:
        """(V,) each variable's best label given those before it, so that ties are broken in agreement."""
        state, labels = self.latest().copy(), self.labels.copy()
        stuck = self.messages.sweep(order, state, state, labels, True, commit=True) < 0
        return None if stuck else labels

    def most_probable(self) -> Array:
        decoded = self.decode(self.next_order())
        if decoded is not None:
            descents = (descend(self.factors, labels) for labels in (decoded, self.best))
            self.best = min(descents, key=self.factors.energy)
            if self.factors.energy(self.best) < np.inf:
                return self.best
        return super().most_probable()


class MeanField(Method):
    """The closest distribution in which the variables are independent. Its log Z is a lower bound."""

    def __init__(self, factors: Factors, settings: Inference) -> None:
        super().__init__(factors, settings)
        self.shares = np.zeros(factors.state_starts[-1])
        if len(factors.constraints):
            if settings.schedule == "parallel":
                raise UsageError("parallel mean field cannot keep to the zeros in this model; use sequential")
            # Any weight on a forbidden combination costs infinitely much, so start where there is none.
            self.shares[factors.state_starts[:-1] + possible_state(factors, settings)] = 1
        else:
            graph_messages.mean_field(factors.singles(), self.order, self.shares, self.shares, 0)
        if self.log_z() == -np.inf:
            raise ImpossibleError

    def step(self) -> Step:
        before = self.shares.copy() if self.settings.schedule == "parallel" else self.shares
        residual = graph_messages.mean_field(
            self.factors, self.next_order(), before, self.shares, self.settings.damping
        )
        previous, self.labels = self.labels, graph_messages.modes(self.shares, self.factors.state_starts)
        step = self.report(previous, residual)
        step.extra = {"free_energy": -self.log_z()}
        return step

    def marginals(self) -> Array:
        return self.shares

    def log_z(self) -> float:
        held = self.shares[self.shares > 0]
        return graph_messages.expected_log_weight(self.factors, self.shares) - float(
            (held * np.log(held)).sum()
        )


def _bundled(levelled: Factors, settings: Inference) -> Array | None:
    """(B, lanes) the factors in rows of one shape, filled up with -1, if the vectorised kernel suits them.

    Each lane runs along the file's order, so factors that share a variable seldom share a row.
    """
    if settings.schedule not in ("auto", "parallel") or settings.tolerance < _FINEST_TOLERANCE:
        return None
    arities, lanes, logs = levelled.arities, graph_bundles.LANES, levelled.logs
    if np.count_nonzero(arities > 1) < _FEWEST_FACTORS:
        return None
    if logs.min() < -_WIDEST_TABLE:
        steep = np.logical_or.reduceat((logs < -_WIDEST_TABLE) & (logs > -np.inf), levelled.table_starts[:-1])
        # A constraint passes on the whole steepness of a single variable's table.
        if (steep if len(levelled.constraints) else steep[arities > 1]).any():
            return None
    rows = []
    for arity in np.flatnonzero(np.bincount(arities)[2:]) + 2:
        chosen = np.flatnonzero(arities == arity)
        shapes = levelled.sizes[levelled.scopes[levelled.scope_starts[chosen] + np.arange(arity)[:, None]]]
        order = np.lexsort(shapes)
        for alike in np.split(chosen[order], np.flatnonzero(np.diff(shapes[:, order]).any(axis=0)) + 1):
            rows.append(np.append(alike, np.full(-len(alike) % lanes, -1)).reshape(lanes, -1).T)
    members = np.ascontiguousarray(np.concatenate(rows))
    entries = np.diff(levelled.table_starts)[members[:, 0]].sum() * lanes
    return members if entries <= _MOST_PADDING * len(logs) else None


def descend(factors: Factors, labels: Array) -> Array:
    """Iterated conditional modes, in place."""
    graph_states.sweep(factors, np.arange(len(labels)), labels[None], "best", repeats=_MOST_DESCENTS)
    return labels


def possible_state(factors: Factors, settings: Inference) -> Array:
    """(V,) some joint state of nonzero probability: by max-product or, where that fails, exactly."""
    search = MaxProduct(factors, Inference(seed=settings.seed))
    for attempt in range(_SEARCHES):
        search.step()
        labels = search.decode(search.order if attempt < 4 else search.random.permutation(search.order))
        if labels is not None and factors.energy(labels) < np.inf:
            return labels
    budget = settings.max_memory << 20
    plan = plan_for(factors, budget)
    if plan is None or plan.nbytes > budget:
        raise InputError(
            "found no joint state that the zeros in the tables allow; the evidence may be impossible"
        )
    return JunctionTree(factors, plan, maximise=True).states("best")[0]
