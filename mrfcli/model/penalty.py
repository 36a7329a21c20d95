"""What two neighbours pay for their labels, and the structure in it that solvers can exploit."""

from functools import cached_property

import numpy as np

from mrfcli.model.arrays import Array


class Penalty:
    """alpha * V(a, b) as a symmetric (K, K) table.

    Structure is read off the table, so a new pairwise kind gets the fastest valid solver and message
    without saying anything about itself.
    """

    def __init__(self, table: Array) -> None:
        self.table = np.ascontiguousarray(table, np.float64)
        self.cap = float(self.table.max())
        self._slack = 1e-9 * float(np.abs(self.table).max())

    @classmethod
    def potts(cls, count: int, alpha: float) -> Penalty:
        return cls(alpha * (1 - np.eye(count)))

    @cached_property
    def gaps(self) -> Array:
        """(K, K): how many labels apart a and b are."""
        labels = np.arange(len(self.table), dtype=np.int16)
        return np.abs(labels[:, None] - labels)

    @cached_property
    def is_potts(self) -> bool:
        """Equal labels are free, and all others cost `cap`, which is not negative."""
        return self._equals(self.cap * (self.gaps > 0)) and self.cap >= 0

    @cached_property
    def is_linear(self) -> bool:
        """The cost rises evenly from 0 with the gap between the labels, up to `cap`."""
        slope = self.table[0, :2].max()
        return self._equals(np.minimum(slope * self.gaps, self.cap))

    @cached_property
    def is_convex(self) -> bool:
        """The cost is a convex function of the difference between the labels."""
        profile = self.table[0]
        mirrored = np.concatenate([profile[1:2], profile])
        return self._equals(profile[self.gaps]) and bool((np.diff(mirrored, 2) >= -self._slack).all())

    @cached_property
    def allows_swaps(self) -> bool:
        """V(a, a) + V(b, b) <= 2 V(a, b): a cut solves the choice between any two labels."""
        own = self.table.diagonal()
        return bool((own[:, None] + own <= 2 * self.table + self._slack).all())

    @cached_property
    def is_metric(self) -> bool:
        """V(a, b) + V(c, c) <= V(a, c) + V(c, b): a cut solves the expansion of any label."""
        if self.is_potts or self.is_linear:
            return True
        return all(
            (self.table + row[label] <= row[:, None] + row + self._slack).all()
            for label, row in enumerate(self.table)
        )

    @cached_property
    def band(self) -> int:
        """Labels further apart than this cost `cap`."""
        return int(self.gaps[self.table < self.cap].max(initial=0))

    def _equals(self, other: Array) -> bool:
        return bool((np.abs(self.table - other) <= self._slack).all())
