"""A mixture of Gaussians for each class: what it costs a point, and how it is written in a spec."""

import math
from functools import cached_property

import numpy as np

from mrfcli.errors import InputError
from mrfcli.fitting.observations import Observations
from mrfcli.kernels import gaussians
from mrfcli.model.arrays import Array
from mrfcli.terms.mixture import Component
from mrfcli.threads import run_each, run_split

# Far enough to decide any label, and near enough that single precision still resolves a neighbour's pull.
_COST_LIMIT = 1e4
# The log density, for each channel in standard units, below which a point does not move its class.
_LOG_OUTLIER = -4.0
_BLOCK = 1 << 14
_CHUNK = 256


class Gaussians:
    """J weighted Gaussians in the standard units of some observations, sorted by class.

    Attributes:
        owners: (J,) the class of each.
        weights: (J,). They sum to 1 in each class or, in a plain mixture, over all classes.
        means: (J, C).
        covariances: (J, C, C).
        fractions: (J, K) the part of each class in the pixels that each stands for.
    """

    def __init__(
        self, owners: Array, weights: Array, means: Array, covariances: Array, fractions: Array
    ) -> None:
        self.owners, self.weights, self.means, self.covariances = owners, weights, means, covariances
        self.fractions, self.count = fractions, fractions.shape[1]

    @classmethod
    def from_spec(cls, classes: list[list[Component]], units: Observations) -> Gaussians:
        parts = [part for own in classes for part in own]
        owners = np.repeat(np.arange(len(classes)), [len(own) for own in classes])
        means = np.array([np.atleast_1d(part.mean) for part in parts], np.float64)
        if means.shape[1] != units.channels:
            raise InputError(f"the spec's classes have {means.shape[1]} channels, the image {units.channels}")
        return cls(
            owners,
            np.array([part.weight for part in parts]),
            (means - units.centre) / units.scale,
            np.array([part.covariance_matrix() for part in parts]) / units.scale / units.scale[:, None],
            np.array([part.fractions or pure for part, pure in zip(parts, np.eye(len(classes))[owners])]),
        )

    def to_spec(self, units: Observations) -> list[Component | list[Component]]:
        """The classes in the image's own units."""
        classes: list[list[Component]] = [[] for _ in range(self.count)]
        means = self.means * units.scale + units.centre
        covariances = (self.covariances + self.covariances.mT) / 2 * np.outer(units.scale, units.scale)
        for place, (mean, covariance) in enumerate(zip(means, covariances)):
            shape = {"mean": mean.tolist(), "covariance": covariance.tolist()}
            if units.channels == 1:
                shape = {"mean": mean.item(), "sd": math.sqrt(covariance.item())}
            fractions = self.fractions[place].tolist() if self.fractions[place].max() < 1 else None
            part = Component(**shape, weight=self.weights[place].item(), fractions=fractions)
            classes[self.owners[place]].append(part)
        return [own[0] if len(own) == 1 else own for own in classes]

    def reordered(self, order: Array) -> Gaussians:
        """With the old class `order[k]` as class k."""
        owners = np.argsort(order)[self.owners]
        places = np.argsort(owners, kind="stable")
        arrays = (owners, self.weights, self.means, self.covariances, self.fractions[:, order])
        return Gaussians(*(array[places] for array in arrays))

    @cached_property
    def shares(self) -> Array:
        """(K, J): each component's part in each class."""
        weights = (self.owners == np.arange(self.count)[:, None]) * self.weights
        return weights / weights.sum(axis=1, keepdims=True)

    @cached_property
    def class_means(self) -> Array:
        """(K, C)."""
        return self.shares @ self.means

    @cached_property
    def class_spreads(self) -> Array:
        """(K, C) standard deviations."""
        offsets = self.means - self.class_means[self.owners]
        return np.sqrt(self.shares @ (self.covariances.diagonal(axis1=1, axis2=2) + offsets**2))

    def costs(self, observations: Observations) -> Array:
        """(N, K) float32: -log of each class's density, in the image's units, at each point."""
        table, index = self.cost_table(observations)
        return table if index is None else table.T.take(index, axis=1).T

    def cost_table(self, observations: Observations) -> tuple[Array, Array | None]:
        """The (M, K) costs of the distinct values, and each point's row unless it has its own."""
        values, index = observations.distinct
        costs = self.standard_costs(values)
        if observations.channels == 1:
            self._order_tails(values[0], costs)
        costs += np.float32(np.log(observations.scale).sum())
        return costs.T, index

    def standard_costs(self, values: Array) -> Array:
        """(K, M) float32 costs of (C, M) float32 values in standard units."""
        costs = np.empty((self.count, values.shape[1]), np.float32)
        arguments = self._kernel_arguments

        def fill(first: int, last: int) -> None:
            gaussians.class_costs(values, *arguments, _COST_LIMIT, self._scratch(), costs, first, last)

        run_split(fill, values.shape[1], work=values.size * len(self.means))
        return costs

    def moments(self, values: Array, weights: Array) -> tuple[Array, Array, Array]:
        """Each component's mass (J,), and its sums of y - mean (J, C) and of their products (J, C, C).

        `values` is (C, M) and `weights` (K, M), both float32. Outliers count for nothing.
        """
        channels, size = values.shape
        arguments = (*self._kernel_arguments, _LOG_OUTLIER * (channels + 2))

        def add_block(first: int) -> Array:
            sums = np.zeros((len(self.means), channels + 1, channels + 1))
            gaussians.moments(
                values, *arguments, weights, self._scratch(), sums, first, min(first + _BLOCK, size)
            )
            return sums

        sums = np.sum(run_each(add_block, range(0, size, _BLOCK), work=values.size * len(self.means)), axis=0)
        lower = sums[:, 1:, 1:]
        return sums[:, 0, 0], sums[:, 1:, 0], lower + lower.mT - lower * np.eye(channels)

    @cached_property
    def _kernel_arguments(self) -> tuple[Array, Array, Array, Array]:
        factors = np.linalg.cholesky(self.covariances)
        volumes = np.log(factors.diagonal(axis1=1, axis2=2) * math.sqrt(2 * math.pi)).sum(axis=1)
        # A spec's classes may lie anywhere; the limits keep their squared distances finite.
        arrays = (
            self.means.clip(-1e8, 1e8),
            np.linalg.inv(factors).clip(-1e8, 1e8),
            np.log(self.weights) - volumes,
        )
        bounds = np.searchsorted(self.owners, np.arange(self.count + 1))
        means, whitening, log_peaks = (np.ascontiguousarray(array, np.float32) for array in arrays)
        return means, whitening, log_peaks, bounds

    def _scratch(self) -> Array:
        return np.empty((np.bincount(self.owners).max(), _CHUNK), np.float32)

    def _order_tails(self, levels: Array, costs: Array) -> None:
        """Beyond the darkest or the brightest class, stop a broader class from winning again.

        Otherwise a dark corner of a quiet background would go to the bright, varied objects. Classes that
        differ in spread rather than in brightness are left alone.
        """
        means, spreads = self.class_means[:, 0], self.class_spreads[:, 0]
        for end, outward in ((means.argmin(), -1), (means.argmax(), 1)):
            beyond = np.flatnonzero(outward * (levels - means[end]) >= 0)[::outward]
            others = np.flatnonzero(np.abs(means - means[end]) > 2 * spreads[end])[:, None]
            excess = costs[others, beyond] - costs[end, beyond]
            costs[others, beyond] += np.maximum.accumulate(excess, axis=1) - excess
