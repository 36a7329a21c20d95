"""Rearranges a grid into lines of pixels that do not touch, so that a kernel can update a whole run at once.

Arrays in a layout are stored [line][label][position]. The same kernels serve 2-D and 3-D, and every
neighbourhood, because all that they know of the grid is a table of links between lines.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np

from mrfcli.kernels import packing
from mrfcli.model.arrays import Array
from mrfcli.model.grid import Grid
from mrfcli.threads import run_each, run_split


class Layout:
    """Where each pixel is stored, and the order in which runs of pixels are visited.

    Attributes:
        stride: the positions in a line, with at least one unused at each end.
        step: the distance in the flat image between a run's consecutive pixels.
        runs: (R, 4) line, first position, length, and the flat index of the first pixel; in visiting order.
        links: (lines, 2 D, 3) for the grid's D directions and then their opposites: the neighbours' line
            (-1 if there is none), the shift in position, and whether they are visited earlier.
    """

    stride: int
    step: int
    runs: Array
    links: Array

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.directions = np.concatenate([grid.offsets, -grid.offsets])

    def sweep[Outcome](self, update: Callable[[int, int], Outcome], work: float) -> list[Outcome]:
        """Call `update(first, last)` on all runs, in parallel only where they do not depend on each other.

        `work` is the rough cost of a pixel in nanoseconds.
        """
        raise NotImplementedError

    def everywhere[Outcome](self, update: Callable[[int, int], Outcome], work: float) -> list[Outcome]:
        """Like `sweep`, for an update in which order does not matter."""
        return run_split(update, len(self.runs), work * self.grid.size)

    def zeros(self, *planes: int, dtype: type = np.float32) -> Array:
        return _with_slack((len(self.links), *planes, self.stride), dtype)

    def pack(self, image: Array, into: Array) -> Array:
        """Copy (*shape) into (lines, stride)."""
        flat = np.ascontiguousarray(image, into.dtype).ravel()
        self.everywhere(partial(packing.pack, self.runs, self.step, flat, into), 1)
        return into

    def unpack(self, packed: Array) -> Array:
        """(lines, K, stride) float32 as (*shape, K). A pixel in no run is certain of label 0."""
        image = np.zeros((self.grid.size, packed.shape[1]), np.float32)
        if self.grid.mask is not None:
            image[:, 0] = 1
        self.everywhere(partial(packing.unpack, self.runs, self.step, packed, image), packed.shape[1])
        return image.reshape(*self.grid.shape, -1)

    def unpack_labels(self, packed: Array, image: Array) -> int:
        """Copy (lines, stride) over (*shape), and return how many labels that changed."""
        unpack = partial(packing.unpack_labels, self.runs, self.step, packed, image.reshape(-1))
        return sum(self.everywhere(unpack, 1))

    def edge_weights(self) -> Array:
        """(lines, D, stride): the weight of each pixel's forward edges; 0 where there is no edge."""
        weights = self.zeros(len(self.grid.offsets))
        for direction in range(len(self.grid.offsets)):
            self.pack(self.grid.weights(direction), weights[:, direction])
        return weights

    def _set_links(self, exists: Array, line: Array, shift: Array, earlier: Array) -> None:
        columns = np.broadcast_arrays(np.where(exists, line, -1), shift, earlier)
        self.links = np.ascontiguousarray(np.stack(columns, axis=-1), np.int32)


def _with_slack(shape: tuple[int, ...], dtype: type) -> Array:
    """Zeros, followed by room for a kernel to read the rest of a last vector."""
    return np.zeros(math.prod(shape) + 8, dtype)[:-8].reshape(shape)


def _stride(positions: int) -> int:
    """Long lines take an odd number of cache lines, so that their planes do not share cache sets."""
    return positions + 2 if positions < 62 else ((positions + 17) // 16 | 1) * 16


def _row_extents(grid: Grid) -> tuple[Array, Array]:
    """For each row, the first column inside the mask and the one past the last."""
    depth, height, width = grid.volume_shape
    if grid.mask is None:
        return np.zeros(depth * height, np.intp), np.full(depth * height, width)
    rows = grid.mask.reshape(-1, width)
    return rows.argmax(axis=1), (width - rows[:, ::-1].argmax(axis=1)) * rows.any(axis=1)


class Checkerboard(Layout):
    """Each row is two lines, its even and its odd pixels, visited colour by colour.

    There are two colours, or up to eight when diagonal pixels are neighbours. Runs stop short of the masked
    ends of a row.
    """

    def __init__(self, grid: Grid, longest_run: int) -> None:
        super().__init__(grid)
        depth, height, width = grid.volume_shape
        self.stride, self.step = _stride((width + 1) // 2), 2
        lines = np.arange(2 * depth * height)
        z, y, parity = lines // (2 * height), lines // 2 % height, lines % 2
        has_diagonals = (np.abs(grid.offsets).sum(axis=1) > 1).any()
        colour = z % 2 * 4 + y % 2 * 2 + parity if has_diagonals else (z + y + parity) % 2

        to_z, to_y, to_x = (here[:, None] + step for here, step in zip((z, y, parity), self.directions.T))
        exists = (to_z >= 0) & (to_z < depth) & (to_y >= 0) & (to_y < height)
        line = np.where(exists, (to_z * height + to_y) * 2 + to_x % 2, 0)
        self._set_links(exists, line, to_x // 2, colour[line] < colour[:, None])

        starts = np.arange(0, (width + 1) // 2, longest_run)
        line, start = np.repeat(np.argsort(colour, kind="stable"), len(starts)), np.tile(starts, len(lines))
        left, right = (ends[line // 2] + 1 - line % 2 for ends in _row_extents(grid))
        start, stop = np.maximum(start, left // 2), np.minimum(start + longest_run, right // 2)
        length = stop - start
        runs = np.stack([line, start + 1, length, line // 2 * width + 2 * start + line % 2], axis=1)
        self.runs = runs[length > 0]
        ends = np.searchsorted(colour[self.runs[:, 0]], range(9)).tolist()
        self._colours = [range(first, last) for first, last in pairwise(ends) if last > first] or [range(0)]

    def sweep[Outcome](self, update: Callable[[int, int], Outcome], work: float) -> list[Outcome]:
        share = work * self.grid.size / len(self._colours)
        return [outcome for colour in self._colours for outcome in run_split(update, colour, share)]

    def unpack_labels(self, packed: Array, image: Array) -> int:
        rows = image.reshape(-1, image.shape[-1])
        return sum(run_split(partial(packing.interleave_labels, packed, rows), len(rows), 0.1 * rows.size))

    def edge_weights(self) -> Array:
        """On a uniform grid all rows are alike, so only two lines are stored: even pixels and odd."""
        if not self.grid.is_uniform:
            return super().edge_weights()
        width = self.grid.shape[-1]
        x = 2 * (np.arange(self.stride) - 1) + np.arange(2)[:, None, None]
        to_x = x + self.grid.offsets[:, 2:]
        exists = (x >= 0) & (x < width) & (to_x >= 0) & (to_x < width)
        return np.multiply(exists, self.grid.strengths[:, None], out=_with_slack(exists.shape, np.float32))


class Wavefront(Layout):
    """Each anti-diagonal of a slice is a line. Visiting them in turn is the same as raster order.

    Diagonals wrap around, so the storage is no larger than the image. Threads work on blocks in a pipeline:
    a block may start once those before it, in its own band and in the band above, are done.
    """

    def __init__(self, grid: Grid, longest_run: int) -> None:
        super().__init__(grid)
        depth, height, width = grid.volume_shape
        skew = 2 if [0, 1, -1] in grid.offsets.tolist() else 1
        period = width + 1
        self.stride, self.step = _stride(height), width - skew
        z, diagonal = (part[:, None] for part in np.divmod(np.arange(depth * period), period))
        dz, dy, dx = self.directions.T
        line = (z + dz) * period + (diagonal + dx + skew * dy) % period
        self._set_links((z + dz >= 0) & (z + dz < depth), line, dy, np.arange(len(dy)) >= len(grid.offsets))

        band_height = -(-height // -(-height // longest_run))
        reach = width + skew * (band_height - 1)
        runs: Array = np.indices((depth, -(-height // band_height), reach)).reshape(3, -1)
        z, band, offset = runs
        top = band * band_height
        diagonal = offset + skew * top
        y = np.maximum(top, (diagonal - width) // skew + 1)
        length = np.minimum(np.minimum(top + band_height, height), diagonal // skew + 1) - y
        origin = (z * height + y) * width + diagonal - skew * y
        runs = np.stack([z * period + diagonal % period, y + 1, length, origin], axis=1)

        # A slice also waits for the next band and the next block of the slice before, hence the factor 3.
        stage = diagonal // max(64, reach // 6) + band + 3 * z
        block = (stage * depth + z) * (band[-1] + 1) + band
        order = np.flatnonzero(length > 0)
        order = order[np.argsort(block[order], kind="stable")]
        self.runs = runs[order]
        ends = [*np.flatnonzero(np.diff(block[order], prepend=-1)).tolist(), len(order)]
        stages: dict[int, list[tuple[int, int]]] = {}
        for first, last in pairwise(ends):
            stages.setdefault(int(stage[order[first]]), []).append((first, last))
        self._stages = list(stages.values())

    def sweep[Outcome](
        self, update: Callable[[int, int], Outcome], work: float, backward: bool = False
    ) -> list[Outcome]:
        """Going backward, `update` must visit its own runs from last to first."""
        work_per_run = work * self.grid.size / len(self.runs)
        outcomes = []
        for blocks in self._stages[:: -1 if backward else 1]:
            run_count = blocks[-1][1] - blocks[0][0]
            outcomes += run_each(lambda block: update(*block), blocks, work_per_run * run_count)
        return outcomes
