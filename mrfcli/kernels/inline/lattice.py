"""A field in a layout as kernels see it, and the operations on a run's K rows of scratch memory."""

from typing import Any

import cython
from cython.cimports.libc.stdlib import calloc, free

from mrfcli.kernels.inline.maths import fast_exp, fast_log, greater, lesser, single

# Row k of a scratch block starts at k * RUN. A run has at most 256 pixels; the rest staggers the rows.
RUN = cython.declare(cython.Py_ssize_t, 272)


@cython.cclass
class Lattice:
    """Holds the arrays of a `solvers.packed.PackedField`, whose attributes describe them."""

    runs: cython.const[cython.Py_ssize_t][:, ::1]
    links: cython.const[cython.int][:, :, ::1]
    weights: cython.float[:, :, ::1]
    costs: cython.float[:, :, ::1]
    table: cython.float[:, ::1]
    count: cython.Py_ssize_t
    stride: cython.Py_ssize_t
    band: cython.Py_ssize_t
    cap: cython.float
    is_potts: cython.bint

    def __init__(self, packed: Any) -> None:
        self.runs, self.links, self.stride = packed.layout.runs, packed.layout.links, packed.layout.stride
        self.weights, self.costs = packed.weights, packed.costs
        self.table, self.count = packed.table, len(packed.table)
        self.band, self.cap, self.is_potts = packed.penalty.band, packed.penalty.cap, packed.penalty.is_potts

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def weights_towards(
        self, line: cython.Py_ssize_t, start: cython.Py_ssize_t, d: cython.Py_ssize_t
    ) -> cython.p_float:
        """The weights of a run's edges in direction d. Each is stored with the edge's first pixel."""
        if d >= self.weights.shape[1]:
            start += self.links[line, d, 1]
            line = self.links[line, d, 0]
            d -= self.weights.shape[1]
        return cython.address(self.weights[line % self.weights.shape[0], d, start])

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def add_pair_costs(
        self,
        scores: cython.p_float,
        weights: cython.p_float,
        labels: cython.p_ushort,
        n: cython.Py_ssize_t,
    ) -> cython.void:
        """Add what each label would pay beside `labels`, up to a constant for each pixel."""
        i: cython.Py_ssize_t
        k: cython.Py_ssize_t
        cap: cython.float = self.cap
        neighbours = cython.declare(cython.int[256])
        if self.is_potts and self.count <= 16:
            for i in range(n):
                neighbours[i] = labels[i]
            for k in range(self.count):
                for i in range(n):
                    cost: cython.float = weights[i] * cap
                    scores[k * RUN + i] += cost if neighbours[i] != cython.cast(cython.int, k) else single(0)
        elif self.is_potts:
            for i in range(n):
                scores[labels[i] * RUN + i] -= weights[i] * cap
        else:
            for k in range(self.count):
                row: cython.p_float = cython.address(self.table[k, 0])
                for i in range(n):
                    scores[k * RUN + i] += weights[i] * row[labels[i]]


@cython.cfunc
def new_scratch(rows: cython.Py_ssize_t) -> cython.p_float:
    """Zeroed rows that start on a cache line. The distance to the true start is kept just before them."""
    block: cython.p_float = cython.cast(cython.p_float, calloc(rows * RUN + 16, 4))
    if block == cython.NULL:
        raise MemoryError
    gap: cython.int = 16 - cython.cast(cython.size_t, block) // 4 % 16
    block[gap - 1] = gap
    return block + gap


@cython.cfunc
def free_scratch(scratch: cython.p_float) -> cython.void:
    free(scratch - cython.cast(cython.int, (scratch - 1)[0]))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def whole_vectors(length: cython.Py_ssize_t) -> cython.Py_ssize_t:
    """A run's length rounded up, for loops that write only scratch. Layouts leave room to read so far."""
    return (length + 7) & ~7


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def copy_rows(
    target: cython.p_float,
    source: cython.p_float,
    stride: cython.Py_ssize_t,
    count: cython.Py_ssize_t,
    n: cython.Py_ssize_t,
) -> cython.void:
    i: cython.Py_ssize_t
    k: cython.Py_ssize_t
    for k in range(count):
        for i in range(n):
            target[k * RUN + i] = source[k * stride + i]


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def find_least(
    least: cython.p_float, rows: cython.p_float, count: cython.Py_ssize_t, n: cython.Py_ssize_t
) -> cython.void:
    i: cython.Py_ssize_t
    k: cython.Py_ssize_t
    for i in range(n):
        least[i] = lesser(rows[i], rows[(count - 1) * RUN + i])
    for k in range(1, count - 1):
        for i in range(n):
            least[i] = lesser(least[i], rows[k * RUN + i])


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def choose_least(
    labels: cython.p_ushort, rows: cython.p_float, count: cython.Py_ssize_t, n: cython.Py_ssize_t
) -> cython.void:
    """The cheapest label of each pixel; the lowest of equals."""
    least = cython.declare(cython.float[256])
    chosen = cython.declare(cython.float[256])
    i: cython.Py_ssize_t
    k: cython.Py_ssize_t
    for i in range(n):
        least[i] = rows[i]
        chosen[i] = 0
    for k in range(1, count):
        label: cython.float = k
        for i in range(n):
            # Labels only rise, so a maximum stands in for a conditional store.
            candidate: cython.float = label if rows[k * RUN + i] < least[i] else single(0)
            chosen[i] = greater(chosen[i], candidate)
            least[i] = lesser(rows[k * RUN + i], least[i])
    for i in range(n):
        labels[i] = cython.cast(cython.int, chosen[i])


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def to_probabilities(
    rows: cython.p_float,
    free_energy: cython.p_float,
    coldness: cython.float,
    count: cython.Py_ssize_t,
    n: cython.Py_ssize_t,
) -> cython.void:
    """Replace costs by exp(-coldness * cost) / Z. At coldness 1, `free_energy` receives -log Z."""
    sums = cython.declare(cython.float[256])
    i: cython.Py_ssize_t
    k: cython.Py_ssize_t
    find_least(free_energy, rows, count, n)
    for i in range(n):
        sums[i] = 0
    for k in range(count):
        for i in range(n):
            rows[k * RUN + i] = fast_exp((free_energy[i] - rows[k * RUN + i]) * coldness)
            sums[i] += rows[k * RUN + i]
    for i in range(n):
        free_energy[i] -= fast_log(sums[i])
        sums[i] = single(1) / sums[i]
    for k in range(count):
        for i in range(n):
            rows[k * RUN + i] *= sums[i]


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def largest(values: cython.p_float, n: cython.Py_ssize_t) -> cython.float:
    result: cython.float = 0
    i: cython.Py_ssize_t
    for i in range(n):
        result = greater(result, values[i])
    return result
