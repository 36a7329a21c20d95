"""The two passes over a junction tree. `graphs.junction.JunctionTree` explains how it is stored."""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import INFINITY

from mrfcli.kernels.inline.factors import Flat, doubles, flatten, index_t, indices
from mrfcli.kernels.inline.logarithms import highest, log_sum, to_shares

RUN = cython.declare(cython.Py_ssize_t, 64)  # the inner loop over a clique is at least this long


@cython.final
@cython.cclass
class Cliques:
    """Builds one clique's table at a time, with the variable that it eliminates as the slowest axis."""

    flat: Flat
    arrays: object
    order: cython.p_Py_ssize_t
    first_message: index_t
    table: cython.p_double
    stride_of: cython.p_Py_ssize_t
    offsets: cython.p_Py_ssize_t
    run: index_t
    runs: index_t

    def __init__(self, factors: Any, order: Any, largest: index_t) -> None:
        self.flat = flatten(factors)
        self.first_message = self.flat.factor_count - self.flat.variable_count
        table, stride_of = np.empty(largest), np.zeros(len(order), np.intp)
        offsets = np.empty(largest // RUN + 1 + min(largest, RUN * factors.sizes.max(initial=1)), np.intp)
        self.arrays = factors, order, table, stride_of, offsets
        self.order, self.table = indices(order), doubles(table)
        self.stride_of, self.offsets = indices(stride_of), indices(offsets)

    def collect(self, maximise: cython.bint) -> float:
        """Send every message towards the roots. Returns the log of the sum, or maximum, over all states."""
        result: cython.double = 0
        place: index_t
        state: index_t
        j: index_t
        with cython.nogil:
            for place in range(self.flat.variable_count):
                size: index_t = self.flat.sizes[self.order[place]]
                width: index_t = self.build(place)
                message = self.flat.logs + self.flat.table_starts[self.first_message + place]
                if maximise:
                    for j in range(width):
                        message[j] = self.table[j]
                    for state in range(1, size):
                        for j in range(width):
                            message[j] = max(message[j], self.table[state * width + j])
                else:
                    for j in range(width):
                        message[j] = log_sum(self.table + j, size, width)
                top: cython.double = highest(message, width)
                result += top
                if top == -INFINITY:
                    break
                for j in range(width):
                    message[j] -= top
        return result

    def distribute(self, marginals: cython.double[::1]) -> None:
        """After `collect`: add up the marginals. Each message is replaced by its separator's posterior."""
        place: index_t
        state: index_t
        i: index_t
        j: index_t
        with cython.nogil:
            for place in range(self.flat.variable_count - 1, -1, -1):
                variable: index_t = self.order[place]
                size: index_t = self.flat.sizes[variable]
                width: index_t = self.build(place)
                posterior = self.flat.logs + self.flat.table_starts[self.first_message + place]
                for j in range(width):
                    to_shares(self.table + j, size, width, posterior[j] if width > 1 else 1)
                for state in range(size):
                    share: cython.double = 0
                    for j in range(width):
                        share += self.table[state * width + j]
                    marginals[self.flat.state_starts[variable] + state] = min(share, 1.0)
                for i in range(self.flat.link_starts[variable], self.flat.link_starts[variable + 1]):
                    if self.flat.owners[self.flat.links[i]] >= self.first_message:
                        self.project(place, self.flat.owners[self.flat.links[i]])

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def build(self, place: index_t) -> index_t:
        """Add up the tables that belong to a clique. Returns the entries of its separator."""
        variable: index_t = self.order[place]
        own: index_t = self.first_message + place
        width: index_t = self.flat.table_starts[own + 1] - self.flat.table_starts[own]
        i: index_t
        j: index_t
        k: index_t
        for j in range(width * self.flat.sizes[variable]):
            self.table[j] = 0
        for i in range(self.flat.link_starts[variable], self.flat.link_starts[variable + 1]):
            factor: index_t = self.flat.owners[self.flat.links[i]]
            self.align(place, factor)
            run: index_t = self.run
            for j in range(self.runs):
                source = self.flat.logs + self.flat.table_starts[factor] + self.offsets[run + j]
                target = self.table + j * run
                for k in range(run):
                    target[k] += source[self.offsets[k]]
        return width

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def project(self, place: index_t, factor: index_t) -> cython.void:
        """Overwrite a factor's table with the clique's, summed over the other variables."""
        j: index_t
        k: index_t
        for j in range(self.flat.table_starts[factor], self.flat.table_starts[factor + 1]):
            self.flat.logs[j] = 0
        self.align(place, factor)
        run: index_t = self.run
        for j in range(self.runs):
            target = self.flat.logs + self.flat.table_starts[factor] + self.offsets[run + j]
            for k in range(run):
                target[self.offsets[k]] += self.table[j * run + k]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def align(self, place: index_t, factor: index_t) -> cython.void:
        """Make entry j * run + k of a clique match entry offsets[run + j] + offsets[k] of a factor."""
        first: index_t = self.flat.scope_starts[self.first_message + place]
        edge: index_t
        state: index_t
        k: index_t
        for edge in range(self.flat.scope_starts[factor], self.flat.scope_starts[factor + 1]):
            self.stride_of[self.flat.scopes[edge]] = self.flat.strides[edge]
        offsets = self.offsets
        offsets[0] = 0
        count: index_t = 1
        self.run = 0
        for edge in range(self.flat.scope_starts[self.first_message + place + 1] - 1, first - 2, -1):
            variable: index_t = self.flat.scopes[edge] if edge >= first else self.order[place]
            for state in range(1, self.flat.sizes[variable]):
                for k in range(count):
                    offsets[state * count + k] = offsets[k] + state * self.stride_of[variable]
            count *= self.flat.sizes[variable]
            self.stride_of[variable] = 0
            if not self.run and (count >= RUN or edge < first):
                self.run = count
                offsets += count
                offsets[0] = 0
                count = 1
        self.runs = count
