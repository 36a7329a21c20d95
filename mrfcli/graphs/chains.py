"""State-space models over long sequences: a hidden Markov chain, and its Gaussian counterpart."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mrfcli.blas import limit_blas_threads
from mrfcli.errors import InputError
from mrfcli.graphs.factors import ImpossibleError, logarithm
from mrfcli.graphs.tables import distributions
from mrfcli.kernels import graph_chains
from mrfcli.model.arrays import Array

_TINY_LOG = -100  # a chain with a rarer move than this has to be followed in logarithms


class Beliefs(NamedTuple):
    """(T, K) probabilities of the states, and the log-likelihood of the whole sequence."""

    probabilities: Array
    log_likelihood: float


class Decoding(NamedTuple):
    """(T,) the likeliest sequence of states, and the log of its joint probability with the observations."""

    states: Array
    log_probability: float


class Track(NamedTuple):
    """(T, n) means and (T, n, n) covariances of the states, and the log-likelihood of the whole sequence."""

    means: Array
    covariances: Array
    log_likelihood: float


class HiddenMarkov:
    """A chain of K hidden states.

    With `emission`, observations are (T,) symbols, and -1 is a missing one. Without, they are (T, K)
    log-likelihoods of each step under each state, from any model of the data.

    Args:
        start: (K,) the distribution of the first state.
        transition: (K, K); row a is the distribution of the state after a.
        emission: (K, M); row a is the distribution of the symbol seen in a.
    """

    def __init__(self, start: ArrayLike, transition: ArrayLike, emission: ArrayLike | None = None) -> None:
        count = np.size(start)
        self._start = _log_rows("start", start, (count,))
        self._transition = _log_rows("transition", transition, (count, count))
        self._mixes = min(self._start.min(), self._transition.min()) > _TINY_LOG
        self._symbols = None
        if emission is not None:
            logs = _log_rows("emission", emission, (count, *np.shape(emission)[-1:]))
            self._symbols = np.ascontiguousarray(np.vstack([np.zeros(count), logs.T]))

    def filter(self, observations: ArrayLike) -> Beliefs:
        """Each state given the observations up to it."""
        return self._beliefs(observations, smooth=False)

    def smooth(self, observations: ArrayLike) -> Beliefs:
        """Each state given all the observations."""
        return self._beliefs(observations, smooth=True)

    def viterbi(self, observations: ArrayLike) -> Decoding:
        evidence, rows = self._evidence(observations)
        states = np.empty(len(rows), np.intp)
        return Decoding(
            states, _possible(*graph_chains.viterbi(self._start, self._transition, evidence, rows, states))
        )

    def _beliefs(self, observations: ArrayLike, smooth: bool) -> Beliefs:
        evidence, rows = self._evidence(observations)
        beliefs = np.empty((len(rows), len(self._start)))
        if self._mixes and (peaks := evidence.max(axis=1)).min() > -np.inf:
            start, transition, likelihoods = map(
                np.exp, (self._start, self._transition, evidence - peaks[:, None])
            )
            scaled = graph_chains.scaled_passes(start, transition, likelihoods, rows, beliefs, smooth)
            return Beliefs(beliefs, scaled + float(peaks[rows].sum()))
        log_likelihood = _possible(
            *graph_chains.forward(self._start, self._transition, evidence, rows, beliefs)
        )
        if smooth:
            graph_chains.backward(self._transition, evidence, rows, beliefs)
        graph_chains.normalise_rows(beliefs)
        return Beliefs(beliefs, log_likelihood)

    def _evidence(self, observations: ArrayLike) -> tuple[Array, Array]:
        """Rows of K log-likelihoods, and (T,) the row of each step."""
        given = np.asarray(observations)
        if not given.size:
            raise InputError("there are no observations")
        if self._symbols is None:
            logs = np.ascontiguousarray(given, float)
            if logs.shape[1:] != self._start.shape:
                raise InputError(
                    f"without emission, observations are log-likelihoods of shape (T, {len(self._start)}), "
                    f"not {given.shape}"
                )
            if not logs.max() < np.inf:
                raise InputError(
                    "a log-likelihood cannot be NaN or infinity; a row of zeros is a missing step"
                )
            return logs, np.arange(len(logs))
        if given.dtype.kind not in "biu" or given.shape[1:] not in ((), (1,)):
            raise InputError(f"symbols must be whole numbers of shape (T,), not {given.dtype} {given.shape}")
        last = len(self._symbols) - 2
        for wrong in (int(given.min()), int(given.max())):
            if not -1 <= wrong <= last:
                raise InputError(f"symbols run from 0 to {last}, with -1 for none, but one is {wrong}")
        return self._symbols, np.add(given.ravel(), 1, dtype=np.intp)


class LinearGaussian:
    """x' = transition @ x + noise, seen as y = observation @ x + noise, with n numbers in x and m in y.

    Readings are (T, m), or (T,) if m is 1, and NaN is a missing one. A covariance may be given as one
    variance or as its diagonal. `mean` and `covariance` describe the first state, before its reading.
    """

    def __init__(
        self,
        *,
        transition: ArrayLike,
        observation: ArrayLike,
        process_noise: ArrayLike,
        observation_noise: ArrayLike,
        mean: ArrayLike,
        covariance: ArrayLike,
    ) -> None:
        n, m = np.size(mean), len(np.atleast_2d(observation))
        self._mean = _shaped("mean", np.atleast_1d(mean), (n,))
        self._transition = _shaped("transition", np.atleast_2d(transition), (n, n))
        self._meters = np.hstack([_shaped("observation", np.atleast_2d(observation), (m, n)), np.eye(m)])
        self._covariance = _covariance("covariance", covariance, n)
        self._process_noise = _covariance("process_noise", process_noise, n)
        self._reading_noise = np.pad(_covariance("observation_noise", observation_noise, m), (n, 0))

    def filter(self, readings: ArrayLike) -> Track:
        """The Kalman filter: each state given the readings up to it."""
        m, n = len(self._meters), len(self._mean)
        values = np.asarray(readings, float)
        values = np.ascontiguousarray(values[:, None] if values.ndim == 1 else values)
        if values.shape[1:] != (m,) or not values.size:
            raise InputError(f"readings must have shape (T, {m}), not {np.shape(readings)}")
        if np.isinf(values).any():
            raise InputError("a reading cannot be infinite; NaN is a missing one")
        first, noise = (
            np.pad(own, (0, m)) + self._reading_noise for own in (self._covariance, self._process_noise)
        )
        means, covariances = np.empty((len(values), n)), np.empty((len(values), n, n))
        step, mean = np.pad(self._transition, ((0, m), (0, 0))), np.pad(self._mean, (0, m))
        fit = graph_chains.kalman_filter(step, noise, self._meters, mean, first, values, means, covariances)
        return Track(means, covariances, fit)

    @limit_blas_threads()
    def smooth(self, readings: ArrayLike) -> Track:
        """The Rauch-Tung-Striebel smoother: each state given all the readings."""
        means, covariances, _ = track = self.filter(readings)
        moved = self._transition @ covariances[:-1]
        predicted = moved @ self._transition.T + self._process_noise
        try:
            gains = np.linalg.solve(predicted, moved).mT.copy()
        except np.linalg.LinAlgError:  # part of the state is known exactly
            gains = (np.linalg.pinv(predicted, hermitian=True) @ moved).mT.copy()
        # What is left of each state once the next is known; the kernel adds the next one's share.
        left = np.eye(len(self._mean)) - gains @ self._transition
        means[:-1] = np.einsum("tij,tj->ti", left, means[:-1])
        covariances[:-1] = left @ covariances[:-1] @ left.mT + gains @ self._process_noise @ gains.mT
        graph_chains.kalman_smooth(gains, means, covariances)
        return track


def _possible(log_probability: float, impossible_step: int) -> float:
    if impossible_step >= 0:
        raise ImpossibleError(f"the observations are impossible: no state can explain step {impossible_step}")
    return log_probability


def _shaped(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Array:
    array = np.array(values, float, order="C")
    if array.shape != shape or not array.size:
        raise InputError(f"{name} must have shape {shape} and not be empty, but has shape {array.shape}")
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite")
    return array


def _log_rows(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Array:
    array = _shaped(name, values, shape)
    try:
        return logarithm(distributions(array))
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _covariance(name: str, values: ArrayLike, size: int) -> Array:
    array = np.asarray(values, float)
    matrix = _shaped(
        name, np.diag(np.full(size, array)) if array.shape in ((), (size,)) else array, (size, size)
    )
    slack = 1e-9 * abs(matrix).max()
    if abs(matrix - matrix.T).max() > slack or np.linalg.eigvalsh(matrix)[0] < -slack:
        raise InputError(f"{name} must be symmetric, with no negative variance in any direction")
    return matrix
