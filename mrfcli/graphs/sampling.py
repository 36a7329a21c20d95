"""Samplers on factors: Markov chains, and independent draws that are weighted or rejected."""

import math
from typing import Any, NamedTuple

import numpy as np

from mrfcli.errors import InputError, UsageError
from mrfcli.graphs.factors import Factors, ImpossibleError, starts_of
from mrfcli.graphs.propagation import Method, possible_state
from mrfcli.kernels import graph_states
from mrfcli.model.arrays import Array
from mrfcli.solvers.driver import Step
from mrfcli.solvers.settings import Inference
from mrfcli.threads import run_each

_LOG_ROWS = 1000
_BATCH = 1 << 20  # states of single variables that are proposed at a time
_MOST_PROPOSED = 1 << 30  # in all: about a minute's worth


class MarkovChains(Method):
    """Gibbs or Metropolis-Hastings sweeps. In a long run, one step of the driver makes many.

    Attributes:
        steps: how many steps the driver must take.
        draws: (count, V), evenly spaced after the burn-in; consecutive rows are from different chains.
    """

    limit_reason = "all sweeps done"

    def __init__(self, factors: Factors, settings: Inference, count: int = 0) -> None:
        super().__init__(factors, settings)
        if settings.schedule == "parallel":
            raise UsageError("a sampler cannot update neighbours at once; use the checkerboard schedule")
        sweeps, chains = settings.iterations, settings.chains
        self.burn_in = sweeps // 5 if settings.burn_in == "auto" else settings.burn_in
        kept, each = sweeps - self.burn_in, max(1, math.ceil(count / chains))
        if kept < each:
            raise UsageError(
                f"{sweeps} iterations with a burn-in of {self.burn_in} leave too few; {each} must remain"
            )
        self.spacing = kept // each if count else 1
        recorded = each * self.spacing if count else kept
        stride = math.ceil(sweeps / _LOG_ROWS / self.spacing) * self.spacing
        self.first_kept = sweeps - recorded
        self.ends = [*range(stride, self.first_kept, stride), *range(self.first_kept, sweeps, stride), sweeps]
        self.ends = [end for end in self.ends if end]
        self.steps, self.done = len(self.ends), 0
        self.ends.reverse()
        self.rule = "metropolis" if settings.method == "metropolis" else "draw"
        self.states = self._starts(chains)
        self.tallies = np.zeros((chains, factors.state_starts[-1]))
        self._draws = np.empty((chains, each if count else 0, len(factors.sizes)), np.int32)
        self.count = count

    @property
    def draws(self) -> Array:
        return self._draws.swapaxes(0, 1).reshape(-1, len(self.labels))[: self.count]

    def step(self) -> Step:
        first, self.done = self.done, self.ends.pop()
        order, keys = self.next_order(), random_keys(self.random, len(self.states))
        is_kept = first >= self.first_kept

        def advance(chain: int) -> int:
            rows, repeats = self.states[chain : chain + 1], self.done - first
            if is_kept and self.count:
                begin, end = ((sweep - self.first_kept) // self.spacing for sweep in (first, self.done))
                rows, repeats = self._draws[chain, begin:end], self.spacing
                rows[0] = self.states[chain]
            tally = self.tallies[chain] if is_kept else None
            moves = graph_states.sweep(self.factors, order, rows, self.rule, keys[chain], repeats, tally)
            self.states[chain] = rows[-1]
            return moves

        work = 10 * len(self.factors.scopes) * len(keys) * (self.done - first)
        moves = sum(run_each(advance, range(len(keys)), work))
        self.labels = min(self.states, key=self.factors.energy)
        return Step(self.factors.energy(self.labels), changed=moves, extra={"iteration": self.done})

    def marginals(self) -> Array:
        """The mean of each variable's conditional distributions, which varies less than a count of states."""
        return self.tallies.mean(axis=0) / (self.done - self.first_kept)

    def disagreement(self) -> float:
        """The most that two chains differ on any probability."""
        return float(np.ptp(self.tallies, axis=0).max()) / (self.done - self.first_kept)

    def _starts(self, chains: int) -> Array:
        """(chains, V): as far apart as the zeros in the tables let them be."""
        if len(self.factors.constraints):
            return np.tile(possible_state(self.factors, self.settings), (chains, 1))
        states = np.zeros((chains, len(self.labels)), np.int32)
        graph_states.sweep(self.factors.singles(), self.order, states, "draw", random_keys(self.random, 1)[0])
        if self.factors.energy(states[0]) == np.inf:
            raise ImpossibleError
        return states


class Draws(NamedTuple):
    """States (N, V), their weights (N,) if these differ, an estimate of log Z, and facts for the summary."""

    states: Array
    weights: Array | None
    log_z: float
    details: dict[str, Any]


class Proposal:
    """Draws from the factors that are easy to draw from, and weighs the draws by the rest.

    The easy ones are the tables of a belief network's unobserved variables or, without `ancestral_order`,
    the factors of a single variable. Weights are scaled so that none can exceed 1.
    """

    def __init__(
        self, factors: Factors, easy: Array | None, ancestral_order: Array | None, seed: int
    ) -> None:
        """`easy` (F,) says which factors of a belief network belong to unobserved variables."""
        self.random = np.random.default_rng(seed)
        if easy is None or ancestral_order is None:
            easy, self.order, self.factors = (
                factors.arities == 1,
                np.arange(len(factors.sizes)),
                factors.singles(),
            )
            self.log_scale = _log_z_of_singles(factors)
        else:
            self.order, self.factors = ancestral_order, factors.linking(factors.scope_starts[1:][easy] - 1)
            self.log_scale = 0.0
        self.weighing = np.flatnonzero(~easy)
        self.is_exact = (factors.peaks == factors.troughs)[self.weighing].all()
        self.peak = float(factors.peaks[self.weighing].sum())
        self.log_scale += self.peak
        if self.log_scale == -np.inf:
            raise ImpossibleError

    def weighted(self, count: int) -> Draws:
        states, logs = self._draw(count)
        if logs.max() == -np.inf:
            raise InputError(f"all {count:,} draws weigh 0: the evidence is impossible or rare; try gibbs")
        weights = np.exp(logs - logs.max())
        log_z = float(self.log_scale + logs.max() + np.log(weights.mean()))
        weights /= weights.sum()
        return Draws(states, weights, log_z, {"effective_count": float(1 / (weights**2).sum())})

    def accepted(self, count: int) -> Draws:
        most, batch = _MOST_PROPOSED // len(self.order), max(1, _BATCH // len(self.order))
        kept, found, proposed = [], 0, 0
        while found < count:
            # Give up as soon as even a generous view of the rate so far says that it would take too long.
            if (found + 3 + 3 * math.sqrt(found)) * max(most, 10 * count) < count * proposed:
                raise InputError(
                    f"rejection kept {found:,} of {proposed:,} draws: the evidence is impossible, or "
                    "so rare that it needs junction-tree or gibbs"
                )
            states, logs = self._draw(min(batch, max(count, proposed)))
            kept.append(states[self.random.random(len(logs)) < np.exp(logs)])
            found, proposed = found + len(kept[-1]), proposed + len(logs)
        rate = found / proposed
        return Draws(
            np.concatenate(kept)[:count], None, self.log_scale + math.log(rate), {"acceptance": rate}
        )

    def _draw(self, count: int) -> tuple[Array, Array]:
        states = np.zeros((count, len(self.order)), np.int32)
        graph_states.sweep(self.factors, self.order, states, "draw", random_keys(self.random, 1)[0])
        return states, graph_states.log_weights(self.factors, self.weighing, states) - self.peak


def random_keys(random: np.random.Generator, count: int) -> list[int]:
    return random.integers(1 << 64, size=count, dtype=np.uint64).tolist()


def _log_z_of_singles(factors: Factors) -> float:
    """Log Z of the product of those factors that have one variable."""
    singles = np.flatnonzero(factors.arities == 1)
    variables = factors.scopes[factors.scope_starts[singles]]
    lengths = factors.sizes[variables]
    states = np.arange(lengths.sum()) - starts_of(lengths)[:-1].repeat(lengths)
    logs = factors.logs[factors.table_starts[singles].repeat(lengths) + states]
    totals = np.bincount(
        factors.state_starts[variables].repeat(lengths) + states, logs, factors.state_starts[-1]
    )
    return float(np.logaddexp.reduceat(totals, factors.state_starts[:-1]).sum())
