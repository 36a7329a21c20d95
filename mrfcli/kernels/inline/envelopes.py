"""The message across an edge: out(b) = min over a of h(a) + w V(a, b), or the soft minimum for sum-product.

`h` and `out` are scratch blocks of K rows. `h` has been shifted so that each pixel's least value is 0.
"""

import cython
from cython.cimports.libc.math import fabsf

from mrfcli.kernels.inline.lattice import RUN
from mrfcli.kernels.inline.maths import fast_exp, fast_log, greater, lesser, single


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _either(a: cython.float, b: cython.float, soft: cython.bint) -> cython.float:
    """min(a, b), or -log(exp(-a) + exp(-b))."""
    return lesser(a, b) - fast_log(single(1) + fast_exp(-fabsf(a - b))) if soft else lesser(a, b)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def linear_envelope(
    out: cython.p_float,
    h: cython.p_float,
    weights: cython.p_float,
    slope: cython.float,
    cap: cython.float,
    soft: cython.bint,
    count: cython.Py_ssize_t,
    n: cython.Py_ssize_t,
) -> cython.void:
    """A pass up the labels and one down (Felzenszwalb and Huttenlocher). If soft, V must have no cap."""
    above = cython.declare(cython.float[256])
    i: cython.Py_ssize_t
    k: cython.Py_ssize_t
    for i in range(n):
        out[i] = h[i]
        above[i] = single(1e35)
    for k in range(1, count):
        for i in range(n):
            out[k * RUN + i] = _either(h[k * RUN + i], out[(k - 1) * RUN + i] + weights[i] * slope, soft)
    for k in range(count - 1, -1, -1):
        for i in range(n):
            out[k * RUN + i] = lesser(_either(out[k * RUN + i], above[i], soft), weights[i] * cap)
            above[i] = _either(h[k * RUN + i], above[i], soft) + weights[i] * slope


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def banded_envelope(
    out: cython.p_float,
    h: cython.p_float,
    weights: cython.p_float,
    table: cython.p_float,
    band: cython.Py_ssize_t,
    cap: cython.float,
    count: cython.Py_ssize_t,
    n: cython.Py_ssize_t,
) -> cython.void:
    """Any table. Labels further apart than `band` all cost `cap`, so only those within it are tried."""
    best = cython.declare(cython.float[32])
    block: cython.Py_ssize_t
    a: cython.Py_ssize_t
    b: cython.Py_ssize_t
    i: cython.Py_ssize_t
    ties = cython.declare(cython.float[32])
    # Blocks of a fixed size stay in registers. Scratch rows are whole blocks long, so overrunning is safe.
    for block in range((n + 31) // 32):
        for i in range(32):
            ties[i] = weights[min(32 * block + i, n - 1)]
        for b in range(count):
            for i in range(32):
                best[i] = ties[i] * cap
            for a in range(max(0, b - band), min(count, b + band + 1)):
                cost: cython.float = table[b * count + a]
                for i in range(32):
                    best[i] = lesser(best[i], h[a * RUN + 32 * block + i] + ties[i] * cost)
            for i in range(32):
                out[b * RUN + 32 * block + i] = best[i]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def soften_envelope(
    out: cython.p_float,
    h: cython.p_float,
    shares: cython.p_float,
    weights: cython.p_float,
    table: cython.p_float,
    band: cython.Py_ssize_t,
    cap: cython.float,
    count: cython.Py_ssize_t,
    n: cython.Py_ssize_t,
) -> cython.void:
    """Turn the minimum in `out` into the soft minimum. Measured from it, no sum can overflow or vanish."""
    everything = cython.declare(cython.float[256])
    near = cython.declare(cython.float[256])
    far = cython.declare(cython.float[256])
    a: cython.Py_ssize_t
    b: cython.Py_ssize_t
    i: cython.Py_ssize_t
    for i in range(n):
        everything[i] = 0
    for a in range(count):
        for i in range(n):
            shares[a * RUN + i] = fast_exp(-h[a * RUN + i])
            everything[i] += shares[a * RUN + i]
    for b in range(count):
        for i in range(n):
            near[i] = 0
            far[i] = everything[i]
        for a in range(max(0, b - band), min(count, b + band + 1)):
            cost: cython.float = table[b * count + a]
            for i in range(n):
                near[i] += fast_exp(out[b * RUN + i] - (h[a * RUN + i] + weights[i] * cost))
                far[i] -= shares[a * RUN + i]
        for i in range(n):
            beyond: cython.float = greater(far[i], 0) * fast_exp(out[b * RUN + i] - weights[i] * cap)
            out[b * RUN + i] -= fast_log(near[i] + beyond)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def soft_potts_envelope(
    out: cython.p_float,
    h: cython.p_float,
    weights: cython.p_float,
    cap: cython.float,
    count: cython.Py_ssize_t,
    n: cython.Py_ssize_t,
) -> cython.void:
    """The soft minimum summed directly, which is safe while exp(-w cap) is far from vanishing."""
    spread = cython.declare(cython.float[256])
    kept = cython.declare(cython.float[256])
    i: cython.Py_ssize_t
    k: cython.Py_ssize_t
    for i in range(n):
        spread[i] = 0
    for k in range(count):
        for i in range(n):
            out[k * RUN + i] = fast_exp(-h[k * RUN + i])
            spread[i] += out[k * RUN + i]
    for i in range(n):
        crossing: cython.float = fast_exp(-weights[i] * cap)
        spread[i] *= crossing
        kept[i] = single(1) - crossing
    for k in range(count):
        for i in range(n):
            out[k * RUN + i] = -fast_log(kept[i] * out[k * RUN + i] + spread[i])
