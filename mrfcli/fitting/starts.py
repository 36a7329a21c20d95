"""Where EM begins on a grid: from an atlas, from seeds, or from k-means on values smoothed just enough."""

import itertools
import math

import numpy as np
from msgspec import Struct

from mrfcli.fitting.evidence import Evidence
from mrfcli.fitting.hidden import grouped, kmeans_start
from mrfcli.fitting.kmeans import nearest, starting_points
from mrfcli.fitting.observations import spread_among
from mrfcli.model.arrays import Array

# k-means is reliable once classes lie this many standard deviations of noise apart.
_SEPARATION = 3.5
_WIDEST = {2: 3, 3: 1}  # the radius of the smoothing, by the number of dimensions
_SEEDS_PER_CLASS = 2048


class Start(Struct, frozen=True):
    """A first label for some pixels, with every class among them."""

    places: Array
    labels: Array

    def groups(self, evidence: Evidence) -> list[Array]:
        """The (C, M) values of each class."""
        return grouped(evidence.observations.values[:, self.places], self.labels, self.labels.max() + 1)

    def landmarks(self) -> Array:
        """The place of a typical pixel of each class."""
        members = (self.places[self.labels == label] for label in range(self.labels.max() + 1))
        return np.array([places[len(places) // 2] for places in members])


def first_labels(evidence: Evidence, count: int, seed: int, least_share: float) -> Start:
    """Without seeds or a decisive atlas, the classes run from dark to bright."""
    places = starting_points(evidence.observations, count, evidence.usable)
    if evidence.priors is not None and count > 1:
        priors = evidence.priors[:, places]
        ranked = np.sort(priors, axis=0)
        decided = ranked[0] < ranked[1]
        labels = priors.argmin(axis=0)[decided]
        if np.bincount(labels, minlength=count).all():
            return Start(places[decided], labels)
    radius = _smoothing_radius(evidence, places, count)
    guide = _local_means(evidence, places, radius)
    own = evidence.observations.values[:, places].clip(-4, 4)
    if radius and guide.var(axis=1).sum() * _box_size(evidence, radius) < 1.3 * own.var(axis=1).sum():
        # Averaging shrank the spread as it shrinks pure noise, so neighbours say nothing here.
        radius, guide = 0, _local_means(evidence, places, 0)
    if evidence.seeds is not None:
        marked = [
            spread_among(evidence.seeds == k, evidence.grid.size, _SEEDS_PER_CLASS) for k in range(count)
        ]
        if all(len(own) for own in marked):
            centres = np.array([_local_means(evidence, own, radius).mean(axis=1) for own in marked])
            held = np.concatenate(marked)
            return Start(
                np.concatenate([places, held]),
                np.concatenate([nearest(guide, centres), evidence.seeds[held]]),
            )
    labels = kmeans_start(evidence.observations.take(places), count, seed, guide, least_share)
    brightness = np.bincount(labels, guide[0]) / np.bincount(labels)
    return Start(places, np.argsort(np.argsort(brightness))[labels])


def _smoothing_radius(evidence: Evidence, places: Array, count: int) -> int:
    """The least radius at which evenly spaced classes would stand clear of the pixel noise."""
    grid, values = evidence.grid, evidence.observations.values
    if not len(grid.offsets) or count == 1:
        return 0
    others, exists = evidence.beside(places, grid.offsets[grid.strengths.argmax()])
    if not exists.any():
        return 0
    steps = np.sort(np.abs(values[:, places[exists]] - values[:, others[exists]]))
    noise = float((steps[:, steps.shape[1] // 2] ** 2).sum()) / 0.91  # the median, for a Gaussian
    signal = max(float(values[:, places].clip(-2, 2).var(axis=1).sum()) - noise, 1e-9)
    needed = _SEPARATION**2 * noise / (12 * signal / (count**2 - 1))
    widest = _WIDEST[len(grid.shape)]
    return next((radius for radius in range(widest) if _box_size(evidence, radius) >= needed), widest)


def _box_size(evidence: Evidence, radius: int) -> int:
    return math.prod(min(size, 2 * radius + 1) for size in evidence.grid.shape)


def _local_means(evidence: Evidence, places: Array, radius: int) -> Array:
    """(C, M): the mean of the usable pixels in a box around each place."""
    values = evidence.observations.values
    if not radius:
        return values[:, places]
    sums, counts = np.zeros((len(values), len(places)), np.float32), np.zeros(len(places), np.float32)
    spans = [range(-radius, radius + 1) if size > 1 else (0,) for size in evidence.grid.volume_shape]
    for step in itertools.product(*spans):
        others, exists = evidence.beside(places, np.array(step))
        sums += values[:, others].clip(-4, 4) * exists  # a hot pixel must not spread
        counts += exists
    return sums / np.maximum(counts, 1)
