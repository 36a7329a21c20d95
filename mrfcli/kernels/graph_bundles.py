"""Belief propagation in single precision, vectorised across factors of the same shape."""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import INFINITY, fabsf
from cython.cimports.libc.string import memcpy

from mrfcli.kernels.inline.factors import Flat, flatten, index_t
from mrfcli.kernels.inline.maths import fast_exp, fast_log, greater, single

LANES = 32


@cython.final
@cython.cclass
class Bundles:
    """Factors of two or more variables, in bundles of one shape that send at once, a factor to a lane.

    Every array but the totals has rows of one number for each lane. Messages stay finite: a state that
    is ruled out has a total of minus infinity, and what it is sent no longer matters.

    Attributes:
        members: (B, lanes) the factors; -1 is a spare lane, which talks to a spare variable.
        starts: (B + 1, 3) each bundle's first row in `ends`, in the tables and in `messages`.
        ends: where the totals of each variable of a factor begin.
        logs, weights: the tables, and for sum-product their exponentials.
        messages: logs, for each state of each variable of a factor. The largest of a message is 0.
        totals: each state's own logs plus its messages. Double precision keeps the running sums exact.
        heard, shares, fresh: like one bundle's messages: the logs that come in, their exponentials,
            and what goes out.
    """

    flat: Flat
    factors: object
    maximise: cython.bint
    members: cython.Py_ssize_t[:, ::1]
    starts: cython.Py_ssize_t[:, ::1]
    ends: cython.int[:, ::1]
    logs: cython.float[:, ::1]
    weights: cython.float[:, ::1]
    messages: cython.float[:, ::1]
    heard: cython.float[:, ::1]
    shares: cython.float[:, ::1]
    fresh: cython.float[:, ::1]
    work: cython.float[:, ::1]
    totals: cython.double[::1]
    frozen: cython.double[::1]
    cavity: cython.double[:, ::1]

    def __init__(self, factors: Any, members: Any, maximise: cython.bint) -> None:
        """The largest log of each table must be 0, and the first lane of a bundle cannot be spare."""
        self.factors, self.flat, self.members, self.maximise = factors, flatten(factors), members, maximise
        first = members[:, 0]
        states = np.append(0, factors.sizes[factors.scopes].cumsum())[factors.scope_starts]
        rows = np.column_stack(
            [each[first + 1] - each[first] for each in (factors.scope_starts, factors.table_starts, states)]
        )
        self.starts = np.vstack([[0, 0, 0], rows.cumsum(axis=0)])
        (ends, entries, messages), (arity, largest, widest) = rows.sum(axis=0), rows.max(axis=0)
        spare: index_t = self.flat.state_starts[self.flat.variable_count]
        self.ends = np.full((ends, LANES), spare, np.int32)
        self.logs = np.zeros((entries, LANES), np.float32)
        self.weights = np.empty((0 if maximise else entries, LANES), np.float32)
        self.messages = np.zeros((messages, LANES), np.float32)
        self.heard, self.shares, self.fresh = np.empty((3, widest, LANES), np.float32)
        self.work = np.empty((arity * largest, LANES), np.float32)
        self.totals, self.frozen = np.zeros((2, spare + widest))
        self.cavity = np.empty((widest, LANES))
        self.fill()

    @cython.cfunc
    def fill(self) -> cython.void:
        flat: Flat = self.flat
        factor: index_t
        bundle: index_t
        i: index_t
        k: index_t
        for factor in range(flat.factor_count):
            if flat.scope_starts[factor + 1] - flat.scope_starts[factor] == 1:
                variable: index_t = flat.scopes[flat.scope_starts[factor]]
                for k in range(flat.sizes[variable]):
                    self.totals[flat.state_starts[variable] + k] += flat.logs[flat.table_starts[factor] + k]
        for bundle in range(self.members.shape[0]):
            for i in range(lanes()):
                factor = self.members[bundle, i]
                if factor < 0:
                    continue
                for k in range(flat.scope_starts[factor + 1] - flat.scope_starts[factor]):
                    variable = flat.scopes[flat.scope_starts[factor] + k]
                    self.ends[self.starts[bundle, 0] + k, i] = flat.state_starts[variable]
                for k in range(flat.table_starts[factor + 1] - flat.table_starts[factor]):
                    self.logs[self.starts[bundle, 1] + k, i] = flat.logs[flat.table_starts[factor] + k]
        if not self.maximise:
            _exponentials(
                cython.address(self.logs[0, 0]), self.logs.shape[0], cython.address(self.weights[0, 0])
            )

    def sweep(
        self, labels: cython.int[::1], parallel: cython.bint, backwards: cython.bint, damping: cython.float
    ) -> float:
        """Renew every message. Returns the largest change, or -1 if some variable has no possible state."""
        totals = cython.address(self.totals[0])
        source = cython.address(self.frozen[0]) if parallel else totals
        changes = cython.declare(cython.float[32])
        sizes = cython.declare(cython.Py_ssize_t[32])
        count: index_t = self.members.shape[0]
        residual: cython.float = 0
        i: index_t
        side: index_t
        with cython.nogil:
            if parallel:
                memcpy(source, totals, self.totals.shape[0] * cython.sizeof(cython.double))
            for i in range(lanes()):
                changes[i] = 0
            for i in range(count):
                bundle: index_t = count - 1 - i if backwards else i
                arity: index_t = self.starts[bundle + 1, 0] - self.starts[bundle, 0]
                scope = self.flat.scopes + self.flat.scope_starts[self.members[bundle, 0]]
                row: index_t = 0
                for side in range(arity):
                    sizes[side] = self.flat.sizes[scope[side]]
                    self.listen(bundle, side, row, sizes[side], source)
                    row += sizes[side]
                if self.maximise or not self.sum_weights(bundle, sizes, arity, row):
                    table = cython.address(self.logs[self.starts[bundle, 1], 0])
                    self.contract(table, cython.address(self.heard[0, 0]), sizes, arity, False)
                row = 0
                for side in range(arity):
                    self.send(bundle, side, row, sizes[side], 1 - damping, changes)
                    row += sizes[side]
            for i in range(lanes()):
                residual = greater(residual, changes[i])
            possible: cython.bint = _label(
                totals, self.flat.state_starts, cython.address(labels[0]), labels.shape[0]
            )
        return residual if possible else -1

    def export(self, state: cython.double[::1]) -> None:
        """Write the totals and messages as `graph_messages.Messages` holds them."""
        flat: Flat = self.flat
        seats: cython.Py_ssize_t[::1] = np.empty(flat.factor_count + 1, np.intp)
        filled: index_t = flat.state_starts[flat.variable_count]
        factor: index_t
        edge: index_t
        s: index_t
        for s in range(self.members.shape[0] * lanes()):
            seats[self.members[s // lanes(), s % lanes()] + 1] = s
        state[:filled] = self.totals[:filled]
        for factor in range(flat.factor_count):
            first: index_t = filled
            for edge in range(flat.scope_starts[factor], flat.scope_starts[factor + 1]):
                filled += flat.sizes[flat.scopes[edge]]
            if flat.scope_starts[factor + 1] - flat.scope_starts[factor] < 2:
                for s in range(filled - first):
                    state[first + s] = flat.logs[flat.table_starts[factor] + s]
            else:
                row: index_t = self.starts[seats[factor + 1] // lanes(), 2]
                for s in range(filled - first):
                    state[first + s] = self.messages[row + s, seats[factor + 1] % lanes()]

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def listen(
        self, bundle: index_t, side: index_t, row: index_t, size: index_t, totals: cython.p_double
    ) -> cython.void:
        """Leave in `heard` what one variable of each factor hears from its others, with the largest 0."""
        top = cython.declare(cython.double[32])
        told = cython.declare(cython.double[32])
        ends = cython.address(self.ends[self.starts[bundle, 0] + side, 0])
        own = cython.address(self.messages[self.starts[bundle, 2] + row, 0])
        cavity, heard = cython.address(self.cavity[0, 0]), cython.address(self.heard[row, 0])
        s: index_t
        i: index_t
        for i in range(lanes()):
            top[i] = -1e300
        for s in range(size):
            for i in range(lanes()):
                told[i] = totals[ends[i] + s] - own[s * lanes() + i]
            for i in range(lanes()):
                cavity[s * lanes() + i] = told[i]
                top[i] = top[i] if top[i] > told[i] else told[i]
        for s in range(size):
            for i in range(lanes()):
                heard[s * lanes() + i] = cavity[s * lanes() + i] - top[i]

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def sum_weights(
        self, bundle: index_t, sizes: cython.p_Py_ssize_t, arity: index_t, rows: index_t
    ) -> cython.bint:
        """Sum-product with no exponential for each entry. Fails if a sum is so small that terms were lost."""
        heard, shares = cython.address(self.heard[0, 0]), cython.address(self.shares[0, 0])
        fresh = cython.address(self.fresh[0, 0])
        tiny: cython.int = 0
        i: index_t
        _exponentials(heard, rows, shares)
        self.contract(cython.address(self.weights[self.starts[bundle, 1], 0]), shares, sizes, arity, True)
        for i in range(rows * lanes()):
            tiny |= (fresh[i] < single(1e-18)) & (heard[i] > -single(INFINITY))
            fresh[i] = fast_log(fresh[i])
        return not tiny

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def contract(
        self,
        table: cython.p_float,
        given: cython.p_float,
        sizes: cython.p_Py_ssize_t,
        arity: index_t,
        linear: cython.bint,
    ) -> cython.void:
        """Leave in `fresh` the messages to all sides, for about two passes over the table at any arity.

        A side's message combines the outer product of what the earlier sides gave with the table that
        is left when the later sides have been reduced away.
        """
        products = cython.declare(cython.p_float[32])
        fresh, free = cython.address(self.fresh[0, 0]), cython.address(self.work[0, 0])
        count: index_t = sizes[0]
        at: index_t = count * lanes()
        side: index_t
        k: index_t
        s: index_t
        i: index_t
        products[1] = given
        for side in range(1, arity - 1):
            products[side + 1] = free
            for k in range(count):
                for s in range(sizes[side]):
                    earlier, own = products[side] + k * lanes(), given + at + s * lanes()
                    for i in range(lanes()):
                        free[i] = earlier[i] * own[i] if linear else earlier[i] + own[i]
                    free += lanes()
            count, at = count * sizes[side], at + sizes[side] * lanes()
        for side in range(arity - 1, 0, -1):
            step: index_t = sizes[side] * lanes()
            rest = free if side > 1 else fresh
            for s in range(0, step, 32):
                _reduce(table + s, step, products[side], count, linear, self.maximise, fresh + at + s)
            for k in range(count):
                out = rest + k * lanes()
                _reduce(table + k * step, lanes(), given + at, sizes[side], linear, self.maximise, out)
            table, count, at = rest, count // sizes[side - 1], at - sizes[side - 1] * lanes()

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def send(
        self,
        bundle: index_t,
        side: index_t,
        row: index_t,
        size: index_t,
        pace: cython.float,
        changes: cython.p_float,
    ) -> cython.void:
        """Move one side's messages towards `fresh`, and its totals with them."""
        top = cython.declare(cython.float[32])
        moved = cython.declare(cython.float[32])
        gains = cython.declare(cython.double[32])
        ends = cython.address(self.ends[self.starts[bundle, 0] + side, 0])
        own = cython.address(self.messages[self.starts[bundle, 2] + row, 0])
        heard, fresh = cython.address(self.heard[row, 0]), cython.address(self.fresh[row, 0])
        never: cython.float = -INFINITY
        s: index_t
        i: index_t
        for i in range(lanes()):
            top[i] = -1e30
        for s in range(size):
            for i in range(lanes()):
                top[i] = greater(top[i], fresh[s * lanes() + i])
        for s in range(size):
            for i in range(lanes()):
                # The floor stops a loop of constraints overflowing. A change within rounding does not count.
                target: cython.float = greater(fresh[i] - top[i], -1e7)
                change: cython.float = target - own[i] if heard[i] > never else single(0)
                changes[i] = greater(changes[i], fabsf(change) + target * single(1e-6))
                moved[i] = own[i] + pace * change
            for i in range(lanes()):
                gains[i] = cython.cast(cython.double, moved[i] if fresh[i] > never else never) - own[i]
                own[i] = moved[i]
            totals = cython.address(self.totals[s])
            for i in range(lanes()):
                totals[ends[i]] += gains[i]
            own, heard, fresh = own + lanes(), heard + lanes(), fresh + lanes()


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def lanes() -> index_t:
    """A function, as the compiler would not take a module's variable for a constant."""
    return 32


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _exponentials(logs: cython.p_float, rows: index_t, out: cython.p_float) -> cython.void:
    i: index_t
    for i in range(rows * lanes()):
        out[i] = fast_exp(logs[i])


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _reduce(
    table: cython.p_float,
    stride: index_t,
    given: cython.p_float,
    count: index_t,
    linear: cython.bint,
    maximise: cython.bint,
    out: cython.p_float,
) -> cython.void:
    """The sum of products of weights or, in logs, the log of that sum or of its largest term."""
    top = cython.declare(cython.float[32])
    sums = cython.declare(cython.float[32])
    k: index_t
    i: index_t
    if linear:
        for i in range(lanes()):
            top[i] = table[i] * given[i]
        for k in range(1, count):
            for i in range(lanes()):
                top[i] += table[k * stride + i] * given[k * lanes() + i]
    else:
        for i in range(lanes()):
            top[i] = table[i] + given[i]
        for k in range(1, count):
            for i in range(lanes()):
                top[i] = greater(top[i], table[k * stride + i] + given[k * lanes() + i])
    if not (linear or maximise):
        for i in range(lanes()):
            sums[i] = 0
        for k in range(count):
            for i in range(lanes()):
                sums[i] += fast_exp(table[k * stride + i] + given[k * lanes() + i] - greater(top[i], -1e30))
        for i in range(lanes()):
            top[i] += fast_log(sums[i])
    for i in range(lanes()):
        out[i] = top[i]


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _label(
    totals: cython.p_double, starts: cython.p_Py_ssize_t, labels: cython.p_int, count: index_t
) -> cython.bint:
    """Give each variable its best state. Returns whether all have a possible one."""
    stuck: cython.int = 0
    i: index_t
    s: index_t
    for i in range(count):
        top: cython.double = totals[starts[i]]
        best: index_t = starts[i]
        for s in range(starts[i] + 1, starts[i + 1]):
            best += (s - best) * (totals[s] > top)
            top = top if top > totals[s] else totals[s]
        labels[i] = best - starts[i]
        stuck |= top == -INFINITY
    return not stuck
