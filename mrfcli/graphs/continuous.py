"""Samplers for a continuous density that is known up to a constant.

A density is given as its logarithm, a function from N points to (N,) values that is minus infinity outside
the support. Points are (N,) on a line and (N, D) otherwise.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mrfcli.errors import InputError, UsageError
from mrfcli.model.arrays import Array

LogDensity = Callable[[Array], Array]

_KNOTS = 1 << 14
_REFINEMENTS = 3
_FAR = 1e15  # stands for infinity
_BATCH = 1 << 17
_TUNING_SWEEPS = 50
_GOOD_ACCEPTANCE = 0.3


class Accepted(NamedTuple):
    """Independent draws, the share of proposals kept, and an estimate of the density's log integral."""

    draws: Array
    acceptance: float
    log_z: float


class Walk(NamedTuple):
    """The steps after burn-in, chain beside chain: each one's end, its proposal, and whether it moved."""

    draws: Array
    proposals: Array
    accepted: Array

    @property
    def acceptance(self) -> float:
        return float(self.accepted.mean())


def inverse_transform(
    log_density: LogDensity, count: int, low: float = -math.inf, high: float = math.inf, *, seed: int = 0
) -> Array:
    """(count,) draws on a line, by inverting a cumulative sum whose knots gather where the mass is.

    A peak far narrower than its distance from 0 can fall between the first knots; give bounds around it.
    """
    if not low < high:
        raise UsageError(f"low must be below high, not {low} and {high}")
    if math.isfinite(high - low):
        knots = np.linspace(low, high, _KNOTS)
    else:
        first, last = np.arcsinh(np.clip([low, high], -_FAR, _FAR))
        knots = np.sinh(np.linspace(first, last, _KNOTS)).clip(low, high)
    cumulative = _cumulative(log_density, knots)
    for _ in range(_REFINEMENTS):
        # Split the cells beside the heavy ones too, as a peak may straddle a knot.
        places = np.interp(np.linspace(0, 1, _KNOTS)[1:-1], cumulative, np.arange(len(knots)))
        places = np.concatenate([places - 1, places, places + 1])
        knots = np.union1d(knots, np.interp(places, np.arange(len(knots)), knots))
        cumulative = _cumulative(log_density, knots)
    below, above = np.interp([-_FAR / 10, _FAR / 10], knots, cumulative)
    if below * math.isinf(low) + (1 - above) * math.isinf(high) > 1e-3:
        raise InputError("the density does not die away towards infinity; give low and high")
    return np.interp(np.random.default_rng(seed).random(count), cumulative, knots)


def rejection(
    log_density: LogDensity,
    count: int,
    propose: Callable[[np.random.Generator, int], Array],
    log_bound: float,
    log_proposal: LogDensity | None = None,
    *,
    seed: int = 0,
    most_proposals: int = 10**8,
) -> Accepted:
    """Draws from under an envelope: density <= exp(log_bound) * proposal, which is checked at every point.

    Args:
        propose: from a generator and a number, that many points.
        log_proposal: their log density; by default 0, as for a uniform draw from the unit cube.
    """
    if count < 1:
        raise UsageError(f"count must be at least 1, not {count}")
    random = np.random.default_rng(seed)
    kept, found, proposed = [], 0, 0
    while found < count:
        if proposed >= most_proposals:
            raise InputError(f"only {found:,} of {proposed:,} proposals were kept; use metropolis_hastings")
        points = np.asarray(propose(random, min(_BATCH, max(count, proposed))))
        excess = _evaluated(log_density, points) - log_bound
        if log_proposal:
            excess -= _evaluated(log_proposal, points)
        if excess.max() > 1e-9:
            raise InputError(
                f"the density passes its envelope; log_bound must be at least {log_bound + excess.max():.6g}"
            )
        kept.append(points[random.random(len(points)) < np.exp(excess)])
        found, proposed = found + len(kept[-1]), proposed + len(points)
    return Accepted(np.concatenate(kept)[:count], found / proposed, log_bound + math.log(found / proposed))


def metropolis_hastings(
    log_density: LogDensity,
    count: int,
    start: ArrayLike,
    *,
    step: ArrayLike | None = None,
    propose: Callable[[np.random.Generator, Array], Array] | None = None,
    log_proposal: Callable[[Array, Array], Array] | None = None,
    chains: int = 1,
    burn_in: int = 1000,
    seed: int = 0,
) -> Walk:
    """`count` draws, shared between chains that all begin at the point `start` and move in step.

    Args:
        step: the standard deviation of a Gaussian walk, for all axes or for each. By default each is tuned
            during burn-in, and then held.
        propose: instead of that walk, from a generator and the present points, the proposed ones.
        log_proposal: log q(to | from) as a function of (to, from), if `propose` is not symmetric.
    """
    if count < 1 or chains < 1 or burn_in < 0:
        raise UsageError("count and chains must be at least 1, and burn_in at least 0")
    if (propose and step is not None) or (log_proposal and not propose):
        raise UsageError("give either step, or propose with its log_proposal")
    random = np.random.default_rng(seed)
    points = np.repeat(np.asarray(start, float)[None], chains, axis=0)
    logs = _evaluated(log_density, points)
    if logs.min() == -np.inf:
        raise InputError("the density is 0 at the start")
    scale = np.full(points.shape[1:], 1.0 if step is None else step, float)

    def advance(proposed: Array) -> Array:
        new_logs = _evaluated(log_density, proposed)
        gain = new_logs - logs
        if log_proposal:
            gain += log_proposal(points, proposed) - log_proposal(proposed, points)
        moved = gain > -random.standard_exponential(chains)
        points[moved], logs[moved] = proposed[moved], new_logs[moved]
        return moved

    if propose is None and step is None:
        # Moving along one axis at a time shows how long a step each can take.
        axes = scale.reshape(-1)
        for turn in range(burn_in):
            sweep, axis = divmod(turn, len(axes))
            proposed = points.copy()
            proposed.reshape(chains, -1)[:, axis] += axes[axis] * random.standard_normal(chains)
            axes[axis] *= math.exp(
                (advance(proposed).mean() - _GOOD_ACCEPTANCE) / max(1, sweep / _TUNING_SWEEPS)
            )
        scale /= math.sqrt(len(axes)) * 1.5
        burn_in = 0
    steps = math.ceil(count / chains)
    draws, proposals = np.empty((2, steps, *points.shape))
    accepted = np.empty((steps, chains), bool)
    for turn in range(-burn_in, steps):
        proposed = (
            propose(random, points.copy())
            if propose
            else points + scale * random.standard_normal(points.shape)
        )
        moved = advance(proposed)
        if turn >= 0:
            draws[turn], proposals[turn], accepted[turn] = points, proposed, moved
    return Walk(*(array.reshape(-1, *array.shape[2:])[:count] for array in (draws, proposals, accepted)))


def _evaluated(log_density: LogDensity, points: Array) -> Array:
    with np.errstate(divide="ignore", over="ignore"):
        logs = np.array(log_density(points), float)
    if logs.shape != points.shape[:1]:
        raise InputError(
            f"a log density must give one value for each of {len(points)} points, not shape {logs.shape}"
        )
    if not logs.max() < np.inf:
        place = (logs < np.inf).argmin()
        raise InputError(
            f"the log density is {logs[place]} at {points[place]}; outside the support it must be -inf"
        )
    return logs


def _cumulative(log_density: LogDensity, knots: Array) -> Array:
    """By the midpoint rule, which never asks for the density at a bound, where it may be infinite."""
    logs = _evaluated(log_density, knots[:-1] / 2 + knots[1:] / 2)
    if logs.max() == -np.inf:
        raise InputError("the density is 0 wherever it was tried; give bounds around its mass")
    sums = np.append(0, np.cumsum(np.exp(logs - logs.max()) * np.diff(knots)))
    return sums / sums[-1]
