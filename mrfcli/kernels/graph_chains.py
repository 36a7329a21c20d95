"""The recursions along a hidden Markov chain and along a linear Gaussian one."""

import cython
import numpy as np
from cython.cimports.libc.math import INFINITY, M_PI, isnan, log

from mrfcli.kernels.inline.factors import index_t
from mrfcli.kernels.inline.logarithms import highest, log_product, log_sum, to_shares


def forward(
    start: cython.const[cython.double][::1],
    logs: cython.const[cython.double][:, ::1],
    evidence: cython.const[cython.double][:, ::1],
    rows: cython.const[cython.Py_ssize_t][::1],
    beliefs: cython.double[:, ::1],
) -> tuple[float, int]:
    """Fill `beliefs` (T, K) with log filtered beliefs, each up to a constant.

    `start` and the transitions `logs` are logarithms, and step t has log-likelihoods evidence[rows[t]].
    Returns the log-likelihood, and the first impossible step or -1.
    """
    size: index_t = start.shape[0]
    linear: cython.double[:, ::1] = np.exp(logs)
    work: cython.double[::1] = np.empty(2 * size)
    result: cython.double = 0
    t: index_t
    s: index_t
    for t in range(rows.shape[0]):
        belief = cython.address(beliefs[t, 0])
        if t:
            log_product(
                belief - size, size, cython.address(logs[0, 0]), cython.address(linear[0, 0]), size,
                belief, size, 1, cython.address(work[0]),
            )  # fmt: skip
        for s in range(size):
            belief[s] = (belief[s] if t else start[s]) + evidence[rows[t], s]
        top: cython.double = highest(belief, size)
        if top == -INFINITY:
            return top, t
        result += top
        for s in range(size):
            belief[s] -= top
    return result + log_sum(cython.address(beliefs[rows.shape[0] - 1, 0]), size, 1), -1


def backward(
    logs: cython.const[cython.double][:, ::1],
    evidence: cython.const[cython.double][:, ::1],
    rows: cython.const[cython.Py_ssize_t][::1],
    beliefs: cython.double[:, ::1],
) -> None:
    """Add to each row from `forward` what the later steps say."""
    size: index_t = logs.shape[0]
    linear: cython.double[:, ::1] = np.exp(logs)
    work: cython.double[:, ::1] = np.zeros((4, size))
    message, heard = cython.address(work[0, 0]), cython.address(work[1, 0])
    t: index_t
    s: index_t
    for t in range(rows.shape[0] - 1, 0, -1):
        top: cython.double = highest(message, size)
        for s in range(size):
            heard[s] = message[s] - top + evidence[rows[t], s]
        log_product(
            heard, size, cython.address(logs[0, 0]), cython.address(linear[0, 0]), 1,
            message, size, size, cython.address(work[2, 0]),
        )  # fmt: skip
        for s in range(size):
            beliefs[t - 1, s] += message[s]


def normalise_rows(beliefs: cython.double[:, ::1]) -> None:
    t: index_t
    for t in range(beliefs.shape[0]):
        to_shares(cython.address(beliefs[t, 0]), beliefs.shape[1], 1, 1)


def viterbi(
    start: cython.const[cython.double][::1],
    logs: cython.const[cython.double][:, ::1],
    evidence: cython.const[cython.double][:, ::1],
    rows: cython.const[cython.Py_ssize_t][::1],
    path: cython.Py_ssize_t[::1],
) -> tuple[float, int]:
    """Fill `path`. Arguments and results are those of `forward`, with the path's log joint probability."""
    size: index_t = start.shape[0]
    steps: index_t = rows.shape[0]
    # Keeping scores, not choices, leaves an inner loop of plain maxima, which vectorises.
    scores: cython.double[:, ::1] = np.empty((steps, size))
    moves = cython.address(logs[0, 0])
    t: index_t
    s: index_t
    for t in range(steps):
        score, seen = cython.address(scores[t, 0]), cython.address(evidence[rows[t], 0])
        if not t:
            for s in range(size):
                score[s] = start[s] + seen[s]
        elif size == 2:  # a constant size unrolls loops that would cost more to enter than to run
            _extend(score, moves, seen, 2)
        elif size == 3:
            _extend(score, moves, seen, 3)
        else:
            _extend(score, moves, seen, size)
        if score[0] == -INFINITY and highest(score, size) == -INFINITY:
            return -INFINITY, t
    chosen: index_t = np.argmax(scores[steps - 1])
    path[steps - 1] = chosen
    for t in range(steps - 2, -1, -1):
        into = moves + chosen
        top: cython.double = scores[t, 0] + into[0]
        chosen = 0
        for s in range(1, size):
            value: cython.double = scores[t, s] + into[s * size]
            chosen += (s - chosen) * (value > top)
            top = max(top, value)
        path[t] = chosen
    return scores[steps - 1, path[steps - 1]], -1


def kalman_filter(
    step: cython.const[cython.double][:, ::1],
    noise: cython.const[cython.double][:, ::1],
    meters: cython.const[cython.double][:, ::1],
    mean: cython.double[::1],
    spread: cython.double[:, ::1],
    readings: cython.const[cython.double][:, ::1],
    means: cython.double[:, ::1],
    covariances: cython.double[:, :, ::1],
) -> float:
    """Fill `means` (T, n) and `covariances` (T, n, n), and return the log-likelihood.

    `mean` and `spread` describe the first state and the errors of its m readings together, and are
    overwritten. `step` (n + m, n) and `noise` give the next such pair from a state, and `meters`
    (m, n + m) the readings from a pair. Taking them one at a time needs no inverse and can skip a NaN.
    """
    n: index_t = means.shape[1]
    both: index_t = mean.shape[0]
    work: cython.double[::1] = np.empty(2 * both)
    result: cython.double = 0
    t: index_t
    r: index_t
    i: index_t
    j: index_t
    for t in range(readings.shape[0]):
        for r in range(meters.shape[0]):
            if not isnan(readings[t, r]):
                result += _condition(
                    cython.address(mean[0]), cython.address(spread[0, 0]), both,
                    cython.address(meters[r, 0]), readings[t, r], cython.address(work[0]),
                )  # fmt: skip
        for i in range(n):
            means[t, i] = mean[i]
            for j in range(n):
                covariances[t, i, j] = spread[i, j]
        for i in range(both):
            mean[i] = 0
            for j in range(both):
                spread[i, j] = noise[i, j]
        _add_image(
            cython.address(step[0, 0]), both, n, cython.address(means[t, 0]),
            cython.address(covariances[t, 0, 0]), cython.address(mean[0]), cython.address(spread[0, 0]),
            cython.address(work[0]),
        )  # fmt: skip
    return result


def kalman_smooth(
    gains: cython.const[cython.double][:, :, ::1],
    means: cython.double[:, ::1],
    covariances: cython.double[:, :, ::1],
) -> None:
    """From the end backwards, add to each Gaussian the image of the next under its gain."""
    n: index_t = means.shape[1]
    work: cython.double[::1] = np.empty(n)
    t: index_t
    for t in range(gains.shape[0] - 1, -1, -1):
        _add_image(
            cython.address(gains[t, 0, 0]),
            n,
            n,
            cython.address(means[t + 1, 0]),
            cython.address(covariances[t + 1, 0, 0]),
            cython.address(means[t, 0]),
            cython.address(covariances[t, 0, 0]),
            cython.address(work[0]),
        )


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _add_image(
    matrix: cython.p_const_double,
    rows: index_t,
    n: index_t,
    mean: cython.p_const_double,
    covariance: cython.p_const_double,
    out_mean: cython.p_double,
    out_covariance: cython.p_double,
    work: cython.p_double,
) -> cython.void:
    """Add M mean and M covariance M' to a Gaussian, keeping it exactly symmetric."""
    i: index_t
    j: index_t
    for i in range(rows):
        out_mean[i] += _dot(matrix + i * n, mean, n)
        for j in range(n):
            work[j] = _dot(matrix + i * n, covariance + j * n, n)
        for j in range(i + 1):
            out_covariance[i * rows + j] += _dot(work, matrix + j * n, n)
            out_covariance[j * rows + i] = out_covariance[i * rows + j]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _condition(
    mean: cython.p_double,
    spread: cython.p_double,
    n: index_t,
    meter: cython.p_const_double,
    reading: cython.double,
    work: cython.p_double,
) -> cython.double:
    """Condition a Gaussian on meter @ x == reading. Returns the log density of that."""
    gain, seen = work, work + n
    variance: cython.double = 0
    surprise: cython.double = reading - _dot(meter, mean, n)
    i: index_t
    j: index_t
    for i in range(n):
        seen[i] = _dot(spread + i * n, meter, n)
        variance += meter[i] * seen[i]
    if variance <= 0:
        return 0
    for i in range(n):
        gain[i] = seen[i] / variance
        mean[i] += gain[i] * surprise
    for i in range(n):
        for j in range(n):
            spread[i * n + j] -= gain[i] * seen[j]
        # Zero but for rounding. Taking it out (Joseph's form) lets a vague prior meet a sharp reading.
        left: cython.double = _dot(spread + i * n, meter, n)
        for j in range(n):
            spread[i * n + j] -= left * gain[j]
        for j in range(i):
            spread[i * n + j] = (spread[i * n + j] + spread[j * n + i]) / 2
            spread[j * n + i] = spread[i * n + j]
    return -0.5 * (log(2 * M_PI * variance) + surprise * surprise / variance)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _dot(a: cython.p_const_double, b: cython.p_const_double, n: index_t) -> cython.double:
    result: cython.double = 0
    i: index_t
    for i in range(n):
        result += a[i] * b[i]
    return result


def scaled_passes(
    start: cython.const[cython.double][::1],
    transition: cython.const[cython.double][:, ::1],
    likelihoods: cython.const[cython.double][:, ::1],
    rows: cython.const[cython.Py_ssize_t][::1],
    beliefs: cython.double[:, ::1],
    smooth: cython.bint,
) -> float:
    """Fill `beliefs` with probabilities and return the log-likelihood, taking no logarithms on the way.

    That is safe only if no start or transition is tiny and each row of `likelihoods` peaks at 1: then a state
    that underflows is fed again at the next step.
    """
    size: index_t = start.shape[0]
    reverse: cython.double[:, ::1] = np.transpose(transition).copy()
    work: cython.double[:, ::1] = np.ones((2, size))
    message, heard = cython.address(work[0, 0]), cython.address(work[1, 0])
    result: cython.double = 0
    product: cython.double = 1
    t: index_t
    s: index_t
    for s in range(size):
        heard[s] = start[s]
    for t in range(rows.shape[0]):
        belief = cython.address(beliefs[t, 0])
        product *= _weigh(heard, cython.address(likelihoods[rows[t], 0]), belief, size)
        if product < 1e-150:
            result, product = result + log(product), 1
        _carry(belief, cython.address(transition[0, 0]), heard, size)
    for t in range(rows.shape[0] - 1 if smooth else 0, 0, -1):
        _weigh(message, cython.address(likelihoods[rows[t], 0]), heard, size)
        _carry(heard, cython.address(reverse[0, 0]), message, size)
        _weigh(message, cython.address(beliefs[t - 1, 0]), cython.address(beliefs[t - 1, 0]), size)
    return result + log(product)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _weigh(
    a: cython.p_const_double, b: cython.p_const_double, out: cython.p_double, size: index_t
) -> cython.double:
    """out = a * b over its sum, which is returned."""
    whole: cython.double = _dot(a, b, size)
    i: index_t
    for i in range(size):
        out[i] = a[i] * b[i] / whole
    return whole


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _carry(
    vector: cython.p_const_double, matrix: cython.p_const_double, out: cython.p_double, size: index_t
) -> cython.void:
    """out = vector @ matrix."""
    i: index_t
    j: index_t
    for j in range(size):
        out[j] = vector[0] * matrix[j]
    for i in range(1, size):
        share: cython.double = vector[i]
        for j in range(size):
            out[j] += share * matrix[i * size + j]


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _extend(
    score: cython.p_double, moves: cython.p_const_double, seen: cython.p_const_double, size: index_t
) -> cython.void:
    """Score the best path into each state, from the row of scores just before `score`."""
    earlier = score - size
    a: index_t
    b: index_t
    for b in range(size):
        score[b] = earlier[0] + moves[b]
    for a in range(1, size):
        best: cython.double = earlier[a]
        for b in range(size):
            score[b] = max(score[b], best + moves[a * size + b])
    for b in range(size):
        score[b] += seen[b]
