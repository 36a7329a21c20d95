"""Minimum cuts: one for two labels, and a descent by moves for more."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from mrfcli.model.arrays import Array, label_dtype
from mrfcli.model.field import Field
from mrfcli.model.unary import FORBIDDEN
from mrfcli.solvers.base import Solver
from mrfcli.solvers.driver import Step
from mrfcli.solvers.moves import Move, Mover, commonest_first, expansions, jump, move_between, swaps
from mrfcli.solvers.settings import Inference

_ROWS_AT_ONCE = 4096


def kind_of_move(field: Field) -> str | None:
    """The strongest valid move: `cut` and `jump` are exact, `expansion` and `swap` are not."""
    penalty = field.penalty
    if not penalty.allows_swaps:
        return None
    if field.label_count <= 2:
        return "cut"
    if penalty.is_convex and _has_convex_rows(field.unary.table):
        return "jump"
    return "expansion" if penalty.is_metric else "swap"


def _has_convex_rows(table: Array) -> bool:
    """Whether each row allows one run of labels, and is convex on it to within rounding."""
    for first in range(0, len(table), _ROWS_AT_ONCE):
        rows = table[first : first + _ROWS_AT_ONCE]
        allowed = rows < FORBIDDEN / 2
        before, here, after = rows[:, :-2], rows[:, 1:-1], rows[:, 2:]
        rounding = 4 * np.finfo(rows.dtype).eps * (np.abs(before) + np.abs(after))
        runs = allowed[:, 0] + (allowed[:, 1:] > allowed[:, :-1]).sum(axis=1)
        if (runs > 1).any() or ((before + after - 2 * here < -rounding) & allowed[:, 1:-1]).any():
            return False
    return True


class GraphCut(Solver[Field]):
    """An iteration is the one cut, a cycle through all expansions or swaps, or all jumps of one length."""

    def __init__(self, field: Field, settings: Inference, start: Array | None = None) -> None:
        super().__init__(field, settings, start)
        self._kind = kind_of_move(field)
        first = np.zeros(field.grid.shape, np.uint8) if self._kind == "cut" else self._first_labels(start)
        self._mover = Mover(field, first)
        self._best = first
        self._cuts = 0
        self._failed: set[int] = set()  # indices of the moves that cannot improve the current labels
        self._deferred: set[int] = set()
        self._previous_energy = math.inf
        self._jump_length = 1 << max(0, (field.label_count // 8).bit_length() - 1)
        self.max_stalled_iterations = None if self._kind == "jump" or field.penalty.is_potts else 1

    @classmethod
    def objection(cls, field: Field, settings: Inference) -> str | None:
        if not isinstance(field, Field):
            return "its values are continuous; use primal-dual"
        if not field.penalty.allows_swaps:
            return "a cut needs neighbours to prefer agreeing, V(a,a) + V(b,b) <= 2 V(a,b); use trws"
        return None

    @classmethod
    def bytes_per_pixel(cls, field: Field, settings: Inference) -> float:
        return Mover.bytes_per_pixel(field.grid) + 6

    def step(self) -> Step:
        count = self.field.label_count
        if self._kind == "jump":
            return self._descend_by_jumps()
        if self._kind == "cut":
            self._make(move_between(0, count - 1, count))
            energy = self._energy()
            return Step(energy, lower_bound=energy, stop="optimal")
        return self._run_move_cycle()

    def keep(self) -> None:
        self._best = self._mover.labels.astype(label_dtype(self.field.label_count))

    def labels(self) -> Array:
        return self._best.reshape(self.field.grid.shape)

    def details(self) -> dict[str, Any]:
        return {"moves": self._kind, "cuts": self._cuts}

    def _run_move_cycle(self) -> Step:
        """Try each move that has not failed on the current labels; converge when all have failed.

        A Potts expansion that failed once rarely succeeds later, so it is deferred until the others fail.
        """
        previous_labels = self._mover.labels.copy()
        if len(self._failed | self._deferred) == len(self._moves):
            self._deferred.clear()
        active = [index for index in range(len(self._moves)) if index not in self._deferred]
        for index in active:
            if index in self._failed:
                continue
            if self._make(self._moves[index]):
                # An expansion is exact, so repeating it immediately cannot lower the energy.
                self._failed = {index} if self._kind == "expansion" else set()
            else:
                self._failed.add(index)
                if self.field.penalty.is_potts:
                    self._deferred.add(index)
        energy = self._energy()
        if energy >= self._previous_energy:  # any change was a tie, or rounding in the float32 capacities
            self._failed.update(active)
        self._previous_energy = energy
        changed = int(np.count_nonzero(previous_labels != self._mover.labels))
        return Step(
            energy, changed=changed, stop="converged" if len(self._failed) == len(self._moves) else None
        )

    @cached_property
    def _moves(self) -> list[Move]:
        count = self.field.label_count
        if self._kind == "swap":
            return list(swaps(count))
        is_unordered = self.field.penalty.is_potts
        return list(expansions(count, commonest_first(self._mover.labels, count) if is_unordered else None))

    def _descend_by_jumps(self) -> Step:
        """A convex energy that no jump of +1 or -1 lowers is at its minimum (Kolmogorov and Shioura)."""
        length, before = self._jump_length, self._mover.labels.copy()
        energy, failures, distance = self._energy(), 0, length
        while failures < 2:
            changed = self._make(jump(self.field.label_count, distance))
            earlier, energy = energy, self._energy() if changed else energy
            failures = 0 if energy < earlier else failures + 1
            distance = -distance
        self._jump_length //= 2
        changed = int(np.count_nonzero(before != self._mover.labels))
        if length > 1:
            return Step(energy, changed=changed)
        return Step(energy, lower_bound=energy, changed=changed, stop="optimal")

    def _first_labels(self, start: Array | None) -> Array:
        """The hint, except where it is forbidden; without one, each pixel's cheapest label. Sets `floor`."""
        grid, table, index = self.field.grid, self.field.unary.table, self.field.unary.index
        rows = np.arange(grid.size) if index is None else index.ravel()
        labels = table.argmin(axis=1)[rows]
        inside = True if grid.mask is None else grid.mask.ravel()
        self.floor = float(table[rows, labels].sum(dtype=np.float64, where=inside))
        if start is not None:
            hint = (start if start.shape == grid.shape else start.argmax(axis=-1)).ravel()
            labels = np.where(table[rows, hint] < FORBIDDEN / 2, hint, labels)
        return labels.astype(label_dtype(self.field.label_count)) * inside

    def _make(self, move: Array) -> int:
        self._cuts += 1
        return self._mover.make(move)

    def _energy(self) -> float:
        return self.field.energy(self._mover.labels)
