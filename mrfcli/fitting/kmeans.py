"""k-means, and the first partition of the points that it gives to EM."""

import numpy as np

from mrfcli.errors import InputError
from mrfcli.fitting.observations import Observations, spread_among
from mrfcli.model.arrays import Array, Mask

_ITERATIONS = 100
_SAMPLE = 1 << 13


def kmeans(values: Array, count: int, seed: int, restarts: int = 4) -> list[Array]:
    """The (K, C) centres that restarts on (C, M) values reach, the tightest first.

    With fewer than `count` different values, there are fewer centres.
    """
    points = values.astype(np.float64)
    weights: Array = np.ones(values.shape[1])
    if len(values) == 1:
        levels, weights = np.unique(points, return_counts=True)
        points = levels[None]
    generator = np.random.default_rng(seed)
    found = dict(_lloyd(points, weights, _seeded(points, weights, count, generator)) for _ in range(restarts))
    return [found[error] for error in sorted(found)]


def nearest(values: Array, centres: Array) -> Array:
    """(M,): the nearest of the (K, C) centres to each of the (C, M) values."""
    return (values.T @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)


def split_evenly(values: Array, count: int) -> Array:
    """(M,) labels for up to `count` groups, by cutting the broadest in two along its main axis each time."""
    labels = np.zeros(values.shape[1], np.intp)
    cuts = [_main_cut(values)]
    while len(cuts) < count:
        group = max(range(len(cuts)), key=lambda place: cuts[place][0])
        spread, side = cuts[group]
        if spread <= 0:
            break
        labels[np.flatnonzero(labels == group)[side]] = len(cuts)
        cuts[group] = _main_cut(values[:, labels == group])
        cuts.append(_main_cut(values[:, labels == len(cuts)]))
    return labels


def starting_points(observations: Observations, count: int, usable: Mask | None = None) -> Array:
    """The places of a sample that holds at least `count` different values, or an error that says why not.

    The extremes are in it, so that a rare bright class is not lost.
    """
    values = observations.values
    chosen = spread_among(usable, len(observations), _SAMPLE)
    if len(observations) > _SAMPLE:
        extremes = np.concatenate([values.argmin(axis=1), values.argmax(axis=1)])
        chosen = np.concatenate([chosen, extremes if usable is None else extremes[usable[extremes]]])
    if len(_first_different(values[:, chosen], count, None)) == count:
        return chosen
    different = _first_different(values, count, usable)
    if len(different) == count:
        return np.concatenate([chosen, different])
    if len(different) == 1:
        raise InputError("there is only 1 value, so there is nothing to separate; only -k 1 would work")
    found = len(different)
    raise InputError(
        f"there are only {found} different values, too few for {count} classes; -k {found} would work"
    )


def _first_different(values: Array, most: int, usable: Mask | None) -> Array:
    """The places at which up to `most` different values first occur."""
    fresh = np.ones(values.shape[1], bool) if usable is None else usable.copy()
    places: list[int] = []
    while len(places) < most and fresh.any():
        places.append(int(fresh.argmax()))
        fresh &= (values != values[:, places[-1], None]).any(axis=0)
    return np.array(places)


def _seeded(points: Array, weights: Array, count: int, generator: np.random.Generator) -> Array:
    """Greedy k-means++: each centre is the best of a few drawn in proportion to squared distance."""
    centres: list[Array] = []
    distances = np.full(len(weights), np.inf)
    while len(centres) < count and distances.any():
        odds = np.cumsum(weights * distances if centres else weights)
        drawn = points.T[np.searchsorted(odds, generator.random(3) * odds[-1], "right")]
        trials = np.minimum(((points - drawn[..., None]) ** 2).sum(axis=1), distances)
        best = (trials @ weights).argmin()
        centres.append(drawn[best])
        distances = trials[best]
    return np.array(centres)


def _lloyd(points: Array, weights: Array, centres: Array) -> tuple[float, Array]:
    """The log of the squared error, rounded so that one optimum counts once, and the centres."""
    weighted = points * weights
    for _ in range(_ITERATIONS):
        labels = nearest(points, centres)
        masses = np.bincount(labels, weights, len(centres))[:, None]
        sums = np.transpose([np.bincount(labels, row, len(centres)) for row in weighted])
        previous, centres = centres, np.divide(sums, masses, out=centres.copy(), where=masses > 0)
        if np.abs(centres - previous).max() < 1e-3:
            break
    error = ((points - centres[labels].T) ** 2).sum(axis=0) @ weights
    return round(float(np.log(error + 1e-300)), 2), centres


def _main_cut(values: Array) -> tuple[float, Array]:
    """The sum of squares along the main axis of (C, M) values, and which lie on its positive side."""
    centred = values - values.mean(axis=1, keepdims=True, dtype=np.float64)
    spreads, axes = np.linalg.eigh(centred @ centred.T)
    side = axes[:, -1] @ centred > 0
    return float(spreads[-1]) if 0 < side.sum() < len(side) else 0.0, side
