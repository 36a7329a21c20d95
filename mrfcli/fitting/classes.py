"""The M-step: each class's own Gaussians, and the blends of two classes that partial volumes make."""

import itertools

import numpy as np
from msgspec import Struct, structs

from mrfcli.fitting.gaussians import Gaussians
from mrfcli.fitting.kmeans import split_evenly
from mrfcli.fitting.observations import Observations, spread_sample
from mrfcli.model.arrays import Array

# The smaller class's part in the blends that stand for all mixed pixels.
_FRACTIONS = (1 / 8, 3 / 8)
_FIRST_BLEND_SHARE = 0.05
# Each blend's mass over that of its rarer part. Unlimited, blends would creep over a class's pure pixels.
_MOST_BLEND_SHARE = 0.25
_START_SAMPLE = 1 << 12


class Classes(Struct, frozen=True):
    """J components, each a fixed blend of P pure Gaussians. Without partial volumes the two are the same.

    A pixel with a part t of one Gaussian and 1 - t of another blends their means and their covariances in
    those proportions (Van Leemput and others, 2003), so mixed pixels add no shapes to estimate.

    Attributes:
        owners: (J,) the class of each component, in order.
        masses: (J,) how many points each explains.
        blends: (J, P) its part of each pure Gaussian.
        ties: (J,) components with the same number have equal masses.
        means, covariances: (P, C) and (P, C, C), in standard units.
    """

    owners: Array
    masses: Array
    blends: Array
    ties: Array
    means: Array
    covariances: Array

    @classmethod
    def from_groups(cls, groups: list[Array], components: int, least_variance: Array) -> Classes:
        """A first guess from the (C, M) values of each class, none of them empty."""
        owners, masses, shapes = [], [], []
        for owner, group in enumerate(groups):
            sample = group[:, spread_sample(group.shape[1], _START_SAMPLE)]
            # One Gaussian can describe only the bulk of a class; a mixture has room for minorities.
            sample = _without_strays(sample, 0.15 if components == 1 else 0.02)
            parts = split_evenly(sample, components)
            for part in range(parts.max() + 1):
                points = sample[:, parts == part].astype(np.float64)
                owners.append(owner)
                masses.append(group.shape[1] * points.shape[1] / len(parts))
                shapes.append((points.mean(axis=1), np.atleast_2d(np.cov(points, bias=True))))
        means, covariances = map(np.array, zip(*shapes))
        covariances = covariances + np.diag(least_variance)
        size = len(owners)
        return cls(np.array(owners), np.array(masses), np.eye(size), np.arange(size), means, covariances)

    def with_blends(self, among: int) -> Classes:
        """Add mixed pixels between those of the first `among` classes whose means are next to each other."""
        owners, masses, blends, ties = (
            list(array) for array in (self.owners, self.masses, self.blends, self.ties)
        )
        for pair in _spanning_tree(self.gaussians().class_means[:among]):
            for ends in itertools.product(*(np.flatnonzero(self.owners == owner) for owner in pair)):
                base = len(ties)
                for fraction in _FRACTIONS:
                    for larger, smaller in (ends, ends[::-1]):
                        owners.append(self.owners[larger])
                        masses.append(_FIRST_BLEND_SHARE * self.masses[list(ends)].min())
                        blends.append((1 - fraction) * self.blends[larger] + fraction * self.blends[smaller])
                        ties.append(base)
        order = np.argsort(owners, kind="stable")
        columns = {"owners": owners, "masses": masses, "blends": blends, "ties": ties}
        return structs.replace(self, **{name: np.array(items)[order] for name, items in columns.items()})

    @property
    def sizes(self) -> Array:
        """(K,): the mass of each class."""
        return np.bincount(self.owners, self.masses)

    def gaussians(self, proportions: Array | None = None) -> Gaussians:
        """Each class's weights sum to 1, or else to its entry in the (K,) `proportions`."""
        totals = self.sizes / (1 if proportions is None else proportions)
        covariances = np.tensordot(self.blends, self.covariances, 1)
        fractions = self.blends @ np.eye(len(totals))[self.owners[self.blends.argmax(axis=0)]]
        weights = self.masses / totals[self.owners]
        return Gaussians(self.owners, weights, self.blends @ self.means, covariances, fractions)

    def refitted(self, observations: Observations, weights: Array, pooling: float) -> Classes:
        """One EM update within the classes, given the (K, M) weights of the distinct values.

        `pooling` is how far the covariances are then pulled to their average.
        """
        current = self.gaussians()
        masses, first, second = current.moments(observations.distinct[0], weights)
        precisions = np.linalg.inv(current.covariances)
        moves = self._moves(masses, first, precisions)
        shifts = self.blends @ moves
        cross = first[:, :, None] * shifts[:, None]
        expected = current.covariances - shifts[:, :, None] * shifts[:, None]
        surplus = precisions @ (second - cross - cross.mT - masses[:, None, None] * expected) @ precisions
        support = (self.blends > 0).T @ masses + 1e-3
        growth = np.tensordot(self.blends.T / support[:, None], surplus, 1)
        covariances = self.covariances + self.covariances @ growth @ self.covariances
        covariances += pooling * (covariances.mean(axis=0) - covariances)
        return structs.replace(
            self,
            masses=self._constrained(masses) + 1e-3,
            means=self.means + moves,
            covariances=_at_least(covariances, observations.least_variance),
        )

    def _constrained(self, masses: Array) -> Array:
        tied = np.bincount(self.ties, masses)[self.ties] / np.bincount(self.ties)[self.ties]
        rarer = np.where(self.blends > 0, masses[self.blends.argmax(axis=0)], np.inf).min(axis=1)
        return np.where(self.blends.max(axis=1) < 1, np.minimum(tied, _MOST_BLEND_SHARE * rarer), tied)

    def _moves(self, masses: Array, first: Array, precisions: Array) -> Array:
        """(P, C): the step to the pure means that fit all components best, by weighted least squares."""
        pure, channels = self.means.shape
        pulls = self.blends.T @ (precisions @ first[..., None])[..., 0]
        pairs = self.blends.T[:, None] * self.blends.T * (masses + 1e-3)
        normal = np.tensordot(pairs, precisions, 1).transpose(0, 2, 1, 3).reshape(pure * channels, -1)
        return np.linalg.solve(normal, pulls.ravel()).reshape(pure, channels)


def _at_least(covariances: Array, least_variance: Array) -> Array:
    """Covariances widened just enough to reach the least variance in every direction."""
    unit = np.sqrt(np.outer(least_variance, least_variance))
    spreads, axes = np.linalg.eigh(covariances / unit)
    least = np.maximum(1, 1e-10 * spreads[:, -1:])
    return (axes * np.maximum(spreads, least)[:, None]) @ axes.mT * unit


def _without_strays(values: Array, tail: float) -> Array:
    """(C, M) values without those far outside the range that leaves out a share `tail` at each end."""
    ordered, margin = np.sort(values), int(values.shape[1] * tail)
    low, high = ordered[:, margin, None], ordered[:, -1 - margin, None]
    kept = values[
        :, ((values >= 3 * low - 2 * high - 1e-3) & (values <= 3 * high - 2 * low + 1e-3)).all(axis=0)
    ]
    return kept if 2 * kept.size >= values.size else values


def _spanning_tree(points: Array) -> list[tuple[int, int]]:
    """The shortest links that join (K, C) points; on one channel, each to the next brighter."""
    distances = ((points[:, None] - points) ** 2).sum(axis=-1)
    joined, links = np.arange(len(points)) == 0, []
    while not joined.all():
        old, new = divmod(int(np.where(joined[:, None] & ~joined, distances, np.inf).argmin()), len(points))
        links.append((old, new))
        joined[new] = True
    return links
