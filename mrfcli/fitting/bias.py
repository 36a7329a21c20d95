"""A smooth gain over the image, such as a scanner's bias field or a lens's vignette, estimated within EM."""

import itertools

import numpy as np

from mrfcli.fitting.hidden import HiddenField
from mrfcli.model.arrays import Array
from mrfcli.solvers.driver import Step

_NUDGE = 1e-3  # of the log gain, for the slope of the costs
_LARGEST_STEP = 0.1
_STEPS_PER_DEGREE = 4
_RIDGE = 1e-3
# Anatomy varies smoothly too, so the points count as a few dozen regions against a prior of a few percent on
# each curved term. Where classes are uniform their narrow spread outweighs it.
_STIFFNESS = 2.0


class BiasedField(HiddenField):
    """Each channel is the classes' values times the exponential of a polynomial in position.

    After each EM step the polynomial takes a step of Fisher scoring. Its degree rises as the fit goes on, so
    that a broad slope is removed before finer terms can mistake anatomy for bias.
    """

    def place(self, positions: Array, shape: tuple[int, ...]) -> BiasedField:
        """Say where the points lie: their (N,) flat positions on a grid."""
        self._axes = [_legendre(size, self.term.bias) for size in shape]
        every = itertools.product(*(range(axis.shape[1]) for axis in self._axes))
        self._degrees = np.array(sorted((each for each in every if 0 < sum(each) <= self.term.bias), key=sum))
        basis = np.ones((len(self._degrees), len(positions)))
        for axis, places, degrees in zip(self._axes, np.unravel_index(positions, shape), self._degrees.T):
            basis *= axis.T[degrees][:, places]
        self._offsets = basis.mean(axis=1)  # the gain averages 1, or it would trade against the means
        self._basis = basis - self._offsets[:, None]
        self._coefficients = np.zeros((self.observations.channels, len(basis)))
        self._zero = (self.observations.centre / self.observations.scale)[:, None]
        self._measured = self.observations.values + self._zero
        self._steps = 0
        return self

    def step(self) -> Step:
        step = super().step()
        self._steps += 1
        degree = self._steps // _STEPS_PER_DEGREE + 1
        basis = self._basis[self._degrees.sum(axis=1) <= degree]
        stiffness = _STIFFNESS * basis.shape[1] * (self._degrees[: len(basis)].sum(axis=1) - 1) ** 3
        largest = 0.0
        for channel, coefficients in enumerate(self._coefficients):
            slopes = self._slopes(channel)
            weighted = basis * slopes
            # Einsum adds in one fixed order, whatever the number of threads.
            information = np.einsum("pn,qn->pq", weighted, weighted)
            information += _RIDGE * (information.diagonal().mean() + 1) * np.eye(len(basis))
            pull = weighted.sum(axis=1) + stiffness * coefficients[: len(basis)]
            change = np.linalg.solve(information + np.diag(stiffness), -pull)
            size = float(np.einsum("p,pn->n", change, basis).std())
            coefficients[: len(change)] += change * min(1, _LARGEST_STEP / (size + 1e-12))
            largest = max(largest, size)
        log_gains = np.einsum("cp,pn->cn", self._coefficients, self._basis)
        self.observations = self.observations.holding(self._measured * np.exp(-log_gains) - self._zero)
        step.residual = largest if degree > self.term.bias and step.residual is not None else None
        return step

    def gains(self) -> Array:
        """(*shape, C) float32."""
        logs = np.zeros((*(axis.shape[1] for axis in self._axes), len(self._coefficients)), np.float32)
        logs[tuple(self._degrees.T)] = self._coefficients.T
        logs[(0,) * len(self._axes)] = -self._coefficients @ self._offsets
        logs = np.moveaxis(logs, -1, 0)
        for axis in self._axes:
            logs = np.einsum("cd...,dx->c...x", logs, np.ascontiguousarray(axis.T, np.float32))
        return np.moveaxis(np.exp(logs.clip(-10, 10, out=logs), out=logs), 0, -1)

    def _slopes(self, channel: int) -> Array:
        """(N,): how each point's expected cost changes with its log gain."""
        classes, values = self.classes.gaussians(), self.observations.values
        nudge = np.zeros_like(values)
        nudge[channel] = _NUDGE * (values[channel] + self._zero[channel])
        lower, higher = classes.standard_costs(values - nudge), classes.standard_costs(values + nudge)
        weights = self.responsibilities.T
        # The 1 is the change of variable; without it, shrinking every value would look like a better fit.
        slopes = ((lower - higher) * weights).sum(axis=0, dtype=np.float64) / (2 * _NUDGE) + 1
        return np.where((lower * weights).sum(axis=0) < 12, slopes, 0)  # outliers have no say


def _legendre(size: int, degree: int) -> Array:
    """(size, degree + 1): Legendre's polynomials along an axis, or as many as it has room for."""
    positions, columns = np.linspace(-1, 1, size), [np.zeros(size), np.ones(size)]
    for n in range(min(degree, size - 1)):
        columns.append(((2 * n + 1) * positions * columns[-1] - n * columns[-2]) / (n + 1))
    return np.transpose(columns[1:])
