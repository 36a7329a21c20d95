"""Swendsen-Wang sampling, which stays quick at and beyond a Potts model's phase transition."""

import numpy as np

from mrfcli.kernels import clusters
from mrfcli.model.arrays import Array
from mrfcli.model.field import Field
from mrfcli.solvers.sampling import Gibbs
from mrfcli.solvers.settings import Inference


class SwendsenWang(Gibbs):
    """Relabels whole clusters before each Gibbs sweep. A penalty other than Potts gets the sweeps alone."""

    def __init__(self, field: Field, settings: Inference, start: Array | None = None) -> None:
        super().__init__(field, settings, start)
        unary = field.unary
        self._chances = -np.expm1(-field.grid.weights_by_row(max(field.penalty.cap, 0)))
        self._roots = np.empty(field.grid.size, np.int32)
        self._sample = np.zeros_like(self.current)
        self._index = None if unary.index is None else unary.index.astype(np.uint16).ravel()
        self._stakes = np.empty(field.grid.size if np.ptp(unary.table, axis=1).any() else 0)

    @classmethod
    def bytes_per_pixel(cls, field: Field, settings: Inference) -> float:
        chances = 0 if field.grid.is_uniform else 4 * len(field.grid.offsets)
        return super().bytes_per_pixel(field, settings) + 16 + chances

    def advance(self, chain: Array, sums: Array | None) -> None:
        if self.field.penalty.is_potts:
            self._move_clusters(chain)
        super().advance(chain, sums)

    def _move_clusters(self, chain: Array) -> None:
        grid, sample = self.field.grid, self._sample
        keys = np.array([self.next_key() for _ in range(len(grid.offsets) + 2)], np.uint64)
        self.layout.unpack_labels(chain, sample)
        rows = sample.reshape(-1, sample.shape[-1])
        clusters.join(rows, grid.volume_shape[1], grid.offsets, self._chances, keys[2:], self._roots)
        costs = (self.field.unary.table, self._index)
        clusters.relabel(rows.ravel(), self._roots, *costs, self.field.label_count, keys, self._stakes)
        if grid.mask is not None:
            sample *= grid.mask
        self.layout.pack(sample, chain)
