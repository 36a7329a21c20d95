"""A product of tables over discrete variables, as the flat arrays that every method works on."""

from collections.abc import Mapping, Sequence
from itertools import chain, pairwise

import numpy as np
from msgspec import Struct, structs
from numpy.typing import ArrayLike

from mrfcli.errors import InputError
from mrfcli.kernels import graph_states, graph_structure
from mrfcli.model.arrays import Array


class ImpossibleError(InputError):
    """No joint state has a probability above zero."""


class Factors(Struct, frozen=True):
    """V variables and F factors, joined by E edges. Part i of a flat array is starts[i]:starts[i + 1].

    Attributes:
        sizes: (V,) how many states each variable has.
        scope_starts, scopes: (F + 1,) and (E,): the variables of each factor. An edge is a place here.
        logs: the logarithms of all tables, with the last variable of each changing fastest.
        state_starts, table_starts: (V + 1,) into a number for every state, and (F + 1,) into `logs`.
        strides, owners: (E,) the step in `logs` for one state of an edge's variable, and its factor.
        link_starts, links: (V + 1,) and the edges that each variable listens to; normally all of its own.
    """

    sizes: Array
    scope_starts: Array
    scopes: Array
    logs: Array
    state_starts: Array
    table_starts: Array
    strides: Array
    owners: Array
    link_starts: Array
    links: Array

    @classmethod
    def of(cls, sizes: ArrayLike, arities: ArrayLike, scopes: ArrayLike, logs: Array) -> Factors:
        """The caller vouches that the indices are in range and the tables the right size."""
        sizes, scopes = np.array(sizes, np.intp), np.array(scopes, np.intp)
        scope_starts = starts_of(np.asarray(arities, np.intp))
        layout = graph_structure.lay_out(sizes, scope_starts, scopes)
        links = graph_structure.link(len(sizes), scopes, np.arange(len(scopes)))
        return cls(sizes, scope_starts, scopes, logs, *layout, *links)

    @classmethod
    def listed(cls, sizes: ArrayLike, scopes: Sequence[Sequence[int]], logs: Sequence[Array]) -> Factors:
        flat = np.concatenate([np.empty(0), *logs], axis=None)
        return cls.of(sizes, list(map(len, scopes)), list(chain.from_iterable(scopes)), flat)

    def __len__(self) -> int:
        return len(self.scope_starts) - 1

    @property
    def arities(self) -> Array:
        """(F,) how many variables each factor has."""
        return self.scope_starts[1:] - self.scope_starts[:-1]

    @property
    def peaks(self) -> Array:
        """(F,) the largest log of each table."""
        return np.maximum.reduceat(self.logs, self.table_starts[:-1])

    @property
    def troughs(self) -> Array:
        """(F,) the smallest log of each table."""
        return np.minimum.reduceat(self.logs, self.table_starts[:-1])

    @property
    def constraints(self) -> Array:
        """The factors that rule out some combination of two or more variables."""
        return np.flatnonzero((self.troughs == -np.inf) & (self.arities > 1))

    def scope_lists(self) -> list[list[int]]:
        scopes, starts = self.scopes.tolist(), self.scope_starts.tolist()
        return [scopes[first:last] for first, last in pairwise(starts)]

    def table(self, factor: int) -> Array:
        """A view of one factor's logs, with an axis for each of its variables."""
        scope = self.scopes[self.scope_starts[factor] : self.scope_starts[factor + 1]]
        return self.logs[self.table_starts[factor] : self.table_starts[factor + 1]].reshape(self.sizes[scope])

    def energy(self, labels: Array) -> float:
        """Minus the log of the product at one joint state (V,)."""
        return 0 - float(graph_states.log_weights(self, np.arange(len(self)), labels[None])[0])

    def linking(self, edges: Array) -> Factors:
        """The same factors, with the variables listening to these edges only."""
        link_starts, links = graph_structure.link(len(self.sizes), self.scopes, edges)
        return structs.replace(self, link_starts=link_starts, links=links)

    def singles(self) -> Factors:
        """The same factors, with each variable listening only to those that have no other."""
        return self.linking(self.scope_starts[:-1][self.arities == 1])

    def levelled(self) -> tuple[Factors, float]:
        """The factors with each table divided by its largest entry, and the log of all that was taken out."""
        peaks = self.peaks
        if not np.isfinite(peaks).all():
            raise ImpossibleError
        logs = self.logs - peaks.repeat(np.diff(self.table_starts))
        return structs.replace(self, logs=logs), float(peaks.sum())

    def given(self, observed: Mapping[int, int]) -> Factors:
        """The slices at some observed states. Those variables stay, with one state and no edge."""
        sizes = self.sizes.copy()
        sizes[list(observed)] = 1
        free = sizes[self.scopes] > 1
        if free.all() and not observed:
            return self
        logs = graph_structure.slices(self, self.filled(observed), sizes)
        arities = np.bincount(self.owners[free], minlength=len(self))
        return Factors.of(sizes, arities, self.scopes[free], logs)

    def filled(self, observed: Mapping[int, int]) -> Array:
        """(V,) int32: the observed states, and 0 elsewhere."""
        labels = np.zeros(len(self.sizes), np.int32)
        labels[list(observed)] = list(observed.values())
        return labels


def starts_of(lengths: Array) -> Array:
    """(n + 1,): where each of n parts begins in a flat array, and where the last ends."""
    starts = np.zeros(len(lengths) + 1, np.intp)
    lengths.cumsum(out=starts[1:])
    return starts


def logarithm(values: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.log(values)
