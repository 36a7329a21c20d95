"""A field copied into a layout, and the part that all solvers working in a layout share."""

from functools import partial

import numpy as np

from mrfcli.kernels import packing
from mrfcli.model.arrays import Array, label_dtype
from mrfcli.model.field import Field
from mrfcli.model.unary import FORBIDDEN
from mrfcli.solvers.base import Solver
from mrfcli.solvers.driver import Step
from mrfcli.solvers.layout import Layout
from mrfcli.solvers.settings import Inference

LONGEST_RUN = 256  # the length of the kernels' scratch rows


class PackedField:
    """The arrays that the kernels read.

    Attributes:
        costs: (lines, K, stride) with each pixel's least cost taken off, unless others are given.
        floor: the sum of what was taken off.
        weights: the layout's edge weights.
        table: the penalty in single precision.
        labels: (lines, stride) a labelling to work on.
    """

    def __init__(self, field: Field, layout: Layout, costs: Array | None = None) -> None:
        self.layout, self.penalty = layout, field.penalty
        self.costs, self.floor = _pack_costs(field, layout) if costs is None else (costs, 0.0)
        self.weights = layout.edge_weights()
        self.table = field.penalty.table.astype(np.float32)
        self.labels = layout.zeros(dtype=np.uint16)


def _pack_costs(field: Field, layout: Layout) -> tuple[Array, float]:
    costs, floors = layout.zeros(field.label_count), np.zeros(len(layout.runs))
    index = None if field.unary.index is None else field.unary.index.astype(np.uint16, copy=False).ravel()
    mask = None if field.grid.mask is None else field.grid.mask.view(np.uint8).ravel()
    source = (layout.runs, layout.step, field.unary.table, index, mask, FORBIDDEN)
    layout.everywhere(partial(packing.pack_costs, *source, costs, floors), 2 + field.label_count)
    return costs, float(floors.sum())


def pack_rows(field: Field, layout: Layout, values: Array, outside: float) -> Array:
    """(lines, stride): one value for each row of the unary table, placed at the pixels that use the row."""
    packed, index, mask = layout.zeros(dtype=values.dtype.type), field.unary.index, field.grid.mask
    if index is None or mask is not None:
        image = values.reshape(field.grid.shape) if index is None else values[index]
        return layout.pack(image if mask is None else np.where(mask, image, outside), packed)
    layout.everywhere(
        partial(packing.pack_looked_up, layout.runs, layout.step, values, index.ravel(), packed), 0.3
    )
    return packed


def cost_unit(field: Field) -> float:
    """A cost that matters in this model: the typical stake of a pixel, or the penalty if that is smaller.

    Residuals and temperatures are measured in it, so that scaling the whole energy changes nothing.
    """
    table = field.unary.table
    stakes = np.ptp(table[:: len(table) // 509 + 1], axis=1)
    stakes = np.sort(stakes[(stakes > 0) & (stakes < FORBIDDEN / 2)])
    candidates = [*stakes[len(stakes) // 2 :][:1].tolist(), float(np.ptp(field.penalty.table))]
    return min((candidate for candidate in candidates if candidate > 0), default=1.0)


class LayoutSolver(Solver[Field]):
    """Follows a packed labelling in image order, where its energy is known, and remembers the best."""

    layout: Layout

    def __init__(self, field: Field, settings: Inference, start: Array | None = None) -> None:
        super().__init__(field, settings)
        self.current = np.zeros(field.grid.shape, label_dtype(field.label_count))
        self._best: Array | None = None
        self._energy: float | None = None

    def assess(self, packed_labels: Array) -> Step:
        """Make a packed labelling the current one. Nothing counts as changed the first time."""
        is_first = self._energy is None
        changed = self.layout.unpack_labels(packed_labels, self.current)
        if is_first or changed:
            self._energy = self.field.energy(self.current)
        return Step(self._energy, changed=None if is_first else changed)

    def keep(self) -> None:
        if self.gives_marginals:
            return
        if self._best is None:
            self._best = np.empty_like(self.current)
        self._best[...] = self.current

    def labels(self) -> Array:
        return self.current if self._best is None else self._best

    def packed_start(self, start: Array) -> Array:
        """(lines, stride) labels from a hint of labels or of probabilities."""
        labels = start if start.ndim == self.current.ndim else start.argmax(axis=-1)
        return self.layout.pack(labels, self.layout.zeros(dtype=np.uint16))
