"""Merges the variables that zeros tie together, so that moving one at a time can reach every state."""

import math

import numpy as np

from mrfcli.graphs.factors import Factors, ImpossibleError
from mrfcli.model.arrays import Array

_MOST_STATES = 1024  # of a block
_MOST_TRIED = 1 << 16  # combinations looked at to make one
_SPARE_ENTRIES = 1 << 22  # by which the tables may grow


class Blocks:
    """The same distribution over fewer variables, whose states are the allowed states of several originals.

    A block takes the place of its first member, and the others are left with one state and no edge.
    Factors whose zeros would need too large a block stay as they are.

    Attributes:
        members: for each block's place, its original variables.
        states: for each block's place, (states of the block, members) what each state stands for.
    """

    def __init__(self, original: Factors) -> None:
        self.original = self.factors = original
        self.members: dict[int, list[int]] = {}
        self.states: dict[int, Array] = {}
        self._homes: dict[int, int] = {}
        if len(constraints := original.constraints):
            scopes = original.scope_lists()
            for factor in constraints:
                self._merge(scopes[factor], original.table(factor) > -np.inf)
            self._rebuild(scopes)

    def labels(self, merged: Array) -> Array:
        """(..., V) joint states of the blocks as states of the original variables."""
        labels = merged.copy()
        for place, members in self.members.items():
            labels[..., members] = self.states[place][merged[..., place]]
        return labels

    def marginals(self, merged: Array) -> Array:
        sizes, starts = self.original.sizes, self.original.state_starts
        alone = np.ones(len(sizes), bool)
        alone[[member for members in self.members.values() for member in members]] = False
        result = np.zeros(starts[-1])
        result[alone.repeat(sizes)] = merged[alone.repeat(self.factors.sizes)]
        for place, members in self.members.items():
            shares = merged[self.factors.state_starts[place] : self.factors.state_starts[place + 1]]
            np.add.at(result, starts[members] + self.states[place], shares[:, None])
        return result.clip(max=1)

    def _merge(self, scope: list[int], allowed: Array) -> None:
        places = self._places(scope)
        if math.prod(map(self._size, places)) > _MOST_TRIED:
            return
        choices = np.nonzero(self._over_blocks(allowed, scope))
        if not len(choices[0]):
            raise ImpossibleError
        if len(choices[0]) > _MOST_STATES:
            return
        members = [member for place in places for member in self.members.pop(place, [place])]
        columns = [self.states.pop(p)[c] if p in self.states else c[:, None] for p, c in zip(places, choices)]
        self.members[places[0]], self.states[places[0]] = members, np.hstack(columns)
        self._homes |= dict.fromkeys(members, places[0])

    def _rebuild(self, scopes: list[list[int]]) -> None:
        places = list(map(self._places, scopes))
        if (
            sum(math.prod(map(self._size, scope)) for scope in places)
            > 4 * len(self.original.logs) + _SPARE_ENTRIES
        ):
            self.members.clear()
            return
        logs = [self._over_blocks(self.original.table(factor), scope) for factor, scope in enumerate(scopes)]
        sizes = [self._size(v) if self._homes.get(v, v) == v else 1 for v in range(len(self.original.sizes))]
        self.factors = Factors.listed(sizes, places, logs)

    def _places(self, scope: list[int]) -> list[int]:
        return list(dict.fromkeys(self._homes.get(variable, variable) for variable in scope))

    def _size(self, place: int) -> int:
        return len(self.states[place]) if place in self.states else int(self.original.sizes[place])

    def _over_blocks(self, table: Array, scope: list[int]) -> Array:
        """A table with an axis for each block that its variables are in."""
        if self._homes.keys().isdisjoint(scope):
            return table
        places = self._places(scope)
        axes = dict(zip(places, np.indices(list(map(self._size, places)), sparse=True)))
        index = []
        for variable in scope:
            if (place := self._homes.get(variable)) is None:
                index.append(axes[variable])
            else:
                index.append(self.states[place][axes[place], self.members[place].index(variable)])
        return table[tuple(index)]
