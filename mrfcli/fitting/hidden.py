"""EM for a hidden Markov random field. It knows points and classes; the caller knows who neighbours whom."""

from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec import Struct, structs

from mrfcli.fitting.classes import Classes
from mrfcli.fitting.gaussians import Gaussians
from mrfcli.fitting.kmeans import kmeans, nearest, split_evenly, starting_points
from mrfcli.fitting.observations import Observations
from mrfcli.model.arrays import Array
from mrfcli.solvers.driver import History, Step, Stepper, drive
from mrfcli.spec.segmentation import Fitting
from mrfcli.terms.mixture import Mixture

_MOST_RESTARTS = 3
_MOST_POOLING = 0.6
# Updates within the classes for each E-step. On binned values they cost next to nothing.
_BINNED_UPDATES = 4
_TAIL = 0.05
_STRAY_COST = 7


class Posterior(Struct):
    """What an E-step found.

    Attributes:
        responsibilities: (N, K) the probability of each class at each point.
        energy: for the log.
        extra: further columns for the log, such as the alpha used.
        correlation: between neighbours' departures from their class, if the E-step can tell.
    """

    responsibilities: Array
    energy: float | None = None
    extra: dict[str, Any] = {}
    correlation: float = 0.0


# From the (N, K) float32 costs of the data. It is called once an iteration and may keep state, such as alpha.
EStep = Callable[[Array], Posterior]


class Fit(Struct):
    """Fitted classes, the responsibilities of the last E-step, and how the fit went."""

    observations: Observations
    classes: Gaussians
    responsibilities: Array
    history: History
    restarts: int = 0

    def term(self, template: Mixture) -> Mixture:
        """The data term that holds these classes, in the units of the points as they were given."""
        return structs.replace(template, classes=self.classes.to_spec(self.observations))

    def dark_to_bright(self, channels: int | None = None) -> Fit:
        """With the classes in order of their mean over the first `channels` channels."""
        order = np.argsort((self.classes.class_means * self.observations.scale)[:, :channels].sum(axis=1))
        sorted_classes = self.classes.reordered(order)
        return structs.replace(self, classes=sorted_classes, responsibilities=self.responsibilities[:, order])


class HiddenField(Stepper):
    """One EM iteration a step: infer the labels from the classes, then the classes from the labels.

    Attributes:
        anchor: how far proportions are held at those of the start. Neighbours favour the commoner class too,
            and the two together would let it grow until it had swallowed the others.
    """

    anchor = 0.0

    def __init__(
        self, observations: Observations, start: list[Array], infer: EStep, term: Mixture, guests: int = 0
    ) -> None:
        """`start` holds (C, M) values for each class.

        The last `guests` classes are placed by priors alone, so they have no proportion and no blends.
        """
        self.observations, self.infer, self.term = observations, infer, term
        self.count, self.restarts = len(start), 0
        self._hosts = self.count - guests
        self.classes = self.started(start)
        self._first_sizes = self.classes.sizes
        self.responsibilities = np.empty((0, self.count), np.float32)

    def step(self) -> Step:
        before = self._weighted()
        posterior = self.infer(before.costs(self.observations))
        self.responsibilities = posterior.responsibilities
        weights = self.observations.pooled(self.responsibilities)
        if self.restart_empty(weights.sum(axis=1)):
            return Step(posterior.energy, extra=posterior.extra)
        # Where classes vary smoothly, pixels are not the independent draws that EM takes them for, and a
        # varied class would swallow the blurred rim of a quiet one.
        pooling = _MOST_POOLING * posterior.correlation if self.term.pooling == "auto" else self.term.pooling
        self.maximise(weights, pooling)
        after = self.classes.gaussians()
        moved = abs(after.class_means - before.class_means) + abs(after.class_spreads - before.class_spreads)
        means = {f"mean_{k}": mean for k, mean in enumerate(self._brightness(after).tolist())}
        return Step(
            posterior.energy,
            residual=float((moved / after.class_spreads).max()),
            extra=posterior.extra | means,
        )

    def maximise(self, weights: Array, pooling: float) -> None:
        """The M-step, from the (K, M) weights of the distinct values."""
        has_parts = len(self.classes.owners) > self.count
        for _ in range(_BINNED_UPDATES if has_parts and self.observations.channels == 1 else 1):
            self.classes = self.classes.refitted(self.observations, weights, pooling)

    def run(self, settings: Fitting) -> Fit:
        history = drive(self, settings.iterations, settings.tolerance)
        classes = self._weighted()
        return Fit(self.observations, classes, self.responsibilities, history, self.restarts)

    def started(self, groups: list[Array]) -> Classes:
        classes = Classes.from_groups(groups, self.term.components, self.observations.least_variance)
        return classes.with_blends(self._hosts) if self.term.partial_volume else classes

    def _weighted(self) -> Gaussians:
        """The classes with their proportions, if those count."""
        if not self.term.proportions and self.infer is not independent:
            return self.classes.gaussians()
        now, first = (
            sizes[: self._hosts] / sizes[: self._hosts].sum()
            for sizes in (self.classes.sizes, self._first_sizes)
        )
        shares, usual = now + self.anchor * (first - now), self.term.proportions
        if isinstance(usual, list) and len(usual) == self._hosts:
            shares = np.array(usual) / sum(usual)
        return self.classes.gaussians(np.concatenate([shares, np.ones(self.count - self._hosts)]))

    def _brightness(self, classes: Gaussians) -> Array:
        return (classes.class_means * self.observations.scale + self.observations.centre).mean(axis=1)

    def restart_empty(self, sizes: Array) -> bool:
        """Give a class that has lost its points one half of the broadest class."""
        if sizes[: self._hosts].min() >= 0.5 or self.restarts >= _MOST_RESTARTS:
            return False
        labels = np.where(self.responsibilities.any(axis=1), self.responsibilities.argmax(axis=1), -1)
        groups = grouped(self.observations.values, labels, self.count)
        for empty in [place for place, group in enumerate(groups) if not group.size]:
            scatters = [group.var(axis=1).sum() * group.shape[1] if group.size else -1 for group in groups]
            broadest = int(np.argmax(scatters))
            halves = grouped(groups[broadest], split_evenly(groups[broadest], 2), 2)
            if not halves[1].size:
                return False
            groups[broadest], groups[empty] = halves
        self.classes = self.started(groups)
        self._first_sizes = self.classes.sizes
        self.restarts += 1
        return True


def independent(costs: Array) -> Posterior:
    """The E-step of a plain mixture, in which no point has neighbours."""
    costs = np.ascontiguousarray(costs.T)
    least = costs.min(axis=0)
    odds = np.exp(np.maximum(least - costs, -60))
    totals = odds.sum(axis=0)
    return Posterior((odds / totals).T, float((least - np.log(totals)).sum(dtype=np.float64)))


def grouped(values: Array, labels: Array, count: int) -> list[Array]:
    """The (C, M) values of each label."""
    return [values[:, labels == label] for label in range(count)]


def kmeans_start(
    sample: Observations, count: int, seed: int, guide: Array | None = None, least_share: float = 0
) -> Array:
    """A first label for each point of a small sample, from the likeliest of several k-means runs.

    Args:
        guide: (C, N) float32 values to cluster instead of the sample's own, such as local averages.
        least_share: avoid partitions that have a smaller class than this.
    """
    values = np.ascontiguousarray(sample.values if guide is None else guide)
    # Squared error lets a few very bright points claim a class, so it is also tried with the tails cut off.
    ordered, tail = np.sort(values), int(values.shape[1] * _TAIL)
    views = [values, values.clip(ordered[:, tail, None], ordered[:, -1 - tail, None])]
    partitions = [nearest(view, centres) for view in views for centres in kmeans(view, count, seed, 3)]
    partitions = [labels for labels in partitions if np.bincount(labels, minlength=count).all()]
    if len(partitions) <= 1:
        return partitions[0] if partitions else split_evenly(sample.values, count)

    def cost(labels: Array) -> float:
        classes = Classes.from_groups(grouped(sample.values, labels, count), 1, sample.least_variance)
        costs = classes.gaussians(classes.sizes / classes.sizes.sum()).standard_costs(sample.values)
        return independent(np.minimum(costs.T, _STRAY_COST * (len(values) + 2))).energy or 0.0

    return min(
        partitions, key=lambda labels: (np.bincount(labels).min() < least_share * len(labels), cost(labels))
    )


def fit_hidden_field(
    points: Array,
    count: int,
    infer: EStep = independent,
    term: Mixture | None = None,
    settings: Fitting | None = None,
    seed: int = 0,
) -> Fit:
    """Fit `count` classes to finite (N, C) points, from a k-means start. They come back dark to bright."""
    observations = Observations.of(points)
    sample = observations.take(starting_points(observations, count))
    start = grouped(sample.values, kmeans_start(sample, count, seed), count)
    return (
        HiddenField(observations, start, infer, term or Mixture()).run(settings or Fitting()).dark_to_bright()
    )


def fit_labelled(points: Array, labels: Array, count: int, term: Mixture) -> Mixture:
    """The term with its classes fitted to finite (N, C) points whose (N,) labels cover 0 to `count` - 1."""
    observations = Observations.of(points)
    known = Posterior(np.eye(count, dtype=np.float32)[labels])
    start = grouped(observations.values, labels, count)
    return HiddenField(observations, start, lambda costs: known, term).run(Fitting()).term(term)
