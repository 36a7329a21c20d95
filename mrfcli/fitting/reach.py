"""How easily each class reaches each pixel from its strokes. Colour alone says too little about objects."""

import numpy as np

from mrfcli.fitting.geodesic import FAR, geodesic_distances, squared_steps
from mrfcli.fitting.hidden import independent
from mrfcli.fitting.texture import local_means
from mrfcli.model.arrays import Array, Mask
from mrfcli.model.grid import Grid

_NEIGHBOURHOOD = 15  # pixels over which texture, and a box's object, are judged
_FIRST_COLOUR_WEIGHT = 0.2  # low, as strokes show few of an object's colours
_PLAIN_LEAD = 1.5
_FEWEST_SOURCES = 32
_RIM_SHARE = 2 / 3


class Reach:
    """Geodesic distances of two kinds: across changes of colour, and across changes in the likelier class.

    Attributes:
        sources: (K, *shape) where each class's paths begin.
        unmarked: (K,) the classes without strokes, whose sources are wherever their colours are surest.
        background: the class around the others: the one given, or the one nearest to most of the rim.
    """

    def __init__(self, grid: Grid, colours: Array, strokes: Mask, background: int | None) -> None:
        """`colours` is (C, *shape), and `strokes` (K, *shape)."""
        self._grid, self.sources, self.background = grid, strokes.copy(), background
        self._rim = _rim(np.ones(grid.shape, bool) if grid.mask is None else grid.mask)
        self._lengths = _colour_lengths(grid, colours)
        self._walls = np.zeros_like(self._lengths)
        for direction, walls in enumerate(self._walls if grid.mask is not None else ()):
            walls[grid.weights(direction) == 0] = FAR
        if background is not None and not strokes[background].any():
            self.sources[background] = self._rim & ~strokes.any(axis=0)
        self.unmarked = ~self.sources.reshape(len(strokes), -1).any(axis=1)
        self._by_colour = self._remoteness(self._lengths)

    def around_sources(self) -> Mask:
        """(K, *shape): the sources, grown where they are too few to show how much their colours vary."""
        grown = self.sources.copy()
        for own, remoteness in zip(grown, self._by_colour):
            if 0 < own.sum() < _FEWEST_SOURCES < own.size:
                distances = self._from(self._lengths, np.where(own, 0, FAR))
                limit = np.partition(distances, _FEWEST_SOURCES, axis=None)[_FEWEST_SOURCES]
                own |= (distances < limit) & (remoteness == 0)
        return grown

    def settle(self, colour: Array) -> Mask:
        """Find the background, and return the (K, *shape) pixels from which each class may first learn.

        `colour` is the (K, *shape) costs under the colours of the sources alone.
        """
        if self.unmarked.any():
            return self.sources | np.multiply.outer(self.unmarked, ~self.sources.any(axis=0))
        costs = self.costs(colour) + _FIRST_COLOUR_WEIGHT * colour
        if self.background is None:
            shares = np.bincount(costs.argmin(axis=0)[self._rim]) / self._rim.sum()
            if shares.max() > _RIM_SHARE:
                self.background = int(shares.argmax())
                self._by_colour = self._remoteness(self._lengths)
                costs = self.costs(colour) + _FIRST_COLOUR_WEIGHT * colour
        runner_up = np.sort(costs, axis=0)[min(1, len(costs) - 1)]
        return self.sources | (costs < runner_up - _PLAIN_LEAD)

    def costs(self, colour: Array) -> Array:
        """(K, *shape) costs of distance, given the (K, *shape) costs of colour."""
        likely = independent(colour.reshape(len(colour), -1).T).responsibilities.T.reshape(colour.shape)
        if self.unmarked.any():
            taken = self.sources[~self.unmarked].any(axis=0)
            for label in np.flatnonzero(self.unmarked):
                odds = local_means(likely[label], _NEIGHBOURHOOD) * ~taken
                self.sources[label] = odds > 0.9 * odds.max()
            self._by_colour = self._remoteness(self._lengths)
        changes = np.sqrt(squared_steps(self._grid, np.array([local_means(plane, 2) for plane in likely])))
        return 0.7 * self._by_colour + self._remoteness(_unit_mean(changes) + 0.2 * self._lengths)

    def _distances(self, lengths: Array) -> Array:
        return np.array([self._from(lengths, np.where(own, 0, FAR)) for own in self.sources])

    def _from(self, lengths: Array, start: Array) -> Array:
        return geodesic_distances(self._grid, lengths + self._walls, start)

    def _remoteness(self, lengths: Array) -> Array:
        """(K, *shape): the log of the distance from each class's sources, less that of the nearest."""
        distances = self._distances(lengths)
        least = distances.min(axis=0)
        reached = least[(least > 0) & (least < FAR)]
        typical = float(np.partition(reached, len(reached) // 2)[len(reached) // 2]) if reached.size else 1.0
        if self.background is not None:
            # The rim is probably background too, so it counts as a source some way off.
            from_rim = self._from(lengths, np.where(self._rim, typical, FAR))
            np.minimum(distances[self.background], from_rim, out=distances[self.background])
        logs = np.log(np.minimum(distances, 1e3 * typical) + 0.02 * typical)
        return logs - logs.min(axis=0)


def _colour_lengths(grid: Grid, colours: Array) -> Array:
    """(D, *shape): a little for the step itself, and the change of colour against the texture around it."""
    squares = _unit_mean(squared_steps(grid, colours.clip(-30, 30)))
    texture = local_means(np.minimum(squares.sum(axis=0) / max(len(squares), 1), 4), _NEIGHBOURHOOD)
    steps = (0.1 / grid.strengths).astype(np.float32).reshape(-1, *[1] * len(grid.shape))
    return _unit_mean(np.sqrt(squares / (texture + 0.1) ** 0.7)) + steps


def _unit_mean(values: Array) -> Array:
    return values / np.float32(values.mean(dtype=np.float64)) if values.any() else values


def _rim(inside: Mask) -> Mask:
    """The pixels at the edge of a region. An axis of a few slices has no edge."""
    core = inside.copy()
    for axis, size in enumerate(inside.shape):
        if size > 4:
            along, kept = inside.swapaxes(0, axis), core.swapaxes(0, axis)
            kept[1:-1] &= along[2:] & along[:-2]
            kept[[0, -1]] = False
    return inside & ~core if (inside & ~core).any() else inside
