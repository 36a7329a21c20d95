"""All that is known about each pixel of a segmentation, and a bounded sample of it to fit on."""

import math

import numpy as np
from msgspec import Struct, structs

from mrfcli.fitting.gaussians import Gaussians
from mrfcli.fitting.observations import Observations, spread_among
from mrfcli.model.arrays import Array, Mask
from mrfcli.model.grid import Grid
from mrfcli.model.unary import Unary

_TILE_SIDES = {2: 32, 3: 12}


class Evidence(Struct, frozen=True):
    """Flat arrays with an entry for each of a grid's N pixels.

    Attributes:
        usable: (N,) the pixels that are in the mask and carry data; None for all.
        priors: (K, N) float32 costs from an atlas.
        seeds: (N,) int16, the class that a pixel must have, or -1.
    """

    grid: Grid
    observations: Observations
    usable: Mask | None = None
    priors: Array | None = None
    seeds: Array | None = None

    @property
    def extent(self) -> int:
        """How many pixels are usable."""
        return self.grid.size if self.usable is None else int(np.count_nonzero(self.usable))

    def unary(self, classes: Gaussians) -> Unary:
        table, index = classes.cost_table(self.observations)
        if index is not None and self.priors is None:
            return self._constrained(Unary(np.ascontiguousarray(table), index.reshape(self.grid.shape)))
        return self.with_costs(table if index is None else table.T.take(index, axis=1).T)

    def with_costs(self, costs: Array) -> Unary:
        """The whole unary term, from the (N, K) costs of the data, which it overwrites."""
        if (unobserved := self._unobserved()) is not None:
            costs[unobserved] = 0
        if self.priors is not None:
            costs += self.priors.T
        return self._seeded(Unary(costs))

    def sample(self, size: int) -> Array:
        """The places of at most `size` usable pixels."""
        return spread_among(self.usable, self.grid.size, size)

    def beside(self, places: Array, step: Array) -> tuple[Array, Mask]:
        """The pixels one (z, y, x) step from `places`, and which of them exist and are usable."""
        shape = self.grid.volume_shape
        moved = np.array(np.unravel_index(places, shape)) + step[:, None]
        others = np.ravel_multi_index(tuple(moved), shape, mode="clip")
        exists = np.logical_and.reduce((moved >= 0) & (moved < np.array(shape)[:, None]))
        return others, exists if self.usable is None else exists & self.usable[others]

    def tiles(self, pixels: int, landmarks: Array) -> Evidence:
        """Tiles with about `pixels` usable pixels in all, among them those at the flat places `landmarks`.

        They lie side by side along the last axis, a masked column apart.
        """
        grid, shape = self.grid, np.array(self.grid.shape)
        if grid.size <= 1.25 * pixels:
            return self
        sides = np.minimum(shape, _TILE_SIDES[len(shape)])
        counts = tuple(-(-shape // sides))

        def tile_of(places: Array) -> Array:
            return np.ravel_multi_index(tuple(np.unravel_index(places, grid.shape) // sides[:, None]), counts)

        # Every tile with data is as likely to be drawn as any other, so that no kind of pixel is favoured.
        filled = np.bincount(tile_of(self.sample(16 * math.prod(counts))), minlength=math.prod(counts)) > 0
        wanted = min(math.ceil(filled.sum() * pixels / self.extent), 4 * pixels // sides.prod())
        chosen = sorted({*spread_among(filled, len(filled), wanted).tolist(), *tile_of(landmarks).tolist()})
        corners = np.array(np.unravel_index(chosen, counts)) * sides[:, None]

        cell = (*sides[:-1], 1, sides[-1] + 1)
        within = np.indices(cell, sparse=True)
        at = [corner[:, None] + offset for corner, offset in zip(corners, (*within[:-2], within[-1]))]
        mask = within[-1] < sides[-1]
        for coordinate, size in zip(at, shape):
            mask = mask & (coordinate < size)
        places = np.ravel_multi_index(tuple(at), grid.shape, mode="clip").reshape(*sides[:-1], -1)
        mask = mask.reshape(places.shape) & (grid.mask is None or grid.mask.reshape(-1)[places])
        modulation = (
            None
            if grid.modulation is None
            else grid.modulation.reshape(len(grid.offsets), -1).take(places, 1)
        )
        flat = places.reshape(-1)
        return Evidence(
            structs.replace(grid, shape=places.shape, modulation=modulation, mask=mask),
            self.observations.take(flat),
            mask.reshape(-1) & (self.usable is None or self.usable[flat]),
            None if self.priors is None else self.priors.take(flat, axis=1),
            None if self.seeds is None else self.seeds[flat],
        )

    def _unobserved(self) -> Mask | None:
        if self.usable is None:
            return None
        missing = ~self.usable if self.grid.mask is None else self.grid.mask.reshape(-1) & ~self.usable
        return missing if missing.any() else None

    def _constrained(self, unary: Unary) -> Unary:
        unobserved = self._unobserved()
        return self._seeded(
            unary if unobserved is None else unary.without_data(unobserved.reshape(self.grid.shape))
        )

    def _seeded(self, unary: Unary) -> Unary:
        if self.seeds is None:
            return unary
        seeds = self.seeds.reshape(self.grid.shape)
        return unary.fixing(seeds >= 0, seeds)
