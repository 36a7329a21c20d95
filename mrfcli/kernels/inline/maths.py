"""Single-precision arithmetic that vectorises and gives the same bits on every processor."""

import cython
from cython.cimports.libc.string import memcpy


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def single(value: cython.float) -> cython.float:
    """A literal as a C float. Left bare it is a double, and would widen the whole expression."""
    return value


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def lesser(a: cython.float, b: cython.float) -> cython.float:
    return a if a < b else b


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def greater(a: cython.float, b: cython.float) -> cython.float:
    return a if a > b else b


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def fast_exp(x: cython.float) -> cython.float:
    """exp(x) to about 2e-7 relative; exactly 0 below -60, so that products never go subnormal."""
    clipped: cython.float = lesser(greater(x, -61), 87)
    biased: cython.int = cython.cast(cython.int, clipped * single(1.442695041) + single(127.5))
    power: cython.float = biased - 127
    # log 2 in two parts keeps the remainder exact.
    r: cython.float = clipped - power * single(0.693359375) + power * single(2.12194440e-4)
    series: cython.float = single(1 / 24.0) + r * (single(1 / 120.0) + r * single(1 / 720.0))
    series = single(1) + r * (single(1) + r * (single(0.5) + r * (single(1 / 6.0) + r * series)))
    bits: cython.int = biased << 23
    scale: cython.float = 0
    memcpy(cython.address(scale), cython.address(bits), 4)
    return series * scale if x > -60 else single(0)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def fast_log(x: cython.float) -> cython.float:
    """log(x) for x > 0, to about 1e-7; log(0) is a finite -88."""
    bits: cython.int = 0
    memcpy(cython.address(bits), cython.address(x), 4)
    # x = mantissa * 2^power with the mantissa between sqrt(1/2) and sqrt(2), then the series of atanh.
    power: cython.int = (bits - 0x3F3504F3) >> 23
    bits -= power * (1 << 23)
    mantissa: cython.float = 0
    memcpy(cython.address(mantissa), cython.address(bits), 4)
    s: cython.float = (mantissa - single(1)) / (mantissa + single(1))
    square: cython.float = s * s
    series: cython.float = single(2 / 3.0) + square * (single(2 / 5.0) + square * single(2 / 7.0))
    return s * (single(2) + square * series) + single(power) * single(0.693147181)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def logistic(x: cython.float) -> cython.float:
    """1 / (1 + exp(-x)) to about 2e-6 for |x| < 80, in half the operations of `fast_exp`."""
    shifted: cython.float = x * single(-1.442695041) + single(127)
    biased: cython.int = cython.cast(cython.int, shifted)
    r: cython.float = shifted - single(biased)
    bits: cython.int = biased << 23
    scale: cython.float = 0
    memcpy(cython.address(scale), cython.address(bits), 4)
    # 2^r on [0, 1], by interpolation at Chebyshev nodes.
    low: cython.float = single(1.00000349) + r * single(0.69297292)
    high: cython.float = single(0.24160436) + r * single(0.051745) + r * r * single(0.01367031)
    return single(1) / (single(1) + scale * (low + r * r * high))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def total(values: cython.p_float, count: cython.Py_ssize_t) -> cython.double:
    """The sum in double precision. Eight separate lanes let it vectorise without reordering."""
    lanes = cython.declare(cython.double[8])
    block: cython.Py_ssize_t
    i: cython.Py_ssize_t
    for i in range(8):
        lanes[i] = 0
    for block in range(count // 8):
        for i in range(8):
            lanes[i] += values[8 * block + i]
    result: cython.double = 0
    for i in range(count // 8 * 8, count):
        result += values[i]
    for i in range(8):
        result += lanes[i]
    return result
