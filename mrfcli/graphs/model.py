"""A graphical model: factors, with names for their variables and states."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from mrfcli.errors import InputError, suggest
from mrfcli.graphs.factors import Factors
from mrfcli.model.arrays import Array

MAX_STATES = 1 << 16  # of one variable
MAX_ENTRIES = 1 << 26  # of all tables together, and of all variables' states
MAX_ARITY = 32

Evidence = Mapping[Any, Any]


class IndexNames(Sequence[str]):
    """The names "0" to `count - 1`, formatted on demand so that a variable's size costs no memory."""

    def __init__(self, count: int) -> None:
        self._indices = range(count)

    def __len__(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[str]:
        return map(str, self._indices)

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index] if isinstance(index, slice) else str(self._indices[index])

    def __contains__(self, name: object) -> bool:
        is_canonical = isinstance(name, str) and re.fullmatch(r"0|[1-9][0-9]{0,9}", name)
        return bool(is_canonical) and int(str(name)) in self._indices

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple | IndexNames) and tuple(self) == tuple(other)

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return repr(tuple(self))


class Names:
    """The variables of a model or the states of a variable, found exactly or else in any letter case."""

    def __init__(self, names: Iterable[object], what: str, owner: str | None = None) -> None:
        self.what, self.owner = what, owner
        self.names: Sequence[str] = names if isinstance(names, IndexNames) else tuple(map(str, names))
        self._indices: dict[str, int] = {}
        if not isinstance(names, IndexNames):
            for index, name in enumerate(self.names):
                if self._indices.setdefault(name, index) != index:
                    raise InputError(f"'{name}' is given twice as {what}")

    @classmethod
    def of_states(cls, variable: object, states: Iterable[object]) -> Names:
        """These can also be found as `variable=state`."""
        return cls(states, f"a state of {variable}", str(variable))

    def __len__(self) -> int:
        return len(self.names)

    def __contains__(self, name: object) -> bool:
        return name in (self._indices or self.names)

    def find(self, given: object) -> int:
        name = str(given)
        if name in self:
            return self._indices[name] if self._indices else int(name)
        if (index := self._folded.get(name.casefold())) is not None:
            return index
        owner, equals, state = name.partition("=")
        if equals and owner.strip() == self.owner:
            return self.find(state.strip())
        raise InputError(f"'{name[:60]}' is not {self.what}; {self._advice(name)}")

    @cached_property
    def _folded(self) -> dict[str, int | None]:
        folded: dict[str, int | None] = {}
        for name, index in self._indices.items():
            folded[name.casefold()] = None if name.casefold() in folded else index
        return folded

    def _advice(self, name: str) -> str:
        if len(self) > 2 and self.names == IndexNames(len(self)):
            return f"choose from 0 to {len(self) - 1}"
        return suggest(name[:60], self.names[:10_000])


class Model:
    """p(x) is proportional to the product of the factors. Build one with `networks`, or read one.

    Attributes:
        names, states: the variables, and the states of each.
        directed: whether each factor is the distribution of its last variable given its others.
        evidence: what the model's file says was observed.
    """

    def __init__(
        self,
        factors: Factors,
        names: Sequence[str] | None = None,
        states: Sequence[Sequence[str]] | None = None,
        directed: bool = False,
    ) -> None:
        self.factors, self.directed = factors, directed
        self.names = tuple(IndexNames(len(factors.sizes)) if names is None else names)
        if states is None:
            sizes = factors.sizes.tolist()
            states = list(map({size: IndexNames(size) for size in set(sizes)}.__getitem__, sizes))
        self.states = states
        self.evidence: dict[str, str] = {}
        self.ancestral_order = self._parents_first() if directed else None

    def __repr__(self) -> str:
        return f"<{self.kind} of {len(self.names)} variables and {len(self.factors)} factors>"

    @property
    def kind(self) -> str:
        return "belief network" if self.directed else "Markov network"

    @cached_property
    def variables(self) -> Names:
        return Names(self.names, "a variable")

    def observe(self, evidence: Evidence | Iterable[tuple[Any, Any]] | None) -> dict[int, int]:
        """The model's own evidence with more on top, as indices."""
        own = self._indices(self.evidence.items())
        return own | self._indices(evidence.items() if isinstance(evidence, Mapping) else evidence or ())

    def named(self, observed: Mapping[int, int]) -> dict[str, str]:
        return {self.names[variable]: self.states[variable][state] for variable, state in observed.items()}

    def _indices(self, pairs: Iterable[tuple[Any, Any]]) -> dict[int, int]:
        observed: dict[int, int] = {}
        for name, value in pairs:
            variable = self.variables.find(name)
            states = self.states[variable]
            state = Names.of_states(self.names[variable], states).find(value)
            if observed.setdefault(variable, state) != state:
                raise InputError(f"{name} is observed as both {states[observed[variable]]} and {value}")
        return observed

    def _parents_first(self) -> Array:
        """(V,) an order in which the variables can be drawn; checks that this is a belief network."""
        from graphlib import CycleError, TopologicalSorter

        parents: dict[int, list[int]] = {}
        for *given, child in self.factors.scope_lists():
            if child in parents:
                raise InputError(f"{self.names[child]} has two probability tables")
            parents[child] = given
        for variable, name in enumerate(self.names):
            if variable not in parents:
                raise InputError(f"{name} has no probability table")
        try:
            return np.fromiter(TopologicalSorter(parents).static_order(), np.intp)
        except CycleError as error:
            cycle = [self.names[variable] for variable in error.args[1]]
            shown = " -> ".join(cycle if len(cycle) <= 12 else [*cycle[:10], "...", cycle[-1]])
            raise InputError(f"a belief network cannot have a cycle, but has {shown}") from None


def check_sizes(sizes: Array) -> None:
    """Refuse state counts (V,) that no model has, before anything of their size is made."""
    if not len(sizes):
        raise InputError("the model has no variables")
    if not 1 <= sizes.min() <= sizes.max() <= MAX_STATES:
        wrong = sizes.min() if sizes.min() < 1 else sizes.max()
        raise InputError(f"a variable must have 1 to {MAX_STATES:,} states, not {wrong:,.0f}")
    if sizes.sum() > MAX_ENTRIES:
        raise InputError(f"the variables have more than {MAX_ENTRIES:,} states in all")
