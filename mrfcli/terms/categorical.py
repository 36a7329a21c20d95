"""Data terms that ask only whether a label is the one observed."""

import math
from typing import Annotated

import numpy as np
from msgspec import Meta

from mrfcli.model.arrays import Array
from mrfcli.terms.base import Auto, Term, known


class CategoricalTerm(Term, frozen=True, kw_only=True):
    """Costs nothing for the observed label, and the same for every other."""

    def mismatch_cost(self, count: int) -> float:
        raise NotImplementedError

    def costs(self, count: int) -> Array:
        """(K, K): the cost of each label (column) given each observation (row)."""
        return self.mismatch_cost(count) * (1 - np.eye(count))


class Match(CategoricalTerm, frozen=True, kw_only=True, tag="match"):
    """0 if the label equals the observation, else 1."""

    def mismatch_cost(self, count: int) -> float:
        return 1.0


class Flip(CategoricalTerm, frozen=True, kw_only=True, tag="flip"):
    """Each pixel was replaced by another label with probability `rate`."""

    rate: Annotated[
        Annotated[float, Meta(gt=0, lt=1)] | Auto,
        Meta(description="The share of pixels that noise changed. An estimate is never below 0.01."),
    ] = "auto"

    def mismatch_cost(self, count: int) -> float:
        rate = known(self.rate)
        return math.log((1 - rate) * max(count - 1, 1) / rate)
