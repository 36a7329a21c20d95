"""What each pixel pays for each label."""

import numpy as np
from msgspec import Struct

from mrfcli.model.arrays import Array, Mask, Window, value_counts

# The cost of a label that a hard constraint rules out. It is finite, so that no difference is ever NaN.
FORBIDDEN = 1e30


class Unary(Struct, frozen=True):
    """Costs in nats, finite and at most FORBIDDEN, stored per pixel or per observed value.

    Attributes:
        table: (rows, K) float32 or float64, in any memory order.
        index: (*shape) contiguous uint8 or uint16, each pixel's row; or None for a row per pixel.
    """

    table: Array
    index: Array | None = None

    @classmethod
    def per_pixel(cls, costs: Array) -> Unary:
        """From (*shape, K). A view of class-first memory is taken as it is, without a copy."""
        costs = costs if costs.dtype == np.float64 else costs.astype(np.float32, copy=False)
        return cls(costs.reshape(-1, costs.shape[-1]))

    @property
    def label_count(self) -> int:
        return self.table.shape[1]

    def dense(self, shape: tuple[int, ...]) -> Array:
        """(*shape, K); not a copy if the costs are stored per pixel."""
        return self.table.reshape(*shape, -1) if self.index is None else self.table[self.index]

    def totals(self, where: Mask | None) -> Array:
        """(K,): what it costs to give one label to all pixels, or to those marked."""
        if self.index is None:
            return self.table.sum(axis=0, dtype=float, where=where is None or where.reshape(-1, 1))
        rows = self.index.ravel() if where is None else self.index[where]
        return np.einsum("r,rk", value_counts(rows, len(self.table)), self.table.astype(float))

    def without_data(self, where: Mask) -> Unary:
        """The same costs, but with every label free at some pixels."""
        return self._replacing(where, np.zeros((1, self.label_count)), 0)

    def fixing(self, where: Mask, labels: Array) -> Unary:
        """The same costs, but with some pixels held at their label in the image `labels`."""
        return self._replacing(where, FORBIDDEN * (1 - np.eye(self.label_count)), labels[where])

    def crop(self, shape: tuple[int, ...], window: Window) -> Unary:
        if self.index is None:
            return Unary.per_pixel(self.dense(shape)[window])
        return Unary(self.table, np.ascontiguousarray(self.index[window]))

    def _replacing(self, where: Mask, rows: Array, choice: Array | int) -> Unary:
        index_type = np.min_scalar_type(len(self.table) + len(rows) - 1)
        if self.index is None or index_type.itemsize > 2:
            costs = self.dense(where.shape).copy("K")
            costs[where] = rows[choice]
            return Unary.per_pixel(costs)
        index = self.index.astype(index_type)
        index[where] = np.asarray(choice, index_type) + len(self.table)
        return Unary(np.concatenate([self.table, rows]), index)
