"""The values that classes are fitted to, in standard units so that no result depends on the image's own."""

from functools import cached_property

import numpy as np

from mrfcli.kernels import gaussians
from mrfcli.model.arrays import Array, Mask

_SAMPLE = 1 << 15
_FURTHEST = 1e6  # in standard units; its square over the least variance still fits single precision
_LEAST_SPREAD = 2e-3
_BINS_PER_UNIT = 512
# Off a whole number, so that the evenly spaced values of an integer image avoid the bins' edges.
_MIDDLE_BIN = 8192.4142


class Observations:
    """N points of C channels. In standard units, nearly all lie between -1 and 1.

    Attributes:
        values: (C, N) float32, equal to (given - centre) / scale.
        centre, scale: (C,) in the given units.
        least_variance: (C,) in standard units. No class is narrower, so none collapses onto one value.
    """

    def __init__(self, values: Array, centre: Array, scale: Array, least_variance: Array) -> None:
        self.values, self.centre, self.scale, self.least_variance = values, centre, scale, least_variance

    @classmethod
    def of(cls, points: Array, usable: Mask | None = None) -> Observations:
        """From (N, C) values of any type. Those not marked `usable` need not be finite, and become 0."""
        values = np.empty(points.shape[::-1], np.float32)
        centre, scale, step = np.empty((3, len(values)))
        chosen = spread_among(usable, len(points), _SAMPLE)
        for channel, row in enumerate(values):
            column = points[:, channel]
            sample = np.sort(column[chosen]).astype(np.float64)
            low, high = sample[len(sample) // 500], sample[-1 - len(sample) // 500]
            if low == high:
                counted = column if usable is None else column[usable]
                low, high = float(counted.min()), float(counted.max())
            centre[channel], scale[channel] = low / 2 + high / 2, high / 2 - low / 2 or abs(high) or 1.0
            gaps = np.diff(sample)
            # Few values are classes in themselves rather than the steps of a scale.
            step[channel] = gaps[gaps > 0].min() if np.count_nonzero(gaps) >= 16 else 0
            for first in range(0, len(row), _SAMPLE):
                part = (column[first : first + _SAMPLE] - centre[channel]) / scale[channel]
                np.clip(part, -_FURTHEST, _FURTHEST, out=row[first : first + _SAMPLE])
            if usable is not None:
                np.copyto(row, 0, where=~usable)
        return cls(values, centre, scale, np.maximum(step / scale / 2, _LEAST_SPREAD) ** 2)

    def __len__(self) -> int:
        return self.values.shape[1]

    @property
    def channels(self) -> int:
        return len(self.values)

    def holding(self, values: Array) -> Observations:
        """Other (C, M) values in the same standard units."""
        values = np.ascontiguousarray(values, np.float32)
        return Observations(values, self.centre, self.scale, self.least_variance)

    def take(self, points: Array) -> Observations:
        return self.holding(self.values.take(points, axis=1))

    @cached_property
    def distinct(self) -> tuple[Array, Array | None]:
        """(C, M) values, and the (N,) uint16 column of each point; None if each has its own.

        One channel is binned, finely near the bulk and ever more coarsely beyond, and a bin stands for the
        mean of its points. The statistics then cost the same for any number of points.
        """
        if self.channels > 1:
            return self.values, None
        bins = np.empty(len(self), np.uint16)
        counts, sums = np.zeros(2 * int(_MIDDLE_BIN), np.intp), np.zeros(2 * int(_MIDDLE_BIN))
        gaussians.bin_values(self.values[0], _BINS_PER_UNIT, _MIDDLE_BIN, bins, counts, sums)
        used = counts > 0
        ranks: Array = (np.cumsum(used) - used).astype(np.uint16)
        return (sums[used] / counts[used]).astype(np.float32)[None], ranks[bins]

    def pooled(self, weights: Array) -> Array:
        """(K, M) float32: the (N, K) weights of the points, added up for each distinct value."""
        values, index = self.distinct
        if index is not None:
            sums = np.zeros((values.shape[1], weights.shape[1]))
            gaussians.pool(index, weights.astype(np.float32, copy=False), sums)
            weights = sums
        return np.ascontiguousarray(weights.T, np.float32)


def spread_among(marked: Mask | None, count: int, size: int) -> Array:
    """The flat places of at most `size` of the marked points; with no marks, of all `count` points."""
    if marked is None:
        return spread_sample(count, size)
    # Thinning first spares listing every marked point of a large volume.
    thinned = spread_sample(count, size * count // max(int(np.count_nonzero(marked)), 1))
    places = (
        np.flatnonzero(marked)
        if size < 256 or len(thinned) > count // 8
        else thinned[marked.reshape(-1)[thinned]]
    )
    return places[spread_sample(len(places), size)]


def spread_sample(count: int, size: int) -> Array:
    """At most `size` places below `count`, in order: one from each of equal runs, in step with no pattern."""
    if count <= size:
        return np.arange(count)
    runs = np.arange(size)
    return ((runs + runs * 0.6180339887498949 % 1) * (count / size)).astype(np.intp)
