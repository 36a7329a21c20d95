"""Mixtures of Gaussians on many points: their costs, their sufficient statistics, and binned values.

Points are stored a channel to a row. Components are sorted by class, and `bounds[k]` is the first of class k.
"""

import cython
from cython.cimports.libc.math import sqrtf

from mrfcli.kernels.inline.maths import fast_exp, fast_log, greater, lesser, single, total

CHUNK = cython.declare(cython.Py_ssize_t, 256)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _log_density(
    values: cython.p_const_float,
    stride: cython.Py_ssize_t,
    channels: cython.Py_ssize_t,
    mean: cython.p_const_float,
    whitening: cython.p_const_float,
    log_peak: cython.float,
    out: cython.p_float,
    count: cython.Py_ssize_t,
) -> cython.void:
    """One weighted component. `whitening` is the inverse of its covariance's Cholesky factor."""
    white = cython.declare(cython.float[256])
    a: cython.Py_ssize_t
    b: cython.Py_ssize_t
    i: cython.Py_ssize_t
    for i in range(count):
        out[i] = log_peak
    for a in range(channels):
        factor: cython.float = whitening[a * channels]
        centre: cython.float = mean[0]
        for i in range(count):
            white[i] = factor * (values[i] - centre)
        for b in range(1, a + 1):
            factor, centre = whitening[a * channels + b], mean[b]
            for i in range(count):
                white[i] += factor * (values[b * stride + i] - centre)
        for i in range(count):
            out[i] -= single(0.5) * white[i] * white[i]


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _exponentiate(
    terms: cython.p_float,
    components: cython.Py_ssize_t,
    peak: cython.p_float,
    sums: cython.p_float,
    count: cython.Py_ssize_t,
) -> cython.void:
    """Raise `peak` to the largest of the terms, replace each by exp(term - peak), and add them up."""
    j: cython.Py_ssize_t
    i: cython.Py_ssize_t
    for j in range(components):
        for i in range(count):
            peak[i] = greater(peak[i], terms[j * CHUNK + i])
    for i in range(count):
        sums[i] = 0
    for j in range(components):
        for i in range(count):
            terms[j * CHUNK + i] = fast_exp(terms[j * CHUNK + i] - peak[i])
            sums[i] += terms[j * CHUNK + i]


def class_costs(
    values: cython.const[cython.float][:, ::1],
    means: cython.const[cython.float][:, ::1],
    whitening: cython.const[cython.float][:, :, ::1],
    log_peaks: cython.const[cython.float][::1],
    bounds: cython.const[cython.Py_ssize_t][::1],
    limit: cython.float,
    scratch: cython.float[:, ::1],
    costs: cython.float[:, ::1],
    first: cython.Py_ssize_t,
    last: cython.Py_ssize_t,
) -> None:
    """costs (K, N) = -log density. The best class, and the others' excess over it, are capped at `limit`."""
    peak = cython.declare(cython.float[256])
    sums = cython.declare(cython.float[256])
    best = cython.declare(cython.float[256])
    k: cython.Py_ssize_t
    j: cython.Py_ssize_t
    i: cython.Py_ssize_t
    with cython.nogil:
        while first < last:
            count: cython.Py_ssize_t = min(CHUNK, last - first)
            for i in range(count):
                best[i] = 3e38
            for k in range(costs.shape[0]):
                out = cython.address(costs[k, first])
                for j in range(bounds[k], bounds[k + 1]):
                    _log_density(
                        cython.address(values[0, first]),
                        values.shape[1],
                        values.shape[0],
                        cython.address(means[j, 0]),
                        cython.address(whitening[j, 0, 0]),
                        log_peaks[j],
                        cython.address(scratch[j - bounds[k], 0]),
                        count,
                    )
                for i in range(count):
                    peak[i] = scratch[0, i]
                if bounds[k + 1] - bounds[k] > 1:
                    _exponentiate(cython.address(scratch[0, 0]), bounds[k + 1] - bounds[k], peak, sums, count)
                    for i in range(count):
                        peak[i] += fast_log(sums[i])
                for i in range(count):
                    out[i] = -peak[i]
                    best[i] = lesser(best[i], -peak[i])
            for k in range(costs.shape[0]):
                out = cython.address(costs[k, first])
                for i in range(count):
                    out[i] = lesser(out[i] - best[i], limit) + lesser(best[i], limit)
            first += count


def moments(
    values: cython.const[cython.float][:, ::1],
    means: cython.const[cython.float][:, ::1],
    whitening: cython.const[cython.float][:, :, ::1],
    log_peaks: cython.const[cython.float][::1],
    bounds: cython.const[cython.Py_ssize_t][::1],
    log_outlier: cython.float,
    weights: cython.const[cython.float][:, ::1],
    scratch: cython.float[:, ::1],
    sums: cython.double[:, :, ::1],
    first: cython.Py_ssize_t,
    last: cython.Py_ssize_t,
) -> None:
    """Add the lower triangle of w (1, y - mean)(1, y - mean)' to each component's `sums`, (J, C + 1, C + 1).

    A point's weight in a class, from `weights` (K, N), is shared between the class's components and a flat
    density exp(`log_outlier`), whose share is dropped.
    """
    channels: cython.Py_ssize_t = values.shape[0]
    peak = cython.declare(cython.float[256])
    scale = cython.declare(cython.float[256])
    weighted = cython.declare(cython.float[256])
    product = cython.declare(cython.float[256])
    k: cython.Py_ssize_t
    j: cython.Py_ssize_t
    a: cython.Py_ssize_t
    b: cython.Py_ssize_t
    i: cython.Py_ssize_t
    with cython.nogil:
        while first < last:
            count: cython.Py_ssize_t = min(CHUNK, last - first)
            for k in range(weights.shape[0]):
                given = cython.address(weights[k, first])
                present: cython.int = 0
                for i in range(count):
                    present |= given[i] > single(1e-6)
                    peak[i] = log_outlier
                if not present:
                    continue
                for j in range(bounds[k], bounds[k + 1]):
                    _log_density(
                        cython.address(values[0, first]),
                        values.shape[1],
                        channels,
                        cython.address(means[j, 0]),
                        cython.address(whitening[j, 0, 0]),
                        log_peaks[j],
                        cython.address(scratch[j - bounds[k], 0]),
                        count,
                    )
                _exponentiate(cython.address(scratch[0, 0]), bounds[k + 1] - bounds[k], peak, scale, count)
                for i in range(count):
                    share: cython.float = given[i] / (scale[i] + fast_exp(log_outlier - peak[i]))
                    scale[i] = share if share > single(1e-6) else single(0)
                for j in range(bounds[k], bounds[k + 1]):
                    own = cython.address(scratch[j - bounds[k], 0])
                    for i in range(count):
                        own[i] *= scale[i]
                    sums[j, 0, 0] += total(own, count)
                    for a in range(channels):
                        row = cython.address(values[a, first])
                        centre: cython.float = means[j, a]
                        for i in range(count):
                            weighted[i] = own[i] * (row[i] - centre)
                        sums[j, a + 1, 0] += total(weighted, count)
                        for b in range(a + 1):
                            row, centre = cython.address(values[b, first]), means[j, b]
                            for i in range(count):
                                product[i] = weighted[i] * (row[i] - centre)
                            sums[j, a + 1, b + 1] += total(product, count)
            first += count


def bin_values(
    values: cython.const[cython.float][::1],
    density: cython.float,
    middle: cython.float,
    bins: cython.ushort[::1],
    counts: cython.Py_ssize_t[::1],
    sums: cython.double[::1],
) -> None:
    """bin = middle + density * asinh(value), with how many values fell in each bin and their sum."""
    i: cython.Py_ssize_t
    with cython.nogil:
        for i in range(values.shape[0]):
            size: cython.float = greater(values[i], -values[i])
            steps: cython.float = density * fast_log(size + sqrtf(size * size + single(1)))
            bins[i] = cython.cast(cython.int, middle + (steps if values[i] > 0 else -steps))
        for i in range(values.shape[0]):
            counts[bins[i]] += 1
            sums[bins[i]] += values[i]


def pool(
    bins: cython.const[cython.ushort][::1],
    weights: cython.const[cython.float][:, :],
    sums: cython.double[:, ::1],
) -> None:
    """Add the rows of `weights` (N, K) to the rows `bins` of `sums`."""
    i: cython.Py_ssize_t
    k: cython.Py_ssize_t
    with cython.nogil:
        for i in range(bins.shape[0]):
            for k in range(weights.shape[1]):
                sums[bins[i], k] += weights[i, k]


def class_sums(
    values: cython.const[cython.float][::1],
    labels: cython.const[cython.ushort][::1],
    usable: cython.const[cython.uchar][::1],
    sums: cython.double[:, ::1],
) -> None:
    """Add 1, each usable value and its square to its label's row of `sums`, (K, 3)."""
    i: cython.Py_ssize_t = 0
    with cython.nogil:
        while i < values.shape[0]:
            # Labels come in runs, and a run's sums can stay in registers.
            label: cython.ushort = labels[i]
            count: cython.double = 0
            first: cython.double = 0
            second: cython.double = 0
            while i < values.shape[0] and labels[i] == label:
                value: cython.double = values[i] * usable[i]
                count += usable[i]
                first += value
                second += value * value
                i += 1
            sums[label, 0] += count
            sums[label, 1] += first
            sums[label, 2] += second
