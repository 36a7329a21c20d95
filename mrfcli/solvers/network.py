"""A flow network on a grid, and its minimum cut."""

from itertools import pairwise

import numpy as np

from mrfcli.errors import InputError
from mrfcli.kernels import maxflow
from mrfcli.model.grid import Grid
from mrfcli.threads import run_each

NODE = np.dtype(
    [("excess", "f4"), ("stamp", "i4"), ("depth", "u1"), ("parent", "i1"), ("tree", "i1"), ("queued", "i1")]
)
_BAND_PIXELS = 1 << 15
_BAND_LAYERS = 48
# Shares of pixels with a deficit. Most moves change little, and then it is quicker to visit only those.
_WORTH_SWEEPING, _WORTH_MEETING = 0.03, 0.03

_Search = tuple[int, bool]  # how a band's search ended: its time, and whether both trees grew


class Network:
    """Capacities, which the owner fills in, and the search that turns them into a cut.

    Attributes:
        steps: (2 D,) how far each arc leads in raster order. Arc 2 d follows direction d; 2 d + 1 opposes it.
        nodes: (N,) each pixel's `excess` and, after `cut`, its `tree`: negative on the sink's side.
        residual: (N, 2 D) the capacity left in the arcs that leave each pixel.
    """

    def __init__(self, grid: Grid) -> None:
        if grid.size >= 2**31:
            raise InputError("a cut takes fewer than 2^31 pixels; lower --max-memory to solve in tiles")
        _, height, width = grid.volume_shape
        forward = grid.offsets @ (height * width, width, 1)
        self.steps = np.stack([forward, -forward], axis=1).astype(np.int32).ravel()
        self.nodes = np.empty(grid.size, NODE)
        self.residual = np.empty((grid.size, len(self.steps)), np.float32)
        self._axial_arcs = 2 * np.flatnonzero(np.abs(grid.offsets).sum(axis=1) == 1)[::-1]
        self._reach = int(forward.max(initial=1))
        # Bands depend on the shape alone, so the flow is the same on any number of threads.
        bands = max(1, grid.size // max(_BAND_PIXELS, _BAND_LAYERS * self._reach))
        bands = 1 << (bands.bit_length() - 1)
        self._seams = [grid.size * band // bands for band in range(bands + 1)]

    @staticmethod
    def bytes_per_pixel(grid: Grid) -> int:
        return NODE.itemsize + 8 + 8 * len(grid.offsets)

    def cut(self) -> None:
        """Push a maximum flow: in each band alone, then across the seams as pairs of bands are joined."""
        seams, work = self._seams, 30 * len(self.nodes)
        if not len(self.steps):
            maxflow.plant(self.nodes, 0, len(self.nodes))
            return
        searches = run_each(self._solve_band, list(pairwise(seams)), work)
        while len(seams) > 2:
            joins = [(*seams[i : i + 3], *map(max, *searches[i : i + 2])) for i in range(0, len(searches), 2)]
            searches = run_each(self._join_bands, joins, work)
            seams = seams[::2]

    def _solve_band(self, band: tuple[int, int]) -> _Search:
        size = band[1] - band[0]
        deficits = maxflow.plant(self.nodes, *band)
        if deficits > _WORTH_SWEEPING * size:
            for arc in self._axial_arcs:
                maxflow.sweep(self.nodes, self.residual, arc, self.steps[arc], *band)
            deficits = maxflow.plant(self.nodes, *band)
        return self._search(band, band, 1, deficits > _WORTH_MEETING * size)

    def _join_bands(self, join: tuple[int, ...]) -> _Search:
        first, seam, last, time, both_grow = join
        return self._search((first, last), (seam - self._reach, seam + self._reach), time, bool(both_grow))

    def _search(self, band: tuple[int, int], wake: tuple[int, int], time: int, both_grow: bool) -> _Search:
        arrays = (self.nodes, self.residual, self.steps, np.empty((2, band[1] - band[0]), np.int32))
        return maxflow.search(*arrays, *band, *wake, time, both_grow), both_grow
