"""Belief propagation and mean field on a factor graph, a variable at a time."""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import INFINITY, fabs, log

from mrfcli.kernels.inline.factors import Flat, doubles, flatten, index_t, indices
from mrfcli.kernels.inline.logarithms import highest, log_product, log_sum, relative, to_shares


@cython.final
@cython.cclass
class Messages:
    """Log messages from factors to variables, and their totals at each variable.

    Both are passed as one `state` array, the totals first. The largest entry of each table must be 0.
    """

    flat: Flat
    arrays: object
    length = cython.declare(cython.Py_ssize_t, visibility="readonly")
    floor: cython.double
    starts: cython.p_Py_ssize_t
    linear: cython.p_double
    table: cython.p_double
    cavity: cython.p_double
    fresh: cython.p_double

    def __init__(self, factors: Any) -> None:
        self.flat = flatten(factors)
        starts = np.cumsum(np.append(factors.sizes.sum(), factors.sizes[factors.scopes]))
        # Round a loop of hard constraints a message can double for ever, and must not overflow to an exact
        # zero. Without a loop, none can fall below the sum of all the tables.
        self.floor = min(-1e7, factors.logs.sum(where=factors.logs > -np.inf))
        most = factors.sizes.max(initial=1)
        table = np.empty(max(np.diff(factors.table_starts).max(initial=1), 2 * most))
        linear, cavity, fresh = np.exp(factors.logs), np.empty(most), np.empty(most)
        self.arrays, self.length = (factors, starts, linear, table, cavity, fresh), starts[len(starts) - 1]
        self.starts, self.linear, self.table = indices(starts), doubles(linear), doubles(table)
        self.cavity, self.fresh = doubles(cavity), doubles(fresh)

    def sweep(
        self,
        order: cython.const[cython.Py_ssize_t][::1],
        before: cython.double[::1],
        after: cython.double[::1],
        labels: cython.int[::1],
        maximise: cython.bint,
        damping: cython.double = 0,
        commit: cython.bint = False,
    ) -> float:
        """Renew the messages into each variable. Passing one array twice makes the sweep sequential.

        With `commit`, each variable is held at its best label for those that follow.
        Returns the largest change of a message, or -1 if some variable has no possible state.
        """
        old, new = cython.address(before[0]), cython.address(after[0])
        residual: cython.double = 0
        place: index_t
        i: index_t
        s: index_t
        with cython.nogil:
            for place in range(order.shape[0]):
                variable: index_t = order[place]
                size: index_t = self.flat.sizes[variable]
                total = new + self.flat.state_starts[variable]
                for s in range(size):
                    total[s] = 0
                for i in range(self.flat.link_starts[variable], self.flat.link_starts[variable + 1]):
                    edge: index_t = self.flat.links[i]
                    self.send(edge, size, old, maximise)
                    top: cython.double = highest(self.fresh, size)
                    for s in range(size):
                        value: cython.double = self.fresh[s]
                        previous: cython.double = old[self.starts[edge] + s]
                        if value > -INFINITY:
                            value = max(value - top, self.floor)
                            residual = max(residual, fabs(value - previous))
                            if damping:
                                value += damping * (previous - value)
                        elif previous > -INFINITY:
                            residual = max(residual, 1.0)
                        new[self.starts[edge] + s] = value
                        total[s] += value
                best: index_t = 0
                for s in range(1, size):
                    best = s if total[s] > total[best] else best
                labels[variable] = best
                if total[best] == -INFINITY:
                    residual = -1
                    break
                if commit:
                    for s in range(size):
                        total[s] = total[s] if s == best else -INFINITY
        return residual

    def bethe(self, state: cython.double[::1]) -> float:
        """The Bethe estimate of log Z."""
        result: cython.double = 0
        i: index_t
        for i in range(self.flat.factor_count):
            result += log_sum(self.table, self.weigh(i, -1, cython.address(state[0])), 1)
        for i in range(self.flat.variable_count):
            own: cython.double = log_sum(
                cython.address(state[self.flat.state_starts[i]]), self.flat.sizes[i], 1
            )
            result += (1 - (self.flat.link_starts[i + 1] - self.flat.link_starts[i])) * own
        return result

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def send(
        self, edge: index_t, size: index_t, state: cython.p_double, maximise: cython.bint
    ) -> cython.void:
        """Leave the message along an edge in `fresh`."""
        factor: index_t = self.flat.owners[edge]
        first: index_t = self.flat.scope_starts[factor]
        arity: index_t = self.flat.scope_starts[factor + 1] - first
        stride: index_t = self.flat.strides[edge]
        logs = self.flat.logs + self.flat.table_starts[factor]
        top: cython.double
        s: index_t
        k: index_t
        if arity == 1:
            for s in range(size):
                self.fresh[s] = logs[s]
        elif arity == 2:
            other: index_t = 2 * first + 1 - edge
            count: index_t = self.exclude(other, state)
            step: index_t = self.flat.strides[other]
            if maximise:
                for s in range(size):
                    top = -INFINITY
                    for k in range(count):
                        top = max(top, self.cavity[k] + logs[k * step + s * stride])
                    self.fresh[s] = top
            else:
                linear = self.linear + self.flat.table_starts[factor]
                log_product(self.cavity, count, logs, linear, step, self.fresh, size, stride, self.table)
        else:
            length: index_t = self.weigh(factor, edge, state)
            block: index_t
            for s in range(size):
                top, block = -INFINITY, s * stride
                while block < length:
                    top = max(top, highest(self.table + block, stride))
                    block += size * stride
                if not maximise and top > -INFINITY:
                    total: cython.double = 0
                    block = s * stride
                    while block < length:
                        for k in range(stride):
                            total += relative(self.table[block + k], top)
                        block += size * stride
                    top += log(total)
                self.fresh[s] = top

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def exclude(self, edge: index_t, state: cython.p_double) -> index_t:
        """Leave in `cavity` what an edge's variable hears from its other factors. Returns its size."""
        variable: index_t = self.flat.scopes[edge]
        total, own = state + self.flat.state_starts[variable], state + self.starts[edge]
        s: index_t
        for s in range(self.flat.sizes[variable]):
            self.cavity[s] = total[s] - own[s] if total[s] > -INFINITY else -INFINITY
        return self.flat.sizes[variable]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def weigh(self, factor: index_t, skipped: index_t, state: cython.p_double) -> index_t:
        """Leave in `table` a factor plus the cavities of its edges but one. Returns its length."""
        length: index_t = self.flat.table_starts[factor + 1] - self.flat.table_starts[factor]
        edge: index_t
        s: index_t
        k: index_t
        for k in range(length):
            self.table[k] = self.flat.logs[self.flat.table_starts[factor] + k]
        for edge in range(self.flat.scope_starts[factor], self.flat.scope_starts[factor + 1]):
            if edge != skipped:
                size: index_t = self.exclude(edge, state)
                stride: index_t = self.flat.strides[edge]
                entry = self.table
                while entry < self.table + length:
                    for s in range(size):
                        for k in range(stride):
                            entry[k] += self.cavity[s]
                        entry += stride
        return length


def mean_field(
    factors: Any,
    order: cython.const[cython.Py_ssize_t][::1],
    before: cython.double[::1],
    after: cython.double[::1],
    damping: cython.double,
) -> float:
    """Renew each variable's distribution. Returns the largest change of a probability."""
    flat: Flat = flatten(factors)
    weights: cython.double[::1] = np.empty(np.diff(factors.table_starts).max(initial=1))
    scores: cython.double[::1] = np.empty(factors.sizes.max(initial=1))
    residual: cython.double = 0
    place: index_t
    i: index_t
    s: index_t
    with cython.nogil:
        for place in range(order.shape[0]):
            variable: index_t = order[place]
            for s in range(flat.sizes[variable]):
                scores[s] = 0
            for i in range(flat.link_starts[variable], flat.link_starts[variable + 1]):
                _expect(
                    cython.address(flat),
                    flat.owners[flat.links[i]],
                    flat.links[i],
                    cython.address(before[0]),
                    cython.address(weights[0]),
                    cython.address(scores[0]),
                )
            to_shares(cython.address(scores[0]), flat.sizes[variable], 1, 1)
            for s in range(flat.sizes[variable]):
                previous: cython.double = before[flat.state_starts[variable] + s]
                residual = max(residual, fabs(scores[s] - previous))
                after[flat.state_starts[variable] + s] = scores[s] + damping * (previous - scores[s])
    return residual


def expected_log_weight(factors: Any, shares: cython.double[::1]) -> float:
    """The mean log of the product of the factors, under independent distributions."""
    flat: Flat = flatten(factors)
    weights: cython.double[::1] = np.empty(np.diff(factors.table_starts).max(initial=1))
    result: cython.double = 0
    factor: index_t
    for factor in range(flat.factor_count):
        _expect(
            cython.address(flat),
            factor,
            -1,
            cython.address(shares[0]),
            cython.address(weights[0]),
            cython.address(result),
        )
    return result


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _expect(
    flat: cython.pointer[Flat],
    factor: index_t,
    kept: index_t,
    shares: cython.p_double,
    weights: cython.p_double,
    scores: cython.p_double,
) -> cython.void:
    """Add a factor's mean log to `scores`: for each state at the edge `kept` or, with -1, in all."""
    count: index_t = 1
    edge: index_t
    block: index_t
    s: index_t
    k: index_t
    weights[0] = 1
    for edge in range(flat.scope_starts[factor + 1] - 1, flat.scope_starts[factor] - 1, -1):
        if edge != kept:
            share = shares + flat.state_starts[flat.scopes[edge]]
            for s in range(flat.sizes[flat.scopes[edge]] - 1, -1, -1):
                for k in range(count):
                    weights[s * count + k] = weights[k] * share[s]
            count *= flat.sizes[flat.scopes[edge]]
    size: index_t = flat.sizes[flat.scopes[kept]] if kept >= 0 else 1
    stride: index_t = flat.strides[kept] if kept >= 0 else count
    logs = flat.logs + flat.table_starts[factor]
    block = 0
    while block < count:
        for s in range(size):
            for k in range(stride):
                if weights[block + k] > 0:
                    scores[s] += weights[block + k] * logs[block * size + s * stride + k]
        block += stride


def normalise(scores: cython.double[::1], starts: cython.const[cython.Py_ssize_t][::1]) -> None:
    """Turn the log scores of each variable's states into probabilities."""
    i: index_t
    for i in range(starts.shape[0] - 1):
        to_shares(cython.address(scores[starts[i]]), starts[i + 1] - starts[i], 1, 1)


def modes(shares: cython.const[cython.double][::1], starts: cython.const[cython.Py_ssize_t][::1]) -> Any:
    """(V,) int32: each variable's most probable state."""
    result = np.zeros(starts.shape[0] - 1, np.int32)
    labels: cython.int[::1] = result
    i: index_t
    s: index_t
    for i in range(labels.shape[0]):
        for s in range(starts[i + 1] - starts[i]):
            labels[i] = s if shares[starts[i] + s] > shares[starts[i] + labels[i]] else labels[i]
    return result
