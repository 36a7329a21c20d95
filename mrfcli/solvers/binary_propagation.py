"""Checkerboard max-product for two labels, in 16-bit integers.

Integers are twice as dense as floats, and exact: messages reach true fixed points, so settled parts of the
image can be skipped.
"""

import math
from functools import partial

import numpy as np

from mrfcli.kernels import binary_messages
from mrfcli.model.arrays import Array
from mrfcli.model.field import Field
from mrfcli.solvers.driver import Step
from mrfcli.solvers.layout import Checkerboard
from mrfcli.solvers.packed import LayoutSolver, cost_unit, pack_rows
from mrfcli.solvers.settings import Inference

_LONGEST_RUN = 256
_MOST_PULL = 16000  # all of a pixel's edges together; its evidence may add as much again
_LEAST_RESOLUTION = 128  # integer steps in a cost that matters


class BinaryMaxProduct(LayoutSolver):
    max_stalled_iterations = 3

    def __init__(self, field: Field, settings: Inference, start: Array | None = None) -> None:
        super().__init__(field, settings)
        layout = self.layout = Checkerboard(field.grid, _LONGEST_RUN)
        scale, table = _steps_per_nat(field), field.unary.table
        self._unit = scale * cost_unit(field)
        if field.unary.index is None:
            least = np.minimum(table[:, 0], table[:, 1])
            self.floor = float(
                least.sum(dtype=float, where=field.grid.mask is None or field.grid.mask.ravel())
            )
        # Evidence beyond what the edges can outweigh is clipped, and faint evidence keeps its sign.
        odds = np.clip(table[:, 0] - table[:, 1], -(_MOST_PULL + 100) / scale, (_MOST_PULL + 100) / scale)
        steps = np.rint(odds * scale)
        evidence = pack_rows(
            field, layout, np.where(steps, steps, np.sign(odds)).astype(np.int16), outside=-1
        )
        weights = np.rint(layout.edge_weights() * (field.penalty.cap * scale)).astype(np.int16)
        messages = layout.zeros(len(layout.directions), dtype=np.int16)
        self._labels = layout.zeros(dtype=np.uint16)
        unsettled = np.zeros((len(layout.links), layout.stride // _LONGEST_RUN + 3), np.uint8)
        unsettled[layout.runs[:, 0], (layout.runs[:, 1] - 1) // _LONGEST_RUN + 1] = 2  # never visited
        arrays = (layout.runs, layout.links, weights, evidence, messages, self._labels, unsettled)
        self._update = partial(binary_messages.update, *arrays, _LONGEST_RUN)

    @classmethod
    def suits(cls, field: Field, settings: Inference) -> bool:
        """A checkerboard carries news two pixels an iteration: too slowly for chains and for holes."""
        table = field.unary.table
        return (
            field.label_count == 2
            and np.mean(table[:, 0] == table[:, 1]).item() < 0.01
            and field.penalty.is_potts
            and not field.grid.is_chain
            and settings.schedule in ("auto", "checkerboard")
            and not settings.damping
            and _steps_per_nat(field) * cost_unit(field) >= _LEAST_RESOLUTION
        )

    @classmethod
    def bytes_per_pixel(cls, field: Field, settings: Inference) -> float:
        per_edge = 4 if field.grid.is_uniform else 14
        return 6 + per_edge * len(field.grid.offsets) + (16 if field.unary.index is None else 0)

    def step(self) -> Step:
        residual = max(self.layout.sweep(self._update, 0.3 * len(self.field.grid.offsets)))
        step = self.assess(self._labels)
        step.residual = residual / self._unit
        return step


def _steps_per_nat(field: Field) -> float:
    """A power of two, so that costs which tie exactly still tie as integers."""
    grid = field.grid
    pull = (
        2
        * field.penalty.cap
        * grid.strengths.sum()
        * (1 if grid.modulation is None else grid.modulation.max())
    )
    return 2.0 ** math.floor(math.log2(_MOST_PULL / (pull or cost_unit(field))))
