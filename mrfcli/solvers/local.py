"""Deterministic descent, a pixel at a time: iterated conditional modes and mean field."""

from functools import partial
from typing import Any

import numpy as np

from mrfcli.kernels.sites import Sites
from mrfcli.model.arrays import Array
from mrfcli.model.field import Field
from mrfcli.solvers.driver import Step
from mrfcli.solvers.layout import Checkerboard
from mrfcli.solvers.packed import LONGEST_RUN, LayoutSolver, PackedField
from mrfcli.solvers.settings import Inference


class SiteSolver(LayoutSolver):
    """Updates the pixels of one colour of a checkerboard at a time, given all the others."""

    def __init__(self, field: Field, settings: Inference, start: Array | None = None) -> None:
        super().__init__(field, settings)
        self.layout = Checkerboard(field.grid, LONGEST_RUN)
        self.packed = self.pack()
        self.floor = self.packed.floor
        self.sites = Sites(self.packed)
        self.work = field.label_count * (0.3 + 0.15 * len(field.grid.offsets))

    @classmethod
    def bytes_per_pixel(cls, field: Field, settings: Inference) -> float:
        weights = 0 if field.grid.is_uniform else len(field.grid.offsets) + 1
        return 4 * (field.label_count * (1 + cls.gives_marginals) + weights) + 8

    def pack(self) -> PackedField:
        return PackedField(self.field, self.layout)


class ConditionalModes(SiteSolver):
    """Besag's ICM: each pixel takes its cheapest label until none changes."""

    def __init__(self, field: Field, settings: Inference, start: Array | None = None) -> None:
        super().__init__(field, settings)
        self._labels = self.packed.labels if start is None else self.packed_start(start)
        if start is None:
            self.layout.everywhere(partial(self.sites.modes, self._labels, False), self.work)
        self.assess(self._labels)

    def step(self) -> Step:
        self.layout.sweep(partial(self.sites.modes, self._labels, True), self.work)
        step = self.assess(self._labels)
        step.stop = None if step.changed else "converged"
        return step


class MeanField(SiteSolver):
    """Fits independent marginals. Its estimate of log Z is a lower bound that never falls."""

    gives_marginals = True

    def __init__(self, field: Field, settings: Inference, start: Array | None = None) -> None:
        super().__init__(field, settings)
        self._beliefs = self.layout.zeros(field.label_count)
        self._tallies = np.zeros(len(self.layout.runs))
        self._update = partial(self.sites.mean_field, self.packed.labels, self._beliefs, self._tallies)
        self._pair_ceiling = field.penalty.cap * field.grid.total_weight()
        if start is None:
            self.layout.everywhere(partial(self._update, 0, False), self.work)
            return
        for label in range(field.label_count):
            plane = start == label if start.ndim == self.current.ndim else start[..., label]
            self.layout.pack(plane, self._beliefs[:, label])

    def step(self) -> Step:
        residual = max(self.layout.sweep(partial(self._update, self.settings.damping, True), 2 * self.work))
        step = self.assess(self.packed.labels)
        step.residual, step.extra = residual, self.details()
        return step

    def details(self) -> dict[str, Any]:
        return {"log_z": -(self.floor + self._pair_ceiling + float(self._tallies.sum()))}

    def probabilities(self) -> Array:
        return self.layout.unpack(self._beliefs)
