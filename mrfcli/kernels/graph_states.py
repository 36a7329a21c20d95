"""Sets the variables of a factor graph one at a time, each from its linked factors given the others."""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import INFINITY
from cython.cimports.libc.string import memcpy

from mrfcli.kernels.inline.factors import Flat, flatten, index_t
from mrfcli.kernels.inline.logarithms import to_shares
from mrfcli.kernels.inline.randomness import random_bits


def sweep(
    factors: Any,
    order: cython.const[cython.Py_ssize_t][::1],
    states: cython.int[:, ::1],
    rule: str,
    key: cython.ulonglong = 0,
    repeats: index_t = 1,
    tally: cython.double[::1] | None = None,
) -> int:
    """Make each row of `states` (N, V) from the row before, by `repeats` sweeps. Returns how many moves.

    The rule is "best", "draw" or "metropolis". Every conditional distribution is added to `tally`.
    Under "best", a variable is tried again only once a neighbour has moved.
    """
    flat: Flat = flatten(factors)
    best: cython.bint = rule == "best"
    metropolis: cython.bint = rule == "metropolis"
    tallying: cython.bint = tally is not None
    work: cython.double[::1] = np.empty(factors.sizes.max(initial=1))
    scores = cython.address(work[0])
    stale: cython.uchar[::1] = np.ones(flat.variable_count, np.uint8)
    counter: cython.ulonglong = 0
    moves: index_t = 0
    row: index_t
    _repeat: index_t
    place: index_t
    s: index_t
    with cython.nogil:
        for row in range(states.shape[0]):
            state = cython.address(states[row, 0])
            if row:
                memcpy(
                    state, cython.address(states[row - 1, 0]), flat.variable_count * cython.sizeof(cython.int)
                )
            for _repeat in range(repeats):
                earlier_moves: index_t = moves
                for place in range(order.shape[0]):
                    variable: index_t = order[place]
                    if _repeat and not stale[variable]:
                        continue
                    size: index_t = flat.sizes[variable]
                    chosen: index_t = state[variable]
                    _conditional(cython.address(flat), variable, state, scores)
                    if best:
                        for s in range(size):
                            chosen = s if scores[s] > scores[chosen] else chosen
                        if chosen != state[variable]:
                            _mark_neighbours(cython.address(flat), variable, cython.address(stale[0]))
                        stale[variable] = False
                    else:
                        to_shares(scores, size, 1, 1)
                        counter += 2
                        if metropolis:
                            # Proposing the present state too keeps an even model from flipping in step.
                            s = cython.cast(index_t, _uniform(key, counter + 1) * size)
                            chosen = s if _uniform(key, counter) * scores[chosen] < scores[s] else chosen
                        else:
                            chosen = _pick(scores, size, _uniform(key, counter))
                        if tallying:
                            for s in range(size):
                                tally[flat.state_starts[variable] + s] += scores[s]
                    moves += chosen != state[variable]
                    state[variable] = chosen
                if best and moves == earlier_moves:
                    break
    return moves


def relabel(factors: Any, state: cython.int[::1], labels: cython.const[cython.int][::1]) -> float:
    """Change `state` into `labels`. Returns the gain in log weight, from the factors that this touches."""
    flat: Flat = flatten(factors)
    gain: cython.double = 0
    variable: index_t
    i: index_t
    for variable in range(labels.shape[0]):
        move: index_t = labels[variable] - state[variable]
        if move:
            for i in range(flat.link_starts[variable], flat.link_starts[variable + 1]):
                entry: index_t = _entry(
                    cython.address(flat), flat.owners[flat.links[i]], cython.address(state[0])
                )
                gain += flat.logs[entry + move * flat.strides[flat.links[i]]] - flat.logs[entry]
            state[variable] = labels[variable]
    return gain


def log_weights(
    factors: Any, chosen: cython.const[cython.Py_ssize_t][::1], states: cython.const[cython.int][:, ::1]
) -> Any:
    """(N,) the log of the product of the chosen factors at each row of `states` (N, V)."""
    flat: Flat = flatten(factors)
    result = np.zeros(states.shape[0])
    sums: cython.double[::1] = result
    row: index_t
    i: index_t
    with cython.nogil:
        for row in range(states.shape[0]):
            for i in range(chosen.shape[0]):
                sums[row] += flat.logs[
                    _entry(cython.address(flat), chosen[i], cython.address(states[row, 0]))
                ]
                if sums[row] == -INFINITY:
                    break
    return result


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _entry(flat: cython.pointer[Flat], factor: index_t, state: cython.p_const_int) -> index_t:
    entry: index_t = flat.table_starts[factor]
    edge: index_t
    for edge in range(flat.scope_starts[factor], flat.scope_starts[factor + 1]):
        entry += flat.strides[edge] * state[flat.scopes[edge]]
    return entry


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _conditional(
    flat: cython.pointer[Flat], variable: index_t, state: cython.p_const_int, scores: cython.p_double
) -> cython.void:
    i: index_t
    s: index_t
    for s in range(flat.sizes[variable]):
        scores[s] = 0
    for i in range(flat.link_starts[variable], flat.link_starts[variable + 1]):
        stride: index_t = flat.strides[flat.links[i]]
        first: index_t = _entry(flat, flat.owners[flat.links[i]], state) - stride * state[variable]
        for s in range(flat.sizes[variable]):
            scores[s] += flat.logs[first + s * stride]


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _mark_neighbours(flat: cython.pointer[Flat], variable: index_t, marks: cython.p_uchar) -> cython.void:
    i: index_t
    edge: index_t
    for i in range(flat.link_starts[variable], flat.link_starts[variable + 1]):
        factor: index_t = flat.owners[flat.links[i]]
        for edge in range(flat.scope_starts[factor], flat.scope_starts[factor + 1]):
            marks[flat.scopes[edge]] = True


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _pick(shares: cython.p_double, size: index_t, uniform: cython.double) -> index_t:
    """Invert the cumulative sum. Rounding can never land on a state of probability zero."""
    chosen: index_t = 0
    s: index_t
    for s in range(size):
        chosen = s if shares[s] > 0 and uniform >= 0 else chosen
        uniform -= shares[s]
    return chosen


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _uniform(key: cython.ulonglong, counter: cython.ulonglong) -> cython.double:
    """On [0, 1) with 52 bits, as a table may hold probabilities far below single precision."""
    key += (counter >> 31) * cython.cast(cython.ulonglong, 0x1E3779B97F4A7C15)
    low: cython.uint = cython.cast(cython.uint, 2 * counter)
    return (random_bits(key, low) + (random_bits(key, low + 1) >> 12) / 1048576.0) / 4294967296.0
