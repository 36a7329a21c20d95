"""Sums of probabilities held as double-precision logarithms, where minus infinity is an exact zero."""

import cython
from cython.cimports.libc.math import INFINITY, exp, log


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def highest(values: cython.p_const_double, count: cython.Py_ssize_t) -> cython.double:
    top: cython.double = -INFINITY
    i: cython.Py_ssize_t
    for i in range(count):
        top = values[i] if values[i] > top else top
    return top


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def relative(value: cython.double, top: cython.double) -> cython.double:
    """exp(value - top), without the call for the top itself."""
    return exp(value - top) if value < top else 1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def log_sum(
    values: cython.p_const_double, count: cython.Py_ssize_t, stride: cython.Py_ssize_t
) -> cython.double:
    top: cython.double = -INFINITY
    result: cython.double = 0
    i: cython.Py_ssize_t
    for i in range(count):
        top = values[i * stride] if values[i * stride] > top else top
    if top == -INFINITY:
        return top
    for i in range(count):
        result += relative(values[i * stride], top)
    return top + log(result)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def to_shares(
    values: cython.p_double, count: cython.Py_ssize_t, stride: cython.Py_ssize_t, whole: cython.double
) -> cython.void:
    """Replace logarithms by numbers in their proportions that add up to `whole`."""
    top: cython.double = -INFINITY
    result: cython.double = 0
    i: cython.Py_ssize_t
    for i in range(count):
        top = values[i * stride] if values[i * stride] > top else top
    for i in range(count):
        values[i * stride] = relative(values[i * stride], top)
        result += values[i * stride]
    for i in range(count):
        values[i * stride] = values[i * stride] / result * whole


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def log_product(
    vector: cython.p_const_double,
    count: cython.Py_ssize_t,
    logs: cython.p_const_double,
    linear: cython.p_const_double,
    stride: cython.Py_ssize_t,
    out: cython.p_double,
    out_count: cython.Py_ssize_t,
    out_stride: cython.Py_ssize_t,
    work: cython.p_double,
) -> cython.void:
    """out[j] = log of the sum over i of exp(vector[i] + logs[i * stride + j * out_stride]).

    `linear` is exp(logs), at most 1. Using it saves an exponential per entry, except where a sum is so
    small that terms may have underflowed. `work` holds 2 * count numbers.
    """
    top: cython.double = highest(vector, count)
    result: cython.double
    i: cython.Py_ssize_t
    j: cython.Py_ssize_t
    for i in range(count):
        work[i] = relative(vector[i], top)
    for j in range(out_count):
        result = 0
        for i in range(count):
            result += work[i] * linear[i * stride + j * out_stride]
        if result > 1e-250:
            out[j] = top + log(result)
        else:
            for i in range(count):
                work[count + i] = vector[i] + logs[i * stride + j * out_stride]
            out[j] = log_sum(work + count, count, 1)
