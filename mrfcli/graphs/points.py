"""Segmentation of points on any neighbourhood graph, by the fitting loop that segments images."""

import math
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mrfcli.blas import limit_blas_threads
from mrfcli.errors import InputError, UsageError
from mrfcli.fitting.gaussians import Gaussians
from mrfcli.fitting.hidden import Posterior, fit_hidden_field, fit_labelled, independent
from mrfcli.fitting.observations import Observations, spread_sample
from mrfcli.fitting.pseudo_likelihood import likeliest_alpha
from mrfcli.graphs.networks import checked_edges
from mrfcli.kernels import graph_structure
from mrfcli.model.arrays import Array
from mrfcli.solvers.driver import History, Step, Stepper, drive
from mrfcli.terms.mixture import Mixture

_SWEEPS = 3  # of mean field in each E-step
_ALPHA_SAMPLE = 1 << 15
_MOST_PULL = 12.0  # nats from all of a typical point's neighbours together, when alpha is estimated


class Segmentation(NamedTuple):
    """(N,) labels and (N, K) probabilities, with the classes and the alpha that gave them."""

    labels: Array
    probabilities: Array
    classes: Mixture
    alpha: float
    history: History


@limit_blas_threads()
def segment_points(
    features: ArrayLike,
    edges: ArrayLike,
    classes: int | Mixture,
    *,
    alpha: float | Literal["auto"] = "auto",
    weights: ArrayLike = 1.0,
    components: int = 1,
    seed: int = 0,
) -> Segmentation:
    """Label points with Gaussian classes under a Potts prior.

    Args:
        features: (N,) or (N, C).
        edges: (E, 2) pairs of neighbours. A pair that is listed twice, either way round, counts once.
        classes: how many to fit, numbered by rising mean; or those of `learn_classes` or an earlier result.
        alpha: the cost of differing neighbours; 0 classifies each point alone.
        weights: one factor on alpha, or (E,).
        components: Gaussians to fit to each class.
    """
    points = _checked(features)
    if alpha != "auto" and not (isinstance(alpha, int | float | np.number) and 0 <= alpha < math.inf):
        raise UsageError(f"alpha must be auto or a number from 0, not {alpha!r}")
    context = _Context(len(points), checked_edges(edges, len(points)), np.asarray(weights, float), alpha)
    if isinstance(classes, Mixture):
        if {np.size(part.mean) for parts in classes.given() for part in parts} != {points.shape[1]}:
            raise InputError(f"the classes were not fitted to {points.shape[1]} features")
        observations = Observations.of(points)
        context.costs = Gaussians.from_spec(classes.given(), observations).costs(observations)
        history, probabilities = drive(context, 200, 1e-3), context.probabilities
    else:
        if not 1 <= classes <= (distinct := len(np.unique(points, axis=0))):
            raise InputError(f"the points have {distinct} distinct values, so classes must be from 1 to that")
        template = Mixture(components=components)
        fit = fit_hidden_field(points, classes, context.infer if alpha else independent, template, seed=seed)
        history, probabilities, classes = fit.history, fit.responsibilities, fit.term(template)
    return Segmentation(probabilities.argmax(axis=1), probabilities, classes, context.alpha, history)


@limit_blas_threads()
def learn_classes(features: ArrayLike, labels: ArrayLike, components: int = 1) -> Mixture:
    """Gaussian classes from points whose (N,) labels cover 0 to K - 1."""
    points, labels = _checked(features), np.asarray(labels)
    present = np.unique(labels)
    if labels.shape != points.shape[:1] or not np.array_equal(present, np.arange(len(present))):
        raise InputError(f"expected {len(points)} labels that count from 0 and leave no class out")
    return fit_labelled(points, labels.astype(np.intp), len(present), Mixture(components=components))


def nearest_neighbors(positions: ArrayLike, count: int = 6) -> Array:
    """(E, 2) edges, each once, that join every one of (N, D) positions to its `count` nearest."""
    points = _checked(positions)
    if count < 1:
        raise UsageError(f"count must be at least 1, not {count}")
    if len(points) == 1:
        return np.empty((0, 2), np.intp)
    points = points[:, np.argsort(-points.std(axis=0))] / (abs(points).max() or 1)
    order = points[:, 0].argsort(kind="stable")
    found = np.empty((len(points), min(count, len(points) - 1)), np.intp)
    graph_structure.nearest(np.ascontiguousarray(points[order]), found)
    pairs = np.stack([order.repeat(found.shape[1]), order[found].ravel()], axis=1)
    return np.sort(pairs[_first_listings(pairs, len(points))])


class _Context(Stepper):
    """Mean field under a Potts prior, with alpha by the pseudo-likelihood of the present probabilities."""

    costs: Array

    def __init__(self, count: int, edges: Array, weights: Array, alpha: float | str) -> None:
        if weights.shape not in ((), (len(edges),)) or not ((weights >= 0) & (weights < np.inf)).all():
            raise InputError(f"expected 1 or {len(edges)} finite weights, none negative")
        once = _first_listings(edges, count)
        self.here, self.there = edges[once].T.ravel(), edges[once].T[::-1].ravel()
        self.weights = np.tile(np.broadcast_to(weights, len(edges))[once], 2)
        self.estimating = alpha == "auto" and self.weights.any()
        self.alpha = 0.0 if isinstance(alpha, str) else float(alpha)
        self.probabilities = np.empty((0, 0))

    def infer(self, costs: Array) -> Posterior:
        self.costs = costs
        energy = self.step().energy
        return Posterior(self.probabilities, energy, {"alpha": self.alpha})

    def step(self) -> Step:
        if not self.probabilities.size:
            self.probabilities = independent(self.costs).responsibilities
        before, alpha = self.probabilities, self.alpha
        for sweep in range(_SWEEPS):
            support = self._support()
            if self.estimating and not sweep:
                self._improve_alpha(support)
            # Half steps keep neighbours that move at once from swapping for ever.
            fresh = independent((self.costs - self.alpha * support).astype(np.float32)).responsibilities
            self.probabilities = (self.probabilities + fresh) / 2
        labels = self.probabilities.argmax(axis=1)
        cut = self.weights[labels[self.here] != labels[self.there]].sum() / 2
        energy = self.costs[np.arange(len(labels)), labels].sum(dtype=float) + self.alpha * cut
        residual = max(float(abs(self.probabilities - before).max()), abs(self.alpha - alpha))
        return Step(float(energy), residual=residual, extra={"alpha": self.alpha})

    def _support(self) -> Array:
        """(N, K): the weight of each point's neighbours in each class."""
        count = len(self.probabilities)
        return np.array(
            [np.bincount(self.here, p[self.there] * self.weights, count) for p in self.probabilities.T]
        ).T

    def _improve_alpha(self, support: Array) -> None:
        """Rising by at most a nat of a typical point's whole pull, so that no early mistake freezes."""
        unit, chosen = len(support) / self.weights.sum(), spread_sample(len(support), _ALPHA_SAMPLE)
        high = min(self.alpha + unit, _MOST_PULL * unit)
        self.alpha = likeliest_alpha(self.probabilities[chosen], -support[chosen], 0, high)


def _first_listings(edges: Array, count: int) -> Array:
    """The places in (E, 2) edges at which each pair first appears."""
    return np.unique(edges.min(axis=1) * count + edges.max(axis=1), return_index=True)[1]


def _checked(values: ArrayLike) -> Array:
    points = np.asarray(values, float)
    points = points[:, None] if points.ndim == 1 else points
    if points.ndim != 2 or not points.size:
        raise InputError(f"points must have shape (N,) or (N, C), not {np.shape(values)}")
    if not np.isfinite(points).all():
        raise InputError(f"point {np.isfinite(points).all(axis=1).argmin()} is not finite")
    return points
