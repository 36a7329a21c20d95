"""A discrete Markov random field on a grid, and its energy."""

import numpy as np
from msgspec import Struct

from mrfcli.kernels import energy
from mrfcli.model.arrays import Array, Window, label_dtype
from mrfcli.model.grid import Grid
from mrfcli.model.penalty import Penalty
from mrfcli.model.unary import Unary
from mrfcli.threads import run_split

MAX_LABELS = 1024


class Field(Struct, frozen=True):
    """E(x) = sum of unary(i, x_i) + sum over edges of weight * penalty(x_i, x_j), and p(x) ~ exp(-E).

    Pixels outside the grid's mask cost nothing, and solvers give them label 0.
    """

    grid: Grid
    unary: Unary
    penalty: Penalty

    @property
    def label_count(self) -> int:
        return self.unary.label_count

    def energy(self, labels: Array) -> float:
        """The energy of a labelling of shape `grid.shape`, in double precision."""
        grid, index = self.grid, self.unary.index
        depth, height, width = grid.volume_shape
        rows = np.ascontiguousarray(labels, label_dtype(self.label_count)).reshape(-1, width)
        mask = None if grid.mask is None else grid.mask.view(np.uint8).reshape(rows.shape)
        modulation = None if grid.modulation is None else grid.modulation.reshape(-1, *rows.shape)
        index = None if index is None else index.reshape(rows.shape)
        narrow, wide = (index, None) if index is None or index.itemsize == 1 else (None, index)
        edges = (height, grid.offsets, grid.strengths, modulation, mask)
        sums = np.zeros(depth * height)

        def add_rows(first: int, last: int) -> None:
            energy.data_costs(rows, self.unary.table, narrow, wide, mask, sums, first, last)
            energy.pair_costs(rows, *edges, self.penalty.table, self.penalty.is_potts, sums, first, last)

        run_split(add_rows, len(rows), work=rows.size * (0.1 if self.unary.table.size == 4 else 2))
        return float(sums.sum())

    def crop(self, window: Window) -> Field:
        return Field(self.grid.crop(window), self.unary.crop(self.grid.shape, window), self.penalty)
