# cython: infer_types=True
"""Message passing on a grid: max-product, sum-product and TRW-S are one update with different settings."""

from typing import Any

import cython
from cython.cimports.libc.math import fabsf

from mrfcli.kernels.inline.envelopes import (
    banded_envelope,
    linear_envelope,
    soft_potts_envelope,
    soften_envelope,
)
from mrfcli.kernels.inline.lattice import (
    RUN,
    Lattice,
    choose_least,
    copy_rows,
    find_least,
    free_scratch,
    largest,
    new_scratch,
    to_probabilities,
    whole_vectors,
)
from mrfcli.kernels.inline.maths import greater, lesser, single, total


@cython.final
@cython.cclass
class Messenger(Lattice):
    """Messages are costs with a least value of 0, stored (lines, slots, K, stride).

    With 2 D slots a pixel holds what each neighbour last sent it. With D slots, an edge holds only its
    latest message, whichever way that went; a strictly ordered sweep needs no more.
    """

    labels: cython.ushort[:, ::1]
    tallies: cython.double[::1]
    soft: cython.bint
    is_linear: cython.bint
    is_gentle_potts: cython.bint
    share: cython.float
    damping: cython.float

    def __init__(self, packed: Any, tallies: Any, soft: bool, share: float, damping: float) -> None:
        """`share` is the part of a pixel's belief that goes into each message: 1, except in TRW-S."""
        Lattice.__init__(self, packed)
        self.labels, self.tallies = packed.labels, tallies
        self.soft, self.share, self.damping = soft, share, damping
        self.is_gentle_potts = soft and self.is_potts and self.cap * packed.weights.max(initial=0) < 40
        self.is_linear = packed.penalty.is_linear and self.band > 0 and (not soft or packed.penalty.is_convex)

    def update(
        self,
        inbox: cython.float[:, :, :, ::1],
        outbox: cython.float[:, :, :, ::1],
        order: cython.const[cython.Py_ssize_t][::1] | None,
        heading: cython.int,
        first: cython.Py_ssize_t,
        last: cython.Py_ssize_t,
    ) -> float:
        """Update some runs, and return the largest change in a message if their old values are stored.

        Heading 1 sends only forward. Heading -1 visits the runs in reverse and sends only backward, and 0
        sends everywhere; these two also choose labels. Each run's part of the bound, or of the Bethe free
        energy, is added to `tallies`. `order` permutes the runs.
        """
        permuted: cython.bint = order is not None
        scratch: cython.p_float = new_scratch(4 * self.count + 1)
        moved: cython.p_float = scratch + 4 * self.count * RUN
        place: cython.Py_ssize_t
        with cython.nogil:
            for place in range(first, last):
                run: cython.Py_ssize_t = first + last - 1 - place if heading < 0 else place
                self._update_run(inbox, outbox, order[run] if permuted else run, heading, scratch, moved)
        residual: cython.float = largest(moved, RUN)
        free_scratch(scratch)
        return residual

    def marginals(
        self,
        inbox: cython.float[:, :, :, ::1],
        out: cython.float[:, :, ::1],
        first: cython.Py_ssize_t,
        last: cython.Py_ssize_t,
    ) -> None:
        """Write the normalised beliefs, and set each label to the most probable."""
        belief: cython.p_float = new_scratch(self.count + 1)
        run: cython.Py_ssize_t
        i: cython.Py_ssize_t
        k: cython.Py_ssize_t
        with cython.nogil:
            for run in range(first, last):
                line, start, n = self.runs[run, 0], self.runs[run, 1], self.runs[run, 2]
                copy_rows(belief, cython.address(self.costs[line, 0, start]), self.stride, self.count, n)
                self._add_incoming(belief, inbox, run, 0, self.links.shape[1])
                choose_least(cython.address(self.labels[line, start]), belief, self.count, n)
                to_probabilities(belief, belief + self.count * RUN, 1, self.count, n)
                for k in range(self.count):
                    for i in range(n):
                        out[line, k, start + i] = belief[k * RUN + i]
        free_scratch(belief)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _slot(
        self, box: cython.float[:, :, :, ::1], run: cython.Py_ssize_t, d: cython.Py_ssize_t, sent: cython.bint
    ) -> cython.p_float:
        """Where the messages that a run has received from direction d, or has sent there, are stored."""
        half: cython.Py_ssize_t = self.weights.shape[1]
        line, start = self.runs[run, 0], self.runs[run, 1]
        with_neighbour: cython.bint = d >= half if box.shape[1] == half else sent
        if with_neighbour:
            opposite: cython.Py_ssize_t = d - half if d >= half else d + half
            return cython.address(box[self.links[line, d, 0], opposite, 0, start + self.links[line, d, 1]])
        return cython.address(box[line, d, 0, start])

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _add_incoming(
        self,
        belief: cython.p_float,
        inbox: cython.float[:, :, :, ::1],
        run: cython.Py_ssize_t,
        first: cython.Py_ssize_t,
        last: cython.Py_ssize_t,
    ) -> cython.void:
        """Add the messages from a range of directions, two at a time to halve the passes over `belief`."""
        line, n, stride = self.runs[run, 0], whole_vectors(self.runs[run, 2]), self.stride
        waiting: cython.p_float = cython.NULL
        d: cython.Py_ssize_t
        i: cython.Py_ssize_t
        k: cython.Py_ssize_t
        for d in range(first, last):
            if self.links[line, d, 0] < 0:
                continue
            message: cython.p_float = self._slot(inbox, run, d, False)
            if waiting == cython.NULL:
                waiting = message
                continue
            for k in range(self.count):
                for i in range(n):
                    belief[k * RUN + i] += waiting[k * stride + i] + message[k * stride + i]
            waiting = cython.NULL
        if waiting != cython.NULL:
            for k in range(self.count):
                for i in range(n):
                    belief[k * RUN + i] += waiting[k * stride + i]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _update_run(
        self,
        inbox: cython.float[:, :, :, ::1],
        outbox: cython.float[:, :, :, ::1],
        run: cython.Py_ssize_t,
        heading: cython.int,
        scratch: cython.p_float,
        moved: cython.p_float,
    ) -> cython.void:
        line, start, length = self.runs[run, 0], self.runs[run, 1], self.runs[run, 2]
        n = whole_vectors(length)
        count, half = self.count, self.weights.shape[1]
        belief: cython.p_float = scratch
        spare: cython.p_float = scratch + count * RUN
        level = cython.declare(cython.float[256])
        tally = cython.declare(cython.float[256])
        d: cython.Py_ssize_t
        i: cython.Py_ssize_t

        copy_rows(belief, cython.address(self.costs[line, 0, start]), self.stride, count, n)
        self._add_incoming(belief, inbox, run, half, 2 * half)
        if heading < 0 and not self.soft:
            # Given the labels just chosen, rather than their messages, ties are broken consistently.
            copy_rows(spare, belief, RUN, count, n)
            for d in range(half):
                if self.links[line, d, 0] >= 0:
                    chosen = cython.address(
                        self.labels[self.links[line, d, 0], start + self.links[line, d, 1]]
                    )
                    self.add_pair_costs(spare, self.weights_towards(line, start, d), chosen, n)
            choose_least(cython.address(self.labels[line, start]), spare, count, length)
        self._add_incoming(belief, inbox, run, 0, half)
        if heading == 0 or (heading < 0 and self.soft):
            choose_least(cython.address(self.labels[line, start]), belief, count, length)

        if self.soft:
            copy_rows(spare, belief, RUN, count, n)
            to_probabilities(spare, level, 1, count, n)
        else:
            find_least(level, belief, count, n)
        for i in range(n):
            tally[i] = level[i] if heading <= 0 else single(0)
        for d in range(half if heading < 0 else 0, half if heading > 0 else 2 * half):
            if self.links[line, d, 0] >= 0:
                self._send(inbox, outbox, run, d, belief, level, tally, moved)
        if heading <= 0 or self.soft:
            self.tallies[run] += total(tally, length)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _send(
        self,
        inbox: cython.float[:, :, :, ::1],
        outbox: cython.float[:, :, :, ::1],
        run: cython.Py_ssize_t,
        d: cython.Py_ssize_t,
        belief: cython.p_float,
        level: cython.p_float,
        tally: cython.p_float,
        moved: cython.p_float,
    ) -> cython.void:
        length, count, stride = self.runs[run, 2], self.count, self.stride
        n = whole_vectors(length)
        share, cap, damping = self.share, self.cap, self.damping
        weights: cython.p_float = self.weights_towards(self.runs[run, 0], self.runs[run, 1], d)
        received: cython.p_float = self._slot(inbox, run, d, False)
        old: cython.p_float = self._slot(inbox, run, d, True)
        new: cython.p_float = self._slot(outbox, run, d, True)
        h: cython.p_float = belief + count * RUN
        out: cython.p_float = h + count * RUN
        least = cython.declare(cython.float[256])
        rest = cython.declare(cython.float[256])
        i: cython.Py_ssize_t
        k: cython.Py_ssize_t

        for i in range(n):
            least[i] = single(3e38)
            rest[i] = 0
        for k in range(count):
            for i in range(n):
                value: cython.float = share * belief[k * RUN + i] - received[k * stride + i]
                h[k * RUN + i] = value
                least[i] = lesser(least[i], value)

        if self.is_potts and not self.soft:
            if old == received:
                for k in range(count):
                    for i in range(length):
                        new[k * stride + i] = lesser(h[k * RUN + i] - least[i], weights[i] * cap)
            else:
                for k in range(count):
                    for i in range(n):
                        out[k * RUN + i] = lesser(h[k * RUN + i] - least[i], weights[i] * cap)
        else:
            for k in range(count):
                for i in range(n):
                    h[k * RUN + i] -= least[i]
            self._envelope(out, h, weights, n)
            find_least(rest, out, count, n)
            if old == received:
                for k in range(count):
                    for i in range(length):
                        new[k * stride + i] = out[k * RUN + i] - rest[i]
        if old != received:
            for k in range(count):
                for i in range(length):
                    before: cython.float = old[k * stride + i]
                    value = out[k * RUN + i] - rest[i]
                    moved[i] = greater(moved[i], fabsf(value - before))
                    out[k * RUN + i] = value + damping * (before - value)
                for i in range(length):
                    new[k * stride + i] = out[k * RUN + i]

        # The Bethe free energy meets each edge from both ends. A bound gives up what rounding may have added.
        part: cython.float = 0.5 if self.soft else 1
        allowance: cython.float = 0 if self.soft else 5e-7
        for i in range(n):
            taken: cython.float = least[i] + rest[i] - share * level[i]
            tally[i] += part * taken - allowance * (fabsf(least[i]) + fabsf(rest[i]) + fabsf(level[i]))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _envelope(
        self, out: cython.p_float, h: cython.p_float, weights: cython.p_float, n: cython.Py_ssize_t
    ) -> cython.void:
        table: cython.p_float = cython.address(self.table[0, 0])
        count = self.count
        if self.is_gentle_potts:
            soft_potts_envelope(out, h, weights, self.cap, count, n)
            return
        if self.is_linear and self.soft:
            linear_envelope(out, h, weights, table[1], self.cap, True, count, n)
            return
        if self.is_linear:
            linear_envelope(out, h, weights, table[1], self.cap, False, count, n)
        else:
            banded_envelope(out, h, weights, table, self.band, self.cap, count, n)
        if self.soft:
            soften_envelope(out, h, out + count * RUN, weights, table, self.band, self.cap, count, n)
