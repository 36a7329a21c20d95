"""Loopy belief propagation in the log domain, and Kolmogorov's sequential tree-reweighted variant."""

import math
from functools import cached_property, partial
from typing import Any

import numpy as np

from mrfcli.kernels.messages import Messenger
from mrfcli.model.arrays import Array
from mrfcli.model.field import Field
from mrfcli.solvers.driver import Step
from mrfcli.solvers.layout import Checkerboard, Wavefront
from mrfcli.solvers.packed import LONGEST_RUN, LayoutSolver, PackedField, cost_unit
from mrfcli.solvers.settings import Inference

_BOLD_ITERATIONS = range(2, 8)
_BOLDNESS = 1.2


class Propagation(LayoutSolver):
    """Sends every message once in each iteration, in the order that the schedule says."""

    def __init__(self, field: Field, settings: Inference, start: Array | None = None) -> None:
        super().__init__(field, settings)
        self.schedule = self.schedule_for(field, settings)
        self.layout = (Wavefront if self.schedule == "sequential" else Checkerboard)(field.grid, LONGEST_RUN)
        self.packed = PackedField(field, self.layout)
        self.floor = self.packed.floor
        self.tallies = np.zeros(len(self.layout.runs))
        self.messages = self.layout.zeros(self.slots(field, settings), field.label_count)
        self.messenger = Messenger(self.packed, self.tallies, self.gives_marginals, 1, settings.damping)
        self._spare = (
            self.layout.zeros(*self.messages.shape[1:3]) if self.schedule == "parallel" else self.messages
        )
        self._work = len(field.grid.offsets) * field.label_count * (2.0 if self.gives_marginals else 0.4)

    @classmethod
    def schedule_for(cls, field: Field, settings: Inference) -> str:
        """Raster order carries news across the whole image in one pass, and solves a chain exactly."""
        return "sequential" if settings.schedule == "auto" else settings.schedule

    @classmethod
    def slots(cls, field: Field, settings: Inference) -> int:
        return 2 * len(field.grid.offsets)

    @classmethod
    def bytes_per_pixel(cls, field: Field, settings: Inference) -> float:
        copies = 2 if cls.schedule_for(field, settings) == "parallel" else 1
        planes = field.label_count * (1 + copies * cls.slots(field, settings) + cls.gives_marginals)
        return 4 * (planes + len(field.grid.offsets)) + 12

    @cached_property
    def _generator(self) -> np.random.Generator:
        return np.random.default_rng(self.settings.seed)

    def send(self) -> float:
        """One iteration of messages; returns the largest change in any."""
        self.tallies[:] = 0
        layout, update = self.layout, partial(self.messenger.update, self.messages, self._spare)
        if isinstance(layout, Wavefront):
            changes = layout.sweep(partial(update, None, 1), self._work)
            changes += layout.sweep(partial(update, None, -1), self._work, backward=True)
        elif self.schedule == "checkerboard":
            changes = layout.sweep(partial(update, None, 0), 2 * self._work)
        elif self.schedule == "parallel":
            changes = layout.everywhere(partial(update, None, 0), 2 * self._work)
            self.messages, self._spare = self._spare, self.messages
        else:
            changes = [update(self._generator.permutation(len(layout.runs)), 0, 0, len(layout.runs))]
        return max(changes)


class MaxProduct(Propagation):
    """Seeks the lowest energy; exact on a chain."""

    def __init__(self, field: Field, settings: Inference, start: Array | None = None) -> None:
        super().__init__(field, settings)
        # On a chain the messages are sure to converge, and the labels are then the best.
        self.max_stalled_iterations = None if field.grid.is_chain else 10
        self._unit = cost_unit(field)

    @classmethod
    def specialised(cls, field: Field, settings: Inference) -> type[LayoutSolver]:
        from mrfcli.solvers.binary_propagation import BinaryMaxProduct

        return BinaryMaxProduct if BinaryMaxProduct.suits(field, settings) else cls

    def step(self) -> Step:
        residual = self.send() / self._unit
        step = self.assess(self.packed.labels)
        step.residual = residual
        return step


class SumProduct(Propagation):
    """Estimates marginals and, by the Bethe free energy, log Z; exact on a chain."""

    gives_marginals = True

    def step(self) -> Step:
        residual = self.send()
        step = self.assess(self.packed.labels)
        step.residual, step.extra = residual, self.details()
        return step

    def details(self) -> dict[str, Any]:
        return {"log_z": -(self.floor + float(self.tallies.sum()))}

    @cached_property
    def _marginals(self) -> Array:
        marginals = self.layout.zeros(self.field.label_count)
        self.layout.everywhere(partial(self.messenger.marginals, self.messages, marginals), self._work)
        return marginals

    def labels(self) -> Array:
        self._marginals  # noqa: B018 - working them out also sets the labels
        self.layout.unpack_labels(self.packed.labels, self.current)
        return self.current

    def probabilities(self) -> Array:
        return self.layout.unpack(self._marginals)


class TreeReweighted(Propagation):
    """TRW-S: seeks the lowest energy, and proves a lower bound that never falls.

    The trees are the grid's straight lines, so each pixel shares its belief among one for each direction.
    A few early iterations overstate that share: they prove nothing, but reach a low energy much sooner.
    """

    max_stalled_iterations = 10
    _iteration, _bound = 0, -math.inf

    @classmethod
    def schedule_for(cls, field: Field, settings: Inference) -> str:
        return "sequential"

    @classmethod
    def slots(cls, field: Field, settings: Inference) -> int:
        return len(field.grid.offsets)

    def step(self) -> Step:
        self._iteration += 1
        share = 1 / max(1, len(self.field.grid.offsets))
        is_bold = (
            share < 1 and self._iteration in _BOLD_ITERATIONS and self._iteration < self.settings.iterations
        )
        self.messenger = Messenger(self.packed, self.tallies, False, share * (_BOLDNESS if is_bold else 1), 0)
        self.send()
        if not is_bold:
            self._bound = max(self._bound, self.floor + float(self.tallies.sum()))
        step = self.assess(self.packed.labels)
        step.lower_bound = self._bound
        return step
